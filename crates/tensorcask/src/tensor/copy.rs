//! The operations that make a new buffer.

use super::{Tensor, cast_between};
use crate::{
    buffer::{Buffer, HUGE_PAGE, memory_size},
    dtype::DType,
    error::Result,
    kernels::{copy_strided, unpack_bits},
    parallel::Workers,
};

/// With fewer rows than this to a task, a transpose would use only part of each cache line.
const MIN_ROWS: usize = 64;

/// ```
/// use tensorcask::{DType, Tensor};
///
/// let columns = Tensor::from_vec_column_major(vec![1.5, 3.5, 2.5, 4.5], &[2, 2])?;
/// assert_eq!(columns.to_contiguous()?.as_slice::<f64>()?, [1.5, 2.5, 3.5, 4.5]);
/// assert_eq!(columns.cast(DType::UInt8)?.to_vec::<u8>()?, [1, 2, 3, 4]);
/// # Ok::<(), tensorcask::Error>(())
/// ```
impl Tensor {
    /// The tensor in row-major order: itself if it already is, else a copy.
    ///
    /// # Errors
    ///
    /// Fails if there is not enough memory.
    pub fn to_contiguous(&self) -> Result<Self> {
        if self.is_row_major() { Ok(self.clone()) } else { self.copied() }
    }

    /// A row-major copy in memory of its own.
    pub(super) fn copied(&self) -> Result<Self> {
        let mut buffer = Buffer::zeroed(memory_size(self.byte_len())?)?;
        let blocks = self.spec.blocks()?;
        if buffer.len() > 0 {
            let (row, step) = blocks.axes.first().map_or((blocks.item, 0), |outer| (outer.dst as usize, outer.src));
            let rows = (HUGE_PAGE / row).max(MIN_ROWS);
            let tasks = buffer.fresh_mut().chunks_mut(rows.saturating_mul(row)).enumerate().collect();
            Workers::default().job(0).for_each(tasks, self.byte_len(), |(task, dst): (usize, &mut [u8])| {
                let mut axes = blocks.axes.clone();
                axes.iter_mut().take(1).for_each(|outer| outer.len = dst.len() / row);
                let start = blocks.start as isize + (task * rows) as isize * step;
                copy_strided(blocks.item, &axes, self.buffer.bytes(), start as usize, dst, 0);
                Ok(())
            })?;
        }
        Self::from_parts(self.spec.packed()?, buffer)
    }

    /// The elements as another dtype. Floats round to nearest even, bit for bit as in NumPy and ml_dtypes.
    /// Floats become integers by truncation, saturating, with NaN as 0. Integers wrap.
    ///
    /// # Errors
    ///
    /// Fails if there is no cast between the two dtypes.
    pub fn cast(&self, dtype: DType) -> Result<Self> {
        if dtype == *self.dtype() {
            return Ok(self.clone());
        }
        let cast = cast_between(self.dtype(), &dtype)?;
        let spec = self.spec.packed_as(dtype)?;
        let source = self.to_contiguous()?;
        let mut buffer = Buffer::zeroed(memory_size(spec.byte_len())?)?;
        // A power of two of elements, so whole blocks on both sides.
        let elements = (HUGE_PAGE / spec.dtype.block().1.next_power_of_two()) as u64;
        let (from, to) = (self.dtype().size_of(elements)? as usize, spec.dtype.size_of(elements)? as usize);
        let tasks = source.as_bytes()?.chunks(from).zip(buffer.fresh_mut().chunks_mut(to)).collect();
        Workers::default().job(0).for_each(tasks, spec.byte_len(), |(src, dst)| {
            cast.run_padded(src, dst);
            Ok(())
        })?;
        Self::from_parts(spec, buffer)
    }

    /// Whether two tensors of one dtype and shape have the same elements.
    pub(super) fn has_same_bits(&self, other: &Self) -> bool {
        if let (Ok(ours), Ok(theirs)) = (self.as_bytes(), other.as_bytes()) {
            let (elements, bytes) = self.dtype().block();
            // The bits after the last element have no meaning.
            let last = |all: &[u8]| {
                let mut codes = vec![0; elements];
                unpack_bits((elements, bytes), &all[all.len() - bytes..], &mut codes);
                codes.truncate(self.len() % elements);
                codes
            };
            if !self.len().is_multiple_of(elements) {
                return ours[..ours.len() - bytes] == theirs[..ours.len() - bytes] && last(ours) == last(theirs);
            }
            return ours == theirs;
        }
        let same = |flat| match (self.spec.layout.position(flat), other.spec.layout.position(flat)) {
            (Ok(ours), Ok(theirs)) => self.block_at(ours) == other.block_at(theirs),
            _ => false,
        };
        self.byte_len() == 0 || (0..self.len()).step_by(self.dtype().block().0).all(same)
    }
}
