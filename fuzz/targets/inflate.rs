//! Our deflate codec, against zlib-rs.

#![no_main]

use std::io::{self, Read};

use flate2::{Decompress, FlushDecompress, Status};
use libfuzzer_sys::fuzz_target;
use tensorcask::fuzzing::{deflate, inflate, inflater};

const MAX_BYTES: usize = 1 << 18;

/// `None` unless the stream is sound, complete and short.
fn by_zlib(stored: &[u8]) -> Option<Vec<u8>> {
    let mut raw = Vec::with_capacity(MAX_BYTES);
    let status = Decompress::new(false).decompress_vec(stored, &mut raw, FlushDecompress::Finish).ok()?;
    (status == Status::StreamEnd).then_some(raw)
}

fn streamed(stored: &[u8]) -> io::Result<Vec<u8>> {
    let mut raw = Vec::new();
    inflater(stored).take(MAX_BYTES as u64).read_to_end(&mut raw).map(|_| raw)
}

fuzz_target!(|bytes: &[u8]| {
    let ours = streamed(bytes);
    match by_zlib(bytes) {
        Some(expected) => {
            let mut raw = vec![0; expected.len()];
            inflate(bytes, &mut raw).unwrap();
            assert!(raw == expected && ours.unwrap() == expected);
        }
        None => _ = inflate(bytes, &mut vec![0; bytes.len() * 2]),
    }
    assert!(by_zlib(&deflate(bytes)).unwrap() == bytes);
});
