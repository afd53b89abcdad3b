//! Adds new names to an index as bytes, without decoding what it has.

use super::{
    Slots, Stored, Tensors,
    encode::{encode_plain_map, entry_encoder},
    encode_slots, field,
    group::{Found, Group},
    tag,
};
use crate::{
    codec::Compression,
    error::Result,
    formats::{
        Addition,
        cask::{
            anchor::{Anchor, HEADER_LEN},
            wire::Cursor,
        },
    },
    limits::Limits,
    tree::{Map, PythonTypes},
};

/// The root's body follows its tag.
const ROOT_AT: usize = 1;

/// An index whose root is a map, and what it takes to add entries to that.
pub(in crate::formats::cask) struct Splice {
    /// Without the field of the slots.
    pub(in crate::formats::cask) bytes: Vec<u8>,
    root: Group,
    /// A tie counts the tensors before its own, so new ones must then come last.
    has_tie: bool,
    metadata_len: usize,
    /// Whether its Python types say that tensors are torch's.
    is_torch: bool,
    pub(in crate::formats::cask) slots: Slots,
    pub(in crate::formats::cask) compression: Compression,
}

/// Passes over the body of a map, and returns `true` if it has a tensor or something unknown.
fn has_tensor(cursor: &mut Cursor<'_>, limits: &Limits) -> Result<bool> {
    let mut found = Found::default();
    found.skip_items(cursor, 2, 0, limits).map(|()| found.has_tensor)
}

/// The Python types of plain torch tensors.
fn only_torch() -> PythonTypes {
    let mut types = PythonTypes::new();
    types.set_torch(true);
    types
}

/// Returns `true` if the map of Python types in `body` has the one entry of [`only_torch`].
fn says_torch(mut body: Cursor<'_>, limits: &Limits) -> Result<bool> {
    let count_and_entry = encode_plain_map(only_torch().as_map());
    for _ in 0..body.count()? {
        if body.0.starts_with(&count_and_entry[1..]) {
            return Ok(true);
        }
        (0..2).try_for_each(|_| Found::default().skip_value(&mut body, 0, limits))?;
    }
    Ok(false)
}

impl Splice {
    /// `None` if the index has anything that new entries would disturb, such as a tensor after the root, which ties count.
    pub(in crate::formats::cask) fn of(anchor: &Anchor, index: &[u8], limits: &Limits) -> Result<Option<Self>> {
        let ([tag::MAP, body @ ..], mut found) = (index, Found::default()) else { return Ok(None) };
        let Some(root) = Group::of(body, &mut found, limits)? else { return Ok(None) };
        let (mut cursor, at) = (Cursor(&body[root.len()..]), |cursor: &Cursor<'_>| index.len() - cursor.0.len());
        if has_tensor(&mut cursor, limits)? {
            return Ok(None);
        }
        let mut splice = Self {
            bytes: index[..at(&cursor)].to_vec(),
            metadata_len: at(&cursor) - ROOT_AT - root.len(),
            root,
            has_tie: found.has_tie,
            is_torch: false,
            slots: Slots::of_new_file(anchor),
            compression: Compression::None,
        };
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
                field::PYTHON_TYPES => splice.is_torch = says_torch(body, limits)?,
                field::METADATA_DTYPES => {}
                field::ATTRIBUTES if !has_tensor(&mut body, limits)? => {}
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
        limits.check_nodes(self.root.count as u64)
    }

    /// Returns `true` if all that `addition` does is to add `entries`, which are its root.
    pub(in crate::formats::cask) fn can_take(&mut self, entries: &Map, addition: &Addition<'_>) -> Result<bool> {
        let Addition { input, new, replaces, .. } = *addition;
        let metadata = &self.bytes[ROOT_AT + self.root.len()..][..self.metadata_len];
        let keeps_metadata = new.metadata.is_empty() || encode_plain_map(&new.metadata) == metadata;
        let keeps_dtypes = new.metadata_dtypes.to_map(&new.metadata).is_empty();
        let keeps_types = new.types.is_empty() || (self.is_torch && new.types == only_torch());
        if !(keeps_metadata && keeps_dtypes && keeps_types && new.attributes.is_empty()) {
            return Ok(false);
        }
        self.root.can_take(&self.bytes[ROOT_AT..], entries, !self.has_tie && !replaces, input.limits())
    }

    /// Adds `entries`, whose `tensors` have no ties and are `stored` so.
    pub(in crate::formats::cask) fn add(&mut self, entries: &Map, tensors: &Tensors<'_>, stored: &[Stored]) {
        self.root.add(&mut self.bytes, ROOT_AT, entries, &mut entry_encoder(tensors, stored));
    }
}
