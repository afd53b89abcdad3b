//! The default encoder: Huffman codes alone where matches would not pay, and a search for them elsewhere.

use std::ops::Range;

use super::alphabet::Match;
use super::block::{Block, BlockWriter, Histogram, histogram};
use super::matcher::{Matcher, QuickMatcher};
use super::probe::{entropy, matches_may_pay};

/// The choice is made anew for each part of this size, which also bounds every count and position.
pub(super) const PART: usize = 1024 * 1024;
/// Blocks of literals are made of segments of this size.
const SEGMENT: usize = 16 * 1024;
/// A segment starts a new block if that saves this many bits, which is somewhat more than a header takes.
const NEW_BLOCK_BITS: f32 = 640.0;
/// The quick search may lose one part in so many on the first block.
const QUICK_LOSS: usize = 160;
/// It is given up at a block whose size differs from the first's by one part in so many.
const SIZE_DRIFT: usize = 10;
/// Or whose matches are more or fewer than the first's by one in so many bytes.
const MATCH_DRIFT: usize = 16;

/// Appends `raw` as blocks that end in a final one if `last`, and else in a sync flush.
pub(super) fn compress(raw: &[u8], last: bool, out: &mut Vec<u8>) {
    let mut writer = BlockWriter::new(out);
    let mut parts = raw.chunks(PART).peekable();
    while let Some(part) = parts.next() {
        compress_part(part, last && parts.peek().is_none(), &mut writer);
    }
    if !last || raw.is_empty() {
        writer.write_stored(&[], last);
    }
}

fn compress_part(raw: &[u8], last: bool, writer: &mut BlockWriter) {
    let stretches = stretches(raw);
    let counts = stretches.iter().fold([0; 256], |all, stretch| sum(&all, &stretch.counts));
    if matches_may_pay(raw, &counts, stretches.iter().map(|stretch| stretch.bits).sum()) {
        return write_with_matches(raw, last, writer);
    }
    let mut start = 0;
    for Stretch { len, counts, .. } in &stretches {
        let end = start + len;
        writer.write(&Block::of_literals(raw, start..end, counts), last && end == raw.len());
        start = end;
    }
}

/// Bytes alike enough to share a code.
pub(super) struct Stretch {
    pub(super) len: usize,
    pub(super) counts: Histogram,
    pub(super) bits: f32,
}

pub(super) fn stretches(raw: &[u8]) -> Vec<Stretch> {
    let mut stretches: Vec<Stretch> = Vec::new();
    for segment in raw.chunks(SEGMENT) {
        let counts = histogram(segment);
        let alone = Stretch { len: segment.len(), bits: entropy(&counts), counts };
        if let Some(open) = stretches.last_mut() {
            let counts = sum(&open.counts, &alone.counts);
            let bits = entropy(&counts);
            if bits < open.bits + alone.bits + NEW_BLOCK_BITS {
                *open = Stretch { len: open.len + alone.len, counts, bits };
                continue;
            }
        }
        stretches.push(alone);
    }
    stretches
}

fn sum(first: &Histogram, second: &Histogram) -> Histogram {
    std::array::from_fn(|byte| first[byte] + second[byte])
}

/// Searches the first block both ways. If the quick way does as well, it serves for as long as the data stays alike.
pub(super) fn write_with_matches(raw: &[u8], last: bool, writer: &mut BlockWriter) {
    let mut thorough = Matcher::new(raw, 0);
    let mut matches = Vec::new();
    let mut start = 0;
    while start < raw.len() {
        let mut literals = [0; 256];
        matches.clear();
        let end = thorough.block(start, &mut matches, &mut literals);
        let block = smallest(raw, start..end, &literals, &matches);
        writer.write(&block, last && end == raw.len());
        start = if start == 0 && 2 * end < raw.len() { write_quickly(raw, &block, last, writer) } else { end };
        if start > end {
            thorough = Matcher::new(raw, start);
        }
    }
}

/// Writes the blocks after `first` for which a quick search will do, and returns where they end.
fn write_quickly(raw: &[u8], first: &Block, last: bool, writer: &mut BlockWriter) -> usize {
    let step = first.range.end;
    let mut quick = QuickMatcher::new();
    let mut matches = Vec::new();
    let (mut usual_bits, mut usual_matches) = (0, 0);
    for start in (0..raw.len()).step_by(step) {
        let end = raw.len().min(start + step);
        let mut literals = [0; 256];
        matches.clear();
        quick.block(&raw[..end], start, &mut matches, &mut literals);
        let block = smallest(raw, start..end, &literals, &matches);
        if start == 0 {
            if block.bits > first.bits + first.bits / QUICK_LOSS {
                return end;
            }
            (usual_bits, usual_matches) = (block.bits, matches.len());
            continue;
        }
        let drift =
            |value: usize, usual: usize| value.abs_diff((usual as u64 * (end - start) as u64 / step as u64) as usize);
        if drift(block.bits, usual_bits) > usual_bits / SIZE_DRIFT
            || drift(matches.len(), usual_matches) > step / MATCH_DRIFT
        {
            return start;
        }
        writer.write(&block, last && end == raw.len());
    }
    raw.len()
}

/// Plans a block with its matches or without: chance matches can cost more than the literals that they replace.
pub(super) fn smallest<'a>(
    raw: &'a [u8],
    range: Range<usize>,
    literals: &Histogram,
    matches: &'a [Match],
) -> Block<'a> {
    let block = Block::with_matches(raw, range.clone(), literals, matches);
    // A literal takes a bit at least.
    if block.bits <= range.len() || matches.is_empty() {
        return block;
    }
    let counts = histogram(&raw[range.clone()]);
    if entropy(&counts) >= block.bits as f32 {
        return block;
    }
    std::cmp::min_by_key(Block::of_literals(raw, range, &counts), block, |block| block.bits)
}
