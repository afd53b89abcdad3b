//! WebDataset shards: streaming, random access and writing.

use std::{cell::RefCell, io, path::PathBuf, sync::Arc};

use pyo3::{
    exceptions::PyException,
    intern,
    prelude::*,
    types::{PyBytes, PyDict, PyString},
};
use tensorcask::{
    Error, ErrorKind, Map, Result, Value,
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

/// What users' decoders have made for a sample, such as PIL images.
type Objects = Vec<Py<PyAny>>;

/// Values have no place for a Python object, so a map with this one key and its number stands in for it.
const OBJECT: &str = "__tensorcask_object__";

thread_local! {
    /// Those of this thread's call. `None` while it makes a batch, whose fields must be values that can be stacked.
    static OBJECTS: RefCell<Option<Objects>> = const { RefCell::new(None) };
}

/// Runs `work`, in which the decoders add their results to `objects`.
fn collecting<T>(objects: Option<Objects>, work: impl FnOnce() -> T) -> (T, Objects) {
    let outer = OBJECTS.replace(objects);
    let result = work();
    (result, OBJECTS.replace(outer).unwrap_or_default())
}

/// What a decoder or a file object has raised.
fn raised_in(error: &Error) -> Option<&PyErr> {
    error.io_error()?.get_ref()?.downcast_ref()
}

/// Runs the decoder for the whole field, or else for its longest ending.
fn decode(decoders: &[(String, Py<PyAny>)], field: &str, bytes: &[u8]) -> Result<Option<Value>> {
    let fits = |ending: &str| field.strip_suffix(ending).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    let found = decoders.iter().filter(|(ending, _)| fits(ending)).max_by_key(|(ending, _)| ending.len());
    let Some((_, decoder)) = found else { return Ok(None) };
    let value = Python::attach(|py| {
        let object = decoder.bind(py).call1((PyBytes::new(py, bytes),))?;
        let number = OBJECTS.with_borrow_mut(|objects| {
            let objects = objects.as_mut()?;
            objects.push(object.clone().unbind());
            Some(objects.len() as u64 - 1)
        });
        match number {
            Some(number) => Ok(Map::from_iter([(OBJECT, number)]).into()),
            None => to_value(&object),
        }
    });
    Ok(Some(value.map_err(io::Error::other::<PyErr>)?))
}

/// Warns of skipped damage. Ctrl-C is no damage.
fn report(error: &Error) {
    Python::attach(|py| match raised_in(error) {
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
    if let (Some(raised), Some(member)) = (raised_in(&error), error.tensor()) {
        let note = format!("in the member {member:?} of {}", error.file().unwrap_or("the stream"));
        // Without the note it is still the right exception.
        let _ = Python::attach(|py| raised.value(py).call_method1("add_note", (note,)).map(drop));
    }
    error
}

enum Item {
    Sample(Sample, Objects),
    Batch(Batch),
}

impl Item {
    fn sample(read: impl FnOnce() -> Result<Option<Sample>>) -> Result<Option<Self>> {
        let (sample, objects) = collecting(Some(Vec::new()), read);
        Ok(sample.map_err(noted)?.map(|sample| Self::Sample(sample, objects)))
    }

    fn batch(read: impl FnOnce() -> Result<Option<Batch>>) -> Result<Option<Self>> {
        Ok(collecting(None, read).0.map_err(noted)?.map(Self::Batch))
    }

    fn into_dict<'py>(self, py: Python<'py>, wrap: &Wrap) -> PyResult<Bound<'py, PyDict>> {
        let (dict, wrap) = (PyDict::new(py), wrap.as_ref().map(|wrap| wrap.bind(py)));
        let add = |(field, value): (String, Value), objects: &[Py<PyAny>]| {
            if field == "__key__" || field == "__url__" {
                return Err(raise(ErrorKind::Corrupt, format!("duplicate field: a member is named {field}")));
            }
            let number = value.as_map().and_then(|map| map.get(OBJECT)?.as_number()?.as_int::<usize>());
            match number.and_then(|number| objects.get(number)) {
                Some(object) => dict.set_item(field, object),
                None => dict.set_item(field, adopt(py, &value, wrap)?),
            }
        };
        let [key, url] = own_fields(py);
        match self {
            Self::Sample(sample, objects) => {
                dict.set_item(key, sample.key())?;
                dict.set_item(url, sample.shard())?;
                sample.into_fields().try_for_each(|field| add(field, &objects))?;
            }
            Self::Batch(batch) => {
                dict.set_item(key, batch.keys())?;
                batch.into_fields().try_for_each(|field| add(field, &[]))?;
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

    fn allows_random_access(&self, py: Python<'_>) -> bool {
        py.detach(|| self.0.allows_random_access())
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
            Some(size) => Item::batch(|| samples.next_batch(size)),
            None => Item::sample(|| samples.next().transpose()),
        };
        let item = self.samples.with(py, next)?;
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

    fn read_headers(&self, py: Python<'_>) -> PyResult<()> {
        detached(py, || self.0.read_headers())
    }

    fn sample<'py>(&self, py: Python<'py>, index: u64) -> PyResult<Bound<'py, PyDict>> {
        let (sample, objects) = detached(py, || {
            let (sample, objects) = collecting(Some(Vec::new()), || self.0.get(index));
            Ok((sample.map_err(noted)?, objects))
        })?;
        Item::Sample(sample, objects).into_dict(py, &self.1)
    }

    fn batch<'py>(&self, py: Python<'py>, indices: Vec<u64>) -> PyResult<Bound<'py, PyDict>> {
        let stack = || Batch::stack(indices.iter().map(|&index| self.0.get(index)).collect::<Result<_>>()?);
        Item::Batch(detached(py, || collecting(None, stack).0.map_err(noted))?).into_dict(py, &self.1)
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
