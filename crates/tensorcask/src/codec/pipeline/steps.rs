//! The codecs that several formats have.

use super::{Codec, Decoded, room_for};
use crate::{
    buffer::Scratch,
    codec::{
        chunk::{lz4, zstd},
        deflate::{self, frame},
        sums_agree,
    },
    dtype::{DType, DTypeKind},
    error::{Result, bail, err},
    kernels::{Swap, fletcher32, planes},
};

/// Appends a copy of `bytes` to `out`, and returns it.
fn appended<'a>(bytes: &[u8], out: &'a mut Vec<u8>) -> &'a mut [u8] {
    let start = out.len();
    out.extend_from_slice(bytes);
    &mut out[start..]
}

fn check_whole_elements(bytes: &[u8], item: usize) -> Result<()> {
    if !bytes.len().is_multiple_of(item) {
        bail!(Corrupt, "its {} bytes are not whole elements of {item}", bytes.len());
    }
    Ok(())
}

/// Big-endian elements.
pub(crate) struct ByteSwap(pub(crate) Swap);

impl Codec for ByteSwap {
    fn encoded_len(&self, len: usize) -> Option<usize> {
        Some(len)
    }

    fn encode(&self, decoded: &[u8], out: &mut Vec<u8>) -> Result<()> {
        check_whole_elements(decoded, self.0.unit())?;
        self.0.apply(appended(decoded, out));
        Ok(())
    }

    fn decode(&self, encoded: &[u8], room: &mut [u8], _: bool) -> Result<Decoded> {
        check_whole_elements(encoded, self.0.unit())?;
        let decoded = room_for(encoded.len(), room)?;
        decoded.copy_from_slice(encoded);
        self.0.apply(decoded);
        Ok(Decoded::Written(encoded.len()))
    }
}

/// The first byte of every element, then the second, and so on. Bytes after the last whole element stay as they are.
pub(crate) struct Shuffle {
    pub(crate) item: usize,
}

impl Shuffle {
    /// The number of whole elements in `len` bytes, if there is anything to shuffle.
    fn count_in(&self, len: usize) -> Option<usize> {
        len.checked_div(self.item).filter(|&count| count > 0)
    }
}

impl Codec for Shuffle {
    fn encoded_len(&self, len: usize) -> Option<usize> {
        Some(len)
    }

    fn encode(&self, decoded: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let encoded = appended(decoded, out);
        if let Some(count) = self.count_in(decoded.len()) {
            planes::split(&decoded[..count * self.item], self.item, false, &mut encoded[..count * self.item]);
        }
        Ok(())
    }

    fn decode(&self, encoded: &[u8], room: &mut [u8], _: bool) -> Result<Decoded> {
        let decoded = room_for(encoded.len(), room)?;
        let mut shuffled = 0;
        if let Some(count) = self.count_in(encoded.len()) {
            shuffled = count * self.item;
            let planes: Vec<&[u8]> = encoded[..shuffled].chunks(count).collect();
            planes::merge(&planes, false, &mut decoded[..shuffled]);
        }
        decoded[shuffled..].copy_from_slice(&encoded[shuffled..]);
        Ok(Decoded::Written(encoded.len()))
    }
}

/// The first bit of every element, then the second, and so on. Bytes after the last eight whole elements stay as they are.
pub(crate) struct BitShuffle {
    pub(crate) item: usize,
}

impl BitShuffle {
    /// The number of elements in `len` bytes that are shuffled, if any are.
    fn count_in(&self, len: usize) -> Option<usize> {
        len.checked_div(self.item).map(|count| count / 8 * 8).filter(|&count| count > 0)
    }
}

impl Codec for BitShuffle {
    fn encoded_len(&self, len: usize) -> Option<usize> {
        Some(len)
    }

    fn encode(&self, decoded: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let encoded = appended(decoded, out);
        let Some(count) = self.count_in(decoded.len()) else { return Ok(()) };
        let mut byte_planes = Scratch::new(count * self.item)?;
        planes::split(&decoded[..count * self.item], self.item, false, &mut byte_planes);
        planes::bits::transpose(&mut byte_planes);
        for (plane, bit_planes) in byte_planes.chunks(count).zip(encoded.chunks_mut(count)) {
            planes::split(plane, 8, false, bit_planes);
        }
        Ok(())
    }

    fn decode(&self, encoded: &[u8], room: &mut [u8], _: bool) -> Result<Decoded> {
        let decoded = room_for(encoded.len(), room)?;
        let mut shuffled = 0;
        if let Some(count) = self.count_in(encoded.len()) {
            shuffled = count * self.item;
            let mut byte_planes = Scratch::new(shuffled)?;
            for (plane, bit_planes) in byte_planes.chunks_mut(count).zip(encoded.chunks(count)) {
                let bit_planes: [&[u8]; 8] = std::array::from_fn(|bit| &bit_planes[bit * count / 8..][..count / 8]);
                planes::merge(&bit_planes, false, plane);
                planes::bits::transpose(plane);
            }
            planes::merge(&byte_planes.chunks(count).collect::<Vec<_>>(), false, &mut decoded[..shuffled]);
        }
        decoded[shuffled..].copy_from_slice(&encoded[shuffled..]);
        Ok(Decoded::Written(encoded.len()))
    }
}

/// Each little-endian number but the first as its difference from the one before. Integers wrap around.
pub(crate) struct Delta {
    item: usize,
    subtract: fn(&mut [u8]),
    add: fn(&mut [u8]),
}

/// The [`Delta`] for a type of number, given how to subtract and to add two.
macro_rules! delta {
    ($number:ty, $subtract:expr, $add:expr) => {
        Delta {
            item: size_of::<$number>(),
            subtract: |bytes| {
                let words = bytes.as_chunks_mut().0;
                for at in (1..words.len()).rev() {
                    let [previous, own] = [words[at - 1], words[at]].map(<$number>::from_le_bytes);
                    words[at] = $subtract(own, previous).to_le_bytes();
                }
            },
            add: |bytes| {
                let words = bytes.as_chunks_mut().0;
                for at in 1..words.len() {
                    let [previous, own] = [words[at - 1], words[at]].map(<$number>::from_le_bytes);
                    words[at] = $add(previous, own).to_le_bytes();
                }
            },
        }
    };
}

impl Delta {
    /// Fails unless `dtype` is an integer, float32 or float64. Differences of floats are rounded.
    pub(crate) fn new(dtype: &DType) -> Result<Self> {
        Ok(match (dtype, dtype.kind(), dtype.block().1) {
            (_, DTypeKind::Int | DTypeKind::UInt, 1) => delta!(u8, u8::wrapping_sub, u8::wrapping_add),
            (_, DTypeKind::Int | DTypeKind::UInt, 2) => delta!(u16, u16::wrapping_sub, u16::wrapping_add),
            (_, DTypeKind::Int | DTypeKind::UInt, 4) => delta!(u32, u32::wrapping_sub, u32::wrapping_add),
            (_, DTypeKind::Int | DTypeKind::UInt, 8) => delta!(u64, u64::wrapping_sub, u64::wrapping_add),
            (DType::Float32, ..) => delta!(f32, std::ops::Sub::sub, std::ops::Add::add),
            (DType::Float64, ..) => delta!(f64, std::ops::Sub::sub, std::ops::Add::add),
            _ => bail!(Unsupported, "there is no delta codec for {dtype}"),
        })
    }
}

impl Codec for Delta {
    fn encoded_len(&self, len: usize) -> Option<usize> {
        Some(len)
    }

    fn encode(&self, decoded: &[u8], out: &mut Vec<u8>) -> Result<()> {
        check_whole_elements(decoded, self.item)?;
        (self.subtract)(appended(decoded, out));
        Ok(())
    }

    fn decode(&self, encoded: &[u8], room: &mut [u8], _: bool) -> Result<Decoded> {
        check_whole_elements(encoded, self.item)?;
        let decoded = room_for(encoded.len(), room)?;
        decoded.copy_from_slice(encoded);
        (self.add)(decoded);
        Ok(Decoded::Written(encoded.len()))
    }
}

/// One deflate stream: bare, or in the frame of gzip or zlib. Without a level, the effort suits the data.
pub(crate) struct Deflate {
    pub(crate) frame: frame::Frame,
    pub(crate) level: Option<u32>,
}

impl Codec for Deflate {
    fn encode(&self, decoded: &[u8], out: &mut Vec<u8>) -> Result<()> {
        out.extend_from_slice(self.frame.header());
        deflate::compress_chunk(decoded, self.level, true, out);
        out.extend(frame::Checksum::of(self.frame, decoded).trailer());
        Ok(())
    }

    fn decode(&self, encoded: &[u8], room: &mut [u8], verify: bool) -> Result<Decoded> {
        let stream = self.frame.stream_in(encoded, encoded.len() as u64)?;
        let (stream, trailer) = encoded[stream.start as usize..].split_at((stream.end - stream.start) as usize);
        let len = deflate::inflate_up_to(stream, room).map_err(|error| err!(Corrupt, "{error}"))?;
        if verify {
            frame::Checksum::of(self.frame, &room[..len]).check(trailer)?;
        }
        Ok(Decoded::Written(len))
    }
}

/// Zstandard frames.
pub(crate) struct Zstd {
    pub(crate) level: i32,
}

impl Codec for Zstd {
    fn encode(&self, decoded: &[u8], out: &mut Vec<u8>) -> Result<()> {
        zstd::compress(decoded, self.level, out)
    }

    fn decode(&self, encoded: &[u8], room: &mut [u8], _: bool) -> Result<Decoded> {
        zstd::decompress_up_to(encoded, room).map(Decoded::Written)
    }
}

/// One LZ4 block, without a header. Each format puts its own around it.
pub(crate) struct Lz4Block;

impl Codec for Lz4Block {
    fn encode(&self, decoded: &[u8], out: &mut Vec<u8>) -> Result<()> {
        lz4::compress(decoded, out)
    }

    fn decode(&self, encoded: &[u8], room: &mut [u8], _: bool) -> Result<Decoded> {
        lz4::decompress_up_to(encoded, room).map(Decoded::Written)
    }
}

/// One Snappy block, without the framing of a stream.
pub(crate) struct Snappy;

impl Codec for Snappy {
    fn encode(&self, decoded: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let mut room = Scratch::new(snap::raw::max_compress_len(decoded.len()))?;
        let compressed = snap::raw::Encoder::new().compress(decoded, &mut room);
        let len = compressed.map_err(|error| err!(LimitExceeded, "a chunk cannot be compressed: {error}"))?;
        out.extend_from_slice(&room[..len]);
        Ok(())
    }

    fn decode(&self, encoded: &[u8], room: &mut [u8], _: bool) -> Result<Decoded> {
        let len = snap::raw::Decoder::new().decompress(encoded, room);
        len.map(Decoded::Written).map_err(|error| err!(Corrupt, "bad data in a chunk: {error}"))
    }
}

/// Four little-endian bytes after the data.
pub(crate) struct Checksum {
    /// For messages.
    pub(crate) name: &'static str,
    pub(crate) compute: fn(&[u8]) -> u32,
}

impl Checksum {
    pub(crate) const FLETCHER32: Self = Self { name: "Fletcher-32", compute: fletcher32 };
}

impl Codec for Checksum {
    fn encoded_len(&self, len: usize) -> Option<usize> {
        Some(len.saturating_add(4))
    }

    fn encode(&self, decoded: &[u8], out: &mut Vec<u8>) -> Result<()> {
        out.extend_from_slice(decoded);
        out.extend((self.compute)(decoded).to_le_bytes());
        Ok(())
    }

    fn decode(&self, encoded: &[u8], _: &mut [u8], verify: bool) -> Result<Decoded> {
        let Some((data, stored)) = encoded.split_last_chunk() else {
            bail!(Corrupt, "it is too short to have its {} checksum", self.name);
        };
        if verify && !sums_agree((self.compute)(data), u32::from_le_bytes(*stored)) {
            bail!(Checksum, "the {} checksum does not match; the data is damaged", self.name);
        }
        Ok(Decoded::Within(0..data.len()))
    }
}
