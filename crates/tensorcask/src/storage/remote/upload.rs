//! Writes an object in parts. It appears only when it is complete, and a failure leaves no part behind.

use std::{collections::VecDeque, io, mem, sync::Arc};

use object_store::{MultipartUpload, ObjectStore, ObjectStoreExt, path::Path};

use super::{
    location::Location,
    network::{RetryConfig, Task},
    store::store_error,
};
use crate::{
    error::{ErrorKind, Result, bail},
    parallel::Job,
};

const FIRST_PART: usize = 8 << 20;
/// Stores take 10,000 parts, so their size doubles this often: the first 16 GB go in the smallest, and 496 GB in all.
const PARTS_OF_ONE_SIZE: usize = 2000;
const MAX_IN_FLIGHT: usize = 4;

pub(super) struct Upload {
    store: Arc<dyn ObjectStore>,
    key: Path,
    retry: RetryConfig,
    /// The next part.
    held: Vec<u8>,
    /// `None` while all could still go in one request.
    parts: Option<Box<dyn MultipartUpload>>,
    sent: usize,
    in_flight: VecDeque<Task<()>>,
    job: Job,
}

impl Upload {
    pub(super) fn new(url: &std::path::Path, job: &Job) -> Result<Self> {
        let Location::Stored(stored) = Location::parse(&url.to_string_lossy(), None)? else {
            bail!(Unsupported, "only s3://, gs:// and az:// URLs can be written to");
        };
        if stored.key.as_ref().is_empty() {
            bail!(InvalidArgument, "it names a bucket, and no object in it");
        }
        let retry = RetryConfig::from_env()?;
        Ok(Self::to(stored.store(retry, true)?, stored.key, retry, job))
    }

    pub(super) fn to(store: Arc<dyn ObjectStore>, key: Path, retry: RetryConfig, job: &Job) -> Self {
        let (held, in_flight) = Default::default();
        Self { store, key, retry, held, parts: None, sent: 0, in_flight, job: job.clone() }
    }

    fn part_len(&self) -> usize {
        FIRST_PART << (self.sent / PARTS_OF_ONE_SIZE).min(8)
    }

    fn wait_until(&mut self, in_flight: usize) -> Result<()> {
        let excess = self.in_flight.len().saturating_sub(in_flight);
        self.in_flight.drain(..excess).try_for_each(|part| part.join(&self.job))
    }

    fn send_held(&mut self) -> Result<()> {
        self.wait_until(MAX_IN_FLIGHT - 1)?;
        let (store, key) = (self.store.clone(), self.key.clone());
        let parts = match &mut self.parts {
            Some(parts) => parts,
            // Not cancelled, since an upload that has begun must be known to be aborted.
            none => none.insert(
                Task::start(async move { store.put_multipart(&key).await.map_err(store_error) })?.join_regardless()?,
            ),
        };
        let part = parts.put_part(mem::take(&mut self.held).into());
        self.in_flight.push_back(Task::start(async { part.await.map_err(store_error) })?);
        self.sent += 1;
        Ok(())
    }

    /// Sends all that was written, without making the object appear.
    pub(super) fn send_rest(&mut self) -> Result<()> {
        if !self.held.is_empty() {
            self.send_held()?;
        }
        self.wait_until(0)
    }

    pub(super) fn complete(mut self) -> Result<()> {
        if self.parts.is_some() {
            self.send_rest()?;
        }
        let (store, key, held, parts) =
            (self.store.clone(), self.key.clone(), mem::take(&mut self.held), self.parts.take());
        let complete = async move {
            let Some(mut parts) = parts else { return store.put(&key, held.into()).await };
            let completed = parts.complete().await;
            if completed.is_err() {
                let _ = parts.abort().await;
            }
            completed
        };
        // Past this point a cancellation could not say whether the object has appeared.
        Task::start(async { complete.await.map(drop).map_err(store_error) })?.join_regardless()
    }
}

impl io::Write for Upload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.held.len() == self.part_len() {
            self.send_held()?;
            self.held.reserve_exact(self.part_len());
        }
        let len = bytes.len().min(self.part_len() - self.held.len());
        self.held.extend_from_slice(&bytes[..len]);
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        self.in_flight.clear();
        let Some(mut parts) = self.parts.take() else { return };
        let timeout = self.retry.timeout;
        // If the store cannot be reached, the parts stay there unseen until its own rules remove them.
        let _ = Task::start(async move { Ok(tokio::time::timeout(timeout, parts.abort()).await) })
            .and_then(Task::join_regardless);
    }
}

/// Removes an object, if there is one.
pub(in crate::storage) fn remove(url: &std::path::Path) -> Result<()> {
    let Upload { store, key, .. } = &Upload::new(url, &Job::detached())?;
    let (store, key) = (store.clone(), key.clone());
    match Task::start(async move { store.delete(&key).await.map_err(store_error) })?.join_regardless() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}
