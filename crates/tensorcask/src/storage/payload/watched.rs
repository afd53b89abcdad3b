//! A file that others may write to while it is open.
//!
//! A save that renames leaves a reader the old file. Most programs write in place, though, and a reader would then
//! find the new bytes under the old index. So each pass ends with a look at the file's size and time.

use std::{
    fs::{File, Metadata},
    ops::Range,
    path::Path,
    sync::{Arc, OnceLock},
    thread,
    time::{Duration, SystemTime},
};

use super::{Access, Pass, Payload, Reader, Region};
use crate::{
    error::{Result, bail},
    parallel::Job,
    storage::{FileSource, Source, descriptors::Closable},
};

/// So much of each end of the data must still be there for a longer file to count as appended to.
const SAMPLE: u64 = 512;
/// An append sets the time a moment before the size.
const LAG: Duration = Duration::from_millis(50);

enum Handle {
    Open(FileSource),
    Closable(Closable),
}

impl Handle {
    fn with<T>(&self, act: impl FnOnce(&FileSource) -> Result<T>) -> Result<T> {
        match self {
            Self::Open(file) => act(file),
            Self::Closable(closable) => act(&*closable.open()?),
        }
    }
}

struct Watched {
    file: Handle,
    len: u64,
    modified: Option<SystemTime>,
    /// Where the file may grow: the data, and what its two ends were.
    growing: OnceLock<(Range<u64>, Vec<u8>)>,
}

struct Watching {
    watched: Arc<Watched>,
    verify: bool,
}

impl Region {
    pub(crate) fn of_file(file: File, metadata: &Metadata) -> Self {
        Self::watched(Handle::Open(FileSource(file)), metadata)
    }

    /// The file at `path`, which is not kept open.
    pub(crate) fn of_closable_file(file: File, metadata: &Metadata, path: &Path) -> Result<Self> {
        Ok(Self::watched(Handle::Closable(Closable::new(file, metadata, path)?), metadata))
    }

    fn watched(file: Handle, metadata: &Metadata) -> Self {
        let (len, modified) = (metadata.len(), metadata.modified().ok());
        Self::new(Watched { file, len, modified, growing: OnceLock::new() }, len)
    }
}

fn ends_of(file: &FileSource, data: &Range<u64>) -> Result<Vec<u8>> {
    let len = (data.end - data.start).min(SAMPLE);
    let mut ends = vec![0; 2 * len as usize];
    let (first, last) = ends.split_at_mut(len as usize);
    file.read_at(data.start, first)?;
    file.read_at(data.end - len, last)?;
    Ok(ends)
}

impl Watched {
    fn is_as_it_was(&self, file: &FileSource) -> Result<bool> {
        let now = file.0.metadata()?;
        if (now.len(), now.modified().ok()) == (self.len, self.modified) {
            return Ok(true);
        }
        let Some((data, ends)) = self.growing.get() else { return Ok(false) };
        if now.len() == data.end {
            thread::sleep(LAG);
        }
        Ok(file.size()? > data.end && ends_of(file, data)? == *ends)
    }
}

impl Payload for Watched {
    fn access(&self) -> Access {
        Access::Random
    }

    fn may_grow(&self, data: Range<u64>) -> Result<()> {
        let ends = self.file.with(|file| ends_of(file, &data))?;
        self.growing.get_or_init(|| (data, ends));
        Ok(())
    }

    fn reader(self: Arc<Self>, pass: Pass<'_>) -> Result<Arc<dyn Reader>> {
        Ok(Arc::new(Watching { watched: self, verify: pass.verify }))
    }
}

impl Reader for Watching {
    fn read(&self, offset: u64, dst: &mut [u8]) -> Result<()> {
        self.watched.file.with(|file| Ok(file.read_at(offset, dst)?))
    }

    fn read_many(&self, reads: &mut [(u64, &mut [u8])]) -> Result<()> {
        self.watched.file.with(|file| Ok(file.read_many(reads)?))
    }

    fn finish(&self, _: &Job) -> Result<()> {
        if self.verify && !self.watched.file.with(|file| self.watched.is_as_it_was(file))? {
            bail!(Io, "the file has been written to since it was opened; open it again");
        }
        Ok(())
    }
}
