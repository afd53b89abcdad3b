//! Labels.

use numpy::PyArray1;
use pyo3::prelude::*;

use crate::{
    arrays::{Access, Array, from_array, to_array},
    errors::OrRaise,
};

type Numbers<'py> = Bound<'py, PyArray1<i64>>;

/// Row numbers, with -1 for none.
fn numbers(py: Python<'_>, rows: Vec<impl Into<Option<usize>>>) -> Numbers<'_> {
    PyArray1::from_iter(py, rows.into_iter().map(|row| row.into().map_or(-1, |row| row as i64)))
}

#[pyclass(frozen, eq, from_py_object, module = "tensorcask._native")]
#[derive(Clone, PartialEq)]
pub(crate) struct Labels(pub(super) tensorcask::Labels);

#[pymethods]
impl Labels {
    /// Copies the rows, which must never change once they are checked.
    #[new]
    fn new(names: Vec<String>, values: &Array<'_>) -> PyResult<Self> {
        let mut rows = from_array(values)?;
        rows.as_bytes_mut().or_raise()?;
        tensorcask::Labels::from_tensor(names, &rows).map(Self).or_raise()
    }

    fn names(&self) -> &[String] {
        self.0.names()
    }

    fn values<'py>(&self, py: Python<'py>) -> PyResult<Array<'py>> {
        to_array(py, self.0.as_tensor().clone(), Access::ReadOnly)
    }

    fn __len__(&self) -> usize {
        self.0.len()
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }

    fn position(&self, row: Vec<i32>) -> PyResult<Option<usize>> {
        self.0.position(&row).or_raise()
    }

    fn select<'py>(&self, py: Python<'py>, selection: &Self) -> PyResult<Numbers<'py>> {
        Ok(numbers(py, self.0.select(&selection.0).or_raise()?))
    }

    fn union<'py>(&self, py: Python<'py>, other: &Self) -> PyResult<(Self, Numbers<'py>, Numbers<'py>)> {
        let (all, first, second) = self.0.union_and_mapping(&other.0).or_raise()?;
        Ok((Self(all), numbers(py, first), numbers(py, second)))
    }

    fn intersection<'py>(&self, py: Python<'py>, other: &Self) -> PyResult<(Self, Numbers<'py>, Numbers<'py>)> {
        let (common, first, second) = self.0.intersection_and_mapping(&other.0).or_raise()?;
        Ok((Self(common), numbers(py, first), numbers(py, second)))
    }

    fn difference<'py>(&self, py: Python<'py>, other: &Self) -> PyResult<(Self, Numbers<'py>)> {
        let (rest, first) = self.0.difference_and_mapping(&other.0).or_raise()?;
        Ok((Self(rest), numbers(py, first)))
    }
}
