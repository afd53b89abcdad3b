//! The native half of `load_into`: many tensors read into the caller's arrays at once.

use numpy::{PyArrayDescrMethods, PyUntypedArrayMethods};
use pyo3::prelude::*;
use tensorcask::LazyTensor;

use crate::{
    arrays::{Array, address, from_array, lend_array},
    lazy::Lazy,
    work::detached,
};

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(lazy_of, module)?)?;
    module.add_function(wrap_pyfunction!(read_all_into, module)?)
}

#[pyfunction]
fn lazy_of(array: &Array<'_>) -> PyResult<Lazy> {
    Ok(Lazy(from_array(array)?.into()))
}

/// Reads each tensor into its row-major array of the same size. Where arrays overlap, the later one wins.
#[pyfunction]
fn read_all_into(py: Python<'_>, targets: Vec<(Bound<'_, Lazy>, Array<'_>)>) -> PyResult<()> {
    let span = |(_, array): &(_, Array<'_>)| {
        let start = address(array).addr();
        (start, start + array.len() * array.dtype().itemsize())
    };
    let mut spans: Vec<_> = targets.iter().map(span).filter(|(start, end)| start < end).collect();
    spans.sort_unstable();
    // No byte may be lent twice at a time.
    let at_once = if spans.windows(2).any(|pair| pair[0].1 > pair[1].0) { 1 } else { targets.len().max(1) };
    for group in targets.chunks(at_once) {
        let lent = group.iter().map(|(lazy, array)| Ok((&lazy.get().0, lend_array(array)?)));
        let mut lent: Vec<_> = lent.collect::<PyResult<_>>()?;
        detached(py, || LazyTensor::read_all_into(lent.iter_mut().map(|(tensor, bytes)| (*tensor, bytes.as_mut()))))?;
    }
    Ok(())
}
