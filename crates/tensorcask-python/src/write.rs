//! Saving, appending and converting.

use std::{
    collections::HashMap,
    io::{self, BufReader, Write},
    path::PathBuf,
    sync::{Mutex, PoisonError},
};

use pyo3::{
    prelude::*,
    types::{PyBytes, PyDict},
};
use tensorcask::{Error, ErrorKind, Format, PythonTypes, Value};

use crate::{
    archive::{Archive, Conversion, parse_size, to_limits},
    errors::{parse, raise},
    from_python::{to_typed_value, to_value},
    streams::Stream,
    work::{check_signals, detached},
};

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(format_of_path, module)?)?;
    module.add_function(wrap_pyfunction!(absolute_path, module)?)?;
    module.add_function(wrap_pyfunction!(display_name, module)?)?;
    module.add_function(wrap_pyfunction!(copy_stream, module)?)?;
    module.add_class::<WriteOptions>()?;
    module.add_class::<Writer>()
}

#[pyfunction]
fn format_of_path(path: PathBuf) -> Option<String> {
    Format::from_path(path).map(|format| format.to_string())
}

#[pyfunction]
fn absolute_path(path: PathBuf) -> std::ffi::OsString {
    tensorcask::absolute_path(path).into()
}

#[pyfunction]
fn display_name(path: PathBuf) -> String {
    tensorcask::display_name(path)
}

/// Unlike `shutil.copyfileobj`, this goes on after a write that took only a part.
#[pyfunction]
fn copy_stream(py: Python<'_>, source: Py<PyAny>, target: Py<PyAny>) -> PyResult<()> {
    let (mut source, mut target) = (BufReader::with_capacity(1 << 20, Stream(source)), Stream(target));
    detached(py, || Ok(io::copy(&mut source, &mut target).and_then(|_| target.flush())?))
}

/// A `max_shard_size=` argument.
pub(crate) fn shard_bytes(size: Option<&Bound<'_, PyAny>>) -> PyResult<Option<u64>> {
    size.map(|size| parse_size("max_shard_size", size)).transpose()
}

#[derive(FromPyObject)]
enum Target {
    Path(PathBuf),
    File(Py<PyAny>),
}

#[pyclass(frozen, module = "tensorcask._native")]
pub(crate) struct WriteOptions(pub(crate) tensorcask::WriteOptions);

impl WriteOptions {
    fn with_types_of(&self, object: &Bound<'_, PyAny>) -> PyResult<(Value, tensorcask::WriteOptions)> {
        let (value, types) = to_typed_value(object)?;
        Ok((value, self.0.clone().python_types(types)))
    }
}

#[pymethods]
impl WriteOptions {
    #[new]
    #[pyo3(signature = (*, format, compression, byte_order, metadata, max_shard_size, sync, direct, threads))]
    #[allow(clippy::too_many_arguments, reason = "they are keywords in Python")]
    fn new(
        format: Option<&str>,
        compression: Option<&str>,
        byte_order: Option<&str>,
        metadata: &Bound<'_, PyDict>,
        max_shard_size: Option<&Bound<'_, PyAny>>,
        sync: Option<bool>,
        direct: bool,
        threads: Option<usize>,
    ) -> PyResult<Self> {
        type Options = tensorcask::WriteOptions;
        let mut options = Options::new().direct(direct).threads(threads.unwrap_or(0)).progress(check_signals);
        options = format.map(parse).transpose()?.into_iter().fold(options, Options::format);
        options = compression.map(parse).transpose()?.into_iter().fold(options, Options::compression);
        options = byte_order.map(parse).transpose()?.into_iter().fold(options, Options::byte_order);
        options = shard_bytes(max_shard_size)?.into_iter().fold(options, Options::max_shard_size);
        options = sync.into_iter().fold(options, Options::sync);
        if let Value::Map(entries) = to_value(metadata)? {
            options =
                entries.iter().fold(options, |options, (key, value)| options.metadata(key.clone(), value.clone()));
        }
        Ok(Self(options))
    }

    /// A copy with the options that only an append has.
    fn appending(&self, replace: Vec<String>, limits: HashMap<String, Bound<'_, PyAny>>) -> PyResult<Self> {
        let options = self.0.clone().limits(to_limits(limits)?);
        Ok(Self(replace.into_iter().fold(options, tensorcask::WriteOptions::replace)))
    }

    fn save(&self, target: Target, object: &Bound<'_, PyAny>) -> PyResult<()> {
        let (value, options) = self.with_types_of(object)?;
        detached(object.py(), || match target {
            Target::Path(path) => options.save(path, &value),
            Target::File(file) => options.write(Stream(file), &value),
        })
    }

    fn dumps<'py>(&self, object: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyBytes>> {
        let (value, options) = self.with_types_of(object)?;
        Ok(PyBytes::new(object.py(), &detached(object.py(), || options.to_bytes(&value))?))
    }

    fn append(&self, path: PathBuf, object: &Bound<'_, PyAny>) -> PyResult<()> {
        let (value, options) = self.with_types_of(object)?;
        detached(object.py(), || options.append(path, &value))
    }

    /// Gives a sentence for each thing that was left out.
    fn convert(
        &self,
        py: Python<'_>,
        conversion: &Conversion,
        inputs: Vec<Py<Archive>>,
        target: Target,
        append: bool,
    ) -> PyResult<Vec<String>> {
        detached(py, || {
            let inputs: Vec<_> = inputs.iter().map(|input| input.get().0.clone()).collect();
            match target {
                Target::Path(path) if append => conversion.0.append(&inputs, path, &self.0),
                Target::Path(path) => conversion.0.save(&inputs, path, &self.0),
                Target::File(file) => conversion.0.write(&inputs, Stream(file), &self.0),
            }
        })
    }

    fn save_index(&self, py: Python<'_>, path: PathBuf, files: Vec<String>) -> PyResult<()> {
        detached(py, || self.0.save_index(path, &files))
    }

    fn discard_shards(&self, py: Python<'_>, path: PathBuf, files: Vec<String>) {
        py.detach(|| self.0.discard_shards(path, &files));
    }

    fn create(&self, py: Python<'_>, path: PathBuf) -> PyResult<Writer> {
        detached(py, || self.0.create(path)).map(|writer| Writer(Mutex::new(Some(writer))))
    }
}

/// Locked only without the GIL, so that threads which share it wait for each other.
#[pyclass(frozen, module = "tensorcask._native")]
struct Writer(Mutex<Option<tensorcask::Writer>>);

impl Writer {
    fn with(
        &self,
        py: Python<'_>,
        act: impl FnOnce(&mut Option<tensorcask::Writer>) -> Option<tensorcask::Result<()>> + Send,
    ) -> PyResult<()> {
        detached(py, || {
            let result = act(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner));
            result.unwrap_or_else(|| Err(Error::new(ErrorKind::InvalidArgument, "the writer is closed")))
        })
    }
}

#[pymethods]
impl Writer {
    fn add(&self, name: &str, object: &Bound<'_, PyAny>) -> PyResult<()> {
        // Within a dict, so that the attributes of a tensor have a place beside it.
        let entry = PyDict::new(object.py());
        entry.set_item(name, object)?;
        let (entries, types) = to_typed_value(&entry)?;
        self.with(object.py(), |writer| {
            let writer = writer.as_mut()?;
            let added =
                entries.as_map()?.iter().try_for_each(|(key, value)| writer.add(&key.to_string(), value.clone()));
            Some(added.map(|()| writer.add_python_types(&types)))
        })
    }

    fn append(&self, name: &str, rows: &Bound<'_, PyAny>) -> PyResult<()> {
        let (Value::Tensor(tensor), of_rows) = to_typed_value(rows)? else {
            return Err(raise(ErrorKind::TypeMismatch, format!("the rows of {name:?} must be an array")));
        };
        let mut types = PythonTypes::new();
        types.set_torch(of_rows.is_torch());
        self.with(rows.py(), |writer| {
            let writer = writer.as_mut()?;
            writer.add_python_types(&types);
            Some(writer.append(name, tensor.clone()))
        })
    }

    /// Writes the file if `keep` is set. Later calls do nothing.
    fn close(&self, py: Python<'_>, keep: bool) -> PyResult<()> {
        self.with(py, |writer| Some(writer.take().filter(|_| keep).map_or(Ok(()), tensorcask::Writer::finish)))
    }
}
