//! The runtime and the connections of this process.

use std::{
    collections::HashMap,
    sync::{Arc, Condvar, Mutex, PoisonError},
    time::Duration,
};

use once_cell::race::OnceBox;
use tokio::{runtime::Runtime, sync::Semaphore, task::AbortHandle};

use super::store::Bucket;
use crate::{
    error::{Result, err},
    parallel::{self, Job, PerProcess, TICK, lock},
};

pub(super) struct Network {
    process: u32,
    runtime: Runtime,
    pub(super) web: OnceBox<Result<reqwest::Client>>,
    /// By bucket and configuration, so that connections and credentials outlive a file.
    pub(super) buckets: Mutex<HashMap<String, Arc<Bucket>>>,
    /// Bounds the connections that are opening many files, however many threads ask.
    pub(super) openings: Semaphore,
}

impl Network {
    /// Lets this thread use the runtime's timers and connections.
    pub(super) fn enter(&self) -> tokio::runtime::EnterGuard<'_> {
        self.runtime.enter()
    }
}

pub(super) const MAX_OPENINGS: usize = 64;

/// A forked child has none of its parent's threads, so it starts afresh and leaves the old runtime alone.
pub(super) fn network() -> Result<&'static Network> {
    static CURRENT: PerProcess<Mutex<Option<&'static Network>>> = PerProcess::new();
    let mut current = CURRENT.lock();
    if let Some(network) = *current {
        return Ok(network);
    }
    // An error only says that the program has chosen its cryptography already.
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds in a fraction of the time")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let runtime =
        builder.worker_threads(parallel::cores().min(4)).thread_name("tensorcask-net").enable_all().build()?;
    let (process, openings) = (std::process::id(), Semaphore::new(MAX_OPENINGS));
    let network = Network { process, runtime, web: OnceBox::new(), buckets: Mutex::default(), openings };
    Ok(current.insert(Box::leak(Box::new(network))))
}

/// How long to wait and how often to try.
#[derive(Clone, Copy, Debug)]
pub(super) struct RetryConfig {
    /// For a connection, and for each next byte.
    pub(super) timeout: Duration,
    pub(super) retries: u32,
}

impl RetryConfig {
    pub(super) const INITIAL_BACKOFF: Duration = Duration::from_millis(100);
    pub(super) const MAX_BACKOFF: Duration = Duration::from_secs(20);

    pub(super) fn from_env() -> Result<Self> {
        fn setting<T: std::str::FromStr>(name: &str, default: T) -> Result<T> {
            let parse = |text: String| text.parse().map_err(|_| err!(InvalidArgument, "{name} must be a whole number"));
            std::env::var(name).map_or(Ok(default), parse)
        }
        let timeout = Duration::from_secs(setting("TENSORCASK_TIMEOUT", 30u32)?.max(1).into());
        Ok(Self { timeout, retries: setting("TENSORCASK_RETRIES", 6)? })
    }
}

/// Work on the runtime. Dropping it stops the work.
pub(super) struct Task<T> {
    outcome: Arc<(Mutex<Option<Result<T>>>, Condvar)>,
    handle: Option<AbortHandle>,
    process: u32,
}

impl<T: Send + 'static> Task<T> {
    pub(super) fn start(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<Self> {
        let network = network()?;
        let outcome = Arc::new((Mutex::new(None), Condvar::new()));
        let shared = outcome.clone();
        let handle = network.runtime.spawn(async move {
            let result = work.await;
            *lock(&shared.0) = Some(result);
            shared.1.notify_all();
        });
        Ok(Self { outcome, handle: Some(handle.abort_handle()), process: network.process })
    }

    /// Whether the task belongs to the process that this one was forked from, and so will never end here.
    fn is_orphan(&self) -> bool {
        self.process != std::process::id()
    }

    /// Waits without the runtime, so that it may be called from async code, and gives up if `job` is stopped.
    fn wait_while<R>(&self, job: Option<&Job>, get: impl Fn(&mut Option<Result<T>>) -> Option<Result<R>>) -> Result<R> {
        loop {
            let has_ended = self.is_orphan() || self.handle.as_ref().is_none_or(AbortHandle::is_finished);
            let mut outcome = lock(&self.outcome.0);
            match get(&mut outcome) {
                Some(result) => return result,
                None if has_ended => return Err(err!(Io, "a network task has ended without a result")),
                None => drop(self.outcome.1.wait_timeout(outcome, TICK).unwrap_or_else(PoisonError::into_inner)),
            }
            job.map_or(Ok(()), |job| job.advance(0))?;
        }
    }

    pub(super) fn join(self, job: &Job) -> Result<T> {
        self.wait_while(Some(job), Option::take)
    }

    /// For cleaning up, which must go on when the call has been cancelled.
    pub(super) fn join_regardless(self) -> Result<T> {
        self.wait_while(None, Option::take)
    }

    /// The result, if the work has succeeded by now.
    pub(super) fn peek(&self) -> Option<T>
    where
        T: Clone,
    {
        lock(&self.outcome.0).clone()?.ok()
    }

    pub(super) fn result(&self, job: &Job) -> Result<T>
    where
        T: Clone,
    {
        self.wait_while(Some(job), |outcome| outcome.clone())
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        match self.handle.take() {
            Some(handle) if self.process == std::process::id() => handle.abort(),
            // Touching the parent's runtime would wake its threads through the descriptors that we share.
            orphan => std::mem::forget(orphan),
        }
    }
}
