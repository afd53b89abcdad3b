//! Visits the stored elements of any layout. This is the only reader of indices, and it checks each one.

use super::{SparseLayout::*, SparseTensor, layout::Compressed};
use crate::{
    dtype::DType,
    error::{Error, Result, bail, err},
    limits::check_expansion,
    tensor::{Element, Tensor},
};

#[cold]
fn outside(index: i64, len: usize) -> Error {
    err!(Corrupt, "the sparse index {index} is out of range for an axis of length {len}")
}

#[inline]
fn within(index: impl Into<i64>, len: usize) -> Result<usize> {
    let index = index.into();
    if (index as u64) < len as u64 { Ok(index as usize) } else { Err(outside(index, len)) }
}

/// Returns where the pointers end.
fn check_indptr<I: Copy + Ord + Into<i64>>(indptr: &[I], stored: usize) -> Result<usize> {
    let (first, last): (i64, i64) = (indptr[0].into(), indptr[indptr.len() - 1].into());
    if first != 0 || !indptr.is_sorted() || last as u64 > stored as u64 {
        bail!(Corrupt, "the sparse indptr must rise from 0 to at most {stored}, the number of indices");
    }
    Ok(last as usize)
}

/// Moves `position` on to the next one within `shape`, in row-major order.
pub(super) fn advance(position: &mut [usize], shape: &[usize]) {
    for (at, &len) in position.iter_mut().zip(shape).rev() {
        *at += 1;
        if *at < len {
            return;
        }
        *at = 0;
    }
}

impl SparseTensor {
    /// Calls `visit` with the position on the sparse axes, and the number of the cell of values, of all that is stored.
    pub(super) fn walk(&self, visit: impl FnMut(&[usize], usize)) -> Result<()> {
        let is_narrow = self.indptr.iter().chain(&self.indices).all(|part| *part.dtype() == DType::Int32);
        let walked = if is_narrow { self.walk_as::<i32>(visit) } else { self.walk_as::<i64>(visit) };
        walked.map_err(|error| self.values.annotate(error))
    }

    fn walk_as<I: Element + Ord + Into<i64>>(&self, mut visit: impl FnMut(&[usize], usize)) -> Result<()> {
        let count =
            self.indptr.iter().chain(&self.indices).fold(0u64, |sum, part| sum.saturating_add(part.len() as u64));
        check_expansion(count.saturating_mul(size_of::<I>() as u64), self.limits.max_expanded_bytes())?;
        let parts = self.indptr.iter().chain(&self.indices).map(|part| part.cast(I::DTYPE)?.share_or_load());
        let parts: Vec<Tensor> = parts.collect::<Result<_>>()?;
        let parts: Vec<&[I]> = parts.iter().map(Tensor::as_slice).collect::<Result<_>>()?;
        let (indptr, indices) = parts.split_at(self.indptr.len());
        // Where the values take no bytes, nothing bounds the length of their first axis.
        if self.values.is_empty() && matches!(self.layout, Coo | Dia) && indices[0].is_empty() {
            return Ok(());
        }
        match self.layout {
            Coo => {
                let (mut position, stored) = (vec![0; self.sparse_rank()], self.values.shape()[0]);
                for cell in 0..stored {
                    for (axis, at) in position.iter_mut().enumerate() {
                        *at = within(indices[0][axis * stored + cell], self.shape[axis])?;
                    }
                    visit(&position, cell);
                }
                Ok(())
            }
            Dia => {
                let (rows, width) = (self.shape[0] as i128, self.values.shape()[1]);
                for (diagonal, &offset) in indices[0].iter().enumerate() {
                    let offset = i128::from(offset.into());
                    for column in offset.max(0)..(rows + offset).min(width.min(self.shape[1]) as i128) {
                        visit(&[(column - offset) as usize, column as usize], diagonal * width + column as usize);
                    }
                }
                Ok(())
            }
            Csf => self.walk_fibres(indptr, indices, visit),
            Csr | Csc | Bsr | Bsc => self.walk_compressed(indptr[0], indices[0], visit),
        }
    }

    fn walk_compressed<I: Copy + Ord + Into<i64>>(
        &self,
        indptr: &[I],
        indices: &[I],
        mut visit: impl FnMut(&[usize], usize),
    ) -> Result<()> {
        let Compressed { batch_rank, block, grid, major } = self.geometry()?;
        let block = if self.values.is_empty() && matches!(self.layout, Bsr | Bsc) { [0, 0] } else { block };
        let (stored, minor) = (self.indices[0].shape()[batch_rank], 1 - major);
        let mut position = vec![0; batch_rank + 2];
        let first_axis = position.len() - self.sparse_rank();
        for (batch, indptr) in indptr.chunks(grid[major] + 1).enumerate() {
            check_indptr(indptr, stored)?;
            let mut corner = [0; 2];
            for (line, ends) in indptr.windows(2).enumerate() {
                corner[major] = line * block[major];
                let [start, end] = [ends[0], ends[1]].map(|at| batch * stored + at.into() as usize);
                for (number, &index) in (start..).zip(&indices[start..end]) {
                    corner[minor] = within(index, grid[minor])? * block[minor];
                    for row in 0..block[0] {
                        for column in 0..block[1] {
                            position[batch_rank..].copy_from_slice(&[corner[0] + row, corner[1] + column]);
                            visit(&position[first_axis..], (number * block[0] + row) * block[1] + column);
                        }
                    }
                }
            }
            advance(&mut position[..batch_rank], &self.shape[..batch_rank]);
        }
        Ok(())
    }

    fn walk_fibres<I: Copy + Ord + Into<i64>>(
        &self,
        indptr: &[&[I]],
        indices: &[&[I]],
        mut visit: impl FnMut(&[usize], usize),
    ) -> Result<()> {
        for (indptr, children) in indptr.iter().zip(&indices[1..]) {
            if check_indptr(indptr, children.len())? != children.len() {
                bail!(Corrupt, "the sparse indptr must end at {}, the number of indices", children.len());
            }
        }
        for (level, &axis) in indices.iter().zip(&self.axis_order) {
            level.iter().try_for_each(|&index| within(index, self.shape[axis]).map(drop))?;
        }
        let last = indptr.len();
        let (mut position, mut nodes) = (vec![0; last + 1], vec![0; last + 1]);
        for leaf in 0..indices[last].len() {
            nodes[last] = leaf;
            for level in (0..=last).rev() {
                while level < last && indptr[level][nodes[level] + 1].into() as usize <= nodes[level + 1] {
                    nodes[level] += 1;
                }
                position[self.axis_order[level]] = indices[level][nodes[level]].into() as usize;
            }
            visit(&position, leaf);
        }
        Ok(())
    }
}
