//! Finds matches with hash chains, and defers each by a byte to see whether a better one follows.
//!
//! Chains link strings of four bytes, which keeps them short. One more table holds the latest string of three, for
//! arrays of small integers repeat in threes and little else.

use super::alphabet::{MAX_MATCH, MIN_MATCH, Match, WINDOW, word_at};
use super::block::Histogram;

/// How many symbols a block holds.
const BLOCK_SYMBOLS: usize = 16 * 1024;
/// How many earlier strings are tried for one position.
const DEPTH: usize = 96;
/// A match this long is taken without a look at the next position.
const EAGER_LEN: usize = 16;
/// Further back than this, three bytes cost less as literals.
const FAR_TRIPLE: usize = 4096;
const HASH_BITS: u32 = 16;
const QUICK_BITS: u32 = 16;
const TRIPLE_BITS: u32 = 14;

#[inline(always)]
pub(super) fn hash(string: u32, bits: u32) -> usize {
    (string.wrapping_mul(0x9E37_79B1) >> (32 - bits)) as usize
}

/// Takes the first match that it sees, with one try for each position. That is all that many arrays repay.
pub(super) struct QuickMatcher {
    heads: Box<[u16; 1 << QUICK_BITS]>,
}

impl QuickMatcher {
    pub(super) fn new() -> Self {
        Self { heads: zeros() }
    }

    /// Finds the matches in `raw[at..]` and counts the literals.
    pub(super) fn block(&mut self, raw: &[u8], mut at: usize, matches: &mut Vec<Match>, literals: &mut Histogram) {
        while at + 8 <= raw.len() {
            let word = word_at(raw, at);
            let head = std::mem::replace(&mut self.heads[hash(word as u32, QUICK_BITS)], at as u16);
            let distance = usize::from((at as u16).wrapping_sub(head));
            // A position in the table is 0 or was once before `at`, so the distance is never more than `at`.
            let differing = word ^ word_at(raw, at - distance);
            if differing as u32 | (distance.wrapping_sub(1) / WINDOW) as u32 != 0 {
                literals[usize::from(word as u8)] += 1;
                at += 1;
                continue;
            }
            let len = match differing {
                0 => common_len(raw, at - distance, at, MAX_MATCH.min(raw.len() - at)),
                _ => differing.trailing_zeros() as usize / 8,
            };
            matches.push(Match { start: at as u32, len: len as u16, distance: distance as u16 });
            for step in 1..4 {
                self.heads[hash((word >> (8 * step)) as u32, QUICK_BITS)] = (at + step) as u16;
            }
            at += len;
        }
        for &byte in &raw[at..] {
            literals[usize::from(byte)] += 1;
        }
    }
}

/// Positions are kept modulo 2^16. A stale one points at some other place in the window, and fails the comparison.
pub(super) struct Matcher<'a> {
    raw: &'a [u8],
    /// The first position that is not in the tables yet.
    indexed: usize,
    heads: Box<[u16; 1 << HASH_BITS]>,
    links: Box<[u16; WINDOW]>,
    triples: Box<[u16; 1 << TRIPLE_BITS]>,
}

impl<'a> Matcher<'a> {
    /// A matcher for the bytes from `start` on.
    pub(super) fn new(raw: &'a [u8], start: usize) -> Self {
        Self { raw, indexed: start.saturating_sub(WINDOW), heads: zeros(), links: zeros(), triples: zeros() }
    }

    /// Finds the matches of the block that starts at `at`, counts its literals, and returns its end.
    pub(super) fn block(&mut self, mut at: usize, matches: &mut Vec<Match>, literals: &mut Histogram) -> usize {
        let mut symbols = 0;
        while at < self.raw.len() && symbols < BLOCK_SYMBOLS {
            symbols += 1;
            let (mut len, mut distance) = self.longest(at, MIN_MATCH - 1, DEPTH);
            if distance == 0 {
                literals[usize::from(self.raw[at])] += 1;
                at += 1;
                continue;
            }
            while len < EAGER_LEN {
                let (next_len, next_distance) = self.longest(at + 1, len, DEPTH / 2);
                if next_distance == 0 || 6 * (next_len - len) as u32 + distance.ilog2() <= next_distance.ilog2() {
                    break;
                }
                literals[usize::from(self.raw[at])] += 1;
                (at, symbols, len, distance) = (at + 1, symbols + 1, next_len, next_distance);
            }
            matches.push(Match { start: at as u32, len: len as u16, distance: distance as u16 });
            at += len;
            // The middle of a long run holds nothing that its last period does not.
            if len == MAX_MATCH && distance < 64 {
                self.indexed = at - distance - MIN_MATCH;
            }
        }
        at
    }

    /// Enters the string at `at`, and returns the latest earlier positions with its hashes of four bytes and of three.
    #[inline(always)]
    fn index(&mut self, at: usize) -> (u16, u16) {
        let string = word_at(self.raw, at) as u32;
        let head = std::mem::replace(&mut self.heads[hash(string, HASH_BITS)], at as u16);
        self.links[at % WINDOW] = head;
        (head, std::mem::replace(&mut self.triples[hash(string << 8, TRIPLE_BITS)], at as u16))
    }

    /// The length and distance of the longest match at `at` that is longer than `best`. The distance is 0 if none is.
    #[inline(always)]
    fn longest(&mut self, at: usize, mut best: usize, depth: usize) -> (usize, usize) {
        for skipped in self.indexed..at {
            self.index(skipped);
        }
        self.indexed = at + 1;
        let (mut candidate, triple) = self.index(at);
        let raw = self.raw;
        let (limit, reach) = (MAX_MATCH.min(raw.len() - at), WINDOW.min(at));
        let back_to = |position: u16| usize::from((at as u16).wrapping_sub(position));
        let mut found = 0;
        if best >= limit {
            return (best, found);
        }
        if best < MIN_MATCH {
            let distance = back_to(triple);
            let differing = word_at(raw, at) ^ word_at(raw, at - distance.min(reach));
            if differing << 40 == 0 && (1..=FAR_TRIPLE.min(reach)).contains(&distance) {
                (best, found) = (MIN_MATCH, distance);
            }
        }
        // A longer match must agree in the four bytes that end just past the best so far.
        let mut offset = best.saturating_sub(3);
        let mut wanted = word_at(raw, at + offset) as u32;
        let mut previous = 0;
        for _ in 0..depth {
            let distance = back_to(candidate);
            if distance <= previous || distance > reach {
                break;
            }
            if word_at(raw, at - distance + offset) as u32 == wanted {
                let len = common_len(raw, at - distance, at, limit);
                if len > best {
                    (best, found) = (len, distance);
                    if len == limit {
                        break;
                    }
                    offset = len - 3;
                    wanted = word_at(raw, at + offset) as u32;
                }
            }
            previous = distance;
            candidate = self.links[usize::from(candidate) % WINDOW];
        }
        (best, found)
    }
}

#[inline(always)]
fn common_len(raw: &[u8], earlier: usize, at: usize, limit: usize) -> usize {
    let mut len = 0;
    while len < limit {
        let differing = word_at(raw, earlier + len) ^ word_at(raw, at + len);
        if differing != 0 {
            return limit.min(len + differing.trailing_zeros() as usize / 8);
        }
        len += 8;
    }
    limit
}

/// A table made on the heap, where `Box::new` may pass it through the stack.
fn zeros<const N: usize>() -> Box<[u16; N]> {
    vec![0; N].try_into().expect("the length is N")
}
