//! Room that is kept free after a tensor's last run, so that appends lengthen that run instead of adding one each.
//!
//! An append reads and writes the whole index, so the number of runs sets its cost. With room that grows with the
//! tensor, that number grows with the logarithm of the appends, and from then on by one for each full run.

use std::ops::Range;

use super::{
    append::Medium,
    index::Stored,
    run::{MAX_CHUNKS, Run},
    wire::{Cursor, IndexWriter, checksum},
    write::{PLAIN_CHUNK, Part},
};
use crate::{
    codec::sums_agree,
    error::{Result, bail},
    parallel::Job,
    storage::Region,
};

/// A tensor of fewer runs gets no room, so a file that is appended to now and then has none.
const MIN_RUNS: usize = 8;
/// New room is this part of what the tensor takes already, within these bounds.
const SHARE: u64 = 8;
const MIN_LEN: u64 = 4 << 10;
const MAX_LEN: u64 = 64 << 20;
/// It holds at least so many appends like the one that it is made for.
const MIN_APPENDS: u64 = 4;
const MIN_ENTRIES: u64 = 128;
/// Fewer bytes are not compressed, since they gain less than their entry in a table takes.
const MIN_CODED_LEN: usize = 256;
const PAGE: u64 = 4096;

/// Bytes of the file that nothing has been written to by an append that took effect.
#[derive(Clone, Default)]
pub(super) struct Room {
    pub(super) chunks: Range<u64>,
    pub(super) table: Range<u64>,
}

impl Room {
    pub(super) fn write(&self, writer: &mut IndexWriter) {
        for range in [&self.chunks, &self.table] {
            writer.varint(range.start);
            writer.varint(len_of(range));
        }
    }

    pub(super) fn read(mut cursor: Cursor<'_>) -> Result<Self> {
        let mut range = || -> Result<Range<u64>> {
            let start: u64 = cursor.varint()?;
            Ok(start..start.saturating_add(cursor.varint()?))
        };
        Ok(Self { chunks: range()?, table: range()? })
    }

    pub(super) fn places(&self) -> impl Iterator<Item = Range<u64>> {
        [self.chunks.clone(), self.table.clone()].into_iter().filter(|range| !range.is_empty())
    }
}

fn len_of(range: &Range<u64>) -> u64 {
    range.end - range.start
}

/// The size of new room for a tensor of these runs, by their raw or their stored sizes.
fn capacity(runs: &[Run], len: impl Fn(&Run) -> u64) -> u64 {
    (runs.iter().map(len).sum::<u64>() / SHARE).clamp(MIN_LEN, MAX_LEN)
}

/// Whether `rows` are to go into the room of the tensor that is stored as `before`. Large ones need none.
pub(super) fn takes(before: &Stored, rows: &Part) -> bool {
    let is_small = || (1..=capacity(&before.runs, |run| run.raw_len) / MIN_APPENDS).contains(&rows.tensor.byte_len());
    before.runs.len() >= MIN_RUNS && !rows.tensor.dtype().is_sub_byte() && is_small()
}

/// Writes rows into the rooms of their tensors.
pub(super) struct Filler<'a> {
    pub(super) medium: &'a dyn Medium,
    /// The file as it was opened.
    pub(super) file: &'a Region,
    /// Where new room can be taken.
    pub(super) end: u64,
    pub(super) job: &'a Job,
}

impl Filler<'_> {
    fn take(&mut self, len: u64, alignment: u64) -> Range<u64> {
        let start = self.end.next_multiple_of(alignment);
        self.end = start + len;
        start..self.end
    }

    /// Returns how the tensor is stored with `rows` after it.
    pub(super) fn append(&mut self, before: &Stored, rows: &Part) -> Result<Stored> {
        let (mut runs, mut room) = (before.runs.to_vec(), before.room.clone().unwrap_or_default());
        let loaded = rows.tensor.share_or_load()?;
        let raw = loaded.as_bytes()?;
        let coded = if raw.len() < MIN_CODED_LEN { None } else { rows.encode_evenly(raw, self.job)? };
        let stored = coded.as_ref().map_or(raw, |(bytes, _)| bytes);
        let len = stored.len() as u64;
        if len_of(&room.chunks) < len {
            let appends = MIN_APPENDS.max(capacity(&runs, |run| run.stored_len) / len);
            room.chunks = match room.chunks.end == self.end {
                true => room.chunks.start..self.take(appends * len, 1).end,
                false => self.take(appends * len, if len.is_multiple_of(PAGE) { PAGE } else { 1 }),
            };
        }
        let start = room.chunks.start;
        self.medium.write_at(start, stored)?;
        let mut chunks = match coded {
            Some((_, chunks)) => chunks,
            None => self.plain_chunks(&mut runs, start, raw)?,
        };
        room.chunks.start += len;
        let mut offset = room.chunks.start;
        for chunk in chunks.iter_mut().rev() {
            offset -= chunk.stored_len;
            chunk.offset = offset;
        }
        self.add_chunks(&mut runs, &chunks, &mut room)?;
        self.job.advance(raw.len() as u64)?;
        Ok(Stored { runs: runs.into(), room: Some(room), ..before.clone() })
    }

    /// The chunks for `raw`, which lies at `start`. A short chunk right before is taken from `runs`, and filled up.
    fn plain_chunks(&self, runs: &mut Vec<Run>, start: u64, mut raw: &[u8]) -> Result<Vec<Run>> {
        let chunk = |bytes: &[u8]| Run::of_chunk(false, bytes.len(), bytes);
        let is_short = |run: &mut Run| !run.is_coded && !run.has_table() && run.raw_len < PLAIN_CHUNK as u64;
        let mut chunks = Vec::new();
        if let Some(short) = runs.pop_if(|run| is_short(run) && run.offset + run.stored_len == start) {
            let mut bytes = self.file.read(short.offset, short.raw_len as usize)?;
            if !sums_agree(checksum(&bytes), short.checksum) {
                let at = short.offset;
                bail!(Checksum, "the checksum of the chunk at byte {at} does not match; the data is damaged");
            }
            let filling;
            (filling, raw) = raw.split_at(raw.len().min(PLAIN_CHUNK - bytes.len()));
            bytes.extend_from_slice(filling);
            chunks.push(chunk(&bytes));
        }
        chunks.extend(raw.chunks(PLAIN_CHUNK).map(chunk));
        Ok(chunks)
    }

    /// Adds `chunks`, runs of one chunk that lie side by side, to the last of `runs` as far as they can continue it.
    fn add_chunks(&mut self, runs: &mut Vec<Run>, mut chunks: &[Run], room: &mut Room) -> Result<()> {
        let Some(first) = chunks.first() else { return Ok(()) };
        // One more entry is for a run that gets its first table.
        let needed = (chunks.len() as u64 + 1) * first.entry_len();
        if len_of(&room.table) < needed {
            // A new table ends the run, so each has room for as many chunks as there are already.
            let entries = runs.iter().map(Run::chunks).sum::<u64>().clamp(MIN_ENTRIES, 16 * MAX_CHUNKS);
            room.table = self.take(needed + entries * first.entry_len(), 1);
        }
        while let [next, rest @ ..] = chunks {
            let count = runs.last().map_or(0, |last| last.continued_by(chunks, room.table.start));
            let Some(last) = runs.last_mut().filter(|_| count > 0) else {
                runs.push(next.clone());
                chunks = rest;
                continue;
            };
            let mut table = IndexWriter(last.table_bytes(|offset, len| self.file.read(offset, len))?);
            if !last.has_table() {
                last.table_offset = room.table.start;
            }
            let written = (room.table.start - last.table_offset) as usize;
            for chunk in &chunks[..count] {
                last.push(chunk.raw_len as usize, chunk.stored_len as usize, chunk.checksum, &mut table);
            }
            last.checksum = checksum(&table.0);
            self.medium.write_at(room.table.start, &table.0[written..])?;
            room.table.start = last.table_offset + table.0.len() as u64;
            chunks = &chunks[count..];
        }
        Ok(())
    }
}
