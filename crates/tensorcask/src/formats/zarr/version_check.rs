//! Tells whether an array is still the one that was opened.
//!
//! A chunk that has gone with its store looks like one that was never written. So each read ends with a look at the
//! file that the array's metadata came from: a writer that replaces a store removes that file first.

use std::sync::Arc;

use super::json::{self, Json, Object};
use crate::{
    error::{Result, bail},
    parallel::Job,
    storage::{self, Span, Store},
};

#[derive(Clone, Default)]
pub(super) struct VersionCheck(Option<Arc<Seen>>);

struct Seen {
    key: String,
    version: String,
    /// That of the file's folder, with the file's contents, where changes in place can be told from a new array.
    local: Option<(String, Object)>,
}

fn version_of(file: &storage::Object) -> Option<String> {
    Some(format!("{} {}", file.version.as_ref()?, file.stamp))
}

fn folder_of(key: &str) -> &str {
    key.rsplit_once('/').map_or("", |(folder, _)| folder)
}

/// Returns `true` if `new` is `old` after an append or a change of attributes, which leave the old values as they are.
fn has_only_grown(old: &Object, new: &Object) -> bool {
    let lengths = |metadata: &Object| json::field::<Vec<u64>>(metadata, "shape").unwrap_or_default();
    let (before, after) = (lengths(old), lengths(new));
    let stays =
        |(key, value): (&String, &Json)| matches!(&**key, "shape" | "attributes") || new.get(key) == Some(value);
    old != new && old.iter().all(stays) && before.len() == after.len() && before.iter().zip(after).all(|(a, b)| *a <= b)
}

impl VersionCheck {
    /// For the file `key`, which holds `contents`.
    pub(super) fn new(store: &dyn Store, key: &str, file: &storage::Object, contents: &Object) -> Self {
        let local = || Some((store.identity(folder_of(key))?, contents.clone()));
        Self(version_of(file).map(|version| Arc::new(Seen { key: key.into(), version, local: local() })))
    }

    /// Text that differs once the file has been written again.
    pub(super) fn version(&self) -> &str {
        self.0.as_ref().map_or("", |seen| &seen.version)
    }

    pub(super) fn is_unchanged(&self, store: &dyn Store, job: &Job) -> Result<bool> {
        let Some(seen) = &self.0 else { return Ok(true) };
        let now = store.get(&seen.key, Span::First(1), job)?;
        Ok(now.as_ref().and_then(version_of).is_some_and(|version| version == seen.version))
    }

    pub(super) fn check(&self, store: &dyn Store, job: &Job) -> Result<()> {
        let Some(seen) = &self.0 else { return Ok(()) };
        let is_same = match &seen.local {
            None => self.is_unchanged(store, job)?,
            Some((identity, old)) => {
                let has_grown = || {
                    let file = store.get(&seen.key, Span::First(1), job).ok()??;
                    Some(has_only_grown(old, &json::parse(&file.bytes.head(usize::MAX).ok()?).ok()?))
                };
                let is_kept = self.is_unchanged(store, job)? || has_grown() == Some(true);
                is_kept && store.identity(folder_of(&seen.key)).as_ref() == Some(identity)
            }
        };
        if !is_same {
            bail!(Io, "the store has been replaced, changed or removed since it was opened; open it again");
        }
        Ok(())
    }
}
