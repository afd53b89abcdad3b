//! Reads runs of small members in one go, since each would otherwise cost several reads of a few bytes.

use std::ops::Range;

use super::{Entry, Member, Zip};
use crate::{
    buffer::Buffer,
    error::Result,
    limits::Limits,
    storage::{Coalescing, Region},
};

/// The header of a member costs a page anyway.
const SMALL: u64 = 4096;
/// Room for the local header, its name and its padding.
const OVERHEAD: u64 = 1024;
/// One member that is kept holds at most this much memory.
const RUNS: Coalescing = Coalescing { max_gap: 0, max_len: 4 << 20 };

/// A zip file whose small members lie in memory.
pub(crate) struct Gathered<'a> {
    zip: &'a Zip,
    /// Each with its offset, in ascending order.
    runs: Vec<(u64, Region)>,
}

impl Entry {
    pub(crate) fn is_small(&self) -> bool {
        self.stored_len <= SMALL
    }
}

impl Zip {
    /// Reads small members, up to the size that an index may have.
    pub(crate) fn gathered(&self, limits: &Limits) -> Result<Gathered<'_>> {
        let mut spans: Vec<Range<u64>> = Vec::new();
        let mut total = 0;
        // The last member has no neighbour to tell where it ends.
        for [entry, next] in self.entries.array_windows().filter(|_| self.file.memory().is_none()) {
            let (start, end) = (entry.header_offset, next.header_offset);
            let ascends = start < end && end <= self.file.len() && spans.last().is_none_or(|last| last.end <= start);
            if !ascends || !entry.is_small() || !(entry.stored_len..=SMALL + OVERHEAD).contains(&(end - start)) {
                continue;
            }
            total += end - start;
            if total > limits.index_bytes {
                break;
            }
            spans.push(start..end);
        }
        let runs = RUNS.coalesce(spans.into_iter().map(|span| (span, ())), |(), _| (), |(), ()| Some(()));
        let read = |(Range { start, end }, ())| {
            let mut buffer = Buffer::zeroed((end - start) as usize)?;
            self.file.read_into(start, buffer.fresh_mut())?;
            Ok((start, Region::of_buffer(buffer)))
        };
        Ok(Gathered { zip: self, runs: runs.into_iter().map(read).collect::<Result<_>>()? })
    }
}

impl Gathered<'_> {
    pub(crate) fn member(&self, entry: &Entry) -> Result<Member> {
        let before = &self.runs[..self.runs.partition_point(|(start, _)| *start <= entry.header_offset)];
        let in_memory = before.last().filter(|(start, run)| entry.header_offset - start < run.len());
        // A directory that is out of order can make a member reach past its run.
        match in_memory.map(|(start, run)| entry.member_at(run, entry.header_offset - start)) {
            Some(Ok(member)) => Ok(member),
            _ => self.zip.member(entry),
        }
    }
}
