//! Maps whose values are not read. The operations on labels alone are here, and serve maps in memory too.

use pyo3::prelude::*;
use tensorcask::{LabelAxis, LazyTensor, Result, TensorMap};

use super::{
    blocks::{BlockMap, axes_of, join_options},
    labels::Labels,
};
use crate::{
    archive::Archive,
    errors::{OrRaise, parse},
    work::detached,
};

type Map = TensorMap<LazyTensor>;

#[pyclass(frozen, module = "tensorcask._native")]
pub(crate) struct LazyMap(pub(super) Map);

impl LazyMap {
    fn made(py: Python<'_>, make: impl FnOnce() -> Result<Map> + Send) -> PyResult<Self> {
        detached(py, make).map(Self)
    }

    fn along(py: Python<'_>, axis: &str, make: impl FnOnce(LabelAxis) -> Result<Map> + Send) -> PyResult<Self> {
        let axis = parse(axis)?;
        Self::made(py, || make(axis))
    }
}

#[pymethods]
impl LazyMap {
    /// Reads the labels of the map called `name`, or of the root.
    #[staticmethod]
    fn of_archive(py: Python<'_>, archive: &Archive, name: Option<&str>) -> PyResult<Self> {
        let value = archive.value(name)?;
        Self::made(py, || TensorMap::from_value(value))
    }

    #[staticmethod]
    fn of_map(map: &BlockMap) -> PyResult<Self> {
        map.0.map_values(|values| Ok(LazyTensor::from(values))).map(Self).or_raise()
    }

    fn to_archive(&self) -> Archive {
        Archive(tensorcask::Archive::from_value(&self.0))
    }

    /// For a map that has the values of `source`.
    fn to_map(&self, source: &BlockMap) -> PyResult<BlockMap> {
        Ok(BlockMap(self.0.map_values(LazyTensor::view).or_raise()?, source.1))
    }

    /// The labels of each axis of the first block.
    fn first_labels(&self) -> Vec<Labels> {
        let Some(block) = self.0.blocks().first() else { return Vec::new() };
        [block.samples()]
            .into_iter()
            .chain(block.components())
            .chain([block.properties()])
            .cloned()
            .map(Labels)
            .collect()
    }

    fn filter_blocks(&self, py: Python<'_>, selection: &Labels) -> PyResult<Self> {
        Self::made(py, || self.0.filter_blocks(&selection.0))
    }

    fn drop_blocks(&self, py: Python<'_>, selection: &Labels) -> PyResult<Self> {
        Self::made(py, || self.0.drop_blocks(&selection.0))
    }

    fn drop_empty_blocks(&self, py: Python<'_>) -> PyResult<Self> {
        Self::made(py, || self.0.drop_empty_blocks())
    }

    fn components_to_properties(&self, py: Python<'_>, names: Vec<String>) -> PyResult<Self> {
        Self::made(py, || self.0.components_to_properties(&names))
    }

    fn slice(&self, py: Python<'_>, axis: &str, selection: &Labels) -> PyResult<Self> {
        Self::along(py, axis, |axis| self.0.slice(axis, &selection.0))
    }

    fn sort(&self, py: Python<'_>, axes: Vec<String>, descending: bool) -> PyResult<Self> {
        let axes = axes_of(axes)?;
        Self::made(py, || self.0.sort(&axes, descending))
    }

    #[staticmethod]
    fn join(py: Python<'_>, maps: Vec<Py<Self>>, axis: &str, keys: &str, dimension: Option<String>) -> PyResult<Self> {
        let (maps, options) = (Vec::from_iter(maps.iter().map(|map| &map.get().0)), join_options(keys, dimension)?);
        Self::along(py, axis, |axis| TensorMap::join(&maps, axis, &options))
    }

    fn insert_dimension(&self, py: Python<'_>, axis: &str, at: usize, name: &str, values: Vec<i32>) -> PyResult<Self> {
        Self::along(py, axis, |axis| self.0.insert_dimension(axis, at, name, &values))
    }

    fn remove_dimension(&self, py: Python<'_>, axis: &str, name: &str) -> PyResult<Self> {
        Self::along(py, axis, |axis| self.0.remove_dimension(axis, name))
    }

    fn rename_dimension(&self, py: Python<'_>, axis: &str, old: &str, new: &str) -> PyResult<Self> {
        Self::along(py, axis, |axis| self.0.rename_dimension(axis, old, new))
    }

    fn permute_dimensions(&self, py: Python<'_>, axis: &str, order: Vec<usize>) -> PyResult<Self> {
        Self::along(py, axis, |axis| self.0.permute_dimensions(axis, &order))
    }

    fn remove_gradients(&self, names: Option<Vec<String>>) -> Self {
        Self(names.map_or_else(|| self.0.remove_gradients(), |names| self.0.remove_named_gradients(&names)))
    }

    fn unique_metadata(&self, py: Python<'_>, axis: &str, names: Vec<String>, of: Option<&str>) -> PyResult<Labels> {
        let axis = parse(axis)?;
        detached(py, || self.0.unique_metadata(axis, &names, of)).map(Labels)
    }

    fn metadata_difference(&self, other: &Self, axes: Vec<String>, gradients: bool) -> PyResult<Option<String>> {
        Ok(self.0.metadata_difference(&other.0, &axes_of(axes)?, gradients))
    }
}
