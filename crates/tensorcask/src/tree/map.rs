//! Maps that keep their order, and integer keys.

use std::{
    fmt,
    hash::{Hash, Hasher},
    ops::{Deref, DerefMut},
    sync::Arc,
};

use hashbrown::DefaultHashBuilder;
use indexmap::{Equivalent, IndexMap};

use super::Value;

/// The key of a [`Map`] entry.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Key {
    /// Text.
    Str(String),
    /// An integer, as in the state of a PyTorch optimizer.
    Int(i64),
}

impl Key {
    pub(crate) fn as_str(&self) -> Option<&str> {
        if let Self::Str(text) = self { Some(text) } else { None }
    }
}

/// Text hashes as `str` does, so that it can be looked up without a `String`.
impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Str(text) => text.as_str().hash(state),
            Self::Int(number) => number.hash(state),
        }
    }
}

#[derive(Hash)]
struct Text<'a>(&'a str);

impl Equivalent<Key> for Text<'_> {
    fn equivalent(&self, key: &Key) -> bool {
        matches!(key, Key::Str(text) if text == self.0)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Str(text) => text.fmt(f),
            Self::Int(number) => number.fmt(f),
        }
    }
}

impl From<String> for Key {
    fn from(text: String) -> Self {
        Self::Str(text)
    }
}

impl From<&str> for Key {
    fn from(text: &str) -> Self {
        Self::Str(text.into())
    }
}

impl From<i64> for Key {
    fn from(number: i64) -> Self {
        Self::Int(number)
    }
}

/// Values by key, in the order in which they were inserted. Order does not count for equality.
///
/// ```
/// use tensorcask::{Key, Map};
///
/// let mut map = Map::new();
/// map.insert("step", 7);
/// map.insert(0, "first");
/// assert_eq!((map.len(), map.is_empty(), map.get("0")), (2, false, Some(&"first".into())));
/// assert_eq!(map.remove("step"), Some(7.into()));
/// assert_eq!(map.iter().next().unwrap().0, &Key::from(0));
/// ```
#[derive(Clone, Default, PartialEq)]
pub struct Map(pub(super) Entries);

/// Shared among clones until one is changed: thousands of blocks may have the same labels.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Entries(Arc<IndexMap<Key, Value, DefaultHashBuilder>>);

impl Deref for Entries {
    type Target = IndexMap<Key, Value, DefaultHashBuilder>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Entries {
    fn deref_mut(&mut self) -> &mut Self::Target {
        Arc::make_mut(&mut self.0)
    }
}

/// Up to this many keys, comparing them all is quicker than hashing one.
const FEW: usize = 8;

impl Map {
    /// An empty map.
    pub fn new() -> Self {
        Self::default()
    }

    pub(crate) fn with_capacity(entries: usize) -> Self {
        Self(Entries(Arc::new(IndexMap::with_capacity_and_hasher(entries, Default::default()))))
    }

    /// The number of entries.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are no entries.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds an entry at the end, or replaces the value of an existing one and returns the old value.
    pub fn insert(&mut self, key: impl Into<Key>, value: impl Into<Value>) -> Option<Value> {
        self.0.insert(key.into(), value.into())
    }

    pub(super) fn position(&self, key: &str) -> Option<usize> {
        let text = Text(key);
        let found = match self.len() {
            ..=FEW => self.0.keys().position(|known| text.equivalent(known)),
            _ => self.0.get_index_of(&text),
        };
        found.or_else(|| self.0.get_index_of(&Key::Int(super::paths::integer(key)?)))
    }

    /// The value under the text `key`, or else under the integer that it spells.
    pub fn get(&self, key: &str) -> Option<&Value> {
        Some(&self.0[self.position(key)?])
    }

    /// Takes out what [`get`](Self::get) would find, and keeps the order of the rest.
    pub fn remove(&mut self, key: &str) -> Option<Value> {
        let at = self.position(key)?;
        Some(self.0.shift_remove_index(at)?.1)
    }

    /// Keeps the entries whose keys, as text, `keep` returns `true` for.
    pub(crate) fn retain(&mut self, mut keep: impl FnMut(&str) -> bool) {
        self.0.retain(|key, _| match key {
            Key::Str(text) => keep(text),
            Key::Int(number) => keep(&number.to_string()),
        });
    }

    /// The entries, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&Key, &Value)> + DoubleEndedIterator + Clone {
        self.0.iter()
    }

    /// The same for clones that have not been changed.
    pub(crate) fn address(&self) -> usize {
        Arc::as_ptr(&self.0.0).addr()
    }

    pub(crate) fn into_entries(self) -> impl ExactSizeIterator<Item = (Key, Value)> {
        Arc::unwrap_or_clone(self.0.0).into_iter()
    }
}

impl<K: Into<Key>, V: Into<Value>> FromIterator<(K, V)> for Map {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let mut map = Self::new();
        map.extend(entries);
        map
    }
}

impl<K: Into<Key>, V: Into<Value>> Extend<(K, V)> for Map {
    fn extend<I: IntoIterator<Item = (K, V)>>(&mut self, entries: I) {
        self.0.extend(entries.into_iter().map(|(key, value)| (key.into(), value.into())));
    }
}

impl fmt::Debug for Map {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
