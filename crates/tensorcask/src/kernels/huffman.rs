//! Decodes the four Huffman streams of a zstd block (RFC 8878, section 4.2.2), up to five bytes at a look-up.
//!
//! zstd's own table gives two at most, but the codes of a float's exponent are so short that nearly four fit.
#![allow(unsafe_code)]

use std::{array, ops::Range};

use super::simd::with_bit_instructions;

/// The longest code, and the bits of one look-up.
pub(crate) const MAX_CODE_BITS: usize = 11;
/// With a code of one bit, the symbols of a look-up would not fit its entry.
const MIN_CODE_BITS: usize = 2;
const TABLE_LEN: usize = 1 << MAX_CODE_BITS;
/// A load gives 56 bits or more, which is enough for so many.
const LOOK_UPS: usize = 5;
/// The most that they consume, and the most that they write.
const ROUND_INPUT: usize = 7;
const ROUND_OUTPUT: usize = (LOOK_UPS - 1) * MAX_SYMBOLS + size_of::<Entry>();
const MAX_SYMBOLS: usize = MAX_CODE_BITS / MIN_CODE_BITS;

/// The symbols whose codes lie wholly within some bits. From the lowest byte on: the bits of those codes, the symbols,
/// and their number. As a struct it would be copied field by field.
#[derive(Clone, Copy)]
struct Entry(u64);

impl Entry {
    const SYMBOLS: u64 = ((1 << (8 * MAX_SYMBOLS)) - 1) << 8;

    fn bits(self) -> u32 {
        self.0 as u32 & 0xff
    }

    /// The bytes after [`count`](Self::count) have no meaning.
    fn symbols(self) -> [u8; 8] {
        self.0.rotate_right(8).to_le_bytes()
    }

    fn count(self) -> usize {
        (self.0 >> 56) as usize
    }

    /// The entry for one more code in front.
    fn after(self, symbol: u8, bits: u8) -> Self {
        let first = u64::from_le_bytes([bits, symbol, 0, 0, 0, 0, 0, 1]);
        Self(first + (self.0 & !Self::SYMBOLS) + ((self.0 & Self::SYMBOLS) << 8))
    }
}

/// A symbol, and the length of its code.
#[derive(Clone, Copy)]
pub(crate) struct Code {
    pub(crate) symbol: u8,
    pub(crate) bits: u8,
}

/// Fills `table` for look-ups of as many bits as index it. In `smaller`, the table for `n` bits starts at `1 << n`.
#[inline(always)]
fn fill(mut table: &mut [Entry], smaller: &[Entry], codes: &[Code]) {
    let table_len = table.len();
    for &Code { symbol, bits } in codes {
        let len = table_len >> bits;
        let Some(entries) = table.split_off_mut(table.len() - len..).filter(|_| len > 0) else { break };
        for (entry, rest) in entries.iter_mut().zip(&smaller[len..2 * len]) {
            *entry = rest.after(symbol, bits);
        }
    }
}

#[inline(always)]
fn build(table: &mut [Entry; TABLE_LEN], codes: &[Code]) {
    let mut tables = [Entry(0); 2 * (TABLE_LEN >> MIN_CODE_BITS)];
    for width in MIN_CODE_BITS..=MAX_CODE_BITS - MIN_CODE_BITS {
        let (smaller, larger) = tables.split_at_mut(1 << width);
        fill(&mut larger[..1 << width], smaller, codes);
    }
    fill(table, &tables, codes);
}

/// Where a stream stands. It is read backwards, from its highest bit.
#[derive(Clone, Copy)]
struct Stream {
    /// The bits of the source that lie below the last one that was read.
    unread: usize,
    written: usize,
    end: usize,
}

impl Stream {
    /// How many rounds can neither read below the source nor write past the end.
    fn safe_rounds(&self) -> usize {
        let input = (self.unread / 8).saturating_sub(8) / ROUND_INPUT;
        input.min((self.end - self.written) / ROUND_OUTPUT)
    }

    /// Decodes what is left, and returns where that ends in the source.
    fn finish(self, table: &[Entry; TABLE_LEN], lengths: &[u8; 256], src: &[u8], dst: &mut [u8]) -> Option<usize> {
        let (mut unread, mut dst) = (self.unread, &mut dst[self.written..self.end]);
        while !dst.is_empty() {
            let word = u64::from_le_bytes(*src[..unread.div_ceil(8)].last_chunk()?);
            let entry = table[(word << (unread.wrapping_neg() % 8) >> (64 - MAX_CODE_BITS)) as usize];
            let taken = dst.split_off_mut(..dst.len().min(entry.count()))?;
            for (byte, symbol) in taken.iter_mut().zip(entry.symbols()) {
                *byte = symbol;
                unread -= usize::from(lengths[usize::from(symbol)]);
            }
        }
        Some(unread)
    }
}

/// Advances the streams in turn, so that the processor works on all at once, until one of them is near its end.
#[inline(always)]
fn advance<const N: usize>(streams: &mut [Stream; N], table: &[Entry; TABLE_LEN], src: &[u8], dst: &mut [u8]) {
    while let Some(rounds @ 1..) = streams.iter().map(Stream::safe_rounds).min() {
        assert!(streams.iter().all(|stream| stream.unread <= 8 * src.len() && stream.end <= dst.len()));
        let start = dst.as_mut_ptr();
        let mut outputs = streams.map(|stream| start.wrapping_add(stream.written));
        let mut inputs = streams.map(|stream| src.as_ptr().wrapping_add(stream.unread.div_ceil(8) - 8));
        // A set bit at the bottom of each word tells how far it has been shifted.
        let mut words = streams.map(|stream| 1u64 << (stream.unread.wrapping_neg() % 8));
        for _ in 0..rounds {
            for (input, word) in inputs.iter_mut().zip(&mut words) {
                let used = word.trailing_zeros();
                *input = input.wrapping_sub(used as usize / 8);
                // SAFETY: the first load ends within `src`, each is at most `ROUND_INPUT` bytes before the last, and
                // `safe_rounds` has left room for that.
                *word = (u64::from_le(unsafe { input.cast::<u64>().read_unaligned() }) | 1) << (used % 8);
            }
            for _ in 0..LOOK_UPS {
                for (output, word) in outputs.iter_mut().zip(&mut words) {
                    let entry = table[(*word >> (64 - MAX_CODE_BITS)) as usize];
                    // SAFETY: no entry counts more than `MAX_SYMBOLS`, so a round writes within `ROUND_OUTPUT` bytes,
                    // and `safe_rounds` has left room for that.
                    unsafe { output.cast::<[u8; 8]>().write(entry.symbols()) };
                    *word = word.wrapping_shl(entry.bits());
                    *output = output.wrapping_add(entry.count());
                }
            }
        }
        for (number, stream) in streams.iter_mut().enumerate() {
            let loaded_end = inputs[number].addr() - src.as_ptr().addr() + 8;
            stream.unread = 8 * loaded_end - words[number].trailing_zeros() as usize;
            stream.written = outputs[number].addr() - start.addr();
        }
    }
}

/// Fills `dst` from the `streams` of `src`, each a quarter of it. The `codes` come in any order.
///
/// Returns `false` unless they are complete and have from 2 to 11 bits, and each stream holds just its symbols and
/// starts at byte 8 or later.
pub(crate) fn decode(codes: &mut [Code], src: &[u8], streams: [Range<usize>; 4], dst: &mut [u8]) -> bool {
    let is_complete = codes.iter().all(|code| (MIN_CODE_BITS..=MAX_CODE_BITS).contains(&code.bits.into()))
        && codes.iter().map(|code| TABLE_LEN >> code.bits).sum::<usize>() == TABLE_LEN;
    // The highest set bit of a stream marks where it begins.
    let is_marked = |stream: &Range<usize>| matches!(src.get(stream.clone()), Some([.., 1..=u8::MAX]));
    if !is_complete || !streams.iter().all(is_marked) {
        return false;
    }
    let quarter = dst.len().div_ceil(4);
    let mut states: [Stream; 4] = array::from_fn(|number| Stream {
        unread: 8 * streams[number].end - src[streams[number].end - 1].leading_zeros() as usize - 1,
        written: dst.len().min(number * quarter),
        end: dst.len().min((number + 1) * quarter),
    });
    // From the highest value of a code to the lowest.
    codes.sort_unstable_by_key(|code| u16::from_be_bytes([code.bits, !code.symbol]));
    let (mut table, mut lengths) = ([Entry(0); TABLE_LEN], [0; 256]);
    codes.iter().for_each(|code| lengths[usize::from(code.symbol)] = code.bits);
    with_bit_instructions(
        #[inline(always)]
        || {
            build(&mut table, codes);
            advance(&mut states, &table, src, dst);
            for state in &mut states {
                advance(array::from_mut(state), &table, src, dst);
            }
            let mut streams = states.into_iter().zip(streams);
            streams.all(|(state, stream)| state.finish(&table, &lengths, src, dst) == Some(8 * stream.start))
        },
    )
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::kernels::simd::at_each_level;

    /// A complete code, in the order of its values.
    fn random_codes(rng: &mut Rng) -> Vec<Code> {
        let mut lengths = vec![2; 4];
        for _ in 0..rng.usize(..252) {
            let at = rng.usize(..lengths.len());
            if usize::from(lengths[at]) < MAX_CODE_BITS {
                lengths[at] += 1;
                lengths.push(lengths[at]);
            }
        }
        let mut symbols: Vec<_> = (0..=u8::MAX).collect();
        rng.shuffle(&mut symbols);
        let mut codes: Vec<_> = symbols.into_iter().zip(lengths).map(|(symbol, bits)| Code { symbol, bits }).collect();
        codes.sort_by_key(|code| (u8::MAX - code.bits, code.symbol));
        codes
    }

    /// The source for the `chosen` ones of `codes`, and its streams.
    fn encode(codes: &[Code], chosen: &[usize]) -> (Vec<u8>, [Range<usize>; 4]) {
        let (mut src, mut quarters) = (vec![0xff; 8], chosen.chunks(chosen.len().div_ceil(4).max(1)));
        let streams = array::from_fn(|_| {
            let mut bits = Vec::new();
            for &number in quarters.next().unwrap_or_default().iter().rev() {
                let value: usize = codes[..number].iter().map(|code| TABLE_LEN >> code.bits).sum();
                bits.extend(
                    (MAX_CODE_BITS - usize::from(codes[number].bits)..MAX_CODE_BITS).map(|bit| value >> bit & 1),
                );
            }
            bits.push(1);
            let start = src.len();
            src.extend(bits.chunks(8).map(|bits| bits.iter().rfold(0, |byte, &bit| byte << 1 | bit as u8)));
            start..src.len()
        });
        (src, streams)
    }

    #[test]
    fn any_code_is_decoded_also_where_all_its_symbols_are_the_longest_or_the_shortest() {
        at_each_level(|| {
            let mut rng = Rng::with_seed(1);
            for round in 0..if cfg!(miri) { 3 } else { 60 } {
                let mut codes = random_codes(&mut rng);
                let choices = [0..codes.len(), 0..1, codes.len() - 1..codes.len()][round % 3].clone();
                let chosen: Vec<_> = (0..rng.usize(..900)).map(|_| rng.usize(choices.clone())).collect();
                let expected: Vec<_> = chosen.iter().map(|&number| codes[number].symbol).collect();
                let ((src, streams), mut dst) = (encode(&codes, &chosen), vec![0; chosen.len()]);
                assert!(decode(&mut codes, &src, streams.clone(), &mut dst));
                assert_eq!(dst, expected);
                assert!(!decode(&mut codes, &src, streams.clone(), &mut vec![0; chosen.len() + 2000]));
                assert!(!decode(&mut codes[1..], &src, streams, &mut dst));
            }
        });
    }
}
