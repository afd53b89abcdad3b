//! Lists within lists as the axes of a tensor.

use std::ops::Range;

use arrow_schema::DataType;

use super::{
    super::{message::size, types::dtype_of},
    Array,
};
use crate::{
    dtype::DType,
    error::{Result, bail, err},
    limits::{Limits, check_expansion},
    parallel::Workers,
    storage::{Pass, Region},
};

/// One level of lists.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Level {
    Fixed(i32),
    /// Offsets of so many bytes say where each list starts.
    Offsets(usize),
}

/// The dtype under any number of lists, and their levels from the outermost.
pub(super) fn nesting(data_type: &DataType) -> Option<(DType, Vec<Level>)> {
    let (item, level) = match data_type {
        DataType::FixedSizeList(item, size) => (item, Level::Fixed(*size)),
        DataType::List(item) => (item, Level::Offsets(4)),
        DataType::LargeList(item) => (item, Level::Offsets(8)),
        element => return Some((dtype_of(element)?, Vec::new())),
    };
    nesting(item.data_type()).map(|(dtype, levels)| (dtype, [vec![level], levels].concat()))
}

/// Finds the elements under lists, and checks that the lists of each level have one length.
pub(super) struct Axes<'a> {
    dtype: &'a DType,
    levels: &'a [Level],
    /// The length of each level's lists, once one has been seen.
    lens: Vec<Option<u64>>,
    limits: &'a Limits,
    /// The bytes of offsets and validity that have been read in the whole table.
    scanned: &'a mut u64,
}

impl<'a> Axes<'a> {
    pub(super) fn new(dtype: &'a DType, levels: &'a [Level], limits: &'a Limits, scanned: &'a mut u64) -> Result<Self> {
        let len = |level: &Level| match *level {
            Level::Fixed(len) => size(len, "the size of a list").map(Some),
            Level::Offsets(_) => Ok(None),
        };
        Ok(Self { dtype, levels, lens: levels.iter().map(len).collect::<Result<_>>()?, limits, scanned })
    }

    /// The shape of a row. A level without any list has the length 0.
    pub(super) fn shape(&self) -> Vec<usize> {
        self.lens.iter().map(|len| len.unwrap_or(0).try_into().unwrap_or(usize::MAX)).collect()
    }

    /// The elements under all entries of `array`.
    pub(super) fn elements(&mut self, mut array: &Array) -> Result<Region> {
        let mut entries = 0..array.len;
        for (axis, &level) in self.levels.iter().enumerate() {
            self.check(array, &entries)?;
            entries = match (level, self.lens[axis].unwrap_or(0)) {
                (Level::Fixed(_), len) => entries.start.saturating_mul(len)..entries.end.saturating_mul(len),
                (Level::Offsets(width), _) => self.follow_offsets(array, entries, width, axis)?,
            };
            array = &array.children[0];
        }
        self.check(array, &entries)?;
        let (start, end) = (self.dtype.size_of(entries.start)?, self.dtype.size_of(entries.end)?);
        array.data.part(start, end - start).map_err(|_| {
            let (bytes, dtype) = (array.data.len(), self.dtype);
            err!(Corrupt, "a buffer of {bytes} bytes is too short for {} elements of {dtype}", entries.end)
        })
    }

    /// Reads a part of a buffer in bounded memory.
    fn scan(&mut self, buffer: &Region, bytes: Range<u64>, visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let part = buffer.part(bytes.start, bytes.end - bytes.start);
        let part = part.map_err(|_| err!(Corrupt, "a buffer of {} bytes is too short for its array", buffer.len()))?;
        *self.scanned = self.scanned.saturating_add(part.len());
        check_expansion(*self.scanned, self.limits.max_expanded_bytes())?;
        part.for_each_piece(Pass { whole: false, verify: false, job: &Workers::default().job(0) }, visit)
    }

    /// Fails unless `array` has these entries, and none of them is null.
    fn check(&mut self, array: &Array, entries: &Range<u64>) -> Result<()> {
        let nulls =
            || err!(Unsupported, "it has nulls, which a tensor cannot hold; fill them, or leave it out (--exclude)");
        if array.null_count > 0 && *entries == (0..array.len) {
            Err(nulls())
        } else if array.len < entries.end {
            bail!(Corrupt, "an array has {} entries, but its shape needs {}", array.len, entries.end)
        } else if array.null_count > 0 {
            self.scan(&array.validity, entries.clone(), |valid| if valid.contains(&0) { Err(nulls()) } else { Ok(()) })
        } else {
            Ok(())
        }
    }

    /// The entries of the child that these lists cover.
    fn follow_offsets(&mut self, array: &Array, lists: Range<u64>, width: usize, axis: usize) -> Result<Range<u64>> {
        if lists.is_empty() {
            return Ok(0..0);
        }
        let (mut covered, mut len): (Option<Range<u64>>, _) = (None, self.lens[axis]);
        let mut add = |offset: i64| {
            let offset: u64 = size(offset, "an offset")?;
            let Some(covered) = &mut covered else {
                covered = Some(offset..offset);
                return Ok(());
            };
            let found = offset.checked_sub(covered.end).ok_or_else(|| err!(Corrupt, "its offsets do not rise"))?;
            let first = *len.get_or_insert(found);
            if found != first {
                bail!(Unsupported, "it has lists of the lengths {first} and {found}, so it is no tensor; pad them");
            }
            covered.end = offset;
            Ok(())
        };
        let bytes = lists.start.saturating_mul(width as u64)..(lists.end + 1).saturating_mul(width as u64);
        self.scan(&array.data, bytes, |piece| match width {
            4 => piece.as_chunks().0.iter().try_for_each(|&offset| add(i32::from_le_bytes(offset).into())),
            _ => piece.as_chunks().0.iter().try_for_each(|&offset| add(i64::from_le_bytes(offset))),
        })?;
        self.lens[axis] = len;
        covered.ok_or_else(|| err!(Corrupt, "its offsets are missing"))
    }
}
