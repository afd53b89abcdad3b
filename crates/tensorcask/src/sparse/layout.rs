//! The ways to store a sparse tensor, and the shapes that their parts must have.

use std::{fmt, str::FromStr};

use super::SparseTensor;
use crate::{
    dtype::{DType, DTypeKind},
    engine::LazyTensor,
    error::{Error, Result, bail, err},
};

/// How a [`SparseTensor`] says where its values lie. It parses from, and prints as, its name in lower case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SparseLayout {
    /// Coordinates.
    Coo,
    /// Compressed rows.
    Csr,
    /// Compressed columns.
    Csc,
    /// Compressed fibres: a tree with a level for each axis.
    Csf,
    /// Compressed rows of dense blocks.
    Bsr,
    /// Compressed columns of dense blocks.
    Bsc,
    /// Diagonals.
    Dia,
}

use SparseLayout::*;

impl SparseLayout {
    fn name(self) -> &'static str {
        match self {
            Coo => "coo",
            Csr => "csr",
            Csc => "csc",
            Csf => "csf",
            Bsr => "bsr",
            Bsc => "bsc",
            Dia => "dia",
        }
    }
}

impl fmt::Display for SparseLayout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for SparseLayout {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let all = [Coo, Csr, Csc, Csf, Bsr, Bsc, Dia];
        all.into_iter().find(|layout| layout.name().eq_ignore_ascii_case(text)).ok_or_else(|| {
            err!(InvalidArgument, "unknown sparse layout {text:?}; there are {}", all.map(Self::name).join(", "))
        })
    }
}

/// The geometry of the four compressed layouts.
pub(super) struct Compressed {
    /// The number of leading axes that count whole matrices.
    pub(super) batch_rank: usize,
    /// The rows and columns of a block.
    pub(super) block: [usize; 2],
    /// The rows and columns of blocks.
    pub(super) grid: [usize; 2],
    /// Which of the two is compressed.
    pub(super) major: usize,
}

fn expect(part: &str, tensor: &LazyTensor, shape: &[usize]) -> Result<()> {
    if tensor.shape() != shape {
        bail!(InvalidArgument, "its {part} should have the shape {shape:?}, not {:?}", tensor.shape());
    }
    Ok(())
}

fn last_len(tensor: &LazyTensor) -> usize {
    tensor.shape().last().copied().unwrap_or(0)
}

impl SparseTensor {
    /// The number of leading axes that the indices address. Each value is a dense cell over the others.
    pub(crate) fn sparse_rank(&self) -> usize {
        match self.layout {
            Coo => self.indices[0].shape().first().copied().unwrap_or(0),
            Csf => self.axis_order.len(),
            Dia => 2,
            // SciPy keeps a vector as the only row of a matrix.
            Csr if self.shape.len() == 1 => 1,
            Csr | Csc | Bsr | Bsc => self.indptr[0].rank().max(1) + 1,
        }
    }

    pub(super) fn cell_shape(&self) -> &[usize] {
        &self.shape[self.sparse_rank()..]
    }

    pub(super) fn geometry(&self) -> Result<Compressed> {
        let (batch_rank, matrix) = match self.shape[..self.sparse_rank()] {
            [ref batch @ .., rows, columns] => (batch.len(), [rows, columns]),
            ref vector => (0, [1, vector[0]]),
        };
        let block = match (self.layout, self.values.shape().get(batch_rank + 1..)) {
            (Csr | Csc, _) => [1, 1],
            (_, Some(&[rows @ (1..), columns @ (1..), ..])) if matrix[0] % rows == 0 && matrix[1] % columns == 0 => {
                [rows, columns]
            }
            _ => bail!(InvalidArgument, "values of shape {:?} are no blocks that tile it", self.values.shape()),
        };
        let grid = [matrix[0] / block[0], matrix[1] / block[1]];
        Ok(Compressed { batch_rank, block, grid, major: usize::from(matches!(self.layout, Csc | Bsc)) })
    }

    /// Checks all that can be checked without reading.
    pub(super) fn checked(self) -> Result<Self> {
        match self.check_parts() {
            Ok(()) => Ok(self),
            Err(error) => Err(error.context(format_args!("bad {} tensor of shape {:?}", self.layout, self.shape))),
        }
    }

    fn check_parts(&self) -> Result<()> {
        let dtype = self.dtype();
        let is_number = matches!(
            dtype.kind(),
            DTypeKind::Bool | DTypeKind::Int | DTypeKind::UInt | DTypeKind::Float | DTypeKind::Complex
        );
        if !is_number || dtype.is_packed() || *dtype == DType::Float8E8M0Fnu {
            bail!(TypeMismatch, "its values must be numbers of whole bytes that can be zero, not {dtype}");
        }
        let mut indices = self.indptr.iter().chain(&self.indices).map(LazyTensor::dtype);
        if let Some(dtype) = indices.find(|dtype| !matches!(dtype.kind(), DTypeKind::Int | DTypeKind::UInt)) {
            bail!(TypeMismatch, "its indices must be integers, not {dtype}");
        }
        if self.shape.iter().any(|&len| len >= isize::MAX as usize) {
            bail!(LimitExceeded, "an axis is too long");
        }
        let levels = self.axis_order.len();
        let counts = match self.layout {
            Coo | Dia => (0, 1, 0),
            Csr | Csc | Bsr | Bsc => (1, 1, 0),
            Csf => (levels.max(1) - 1, levels.max(1), levels.max(1)),
        };
        if (self.indptr.len(), self.indices.len(), levels) != counts {
            bail!(InvalidArgument, "it needs {} indptr and {} indices tensors", counts.0, counts.1);
        }
        if self.sparse_rank() > self.shape.len() || (self.layout == Dia && self.shape.len() != 2) {
            bail!(InvalidArgument, "its indices address {} axes", self.sparse_rank());
        }
        let stored = last_len(&self.indices[self.indices.len() - 1]);
        let cells = match self.layout {
            Coo => expect("indices", &self.indices[0], &[self.sparse_rank(), stored]).map(|()| vec![stored])?,
            Dia => expect("offsets", &self.indices[0], &[stored]).map(|()| vec![stored, last_len(&self.values)])?,
            Csf => self.check_levels().map(|()| vec![stored])?,
            Csr | Csc | Bsr | Bsc => {
                let Compressed { batch_rank, block, grid, major } = self.geometry()?;
                let batch = &self.shape[..batch_rank];
                expect("indptr", &self.indptr[0], &[batch, &[grid[major] + 1]].concat())?;
                expect("indices", &self.indices[0], &[batch, &[stored]].concat())?;
                [batch, &[stored], if matches!(self.layout, Bsr | Bsc) { &block } else { &[] }].concat()
            }
        };
        expect("values", &self.values, &[&cells, self.cell_shape()].concat())
    }

    fn check_levels(&self) -> Result<()> {
        let mut axes = self.axis_order.clone();
        axes.sort_unstable();
        if !axes.into_iter().eq(0..self.axis_order.len()) {
            bail!(InvalidArgument, "its axis order {:?} is no permutation", self.axis_order);
        }
        self.indices.iter().try_for_each(|indices| expect("indices", indices, &[indices.len()]))?;
        self.indptr
            .iter()
            .zip(&self.indices)
            .try_for_each(|(indptr, nodes)| expect("indptr", indptr, &[nodes.len() + 1]))
    }
}
