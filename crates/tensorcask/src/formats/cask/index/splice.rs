//! Adds entries to the root of an index as bytes. Passing over the old ones takes a small part of the time that
//! decoding and encoding them does.

use std::collections::HashSet;

use super::{Slots, field, tag};
use crate::{
    codec::Compression,
    error::Result,
    formats::cask::{
        anchor::{Anchor, HEADER_LEN},
        wire::{Cursor, IndexWriter},
    },
    limits::Limits,
    tree::TAG,
};

/// An index whose root is a map, cut where new entries go.
pub(in crate::formats::cask) struct Splice<'a> {
    count: usize,
    entries: &'a [u8],
    /// The metadata, and the fields but for the slots.
    rest: Vec<u8>,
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

/// The bytes that were read between two states of a cursor.
fn between<'a>(before: &'a [u8], after: &Cursor<'_>) -> &'a [u8] {
    &before[..before.len() - after.0.len()]
}

impl<'a> Splice<'a> {
    /// `None` if one of `names`, which have no slash, is in use; or if the index has anything that new entries would
    /// disturb, such as a tensor after the root, which ties count.
    pub(in crate::formats::cask) fn of(
        (anchor, index): (&Anchor, &'a [u8]),
        names: &HashSet<&[u8]>,
        limits: &Limits,
    ) -> Result<Option<Self>> {
        let mut cursor = Cursor(index);
        if cursor.byte()? != tag::MAP {
            return Ok(None);
        }
        let (count, start) = (cursor.count()?, cursor.0);
        for _ in 0..count {
            if cursor.byte()? != tag::TEXT {
                return Ok(None);
            }
            let key = cursor.blob()?;
            let group = key.split(|&byte| byte == b'/').next().unwrap_or(key);
            if names.contains(group) || key == TAG.as_bytes() {
                return Ok(None);
            }
            skip_value(&mut cursor, 1, limits)?;
        }
        let (entries, metadata) = (between(start, &cursor), cursor.0);
        if skip_items(&mut cursor, 2, 1, limits)? {
            return Ok(None);
        }
        let (rest, slots) = (between(metadata, &cursor).to_vec(), Slots::of_new_file(anchor));
        let mut splice = Self { count, entries, rest, slots, compression: Compression::None };
        loop {
            let start = cursor.0;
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
            splice.rest.extend_from_slice(between(start, &cursor));
        }
        let Slots { current, spare } = &splice.slots;
        let is_apart = spare.start >= HEADER_LEN && (spare.end <= current.start || spare.start >= current.end);
        let are_sound = current.end.max(spare.end) <= anchor.end && (spare.is_empty() || is_apart);
        Ok(are_sound.then_some(splice))
    }

    /// The index with `count` more entries, and without its slots.
    pub(in crate::formats::cask) fn with_entries(&self, count: usize, entries: &[u8]) -> Vec<u8> {
        let mut head = IndexWriter::default();
        head.byte(tag::MAP);
        head.size(self.count + count);
        [&head.0[..], self.entries, entries, &self.rest].concat()
    }
}
