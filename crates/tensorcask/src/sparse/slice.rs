//! Parts of a sparse tensor. Of CSR only the chosen rows are read, and of CSC only the chosen columns.

use std::ops::Range;

use super::{SparseLayout::*, SparseTensor};
use crate::{
    dtype::DType,
    engine::LazyTensor,
    error::{Result, bail},
    layout::{Index, Positions, Selection, stepped},
    tensor::Tensor,
};

/// The place of `position`, on an axis of the tensor, among the `len` positions that go from `start` in steps.
fn place_of(position: usize, start: usize, step: isize, len: usize) -> Option<usize> {
    let distance = position as isize - start as isize;
    usize::try_from(distance / step).ok().filter(|&place| distance % step == 0 && place < len)
}

impl SparseTensor {
    /// The axis along which the pointers tell where each line lies, if there is one.
    fn compressed_axis(&self) -> Option<usize> {
        (matches!(self.layout, Csr | Csc) && self.sparse_rank() == 2).then_some(usize::from(self.layout == Csc))
    }

    /// Reads pointers, and checks that they lie within the indices.
    fn pointers(&self, pointers: &LazyTensor) -> Result<Vec<usize>> {
        let (stored, mut checked) = (self.indices[0].len(), self.room(pointers.len())?);
        for &pointer in pointers.cast(DType::Int64)?.load()?.as_slice::<i64>()? {
            match usize::try_from(pointer) {
                Ok(pointer) if pointer <= stored => checked.push(pointer),
                _ => bail!(Corrupt, "the sparse indptr has {pointer}, but there are {stored} indices"),
            }
        }
        Ok(checked)
    }

    /// The tensor of some lines, whose elements lie in `runs`. `pick` takes those from the indices and the values.
    fn of_lines(
        &self,
        axis: usize,
        runs: impl ExactSizeIterator<Item = Range<usize>>,
        pick: impl Fn(&LazyTensor) -> Result<LazyTensor>,
    ) -> Result<Self> {
        let (mut shape, mut indptr, mut end) = (self.shape.clone(), self.room(runs.len() + 1)?, 0i64);
        shape[axis] = runs.len();
        indptr.push(end);
        for run in runs {
            if run.start > run.end {
                bail!(Corrupt, "the sparse indptr must rise, but goes from {} to {}", run.start, run.end);
            }
            end = end.saturating_add(run.len() as i64);
            indptr.push(end);
        }
        let is_narrow = *self.indptr[0].dtype() == DType::Int32 && i32::try_from(end).is_ok();
        let indptr = Tensor::from_vec(indptr, &[shape[axis] + 1])?;
        let indptr = if is_narrow { indptr.cast(DType::Int32)? } else { indptr };
        let (indices, values) = (vec![pick(&self.indices[0])?], pick(&self.values)?);
        Self { shape, indptr: vec![indptr.into()], indices, values, ..self.clone() }.checked()
    }

    /// A range of the [compressed axis](Self::compressed_axis). Only its pointers are read.
    pub(super) fn lines(&self, axis: usize, lines: Range<usize>) -> Result<Self> {
        if lines == (0..self.shape[axis]) {
            return Ok(self.clone());
        }
        let pointers = self.pointers(&self.indptr[0].slice(&[Index::from(lines.start..lines.end + 1)])?)?;
        let stored = [Index::from(pointers[0]..pointers[lines.len()])];
        self.of_lines(axis, pointers.windows(2).map(|ends| ends[0]..ends[1]), |part| part.slice(&stored))
    }

    /// Any lines of the [compressed axis](Self::compressed_axis), which are in range. Only their pointers are read.
    fn listed_lines(&self, axis: usize, lines: &[usize]) -> Result<Self> {
        let both_ends = lines.iter().flat_map(|&line| [line, line + 1]).collect();
        let pointers = self.pointers(&self.indptr[0].take_columns(vec![(0, both_ends)])?)?;
        let runs = || pointers.chunks_exact(2).map(|ends| ends[0]..ends[1]);
        let mut stored = self.room(runs().fold(0usize, |count, run| count.saturating_add(run.len())))?;
        stored.extend(runs().flatten());
        let column = (0, stored.into());
        self.of_lines(axis, runs(), |part| part.take_columns(vec![column.clone()]))
    }

    /// The compressed axis and the range of it that holds all of `selection`.
    pub(super) fn lines_of(&self, selection: &Selection) -> Option<(usize, Range<usize>)> {
        let axis = self.compressed_axis()?;
        Some((axis, if selection.shape().contains(&0) { 0..0 } else { selection.bounds()[axis].clone() }))
    }

    /// The tensor with only the lines that `selection` has, and the selection of that which is left to do.
    fn narrowed(&self, mut selection: Selection) -> Result<(Self, Selection)> {
        let Some(major) = self.compressed_axis() else { return Ok((self.clone(), selection)) };
        let start = std::mem::take(&mut selection.origin[major]);
        let range = selection.axes.iter_mut().find_map(|positions| match positions {
            Positions::Range { axis, step, len } if *axis == major => Some((std::mem::replace(step, 1), *len)),
            _ => None,
        });
        let narrowed = match range.unwrap_or((1, 1)) {
            (_, 0) => self.lines(major, 0..0)?,
            (1, len) => self.lines(major, start..start + len)?,
            (step, len) => {
                let mut lines = self.room(len)?;
                lines.extend((0..len).map(|count| stepped(start, step, count)));
                self.listed_lines(major, &lines)?
            }
        };
        Ok((narrowed, selection))
    }

    /// Reads the tensor, and keeps the elements that lie in `selection`, as COO.
    fn filtered(&self, selection: &Selection) -> Result<Self> {
        let (all, rank) = (self.to_single_elements()?, selection.axes.len());
        let is_dropped = |axis: &usize| selection.source_axes().all(|source| source != Some(*axis));
        let dropped: Vec<usize> = (0..self.shape.len()).filter(is_dropped).collect();
        let (mut coordinates, mut cells) = (Vec::new(), Vec::new());
        all.walk(|position, cell| {
            let place = |positions: &Positions| match *positions {
                Positions::Range { axis, step, len } => place_of(position[axis], selection.origin[axis], step, len),
                Positions::Points { .. } => Some(0),
            };
            let is_within = selection.axes.iter().all(|positions| place(positions).is_some());
            if is_within && dropped.iter().all(|&axis| position[axis] == selection.origin[axis]) {
                coordinates.extend(selection.axes.iter().filter_map(place).map(|at| at as i64));
                cells.push(cell);
            }
        })?;
        let indices = LazyTensor::from(Tensor::from_vec(coordinates, &[cells.len(), rank])?).permute(&[1, 0])?;
        let values = all.values.take_columns(vec![(0, cells.into())])?.labelled_as(&self.values);
        let name = |source: Option<usize>| Some(self.dim_names()?[source?].clone());
        let part = Self::coo(&selection.shape(), indices, values)?.with_limits(self.limits).with_matrix(self.is_matrix);
        part.with_dim_names(selection.source_axes().map(|source| name(source).unwrap_or_default()))
    }

    /// A part of the tensor, which is sparse too.
    ///
    /// Of a CSR matrix only the pointers of the chosen rows are read, and their indices and values stay lazy; those of
    /// CSC likewise for columns. Choosing along the other axis too reads these lines. Other layouts are read whole.
    /// A part of CSR or CSC with two axes keeps that layout, and any other is COO.
    ///
    /// ```
    /// use tensorcask::{SparseLayout, SparseTensor, Tensor, s};
    ///
    /// let dense = Tensor::from_vec(vec![1, 0, 0, 2, 3, 0], &[3, 2])?;
    /// let matrix = SparseTensor::from_dense(&dense)?.to_layout(SparseLayout::Csr)?;
    /// assert_eq!(matrix.slice(s![1..])?.values().load()?.to_vec::<i32>()?, [2, 3]);
    /// assert_eq!(matrix.take_along(0, &[-1, 0])?.to_dense()?.load()?.to_vec::<i32>()?, [3, 0, 1, 0]);
    /// # Ok::<(), tensorcask::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Fails if an index is out of range, if a pointer or a stored index is unsound, or if a [read](crate#errors) fails.
    pub fn slice(&self, indices: &[Index]) -> Result<Self> {
        let slice = || {
            let (lines, rest) = self.narrowed(Selection::of_slice(&self.shape, indices)?)?;
            if rest == Selection::all(&lines.shape) {
                return Ok(lines);
            }
            let part = lines.filtered(&rest)?;
            let keeps_layout = self.compressed_axis().is_some() && part.shape.len() == 2;
            if keeps_layout { part.to_layout(self.layout) } else { Ok(part) }
        };
        slice().map_err(|error| self.values.annotate(error))
    }

    /// The given rows (`axis` 0) of a matrix as CSR, or the given columns (`axis` 1) as CSC. They may repeat, and
    /// negative ones count from the end. A matrix in that layout is read as by [`slice`](Self::slice), and any other whole.
    ///
    /// # Errors
    ///
    /// As for [`slice`](Self::slice), and if the tensor is no matrix.
    pub fn take_along(&self, axis: usize, indices: &[i64]) -> Result<Self> {
        let take = || {
            if self.shape.len() != 2 || axis > 1 {
                bail!(
                    OutOfBounds,
                    "only rows or columns of a sparse matrix can be listed, not axis {axis} of {:?}",
                    self.shape
                );
            }
            let lines = indices.iter().map(|&line| Index::resolve(line, axis, self.shape[axis]));
            let lines: Vec<usize> = lines.collect::<Result<_>>()?;
            match self.compressed_axis() == Some(axis) {
                true => self.listed_lines(axis, &lines),
                false => self.to_layout([Csr, Csc][axis])?.listed_lines(axis, &lines),
            }
        };
        take().map_err(|error| self.values.annotate(error))
    }
}
