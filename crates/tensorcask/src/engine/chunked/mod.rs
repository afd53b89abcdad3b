//! Tensors that are stored as chunks, each of which is a lazy tensor itself.
//!
//! A format describes the [`Grid`] and supplies a [`ChunkSource`]; [`LazyTensor::chunked`] makes the tensor. Joining
//! tensors and indexing with arrays use the same storage, with existing tensors as the chunks.
//!
//! | module | job |
//! |---|---|
//! | `view` | a selection of a chunked array, with its casts: what a lazy tensor holds |
//! | `part` | maps a selection to the chunks that it touches |
//! | `read` | one pass over a view: asks for chunks in batches, and reads them on all threads |
//! | `strided`, `gather` | reads a selection of one chunk into place |
//! | `blocks` | walks a view in bounded memory, through a temporary file where two orders cross |
//! | `row_major` | the view as a payload, for all that streams it |
//! | `write` | cuts tensors into the chunks of another grid, for a format to store |
//! | `encoded` | a chunk that went through a codec pipeline |
//! | `computed` | chunks that a function of the user's supplies |
//! | `expansion` | bounds the fill values that a read may make up |

mod blocks;
mod computed;
mod encoded;
mod expansion;
mod gather;
mod part;
mod read;
mod row_major;
mod strided;
#[cfg(test)]
mod tests;
mod view;
mod write;

use std::sync::{Arc, atomic::AtomicU64};

pub(crate) use expansion::StoredSize;
pub(super) use read::{ChunkedReader, IO_THREADS};
pub(super) use view::{CastStep, ChunkedView};
pub(crate) use write::{ChunkedItem, RawChunk, stream_chunks};

use super::LazyTensor;
use crate::{
    dtype::DType,
    error::{Result, bail},
    layout::{BlockedGrid, Boxes, Dims, RegularGrid},
    limits::Limits,
    parallel::Job,
    storage::Access,
    tensor::Tensor,
};

/// How an array is cut into chunks.
#[derive(Debug)]
pub(crate) enum Grid {
    Regular(RegularGrid),
    /// The source supplies the blocks, and users see the shape of the chunks.
    Blocked(BlockedGrid),
    Boxes(Boxes),
}

impl Grid {
    fn shape(&self) -> &[usize] {
        match self {
            Self::Regular(grid) => grid.shape(),
            Self::Blocked(grid) => grid.chunks().shape(),
            Self::Boxes(boxes) => boxes.shape(),
        }
    }
}

/// What an element is whose chunk is absent, or which lies in no box.
#[derive(Clone, Debug)]
pub(crate) enum Missing {
    /// This scalar, which the tensor shows as its [`fill_value`](LazyTensor::fill_value).
    Fill(Tensor),
    /// Zero bytes, for an array that has no fill value.
    Zeros,
    /// Reading it fails.
    Error,
}

/// Returns the chunk at a position in the batch, or `None` if it is absent.
///
/// The engine calls it once for each position, roughly in order and from any of its threads, and drops the chunk as
/// soon as it is read. So this is the place to open a file, or to wait for a response.
pub(crate) type ChunkBatch<'a> = Box<dyn Fn(usize) -> Result<Option<LazyTensor>> + Sync + 'a>;

/// Where the chunks of one array come from.
pub(crate) trait ChunkSource: Send + Sync + 'static {
    /// Prepares to supply the chunks with these indices, which are distinct and, but for boxes, ascending. This
    /// is the place to look them up together, or to start requests. A batch has at most 4,096 chunks and, unless it is
    /// one chunk, 128 MiB of decoded bytes. Several threads may have a batch each.
    ///
    /// A chunk has the array's dtype, and any storage. At the edge of a regular grid it may be full-size or cut short.
    /// The engine prefetches what it needs of a chunk that is a range of a remote file.
    ///
    /// A chunk that a stream needs again later is held until then, and thousands may be. So one that keeps a file
    /// open must be able to close it, as `Region::of_closable_file` does.
    fn batch<'a>(&'a self, indices: &'a [u64], job: &'a Job) -> Result<ChunkBatch<'a>>;

    /// Adds up the chunks that exist, or returns `None` if they cannot be listed. It may stop once their
    /// [`allowance`](StoredSize::allowance) is `enough`. Only reads of more than `expanded_bytes` ask.
    fn stored_size(&self, enough: u64, job: &Job) -> Result<Option<StoredSize>>;

    /// Fails if the chunks that a pass has been given may not all be this array's. It is called at the end of each.
    fn finish(&self, _job: &Job) -> Result<()> {
        Ok(())
    }

    /// Whether chunks come over a network, so that it pays to ask for many at once.
    fn prefetches(&self) -> bool {
        false
    }

    /// If the chunks are themselves cut into chunks of one shape, as the shards of Zarr are: that shape.
    fn inner_chunk_shape(&self) -> Option<&[usize]> {
        None
    }

    /// If parts of a chunk can be decoded alone: a smaller box that tiles the array without cutting them.
    fn read_unit(&self) -> Option<Dims<usize>> {
        None
    }
}

/// Existing tensors, by their index.
struct Tensors {
    tensors: Vec<LazyTensor>,
    prefetches: bool,
}

impl ChunkSource for Tensors {
    fn batch<'a>(&'a self, indices: &'a [u64], _: &'a Job) -> Result<ChunkBatch<'a>> {
        Ok(Box::new(|position| Ok(Some(self.tensors[indices[position] as usize].clone()))))
    }

    fn stored_size(&self, enough: u64, job: &Job) -> Result<Option<StoredSize>> {
        expansion::stored_size_of(&self.tensors, enough, job)
    }

    fn prefetches(&self) -> bool {
        self.prefetches
    }
}

/// All of a chunked tensor. Its views share it.
struct ChunkedArray {
    dtype: DType,
    grid: Grid,
    missing: Missing,
    source: Box<dyn ChunkSource>,
    /// The smallest box that is worth reading on its own.
    read_unit: Dims<usize>,
    /// A multiple of it: the chunk that users see.
    chunk_unit: Dims<usize>,
    /// Whether the chunks lie exactly on the grid of `read_unit`.
    is_aligned: bool,
    /// Whether a format supplies the chunks. Otherwise they are tensors that have their own names and limits.
    is_stored: bool,
    /// Whether some of its size is bounded only when it is read, and whether all of it is.
    has_stored_grid: bool,
    is_only_stored_grids: bool,
    /// Whether some chunk can only be decoded from its start.
    is_sequential: bool,
    expanded_bytes: u64,
    /// The largest allowance that the source has reported.
    known_allowance: AtomicU64,
}

impl ChunkedArray {
    fn item(&self) -> usize {
        self.dtype.block().1
    }

    /// An array whose chunks are `tensors`. There is at least one, and they have one dtype that is not packed.
    fn of_tensors(grid: Grid, tensors: Vec<LazyTensor>) -> Self {
        let largest = |unit_of: fn(&LazyTensor) -> Dims<usize>| {
            let mut largest = Dims::from_elem(1, grid.shape().len());
            for tensor in &tensors {
                largest.iter_mut().zip(unit_of(tensor)).for_each(|(len, own)| *len = own.max(*len));
            }
            largest
        };
        let (read_unit, chunk_unit) = (largest(LazyTensor::read_unit), largest(LazyTensor::chunk_unit));
        let is_sequential = |tensor: &LazyTensor| match tensor.chunked_view() {
            Some(view) => view.array.is_sequential,
            None => tensor.storage().access() == Access::Sequential,
        };
        let arrays = || tensors.iter().map(|tensor| tensor.chunked_view().map(|view| &view.array));
        let prefetches = tensors.iter().any(|tensor| tensor.storage().prefetches());
        Self {
            dtype: tensors[0].dtype().clone(),
            grid,
            missing: Missing::Error,
            read_unit,
            chunk_unit,
            is_aligned: false,
            is_stored: false,
            has_stored_grid: arrays().flatten().any(|array| array.has_stored_grid),
            is_only_stored_grids: tensors.iter().all(LazyTensor::is_bounded_when_read),
            is_sequential: tensors.iter().any(is_sequential),
            expanded_bytes: arrays().flatten().map(|array| array.expanded_bytes).max().unwrap_or(0),
            known_allowance: AtomicU64::new(0),
            source: Box::new(Tensors { tensors, prefetches }),
        }
    }
}

fn check_dtype(dtype: &DType) -> Result<()> {
    if dtype.is_packed() {
        bail!(Unsupported, "{dtype} cannot be stored in chunks, since its elements share bytes");
    }
    Ok(())
}

/// Fails if a tensor of `dtype` and `shape` cannot have such chunks.
pub(super) fn grid_for(dtype: &DType, shape: &[usize], chunk_shape: &[usize]) -> Result<RegularGrid> {
    check_dtype(dtype)?;
    RegularGrid::new(shape, chunk_shape)
}

impl LazyTensor {
    /// A tensor whose chunks `source` supplies when they are read. Nothing is asked of it before.
    ///
    /// Fails if the elements of `dtype` share bytes, or if the fill value is no scalar of it.
    pub(crate) fn chunked(
        dtype: DType,
        grid: Grid,
        missing: Missing,
        source: impl ChunkSource,
        limits: &Limits,
    ) -> Result<Self> {
        limits.check_rank(grid.shape().len())?;
        check_dtype(&dtype)?;
        let chunk_shape = match &grid {
            Grid::Regular(grid) => Some(source.inner_chunk_shape().unwrap_or(grid.chunk_shape())),
            Grid::Blocked(grid) => Some(grid.chunks().chunk_shape()),
            Grid::Boxes(_) => source.inner_chunk_shape(),
        };
        let chunk_shape = chunk_shape.map(Dims::from);
        if let Some(chunk_shape) = &chunk_shape {
            RegularGrid::new(grid.shape(), chunk_shape)?;
        }
        let chunk_unit = chunk_shape.clone().unwrap_or_else(|| Dims::from_elem(1, grid.shape().len()));
        let array = ChunkedArray {
            read_unit: source.read_unit().unwrap_or_else(|| chunk_unit.clone()),
            chunk_unit,
            is_aligned: !matches!(grid, Grid::Boxes(_)),
            is_stored: true,
            has_stored_grid: true,
            is_only_stored_grids: true,
            is_sequential: false,
            expanded_bytes: limits.expanded_bytes,
            known_allowance: AtomicU64::new(0),
            dtype,
            grid,
            missing: missing.clone(),
            source: Box::new(source),
        };
        let mut tensor = Self::of_view(ChunkedView::of(Arc::new(array)))?;
        if let Some(chunk_shape) = chunk_shape {
            tensor = tensor.with_chunks(&chunk_shape)?;
        }
        match missing {
            Missing::Fill(value) => tensor.with_fill_value(value),
            Missing::Zeros | Missing::Error => Ok(tensor),
        }
    }

    /// The tensor that `pieces` make up, each in its box. There is at least one, of a dtype that is not packed.
    pub(super) fn of_pieces(boxes: Boxes, pieces: Vec<Self>) -> Result<Self> {
        Self::of_view(ChunkedView::of(Arc::new(ChunkedArray::of_tensors(Grid::Boxes(boxes), pieces))))
    }

    /// The tensor as a view that can be selected from: its own, or that of an array with this as its one chunk.
    pub(super) fn to_chunked_view(&self) -> Result<Arc<ChunkedView>> {
        if let Some(view) = self.selectable_view() {
            return Ok(view.clone());
        }
        let chunk_shape: Dims<usize> = self.shape().iter().map(|&len| len.max(1)).collect();
        let grid = Grid::Regular(RegularGrid::new(self.shape(), &chunk_shape)?);
        Ok(Arc::new(ChunkedView::of(Arc::new(ChunkedArray::of_tensors(grid, vec![self.clone()])))))
    }
}
