//! The compression of pages. Each is decoded into room of the size that its header states, and no more.

use std::io::Read;

use parquet::basic::CompressionCodec;

use crate::{
    codec::{
        Compression,
        deflate::frame::Frame,
        pipeline::{Codec, Decoded, steps},
    },
    error::{Result, bail, err},
};

fn decode(codec: &dyn Codec, stored: &[u8], room: &mut [u8]) -> Result<usize> {
    match codec.decode(stored, room, true)? {
        Decoded::Written(len) => Ok(len),
        Decoded::Within(_) => bail!(Corrupt, "a page is not compressed"),
    }
}

fn read_all(mut decoder: impl Read, room: &mut [u8]) -> Result<usize> {
    let more = decoder.read_exact(room).and_then(|()| decoder.read(&mut [0]));
    Ok(room.len() + more.map_err(|error| err!(Corrupt, "bad data in a page: {error}"))?)
}

/// Blocks that each follow their decoded and their stored size. Returns `None` if `stored` is not so.
fn hadoop_lz4(mut stored: &[u8], mut room: &mut [u8]) -> Option<()> {
    while let Some((sizes, rest)) = stored.split_first_chunk::<8>() {
        let [decoded_len, stored_len] = [0, 1].map(|at| u32::from_be_bytes(sizes.as_chunks().0[at]) as usize);
        let block;
        (block, stored) = rest.split_at_checked(stored_len)?;
        decode(&steps::Lz4Block, block, room.split_off_mut(..decoded_len)?).ok().filter(|&len| len == decoded_len)?;
    }
    (stored.is_empty() && room.is_empty()).then_some(())
}

/// Fills `room`.
pub(super) fn decompress(codec: CompressionCodec, stored: &[u8], room: &mut [u8]) -> Result<()> {
    use CompressionCodec::*;
    let len = match codec {
        _ if room.is_empty() => 0,
        UNCOMPRESSED if stored.len() == room.len() => {
            room.copy_from_slice(stored);
            stored.len()
        }
        UNCOMPRESSED => stored.len(),
        SNAPPY => decode(&steps::Snappy, stored, room)?,
        ZSTD => decode(&steps::Zstd { level: 0 }, stored, room)?,
        // Our own inflate is faster, but a page may have several members.
        GZIP => match decode(&steps::Deflate { frame: Frame::Gzip, level: None }, stored, room) {
            Ok(len) if len == room.len() => len,
            _ => read_all(flate2::bufread::MultiGzDecoder::new(stored), room)?,
        },
        BROTLI => read_all(brotli_decompressor::Decompressor::new(stored, 16 << 10), room)?,
        // Writers have put three things under this id.
        LZ4 if hadoop_lz4(stored, room).is_some() => room.len(),
        LZ4 if stored.starts_with(b"\x04\x22\x4d\x18") => read_all(lz4_flex::frame::FrameDecoder::new(stored), room)?,
        LZ4 | LZ4_RAW => decode(&steps::Lz4Block, stored, room)?,
        LZO => bail!(Unsupported, "LZO compression is not read; write the table again with another codec"),
    };
    if len != room.len() {
        bail!(Corrupt, "a page does not decode to the {} bytes that its header says", room.len());
    }
    Ok(())
}

/// The compressor for a write and its id, if there is to be any.
pub(super) fn compressor(compression: Compression) -> Result<Option<(CompressionCodec, Box<dyn Codec>)>> {
    let zstd = |level| (CompressionCodec::ZSTD, Box::new(steps::Zstd { level }) as Box<dyn Codec>);
    Ok(Some(match compression {
        Compression::None => return Ok(None),
        Compression::Auto => zstd(1),
        Compression::Max => zstd(19),
        Compression::Zstd(level) => zstd(level.unwrap_or(3)),
        Compression::Lz4 => (CompressionCodec::LZ4_RAW, Box::new(steps::Lz4Block)),
        Compression::Gzip(level) => {
            let level = level.map(i32::unsigned_abs);
            (CompressionCodec::GZIP, Box::new(steps::Deflate { frame: Frame::Gzip, level }))
        }
        _ => bail!(Unsupported, "Parquet cannot be compressed with {compression}; use zstd, lz4 or gzip"),
    }))
}

/// What an append to a file with this codec writes.
pub(super) fn nearest(codec: CompressionCodec) -> Compression {
    match codec {
        CompressionCodec::UNCOMPRESSED => Compression::None,
        CompressionCodec::GZIP => Compression::Gzip(None),
        CompressionCodec::LZ4 | CompressionCodec::LZ4_RAW => Compression::Lz4,
        _ => Compression::Auto,
    }
}
