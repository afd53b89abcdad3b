//! A tensor that is stored as a grid of chunks.
//!
//! A chunk is cut into *blocks*, boxes that are each coded and checked on their own. A plane then takes only a part of
//! every chunk that it crosses, whichever axis it lies across.

use std::{ops::Range, sync::Arc};

use super::{
    payload,
    run::{MAX_CHUNK_LEN, Run},
    wire::{Cursor, IndexWriter, checksum, newer},
};
use crate::{
    codec::sums_agree,
    dtype::DType,
    engine::{ChunkBatch, ChunkSource, Grid, LazyTensor, Missing, StoredSize},
    error::{Result, bail},
    layout::{BlockedGrid, Boxes, Dims, Layout, RegularGrid},
    limits::Limits,
    parallel::Job,
    storage::{Pass, Region},
};

/// The blocks that share a table.
pub(super) const PAGE_BLOCKS: u64 = 1024;
/// A block's size and checksum.
pub(super) const ENTRY_LEN: u64 = 12;
/// The most that a block and its entry expand to, for each of their bytes.
const MAX_EXPANSION: u64 = 75_000;
/// The kind of a segment is the sum of those of these that hold.
const CODED: u8 = 1;
const TABLES_APART: u8 = 2;
/// So many tables are fetched at once.
const TABLES_PER_READ: usize = 64;

/// Blocks that lie side by side, and share a table.
#[derive(Clone, Debug)]
pub(super) struct Page {
    /// The bytes of the blocks.
    pub(super) blocks: Range<u64>,
    /// Of the table.
    pub(super) checksum: u64,
}

/// Rows that lie together. Their grid starts at the first of them.
#[derive(Clone, Debug)]
pub(super) struct Segment {
    /// Neighbours with as many rows share it.
    pub(super) grid: Arc<BlockedGrid>,
    pub(super) is_coded: bool,
    /// They follow each other without gaps, and there is at least one.
    pub(super) pages: Arc<[Page]>,
    /// Where the tables start, if they lie apart so that the segment can grow. Otherwise each follows its blocks.
    pub(super) tables: Option<u64>,
}

/// What the index says about the chunks of a tensor.
#[derive(Clone, Debug)]
pub(super) struct StoredGrid {
    pub(super) chunk_shape: Dims<usize>,
    pub(super) segments: Vec<Segment>,
}

/// The grid of a segment, from two shapes whose first lengths are replaced by the rows beside them.
pub(super) fn grid_of(
    (rows, shape): (usize, &[usize]),
    (chunk_rows, chunk_shape): (usize, &[usize]),
    block_shape: &[usize],
) -> Result<Arc<BlockedGrid>> {
    let chunks = RegularGrid::new(&[&[rows], &shape[1..]].concat(), &[&[chunk_rows], &chunk_shape[1..]].concat())?;
    Ok(Arc::new(BlockedGrid::new(chunks, block_shape)?))
}

impl Segment {
    pub(super) fn shape(&self) -> &[usize] {
        self.grid.chunks().shape()
    }

    /// The rows of one of its chunks.
    pub(super) fn chunk_rows(&self) -> usize {
        self.grid.chunks().chunk_shape()[0]
    }

    pub(super) fn table_of(&self, page: usize) -> Range<u64> {
        let before = page as u64 * PAGE_BLOCKS;
        let start = self.tables.map_or(self.pages[page].blocks.end, |first| first.saturating_add(before * ENTRY_LEN));
        start..start.saturating_add(PAGE_BLOCKS.min(self.grid.block_count() - before) * ENTRY_LEN)
    }

    /// The bytes of the file that the segment takes.
    pub(super) fn places(&self) -> impl Iterator<Item = Range<u64>> + use<> {
        let last = self.pages.len() - 1;
        let (start, end) = (self.pages[0].blocks.start, self.table_of(last).end);
        let tables = self.tables.map(|first| first..end);
        std::iter::once(start..if tables.is_some() { self.pages[last].blocks.end } else { end }).chain(tables)
    }

    pub(super) fn stored_len(&self) -> u64 {
        self.places().fold(0, |len, place| len.saturating_add(place.end - place.start))
    }

    fn raw_len(&self, dtype: &DType) -> Result<u64> {
        dtype.size_of(self.shape().iter().product::<usize>() as u64)
    }

    /// Every block is stored, and the index has been checked against the size of the file.
    fn stored_size(segments: &[Self], dtype: &DType) -> Result<StoredSize> {
        let mut size = StoredSize::default();
        for segment in segments {
            size.encoded += segment.stored_len();
            size.decoded += segment.raw_len(dtype)?;
        }
        Ok(size)
    }

    /// `table` is what the file has for that of `page`.
    pub(super) fn check_table(&self, page: usize, table: &[u8]) -> Result<()> {
        if !sums_agree(checksum(table), self.pages[page].checksum) {
            let at = self.table_of(page).start;
            bail!(Checksum, "the checksum of the chunk table at byte {at} does not match; the file is damaged");
        }
        Ok(())
    }

    /// Blocks are read alone, but those of a remote chunk together, since they can share a request.
    fn read_unit(&self, file: &Region) -> Option<Dims<usize>> {
        (!file.prefetches()).then(|| self.grid.period())
    }

    fn write(&self, writer: &mut IndexWriter) {
        writer.byte(u8::from(self.is_coded) * CODED + u8::from(self.tables.is_some()) * TABLES_APART);
        writer.size(self.shape()[0]);
        if let Some(tables) = self.tables {
            writer.size(self.chunk_rows());
            writer.varint(tables);
        }
        self.grid.block_shape().iter().for_each(|&len| writer.size(len));
        writer.varint(self.pages[0].blocks.start);
        for page in self.pages.iter() {
            writer.varint(page.blocks.end - page.blocks.start);
            writer.u64(page.checksum);
        }
    }

    fn read(
        cursor: &mut Cursor<'_>,
        dtype: &DType,
        shape: &[usize],
        chunk_shape: &[usize],
        previous: Option<&Self>,
    ) -> Result<Self> {
        let (is_coded, has_tables_apart) = match cursor.byte()? {
            kind @ 4.. => return Err(newer(format_args!("the kind {kind} of segment"))),
            kind => (kind & CODED != 0, kind & TABLES_APART != 0),
        };
        let rows = cursor.varint::<usize>()?;
        let (chunk_rows, tables) =
            if has_tables_apart { (cursor.varint()?, Some(cursor.varint()?)) } else { (chunk_shape[0], None) };
        let block_shape: Dims<usize> = shape.iter().map(|_| cursor.varint()).collect::<Result<_>>()?;
        let is_alike = |other: &&Self| {
            (other.shape()[0], other.chunk_rows(), other.grid.block_shape()) == (rows, chunk_rows, &block_shape[..])
        };
        let grid = match previous.filter(is_alike) {
            Some(same) => same.grid.clone(),
            None => grid_of((rows, shape), (chunk_rows, chunk_shape), &block_shape)?,
        };
        let block_len = block_shape.iter().fold(dtype.block().1 as u64, |bytes, &len| bytes.saturating_mul(len as u64));
        if grid.block_count() == 0 || !(1..=MAX_CHUNK_LEN).contains(&block_len) {
            bail!(
                Corrupt,
                "a segment claims {rows} rows in blocks of {block_len} bytes, which the format does not allow"
            );
        }
        let mut start = cursor.varint::<u64>()?;
        // A false count runs into the end of the index.
        let mut pages = Vec::new();
        for _ in 0..grid.block_count().div_ceil(PAGE_BLOCKS) {
            let end = start.saturating_add(cursor.varint()?);
            pages.push(Page { blocks: start..end, checksum: cursor.u64()? });
            start = end.saturating_add(if has_tables_apart { 0 } else { PAGE_BLOCKS * ENTRY_LEN });
        }
        let segment = Self { grid, is_coded, pages: pages.into(), tables };
        let (raw_len, stored_len) = (segment.raw_len(dtype)?, segment.stored_len());
        if raw_len > stored_len.saturating_mul(if is_coded { MAX_EXPANSION } else { 1 }) {
            bail!(Corrupt, "a segment claims that {stored_len} stored bytes hold {raw_len}");
        }
        Ok(segment)
    }
}

impl StoredGrid {
    pub(super) fn write(&self, writer: &mut IndexWriter) {
        self.chunk_shape.iter().for_each(|&len| writer.size(len));
        writer.size(self.segments.len());
        self.segments.iter().for_each(|segment| segment.write(writer));
    }

    pub(super) fn read(mut cursor: Cursor<'_>, dtype: &DType, shape: &[usize]) -> Result<Self> {
        if shape.is_empty() || dtype.is_packed() {
            bail!(Corrupt, "{dtype} of shape {shape:?} cannot have a grid of chunks");
        }
        let chunk_shape: Dims<usize> = shape.iter().map(|_| cursor.varint()).collect::<Result<_>>()?;
        let mut segments: Vec<Segment> = Vec::new();
        for _ in 0..cursor.count()? {
            segments.push(Segment::read(&mut cursor, dtype, shape, &chunk_shape, segments.last())?);
        }
        let rows = segments.iter().fold(0usize, |rows, segment| rows.saturating_add(segment.shape()[0]));
        let has_bytes = dtype.size_of(Layout::row_major(shape)?.count() as u64)? > 0;
        if rows != if has_bytes { shape[0] } else { 0 } {
            bail!(Corrupt, "a tensor claims to be {dtype} of shape {shape:?}, but its chunks hold {rows} rows");
        }
        Ok(Self { chunk_shape, segments })
    }

    /// The tensor, whose segments lie within `file` or will have been found to before they are read.
    pub(super) fn tensor(
        self: &Arc<Self>,
        file: &Region,
        dtype: DType,
        shape: &[usize],
        limits: &Limits,
    ) -> Result<LazyTensor> {
        let segments = Segments { file: file.clone(), dtype: dtype.clone(), grid: self.clone(), limits: *limits };
        match &self.segments[..] {
            [] => {
                let nothing = payload::region(file, [].into());
                LazyTensor::dense(&nothing, 0, dtype, Layout::row_major(shape)?)?.with_chunks(&self.chunk_shape)
            }
            [only] if only.tables.is_none() => segments.tensor(only),
            several => {
                let boxes = Boxes::along(0, shape, several.iter().map(|segment| segment.shape()[0]))?;
                LazyTensor::chunked(dtype, Grid::Boxes(boxes), Missing::Error, segments, limits)
            }
        }
    }
}

/// The segments of a tensor that has been appended to, as its chunks.
struct Segments {
    file: Region,
    dtype: DType,
    grid: Arc<StoredGrid>,
    limits: Limits,
}

impl Segments {
    fn tensor(&self, segment: &Segment) -> Result<LazyTensor> {
        let blocks = SegmentBlocks { file: self.file.clone(), dtype: self.dtype.clone(), segment: segment.clone() };
        let grid = Grid::Blocked(BlockedGrid::clone(&segment.grid));
        LazyTensor::chunked(self.dtype.clone(), grid, Missing::Error, blocks, &self.limits)
    }
}

impl ChunkSource for Segments {
    fn batch<'a>(&'a self, indices: &'a [u64], _: &'a Job) -> Result<ChunkBatch<'a>> {
        Ok(Box::new(|position| self.tensor(&self.grid.segments[indices[position] as usize]).map(Some)))
    }

    fn stored_size(&self, _: u64, _: &Job) -> Result<Option<StoredSize>> {
        Segment::stored_size(&self.grid.segments, &self.dtype).map(Some)
    }

    fn prefetches(&self) -> bool {
        self.file.prefetches()
    }

    fn inner_chunk_shape(&self) -> Option<&[usize]> {
        Some(&self.grid.chunk_shape)
    }

    fn read_unit(&self) -> Option<Dims<usize>> {
        self.grid.segments.iter().max_by_key(|segment| segment.shape()[0])?.read_unit(&self.file)
    }
}

struct SegmentBlocks {
    file: Region,
    dtype: DType,
    segment: Segment,
}

/// What a page's table says about a block.
struct Entry {
    stored: Range<u64>,
    checksum: u64,
}

impl SegmentBlocks {
    /// Adds the entries at `indices`, which ascend and all lie in one page, to `entries`.
    fn look_up(&self, page: usize, table: &[u8], indices: &[u64], entries: &mut Vec<Entry>) -> Result<()> {
        self.segment.check_table(page, table)?;
        let page = &self.segment.pages[page];
        let mut wanted = indices.iter().map(|index| (index % PAGE_BLOCKS) as usize).peekable();
        let mut start = page.blocks.start;
        for (number, entry) in table.as_chunks::<{ ENTRY_LEN as usize }>().0.iter().enumerate() {
            let end = start + u64::from(bytemuck::pod_read_unaligned::<u32>(&entry[..4]));
            if wanted.next_if_eq(&number).is_some() {
                entries.push(Entry { stored: start..end, checksum: bytemuck::pod_read_unaligned(&entry[4..]) });
            }
            start = end;
        }
        if start != page.blocks.end {
            bail!(Corrupt, "the blocks of a page do not add up to its {} bytes", page.blocks.end - page.blocks.start);
        }
        Ok(())
    }

    fn entries(&self, indices: &[u64], job: &Job) -> Result<Vec<Entry>> {
        let file = self.file.reader(Pass { whole: false, verify: false, job })?;
        let by_page: Vec<&[u64]> = indices.chunk_by(|a, b| a / PAGE_BLOCKS == b / PAGE_BLOCKS).collect();
        let page_of = |indices: &[u64]| (indices[0] / PAGE_BLOCKS) as usize;
        let mut entries = Vec::with_capacity(indices.len());
        for group in by_page.chunks(TABLES_PER_READ) {
            let places: Vec<_> = group.iter().map(|indices| self.segment.table_of(page_of(indices))).collect();
            let mut tables: Vec<_> = places.iter().map(|place| vec![0; (place.end - place.start) as usize]).collect();
            let reads = places.iter().zip(&mut tables).map(|(place, table)| (place.start, &mut table[..]));
            file.read_many(&mut reads.collect::<Vec<_>>())?;
            for (indices, table) in group.iter().zip(&tables) {
                self.look_up(page_of(indices), table, indices, &mut entries)?;
            }
        }
        Ok(entries)
    }

    fn block(&self, index: u64, entry: &Entry) -> Result<LazyTensor> {
        let layout = Layout::row_major(&self.segment.grid.shape_of_block(index))?;
        let raw_len = self.dtype.size_of(layout.count() as u64)?;
        let empty = Run::empty(self.segment.is_coded, entry.stored.start, raw_len);
        let run = Run { raw_len, stored_len: entry.stored.end - entry.stored.start, checksum: entry.checksum, ..empty };
        run.check()?;
        LazyTensor::dense(&payload::region(&self.file, [run].into()), 0, self.dtype.clone(), layout)
    }
}

impl ChunkSource for SegmentBlocks {
    fn batch<'a>(&'a self, indices: &'a [u64], job: &'a Job) -> Result<ChunkBatch<'a>> {
        let entries = self.entries(indices, job)?;
        Ok(Box::new(move |position| self.block(indices[position], &entries[position]).map(Some)))
    }

    fn stored_size(&self, _: u64, _: &Job) -> Result<Option<StoredSize>> {
        Segment::stored_size(std::slice::from_ref(&self.segment), &self.dtype).map(Some)
    }

    fn read_unit(&self) -> Option<Dims<usize>> {
        self.segment.read_unit(&self.file)
    }

    fn prefetches(&self) -> bool {
        self.file.prefetches()
    }
}
