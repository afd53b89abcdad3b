//! The steps that a change in place takes. Tests record them, to try a kill after each.

use std::{fs::File, io};

use super::{Output, sync_data, write_at};

pub(crate) trait Medium {
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    fn set_len(&self, len: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
}

impl Medium for File {
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        Output::file(self, offset).reserve(bytes.len() as u64);
        write_at(self, offset, bytes)
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        File::set_len(self, len)
    }

    fn sync(&self) -> io::Result<()> {
        sync_data(self)
    }
}

#[cfg(test)]
pub(crate) mod recorder {
    use std::{cell::RefCell, io};

    use super::Medium;

    #[derive(Clone)]
    pub(crate) enum Step {
        Write(usize, Vec<u8>),
        SetLen(usize),
        Sync,
    }

    impl Step {
        fn apply(&self, file: &mut Vec<u8>) {
            match self {
                Self::Write(offset, bytes) => {
                    file.resize(file.len().max(offset + bytes.len()), 0);
                    file[*offset..][..bytes.len()].copy_from_slice(bytes);
                }
                Self::SetLen(len) => file.resize(*len, 0),
                Self::Sync => {}
            }
        }
    }

    pub(crate) fn after<'a>(file: &[u8], steps: impl IntoIterator<Item = &'a Step>) -> Vec<u8> {
        let mut file = file.to_vec();
        steps.into_iter().for_each(|step| step.apply(&mut file));
        file
    }

    /// Records the steps. The one with the number `failing` fails, and does nothing.
    #[derive(Default)]
    pub(crate) struct Recorder {
        pub(crate) steps: RefCell<Vec<Step>>,
        pub(crate) failing: Option<usize>,
    }

    impl Recorder {
        fn record(&self, step: Step) -> io::Result<()> {
            let fails = self.failing == Some(self.steps.borrow().len());
            self.steps.borrow_mut().push(if fails { Step::Sync } else { step });
            if fails { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
        }
    }

    impl Medium for Recorder {
        fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
            self.record(Step::Write(offset as usize, bytes.into()))
        }

        fn set_len(&self, len: u64) -> io::Result<()> {
            self.record(Step::SetLen(len as usize))
        }

        fn sync(&self) -> io::Result<()> {
            self.record(Step::Sync)
        }
    }
}
