//! One pass over a lazy tensor, which gives any range of its bytes in row-major order.

use std::{ops::Range, sync::Arc};

use super::{LazyTensor, fetch::Block};
use crate::{
    buffer::Buffer,
    error::Result,
    layout::Dims,
    parallel::Job,
    storage::{Access, FileSource, Pass, Payload, Reader, Region, UnitCache, temporary_file, write_at},
};

/// The most that is reordered in memory at a time when the whole need not be.
/// Two windows and their compressed forms stay under 512 MB.
const MAX_WINDOW: u64 = 108 << 20;

pub(super) struct View {
    tensor: LazyTensor,
    reader: Arc<dyn Reader>,
    access: Access,
    /// All of the tensor, with its row-major bytes as destination.
    block: Block,
    unit_cache: UnitCache,
}

/// Whether walking in row-major order only ever goes upwards through the source.
fn goes_upwards(block: &Block) -> bool {
    let mut span = block.item as i64;
    block.axes.iter().rev().filter(|axis| axis.len > 1).all(|axis| {
        let clears_the_inner_axes = axis.src as i64 >= span;
        span += (axis.len as i64 - 1) * axis.src as i64;
        clears_the_inner_axes
    })
}

impl View {
    pub(super) fn open(tensor: &LazyTensor, pass: Pass<'_>) -> Result<Self> {
        Self::open_spooling(tensor, pass, Access::Sequential).map_err(|error| tensor.annotate(error))
    }

    /// Storage with `spooled` access or worse is decoded to a spool first, unless it is read upwards.
    fn open_spooling(tensor: &LazyTensor, pass: Pass<'_>, spooled: Access) -> Result<Self> {
        if tensor.cuts_bytes() {
            return Self::open_spooling(&tensor.repacked()?, pass, spooled);
        }
        let blocks = tensor.spec().blocks()?;
        let mut block = Block { item: blocks.item, axes: blocks.axes, src: blocks.start as i64, dst: 0 };
        let mut storage = tensor.storage().clone();
        if storage.access() >= spooled && block.bytes() > 0 && !goes_upwards(&block) {
            let upwards = block.clone().in_source_order();
            let span = upwards.axes.iter().map(|axis| (axis.len as u64 - 1) * axis.src as u64).sum::<u64>();
            storage = storage.part(upwards.src as u64, span + block.item as u64)?.spooled(pass)?;
            block.src -= upwards.src;
        }
        let reader = storage.reader(pass)?;
        Ok(Self { tensor: tensor.clone(), reader, access: storage.access(), block, unit_cache: UnitCache::default() })
    }

    /// A view whose [`window`](Self::window) fits in bounded memory, if need be by way of a temporary file.
    pub(super) fn open_bounded(tensor: &LazyTensor, pass: Pass<'_>, smallest: u64) -> Result<(Self, u64)> {
        let open = || {
            let spooled = if tensor.byte_len() > MAX_WINDOW { Access::Chunked } else { Access::Sequential };
            let view = Self::open_spooling(tensor, pass, spooled)?;
            let window = view.window(smallest);
            if window.min(view.len()) <= MAX_WINDOW {
                Ok((view, window))
            } else if view.relative_cost(MAX_WINDOW) <= 4.0 {
                let window = view.in_whole_rows(MAX_WINDOW);
                Ok((view, window))
            } else {
                Ok((view.reordered_on_disk(pass)?, smallest))
            }
        };
        open().map_err(|error| tensor.annotate(error))
    }

    pub(super) fn len(&self) -> u64 {
        self.block.bytes()
    }

    pub(super) fn access(&self) -> Access {
        self.access
    }

    fn is_contiguous(&self) -> bool {
        self.block.axes.iter().all(|axis| axis.len == 1 || axis.src == axis.dst)
    }

    /// What reading in ranges of `window` bytes costs, over reading all at once.
    fn relative_cost(&self, window: u64) -> f64 {
        let item = self.block.item as u64;
        let window = self.in_whole_rows(window).next_multiple_of(item).min(self.len());
        let mut cost = 0.0;
        let _ = self.block.cover(0..window, &mut |block| {
            cost += block.cost() as f64;
            Ok(())
        });
        // A read from memory has no fixed price, but a short one wastes most of each cache line.
        let discount = if self.reader.direct().is_some() { 8.0 } else { 1.0 };
        // A broadcast reads next to nothing at once, but each of its bytes still has to be copied.
        let at_once = self.block.clone().cost().max(self.len());
        1.0 + (cost / window as f64 / (at_once as f64 / self.len() as f64) - 1.0) / discount
    }

    fn in_whole_rows(&self, window: u64) -> u64 {
        let mut steps = self.block.axes.iter().map(|axis| axis.dst as u64);
        steps.find(|&step| step <= window).map_or(window, |step| window / step * step)
    }

    /// The size, from `smallest` on, of the ranges in which the view is best read.
    pub(super) fn window(&self, smallest: u64) -> u64 {
        if self.len() <= smallest || goes_upwards(&self.block) {
            return smallest;
        }
        let mut window = smallest;
        while window < self.len() && (self.access != Access::Random || self.relative_cost(window) > 1.6) {
            window *= 2;
        }
        self.in_whole_rows(window)
    }

    /// Writes the elements to a temporary file in row-major order, in blocks that are long in both orders.
    /// Windows of whole rows would read ever shorter runs as a tensor grows, and so take quadratic time.
    fn reordered_on_disk(self, pass: Pass<'_>) -> Result<Self> {
        let file = temporary_file()?;
        let mut buffer = Buffer::zeroed(MAX_WINDOW.max(self.block.item as u64) as usize)?;
        let mut blocks = vec![self.block.clone()];
        while let Some(block) = blocks.pop() {
            pass.job.advance(0)?;
            let (mut outer, mut run) = (block.axes.len(), block.item as u64);
            while let Some(axis) = block.axes[..outer].last().filter(|axis| axis.dst as u64 == run) {
                (outer, run) = (outer - 1, run * axis.len as u64);
            }
            if block.bytes() > buffer.len() as u64 {
                let mut long = (0..block.axes.len()).filter(|&axis| block.axes[axis].len > 1);
                let axis = match run >= block.clone().in_source_order().runs().1 {
                    true => long.next(),
                    false => long.max_by_key(|&axis| block.axes[axis].src.unsigned_abs()),
                };
                blocks.extend(block.halves(axis.unwrap_or(0)).into_iter().rev());
                continue;
            }
            let mut packed = Block { dst: 0, ..block.clone() };
            let mut stride = block.item;
            for axis in packed.axes.iter_mut().rev() {
                axis.dst = stride as isize;
                stride *= axis.len;
            }
            packed.fetch(&*self.reader, true, buffer.fresh_mut())?;
            for ((_, at), bytes) in block.corners(outer).zip(buffer.bytes().chunks(run as usize)) {
                write_at(&file, at, bytes)?;
            }
        }
        self.reader.finish(pass.job)?;
        let reader = Region::of_source(Arc::new(FileSource(file)))?.reader(pass)?;
        let block = Block { item: self.len() as usize, axes: Dims::new(), src: 0, dst: 0 };
        Ok(Self { reader, access: Access::Random, block, ..self })
    }
}

impl Reader for View {
    fn read(&self, offset: u64, dst: &mut [u8]) -> Result<()> {
        let read = if self.is_contiguous() {
            self.reader.read(self.block.src as u64 + offset, dst)
        } else {
            self.unit_cache.read_units(offset, dst, self.block.item, |offset, dst| {
                let range = offset..offset + dst.len() as u64;
                self.block.cover(range, &mut |block| block.fetch(&*self.reader, self.access == Access::Random, dst))
            })
        };
        read.map_err(|error| self.tensor.annotate(error))
    }

    fn read_many(&self, reads: &mut [(u64, &mut [u8])]) -> Result<()> {
        if !self.is_contiguous() {
            return reads.iter_mut().try_for_each(|(offset, dst)| self.read(*offset, dst));
        }
        reads.iter_mut().for_each(|read| read.0 += self.block.src as u64);
        self.reader.read_many(reads).map_err(|error| self.tensor.annotate(error))
    }

    fn direct(&self) -> Option<&[u8]> {
        let bytes = self.reader.direct().filter(|_| self.is_contiguous())?;
        Some(&bytes[self.block.src as usize..][..self.len() as usize])
    }

    fn finish(&self, job: &Job) -> Result<()> {
        self.reader.finish(job).map_err(|error| self.tensor.annotate(error))
    }
}

/// A tensor's row-major bytes, as the storage of another.
pub(super) struct RowMajor(pub(super) LazyTensor);

impl Payload for RowMajor {
    fn access(&self) -> Access {
        self.0.storage().access()
    }

    fn prefetches(&self) -> bool {
        self.0.storage().prefetches()
    }

    fn prefetch(&self, range: Range<u64>, job: &Job) {
        match self.0.spec().blocks() {
            Ok(blocks) if self.0.spec().layout.is_row_major() => {
                self.0.storage().prefetch(blocks.start + range.start..blocks.start + range.end, job);
            }
            _ if range.end - range.start == self.0.byte_len() => self.0.prefetch(job),
            _ => {}
        }
    }

    fn reader(self: Arc<Self>, outer: Pass<'_>) -> Result<Arc<dyn Reader>> {
        let own = self.0.pass(outer.job);
        let pass = Pass { whole: own.whole && outer.whole, verify: own.verify && outer.verify, ..own };
        Ok(Arc::new(View::open(&self.0, pass)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::Tensor;

    #[test]
    fn a_huge_broadcast_is_read_in_the_smallest_windows() -> Result<()> {
        let row = Tensor::from_vec(vec![0u8; 4096], &[4096])?;
        for strides in [[0, 0, 1], [0, 1, 0], [1, 0, 0], [0, 0, 0]] {
            let tensor = LazyTensor::from(row.as_strided(&[4096; 3], &strides, 0)?);
            let view = View::open(&tensor, tensor.pass(&tensor.job(0)))?;
            assert_eq!(view.window(1 << 20), 1 << 20, "{strides:?}");
        }
        Ok(())
    }
}
