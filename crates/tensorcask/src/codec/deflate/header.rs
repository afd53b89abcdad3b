//! The header of a dynamic block: the lengths of its two codes, run-length coded and then Huffman coded.

use super::alphabet::{DISTANCE_SYMBOLS, END_OF_BLOCK, FIRST_LENGTH, MAIN_SYMBOLS, Span, bits_at};
use super::huffman;
use super::table::{Alphabet, Table};

/// The order in which the lengths of the header's own code are sent.
const ORDER: [usize; 19] = [16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15];
const REPEAT: usize = 16;
const FEW_ZEROS: usize = 17;
const MANY_ZEROS: usize = 18;

/// How many lengths a symbol of the header stands for.
fn run_span(symbol: usize) -> Span {
    match symbol {
        REPEAT => Span { base: 3, extra: 2 },
        FEW_ZEROS => Span { base: 3, extra: 3 },
        MANY_ZEROS => Span { base: 11, extra: 7 },
        _ => Span { base: 1, extra: 0 },
    }
}

/// The header as fields to be written, each a value and its width in bits.
pub(super) fn fields(main: &[u8], distance: &[u8]) -> Vec<(u32, u32)> {
    let used = |lengths: &[u8]| lengths.iter().rposition(|&length| length > 0).map_or(0, |last| last + 1);
    let (main_count, distance_count) = (used(main), used(distance));
    let runs = runs(&[&main[..main_count], &distance[..distance_count]].concat());
    let mut counts = [0; ORDER.len()];
    for &(symbol, _) in &runs {
        counts[symbol] += 1;
    }
    let lengths = huffman::lengths(&counts, 7);
    let codes = huffman::codes(&lengths);
    let ordered = ORDER.map(|symbol| lengths[symbol]);
    let own_count = used(&ordered).max(4);

    let mut fields =
        vec![((main_count - FIRST_LENGTH) as u32, 5), (distance_count as u32 - 1, 5), (own_count as u32 - 4, 4)];
    fields.extend(ordered[..own_count].iter().map(|&length| (u32::from(length), 3)));
    fields.extend(runs.iter().map(|&(symbol, run)| {
        let (span, length) = (run_span(symbol), u32::from(lengths[symbol]));
        (u32::from(codes[symbol]) | (run - span.base) << length, length + span.extra)
    }));
    fields
}

/// The header's symbols, each with the number of lengths that it stands for.
fn runs(lengths: &[u8]) -> Vec<(usize, u32)> {
    let mut runs = Vec::with_capacity(lengths.len());
    for equal in lengths.chunk_by(|a, b| a == b) {
        let (length, all) = (usize::from(equal[0]), equal.len() as u32);
        let mut left = all;
        while left > 0 {
            let symbol = match (length, left) {
                (0, 11..) => MANY_ZEROS,
                (0, 3..) => FEW_ZEROS,
                (_, 3..) if left < all => REPEAT,
                _ => length,
            };
            let span = run_span(symbol);
            let run = left.min(span.base + (1 << span.extra) - 1);
            runs.push((symbol, run));
            left -= run;
        }
    }
    runs
}

/// The code lengths that a header gives.
pub(super) struct Lengths {
    all: [u8; MAIN_SYMBOLS + DISTANCE_SYMBOLS],
    main_count: usize,
    count: usize,
}

impl Lengths {
    /// Reads a header and moves `bit` past what was read. If that is past the input's end, the result means nothing.
    pub(super) fn read(input: &[u8], bit: &mut usize) -> Result<Self, &'static str> {
        let main_count = FIRST_LENGTH + take(input, bit, 5);
        let distance_count = 1 + take(input, bit, 5);
        let own_count = 4 + take(input, bit, 4);
        if main_count > MAIN_SYMBOLS || distance_count > DISTANCE_SYMBOLS {
            return Err("a block declares too many symbols");
        }
        let mut own_lengths = [0; ORDER.len()];
        for &symbol in &ORDER[..own_count] {
            own_lengths[symbol] = take(input, bit, 3) as u8;
        }
        let mut table = Table::<128>::new(Alphabet::Header);
        table.build(&own_lengths)?;

        let mut all = [0; MAIN_SYMBOLS + DISTANCE_SYMBOLS];
        let count = main_count + distance_count;
        let mut filled = 0;
        while filled < count {
            let entry = table.resolve(bits_at(input, *bit));
            *bit += entry.width() as usize;
            let symbol = entry.base();
            if symbol < REPEAT {
                all[filled] = symbol as u8;
                filled += 1;
                continue;
            }
            let span = run_span(symbol);
            let end = filled + span.base as usize + take(input, bit, span.extra);
            if end > count || (symbol == REPEAT && filled == 0) {
                return Err("a run of code lengths is out of range");
            }
            let length = if symbol == REPEAT { all[filled - 1] } else { 0 };
            all[filled..end].fill(length);
            filled = end;
        }
        if all[END_OF_BLOCK] == 0 {
            return Err("a block has no code for its end");
        }
        Ok(Self { all, main_count, count })
    }

    pub(super) fn main(&self) -> &[u8] {
        &self.all[..self.main_count]
    }

    pub(super) fn distance(&self) -> &[u8] {
        &self.all[self.main_count..self.count]
    }
}

fn take(input: &[u8], bit: &mut usize, width: u32) -> usize {
    let value = bits_at(input, *bit) & ((1 << width) - 1);
    *bit += width as usize;
    value as usize
}
