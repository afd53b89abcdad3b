//! A chunk whose stored bytes went through a codec pipeline.

use std::{ops::Range, sync::Arc};

use crate::{
    buffer::{memory_size, with_scratch},
    codec::pipeline::Pipeline,
    dtype::DType,
    engine::LazyTensor,
    error::{Result, bail},
    limits::{Limits, check_expansion},
    parallel::Job,
    storage::{Access, Pass, Payload, Reader, Region, UnitCache},
};

struct Encoded {
    stored: Region,
    pipeline: Arc<Pipeline>,
    len: u64,
}

struct Decoding {
    payload: Arc<Encoded>,
    stored: Arc<dyn Reader>,
    unit_cache: UnitCache,
    verify: bool,
}

impl LazyTensor {
    /// The chunk of `shape` that all of `stored` holds. Nothing is read yet.
    ///
    /// Fails if `stored` cannot be of that size, or if it would expand to more than the limits allow.
    pub(crate) fn encoded(
        stored: Region,
        pipeline: &Arc<Pipeline>,
        dtype: DType,
        shape: &[usize],
        limits: &Limits,
    ) -> Result<Self> {
        let layout = pipeline.layout(shape)?;
        let len = dtype.size_of(layout.count() as u64)?;
        let is_short = stored.len() == 0 || (pipeline.is_plain() && stored.len() < len);
        if (is_short && len > 0) || stored.len() > pipeline.max_encoded_len(memory_size(len)?) as u64 {
            bail!(Corrupt, "{} stored bytes cannot hold its {len}", stored.len());
        }
        check_expansion(len, limits.for_file(stored.len()).max_expanded_bytes())?;
        if pipeline.is_plain() {
            return Self::dense(&stored, 0, dtype, layout);
        }
        Self::dense(&Region::new(Encoded { stored, pipeline: pipeline.clone(), len }, len), 0, dtype, layout)
    }
}

impl Payload for Encoded {
    fn access(&self) -> Access {
        Access::Chunked
    }

    fn chunk_len(&self) -> Option<u64> {
        Some(self.len)
    }

    fn prefetches(&self) -> bool {
        self.stored.prefetches()
    }

    fn prefetch(&self, _: Range<u64>, job: &Job) {
        self.stored.prefetch(0..self.stored.len(), job);
    }

    fn reader(self: Arc<Self>, pass: Pass<'_>) -> Result<Arc<dyn Reader>> {
        // Any read takes all of the stored bytes, so a checksum over them is due.
        let stored = self.stored.reader(Pass { whole: true, ..pass })?;
        Ok(Arc::new(Decoding { payload: self, stored, unit_cache: UnitCache::default(), verify: pass.verify }))
    }
}

impl Reader for Decoding {
    fn read(&self, offset: u64, dst: &mut [u8]) -> Result<()> {
        let Encoded { stored, pipeline, len } = &*self.payload;
        let decode = |_, dst: &mut [u8]| match self.stored.direct() {
            Some(bytes) => pipeline.decode(bytes, dst, self.verify),
            None => with_scratch(memory_size(stored.len())?, |bytes| {
                self.stored.read(0, bytes)?;
                pipeline.decode(bytes, dst, self.verify)
            }),
        };
        self.unit_cache.read(offset, dst, |_| Ok(0..*len), decode)
    }

    fn finish(&self, job: &Job) -> Result<()> {
        self.stored.finish(job)
    }
}
