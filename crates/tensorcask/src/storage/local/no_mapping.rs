//! Only Linux has the guard against truncation, so elsewhere scattered bytes are read one run at a time.

pub(in crate::storage) enum GuardedMapping {}

impl GuardedMapping {
    pub(in crate::storage) fn new(_: &std::fs::File, _: u64) -> Option<Self> {
        None
    }

    pub(in crate::storage) fn lend<T>(&self, _: impl FnOnce(&[u8]) -> T) -> Option<T> {
        match *self {}
    }
}
