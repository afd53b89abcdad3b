//! Writes a file from front to back, so that a pipe gets the same bytes as a file.

use std::sync::{Arc, Mutex};

use super::{
    anchor::{self, ANCHOR_LEN, Anchor},
    grid::{PAGE_BLOCKS, Page, Segment, StoredGrid},
    index::{self, Stored, Tensors},
    run::{MAX_CHUNK_LEN, MAX_CHUNKS, Run},
    wire::{IndexWriter, checksum},
};
use crate::{
    codec::{
        Compression,
        chunk::{self, Method},
    },
    dtype::DType,
    engine::{ChunkedItem, Item, LazyTensor, Piece, RawChunk, stream, stream_chunks},
    error::{Result, bail},
    formats::{Document, Plan},
    layout::{BlockedGrid, Dims, RegularGrid, tuple_text},
    parallel::{Job, lock},
    storage::Output,
};

/// Uncompressed tensors start at a multiple of this.
const ALIGNMENT: u64 = 64;
/// The least that a slice of an uncompressed tensor reads and checks.
pub(super) const PLAIN_CHUNK: usize = 64 << 10;
/// Tables wait for the end, where one read gets many, unless they grow larger than this.
const MAX_PENDING_TABLE_BYTES: usize = 1 << 20;
/// A chunk of a grid is held in memory while it is written.
const MAX_GRID_CHUNK: u64 = 1 << 30;
/// Shorter rows would cost the differences between neighbours much of their gain.
const MIN_BLOCK_ROW: usize = 32;
/// The time that compressing takes, in copies.
const EFFORT: u64 = 8;

pub(super) fn plan(document: &Document) -> Result<Plan<'_>> {
    let tensors = Tensors::tie(Tensors::all(document)?);
    Method::of(document.compression)?;
    let part =
        |tensor: &&LazyTensor| Part::new(tensor, tensor.compression().unwrap_or(document.compression), tensor.chunks());
    let parts: Vec<Part> = tensors.distinct.iter().map(part).collect::<Result<_>>()?;
    Ok(Plan::new(Vec::new(), move |output, job| {
        output.write(&anchor::header())?;
        let stored = write_parts(&parts, document.compression, output, job)?;
        let index = index::encode(document, (&tensors, &stored), document.compression).0;
        let end = output.position() + index.len() as u64 + ANCHOR_LEN;
        let trailer = Anchor::new(&index, output.position(), end).to_bytes();
        output.write(&index)?;
        output.write(&trailer)
    }))
}

/// A tensor, or rows of one, and how to store it.
pub(super) struct Part {
    pub(super) tensor: LazyTensor,
    compression: Compression,
    method: Option<Method>,
    /// The raw size of the chunks of a run, and the most for the blocks of a grid.
    chunk_len: usize,
    pub(super) grid: Option<BlockedGrid>,
    /// Rows that are appended cannot be mapped with the others anyway.
    pub(super) is_aligned: bool,
}

/// The chunks of one piece.
pub(super) struct Encoded {
    /// Empty if the piece is stored as it is.
    pub(super) bytes: Vec<u8>,
    /// The stored size and the checksum of each.
    pub(super) chunks: Vec<(usize, u64)>,
}

/// Cuts the chunks into blocks of at most `max_block` bytes, by halving their longest axis again and again.
fn blocked_grid(tensor: &LazyTensor, chunk_shape: &[usize], max_block: usize) -> Result<BlockedGrid> {
    let (chunks, item) = (RegularGrid::new(tensor.shape(), chunk_shape)?, tensor.dtype().block().1 as u64);
    let bytes_of = |shape: &[usize]| shape.iter().product::<usize>() as u64 * item;
    let mut block: Dims<usize> = chunks.clipped_chunk_shape().iter().map(|&len| len.max(1)).collect();
    if tensor.is_empty() {
        return BlockedGrid::new(chunks, &block);
    }
    if bytes_of(&block) > MAX_GRID_CHUNK {
        let (shape, bytes) = (tuple_text(chunk_shape), bytes_of(&block));
        bail!(Unsupported, "chunks of {shape} take {bytes} bytes, and .cask allows 1 GiB; give smaller chunks");
    }
    if item > MAX_CHUNK_LEN {
        bail!(Unsupported, "elements of over 1 MiB cannot be stored in chunks; give the chunks as none");
    }
    let last = block.len() - 1;
    while bytes_of(&block) > max_block as u64 {
        let priority = |axis: &usize| (*axis < last || block[last] >= 2 * MIN_BLOCK_ROW, block[*axis]);
        let Some(axis) = (0..=last).rev().filter(|&axis| block[axis] > 1).max_by_key(priority) else { break };
        block[axis] = block[axis].div_ceil(2);
    }
    BlockedGrid::new(chunks, &block)
}

impl Part {
    pub(super) fn new(tensor: &LazyTensor, compression: Compression, chunk_shape: Option<&[usize]>) -> Result<Self> {
        tensor.dtype().padded_size_of(tensor.len() as u64).map_err(|error| tensor.annotate(error))?;
        let method = Method::of(compression).map_err(|error| tensor.annotate(error))?;
        let chunk_len = method.map_or(PLAIN_CHUNK, |method| chunk::chunk_bytes(method, tensor.dtype()));
        debug_assert!(chunk_len as u64 <= MAX_CHUNK_LEN);
        let grid = chunk_shape.map(|shape| blocked_grid(tensor, shape, chunk_len)).transpose();
        let grid = grid.map_err(|error| tensor.annotate(error))?;
        Ok(Self { tensor: tensor.clone(), compression, method, chunk_len, grid, is_aligned: method.is_none() })
    }

    /// The dtype that the codec is told.
    fn coded_dtype(&self) -> &DType {
        let dtype = self.tensor.dtype();
        if dtype.block().1 > self.chunk_len { &DType::Bytes(1) } else { dtype }
    }

    fn encode(&self, raw: &[u8], spare: &Mutex<Vec<Vec<u8>>>) -> Result<Encoded> {
        let describe = |stored: &[u8]| (stored.len(), checksum(stored));
        let Some(method) = self.method else {
            return Ok(Encoded { bytes: Vec::new(), chunks: raw.chunks(self.chunk_len).map(describe).collect() });
        };
        let dtype = self.coded_dtype();
        let mut bytes = lock(spare).pop().unwrap_or_default();
        bytes.clear();
        let encode = |raw: &[u8]| {
            let start = bytes.len();
            chunk::encode(method, dtype, raw, &mut bytes).map(|()| describe(&bytes[start..]))
        };
        let chunks = raw.chunks(self.chunk_len).map(encode).collect::<Result<_>>()?;
        Ok(Encoded { bytes, chunks })
    }

    /// The size of chunks that `len` bytes fill exactly, so that more of the kind can follow in their run. It is near
    /// the usual size, and is that where no other fits.
    fn even_chunk_len(&self, len: usize) -> usize {
        let (elements, usual) = (len / self.coded_dtype().block().1, len.div_ceil(self.chunk_len));
        let mut counts = (usual..=2 * usual).chain((len.div_ceil(MAX_CHUNK_LEN as usize)..usual).rev());
        counts.find(|&count| elements.is_multiple_of(count)).map_or(self.chunk_len, |count| len / count)
    }

    /// The stored bytes of all of the part, which has the bytes `raw`, and a run for each of their chunks. `None` if it
    /// is not compressed.
    pub(super) fn encode_evenly(&self, raw: &[u8], job: &Job) -> Result<Option<(Vec<u8>, Vec<Run>)>> {
        let Some(method) = self.method else { return Ok(None) };
        let raw_chunks = raw.chunks(self.even_chunk_len(raw.len()));
        let mut coded = vec![Vec::new(); raw_chunks.len()];
        job.for_each(raw_chunks.clone().zip(&mut coded).collect(), raw.len() as u64 * EFFORT, |(raw, coded)| {
            chunk::encode(method, self.coded_dtype(), raw, coded)
        })?;
        let runs = raw_chunks.zip(&coded).map(|(raw, coded)| Run::of_chunk(true, raw.len(), coded)).collect();
        Ok(Some((coded.concat(), runs)))
    }

    pub(super) fn is_coded(&self) -> bool {
        self.method.is_some()
    }

    /// The blocks of each chunk of `grid`, which is the part's.
    pub(super) fn encode_grid(&self, grid: &BlockedGrid, job: &Job) -> Result<Vec<Encoded>> {
        let items = [ChunkedItem::new(&self.tensor, grid.chunks().chunk_shape())?];
        let (spare, mut chunks) = (Mutex::default(), Vec::new());
        let encode = |chunk: &RawChunk<'_>| self.encode_blocks(grid, chunk, &spare);
        stream_chunks(&items, job, if self.is_coded() { EFFORT } else { 1 }, encode, |_, _, encoded| {
            chunks.push(encoded);
            Ok(())
        })?;
        Ok(chunks)
    }

    /// The blocks of a chunk of `grid`.
    fn encode_blocks(&self, grid: &BlockedGrid, raw: &RawChunk<'_>, spare: &Mutex<Vec<Vec<u8>>>) -> Result<Encoded> {
        let (mut bytes, mut chunks) = (lock(spare).pop().unwrap_or_default(), Vec::new());
        bytes.clear();
        raw.for_each_box(&grid.blocks_in(raw.shape), |block| {
            let start = bytes.len();
            match self.method {
                Some(method) => chunk::encode(method, self.coded_dtype(), block, &mut bytes)?,
                None => bytes.extend_from_slice(block),
            }
            chunks.push((bytes.len() - start, checksum(&bytes[start..])));
            Ok(())
        })?;
        Ok(Encoded { bytes, chunks })
    }
}

/// The runs that have been written, and the tables that have not.
struct RunWriter {
    /// For each part.
    runs: Vec<Vec<Run>>,
    /// The run that is being written, and its table.
    open: Option<Run>,
    table: IndexWriter,
    waiting: Vec<u8>,
    /// The first part whose tables are waiting. Their offsets count from the start of `waiting`.
    first_waiting: usize,
}

impl RunWriter {
    fn close_run(&mut self, part: usize) {
        let Some(mut run) = self.open.take() else { return };
        if run.has_table() {
            (run.table_offset, run.checksum) = (self.waiting.len() as u64, checksum(&self.table.0));
            self.waiting.extend_from_slice(&self.table.0);
        }
        self.table.0.clear();
        self.runs[part].push(run);
    }

    /// Writes the waiting tables, which belong to the parts before `next`.
    fn write_tables(&mut self, next: usize, output: &mut Output<'_>) -> Result<()> {
        self.runs[self.first_waiting..next].iter_mut().flatten().for_each(|run| run.table_offset += output.position());
        self.first_waiting = next;
        output.write(&std::mem::take(&mut self.waiting))
    }

    fn write(&mut self, part: &Part, piece: &Piece<'_>, encoded: &Encoded, output: &mut Output<'_>) -> Result<()> {
        if piece.is_first && part.is_aligned && !piece.bytes.is_empty() {
            let padding = output.position().next_multiple_of(ALIGNMENT) - output.position();
            output.write(&[0; ALIGNMENT as usize][..padding as usize])?;
        }
        let (is_coded, chunk_len, mut offset) = (part.is_coded(), part.chunk_len as u64, output.position());
        output.write(if is_coded { &encoded.bytes } else { piece.bytes })?;
        for (raw, &(stored_len, checksum)) in piece.bytes.chunks(part.chunk_len).zip(&encoded.chunks) {
            let run = self.open.get_or_insert(Run::empty(is_coded, offset, chunk_len));
            run.push(raw.len(), stored_len, checksum, &mut self.table);
            offset += stored_len as u64;
            if run.chunks() == MAX_CHUNKS {
                self.close_run(piece.item);
            }
        }
        if piece.is_last {
            self.close_run(piece.item);
            if self.waiting.len() > MAX_PENDING_TABLE_BYTES {
                self.write_tables(piece.item + 1, output)?;
            }
        }
        Ok(())
    }
}

/// Writes the parts, and returns their entries for a file whose own compression is `of_file`.
pub(super) fn write_parts(
    parts: &[Part],
    of_file: Compression,
    output: &mut Output<'_>,
    job: &Job,
) -> Result<Vec<Stored>> {
    let plain = parts.iter().filter(|part| part.method.is_none());
    output.reserve(plain.fold(0, |len, part| len.saturating_add(part.tensor.byte_len())));
    let effort = if parts.iter().any(Part::is_coded) { EFFORT } else { 1 };
    let without: Vec<_> = parts.iter().filter(|part| part.grid.is_none()).collect();
    let with_grid: Vec<_> = parts.iter().filter_map(|part| Some((part, part.grid.as_ref()?))).collect();
    let mut runs = write_runs(&without, effort, output, job)?.into_iter();
    let mut grids = write_grids(&with_grid, effort, output, job)?.into_iter();
    let stored = |part: &Part| {
        let (runs, grid) = if part.grid.is_some() { (None, grids.next()) } else { (runs.next(), None) };
        let compression = Some(part.compression).filter(|&own| own != of_file);
        Stored { runs: runs.unwrap_or_default().into(), grid: grid.map(Arc::new), compression, room: None }
    };
    Ok(parts.iter().map(stored).collect())
}

/// Writes parts that have a grid, each as one segment.
fn write_grids(
    parts: &[(&Part, &BlockedGrid)],
    effort: u64,
    output: &mut Output<'_>,
    job: &Job,
) -> Result<Vec<StoredGrid>> {
    let items = parts.iter().map(|(part, grid)| ChunkedItem::new(&part.tensor, grid.chunks().chunk_shape()));
    let items = items.collect::<Result<Vec<_>>>()?;
    let mut pages: Vec<Vec<Page>> = vec![Vec::new(); parts.len()];
    let (mut table, mut table_blocks, mut page_start) = (IndexWriter::default(), 0, output.position());
    let spare = Mutex::new(Vec::new());
    let encode = |chunk: &RawChunk<'_>| {
        let (part, grid) = parts[chunk.item];
        part.encode_blocks(grid, chunk, &spare)
    };
    stream_chunks(&items, job, effort, encode, |item, _, Encoded { bytes, chunks: blocks }| {
        let (mut written, mut end) = (0, 0);
        for (len, block_checksum) in blocks {
            table.u32(len as u32);
            table.u64(block_checksum);
            (end, table_blocks) = (end + len, table_blocks + 1);
            let is_last = pages[item].len() as u64 * PAGE_BLOCKS + table_blocks == parts[item].1.block_count();
            if table_blocks == PAGE_BLOCKS || is_last {
                output.write(&bytes[written..end])?;
                pages[item].push(Page { blocks: page_start..output.position(), checksum: checksum(&table.0) });
                output.write(&table.0)?;
                table.0.clear();
                (written, table_blocks, page_start) = (end, 0, output.position());
            }
        }
        output.write(&bytes[written..])?;
        lock(&spare).push(bytes);
        Ok(())
    })?;
    let stored = |(&(part, grid), pages): (&(&Part, &BlockedGrid), Vec<Page>)| {
        let is_coded = part.is_coded();
        let segment = (!pages.is_empty()).then(|| Segment {
            grid: Arc::new(grid.clone()),
            is_coded,
            pages: pages.into(),
            tables: None,
        });
        StoredGrid { chunk_shape: grid.chunks().chunk_shape().into(), segments: segment.into_iter().collect() }
    };
    Ok(parts.iter().zip(pages).map(stored).collect())
}

/// Writes the chunks and the tables of parts without a grid, and returns the runs of each.
fn write_runs(parts: &[&Part], effort: u64, output: &mut Output<'_>, job: &Job) -> Result<Vec<Vec<Run>>> {
    let items: Vec<_> =
        parts.iter().map(|part| Item { grain: part.chunk_len, ..Item::new(part.tensor.clone()) }).collect();
    let runs = vec![Vec::new(); parts.len()];
    let mut run_writer =
        RunWriter { runs, open: None, table: IndexWriter::default(), waiting: Vec::new(), first_waiting: 0 };
    let spare = Mutex::new(Vec::new());
    let encode = |piece: &Piece<'_>| parts[piece.item].encode(piece.bytes, &spare);
    stream(&items, job, effort, encode, |piece, encoded| {
        run_writer.write(parts[piece.item], piece, &encoded, output)?;
        lock(&spare).extend(Some(encoded.bytes).filter(|bytes| bytes.capacity() > 0));
        Ok(())
    })?;
    run_writer.write_tables(parts.len(), output)?;
    Ok(run_writer.runs)
}
