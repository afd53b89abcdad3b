//! Tells a zip file that has been added to in place from another one that has been written over it.

use std::io;

use rawzip::{ReaderAt, ZipLocator};

use super::{Zip, read::END_RECORD_REACH};
use crate::{
    error::Result,
    storage::{GrowthCheck, Source},
};

/// An addition may move the directory while it is being looked at.
const TRIES: usize = 32;
/// The end record is looked for in steps of this size.
const STEP: usize = 1024;

struct Positioned<'a>(&'a dyn Source, u64);

impl ReaderAt for Positioned<'_> {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let len = self.1.saturating_sub(offset).min(buffer.len() as u64) as usize;
        self.0.read_at(offset, &mut buffer[..len]).map(|()| len)
    }
}

/// That of the first `len` bytes of the directory that `file` has now.
fn crc_of_directory(file: &dyn Source, len: usize) -> Option<u32> {
    let (size, locator) = (file.size().ok()?, ZipLocator::new().max_search_space(END_RECORD_REACH));
    let start = locator.locate_in_reader(Positioned(file, size), &mut [0; STEP], size).ok()?.directory_offset();
    let mut entries = vec![0; len];
    file.read_at(start, &mut entries).ok()?;
    Some(crc32fast::hash(&entries))
}

impl Zip {
    /// After additions the directory still starts with the old entries, which have the CRC of each member.
    pub(crate) fn growth_check(&self) -> Result<GrowthCheck> {
        let directory = self.directory();
        let len = (directory.end - directory.start) as usize;
        let crc = crc32fast::hash(&self.file.read(directory.start, len)?);
        Ok(Box::new(move |file| Ok((0..TRIES).any(|_| crc_of_directory(file, len) == Some(crc)))))
    }
}
