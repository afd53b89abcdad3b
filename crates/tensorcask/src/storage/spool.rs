//! A place for bytes that arrive in order and are then read at random.

use std::{
    fs::File,
    io::{self, Read, Write},
    ops::Range,
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use super::{FileSource, Pass, Region, Source, descriptors::spare_descriptors, write_at};
use crate::{
    buffer::{Buffer, with_scratch},
    error::{Error, Result},
    parallel::{Job, PerProcess},
};

const MAX_IN_MEMORY: usize = 16 << 20;
const PIECE: usize = 256 << 10;

/// Holds bytes in memory while they are few, then in a temporary file without a name.
#[derive(Default)]
pub(crate) struct Spool {
    memory: Vec<u8>,
    file: Option<File>,
    len: u64,
}

pub(crate) fn in_temporary_folder(error: io::Error) -> Error {
    let folder = std::env::temp_dir();
    Error::from(error).context(format_args!("cannot write a temporary file in {} (TMPDIR moves it)", folder.display()))
}

pub(crate) fn temporary_file() -> Result<File> {
    tempfile::tempfile().map_err(in_temporary_folder)
}

impl Spool {
    /// One that holds nothing in memory, for where many are in use together.
    pub(crate) fn on_disk() -> Result<Self> {
        Ok(Self { file: Some(temporary_file()?), ..Self::default() })
    }

    pub(super) fn write(&mut self, bytes: &[u8]) -> Result<()> {
        if self.file.is_none() && self.memory.len() + bytes.len() > MAX_IN_MEMORY {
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
            Some(file) if spare_descriptors(&file).is_none() => SharedFile::adopt(&FileSource(file), self.len),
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
        with_scratch(PIECE, |piece| {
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

/// One temporary file for all spools that cannot keep their own open. It goes with the last of them.
struct SharedFile {
    file: FileSource,
    len: AtomicU64,
}

impl SharedFile {
    /// A copy of `spool`, which has `len` bytes.
    fn adopt(spool: &FileSource, len: u64) -> Result<Region> {
        static CURRENT: PerProcess<Mutex<Weak<SharedFile>>> = PerProcess::new();
        let current = CURRENT.lock().upgrade();
        let shared = match current {
            Some(shared) => shared,
            None => Arc::new(Self { file: FileSource(temporary_file()?), len: AtomicU64::new(0) }),
        };
        *CURRENT.lock() = Arc::downgrade(&shared);
        let start = shared.len.fetch_add(len, Relaxed);
        for at in (0..len).step_by(PIECE) {
            with_scratch((len - at).min(PIECE as u64) as usize, |piece| {
                spool.read_at(at, piece)?;
                write_at(&shared.file.0, start + at, piece).map_err(in_temporary_folder)
            })?;
        }
        Region::of_source(shared)?.part(start, len)
    }
}

impl Source for SharedFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.len.load(Relaxed))
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.file.read_at(offset, buffer)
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
