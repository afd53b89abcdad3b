//! Walks the blocks of a stream.

use std::io;

use super::alphabet::{DYNAMIC, FIXED, FIXED_DISTANCE_LENGTHS, FIXED_MAIN_LENGTHS, STORED, bits_at};
use super::damaged;
use super::header::Lengths;
use super::lanes::{self, Lanes};
use super::symbols::{Codes, Cursor, Stop};

/// A block this many bits longer than the one before is taken to be of unknown length.
const OVERRUN: usize = 8192;

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// Before a block. The stream is `flushed` if the one before was stored and empty.
    Between {
        flushed: bool,
    },
    Stored {
        left: usize,
        empty: bool,
    },
    /// In a Huffman-coded block, with the mean width of its codes if lanes suit it.
    Coded {
        mean_width: Option<usize>,
    },
    Finished,
}

/// A decoder that can stop between any two symbols, and owns neither input nor output.
pub(super) struct Decoder {
    state: State,
    last_block: bool,
    codes: Box<Codes>,
    codes_are_fixed: bool,
    lanes: Lanes,
    /// The bits decoded of this coded block, and those of the one before: encoders make blocks of much the same size.
    block_bits: usize,
    previous_bits: usize,
}

impl Decoder {
    pub(super) fn new() -> Self {
        Self {
            state: State::Between { flushed: false },
            last_block: false,
            codes: Box::new(Codes::new()),
            codes_are_fixed: false,
            lanes: Lanes::default(),
            block_bits: 0,
            previous_bits: 0,
        }
    }

    /// Whether the decoder stands just after a flush, where a piece may end.
    pub(super) fn is_flushed(&self) -> bool {
        self.state == State::Between { flushed: true }
    }

    /// Decodes as far as it can. After an error, the cursor is before the fault, so that a further call reports it again.
    pub(super) fn run(&mut self, cursor: &mut Cursor) -> io::Result<Stop> {
        loop {
            let stop = match self.state {
                State::Finished => return Ok(Stop::End),
                State::Between { .. } => self.start_block(cursor)?,
                State::Stored { left, empty } => self.copy_stored(cursor, left, empty),
                State::Coded { mean_width } => self.decode_coded(cursor, mean_width)?,
            };
            if let Some(stop) = stop {
                return Ok(stop);
            }
        }
    }

    fn start_block(&mut self, cursor: &mut Cursor) -> io::Result<Option<Stop>> {
        let mut bit = cursor.bit;
        let state = self.read_header(cursor.input, &mut bit);
        if bit - cursor.bit > cursor.bits_left() {
            return Ok(Some(Stop::InputEmpty));
        }
        self.state = state.map_err(damaged)?;
        cursor.bit = bit;
        Ok(None)
    }

    fn read_header(&mut self, input: &[u8], bit: &mut usize) -> Result<State, &'static str> {
        let first = bits_at(input, *bit);
        *bit += 3;
        self.last_block = first & 1 == 1;
        match first >> 1 & 3 {
            STORED => {
                let sizes = bits_at(input, bit.next_multiple_of(8));
                *bit = bit.next_multiple_of(8) + 32;
                if sizes as u16 != !(sizes >> 16) as u16 {
                    return Err("the two sizes of a stored block disagree");
                }
                Ok(State::Stored { left: usize::from(sizes as u16), empty: sizes as u16 == 0 })
            }
            FIXED => {
                if !self.codes_are_fixed {
                    self.codes.main.build(&FIXED_MAIN_LENGTHS)?;
                    self.codes.distance.build(&FIXED_DISTANCE_LENGTHS)?;
                    self.codes_are_fixed = true;
                }
                Ok(State::Coded { mean_width: None })
            }
            DYNAMIC => {
                let lengths = Lengths::read(input, bit)?;
                self.codes_are_fixed = false;
                self.codes.main.build(lengths.main())?;
                self.codes.distance.build(lengths.distance())?;
                Ok(State::Coded { mean_width: lanes::mean_width(lengths.main()) })
            }
            _ => Err("a block has the reserved type"),
        }
    }

    fn copy_stored(&mut self, cursor: &mut Cursor, left: usize, empty: bool) -> Option<Stop> {
        let available = &cursor.input[cursor.bit / 8..];
        let count = left.min(available.len()).min(cursor.room());
        cursor.append(&available[..count]);
        cursor.bit += count * 8;
        if count == left {
            self.end_block(empty);
            return None;
        }
        self.state = State::Stored { left: left - count, empty };
        Some(if count == available.len() { Stop::InputEmpty } else { Stop::OutputFull })
    }

    fn decode_coded(&mut self, cursor: &mut Cursor, mean_width: Option<usize>) -> io::Result<Option<Stop>> {
        let start = cursor.bit;
        let stop = if let Some(mean_width) = mean_width {
            let known = self.previous_bits > 0 && self.block_bits < self.previous_bits.saturating_add(OVERRUN);
            let expected = if known { self.previous_bits.saturating_sub(self.block_bits) } else { usize::MAX };
            match Lanes::spacing(cursor, mean_width, expected) {
                Some(spacing) => self.lanes.round(&self.codes, cursor, spacing)?,
                None => self.codes.decode_until(cursor, start.saturating_add(OVERRUN))?,
            }
        } else {
            self.codes.decode_until(cursor, usize::MAX)?
        };
        self.block_bits = self.block_bits.saturating_add(cursor.bit - start);
        if stop != Some(Stop::End) {
            return Ok(stop);
        }
        self.previous_bits = std::mem::take(&mut self.block_bits);
        self.end_block(false);
        Ok(None)
    }

    fn end_block(&mut self, flushed: bool) {
        self.state = if self.last_block { State::Finished } else { State::Between { flushed } };
    }
}
