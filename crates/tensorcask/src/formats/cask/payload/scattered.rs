//! Random rows and columns of an uncompressed tensor.
//!
//! Checking 64 KiB for each row would take a hundred times as long as copying it. So a chunk is checked when the first
//! such read touches it, and again only after the file has been written to.

use std::{
    ops::Range,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use once_cell::race::OnceBox;

use super::{Reading, Runs};
use crate::{
    engine::READ_COST,
    error::Result,
    kernels::prefetch_bytes,
    storage::{Reader, Scatter},
};

const PREFETCH_AHEAD: usize = 8;

/// A chunk, by the number of its run and its own within that.
#[derive(Clone, Copy)]
struct ChunkId(usize, usize);

impl Runs {
    /// The chunk that holds `offset`, where that byte lies in the file, and where the chunk ends in the tensor.
    fn locate(&self, offset: u64) -> (ChunkId, u64, u64) {
        let number = self.starts.partition_point(|&start| start <= offset);
        let (run, base) = (&self.runs[number], number.checked_sub(1).map_or(0, |before| self.starts[before]));
        let chunk = (offset - base) / run.chunk_len;
        let end = base + ((chunk + 1) * run.chunk_len).min(run.raw_len);
        (ChunkId(number, chunk as usize), run.offset + offset - base, end)
    }

    fn checked_in(&self, ChunkId(run, chunk): ChunkId) -> &AtomicU64 {
        let runs = self.checked.get_or_init(|| Box::new(self.runs.iter().map(|_| OnceBox::new()).collect()));
        &runs[run].get_or_init(|| Box::new((0..self.runs[run].chunks()).map(|_| AtomicU64::new(0)).collect()))[chunk]
    }
}

impl Reading {
    /// The version of the file, unless this pass must check all that it reads.
    fn version_to_rely_on(&self) -> Option<u64> {
        (self.payload.is_plain && !self.whole).then(|| *self.version.get_or_init(|| self.file.version()))?
    }

    /// Checks the chunks under `range` in the bytes of the file, unless that was done in this `version`.
    fn check_once(&self, mut range: Range<u64>, file: &[u8], version: u64) -> Result<()> {
        while !range.is_empty() {
            let (id, _, end) = self.payload.locate(range.start);
            let checked = self.payload.checked_in(id);
            if checked.load(Relaxed) != version {
                self.job.advance(0)?;
                let chunk = &self.table(id.0)?[id.1];
                self.check(chunk, &file[chunk.stored.start as usize..chunk.stored.end as usize])?;
                checked.store(version, Relaxed);
            }
            range.start = end;
        }
        Ok(())
    }

    /// See [`Reader::lend`].
    pub(super) fn lend_checked(&self, scatter: Scatter<'_>, copy: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<bool> {
        let Some(place) = self.payload.place.clone() else { return Ok(false) };
        let Some(version) = self.version_to_rely_on() else { return Ok(false) };
        let gap = self.payload.runs.first().map_or(0, |run| run.chunk_len - 1);
        let mut check_and_copy = |file: &[u8]| {
            for Range { start, end } in (scatter.ranges)(gap).take_while(|_| self.verify) {
                self.check_once(scatter.base + start..scatter.base + end, file, version)?;
            }
            copy(&file[place.start as usize..place.end as usize])
        };
        let is_lent = self.file.lend(Scatter { base: scatter.base + place.start, ..scatter }, &mut check_and_copy)?;
        Ok(is_lent && self.file.version() == Some(version))
    }

    /// Does `reads` and returns `true`, taking from checked chunks only the bytes that are wanted.
    pub(super) fn read_scattered(&self, reads: &mut [(u64, &mut [u8])]) -> Result<bool> {
        let Some(version) = self.version_to_rely_on() else { return Ok(false) };
        let (mut plain, mut newly_checked) = (Vec::with_capacity(reads.len()), Vec::new());
        for (offset, dst) in reads {
            let (mut offset, mut dst) = (*offset, &mut **dst);
            while !dst.is_empty() {
                let (id, place, end) = self.payload.locate(offset);
                let part;
                (part, dst) = dst.split_at_mut((end - offset).min(dst.len() as u64) as usize);
                if self.verify && self.payload.checked_in(id).load(Relaxed) != version {
                    self.read(offset, part)?;
                    newly_checked.push(id);
                } else {
                    plain.push((place, part));
                }
                offset = end;
            }
        }
        self.read_stored(&mut plain)?;
        // Only now, since the other reads from a chunk that has just been fetched are cheaper from memory.
        newly_checked.into_iter().for_each(|id| self.payload.checked_in(id).store(version, Relaxed));
        Ok(self.file.version() == Some(version))
    }

    fn read_stored(&self, reads: &mut [(u64, &mut [u8])]) -> Result<()> {
        // Guarding a mapping takes longer than one read.
        if reads.len() <= 1 {
            return self.file.read_many(reads);
        }
        let places: Vec<_> = reads.iter().map(|(place, dst)| *place..place + dst.len() as u64).collect();
        let ranges = |_| -> Box<dyn Iterator<Item = _>> { Box::new(places.iter().cloned()) };
        let mut copy = |file: &[u8]| {
            let bytes_at = |place: &Range<u64>| &file[place.start as usize..place.end as usize];
            for (number, (_, dst)) in reads.iter_mut().enumerate() {
                places.get(number + PREFETCH_AHEAD).map(bytes_at).into_iter().for_each(prefetch_bytes);
                dst.copy_from_slice(bytes_at(&places[number]));
            }
            Ok(())
        };
        let scatter = Scatter { waste: places.len() as u64 * READ_COST, base: 0, ranges: &ranges };
        if self.file.lend(scatter, &mut copy)? { Ok(()) } else { self.file.read_many(reads) }
    }
}
