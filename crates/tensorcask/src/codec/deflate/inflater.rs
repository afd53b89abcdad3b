//! Inflates a stream of any length in bounded memory.

use std::io::{self, Read};

use super::alphabet::{MAX_MATCH, WINDOW};
use super::cut_short;
use super::decode::Decoder;
use super::symbols::{Cursor, Stop};

/// Both buffers start small and grow with use, so that a look at a stream's first bytes is cheap.
const FIRST_INPUT: usize = 4 * 1024;
const MAX_INPUT: usize = 128 * 1024;
const MAX_OUTPUT: usize = WINDOW + 128 * 1024;

/// Reads the bytes that a raw deflate stream holds. It buffers its input, and so may read past the stream's end.
pub(crate) struct Inflater<R> {
    reader: R,
    decoder: Decoder,
    /// Holds `loaded` bytes, decoded up to `bit`.
    input: Vec<u8>,
    loaded: usize,
    bit: usize,
    /// Holds `filled` bytes, of which the first `served` have been read and are kept for matches.
    output: Vec<u8>,
    filled: usize,
    served: usize,
}

impl<R: Read> Inflater<R> {
    pub(crate) fn new(reader: R) -> Self {
        let (input, output) = (Vec::new(), Vec::new());
        Self { reader, decoder: Decoder::new(), input, loaded: 0, bit: 0, output, filled: 0, served: 0 }
    }

    /// Decodes some more bytes, unless the stream is at its end.
    fn decode(&mut self, wanted: usize) -> io::Result<()> {
        if self.filled > MAX_OUTPUT - WINDOW {
            self.output.copy_within(self.filled - WINDOW..self.filled, 0);
            (self.filled, self.served) = (WINDOW, WINDOW);
        }
        let size = (self.filled + wanted.max(self.filled).clamp(MAX_MATCH, MAX_OUTPUT)).min(MAX_OUTPUT);
        self.output.resize(size.max(self.output.len()), 0);
        loop {
            let input = &self.input[..self.loaded];
            let mut cursor = Cursor { input, bit: self.bit, output: &mut self.output, filled: self.filled };
            let stop = self.decoder.run(&mut cursor);
            (self.bit, self.filled) = (cursor.bit, cursor.filled);
            // What was decoded before a fault is served first. The decoder then meets the fault again.
            if self.filled > self.served || stop? != Stop::InputEmpty {
                return Ok(());
            }
            self.load()?;
        }
    }

    /// Reads more input. What is left of the old is less than one block's header, so there is always room.
    fn load(&mut self) -> io::Result<()> {
        if self.loaded == self.input.len() {
            self.input.resize((self.loaded * 4).clamp(FIRST_INPUT, MAX_INPUT), 0);
        }
        self.input.copy_within(self.bit / 8..self.loaded, 0);
        self.loaded -= self.bit / 8;
        self.bit %= 8;
        match self.reader.read(&mut self.input[self.loaded..])? {
            0 => Err(cut_short()),
            count => {
                self.loaded += count;
                Ok(())
            }
        }
    }
}

impl<R: Read> Read for Inflater<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.served == self.filled && !out.is_empty() {
            self.decode(out.len())?;
        }
        let count = (&self.output[self.served..self.filled]).read(out)?;
        self.served += count;
        Ok(count)
    }
}
