//! Arrays cut into chunks of one shape.

use std::ops::Range;

use super::{Dims, Layout, tuple_text};
use crate::error::{Result, bail};

/// A box of elements: a range on each axis.
pub(crate) type Bounds = Dims<Range<usize>>;

pub(crate) fn shape_of(bounds: &[Range<usize>]) -> Dims<usize> {
    bounds.iter().map(Range::len).collect()
}

pub(crate) fn volume(bounds: &[Range<usize>]) -> usize {
    bounds.iter().map(Range::len).product()
}

/// What two boxes have in common, which may be empty.
pub(crate) fn intersection(a: &[Range<usize>], b: &[Range<usize>]) -> Bounds {
    a.iter().zip(b).map(|(a, b)| a.start.max(b.start)..a.end.min(b.end)).collect()
}

/// A box whose positions count from the corner of `outer`, in the coordinates of `outer` itself.
pub(crate) fn moved_into(outer: &[Range<usize>], mut inner: Bounds) -> Bounds {
    for (side, outer) in inner.iter_mut().zip(outer) {
        *side = outer.start + side.start..outer.start + side.end;
    }
    inner
}

/// The coordinates of the element that comes at `position` in the row-major order of `shape`.
pub(crate) fn unravel(mut position: u64, shape: &[usize]) -> Dims<usize> {
    let mut point = Dims::from_elem(0, shape.len());
    for (coordinate, &len) in point.iter_mut().zip(shape).rev() {
        *coordinate = (position % len as u64) as usize;
        position /= len as u64;
    }
    point
}

/// Chunks of one shape that tile an array. Those at its edges may be cut short.
///
/// A chunk's *index* is its place in the row-major order of the grid.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct RegularGrid {
    shape: Dims<usize>,
    chunk_shape: Dims<usize>,
    /// How far before the array the first chunk starts, on each axis.
    shift: Dims<usize>,
    /// The number of chunks along each axis.
    counts: Dims<usize>,
}

impl RegularGrid {
    /// Fails unless `chunk_shape` has a length of at least 1 for each axis of `shape`.
    pub(crate) fn new(shape: &[usize], chunk_shape: &[usize]) -> Result<Self> {
        Layout::row_major(shape)?;
        if chunk_shape.len() != shape.len() {
            bail!(InvalidArgument, "chunks of {} do not fit the shape {}", tuple_text(chunk_shape), tuple_text(shape));
        }
        if chunk_shape.contains(&0) {
            bail!(InvalidArgument, "chunks of {} are empty; each length must be at least 1", tuple_text(chunk_shape));
        }
        if chunk_shape.iter().any(|&len| isize::try_from(len).is_err()) {
            bail!(LimitExceeded, "the size of chunks of {} overflows", tuple_text(chunk_shape));
        }
        Ok(Self::shifted(shape, chunk_shape, &vec![0; shape.len()]))
    }

    /// A grid whose first chunks lack `shift` positions, as those of a slice do. The arguments are not checked.
    pub(crate) fn shifted(shape: &[usize], chunk_shape: &[usize], shift: &[usize]) -> Self {
        let count = |axis: usize| match shape[axis] {
            0 => 0,
            len => (len + shift[axis]).div_ceil(chunk_shape[axis]),
        };
        let counts = (0..shape.len()).map(count).collect();
        Self { shape: shape.into(), chunk_shape: chunk_shape.into(), shift: shift.into(), counts }
    }

    /// The shape of the array.
    pub(crate) fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub(crate) fn chunk_shape(&self) -> &[usize] {
        &self.chunk_shape
    }

    /// The shape of the first chunk, which is the largest.
    pub(crate) fn clipped_chunk_shape(&self) -> Dims<usize> {
        self.chunk_shape.iter().zip(&self.shape).map(|(&len, &all)| len.min(all)).collect()
    }

    pub(crate) fn chunk_count(&self) -> u64 {
        self.counts.iter().map(|&count| count as u64).product()
    }

    /// The place of a chunk in the grid, along each axis.
    pub(crate) fn coordinates(&self, index: u64) -> Dims<usize> {
        unravel(index, &self.counts)
    }

    /// The coordinate, in the grid, of the chunks that hold `position` on `axis`.
    pub(crate) fn coordinate_at(&self, axis: usize, position: usize) -> usize {
        (position + self.shift[axis]) / self.chunk_shape[axis]
    }

    /// The positions on `axis` of the chunks at `coordinate`.
    pub(crate) fn side(&self, axis: usize, coordinate: usize) -> Range<usize> {
        let (start, shift) = (coordinate * self.chunk_shape[axis], self.shift[axis]);
        start.saturating_sub(shift)..(start.saturating_add(self.chunk_shape[axis]) - shift).min(self.shape[axis])
    }

    /// The index of the chunk that holds an element.
    pub(crate) fn index_at(&self, point: impl IntoIterator<Item = usize>) -> u64 {
        let step = |index: u64, (axis, position): (usize, usize)| {
            index * self.counts[axis] as u64 + self.coordinate_at(axis, position) as u64
        };
        point.into_iter().enumerate().fold(0, step)
    }

    /// The elements of the array that a chunk holds.
    pub(crate) fn bounds(&self, index: u64) -> Bounds {
        self.coordinates(index).iter().enumerate().map(|(axis, &coordinate)| self.side(axis, coordinate)).collect()
    }

    /// Cuts a box that is not empty at the edges of the chunks. The pieces come in the order of the grid.
    pub(crate) fn split(&self, bounds: &[Range<usize>]) -> impl Iterator<Item = Bounds> + use<> {
        let coordinates = |(axis, side): (usize, &Range<usize>)| {
            self.coordinate_at(axis, side.start)..self.coordinate_at(axis, side.end - 1) + 1
        };
        let touched: Bounds = bounds.iter().enumerate().map(coordinates).collect();
        let (grid, bounds, counts) = (self.clone(), Bounds::from(bounds), shape_of(&touched));
        (0..volume(&touched) as u64).map(move |number| {
            let steps = unravel(number, &counts);
            let chunk: Bounds =
                (0..steps.len()).map(|axis| grid.side(axis, touched[axis].start + steps[axis])).collect();
            intersection(&chunk, &bounds)
        })
    }
}

/// A regular grid whose chunks are each cut into *blocks* of one shape, from their own corner on.
///
/// A block's *index* counts through the blocks of each chunk in row-major order, chunk after chunk.
#[derive(Clone, Debug)]
pub(crate) struct BlockedGrid {
    chunks: RegularGrid,
    block_shape: Dims<usize>,
    /// Along each axis: the number of blocks in a full chunk, and in the array.
    per_chunk: Dims<usize>,
    counts: Dims<usize>,
}

impl BlockedGrid {
    /// Fails unless `block_shape` has a length of at least 1 for each axis.
    pub(crate) fn new(chunks: RegularGrid, block_shape: &[usize]) -> Result<Self> {
        let per_chunk = RegularGrid::new(&chunks.clipped_chunk_shape(), block_shape)?.counts;
        let count = |axis: usize| {
            let (len, chunk) = (chunks.shape[axis], chunks.chunk_shape[axis]);
            len / chunk * per_chunk[axis] + (len % chunk).div_ceil(block_shape[axis])
        };
        let counts = (0..per_chunk.len()).map(count).collect();
        Ok(Self { chunks, block_shape: block_shape.into(), per_chunk, counts })
    }

    pub(crate) fn chunks(&self) -> &RegularGrid {
        &self.chunks
    }

    pub(crate) fn block_shape(&self) -> &[usize] {
        &self.block_shape
    }

    pub(crate) fn block_count(&self) -> u64 {
        self.counts.iter().map(|&count| count as u64).product()
    }

    /// The grid of blocks within a chunk of `shape`.
    pub(crate) fn blocks_in(&self, shape: &[usize]) -> RegularGrid {
        RegularGrid::shifted(shape, &self.block_shape, &Dims::from_elem(0, shape.len()))
    }

    /// The number of blocks between a chunk and the next along `axis`, given its counts along the axes before.
    fn stride(&self, axis: usize, counts_before: &[usize]) -> u64 {
        let counts = counts_before.iter().chain([&self.per_chunk[axis]]).chain(&self.counts[axis + 1..]);
        counts.map(|&count| count as u64).product()
    }

    /// The index of the first block of a chunk.
    pub(crate) fn first_block(&self, chunk: u64) -> u64 {
        let (coordinates, blocks) =
            (self.chunks.coordinates(chunk), self.blocks_in(&shape_of(&self.chunks.bounds(chunk))));
        (0..coordinates.len()).map(|axis| coordinates[axis] as u64 * self.stride(axis, &blocks.counts[..axis])).sum()
    }

    /// The shape of the block at `index`.
    pub(crate) fn shape_of_block(&self, mut index: u64) -> Dims<usize> {
        let (mut chunk_shape, mut counts): (Dims<usize>, Dims<usize>) = Default::default();
        for (axis, &block) in self.block_shape.iter().enumerate() {
            let stride = self.stride(axis, &counts);
            let len = self.chunks.side(axis, (index / stride) as usize).len();
            index %= stride;
            chunk_shape.push(len);
            counts.push(len.div_ceil(block));
        }
        shape_of(&self.blocks_in(&chunk_shape).bounds(index))
    }

    /// The smallest box that tiles the array without cutting a block.
    pub(crate) fn period(&self) -> Dims<usize> {
        let len = |(axis, &block): (usize, &usize)| {
            let chunk = self.chunks.chunk_shape[axis];
            if chunk.is_multiple_of(block) || self.chunks.counts[axis] == 1 { block } else { chunk }
        };
        self.block_shape.iter().enumerate().map(len).collect()
    }
}
