//! Tables that decode one Huffman code.

use super::alphabet::{
    DISTANCE_SYMBOLS, END_OF_BLOCK, FIRST_LENGTH, MAIN_SYMBOLS, MAX_CODE_BITS, Span, distance_span, length_span,
};
use super::huffman::{count_lengths, reversed};

/// What a code means and how wide it is.
///
/// Bits 0 to 5 hold the width with any extra bits, 8 to 23 the value's base and 24 to 27 the width of the code alone.
/// The fields are so placed that a sum of five entries still tells their width, and whether all were literals.
#[derive(Clone, Copy)]
pub(super) struct Entry(pub(super) u32);

impl Entry {
    const NOT_LITERAL: u32 = 1 << 28;
    /// Neither a literal nor part of a match: the end of a block, an invalid code, or one too long for the table.
    const RARE: u32 = 1 << 7;
    const UNLISTED: Self = Self::rare(0);
    const INVALID: Self = Self::rare(1);
    const END: Self = Self::rare(END_OF_BLOCK as u32);

    const fn rare(kind: u32) -> Self {
        Self(Self::NOT_LITERAL | Self::RARE | kind << 8)
    }

    const fn of_span(span: Span) -> Self {
        Self(Self::NOT_LITERAL | span.base << 8 | span.extra)
    }

    fn with_code(self, length: usize) -> Self {
        let length = length as u32;
        Self(self.0 + length + if self.is_literal() { 0 } else { length << 24 })
    }

    #[inline(always)]
    pub(super) fn is_literal(self) -> bool {
        self.0 < Self::NOT_LITERAL
    }

    #[inline(always)]
    pub(super) fn is_rare(self) -> bool {
        self.0 & Self::RARE != 0
    }

    #[inline(always)]
    pub(super) fn is_end(self) -> bool {
        self.is_rare() && self.base() == END_OF_BLOCK
    }

    #[inline(always)]
    pub(super) fn width(self) -> u32 {
        self.0 & 63
    }

    #[inline(always)]
    pub(super) fn base(self) -> usize {
        usize::from((self.0 >> 8) as u16)
    }

    /// A length or a distance, given the bits that start with its code.
    #[inline(always)]
    pub(super) fn value(self, bits: u64) -> usize {
        self.base() + ((bits & ((1 << self.width()) - 1)) >> (self.0 >> 24 & 15)) as usize
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Alphabet {
    Main,
    Distance,
    Header,
}

impl Alphabet {
    #[inline]
    fn entry(self, symbol: usize) -> Entry {
        match (self, symbol) {
            (Self::Header, _) | (Self::Main, 0..END_OF_BLOCK) => Entry((symbol as u32) << 8),
            (Self::Main, END_OF_BLOCK) => Entry::END,
            (Self::Main, FIRST_LENGTH..MAIN_SYMBOLS) => Entry::of_span(length_span(symbol - FIRST_LENGTH)),
            (Self::Distance, 0..DISTANCE_SYMBOLS) => Entry::of_span(distance_span(symbol)),
            _ => Entry::INVALID,
        }
    }
}

/// Looks up short codes among `N` entries, a power of two, and searches for the longer ones, which are seldom used.
pub(super) struct Table<const N: usize> {
    entries: [Entry; N],
    alphabet: Alphabet,
    counts: [u16; MAX_CODE_BITS + 1],
    /// The symbols in the order of their codes.
    sorted: [u16; 288],
    /// The first code that is too long for `entries`, and its place in `sorted`.
    first_long: (u32, usize),
}

impl<const N: usize> Table<N> {
    pub(super) const BITS: usize = N.ilog2() as usize;

    pub(super) fn new(alphabet: Alphabet) -> Self {
        Self { entries: [Entry::UNLISTED; N], alphabet, counts: [0; _], sorted: [0; _], first_long: (0, 0) }
    }

    pub(super) fn build(&mut self, lengths: &[u8]) -> Result<(), &'static str> {
        self.counts = count_lengths(lengths);
        let mut places = [0; MAX_CODE_BITS + 1];
        let (mut used, mut space) = (0, 0);
        for (length, &count) in self.counts.iter().enumerate().skip(1) {
            places[length] = used;
            used += count;
            space += u32::from(count) << (MAX_CODE_BITS - length);
        }
        // As in zlib, the only incomplete codes allowed are those of no symbol, or of one symbol in one bit.
        let trivial = self.alphabet != Alphabet::Header && used <= 1 && used == self.counts[1];
        if space != 1 << MAX_CODE_BITS && !trivial {
            return Err("a block's code lengths do not form a Huffman code");
        }
        places[0] = used;
        for (symbol, &length) in lengths.iter().enumerate() {
            let place = &mut places[usize::from(length) & MAX_CODE_BITS];
            self.sorted[usize::from(*place)] = symbol as u16;
            *place += 1;
        }

        // The table for one more bit is the table so far twice over, plus the codes of that length.
        let (mut code, mut place) = (0, 0);
        self.entries[0] = Entry::UNLISTED;
        for length in 1..=Self::BITS {
            let half = 1 << (length - 1);
            self.entries.copy_within(..half, half);
            let count = usize::from(self.counts[length]);
            for &symbol in &self.sorted[place..place + count] {
                let entry = self.alphabet.entry(usize::from(symbol)).with_code(length);
                self.entries[usize::from(reversed(code, length)) % N] = entry;
                code += 1;
            }
            place += count;
            code *= 2;
        }
        self.first_long = (code, place);
        Ok(())
    }

    /// The entry for the code that `bits` start with, or a rare one if that code is long.
    #[inline(always)]
    pub(super) fn lookup(&self, bits: u64) -> Entry {
        self.entries[bits as usize % N]
    }

    /// The entry for the code that `bits` start with.
    #[inline(always)]
    pub(super) fn resolve(&self, bits: u64) -> Entry {
        let entry = self.lookup(bits);
        if entry.0 == Entry::UNLISTED.0 { self.search(bits) } else { entry }
    }

    #[cold]
    fn search(&self, bits: u64) -> Entry {
        let longest = u32::from(reversed(bits as u32, 16));
        let (mut first, mut place) = self.first_long;
        for length in Self::BITS + 1..=MAX_CODE_BITS {
            let (rank, count) = ((longest >> (16 - length)).wrapping_sub(first), self.counts[length]);
            if rank < u32::from(count) {
                return self.alphabet.entry(usize::from(self.sorted[place + rank as usize])).with_code(length);
            }
            first = (first + u32::from(count)) * 2;
            place += usize::from(count);
        }
        Entry::INVALID.with_code(1)
    }
}
