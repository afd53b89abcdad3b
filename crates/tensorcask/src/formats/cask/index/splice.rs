//! Adds entries to the root of an index as bytes, without decoding the old ones.

use std::{collections::HashSet, ops::Range};

use super::{Slots, encode_slots, field, tag};
use crate::{
    codec::Compression,
    error::Result,
    formats::cask::{
        anchor::{Anchor, HEADER_LEN},
        wire::{Cursor, IndexWriter, checksum},
    },
    limits::Limits,
    tree::TAG,
};

/// An index whose root is a map, and what it takes to add entries to that.
pub(in crate::formats::cask) struct Splice {
    /// Without the field of the slots.
    pub(in crate::formats::cask) bytes: Vec<u8>,
    count: usize,
    /// Where the root's entries lie in `bytes`. Its tag and its count stand before them.
    entries: Range<usize>,
    /// The hash of each key, up to its first slash.
    groups: HashSet<u64>,
    pub(in crate::formats::cask) slots: Slots,
    pub(in crate::formats::cask) compression: Compression,
}

/// Passes over a value, and returns whether it has a tensor, or something unknown.
fn skip_value(cursor: &mut Cursor<'_>, depth: usize, limits: &Limits) -> Result<bool> {
    match cursor.byte()? {
        tag::NULL | tag::FALSE | tag::TRUE => Ok(false),
        tag::NATURAL | tag::NEGATIVE => cursor.varint::<u128>().map(|_| false),
        tag::FLOAT => cursor.u64().map(|_| false),
        tag::TEXT | tag::BYTES => cursor.blob().map(|_| false),
        tag::LIST => skip_items(cursor, 1, depth + 1, limits),
        tag::MAP => skip_items(cursor, 2, depth + 1, limits),
        tag::TIE => cursor.varint::<u128>().map(|_| true),
        _ => cursor.blob().map(|_| true),
    }
}

/// As [`skip_value`], for the body of a list or a map, which has so many values to an item.
fn skip_items(cursor: &mut Cursor<'_>, values: usize, depth: usize, limits: &Limits) -> Result<bool> {
    limits.check_nesting(depth)?;
    (0..values * cursor.count()?).try_fold(false, |has_tensor, _| Ok(skip_value(cursor, depth, limits)? || has_tensor))
}

fn group_of(key: &[u8]) -> u64 {
    checksum(key.split(|&byte| byte == b'/').next().unwrap_or(key))
}

impl Splice {
    /// `None` if the index has anything that new entries would disturb, such as a tensor after the root, which ties count.
    pub(in crate::formats::cask) fn of(anchor: &Anchor, index: &[u8], limits: &Limits) -> Result<Option<Self>> {
        let (mut cursor, at) = (Cursor(index), |cursor: &Cursor<'_>| index.len() - cursor.0.len());
        if cursor.byte()? != tag::MAP {
            return Ok(None);
        }
        let (count, start) = (cursor.count()?, at(&cursor));
        limits.check_nodes(count as u64)?;
        let mut groups = HashSet::new();
        for _ in 0..count {
            if cursor.byte()? != tag::TEXT {
                return Ok(None);
            }
            groups.insert(group_of(cursor.blob()?));
            skip_value(&mut cursor, 1, limits)?;
        }
        let entries = start..at(&cursor);
        if groups.contains(&group_of(TAG.as_bytes())) || skip_items(&mut cursor, 2, 1, limits)? {
            return Ok(None);
        }
        let (bytes, slots) = (index[..at(&cursor)].to_vec(), Slots::of_new_file(anchor));
        let mut splice = Self { bytes, count, entries, groups, slots, compression: Compression::None };
        loop {
            let start = at(&cursor);
            let Some((id, mut body)) = cursor.field()? else { break };
            match id {
                field::SLOTS => {
                    splice.slots = Slots::read(body, anchor)?;
                    continue;
                }
                field::COMPRESSION => match body.text()?.parse() {
                    Ok(compression) => splice.compression = compression,
                    Err(_) => return Ok(None),
                },
                field::PYTHON_TYPES | field::METADATA_DTYPES => {}
                field::ATTRIBUTES if !skip_items(&mut body, 2, 0, limits)? => {}
                _ => return Ok(None),
            }
            splice.bytes.extend_from_slice(&index[start..at(&cursor)]);
        }
        let Slots { current, spare } = &splice.slots;
        let is_apart = spare.start >= HEADER_LEN && (spare.end <= current.start || spare.start >= current.end);
        let are_sound = current.end.max(spare.end) <= anchor.end && (spare.is_empty() || is_apart);
        Ok(are_sound.then_some(splice))
    }

    /// Holds the index to the limits, as reading it would.
    pub(in crate::formats::cask) fn check(&self, limits: &Limits) -> Result<()> {
        limits.check_index((self.bytes.len() + encode_slots(&self.slots).len()) as u64)?;
        limits.check_nodes(self.count as u64)
    }

    /// Whether `name`, which has no slash, may be in use. By chance it may seem so when it is not.
    pub(in crate::formats::cask) fn may_have(&self, name: &str) -> bool {
        self.groups.contains(&group_of(name.as_bytes()))
    }

    pub(in crate::formats::cask) fn entries(&self) -> Range<usize> {
        self.entries.clone()
    }

    /// Adds the encoded `entries`, which have these `names`.
    pub(in crate::formats::cask) fn add(&mut self, names: &[&str], entries: &[u8]) {
        self.groups.extend(names.iter().map(|name| group_of(name.as_bytes())));
        self.count += names.len();
        let mut head = IndexWriter::default();
        head.byte(tag::MAP);
        head.size(self.count);
        let Range { start, end } = self.entries;
        self.entries = head.0.len()..head.0.len() + (end - start) + entries.len();
        self.bytes.splice(end..end, entries.iter().copied());
        self.bytes.splice(..start, head.0);
    }
}
