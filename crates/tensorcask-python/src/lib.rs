//! `tensorcask._native`, the native half of the Python package in `python/tensorcask`.
//!
//! Trees are walked and arrays made here; arguments and other libraries' types are handled in Python. A topic is one
//! file on each side, with one line in `native`.

mod archive;
mod arrays;
mod arrow;
mod caller;
mod command;
mod conversion;
mod dataset;
mod devices;
mod distributed;
mod dlpack;
mod dtypes;
mod errors;
mod fill;
mod fork;
mod from_python;
mod inspect;
mod labelled;
mod lazy;
mod rows;
mod sliceable;
mod snapshot;
mod sparse;
mod streams;
mod to_python;
mod work;
mod write;

use pyo3::prelude::*;

#[pymodule(name = "_native")]
fn native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    archive::register(module)?;
    arrow::register(module)?;
    command::register(module)?;
    conversion::register(module)?;
    dataset::register(module)?;
    rows::register(module)?;
    dlpack::register(module)?;
    fill::register(module)?;
    devices::register(module)?;
    fork::register(module)?;
    labelled::register(module)?;
    lazy::register(module)?;
    inspect::register(module)?;
    snapshot::register(module)?;
    sparse::register(module)?;
    distributed::register(module)?;
    write::register(module)?;
    Ok(())
}
