//! The steps of a conversion, with the user's functions among them.

use std::io;

use pyo3::prelude::*;
use tensorcask::{Conversion as Steps, DType, Error, ErrorKind, LazyTensor, Tensor};
use twox_hash::XxHash3_64;

use crate::{
    archive::Archive,
    dtypes,
    errors::{annotate, exception, raise},
    from_python::to_value,
    lazy::to_indices,
    to_python::adopt,
    work::detached,
};

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Conversion>()
}

#[pyclass(frozen, module = "tensorcask._native")]
pub(crate) struct Conversion(pub(crate) Steps);

/// Runs Python code for the library. [`exception`] gets back what it raises.
fn attached<T>(call: impl FnOnce(Python<'_>) -> PyResult<T>) -> tensorcask::Result<T> {
    Python::attach(call).map_err(|error| Error::from(io::Error::other(error)))
}

fn hash(tensor: &Tensor) -> tensorcask::Result<u64> {
    Ok(XxHash3_64::oneshot(tensor.as_bytes()?))
}

/// Reads `source`, and gives it to the user's function. A tensor that comes back unchanged goes on as it is stored, so
/// that it stays quantized or tied, and takes no room on the disk.
fn map_tensor(
    function: &Py<PyAny>,
    wrap: Option<&Py<PyAny>>,
    name: &str,
    source: &LazyTensor,
) -> tensorcask::Result<Option<LazyTensor>> {
    let loaded = match source.dtype() {
        dtype if dtypes::has_numpy_form(dtype) => source.load(),
        _ => source.cast(DType::Float32)?.load(),
    }?;
    let hash_before = hash(&loaded)?;
    let result = attached(|py| {
        let array = adopt(py, &loaded.clone().into(), wrap.map(|wrap| wrap.bind(py)));
        let result = function.bind(py).call1((name, array.map_err(|error| annotate(py, error, Some(name.into())))?))?;
        if result.is_none() {
            return Ok(None);
        }
        match to_value(&result).map_err(|error| annotate(py, error, Some(name.into())))?.as_tensor() {
            Some(tensor) => Ok(Some(tensor.clone())),
            None => {
                let found = result.get_type().name()?;
                let cause = format!("map must return a dense array of numbers or text, or None, not {found}");
                Err(annotate(py, raise(ErrorKind::TypeMismatch, cause), Some(name.into())))
            }
        }
    })?;
    let is_same_view = |view: Tensor| {
        (view.as_ptr(), view.dtype(), view.shape()) == (loaded.as_ptr(), loaded.dtype(), loaded.shape())
            && view.as_bytes().is_ok()
    };
    let is_unchanged =
        result.as_ref().and_then(|it| it.view().ok()).is_some_and(is_same_view) && hash(&loaded)? == hash_before;
    Ok(if is_unchanged { Some(source.clone()) } else { result })
}

#[pymethods]
impl Conversion {
    #[new]
    #[pyo3(signature = (
        *, only=Vec::new(), exclude=Vec::new(), dtypes=Vec::new(), lossy=false, root=None, slice=None,
        rename=Vec::new(), rename_with=None, remove_metadata=Vec::new(), strict=false, dense=false
    ))]
    #[allow(clippy::too_many_arguments, reason = "they are keywords")]
    fn new(
        only: Vec<String>,
        exclude: Vec<String>,
        dtypes: Vec<(Option<String>, Bound<'_, PyAny>)>,
        lossy: bool,
        root: Option<String>,
        slice: Option<&Bound<'_, PyAny>>,
        rename: Vec<(String, String)>,
        rename_with: Option<Py<PyAny>>,
        remove_metadata: Vec<String>,
        strict: bool,
        dense: bool,
    ) -> PyResult<Self> {
        let mut steps = root.into_iter().fold(Steps::new().strict(strict).dense(dense).lossy(lossy), Steps::root);
        steps = only.into_iter().fold(steps, Steps::only);
        steps = exclude.into_iter().fold(steps, Steps::exclude);
        steps = remove_metadata.into_iter().fold(steps, Steps::remove_metadata);
        steps =
            rename.into_iter().try_fold(steps, |steps, (regex, new)| steps.rename(&regex, &new)).map_err(exception)?;
        if let Some(function) = rename_with {
            steps = steps.rename_with(move |name| attached(|py| function.call1(py, (name,))?.extract(py)));
        }
        for (glob, dtype) in dtypes {
            let dtype = dtypes::from_argument(&dtype)?;
            steps = match glob {
                Some(glob) => steps.dtype_for(glob, dtype),
                None => steps.dtype(dtype),
            };
        }
        if let Some(slice) = slice {
            steps = steps.slice(&to_indices(slice)?);
        }
        Ok(Self(steps))
    }

    /// `wrap` turns an array into a tensor of another framework.
    fn with_map(&self, function: Py<PyAny>, wrap: Option<Py<PyAny>>) -> Self {
        Self(self.0.clone().map(move |name, tensor| map_tensor(&function, wrap.as_ref(), name, tensor)))
    }

    /// `report` gets a line for each change, and cannot fail.
    fn as_dry_run(&self, report: Py<PyAny>) -> Self {
        Self(self.0.clone().dry_run(move |change| Python::attach(|py| drop(report.call1(py, (change.to_string(),))))))
    }

    fn apply(&self, py: Python<'_>, input: &Archive) -> PyResult<Archive> {
        detached(py, || self.0.apply(std::slice::from_ref(&input.0))).map(Archive)
    }
}
