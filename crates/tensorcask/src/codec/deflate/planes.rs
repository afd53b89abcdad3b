//! The default encoder for shuffled numbers, whose byte planes differ in kind: some are noise, and some are runs.
//!
//! A search for matches takes most of the time and seldom gains on either, so a sample of each plane has to show that it does.

use std::ops::Range;

use super::alphabet::{MAX_MATCH, MIN_MATCH, Match, word_at};
use super::block::{Block, BlockWriter, histogram};
use super::encode::{self, PART, Stretch, smallest, stretches, write_with_matches};
use super::matcher::Matcher;

const SAMPLE: usize = 4 * 1024;
/// Shorter planes are not worth a sample each.
const MIN_PLANE: usize = 4 * SAMPLE;
/// A search must save one part in so many of all planes together, and runs as much of their own plane.
const WORTHWHILE: f32 = 100.0;

/// A plane, or a part of a long one.
struct Plane<'a> {
    raw: &'a [u8],
    stretches: Vec<Stretch>,
    /// From the stretch that takes the most bits, whose share of the bytes `scale` makes up for.
    sample: Range<usize>,
    scale: f32,
    /// Those of the sample with runs, or without if they do not pay.
    sample_bits: usize,
    has_runs: bool,
}

/// Plans a block whose only matches repeat the byte before them.
fn with_runs<'a>(raw: &'a [u8], range: Range<usize>, matches: &'a mut Vec<Match>) -> Block<'a> {
    let (mut literals, mut at) = ([0; 256], range.start);
    matches.clear();
    while at < range.end {
        let (limit, mut len) = (MAX_MATCH.min(range.end - at), 0);
        while at > 0 && len < limit {
            let differing = word_at(raw, at + len) ^ u64::from_le_bytes([raw[at - 1]; 8]);
            len += differing.trailing_zeros() as usize / 8;
            if differing != 0 {
                break;
            }
        }
        let len = len.min(limit);
        if len >= MIN_MATCH {
            matches.push(Match { start: at as u32, len: len as u16, distance: 1 });
            at += len;
        } else {
            literals[usize::from(raw[at])] += 1;
            at += 1;
        }
    }
    smallest(raw, range, &literals, matches)
}

impl<'a> Plane<'a> {
    fn new(raw: &'a [u8]) -> Self {
        let stretches = stretches(raw);
        let (mut start, mut largest, mut most_bits) = (0, 0..raw.len(), 0.0);
        for stretch in &stretches {
            if stretch.bits > most_bits {
                (largest, most_bits) = (start..start + stretch.len, stretch.bits);
            }
            start += stretch.len;
        }
        let start = largest.start + largest.len().saturating_sub(SAMPLE) / 2;
        let sample = start..largest.end.min(start + SAMPLE);
        let all_bits: f32 = stretches.iter().map(|stretch| stretch.bits).sum();
        let scale = largest.len() as f32 / sample.len() as f32 * all_bits.max(1.0) / most_bits.max(1.0);
        let literal_bits = Block::of_literals(raw, sample.clone(), &histogram(&raw[sample.clone()])).bits;
        let sample_bits = with_runs(raw, sample.clone(), &mut Vec::new()).bits;
        let has_runs = literal_bits.saturating_sub(sample_bits) as f32 * WORTHWHILE > literal_bits as f32;
        Self { raw, stretches, sample, scale, sample_bits, has_runs }
    }

    /// About what it takes without a search.
    fn bits(&self) -> f32 {
        self.sample_bits as f32 * self.scale
    }

    /// About what a search saves.
    fn saving(&self) -> f32 {
        let (raw, mut matches, mut literals) = (&self.raw[..self.sample.end], Vec::new(), [0; 256]);
        Matcher::new(raw, self.sample.start).block(self.sample.start, &mut matches, &mut literals);
        let bits = Block::with_matches(raw, self.sample.clone(), &literals, &matches).bits;
        self.sample_bits.saturating_sub(bits) as f32 * self.scale
    }

    fn write_without_search(&self, last: bool, writer: &mut BlockWriter) {
        let (mut start, mut matches) = (0, Vec::new());
        for Stretch { len, counts, .. } in &self.stretches {
            let range = start..start + len;
            start = range.end;
            let block = match self.has_runs || counts.iter().any(|&count| count as usize > len / 3) {
                true => with_runs(self.raw, range, &mut matches),
                false => Block::of_literals(self.raw, range, counts),
            };
            writer.write(&block, last && start == self.raw.len());
        }
    }
}

/// Appends one whole stream of `raw`, which is `count` planes of one length.
pub(crate) fn compress_planes(raw: &[u8], count: usize, out: &mut Vec<u8>) {
    let plane_len = raw.len() / count.max(1);
    if plane_len < MIN_PLANE {
        return encode::compress(raw, true, out);
    }
    let planes: Vec<_> = raw.chunks(plane_len).flat_map(|plane| plane.chunks(PART)).map(Plane::new).collect();
    let worthwhile = planes.iter().map(Plane::bits).sum::<f32>() / WORTHWHILE / plane_len.div_ceil(PART) as f32;
    let mut writer = BlockWriter::new(out);
    for (number, plane) in planes.iter().enumerate() {
        let last = number + 1 == planes.len();
        if plane.bits() > worthwhile && plane.saving() > worthwhile {
            write_with_matches(plane.raw, last, &mut writer);
        } else {
            plane.write_without_search(last, &mut writer);
        }
    }
}
