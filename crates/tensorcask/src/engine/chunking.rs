//! How to cut a tensor into reads that do not repeat each other's work.

use super::LazyTensor;
use crate::storage::Access;

/// Rows that meet a chunk's edge more rarely than this are not waited for.
const MAX_PERIOD: u64 = 32 << 20;

impl LazyTensor {
    /// The shape of the smallest slabs in which the tensor is best read, for those who share it out among workers.
    ///
    /// A tensor that is stored in a grid of chunks has their shape. Of any other, only the axis that varies slowest in
    /// the file is cut, where the rows allow it at the edges of compressed blocks. A tensor that can only be decoded
    /// from its start is one slab.
    ///
    /// ```
    /// use tensorcask::{LazyTensor, Tensor};
    ///
    /// let lazy = LazyTensor::from(Tensor::from_vec(vec![0f32; 12], &[4, 3])?);
    /// assert_eq!(lazy.chunk_shape(), [1, 3]);
    /// # Ok::<(), tensorcask::Error>(())
    /// ```
    pub fn chunk_shape(&self) -> Vec<usize> {
        if self.selectable_view().is_some() {
            return self.chunk_unit().to_vec();
        }
        let mut shape = self.shape().to_vec();
        let strides = self.spec().layout.strides();
        let slowest =
            (0..shape.len()).rev().filter(|&axis| shape[axis] > 1).max_by_key(|&axis| strides[axis].unsigned_abs());
        // A stream may be a series of large chunks, as a Parquet column is.
        let has_chunks = self.storage().access() != Access::Sequential || self.storage().chunk_len() > Some(1 << 20);
        let Some(axis) = slowest.filter(|_| has_chunks) else { return shape };
        let (elements, bytes) = self.dtype().block();
        let step = strides[axis].unsigned_abs().max(1) as u64;
        // Both in elements.
        let chunk = self.storage().chunk_len().map_or(1, |len| (len / bytes.max(1) as u64).max(1)) * elements as u64;
        let rows = chunk / greatest_divisor(chunk, step);
        let rows = if rows.saturating_mul(step) / elements as u64 <= MAX_PERIOD / bytes.max(1) as u64 {
            rows
        } else {
            chunk.div_ceil(step)
        };
        shape[axis] = shape[axis].min(rows as usize);
        shape
    }
}

pub(super) fn greatest_divisor(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { greatest_divisor(b, a % b) }
}
