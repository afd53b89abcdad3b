//! The objects under one prefix of a bucket, handled many at a time.

use std::{
    collections::VecDeque,
    ops::ControlFlow,
    sync::{Arc, Mutex},
};

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, PutOptions, path::Path};

use super::{
    keys::has_empty_part,
    location::Location,
    network::{RetryConfig, Task},
    store::{Purpose, Stored, store_error},
    upload::Upload,
};
use crate::{
    error::{ErrorKind, Result, bail, err},
    parallel::{Job, lock},
};

/// A page of a listing, and the most that one request removes.
const PAGE: usize = 1000;
const MAX_REQUESTS: usize = 32;
const MAX_BYTES_IN_FLIGHT: usize = 32 << 20;
/// S3 copies no larger object in one request.
const MAX_COPY: u64 = 5 << 30;

/// An object's key below the prefix, and its size.
pub(super) type Listed = (String, u64);

#[derive(Clone)]
pub(super) struct Prefix {
    pub(super) store: Arc<dyn ObjectStore>,
    root: Stored,
    retry: RetryConfig,
}

impl Prefix {
    /// For writing.
    pub(super) fn parse(url: &str) -> Result<Self> {
        let Location::Stored(stored) = Location::parse(url, None)? else {
            bail!(Unsupported, "only s3://, gs:// and az:// URLs can be written to");
        };
        Self::of(stored, Purpose::Writing)
    }

    pub(super) fn of(stored: Stored, purpose: Purpose) -> Result<Self> {
        let retry = RetryConfig::from_env()?;
        Ok(Self { store: stored.store(retry, purpose)?, root: stored, retry })
    }

    pub(super) fn path(&self, key: &str) -> Result<Path> {
        Path::parse(format!("{}/{key}", self.root.key)).map_err(|error| err!(InvalidArgument, "no valid key: {error}"))
    }

    pub(super) fn child(&self, name: &str) -> Result<Self> {
        let mut child = self.clone();
        child.root.key = self.path(name)?;
        Ok(child)
    }

    pub(super) fn upload(&self, key: &str, job: &Job) -> Result<Upload> {
        Ok(Upload::to(self.store.clone(), self.path(key)?, self.retry, job))
    }

    /// Returns `true` if there is such an object.
    pub(super) fn has(&self, key: &str, job: &Job) -> Result<bool> {
        Ok(self.size_of(key, job)?.is_some())
    }

    /// `None` if there is no such object.
    pub(super) fn size_of(&self, key: &str, job: &Job) -> Result<Option<u64>> {
        let (store, path) = (self.store.clone(), self.path(key)?);
        let head = async move {
            match store.head(&path).await {
                Err(object_store::Error::NotFound { .. }) => Ok(None),
                found => found.map(|object| Some(object.size)).map_err(store_error),
            }
        };
        Task::start(head)?.join(job)
    }

    /// Hands all objects to `visit`, a page at a time, until it breaks off.
    pub(super) fn list(&self, job: &Job, mut visit: impl FnMut(Vec<Listed>) -> Result<ControlFlow<()>>) -> Result<()> {
        let listed = |object: ObjectMeta| {
            let key = object.location.as_ref().strip_prefix(self.root.key.as_ref())?.trim_start_matches('/');
            (!key.is_empty()).then(|| (key.to_owned(), object.size))
        };
        let mut objects = self.store.list(Some(&self.root.key));
        loop {
            let next_page = async move {
                let page: Vec<_> = objects.by_ref().take(PAGE).try_collect().await.map_err(store_error)?;
                Ok((page, objects))
            };
            let page;
            (page, objects) = Task::start(next_page)?.join(job)?;
            let is_last = page.len() < PAGE;
            if visit(page.into_iter().filter_map(listed).collect())?.is_break() || is_last {
                return Ok(());
            }
        }
    }

    pub(super) fn remove(&self, keys: impl IntoIterator<Item = impl AsRef<str>>, job: &Job) -> Result<()> {
        let paths: Vec<_> = keys.into_iter().map(|key| self.path(key.as_ref())).collect::<Result<_>>()?;
        // The keys in the body of a request would keep their marks.
        if self.root.is_s3() && paths.len() > 1 && !paths.iter().any(has_empty_part) {
            match remove_from(&*self.root.store(self.retry, Purpose::BulkDelete)?, paths.clone(), job) {
                // Stores that lack that request refuse it in many ways.
                Err(error) if error.kind() != ErrorKind::Cancelled => {}
                removed => return removed,
            }
        }
        remove_from(&*self.store, paths, job)
    }

    /// Removes the objects whose keys are `chosen`.
    pub(super) fn remove_all(&self, chosen: impl Fn(&str) -> bool, job: &Job) -> Result<()> {
        self.list(job, |page| {
            self.remove(page.iter().map(|(key, _)| key).filter(|key| chosen(key)), job).map(ControlFlow::Continue)
        })
    }

    /// Copies objects to the same keys under `target`, within the store where it can.
    pub(super) fn copy_to(&self, target: &Self, objects: Vec<Listed>, job: &Job) -> Result<()> {
        let requests = Requests::default();
        for (key, len) in objects {
            let (store, from, to) = (self.store.clone(), self.path(&key)?, target.path(&key)?);
            if len <= MAX_COPY {
                requests.start(0, async move { store.copy(&from, &to).await.map_err(store_error) }, job)?;
                continue;
            }
            let mut upload = target.upload(&key, job)?.expecting(len);
            let (object, _) = super::object::open(Location::Stored(self.child(&key)?.root), job)?;
            std::io::copy(&mut object.bytes.in_job(job).stream()?, &mut upload)?;
            upload.complete()?;
        }
        requests.wait(job)
    }

    /// Starts to write an object in one request.
    pub(super) fn put(
        &self,
        key: &str,
        bytes: Vec<u8>,
        options: PutOptions,
        requests: &Requests,
        job: &Job,
    ) -> Result<()> {
        let (store, path, len) = (self.store.clone(), self.path(key)?, bytes.capacity());
        let put = async move { store.put_opts(&path, bytes.into(), options).await.map(drop).map_err(store_error) };
        requests.start(len, put, job)
    }
}

fn remove_from(store: &dyn ObjectStore, paths: Vec<Path>, job: &Job) -> Result<()> {
    let mut outcomes = store.delete_stream(stream::iter(paths).map(Ok).boxed());
    let remove = async move {
        while let Some(outcome) = outcomes.next().await {
            match outcome {
                Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(store_error(error)),
            }
        }
        Ok(())
    };
    Task::start(remove)?.join(job)
}

/// Requests that run together, each with the memory that it holds.
#[derive(Default)]
pub(super) struct Requests(Mutex<VecDeque<(Task<()>, usize)>>);

impl Requests {
    /// Waits for room first, and so may report the failure of an earlier request.
    fn start(&self, len: usize, request: impl Future<Output = Result<()>> + Send + 'static, job: &Job) -> Result<()> {
        loop {
            let mut running = lock(&self.0);
            let bytes: usize = running.iter().map(|(_, len)| len).sum();
            let is_full = running.len() >= MAX_REQUESTS || bytes + len > MAX_BYTES_IN_FLIGHT;
            let Some((oldest, _)) = running.pop_front_if(|_| is_full) else {
                running.push_back((Task::start(request)?, len));
                return Ok(());
            };
            drop(running);
            oldest.join(job)?;
        }
    }

    /// Waits for all, also after one has failed, so that none writes later.
    pub(super) fn wait(&self, job: &Job) -> Result<()> {
        let running = std::mem::take(&mut *lock(&self.0));
        running.into_iter().map(|(request, _)| request.join(job)).fold(Ok(()), Result::and)
    }
}

impl Drop for Requests {
    fn drop(&mut self) {
        let _ = self.wait(&Job::detached());
    }
}
