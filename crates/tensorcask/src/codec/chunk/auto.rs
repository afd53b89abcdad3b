//! Chooses a transform for a chunk and a coder for each of its planes.

use super::{
    estimate::{self, BIT, Histogram},
    format::{Codec, Smallest, Transform},
    zstd,
};
use crate::{
    buffer::with_scratch,
    dtype::{DType, DTypeKind},
    error::Result,
    kernels::planes::{self, bits, differences},
};

/// With fewer words, planes are too short to pay for their headers.
const MIN_WORDS: usize = 16;
/// Wider elements make so many planes that their tables cost more than the split gains.
const MAX_WIDTH: usize = 64;
/// Above this entropy, Huffman coding gains too little for the time that it takes.
const NOISE: u32 = BIT * 78 / 10;
/// Below this entropy, the one bit a byte that Huffman coding needs at least is too much.
const SKEWED: u32 = BIT * 5 / 4;

/// How hard to try.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Effort {
    /// Only what a sample suggests.
    Fast,
    /// Also what it does not, with a slow search for matches.
    Thorough,
}

/// Offers the streams that suit `raw`.
pub(super) fn offer(smallest: &mut Smallest, dtype: &DType, raw: &[u8], effort: Effort) -> Result<()> {
    let width = word_bytes(dtype, raw);
    let plain = match dtype {
        DType::BFloat16 | DType::Float32 if width > 1 => Transform::Rotate,
        _ => Transform::None,
    };
    let thorough = effort == Effort::Thorough;
    let differences = if *dtype == DType::Bool { None } else { best_differences(raw, width, plain)? };
    if let Some(transform) = differences {
        offer_planes(smallest, raw, width, transform, effort)?;
    }
    if differences.is_none() || thorough {
        if width == 1 {
            return offer_plane(smallest, raw, effort);
        }
        offer_planes(smallest, raw, width, plain, effort)?;
    }
    if thorough || estimate::repeats(raw, width) {
        // A match of whole words is paid for once here, but once a plane above.
        offer_matches(smallest, raw, effort)?;
    }
    Ok(())
}

/// The number of planes to split `raw` into.
fn word_bytes(dtype: &DType, raw: &[u8]) -> usize {
    let width = match dtype.kind() {
        DTypeKind::Str | DTypeKind::Bytes => dtype.swap_unit(),
        _ => dtype.block().1,
    };
    let suits = (1..=MAX_WIDTH).contains(&width) && raw.len().is_multiple_of(width) && raw.len() / width >= MIN_WORDS;
    if suits { width } else { 1 }
}

/// The order of differences that leaves the least entropy, if that is clearly less than `plain` leaves.
fn best_differences(raw: &[u8], width: usize, plain: Transform) -> Result<Option<Transform>> {
    if !differences::supports(width) || raw.len() / width < MIN_WORDS {
        return Ok(None);
    }
    let (mut best, mut min) = (None, sampled_entropy(raw, width, plain)?);
    for transform in (1..=Transform::MAX_ORDER).map(Transform::Differences) {
        let entropy = sampled_entropy(raw, width, transform)?;
        if entropy + min / 32 >= min {
            break;
        }
        (best, min) = (Some(transform), entropy);
    }
    Ok(best)
}

/// The entropy of a word after `transform`, summed over the planes. Words have at most eight bytes.
fn sampled_entropy(raw: &[u8], width: usize, transform: Transform) -> Result<u32> {
    let order = transform.order();
    // Each run brings `order` more words, whose differences reach into the run before and are not counted.
    let runs = || estimate::sample(raw.len() / width - order).map(|run| run.start..run.end + order);
    let count: usize = runs().map(|run| run.len()).sum();
    with_scratch(2 * count * width, |room| {
        let (words, planes) = room.split_at_mut(count * width);
        let mut end = 0;
        for run in runs() {
            words[end..][..run.len() * width].copy_from_slice(&raw[run.start * width..run.end * width]);
            end += run.len() * width;
        }
        if order > 0 {
            differences::take(words, width, order);
        }
        planes::split(words, width, transform == Transform::Rotate, planes);
        let entropy = |mut plane: &[u8]| {
            let mut histogram = Histogram::EMPTY;
            for run in runs() {
                plane[order..run.len()].iter().for_each(|&byte| histogram.add(byte));
                plane = &plane[run.len()..];
            }
            histogram.entropy()
        };
        Ok(planes.chunks_exact(count).map(entropy).sum())
    })
}

fn offer_planes(smallest: &mut Smallest, raw: &[u8], width: usize, transform: Transform, effort: Effort) -> Result<()> {
    let write = |words: &[u8], out: &mut Vec<u8>| {
        let (head, rest) = words.split_at(transform.order() * width);
        out.extend([transform.id(), width as u8]);
        out.extend_from_slice(head);
        with_scratch(rest.len(), |planes| {
            planes::split(rest, width, transform == Transform::Rotate, planes);
            planes.chunks_exact(rest.len() / width).try_for_each(|plane| {
                let mut smallest = Smallest::new(plane, out);
                offer_plane(&mut smallest, plane, effort).map(|()| smallest.finish())
            })
        })
    };
    smallest.offer(Codec::Planes, |out| match transform.order() {
        0 => write(raw, out),
        order => with_scratch(raw.len(), |words| {
            words.copy_from_slice(raw);
            differences::take(words, width, order);
            write(words, out)
        }),
    })
}

fn offer_plane(smallest: &mut Smallest, plane: &[u8], effort: Effort) -> Result<()> {
    let histogram = Histogram::of_sample(plane);
    let values = if histogram.distinct() <= 2 { two_values(plane) } else { None };
    match values {
        None => offer_zstd(smallest, plane, histogram.entropy(), effort),
        Some([only, other]) if only == other => smallest.offer(Codec::Constant, |out| {
            out.push(only);
            Ok(())
        }),
        Some(values) => {
            smallest.offer(Codec::Bits, |out| write_bits(plane, values, effort, out))?;
            // Long runs can be cheaper as they are, since packing gives their ends eight forms.
            if smallest.size() < plane.len() / 64 {
                offer_matches(smallest, plane, effort)?;
            }
            Ok(())
        }
    }
}

/// The least and the greatest byte, if there are no others.
fn two_values(bytes: &[u8]) -> Option<[u8; 2]> {
    let (min, greatest) = bytes.iter().fold((u8::MAX, 0), |(min, max), &byte| (min.min(byte), max.max(byte)));
    // A fold, unlike `all`, has no early exit and so is vectorised.
    let others = || bytes.iter().fold(0, |others, &byte| others | (byte ^ min).min(byte ^ greatest));
    (min == greatest || others() == 0).then_some([min, greatest])
}

fn write_bits(plane: &[u8], values: [u8; 2], effort: Effort, out: &mut Vec<u8>) -> Result<()> {
    out.extend(values);
    with_scratch(plane.len().div_ceil(8), |packed| {
        bits::pack(plane, values[1], packed);
        let mut smallest = Smallest::new(packed, out);
        offer_zstd(&mut smallest, packed, Histogram::of_sample(packed).entropy(), effort).map(|()| smallest.finish())
    })
}

/// Offers zstd with matches, zstd with Huffman codes alone, both or neither.
fn offer_zstd(smallest: &mut Smallest, bytes: &[u8], entropy: u32, effort: Effort) -> Result<()> {
    let thorough = effort == Effort::Thorough;
    if thorough || entropy < SKEWED || estimate::repeats(bytes, 1) {
        offer_matches(smallest, bytes, effort)?;
    }
    let huffman_size = bytes.len() as u64 * u64::from(entropy.max(BIT)) / u64::from(8 * BIT);
    if thorough || (entropy < NOISE && smallest.size() as u64 > huffman_size / 8 * 7) {
        smallest.offer_sized(Codec::Zstd, |out| zstd::compress(bytes, zstd::HUFFMAN_ONLY, out))?;
    }
    Ok(())
}

fn offer_matches(smallest: &mut Smallest, bytes: &[u8], effort: Effort) -> Result<()> {
    let mut size = 0;
    smallest.offer_sized(Codec::Zstd, |out| {
        let start = out.len();
        zstd::compress(bytes, 1, out).map(|()| size = out.len() - start)
    })?;
    // A deeper search is quick where matches are long, and that is where it gains most.
    let level = match effort {
        Effort::Fast if size < bytes.len() / 16 && size / 2 < smallest.size() => 6,
        Effort::Thorough if size / 4 < smallest.size() && estimate::repeats(bytes, 1) => 13,
        _ => return Ok(()),
    };
    smallest.offer_sized(Codec::Zstd, |out| zstd::compress(bytes, level, out))
}
