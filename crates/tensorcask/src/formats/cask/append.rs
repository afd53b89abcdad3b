//! Appends in place. Nothing that the anchor in force leads to is touched, and one small write replaces the anchor.

use std::collections::{HashMap, HashSet};

use super::{
    anchor::{ANCHOR_AT, ANCHOR_LEN, Anchor},
    index::{self, Index, Slots, Stored, Tensors},
    room::{self, Filler},
    write::{Part, write_parts},
};
use crate::{
    codec::Compression,
    engine::LazyTensor,
    error::{Result, bail},
    formats::{Document, FileAppend, Input, Rows},
    parallel::Job,
    storage::{Medium, Output, switch_header},
};

/// Where a tensor of the new index comes from.
enum Origin<'a> {
    Unchanged(&'a Stored),
    /// The next of the parts, after what the file has of the tensor, if that stays.
    Part(Option<Stored>),
    /// What the file has of the tensor, and the rows for its room.
    Room(Stored, Box<Part>),
}

/// What the new index will say, and what must be written for that.
struct Change<'a> {
    tensors: Tensors<'a>,
    /// For each distinct tensor.
    origins: Vec<Origin<'a>>,
    parts: Vec<Part>,
}

impl<'a> Change<'a> {
    fn new(growth: &FileAppend<'a>, old: &'a Index, whole: &'a Document) -> Result<Self> {
        let stored: HashMap<_, _> = old.tensors.iter().map(|(tensor, stored)| (tensor.identity(), stored)).collect();
        // Tied tensors that get the same rows stay tied.
        let (mut firsts, mut grown) = (HashMap::new(), HashMap::<_, &Rows>::new());
        for rows in growth.rows {
            let first = *firsts.entry((rows.old.identity(), rows.added.identity())).or_insert(rows);
            grown.insert(rows.grown.identity(), first);
        }
        let tied = |tensor: &'a LazyTensor| grown.get(&tensor.identity()).map_or(tensor, |first| &first.grown);
        let tensors = Tensors::tie(Tensors::all(whole)?.into_iter().map(tied).collect());
        // Runs have one owner. A tensor that outgrows its tie is written anew.
        let mut owned: HashSet<_> = tensors.distinct.iter().map(|tensor| tensor.identity()).collect();
        let (mut origins, mut parts) = (Vec::new(), Vec::new());
        for &tensor in &tensors.distinct {
            if let Some(&unchanged) = stored.get(&tensor.identity()) {
                origins.push(Origin::Unchanged(unchanged));
                continue;
            }
            let rows = grown.get(&tensor.identity());
            let before = rows.and_then(|rows| stored.get(&rows.old.identity()).copied());
            let asked = rows.map_or(tensor, |rows| &rows.added).compression().or(growth.compression);
            let compression = asked.or(before.and_then(|stored| stored.compression)).unwrap_or(growth.old.compression);
            // Rows that start within a byte cannot be a run of their own.
            let extending = rows
                .filter(|rows| !(rows.old.cuts_bytes() || rows.is_truncation() && tensor.dtype().is_packed()))
                .filter(|rows| before.is_some() && owned.insert(rows.old.identity()));
            let chunk_shape = match before {
                Some(stored) => stored.grid.as_ref().map(|grid| &grid.chunk_shape[..]),
                None => tensor.chunks(),
            };
            let (kept, rest) = match extending.zip(before) {
                Some((rows, before)) if rows.is_truncation() => {
                    before.cut_to(tensor).map(|(kept, rest)| (Some(kept), rest))?
                }
                Some((rows, before)) => (Some(before.clone()), rows.added.clone()),
                None => (None, tensor.clone()),
            };
            let mut part = Part::new(&rest, compression, chunk_shape)?;
            part.is_aligned &= kept.as_ref().is_none_or(|stored| stored.runs.is_empty());
            match kept {
                Some(kept) if room::takes(&kept, &part, tensor.byte_len()) => {
                    origins.push(Origin::Room(kept, part.into()))
                }
                kept => {
                    origins.push(Origin::Part(kept));
                    parts.push(part);
                }
            }
        }
        Ok(Self { tensors, origins, parts })
    }

    /// Writes the new data and the new index where no reader looks, and returns the anchor that leads to them.
    fn write(
        &self,
        medium: &dyn Medium,
        growth: &FileAppend<'_>,
        old: &Index,
        whole: &Document,
        job: &Job,
    ) -> Result<Anchor> {
        let (written, len) = write_at_end(medium, old.anchor.end, &self.parts, growth.old.compression, job)?;
        let mut filler = Filler { medium, file: &growth.input.file, end: len, job };
        let (mut written, mut stored) = (written.into_iter(), Vec::new());
        for origin in &self.origins {
            stored.extend(match origin {
                Origin::Unchanged(unchanged) => Some((*unchanged).clone()),
                Origin::Part(Some(before)) => written.next().map(|rows| before.followed_by(&rows)),
                Origin::Part(None) => written.next(),
                Origin::Room(before, rows) => Some(filler.append(before, rows)?),
            });
        }
        if filler.end > len {
            medium.set_len(filler.end)?;
        }
        let mut index = index::encode(whole, (&self.tensors, &stored), growth.old.compression).0;
        let (slots, end) = next_slots(medium, &old.slots, index.len(), filler.end)?;
        index.extend(index::encode_slots(&slots));
        medium.write_at(slots.current.start, &index)?;
        Ok(Anchor::new(&index, slots.current.start, end))
    }
}

/// Writes `parts` from `end` on, and returns how they are stored and the new end.
pub(super) fn write_at_end(
    medium: &dyn Medium,
    end: u64,
    parts: &[Part],
    of_file: Compression,
    job: &Job,
) -> Result<(Vec<Stored>, u64)> {
    if parts.is_empty() {
        return Ok((Vec::new(), end));
    }
    let mut output = Output::medium(medium, end);
    let stored = write_parts(parts, of_file, &mut output, job)?;
    output.flush()?;
    Ok((stored, output.position()))
}

/// The slots for an index of `len` bytes without them, and the new end. It goes into the spare one of `old`, or else
/// from `end` on.
pub(super) fn next_slots(medium: &dyn Medium, old: &Slots, len: usize, end: u64) -> Result<(Slots, u64)> {
    let (len, spare) = ((len + index::encode_slots(old).len()) as u64, old.current.clone());
    if old.spare.end - old.spare.start >= len {
        return Ok((Slots { current: old.spare.clone(), spare }, end));
    }
    // Doubling keeps all the slots that were outgrown smaller than the last.
    let new_end = end + 2 * len;
    medium.set_len(new_end)?;
    Ok((Slots { current: end..new_end, spare }, new_end))
}

/// Has `write` prepare a new state of `input`, whose anchor is `old`, puts that in force, and returns its anchor.
pub(super) fn commit(
    medium: &dyn Medium,
    (input, old): (&Input<'_>, &Anchor),
    syncs: bool,
    job: &Job,
    write: impl FnOnce() -> Result<Anchor>,
) -> Result<Anchor> {
    let sync = || if syncs { medium.sync() } else { Ok(()) };
    let is_first_append = Anchor::in_header(input)?.is_none();
    let prepare = || -> Result<Anchor> {
        if is_first_append {
            // From here on the trailer is not the end of the file.
            medium.write_at(ANCHOR_AT, &old.to_bytes())?;
            sync()?;
        }
        if input.file.len() > old.end {
            medium.set_len(old.end)?;
        }
        let anchor = write()?;
        job.finish()?;
        sync()?;
        Ok(anchor)
    };
    let anchor = prepare().inspect_err(|_| {
        // Only tidying: the old anchor is still in force.
        if medium.set_len(old.end).and_then(|()| sync()).is_ok() && is_first_append {
            let _ = medium.write_at(ANCHOR_AT, &[0; ANCHOR_LEN as usize]);
        }
    })?;
    switch_header(|anchor| medium.write_at(ANCHOR_AT, anchor), sync, &old.to_bytes(), &anchor.to_bytes())?;
    Ok(anchor)
}

/// See `Handler::append_in_place`.
pub(super) fn append(medium: &dyn Medium, growth: &FileAppend<'_>, whole: &Document, job: &Job) -> Result<bool> {
    let Some(old) = growth.input.index.get().and_then(|index| index.downcast_ref::<Index>()) else {
        bail!(Unsupported, "a .cask file within a compressed one cannot be appended to; unpack it first");
    };
    if old.has_unknown_fields {
        bail!(Unsupported, "a newer tensorcask wrote this file, and appending would lose what it added; upgrade");
    }
    // The bytes of dropped rows stay, since readers may have them open. Only a new file gives back their space.
    if growth.rows.iter().any(Rows::is_truncation) && whole.root.tensor_bytes() <= growth.old.root.tensor_bytes() / 2 {
        return Ok(false);
    }
    let change = Change::new(growth, old, whole)?;
    commit(medium, (growth.input, &old.anchor), growth.sync, job, || change.write(medium, growth, old, whole, job))?;
    Ok(true)
}
