//! Opening files, and looking into them.

use std::{collections::HashMap, path::PathBuf};

use pyo3::prelude::*;
use tensorcask::{ErrorKind, Limits, PythonTypes, Value};

use crate::{
    arrays::lend_buffer,
    dtypes,
    errors::{OrRaise, exception, parse, raise},
    from_python::to_typed_value,
    streams::{RandomAccess, Stream},
    to_python::{Delivery, load, load_keeping_arrays, outline},
    work::{check_signals, detached},
};

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(parse_size, module)?)?;
    module.add_class::<OpenOptions>()?;
    module.add_class::<Archive>()
}

#[pyclass(frozen, module = "tensorcask._native")]
pub(crate) struct OpenOptions(pub(crate) tensorcask::OpenOptions);

/// The argument called `name`, which is a number or text such as "2GB".
#[pyfunction]
pub(crate) fn parse_size(name: &str, size: &Bound<'_, PyAny>) -> PyResult<u64> {
    tensorcask::parse_size(size.str()?.to_str()?).map_err(|error| raise(error.kind(), format!("{name}: {error}")))
}

pub(crate) fn to_limits(values: HashMap<String, Bound<'_, PyAny>>) -> PyResult<Limits> {
    values
        .iter()
        .try_fold(Limits::new(), |limits, (name, value)| limits.named(name, parse_size(name, value)?).or_raise())
}

#[allow(unsafe_code)]
fn mapped(options: tensorcask::OpenOptions) -> tensorcask::OpenOptions {
    // SAFETY: `mmap=True` is the user's promise that nothing changes the file in place, as its documentation says.
    unsafe { options.mmap() }
}

#[pymethods]
impl OpenOptions {
    #[new]
    #[pyo3(signature = (*, format=None, mmap=false, verify=true, threads=None, void_as=None, limits=None))]
    fn new(
        format: Option<&str>,
        mmap: bool,
        verify: bool,
        threads: Option<usize>,
        void_as: Option<&Bound<'_, PyAny>>,
        limits: Option<HashMap<String, Bound<'_, PyAny>>>,
    ) -> PyResult<Self> {
        let mut options = tensorcask::OpenOptions::new().verify(verify).threads(threads.unwrap_or(0));
        options = options.progress(check_signals).limits(to_limits(limits.unwrap_or_default())?);
        if let Some(format) = format {
            options = options.format(parse(format)?);
        }
        if let Some(dtype) = void_as {
            options = options.void_as(dtypes::from_argument(dtype)?);
        }
        Ok(Self(if mmap { mapped(options) } else { options }))
    }

    fn open_path(&self, py: Python<'_>, path: PathBuf) -> PyResult<Archive> {
        detached(py, || self.0.open(path)).map(Archive)
    }

    fn open_bytes(&self, data: &Bound<'_, PyAny>) -> PyResult<Archive> {
        let bytes = lend_buffer(data)?;
        detached(data.py(), || self.0.open_bytes(bytes)).map(Archive)
    }

    fn open_source(&self, py: Python<'_>, source: RandomAccess) -> PyResult<Archive> {
        detached(py, || self.0.open_source(source)).map(Archive)
    }

    fn open_stream(&self, py: Python<'_>, file: Py<PyAny>) -> PyResult<Archive> {
        let mut stream = Stream(file);
        detached(py, || self.0.open_reader(&mut stream)).map(Archive)
    }
}

#[pyclass(frozen, module = "tensorcask._native")]
pub(crate) struct Archive(pub(crate) tensorcask::Archive);

/// Copies the descriptions of `value`, which lies at `path` below `base`, and of all within it. Going through all of
/// `types` instead would make a loop over the groups of a file quadratic.
fn copy_types(value: &Value, types: &PythonTypes, base: &str, path: &str, copy: &mut PythonTypes) {
    if let Some(description) = types.get(&format!("{base}{path}")) {
        copy.insert(path, description.clone());
    }
    for (key, child) in value.as_map().into_iter().flat_map(tensorcask::Map::iter) {
        copy_types(child, types, base, &format!("{path}/{key}"), copy);
    }
    for (at, child) in value.as_list().unwrap_or_default().iter().enumerate() {
        copy_types(child, types, base, &format!("{path}/{at}"), copy);
    }
}

impl Archive {
    /// Runs a look-up without the GIL, since it may have to fetch a part of the index.
    pub(crate) fn look_up<'a, T: Send>(&'a self, find: impl FnOnce(&'a tensorcask::Archive) -> T + Send) -> T {
        Python::attach(|py| py.detach(|| find(&self.0)))
    }

    fn types_of(&self, name: Option<&str>) -> PyResult<PythonTypes> {
        let types = self.0.python_types();
        let Some(name) = name.filter(|_| types.iter().next().is_some()) else { return Ok(types.clone()) };
        let (value, path) = (self.value(Some(name))?, format!("/{name}"));
        if std::ptr::eq(value, self.value(None)?) {
            return Ok(types.clone());
        }
        let mut own = PythonTypes::new();
        own.set_torch(types.is_torch());
        copy_types(value, types, &path, "", &mut own);
        Ok(own)
    }

    /// The value called `name`, or the root.
    pub(crate) fn value(&self, name: Option<&str>) -> PyResult<&Value> {
        let Some(name) = name else { return Ok(self.look_up(|archive| archive.root())) };
        // The library's message suggests other names.
        let found = self.look_up(|archive| archive.get(name).ok_or_else(|| archive.tensor(name)));
        found.map_err(|missing| missing.map_or_else(exception, |_| raise(ErrorKind::NoSuchTensor, name)))
    }
}

#[pymethods]
impl Archive {
    /// A tree of Python objects, whose memory it shares.
    #[staticmethod]
    fn of_object(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self(tensorcask::Archive::from_value(to_typed_value(object)?.0)))
    }

    #[getter]
    fn format(&self) -> String {
        self.0.format().to_string()
    }

    #[getter]
    fn fingerprint(&self) -> Option<&str> {
        self.0.fingerprint()
    }

    #[getter]
    fn warnings(&self) -> Vec<String> {
        self.0.warnings().into()
    }

    #[getter]
    fn has_checksums(&self) -> bool {
        self.look_up(|archive| archive.has_checksums())
    }

    fn metadata<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        load(py, &self.0.metadata().clone().into(), &Delivery::default())
    }

    fn attributes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        load(py, &self.look_up(|archive| archive.attributes()).clone().into(), &Delivery::default())
    }

    fn attributes_of<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
        load(
            py,
            &self.look_up(|archive| archive.attributes_of(name)).cloned().unwrap_or_default().into(),
            &Delivery::default(),
        )
    }

    fn names(&self) -> PyResult<Vec<String>> {
        Ok(self.look_up(|archive| archive.entries()).or_raise()?.into_iter().map(|(name, _)| name).collect())
    }

    fn names_under(&self, prefix: &str) -> PyResult<Vec<&str>> {
        self.look_up(|archive| archive.names_under(prefix)).or_raise()
    }

    fn ties(&self) -> PyResult<Vec<(String, String)>> {
        self.look_up(|archive| archive.ties()).or_raise()
    }

    fn contains(&self, name: &str) -> bool {
        self.look_up(|archive| archive.get(name).is_some())
    }

    fn outline<'py>(&self, py: Python<'py>, name: Option<&str>) -> PyResult<Bound<'py, PyAny>> {
        outline(py, self.value(name)?)
    }

    fn load<'py>(&self, py: Python<'py>, name: Option<&str>, delivery: Delivery<'py>) -> PyResult<Bound<'py, PyAny>> {
        let (value, types) = (self.value(name)?, self.types_of(name)?);
        let is_array = |description: &tensorcask::Map| {
            matches!(description.get("type").and_then(Value::as_str), Some("numpy" | "numpy.ndarray" | "complex"))
        };
        let at_path = |path: &str| path.strip_prefix('/').map_or(Some(value), |name| value.get(name));
        let arrays = types.iter().filter(|(_, it)| is_array(it)).filter_map(|(path, _)| at_path(path)?.as_tensor());
        load_keeping_arrays(py, value, &delivery, arrays)
    }

    /// The descriptions of the value called `name`, or of the root, and of all within it, by their paths from there.
    fn python_types<'py>(&self, py: Python<'py>, name: Option<&str>) -> PyResult<Bound<'py, PyAny>> {
        outline(py, &self.types_of(name)?.as_map().clone().into())
    }

    fn tied_names(&self) -> Vec<(&str, &str)> {
        self.look_up(|archive| archive.tied_names())
    }

    fn verify(&self, py: Python<'_>) -> PyResult<()> {
        detached(py, || self.0.verify())
    }
}
