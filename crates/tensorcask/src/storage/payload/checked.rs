//! A CRC-32 over a whole payload, checked by threads that each read a part of it.

use std::{
    collections::BTreeMap,
    ops::Range,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use crc32fast::Hasher;

use super::{Access, CACHE_PIECE, Pass, Payload, Reader, Region, read_in_pieces};
use crate::{
    buffer::Buffer,
    codec::sums_agree,
    error::{Result, bail},
    parallel::{Job, lock},
};

/// A pass that is more scattered than this is checked by reading everything once more.
const MAX_STRETCHES: usize = 4096;
/// A payload that has passed once is not checked again at the price of reading more than this besides.
const SMALL_GAPS: u64 = 1 << 20;

struct Checked {
    inner: Region,
    expected: u32,
    has_passed: AtomicBool,
}

/// The start and the CRC of each stretch that was read, by its end.
type Stretches = BTreeMap<u64, (u64, u32)>;

struct Checking {
    payload: Arc<Checked>,
    inner: Arc<dyn Reader>,
    /// `None` once there are too many.
    stretches: Mutex<Option<Stretches>>,
}

impl Region {
    pub(crate) fn with_crc32(self, expected: u32) -> Self {
        let len = self.len;
        Self::new(Checked { inner: self, expected, has_passed: AtomicBool::new(false) }, len)
    }
}

impl Payload for Checked {
    fn chunk_len(&self) -> Option<u64> {
        self.inner.chunk_len()
    }

    fn access(&self) -> Access {
        self.inner.access()
    }

    fn memory(&self) -> Option<Buffer> {
        self.inner.memory()
    }

    fn prefetches(&self) -> bool {
        self.inner.prefetches()
    }

    fn prefetch(&self, range: Range<u64>, job: &Job) {
        self.inner.prefetch(range, job);
    }

    fn reader(self: Arc<Self>, pass: Pass<'_>) -> Result<Arc<dyn Reader>> {
        let inner = self.inner.reader(pass)?;
        if !(pass.whole && pass.verify) {
            return Ok(inner);
        }
        Ok(Arc::new(Checking { payload: self, inner, stretches: Mutex::new(Some(BTreeMap::new())) }))
    }
}

impl Reader for Checking {
    fn read(&self, offset: u64, dst: &mut [u8]) -> Result<()> {
        let before = lock(&self.stretches).as_mut().map(|stretches| stretches.remove(&offset));
        let Some(before) = before else { return self.inner.read(offset, dst) };
        let (start, crc) = before.unwrap_or((offset, 0));
        let mut hasher = Hasher::new_with_initial(crc);
        let mut end = offset;
        while end < offset + dst.len() as u64 {
            // Cutting at multiples of the piece keeps the chunks of a compressed payload whole.
            let rest = &mut dst[(end - offset) as usize..];
            let len = rest.len().min(CACHE_PIECE - (end % CACHE_PIECE as u64) as usize);
            self.inner.read(end, &mut rest[..len])?;
            hasher.update(&rest[..len]);
            end += len as u64;
        }
        let mut stretches = lock(&self.stretches);
        if let Some(known) = stretches.as_mut() {
            known.insert(end, (start, hasher.finalize()));
            if known.len() > MAX_STRETCHES {
                *stretches = None;
            }
        }
        Ok(())
    }

    fn finish(&self, job: &Job) -> Result<()> {
        let Checked { inner: region, expected, has_passed } = &*self.payload;
        // Stretches that overlap an earlier one are of no use.
        let mut pieces = Vec::new();
        let mut covered = 0;
        let stretches = lock(&self.stretches).take().unwrap_or_default();
        for (end, (start, crc)) in stretches {
            if start >= covered {
                pieces.extend([(covered..start, None), (start..end, Some(crc))]);
                covered = end;
            }
        }
        pieces.push((covered..region.len, None));
        pieces.retain(|(range, _)| !range.is_empty());
        let unread: u64 =
            pieces.iter().filter(|piece| piece.1.is_none()).map(|(range, _)| range.end - range.start).sum();
        if unread > SMALL_GAPS && has_passed.load(Relaxed) {
            return self.inner.finish(job);
        }
        let mut total = Hasher::new();
        for (range, crc) in pieces {
            match crc {
                Some(crc) => total.combine(&Hasher::new_with_initial_len(crc, range.end - range.start)),
                None => read_in_pieces(&*self.inner, range, job, &mut |piece| {
                    total.update(piece);
                    Ok(())
                })?,
            }
        }
        let found = total.finalize();
        if !sums_agree(found, *expected) {
            bail!(Checksum, "the CRC-32 checksum is {found:08x}, but {expected:08x} was stored; the data is damaged");
        }
        has_passed.store(true, Relaxed);
        self.inner.finish(job)
    }
}
