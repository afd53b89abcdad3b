//! LZF, and BloscLZ, which extends it with longer and more distant matches.
//!
//! A control byte under 32 comes before that many literals and one more. Any other starts a match: its top three bits
//! are the length less two, with more in further bytes if all are set, and the rest and one more byte the distance less one.

use super::{Codec, Decoded};
use crate::error::{Error, Result, err};

const MAX_LITERALS: usize = 32;
/// The longest and the farthest match that both dialects write in the same way.
const MAX_MATCH: usize = 263;
const MAX_DISTANCE: usize = 8191;
const HASH_BITS: u32 = 13;

/// A stream without a header.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Lzf {
    Plain,
    Blosc,
}

impl Lzf {
    fn damaged(self) -> Error {
        err!(Corrupt, "bad {} data in a chunk", if self == Self::Blosc { "blosclz" } else { "lzf" })
    }

    /// Returns the length and the distance of the match that starts with `control`.
    fn read_match(self, control: u8, input: &mut &[u8]) -> Option<(usize, usize)> {
        let mut next = || input.split_off_first().map(|&byte| usize::from(byte));
        let mut len = usize::from(control >> 5);
        let mut goes_on = len == 7;
        while goes_on {
            let more = next()?;
            len += more;
            goes_on = more == 255 && self == Self::Blosc;
        }
        let mut distance = usize::from(control & 31) << 8 | next()?;
        if distance == MAX_DISTANCE && self == Self::Blosc {
            distance += next()? << 8 | next()?;
        }
        Some((len + 2, distance + 1))
    }

    fn decompress(self, mut input: &[u8], room: &mut [u8]) -> Option<usize> {
        let mut filled = 0;
        while let Some(&control) = input.split_off_first() {
            // BloscLZ marks its version in the top bits of the first byte.
            let control = if filled == 0 && self == Self::Blosc { control & 31 } else { control };
            if control < 32 {
                let len = usize::from(control) + 1;
                // A copy of a fixed size is faster. What lies past the literals is overwritten later.
                match (input.first_chunk::<MAX_LITERALS>(), room[filled..].first_chunk_mut()) {
                    (Some(from), Some(to)) => *to = *from,
                    _ => room.get_mut(filled..filled + len)?.copy_from_slice(input.get(..len)?),
                }
                input = &input[len..];
                filled += len;
            } else {
                let (len, distance) = self.read_match(control, &mut input)?;
                let from = filled.checked_sub(distance)?;
                let end = filled.checked_add(len).filter(|&end| end <= room.len())?;
                // A match that overlaps its own output repeats, so each copy can take all that the last ones made.
                while filled < end {
                    let step = (filled - from).min(end - filled);
                    room.copy_within(from..from + step, filled);
                    filled += step;
                }
            }
        }
        Some(filled)
    }
}

fn write_literals(literals: &[u8], out: &mut Vec<u8>) {
    for run in literals.chunks(MAX_LITERALS) {
        out.push(run.len() as u8 - 1);
        out.extend_from_slice(run);
    }
}

fn write_match(len: usize, distance: usize, out: &mut Vec<u8>) {
    let (len, distance) = (len - 2, distance - 1);
    out.push((len.min(7) << 5 | distance >> 8) as u8);
    if len >= 7 {
        out.push((len - 7) as u8);
    }
    out.push(distance as u8);
}

impl Codec for Lzf {
    fn encode(&self, decoded: &[u8], out: &mut Vec<u8>) -> Result<()> {
        // BloscLZ's decoder needs a literal at the end.
        let matchable = &decoded[..decoded.len().saturating_sub(1)];
        let mut last_seen = vec![0; 1 << HASH_BITS];
        let (mut at, mut written) = (0, 0);
        while let Some(word) = matchable[at..].first_chunk() {
            let hash = u32::from_le_bytes(*word).wrapping_mul(0x9E37_79B1) >> (32 - HASH_BITS);
            let earlier = std::mem::replace(&mut last_seen[hash as usize], at);
            if !(1..=MAX_DISTANCE).contains(&(at - earlier)) || !matchable[earlier..].starts_with(word) {
                at += 1;
                continue;
            }
            let pairs = matchable[at..].iter().zip(&matchable[earlier..]).take(MAX_MATCH);
            let len = pairs.take_while(|(a, b)| a == b).count();
            write_literals(&decoded[written..at], out);
            write_match(len, at - earlier, out);
            at += len;
            written = at;
        }
        write_literals(&decoded[written..], out);
        Ok(())
    }

    fn decode(&self, encoded: &[u8], room: &mut [u8], _: bool) -> Result<Decoded> {
        self.decompress(encoded, room).map(Decoded::Written).ok_or_else(|| self.damaged())
    }
}
