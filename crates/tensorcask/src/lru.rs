//! The bounded cache behind all that is kept for a later read: fetched ranges, decoded chunks, tables and open files.
//!
//! Entries are few, and are found by a test such as "holds this offset", so the crates that look up keys do not fit.

use std::collections::VecDeque;

/// The bounds of an [`Lru`]. Its newest entry always stays, and its bytes do not count.
#[derive(Clone, Copy)]
pub(crate) struct Capacity {
    pub(crate) entries: usize,
    pub(crate) bytes: u64,
}

impl Capacity {
    pub(crate) const fn entries(entries: usize) -> Self {
        Self { entries, bytes: u64::MAX }
    }
}

/// Keeps the entries that were used last.
pub(crate) struct Lru<T> {
    /// Each with its size, the newest first.
    entries: VecDeque<(T, u64)>,
    bytes: u64,
}

impl<T> Default for Lru<T> {
    fn default() -> Self {
        Self { entries: VecDeque::new(), bytes: 0 }
    }
}

impl<T> Lru<T> {
    /// Finds an entry, which counts as a use of it.
    pub(crate) fn get(&mut self, is_wanted: impl Fn(&T) -> bool) -> Option<&T> {
        let position = self.entries.iter().position(|(entry, _)| is_wanted(entry))?;
        if position > 0 {
            let found = self.entries.remove(position)?;
            self.entries.push_front(found);
        }
        self.entries.front().map(|(entry, _)| entry)
    }

    /// Adds an entry of `bytes`, and returns those that make room for it, so that they can be dropped outside a lock.
    pub(crate) fn insert(&mut self, entry: T, bytes: u64, capacity: Capacity) -> Vec<T> {
        let mut evicted = Vec::new();
        while self.entries.len() >= capacity.entries || self.bytes > capacity.bytes {
            let Some((oldest, size)) = self.entries.pop_back() else { break };
            self.bytes -= size;
            evicted.push(oldest);
        }
        self.entries.push_front((entry, bytes));
        self.bytes += bytes;
        evicted
    }

    pub(crate) fn remove(&mut self, is_wanted: impl Fn(&T) -> bool) -> Option<T> {
        let position = self.entries.iter().position(|(entry, _)| is_wanted(entry))?;
        let (entry, size) = self.entries.remove(position)?;
        self.bytes -= size;
        Some(entry)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.entries.iter().map(|(entry, _)| entry)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_entry_that_was_used_longest_ago_goes_first() {
        let (mut cache, capacity) = (Lru::default(), Capacity { entries: 3, bytes: 10 });
        for entry in 0..3 {
            assert!(cache.insert(entry, 1, capacity).is_empty());
        }
        assert_eq!(cache.get(|&entry| entry == 0), Some(&0));
        assert_eq!(cache.insert(3, 100, capacity), [1]);
        assert_eq!(cache.insert(4, 1, capacity), [2, 0, 3]);
        assert_eq!((cache.remove(|&entry| entry == 4), cache.bytes), (Some(4), 0));
    }
}
