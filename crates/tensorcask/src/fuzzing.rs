//! The deflate codec by itself, for the fuzz target that compares it with zlib-rs. Only `cargo fuzz` builds this.

use std::io::{self, Read};

use crate::codec::deflate::{Inflater, compress_chunk, inflate_chunk};

/// Inflates a stream whose size is known.
pub fn inflate(stored: &[u8], raw: &mut [u8]) -> io::Result<()> {
    inflate_chunk(stored, raw)
}

/// Inflates a stream a piece at a time.
pub fn inflater(stored: &[u8]) -> impl Read {
    Inflater::new(stored)
}

/// Deflates with the default encoder.
pub fn deflate(raw: &[u8]) -> Vec<u8> {
    let mut stored = Vec::new();
    compress_chunk(raw, None, true, &mut stored);
    stored
}
