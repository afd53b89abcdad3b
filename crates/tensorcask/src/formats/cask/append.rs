//! Appends in place. Nothing that the anchor in force leads to is touched, and one small write replaces the anchor.

use std::{
    collections::{HashMap, HashSet},
    fs::File,
    io,
};

use super::{
    anchor::{ANCHOR_AT, ANCHOR_LEN, Anchor},
    index::{self, Index, Slots, Splice, Stored, Tensors},
    room::{self, Filler},
    write::{Part, write_parts},
};
use crate::{
    codec::Compression,
    engine::LazyTensor,
    error::{Result, bail},
    formats::{Addition, Document, FileAppend, Input, Rows},
    parallel::Job,
    storage::{Output, switch_header, sync_data, write_at},
    tree::Key,
};

/// A smaller index is decoded in about the time that it takes to find out whether that can be spared.
const LARGE_INDEX: u64 = 4 << 10;

/// What an append does to a file. Tests record it, to try a kill after each byte.
pub(super) trait Medium {
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    fn set_len(&self, len: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
}

impl Medium for File {
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        Output::file(self, offset).reserve(bytes.len() as u64);
        write_at(self, offset, bytes)
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        File::set_len(self, len)
    }

    fn sync(&self) -> io::Result<()> {
        sync_data(self)
    }
}

/// The end of a medium, as a stream.
struct End<'a> {
    medium: &'a dyn Medium,
    offset: u64,
}

impl io::Write for End<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.medium.write_at(self.offset, bytes)?;
        self.offset += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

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
                Some(kept) if room::takes(&kept, &part) => origins.push(Origin::Room(kept, part.into())),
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
        let index = index::encode(whole, (&self.tensors, &stored), growth.old.compression).0;
        write_index(medium, index, &old.slots, filler.end)
    }
}

/// Writes `parts` from `end` on, and returns how they are stored and the new end.
fn write_at_end(
    medium: &dyn Medium,
    end: u64,
    parts: &[Part],
    of_file: Compression,
    job: &Job,
) -> Result<(Vec<Stored>, u64)> {
    if parts.is_empty() {
        return Ok((Vec::new(), end));
    }
    let mut stream = End { medium, offset: end };
    let mut output = Output::stream_from(&mut stream, end);
    let stored = write_parts(parts, of_file, &mut output, job)?;
    output.flush()?;
    Ok((stored, output.position()))
}

/// Writes `index`, with its slots, into the spare one of `old` or else from `end` on, and returns its anchor.
fn write_index(medium: &dyn Medium, mut index: Vec<u8>, old: &Slots, mut end: u64) -> Result<Anchor> {
    let len = (index.len() + index::encode_slots(&Slots::default()).len()) as u64;
    let mut current = old.spare.clone();
    if current.end - current.start < len {
        // Doubling keeps all the slots that were outgrown smaller than the last.
        current = end..end + 2 * len;
        end = current.end;
        medium.set_len(end)?;
    }
    index.extend(index::encode_slots(&Slots { current: current.clone(), spare: old.current.clone() }));
    medium.write_at(current.start, &index)?;
    Ok(Anchor::new(&index, current.start, end))
}

/// Has `write` prepare a new state of `input`, whose anchor is `old`, and puts that in force.
fn commit(
    medium: &dyn Medium,
    (input, old): (&Input<'_>, &Anchor),
    syncs: bool,
    job: &Job,
    write: impl FnOnce() -> Result<Anchor>,
) -> Result<bool> {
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
    Ok(true)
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
    commit(medium, (growth.input, &old.anchor), growth.sync, job, || change.write(medium, growth, old, whole, job))
}

/// Whether the file has been appended to, and has an index that is worth not decoding.
pub(super) fn has_large_index(input: &Input<'_>) -> bool {
    matches!(Anchor::in_header(input), Ok(Some(Anchor { index, .. })) if index.end - index.start >= LARGE_INDEX)
}

/// See `Handler::add_in_place`.
pub(super) fn add_entries(medium: &dyn Medium, addition: &Addition<'_>, job: &Job) -> Result<bool> {
    let Addition { input, new, .. } = *addition;
    let Some(entries) = new.root.as_map().filter(|map| map.tag().is_none()) else { return Ok(false) };
    let plain_name = |key| Key::as_str(key).filter(|name| !name.contains('/')).map(str::as_bytes);
    let Some(names) = entries.iter().map(|(key, _)| plain_name(key)).collect() else { return Ok(false) };
    let tensors = Tensors::tie(Tensors::all(new)?);
    if tensors.has_ties() || !(new.metadata.is_empty() && new.attributes.is_empty() && new.types.is_empty()) {
        return Ok(false);
    }
    let (anchor, index) = Anchor::find(input)?;
    let Some(old) = Splice::of((&anchor, &index), &names, input.limits())? else { return Ok(false) };
    let part = |tensor: &&LazyTensor| {
        Part::new(tensor, tensor.compression().or(addition.compression).unwrap_or(old.compression), tensor.chunks())
    };
    let parts: Vec<Part> = tensors.distinct.iter().map(part).collect::<Result<_>>()?;
    commit(medium, (input, &anchor), addition.sync, job, || {
        let (stored, end) = write_at_end(medium, anchor.end, &parts, old.compression, job)?;
        let index = old.with_entries(entries.len(), &index::encode_entries(entries, (&tensors, &stored)));
        write_index(medium, index, &old.slots, end)
    })
}
