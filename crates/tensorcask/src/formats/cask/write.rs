//! Writes a file from front to back, so that a pipe gets the same bytes as a file.

use std::sync::Mutex;

use super::{
    anchor::{self, ANCHOR_LEN, Anchor},
    index::{self, Stored, Tensors},
    run::{LARGEST_CHUNK, MOST_CHUNKS, Run},
    wire::{Pen, checksum},
};
use crate::{
    codec::{
        Compression,
        chunk::{self, Method},
    },
    dtype::DType,
    engine::{Item, LazyTensor, Piece, stream},
    error::Result,
    formats::{Document, Plan},
    parallel::{Job, lock},
    storage::Output,
};

/// Uncompressed tensors start at a multiple of this.
const ALIGNMENT: u64 = 64;
/// The least that a slice of an uncompressed tensor reads and checks.
const PLAIN_CHUNK: usize = 64 << 10;
/// Tables wait for the end, where one read gets many, unless they grow larger than this.
const MOST_WAITING: usize = 1 << 20;
/// The time that compressing takes, in copies.
const EFFORT: u64 = 8;

pub(super) fn plan(document: &Document) -> Result<Plan<'_>> {
    let tensors = Tensors::tie(Tensors::all(document)?);
    Method::of(document.compression)?;
    let part = |tensor: &&LazyTensor| Part::new(tensor, tensor.compression().unwrap_or(document.compression));
    let parts: Vec<Part> = tensors.distinct.iter().map(part).collect::<Result<_>>()?;
    Ok(Plan::new(Vec::new(), move |output, job| {
        output.write(&anchor::header())?;
        let store = |(runs, part): (Vec<Run>, &Part)| part.stored(runs, document.compression);
        let stored: Vec<_> = write_parts(&parts, output, job)?.into_iter().zip(&parts).map(store).collect();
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
    chunk_len: usize,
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

impl Part {
    pub(super) fn new(tensor: &LazyTensor, compression: Compression) -> Result<Self> {
        tensor.dtype().size_of(tensor.len() as u64).map_err(|error| tensor.blame(error))?;
        let method = Method::of(compression).map_err(|error| tensor.blame(error))?;
        let chunk_len = method.map_or(PLAIN_CHUNK, |method| chunk::chunk_bytes(method, tensor.dtype()));
        debug_assert!(chunk_len as u64 <= LARGEST_CHUNK);
        Ok(Self { tensor: tensor.clone(), compression, method, chunk_len, is_aligned: method.is_none() })
    }

    /// The entry of a new tensor in a file whose own compression is `of_file`.
    pub(super) fn stored(&self, runs: Vec<Run>, of_file: Compression) -> Stored {
        Stored { runs: runs.into(), compression: Some(self.compression).filter(|&own| own != of_file) }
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
}

/// The runs that have been written, and the tables that have not.
struct Ledger {
    /// For each part.
    runs: Vec<Vec<Run>>,
    /// The run that is being written, and its table.
    open: Option<Run>,
    table: Pen,
    waiting: Vec<u8>,
    /// The first part whose tables are waiting. Their offsets count from the start of `waiting`.
    first_waiting: usize,
}

impl Ledger {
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
            let empty = Run { is_coded, offset, raw_len: 0, stored_len: 0, chunk_len, table_offset: 0, checksum: 0 };
            let run = self.open.get_or_insert(empty);
            run.push(raw.len(), stored_len, checksum, &mut self.table);
            offset += stored_len as u64;
            if run.chunks() == MOST_CHUNKS {
                self.close_run(piece.item);
            }
        }
        if piece.is_last {
            self.close_run(piece.item);
            if self.waiting.len() > MOST_WAITING {
                self.write_tables(piece.item + 1, output)?;
            }
        }
        Ok(())
    }
}

/// Writes the chunks and the tables of the parts, and gives the runs of each.
pub(super) fn write_parts(parts: &[Part], output: &mut Output<'_>, job: &Job) -> Result<Vec<Vec<Run>>> {
    let items: Vec<_> =
        parts.iter().map(|part| Item { grain: part.chunk_len, ..Item::new(part.tensor.clone()) }).collect();
    let plain = parts.iter().filter(|part| part.method.is_none());
    output.reserve(plain.fold(0, |len, part| len.saturating_add(part.tensor.byte_len())));
    let effort = if parts.iter().any(|part| part.method.is_some()) { EFFORT } else { 1 };
    let runs = vec![Vec::new(); parts.len()];
    let mut ledger = Ledger { runs, open: None, table: Pen::default(), waiting: Vec::new(), first_waiting: 0 };
    let spare = Mutex::new(Vec::new());
    let encode = |piece: &Piece<'_>| parts[piece.item].encode(piece.bytes, &spare);
    stream(&items, job, effort, encode, |piece, encoded| {
        ledger.write(&parts[piece.item], piece, &encoded, output)?;
        lock(&spare).extend(Some(encoded.bytes).filter(|bytes| bytes.capacity() > 0));
        Ok(())
    })?;
    ledger.write_tables(parts.len(), output)?;
    Ok(ledger.runs)
}
