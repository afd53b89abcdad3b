//! The pieces of a tensor as the chunks of one lazy tensor. A piece is opened only when a read needs it.

use std::{io::Read, ops::Range, sync::Arc};

use crate::{
    codec::Wrapper,
    dtype::DType,
    engine::{ChunkBatch, ChunkSource, Grid, LazyTensor, Missing, Origin, StoredSize},
    error::{Error, Result, bail, err},
    formats::{Document, Settings, torch::read_embedded},
    layout::{Bounds, Boxes, Dims, Layout, tuple_text, volume},
    parallel::Job,
    storage::{Region, Spool},
    tensor::Tensor,
};

/// The most that zstd expands a byte to.
const MAX_ZSTD_RATIO: u64 = 1 << 15;
/// What a piece's zip file may have besides its elements.
const MAX_OVERHEAD: u64 = 1 << 20;
/// The decompressed pieces of a larger tensor go to temporary files, since a read may need all of them at once.
const MAX_DECOMPRESSED_IN_MEMORY: u64 = 64 << 20;
/// The records before the elements of a piece lie within this many bytes, and so do those after them.
const RECORDS_REACH: u64 = 4 << 10;

const UNCOVERED: &str = "lie in no stored piece";

/// What `torch.save` has written for a piece or a value.
#[derive(Clone)]
pub(super) struct Saved {
    pub(super) bytes: Region,
    pub(super) is_zstd: bool,
    /// The rank's file.
    pub(super) origin: Arc<Origin>,
}

impl Saved {
    /// The zip file, which may have `max_bytes` if it must be decompressed into `spool`.
    pub(super) fn unpacked(&self, max_bytes: u64, spool: fn() -> Result<Spool>, job: &Job) -> Result<Region> {
        if !self.is_zstd {
            return Ok(self.bytes.clone());
        }
        let (decoder, mut spool) = (Wrapper::Zstd.unwrap(self.bytes.in_job(job).stream()?)?, spool()?);
        if spool.append(decoder.take(max_bytes.saturating_add(1)), job)?.end > max_bytes {
            bail!(limit = "expanded_bytes", "it decompresses to more than {max_bytes} bytes");
        }
        spool.into_region()
    }

    /// Says that the zip file's directory and small members will be read.
    pub(super) fn prefetch_records(&self, job: &Job) {
        let len = self.bytes.len();
        let reach = if self.is_zstd { len } else { RECORDS_REACH };
        self.bytes.prefetch(0..reach, job);
        self.bytes.prefetch(len.saturating_sub(reach).max(reach)..len, job);
    }
}

pub(super) enum Piece {
    Saved(Saved),
    /// From a safetensors file, whose header has been read.
    Open(LazyTensor),
}

struct Pieces {
    /// For messages.
    name: String,
    /// Each with the bytes of its elements.
    pieces: Vec<(Piece, u64)>,
    byte_len: u64,
    settings: Arc<Settings>,
}

/// torch counts float4 in pairs. Those are read as bytes, since the elements of a chunk cannot share any.
pub(super) fn as_pairs(tensor: LazyTensor) -> Result<LazyTensor> {
    if !tensor.dtype().is_packed() {
        return Ok(tensor);
    }
    let mut shape = tensor.shape().to_vec();
    match shape.last_mut() {
        Some(row) if *row % 2 == 0 && *tensor.dtype() == DType::Float4E2M1Fn => *row /= 2,
        _ => bail!(Unsupported, "torch has no {} of shape {}", tensor.dtype(), tuple_text(tensor.shape())),
    }
    tensor.recut(DType::UInt8, Layout::row_major(&shape)?)
}

impl Pieces {
    fn open(&self, saved: &Saved, byte_len: u64, job: &Job) -> Result<LazyTensor> {
        let spool = if self.byte_len > MAX_DECOMPRESSED_IN_MEMORY { Spool::on_disk } else { || Ok(Spool::default()) };
        let max_bytes = byte_len.saturating_add(self.settings.limits.expanded_bytes.max(MAX_OVERHEAD));
        let Document { root, .. } = read_embedded(&saved.unpacked(max_bytes, spool, job)?, &self.settings, job)?;
        let tensor = root.tensor().ok_or_else(|| err!(Corrupt, "it is {}, not a tensor", root.describe()))??;
        tensor.label(&saved.origin, &self.name);
        as_pairs(tensor.clone())
    }
}

impl ChunkSource for Pieces {
    fn batch<'a>(&'a self, indices: &'a [u64], job: &'a Job) -> Result<ChunkBatch<'a>> {
        for &index in indices {
            if let (Piece::Saved(saved), _) = &self.pieces[index as usize] {
                saved.prefetch_records(job);
            }
        }
        Ok(Box::new(move |position| match &self.pieces[indices[position] as usize] {
            (Piece::Saved(saved), byte_len) => {
                let tensor = self.open(saved, *byte_len, job);
                tensor.map(Some).map_err(|error| error.in_tensor(&self.name).in_file(&saved.origin.file))
            }
            (Piece::Open(tensor), _) => as_pairs(tensor.clone()).map(Some),
        }))
    }

    fn stored_size(&self, _: u64, _: &Job) -> Result<Option<StoredSize>> {
        let backed = |(piece, byte_len): &(Piece, u64)| match piece {
            Piece::Saved(Saved { bytes, is_zstd: true, .. }) => {
                bytes.len().saturating_mul(MAX_ZSTD_RATIO).min(*byte_len)
            }
            Piece::Saved(saved) => saved.bytes.len(),
            Piece::Open(_) => *byte_len,
        };
        Ok(Some(StoredSize { encoded: 0, decoded: self.pieces.iter().map(backed).fold(0, u64::saturating_add) }))
    }

    fn prefetches(&self) -> bool {
        self.pieces.first().is_some_and(|(piece, _)| match piece {
            Piece::Saved(saved) => saved.bytes.prefetches(),
            Piece::Open(tensor) => tensor.row_major_bytes().prefetches(),
        })
    }
}

/// The bytes that torch stores for a box. The largest number stands for more.
pub(super) fn byte_len(dtype: &DType, bounds: &[Range<usize>]) -> u64 {
    let item = dtype.item_size().unwrap_or(1) as u64;
    bounds.iter().fold(item, |bytes, side| bytes.saturating_mul(side.len() as u64))
}

/// The tensor called `name` that `pieces` make up. Its shape and their boxes count as torch does.
/// Fails unless each element lies in exactly one.
pub(super) fn assemble(
    name: &str,
    (dtype, shape): (&DType, &[usize]),
    pieces: Vec<(Bounds, Piece)>,
    settings: &Arc<Settings>,
) -> Result<LazyTensor> {
    let boxes = Boxes::new(shape, pieces.iter().map(|(bounds, _)| bounds.clone()).collect())?;
    let count = Layout::row_major(shape)?.count();
    if !boxes.covers_array() {
        let missing = count - pieces.iter().map(|(bounds, _)| volume(bounds)).sum::<usize>();
        bail!(Truncated, "{missing} of its {count} elements {UNCOVERED}");
    }
    let stored = if dtype.is_packed() { DType::UInt8 } else { dtype.clone() };
    let tensor = if count == 0 {
        Tensor::zeros(stored, shape)?.into()
    } else {
        let pieces = pieces.into_iter().map(|(bounds, piece)| (piece, byte_len(dtype, &bounds))).collect();
        let byte_len = stored.size_of(count as u64)?;
        let source = Pieces { name: name.into(), pieces, byte_len, settings: settings.clone() };
        LazyTensor::chunked(stored, Grid::Boxes(boxes), Missing::Error, source, &settings.limits)?
    };
    if !dtype.is_packed() {
        return Ok(tensor);
    }
    let mut shape = shape.to_vec();
    let pairs = shape.pop().unwrap_or(1);
    shape.push(pairs.saturating_mul(2));
    tensor.recut(dtype.clone(), Layout::row_major(&shape)?)
}

/// Names the file of the next rank, if `error` says that a tensor has a gap.
pub(super) fn suspecting(error: Error, next_file: &str) -> Error {
    if !error.reason().ends_with(UNCOVERED) {
        return error;
    }
    err!(NotFound, "{}; its rank file {next_file} is probably missing", error.reason())
}

/// Megatron cuts a tensor of `shape` into equal blocks, and stores each flat: on the last axis of a grid of them.
pub(super) fn unflatten(blocks: &LazyTensor, shape: &[usize]) -> Result<LazyTensor> {
    let (rank, grid) = (shape.len(), &blocks.shape()[..blocks.rank().saturating_sub(1)]);
    let block: Dims<usize> = shape.iter().zip(grid).map(|(&len, &count)| len / count.max(1)).collect();
    let axes: Dims<usize> = (0..rank).flat_map(|axis| [axis, rank + axis]).collect();
    let unflattened = || blocks.reshape(&[grid, &block].concat())?.permute(&axes)?.reshape(shape);
    unflattened().map_err(|_| {
        let (blocks, shape) = (tuple_text(blocks.shape()), tuple_text(shape));
        err!(Corrupt, "its flattened blocks of shape {blocks} do not make up its original shape {shape}")
    })
}
