//! Cuts tensors into the chunks of a grid, and encodes them on all threads: what every chunked writer is built on.

use std::{ops::Range, sync::Arc};

use super::{
    ChunkedReader, ChunkedView,
    blocks::{BlockReader, BlockSizes, copy_box},
    grid_for,
};
use crate::{
    buffer::{Scratch, memory_size},
    engine::LazyTensor,
    error::Result,
    layout::{Bounds, Dims, RegularGrid, shape_of, volume},
    parallel::Job,
    storage::Pass,
};

/// Small chunks are encoded together up to this size.
const TASK_BYTES: u64 = 1 << 20;
/// A block of up to this size is read by the thread that encodes it. All threads share the reading of a larger one.
const MAX_UNSHARED_BLOCK: u64 = 4 << 20;
/// Handling a chunk costs about as much as copying this many bytes.
const CHUNK_COST: u64 = 4096;

/// A tensor to write in chunks.
pub(crate) struct ChunkedItem {
    tensor: LazyTensor,
    grid: RegularGrid,
    /// Whether the chunks at the edges are padded to full size, with the fill value or else zeros.
    pub(crate) pads_edges: bool,
    /// Whether chunks are left out that have only the bits of the fill value, or else only zeros.
    pub(crate) skips_fill: bool,
}

impl ChunkedItem {
    /// Fails if `chunk_shape` does not fit the tensor, or if its elements share bytes.
    pub(crate) fn new(tensor: &LazyTensor, chunk_shape: &[usize]) -> Result<Self> {
        let grid = grid_for(tensor.dtype(), tensor.shape(), chunk_shape).map_err(|error| tensor.annotate(error))?;
        Ok(Self { tensor: tensor.clone(), grid, pads_edges: false, skips_fill: false })
    }

    pub(crate) fn grid(&self) -> &RegularGrid {
        &self.grid
    }

    fn item(&self) -> usize {
        self.tensor.dtype().block().1
    }

    /// The size of a chunk that is not at an edge.
    fn chunk_bytes(&self) -> u64 {
        let len = |(&len, &all): (&usize, &usize)| if self.pads_edges { len } else { len.min(all) };
        let lens = self.grid.chunk_shape().iter().zip(self.grid.shape()).map(len);
        lens.fold(self.item() as u64, |bytes, len| bytes.saturating_mul(len as u64))
    }

    /// Hands the chunk at `index` to `visit`, unless it is left out. `bytes` are those of `block`, which holds it.
    fn with_chunk<T>(
        &self,
        index: u64,
        (bytes, block): (&[u8], &Bounds),
        visit: impl FnOnce(&[usize], &[u8]) -> Result<T>,
    ) -> Result<Option<T>> {
        let bounds = self.grid.bounds(index);
        let own_shape = shape_of(&bounds);
        let shape = if self.pads_edges { self.grid.chunk_shape() } else { &own_shape };
        let fill = self.tensor.fill_value().map(|value| value.as_bytes()).transpose()?;
        let mut cut_out;
        let chunk = if bounds == *block && shape == &own_shape[..] {
            bytes
        } else {
            let is_padded = shape != &own_shape[..];
            cut_out =
                Scratch::new(if is_padded { memory_size(self.chunk_bytes())? } else { volume(&bounds) * self.item() })?;
            match fill {
                Some(fill) if is_padded => {
                    cut_out.chunks_exact_mut(fill.len()).for_each(|item| item.copy_from_slice(fill))
                }
                None if is_padded => cut_out.fill(0),
                _ => {}
            }
            copy_box(self.item(), (bytes, block), &bounds, (&mut cut_out, shape));
            &cut_out
        };
        if self.skips_fill && is_repetition(chunk, fill.unwrap_or(&[0])) {
            return Ok(None);
        }
        visit(shape, chunk).map(Some)
    }
}

/// Whether `bytes` are `pattern` over and over.
fn is_repetition(bytes: &[u8], pattern: &[u8]) -> bool {
    bytes.starts_with(pattern) && bytes[pattern.len()..] == bytes[..bytes.len() - pattern.len()]
}

/// A chunk before it is encoded.
pub(crate) struct RawChunk<'a> {
    /// The number of the item.
    pub(crate) item: usize,
    pub(crate) index: u64,
    pub(crate) shape: &'a [usize],
    /// Row-major and little-endian.
    pub(crate) bytes: &'a [u8],
}

impl RawChunk<'_> {
    /// Returns `true` if every element has these bytes.
    pub(crate) fn is_all(&self, element: &[u8]) -> bool {
        is_repetition(self.bytes, element)
    }

    /// Hands the row-major bytes of each box of a `grid` over the chunk to `visit`, in the order of that grid.
    pub(crate) fn for_each_box(&self, grid: &RegularGrid, mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        if grid.chunk_count() == 1 {
            return visit(self.bytes);
        }
        let all: Bounds = self.shape.iter().map(|&len| 0..len).collect();
        let item = self.bytes.len() / volume(&all);
        grid.split(&all).try_for_each(|bounds| {
            let mut bytes = Scratch::new(volume(&bounds) * item)?;
            copy_box(item, (self.bytes, &all), &bounds, (&mut bytes, &shape_of(&bounds)));
            visit(&bytes)
        })
    }
}

/// Chunks that follow each other in one block.
struct Task {
    item: usize,
    blocks: Arc<BlockReader>,
    block: Bounds,
    /// The bytes of the block, unless the task is to read them.
    bytes: Option<Arc<Scratch>>,
    indices: Range<u64>,
}

fn read_block(item: &ChunkedItem, blocks: &BlockReader, block: &Bounds, threads: usize) -> Result<Arc<Scratch>> {
    let read = || {
        let mut bytes = Scratch::new(memory_size(volume(block) as u64 * item.item() as u64)?)?;
        blocks.read(block, &mut bytes, threads)?;
        Ok(Arc::new(bytes))
    };
    read().map_err(|error| item.tensor.annotate(error))
}

/// Makes the tasks of all items, in order.
struct Tasks<'a> {
    items: &'a [ChunkedItem],
    job: &'a Job,
    sizes: &'a (dyn Fn(&ChunkedView) -> BlockSizes + Sync),
    /// The item and the chunk that come next.
    number: usize,
    index: u64,
    blocks: Option<Arc<BlockReader>>,
    /// The block that has chunks left, if it has been read.
    bytes: Option<Arc<Scratch>>,
}

impl Tasks<'_> {
    fn open(&self, item: &ChunkedItem) -> Result<Arc<BlockReader>> {
        let view = item.tensor.to_chunked_view()?;
        let pass = Pass { whole: true, ..item.tensor.pass(self.job) };
        Ok(BlockReader::new(ChunkedReader::new(&view, pass)?, item.grid.chunk_shape(), (self.sizes)(&view)))
    }

    /// The next task, with the memory that its results may take.
    fn next(&mut self) -> Result<Option<(Task, usize)>> {
        let item = loop {
            let Some(item) = self.items.get(self.number) else { return Ok(None) };
            if item.tensor.byte_len() > 0 && self.index < item.grid.chunk_count() {
                break item;
            }
            (self.number, self.index, self.blocks) = (self.number + 1, 0, None);
        };
        let blocks = match &self.blocks {
            Some(blocks) => blocks.clone(),
            None => self.open(item).map_err(|error| item.tensor.annotate(error))?,
        };
        self.blocks = Some(blocks.clone());
        let corner: Dims<usize> = item.grid.bounds(self.index).iter().map(|side| side.start).collect();
        let block = blocks.block_at(&corner);
        let block_end = item.grid.index_at(block.iter().map(|side| side.end - 1)) + 1;
        let block_bytes = volume(&block) as u64 * item.item() as u64;
        let is_one_task = block_bytes <= MAX_UNSHARED_BLOCK || block_end - self.index == 1;
        let must_be_in_order = blocks.spills() || blocks.reader.view().array.is_sequential;
        if self.bytes.is_none() && (must_be_in_order || !is_one_task) {
            self.bytes = Some(read_block(item, &blocks, &block, self.job.threads())?);
        }
        let bytes = self.bytes.clone();
        let end = match bytes {
            Some(_) => block_end.min(self.index + (TASK_BYTES / item.chunk_bytes()).max(1)),
            None => block_end,
        };
        if end == block_end {
            self.bytes = None;
        }
        let indices = std::mem::replace(&mut self.index, end)..end;
        let memory = (end - indices.start).saturating_mul(item.chunk_bytes());
        Ok(Some((Task { item: self.number, blocks, block, bytes, indices }, memory_size(memory)?)))
    }
}

/// Reads the items, runs `encode` on each of their chunks on all threads, and returns the results to `write` on this
/// thread, with the number of the item and the index of the chunk. They come item by item, in the row-major order of
/// the grid, whatever the threads and the storage. A tensor without bytes has no chunks.
///
/// An item's checksums are checked before its last chunk is given. `effort` is the time that a byte takes to encode,
/// in units of a copy. Memory is bounded by some 200 MB and a few chunks of either grid.
pub(crate) fn stream_chunks<T: Send>(
    items: &[ChunkedItem],
    job: &Job,
    effort: u64,
    encode: impl Fn(&RawChunk<'_>) -> Result<T> + Sync,
    write: impl FnMut(usize, u64, T) -> Result<()>,
) -> Result<()> {
    stream_chunks_in(&|view| BlockSizes::new(view, TASK_BYTES), items, job, effort, encode, write)
}

pub(super) fn stream_chunks_in<T: Send>(
    sizes: &(dyn Fn(&ChunkedView) -> BlockSizes + Sync),
    items: &[ChunkedItem],
    job: &Job,
    effort: u64,
    encode: impl Fn(&RawChunk<'_>) -> Result<T> + Sync,
    mut write: impl FnMut(usize, u64, T) -> Result<()>,
) -> Result<()> {
    let cost = |item: &ChunkedItem| {
        let handling = item.grid.chunk_count().saturating_mul(CHUNK_COST);
        item.tensor.byte_len().saturating_mul(effort.max(2)).saturating_add(handling)
    };
    let mut tasks = Tasks { items, job, sizes, number: 0, index: 0, blocks: None, bytes: None };
    let work = |mut task: Task| {
        let item = &items[task.item];
        let bytes = task.bytes.take().map_or_else(|| read_block(item, &task.blocks, &task.block, 1), Ok)?;
        let encode_one = |index: u64| {
            item.with_chunk(index, (&bytes, &task.block), |shape, bytes| {
                encode(&RawChunk { item: task.item, index, shape, bytes })
            })
        };
        let encoded = task.indices.clone().map(encode_one).collect::<Result<Vec<_>>>();
        Ok((task, encoded.map_err(|error| item.tensor.annotate(error))?))
    };
    let deliver = |(task, encoded): (Task, Vec<Option<T>>)| {
        let item = &items[task.item];
        if task.indices.end == item.grid.chunk_count() {
            task.blocks.reader.finish().map_err(|error| item.tensor.annotate(error))?;
        }
        let mut elements = 0;
        for (index, chunk) in task.indices.zip(encoded) {
            elements += volume(&item.grid.bounds(index)) as u64;
            chunk.map_or(Ok(()), |chunk| write(task.item, index, chunk))?;
        }
        job.advance(elements * item.item() as u64)
    };
    job.ordered(items.iter().map(cost).fold(0, u64::saturating_add), || tasks.next(), work, deliver)
}
