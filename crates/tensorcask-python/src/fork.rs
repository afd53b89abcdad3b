//! What keeps a forked child from waiting for a thread that it does not have.

use std::sync::{
    Mutex, PoisonError, TryLockError,
    atomic::{AtomicU32, Ordering::Relaxed},
};

use numpy::{PyArray1, PyArrayDescrMethods, PyUntypedArrayMethods};
use pyo3::{prelude::*, types::IntoPyDict};
use tensorcask::{ErrorKind, Result};

use crate::{errors::raise, work::detached};

/// The number of forks that have led to this process.
static FORKS: AtomicU32 = AtomicU32::new(0);

#[pyfunction]
fn count_fork() {
    FORKS.fetch_add(1, Relaxed);
}

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let py = module.py();
    if let Some(register_at_fork) = py.import("os")?.getattr_opt("register_at_fork")? {
        let hooks = [("after_in_child", wrap_pyfunction!(count_fork, module)?)].into_py_dict(py)?;
        register_at_fork.call((), Some(&hooks))?;
    }
    // The numpy crate finds NumPy's C interface at its first use, under a lock. No thread should do that in a read.
    PyArray1::<u8>::zeros(py, 0, false).dtype().itemsize();
    Ok(())
}

/// The state of an iterator or a writer, which threads use in turn.
pub(crate) struct Exclusive<T> {
    state: Mutex<T>,
    /// [`FORKS`] when it was last used.
    forks: AtomicU32,
}

impl<T: Send> Exclusive<T> {
    pub(crate) fn new(state: T) -> Self {
        Self { state: Mutex::new(state), forks: AtomicU32::new(FORKS.load(Relaxed)) }
    }

    /// Runs `work` without the GIL, once no other thread does. It fails if the process was forked in the middle of a use.
    pub(crate) fn with<R: Send>(&self, py: Python<'_>, work: impl FnOnce(&mut T) -> Result<R> + Send) -> PyResult<R> {
        // Under the GIL, no other thread of a child can get past this check before the first one does.
        let forks = FORKS.load(Relaxed);
        if self.forks.load(Relaxed) != forks {
            if matches!(self.state.try_lock(), Err(TryLockError::WouldBlock)) {
                let cause = "another thread was using this object when the process forked; make a new one in the child";
                return Err(raise(ErrorKind::InvalidArgument, cause));
            }
            self.forks.store(forks, Relaxed);
        }
        detached(py, || work(&mut self.state.lock().unwrap_or_else(PoisonError::into_inner)))
    }
}
