//! Reads of any range from something that can only be decoded in whole units.

use std::{
    ops::Range,
    sync::{Arc, Mutex},
};

use crate::{
    buffer::{Scratch, memory_size},
    error::Result,
    lru::{Capacity, Lru},
    parallel::lock,
};

const CAPACITY: Capacity = Capacity { entries: 16, bytes: 16 << 20 };

type Slot = Arc<Mutex<Option<Scratch>>>;

/// Keeps the units that were last needed in part, since the next read usually wants the rest of them.
#[derive(Default)]
pub(crate) struct UnitCache(Mutex<Lru<(Range<u64>, Slot)>>);

impl UnitCache {
    /// Fills `dst` from `offset` on. `unit_at` gives the unit around an offset, and `decode` fills a buffer with
    /// whole units, given the start of the first.
    pub(crate) fn read(
        &self,
        mut offset: u64,
        mut dst: &mut [u8],
        unit_at: impl Fn(u64) -> Result<Range<u64>>,
        decode: impl Fn(u64, &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        let end = offset + dst.len() as u64;
        while offset < end {
            let unit = unit_at(offset)?;
            let is_whole = unit.start == offset && unit.end <= end;
            let stop = match is_whole {
                true => unit_at(end - 1).map(|last| if last.end == end { end } else { last.start })?,
                false => unit.end.min(end),
            };
            let part;
            (part, dst) = dst.split_at_mut((stop - offset) as usize);
            if is_whole {
                decode(offset, part)?;
            } else {
                let slot = self.slot(&unit);
                let mut slot = lock(&slot);
                let buffer = match &mut *slot {
                    Some(buffer) => buffer,
                    empty => {
                        let mut buffer = Scratch::new(memory_size(unit.end - unit.start)?)?;
                        decode(unit.start, &mut buffer)?;
                        empty.insert(buffer)
                    }
                };
                part.copy_from_slice(&buffer[(offset - unit.start) as usize..][..part.len()]);
            }
            offset = stop;
        }
        Ok(())
    }

    /// As [`read`](Self::read), for units of one size.
    pub(crate) fn read_units(
        &self,
        offset: u64,
        dst: &mut [u8],
        unit: usize,
        decode: impl Fn(u64, &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        let unit = unit as u64;
        self.read(offset, dst, |at| Ok(at / unit * unit..(at / unit + 1) * unit), decode)
    }

    fn slot(&self, unit: &Range<u64>) -> Slot {
        let mut kept = lock(&self.0);
        if let Some((_, slot)) = kept.get(|(known, _)| known == unit) {
            return slot.clone();
        }
        let slot = Slot::default();
        kept.insert((unit.clone(), slot.clone()), unit.end - unit.start, CAPACITY);
        slot
    }
}
