//! Adds new names. Of the index, only what differs from the one in the spare slot is written.

use super::{
    anchor::Anchor,
    append::{commit, next_slots, write_at_end},
    index::{self, Splice, Tensors},
    write::Part,
};
use crate::{
    buffer::with_scratch,
    engine::LazyTensor,
    error::Result,
    formats::{Addition, Input, Summary},
    parallel::Job,
    storage::Medium,
};

/// A smaller index is decoded in about the time that it takes to find out whether that can be spared.
const LARGE_INDEX: u64 = 4 << 10;
/// The unit in which an index is compared with the one that it replaces.
const SECTOR: usize = 512;

/// What an addition must know about a file.
struct State {
    anchor: Anchor,
    index: Splice,
    /// Whether the last change of the file was an addition of this process. After one that failed, bytes that can be
    /// read from the spare slot may never reach the disk.
    trusts_spare: bool,
}

/// Whether the file has been appended to, and has an index that is worth not decoding.
pub(super) fn has_large_index(input: &Input<'_>) -> bool {
    matches!(Anchor::in_header(input), Ok(Some(Anchor { index, .. })) if index.end - index.start >= LARGE_INDEX)
}

/// Makes the `old` bytes at `start` the `new` ones, of the same length.
fn write_changes(medium: &dyn Medium, start: u64, old: &[u8], new: &[u8]) -> Result<()> {
    let are_changed: Vec<_> = old.chunks(SECTOR).zip(new.chunks(SECTOR)).map(|(old, new)| old != new).collect();
    let mut at = 0;
    for alike in are_changed.chunk_by(|first, second| first == second) {
        let end = new.len().min(at + alike.len() * SECTOR);
        if alike[0] {
            medium.write_at(start + at as u64, &new[at..end])?;
        }
        at = end;
    }
    Ok(())
}

impl State {
    fn of(input: &Input<'_>, known: Option<Summary>) -> Result<Option<Self>> {
        if let Some(known) = known.and_then(Summary::into_value::<Self>)
            && Anchor::in_header(input)?.is_some_and(|anchor| anchor == known.anchor)
        {
            return known.index.check(input.limits()).map(|()| Some(known));
        }
        let (anchor, bytes) = Anchor::find(input)?;
        Ok(Splice::of(&anchor, &bytes, input.limits())?.map(|index| Self { anchor, index, trusts_spare: false }))
    }

    /// Writes the index, to which entries have been added, and returns its anchor.
    fn write_index(&mut self, medium: &dyn Medium, input: &Input<'_>, end: u64) -> Result<Anchor> {
        let len = self.index.bytes.len();
        let (slots, end) = next_slots(medium, &self.index.slots, len, end)?;
        let is_known = self.trusts_spare && slots.current == self.index.slots.spare;
        let (bytes, start) = (&mut self.index.bytes, slots.current.start);
        bytes.extend(index::encode_slots(&slots));
        match is_known {
            true => with_scratch(bytes.len(), |old| {
                input.file.read_into(start, old)?;
                write_changes(medium, start, old, bytes)
            })?,
            false => medium.write_at(start, bytes)?,
        }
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
    let tensors = Tensors::tie(Tensors::all(new)?);
    if tensors.has_ties() || new.metadata.iter().any(|(_, value)| value.is_container() || value.tensor().is_some()) {
        return Ok(None);
    }
    let Some(mut state) = State::of(input, known)? else { return Ok(None) };
    if !state.index.can_take(entries, addition)? {
        return Ok(None);
    }
    let of_file = state.index.compression;
    let part = |tensor: &&LazyTensor| {
        Part::new(tensor, tensor.compression().or(addition.compression).unwrap_or(of_file), tensor.chunks())
    };
    let parts: Vec<Part> = tensors.distinct.iter().map(part).collect::<Result<_>>()?;
    let old = state.anchor.clone();
    let anchor = commit(medium, (input, &old), addition.sync, job, || {
        let (stored, end) = write_at_end(medium, old.end, &parts, of_file, job)?;
        state.index.add(entries, &tensors, &stored);
        state.write_index(medium, input, end)
    })?;
    let bytes = 2 * state.index.bytes.len();
    Ok(Some(Summary::new(State { anchor, trusts_spare: true, ..state }, bytes)))
}
