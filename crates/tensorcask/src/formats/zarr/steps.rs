//! The codecs of numcodecs that no other format has.

use std::io::Read;

use crate::{
    codec::{
        Wrapper,
        pipeline::{Codec, Decoded, room_for, steps::Lz4Block},
    },
    dtype::DType,
    error::{Result, bail, err},
    kernels::Cast,
};

/// An LZ4 block after its decoded size.
pub(super) struct SizedLz4;

impl Codec for SizedLz4 {
    fn encode(&self, decoded: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let len =
            i32::try_from(decoded.len()).map_err(|_| err!(Unsupported, "lz4 holds less than 2 GiB in a chunk"))?;
        out.extend(len.to_le_bytes());
        Lz4Block.encode(decoded, out)
    }

    fn decode(&self, encoded: &[u8], room: &mut [u8], verify: bool) -> Result<Decoded> {
        let (len, block) = encoded.split_first_chunk().ok_or_else(|| err!(Corrupt, "its lz4 data is cut short"))?;
        Lz4Block.decode(block, room_for(u32::from_le_bytes(*len) as usize, room)?, verify)
    }
}

/// A bzip2 or an xz file. It is only read.
pub(super) struct Stream(pub(super) Wrapper);

impl Codec for Stream {
    fn encode(&self, _: &[u8], _: &mut Vec<u8>) -> Result<()> {
        bail!(Unsupported, "{} is not written", self.0.name())
    }

    fn decode(&self, encoded: &[u8], room: &mut [u8], _: bool) -> Result<Decoded> {
        let (mut decoder, capacity) = (self.0.unwrap(encoded)?, room.len() as u64);
        let len = std::io::copy(&mut decoder.by_ref().take(capacity), &mut &mut *room)?;
        // Reading on to the end checks the checksum.
        if decoder.read(&mut [0])? > 0 {
            bail!(Corrupt, "it decodes to more than the {capacity} bytes that are expected");
        }
        Ok(Decoded::Written(len as usize))
    }
}

/// Numbers that are stored as another type. They are only read.
pub(super) struct AsType {
    cast: Cast,
    decoded_item: usize,
    encoded_item: usize,
}

impl AsType {
    pub(super) fn new(decoded: &DType, encoded: &DType) -> Result<Self> {
        match (Cast::between(encoded, decoded), decoded.item_size(), encoded.item_size()) {
            (Some(cast), Some(decoded_item @ 1..), Some(encoded_item @ 1..)) => {
                Ok(Self { cast, decoded_item, encoded_item })
            }
            _ => bail!(Unsupported, "a filter stores {decoded} as {encoded}, which is not read"),
        }
    }
}

impl Codec for AsType {
    fn encoded_len(&self, len: usize) -> Option<usize> {
        Some((len / self.decoded_item).saturating_mul(self.encoded_item))
    }

    fn encode(&self, _: &[u8], _: &mut Vec<u8>) -> Result<()> {
        bail!(Unsupported, "numbers are not written as another type")
    }

    fn decode(&self, encoded: &[u8], room: &mut [u8], _: bool) -> Result<Decoded> {
        if !encoded.len().is_multiple_of(self.encoded_item) {
            bail!(Corrupt, "its {} bytes are not whole elements of {}", encoded.len(), self.encoded_item);
        }
        let decoded = room_for((encoded.len() / self.encoded_item).saturating_mul(self.decoded_item), room)?;
        self.cast.run(encoded, decoded);
        Ok(Decoded::Written(decoded.len()))
    }
}
