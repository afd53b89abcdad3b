//! The dense form of a sparse tensor, as a payload: any range of it is made without the rest.

use std::{ops::Range, sync::Arc};

use super::SparseTensor;
use crate::{
    engine::LazyTensor,
    error::Result,
    layout::{Index, Layout, Selection},
    parallel::Job,
    storage::{Access, Pass, Payload, Reader, Region},
    tensor::Tensor,
};

struct Dense {
    sparse: SparseTensor,
    /// The compressed axis, if there is one, and the only lines of it that are ever read.
    lines: Option<(usize, Range<usize>)>,
}

struct Scattering {
    /// The byte offset in the dense form of each cell of `values`, rising; and where that cell came from.
    entries: Vec<(u64, usize)>,
    values: Tensor,
    cell_bytes: u64,
}

impl Payload for Dense {
    fn access(&self) -> Access {
        Access::Random
    }

    fn reader(self: Arc<Self>, _: Pass<'_>) -> Result<Arc<dyn Reader>> {
        let (shape, cell_bytes) = (&self.sparse.shape, self.sparse.cell_bytes() as u64);
        let (sparse, skipped) = match self.lines.clone() {
            Some((axis, lines)) => (self.sparse.lines(axis, lines.clone())?, lines.start * [shape[1], 1][axis]),
            None => (self.sparse.clone(), 0),
        };
        let mut entries = sparse.room(sparse.cell_count())?;
        sparse.walk(|position, cell| {
            let flat = skipped + position.iter().zip(shape).fold(0, |flat, (&at, &len)| flat * len + at);
            entries.push((flat as u64 * cell_bytes, cell));
        })?;
        entries.sort_unstable();
        let values = sparse.gather(&mut entries, |entry| entry.1, |a, b| a.0 == b.0)?;
        Ok(Arc::new(Scattering { entries, values, cell_bytes }))
    }
}

impl Reader for Scattering {
    fn read(&self, offset: u64, dst: &mut [u8]) -> Result<()> {
        dst.fill(0);
        let (values, end) = (self.values.as_bytes()?, offset + dst.len() as u64);
        let first = self.entries.partition_point(|entry| entry.0 + self.cell_bytes <= offset);
        for (number, &(start, _)) in (first..).zip(&self.entries[first..]).take_while(|(_, entry)| entry.0 < end) {
            let (from, to) = (start.max(offset), (start + self.cell_bytes).min(end));
            let source = &values[(number as u64 * self.cell_bytes + from - start) as usize..][..(to - from) as usize];
            dst[(from - offset) as usize..(to - offset) as usize].copy_from_slice(source);
        }
        Ok(())
    }

    fn finish(&self, _: &Job) -> Result<()> {
        Ok(())
    }
}

impl SparseTensor {
    /// The tensor with its zeros. Nothing is read until that is, and writing it takes no memory for the zeros.
    /// It fails if it is larger than [`Limits::expanded_bytes`](crate::Limits::expanded_bytes).
    ///
    /// # Errors
    ///
    /// `LimitExceeded` if it is over the `expanded_bytes` limit.
    pub fn to_dense(&self) -> Result<LazyTensor> {
        self.dense_slice(&[])
    }

    /// A part of the [dense form](Self::to_dense). Only the part needs to be within the limit. Of CSR only its rows
    /// are read, and of CSC only its columns.
    ///
    /// # Errors
    ///
    /// Fails if an index is out of range, and with `LimitExceeded` if the part is too large.
    pub fn dense_slice(&self, indices: &[Index]) -> Result<LazyTensor> {
        let slice = || {
            let layout = Layout::row_major(&self.shape)?;
            let lines = self.lines_of(&Selection::of_slice(&self.shape, indices)?);
            let storage =
                Region::new(Dense { sparse: self.clone(), lines }, self.dtype().size_of(layout.count() as u64)?);
            let mut dense = LazyTensor::dense(&storage, 0, self.dtype().clone(), layout)?.labelled_as(&self.values);
            if let Some(names) = self.dim_names() {
                dense = dense.with_dim_names(names)?;
            }
            let part = dense.slice(indices)?;
            self.limits.check_expanded(part.byte_len())?;
            Ok(part)
        };
        slice().map_err(|error| self.values.annotate(error))
    }
}
