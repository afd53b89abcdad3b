//! A map within the bytes of an index, and what it takes to add entries to it without decoding the old ones.

use std::{
    borrow::Cow,
    collections::{HashMap, HashSet},
};

use super::tag;
use crate::{
    error::{Result, bail},
    formats::cask::wire::{Cursor, IndexWriter, checksum},
    limits::Limits,
    tree::{Key, Map, TAG, Value},
};

/// Finding a map among the entries of another passes over them all, so it is done for only so many at a time.
const MAX_CHILDREN: usize = 16;
/// The time to hash each prefix of a key grows with the square of its slashes.
const MAX_SLASHES: usize = 64;

/// What the values that were passed over hold.
#[derive(Default)]
pub(super) struct Found {
    /// Or something unknown, which may be one.
    pub(super) has_tensor: bool,
    pub(super) has_tie: bool,
}

impl Found {
    pub(super) fn skip_value(&mut self, cursor: &mut Cursor<'_>, depth: usize, limits: &Limits) -> Result<()> {
        match cursor.byte()? {
            tag::NULL | tag::FALSE | tag::TRUE => Ok(()),
            tag::NATURAL | tag::NEGATIVE => cursor.varint::<u128>().map(drop),
            tag::FLOAT => cursor.u64().map(drop),
            tag::TEXT | tag::BYTES => cursor.blob().map(drop),
            tag::LIST => self.skip_items(cursor, 1, depth + 1, limits),
            tag::MAP => self.skip_items(cursor, 2, depth + 1, limits),
            tag::TIE => {
                (self.has_tensor, self.has_tie) = (true, true);
                cursor.varint::<u128>().map(drop)
            }
            _ => {
                self.has_tensor = true;
                cursor.blob().map(drop)
            }
        }
    }

    /// Passes over the body of a list or a map, which has so many values to an item.
    pub(super) fn skip_items(
        &mut self,
        cursor: &mut Cursor<'_>,
        values: usize,
        depth: usize,
        limits: &Limits,
    ) -> Result<()> {
        limits.check_nesting(depth)?;
        (0..values * cursor.count()?).try_for_each(|_| self.skip_value(cursor, depth, limits))
    }
}

/// A key as it stands in a name.
fn read_key<'a>(cursor: &mut Cursor<'a>) -> Result<Cow<'a, str>> {
    Ok(match cursor.byte()? {
        tag::TEXT => cursor.text()?.into(),
        tag::NATURAL => cursor.varint::<i64>()?.to_string().into(),
        tag::NEGATIVE => (-1 - cursor.varint::<i64>()?).to_string().into(),
        other => bail!(Corrupt, "a value of kind {other} stands as the key of a map"),
    })
}

/// The hash of what stands before each slash of `key`.
fn prefixes_of(key: &str) -> impl Iterator<Item = u64> {
    key.match_indices('/').map(|(slash, _)| checksum(&key.as_bytes()[..slash]))
}

fn is_plain_key(key: &str) -> bool {
    key != TAG && key.matches('/').count() <= MAX_SLASHES
}

/// The body of a map: its count, and then its entries.
#[derive(Default)]
pub(super) struct Group {
    pub(super) count: usize,
    count_len: usize,
    entries_len: usize,
    /// As hashes. By chance a key may seem to be in use, which only costs time.
    keys: HashSet<u64>,
    prefixes: HashSet<u64>,
    /// The maps in it that have been looked into, each with where its body starts among the entries.
    children: HashMap<String, (usize, Group)>,
}

impl Group {
    /// `None` for a map that is more than a group of names, such as a sparse tensor.
    pub(super) fn of(body: &[u8], found: &mut Found, limits: &Limits) -> Result<Option<Self>> {
        let mut cursor = Cursor(body);
        let count = cursor.count()?;
        limits.check_nodes(count as u64)?;
        let mut group = Self { count, count_len: body.len() - cursor.0.len(), ..Self::default() };
        for _ in 0..count {
            let key = read_key(&mut cursor)?;
            if !is_plain_key(&key) {
                return Ok(None);
            }
            group.note_key(&key);
            found.skip_value(&mut cursor, 1, limits)?;
        }
        group.entries_len = body.len() - cursor.0.len() - group.count_len;
        Ok(Some(group))
    }

    pub(super) fn len(&self) -> usize {
        self.count_len + self.entries_len
    }

    fn note_key(&mut self, key: &str) {
        self.keys.insert(checksum(key.as_bytes()));
        self.prefixes.extend(prefixes_of(key));
    }

    /// The one entry called `name`, if that is a group.
    fn find_child(&self, body: &[u8], name: &str, limits: &Limits) -> Result<Option<(usize, Self)>> {
        let entries = &body[self.count_len..self.len()];
        let (mut cursor, mut values) = (Cursor(entries), Vec::new());
        for _ in 0..self.count {
            if read_key(&mut cursor)? == name {
                values.push(cursor.0);
            }
            Found::default().skip_value(&mut cursor, 1, limits)?;
        }
        let [[tag::MAP, child @ ..]] = values[..] else { return Ok(None) };
        Ok(Self::of(child, &mut Found::default(), limits)?.map(|group| (entries.len() - child.len(), group)))
    }

    /// Returns `true` if all names in `new` are new, so that [`add`](Self::add) may be called with it. Only if
    /// `may_descend` can they lie within a map that is there already.
    pub(super) fn can_take(&mut self, body: &[u8], new: &Map, may_descend: bool, limits: &Limits) -> Result<bool> {
        if self.children.len() > MAX_CHILDREN {
            self.children.clear();
        }
        let (mut names, mut descents) = (HashSet::new(), 0);
        for (key, value) in new.iter() {
            let name = key.to_string();
            let hash = checksum(name.as_bytes());
            // A name with slashes can also be spelled as maps within maps.
            let shares_path = || self.prefixes.contains(&hash) || prefixes_of(&name).any(|it| self.keys.contains(&it));
            if !is_plain_key(&name) || !names.insert(hash) || shares_path() {
                return Ok(false);
            }
            if !self.keys.contains(&hash) {
                continue;
            }
            descents += 1;
            let Some(inner) = value.as_map().filter(|_| may_descend && descents <= MAX_CHILDREN) else {
                return Ok(false);
            };
            let known = self.children.remove(&name).map(Ok);
            let Some(child) = known.or_else(|| self.find_child(body, &name, limits).transpose()) else {
                return Ok(false);
            };
            let (offset, child) = self.children.entry(name).or_insert(child?);
            if !child.can_take(&body[self.count_len + *offset..], inner, true, limits)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Adds `new` to the body that starts at `start` in `bytes`. `encode` gets its entries in their order.
    pub(super) fn add(
        &mut self,
        bytes: &mut Vec<u8>,
        start: usize,
        new: &Map,
        encode: &mut dyn FnMut(&Key, &Value) -> Vec<u8>,
    ) {
        let mut added = Vec::new();
        for (key, value) in new.iter() {
            let name = key.to_string();
            let Some(((offset, child), inner)) = self.children.get_mut(&name).zip(value.as_map()) else {
                added.extend(encode(key, value));
                self.note_key(&name);
                self.count += 1;
                continue;
            };
            let (offset, old_len) = (*offset, child.len());
            child.add(bytes, start + self.count_len + offset, inner, encode);
            let new_len = child.len();
            for (later, _) in self.children.values_mut().filter(|(other, _)| *other > offset) {
                *later = *later + new_len - old_len;
            }
            self.entries_len = self.entries_len + new_len - old_len;
        }
        let (end, mut count) = (start + self.len(), IndexWriter::default());
        count.size(self.count);
        bytes.splice(end..end, added.iter().copied());
        bytes.splice(start..start + self.count_len, count.0.iter().copied());
        (self.count_len, self.entries_len) = (count.0.len(), self.entries_len + added.len());
    }
}
