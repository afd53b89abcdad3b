//! Long calls: without the GIL, and stopped by Ctrl-C.

use std::{
    cell::{Cell, OnceCell},
    ops::ControlFlow,
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use pyo3::prelude::*;
use tensorcask::Progress;

use crate::{caller::Caller, errors::exception};

/// Calls shorter than this do not look for signals, since getting the GIL from a busy thread takes milliseconds.
const SHORT_CALL: Duration = Duration::from_millis(20);

thread_local! {
    static STARTED: Cell<Option<Instant>> = const { Cell::new(None) };
    /// What a signal handler raised during this thread's call.
    static INTERRUPTION: Cell<Option<PyErr>> = const { Cell::new(None) };
    /// On a thread that works for another: what a signal handler has raised there.
    static CALLERS_INTERRUPTION: OnceCell<Arc<OnceLock<PyErr>>> = const { OnceCell::new() };
}

/// Runs `work` without the GIL. All that may read a file goes through here: the file may be a Python object, which
/// other threads then need the GIL for.
pub(crate) fn detached<T: Send>(py: Python<'_>, work: impl FnOnce() -> tensorcask::Result<T> + Send) -> PyResult<T> {
    let outer = STARTED.replace(Some(Instant::now()));
    let result = match Caller::take() {
        Some(caller) => py.detach(|| served(caller, work)),
        None => py.detach(work),
    };
    STARTED.set(outer);
    match INTERRUPTION.take() {
        Some(interruption) => Err(interruption),
        None => result.map_err(exception),
    }
}

/// Runs `work` on another thread, while this one takes its requests and looks for signals.
fn served<T: Send>(caller: Arc<Caller>, work: impl FnOnce() -> T + Send) -> T {
    let interruption = Arc::new(OnceLock::new());
    let watched = || {
        CALLERS_INTERRUPTION.with(|own| drop(own.set(interruption.clone())));
        work()
    };
    let result = caller.serve(watched, || {
        if let Some(Err(raised)) = Python::try_attach(|py| py.check_signals()) {
            drop(interruption.set(raised));
        }
    });
    if let Some(raised) = interruption.get() {
        Python::try_attach(|py| interrupt(raised.clone_ref(py)));
    }
    result
}

/// Makes this thread's call end with `interruption`, whatever its own result.
pub(crate) fn interrupt(interruption: PyErr) {
    INTERRUPTION.set(Some(interruption));
}

/// The progress callback of every read and write. It runs Python's signal handlers, and stops if one raises.
pub(crate) fn check_signals(_: Progress) -> ControlFlow<()> {
    if CALLERS_INTERRUPTION.with(|own| own.get().is_some_and(|raised| raised.get().is_some())) {
        return ControlFlow::Break(());
    }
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
