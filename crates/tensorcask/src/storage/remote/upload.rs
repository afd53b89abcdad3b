//! Writes an object in parts. It appears only when it is complete, and a failure leaves no part behind.

use std::{collections::VecDeque, io, mem, sync::Arc};

use object_store::{MultipartUpload, ObjectStore, ObjectStoreExt, path::Path};

use super::{
    location::Location,
    network::{RetryConfig, Task},
    store::{Purpose, store_error},
};
use crate::{
    error::{ErrorKind, Result, bail},
    parallel::Job,
};

const MIN_PART: u64 = 8 << 20;
const MAX_PART: u64 = 2 << 30;
const MAX_PARTS: usize = 10_000;
/// R2 takes only parts of one size, so that is chosen for the expected length to fit this many, with room to spare.
const PLANNED_PARTS: u64 = 7000;
/// An object that outgrows this many goes on in larger parts, which the other stores take.
const EQUAL_PARTS: usize = 8000;
const MIN_LATE_PART: u64 = 256 << 20;
const MAX_IN_FLIGHT: usize = 4;

/// The length of the part that has `before` others before it.
fn part_len(expected: u64, before: usize) -> usize {
    let planned = (expected / PLANNED_PARTS).next_multiple_of(1 << 20).clamp(MIN_PART, MAX_PART);
    (if before < EQUAL_PARTS { planned } else { planned.max(MIN_LATE_PART) }) as usize
}

pub(super) struct Upload {
    store: Arc<dyn ObjectStore>,
    key: Path,
    retry: RetryConfig,
    /// About how long the object gets, or 0 if that is not known.
    expected: u64,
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
        Ok(Self::to(stored.store(retry, Purpose::Writing)?, stored.key, retry, job))
    }

    pub(super) fn to(store: Arc<dyn ObjectStore>, key: Path, retry: RetryConfig, job: &Job) -> Self {
        let (held, in_flight) = Default::default();
        Self { store, key, retry, expected: job.total(), held, parts: None, sent: 0, in_flight, job: job.clone() }
    }

    pub(super) fn expecting(mut self, len: u64) -> Self {
        self.expected = len;
        self
    }

    fn part_len(&self) -> usize {
        part_len(self.expected, self.sent)
    }

    fn wait_until(&mut self, in_flight: usize) -> Result<()> {
        let excess = self.in_flight.len().saturating_sub(in_flight);
        self.in_flight.drain(..excess).try_for_each(|part| part.join(&self.job))
    }

    fn send_held(&mut self) -> Result<()> {
        if self.sent == MAX_PARTS {
            bail!(LimitExceeded, "the object needs more than the {MAX_PARTS} parts that a store takes; write shards");
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_of_about_the_expected_length_has_equal_parts() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let expected = random.u64(..5 << 40) >> random.u32(..20);
            let len = part_len(expected, 0);
            let count = (expected + expected / 10).div_ceil(len as u64) as usize;
            assert!(count <= EQUAL_PARTS && part_len(expected, count.saturating_sub(1)) == len, "{expected}");
        }
    }

    #[test]
    fn an_object_of_unknown_length_may_have_half_a_terabyte() {
        assert!((0..MAX_PARTS).map(|before| part_len(0, before) as u64).sum::<u64>() > 550 << 30);
    }
}
