//! Turns a box of strided elements into few reads in the order of the file, and a copy.

use std::{cmp::Reverse, ops::Range};

use crate::{
    buffer::with_scratch,
    error::Result,
    kernels::{Axis, copy_strided},
    layout::Dims,
    storage::Reader,
};

/// A gap of up to this many bytes is cheaper to read along than to skip.
pub(super) const MAX_GAP: u64 = 1024;
/// One more read costs about as much as copying this many bytes.
pub(crate) const READ_COST: u64 = 2048;
/// What is staged at a time stays in the L2 cache.
pub(super) const STAGE: u64 = 512 << 10;
/// A run that needs no reordering skips the stage from this size on.
const LONG_RUN: u64 = 32 << 10;
/// A transpose wants to write at least this many bytes side by side.
pub(super) const MIN_WRITE: usize = 256;

/// Every combination of positions on `axes`: a set of items with a place in the source and one in the destination.
#[derive(Clone)]
pub(super) struct Block {
    pub(super) item: usize,
    pub(super) axes: Dims<Axis>,
    pub(super) src: i64,
    pub(super) dst: i64,
}

impl Block {
    pub(super) fn bytes(&self) -> u64 {
        self.axes.iter().map(|axis| axis.len as u64).product::<u64>() * self.item as u64
    }

    /// Cuts a range of a row-major destination, in whole items, into blocks. Their `dst` counts from its start.
    pub(super) fn cover(&self, range: Range<u64>, visit: &mut dyn FnMut(Self) -> Result<()>) -> Result<()> {
        Self { dst: -(range.start as i64), ..self.clone() }.cover_from_dst(range, visit)
    }

    fn cover_from_dst(self, range: Range<u64>, visit: &mut dyn FnMut(Self) -> Result<()>) -> Result<()> {
        let Some(step) = self.axes.first().map(|outer| outer.dst as u64) else { return visit(self) };
        let mut at = range.start;
        while at < range.end {
            let (index, within) = (at / step, at % step);
            let whole = if within == 0 { (range.end - at) / step } else { 0 };
            let mut rows = self.part(0, index as usize..(index + whole.max(1)) as usize);
            if whole > 0 {
                at += whole * step;
                visit(rows)?;
            } else {
                let end = (range.end - index * step).min(step);
                at += end - within;
                rows.axes.remove(0);
                rows.cover_from_dst(within..end, visit)?;
            }
        }
        Ok(())
    }

    fn part(&self, axis: usize, range: Range<usize>) -> Self {
        let mut part = self.clone();
        part.axes[axis].len = range.len();
        part.src += range.start as i64 * self.axes[axis].src as i64;
        part.dst += range.start as i64 * self.axes[axis].dst as i64;
        part
    }

    pub(super) fn halves(&self, axis: usize) -> [Self; 2] {
        let len = self.axes[axis].len;
        // Multiples of 16 keep the tiles of a transpose whole.
        let middle = if len >= 32 { len / 32 * 16 } else { len / 2 };
        [self.part(axis, 0..middle), self.part(axis, middle..len)]
    }

    /// Walks `axis` from its other end.
    fn flip(&mut self, axis: usize) {
        let Axis { len, src, dst } = self.axes[axis];
        self.src += (len as i64 - 1) * src as i64;
        self.dst += (len as i64 - 1) * dst as i64;
        self.axes[axis] = Axis { len, src: -src, dst: -dst };
    }

    /// The same items, walked upwards through the source.
    pub(super) fn in_source_order(mut self) -> Self {
        self.axes.retain(|axis| axis.len > 1);
        (0..self.axes.len()).for_each(|axis| {
            if self.axes[axis].src < 0 {
                self.flip(axis)
            }
        });
        self.axes.sort_by_key(|axis| Reverse(axis.src));
        self
    }

    /// For a block in source order: how many outer axes tell its runs apart, and the bytes of a run, gaps included.
    pub(super) fn runs(&self) -> (usize, u64) {
        self.runs_with_gaps(MAX_GAP)
    }

    /// As [`runs`](Self::runs), where a run may have gaps of up to `max_gap` bytes.
    pub(super) fn runs_with_gaps(&self, max_gap: u64) -> (usize, u64) {
        let (mut outer, mut span) = (self.axes.len(), self.item as u64);
        while let Some(axis) = self.axes[..outer].last().filter(|axis| axis.src as u64 <= span + max_gap) {
            span += (axis.len as u64 - 1) * axis.src as u64;
            outer -= 1;
        }
        (outer, span)
    }

    fn count(&self, outer: usize) -> u64 {
        self.axes[..outer].iter().map(|axis| axis.len as u64).product()
    }

    /// What fetching costs, in bytes copied.
    pub(super) fn cost(self) -> u64 {
        let block = self.in_source_order();
        let (outer, span) = block.runs();
        block.count(outer).saturating_mul(span + READ_COST)
    }

    /// The places in source and destination of each combination of positions on the `outer` first axes.
    pub(super) fn corners(&self, outer: usize) -> impl Iterator<Item = (u64, u64)> {
        (0..self.count(outer)).map(move |mut number| {
            let (mut src, mut dst) = (self.src, self.dst);
            for axis in self.axes[..outer].iter().rev() {
                let position = (number % axis.len as u64) as i64;
                (src, dst) = (src + position * axis.src as i64, dst + position * axis.dst as i64);
                number /= axis.len as u64;
            }
            (src as u64, dst as u64)
        })
    }

    /// Fills the block's places in `dst`. With `may_jump`, reads need not go upwards.
    pub(super) fn fetch(self, reader: &dyn Reader, may_jump: bool, dst: &mut [u8]) -> Result<()> {
        if let Some(src) = reader.direct() {
            self.copy(src, dst);
            return Ok(());
        }
        let mut block = self.in_source_order();
        let (outer, span) = block.runs();
        let count = block.count(outer);
        let needs_no_reordering = match block.axes[outer..] {
            [] => true,
            [inner] => inner.src == block.item as isize && inner.dst == inner.src,
            _ => false,
        };
        if needs_no_reordering && (span >= LONG_RUN || count == 1) {
            return block
                .corners(outer)
                .try_for_each(|(src, at)| reader.read(src, &mut dst[at as usize..][..span as usize]));
        }
        if count.saturating_mul(span.max(64)) > STAGE && !block.axes.is_empty() {
            let outermost = block.axes[0];
            let is_short_write =
                outermost.dst.unsigned_abs() == block.item && outermost.len * block.item < 2 * MIN_WRITE;
            let axis = usize::from(may_jump && is_short_write && block.axes.get(1).is_some_and(|next| next.src > 0));
            return block.halves(axis).into_iter().try_for_each(|half| half.fetch(reader, may_jump, dst));
        }
        // An odd number of cache lines from run to run spreads them over the cache's sets.
        let pitch = (if span > MAX_GAP { span.next_multiple_of(64) | 64 } else { span }) as usize;
        with_scratch(count as usize * pitch, |stage| {
            let runs = block.corners(outer).zip(stage.chunks_mut(pitch));
            reader.read_many(&mut runs.map(|((src, _), run)| (src, &mut run[..span as usize])).collect::<Vec<_>>())?;
            let mut stride = pitch;
            for axis in block.axes[..outer].iter_mut().rev() {
                axis.src = stride as isize;
                stride *= axis.len;
            }
            block.src = 0;
            block.copy(stage, dst);
            Ok(())
        })
    }

    fn copy(mut self, src: &[u8], dst: &mut [u8]) {
        (0..self.axes.len()).for_each(|axis| {
            if self.axes[axis].dst < 0 {
                self.flip(axis)
            }
        });
        copy_strided(self.item, &self.axes, src, self.src as usize, dst, self.dst as usize);
    }
}
