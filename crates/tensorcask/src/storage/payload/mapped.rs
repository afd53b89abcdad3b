//! Payloads computed unit by unit from another: casts, byte swaps and the like.

use std::{ops::Range, sync::Arc};

use super::{Access, CACHE_PIECE, Partials, Pass, Payload, Reader, Region};
use crate::{buffer::with_scratch, error::Result, kernels::swap_bytes, parallel::Job};

/// Turns whole units of input into as many of output; it is told the number of the first.
type Map = Box<dyn Fn(u64, &[u8], &mut [u8]) + Send + Sync>;

struct Mapped {
    inner: Region,
    unit_in: usize,
    unit_out: usize,
    map: Map,
}

struct Mapping {
    payload: Arc<Mapped>,
    inner: Arc<dyn Reader>,
    partials: Partials,
}

/// The bytes to reverse in each element to make it native-endian.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Swap {
    /// Every unit of this size.
    Units(usize),
    /// Some fields of records of this size.
    Fields(usize, Vec<(Range<usize>, Swap)>),
}

impl Swap {
    fn apply(&self, data: &mut [u8]) {
        match self {
            Self::Units(unit) => swap_bytes(*unit, data),
            Self::Fields(size, fields) => data
                .chunks_exact_mut((*size).max(1))
                .for_each(|record| fields.iter().for_each(|(range, swap)| swap.apply(&mut record[range.clone()]))),
        }
    }
}

impl Region {
    /// Each `unit_in` bytes of this region, turned into `unit_out` bytes by `map`. Neither unit is 0.
    pub(crate) fn mapped(
        self,
        unit_in: usize,
        unit_out: usize,
        map: impl Fn(u64, &[u8], &mut [u8]) + Send + Sync + 'static,
    ) -> Self {
        let len = (self.len / unit_in as u64).saturating_mul(unit_out as u64);
        Self::new(Mapped { inner: self, unit_in, unit_out, map: Box::new(map) }, len)
    }

    pub(crate) fn swapped(self, swap: Swap) -> Self {
        let (Swap::Units(unit) | Swap::Fields(unit, _)) = swap;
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

    fn expect(&self, range: Range<u64>) -> bool {
        let (unit_in, unit_out) = (self.unit_in as u64, self.unit_out as u64);
        self.inner.expect(range.start / unit_out * unit_in..range.end.div_ceil(unit_out) * unit_in)
    }

    fn reader(self: Arc<Self>, pass: Pass<'_>) -> Result<Arc<dyn Reader>> {
        Ok(Arc::new(Mapping { inner: self.inner.reader(pass)?, payload: self, partials: Partials::default() }))
    }
}

impl Reader for Mapping {
    fn read(&self, offset: u64, dst: &mut [u8]) -> Result<()> {
        let Mapped { unit_in, unit_out, map, .. } = &*self.payload;
        let step = (CACHE_PIECE / unit_in.max(unit_out)).max(1);
        self.partials.read_units(offset, dst, *unit_out, |offset, dst| {
            let firsts = (offset / *unit_out as u64..).step_by(step);
            firsts.zip(dst.chunks_mut(step * unit_out)).try_for_each(|(first, dst)| {
                let (start, len) = (first * *unit_in as u64, dst.len() / unit_out * unit_in);
                if let Some(bytes) = self.inner.direct() {
                    map(first, &bytes[start as usize..][..len], dst);
                    return Ok(());
                }
                with_scratch(len, |src| self.inner.read(start, src).map(|()| map(first, src, dst)))
            })
        })
    }

    fn finish(&self, job: &Job) -> Result<()> {
        self.inner.finish(job)
    }
}
