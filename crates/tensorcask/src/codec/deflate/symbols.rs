//! Decodes the symbols of a Huffman-coded block, one after another.

use std::io;

use super::alphabet::{MAX_MATCH, bits_at, word_at};
use super::damaged;
use super::table::{Alphabet, Table};

pub(super) type MainTable = Table<2048>;

/// Matches are copied in steps of this many bytes where there is room to overshoot.
const COPY_STEP: usize = 16;

/// How far decoding has come. Matches reach back into `output[..filled]`; what follows that may be overwritten.
pub(super) struct Cursor<'a> {
    pub(super) input: &'a [u8],
    pub(super) bit: usize,
    pub(super) output: &'a mut [u8],
    pub(super) filled: usize,
}

impl Cursor<'_> {
    pub(super) fn bits_left(&self) -> usize {
        self.input.len().saturating_mul(8) - self.bit
    }

    pub(super) fn room(&self) -> usize {
        self.output.len() - self.filled
    }

    pub(super) fn append(&mut self, bytes: &[u8]) {
        self.output[self.filled..][..bytes.len()].copy_from_slice(bytes);
        self.filled += bytes.len();
    }

    /// Appends a match, for which there must be room.
    pub(super) fn repeat(&mut self, len: usize, distance: usize) -> io::Result<()> {
        let from = self.filled.checked_sub(distance).ok_or_else(|| damaged("a match reaches before its start"))?;
        if self.room() >= len + COPY_STEP {
            copy_overshooting(self.output, from, self.filled, len);
        } else {
            for offset in 0..len {
                self.output[self.filled + offset] = self.output[from + offset];
            }
        }
        self.filled += len;
        Ok(())
    }
}

/// Why decoding stopped. It stops only between symbols, and goes on from there when given what it lacked.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stop {
    InputEmpty,
    OutputFull,
    End,
}

pub(super) enum Symbol {
    Literal(u8),
    Match { len: usize, distance: usize },
    End,
    Invalid,
}

/// The two codes of a block.
pub(super) struct Codes {
    pub(super) main: MainTable,
    pub(super) distance: Table<256>,
}

impl Codes {
    pub(super) fn new() -> Self {
        Self { main: Table::new(Alphabet::Main), distance: Table::new(Alphabet::Distance) }
    }

    /// The symbol that `bits` start with, and its width, which is at most 48.
    #[inline(always)]
    pub(super) fn symbol(&self, bits: u64) -> (Symbol, usize) {
        let main = self.main.resolve(bits);
        let width = main.width() as usize;
        if main.is_literal() {
            return (Symbol::Literal(main.base() as u8), width);
        }
        if main.is_rare() {
            return (if main.is_end() { Symbol::End } else { Symbol::Invalid }, width);
        }
        let rest = bits >> width;
        let distance = self.distance.resolve(rest);
        let symbol = if distance.is_rare() {
            Symbol::Invalid
        } else {
            Symbol::Match { len: main.value(bits), distance: distance.value(rest) }
        };
        (symbol, width + distance.width() as usize)
    }

    /// Decodes until the cursor is at or past the position `until`, or says what stopped it sooner.
    pub(super) fn decode_until(&self, cursor: &mut Cursor, until: usize) -> io::Result<Option<Stop>> {
        while cursor.bit < until {
            self.decode_plain(cursor, until);
            if let Some(stop) = self.step(cursor)? {
                return Ok(Some(stop));
            }
        }
        Ok(None)
    }

    /// Decodes one symbol, unless something stops that.
    #[inline(always)]
    pub(super) fn step(&self, cursor: &mut Cursor) -> io::Result<Option<Stop>> {
        let (symbol, width) = self.symbol(bits_at(cursor.input, cursor.bit));
        let mut stop = None;
        match symbol {
            _ if width > cursor.bits_left() => return Ok(Some(Stop::InputEmpty)),
            Symbol::Literal(byte) if cursor.room() > 0 => cursor.append(&[byte]),
            Symbol::Match { len, distance } if cursor.room() >= len => cursor.repeat(len, distance)?,
            Symbol::Literal(_) | Symbol::Match { .. } => return Ok(Some(Stop::OutputFull)),
            Symbol::End => stop = Some(Stop::End),
            Symbol::Invalid => return Err(damaged("a code stands for no symbol")),
        }
        cursor.bit += width;
        Ok(stop)
    }

    /// The hot loop. It leaves the ends of the buffers, the end of the block and all faults to [`Self::step`].
    #[inline(never)]
    fn decode_plain(&self, cursor: &mut Cursor, until: usize) {
        let input = &cursor.input[..cursor.input.len().min(until / 8)];
        let output = &mut *cursor.output;
        let (mut next, mut filled) = (cursor.bit / 8 + 7, cursor.filled);
        // `bits` holds the `held` bits before the byte `next`, and above them some of those that follow.
        let mut bits = bits_at(input, cursor.bit);
        let mut held = 56 - (cursor.bit % 8) as u32;
        let mut entry = self.main.lookup(bits);
        while next + 8 <= input.len() && filled + MAX_MATCH + COPY_STEP <= output.len() {
            // A refill leaves 64 true bits and a turn takes 48 at most, so the next lookup need not wait for one.
            bits |= word_at(input, next) << held;
            next += (7 - held / 8) as usize;
            held |= 56;
            if entry.is_literal() {
                for _ in 0..4 {
                    output[filled] = entry.base() as u8;
                    filled += 1;
                    bits >>= entry.width();
                    held -= entry.width();
                    entry = self.main.lookup(bits);
                    if !entry.is_literal() {
                        break;
                    }
                }
                continue;
            }
            if entry.is_rare() {
                entry = self.main.resolve(bits);
                if entry.is_rare() {
                    break;
                }
                if entry.is_literal() {
                    output[filled] = entry.base() as u8;
                    filled += 1;
                    bits >>= entry.width();
                    held -= entry.width();
                    entry = self.main.lookup(bits);
                    continue;
                }
            }
            let rest = bits >> entry.width();
            let far = self.distance.resolve(rest);
            let (len, distance) = (entry.value(bits), far.value(rest));
            if far.is_rare() || distance > filled {
                break;
            }
            bits = rest >> far.width();
            held -= entry.width() + far.width();
            entry = self.main.lookup(bits);
            copy_overshooting(output, filled - distance, filled, len);
            filled += len;
        }
        cursor.bit = next * 8 - held as usize;
        cursor.filled = filled;
    }
}

/// Copies a match, and may write up to `COPY_STEP` bytes past it.
#[inline(always)]
fn copy_overshooting(output: &mut [u8], mut from: usize, mut to: usize, len: usize) {
    let (end, distance) = (to + len, to - from);
    output.copy_within(from..from + COPY_STEP, to);
    if len <= distance.min(COPY_STEP) {
        return;
    }
    if distance == 1 {
        let byte = output[from];
        return output[to..end].fill(byte);
    }
    // While the source overlaps, each copy doubles the part of the pattern that is right.
    while to - from < COPY_STEP {
        to += to - from;
        if to >= end {
            return;
        }
        output.copy_within(from..from + COPY_STEP, to);
    }
    while to + COPY_STEP < end {
        (from, to) = (from + COPY_STEP, to + COPY_STEP);
        output.copy_within(from..from + COPY_STEP, to);
    }
}
