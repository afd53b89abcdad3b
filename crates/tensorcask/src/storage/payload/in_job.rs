//! Makes the plain reads of a region, such as those of an index, a part of a job.

use std::{ops::Range, sync::Arc};

use super::{Access, Pass, Payload, Reader, Region};
use crate::{
    error::Result,
    parallel::{Job, WeakJob},
};

struct InJob {
    inner: Region,
    job: WeakJob,
}

impl Region {
    /// The same bytes. While `job` lasts, a read that names no job can be cancelled through it, and finds what it has
    /// prefetched. Only storage that prefetches has a use for that.
    pub(crate) fn in_job(&self, job: &Job) -> Self {
        if job.is_detached() || !self.prefetches() {
            return self.clone();
        }
        Self::new(InJob { inner: self.clone(), job: job.downgrade() }, self.len)
    }

    /// Undoes [`in_job`](Self::in_job), for a read that has a job of its own.
    pub(crate) fn without_job(&self) -> Self {
        let Some(InJob { inner, .. }) = self.payload_as() else { return self.clone() };
        Self { payload: inner.payload.clone(), start: inner.start + self.start, len: self.len }.without_job()
    }
}

impl InJob {
    fn job_for(&self, given: &Job) -> Job {
        self.job.upgrade().filter(|_| given.is_detached()).unwrap_or_else(|| given.clone())
    }
}

impl Payload for InJob {
    fn access(&self) -> Access {
        self.inner.access()
    }

    fn chunk_len(&self) -> Option<u64> {
        self.inner.chunk_len()
    }

    fn prefetches(&self) -> bool {
        true
    }

    fn prefetch(&self, range: Range<u64>, job: &Job) {
        self.inner.prefetch(range, &self.job_for(job));
    }

    fn reader(self: Arc<Self>, pass: Pass<'_>) -> Result<Arc<dyn Reader>> {
        self.inner.reader(Pass { job: &self.job_for(pass.job), ..pass })
    }
}
