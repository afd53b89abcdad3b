//! Appends in place. Nothing that the anchor in force leads to is touched, and one small write replaces the anchor.

use std::{
    collections::{HashMap, HashSet},
    fs::File,
    io,
};

use super::{
    anchor::{ANCHOR_AT, ANCHOR_LEN, Anchor},
    index::{self, Index, Slots, Stored, Tensors},
    write::{Part, write_parts},
};
use crate::{
    engine::{Identity, LazyTensor},
    error::{Result, bail},
    formats::{Document, FileAppend, Rows},
    parallel::Job,
    storage::{Output, switch_header, sync_data, write_at},
};

/// What an append does to a file. Tests record it, to try a kill after each byte.
pub(super) trait Medium {
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    fn set_len(&self, len: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
}

impl Medium for File {
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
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

/// What the new index will say, and what must be written for that.
struct Change<'a> {
    tensors: Tensors<'a>,
    /// For each distinct tensor: what the file has of it, and whether it takes the next of `parts`.
    origins: Vec<(Option<&'a Stored>, bool)>,
    parts: Vec<Part>,
}

/// How the tensors of the opened file are stored, as told by a second reading of its index.
fn stored_tensors<'a>(growth: &FileAppend<'a>, old: &'a Index) -> Result<HashMap<Identity<'a>, &'a Stored>> {
    let reread: HashMap<_, _> = old.tensors.iter().map(|(tensor, stored)| (tensor.identity(), stored)).collect();
    let opened = Tensors::all(growth.old)?;
    let pairs = opened.into_iter().zip(Tensors::all(&old.document)?);
    Ok(pairs.map(|(opened, twin)| (opened.identity(), reread[&twin.identity()])).collect())
}

impl<'a> Change<'a> {
    fn new(growth: &FileAppend<'a>, old: &'a Index, whole: &'a Document) -> Result<Self> {
        let stored = stored_tensors(growth, old)?;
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
                origins.push((Some(unchanged), false));
                continue;
            }
            let rows = grown.get(&tensor.identity());
            let before = rows.and_then(|rows| stored.get(&rows.old.identity()).copied());
            let asked = rows.map_or(tensor, |rows| &rows.added).compression().or(growth.compression);
            let compression =
                asked.or(before.and_then(|stored| stored.compression)).unwrap_or(old.document.compression);
            // Rows that start within a byte cannot be a run of their own.
            let extending = rows
                .filter(|rows| !rows.old.cuts_bytes())
                .filter(|rows| before.is_some() && owned.insert(rows.old.identity()));
            let chunk_shape = match before {
                Some(stored) => stored.grid.as_ref().map(|grid| &grid.chunk_shape[..]),
                None => tensor.chunks(),
            };
            let mut part = Part::new(extending.map_or(tensor, |rows| &rows.added), compression, chunk_shape)?;
            let before = extending.and(before);
            part.is_aligned &= before.is_none_or(|stored| stored.runs.is_empty());
            origins.push((before, true));
            parts.push(part);
        }
        Ok(Self { tensors, origins, parts })
    }

    /// Writes the new data and the new index where no reader looks, and returns the anchor that leads to them.
    fn write(&self, medium: &dyn Medium, old: &Index, whole: &Document, job: &Job) -> Result<Anchor> {
        let mut end = End { medium, offset: old.anchor.end };
        let mut output = Output::stream_from(&mut end, old.anchor.end);
        let mut written = write_parts(&self.parts, old.document.compression, &mut output, job)?.into_iter();
        output.flush()?;
        let store = |&(before, is_written): &(Option<&Stored>, bool)| match (before, is_written) {
            (Some(unchanged), false) => Some(unchanged.clone()),
            (Some(before), true) => Some(before.followed_by(&written.next()?)),
            (None, _) => written.next(),
        };
        let stored: Vec<_> = self.origins.iter().filter_map(store).collect();
        let mut index = index::encode(whole, (&self.tensors, &stored), old.document.compression).0;
        let len = (index.len() + index::encode_slots(&Slots::default()).len()) as u64;
        let (mut current, mut end) = (old.slots.spare.clone(), output.position());
        if current.end - current.start < len {
            // Doubling keeps all the slots that were outgrown smaller than the last.
            current = end..end + 2 * len;
            end = current.end;
            medium.set_len(end)?;
        }
        index.extend(index::encode_slots(&Slots { current: current.clone(), spare: old.slots.current.clone() }));
        medium.write_at(current.start, &index)?;
        Ok(Anchor::new(&index, current.start, end))
    }
}

pub(super) fn append(medium: &dyn Medium, growth: &FileAppend<'_>, whole: &Document, job: &Job) -> Result<()> {
    let old = Index::read(growth.input)?;
    if old.has_unknown_fields {
        bail!(Unsupported, "a newer tensorcask wrote this file, and appending would lose what it added; upgrade");
    }
    let change = Change::new(growth, &old, whole)?;
    let sync = || if growth.sync { medium.sync() } else { Ok(()) };
    let is_first_append = Anchor::in_header(growth.input)?.is_none();
    let prepare = || -> Result<Anchor> {
        if is_first_append {
            // From here on the trailer is not the end of the file.
            medium.write_at(ANCHOR_AT, &old.anchor.to_bytes())?;
            sync()?;
        }
        if growth.input.file.len() > old.anchor.end {
            medium.set_len(old.anchor.end)?;
        }
        let anchor = change.write(medium, &old, whole, job)?;
        job.finish()?;
        sync()?;
        Ok(anchor)
    };
    let anchor = prepare().inspect_err(|_| {
        // Only tidying: the old anchor is still in force.
        if medium.set_len(old.anchor.end).and_then(|()| sync()).is_ok() && is_first_append {
            let _ = medium.write_at(ANCHOR_AT, &[0; ANCHOR_LEN as usize]);
        }
    })?;
    switch_header(|anchor| medium.write_at(ANCHOR_AT, anchor), sync, &old.anchor.to_bytes(), &anchor.to_bytes())
}
