//! Other libraries' arrays that are read a piece at a time.

use std::{io, ops::Range, sync::Arc};

use pyo3::{
    prelude::*,
    types::{PySlice, PyTuple},
};
use tensorcask::{DType, ErrorKind, LazyTensor};

use crate::{
    caller::Caller,
    errors::{OrRaise, annotate, raise},
    from_python::to_value,
};

/// `Pieces` in `_sliceable.py` is its Python form.
#[derive(FromPyObject)]
pub(crate) struct Pieces {
    /// For each axis, the lengths of the pieces.
    lens: Vec<Vec<usize>>,
    /// The chunks to write it in.
    chunks: Option<Vec<usize>>,
    /// Returns an array for a tuple of slices.
    read: Py<PyAny>,
}

fn read_box(read: &Bound<'_, PyAny>, bounds: &[Range<usize>]) -> PyResult<LazyTensor> {
    let slices = bounds.iter().map(|side| read.py().get_type::<PySlice>().call1((side.start, side.end)));
    let array = read.call1((PyTuple::new(read.py(), slices.collect::<PyResult<Vec<_>>>()?)?,))?;
    to_value(&array)?.as_tensor().cloned().ok_or_else(|| raise(ErrorKind::TypeMismatch, "a slice of it is no array"))
}

impl Pieces {
    /// Reads all of it now.
    pub(crate) fn load(&self, py: Python<'_>) -> PyResult<LazyTensor> {
        read_box(self.read.bind(py), &Vec::from_iter(self.lens.iter().map(|lens| 0..lens.iter().sum())))
    }

    /// A tensor whose pieces this thread reads, during its next calls. Errors get the `name`.
    pub(crate) fn lazily(self, dtype: DType, name: Option<String>) -> PyResult<LazyTensor> {
        let (caller, source) = (Caller::current(), Arc::new((self.read, name)));
        let read = move |bounds: &[Range<usize>]| {
            let (source, bounds) = (source.clone(), bounds.to_vec());
            let read = move |py: Python<'_>| {
                read_box(source.0.bind(py), &bounds).map_err(|error| annotate(py, error, source.1.clone()))
            };
            let result = caller.run(|| Python::try_attach(read)).flatten();
            // In an `io::Error`, an exception comes back out as it was.
            Ok(result.ok_or_else(|| io::Error::other("Python is shutting down"))?.map_err(io::Error::other)?)
        };
        let tensor = LazyTensor::from_fn(dtype, &self.lens, read).or_raise()?;
        self.chunks.iter().try_fold(tensor, |tensor, chunks| tensor.with_chunks(chunks)).or_raise()
    }
}
