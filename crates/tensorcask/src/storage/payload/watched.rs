//! A file that others may write to while it is open.
//!
//! A save that renames leaves a reader the old file. Most programs write in place, though, and a reader would then
//! find the new bytes under the old index. So each pass ends with a look at the file's size and time.

use std::{
    fs::{File, Metadata},
    ops::Range,
    sync::{Arc, OnceLock},
    thread,
    time::{Duration, SystemTime},
};

use super::{Access, Pass, Payload, Reader, Region};
use crate::{
    error::{Result, bail},
    parallel::Job,
    storage::{FileSource, Source},
};

/// So much of each end of the data must still be there for a longer file to count as appended to.
const SAMPLE: u64 = 512;
/// An append sets the time a moment before the size.
const LAG: Duration = Duration::from_millis(50);

struct Watched {
    file: FileSource,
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
        let (len, modified) = (metadata.len(), metadata.modified().ok());
        Self::new(Watched { file: FileSource(file), len, modified, growing: OnceLock::new() }, len)
    }
}

impl Watched {
    fn ends(&self, data: &Range<u64>) -> Result<Vec<u8>> {
        let len = (data.end - data.start).min(SAMPLE);
        let mut ends = vec![0; 2 * len as usize];
        let (first, last) = ends.split_at_mut(len as usize);
        self.file.read_at(data.start, first)?;
        self.file.read_at(data.end - len, last)?;
        Ok(ends)
    }

    fn is_as_it_was(&self) -> Result<bool> {
        let now = self.file.0.metadata()?;
        if (now.len(), now.modified().ok()) == (self.len, self.modified) {
            return Ok(true);
        }
        let Some((data, ends)) = self.growing.get() else { return Ok(false) };
        if now.len() == data.end {
            thread::sleep(LAG);
        }
        Ok(self.file.size()? > data.end && self.ends(data)? == *ends)
    }
}

impl Payload for Watched {
    fn access(&self) -> Access {
        Access::Random
    }

    fn may_grow(&self, data: Range<u64>) -> Result<()> {
        let ends = self.ends(&data)?;
        self.growing.get_or_init(|| (data, ends));
        Ok(())
    }

    fn reader(self: Arc<Self>, pass: Pass<'_>) -> Result<Arc<dyn Reader>> {
        Ok(Arc::new(Watching { watched: self, verify: pass.verify }))
    }
}

impl Reader for Watching {
    fn read(&self, offset: u64, dst: &mut [u8]) -> Result<()> {
        Ok(self.watched.file.read_at(offset, dst)?)
    }

    fn finish(&self, _: &Job) -> Result<()> {
        if self.verify && !self.watched.is_as_it_was()? {
            bail!(Io, "the file has been written to since it was opened; open it again");
        }
        Ok(())
    }
}
