//! The library's errors as Python exceptions, which `_errors.py` defines.

use std::{fmt::Display, io, str::FromStr};

use pyo3::{
    exceptions::{PyTypeError, PyValueError},
    prelude::*,
};
use tensorcask::{Error, ErrorKind};

/// The exception for `error`. One that Python code raised on the way comes back as it was.
pub(crate) fn exception(error: Error) -> PyErr {
    Python::attach(|py| {
        let io = error.io_error();
        if let Some(original) = io.and_then(io::Error::get_ref).and_then(|inner| inner.downcast_ref::<PyErr>()) {
            return original.clone_ref(py);
        }
        let (kind, code) = (format!("{:?}", error.kind()), io.and_then(io::Error::raw_os_error));
        let arguments = (kind, error.to_string(), code, error.file(), error.tensor());
        match py.import("tensorcask._errors").and_then(|errors| errors.call_method1("_from_native", arguments)) {
            Ok(exception) => PyErr::from_value(exception),
            Err(failure) => failure,
        }
    })
}

/// An exception of the front end's own.
pub(crate) fn raise(kind: ErrorKind, cause: impl Into<String>) -> PyErr {
    exception(Error::new(kind, cause))
}

/// `cause` behind the name of an entry, as the library's errors have it.
pub(crate) fn about(name: Option<String>, cause: impl Display) -> String {
    name.map_or_else(|| cause.to_string(), |name| format!("{name:?}: {cause}"))
}

/// Makes an exception that is about what an entry holds one of ours, with the name of the entry.
pub(crate) fn annotate(py: Python<'_>, error: PyErr, name: Option<String>) -> PyErr {
    let cause = error.value(py);
    let is_ours = || py.import("tensorcask._errors").and_then(|errors| cause.is_instance(&errors.getattr("Error")?));
    if is_ours().unwrap_or(false) {
        let named = cause.setattr("args", (about(name.clone(), cause),)).and_then(|()| cause.setattr("tensor", name));
        named.err().unwrap_or(error)
    } else if error.is_instance_of::<PyTypeError>(py) {
        raise(ErrorKind::TypeMismatch, about(name, cause))
    } else if error.is_instance_of::<PyValueError>(py) {
        raise(ErrorKind::InvalidArgument, about(name, cause))
    } else {
        error
    }
}

/// Turns the library's results into Python's.
pub(crate) trait OrRaise<T> {
    fn or_raise(self) -> PyResult<T>;
}

impl<T> OrRaise<T> for tensorcask::Result<T> {
    fn or_raise(self) -> PyResult<T> {
        self.map_err(exception)
    }
}

/// The format, codec or dtype that `name` names.
pub(crate) fn parse<T: FromStr<Err = Error>>(name: &str) -> PyResult<T> {
    name.parse().or_raise()
}
