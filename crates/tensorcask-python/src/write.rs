//! Saving, appending and converting.

use std::{
    collections::HashMap,
    io::{self, BufReader, Write},
    path::{Path, PathBuf},
};

use pyo3::{
    prelude::*,
    types::{PyBytes, PyDict},
};
use tensorcask::{Chunks, DimNames, Error, ErrorKind, Format, PythonTypes, Value};

use crate::{
    archive::{Archive, OpenOptions, parse_size, to_limits},
    conversion::Conversion,
    errors::parse,
    fork::Exclusive,
    from_python::{Attributes, to_saved, to_value},
    snapshot::Snapshot,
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
pub(crate) struct WriteOptions {
    pub(crate) options: tensorcask::WriteOptions,
    pub(crate) format: Option<Format>,
}

/// The attributes that go into a file of `format`, each as a name, a key and a value. It warns of the others.
fn kept(py: Python<'_>, all: Vec<Attributes>, format: Option<Format>) -> PyResult<Vec<(String, String, Value)>> {
    let without_place = format.filter(|format| !format.has_attributes());
    let (lost, kept): (Vec<_>, Vec<_>) = all.into_iter().partition(|it| it.is_optional && without_place.is_some());
    if let (Some(first), Some(format)) = (lost.first(), without_place) {
        let which = if first.name.is_empty() { "the tensor".into() } else { format!("{:?}", first.name) };
        let others = if lost.len() > 1 { format!(" and {} more", lost.len() - 1) } else { String::new() };
        let warning = format!("left out: {format} has no place for the attributes of {which}{others}");
        py.import("tensorcask._errors")?.call_method1("_warn", ([warning],))?;
    }
    let mut entries = Vec::new();
    for Attributes { name, entries: own, .. } in kept {
        entries.extend(own.iter().map(|(key, value)| (name.clone(), key.to_string(), value.clone())));
    }
    Ok(entries)
}

impl WriteOptions {
    fn format_for(&self, path: Option<&Path>) -> Option<Format> {
        self.format.or_else(|| Format::from_path(path?))
    }

    /// The tree for `object`, and options that have what it brings along. The caller's own attributes come first.
    pub(crate) fn for_object(
        &self,
        object: &Bound<'_, PyAny>,
        path: Option<&Path>,
    ) -> PyResult<(Value, tensorcask::WriteOptions)> {
        let (value, types, options) = self.parts_for(object, path)?;
        Ok((value, options.python_types(types)))
    }

    fn parts_for(
        &self,
        object: &Bound<'_, PyAny>,
        path: Option<&Path>,
    ) -> PyResult<(Value, PythonTypes, tensorcask::WriteOptions)> {
        let saved = to_saved(object, self.format_for(path))?;
        let mut options = self.options.clone();
        for (name, key, value) in kept(object.py(), saved.attributes, self.format_for(path))? {
            options = options.default_attribute(&name, &key, value);
        }
        Ok((saved.value, saved.types, options))
    }
}

#[pymethods]
impl WriteOptions {
    #[new]
    #[pyo3(signature = (
        *, format, compression, chunks, dim_names, byte_order, metadata, attributes, max_shard_size, sync, direct, threads
    ))]
    #[allow(clippy::too_many_arguments, reason = "they are keywords in Python")]
    fn new(
        format: Option<&str>,
        compression: Option<&str>,
        chunks: Vec<(Option<String>, Option<Vec<usize>>)>,
        dim_names: Vec<(Option<String>, Option<Vec<String>>)>,
        byte_order: Option<&str>,
        metadata: &Bound<'_, PyDict>,
        attributes: Vec<(String, Bound<'_, PyDict>)>,
        max_shard_size: Option<&Bound<'_, PyAny>>,
        sync: Option<bool>,
        direct: bool,
        threads: Option<usize>,
    ) -> PyResult<Self> {
        type Options = tensorcask::WriteOptions;
        let mut options = Options::new().direct(direct).threads(threads.unwrap_or(0)).progress(check_signals);
        let format = format.map(parse).transpose()?;
        options = format.into_iter().fold(options, Options::format);
        options = compression.map(parse).transpose()?.into_iter().fold(options, Options::compression);
        for (glob, shape) in chunks {
            let rule = shape.map_or_else(Chunks::none, |shape| Chunks::from(&shape[..]));
            options = options.chunks(glob.into_iter().fold(rule, Chunks::named));
        }
        for (glob, names) in dim_names {
            let rule = names.map_or_else(DimNames::none, DimNames::from);
            options = options.dim_names(glob.into_iter().fold(rule, DimNames::named));
        }
        options = byte_order.map(parse).transpose()?.into_iter().fold(options, Options::byte_order);
        options = shard_bytes(max_shard_size)?.into_iter().fold(options, Options::max_shard_size);
        options = sync.into_iter().fold(options, Options::sync);
        if let Value::Map(entries) = to_value(metadata)? {
            options =
                entries.iter().fold(options, |options, (key, value)| options.metadata(key.clone(), value.clone()));
        }
        for (name, entries) in attributes {
            for (key, value) in entries {
                options = options.attribute(&name, key.extract()?, to_value(&value)?);
            }
        }
        Ok(Self { options, format })
    }

    /// The name of the format that `path` is written in, and whether that has attributes.
    #[pyo3(name = "format_for")]
    fn describe_format(&self, path: PathBuf) -> Option<(String, bool)> {
        self.format_for(Some(&path)).map(|format| (format.to_string(), format.has_attributes()))
    }

    fn writes_folder(&self, path: PathBuf) -> bool {
        self.format_for(Some(&path)).is_some_and(Format::is_folder)
    }

    /// A copy with the options that only an append has.
    fn appending(
        &self,
        replace: Vec<String>,
        limits: HashMap<String, Bound<'_, PyAny>>,
        stack: bool,
    ) -> PyResult<Self> {
        let options = self.options.clone().limits(to_limits(limits)?).stack(stack);
        Ok(Self { options: replace.into_iter().fold(options, tensorcask::WriteOptions::replace), format: self.format })
    }

    fn save(&self, target: Target, object: &Bound<'_, PyAny>) -> PyResult<()> {
        let path = if let Target::Path(path) = &target { Some(path.as_path()) } else { None };
        let (value, options) = self.for_object(object, path)?;
        detached(object.py(), || match target {
            Target::Path(path) => options.save(path, &value),
            Target::File(file) => options.write(Stream(file), &value),
        })
    }

    fn dumps<'py>(&self, object: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyBytes>> {
        let (value, options) = self.for_object(object, None)?;
        Ok(PyBytes::new(object.py(), &detached(object.py(), || options.to_bytes(&value))?))
    }

    fn append(&self, path: PathBuf, object: &Bound<'_, PyAny>) -> PyResult<()> {
        let (value, options) = self.for_object(object, Some(&path))?;
        detached(object.py(), || options.append(path, &value))
    }

    fn truncate(&self, py: Python<'_>, path: PathBuf, steps: usize) -> PyResult<()> {
        detached(py, || self.options.truncate(path, steps))
    }

    /// Returns a sentence for each thing that was left out.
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
                Target::Path(path) if append => conversion.0.append(&inputs, path, &self.options),
                Target::Path(path) => conversion.0.save(&inputs, path, &self.options),
                Target::File(file) => conversion.0.write(&inputs, Stream(file), &self.options),
            }
        })
    }

    /// As `save` or `append`, by way of a conversion. Returns its warnings.
    fn put_converted(
        &self,
        conversion: &Conversion,
        target: Target,
        object: &Bound<'_, PyAny>,
        append: bool,
    ) -> PyResult<Vec<String>> {
        let path = if let Target::Path(path) = &target { Some(path.as_path()) } else { None };
        let (value, types, options) = self.parts_for(object, path)?;
        let input = Py::new(object.py(), Archive(tensorcask::Archive::from_value(value).with_python_types(types)))?;
        Self { options, format: self.format }.convert(object.py(), conversion, vec![input], target, append)
    }

    fn is_model_folder(&self, source: PathBuf, target: PathBuf) -> bool {
        self.options.is_model_folder(Some(&source), &target)
    }

    /// As `convert`, for a model's folder.
    fn convert_model(
        &self,
        py: Python<'_>,
        conversion: &Conversion,
        source: PathBuf,
        folder: PathBuf,
        reading: &OpenOptions,
    ) -> PyResult<Vec<String>> {
        detached(py, || conversion.0.save_model(source, folder, &reading.0, &self.options))
    }

    /// Copies what `save` would read of `object` and of these options.
    fn snapshot(&self, path: PathBuf, object: &Bound<'_, PyAny>) -> PyResult<Snapshot> {
        let (value, types, options) = self.parts_for(object, Some(&path))?;
        let (options, value) = detached(object.py(), || options.snapshot(&value))?;
        Ok(Snapshot { options: Self { options, format: self.format }, path, value, types })
    }

    fn create(&self, py: Python<'_>, path: PathBuf, append: bool) -> PyResult<Writer> {
        let format = self.format_for(Some(&path));
        let writer = detached(py, || if append { self.options.appender(path) } else { self.options.create(path) })?;
        Ok(Writer { writer: Exclusive::new(Some(writer)), format })
    }
}

#[pyclass(frozen, module = "tensorcask._native")]
struct Writer {
    writer: Exclusive<Option<tensorcask::Writer>>,
    format: Option<Format>,
}

impl Writer {
    fn with(
        &self,
        py: Python<'_>,
        act: impl FnOnce(&mut Option<tensorcask::Writer>) -> Option<tensorcask::Result<()>> + Send,
    ) -> PyResult<()> {
        let closed = || Err(Error::new(ErrorKind::InvalidArgument, "the writer is closed"));
        self.writer.with(py, |writer| act(writer).unwrap_or_else(closed))
    }
}

#[pymethods]
impl Writer {
    fn add(&self, name: &str, object: &Bound<'_, PyAny>) -> PyResult<()> {
        // Within a dict, so that the attributes of a tensor have a place beside it.
        let entry = PyDict::new(object.py());
        entry.set_item(name, object)?;
        let saved = to_saved(&entry, self.format)?;
        let attributes = kept(object.py(), saved.attributes, self.format)?;
        self.with(object.py(), |writer| {
            let writer = writer.as_mut()?;
            let mut entries = saved.value.as_map()?.iter();
            Some(entries.try_for_each(|(key, value)| writer.add(&key.to_string(), value.clone())).map(|()| {
                writer.add_python_types(&saved.types);
                attributes.into_iter().for_each(|(name, key, value)| writer.add_attribute(&name, &key, value));
            }))
        })
    }

    /// `rows` holds arrays, or dicts of them.
    fn append(&self, rows: &Bound<'_, PyDict>) -> PyResult<()> {
        let saved = to_saved(rows, self.format)?;
        let mut types = PythonTypes::new();
        types.set_torch(saved.types.is_torch());
        self.with(rows.py(), |writer| {
            let writer = writer.as_mut()?;
            Some(writer.append_all(saved.value.as_map()?.clone()).map(|()| writer.add_python_types(&types)))
        })
    }

    fn commit(&self, py: Python<'_>) -> PyResult<()> {
        self.with(py, |writer| Some(writer.as_mut()?.commit()))
    }

    /// Writes the file if `keep` is set. Later calls do nothing.
    fn close(&self, py: Python<'_>, keep: bool) -> PyResult<()> {
        self.with(py, |writer| Some(writer.take().filter(|_| keep).map_or(Ok(()), tensorcask::Writer::finish)))
    }
}
