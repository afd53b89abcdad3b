//! Holds what a file unfolds to against the bytes that it stores. Each format checks its own claims; what is counted
//! here only shows in the sum, such as wrappers within wrappers or thousands of views of one storage.

#![allow(clippy::mutable_key_type, reason = "only a tensor's label can change, and that is no part of its identity")]

use std::{
    collections::HashSet,
    io::{self, Read},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use crate::{
    engine::{ByIdentity, LazyTensor},
    error::Result,
    limits::{Limits, check_expansion},
    tree::{Key, Value},
};

/// Shared by a file and all that it holds or names.
#[derive(Default)]
pub(super) struct ExpansionBudget {
    stored: AtomicU64,
    unpacked: AtomicU64,
    names: AtomicU64,
    /// The bytes of tensors whose format has [accounted](super::Handler::accounts_for_tensors) for them.
    accounted: AtomicU64,
}

fn add(counter: &AtomicU64, bytes: u64) {
    let _ = counter.fetch_update(Relaxed, Relaxed, |so_far| Some(so_far.saturating_add(bytes)));
}

impl ExpansionBudget {
    pub(super) fn add_file(&self, len: u64) {
        add(&self.stored, len);
    }

    pub(super) fn add_accounted(&self, root: &mut Value, sizes: Sizes, limits: &Limits) {
        // Telling ties apart takes time, and makes no difference to most files.
        if sizes.tensors <= limits.max_expanded_bytes() - limits.expanded_bytes {
            return;
        }
        for_each_distinct(root, |value, bytes| {
            add(&self.accounted, bytes);
            value
        });
    }

    fn so_far(&self, limits: &Limits) -> Limits {
        limits.for_file(self.stored.load(Relaxed))
    }

    /// `reader`, which fails once all that has been unpacked is more than the size of the files allows.
    pub(super) fn unpacking(&self, reader: impl Read, limits: &Limits) -> impl Read {
        Unpacking { reader, unpacked: &self.unpacked, max_bytes: self.so_far(limits).max_expanded_bytes() }
    }

    /// Every name repeats the keys above it, so a long key over many values takes more room than the file.
    pub(super) fn check_names(&self, sizes: Sizes, limits: &Limits) -> Result<()> {
        add(&self.names, sizes.names);
        self.so_far(limits).check_repeated(self.names.load(Relaxed))
    }

    /// Makes the tensors unreadable that take their sum past what the size of the files allows, and returns that bound.
    pub(super) fn bound_tensors(&self, root: &mut Value, sizes: Sizes, limits: &Limits) -> u64 {
        let (max_bytes, mut total) =
            (self.so_far(limits).max_expanded_bytes().saturating_add(self.accounted.load(Relaxed)), 0u64);
        if sizes.tensors > max_bytes {
            for_each_distinct(root, |value, bytes| match check_expansion(total.saturating_add(bytes), max_bytes) {
                Ok(()) => {
                    total += bytes;
                    value
                }
                Err(error) => Value::Unreadable(error),
            });
        }
        max_bytes
    }
}

/// The tensor, unless it has a grid of chunks. That may be of any size, and is bounded when it is read.
fn bounded(value: &Value) -> Option<&LazyTensor> {
    value.as_tensor().filter(|tensor| !tensor.is_bounded_when_read())
}

/// Replaces each tensor by what `change` makes of it and its size. A tie to a tensor that was kept is passed by.
fn for_each_distinct(root: &mut Value, mut change: impl FnMut(Value, u64) -> Value) {
    let mut kept = HashSet::new();
    root.for_each_stored_tensor(&mut |value| {
        let Some(key) = bounded(value).cloned().map(ByIdentity).filter(|key| !kept.contains(key)) else { return };
        *value = change(std::mem::take(value), key.0.byte_len());
        if value.as_tensor().is_some() {
            kept.insert(key);
        }
    });
}

/// The bytes that the names and the tensors of a tree take. Tied tensors count once for each name.
#[derive(Clone, Copy, Default)]
pub(super) struct Sizes {
    names: u64,
    tensors: u64,
}

impl Sizes {
    pub(super) fn of(root: &Value) -> Self {
        let mut sizes = Self::default();
        sizes.add(root, 0);
        sizes
    }

    fn add(&mut self, value: &Value, name: u64) {
        let key_len = |key: &Key| if let Key::Str(text) = key { text.len() as u64 + 1 } else { 2 };
        self.names = self.names.saturating_add(name);
        match value {
            Value::Map(map) => map.iter().for_each(|(key, child)| self.add(child, name + key_len(key))),
            Value::List(items) => items.iter().for_each(|item| self.add(item, name + 2)),
            leaf => {
                self.names = self.names.saturating_add(size_of::<String>() as u64);
                self.tensors = self.tensors.saturating_add(bounded(leaf).map_or(0, LazyTensor::byte_len));
            }
        }
    }
}

struct Unpacking<'a, R> {
    reader: R,
    unpacked: &'a AtomicU64,
    max_bytes: u64,
}

impl<R: Read> Read for Unpacking<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        check_expansion(self.unpacked.load(Relaxed), self.max_bytes)?;
        self.reader.read(buffer).inspect(|&len| add(self.unpacked, len as u64))
    }
}
