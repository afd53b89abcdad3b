//! The default encoder: Huffman codes alone where matches would not pay, and a search for them elsewhere.

use super::block::{Block, BlockWriter, Histogram, histogram};
use super::matcher::Matcher;
use super::probe::{entropy, matches_may_pay};

/// The choice is made anew for each part of this size, which also bounds every count and position.
const PART: usize = 1024 * 1024;
/// Blocks of literals are made of segments of this size.
const SEGMENT: usize = 16 * 1024;
/// A segment starts a new block if that saves this many bits, which is somewhat more than a header takes.
const NEW_BLOCK_BITS: f32 = 640.0;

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
struct Stretch {
    len: usize,
    counts: Histogram,
    bits: f32,
}

fn stretches(raw: &[u8]) -> Vec<Stretch> {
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

fn write_with_matches(raw: &[u8], last: bool, writer: &mut BlockWriter) {
    let mut matcher = Matcher::new(raw);
    let mut matches = Vec::new();
    let mut start = 0;
    while start < raw.len() {
        let mut literals = [0; 256];
        matches.clear();
        let end = matcher.block(start, &mut matches, &mut literals);
        let mut block = Block::with_matches(raw, start..end, &literals, &matches);
        // Chance matches can cost more than the literals that they replace, of which each takes a bit at least.
        if block.bits > end - start && !matches.is_empty() {
            let plain = Block::of_literals(raw, start..end, &histogram(&raw[start..end]));
            block = std::cmp::min_by_key(plain, block, |block| block.bits);
        }
        writer.write(&block, last && end == raw.len());
        start = end;
    }
}
