//! Repetition and definition levels, which say where lists start and which entries are null.
//!
//! Those of a tensor follow from its shape. So they are never expanded: each run is held against what it must be.

use std::ops::Range;

use super::{
    runs::{Run, Runs, bit_width, unpack, write_repeated},
    thrift::write_varint,
};
use crate::error::{Error, Result, err};

const WAY_OUT: &str = "or leave the column out (--exclude)";
/// Rows of up to so many values take less room as bits than as runs.
const MAX_PACKED_ROW: u64 = 32;

/// What the levels of a column mean in one file.
#[derive(Clone, PartialEq)]
pub(super) struct Nesting {
    /// For each depth of lists, the definition level of an empty one.
    pub(super) empty_levels: Vec<u32>,
    /// The definition level of a value.
    pub(super) max_definition: u32,
}

/// The levels of a page, in runs. A kind whose maximum is 0 has no bytes.
pub(super) struct Levels<'a> {
    pub(super) nesting: &'a Nesting,
    pub(super) repetition: &'a [u8],
    pub(super) definition: &'a [u8],
    pub(super) entries: usize,
}

impl Levels<'_> {
    /// Calls `visit` with the positions and the level of each stretch of equal levels, until it returns something.
    #[inline(always)]
    fn find<T>(
        &self,
        bytes: &[u8],
        max: u32,
        mut visit: impl FnMut(Range<usize>, u32) -> Option<T>,
    ) -> Result<Option<T>> {
        if max == 0 {
            return Ok(None);
        }
        let width = bit_width(max);
        let mut runs = Runs::new(bytes, width, self.entries);
        while let Some((positions, run)) = runs.next()? {
            let found = match run {
                Run::Repeated(level) => visit(positions, level),
                Run::Packed(start) => {
                    positions.enumerate().find_map(|(index, at)| visit(at..at + 1, unpack(bytes, start, width, index)))
                }
            };
            if found.is_some() {
                return Ok(found);
            }
        }
        Ok(None)
    }

    /// The definition level of the first entry.
    pub(super) fn first_definition(&self) -> Result<u32> {
        Ok(self.find(self.definition, self.nesting.max_definition, |_, level| Some(level))?.unwrap_or(0))
    }

    /// For a page that starts at the entry `first` of its chunk: notes where the first list of each depth ends, unless
    /// that is known.
    pub(super) fn find_ends(&self, first: u64, ends: &mut [Option<u64>]) -> Result<()> {
        let note = |positions: Range<usize>, level: u32| {
            let at = (first + positions.start as u64).max(1);
            if at < first + positions.end as u64 {
                ends.iter_mut().skip(level as usize).for_each(|end| _ = end.get_or_insert(at));
            }
            ends[0]
        };
        self.find(self.repetition, self.nesting.empty_levels.len() as u32, note).map(drop)
    }
}

/// What keeps a column from being a tensor, and at which entry of its chunk.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Flaw {
    pub(super) entry: u64,
    pub(super) is_null: bool,
}

/// The levels of a column that is a tensor.
pub(super) struct Pattern {
    /// The lengths of the lists at each depth.
    pub(super) lens: Vec<usize>,
    /// The entries of a row, then of each inner list, and at last 1. An empty list is one entry, and ends this.
    strides: Vec<u64>,
}

impl Pattern {
    /// The product of `lens` must not overflow.
    pub(super) fn new(lens: Vec<usize>) -> Self {
        let filled = lens.split(|&len| len == 0).next().unwrap_or_default();
        let strides = (0..=filled.len()).map(|depth| filled[depth..].iter().map(|&len| len as u64).product());
        Self { strides: strides.collect(), lens }
    }

    pub(super) fn row_entries(&self) -> u64 {
        self.strides[0]
    }

    pub(super) fn has_values(&self) -> bool {
        self.strides.len() > self.lens.len()
    }

    fn repetition_at(&self, entry: u64) -> u32 {
        self.strides.iter().position(|&stride| entry.is_multiple_of(stride)).unwrap_or(0) as u32
    }

    /// The first entry that is not as in a tensor, in a page that starts at the entry `first` of its chunk.
    pub(super) fn find_flaw(&self, levels: &Levels<'_>, first: u64) -> Result<Option<Flaw>> {
        let Nesting { empty_levels, max_definition } = levels.nesting;
        let innermost = self.strides.len() - 1;
        let defined = empty_levels.get(innermost).unwrap_or(max_definition);
        let undefined = levels.find(levels.definition, *max_definition, |positions, level| {
            let is_null = level != *max_definition && !empty_levels.contains(&level);
            (level != *defined).then(|| Flaw { entry: first + positions.start as u64, is_null })
        })?;
        // Between the starts of the innermost lists, all levels are the highest.
        let stride = innermost.checked_sub(1).map_or(1, |depth| self.strides[depth]);
        let mut next_start = first.next_multiple_of(stride);
        let misplaced = levels.find(levels.repetition, empty_levels.len() as u32, |positions, level| {
            let (start, end) = (first + positions.start as u64, first + positions.end as u64);
            if start < next_start {
                return if level as usize == innermost {
                    (end > next_start).then_some(next_start)
                } else {
                    Some(start)
                };
            } else if level != self.repetition_at(start) {
                return Some(start);
            }
            next_start = if stride == 1 { end } else { start + stride };
            // Only lists of one entry start at several entries in a row, up to the end of the list around them.
            let outer = level.checked_sub(1).map(|depth| self.strides[depth as usize]);
            let limit = match self.strides[level as usize] {
                1 => outer.map_or(end, |outer| start.next_multiple_of(outer)),
                _ => start + 1,
            };
            (end > limit).then_some(limit)
        })?;
        // The list that is too short or too long holds the entry before.
        let misplaced = misplaced.map(|entry| Flaw { entry: entry.saturating_sub(1), is_null: false });
        Ok(match (undefined, misplaced) {
            (Some(undefined), Some(misplaced)) if misplaced.entry < undefined.entry => Some(misplaced),
            _ => undefined.or(misplaced),
        })
    }

    /// `rows` says where, such as "row 7".
    pub(super) fn error(&self, rows: &str, is_null: bool) -> Error {
        if is_null {
            return err!(Unsupported, "there is a null in {rows}, which a tensor cannot hold; fill it, {WAY_OUT}");
        }
        let lens = self.lens.iter().map(usize::to_string).collect::<Vec<_>>().join(" x ");
        err!(
            Unsupported,
            "its rows are ragged: {rows} does not have the length {lens} of the first; pad them, {WAY_OUT}"
        )
    }
}

/// Writes the repetition levels of these `entries` of a column of lists of `len` values.
pub(super) fn write_repetition(out: &mut Vec<u8>, entries: Range<u64>, len: u64) {
    if len <= MAX_PACKED_ROW {
        let bytes = (entries.end - entries.start).div_ceil(8);
        write_varint(out, bytes << 1 | 1);
        // The bytes repeat after `len` of them.
        let is_within = |byte: u64, bit: u64| u8::from(!(entries.start + 8 * byte + bit).is_multiple_of(len));
        let period: Vec<u8> = (0..len).map(|byte| (0..8).map(|bit| is_within(byte, bit) << bit).sum()).collect();
        return out.extend(period.iter().cycle().take(bytes as usize));
    }
    let mut at = entries.start;
    while at < entries.end {
        let (starts, end) = (u64::from(at.is_multiple_of(len)), (at + 1).next_multiple_of(len).min(entries.end));
        write_repeated(out, 0, starts);
        write_repeated(out, 1, end - at - starts);
        at = end;
    }
}
