//! A remote file as a payload.

use std::{
    collections::VecDeque,
    ops::Range,
    sync::{Arc, OnceLock},
};

use super::{
    cache::Cache,
    location::Location,
    network::{RetryConfig, Task},
    prefetch::{self, MAX_GAP, MAX_REQUESTS, PIECE},
    transfer::Endpoint,
};
use crate::{
    buffer::Buffer,
    error::Result,
    parallel::Job,
    storage::{Access, Object, Pass, Payload, Reader, Region, Spool},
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
    fn copy(&self, offset: u64, dst: &mut [u8]) -> Result<usize> {
        let buffer = self.task.result()?;
        let there = &buffer.bytes()[(offset - self.range.start) as usize..(self.range.end - self.range.start) as usize];
        let len = there.len().min(dst.len());
        dst[..len].copy_from_slice(&there[..len]);
        Ok(len)
    }
}

struct RemoteFile {
    endpoint: Arc<Endpoint>,
    head: Vec<u8>,
    cache: Arc<Cache>,
}

/// Opens a file, and also returns the commit that the hub has resolved its revision to.
pub(super) fn open(location: Location) -> Result<(Object, Option<String>)> {
    let endpoint = Arc::new(Endpoint { location, version: OnceLock::new(), retry: RetryConfig::from_env()? });
    let shared = endpoint.clone();
    let start = Task::start(async move {
        let mut spool = Spool::default();
        shared.transfer(0..HEAD, |bytes| spool.write(bytes)).await?;
        spool.into_region()
    })?
    .join()?;
    let commit = match &endpoint.location {
        Location::Web(web) => web.commit.get().cloned(),
        Location::Stored(_) => None,
    };
    let tag = endpoint.version.get().and_then(|version| version.tag.clone()).unwrap_or_default();
    let notice = (start.len() > HEAD).then_some("the server ignores Range requests, so all was downloaded");
    let bytes = match endpoint.version.get().and_then(|version| version.size).filter(|&size| size > start.len()) {
        Some(size) => {
            Region::new(RemoteFile { endpoint, head: start.head(HEAD as usize)?, cache: Cache::new(size) }, size)
        }
        None => start,
    };
    Ok((Object { version: Some(format!("{} {tag}", bytes.len())), notice, ..Object::of_bytes(bytes) }, commit))
}

impl Payload for RemoteFile {
    fn access(&self) -> Access {
        Access::Random
    }

    fn expect(&self, range: Range<u64>) -> bool {
        prefetch::add(&self.endpoint, range.start.max(self.head.len() as u64)..range.end);
        true
    }

    fn reader(self: Arc<Self>, _: Pass<'_>) -> Result<Arc<dyn Reader>> {
        Ok(self)
    }
}

impl Reader for RemoteFile {
    fn read(&self, mut offset: u64, mut dst: &mut [u8]) -> Result<()> {
        while !dst.is_empty() {
            let len = if let Some(head) = self.head.get(offset as usize..).filter(|head| !head.is_empty()) {
                let len = head.len().min(dst.len());
                dst[..len].copy_from_slice(&head[..len]);
                len
            } else if let Some(fetch) = prefetch::find(&self.endpoint, offset)? {
                fetch.copy(offset, dst)?
            } else {
                let fetch = self.cache.find(&self.endpoint, offset..offset + dst.len() as u64)?;
                fetch.copy(offset, dst).inspect_err(|_| self.cache.clear())?
            };
            (offset, dst) = (offset + len as u64, &mut dst[len..]);
        }
        Ok(())
    }

    /// What no forecast covers is merged over small gaps and fetched at once.
    fn read_many(&self, reads: &mut [(u64, &mut [u8])]) -> Result<()> {
        reads.sort_by_key(|read| read.0);
        let mut groups: VecDeque<(Range<u64>, Vec<usize>)> = VecDeque::new();
        for (number, (offset, dst)) in reads.iter_mut().enumerate() {
            let end = *offset + dst.len() as u64;
            if dst.len() as u64 > PIECE
                || end <= self.head.len() as u64
                || prefetch::find(&self.endpoint, *offset)?.is_some()
            {
                self.read(*offset, dst)?;
            } else if let Some((range, members)) =
                groups.back_mut().filter(|(range, _)| *offset <= range.end + MAX_GAP && end - range.start <= PIECE)
            {
                range.end = range.end.max(end);
                members.push(number);
            } else if !dst.is_empty() {
                groups.push_back((*offset..end, vec![number]));
            }
        }
        let mut under_way = VecDeque::new();
        loop {
            while let Some((range, members)) = groups.pop_front_if(|_| under_way.len() < MAX_REQUESTS / 4) {
                under_way.push_back((Fetch::start(&self.endpoint, range)?, members));
            }
            let Some((fetch, members)) = under_way.pop_front() else { return Ok(()) };
            members.into_iter().try_for_each(|number| fetch.copy(reads[number].0, reads[number].1).map(drop))?;
        }
    }

    fn finish(&self, _: &Job) -> Result<()> {
        Ok(())
    }
}
