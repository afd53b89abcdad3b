//! Finds matches of whole numbers, for zstd to code.
//!
//! Measurements that were rounded have few distinct values, whose bytes all look random: splitting them into planes
//! pays for each value several times, and zstd's own search looks at four places for each that can match. Looking up
//! each pair of numbers, and then each number, gives smaller frames than level 3 does, in less than half of the time.

use std::cell::Cell;

use super::zstd::Sequence;

const PAIR_BITS: u32 = 16;
const SINGLE_BITS: u32 = 13;
/// A larger chunk would need more memory for its matches than it is worth.
pub(crate) const MAX_LEN: usize = 4 << 20;
/// The search is given up unless most numbers within this many have matches.
const TRIAL_WORDS: usize = 16 << 10;
/// What a match costs besides the bits of its distance.
const MATCH_BITS: u64 = 4;

thread_local! {
    /// A chunk's matches take megabytes, and fresh pages for them cost a tenth of the time.
    static SPARE: Cell<Vec<Sequence>> = const { Cell::new(Vec::new()) };
}

/// The matches in one chunk.
pub(crate) struct Matches {
    pub(crate) sequences: Vec<Sequence>,
    /// About the size of the frame.
    pub(crate) estimated_len: usize,
}

impl Drop for Matches {
    fn drop(&mut self) {
        self.sequences.clear();
        SPARE.set(std::mem::take(&mut self.sequences));
    }
}

fn hash(word: u64, bits: u32) -> usize {
    (word.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (64 - bits)) as usize
}

fn search<const ITEM: usize>(bytes: &[u8]) -> Option<Matches> {
    let words: &[[u8; ITEM]] = bytes.as_chunks().0;
    let word = |at: usize| {
        let mut padded = [0; 8];
        padded[..ITEM].copy_from_slice(&words[at]);
        u64::from_le_bytes(padded)
    };
    let pair = |at: usize| word(at) ^ word(at + 1).rotate_left(if ITEM == 4 { 32 } else { 27 });
    let (mut pairs, mut singles) = (vec![0u32; 1 << PAIR_BITS], vec![0u32; 1 << SINGLE_BITS]);
    let mut sequences = SPARE.take();
    let (mut at, mut literals, mut all_literals, mut bits) = (1, 1, 0, 0u64);
    for end in [TRIAL_WORDS, usize::MAX].map(|end| end.min(words.len().saturating_sub(2))) {
        while at < end {
            let far = std::mem::replace(&mut pairs[hash(pair(at), PAIR_BITS)], at as u32) as usize;
            let near = std::mem::replace(&mut singles[hash(word(at), SINGLE_BITS)], at as u32) as usize;
            let (from, len) = if word(far) == word(at) && word(far + 1) == word(at + 1) {
                pairs[hash(pair(at + 1), PAIR_BITS)] = at as u32 + 1;
                singles[hash(word(at + 1), SINGLE_BITS)] = at as u32 + 1;
                (far, 2 + words[at + 2..].iter().zip(&words[far + 2..]).take_while(|(new, old)| new == old).count())
            } else if word(near) == word(at) {
                (near, 1)
            } else {
                (at, literals, all_literals) = (at + 1, literals + 1, all_literals + 1);
                continue;
            };
            let offset = ((at - from) * ITEM) as u32;
            sequences.push(Sequence::new(literals * ITEM as u32, offset, (len * ITEM) as u32));
            bits += u64::from(offset.ilog2()) + MATCH_BITS;
            (at, literals) = (at + len, 0);
        }
        if all_literals > at / 2 {
            return None;
        }
        sequences.reserve(words.len().saturating_sub(at));
    }
    Some(Matches { sequences, estimated_len: (bits / 8) as usize + all_literals * ITEM * 7 / 8 })
}

/// `None` unless `bytes` are numbers of 4 or 8 bytes that mostly repeat.
pub(crate) fn find(bytes: &[u8], item: usize) -> Option<Matches> {
    match item {
        _ if !(4 << 10..=MAX_LEN).contains(&bytes.len()) => None,
        4 => search::<4>(bytes),
        8 => search::<8>(bytes),
        _ => None,
    }
}
