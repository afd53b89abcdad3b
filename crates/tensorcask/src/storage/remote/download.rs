//! Large reads of remote files, which go from the connection straight into their destination.

use std::{
    mem,
    ops::Range,
    pin::pin,
    sync::{Arc, Mutex},
    task::{Context, Poll, Wake, Waker},
    thread::{self, Thread},
};

use futures_util::{TryStreamExt, stream};

use super::{
    network::network,
    object::RemoteFile,
    prefetch::{MAX_GAP, PIECE},
    transfer::Endpoint,
};
use crate::{
    error::{Error, Result},
    parallel::{Job, TICK, lock},
    storage::{Coalescing, Region},
};

const CONNECTIONS: usize = 32;
/// Requests grow up to this size, so that each connection waits for few answers.
const MAX_REQUEST: u64 = 8 * PIECE;
/// As many as the runtime has, which receive what these copy.
const MAX_THREADS: usize = 4;

/// A run of a file and its destination, with the number of the read that it belongs to.
struct Segment<'a> {
    start: u64,
    dst: &'a mut [u8],
    read: usize,
}

struct Request<'a> {
    endpoint: &'a Endpoint,
    range: Range<u64>,
    /// Disjoint, with the first one last.
    segments: Vec<Segment<'a>>,
}

impl Segment<'_> {
    fn end(&self) -> u64 {
        self.start + self.dst.len() as u64
    }

    /// Takes off what lies before `end`.
    fn split_front(&mut self, end: u64) -> Self {
        let (start, len) = (self.start, (end.min(self.end()) - self.start) as usize);
        let front;
        (front, self.dst) = mem::take(&mut self.dst).split_at_mut(len);
        self.start += len as u64;
        Self { start, dst: front, read: self.read }
    }
}

/// Takes off the next of `segments`, as far as it lies before `end`.
fn next_before<'a>(segments: &mut Vec<Segment<'a>>, end: u64) -> Option<Segment<'a>> {
    let front = segments.last_mut().filter(|next| next.start < end)?.split_front(end);
    segments.pop_if(|rest| rest.dst.is_empty());
    Some(front)
}

impl Request<'_> {
    async fn run(mut self, job: &Job, annotate: impl Fn(usize, Error) -> Error) -> Result<()> {
        let (mut at, first) = (self.range.start, self.segments.last().map_or(0, |first| first.read));
        let take = |bytes: &[u8]| {
            while let Some(Segment { start, dst, .. }) = next_before(&mut self.segments, at + bytes.len() as u64) {
                dst.copy_from_slice(&bytes[(start - at) as usize..][..dst.len()]);
                job.advance(dst.len() as u64)?;
            }
            at += bytes.len() as u64;
            Ok(())
        };
        let result = self.endpoint.transfer(self.range, take).await;
        result.map_err(|error| annotate(self.segments.last().map_or(first, |next| next.read), error))
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Runs `work` on this thread, and gives up if `job` is stopped. Unlike the runtime's own, it may be called from async code.
fn block_on(work: impl Future<Output = Result<()>>, job: &Job) -> Result<()> {
    let _runtime = network()?.enter();
    let mut work = pin!(tokio::task::coop::unconstrained(work));
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    loop {
        if let Poll::Ready(result) = work.as_mut().poll(&mut Context::from_waker(&waker)) {
            return result;
        }
        thread::park_timeout(TICK);
        job.advance(0)?;
    }
}

/// Returns `true` if `region` is a part of a remote file, with no decoding or check in between.
pub(crate) fn can_download(region: &Region) -> bool {
    region.payload_as::<RemoteFile>().is_some()
}

/// Fills each destination from its region, for which [`can_download`] holds. The regions are not empty, do not overlap,
/// and are sorted by file and place. `annotate` gets the number of the read that has failed.
pub(crate) fn download(
    reads: Vec<(Region, &mut [u8])>,
    job: &Job,
    annotate: impl Fn(usize, Error) -> Error + Sync,
) -> Result<()> {
    let (regions, destinations): (Vec<_>, Vec<_>) = reads.into_iter().unzip();
    let total: u64 = regions.iter().map(Region::len).sum();
    let coalescing =
        Coalescing { max_gap: MAX_GAP, max_len: total.div_ceil(CONNECTIONS as u64 - 2).clamp(PIECE, MAX_REQUEST) };
    let mut destinations = destinations.into_iter().enumerate();
    let mut requests = Vec::new();
    for of_file in regions.chunk_by(|first, second| first.identity().0 == second.identity().0) {
        let file = of_file[0].payload_as::<RemoteFile>().expect("the caller has checked");
        let segment = |(region, (read, dst)): (&Region, _)| Segment { start: region.identity().1, dst, read };
        let mut left: Vec<_> = of_file.iter().zip(&mut destinations).map(segment).collect();
        let ranges = left.iter().map(|segment| (segment.start..segment.end(), ()));
        let ranges = coalescing.coalesce(ranges, |(), _| (), |(), ()| Some(()));
        left.reverse();
        for (range, ()) in ranges {
            let mut segments: Vec<_> = std::iter::from_fn(|| next_before(&mut left, range.end)).collect();
            segments.reverse();
            requests.push(Request { endpoint: &file.endpoint, range, segments });
        }
    }
    let threads = job.threads().min(MAX_THREADS);
    let requests = Mutex::new(requests.into_iter());
    job.for_each(vec![(); threads], total, |()| {
        let next = stream::iter(std::iter::from_fn(|| lock(&requests).next().map(Ok)));
        block_on(next.try_for_each_concurrent(CONNECTIONS / threads, |request| request.run(job, &annotate)), job)
    })
}
