//! Running Python code on the thread that made a call, while the call's own threads work.
//!
//! Other libraries' arrays may allow no other thread. netCDF4 is not thread-safe, and h5py has a lock that the caller
//! holds within `visititems`.

use std::{
    cell::Cell,
    panic::resume_unwind,
    sync::{
        Arc, Mutex, PoisonError, Weak,
        mpsc::{self, RecvTimeoutError, Sender},
    },
    thread,
    time::Duration,
};

const PAUSE: Duration = Duration::from_millis(40);

/// `None` says that the work is over.
type Request = Option<Box<dyn FnOnce() + Send>>;

thread_local! {
    static CALLER: Cell<Weak<Caller>> = const { Cell::new(Weak::new()) };
}

/// A thread that takes requests during its calls, for as long as anything holds this.
#[derive(Default)]
pub(crate) struct Caller(Mutex<Option<Sender<Request>>>);

/// Ends the wait for requests, also after a panic.
struct Finish(Sender<Request>);

impl Drop for Finish {
    fn drop(&mut self) {
        let _ = self.0.send(None);
    }
}

impl Caller {
    /// This thread.
    pub(crate) fn current() -> Arc<Self> {
        let caller = CALLER.take().upgrade().unwrap_or_default();
        CALLER.set(Arc::downgrade(&caller));
        caller
    }

    /// This thread, if requests may come for it. Calls that it makes before the end of [`serve`](Self::serve) get `None`.
    pub(crate) fn take() -> Option<Arc<Self>> {
        CALLER.take().upgrade()
    }

    fn set_sender(&self, sender: Option<Sender<Request>>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = sender;
    }

    /// Runs `task` on the caller's thread, or on this one if that is in no call. `None` if it has panicked there.
    pub(crate) fn run<T: Send + 'static>(&self, task: impl FnOnce() -> T + Send + 'static) -> Option<T> {
        let sender = self.0.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let Some(sender) = sender else { return Some(task()) };
        let (reply, answer) = mpsc::channel();
        sender.send(Some(Box::new(move || drop(reply.send(task()))))).ok()?;
        answer.recv().ok()
    }

    /// Runs `work` on another thread, and its requests on this one. `between` is called after each, and after each pause.
    pub(crate) fn serve<T: Send>(self: Arc<Self>, work: impl FnOnce() -> T + Send, mut between: impl FnMut()) -> T {
        let (sender, requests) = mpsc::channel();
        self.set_sender(Some(sender.clone()));
        let result = thread::scope(|scope| {
            let worker = scope.spawn(move || {
                let _finish = Finish(sender);
                work()
            });
            // Owned here, so that a panic fails the requests that wait.
            let requests = requests;
            loop {
                match requests.recv_timeout(PAUSE) {
                    Ok(Some(task)) => task(),
                    Err(RecvTimeoutError::Timeout) => {}
                    Ok(None) | Err(RecvTimeoutError::Disconnected) => break worker.join(),
                }
                between();
            }
        });
        self.set_sender(None);
        CALLER.set(Arc::downgrade(&self));
        result.unwrap_or_else(|panic| resume_unwind(panic))
    }
}
