//! Payloads computed unit by unit from another: casts, byte swaps and the like.

use std::{ops::Range, sync::Arc};

use super::{Access, CACHE_PIECE, Pass, Payload, Reader, Region, UnitCache};
use crate::{buffer::with_scratch, error::Result, kernels::Swap, parallel::Job};

/// The state of one pass that turns units of input into units of output.
pub(crate) trait Transform: Send + Sync {
    /// Turns whole units into as many; `first` is the number of the first.
    fn apply(&self, first: u64, src: &[u8], dst: &mut [u8]) -> Result<()>;

    /// Runs the checks that need the whole pass.
    fn finish(&self, _job: &Job) -> Result<()> {
        Ok(())
    }
}

struct Stateless<F>(F);

impl<F: Fn(u64, &[u8], &mut [u8]) + Send + Sync> Transform for Stateless<F> {
    fn apply(&self, first: u64, src: &[u8], dst: &mut [u8]) -> Result<()> {
        self.0(first, src, dst);
        Ok(())
    }
}

/// Makes the transform for one pass.
pub(crate) type StartTransform = Arc<dyn Fn(Pass<'_>) -> Result<Arc<dyn Transform>> + Send + Sync>;

struct Mapped {
    inner: Region,
    unit_in: usize,
    unit_out: usize,
    start: StartTransform,
}

struct Mapping {
    payload: Arc<Mapped>,
    inner: Arc<dyn Reader>,
    transform: Arc<dyn Transform>,
    unit_cache: UnitCache,
}

impl Region {
    /// Each `unit_in` bytes of this region, turned into `unit_out` bytes by `map`, which is told the number of the
    /// first unit. Neither unit is 0.
    pub(crate) fn mapped(
        self,
        unit_in: usize,
        unit_out: usize,
        map: impl Fn(u64, &[u8], &mut [u8]) + Send + Sync + 'static,
    ) -> Self {
        let transform: Arc<dyn Transform> = Arc::new(Stateless(map));
        self.transformed(unit_in, unit_out, move |_| Ok(transform.clone()))
    }

    /// As [`mapped`](Self::mapped), with a transform that `start` makes for each pass.
    pub(crate) fn transformed(
        self,
        unit_in: usize,
        unit_out: usize,
        start: impl Fn(Pass<'_>) -> Result<Arc<dyn Transform>> + Send + Sync + 'static,
    ) -> Self {
        let len = (self.len / unit_in as u64).saturating_mul(unit_out as u64);
        Self::new(Mapped { inner: self, unit_in, unit_out, start: Arc::new(start) }, len)
    }

    pub(crate) fn swapped(self, swap: Swap) -> Self {
        let unit = swap.unit();
        if unit <= 1 {
            return self;
        }
        self.mapped(unit, unit, move |_, src, dst| {
            dst.copy_from_slice(src);
            swap.apply(dst);
        })
    }
}

impl Payload for Mapped {
    fn chunk_len(&self) -> Option<u64> {
        Some(self.inner.chunk_len().unwrap_or(1).div_ceil(self.unit_in as u64) * self.unit_out as u64)
    }

    fn access(&self) -> Access {
        self.inner.access()
    }

    fn prefetches(&self) -> bool {
        self.inner.prefetches()
    }

    fn prefetch(&self, range: Range<u64>, job: &Job) {
        let (unit_in, unit_out) = (self.unit_in as u64, self.unit_out as u64);
        self.inner.prefetch(range.start / unit_out * unit_in..range.end.div_ceil(unit_out) * unit_in, job);
    }

    fn reader(self: Arc<Self>, pass: Pass<'_>) -> Result<Arc<dyn Reader>> {
        let (inner, transform) = (self.inner.reader(pass)?, (self.start)(pass)?);
        Ok(Arc::new(Mapping { inner, transform, payload: self, unit_cache: UnitCache::default() }))
    }
}

impl Reader for Mapping {
    fn read(&self, offset: u64, dst: &mut [u8]) -> Result<()> {
        let Mapped { unit_in, unit_out, .. } = &*self.payload;
        let step = (CACHE_PIECE / unit_in.max(unit_out)).max(1);
        self.unit_cache.read_units(offset, dst, *unit_out, |offset, dst| {
            let firsts = (offset / *unit_out as u64..).step_by(step);
            firsts.zip(dst.chunks_mut(step * unit_out)).try_for_each(|(first, dst)| {
                let (start, len) = (first * *unit_in as u64, dst.len() / unit_out * unit_in);
                if let Some(bytes) = self.inner.direct() {
                    return self.transform.apply(first, &bytes[start as usize..][..len], dst);
                }
                with_scratch(len, |src| {
                    self.inner.read(start, src).and_then(|()| self.transform.apply(first, src, dst))
                })
            })
        })
    }

    fn finish(&self, job: &Job) -> Result<()> {
        self.inner.finish(job)?;
        self.transform.finish(job)
    }
}
