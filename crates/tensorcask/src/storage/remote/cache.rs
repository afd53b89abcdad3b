//! Serves the reads that nobody has announced: those of indexes, and of streams such as a tar shard.

use std::{
    collections::VecDeque,
    ops::Range,
    sync::{Arc, Mutex, Weak},
};

use super::{
    object::Fetch,
    prefetch::{MAX_GAP, PIECE},
    transfer::Endpoint,
};
use crate::{error::Result, parallel::PerProcess};

/// Fetching this much takes about as long as fetching one byte.
const MIN_FETCH: u64 = 128 << 10;
/// How much each fetch grows by while the reads go straight on.
const GROWTH: u64 = 4;
/// The pieces that are fetched ahead of a reader that has kept going.
const AHEAD: u64 = 4;
const MAX_KEPT: usize = 16;
const MAX_KEPT_BYTES: u64 = (AHEAD + 2) * PIECE;
/// A dataset keeps thousands of files open, so only this many keep what they have fetched.
const MAX_FILES: usize = 16;

pub(super) struct Cache {
    size: u64,
    fetches: PerProcess<Mutex<Fetches>>,
}

/// The one that was used last comes last.
type Fetches = VecDeque<Arc<Fetch>>;

fn len(range: &Range<u64>) -> u64 {
    range.end - range.start
}

impl Cache {
    pub(super) fn new(size: u64) -> Arc<Self> {
        Arc::new(Self { size, fetches: PerProcess::new() })
    }

    pub(super) fn clear(&self) {
        self.fetches.lock().clear();
    }

    /// A fetch that holds the start of `wanted`. The rest is then on its way too, as far as there is room.
    pub(super) fn find(self: &Arc<Self>, endpoint: &Arc<Endpoint>, wanted: Range<u64>) -> Result<Arc<Fetch>> {
        static RECENT: PerProcess<Mutex<VecDeque<Weak<Cache>>>> = PerProcess::new();
        let mut recent = RECENT.lock();
        recent.retain(|other| other.as_ptr() != Arc::as_ptr(self));
        recent.push_front(Arc::downgrade(self));
        let oldest = recent.get(MAX_FILES).and_then(Weak::upgrade);
        recent.truncate(MAX_FILES);
        drop(recent);
        oldest.into_iter().for_each(|oldest| oldest.clear());
        self.fetch(endpoint, wanted)
    }

    /// Requests are only started here. Their callers wait for them without the lock.
    fn fetch(&self, endpoint: &Arc<Endpoint>, wanted: Range<u64>) -> Result<Arc<Fetch>> {
        let mut fetches = self.fetches.lock();
        let found = self.cover(&mut fetches, endpoint, wanted)?;
        if len(&found.range) == PIECE {
            let mut end = found.range.end;
            while end < self.size.min(found.range.end + AHEAD * PIECE) {
                end = self.cover(&mut fetches, endpoint, end..end + PIECE)?.range.end;
            }
        }
        while fetches.len() > MAX_KEPT || fetches.iter().map(|fetch| len(&fetch.range)).sum::<u64>() > MAX_KEPT_BYTES {
            fetches.pop_front();
        }
        Ok(found)
    }

    fn cover(&self, fetches: &mut Fetches, endpoint: &Arc<Endpoint>, wanted: Range<u64>) -> Result<Arc<Fetch>> {
        let known = fetches.iter().position(|fetch| fetch.range.contains(&wanted.start));
        let fetch = match known.and_then(|at| fetches.remove(at)) {
            Some(fetch) => fetch,
            None => Fetch::start(endpoint, self.range_for(fetches, wanted))?,
        };
        fetches.push_back(fetch.clone());
        Ok(fetch)
    }

    fn range_for(&self, fetches: &Fetches, wanted: Range<u64>) -> Range<u64> {
        // An index at the end of a file is read backwards.
        if self.size - wanted.start <= MIN_FETCH {
            return self.size.saturating_sub(MIN_FETCH)..self.size;
        }
        let goes_on = |range: &&Range<u64>| (range.end..=range.end + MAX_GAP).contains(&wanted.start);
        let before = fetches.iter().map(|fetch| &fetch.range).filter(goes_on).map(len).max();
        let ahead = before.map_or(MIN_FETCH, |before| before * GROWTH).max(len(&wanted)).min(PIECE);
        wanted.start..self.size.min(wanted.start + ahead)
    }
}
