//! The native half of `save_async`.

use std::path::PathBuf;

use pyo3::prelude::*;
use tensorcask::{Archive, PythonTypes, Value};

use crate::{conversion::Conversion, work::detached, write::WriteOptions};

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(exit_with_failure, module)?)?;
    module.add_class::<Snapshot>()
}

/// A save that no longer depends on the caller's arrays.
#[pyclass(frozen, module = "tensorcask._native")]
pub(crate) struct Snapshot {
    pub(crate) options: WriteOptions,
    pub(crate) path: PathBuf,
    pub(crate) value: Value,
    pub(crate) types: PythonTypes,
}

fn tensor_bytes(value: &Value) -> u64 {
    match value {
        Value::List(items) => items.iter().map(tensor_bytes).fold(0, u64::saturating_add),
        Value::Map(map) => map.iter().map(|(_, item)| tensor_bytes(item)).fold(0, u64::saturating_add),
        _ => value.as_tensor().map_or(0, tensorcask::LazyTensor::byte_len),
    }
}

#[pymethods]
impl Snapshot {
    #[getter]
    fn options(&self) -> WriteOptions {
        WriteOptions { options: self.options.options.clone(), format: self.options.format }
    }

    #[getter]
    fn nbytes(&self) -> u64 {
        tensor_bytes(&self.value)
    }

    /// Returns the warnings of the casts.
    fn save(&self, py: Python<'_>, casts: Option<&Conversion>) -> PyResult<Vec<String>> {
        let (options, types) = (&self.options.options, self.types.clone());
        detached(py, || match casts {
            Some(casts) => {
                casts.0.save(&[Archive::from_value(self.value.clone()).with_python_types(types)], &self.path, options)
            }
            None => options.clone().python_types(types).save(&self.path, &self.value).map(|()| Vec::new()),
        })
    }
}

extern "C" fn exit_now() {
    std::process::exit(1);
}

/// Makes the process end with the status 1 once the interpreter has shut down, which an `atexit` function cannot do
/// without keeping the others from running. Returns `false` if Python has no room for another such hook.
#[pyfunction]
#[allow(unsafe_code)]
fn exit_with_failure(_attached: Python<'_>) -> bool {
    // SAFETY: this thread is attached, and the function uses nothing of Python's.
    unsafe { pyo3::ffi::Py_AtExit(Some(exit_now)) == 0 }
}
