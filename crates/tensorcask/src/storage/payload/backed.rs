//! Tells a decoded payload where its stored bytes lie, so that remote ones can be fetched ahead.

use std::{ops::Range, sync::Arc};

use super::{Access, Pass, Payload, Reader, Region};
use crate::{error::Result, parallel::Job};

struct Backed {
    decoded: Region,
    stored: Region,
}

impl Region {
    pub(crate) fn stored_in(self, stored: Self) -> Self {
        let len = self.len;
        if stored.prefetches() { Self::new(Backed { decoded: self, stored }, len) } else { self }
    }
}

impl Payload for Backed {
    fn chunk_len(&self) -> Option<u64> {
        self.decoded.chunk_len()
    }

    fn access(&self) -> Access {
        self.decoded.access()
    }

    fn prefetches(&self) -> bool {
        true
    }

    fn prefetch(&self, range: Range<u64>, job: &Job) {
        // Where a part is stored is not known, so only a read of most of it counts.
        if range.end - range.start > self.decoded.len / 2 {
            self.stored.prefetch(0..self.stored.len, job);
        }
    }

    fn reader(self: Arc<Self>, pass: Pass<'_>) -> Result<Arc<dyn Reader>> {
        self.decoded.reader(pass)
    }
}
