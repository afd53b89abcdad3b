//! Elements that are stored as a row of varints, decoded only when they are read.

use std::io::{self, BufRead, BufReader, Read};

use super::wire::varint;
use crate::{
    error::{Result, bail, err},
    parallel::Job,
    storage::{Pass, Region},
};

const BUFFER: u64 = 64 << 10;
const MAX_VARINT_LEN: usize = 10;

/// What each integer becomes.
#[derive(Clone, Copy)]
pub(super) enum Entry {
    /// So many of its low bytes.
    Bytes(usize),
    Bool,
}

impl Entry {
    fn size(self) -> usize {
        if let Self::Bytes(size) = self { size } else { 1 }
    }
}

struct Decoder {
    stored: BufReader<Box<dyn Read + Send>>,
    entry: Entry,
    /// The integers that are still to come.
    left: u64,
}

impl Decoder {
    fn next(&mut self) -> Result<u64> {
        if let Some(bytes) = self.stored.buffer().first_chunk::<MAX_VARINT_LEN>() {
            let mut len = 0;
            let value = varint(|| {
                len += 1;
                Ok(bytes[len - 1])
            });
            self.stored.consume(len);
            return value;
        }
        varint(|| {
            let byte = self.stored.fill_buf()?.first().copied();
            self.stored.consume(1);
            byte.ok_or_else(|| err!(Corrupt, "it has fewer values than its shape needs"))
        })
    }

    fn fill<const SIZE: usize>(&mut self, dst: &mut [u8], convert: impl Fn(u64) -> u64) -> Result<usize> {
        let count = (dst.len() / SIZE).min(self.left.try_into().unwrap_or(usize::MAX));
        for out in &mut dst.as_chunks_mut::<SIZE>().0[..count] {
            out.copy_from_slice(&convert(self.next()?).to_le_bytes()[..SIZE]);
        }
        self.left -= count as u64;
        if self.left == 0 && !self.stored.fill_buf()?.is_empty() {
            bail!(Corrupt, "it has more values than its shape needs");
        }
        Ok(count * SIZE)
    }
}

/// Gives whole entries only, so it must be read through a buffer.
impl Read for Decoder {
    fn read(&mut self, dst: &mut [u8]) -> io::Result<usize> {
        Ok(match self.entry {
            Entry::Bool => self.fill::<1>(dst, |value| u64::from(value != 0)),
            Entry::Bytes(1) => self.fill::<1>(dst, |value| value),
            Entry::Bytes(2) => self.fill::<2>(dst, |value| value),
            Entry::Bytes(4) => self.fill::<4>(dst, |value| value),
            Entry::Bytes(_) => self.fill::<8>(dst, |value| value),
        }?)
    }
}

/// The `count` entries that `stored` must hold, little-endian.
pub(super) fn decoded(stored: Region, count: u64, entry: Entry) -> Result<Region> {
    if !(count..=count.saturating_mul(MAX_VARINT_LEN as u64)).contains(&stored.len()) {
        bail!(Corrupt, "its shape needs {count} values, which {} bytes cannot be", stored.len());
    }
    let (source, len) = (stored.clone(), count * entry.size() as u64);
    let region = Region::sequential(len, move |job| {
        let stored: Box<dyn Read + Send> = Box::new(source.in_job(job).stream()?);
        let stored = BufReader::with_capacity(source.len().min(BUFFER) as usize, stored);
        Ok(Box::new(BufReader::with_capacity(len.clamp(8, BUFFER) as usize, Decoder { stored, entry, left: count })))
    });
    Ok(region.stored_in(stored))
}

/// How many integers there are in `stored`.
pub(super) fn count(stored: &Region) -> Result<u64> {
    let mut count = 0;
    let pass = Pass { whole: false, verify: true, job: &Job::detached() };
    stored.for_each_piece(pass, |piece| {
        count += piece.iter().filter(|&&byte| byte < 0x80).count() as u64;
        Ok(())
    })?;
    Ok(count)
}
