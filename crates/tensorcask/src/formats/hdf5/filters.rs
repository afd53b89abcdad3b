//! The filters that the chunks of a dataset went through, as steps of the codec pipeline.

use std::io::Read;

use super::{datatype::Datatype, file::Reader};
use crate::{
    buffer::Scratch,
    codec::{
        Compression, Wrapper,
        deflate::{
            self,
            frame::{self, Frame},
        },
        pipeline::{
            Codec, Decoded, Pipeline,
            blosc::Blosc,
            lzf::Lzf,
            room_for,
            steps::{BitShuffle, Checksum, Deflate, Lz4Block, Shuffle, Zstd},
        },
    },
    error::{Error, Result, bail, err},
};

pub(super) const DEFLATE: u16 = 1;
pub(super) const SHUFFLE: u16 = 2;
pub(super) const FLETCHER32: u16 = 3;
const BZIP2: u16 = 307;
const LZF: u16 = 32000;
const BLOSC: u16 = 32001;
pub(super) const LZ4: u16 = 32004;
const BITSHUFFLE: u16 = 32008;
pub(super) const ZSTD: u16 = 32015;
/// Filters that are not read, and that files do not always name.
const NAMES: [(u16, &str); 3] = [(4, "szip"), (5, "nbit"), (6, "scaleoffset")];
/// A chunk says in 32 bits which filters it has skipped.
const MAX_FILTERS: u8 = 32;

#[derive(Clone)]
pub(super) struct Filter {
    pub(super) id: u16,
    pub(super) name: String,
    pub(super) values: Vec<u32>,
}

pub(super) fn parse(reader: &Reader, message: &[u8]) -> Result<Vec<Filter>> {
    let mut fields = reader.fields(message, "a list of filters");
    let (version, count) = (fields.version(1..=2)?, fields.u8()?);
    if count > MAX_FILTERS {
        bail!(Corrupt, "it has {count} filters");
    }
    fields.skip(if version == 1 { 6 } else { 0 })?;
    let mut filters = Vec::new();
    for _ in 0..count {
        let id = fields.u16()?;
        let name_len = if version == 1 || id >= 256 { fields.size(2)? } else { 0 };
        let (_, count) = (fields.u16()?, fields.size(2)?);
        let name = String::from_utf8_lossy(fields.take(name_len)?);
        // Some names go on with an advertisement.
        let name = name.split(['\0', ';', ':']).next().unwrap_or_default().to_owned();
        let values = (0..count).map(|_| fields.u32()).collect::<Result<_>>()?;
        fields.skip(if version == 1 { count % 2 * 4 } else { 0 })?;
        filters.push(Filter { id, name, values });
    }
    Ok(filters)
}

impl Filter {
    pub(super) fn has_checksum(&self) -> bool {
        matches!(self.id, DEFLATE | FLETCHER32 | BZIP2)
    }

    /// What we would write in its place, if it compresses.
    pub(super) fn compression(&self) -> Option<Compression> {
        match self.id {
            SHUFFLE | FLETCHER32 => None,
            ZSTD => Some(Compression::Zstd(None)),
            LZ4 => Some(Compression::Lz4),
            _ => Some(Compression::Deflate(None)),
        }
    }

    fn value(&self, number: usize) -> usize {
        self.values.get(number).map_or(0, |&value| value as usize)
    }

    /// Adds the step that decodes it.
    pub(super) fn add_to(&self, pipeline: Pipeline) -> Result<Pipeline> {
        Ok(match self.id {
            DEFLATE => pipeline.then(Deflate { frame: Frame::Zlib, level: None }),
            // On elements of variable length it lacks their size, and every chunk has skipped it.
            SHUFFLE => pipeline.then(Shuffle { item: self.value(0) }),
            FLETCHER32 => pipeline.then(Checksum::FLETCHER32),
            BZIP2 => pipeline.then(Bzip2),
            LZF => pipeline.then(Lzf::Plain),
            BLOSC => pipeline.then(Blosc::default()),
            LZ4 => pipeline.then(Lz4Blocks),
            ZSTD => pipeline.then(Zstd { level: 0 }),
            BITSHUFFLE if self.value(2) > 0 => {
                let compressor: Option<Box<dyn Codec>> = match self.value(4) {
                    0 => None,
                    2 => Some(Box::new(Lz4Block)),
                    3 => Some(Box::new(Zstd { level: 0 })),
                    other => bail!(Unsupported, "its bitshuffle filter has the unknown compressor {other}"),
                };
                pipeline.then(BitShuffledBlocks { item: self.value(2), block_items: self.value(3), compressor })
            }
            BITSHUFFLE => bail!(Corrupt, "its bitshuffle filter lacks the size of an element"),
            id => {
                let name = NAMES.iter().find(|(known, _)| *known == id).map_or(&*self.name, |(_, name)| name);
                let name = if name.is_empty() { String::new() } else { format!(" ({name:?})") };
                bail!(Unsupported, "it needs the filter {id}{name}, which is not read; h5repack can take that off");
            }
        })
    }
}

fn only_read() -> Error {
    err!(Unsupported, "this filter is only read")
}

fn cut_short() -> Error {
    err!(Corrupt, "the blocks of a chunk are cut short")
}

fn big_endian(bytes: &mut &[u8], len: usize) -> Result<usize> {
    let number = bytes.split_off(..len).ok_or_else(cut_short)?.iter().fold(0, |all, &byte| all << 8 | u64::from(byte));
    Ok(usize::try_from(number).unwrap_or(usize::MAX))
}

/// The next block, which follows its length.
fn next_block<'a>(bytes: &mut &'a [u8]) -> Result<&'a [u8]> {
    let len = big_endian(bytes, 4)?;
    bytes.split_off(..len).ok_or_else(cut_short)
}

fn fill_block(codec: &dyn Codec, stored: &[u8], block: &mut [u8]) -> Result<()> {
    match codec.decode(stored, block, true)? {
        Decoded::Written(len) if len == block.len() => Ok(()),
        _ => Err(cut_short()),
    }
}

/// Deflate after a shuffle of elements of `item` bytes, at the effort that suits each plane.
pub(super) struct DeflatedPlanes {
    pub(super) item: usize,
}

impl Codec for DeflatedPlanes {
    fn encode(&self, decoded: &[u8], out: &mut Vec<u8>) -> Result<()> {
        out.extend_from_slice(Frame::Zlib.header());
        deflate::compress_planes(decoded, self.item, out);
        out.extend(frame::Checksum::of(Frame::Zlib, decoded).trailer());
        Ok(())
    }

    fn decode(&self, encoded: &[u8], room: &mut [u8], verify: bool) -> Result<Decoded> {
        Deflate { frame: Frame::Zlib, level: None }.decode(encoded, room, verify)
    }
}

/// The size of the chunk and that of a block, and then the blocks. One of full length is not compressed.
pub(super) struct Lz4Blocks;

impl Codec for Lz4Blocks {
    fn encode(&self, decoded: &[u8], out: &mut Vec<u8>) -> Result<()> {
        const BLOCK_LEN: usize = 1 << 30;
        out.extend((decoded.len() as u64).to_be_bytes());
        out.extend((decoded.len().min(BLOCK_LEN) as u32).to_be_bytes());
        for block in decoded.chunks(BLOCK_LEN) {
            out.extend([0; 4]);
            let start = out.len();
            Lz4Block.encode(block, out)?;
            if out.len() - start >= block.len() {
                out.truncate(start);
                out.extend_from_slice(block);
            }
            let len = (out.len() - start) as u32;
            out[start - 4..start].copy_from_slice(&len.to_be_bytes());
        }
        Ok(())
    }

    fn decode(&self, mut encoded: &[u8], room: &mut [u8], _: bool) -> Result<Decoded> {
        let (len, block_len) = (big_endian(&mut encoded, 8)?, big_endian(&mut encoded, 4)?);
        for block in room_for(len, room)?.chunks_mut(block_len.max(1)) {
            match next_block(&mut encoded)? {
                stored if stored.len() == block.len() => block.copy_from_slice(stored),
                stored => fill_block(&Lz4Block, stored, block)?,
            }
        }
        Ok(Decoded::Written(len))
    }
}

/// Blocks whose bits are shuffled. If they are compressed, they are framed as [`Lz4Blocks`] are.
/// What follows the last eight whole elements is stored as it is.
struct BitShuffledBlocks {
    item: usize,
    /// 0 for the default.
    block_items: usize,
    compressor: Option<Box<dyn Codec>>,
}

impl Codec for BitShuffledBlocks {
    fn encode(&self, _: &[u8], _: &mut Vec<u8>) -> Result<()> {
        Err(only_read())
    }

    fn decode(&self, mut encoded: &[u8], room: &mut [u8], _: bool) -> Result<Decoded> {
        let (len, block_items) = match self.compressor {
            Some(_) => (big_endian(&mut encoded, 8)?, big_endian(&mut encoded, 4)? / self.item),
            None => (encoded.len(), self.block_items),
        };
        let block_items = if block_items == 0 { (8192 / self.item / 8 * 8).max(128) } else { block_items };
        let (blocks, rest) = room_for(len, room)?.split_at_mut(len / self.item / 8 * 8 * self.item);
        let shuffle = BitShuffle { item: self.item };
        for block in blocks.chunks_mut(block_items.saturating_mul(self.item)) {
            match &self.compressor {
                Some(compressor) => {
                    let mut shuffled = Scratch::new(block.len())?;
                    fill_block(&**compressor, next_block(&mut encoded)?, &mut shuffled)?;
                    fill_block(&shuffle, &shuffled, block)?;
                }
                None => fill_block(&shuffle, encoded.split_off(..block.len()).ok_or_else(cut_short)?, block)?,
            }
        }
        rest.copy_from_slice(encoded.get(..rest.len()).ok_or_else(cut_short)?);
        Ok(Decoded::Written(len))
    }
}

struct Bzip2;

impl Codec for Bzip2 {
    fn encode(&self, _: &[u8], _: &mut Vec<u8>) -> Result<()> {
        Err(only_read())
    }

    fn decode(&self, encoded: &[u8], room: &mut [u8], _: bool) -> Result<Decoded> {
        let mut decoded = Vec::new();
        let read = Wrapper::Bzip2.unwrap(encoded)?.take(room.len() as u64 + 1).read_to_end(&mut decoded);
        read.map_err(|error| err!(Corrupt, "bad bzip2 data in a chunk: {error}"))?;
        room_for(decoded.len(), room)?.copy_from_slice(&decoded);
        Ok(Decoded::Written(decoded.len()))
    }
}

/// The step from the elements of a dtype to those of the datatype.
pub(super) struct Fixed(pub(super) Datatype);

impl Codec for Fixed {
    fn encoded_len(&self, len: usize) -> Option<usize> {
        Some(len)
    }

    fn encode(&self, _: &[u8], _: &mut Vec<u8>) -> Result<()> {
        Err(only_read())
    }

    fn decode(&self, encoded: &[u8], room: &mut [u8], _: bool) -> Result<Decoded> {
        let decoded = room_for(encoded.len(), room)?;
        decoded.copy_from_slice(encoded);
        self.0.fix(&mut decoded[..encoded.len() / self.0.size * self.0.size]);
        Ok(Decoded::Written(encoded.len()))
    }
}
