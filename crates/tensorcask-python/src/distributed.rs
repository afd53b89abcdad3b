//! Saves that a cluster's workers write together.

use std::{ffi::OsString, path::PathBuf};

use pyo3::prelude::*;
use tensorcask::{Error, ErrorKind, FolderSave, SetSave, ShardTicket, TensorTicket};

use crate::{
    errors::{OrRaise, parse, raise},
    fork::Exclusive,
    from_python::to_value,
    work::{check_signals, detached},
    write::WriteOptions,
};

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(write_part, module)?)?;
    module.add_function(wrap_pyfunction!(write_shard, module)?)?;
    module.add_class::<DistributedSave>()
}

enum Save {
    Folder(FolderSave),
    Set(Box<SetSave>),
}

#[pyclass(frozen, module = "tensorcask._native")]
struct DistributedSave {
    save: Exclusive<Option<Save>>,
    /// One for each shard, or for each tensor that has blocks.
    #[pyo3(get)]
    tickets: Vec<String>,
    /// For each such tensor, the shape of the boxes that its parts are made of.
    #[pyo3(get)]
    units: Vec<Vec<usize>>,
}

#[pymethods]
impl DistributedSave {
    #[staticmethod]
    fn of_folder(
        options: &WriteOptions,
        path: PathBuf,
        outline: &Bound<'_, PyAny>,
        blocks: Vec<(String, Vec<usize>)>,
    ) -> PyResult<Self> {
        let (value, options) = options.for_object(outline, Some(&path))?;
        detached(outline.py(), || {
            let save = options.begin_folder(path, &value, blocks.iter().map(|(name, block)| (&**name, &**block)))?;
            let ticket = |(name, _): &(String, _)| save.ticket(name).map(|(it, unit)| (it.to_string(), unit.to_vec()));
            let (tickets, units) = blocks.iter().map(ticket).collect::<Result<_, Error>>()?;
            Ok(Self { save: Exclusive::new(Some(Save::Folder(save))), tickets, units })
        })
    }

    #[staticmethod]
    fn of_set(py: Python<'_>, options: &WriteOptions, path: PathBuf, count: usize) -> PyResult<Self> {
        let save = detached(py, || options.options.begin_set(path, count))?;
        let tickets = save.tickets().iter().map(ToString::to_string).collect();
        Ok(Self { save: Exclusive::new(Some(Save::Set(Box::new(save)))), tickets, units: Vec::new() })
    }

    /// Commits if `keep` is set, and else removes what has been written. Later calls do nothing.
    fn close(&self, py: Python<'_>, keep: bool) -> PyResult<()> {
        self.save.with(py, |save| match save.take().filter(|_| keep) {
            Some(Save::Folder(save)) => save.commit(),
            Some(Save::Set(save)) => save.commit(),
            None => Ok(()),
        })
    }
}

/// On one thread, since the cluster runs a task on each core.
#[pyfunction]
fn write_part(ticket: &str, origin: Vec<usize>, part: &Bound<'_, PyAny>) -> PyResult<()> {
    let (ticket, value): (TensorTicket, _) = (parse(ticket)?, to_value(part)?);
    let tensor = value.as_tensor().ok_or_else(|| raise(ErrorKind::TypeMismatch, "a block must be a dense array"))?;
    let options = tensorcask::WriteOptions::new().threads(1).progress(check_signals);
    detached(part.py(), || ticket.write(&origin, tensor, &options))
}

/// Calls `save` with the path of the shard.
#[pyfunction]
fn write_shard(py: Python<'_>, ticket: &str, save: Py<PyAny>) -> PyResult<Py<PyAny>> {
    let ticket: ShardTicket = parse(ticket)?;
    let call = |path: &std::path::Path| Ok(Python::attach(|py| save.call1(py, (OsString::from(path),))));
    py.detach(|| ticket.write::<_, Error>(call)).or_raise()?
}
