//! Raw deflate streams (RFC 1951), in independent pieces that threads can work on.
//!
//! Floating-point weights hold almost no repeats, so their streams are almost all literals. General deflate libraries
//! spend their time looking for matches when they write such data, and waiting for one code's length when they read it.
//! Both directions are written here to avoid that; zlib-rs serves the numbered levels.

mod alphabet;
mod block;
mod decode;
mod encode;
pub(crate) mod frame;
mod header;
mod huffman;
mod inflater;
mod lanes;
mod matcher;
mod planes;
mod probe;
mod symbols;
mod table;
#[cfg(test)]
mod tests;

use std::io;

use flate2::{Compress, Compression, FlushCompress, Status};

use decode::Decoder;
pub(crate) use inflater::Inflater;
pub(crate) use planes::compress_planes;
use symbols::{Cursor, Stop};

/// A stored block of no bytes that is not the last, as it reads at a byte boundary.
const EMPTY_BLOCK: [u8; 5] = [0, 0, 0, 0xFF, 0xFF];

/// Appends `raw` as one piece that refers to no earlier one. The bytes depend on the arguments alone.
///
/// Unless it is the `last`, the piece ends in a sync flush and a full flush, as the SOZip profile asks, so that pieces
/// join into one stream. `level` is zlib's; without one, the encoder suits its effort to the data.
pub(crate) fn compress_chunk(raw: &[u8], level: Option<u32>, last: bool, out: &mut Vec<u8>) {
    match level {
        Some(level) => compress_at_level(raw, level, last, out),
        None => encode::compress(raw, last, out),
    }
    if !last {
        out.extend_from_slice(&EMPTY_BLOCK);
    }
}

fn compress_at_level(raw: &[u8], level: u32, last: bool, out: &mut Vec<u8>) {
    let mut zlib = Compress::new(Compression::new(level.min(9)), false);
    let flush = if last { FlushCompress::Finish } else { FlushCompress::Sync };
    // zlib's stored blocks follow the room it is given, so the room must not depend on the capacity of `out`.
    let room = (raw.len() + raw.len() / 8 + 1024).min(1 << 30);
    let start = out.len();
    loop {
        let written = out.len();
        out.resize(written + room, 0);
        let rest = &raw[zlib.total_in() as usize..];
        let status = zlib.compress(rest, &mut out[written..], flush).expect("any bytes can be compressed");
        out.truncate(start + zlib.total_out() as usize);
        let flushed = zlib.total_in() as usize == raw.len() && out.len() < written + room;
        if status == Status::StreamEnd || (flushed && !last) {
            return;
        }
    }
}

/// Inflates one piece, or one whole stream, to exactly `raw.len()` bytes. Bytes after a final block are ignored.
pub(crate) fn inflate_chunk(stored: &[u8], raw: &mut [u8]) -> io::Result<()> {
    match inflate_up_to(stored, raw)? {
        len if len < raw.len() => Err(damaged(&format!("it holds {len} bytes where {} are expected", raw.len()))),
        _ => Ok(()),
    }
}

/// As [`inflate_chunk`], for a stream that may not fill `room`. Returns its size.
pub(crate) fn inflate_up_to(stored: &[u8], room: &mut [u8]) -> io::Result<usize> {
    let expected = room.len();
    let mut decoder = Decoder::new();
    let mut cursor = Cursor { input: stored, bit: 0, output: room, filled: 0 };
    match decoder.run(&mut cursor)? {
        Stop::OutputFull => Err(damaged(&format!("it holds more than the {expected} bytes expected"))),
        Stop::InputEmpty if !(decoder.is_flushed() && cursor.bits_left() == 0) => Err(cut_short()),
        _ => Ok(cursor.filled),
    }
}

#[cold]
fn damaged(cause: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("the deflate stream is damaged: {cause}"))
}

#[cold]
fn cut_short() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the deflate stream is cut short")
}
