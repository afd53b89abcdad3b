//! Compressed buffers: the raw length, and then one LZ4 frame or some zstd frames.

use std::{
    io::{self, BufReader, Read},
    ops::Range,
    sync::{Arc, Mutex},
};

use arrow_ipc::CompressionType;

use super::message::size;
use crate::{
    codec::{Compression, Wrapper, chunk},
    engine::Piece,
    error::{Result, bail, err},
    lru::{Capacity, Lru},
    parallel::{Job, PerProcess, Workers, lock},
    storage::{Access, Chunks, Pass, Payload, Reader, Region},
};

/// Up to this size a buffer is decoded whole, so that threads can share a column of many batches.
const MAX_CHUNK_LEN: u64 = 4 << 20;
/// The magic; independent blocks of up to 4 MiB; the checksum of those two bytes.
const LZ4_HEAD: [u8; 7] = [0x04, 0x22, 0x4D, 0x18, 0x60, 0x70, 0x73];
const LZ4_BLOCK: usize = 1 << 20;
const LZ4_STORED: u32 = 1 << 31;

#[derive(Clone)]
struct Compressed {
    frames: Region,
    is_lz4: bool,
    len: u64,
}

/// lz4_flex reports some damage as if the disk had failed.
struct Lz4<R: Read>(lz4_flex::frame::FrameDecoder<R>);

impl<R: Read> Read for Lz4<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| match error.downcast::<lz4_flex::frame::Error>() {
            Ok(damage) => err!(Corrupt, "bad lz4 data: {damage}").into(),
            Err(other) => other,
        })
    }
}

impl Compressed {
    fn stream(self) -> Region {
        Region::sequential(self.len, move |job| {
            let frames = self.frames.in_job(job).stream()?;
            if !self.is_lz4 {
                return Ok(Box::new(Wrapper::Zstd.unwrap(frames)?));
            }
            let frames = BufReader::with_capacity(self.frames.len().min(128 << 10) as usize, frames);
            Ok(Box::new(Lz4(lz4_flex::frame::FrameDecoder::new(frames))))
        })
    }
}

impl Chunks for Compressed {
    fn bounds(&self, _: u64) -> Result<Range<u64>> {
        Ok(0..self.len)
    }

    fn decode(&self, _: u64, dst: &mut [u8], pass: Pass<'_>) -> Result<()> {
        self.clone().stream().reader(pass)?.read(0, dst)
    }
}

/// The contents of a buffer of a compressed batch.
pub(super) fn decompressed(stored: Region, codec: CompressionType) -> Result<Region> {
    if stored.len() == 0 {
        return Ok(stored);
    }
    let mut len = [0; 8];
    stored.read_into(0, &mut len)?;
    let frames = stored.part(8, stored.len() - 8)?;
    let len: u64 = match i64::from_le_bytes(len) {
        -1 => return Ok(frames),
        len => size(len, "the length of a buffer")?,
    };
    // The most that one byte can stand for.
    let (is_lz4, ratio) = match codec {
        CompressionType::LZ4_FRAME => (true, 255),
        CompressionType::ZSTD => (false, 1 << 15),
        _ => bail!(Unsupported, "unknown compression {}", codec.0),
    };
    if len / ratio > frames.len() {
        bail!(Corrupt, "{} compressed bytes cannot hold the {len} that they claim", frames.len());
    }
    let compressed = Compressed { frames, is_lz4, len };
    Ok(if (1..=MAX_CHUNK_LEN).contains(&len) { Region::chunked(compressed, len) } else { compressed.stream() })
}

/// The buffers of a column that were decoded last. Without them, each row would decode its buffer anew.
#[derive(Clone, Default)]
pub(super) struct Recent(Arc<PerProcess<Mutex<Slots>>>);

/// Each buffer with the place of its decoded form.
type Slots = Lru<(Region, Slot)>;
type Slot = Arc<Mutex<Option<Region>>>;

struct Shared(Region, Recent);

impl Recent {
    const CAPACITY: Capacity = Capacity::entries(4);

    pub(super) fn share(&self, buffer: Region) -> Region {
        match buffer.access() {
            Access::Random => buffer,
            _ => Region::new(Shared(buffer.clone(), self.clone()), buffer.len()),
        }
    }

    fn slot(&self, buffer: &Region) -> Slot {
        let mut recent = self.0.lock();
        if let Some((_, slot)) = recent.get(|(known, _)| known.identity() == buffer.identity()) {
            return slot.clone();
        }
        let slot = Slot::default();
        recent.insert((buffer.clone(), slot.clone()), 0, Self::CAPACITY);
        slot
    }
}

impl Payload for Shared {
    fn access(&self) -> Access {
        Access::Random
    }

    fn reader(self: Arc<Self>, _: Pass<'_>) -> Result<Arc<dyn Reader>> {
        Ok(self)
    }
}

impl Reader for Shared {
    fn read(&self, offset: u64, dst: &mut [u8]) -> Result<()> {
        // Only threads of this process that need this very buffer wait for it. It may be too large to decode twice.
        let slot = self.1.slot(&self.0);
        let decoded = match &mut *lock(&slot) {
            Some(decoded) => decoded.clone(),
            empty => {
                let pass = Pass { whole: true, verify: true, job: &Workers::default().job(0) };
                empty.insert(self.0.spooled(pass)?).clone()
            }
        };
        decoded.read_into(offset, dst)
    }

    fn finish(&self, _: &Job) -> Result<()> {
        Ok(())
    }
}

/// How buffers are written.
#[derive(Clone, Copy)]
pub(super) enum Codec {
    Lz4,
    Zstd(i32),
}

impl Codec {
    pub(super) fn of(compression: Compression) -> Result<Option<Self>> {
        Ok(Some(match compression {
            Compression::None => return Ok(None),
            Compression::Lz4 => Self::Lz4,
            Compression::Auto => Self::Zstd(1),
            Compression::Max => Self::Zstd(19),
            Compression::Zstd(level) => Self::Zstd(level.unwrap_or(3)),
            _ => bail!(Unsupported, "Arrow cannot be compressed with {compression}; use zstd or lz4"),
        }))
    }

    pub(super) fn kind(self) -> CompressionType {
        if matches!(self, Self::Lz4) { CompressionType::LZ4_FRAME } else { CompressionType::ZSTD }
    }

    /// Compresses a piece of a buffer of `len` bytes, whatever thread has the others. Arrow's C++ reader takes only
    /// one LZ4 frame, so the pieces are its blocks.
    pub(super) fn encode(self, piece: &Piece<'_>, len: u64) -> Result<Vec<u8>> {
        let mut out = Vec::new();
        if len == 0 {
            return Ok(out);
        } else if piece.is_first {
            out.extend(len.to_le_bytes());
            out.extend(LZ4_HEAD.iter().filter(|_| matches!(self, Self::Lz4)));
        }
        if let Self::Zstd(level) = self {
            return chunk::zstd::compress(piece.bytes, level, &mut out).map(|()| out);
        }
        for block in piece.bytes.chunks(LZ4_BLOCK) {
            let start = out.len() + 4;
            out.resize(start, 0);
            chunk::lz4::compress(block, &mut out)?;
            let mut head = (out.len() - start) as u32;
            if head as usize >= block.len() {
                head = block.len() as u32 | LZ4_STORED;
                out.truncate(start);
                out.extend_from_slice(block);
            }
            out[start - 4..start].copy_from_slice(&head.to_le_bytes());
        }
        out.extend([0; 4].iter().filter(|_| piece.is_last));
        Ok(out)
    }
}
