//! The hybrid of run-length encoding and bit packing, in which levels, bools and the indices into a dictionary lie.

use std::ops::Range;

use super::thrift::{Decoder, write_varint};
use crate::error::{Error, Result, bail, err};

#[derive(Clone, Copy)]
pub(super) enum Run {
    Repeated(u32),
    /// The values lie side by side from this byte on.
    Packed(usize),
}

/// The bits that the values up to `max` take.
pub(super) fn bit_width(max: u32) -> usize {
    (u32::BITS - max.leading_zeros()) as usize
}

/// The value at `index` of a packed run that starts at the byte `start`.
#[inline(always)]
pub(super) fn unpack(bytes: &[u8], start: usize, width: usize, index: usize) -> u32 {
    let (rest, shift) = (&bytes[start + index * width / 8..], index * width % 8);
    let word = match rest.first_chunk() {
        Some(word) => u64::from_le_bytes(*word),
        None => rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
    };
    (word >> shift & ((1 << width) - 1)) as u32
}

/// The runs of some values, each with the positions of its own.
pub(super) struct Runs<'a> {
    len: usize,
    rest: Decoder<'a>,
    width: usize,
    left: Range<usize>,
}

impl<'a> Runs<'a> {
    /// `width` is at most 32.
    pub(super) fn new(bytes: &'a [u8], width: usize, count: usize) -> Self {
        Self { len: bytes.len(), rest: Decoder(bytes), width, left: 0..count }
    }

    #[inline]
    fn read(&mut self) -> Result<(Range<usize>, Run)> {
        let (head, start) = (self.rest.varint()?, self.len - self.rest.0.len());
        let is_packed = head & 1 == 1;
        let claimed = if is_packed { (head >> 1).saturating_mul(8) } else { head >> 1 };
        let len = claimed.min(self.left.len() as u64) as usize;
        // The last run may lack its padding.
        let bytes = self.rest.bytes((if is_packed { len * self.width } else { self.width }).div_ceil(8) as u64)?;
        let run = match is_packed && self.width > 0 {
            true => Run::Packed(start),
            false => Run::Repeated(bytes.iter().rev().fold(0, |value, &byte| value << 8 | u32::from(byte))),
        };
        self.left.start += len;
        Ok((self.left.start - len..self.left.start, run))
    }

    /// The next run that has any values.
    #[inline]
    pub(super) fn next(&mut self) -> Result<Option<(Range<usize>, Run)>> {
        while !self.left.is_empty() {
            let (positions, run) = self.read().map_err(|_| too_few())?;
            if !positions.is_empty() {
                return Ok(Some((positions, run)));
            }
        }
        Ok(None)
    }
}

pub(super) fn too_few() -> Error {
    err!(Corrupt, "a page has fewer values than its header says")
}

/// Values that can be looked up by their position, without being unpacked.
pub(super) struct RunTable {
    /// Each with the position after its last value.
    runs: Vec<(usize, Run)>,
    width: usize,
}

impl RunTable {
    pub(super) fn new(bytes: &[u8], width: usize, count: usize) -> Result<Self> {
        if width > 32 {
            bail!(Corrupt, "the indices of a page cannot have {width} bits");
        }
        let (mut source, mut runs) = (Runs::new(bytes, width, count), Vec::new());
        while let Some((positions, run)) = source.next()? {
            runs.push((positions.end, run));
        }
        Ok(Self { runs, width })
    }

    /// For `count` bits without any header.
    pub(super) fn of_bits(bytes: &[u8], count: usize) -> Result<Self> {
        if bytes.len() < count.div_ceil(8) {
            return Err(too_few());
        }
        Ok(Self { runs: vec![(count, Run::Packed(0))], width: 1 })
    }

    /// Calls `visit` with each value at `positions`, and the number of times that it stands there in a row.
    #[inline(always)]
    pub(super) fn for_each(
        &self,
        bytes: &[u8],
        mut positions: Range<usize>,
        mut visit: impl FnMut(u32, usize) -> Result<()>,
    ) -> Result<()> {
        let mut number = self.runs.partition_point(|&(end, _)| end <= positions.start);
        while !positions.is_empty() {
            let (first, (end, run)) =
                (number.checked_sub(1).map_or(0, |before| self.runs[before].0), self.runs[number]);
            let within = positions.start - first..end.min(positions.end) - first;
            positions.start += within.len();
            match run {
                Run::Repeated(value) => visit(value, within.len())?,
                Run::Packed(start) => {
                    for index in within {
                        visit(unpack(bytes, start, self.width, index), 1)?;
                    }
                }
            }
            number += 1;
        }
        Ok(())
    }
}

/// Writes a run of a value of at most 8 bits.
pub(super) fn write_repeated(out: &mut Vec<u8>, value: u8, count: u64) {
    if count > 0 {
        write_varint(out, count << 1);
        out.push(value);
    }
}
