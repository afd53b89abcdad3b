//! Reading Labels, blocks and maps: whole or in part, into new memory, the caller's, or as views.

use std::{collections::BTreeMap, io};

use pyo3::{IntoPyObjectExt, prelude::*, types::PyTuple};
use tensorcask::{DType, ErrorKind, LabelAxis, LazyTensor, Result, TensorBlock, TensorMap, Value};

use super::{
    blocks::{Block, BlockMap, join_options},
    labels::Labels,
};
use crate::{
    archive::Archive,
    arrays::{Access, LentMut, lend_array, private_view},
    conversion::Conversion,
    dtypes,
    errors::{parse, raise},
    to_python::Delivery,
    work::detached,
};

/// Which part to read. `Choice` in `labelled/_stored.py` is its Python form.
#[derive(Default, FromPyObject)]
pub(super) struct Choice {
    keys: Option<Labels>,
    samples: Option<Labels>,
    properties: Option<Labels>,
    /// Returns an array for a shape and a dtype.
    create: Option<Py<PyAny>>,
}

impl Choice {
    fn slices(&self) -> impl Iterator<Item = (LabelAxis, &tensorcask::Labels)> {
        let both = [(LabelAxis::Samples, &self.samples), (LabelAxis::Properties, &self.properties)];
        both.into_iter().filter_map(|(axis, selection)| Some((axis, &selection.as_ref()?.0)))
    }
}

/// Asks `create` for each array, and refuses one that overlaps an earlier one.
fn allocator(create: &Py<PyAny>) -> impl FnMut(&DType, &[usize]) -> Result<LentMut> {
    let mut ends = BTreeMap::new();
    move |dtype, shape| {
        let allocate = |py: Python<'_>| {
            let array = create.bind(py).call1((PyTuple::new(py, shape)?, dtypes::to_numpy(py, dtype)?))?;
            let memory = lend_array(&array.cast_into()?)?;
            let range = memory.as_ref().as_ptr_range();
            let (start, end) = (range.start.addr(), range.end.addr());
            if start < end && ends.range(..end).next_back().is_some_and(|(_, &earlier)| earlier > start) {
                return Err(raise(ErrorKind::InvalidArgument, "create_array gave arrays that share memory"));
            }
            ends.extend((start < end).then_some((start, end)));
            Ok(memory)
        };
        // In an `io::Error`, an exception comes back out as it was.
        Python::attach(allocate).map_err(|error| io::Error::other(error).into())
    }
}

fn view_or_load(tensor: &LazyTensor) -> Result<tensorcask::Tensor> {
    tensor.view().or_else(|_| tensor.load_aligned())
}

fn view_privately_or_load(tensor: &LazyTensor) -> Result<tensorcask::Tensor> {
    private_view(tensor).map_or_else(|| tensor.load_aligned(), Ok)
}

/// Slices and reads a lazy block or map, whose methods have the same names.
macro_rules! read {
    ($lazy:expr, $choice:expr, $views:expr) => {{
        let lazy = $choice.slices().try_fold($lazy, |lazy, (axis, selection)| lazy.slice(axis, selection))?;
        match &$choice.create {
            Some(create) => lazy.load_with(allocator(create)),
            None if $views == Some(Access::ReadOnly) => lazy.map_values(view_or_load),
            None if $views == Some(Access::Writable) => lazy.map_values(view_privately_or_load),
            None => lazy.load(),
        }
    }};
}

fn read_map(value: &Value, choice: &Choice, views: Option<Access>) -> Result<TensorMap> {
    let lazy = choice
        .keys
        .as_ref()
        .map_or_else(|| TensorMap::from_value(value), |keys| TensorMap::from_value_filtered(value, &keys.0));
    read!(lazy?, choice, views)
}

fn read_block(value: &Value, choice: &Choice, views: Option<Access>) -> Result<TensorBlock> {
    read!(TensorBlock::from_value(value)?, choice, views)
}

fn read<'py>(py: Python<'py>, value: &Value, choice: &Choice, delivery: &Delivery<'py>) -> PyResult<Bound<'py, PyAny>> {
    let access = if delivery.views && !delivery.writable_views { Access::ReadOnly } else { Access::Writable };
    let views = delivery.views.then_some(access);
    if value.is_labels() {
        Labels(detached(py, || tensorcask::Labels::from_value(value))?).into_bound_py_any(py)
    } else if value.is_tensor_block() {
        Block(detached(py, || read_block(value, choice, views))?, access).into_bound_py_any(py)
    } else {
        BlockMap(detached(py, || read_map(value, choice, views))?, access).into_bound_py_any(py)
    }
}

/// The Python object for Labels, a block or a map in a tree that is being loaded.
pub(crate) fn load<'py>(py: Python<'py>, value: &Value, delivery: &Delivery<'py>) -> PyResult<Bound<'py, PyAny>> {
    let native = read(py, value, &Choice::default(), delivery)?;
    py.import("tensorcask.labelled._stored")?.call_method1("from_native", (native, &delivery.wrap, delivery.metatensor))
}

#[pyfunction]
pub(super) fn load_labelled<'py>(
    py: Python<'py>,
    archive: &Archive,
    name: Option<&str>,
    choice: Choice,
    delivery: Delivery<'py>,
) -> PyResult<Bound<'py, PyAny>> {
    let value = archive.value(name)?;
    if !super::is_labelled(value) {
        let place = name.map_or_else(|| "the file as a whole".into(), |name| format!("{name:?}"));
        return Err(raise(ErrorKind::TypeMismatch, format!("{place} is no TensorMap, TensorBlock or Labels")));
    }
    let has_slices = choice.slices().next().is_some();
    if (choice.keys.is_some() && !value.is_tensor_map()) || (has_slices && value.is_labels()) {
        return Err(raise(
            ErrorKind::TypeMismatch,
            "only a TensorMap has keys, and Labels have no samples or properties",
        ));
    }
    read(py, value, &choice, &delivery)
}

/// The conversion with a join.
#[pyfunction]
pub(super) fn join_labelled(
    conversion: &Conversion,
    axis: &str,
    different_keys: &str,
    dimension: Option<String>,
) -> PyResult<Conversion> {
    Ok(Conversion(conversion.0.clone().join(parse(axis)?, join_options(different_keys, dimension)?)))
}

/// The conversion with one more selection.
#[pyfunction]
pub(super) fn select_labelled(conversion: &Conversion, axis: &str, selection: Labels) -> PyResult<Conversion> {
    Ok(Conversion(conversion.0.clone().select(parse(axis)?, selection.0)))
}
