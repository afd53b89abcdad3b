//! State that calls share, made safe for `fork`.
//!
//! A forked child has none of its parent's other threads, so a lock that one of them held is never released, and what
//! it guarded may be half changed. Every lock that outlives a call therefore lies in a [`PerProcess`]. A value that is
//! made only once lies in a `OnceBox`, for which no thread ever waits.

use std::{
    process,
    sync::{Mutex, MutexGuard},
};

use once_cell::race::OnceBox;

/// A value of which each process has its own, starting from the default.
pub(crate) struct PerProcess<T>(OnceBox<Owned<T>>);

struct Owned<T> {
    process: u32,
    /// `None` only while it is dropped.
    value: Option<T>,
    /// The value of a process that was forked from the owner.
    child: PerProcess<T>,
}

impl<T> PerProcess<T> {
    pub(crate) const fn new() -> Self {
        Self(OnceBox::new())
    }
}

impl<T> Default for PerProcess<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T: Default> PerProcess<T> {
    pub(crate) fn get(&self) -> &T {
        let process = process::id();
        let new = || Box::new(Owned { process, value: Some(T::default()), child: Self::new() });
        let mut owned = self.0.get_or_init(new);
        // Only the last value can be ours. An ancestor that has ended may have had our number.
        while owned.process != process || owned.child.0.get().is_some() {
            owned = owned.child.0.get_or_init(new);
        }
        owned.value.as_ref().expect("a value is taken only when it is dropped")
    }
}

impl<T: Default> PerProcess<Mutex<T>> {
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        super::lock(self.get())
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // An ancestor's value may be half changed, so it is left alone.
        if self.process != process::id() || self.child.0.get().is_some() {
            std::mem::forget(self.value.take());
        }
    }
}
