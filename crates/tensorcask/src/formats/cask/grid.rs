//! A tensor that is stored as a grid of chunks. Each is a run of its own, which a page's table leads to.
//!
//! The pieces of a run, which the rest of this module calls chunks, are called *blocks* here.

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
    error::{Result, bail, err},
    layout::{Dims, Layout, RegularGrid, shape_of},
    limits::Limits,
    parallel::Job,
    storage::{Pass, Region},
};

/// The chunks that share a table.
pub(super) const PAGE_CHUNKS: u64 = 1024;
/// A chunk's size and checksum.
const ENTRY_LEN: u64 = 12;
/// The most that a block and its entry expand to, for each of their bytes.
const MAX_EXPANSION: u64 = 75_000;
/// So many tables are fetched at once.
const TABLES_PER_READ: usize = 64;

/// Chunks that lie side by side, and then their table.
#[derive(Clone, Debug)]
pub(super) struct Page {
    /// The bytes of the chunks. The table follows them.
    pub(super) chunks: Range<u64>,
    /// Of the table.
    pub(super) checksum: u64,
}

/// Rows that were written together. Their grid starts at the first of them.
#[derive(Clone, Debug)]
pub(super) struct Segment {
    pub(super) grid: RegularGrid,
    pub(super) is_coded: bool,
    /// The raw size of every block of a chunk but its last.
    pub(super) block_len: u64,
    /// They follow each other without gaps, and there is at least one.
    pub(super) pages: Arc<[Page]>,
}

/// What the index says about the chunks of a tensor.
#[derive(Clone, Debug)]
pub(super) struct StoredGrid {
    pub(super) chunk_shape: Dims<usize>,
    pub(super) segments: Vec<Segment>,
}

impl Segment {
    fn table_of(&self, page: usize) -> Range<u64> {
        let entries = PAGE_CHUNKS.min(self.grid.chunk_count() - page as u64 * PAGE_CHUNKS);
        let start = self.pages[page].chunks.end;
        start..start.saturating_add(entries * ENTRY_LEN)
    }

    /// The bytes of the file that the segment takes.
    pub(super) fn place(&self) -> Range<u64> {
        self.pages[0].chunks.start..self.table_of(self.pages.len() - 1).end
    }

    fn raw_len(&self, dtype: &DType) -> Result<u64> {
        dtype.size_of(self.grid.shape().iter().product::<usize>() as u64)
    }

    fn write(&self, writer: &mut IndexWriter) {
        writer.byte(self.is_coded.into());
        writer.size(self.grid.shape()[0]);
        writer.varint(self.block_len);
        writer.varint(self.pages[0].chunks.start);
        for page in self.pages.iter() {
            writer.varint(page.chunks.end - page.chunks.start);
            writer.u64(page.checksum);
        }
    }

    fn read(cursor: &mut Cursor<'_>, dtype: &DType, shape: &[usize], chunk_shape: &[usize]) -> Result<Self> {
        let is_coded = match cursor.byte()? {
            kind @ 2.. => return Err(newer(format_args!("the kind {kind} of segment"))),
            kind => kind == 1,
        };
        let (rows, block_len, mut start) = (cursor.varint::<usize>()?, cursor.varint()?, cursor.varint::<u64>()?);
        let grid = RegularGrid::new(&[&[rows], &shape[1..]].concat(), chunk_shape)?;
        if grid.chunk_count() == 0 || !(1..=MAX_CHUNK_LEN).contains(&block_len) {
            bail!(
                Corrupt,
                "a segment claims {rows} rows in blocks of {block_len} bytes, which the format does not allow"
            );
        }
        // A false count runs into the end of the index.
        let mut pages = Vec::new();
        for _ in 0..grid.chunk_count().div_ceil(PAGE_CHUNKS) {
            let end = start.saturating_add(cursor.varint()?);
            pages.push(Page { chunks: start..end, checksum: cursor.u64()? });
            start = end.saturating_add(PAGE_CHUNKS * ENTRY_LEN);
        }
        let segment = Self { grid, is_coded, block_len, pages: pages.into() };
        let (raw_len, stored_len) = (segment.raw_len(dtype)?, segment.place().end - segment.place().start);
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
        let count = cursor.count()?;
        let segments = (0..count).map(|_| Segment::read(&mut cursor, dtype, shape, &chunk_shape));
        let segments = segments.collect::<Result<Vec<_>>>()?;
        let rows = segments.iter().fold(0usize, |rows, segment| rows.saturating_add(segment.grid.shape()[0]));
        let has_bytes = dtype.size_of(Layout::row_major(shape)?.count() as u64)? > 0;
        if rows != if has_bytes { shape[0] } else { 0 } {
            bail!(Corrupt, "a tensor claims to be {dtype} of shape {shape:?}, but its chunks hold {rows} rows");
        }
        Ok(Self { chunk_shape, segments })
    }

    /// The tensor, whose segments lie within `file` or will have been found to before they are read.
    pub(super) fn tensor(&self, file: &Region, dtype: DType, shape: &[usize], limits: &Limits) -> Result<LazyTensor> {
        let tensor = |segment: &Segment| {
            let chunks = SegmentChunks { file: file.clone(), dtype: dtype.clone(), segment: segment.clone() };
            LazyTensor::chunked(dtype.clone(), Grid::Regular(segment.grid.clone()), Missing::Error, chunks, limits)
        };
        match &self.segments[..] {
            [] => {
                let nothing = payload::region(file, [].into());
                LazyTensor::dense(&nothing, 0, dtype.clone(), Layout::row_major(shape)?)?.with_chunks(&self.chunk_shape)
            }
            [only] => tensor(only),
            several => LazyTensor::concat(&several.iter().map(tensor).collect::<Result<Vec<_>>>()?),
        }
    }
}

struct SegmentChunks {
    file: Region,
    dtype: DType,
    segment: Segment,
}

/// What a page's table says about a chunk.
struct Entry {
    /// Its blocks, and their table if there are several.
    stored: Range<u64>,
    checksum: u64,
}

impl SegmentChunks {
    /// Adds the entries at `indices`, which ascend and all lie in one page, to `entries`.
    fn look_up(&self, page: &Page, table: &[u8], indices: &[u64], entries: &mut Vec<Entry>) -> Result<()> {
        if !sums_agree(checksum(table), page.checksum) {
            let at = page.chunks.end;
            bail!(Checksum, "the checksum of the chunk table at byte {at} does not match; the file is damaged");
        }
        let mut wanted = indices.iter().map(|index| (index % PAGE_CHUNKS) as usize).peekable();
        let mut start = page.chunks.start;
        for (number, entry) in table.as_chunks::<{ ENTRY_LEN as usize }>().0.iter().enumerate() {
            let end = start + u64::from(bytemuck::pod_read_unaligned::<u32>(&entry[..4]));
            if wanted.next_if_eq(&number).is_some() {
                entries.push(Entry { stored: start..end, checksum: bytemuck::pod_read_unaligned(&entry[4..]) });
            }
            start = end;
        }
        if start != page.chunks.end {
            bail!(Corrupt, "the chunks of a page do not add up to its {} bytes", page.chunks.end - page.chunks.start);
        }
        Ok(())
    }

    fn entries(&self, indices: &[u64], job: &Job) -> Result<Vec<Entry>> {
        let file = self.file.reader(Pass { whole: false, verify: false, job })?;
        let by_page: Vec<&[u64]> = indices.chunk_by(|a, b| a / PAGE_CHUNKS == b / PAGE_CHUNKS).collect();
        let page_of = |indices: &[u64]| (indices[0] / PAGE_CHUNKS) as usize;
        let mut entries = Vec::with_capacity(indices.len());
        for group in by_page.chunks(TABLES_PER_READ) {
            let places: Vec<_> = group.iter().map(|indices| self.segment.table_of(page_of(indices))).collect();
            let mut tables: Vec<_> = places.iter().map(|place| vec![0; (place.end - place.start) as usize]).collect();
            let reads = places.iter().zip(&mut tables).map(|(place, table)| (place.start, &mut table[..]));
            file.read_many(&mut reads.collect::<Vec<_>>())?;
            for (indices, table) in group.iter().zip(&tables) {
                self.look_up(&self.segment.pages[page_of(indices)], table, indices, &mut entries)?;
            }
        }
        Ok(entries)
    }

    fn chunk(&self, index: u64, entry: &Entry) -> Result<LazyTensor> {
        let layout = Layout::row_major(&shape_of(&self.segment.grid.bounds(index)))?;
        let raw_len = self.dtype.size_of(layout.count() as u64)?;
        let mut run = Run::empty(self.segment.is_coded, entry.stored.start, self.segment.block_len.min(raw_len));
        (run.raw_len, run.checksum) = (raw_len, entry.checksum);
        let table_len = if run.has_table() { run.table_len() } else { 0 };
        let stored_len = (entry.stored.end - entry.stored.start).checked_sub(table_len);
        run.stored_len = stored_len.ok_or_else(|| err!(Corrupt, "it is shorter than the table of its blocks"))?;
        run.table_offset = run.offset + run.stored_len;
        run.check()?;
        LazyTensor::dense(&payload::region(&self.file, [run].into()), 0, self.dtype.clone(), layout)
    }
}

impl ChunkSource for SegmentChunks {
    fn batch<'a>(&'a self, indices: &'a [u64], job: &'a Job) -> Result<ChunkBatch<'a>> {
        let entries = self.entries(indices, job)?;
        Ok(Box::new(move |position| self.chunk(indices[position], &entries[position]).map(Some)))
    }

    /// Every chunk is stored, and the index has been checked against the size of the file.
    fn stored_size(&self, _: u64, _: &Job) -> Result<Option<StoredSize>> {
        let place = self.segment.place();
        Ok(Some(StoredSize { encoded: place.end - place.start, decoded: self.segment.raw_len(&self.dtype)? }))
    }

    fn prefetches(&self) -> bool {
        self.file.prefetches()
    }
}
