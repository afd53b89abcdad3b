//! Writes one block in whichever form is the smallest.

use std::ops::Range;

use super::alphabet::{
    DISTANCE_SYMBOLS, DYNAMIC, END_OF_BLOCK, FIRST_LENGTH, FIXED, FIXED_DISTANCE_LENGTHS, FIXED_MAIN_LENGTHS,
    MAIN_SYMBOLS, MAX_CODE_BITS, Match, STORED, distance_span, distance_symbol, length_index, length_span,
};
use super::{header, huffman};

/// Four codes of this length fit in a word beside the bits left over from the last.
const MAIN_CODE_LIMIT: usize = 14;
const MAX_STORED: usize = u16::MAX as usize;

/// How often each value of a byte occurs.
pub(super) type Histogram = [u32; 256];

pub(super) fn histogram(bytes: &[u8]) -> Histogram {
    // With one counter a value, a frequent value would make each step wait for the last.
    let mut parts = [[0; 256]; 4];
    let (groups, rest) = bytes.as_chunks::<8>();
    for group in groups {
        for (index, &byte) in group.iter().enumerate() {
            parts[(index + index / 4) % 4][usize::from(byte)] += 1;
        }
    }
    for &byte in rest {
        parts[0][usize::from(byte)] += 1;
    }
    std::array::from_fn(|byte| parts.iter().map(|part| part[byte]).sum())
}

/// The plan for one block: its matches and codes, and the size that they come to.
pub(super) struct Block<'a> {
    raw: &'a [u8],
    pub(super) range: Range<usize>,
    matches: &'a [Match],
    main: [u8; FIXED_MAIN_LENGTHS.len()],
    distance: [u8; FIXED_DISTANCE_LENGTHS.len()],
    /// The header's fields, unless the codes are the fixed ones.
    header: Option<Vec<(u32, u32)>>,
    pub(super) bits: usize,
}

impl<'a> Block<'a> {
    /// Plans `raw[range]` as literals alone, which `literals` counts.
    pub(super) fn of_literals(raw: &'a [u8], range: Range<usize>, literals: &Histogram) -> Self {
        Self::with_matches(raw, range, literals, &[])
    }

    /// Plans `raw[range]` with `matches`. `literals` counts the bytes that they leave.
    pub(super) fn with_matches(raw: &'a [u8], range: Range<usize>, literals: &Histogram, matches: &'a [Match]) -> Self {
        let mut main_counts = [0; FIXED_MAIN_LENGTHS.len()];
        let mut distance_counts = [0; FIXED_DISTANCE_LENGTHS.len()];
        main_counts[..END_OF_BLOCK].copy_from_slice(literals);
        main_counts[END_OF_BLOCK] = 1;
        for found in matches {
            main_counts[FIRST_LENGTH + length_index(found.len)] += 1;
            distance_counts[distance_symbol(found.distance)] += 1;
        }
        let extra: u32 = (FIRST_LENGTH..MAIN_SYMBOLS)
            .map(|symbol| main_counts[symbol] * length_span(symbol - FIRST_LENGTH).extra)
            .chain((0..DISTANCE_SYMBOLS).map(|symbol| distance_counts[symbol] * distance_span(symbol).extra))
            .sum();
        let weigh = |counts: &[u32], lengths: &[u8]| -> u32 {
            counts.iter().zip(lengths).map(|(count, &length)| count * u32::from(length)).sum()
        };
        let size = |main: &[u8], distance: &[u8]| {
            (3 + extra + weigh(&main_counts, main) + weigh(&distance_counts, distance)) as usize
        };

        let main = huffman::lengths(&main_counts, MAIN_CODE_LIMIT);
        let distance = huffman::lengths(&distance_counts, MAX_CODE_BITS);
        let header = header::fields(&main, &distance);
        let dynamic = size(&main, &distance) + header.iter().map(|&(_, width)| width as usize).sum::<usize>();
        let fixed = size(&FIXED_MAIN_LENGTHS, &FIXED_DISTANCE_LENGTHS);
        let (main, distance, header) = if dynamic < fixed {
            (main, distance, Some(header))
        } else {
            (FIXED_MAIN_LENGTHS, FIXED_DISTANCE_LENGTHS, None)
        };
        Self { raw, range, matches, main, distance, header, bits: dynamic.min(fixed) }
    }
}

/// Appends blocks to a stream.
pub(super) struct BlockWriter<'a> {
    out: &'a mut Vec<u8>,
    /// How many bits of the last byte are taken, or 0 if all are.
    partial: u32,
}

impl<'a> BlockWriter<'a> {
    pub(super) fn new(out: &'a mut Vec<u8>) -> Self {
        Self { out, partial: 0 }
    }

    pub(super) fn write(&mut self, block: &Block, last: bool) {
        let bytes = &block.raw[block.range.clone()];
        if (bytes.len() + 5 * bytes.len().div_ceil(MAX_STORED).max(1)) * 8 <= block.bits {
            return self.write_stored(bytes, last);
        }
        self.write_bits(block.bits, |bits| {
            bits.write(u64::from(last) | if block.header.is_some() { DYNAMIC } else { FIXED } << 1, 3);
            for &(value, width) in block.header.iter().flatten() {
                bits.write(value.into(), width);
            }
            write_symbols(block, bits);
        });
    }

    /// Writes `bytes` as they are. With none, this is a sync flush.
    pub(super) fn write_stored(&mut self, mut bytes: &[u8], last: bool) {
        loop {
            let part;
            (part, bytes) = bytes.split_at(bytes.len().min(MAX_STORED));
            self.write_bits(3, |bits| bits.write(u64::from(last && bytes.is_empty()) | STORED << 1, 3));
            self.partial = 0;
            let len = part.len() as u16;
            self.out.extend_from_slice([len.to_le_bytes(), (!len).to_le_bytes()].as_flattened());
            self.out.extend_from_slice(part);
            if bytes.is_empty() {
                return;
            }
        }
    }

    fn write_bits(&mut self, count: usize, write: impl FnOnce(&mut Bits)) {
        let pending = if self.partial > 0 { self.out.pop().unwrap_or(0) } else { 0 };
        let start = self.out.len();
        self.out.resize(start + count / 8 + 16, 0);
        let mut bits = Bits { out: self.out, at: start, pending: pending.into(), held: self.partial };
        write(&mut bits);
        let end = bits.at + usize::from(bits.held > 0);
        self.partial = bits.held;
        self.out.truncate(end);
    }
}

/// Packs bits into a buffer that has a word of room to spare.
struct Bits<'a> {
    out: &'a mut [u8],
    at: usize,
    pending: u64,
    held: u32,
}

impl Bits<'_> {
    /// Writes up to 56 bits.
    #[inline(always)]
    fn write(&mut self, value: u64, width: u32) {
        self.pending |= value << self.held;
        self.held += width;
        self.out[self.at..self.at + 8].copy_from_slice(&self.pending.to_le_bytes());
        self.at += self.held as usize / 8;
        self.pending >>= self.held & 56;
        self.held %= 8;
    }
}

#[inline(never)]
fn write_symbols(block: &Block, target: &mut Bits) {
    // A copy, whose fields can stay in registers.
    let mut bits = Bits { out: &mut *target.out, ..*target };
    let (main_codes, distance_codes) = (huffman::codes(&block.main), huffman::codes(&block.distance));
    let main_lengths = block.main;
    let main = |symbol: usize| (u64::from(main_codes[symbol]), u32::from(main_lengths[symbol]));
    let join = |(first, width): (u64, u32), (second, more): (u64, u32)| (first | second << width, width + more);

    let mut at = block.range.start;
    let mut matches = block.matches.iter();
    loop {
        let found = matches.next();
        let (groups, rest) = block.raw[at..found.map_or(block.range.end, |found| found.range().start)].as_chunks::<4>();
        for &[a, b, c, d] in groups {
            let (value, width) = join(main(a.into()), join(main(b.into()), join(main(c.into()), main(d.into()))));
            bits.write(value, width);
        }
        for &byte in rest {
            let (value, width) = main(byte.into());
            bits.write(value, width);
        }
        let Some(found) = found else { break };
        let (index, symbol) = (length_index(found.len), distance_symbol(found.distance));
        let (near, far) = (length_span(index), distance_span(symbol));
        let len = join(main(FIRST_LENGTH + index), (u64::from(found.len) - u64::from(near.base), near.extra));
        let distance = join(
            (distance_codes[symbol].into(), block.distance[symbol].into()),
            (u64::from(found.distance) - u64::from(far.base), far.extra),
        );
        let (value, width) = join(len, distance);
        bits.write(value, width);
        at = found.range().end;
    }
    let (value, width) = main(END_OF_BLOCK);
    bits.write(value, width);
    (target.at, target.pending, target.held) = (bits.at, bits.pending, bits.held);
}
