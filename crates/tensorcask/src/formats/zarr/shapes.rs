//! The shapes of chunks and shards, where the user leaves the choice to us.

use crate::{engine::LazyTensor, layout::RegularGrid};

const MAX_CHUNK_BYTES: u64 = 1 << 20;
/// An empty array is there to be appended to, and each append writes its last chunks again.
const EMPTY_CHUNK_BYTES: u64 = 64 << 10;
/// Chunks that reach past the array are stored in full, so larger ones than this are cut to its shape.
const MAX_PADDED_BYTES: u64 = 64 << 20;
/// An array of more chunks than this gets shards.
const MAX_FILES: u64 = 1024;
const MIN_SHARD_BYTES: u64 = 32 << 20;
const MAX_SHARD_BYTES: u64 = 1 << 30;
/// An index is read whole for any chunk of its shard.
const MAX_CHUNKS_PER_SHARD: u64 = 4096;

fn volume(shape: &[usize]) -> u64 {
    shape.iter().fold(1, |volume, &len| volume.saturating_mul(len as u64))
}

/// Divides the longest axis that `divisor_of` has a divisor for, until the box is small enough.
fn divided(shape: &[usize], item: u64, divisor_of: impl Fn(usize) -> Option<usize>) -> Vec<usize> {
    let mut chunk: Vec<_> = shape.iter().map(|&len| len.max(1)).collect();
    while volume(&chunk).saturating_mul(item) > MAX_CHUNK_BYTES {
        let divisible = chunk.iter_mut().rev().filter(|len| **len > 1).filter_map(|len| Some((divisor_of(*len)?, len)));
        let Some((divisor, len)) = divisible.max_by_key(|(_, len)| **len) else { break };
        *len = len.div_ceil(divisor);
    }
    chunk
}

/// `block` is the shape of the parts in which the tensor will come, if it does. The chunks then fill those exactly,
/// where that leaves them near their usual size.
pub(super) fn chunk_shape(tensor: &LazyTensor, block: Option<&[usize]>) -> Vec<usize> {
    let (shape, item) = (tensor.shape(), tensor.dtype().block().1 as u64);
    if let Some(chunks) = tensor.chunks() {
        let is_wasteful = volume(chunks).saturating_mul(item) > MAX_PADDED_BYTES;
        return chunks.iter().zip(shape).map(|(&it, &len)| if is_wasteful { it.min(len.max(1)) } else { it }).collect();
    }
    let fitting = block.map(|block| divided(block, item, |len| (2..32).find(|divisor| len % divisor == 0)));
    if let Some(chunk) = fitting.filter(|chunk| volume(chunk).saturating_mul(item) <= 16 * MAX_CHUNK_BYTES) {
        return chunk;
    }
    let mut chunk = divided(block.unwrap_or(shape), item, |_| Some(2));
    if shape.first() == Some(&0) {
        chunk[0] = (EMPTY_CHUNK_BYTES / (volume(&chunk) * item)).max(1) as usize;
    }
    chunk
}

/// `None` if the array needs no shards. They join chunks, or else blocks, that follow each other in row-major order,
/// so that one is written after the other.
pub(super) fn shard_shape(tensor: &LazyTensor, grid: &RegularGrid, block: Option<&[usize]>) -> Option<Vec<usize>> {
    let chunk = grid.chunk_shape();
    if grid.chunk_count() <= MAX_FILES {
        return None;
    }
    let chunk_bytes = volume(chunk).saturating_mul(tensor.dtype().block().1 as u64);
    let target_bytes = (tensor.byte_len() / MAX_FILES).clamp(MIN_SHARD_BYTES, MAX_SHARD_BYTES);
    let max_chunks = (target_bytes / chunk_bytes).min(MAX_CHUNKS_PER_SHARD);
    // The chunks of a shard along each axis.
    let mut counts: Vec<_> =
        block.unwrap_or(chunk).iter().zip(chunk).map(|(len, chunk)| len.div_ceil(*chunk)).collect();
    for axis in (0..counts.len()).rev() {
        let units = grid.shape()[axis].div_ceil(chunk[axis]).div_ceil(counts[axis]);
        let factor = (max_chunks / volume(&counts)).clamp(1, units as u64) as usize;
        // Shards of one size leave no small rest at the edge.
        counts[axis] *= units.div_ceil(units.div_ceil(factor));
        if factor < units {
            break;
        }
    }
    (volume(&counts) > 1).then(|| counts.iter().zip(chunk).map(|(count, len)| count * len).collect())
}
