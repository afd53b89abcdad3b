//! The SHA-256 of each row.

use std::{
    io::{self, Write},
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
};

use sha2::{Digest, Sha256};

use super::Listing;
use crate::progress::Bar;

/// A hash takes one core, and the reading that feeds it has threads and buffers of its own.
const MAX_HASHES_AT_ONCE: usize = 8;

struct Hasher<'a> {
    state: Sha256,
    advance: &'a dyn Fn(u64),
}

impl Write for Hasher<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.state.update(bytes);
        (self.advance)(bytes.len() as u64);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Listing<'_> {
    /// Gives each row a hash or an error. 0 `threads` stand for one a core.
    pub(crate) fn hash(&mut self, threads: usize) {
        let threads = if threads == 0 { thread::available_parallelism().map_or(1, usize::from) } else { threads };
        let helpers = threads.min(MAX_HASHES_AT_ONCE).min(self.rows.len()).saturating_sub(1);
        let (bar, done, total) = (Bar::new("hashing"), AtomicU64::new(0), self.bytes());
        let set = bar.setter();
        let advance = |bytes: u64| set(done.fetch_add(bytes, Relaxed) + bytes, total);
        let queue = Mutex::new(self.rows.iter_mut());
        let drain = || {
            while let Some(row) = queue.lock().ok().and_then(|mut rows| rows.next()) {
                let Some(dense) = row.dense.clone() else { continue };
                let mut hasher = Hasher { state: Sha256::new(), advance: &advance };
                match dense.and_then(|tensor| tensor.write_to(&mut hasher)) {
                    Ok(()) => row.sha256 = Some(format!("{:x}", hasher.state.finalize())),
                    Err(error) => row.error = Some(error),
                }
            }
        };
        thread::scope(|scope| {
            // Where threads cannot be had, this one does all the work.
            (0..helpers).for_each(|_| drop(thread::Builder::new().spawn_scoped(scope, drain)));
            drain();
        });
    }
}
