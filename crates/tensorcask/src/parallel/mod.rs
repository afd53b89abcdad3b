//! Threads, progress and cancellation.
//!
//! Each call starts its own scoped threads. That costs some 50 µs, and unlike a pool it survives `fork`.

mod ordered;
mod per_process;

use std::{
    collections::VecDeque,
    fmt,
    ops::ControlFlow,
    sync::{
        Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    thread::{self, ThreadId},
    time::{Duration, Instant},
};

pub(crate) use per_process::PerProcess;

use crate::error::{Error, Result, err};

/// The work, counted in bytes copied, that pays for one more thread.
const WORK_PER_THREAD: u64 = 1 << 20;
/// The time between two calls of the progress callback.
pub(crate) const TICK: Duration = Duration::from_millis(40);

/// How far a long call has come, in bytes of tensor data.
///
/// ```
/// use std::ops::ControlFlow;
/// use tensorcask::{ErrorKind, Progress, Tensor, WriteOptions};
///
/// # let folder = tempfile::tempdir()?; std::env::set_current_dir(&folder)?;
/// let halfway = |at: Progress| match at.done() > at.total() / 2 {
///     true => ControlFlow::Break(()),
///     false => ControlFlow::Continue(()),
/// };
/// let saved = WriteOptions::new().progress(halfway).save("x.npy", &Tensor::from_vec(vec![1], &[1])?);
/// assert_eq!(saved.unwrap_err().kind(), ErrorKind::Cancelled);
/// # Ok::<(), tensorcask::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    done: u64,
    total: u64,
}

impl Progress {
    /// The bytes handled so far.
    pub fn done(&self) -> u64 {
        self.done
    }

    /// The bytes to handle in all, or 0 if that is not known.
    pub fn total(&self) -> u64 {
        self.total
    }
}

pub(crate) type ProgressCallback = Arc<dyn Fn(Progress) -> ControlFlow<()> + Send + Sync>;

/// How a user wants long calls to run.
#[derive(Clone, Default)]
pub(crate) struct Workers {
    /// 0 stands for one a core.
    pub(crate) threads: usize,
    pub(crate) progress: Option<ProgressCallback>,
}

impl fmt::Debug for Workers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Workers").field("threads", &self.threads).finish_non_exhaustive()
    }
}

pub(crate) fn cores() -> usize {
    static CORES: AtomicUsize = AtomicUsize::new(0);
    if CORES.load(Relaxed) == 0 {
        CORES.store(thread::available_parallelism().map_or(1, usize::from), Relaxed);
    }
    CORES.load(Relaxed)
}

/// Locks a mutex whether or not a thread has panicked with it; the panic reaches the caller by itself.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Workers {
    /// Starts a call that will handle `total` bytes.
    pub(crate) fn job(&self, total: u64) -> Job {
        self.start(total, false)
    }

    fn start(&self, total: u64, is_detached: bool) -> Job {
        Job(Arc::new(State {
            is_detached,
            threads: if self.threads == 0 { cores() } else { self.threads },
            progress: self.progress.clone(),
            caller: thread::current().id(),
            done: AtomicU64::new(0),
            total,
            reported: Mutex::new(None),
            stopped: AtomicBool::new(false),
            failure: OnceLock::new(),
            #[cfg(feature = "remote")]
            storage: OnceLock::new(),
        }))
    }
}

/// One long call. Any thread may advance it; the callback runs only on the thread that started it.
#[derive(Clone)]
pub(crate) struct Job(Arc<State>);

impl std::ops::Deref for Job {
    type Target = State;

    fn deref(&self) -> &State {
        &self.0
    }
}

impl Job {
    /// The bytes that the call will handle, or 0 if that is not known.
    #[cfg(feature = "remote")]
    pub(crate) fn total(&self) -> u64 {
        self.0.total
    }
}

/// Refers to a job without keeping it, or what it has prefetched.
pub(crate) struct WeakJob(Weak<State>);

impl WeakJob {
    pub(crate) fn upgrade(&self) -> Option<Job> {
        self.0.upgrade().map(Job)
    }
}

pub(crate) struct State {
    is_detached: bool,
    threads: usize,
    progress: Option<ProgressCallback>,
    caller: ThreadId,
    done: AtomicU64,
    total: u64,
    reported: Mutex<Option<Instant>>,
    stopped: AtomicBool,
    failure: OnceLock<Error>,
    #[cfg(feature = "remote")]
    storage: OnceLock<Box<dyn std::any::Any + Send + Sync>>,
}

/// Stops the job if its thread unwinds, so that no other thread waits for it.
struct StopOnPanic<'a>(&'a Job);

impl Drop for StopOnPanic<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            self.0.stopped.store(true, Relaxed);
        }
    }
}

impl Job {
    /// Stands in for a job in a read that names none.
    pub(crate) fn detached() -> Self {
        Workers::default().start(0, true)
    }

    pub(crate) fn is_detached(&self) -> bool {
        self.is_detached
    }

    pub(crate) fn downgrade(&self) -> WeakJob {
        WeakJob(Arc::downgrade(&self.0))
    }

    /// What storage keeps for as long as the job lasts. Only one type can be asked for.
    #[cfg(feature = "remote")]
    pub(crate) fn storage<T: std::any::Any + Default + Send + Sync>(&self) -> &T {
        self.storage.get_or_init(|| Box::new(T::default())).downcast_ref().expect("storage keeps one type")
    }

    /// The settings that it was started with.
    pub(crate) fn workers(&self) -> Workers {
        Workers { threads: self.threads, progress: self.progress.clone() }
    }

    /// Counts `bytes` as done, and fails if the job should stop.
    pub(crate) fn advance(&self, bytes: u64) -> Result<()> {
        self.done.fetch_add(bytes, Relaxed);
        if self.progress.is_some()
            && thread::current().id() == self.caller
            && lock(&self.reported).is_none_or(|last| last.elapsed() >= TICK)
        {
            self.report();
        }
        self.status()
    }

    /// Gives the callback the final count, and its last chance to cancel.
    pub(crate) fn finish(&self) -> Result<()> {
        self.report();
        self.status()
    }

    fn report(&self) {
        let Some(callback) = &self.progress else { return };
        if self.stopped.load(Relaxed) {
            return;
        }
        let done = self.done.load(Relaxed);
        let done = if self.total == 0 { done } else { done.min(self.total) };
        if callback(Progress { done, total: self.total }).is_break() {
            self.fail(cancelled());
        }
        *lock(&self.reported) = Some(Instant::now());
    }

    fn status(&self) -> Result<()> {
        match self.failure.get() {
            Some(error) => Err(error.clone()),
            None if self.stopped.load(Relaxed) => Err(cancelled()),
            None => Ok(()),
        }
    }

    fn fail(&self, error: Error) {
        let _ = self.failure.set(error);
        self.stopped.store(true, Relaxed);
    }

    /// The threads that `work` bytes are worth.
    pub(crate) fn threads_for(&self, work: u64) -> usize {
        (work / WORK_PER_THREAD).clamp(1, self.threads as u64) as usize
    }

    /// Runs `help` on `helpers` new threads and `lead` on this one, and returns the first error of any.
    fn with_helpers(
        &self,
        helpers: usize,
        help: impl Fn() -> Result<()> + Sync,
        lead: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let (busy, leader) = (AtomicUsize::new(0), thread::current());
        thread::scope(|scope| {
            let _guard = StopOnPanic(self);
            for _ in 0..helpers {
                busy.fetch_add(1, Relaxed);
                let helper = || {
                    let _guard = StopOnPanic(self);
                    help().unwrap_or_else(|error| self.fail(error));
                    busy.fetch_sub(1, Relaxed);
                    leader.unpark();
                };
                // Where threads cannot be had, this one does all the work.
                if thread::Builder::new().spawn_scoped(scope, helper).is_err() {
                    busy.fetch_sub(1, Relaxed);
                }
            }
            lead().unwrap_or_else(|error| self.fail(error));
            while self.progress.is_some() && busy.load(Relaxed) > 0 && self.advance(0).is_ok() {
                thread::park_timeout(TICK);
            }
        });
        self.status()
    }

    /// Runs the tasks, starting them in order. Together they cost about as much as copying `work` bytes.
    pub(crate) fn for_each<T: Send>(
        &self,
        tasks: Vec<T>,
        work: u64,
        run: impl Fn(T) -> Result<()> + Sync,
    ) -> Result<()> {
        let helpers = self.threads_for(work).min(tasks.len()).saturating_sub(1);
        let queue = Mutex::new(tasks.into_iter());
        let drain = || loop {
            self.advance(0)?;
            let Some(task) = lock(&queue).next() else { return Ok(()) };
            run(task)?;
        };
        if helpers == 0 { drain() } else { self.with_helpers(helpers, drain, drain) }
    }

    /// As [`for_each`](Self::for_each), but each thread keeps to consecutive tasks. One that has none left takes the
    /// second half of the most that another has.
    pub(crate) fn for_each_in_runs<T: Send>(
        &self,
        tasks: Vec<T>,
        work: u64,
        run: impl Fn(T) -> Result<()> + Sync,
    ) -> Result<()> {
        let helpers = self.threads_for(work).min(tasks.len()).saturating_sub(1);
        if helpers == 0 {
            return self.for_each(tasks, 0, run);
        }
        let mut queues = vec![VecDeque::from(tasks)];
        queues.resize_with(helpers + 1, VecDeque::new);
        let (queues, started) = (Mutex::new(queues), AtomicUsize::new(0));
        let next = |own: usize| {
            let mut queues = lock(&queues);
            if queues[own].is_empty() {
                let longest = queues.iter_mut().max_by_key(|queue| queue.len())?;
                queues[own] = longest.split_off(longest.len() / 2);
            }
            queues[own].pop_front()
        };
        let drain = || {
            let own = started.fetch_add(1, Relaxed);
            loop {
                self.advance(0)?;
                let Some(task) = next(own) else { return Ok(()) };
                run(task)?;
            }
        };
        self.with_helpers(helpers, drain, drain)
    }

    /// The most threads that the user allows.
    pub(crate) fn threads(&self) -> usize {
        self.threads
    }

    /// As [`for_each`](Self::for_each), on up to `threads` threads, for work that is part of a larger task. An error
    /// is returned without failing the job, so that the caller can add to it first.
    pub(crate) fn for_each_on<T: Send>(
        &self,
        threads: usize,
        tasks: Vec<T>,
        run: impl Fn(T) -> Result<()> + Sync,
    ) -> Result<()> {
        let helpers = threads.min(tasks.len()).saturating_sub(1);
        if helpers == 0 {
            return tasks.into_iter().try_for_each(|task| self.advance(0).and_then(|()| run(task)));
        }
        let (queue, failure) = (Mutex::new(tasks.into_iter()), OnceLock::new());
        let drain = || {
            while failure.get().is_none() {
                self.advance(0)?;
                let Some(task) = lock(&queue).next() else { break };
                if let Err(error) = run(task) {
                    failure.get_or_init(|| error);
                }
            }
            Ok(())
        };
        self.with_helpers(helpers, drain, drain)?;
        failure.into_inner().map_or(Ok(()), Err)
    }
}

fn cancelled() -> Error {
    err!(Cancelled, "cancelled")
}
