//! What a format writes to.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
};

use super::{Medium, write_at};
use crate::error::{Result, bail, err};

/// Smaller writes are gathered up to this size.
const GATHER: usize = 128 << 10;

enum Target<'a> {
    File(&'a File),
    /// With the offset of the next write.
    Medium(&'a dyn Medium, u64),
    Memory(&'a mut Vec<u8>),
    Stream(&'a mut dyn Write),
}

/// A buffered sink that knows its position. Nothing is sure to have arrived before [`flush`](Self::flush).
pub(crate) struct Output<'a> {
    target: Target<'a>,
    gathered: Vec<u8>,
    position: u64,
}

impl<'a> Output<'a> {
    fn new(target: Target<'a>, position: u64) -> Self {
        Self { target, gathered: Vec::new(), position }
    }

    /// Writes to a regular file whose cursor stands at `position`.
    pub(crate) fn file(file: &'a File, position: u64) -> Self {
        Self::new(Target::File(file), position)
    }

    /// Writes to a file in place, from `position` on.
    pub(crate) fn medium(medium: &'a dyn Medium, position: u64) -> Self {
        Self::new(Target::Medium(medium, position), position)
    }

    pub(crate) fn memory(bytes: &'a mut Vec<u8>) -> Self {
        let position = bytes.len() as u64;
        Self::new(Target::Memory(bytes), position)
    }

    pub(crate) fn stream(writer: &'a mut dyn Write) -> Self {
        Self::new(Target::Stream(writer), 0)
    }

    pub(crate) fn position(&self) -> u64 {
        self.position
    }

    /// Says that at least `len` more bytes will follow. Taking their room in one step makes the writes faster.
    pub(crate) fn reserve(&mut self, len: u64) {
        match &mut self.target {
            // Only a hint: a full disk or memory shows when the bytes are written.
            Target::Memory(bytes) => drop(bytes.try_reserve(len as usize)),
            #[cfg(target_os = "linux")]
            // What cannot fit would take all free room from others, for nothing.
            Target::File(file) if len >= 1 << 20 && len <= free_bytes(file) / 2 => {
                let _ = rustix::fs::fallocate(file, rustix::fs::FallocateFlags::KEEP_SIZE, self.position, len);
            }
            _ => {}
        }
    }

    pub(crate) fn write(&mut self, bytes: &[u8]) -> Result<()> {
        if self.gathered.len() + bytes.len() > GATHER {
            self.send_gathered()?;
        }
        if bytes.len() >= GATHER {
            self.target.send(bytes)?;
        } else {
            self.gathered.extend_from_slice(bytes);
        }
        self.position += bytes.len() as u64;
        Ok(())
    }

    /// Writes `len` zeros, which in a new file take no space on the disk. More bytes must follow.
    pub(crate) fn skip(&mut self, len: u64) -> Result<()> {
        self.send_gathered()?;
        if let Target::File(file) = &mut self.target {
            self.position = file.seek(SeekFrom::Start(self.position + len))?;
        } else {
            io::copy(&mut io::repeat(0).take(len), self)?;
        }
        Ok(())
    }

    fn send_gathered(&mut self) -> Result<()> {
        if !self.gathered.is_empty() {
            self.target.send(&self.gathered)?;
        }
        self.gathered.clear();
        Ok(())
    }

    /// Whether bytes can be changed after they were written.
    pub(crate) fn can_patch(&self) -> bool {
        !matches!(self.target, Target::Stream(_))
    }

    /// Replaces bytes that were written before.
    pub(crate) fn patch(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        if let Some(at) = offset.checked_sub(self.position - self.gathered.len() as u64) {
            self.gathered[at as usize..][..bytes.len()].copy_from_slice(bytes);
            return Ok(());
        }
        self.send_gathered()?;
        match &mut self.target {
            Target::File(file) => write_at(file, offset, bytes)?,
            Target::Medium(medium, _) => medium.write_at(offset, bytes)?,
            Target::Memory(all) => all[offset as usize..][..bytes.len()].copy_from_slice(bytes),
            Target::Stream(_) => bail!(Unsupported, "this format cannot be written to a pipe"),
        }
        Ok(())
    }

    pub(crate) fn flush(&mut self) -> Result<()> {
        self.send_gathered()?;
        if let Target::Stream(writer) = &mut self.target {
            writer.flush()?;
        }
        Ok(())
    }
}

#[cfg(target_os = "linux")]
fn free_bytes(file: &File) -> u64 {
    rustix::fs::fstatvfs(file).map_or(0, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
}

impl Write for Output<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(Output::write(self, bytes).map(|()| bytes.len())?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(Output::flush(self)?)
    }
}

impl Target<'_> {
    fn send(&mut self, bytes: &[u8]) -> Result<()> {
        match self {
            Self::File(file) => file.write_all(bytes)?,
            Self::Medium(medium, offset) => {
                medium.write_at(*offset, bytes)?;
                *offset += bytes.len() as u64;
            }
            Self::Stream(writer) => writer.write_all(bytes)?,
            Self::Memory(all) => {
                all.try_reserve(bytes.len()).map_err(|_| err!(LimitExceeded, "the output does not fit in memory"))?;
                all.extend_from_slice(bytes);
            }
        }
        Ok(())
    }
}
