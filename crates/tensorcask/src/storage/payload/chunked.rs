//! Payloads stored as independent chunks.

use std::{ops::Range, sync::Arc};

use super::{Access, Pass, Payload, Reader, Region, UnitCache};
use crate::{error::Result, parallel::Job};

/// Chunks that tile the decoded bytes. None is empty, and each is small enough to hold in memory.
pub(crate) trait Chunks: Send + Sync + 'static {
    /// The decoded range of the chunk that holds `offset`.
    fn bounds(&self, offset: u64) -> Result<Range<u64>>;

    /// Fills `dst` with the whole chunk that starts at `start`.
    fn decode(&self, start: u64, dst: &mut [u8], pass: Pass<'_>) -> Result<()>;
}

/// With the length of the first chunk.
struct Chunked<C>(C, Option<u64>);

struct Decoding<C> {
    chunks: Arc<Chunked<C>>,
    unit_cache: UnitCache,
    verify: bool,
    job: Job,
}

impl Region {
    pub(crate) fn chunked(chunks: impl Chunks, len: u64) -> Self {
        let first = (len > 0).then(|| chunks.bounds(0).ok()).flatten();
        Self::new(Chunked(chunks, first.map(|first| first.end)), len)
    }
}

impl<C: Chunks> Payload for Chunked<C> {
    fn chunk_len(&self) -> Option<u64> {
        self.1
    }

    fn access(&self) -> Access {
        Access::Chunked
    }

    fn reader(self: Arc<Self>, pass: Pass<'_>) -> Result<Arc<dyn Reader>> {
        Ok(Arc::new(Decoding {
            chunks: self,
            unit_cache: UnitCache::default(),
            verify: pass.verify,
            job: pass.job.clone(),
        }))
    }
}

impl<C: Chunks> Reader for Decoding<C> {
    fn read(&self, offset: u64, dst: &mut [u8]) -> Result<()> {
        let chunks = &self.chunks.0;
        let decode = |mut start: u64, mut dst: &mut [u8]| {
            while !dst.is_empty() {
                let end = chunks.bounds(start)?.end;
                let chunk;
                (chunk, dst) = dst.split_at_mut((end - start) as usize);
                chunks.decode(start, chunk, Pass { whole: false, verify: self.verify, job: &self.job })?;
                start = end;
            }
            Ok(())
        };
        self.unit_cache.read(offset, dst, |at| chunks.bounds(at), decode)
    }

    fn finish(&self, _: &Job) -> Result<()> {
        Ok(())
    }
}
