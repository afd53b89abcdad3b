//! Room that is kept free after a tensor's last run or segment, so that appends lengthen that instead of adding one each.
//!
//! An append reads and writes the whole index, so the number of runs sets its cost. With room that grows with the
//! tensor, that number grows with the logarithm of the appends, and from then on by one for each full run.

use std::{ops::Range, sync::Arc};

use super::{
    grid::{ENTRY_LEN, PAGE_BLOCKS, Page, Segment, grid_of},
    index::Stored,
    run::{MAX_CHUNKS, Run},
    wire::{Cursor, IndexWriter, checksum},
    write::{Encoded, PLAIN_CHUNK, Part},
};
use crate::{
    codec::sums_agree,
    error::{Result, bail},
    layout::BlockedGrid,
    parallel::Job,
    storage::{Medium, Output, Region},
};

/// A tensor of fewer runs or segments gets no room, so a file that is appended to now and then has none.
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
/// A segment that is stored in more bytes does not grow, since a truncation writes what it keeps of one again.
const MAX_SEGMENT_LEN: u64 = 64 << 20;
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

/// The size of new room for a tensor of `len` bytes.
fn capacity(len: u64) -> u64 {
    (len / SHARE).clamp(MIN_LEN, MAX_LEN)
}

/// Whether `rows` are to go into the room of the tensor that is stored as `before`, and has `len` raw bytes with them.
/// Large ones need none.
pub(super) fn takes(before: &Stored, rows: &Part, len: u64) -> bool {
    let added = rows.tensor.byte_len();
    let is_small = (1..=capacity(len - added) / MIN_APPENDS).contains(&added);
    before.runs.len() + before.segments().len() >= MIN_RUNS && !rows.tensor.dtype().is_sub_byte() && is_small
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

    /// Sees to it that `room` holds `len` more bytes of the tensor that is stored as `before`.
    fn make_room_for_chunks(&mut self, room: &mut Room, len: u64, before: &Stored) {
        if len_of(&room.chunks) >= len {
            return;
        }
        let lengths =
            before.runs.iter().map(|run| run.stored_len).chain(before.segments().iter().map(Segment::stored_len));
        let appends = MIN_APPENDS.max(capacity(lengths.sum()) / len);
        room.chunks = match room.chunks.end == self.end {
            true => room.chunks.start..self.take(appends * len, 1).end,
            false => self.take(appends * len, if len.is_multiple_of(PAGE) { PAGE } else { 1 }),
        };
    }

    /// Sees to it that `room` holds `count` more entries of `entry_len` bytes, for a tensor that has `old` already.
    fn make_room_for_entries(&mut self, room: &mut Room, (count, old): (u64, u64), entry_len: u64) {
        if len_of(&room.table) < count * entry_len {
            // A new table ends the run or the segment, so each has room for as many entries as there are already.
            room.table = self.take((count + old.clamp(MIN_ENTRIES, 16 * MAX_CHUNKS)) * entry_len, 1);
        }
    }

    /// Returns how the tensor is stored with `rows` after it.
    pub(super) fn append(&mut self, before: &Stored, rows: &Part) -> Result<Stored> {
        match &rows.grid {
            Some(grid) => self.append_blocks(before, rows, grid),
            None => self.append_chunks(before, rows),
        }
    }

    fn append_chunks(&mut self, before: &Stored, rows: &Part) -> Result<Stored> {
        let (mut runs, mut room) = (before.runs.to_vec(), before.room.clone().unwrap_or_default());
        let loaded = rows.tensor.share_or_load()?;
        let raw = loaded.as_bytes()?;
        let coded = if raw.len() < MIN_CODED_LEN { None } else { rows.encode_evenly(raw, self.job)? };
        let stored = coded.as_ref().map_or(raw, |(bytes, _)| bytes);
        let len = stored.len() as u64;
        self.make_room_for_chunks(&mut room, len, before);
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
        let counts = (chunks.len() as u64 + 1, runs.iter().map(Run::chunks).sum());
        self.make_room_for_entries(room, counts, first.entry_len());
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

    /// Adds `rows`, which have `grid`, to the last segment if they can continue it, and else as a new one.
    fn append_blocks(&mut self, before: &Stored, rows: &Part, grid: &BlockedGrid) -> Result<Stored> {
        let (chunks, mut room) = (rows.encode_grid(grid, self.job)?, before.room.clone().unwrap_or_default());
        self.make_room_for_chunks(&mut room, chunks.iter().map(|chunk| chunk.bytes.len() as u64).sum(), before);
        let old_blocks = before.segments().iter().map(|segment| segment.grid.block_count()).sum();
        self.make_room_for_entries(&mut room, (grid.block_count(), old_blocks), ENTRY_LEN);

        let (shape, chunk_rows) = (grid.chunks().shape(), grid.chunks().clipped_chunk_shape()[0]);
        let can_continue = |last: &mut Segment| {
            let is_alike = (last.is_coded, last.chunk_rows(), last.grid.block_shape())
                == (rows.is_coded(), chunk_rows, grid.block_shape());
            let ends_at_room = last.places().map(|place| place.end).eq([room.chunks.start, room.table.start]);
            is_alike
                && ends_at_room
                && last.shape()[0].is_multiple_of(chunk_rows)
                && last.stored_len() < MAX_SEGMENT_LEN
        };
        let mut stored = before.clone();
        let segments =
            &mut stored.grid.as_mut().map(Arc::make_mut).expect("rows have the grid of their tensor").segments;
        let last = segments.pop_if(can_continue);
        let tables = last.as_ref().map_or(Some(room.table.start), |last| last.tables);
        let pages = self.add_blocks(last.as_ref(), &chunks, &mut room)?;
        let all_rows = last.map_or(0, |last| last.shape()[0]) + shape[0];
        let grid = grid_of((all_rows, shape), (chunk_rows, grid.chunks().chunk_shape()), grid.block_shape())?;
        segments.push(Segment { grid, is_coded: rows.is_coded(), pages: pages.into(), tables });
        Ok(Stored { room: Some(room), ..stored })
    }

    /// Writes the blocks of `chunks` and their entries, and returns the pages of `last`, if there is one, with them.
    fn add_blocks(&self, last: Option<&Segment>, chunks: &[Encoded], room: &mut Room) -> Result<Vec<Page>> {
        // The tables from that of the last page on.
        let (mut pages, mut tables) = (Vec::new(), IndexWriter::default());
        if let Some(last) = last {
            let place = last.table_of(last.pages.len() - 1);
            (pages, tables.0) = (last.pages.to_vec(), self.file.read(place.start, len_of(&place) as usize)?);
            last.check_table(pages.len() - 1, &tables.0)?;
        }
        let (first_changed, written) = (pages.len().saturating_sub(1), tables.0.len());
        let table_len = (PAGE_BLOCKS * ENTRY_LEN) as usize;
        let mut output = Output::medium(self.medium, room.chunks.start);
        for chunk in chunks {
            output.write(&chunk.bytes)?;
            for &(len, block_checksum) in &chunk.chunks {
                let start = room.chunks.start;
                room.chunks.start += len as u64;
                match pages.last_mut().filter(|_| !tables.0.len().is_multiple_of(table_len)) {
                    Some(page) => page.blocks.end = room.chunks.start,
                    None => pages.push(Page { blocks: start..room.chunks.start, checksum: 0 }),
                }
                tables.u32(len as u32);
                tables.u64(block_checksum);
            }
        }
        output.flush()?;
        for (page, table) in pages[first_changed..].iter_mut().zip(tables.0.chunks(table_len)) {
            page.checksum = checksum(table);
        }
        self.medium.write_at(room.table.start, &tables.0[written..])?;
        room.table.start += (tables.0.len() - written) as u64;
        Ok(pages)
    }
}
