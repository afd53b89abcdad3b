//! The checks and conversions behind `_sparse.py`.

use pyo3::prelude::*;
use tensorcask::{SparseLayout, SparseTensor, Value};

use crate::{
    from_python::to_value,
    to_python::{Delivery, TAG, load},
    work::detached,
};

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(sparse_parts, module)?)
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
