//! The rows of tensors that share a first axis. `_rows.py` is their public face.

use std::{ffi::OsString, path::PathBuf};

use numpy::{PyArray1, PyReadonlyArray1};
use pyo3::prelude::*;
use tensorcask::{
    ErrorKind, LazyTensor,
    dataset::{self, Permutation},
};

use crate::{
    archive::parse_size,
    arrays::{Access, to_array},
    errors::{OrRaise, raise},
    lazy::Lazy,
    to_python::{Delivery, load},
    work::detached,
};

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(expand_pattern, module)?)?;
    module.add_function(wrap_pyfunction!(is_tensor_file, module)?)?;
    module.add_function(wrap_pyfunction!(size_in_bytes, module)?)?;
    module.add_function(wrap_pyfunction!(rows_per_read, module)?)?;
    module.add_function(wrap_pyfunction!(join_rows, module)?)?;
    module.add_function(wrap_pyfunction!(take_rows, module)?)?;
    module.add_function(wrap_pyfunction!(permute, module)?)
}

#[pyfunction]
fn expand_pattern(pattern: PathBuf) -> PyResult<Vec<OsString>> {
    Ok(dataset::expand_pattern(pattern).or_raise()?.into_iter().map(OsString::from).collect())
}

#[pyfunction]
fn is_tensor_file(py: Python<'_>, path: PathBuf) -> PyResult<bool> {
    detached(py, || dataset::is_tensor_file(path))
}

#[pyfunction]
fn size_in_bytes(name: &str, size: &Bound<'_, PyAny>) -> PyResult<u64> {
    parse_size(name, size)
}

#[pyfunction]
fn rows_per_read(tensor: &Lazy) -> usize {
    tensor.0.rows_per_read()
}

#[pyfunction]
fn join_rows(parts: Vec<PyRef<'_, Lazy>>) -> PyResult<Lazy> {
    LazyTensor::join_rows(&parts.iter().map(|part| part.0.clone()).collect::<Vec<_>>()).map(Lazy).or_raise()
}

/// These rows of `tensor`, as a NumPy array.
#[pyfunction]
fn take_rows<'py>(tensor: &Lazy, rows: PyReadonlyArray1<'py, i64>) -> PyResult<Bound<'py, PyAny>> {
    // A copy, which no other thread can change while it is read.
    let (py, tensor, rows) = (rows.py(), &tensor.0, rows.as_array().to_vec());
    if tensor.dtype().item_size().is_none() {
        return load(py, &tensor.take(&rows).or_raise()?.into(), &Delivery::default());
    }
    Ok(to_array(py, detached(py, || tensor.load_rows(&rows))?, Access::Writable)?.into_any())
}

/// The numbers at `positions` in a shuffled order of those below `len`.
#[pyfunction]
fn permute<'py>(
    positions: PyReadonlyArray1<'py, i64>,
    len: u64,
    seeds: Vec<u64>,
) -> PyResult<Bound<'py, PyArray1<i64>>> {
    let order = Permutation::new(len, &seeds);
    let numbers: Option<_> = positions.as_slice()?.iter().map(|&at| Some(order.get(at as u64)? as i64)).collect();
    let numbers =
        numbers.ok_or_else(|| raise(ErrorKind::OutOfBounds, format!("a position lies outside {len} rows")))?;
    Ok(PyArray1::from_vec(positions.py(), numbers))
}
