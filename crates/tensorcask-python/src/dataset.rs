//! WebDataset shards: streaming, random access and writing.

use std::{cell::Cell, fmt, io, path::PathBuf, sync::Arc};

use pyo3::{
    exceptions::PyException,
    intern,
    prelude::*,
    types::{PyBytes, PyDict, PyString},
};
use tensorcask::{
    Error, ErrorKind, Result, Value,
    dataset::{self, Batch, Sample, Share},
};

use crate::{
    archive::OpenOptions,
    errors::{OrRaise, raise},
    fork::Exclusive,
    from_python::to_value,
    streams::Stream,
    to_python::adopt,
    work::{detached, interrupt},
    write::{WriteOptions, shard_bytes},
};

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    // Interning takes a lock, which a fork must not find held.
    own_fields(module.py());
    module.add_class::<Shards>()?;
    module.add_class::<Samples>()?;
    module.add_class::<Dataset>()?;
    module.add_class::<ShardWriter>()
}

/// The fields that a sample has besides those of its members.
fn own_fields(py: Python<'_>) -> [&Bound<'_, PyString>; 2] {
    [intern!(py, "__key__"), intern!(py, "__url__")]
}

/// Turns an array into a tensor of another framework.
type Wrap = Option<Arc<Py<PyAny>>>;

thread_local! {
    /// Whether this thread's call makes a batch, for which the results of decoders must be values that can be stacked.
    static IS_STACKING: Cell<bool> = const { Cell::new(false) };
}

fn stacking<T>(is_stacking: bool, work: impl FnOnce() -> T) -> T {
    let outer = IS_STACKING.replace(is_stacking);
    let result = work();
    IS_STACKING.set(outer);
    result
}

/// What a user's decoder made, such as a PIL image. Values have no place for a Python object, so it travels through
/// the library as the cause of a `Value::Unreadable`, which a decoded sample never has otherwise.
#[derive(Debug)]
struct Decoded(Py<PyAny>);

impl fmt::Display for Decoded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a Python object")
    }
}

impl std::error::Error for Decoded {}

fn cause<T: std::error::Error + 'static>(error: &Error) -> Option<&T> {
    error.io_error()?.get_ref()?.downcast_ref()
}

/// Runs the decoder for the whole field, or else for its longest ending.
fn decode(decoders: &[(String, Py<PyAny>)], field: &str, bytes: &[u8]) -> Result<Option<Value>> {
    let fits = |ending: &str| field.strip_suffix(ending).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    let found = decoders.iter().filter(|(ending, _)| fits(ending)).max_by_key(|(ending, _)| ending.len());
    let Some((_, decoder)) = found else { return Ok(None) };
    let value = Python::attach(|py| {
        let object = decoder.bind(py).call1((PyBytes::new(py, bytes),))?;
        match IS_STACKING.get() {
            true => to_value(&object),
            false => Ok(Value::Unreadable(io::Error::other(Decoded(object.unbind())).into())),
        }
    });
    Ok(Some(value.map_err(io::Error::other::<PyErr>)?))
}

/// Warns of skipped damage. Ctrl-C is no damage.
fn report(error: &Error) {
    Python::attach(|py| match cause::<PyErr>(error) {
        Some(raised) if !raised.is_instance_of::<PyException>(py) => interrupt(raised.clone_ref(py)),
        _ => warn(&format!("skipped damage: {error}")),
    });
}

/// A warning may be set to raise.
fn warn(sentence: &str) {
    Python::attach(|py| py.import("tensorcask._errors")?.call_method1("_warn", ([sentence],)).map(drop))
        .unwrap_or_else(interrupt);
}

/// Notes the shard and the member on an exception that a decoder raised.
fn noted(error: Error) -> Error {
    if let (Some(raised), Some(member)) = (cause::<PyErr>(&error), error.tensor()) {
        let note = format!("in the member {member:?} of {}", error.file().unwrap_or("the stream"));
        // Without the note it is still the right exception.
        let _ = Python::attach(|py| raised.value(py).call_method1("add_note", (note,)).map(drop));
    }
    error
}

enum Item {
    Sample(Sample),
    Batch(Batch),
}

impl Item {
    fn into_dict<'py>(self, py: Python<'py>, wrap: &Wrap) -> PyResult<Bound<'py, PyDict>> {
        let (dict, wrap) = (PyDict::new(py), wrap.as_ref().map(|wrap| wrap.bind(py)));
        let add = |(field, value): (String, Value)| {
            if field == "__key__" || field == "__url__" {
                return Err(raise(ErrorKind::Corrupt, format!("duplicate field: a member is named {field}")));
            }
            match &value {
                Value::Unreadable(error) if let Some(Decoded(object)) = cause(error) => dict.set_item(field, object),
                _ => dict.set_item(field, adopt(py, &value, wrap)?),
            }
        };
        let [key, url] = own_fields(py);
        match self {
            Self::Sample(sample) => {
                dict.set_item(key, sample.key())?;
                dict.set_item(url, sample.shard())?;
                sample.into_fields().try_for_each(add)?;
            }
            Self::Batch(batch) => {
                dict.set_item(key, batch.keys())?;
                batch.into_fields().try_for_each(add)?;
            }
        }
        Ok(dict)
    }
}

#[derive(FromPyObject)]
enum Source {
    Patterns(Vec<PathBuf>),
    File(Py<PyAny>),
}

#[derive(FromPyObject)]
struct Reading {
    shuffle: usize,
    seed: u64,
    decode: bool,
    decoders: Vec<(String, Py<PyAny>)>,
    skip_damaged: bool,
    wrap: Option<Py<PyAny>>,
}

#[pyclass(frozen, module = "tensorcask._native")]
struct Shards(dataset::Shards, Wrap);

#[pymethods]
impl Shards {
    #[new]
    fn new(py: Python<'_>, source: Source, options: &OpenOptions, reading: Reading) -> PyResult<Self> {
        let Reading { shuffle, seed, decode: decodes, decoders, skip_damaged, wrap } = reading;
        let shards = match source {
            Source::Patterns(patterns) => detached(py, || dataset::Shards::new(patterns))?,
            Source::File(file) => dataset::Shards::from_reader(Stream(file)),
        };
        let shards = shards.options(options.0.clone()).shuffle(shuffle).seed(seed).decode(decodes);
        let shards = shards.decoder(move |field, bytes| decode(&decoders, field, bytes)).warnings(warn);
        Ok(Self(if skip_damaged { shards.skip_damaged(report) } else { shards }, wrap.map(Arc::new)))
    }

    fn counts(&self, py: Python<'_>) -> PyResult<Vec<u64>> {
        detached(py, || self.0.counts())
    }

    fn samples(&self, epoch: u64, batch_size: Option<usize>) -> Samples {
        Samples { samples: Exclusive::new(self.0.clone().epoch(epoch).samples()), batch_size, wrap: self.1.clone() }
    }

    /// `done` counts batches, or samples if there are none.
    #[pyo3(signature = (epoch, batch_size, *, counts, rank, worker, done))]
    fn share(
        this: &Bound<'_, Self>,
        epoch: u64,
        batch_size: Option<usize>,
        counts: Vec<u64>,
        rank: (u64, u64),
        worker: (u64, u64),
        done: u64,
    ) -> PyResult<Samples> {
        let Self(shards, wrap) = this.get();
        let share = Share::new().rank(rank.0, rank.1).worker(worker.0, worker.1).resume(done);
        let share = share.batch_size(batch_size.unwrap_or(1) as u64);
        let samples = detached(this.py(), || shards.clone().epoch(epoch).share(&counts, share))?;
        Ok(Samples { samples: Exclusive::new(samples), batch_size, wrap: wrap.clone() })
    }

    fn dataset(&self, py: Python<'_>) -> PyResult<Dataset> {
        Ok(Dataset(detached(py, || dataset::Dataset::new(self.0.clone()))?, self.1.clone()))
    }
}

/// An iterator over the samples or batches of one epoch.
#[pyclass(frozen, module = "tensorcask._native")]
struct Samples {
    samples: Exclusive<dataset::Samples>,
    batch_size: Option<usize>,
    wrap: Wrap,
}

#[pymethods]
impl Samples {
    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyDict>>> {
        let next = |samples: &mut dataset::Samples| match self.batch_size {
            Some(size) => Ok(stacking(true, || samples.next_batch(size))?.map(Item::Batch)),
            None => Ok(stacking(false, || samples.next()).transpose()?.map(Item::Sample)),
        };
        let item = self.samples.with(py, |samples| next(samples).map_err(noted))?;
        item.map(|item| item.into_dict(py, &self.wrap)).transpose()
    }

    /// How often damage has been skipped so far.
    #[getter]
    fn skipped(&self, py: Python<'_>) -> PyResult<u64> {
        self.samples.with(py, |samples| Ok(samples.skipped()))
    }
}

#[pyclass(frozen, module = "tensorcask._native")]
struct Dataset(dataset::Dataset, Wrap);

#[pymethods]
impl Dataset {
    fn __len__(&self) -> usize {
        self.0.len() as usize
    }

    fn sample<'py>(&self, py: Python<'py>, index: u64) -> PyResult<Bound<'py, PyDict>> {
        Item::Sample(detached(py, || stacking(false, || self.0.get(index)).map_err(noted))?).into_dict(py, &self.1)
    }

    fn batch<'py>(&self, py: Python<'py>, indices: Vec<u64>) -> PyResult<Bound<'py, PyDict>> {
        let stack = || Batch::stack(indices.iter().map(|&index| self.0.get(index)).collect::<Result<_>>()?);
        Item::Batch(detached(py, || stacking(true, stack).map_err(noted))?).into_dict(py, &self.1)
    }
}

#[pyclass(frozen, module = "tensorcask._native")]
struct ShardWriter(Exclusive<Option<dataset::ShardWriter>>);

impl ShardWriter {
    fn with(&self, py: Python<'_>, act: impl FnOnce(&mut dataset::ShardWriter) -> Result<()> + Send) -> PyResult<()> {
        let closed = || Error::new(ErrorKind::InvalidArgument, "the writer is closed");
        self.0.with(py, |writer| act(writer.as_mut().ok_or_else(closed)?))
    }
}

fn entries(dict: &Bound<'_, PyDict>) -> PyResult<Vec<(String, Value)>> {
    let value = to_value(dict)?;
    Ok(value.as_map().iter().flat_map(|map| map.iter()).map(|(key, value)| (key.to_string(), value.clone())).collect())
}

#[pymethods]
impl ShardWriter {
    #[new]
    fn new(
        pattern: PathBuf,
        options: &WriteOptions,
        max_samples: Option<u64>,
        max_shard_size: Option<&Bound<'_, PyAny>>,
        first_shard: Option<u64>,
        index: Option<PathBuf>,
    ) -> PyResult<Self> {
        type Writer = dataset::ShardWriter;
        let mut writer = Writer::new(pattern).or_raise()?.options(options.options.clone());
        writer = first_shard.into_iter().fold(writer, Writer::first_shard);
        writer = max_samples.into_iter().fold(writer, Writer::max_samples);
        writer = shard_bytes(max_shard_size)?.into_iter().fold(writer, Writer::max_shard_size);
        Ok(Self(Exclusive::new(Some(index.into_iter().fold(writer, Writer::index)))))
    }

    fn write(&self, key: &str, fields: &Bound<'_, PyDict>) -> PyResult<()> {
        let sample =
            entries(fields)?.into_iter().fold(Sample::new(key), |sample, (field, value)| sample.with(field, value));
        self.with(fields.py(), |writer| writer.write(&sample))
    }

    fn write_rows(&self, arrays: &Bound<'_, PyDict>) -> PyResult<()> {
        let array = |(name, value): (String, Value)| match value {
            Value::Tensor(tensor) => Ok((name, tensor)),
            _ => Err(raise(ErrorKind::TypeMismatch, format!("{name:?} must be an array"))),
        };
        let tensors: Vec<_> = entries(arrays)?.into_iter().map(array).collect::<PyResult<_>>()?;
        self.with(arrays.py(), |writer| writer.write_rows(&tensors))
    }

    /// Puts the last shard in place if `keep` is set, and returns all shards. Later calls give `None`.
    fn close(&self, py: Python<'_>, keep: bool) -> PyResult<Option<Vec<(String, u64)>>> {
        self.0.with(py, |writer| writer.take().filter(|_| keep).map(dataset::ShardWriter::finish).transpose())
    }
}
