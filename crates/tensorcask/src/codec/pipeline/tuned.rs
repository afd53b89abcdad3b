//! Encoders that choose their way for each chunk, and write what any decoder of their format reads.

use super::{
    Codec, Decoded,
    blosc::{Blosc, Compressor, Shuffling},
};
use crate::{codec::chunk::zstd, error::Result};

/// Zstandard frames of elements of `item` bytes. A level of 0 leaves the choice to the encoder.
pub(crate) struct TunedZstd {
    pub(crate) level: i32,
    pub(crate) checksum: bool,
    pub(crate) item: usize,
}

impl Codec for TunedZstd {
    fn encode(&self, decoded: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let _ = self.item;
        zstd::compress_frame(decoded, self.level, self.checksum, out)
    }

    fn decode(&self, encoded: &[u8], room: &mut [u8], _: bool) -> Result<Decoded> {
        zstd::decompress_up_to(encoded, room).map(Decoded::Written)
    }
}

/// Blosc with zstd at its fastest level.
pub(crate) struct TunedBlosc {
    pub(crate) item: usize,
}

impl Codec for TunedBlosc {
    fn encode(&self, decoded: &[u8], out: &mut Vec<u8>) -> Result<()> {
        Blosc { compressor: Compressor::Zstd, level: 1, shuffling: Shuffling::Bytes, item: self.item, block_len: 0 }
            .encode(decoded, out)
    }

    fn decode(&self, encoded: &[u8], room: &mut [u8], verify: bool) -> Result<Decoded> {
        Blosc::default().decode(encoded, room, verify)
    }
}
