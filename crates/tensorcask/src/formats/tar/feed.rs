//! Buffered reading from front to back, of a file that can skip or a stream that cannot.

use std::io::{self, Read};

use crate::{
    buffer::{memory_size, try_vec},
    error::{Result, bail},
    storage::Region,
};

/// Large enough to hide the system call, and small enough for the L2 cache.
const MAX_READAHEAD: usize = 128 << 10;
/// What is read after a long skip, where more would be skipped again.
const MIN_READAHEAD: usize = 4 << 10;
/// A stream must deliver this much of a member before more memory is taken for it.
const MAX_PREALLOCATION: u64 = 16 << 20;

enum Bytes {
    File(Region),
    Stream(Box<dyn Read + Send>),
}

pub(crate) struct Feed {
    bytes: Bytes,
    /// `buffer[start..]` up to `end` holds the bytes from `position` on.
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    position: u64,
    ahead: usize,
    verifies: bool,
}

fn cut<T>(missing: u64) -> Result<T> {
    bail!(Truncated, "truncated: its last {missing} bytes are missing")
}

fn read_file(file: &Region, offset: u64, dst: &mut [u8], verifies: bool) -> Result<()> {
    if verifies { file.read_unchanged(offset, dst) } else { file.read_into(offset, dst) }
}

impl Feed {
    fn new(bytes: Bytes) -> Self {
        Self { bytes, buffer: Vec::new(), start: 0, end: 0, position: 0, ahead: MIN_READAHEAD, verifies: false }
    }

    pub(crate) fn of_file(file: Region) -> Self {
        Self::new(Bytes::File(file))
    }

    /// For a file that will all be read, so that one read is best if it is small.
    pub(crate) fn of_part(file: Region) -> Self {
        let ahead = if file.len() <= MAX_READAHEAD as u64 { file.len() as usize } else { MIN_READAHEAD };
        Self { ahead, ..Self::of_file(file) }
    }

    pub(crate) fn of_stream(stream: impl Read + Send + 'static) -> Self {
        Self::new(Bytes::Stream(Box::new(stream)))
    }

    /// Whether each read of a file checks that it has not been written to since it was opened.
    pub(crate) fn verifying(self, verifies: bool) -> Self {
        Self { verifies, ..self }
    }

    pub(super) fn position(&self) -> u64 {
        self.position
    }

    /// The next `len` bytes, which must be few, without passing them. There are fewer only at the end.
    pub(super) fn peek(&mut self, len: usize) -> Result<&[u8]> {
        while self.end - self.start < len && self.fill(len)? > 0 {}
        Ok(&self.buffer[self.start..self.end.min(self.start + len)])
    }

    /// Reads once, with room for at least `min_len` more bytes.
    fn fill(&mut self, min_len: usize) -> Result<usize> {
        if matches!(&self.bytes, Bytes::File(file) if self.position + (self.end - self.start) as u64 == file.len()) {
            return Ok(0);
        }
        self.buffer.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        let reach = self.end + self.ahead.max(min_len);
        self.ahead = (self.ahead * 2).min(MAX_READAHEAD);
        self.buffer.resize(reach.max(self.buffer.len()), 0);
        let room = &mut self.buffer[self.end..reach];
        let len = match &mut self.bytes {
            Bytes::File(file) => {
                let offset = self.position + self.end as u64;
                let len = (file.len() - offset).min(room.len() as u64) as usize;
                read_file(file, offset, &mut room[..len], self.verifies)?;
                len
            }
            Bytes::Stream(stream) => loop {
                match stream.read(room) {
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                    read => break read?,
                }
            },
        };
        self.end += len;
        Ok(len)
    }

    /// Passes as many of the next `len` bytes as are buffered.
    fn pass_buffered(&mut self, len: u64) -> &[u8] {
        let len = len.min((self.end - self.start) as u64) as usize;
        (self.start, self.position) = (self.start + len, self.position + len as u64);
        &self.buffer[self.start - len..self.start]
    }

    /// Fails if a file has fewer than `len` bytes left.
    fn expect(&self, len: u64) -> Result<()> {
        match &self.bytes {
            Bytes::File(file) if len > file.len() - self.position => cut(len - (file.len() - self.position)),
            _ => Ok(()),
        }
    }

    pub(super) fn skip(&mut self, mut len: u64) -> Result<()> {
        self.expect(len)?;
        loop {
            len -= self.pass_buffered(len).len() as u64;
            if len == 0 {
                return Ok(());
            } else if let Bytes::File(_) = self.bytes {
                self.position += len;
                self.ahead = if len > 4 * MIN_READAHEAD as u64 { MIN_READAHEAD } else { self.ahead };
                return Ok(());
            } else if self.fill(0)? == 0 {
                return cut(len);
            }
        }
    }

    /// The next `len` bytes in memory of their own.
    pub(super) fn take(&mut self, len: u64) -> Result<Vec<u8>> {
        self.expect(len)?;
        let is_file = matches!(self.bytes, Bytes::File(_));
        let mut taken = try_vec(memory_size(if is_file { len } else { len.min(MAX_PREALLOCATION) })?)?;
        loop {
            let buffered = self.pass_buffered(len - taken.len() as u64);
            taken.try_reserve(buffered.len()).map_err(io::Error::from)?;
            taken.extend_from_slice(buffered);
            let (done, left) = (taken.len(), len - taken.len() as u64);
            if left == 0 {
                taken.shrink_to_fit();
                return Ok(taken);
            } else if let (Bytes::File(file), true) = (&self.bytes, left > MAX_READAHEAD as u64 / 2) {
                taken.resize(len as usize, 0);
                read_file(file, self.position, &mut taken[done..], self.verifies)?;
                (self.position, self.ahead) = (self.position + left, MIN_READAHEAD);
                return Ok(taken);
            } else if self.fill(left.min(MAX_READAHEAD as u64) as usize)? == 0 {
                return cut(left);
            }
        }
    }
}
