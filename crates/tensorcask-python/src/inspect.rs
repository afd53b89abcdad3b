//! Statistics, comparisons and plots. Results go over as dicts, which Python makes into its own classes.

use std::path::PathBuf;

use pyo3::{
    prelude::*,
    types::{PyBytes, PyDict, PyTuple},
};
use tensorcask::{Comparison, Deviation, ErrorKind, LazyTensor, Number, PlotColors, Stats, TensorDiff, Value};

use crate::{
    archive::Archive,
    conversion::Conversion,
    errors::{OrRaise, exception, parse, raise},
    from_python::to_value,
    lazy::to_indices,
    to_python::{Delivery, load, outline},
    work::detached,
};

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Subject>()?;
    module.add_function(wrap_pyfunction!(file_stats, module)?)?;
    module.add_function(wrap_pyfunction!(file_diff, module)?)
}

type Dict<'py> = Bound<'py, PyDict>;

macro_rules! dict {
    ($py:expr, $($key:ident: $value:expr),* $(,)?) => {{
        let dict = PyDict::new($py);
        $(dict.set_item(stringify!($key), $value)?;)*
        Ok(dict)
    }};
}

fn stats_dict<'py>(py: Python<'py>, stats: &Stats) -> PyResult<Dict<'py>> {
    let number = |number: Option<Number>| load(py, &number.map_or(Value::Null, Value::from), &Delivery::default());
    let index = |index: Option<&[usize]>| index.map(|index| PyTuple::new(py, index)).transpose();
    dict!(py,
        dtype: stats.dtype().to_string(), shape: PyTuple::new(py, stats.shape())?,
        min: number(stats.min())?, max: number(stats.max())?, mean: stats.mean(), std: stats.std(),
        nans: stats.nans(), infinities: stats.infinities(), zeros: stats.zeros(),
        first_nan: index(stats.first_nan())?, first_infinity: index(stats.first_infinity())?,
        histogram: (stats.histogram().counts(), stats.histogram().edges()),
    )
}

fn diff_dict<'py>(py: Python<'py>, diff: &TensorDiff) -> PyResult<Dict<'py>> {
    let deviation = |worst: Option<&Deviation>| worst.map(|worst| (worst.error(), worst.index().to_vec()));
    let ([a, b], [a_shape, b_shape]) = (diff.dtypes(), diff.shapes());
    dict!(py,
        equal: diff.is_equal(), out_of_tolerance: diff.out_of_tolerance(),
        dtypes: (a.to_string(), b.to_string()), shapes: (PyTuple::new(py, a_shape)?, PyTuple::new(py, b_shape)?),
        max_absolute: deviation(diff.max_absolute()), max_relative: deviation(diff.max_relative()),
        relative_l2: diff.relative_l2(), cosine: diff.cosine(),
    )
}

fn comparison(rtol: Option<f64>, atol: Option<f64>) -> Comparison {
    atol.into_iter().fold(rtol.into_iter().fold(Comparison::new(), Comparison::rtol), Comparison::atol)
}

/// The statistics by name, and a sentence for each tensor that holds no numbers.
#[pyfunction]
fn file_stats<'py>(py: Python<'py>, archive: &Archive) -> PyResult<(Dict<'py>, Vec<String>)> {
    let (all, mut skipped) = (PyDict::new(py), Vec::new());
    for (name, stats) in detached(py, || archive.0.stats())? {
        match stats {
            Ok(stats) => all.set_item(name, stats_dict(py, &stats)?)?,
            Err(error) if error.kind() == ErrorKind::TypeMismatch => skipped.push(format!("skipped {error}")),
            Err(error) => return Err(exception(error)),
        }
    }
    Ok((all, skipped))
}

#[pyfunction]
#[pyo3(signature = (archives, sides, *, rtol, atol, only, exclude, transpose, slice))]
#[allow(clippy::too_many_arguments, reason = "they are keywords")]
fn file_diff<'py>(
    py: Python<'py>,
    archives: [Py<Archive>; 2],
    sides: [Py<Conversion>; 2],
    rtol: Option<f64>,
    atol: Option<f64>,
    only: Vec<String>,
    exclude: Vec<String>,
    transpose: Vec<String>,
    slice: Option<&Bound<'_, PyAny>>,
) -> PyResult<Dict<'py>> {
    let mut comparison = comparison(rtol, atol).sides(sides[0].get().0.clone(), sides[1].get().0.clone());
    comparison = only.into_iter().fold(comparison, Comparison::only);
    comparison = exclude.into_iter().fold(comparison, Comparison::exclude);
    comparison = transpose.into_iter().fold(comparison, Comparison::transpose);
    comparison = comparison.slice(&slice.map(to_indices).transpose()?.unwrap_or_default());
    let diff = detached(py, || comparison.diff(&archives[0].get().0, &archives[1].get().0))?;
    let (tensors, values) = (PyDict::new(py), PyDict::new(py));
    for (name, tensor) in diff.tensors() {
        tensors.set_item(name, diff_dict(py, tensor)?)?;
    }
    for (name, [a, b]) in diff.values() {
        values.set_item(name, (outline(py, a)?, outline(py, b)?))?;
    }
    let unequal = diff.worst_first().into_iter().filter(|(_, tensor)| !tensor.is_equal());
    let suggestion = diff.suggestion().cloned().unwrap_or_default();
    let ([root_a, root_b], [rename_a, rename_b]) = (suggestion.roots, suggestion.renames);
    let suggestion: PyResult<_> =
        dict!(py, root_a: root_a, root_b: root_b, rename_a: rename_a, rename_b: rename_b, transpose: diff.transposed());
    dict!(py,
        equal: diff.is_equal(), missing: diff.missing(), extra: diff.extra(), tensors: tensors, values: values,
        worst: Vec::from_iter(unequal.map(|(name, _)| name)), suggestion: suggestion?, warnings: diff.warnings(),
    )
}

/// One tensor, in its dense form, with its name.
#[pyclass(frozen, module = "tensorcask._native")]
struct Subject {
    name: String,
    tensor: LazyTensor,
}

impl Subject {
    fn plot(&self, kind: &str, size: Option<(usize, usize)>) -> PyResult<tensorcask::Plot> {
        let plot = tensorcask::Plot::new().title(&self.name).kind(parse(kind)?);
        Ok(size.into_iter().fold(plot, |plot, (width, height)| plot.size(width, height)))
    }
}

#[pymethods]
impl Subject {
    #[staticmethod]
    fn of_object(object: &Bound<'_, PyAny>, name: String) -> PyResult<Self> {
        let Some(tensor) = to_value(object)?.to_dense() else {
            let found = object.get_type().name()?;
            return Err(raise(
                ErrorKind::TypeMismatch,
                format!("expected a file, a dict of tensors, a module or one tensor, not {found}"),
            ));
        };
        Ok(Self { name, tensor: tensor.or_raise()? })
    }

    #[staticmethod]
    fn of_archive(archive: &Archive, name: Option<&str>, index: Option<&Bound<'_, PyAny>>) -> PyResult<Self> {
        let indices = index.map(to_indices).transpose()?.unwrap_or_default();
        let (name, tensor) = archive.look_up(|archive| archive.tensor_slice(name, &indices)).or_raise()?;
        Ok(Self { name, tensor })
    }

    fn slice(&self, index: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self { name: self.name.clone(), tensor: self.tensor.slice(&to_indices(index)?).or_raise()? })
    }

    fn stats<'py>(&self, py: Python<'py>) -> PyResult<Dict<'py>> {
        stats_dict(py, &detached(py, || self.tensor.stats())?)
    }

    fn diff<'py>(&self, py: Python<'py>, other: &Self, rtol: Option<f64>, atol: Option<f64>) -> PyResult<Dict<'py>> {
        diff_dict(py, &detached(py, || comparison(rtol, atol).diff_tensors(&self.tensor, &other.tensor))?)
    }

    fn plot_text(&self, py: Python<'_>, kind: &str, size: (usize, usize), is_terminal: bool) -> PyResult<String> {
        let plot =
            self.plot(kind, Some(size))?.colors(if is_terminal { PlotColors::from_env() } else { PlotColors::None });
        detached(py, || plot.to_text(&self.tensor))
    }

    fn plot_png<'py>(
        &self,
        py: Python<'py>,
        kind: &str,
        size: Option<(usize, usize)>,
    ) -> PyResult<Bound<'py, PyBytes>> {
        let plot = self.plot(kind, size)?;
        Ok(PyBytes::new(py, &detached(py, || plot.to_png(&self.tensor))?))
    }

    fn save_plot(&self, py: Python<'_>, kind: &str, size: Option<(usize, usize)>, path: PathBuf) -> PyResult<()> {
        let plot = self.plot(kind, size)?;
        detached(py, || plot.save(&self.tensor, path))
    }
}
