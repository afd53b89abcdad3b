//! A faster way through the zstd frames that hold most of a compressed float: one block of Huffman-coded literals.
//!
//! It follows RFC 8878. Every other frame, and every one that seems damaged, is left to zstd.

use std::array;

use crate::kernels::huffman::{self, Code, MAX_CODE_BITS};

const MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
/// Fewer bytes do not pay for the larger table, and with longer codes zstd's is as good.
const MIN_LEN: usize = 8 << 10;
const MAX_BITS_FOR_TWO_BYTES: usize = 7;
const MAX_BLOCK_LEN: usize = 128 << 10;
/// The table for the weights of a code has at most so many bits.
const MAX_ACCURACY: usize = 6;

/// Bit fields, from the lowest bit of the first byte on.
struct Fields<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl Fields<'_> {
    /// Up to 32 bits from `at` on, with zeros past the end.
    fn peek(&self, count: usize) -> usize {
        let bytes = self.bytes.get(self.at / 8..).unwrap_or_default();
        let short = || bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
        let word = bytes.first_chunk().map_or_else(short, |word| u64::from_le_bytes(*word));
        (word >> (self.at % 8) & ((1 << count) - 1)) as usize
    }

    fn next(&mut self, count: usize) -> usize {
        let value = self.peek(count);
        self.at += count;
        value
    }

    /// The field that ends at `at`, if there is one.
    fn previous(&mut self, count: usize) -> Option<usize> {
        self.at = self.at.checked_sub(count)?;
        Some(self.peek(count))
    }

    fn expect(&mut self, count: usize, value: usize) -> Option<()> {
        (self.next(count) == value).then_some(())
    }

    fn bytes_left(&self) -> Option<usize> {
        self.bytes.len().checked_sub(self.at / 8)
    }
}

/// Fills `raw` and returns `true`, if `frame` is of this kind and holds just so many bytes.
pub(super) fn decode(frame: &[u8], raw: &mut [u8]) -> bool {
    let is_worthwhile = raw.len() >= MIN_LEN && 16 * frame.len() <= MAX_BITS_FOR_TWO_BYTES * raw.len();
    let Some(start) = skip_headers(frame, raw.len()).filter(|_| is_worthwhile) else { return false };
    let Some((mut codes, codes_len)) = read_codes(&frame[start..]) else { return false };
    let mut jump_table = Fields { bytes: frame, at: 8 * (start + codes_len) };
    let mut end = start + codes_len + 6;
    let streams = array::from_fn(|number| {
        let start = end;
        end = if number < 3 { start + jump_table.next(16) } else { frame.len() - 1 };
        start..end
    });
    huffman::decode(&mut codes, frame, streams, raw)
}

/// Where the description of the code starts, in a frame that has only `len` literals in four streams.
fn skip_headers(frame: &[u8], len: usize) -> Option<usize> {
    // The last byte is the number of sequences.
    if !frame.starts_with(&MAGIC) || frame.last() != Some(&0) || !(256..=MAX_BLOCK_LEN).contains(&len) {
        return None;
    }
    let mut fields = Fields { bytes: frame, at: 8 * MAGIC.len() };
    // The frame is a single segment, without a dictionary or a checksum.
    fields.expect(6, 0b10_0000)?;
    match fields.next(2) {
        1 => fields.expect(16, len - 256)?,
        2 => fields.expect(32, len)?,
        _ => return None,
    }
    // The block is the last, is compressed, and fills the frame.
    fields.expect(3, 0b101)?;
    let block_len = fields.next(21);
    if Some(block_len) != fields.bytes_left() {
        return None;
    }
    // The literals bring their own code.
    fields.expect(2, 2)?;
    let size_bits = [None, Some(10), Some(14), Some(18)][fields.next(2)]?;
    fields.expect(size_bits, len)?;
    let stored_len = fields.next(size_bits);
    (Some(stored_len + 1) == fields.bytes_left()).then_some(fields.at / 8)
}

/// The codes, and the bytes that their description takes at the start of `bytes`.
fn read_codes(bytes: &[u8]) -> Option<(Vec<Code>, usize)> {
    let mut weights = [0; 256];
    let (count, len) = match usize::from(*bytes.first()?) {
        len @ ..128 => (coded_weights(bytes.get(1..1 + len)?, &mut weights)?, len),
        header => {
            let (count, len) = (header - 127, (header - 127).div_ceil(2));
            for (pair, byte) in weights.as_chunks_mut().0.iter_mut().zip(bytes.get(1..1 + len)?) {
                *pair = [byte >> 4, byte & 15];
            }
            (count, len)
        }
    };
    let mut used = Vec::with_capacity(count + 1);
    used.extend(
        (0..=u8::MAX)
            .zip(&weights[..count])
            .filter(|&(_, &weight)| weight > 0)
            .map(|(symbol, &weight)| (symbol, weight)),
    );
    // The last weight is the one that brings the total to a power of two.
    let total: u32 = used.iter().map(|(_, weight)| 1 << (weight - 1)).sum();
    let longest = total.checked_ilog2()? as u8 + 1;
    used.push((count as u8, ((1u32 << longest) - total).ilog2() as u8 + 1));
    used.iter().find(|(_, weight)| *weight == 1)?;
    let codes = used.into_iter().map(|(symbol, weight)| Code { symbol, bits: longest + 1 - weight });
    Some((codes.collect(), 1 + len))
}

/// A state of the finite state entropy coder.
#[derive(Clone, Copy, Default)]
struct State {
    weight: u8,
    /// The next state is `base` and a field of so many bits.
    bits: u8,
    base: u8,
}

/// Weights that two such coders give in turn, until one of them runs out of bits. Returns their number.
fn coded_weights(bytes: &[u8], weights: &mut [u8; 256]) -> Option<usize> {
    let mut fields = Fields { bytes, at: 0 };
    let accuracy = Some(fields.next(4) + 5).filter(|&bits| bits <= MAX_ACCURACY)?;
    let table = state_table(&probabilities(&mut fields, accuracy)?, accuracy);
    let bytes = bytes.get(fields.at.div_ceil(8)..)?;
    let mut fields = Fields { bytes, at: 8 * bytes.len().checked_sub(1)? + bytes.last()?.checked_ilog2()? as usize };
    let (mut state, mut other) = (table[fields.previous(accuracy)?], table[fields.previous(accuracy)?]);
    for count in 0..254 {
        weights[count] = state.weight;
        let Some(step) = fields.previous(state.bits.into()) else {
            weights[count + 1] = other.weight;
            return Some(count + 2);
        };
        (state, other) = (other, table[usize::from(state.base) + step]);
    }
    None
}

/// How many states each weight has. They add up to `1 << accuracy`. zstd never writes "less than one" for a weight.
fn probabilities(fields: &mut Fields<'_>, accuracy: usize) -> Option<Vec<usize>> {
    let (mut counts, mut left) = (Vec::with_capacity(16), 1usize << accuracy);
    while left > 0 {
        // The field has a value up to `left + 1`. The lowest values take a bit less.
        let bits = (left + 1).ilog2() as usize;
        let short_values = (2 << bits) - (left + 2);
        let mut value = fields.next(bits);
        if value >= short_values && fields.next(1) == 1 {
            value += (1 << bits) - short_values;
        }
        let count = value.checked_sub(1)?;
        counts.push(count);
        left -= count;
        // A zero is followed by the number of further ones.
        let mut has_zeros = count == 0;
        while has_zeros {
            let zeros = fields.next(2);
            counts.resize(counts.len() + zeros, 0);
            has_zeros = zeros == 3;
        }
        if counts.len() > MAX_CODE_BITS + 1 {
            return None;
        }
    }
    Some(counts)
}

fn state_table(counts: &[usize], accuracy: usize) -> [State; 1 << MAX_ACCURACY] {
    let (mut table, len) = ([State::default(); 1 << MAX_ACCURACY], 1 << accuracy);
    let weights = (0..).zip(counts).flat_map(|(weight, &count)| std::iter::repeat_n(weight, count));
    for (number, weight) in weights.enumerate() {
        table[number * (len / 2 + len / 8 + 3) % len].weight = weight;
    }
    let mut next = counts.to_vec();
    for state in &mut table[..len] {
        let number = &mut next[usize::from(state.weight)];
        state.bits = (accuracy - number.ilog2() as usize) as u8;
        state.base = ((*number << state.bits) - len) as u8;
        *number += 1;
    }
    table
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::codec::chunk::zstd;

    /// Bytes around `centre`, and their frame. The weights of a code for few and low bytes are stored plainly.
    fn bell(len: usize, centre: u8, deviation: f64, rng: &mut Rng) -> (Vec<u8>, Vec<u8>) {
        let mut byte = |at: usize| match at % 1000 {
            // Distinct bytes at the start keep zstd from finding a match.
            at @ ..9 => centre.wrapping_add(at as u8),
            _ => (f64::from(centre) + 0.5 + (rng.f64() + rng.f64() + rng.f64() - 1.5) * 2.0 * deviation) as u8,
        };
        let (raw, mut frame): (Vec<u8>, _) = ((0..len).map(&mut byte).collect(), Vec::new());
        zstd::compress(&raw, zstd::HUFFMAN_ONLY, &mut frame).unwrap();
        (raw, frame)
    }

    #[test]
    fn what_zstd_writes_for_skewed_bytes_is_decoded() {
        let mut rng = Rng::with_seed(1);
        for len in [MIN_LEN, 16_383, 16_384, 32_769, 65_791, 65_792, MAX_BLOCK_LEN - 1] {
            for centre in [4, 120, 246] {
                let (raw, frame) = bell(len, centre, 1.5 + rng.f64() / 2.0, &mut rng);
                let mut decoded = vec![0; len];
                assert!(decode(&frame, &mut decoded), "{len} bytes around {centre}");
                assert_eq!(decoded, raw);
                assert!(!decode(&frame, &mut decoded[1..]));
            }
        }
    }

    #[test]
    fn a_damaged_frame_is_left_to_zstd_or_gives_what_that_gives() {
        let mut rng = Rng::with_seed(2);
        for centre in [4, 120] {
            let (_, frame) = bell(MIN_LEN, centre, 1.5, &mut rng);
            let (mut ours, mut theirs) = (vec![0; MIN_LEN], vec![0; MIN_LEN]);
            let elsewhere = std::iter::repeat_with(|| rng.usize(..8 * frame.len())).take(200);
            for bit in (0..8 * 64).chain(elsewhere) {
                let mut damaged = frame.clone();
                damaged[bit / 8] ^= 1 << (bit % 8);
                if decode(&damaged, &mut ours) {
                    assert_eq!(zstd::decompress_up_to(&damaged, &mut theirs).ok(), Some(MIN_LEN), "bit {bit}");
                    assert_eq!(ours, theirs, "bit {bit}");
                }
                assert!(!decode(&frame[..bit / 8], &mut ours));
            }
        }
    }
}
