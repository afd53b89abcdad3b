//! From any layout, or from a dense tensor, to COO, CSR, CSC and CSF.

use super::{SparseLayout, SparseLayout::*, SparseTensor, walk::advance};
use crate::{
    buffer::try_vec,
    dtype::{DType, DTypeKind},
    engine::LazyTensor,
    error::{Result, bail},
    tensor::Tensor,
};

/// Stored elements in sorted order, without repeats.
struct Sorted {
    /// The position of each element that was walked, with the axes in the order of the sort.
    positions: Vec<usize>,
    rank: usize,
    /// Which of them are kept, in order.
    order: Vec<usize>,
    values: Tensor,
    /// The narrowest usual index type that fits.
    index: DType,
}

impl Sorted {
    fn position(&self, entry: usize) -> &[usize] {
        &self.positions[entry * self.rank..][..self.rank]
    }

    fn level(&self, level: usize) -> impl Iterator<Item = usize> {
        self.order.iter().map(move |&entry| self.position(entry)[level])
    }

    fn indices(&self, shape: &[usize], indices: impl Iterator<Item = usize>) -> Result<LazyTensor> {
        let mut tensor = Tensor::zeros(self.index.clone(), shape)?;
        match self.index {
            DType::Int32 => tensor.as_mut_slice()?.iter_mut().zip(indices).for_each(|(to, at)| *to = at as i32),
            _ => tensor.as_mut_slice()?.iter_mut().zip(indices).for_each(|(to, at)| *to = at as i64),
        }
        Ok(tensor.into())
    }

    /// The pointers and the indices of each level of the tree.
    fn fibres(&self) -> Result<(Vec<LazyTensor>, Vec<LazyTensor>)> {
        let (mut indptr, mut indices) = (vec![Vec::new(); self.rank - 1], vec![Vec::new(); self.rank]);
        let mut previous: &[usize] = &[];
        for position in self.order.iter().map(|&entry| self.position(entry)) {
            let shared = position.iter().zip(previous).take_while(|(a, b)| a == b).count();
            for level in shared..self.rank {
                if let Some(pointers) = indptr.get_mut(level) {
                    pointers.push(indices[level + 1].len());
                }
                indices[level].push(position[level]);
            }
            previous = position;
        }
        indptr.iter_mut().zip(&indices[1..]).for_each(|(pointers, children)| pointers.push(children.len()));
        let tensors = |levels: Vec<Vec<usize>>| -> Result<_> {
            levels.into_iter().map(|level| self.indices(&[level.len()], level.into_iter())).collect()
        };
        Ok((tensors(indptr)?, tensors(indices)?))
    }
}

impl SparseTensor {
    fn sorted(&self, axes: &[usize]) -> Result<Sorted> {
        let (rank, count) = (axes.len(), self.cell_count());
        let (mut positions, mut cells) = (self.room(count.saturating_mul(rank))?, self.room(count)?);
        self.walk(|position, cell| {
            positions.extend(axes.iter().map(|&axis| position[axis]));
            cells.push(cell);
        })?;
        let position = |entry: usize| &positions[entry * rank..][..rank];
        let mut order = try_vec(cells.len())?;
        // Sorting numbers is several times as fast as sorting references to positions.
        if axes.iter().try_fold(1usize, |size, &axis| size.checked_mul(self.shape[axis])).is_some() {
            let flat =
                |entry| position(entry).iter().zip(axes).fold(0, |flat, (at, &axis)| flat * self.shape[axis] + at);
            let mut keyed: Vec<(usize, usize)> = try_vec(cells.len())?;
            keyed.extend((0..cells.len()).map(|entry| (flat(entry), entry)));
            keyed.sort_unstable();
            order.extend(keyed.into_iter().map(|(_, entry)| entry));
        } else {
            order.extend(0..cells.len());
            order.sort_by_key(|&entry| position(entry));
        }
        let values = self.gather(&mut order, |entry| cells[entry], |a, b| position(a) == position(b))?;
        let is_narrow = self.shape.iter().chain([&order.len()]).all(|&len| i32::try_from(len).is_ok());
        Ok(Sorted { positions, rank, order, values, index: if is_narrow { DType::Int32 } else { DType::Int64 } })
    }

    /// Reads the tensor and stores it as COO, CSR, CSC or CSF, with sorted indices and repeats added up. Stored zeros
    /// stay. The indices are int32 if they fit. CSF gets its levels in the order of the axes.
    ///
    /// # Errors
    ///
    /// Fails for any other layout, if the rank does not fit it, or if a [read](crate#errors) fails.
    pub fn to_layout(&self, layout: SparseLayout) -> Result<Self> {
        let rank = self.sparse_rank();
        let axes: Vec<usize> = match (layout, rank) {
            (Csc, 2) => vec![1, 0],
            (Coo, _) | (Csf, 1..) | (Csr, 2) => (0..rank).collect(),
            (Csr, 1) if self.shape.len() == 1 => vec![0],
            (Csr | Csc, ..2) if self.shape.len() == 2 => return self.to_single_elements()?.to_layout(layout),
            (Csr | Csc | Csf, _) => bail!(InvalidArgument, "{layout} cannot hold a tensor with {rank} sparse axes"),
            _ => bail!(Unsupported, "there is no conversion to {layout}; there is to coo, csr, csc and csf"),
        };
        let sorted = self.sorted(&axes)?;
        let count = sorted.order.len();
        let (indptr, indices) = match layout {
            Coo => (vec![], vec![sorted.indices(&[rank, count], (0..rank).flat_map(|level| sorted.level(level)))?]),
            Csf => sorted.fibres()?,
            _ => {
                let lines = if rank == 1 { 1 } else { self.shape[axes[0]] };
                let mut ends = self.room(lines + 1)?;
                for (number, line) in sorted.level(0).enumerate() {
                    ends.resize(if rank == 1 { 1 } else { line + 1 }, number);
                }
                ends.resize(lines + 1, count);
                let indptr = sorted.indices(&[lines + 1], ends.into_iter())?;
                (vec![indptr], vec![sorted.indices(&[count], sorted.level(rank - 1))?])
            }
        };
        let axis_order = if layout == Csf { axes } else { Vec::new() };
        Self { layout, indptr, indices, axis_order, values: sorted.values.into(), ..self.clone() }.checked()
    }

    /// The elements of `dense` that have a bit set, as COO.
    ///
    /// # Errors
    ///
    /// Fails if the dtype cannot be sparse, or if a [read](crate#errors) fails.
    pub fn from_dense(dense: &Tensor) -> Result<Self> {
        let (shape, dtype) = (dense.shape(), dense.dtype());
        let none = Tensor::zeros(dtype.clone(), &[0])?;
        Self::coo(shape, Tensor::zeros(DType::Int64, &[shape.len(), 0])?, none)?;
        let packed = dense.to_contiguous()?;
        let elements = packed.as_bytes()?.chunks_exact(dtype.block().1);
        let is_stored = |element: &[u8]| element.iter().any(|&byte| byte != 0);
        let count = elements.clone().filter(|element| is_stored(element)).count();
        let mut indices = Tensor::zeros(DType::Int64, &[shape.len(), count])?;
        let (mut values, mut position) = (try_vec(count * dtype.block().1)?, vec![0; shape.len()]);
        let (coordinates, mut number) = (indices.as_mut_slice::<i64>()?, 0);
        for element in elements {
            if is_stored(element) {
                position.iter().enumerate().for_each(|(axis, &at)| coordinates[axis * count + number] = at as i64);
                values.extend_from_slice(element);
                number += 1;
            }
            advance(&mut position, shape);
        }
        let sparse = Self::coo(shape, indices, Tensor::from_bytes(values, dtype.clone(), &[count])?)?;
        dense.dim_names().map_or(Ok(sparse.clone()), |names| sparse.with_dim_names(names))
    }

    /// As sorted COO without repeats, in which the indices address every axis.
    pub(crate) fn to_single_elements(&self) -> Result<Self> {
        let coo = self.to_layout(Coo)?;
        let (cell_shape, count) = (coo.cell_shape(), coo.values.len());
        if cell_shape.is_empty() {
            return Ok(coo);
        }
        let cell = count / coo.cell_count().max(1);
        let mut indices: Vec<i64> = coo.room(count.saturating_mul(self.shape.len()))?;
        for index in coo.indices[0].cast(DType::Int64)?.load()?.as_slice::<i64>()? {
            indices.extend(std::iter::repeat_n(index, cell));
        }
        let mut inner = cell;
        for &len in cell_shape {
            inner /= len.max(1);
            indices.extend((0..count).map(|element| (element / inner % len) as i64));
        }
        let indices = vec![Tensor::from_vec(indices, &[self.shape.len(), count])?.into()];
        Self { indices, values: coo.values.reshape(&[count])?, ..coo }.checked()
    }

    /// The tensor in a layout that SciPy has: as it is if possible, and else read and converted to COO.
    /// It fails for rank 0 and for the dtypes that SciPy lacks, which are the floats of under 32 bits.
    ///
    /// # Errors
    ///
    /// `Lossy` if SciPy cannot hold it, or if a [read](crate#errors) fails.
    pub fn to_scipy(&self) -> Result<Self> {
        if self.dtype().kind() == DTypeKind::Float && self.dtype().block().1 < 4 {
            bail!(Lossy, "SciPy has no sparse {}; cast it (--dtype float32)", self.dtype());
        } else if self.shape.is_empty() {
            bail!(Lossy, "SciPy has no sparse tensor of rank 0; make it dense (--dense)");
        }
        match self.layout {
            Coo if self.cell_shape().is_empty() => Ok(self.clone()),
            Csr | Csc | Bsr | Dia if self.shape.len() <= 2 => Ok(self.clone()),
            _ => self.to_single_elements(),
        }
    }
}
