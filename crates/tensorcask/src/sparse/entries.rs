//! Gathers stored values into a new order, and adds up those that share a position.

use super::SparseTensor;
use crate::{
    buffer::try_vec,
    dtype::DType,
    error::{Result, bail},
    tensor::{Tensor, cast_between},
};

/// Working memory up to this many times the stored bytes is always allowed.
const FAIR_GROWTH: u64 = 32;

fn add_as<T: bytemuck::Pod>(sum: &mut [u8], term: &[u8], add: impl Fn(T, T) -> T) {
    for (sum, term) in sum.chunks_exact_mut(size_of::<T>()).zip(term.chunks_exact(size_of::<T>())) {
        let total = add(bytemuck::pod_read_unaligned(sum), bytemuck::pod_read_unaligned(term));
        sum.copy_from_slice(bytemuck::bytes_of(&total));
    }
}

/// Adds as NumPy does: integers wrap, and bools are or-ed.
fn add(dtype: &DType, sum: &mut [u8], term: &[u8]) -> Result<()> {
    use DType::*;
    match dtype {
        Bool => add_as(sum, term, |a: u8, b| u8::from(a | b != 0)),
        Int8 | UInt8 => add_as(sum, term, u8::wrapping_add),
        Int16 | UInt16 => add_as(sum, term, u16::wrapping_add),
        Int32 | UInt32 => add_as(sum, term, u32::wrapping_add),
        Int64 | UInt64 => add_as(sum, term, u64::wrapping_add),
        Float32 | Complex64 => add_as(sum, term, |a: f32, b| a + b),
        Float64 | Complex128 => add_as(sum, term, |a: f64, b| a + b),
        LongDouble | ComplexLongDouble => bail!(Unsupported, "repeated elements of {dtype} cannot be added up"),
        _ => {
            let (widen, len) = (cast_between(dtype, &Float32)?, sum.len() / dtype.block().1 * 4);
            let (mut wide_sum, mut wide_term) = (vec![0; len], vec![0; len]);
            widen.run(sum, &mut wide_sum);
            widen.run(term, &mut wide_term);
            add(&Float32, &mut wide_sum, &wide_term)?;
            cast_between(&Float32, dtype)?.run(&wide_sum, sum);
        }
    }
    Ok(())
}

impl SparseTensor {
    /// The most cells of values that a walk visits.
    pub(super) fn cell_count(&self) -> usize {
        let shape = self.values.shape();
        shape[..shape.len() - self.cell_shape().len()].iter().product()
    }

    pub(super) fn cell_bytes(&self) -> usize {
        self.cell_shape().iter().fold(self.dtype().block().1, |bytes, &len| bytes.saturating_mul(len))
    }

    /// Room for `count` items of working memory, if the stored bytes or the limits allow it.
    pub(super) fn room<T>(&self, count: usize) -> Result<Vec<T>> {
        let bytes = (count as u64).saturating_mul(size_of::<T>() as u64);
        // The parts may be broadcast themselves.
        if bytes / FAIR_GROWTH > self.byte_len() || bytes > self.limits.max_expanded_bytes() {
            self.limits.check_expanded(bytes).map_err(|error| self.values.annotate(error))?;
        }
        try_vec(count)
    }

    /// The cells of values in the order of `entries`, which `cell` numbers. An entry that is the `same` as the one
    /// before it is added to that one, and removed.
    pub(super) fn gather<T: Copy>(
        &self,
        entries: &mut Vec<T>,
        cell: impl Fn(T) -> usize,
        same: impl Fn(T, T) -> bool,
    ) -> Result<Tensor> {
        let (values, size) = (self.values.share_or_load()?, self.cell_bytes());
        let shape = |count: usize| [&[count], self.cell_shape()].concat();
        let distinct = entries.len() - entries.windows(2).filter(|pair| same(pair[0], pair[1])).count();
        if distinct == self.cell_count() && entries.iter().enumerate().all(|(at, &entry)| cell(entry) == at) {
            return values.reshape(&shape(distinct));
        }
        let mut gathered = Tensor::zeros(self.dtype().clone(), &shape(distinct))?;
        let (source, target, mut kept) = (values.as_bytes()?, gathered.as_bytes_mut()?, 0);
        for at in 0..entries.len() {
            let term = &source[cell(entries[at]) * size..][..size];
            if kept > 0 && same(entries[kept - 1], entries[at]) {
                add(self.dtype(), &mut target[(kept - 1) * size..][..size], term)
                    .map_err(|error| self.values.annotate(error))?;
            } else {
                target[kept * size..][..size].copy_from_slice(term);
                entries[kept] = entries[at];
                kept += 1;
            }
        }
        entries.truncate(kept);
        Ok(gathered)
    }
}
