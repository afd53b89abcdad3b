//! The call that a thread is working for. A read that waits for the network finds it here, through any number of
//! decoders, to learn what else the call will read and whether it has been cancelled.

use std::cell::RefCell;

use super::Job;

thread_local! {
    static CURRENT: RefCell<Option<Job>> = const { RefCell::new(None) };
}

/// Brings back the job that was current before.
pub(crate) struct Entered(Option<Job>);

impl Drop for Entered {
    fn drop(&mut self) {
        let _ = CURRENT.try_with(|current| current.replace(self.0.take()));
    }
}

impl Job {
    /// Makes this the thread's current job while the result lives.
    pub(crate) fn enter(&self) -> Entered {
        Entered(CURRENT.try_with(|current| current.replace(Some(self.clone()))).ok().flatten())
    }

    /// What storage keeps for as long as the job lasts. Only one type can be asked for.
    #[cfg(feature = "remote")]
    pub(crate) fn notes<T: std::any::Any + Default + Send + Sync>(&self) -> &T {
        self.notes.get_or_init(|| Box::new(T::default())).downcast_ref().expect("a job has notes of one type")
    }
}

#[cfg(feature = "remote")]
pub(crate) fn current() -> Option<Job> {
    CURRENT.try_with(|current| current.borrow().clone()).ok().flatten()
}

/// Fails if the current job should stop.
#[cfg(feature = "remote")]
pub(crate) fn poll() -> crate::error::Result<()> {
    current().map_or(Ok(()), |job| job.advance(0))
}
