//! Adds new names to the root. Of the index, only what differs from the one in the spare slot is written.

use std::ops::Range;

use super::{
    anchor::Anchor,
    append::{commit, next_slots, write_at_end},
    index::{self, Splice, Tensors},
    write::Part,
};
use crate::{
    engine::LazyTensor,
    error::Result,
    formats::{Addition, Input, Summary},
    parallel::Job,
    storage::Medium,
    tree::{Key, TAG},
};

/// A smaller index is decoded in about the time that it takes to find out whether that can be spared.
const LARGE_INDEX: u64 = 4 << 10;

/// What an addition must know about a file.
struct State {
    anchor: Anchor,
    index: Splice,
    /// Known only if the last change of the file was an addition of this process.
    spare: Option<Spare>,
}

/// The index before the last addition, whose entries are the first of the one in force.
struct Spare {
    /// What stands before the entries: the root's tag and count.
    head: Vec<u8>,
    entries_end: usize,
}

/// Whether the file has been appended to, and has an index that is worth not decoding.
pub(super) fn has_large_index(input: &Input<'_>) -> bool {
    matches!(Anchor::in_header(input), Ok(Some(Anchor { index, .. })) if index.end - index.start >= LARGE_INDEX)
}

impl State {
    fn of(input: &Input<'_>, known: Option<Summary>) -> Result<Option<Self>> {
        if let Some(known) = known.and_then(Summary::into_value::<Self>)
            && Anchor::in_header(input)?.is_some_and(|anchor| anchor == known.anchor)
        {
            return known.index.check(input.limits()).map(|()| Some(known));
        }
        let (anchor, bytes) = Anchor::find(input)?;
        Ok(Splice::of(&anchor, &bytes, input.limits())?.map(|index| Self { anchor, index, spare: None }))
    }

    /// The bytes of the new index that the spare slot has already.
    fn in_spare_slot(&self, input: &Input<'_>) -> Result<Range<usize>> {
        let Some(Spare { head, entries_end }) = &self.spare else { return Ok(0..0) };
        // An append that did not finish has begun its index with a higher count, if it has touched the slot at all.
        let is_untouched = input.file.read(self.index.slots.spare.start, head.len())? == *head;
        Ok(if is_untouched && head.len() == self.index.entries().start { head.len()..*entries_end } else { 0..0 })
    }

    /// Writes the index, to which entries have been added, and returns its anchor.
    fn write_index(&mut self, medium: &dyn Medium, input: &Input<'_>, end: u64) -> Result<Anchor> {
        let len = self.index.bytes.len();
        let (slots, end) = next_slots(medium, &self.index.slots, len, end)?;
        let kept = if slots.current == self.index.slots.spare { self.in_spare_slot(input)? } else { 0..0 };
        let (bytes, start) = (&mut self.index.bytes, slots.current.start);
        bytes.extend(index::encode_slots(&slots));
        if !kept.is_empty() {
            medium.write_at(start, &bytes[..kept.start])?;
        }
        let rest = if kept.is_empty() { 0 } else { kept.end };
        medium.write_at(start + rest as u64, &bytes[rest..])?;
        let anchor = Anchor::new(bytes, start, end);
        bytes.truncate(len);
        self.index.slots = slots;
        Ok(anchor)
    }
}

/// See `Handler::add_in_place`.
pub(super) fn add_entries(
    medium: &dyn Medium,
    addition: &Addition<'_>,
    known: Option<Summary>,
    job: &Job,
) -> Result<Option<Summary>> {
    let Addition { input, new, .. } = *addition;
    let Some(entries) = new.root.as_map().filter(|map| !map.is_empty()) else { return Ok(None) };
    let plain_name = |key| Key::as_str(key).filter(|name| !name.contains('/') && *name != TAG);
    let Some(names): Option<Vec<_>> = entries.iter().map(|(key, _)| plain_name(key)).collect() else { return Ok(None) };
    let tensors = Tensors::tie(Tensors::all(new)?);
    if tensors.has_ties() || !(new.metadata.is_empty() && new.attributes.is_empty() && new.types.is_empty()) {
        return Ok(None);
    }
    let Some(mut state) = State::of(input, known)? else { return Ok(None) };
    if names.iter().any(|name| state.index.may_have(name)) {
        return Ok(None);
    }
    let of_file = state.index.compression;
    let part = |tensor: &&LazyTensor| {
        Part::new(tensor, tensor.compression().or(addition.compression).unwrap_or(of_file), tensor.chunks())
    };
    let parts: Vec<Part> = tensors.distinct.iter().map(part).collect::<Result<_>>()?;
    let (old, old_entries) = (state.anchor.clone(), state.index.entries());
    let spare = Spare { head: state.index.bytes[..old_entries.start].to_vec(), entries_end: old_entries.end };
    let anchor = commit(medium, (input, &old), addition.sync, job, || {
        let (stored, end) = write_at_end(medium, old.end, &parts, of_file, job)?;
        state.index.add(&names, &index::encode_entries(entries, (&tensors, &stored)));
        state.write_index(medium, input, end)
    })?;
    let bytes = 2 * state.index.bytes.len();
    Ok(Some(Summary::new(State { anchor, spare: Some(spare), ..state }, bytes)))
}
