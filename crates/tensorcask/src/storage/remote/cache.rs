//! Serves the reads that nobody has prefetched: those of indexes, and of streams such as a tar shard.

use std::{
    ops::Range,
    sync::{Arc, Mutex, Weak},
};

use super::{
    object::Fetch,
    prefetch::{MAX_GAP, PIECE},
    transfer::Endpoint,
};
use crate::{
    error::Result,
    lru::{Capacity, Lru},
    parallel::PerProcess,
};

/// Fetching this much takes about as long as fetching one byte.
const MIN_FETCH: u64 = 128 << 10;
/// How much each fetch grows by while the reads go straight on.
const GROWTH: u64 = 4;
/// The pieces that are fetched ahead of a reader that has kept going.
const AHEAD: u64 = 4;
const KEPT: Capacity = Capacity { entries: 16, bytes: (AHEAD + 1) * PIECE };
/// A dataset keeps thousands of files open, so only this many keep what they have fetched.
const FILES: Capacity = Capacity::entries(16);

pub(super) struct Cache {
    size: u64,
    fetches: PerProcess<Mutex<Fetches>>,
}

type Fetches = Lru<Arc<Fetch>>;

fn len(range: &Range<u64>) -> u64 {
    range.end - range.start
}

impl Cache {
    pub(super) fn new(size: u64) -> Arc<Self> {
        Arc::new(Self { size, fetches: PerProcess::new() })
    }

    pub(super) fn clear(&self) {
        *self.fetches.lock() = Lru::default();
    }

    /// A fetch that holds the start of `wanted`. The rest is then on its way too, as far as there is room.
    pub(super) fn find(self: &Arc<Self>, endpoint: &Arc<Endpoint>, wanted: Range<u64>) -> Result<Arc<Fetch>> {
        static RECENT: PerProcess<Mutex<Lru<Weak<Cache>>>> = PerProcess::new();
        let mut recent = RECENT.lock();
        let is_known = recent.get(|other| other.as_ptr() == Arc::as_ptr(self)).is_some();
        let evicted = if is_known { Vec::new() } else { recent.insert(Arc::downgrade(self), 0, FILES) };
        drop(recent);
        evicted.iter().filter_map(Weak::upgrade).for_each(|oldest| oldest.clear());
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
        Ok(found)
    }

    fn cover(&self, fetches: &mut Fetches, endpoint: &Arc<Endpoint>, wanted: Range<u64>) -> Result<Arc<Fetch>> {
        if let Some(known) = fetches.get(|fetch| fetch.range.contains(&wanted.start)) {
            return Ok(known.clone());
        }
        let fetch = Fetch::start(endpoint, self.range_for(fetches, wanted))?;
        fetches.insert(fetch.clone(), len(&fetch.range), KEPT);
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
