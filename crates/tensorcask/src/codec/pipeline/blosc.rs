//! Blosc, version 1: a header, the offset of each block, and the blocks, each shuffled and then compressed.
//!
//! A block is one stream, or is split into one for each byte of an element. A stream follows its length, and is not
//! compressed if it has its full length. Decoding goes by the header alone.

use std::str::FromStr;

use super::{
    Codec, Decoded,
    lzf::Lzf,
    room_for,
    steps::{BitShuffle, Deflate, Lz4Block, Shuffle, Snappy, Zstd},
};
use crate::{
    buffer::Scratch,
    codec::deflate::frame::Frame,
    error::{Error, Result, bail, err},
};

const HEADER_LEN: usize = 16;
const VERSION: u8 = 2;
const BYTE_SHUFFLED: u8 = 1;
const COPIED: u8 = 2;
const BIT_SHUFFLED: u8 = 4;
const RESERVED: u8 = 8;
const NOT_SPLIT: u8 = 16;
/// A block is split only into so many streams, of at least so many bytes.
const MAX_STREAMS: usize = 16;
const MIN_STREAM_LEN: usize = 128;
const DEFAULT_BLOCK_LEN: usize = 256 << 10;

/// What compresses the streams. The numbers are those in the header.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Compressor {
    BloscLz = 0,
    Lz4 = 1,
    Snappy = 2,
    Zlib = 3,
    Zstd = 4,
}

impl Compressor {
    const ALL: [Self; 5] = [Self::BloscLz, Self::Lz4, Self::Snappy, Self::Zlib, Self::Zstd];

    fn codec(self, level: u8) -> Box<dyn Codec> {
        match self {
            Self::BloscLz => Box::new(Lzf::Blosc),
            Self::Lz4 => Box::new(Lz4Block),
            Self::Snappy => Box::new(Snappy),
            Self::Zlib => Box::new(Deflate { frame: Frame::Zlib, level: Some(level.into()) }),
            Self::Zstd => Box::new(Zstd { level: if level < 9 { 2 * i32::from(level) - 1 } else { 22 } }),
        }
    }
}

/// Takes Blosc's own names. `lz4hc` is a slower way to write `lz4`.
impl FromStr for Compressor {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Ok(match name {
            "blosclz" => Self::BloscLz,
            "lz4" | "lz4hc" => Self::Lz4,
            "snappy" => Self::Snappy,
            "zlib" => Self::Zlib,
            "zstd" => Self::Zstd,
            _ => bail!(Unsupported, "blosc has no compressor {name:?}"),
        })
    }
}

/// How a block is rearranged before it is compressed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Shuffling {
    None,
    Bytes,
    Bits,
}

impl Shuffling {
    /// The step for a block of `len` bytes, if it changes anything.
    fn codec(self, item: usize, len: usize) -> Option<Box<dyn Codec>> {
        match self {
            Self::Bytes if item > 1 => Some(Box::new(Shuffle { item })),
            Self::Bits if (len / item).is_multiple_of(8) => Some(Box::new(BitShuffle { item })),
            _ => None,
        }
    }
}

/// The fields say how to encode.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Blosc {
    pub(crate) compressor: Compressor,
    /// From 0, which only copies, to 9.
    pub(crate) level: u8,
    pub(crate) shuffling: Shuffling,
    /// The size of an element.
    pub(crate) item: usize,
    /// 0 leaves the choice to the encoder.
    pub(crate) block_len: usize,
}

impl Default for Blosc {
    fn default() -> Self {
        Self { compressor: Compressor::Lz4, level: 5, shuffling: Shuffling::Bytes, item: 1, block_len: 0 }
    }
}

struct Header {
    flags: u8,
    item: usize,
    len: usize,
    block_len: usize,
}

fn number_at(frame: &[u8], at: usize) -> Result<usize> {
    let bytes = frame.get(at..).and_then(<[u8]>::first_chunk).ok_or_else(cut_short)?;
    Ok(u32::from_le_bytes(*bytes) as usize)
}

fn set_number(out: &mut [u8], at: usize, number: usize) {
    out[at..at + 4].copy_from_slice(&(number as u32).to_le_bytes());
}

fn cut_short() -> Error {
    err!(Corrupt, "the blosc data of a chunk is cut short")
}

impl Header {
    /// Returns the header, and the frame without what may follow it.
    fn read(encoded: &[u8]) -> Result<(Self, &[u8])> {
        let frame = encoded.get(..number_at(encoded, 12)?).ok_or_else(cut_short)?;
        let &[version, _, flags, item, ..] = frame.first_chunk::<HEADER_LEN>().ok_or_else(cut_short)?;
        if version != VERSION || flags & RESERVED != 0 {
            bail!(Unsupported, "a chunk has version {version} of the blosc format, and only Blosc 1 is read");
        }
        let header = Self { flags, item: item.into(), len: number_at(frame, 4)?, block_len: number_at(frame, 8)? };
        if header.len > 0 && (header.item == 0 || header.block_len == 0) {
            bail!(Corrupt, "a blosc header gives elements or blocks of no size");
        }
        Ok((header, frame))
    }

    /// Leaves the frame's length for later.
    fn write(&self, out: &mut Vec<u8>) {
        out.extend([VERSION, 1, self.flags, self.item as u8]);
        out.extend([self.len, self.block_len, 0].iter().flat_map(|&number| (number as u32).to_le_bytes()));
    }

    fn shuffling(&self) -> Shuffling {
        match self.flags {
            flags if flags & BYTE_SHUFFLED != 0 && self.item > 1 => Shuffling::Bytes,
            flags if flags & BIT_SHUFFLED != 0 => Shuffling::Bits,
            _ => Shuffling::None,
        }
    }

    fn can_split(&self) -> bool {
        self.item <= MAX_STREAMS && self.block_len / self.item >= MIN_STREAM_LEN
    }

    /// The length of each stream in a block of `len` bytes. A short last block is never split.
    fn stream_len(&self, len: usize) -> usize {
        if self.flags & NOT_SPLIT == 0 && self.can_split() && len == self.block_len { len / self.item } else { len }
    }
}

impl Blosc {
    fn header(&self, len: usize) -> Header {
        let item = if (1..=255).contains(&self.item) { self.item } else { 1 };
        let wanted = if self.block_len == 0 { DEFAULT_BLOCK_LEN } else { self.block_len.max(MIN_STREAM_LEN) };
        // Only a multiple of eight elements can have its bits shuffled.
        let unit = if wanted.min(len) >= 8 * item { 8 * item } else { 1 };
        let block_len = (wanted.min(len) / unit * unit).max(1);
        let shuffled = match self.shuffling {
            Shuffling::None => 0,
            Shuffling::Bytes => BYTE_SHUFFLED,
            Shuffling::Bits => BIT_SHUFFLED,
        };
        let mut header = Header { flags: (self.compressor as u8) << 5 | shuffled, item, len, block_len };
        if self.shuffling == Shuffling::None && self.compressor == Compressor::Zstd || !header.can_split() {
            header.flags |= NOT_SPLIT;
        }
        header
    }

    /// Appends a frame of one block, all of which `compressor` is given at once. It must write this one's format.
    pub(super) fn encode_as_one_stream(&self, decoded: &[u8], compressor: &dyn Codec, out: &mut Vec<u8>) -> Result<()> {
        let usual = self.header(decoded.len());
        let header = Header { flags: usual.flags | NOT_SPLIT, block_len: decoded.len().max(1), ..usual };
        self.encode_frame(&header, compressor, decoded, out)
    }

    fn encode_frame(&self, header: &Header, compressor: &dyn Codec, decoded: &[u8], out: &mut Vec<u8>) -> Result<()> {
        if decoded.len() > i32::MAX as usize - HEADER_LEN {
            bail!(Unsupported, "blosc holds less than 2 GiB in a chunk; choose smaller chunks");
        }
        let start = out.len();
        header.write(out);
        if self.level > 0 {
            Self::encode_blocks(header, compressor, decoded, start, out)?;
        }
        if self.level == 0 || out.len() - start >= HEADER_LEN + decoded.len() {
            out[start + 2] |= COPIED;
            out.truncate(start + HEADER_LEN);
            out.extend_from_slice(decoded);
        }
        let len = out.len() - start;
        set_number(out, start + 12, len);
        Ok(())
    }

    /// Appends the offsets and the blocks to the frame that starts at `start`.
    fn encode_blocks(
        header: &Header,
        compressor: &dyn Codec,
        decoded: &[u8],
        start: usize,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let mut shuffled = Vec::new();
        out.resize(out.len() + 4 * decoded.len().div_ceil(header.block_len), 0);
        for (number, mut block) in decoded.chunks(header.block_len).enumerate() {
            let offset = out.len() - start;
            set_number(out, start + HEADER_LEN + 4 * number, offset);
            if let Some(shuffle) = header.shuffling().codec(header.item, block.len()) {
                shuffled.clear();
                shuffle.encode(block, &mut shuffled)?;
                block = &shuffled;
            }
            for stream in block.chunks(header.stream_len(block.len())) {
                out.extend([0; 4]);
                let at = out.len();
                compressor.encode(stream, out)?;
                if out.len() - at >= stream.len() {
                    out.truncate(at);
                    out.extend_from_slice(stream);
                }
                let len = out.len() - at;
                set_number(out, at - 4, len);
            }
        }
        Ok(())
    }
}

/// Fills `block` from the streams that start at `at` in the frame.
fn decode_streams(codec: &dyn Codec, frame: &[u8], mut at: usize, stream_len: usize, block: &mut [u8]) -> Result<()> {
    for stream in block.chunks_mut(stream_len) {
        let stored_len = number_at(frame, at)?;
        let stored = frame[at + 4..].get(..stored_len).ok_or_else(cut_short)?;
        if stored_len == stream.len() {
            stream.copy_from_slice(stored);
        } else if !matches!(codec.decode(stored, stream, true)?, Decoded::Written(len) if len == stream.len()) {
            bail!(Corrupt, "a blosc block of a chunk decodes to less than its size");
        }
        at += 4 + stored_len;
    }
    Ok(())
}

impl Codec for Blosc {
    fn encode(&self, decoded: &[u8], out: &mut Vec<u8>) -> Result<()> {
        self.encode_frame(&self.header(decoded.len()), &*self.compressor.codec(self.level), decoded, out)
    }

    fn decode(&self, encoded: &[u8], room: &mut [u8], _: bool) -> Result<Decoded> {
        let (header, frame) = Header::read(encoded)?;
        let decoded = room_for(header.len, room)?;
        if header.flags & COPIED != 0 || header.len == 0 {
            return match frame.len() - HEADER_LEN >= header.len {
                true => Ok(Decoded::Within(HEADER_LEN..HEADER_LEN + header.len)),
                false => Err(cut_short()),
            };
        }
        let Some(compressor) = Compressor::ALL.get(usize::from(header.flags >> 5)) else {
            bail!(Unsupported, "a chunk has the unknown blosc compressor {}", header.flags >> 5);
        };
        let compressor = compressor.codec(1);
        let mut shuffled = Scratch::new(header.block_len.min(header.len))?;
        for (number, block) in decoded.chunks_mut(header.block_len).enumerate() {
            let (at, stream_len) = (number_at(frame, HEADER_LEN + 4 * number)?, header.stream_len(block.len()));
            match header.shuffling().codec(header.item, block.len()) {
                None => decode_streams(&*compressor, frame, at, stream_len, block)?,
                Some(shuffle) => {
                    let shuffled = &mut shuffled[..block.len()];
                    decode_streams(&*compressor, frame, at, stream_len, shuffled)?;
                    shuffle.decode(shuffled, block, false)?;
                }
            }
        }
        Ok(Decoded::Written(header.len))
    }
}
