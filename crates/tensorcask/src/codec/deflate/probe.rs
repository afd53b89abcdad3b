//! Guesses from a sample whether a search for matches would pay.

use super::alphabet::{MIN_MATCH, WINDOW, word_at};
use super::block::Histogram;
use super::matcher::hash;

/// Below this size a sample says too little.
const MIN_LEN: usize = 8 * 1024;
const SAMPLES: usize = 2048;
/// Every third position is remembered, and a sample tries three in a row. Three divides no usual size of an element.
const STRIDE: usize = 3;
const HASH_BITS: u32 = 14;
/// About what a match costs in bits, without its distance's extra bits.
const MATCH_BITS: f32 = 12.0;
/// The share of the size that matches must save.
const WORTHWHILE: f32 = 0.01;

/// The binary logarithm to within 0.002, from operations that give the same result on every machine.
#[inline]
fn log2(value: u32) -> f32 {
    let bits = (value as i32 as f32).to_bits();
    let fraction = f32::from_bits(bits & 0x007F_FFFF | 0x3F80_0000) - 1.0;
    ((bits >> 23) as i32 - 127) as f32 + fraction + fraction * (1.0 - fraction) * (0.4229 - 0.1592 * fraction)
}

/// The bits that an ideal code needs for the bytes counted.
pub(super) fn entropy(counts: &Histogram) -> f32 {
    let all = log2(counts.iter().sum());
    let mut sums = [0.0; 8];
    for group in counts.as_chunks::<8>().0 {
        for (sum, &count) in sums.iter_mut().zip(group) {
            *sum += count as i32 as f32 * (all - log2(count));
        }
    }
    sums.iter().sum()
}

/// Whether matches may make `raw` smaller than its literals alone, which `counts` counts and which need `bits`.
pub(super) fn matches_may_pay(raw: &[u8], counts: &Histogram, bits: f32) -> bool {
    // Where bytes are cheap, only long matches pay, and one try for each sample does not find those.
    let cheap = bits < 5.0 * raw.len() as f32 || counts.iter().any(|&count| count as usize > raw.len() / 3);
    raw.len() < MIN_LEN || cheap || saving_per_byte(raw, counts) * raw.len() as f32 > bits * WORTHWHILE
}

/// An estimate of the bits that matches save. It errs upwards where a string recurs often.
fn saving_per_byte(raw: &[u8], counts: &Histogram) -> f32 {
    let costs = counts.map(|count| log2(raw.len() as u32) - log2(count));
    // Odd, so that the samples fall on every byte of an element.
    let interval = STRIDE * ((raw.len() / SAMPLES / STRIDE) | 1);
    let mut recent = [0u16; 1 << HASH_BITS];
    let slot = |word: u64| hash((word as u32) << 8, HASH_BITS);
    let mut saving = 0.0;
    let samples = (raw.len() - 16) / interval;
    for sample in (1..=samples).map(|index| index * interval) {
        // Each word gives two positions. The last may be the sample's own, which is why the sample starts after it.
        let start = sample - interval;
        for (at, word) in (start..).step_by(2 * STRIDE).zip(raw[start..sample + 7].windows(8).step_by(2 * STRIDE)) {
            let word = word_at(word, 0);
            recent[slot(word)] = at as u16;
            recent[slot(word >> (8 * STRIDE))] = (at + STRIDE) as u16;
        }
        for at in sample + 1..=sample + STRIDE {
            let word = word_at(raw, at);
            let distance = usize::from((at as u16).wrapping_sub(recent[slot(word)]));
            let differing = word ^ word_at(raw, at.saturating_sub(distance));
            if differing << 40 == 0 && (1..=WINDOW.min(at)).contains(&distance) {
                saving += saving_at(raw, at, distance, &costs);
            }
        }
    }
    saving / samples as f32
}

/// What the match through `at` saves, shared among all the positions at which a sample could find it.
fn saving_at(raw: &[u8], at: usize, distance: usize, costs: &[f32; 256]) -> f32 {
    let repeats = |&at: &usize| raw[at] == raw[at - distance];
    let start = at - (distance..at).rev().take(16).take_while(repeats).count();
    let end = at + (at..raw.len()).take(16).take_while(repeats).count();
    let literals: f32 = raw[start..end].iter().map(|&byte| costs[usize::from(byte)]).sum();
    (literals - MATCH_BITS - (distance | 2).ilog2() as f32 + 1.0).max(0.0) / (end - start + 1 - MIN_MATCH) as f32
}
