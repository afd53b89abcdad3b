//! Blocks and maps. Each knows whether Python may write to the arrays that are made from it.

use std::collections::{BTreeMap, HashMap};

use pyo3::prelude::*;
use tensorcask::{Closeness, JoinOptions, LabelAxis, MergeOptions, Result, TensorBlock, TensorMap};

use super::labels::Labels;
use crate::{
    arrays::{Access, Array, from_array, to_array},
    errors::{OrRaise, parse},
    work::detached,
};

pub(super) fn axes_of(names: Vec<String>) -> PyResult<Vec<LabelAxis>> {
    names.iter().map(|name| parse(name)).collect()
}

fn closeness((rtol, atol, equal_nan): (f64, f64, bool)) -> Closeness {
    Closeness::new().rtol(rtol).atol(atol).equal_nan(equal_nan)
}

pub(super) fn join_options(different_keys: &str, dimension: Option<String>) -> PyResult<JoinOptions> {
    let rule = parse(different_keys)?;
    Ok(dimension.into_iter().fold(JoinOptions::new().different_keys(rule), JoinOptions::add_dimension))
}

#[pyclass(frozen, module = "tensorcask._native")]
pub(crate) struct Block(pub(super) TensorBlock, pub(super) Access);

impl Block {
    /// The result of an operation that makes new arrays.
    fn fresh(py: Python<'_>, make: impl FnOnce() -> Result<TensorBlock> + Send) -> PyResult<Self> {
        Ok(Self(detached(py, make)?, Access::Writable))
    }
}

#[pymethods]
impl Block {
    #[new]
    fn new(values: &Array<'_>, samples: Labels, components: Vec<Labels>, properties: Labels) -> PyResult<Self> {
        let components = components.into_iter().map(|component| component.0).collect();
        let block = TensorBlock::new(from_array(values)?, samples.0, components, properties.0);
        Ok(Self(block.or_raise()?, Access::ReadOnly))
    }

    /// A block whose labels count the positions of `values`. The names are those of its samples, components and properties.
    #[staticmethod]
    fn from_array(values: &Array<'_>, names: [Vec<String>; 3]) -> PyResult<Self> {
        let block = TensorBlock::from_array(from_array(values)?, &names[0], &names[1], &names[2]);
        Ok(Self(block.or_raise()?, Access::ReadOnly))
    }

    fn values<'py>(&self, py: Python<'py>) -> PyResult<Array<'py>> {
        to_array(py, self.0.values().clone(), self.1)
    }

    /// The labels of each axis.
    fn labels(&self) -> Vec<Labels> {
        let all = [self.0.samples()].into_iter().chain(self.0.components()).chain([self.0.properties()]);
        all.cloned().map(Labels).collect()
    }

    fn gradients(&self) -> Vec<(&str, Self)> {
        self.0.gradients().map(|(name, gradient)| (name, Self(gradient.clone(), self.1))).collect()
    }

    /// The same labels with other values, if they are given, and with only these gradients.
    fn rebuilt(&self, values: Option<&Array<'_>>, gradients: Vec<(String, Py<Self>)>) -> PyResult<Self> {
        let (old, values) = (&self.0, values.map(from_array).transpose()?);
        let values = values.unwrap_or_else(|| old.values().clone());
        let block = TensorBlock::new(values, old.samples().clone(), old.components().into(), old.properties().clone());
        let mut block = block.or_raise()?;
        gradients.into_iter().try_for_each(|(name, new)| block.add_gradient(name, new.get().0.clone())).or_raise()?;
        Ok(Self(block, self.1))
    }

    fn slice(&self, py: Python<'_>, axis: &str, selection: &Labels) -> PyResult<Self> {
        let axis = parse(axis)?;
        Self::fresh(py, || self.0.slice(axis, &selection.0))
    }

    fn sort(&self, py: Python<'_>, axes: Vec<String>, descending: bool) -> PyResult<Self> {
        let axes = axes_of(axes)?;
        Self::fresh(py, || self.0.sort(&axes, descending))
    }

    /// For two blocks or more, since one would come back in the same memory.
    #[staticmethod]
    fn join(py: Python<'_>, blocks: Vec<Py<Self>>, axis: &str, dimension: Option<String>) -> PyResult<Self> {
        let (axis, options) = (parse(axis)?, join_options("error", dimension)?);
        let blocks: Vec<_> = blocks.iter().map(|block| &block.get().0).collect();
        Self::fresh(py, || TensorBlock::join(&blocks, axis, &options))
    }

    fn first_difference(&self, py: Python<'_>, other: &Self, within: (f64, f64, bool)) -> PyResult<Option<String>> {
        detached(py, || self.0.first_difference(&other.0, closeness(within)))
    }
}

#[pyclass(frozen, module = "tensorcask._native")]
pub(crate) struct BlockMap(pub(super) TensorMap, pub(super) Access);

impl BlockMap {
    /// The result of an operation that makes new arrays.
    fn fresh(py: Python<'_>, make: impl FnOnce() -> Result<TensorMap> + Send) -> PyResult<Self> {
        Ok(Self(detached(py, make)?, Access::Writable))
    }

    fn sharing(&self, map: Result<TensorMap>) -> PyResult<Self> {
        Ok(Self(map.or_raise()?, self.1))
    }
}

#[pymethods]
impl BlockMap {
    #[new]
    fn new(keys: Labels, blocks: Vec<Py<Block>>) -> PyResult<Self> {
        let map = TensorMap::new(keys.0, blocks.iter().map(|block| block.get().0.clone()).collect());
        Ok(Self(map.or_raise()?, Access::ReadOnly))
    }

    fn keys(&self) -> Labels {
        Labels(self.0.keys().clone())
    }

    fn info(&self) -> &BTreeMap<String, String> {
        self.0.info()
    }

    fn block(&self, at: usize) -> Option<Block> {
        self.0.blocks().get(at).map(|block| Block(block.clone(), self.1))
    }

    /// The same keys with some blocks replaced, and with only this info.
    fn rebuilt(&self, changed: HashMap<usize, Py<Block>>, info: HashMap<String, String>) -> PyResult<Self> {
        let current = |(at, old)| changed.get(&at).map_or(old, |new| &new.get().0).clone();
        let map = TensorMap::new(self.0.keys().clone(), self.0.blocks().iter().enumerate().map(current).collect());
        let with_info =
            |mut map: TensorMap| info.into_iter().try_for_each(|(key, text)| map.set_info(key, text)).map(|()| map);
        self.sharing(map.and_then(with_info))
    }

    fn filter_blocks(&self, selection: &Labels) -> PyResult<Self> {
        self.sharing(self.0.filter_blocks(&selection.0))
    }

    fn drop_blocks(&self, selection: &Labels) -> PyResult<Self> {
        self.sharing(self.0.drop_blocks(&selection.0))
    }

    fn drop_empty_blocks(&self) -> PyResult<Self> {
        self.sharing(self.0.drop_empty_blocks())
    }

    fn move_keys(
        &self,
        py: Python<'_>,
        keys: &Labels,
        to_samples: bool,
        fill: &Array<'_>,
        sort: bool,
    ) -> PyResult<Self> {
        let options = MergeOptions::new().sort_samples(sort).fill_with(from_array(fill)?);
        Self::fresh(py, || match to_samples {
            true => self.0.keys_to_samples(keys.0.names(), &options),
            false => self.0.keys_to_listed_properties(&keys.0, &options),
        })
    }

    fn components_to_properties(&self, py: Python<'_>, names: Vec<String>) -> PyResult<Self> {
        Self::fresh(py, || self.0.components_to_properties(&names))
    }

    fn slice(&self, py: Python<'_>, axis: &str, selection: &Labels) -> PyResult<Self> {
        let axis = parse(axis)?;
        Self::fresh(py, || self.0.slice(axis, &selection.0))
    }

    fn sort(&self, py: Python<'_>, axes: Vec<String>, descending: bool) -> PyResult<Self> {
        let axes = axes_of(axes)?;
        Self::fresh(py, || self.0.sort(&axes, descending))
    }

    /// For two maps or more, since one would come back in the same memory.
    #[staticmethod]
    fn join(py: Python<'_>, maps: Vec<Py<Self>>, axis: &str, keys: &str, dimension: Option<String>) -> PyResult<Self> {
        let (axis, options) = (parse(axis)?, join_options(keys, dimension)?);
        let maps: Vec<_> = maps.iter().map(|map| &map.get().0).collect();
        Self::fresh(py, || TensorMap::join(&maps, axis, &options))
    }

    fn first_difference(&self, py: Python<'_>, other: &Self, within: (f64, f64, bool)) -> PyResult<Option<String>> {
        detached(py, || self.0.first_difference(&other.0, closeness(within)))
    }
}
