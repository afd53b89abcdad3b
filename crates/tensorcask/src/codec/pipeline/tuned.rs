//! Encoders that choose their way for each chunk, and write what any decoder of their format reads.

use super::{
    Codec, Decoded,
    blosc::{Blosc, Compressor, Shuffling},
};
use crate::{
    codec::chunk::{
        words::{self, Matches},
        zstd,
    },
    error::Result,
};

/// So many elements from the middle of a chunk show how well its byte planes compress.
const SAMPLE_ITEMS: usize = 8 << 10;
/// Each byte plane of a block of so many elements fills one block of zstd.
const BLOCK_ITEMS: usize = 128 << 10;
const MAX_BLOCK_LEN: usize = 1 << 20;

/// Zstandard frames of elements of `item` bytes. A level of 0 leaves the choice to the encoder.
pub(crate) struct TunedZstd {
    pub(crate) level: i32,
    pub(crate) checksum: bool,
    pub(crate) item: usize,
}

impl Codec for TunedZstd {
    fn encode(&self, decoded: &[u8], out: &mut Vec<u8>) -> Result<()> {
        // Where matches are long, zstd's own search is quick, and finds longer ones.
        let is_slow_for_zstd = |matches: &Matches| matches.sequences.len() > decoded.len() / self.item / 4;
        match (self.level == 0 && !self.checksum).then(|| words::find(decoded, self.item)).flatten() {
            Some(matches) if is_slow_for_zstd(&matches) => matches.encode(decoded, out),
            _ => zstd::compress_frame(decoded, self.level, self.checksum, out),
        }
    }

    fn decode(&self, encoded: &[u8], room: &mut [u8], _: bool) -> Result<Decoded> {
        zstd::decompress_up_to(encoded, room).map(Decoded::Written)
    }
}

/// The frame for the bytes that the matches were found in.
impl Codec for Matches {
    fn encode(&self, decoded: &[u8], out: &mut Vec<u8>) -> Result<()> {
        zstd::compress_sequences(decoded, &self.sequences, out)
    }

    fn decode(&self, encoded: &[u8], room: &mut [u8], _: bool) -> Result<Decoded> {
        zstd::decompress_up_to(encoded, room).map(Decoded::Written)
    }
}

/// Blosc with zstd at its fastest level. The header of each chunk says whether it is shuffled.
pub(crate) struct TunedBlosc {
    pub(crate) item: usize,
}

impl Codec for TunedBlosc {
    fn encode(&self, decoded: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let (item, block_len) = (self.item, BLOCK_ITEMS.saturating_mul(self.item).min(MAX_BLOCK_LEN));
        let planes = Blosc { compressor: Compressor::Zstd, level: 1, shuffling: Shuffling::Bytes, item, block_len };
        let Some(matches) = words::find(decoded, item) else { return planes.encode(decoded, out) };
        let sample_len = decoded.len().min(SAMPLE_ITEMS * item);
        let sample = &decoded[(decoded.len() - sample_len) / item / 2 * item..][..sample_len];
        let start = out.len();
        planes.encode(sample, out)?;
        let planes_len = (out.len() - start) as u64 * decoded.len() as u64 / sample_len as u64;
        out.truncate(start);
        match planes_len <= matches.estimated_len as u64 {
            true => planes.encode(decoded, out),
            false => Blosc { shuffling: Shuffling::None, ..planes }.encode_as_one_stream(decoded, &matches, out),
        }
    }

    fn decode(&self, encoded: &[u8], room: &mut [u8], verify: bool) -> Result<Decoded> {
        Blosc::default().decode(encoded, room, verify)
    }
}

#[cfg(all(test, feature = "zstd"))]
mod tests {
    use super::*;

    #[test]
    fn numbers_that_repeat_come_back() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..24 {
            let (item, distinct, max_run) = ([4, 8][rng.usize(..2)], 1 << rng.u32(..14), 1 << rng.u32(..4).pow(2));
            let mut bytes = Vec::new();
            for _ in 0..rng.usize(..80_000) / max_run {
                let value = rng.u64(..distinct).wrapping_mul(0x1234_5678_9ABC_DEF1).to_le_bytes();
                bytes.extend(value[..item].repeat(rng.usize(1..=max_run)));
            }
            bytes.resize(bytes.len() + rng.usize(..3), 7);
            let codecs: [&dyn Codec; 2] = [&TunedZstd { level: 0, checksum: false, item }, &TunedBlosc { item }];
            for codec in codecs {
                let (mut encoded, mut room) = (vec![9], vec![0; bytes.len()]);
                codec.encode(&bytes, &mut encoded).unwrap();
                match codec.decode(&encoded[1..], &mut room, true).unwrap() {
                    Decoded::Written(len) => assert!(room[..len] == bytes),
                    Decoded::Within(range) => assert!(encoded[1..][range] == bytes),
                }
            }
        }
    }
}
