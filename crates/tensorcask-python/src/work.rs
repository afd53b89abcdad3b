//! Long calls: without the GIL, and stopped by Ctrl-C.

use std::{
    cell::Cell,
    ops::ControlFlow,
    time::{Duration, Instant},
};

use pyo3::prelude::*;
use tensorcask::Progress;

use crate::errors::exception;

/// Calls shorter than this do not look for signals, since getting the GIL from a busy thread takes milliseconds.
const SHORT_CALL: Duration = Duration::from_millis(20);

thread_local! {
    static STARTED: Cell<Option<Instant>> = const { Cell::new(None) };
    /// What a signal handler raised during this thread's call.
    static INTERRUPTION: Cell<Option<PyErr>> = const { Cell::new(None) };
}

/// Runs `work` without the GIL. All that may read a file goes through here: the file may be a Python object, which
/// other threads then need the GIL for.
pub(crate) fn detached<T: Send>(py: Python<'_>, work: impl FnOnce() -> tensorcask::Result<T> + Send) -> PyResult<T> {
    let outer = STARTED.replace(Some(Instant::now()));
    let result = py.detach(work);
    STARTED.set(outer);
    match INTERRUPTION.take() {
        Some(interruption) => Err(interruption),
        None => result.map_err(exception),
    }
}

/// Makes this thread's call end with `interruption`, whatever its own result.
pub(crate) fn interrupt(interruption: PyErr) {
    INTERRUPTION.set(Some(interruption));
}

/// The progress callback of every read and write. It runs Python's signal handlers, and stops if one raises.
pub(crate) fn check_signals(_: Progress) -> ControlFlow<()> {
    if STARTED.get().is_none_or(|started| started.elapsed() < SHORT_CALL) {
        return ControlFlow::Continue(());
    }
    match Python::try_attach(|py| py.check_signals()) {
        Some(Err(interruption)) => {
            interrupt(interruption);
            ControlFlow::Break(())
        }
        _ => ControlFlow::Continue(()),
    }
}
