//! Writes a file from front to back, so that a pipe gets the same bytes as a file.

use std::sync::{Arc, Mutex};

use super::{
    anchor::{self, ANCHOR_LEN, Anchor},
    grid::{PAGE_CHUNKS, Page, Segment, StoredGrid},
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
    error::{Result, err},
    formats::{Document, Plan},
    layout::tuple_text,
    parallel::{Job, lock},
    storage::Output,
};

/// Uncompressed tensors start at a multiple of this.
const ALIGNMENT: u64 = 64;
/// The least that a slice of an uncompressed tensor reads and checks.
const PLAIN_CHUNK: usize = 64 << 10;
/// Tables wait for the end, where one read gets many, unless they grow larger than this.
const MAX_PENDING_TABLE_BYTES: usize = 1 << 20;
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
    tensor: LazyTensor,
    compression: Compression,
    method: Option<Method>,
    /// The raw size of the chunks of a run.
    chunk_len: usize,
    chunk_shape: Option<Box<[usize]>>,
    /// Rows that are appended cannot be mapped with the others anyway.
    pub(super) is_aligned: bool,
}

/// The chunks of one piece.
struct Encoded {
    /// Empty if the piece is stored as it is.
    bytes: Vec<u8>,
    /// The stored size and the checksum of each.
    chunks: Vec<(usize, u64)>,
}

/// The shortest blocks with which a chunk of a grid still fits in one run.
fn min_block_len(tensor: &LazyTensor, chunk_shape: &[usize]) -> Result<usize> {
    let elements: usize = chunk_shape.iter().zip(tensor.shape()).map(|(&len, &all)| len.min(all)).product();
    let bytes = tensor.dtype().size_of(elements as u64)?;
    if bytes > MAX_CHUNKS * MAX_CHUNK_LEN {
        let shape = tuple_text(chunk_shape);
        let error =
            err!(Unsupported, "chunks of {shape} take {bytes} bytes, and .cask allows 1 GiB; give smaller chunks");
        return Err(tensor.blame(error));
    }
    Ok(bytes.div_ceil(MAX_CHUNKS).next_power_of_two() as usize)
}

impl Part {
    pub(super) fn new(tensor: &LazyTensor, compression: Compression, chunk_shape: Option<&[usize]>) -> Result<Self> {
        tensor.dtype().size_of(tensor.len() as u64).map_err(|error| tensor.blame(error))?;
        let method = Method::of(compression).map_err(|error| tensor.blame(error))?;
        let mut chunk_len = method.map_or(PLAIN_CHUNK, |method| chunk::chunk_bytes(method, tensor.dtype()));
        if let Some(chunk_shape) = chunk_shape {
            chunk_len = chunk_len.max(min_block_len(tensor, chunk_shape)?);
        }
        debug_assert!(chunk_len as u64 <= MAX_CHUNK_LEN);
        let (tensor, chunk_shape) = (tensor.clone(), chunk_shape.map(Box::from));
        Ok(Self { tensor, compression, method, chunk_len, chunk_shape, is_aligned: method.is_none() })
    }

    fn encode(&self, raw: &[u8], spare: &Mutex<Vec<Vec<u8>>>) -> Result<Encoded> {
        let describe = |stored: &[u8]| (stored.len(), checksum(stored));
        let Some(method) = self.method else {
            return Ok(Encoded { bytes: Vec::new(), chunks: raw.chunks(self.chunk_len).map(describe).collect() });
        };
        let dtype = self.tensor.dtype();
        let dtype = if dtype.block().1 > self.chunk_len { &DType::Bytes(1) } else { dtype };
        let mut bytes = lock(spare).pop().unwrap_or_default();
        bytes.clear();
        let encode = |raw: &[u8]| {
            let start = bytes.len();
            chunk::encode(method, dtype, raw, &mut bytes).map(|()| describe(&bytes[start..]))
        };
        let chunks = raw.chunks(self.chunk_len).map(encode).collect::<Result<_>>()?;
        Ok(Encoded { bytes, chunks })
    }

    /// A chunk of a grid as a run that its table follows, and the run's checksum.
    fn encode_as_run(&self, raw: &[u8], spare: &Mutex<Vec<Vec<u8>>>) -> Result<(Vec<u8>, u64)> {
        let Encoded { mut bytes, chunks } = self.encode(raw, spare)?;
        if self.method.is_none() {
            bytes = lock(spare).pop().unwrap_or_default();
            bytes.clear();
            bytes.extend_from_slice(raw);
        }
        let (mut run, mut table) =
            (Run::empty(self.method.is_some(), 0, self.chunk_len as u64), IndexWriter::default());
        for (raw, (stored_len, checksum)) in raw.chunks(self.chunk_len).zip(chunks) {
            run.push(raw.len(), stored_len, checksum, &mut table);
        }
        if !run.has_table() {
            return Ok((bytes, run.checksum));
        }
        bytes.extend_from_slice(&table.0);
        Ok((bytes, checksum(&table.0)))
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
        let (is_coded, chunk_len, mut offset) = (part.method.is_some(), part.chunk_len as u64, output.position());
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
    let effort = if parts.iter().any(|part| part.method.is_some()) { EFFORT } else { 1 };
    let (with_grid, without): (Vec<_>, Vec<_>) = parts.iter().partition(|part| part.chunk_shape.is_some());
    let mut runs = write_runs(&without, effort, output, job)?.into_iter();
    let mut grids = write_grids(&with_grid, effort, output, job)?.into_iter();
    let stored = |part: &Part| {
        let (runs, grid) = if part.chunk_shape.is_some() { (None, grids.next()) } else { (runs.next(), None) };
        let compression = Some(part.compression).filter(|&own| own != of_file);
        Stored { runs: runs.unwrap_or_default().into(), grid: grid.map(Arc::new), compression }
    };
    Ok(parts.iter().map(stored).collect())
}

/// Writes parts that have a chunk shape, each as one segment.
fn write_grids(parts: &[&Part], effort: u64, output: &mut Output<'_>, job: &Job) -> Result<Vec<StoredGrid>> {
    let item = |part: &&Part| ChunkedItem::new(&part.tensor, part.chunk_shape.as_deref().unwrap_or_default());
    let items: Vec<_> = parts.iter().map(item).collect::<Result<_>>()?;
    let mut pages = vec![Vec::new(); parts.len()];
    let (mut table, mut page_start) = (IndexWriter::default(), output.position());
    let spare = Mutex::new(Vec::new());
    let encode = |chunk: &RawChunk<'_>| parts[chunk.item].encode_as_run(chunk.bytes, &spare);
    stream_chunks(&items, job, effort, encode, |item, index, (bytes, run_checksum)| {
        output.write(&bytes)?;
        table.u32(bytes.len() as u32);
        table.u64(run_checksum);
        lock(&spare).push(bytes);
        if (index + 1).is_multiple_of(PAGE_CHUNKS) || index + 1 == items[item].grid().chunk_count() {
            pages[item].push(Page { chunks: page_start..output.position(), checksum: checksum(&table.0) });
            output.write(&table.0)?;
            table.0.clear();
            page_start = output.position();
        }
        Ok(())
    })?;
    let stored = |((part, item), pages): ((&&Part, &ChunkedItem), Vec<Page>)| {
        let (grid, is_coded, block_len) = (item.grid(), part.method.is_some(), part.chunk_len as u64);
        let segment =
            (!pages.is_empty()).then(|| Segment { grid: grid.clone(), is_coded, block_len, pages: pages.into() });
        StoredGrid { chunk_shape: grid.chunk_shape().into(), segments: segment.into_iter().collect() }
    };
    Ok(parts.iter().zip(&items).zip(pages).map(stored).collect())
}

/// Writes the chunks and the tables of parts without a chunk shape, and returns the runs of each.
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
