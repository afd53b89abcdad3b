//! The row-major bytes of a chunked view, as a payload. It is what writers, hashes and statistics read.

use std::{
    ops::Range,
    sync::{Arc, Mutex},
};

use super::{
    ChunkedReader, ChunkedView,
    blocks::{BlockReader, BlockSizes},
};
use crate::{
    error::Result,
    layout::{Bounds, Dims, shape_of, unravel, volume},
    parallel::{Job, lock},
    storage::{Access, Pass, Payload, Reader, Region, UnitCache},
};

/// Each thread gets at least this much of a block to decode.
const MIN_BYTES_PER_THREAD: u64 = 2 << 20;

struct RowMajorChunks(Arc<ChunkedView>);

impl ChunkedView {
    pub(in crate::engine) fn row_major_bytes(self: &Arc<Self>) -> Region {
        Region::new(RowMajorChunks(self.clone()), (self.selection.count() as u64).saturating_mul(self.item() as u64))
    }
}

impl Payload for RowMajorChunks {
    /// A layer of chunks is decoded at once, on all threads, and kept only until a read needs the next.
    fn access(&self) -> Access {
        Access::Sequential
    }

    /// Each batch of chunks is prefetched when it is read.
    fn prefetches(&self) -> bool {
        self.0.prefetches()
    }

    fn reader(self: Arc<Self>, pass: Pass<'_>) -> Result<Arc<dyn Reader>> {
        let sizes = BlockSizes::new(&self.0, MIN_BYTES_PER_THREAD * pass.job.threads() as u64);
        Ok(Arc::new(RowMajorReader::new(&self.0, pass, sizes)?))
    }
}

pub(super) struct RowMajorReader {
    /// `None` if there are no bytes.
    blocks: Option<Arc<BlockReader>>,
    shape: Dims<usize>,
    item: u64,
    unit_cache: UnitCache,
    /// For a pass that may want only a few elements: the band of the last read, and the bytes that were decoded for
    /// the reads in it. Once that is as much as the band has, reading it whole is the better bet.
    direct_reads: Option<Mutex<(Bounds, u64)>>,
}

impl RowMajorReader {
    pub(super) fn new(view: &Arc<ChunkedView>, pass: Pass<'_>, sizes: BlockSizes) -> Result<Self> {
        let (shape, item) = (view.shape(), view.item() as u64);
        let mut blocks = None;
        if item > 0 && !shape.contains(&0) {
            blocks = Some(BlockReader::new(ChunkedReader::new(view, pass)?, &vec![1; shape.len()], sizes));
        }
        Ok(Self {
            blocks,
            shape,
            item,
            unit_cache: UnitCache::default(),
            direct_reads: (!pass.whole).then(Mutex::default),
        })
    }

    fn point_at(&self, offset: u64) -> Dims<usize> {
        unravel(offset / self.item, &self.shape)
    }

    /// The bytes of a box that has no gaps in row-major order.
    fn range_of(&self, bounds: &[Range<usize>]) -> Range<u64> {
        let first = bounds.iter().zip(&self.shape).fold(0, |first, (side, len)| first * len + side.start) as u64;
        first * self.item..(first + volume(bounds) as u64) * self.item
    }

    /// The largest box without gaps that starts at `offset` and has at most `len` bytes.
    fn box_at(&self, offset: u64, len: usize) -> Bounds {
        let point = self.point_at(offset);
        let mut bounds: Bounds = point.iter().map(|&at| at..at + 1).collect();
        let mut fitting = len / self.item as usize;
        for axis in (0..point.len()).rev() {
            bounds[axis].end = self.shape[axis].min(point[axis] + fitting);
            if bounds[axis].len() < self.shape[axis] {
                break;
            }
            fitting /= self.shape[axis];
        }
        bounds
    }

    /// Fills `dst` with the boxes that `box_at` finds, one after the other.
    fn read_boxes(
        &self,
        mut offset: u64,
        mut dst: &mut [u8],
        box_at: impl Fn(u64, usize) -> Bounds,
        read: impl Fn(&Bounds, &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        while !dst.is_empty() {
            let (bounds, bytes) = (box_at(offset, dst.len()), std::mem::take(&mut dst));
            let (first, rest) = bytes.split_at_mut(volume(&bounds) * self.item as usize);
            read(&bounds, first)?;
            (offset, dst) = (offset + first.len() as u64, rest);
        }
        Ok(())
    }
}

impl Reader for RowMajorReader {
    fn read(&self, offset: u64, dst: &mut [u8]) -> Result<()> {
        let Some(blocks) = self.blocks.as_ref().filter(|_| !dst.is_empty()) else { return Ok(()) };
        let threads = blocks.reader.job().threads();
        if let Some(direct_reads) = &self.direct_reads {
            let band = blocks.band_at(&self.point_at(offset));
            let mut last = lock(direct_reads);
            if last.0 != band {
                *last = (band, 0);
            }
            if last.1 < volume(&last.0) as u64 * self.item {
                drop(last);
                let read = |bounds: &Bounds, dst: &mut [u8]| {
                    let decoded = blocks.reader.view().decoded_bytes(&shape_of(bounds));
                    let mut last = lock(direct_reads);
                    last.1 = last.1.saturating_add(decoded);
                    drop(last);
                    blocks.reader.read_box(bounds, dst, threads)
                };
                return self.unit_cache.read_units(offset, dst, self.item as usize, |offset, dst| {
                    self.read_boxes(offset, dst, |offset, len| self.box_at(offset, len), read)
                });
            }
        }
        let block_at = |offset: u64| blocks.block_at(&self.point_at(offset));
        let read = |offset: u64, dst: &mut [u8]| {
            self.read_boxes(offset, dst, |offset, _| block_at(offset), |block, dst| blocks.read(block, dst, threads))
        };
        self.unit_cache.read(offset, dst, |offset| Ok(self.range_of(&block_at(offset))), read)
    }

    fn finish(&self, _: &Job) -> Result<()> {
        self.blocks.as_ref().map_or(Ok(()), |blocks| blocks.reader.finish())
    }
}
