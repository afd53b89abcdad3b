//! The checks and conversions behind `_sparse.py`.

use numpy::PyReadonlyArray1;
use pyo3::prelude::*;
use tensorcask::{SparseLayout, SparseTensor, Value};

use crate::{
    errors::OrRaise,
    from_python::to_value,
    lazy::to_indices,
    to_python::{Delivery, TAG, load, outline},
    work::detached,
};

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(checked_sparse, module)?)?;
    module.add_function(wrap_pyfunction!(slice_sparse, module)?)?;
    module.add_function(wrap_pyfunction!(take_sparse, module)?)?;
    module.add_function(wrap_pyfunction!(sparse_parts, module)?)
}

/// The lazy parts of a sparse tensor, once their shapes have been checked.
#[pyfunction]
fn checked_sparse<'py>(parts: Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    outline(parts.py(), &SparseTensor::from_value(&to_value(&parts)?).or_raise()?.into())
}

/// The lazy parts of a slice of the sparse tensor with these lazy parts.
#[pyfunction]
fn slice_sparse<'py>(parts: Bound<'py, PyAny>, index: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    let (value, indices) = (to_value(&parts)?, to_indices(index)?);
    outline(parts.py(), &detached(parts.py(), || SparseTensor::from_value(&value)?.slice(&indices))?.into())
}

/// Likewise for some rows or columns of a matrix.
#[pyfunction]
fn take_sparse<'py>(
    parts: Bound<'py, PyAny>,
    axis: usize,
    lines: PyReadonlyArray1<'py, i64>,
) -> PyResult<Bound<'py, PyAny>> {
    let (value, lines) = (to_value(&parts)?, lines.as_slice()?);
    outline(parts.py(), &detached(parts.py(), || SparseTensor::from_value(&value)?.take_along(axis, lines))?.into())
}

/// The parts of a sparse tensor with checked indices: as sorted COO without repeats if `as_coo`, or else in a layout
/// that SciPy has if `for_scipy`. Parts that need no change come back as they are.
#[pyfunction]
#[pyo3(signature = (parts, *, as_coo=false, for_scipy=false))]
fn sparse_parts<'py>(parts: Bound<'py, PyAny>, as_coo: bool, for_scipy: bool) -> PyResult<Bound<'py, PyAny>> {
    let (py, value) = (parts.py(), to_value(&parts)?);
    let changed = detached(py, || {
        let sparse = SparseTensor::from_value(&value)?;
        let wanted = match (as_coo, for_scipy) {
            (true, _) => sparse.to_layout(SparseLayout::Coo)?,
            (_, true) => sparse.to_scipy()?,
            _ => sparse.clone(),
        };
        let wanted = Value::from(wanted);
        if wanted == sparse.clone().into() { sparse.check().map(|()| None) } else { Ok(Some(wanted)) }
    })?;
    let Some(Value::Map(mut changed)) = changed else { return Ok(parts) };
    changed.remove(TAG);
    load(py, &changed.into(), &Delivery::default())
}
