//! The chunks of a dataset. Only the parts of its index that lead to the chunks of a read are looked at.

mod arrays;
mod trees;

use std::{
    ops::{ControlFlow, Range},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use super::{
    dataspace::Dataspace,
    datatype::Datatype,
    fields::Fields,
    file::{File, Reader},
    filters::{Filter, Fixed},
    layout::Chunking,
};
use crate::{
    codec::pipeline::Pipeline,
    dtype::DType,
    engine::{ChunkBatch, ChunkSource, Grid, LazyTensor, Missing, StoredSize},
    error::{Result, bail, err},
    layout::{Dims, Layout, RegularGrid, tuple_text},
    parallel::Job,
};

/// The most that a stored byte is believed to decode to, before it has been decoded. It is the best of zstd.
const MAX_EXPANSION: u64 = 1 << 15;

/// How the chunks are found. Each but the first has the address of a structure.
#[derive(Clone, Copy)]
pub(super) enum Index {
    Single(StoredChunk),
    /// All chunks lie side by side.
    Implicit(u64),
    FixedArray(u64),
    ExtensibleArray(u64),
    BTree1(u64),
    BTree2(u64),
}

#[derive(Clone, Copy)]
pub(super) struct StoredChunk {
    pub(super) address: u64,
    /// `None` if it is that of the elements.
    pub(super) len: Option<u64>,
    /// A bit for each filter.
    pub(super) skipped_filters: u32,
}

impl StoredChunk {
    pub(super) fn plain(address: u64) -> Self {
        Self { address, len: None, skipped_filters: 0 }
    }

    /// Reads an entry of a newer index, which `fields` holds and no more. A filtered chunk's length takes what is left.
    fn parse(mut fields: Fields<'_>, is_filtered: bool) -> Result<Option<Self>> {
        let Some(address) = fields.optional_address()? else { return Ok(None) };
        if !is_filtered {
            return Ok(Some(Self::plain(address)));
        }
        let len = fields.uint(fields.rest().len().saturating_sub(4))?;
        Ok(Some(Self { address, len: Some(len), skipped_filters: fields.u32()? }))
    }
}

/// What is looked for in an index. A chunk's *key* is its place in the order of that index.
#[derive(Clone, Copy)]
enum Wanted<'a> {
    All,
    /// In rising order.
    Keys(&'a [u64]),
}

impl Wanted<'_> {
    fn any_in(self, range: Range<u64>) -> bool {
        match self {
            Self::All => true,
            Self::Keys(keys) => {
                keys.get(keys.partition_point(|&key| key < range.start)).is_some_and(|&key| key < range.end)
            }
        }
    }
}

/// Gets chunks with their keys: all that are wanted, and perhaps others.
type Visit<'a> = dyn FnMut(u64, StoredChunk) -> ControlFlow<()> + 'a;

struct Chunks {
    file: Arc<File>,
    index: Option<Index>,
    /// Without the axes of an array type.
    grid: RegularGrid,
    /// What a step along each axis of the grid adds to a chunk's key.
    key_strides: Dims<u64>,
    /// With the axes of an array type.
    chunk_shape: Dims<usize>,
    chunk_len: u64,
    datatype: Datatype,
    dtype: DType,
    /// The filters, after the step that fixes the elements if they need one.
    pipeline: Arc<Pipeline>,
    filter_count: usize,
    skips_filters_at_edges: bool,
    /// This dataset's part of the file's `chunk_bytes`.
    known_bytes: AtomicU64,
}

/// Trees go by the row-major order of the grid. Arrays number the chunks of the largest shape that the dataset may
/// grow to, and an extensible one has its unlimited axis as the slowest.
fn key_strides(index: Option<Index>, space: &Dataspace, chunk_shape: &[usize]) -> Result<Dims<u64>> {
    let mut axes: Dims<usize> = (0..chunk_shape.len()).collect();
    let is_array = matches!(index, Some(Index::Implicit(_) | Index::FixedArray(_) | Index::ExtensibleArray(_)));
    if let Some(Index::ExtensibleArray(_)) = index {
        axes.sort_by_key(|&axis| space.max_shape[axis].is_some());
    }
    let (mut strides, mut stride) = (Dims::from_elem(0, axes.len()), 1u64);
    for &axis in axes.iter().rev() {
        let len = space.shape[axis] as u64;
        let len = if is_array && axis != axes[0] { space.max_shape[axis].filter(|&max| max >= len) } else { Some(len) };
        let next = len.and_then(|len| stride.checked_mul(len.div_ceil(chunk_shape[axis] as u64)));
        strides[axis] = stride;
        stride = next.ok_or_else(|| err!(Corrupt, "its largest shape does not fit its chunk index"))?;
    }
    Ok(strides)
}

/// The stored elements of a chunked dataset.
pub(super) fn tensor(
    file: &Arc<File>,
    space: &Dataspace,
    datatype: &Datatype,
    (chunking, filters): (&Chunking, &[Filter]),
    missing: Missing,
) -> Result<LazyTensor> {
    let Some((_, lens)) = chunking.lens.split_last().filter(|(size, _)| **size == datatype.size) else {
        bail!(Corrupt, "its chunks of {} do not fit its datatype", tuple_text(&chunking.lens));
    };
    let grid = RegularGrid::new(&space.shape, lens)?;
    let (inner_shape, item) = datatype.unnested();
    let (dtype, chunk_shape) = (item.stored_dtype()?, Dims::from([lens, &inner_shape].concat()));
    let whole_grid = RegularGrid::new(&[&space.shape[..], &inner_shape].concat(), &chunk_shape)?;
    let fixing = if item.needs_fix() { Pipeline::default().then(Fixed(item.clone())) } else { Pipeline::default() };
    let chunks = Chunks {
        file: file.clone(),
        index: chunking.index,
        key_strides: key_strides(chunking.index, space, lens)?,
        grid,
        chunk_len: dtype.size_of(Layout::row_major(&chunk_shape)?.count() as u64)?,
        chunk_shape,
        datatype: item.clone(),
        dtype: dtype.clone(),
        pipeline: Arc::new(filters.iter().try_fold(fixing, |pipeline, filter| filter.add_to(pipeline))?),
        filter_count: filters.len(),
        skips_filters_at_edges: chunking.skips_filters_at_edges,
        known_bytes: AtomicU64::new(0),
    };
    LazyTensor::chunked(dtype, Grid::Regular(whole_grid), missing, chunks, &file.limits)
}

impl Chunks {
    fn key_of(&self, index: u64) -> u64 {
        self.grid.coordinates(index).iter().zip(&self.key_strides).map(|(&at, stride)| at as u64 * stride).sum()
    }

    fn search(&self, reader: &Reader, wanted: Wanted<'_>, visit: &mut Visit<'_>) -> Result<()> {
        let is_filtered = self.filter_count > 0;
        match self.index {
            None => {}
            Some(Index::Single(chunk)) if self.grid.chunk_count() <= 1 => _ = visit(0, chunk),
            Some(Index::Single(_)) => bail!(Corrupt, "it has several chunks, but an index for one"),
            Some(Index::Implicit(start)) => {
                let mut visit_key =
                    |key: u64| visit(key, StoredChunk::plain(start.saturating_add(key.saturating_mul(self.chunk_len))));
                _ = match wanted {
                    Wanted::Keys(keys) => keys.iter().try_for_each(|&key| visit_key(key)),
                    Wanted::All => (0..self.grid.chunk_count()).try_for_each(visit_key),
                };
            }
            Some(Index::FixedArray(at)) => arrays::search_fixed(reader, at, is_filtered, wanted, visit)?,
            Some(Index::ExtensibleArray(at)) => arrays::search_extensible(reader, at, is_filtered, wanted, visit)?,
            Some(Index::BTree1(at)) => trees::search_version_1(reader, at, &self.grid, wanted, visit)?,
            Some(Index::BTree2(at)) => trees::search_version_2(reader, at, &self.grid, is_filtered, wanted, visit)?,
        }
        reader.finish()
    }

    fn chunk(&self, index: u64, stored: StoredChunk) -> Result<LazyTensor> {
        let bytes = self.file.part(stored.address, stored.len.unwrap_or(self.chunk_len), "a chunk")?;
        let is_at_edge = || self.grid.bounds(index).iter().zip(&self.chunk_shape).any(|(side, &len)| side.len() < len);
        let skipped = if self.skips_filters_at_edges && is_at_edge() { u32::MAX } else { stored.skipped_filters };
        let is_applied = |filter: usize| skipped >> filter & 1 == 0;
        if !(0..self.filter_count).any(is_applied) {
            if bytes.len() != self.chunk_len {
                bail!(Corrupt, "it has {} bytes, where {} are expected", bytes.len(), self.chunk_len);
            }
            let layout = Layout::row_major(&self.chunk_shape)?;
            return LazyTensor::dense(&self.datatype.fixed(bytes), 0, self.dtype.clone(), layout);
        }
        let pipeline = match (skipped, usize::from(self.datatype.needs_fix())) {
            (0, _) => self.pipeline.clone(),
            (_, first) => Arc::new(self.pipeline.filtered(|step| step < first || is_applied(step - first))),
        };
        LazyTensor::encoded(bytes, &pipeline, self.dtype.clone(), &self.chunk_shape, &self.file.limits)
    }
}

impl ChunkSource for Chunks {
    fn batch<'a>(&'a self, indices: &'a [u64], job: &'a Job) -> Result<ChunkBatch<'a>> {
        let mut keys: Vec<u64> = indices.iter().map(|&index| self.key_of(index)).collect();
        keys.sort_unstable();
        let mut found = vec![None; keys.len()];
        self.search(&Reader::new(&self.file, job)?, Wanted::Keys(&keys), &mut |key, chunk| {
            if let Ok(position) = keys.binary_search(&key) {
                found[position] = Some(chunk);
            }
            ControlFlow::Continue(())
        })?;
        Ok(Box::new(move |position| {
            let index = indices[position];
            let stored = keys.binary_search(&self.key_of(index)).ok().and_then(|position| found[position]);
            stored.map(|stored| self.chunk(index, stored)).transpose()
        }))
    }

    fn stored_size(&self, enough: u64, job: &Job) -> Result<Option<StoredSize>> {
        let mut size = StoredSize::default();
        self.search(&Reader::new(&self.file, job)?, Wanted::All, &mut |_, chunk| {
            let len = chunk.len.unwrap_or(self.chunk_len);
            size.encoded = size.encoded.saturating_add(len);
            size.decoded = size.decoded.saturating_add(self.chunk_len.min(len.saturating_mul(MAX_EXPANSION)));
            let is_done = size.allowance() >= enough || size.encoded > self.file.len();
            if is_done { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        // No two chunks have the same bytes, so all of them fit the file.
        let claimed = size.encoded.min(self.file.len() + 1);
        let added = claimed.saturating_sub(self.known_bytes.fetch_max(claimed, Relaxed));
        if self.file.chunk_bytes.fetch_add(added, Relaxed).saturating_add(added) > self.file.len() {
            bail!(Corrupt, "the chunks of the file claim more bytes than it has");
        }
        Ok(Some(size))
    }

    fn prefetches(&self) -> bool {
        self.file.prefetches()
    }
}
