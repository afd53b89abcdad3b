//! The symbols of RFC 1951 and what they stand for.

use std::ops::Range;

pub(super) const WINDOW: usize = 32 * 1024;
pub(super) const MIN_MATCH: usize = 3;
pub(super) const MAX_MATCH: usize = 258;
pub(super) const MAX_CODE_BITS: usize = 15;

pub(super) const END_OF_BLOCK: usize = 256;
pub(super) const FIRST_LENGTH: usize = 257;
/// How many symbols the main code has: literals, the end of a block and match lengths.
pub(super) const MAIN_SYMBOLS: usize = 286;
pub(super) const DISTANCE_SYMBOLS: usize = 30;

/// The block types, as a block's first bits name them.
pub(super) const STORED: u64 = 0;
pub(super) const FIXED: u64 = 1;
pub(super) const DYNAMIC: u64 = 2;

/// The code lengths of a fixed block. Each code has two more symbols than may be used.
pub(super) const FIXED_DISTANCE_LENGTHS: [u8; 32] = [5; 32];
pub(super) const FIXED_MAIN_LENGTHS: [u8; 288] = {
    let mut lengths = [8; 288];
    let mut symbol = 144;
    while symbol < 280 {
        lengths[symbol] = if symbol < 256 { 9 } else { 7 };
        symbol += 1;
    }
    lengths
};

/// A repeat of earlier bytes.
#[derive(Clone, Copy)]
pub(super) struct Match {
    pub(super) start: u32,
    pub(super) len: u16,
    pub(super) distance: u16,
}

impl Match {
    pub(super) fn range(self) -> Range<usize> {
        self.start as usize..self.start as usize + usize::from(self.len)
    }
}

/// The values of one symbol: `base` plus a number of `extra` bits.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub(super) base: u32,
    pub(super) extra: u32,
}

/// The lengths of the symbol `FIRST_LENGTH + index`.
pub(super) const fn length_span(index: usize) -> Span {
    let index = index as u32;
    match index {
        0..4 => Span { base: index + 3, extra: 0 },
        28 => Span { base: MAX_MATCH as u32, extra: 0 },
        _ => Span { base: ((4 + index % 4) << (index / 4 - 1)) + 3, extra: index / 4 - 1 },
    }
}

pub(super) const fn distance_span(symbol: usize) -> Span {
    let symbol = symbol as u32;
    match symbol {
        0..2 => Span { base: symbol + 1, extra: 0 },
        _ => Span { base: ((2 + symbol % 2) << (symbol / 2 - 1)) + 1, extra: symbol / 2 - 1 },
    }
}

/// The inverse of [`length_span`].
pub(super) fn length_index(len: u16) -> usize {
    let above = usize::from(len) - MIN_MATCH;
    let extra = (above | 4).ilog2() as usize - 2;
    if usize::from(len) == MAX_MATCH { 28 } else { 4 * extra + (above >> extra) }
}

/// The inverse of [`distance_span`].
pub(super) fn distance_symbol(distance: u16) -> usize {
    let above = usize::from(distance) - 1;
    let extra = (above | 2).ilog2() as usize - 1;
    2 * extra + (above >> extra)
}

/// The eight bytes at `at` as a little-endian number, with zeros for those past the end.
#[inline(always)]
pub(super) fn word_at(bytes: &[u8], at: usize) -> u64 {
    #[cold]
    fn padded(bytes: &[u8], at: usize) -> u64 {
        bytes.get(at..).unwrap_or_default().iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte))
    }
    match bytes.get(at..at + 8).and_then(<[u8]>::first_chunk) {
        Some(word) => u64::from_le_bytes(*word),
        None => padded(bytes, at),
    }
}

/// At least 57 bits from the position `bit` on, with zeros for those past the end.
#[inline(always)]
pub(super) fn bits_at(bytes: &[u8], bit: usize) -> u64 {
    word_at(bytes, bit / 8) >> (bit % 8)
}
