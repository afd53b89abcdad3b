//! A place for bytes that arrive in order and are then read at random.

use std::{
    fs::File,
    io::{self, Read, Write},
    ops::Range,
    sync::Arc,
};

use super::{FileSource, Pass, Region};
use crate::{
    buffer::{Buffer, with_scratch},
    error::{Error, Result},
    parallel::Job,
};

const MOST_IN_MEMORY: usize = 16 << 20;

/// Holds bytes in memory while they are few, then in a temporary file without a name.
#[derive(Default)]
pub(crate) struct Spool {
    memory: Vec<u8>,
    file: Option<File>,
    len: u64,
}

fn in_temporary_folder(error: io::Error) -> Error {
    let folder = std::env::temp_dir();
    Error::from(error).context(format_args!("cannot write a temporary file in {} (TMPDIR moves it)", folder.display()))
}

pub(crate) fn temporary_file() -> Result<File> {
    tempfile::tempfile().map_err(in_temporary_folder)
}

impl Spool {
    pub(super) fn write(&mut self, bytes: &[u8]) -> Result<()> {
        if self.file.is_none() && self.memory.len() + bytes.len() > MOST_IN_MEMORY {
            self.file = Some(temporary_file()?);
            let held = std::mem::take(&mut self.memory);
            self.len = 0;
            self.write(&held)?;
        }
        match &mut self.file {
            Some(file) => file.write_all(bytes).map_err(in_temporary_folder)?,
            None => self.memory.extend_from_slice(bytes),
        }
        self.len += bytes.len() as u64;
        Ok(())
    }

    pub(crate) fn into_region(self) -> Result<Region> {
        match self.file {
            Some(file) => Region::of_source(Arc::new(FileSource(file))),
            None => Ok(Region::of_buffer(Buffer::from_vec(self.memory))),
        }
    }

    /// All that `reader` gives.
    pub(crate) fn drain(reader: impl Read, job: &Job) -> Result<Region> {
        let mut spool = Self::default();
        spool.append(reader, job)?;
        spool.into_region()
    }

    /// Adds all that `reader` gives, and tells where that lies.
    pub(crate) fn append(&mut self, mut reader: impl Read, job: &Job) -> Result<Range<u64>> {
        let start = self.len;
        with_scratch(256 << 10, |piece| {
            loop {
                job.advance(0)?;
                match reader.read(piece) {
                    Ok(0) => return Ok(()),
                    Ok(len) => self.write(&piece[..len])?,
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                    Err(error) => return Err(error.into()),
                }
            }
        })?;
        Ok(start..self.len)
    }
}

impl Region {
    /// A decoded copy with random access.
    pub(crate) fn spooled(&self, pass: Pass<'_>) -> Result<Self> {
        let mut spool = Spool::default();
        self.for_each_piece(pass, |piece| spool.write(piece))?;
        spool.into_region()
    }
}
