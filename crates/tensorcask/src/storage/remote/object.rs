//! A remote file as a payload.

use std::{ops::Range, sync::Arc};

use super::{
    cache::Cache,
    location::Location,
    network::Task,
    prefetch::{PIECE, Prefetcher},
    transfer::Endpoint,
};
use crate::{
    buffer::Buffer,
    error::Result,
    parallel::Job,
    storage::{Access, Object, Pass, Payload, Reader, Region, Span, Spool},
};

/// The first request, which also gives the size. Most indexes at the start of a file lie within it.
const HEAD: u64 = 128 << 10;

/// A range of a file that is on its way or has arrived.
pub(super) struct Fetch {
    pub(super) range: Range<u64>,
    pub(super) task: Task<Buffer>,
}

impl Fetch {
    pub(super) fn start(endpoint: &Arc<Endpoint>, range: Range<u64>) -> Result<Arc<Self>> {
        Self::start_in(None, endpoint, range)
    }

    /// Uses `spare` if that is large enough and nobody reads it any more, since zeroing new memory costs more than the copy.
    pub(super) fn start_in(
        mut spare: Option<Buffer>,
        endpoint: &Arc<Endpoint>,
        range: Range<u64>,
    ) -> Result<Arc<Self>> {
        let len = (range.end - range.start) as usize;
        let spare = spare.take_if(|spare| spare.len() >= len && spare.bytes_mut().is_some());
        let (endpoint, wanted) = (endpoint.clone(), range.clone());
        let task = Task::start(async move {
            let mut buffer = spare.map_or_else(|| Buffer::zeroed(len), Ok)?;
            let mut filled = 0;
            let take = |bytes: &[u8]| {
                buffer.fresh_mut()[filled..][..bytes.len()].copy_from_slice(bytes);
                filled += bytes.len();
                Ok(())
            };
            endpoint.transfer(wanted, take).await?;
            Ok(buffer)
        })?;
        Ok(Arc::new(Self { range, task }))
    }

    /// Waits, and copies what it has from `offset` on. Returns the number of bytes.
    fn copy(&self, offset: u64, dst: &mut [u8], job: &Job) -> Result<usize> {
        let buffer = self.task.result(job)?;
        let there = &buffer.bytes()[(offset - self.range.start) as usize..(self.range.end - self.range.start) as usize];
        let len = there.len().min(dst.len());
        dst[..len].copy_from_slice(&there[..len]);
        Ok(len)
    }
}

pub(super) struct RemoteFile {
    pub(super) endpoint: Arc<Endpoint>,
    /// What came with the first request, and where that lies.
    first: Vec<u8>,
    first_at: u64,
    cache: Arc<Cache>,
}

/// Opens a file, and also returns the commit that the hub has resolved its revision to.
pub(super) fn open(location: Location, job: &Job) -> Result<(Object, Option<String>)> {
    Task::start(fetch(location, Span::First(HEAD)))?.join(job)
}

/// As [`open`], where the first request asks for `span`.
pub(super) async fn fetch(location: Location, span: Span) -> Result<(Object, Option<String>)> {
    let (Span::First(wanted) | Span::Last(wanted)) = span;
    let wanted = wanted.clamp(1, PIECE);
    let endpoint = Arc::new(Endpoint::new(location, matches!(span, Span::Last(_)).then_some(wanted))?);
    let mut spool = Spool::default();
    endpoint.transfer(0..wanted, |bytes| spool.write(bytes)).await?;
    let first = spool.into_region()?;
    let (commit, linked_tag) = match &endpoint.location {
        Location::Web(web) => (web.commit.get().cloned(), web.linked_tag.get().cloned()),
        Location::Stored(_) => (None, None),
    };
    let version = endpoint.version.get().cloned().unwrap_or_default();
    let (tag, size) = (linked_tag.unwrap_or_else(|| version.tag()), version.size.filter(|&size| size > first.len()));
    let (first_at, stamp) = endpoint.first.get().cloned().unwrap_or_default();
    let notice = match version.is_gzipped {
        true => size.map(|_| "it is stored with gzip encoding, so all was downloaded"),
        false => (first.len() > wanted).then_some("the server ignores Range requests, so all was downloaded"),
    };
    let bytes = match size {
        _ if version.is_gzipped => gunzip(&endpoint, first, size).await?,
        Some(size) => {
            let file = RemoteFile { endpoint, first: first.head(wanted as usize)?, first_at, cache: Cache::new(size) };
            Region::new(file, size)
        }
        None => first,
    };
    Ok((Object { version: Some(format!("{} {tag}", bytes.len())), stamp, notice, ..Object::of_bytes(bytes) }, commit))
}

/// All of a file that is served with gzip encoding. Without a `size` to fetch, `first` has all its stored bytes.
async fn gunzip(endpoint: &Endpoint, first: Region, size: Option<u64>) -> Result<Region> {
    let mut spool = Spool::default();
    let packed = match size {
        Some(size) => {
            endpoint.transfer(0..size, |bytes| spool.write(bytes)).await?;
            spool.into_region()?
        }
        None => first,
    };
    let unpack = move || Spool::drain(flate2::read::MultiGzDecoder::new(packed.stream()?), &Job::detached());
    let unpacked = tokio::task::spawn_blocking(unpack).await.map_err(std::io::Error::other)?;
    unpacked.map_err(|error| error.context("cannot undo its gzip encoding"))
}

impl Payload for RemoteFile {
    fn access(&self) -> Access {
        Access::Random
    }

    fn prefetches(&self) -> bool {
        true
    }

    fn prefetch(&self, range: Range<u64>, job: &Job) {
        Prefetcher::of(job).add(&self.endpoint, self.unfetched(range));
    }

    fn reader(self: Arc<Self>, pass: Pass<'_>) -> Result<Arc<dyn Reader>> {
        Ok(Arc::new(RemoteReader { file: self, job: pass.job.clone() }))
    }
}

impl RemoteFile {
    /// The part of `range` that has not come with the first request.
    fn unfetched(&self, range: Range<u64>) -> Range<u64> {
        match self.first_at {
            0 => range.start.max(self.first.len() as u64)..range.end,
            suffix => range.start..range.end.min(suffix),
        }
    }
}

struct RemoteReader {
    file: Arc<RemoteFile>,
    job: Job,
}

impl RemoteReader {
    /// Fills the start of `dst`, and returns the number of bytes.
    fn read_some(&self, offset: u64, dst: &mut [u8]) -> Result<usize> {
        let RemoteFile { endpoint, first, first_at, cache } = &*self.file;
        let known = offset.checked_sub(*first_at).and_then(|within| first.get(within as usize..));
        if let Some(known) = known.filter(|known| !known.is_empty()) {
            let len = known.len().min(dst.len());
            dst[..len].copy_from_slice(&known[..len]);
            return Ok(len);
        }
        let prefetched = Prefetcher::of(&self.job).find(endpoint, offset)?;
        if let Some(fetch) = prefetched {
            return fetch.copy(offset, dst, &self.job);
        }
        let fetch = cache.find(endpoint, offset..offset + dst.len() as u64)?;
        fetch.copy(offset, dst, &self.job).inspect_err(|_| cache.clear())
    }
}

impl Reader for RemoteReader {
    fn read(&self, mut offset: u64, mut dst: &mut [u8]) -> Result<()> {
        while !dst.is_empty() {
            let len = self.read_some(offset, dst)?;
            (offset, dst) = (offset + len as u64, &mut dst[len..]);
        }
        Ok(())
    }

    fn read_many(&self, reads: &mut [(u64, &mut [u8])]) -> Result<()> {
        reads.sort_by_key(|read| read.0);
        let ranges = reads.iter().map(|(offset, dst)| self.file.unfetched(*offset..offset + dst.len() as u64));
        Prefetcher::of(&self.job).add_missing(&self.file.endpoint, ranges);
        reads.iter_mut().try_for_each(|(offset, dst)| self.read(*offset, dst))
    }

    fn finish(&self, _: &Job) -> Result<()> {
        Ok(())
    }
}
