//! Indexing lazy tensors with arrays, and joining them.

use super::LazyTensor;
use crate::{
    dtype::DType,
    error::{Result, bail, err},
    layout::{Boxes, Column, Index, Layout, Selection},
    storage::Region,
};

/// ```
/// use tensorcask::{LazyTensor, Tensor};
///
/// let lazy = LazyTensor::from(Tensor::from_vec(vec![0, 1, 2, 3, 4, 5], &[2, 3])?);
/// assert_eq!(lazy.take(&[-1, 0])?.load()?.to_vec::<i32>()?, [3, 4, 5, 0, 1, 2]);
/// assert_eq!(lazy.take_along(1, &[2, 0])?.load()?.to_vec::<i32>()?, [2, 0, 5, 3]);
/// assert_eq!(lazy.take_points(&[(0, &[0, 1]), (1, &[2, 0])])?.load()?.to_vec::<i32>()?, [2, 3]);
///
/// let twice = [lazy.clone(), lazy];
/// assert_eq!(LazyTensor::concat(&twice)?.shape(), [4, 3]);
/// assert_eq!(LazyTensor::concat_along(1, &twice)?.take(&[0])?.load()?.to_vec::<i32>()?, [0, 1, 2, 0, 1, 2]);
/// # Ok::<(), tensorcask::Error>(())
/// ```
impl LazyTensor {
    /// The given entries of the first axis, in that order. They may repeat, and negative ones count from the end.
    ///
    /// # Errors
    /// As for [`take_along`](Self::take_along).
    pub fn take(&self, rows: &[i64]) -> Result<Self> {
        if self.rank() == 0 {
            return Err(self.annotate(err!(OutOfBounds, "a scalar has no rows")));
        }
        self.take_along(0, rows)
    }

    /// The given entries of `axis`, in that order, as NumPy's `take`. They may repeat, and negative ones count from
    /// the end. Calls on several axes select every combination of their entries, and read no more than that.
    ///
    /// # Errors
    /// If the axis or an index is out of bounds, or if the entries of a quantized dtype are not whole blocks.
    pub fn take_along(&self, axis: usize, indices: &[i64]) -> Result<Self> {
        self.take_points(&[(axis, indices)])
    }

    /// The elements at a list of points, as NumPy selects with several arrays. Each pair is an axis and the points'
    /// indices on it. The points take the place of the lowest of these axes, and the others go.
    ///
    /// # Errors
    /// As for [`take_along`](Self::take_along), and if an axis is given twice or the lists differ in length.
    pub fn take_points(&self, indices: &[(usize, &[i64])]) -> Result<Self> {
        let take = || {
            let mut columns: Vec<Column> = Vec::new();
            for &(axis, positions) in indices {
                self.check_axis(axis)?;
                if columns.iter().any(|(known, _)| *known == axis) {
                    bail!(InvalidArgument, "axis {axis} has two lists of indices");
                }
                if positions.len() != indices[0].1.len() {
                    bail!(
                        InvalidArgument,
                        "lists of {} and {} indices make no points",
                        indices[0].1.len(),
                        positions.len()
                    );
                }
                let resolve = |&position: &i64| Index::resolve(position, axis, self.shape()[axis]);
                columns.push((axis, positions.iter().map(resolve).collect::<Result<Vec<_>>>()?.into()));
            }
            self.take_columns(columns)
        };
        take().map_err(|error| self.annotate(error))
    }

    /// As [`take_points`](Self::take_points), for indices that have been checked.
    pub(crate) fn take_columns(&self, columns: Vec<Column>) -> Result<Self> {
        let Some(last_axis) = columns.iter().map(|(axis, _)| *axis).max() else { return Ok(self.clone()) };
        if !self.dtype().is_packed() {
            return self.selected(&Selection::of_points(self.shape(), columns));
        }
        if self.dtype().is_sub_byte() {
            return self.unpack_bits().take_columns(columns)?.pack_bits(self.dtype().clone());
        }
        let selection = Selection::of_points(self.shape(), columns.clone());
        let taken = self.as_bytes_after(last_axis)?.take_columns(columns)?;
        let spec = self.spec().selected(&selection)?;
        Ok(self.computed(taken.row_major_bytes(), spec))
    }

    fn check_axis(&self, axis: usize) -> Result<()> {
        if axis >= self.rank() {
            bail!(OutOfBounds, "axis {axis} is out of bounds for {} axes", self.rank());
        }
        Ok(())
    }

    /// For a packed dtype: the tensor with the axes after `axis` made into one of bytes.
    fn as_bytes_after(&self, axis: usize) -> Result<Self> {
        let (outer, inner) = self.shape().split_at(axis + 1);
        let bytes = self.dtype().size_of(inner.iter().product::<usize>() as u64)?;
        self.recut(DType::UInt8, Layout::row_major(&[outer, &[bytes as usize]].concat())?)
    }

    /// Fails unless `rows` can follow this tensor along the first axis.
    pub(crate) fn check_appendable(&self, rows: &Self) -> Result<()> {
        if self.rank() == 0 || rows.rank() == 0 {
            bail!(InvalidArgument, "a tensor of rank 0 has no rows to append or to append to");
        }
        self.check_joinable(0, rows)
    }

    fn check_joinable(&self, axis: usize, next: &Self) -> Result<()> {
        let agrees = |other: usize| other == axis || self.shape()[other] == next.shape()[other];
        if self.dtype() != next.dtype() || self.rank() != next.rank() || !(0..self.rank()).all(agrees) {
            let describe = |tensor: &Self| format!("{} of shape {:?}", tensor.dtype(), tensor.shape());
            let (ours, theirs) = (describe(self), describe(next));
            let joined = if axis == 0 { "the first".into() } else { format!("axis {axis}") };
            bail!(TypeMismatch, "{theirs} cannot follow {ours}: the dtype and all axes but {joined} must match");
        }
        Ok(())
    }

    /// The tensors joined along their first axis.
    ///
    /// # Errors
    /// As for [`concat_along`](Self::concat_along).
    pub fn concat(parts: &[Self]) -> Result<Self> {
        if let Some(first) = parts.first() {
            parts.iter().try_for_each(|part| first.check_appendable(part))?;
        }
        Self::concat_along(0, parts)
    }

    /// The tensors joined along `axis`. The result has the dimension names, the chunks and the fill value of the first.
    ///
    /// # Errors
    /// If there is no tensor or no such axis, or if the dtypes or the other axes differ.
    pub fn concat_along(axis: usize, parts: &[Self]) -> Result<Self> {
        let first = parts.first().ok_or_else(|| err!(InvalidArgument, "there are no tensors to join"))?;
        first.check_axis(axis)?;
        parts.iter().try_for_each(|part| first.check_joinable(axis, part))?;
        let mut shape = first.shape().to_vec();
        shape[axis] = parts.iter().fold(0usize, |len, part| len.saturating_add(part.shape()[axis]));
        let (dtype, layout) = (first.dtype().clone(), Layout::row_major(&shape)?);
        let is_one_run = |part: &Self| part.chunked_view().is_none() && part.spec().layout.is_row_major();
        let joined = if dtype.is_sub_byte() && (axis > 0 || parts.iter().any(Self::cuts_bytes)) {
            Self::concat_along(axis, &parts.iter().map(Self::unpack_bits).collect::<Vec<_>>())?.pack_bits(dtype)?
        } else if axis == 0 && (dtype.is_packed() || parts.iter().all(is_one_run)) {
            // The bytes simply follow each other, which needs no grid.
            Self::dense(&Region::joined(parts.iter().map(Self::row_major_bytes))?, 0, dtype, layout)?
        } else if dtype.is_packed() {
            let bytes: Vec<_> = parts.iter().map(|part| part.as_bytes_after(axis - 1)).collect::<Result<_>>()?;
            Self::dense(&Self::concat_along(axis, &bytes)?.row_major_bytes(), 0, dtype, layout)?
        } else {
            let boxes = Boxes::along(axis, &shape, parts.iter().map(|part| part.shape()[axis]))?;
            Self::of_pieces(boxes, parts.to_vec())?
        };
        Ok(joined.described_as(first))
    }
}
