//! Zstandard frames, with one context of each kind a thread.

pub(crate) use imp::{compress_frame, compress_sequences, decompress, decompress_up_to};

/// The lowest level that a user can ask for.
pub(super) const MIN_LEVEL: i32 = -100_000;
/// A level that skips the search for matches but still Huffman-codes the bytes. The result is an ordinary frame.
pub(super) const HUFFMAN_ONLY: i32 = MIN_LEVEL - 1;

/// Literal bytes, and then a match. It is laid out as zstd's own.
#[repr(C)]
pub(crate) struct Sequence {
    offset: u32,
    literal_len: u32,
    match_len: u32,
    repeat: u32,
}

impl Sequence {
    pub(super) fn new(literal_len: u32, offset: u32, match_len: u32) -> Self {
        Self { offset, literal_len, match_len, repeat: 0 }
    }
}

/// Appends one frame, without a checksum.
pub(crate) fn compress(raw: &[u8], level: i32, out: &mut Vec<u8>) -> crate::error::Result<()> {
    compress_frame(raw, level, false, out)
}

#[cfg(feature = "zstd")]
mod imp {
    use std::{cell::Cell, io::Cursor};

    use zstd_safe::{CCtx, CParameter, DCtx, ParamSwitch, get_error_name};

    pub(crate) use crate::codec::chunk::sequences::compress_sequences;
    use crate::{
        codec::chunk::literals,
        error::{Error, Result, bail, err},
    };

    /// A larger context, as the highest levels need, is freed after use.
    const KEEP_BYTES: usize = 32 << 20;

    thread_local! {
        static COMPRESSOR: Cell<Option<CCtx<'static>>> = const { Cell::new(None) };
        static DECOMPRESSOR: Cell<Option<DCtx<'static>>> = const { Cell::new(None) };
    }

    /// Appends one frame.
    pub(crate) fn compress_frame(raw: &[u8], level: i32, checksum: bool, out: &mut Vec<u8>) -> Result<()> {
        let mut context = COMPRESSOR.take().or_else(CCtx::try_create).ok_or_else(out_of_memory)?;
        // Negative levels leave literals as they are unless told otherwise.
        let literals = if level == super::HUFFMAN_ONLY { ParamSwitch::Enable } else { ParamSwitch::Auto };
        out.reserve(zstd_safe::compress_bound(raw.len()));
        let end = out.len() as u64;
        let mut tail = Cursor::new(out);
        tail.set_position(end);
        context
            .set_parameter(CParameter::CompressionLevel(level))
            .and_then(|_| context.set_parameter(CParameter::LiteralCompressionMode(literals)))
            .and_then(|_| context.set_parameter(CParameter::ChecksumFlag(checksum)))
            .and_then(|_| context.compress2(&mut tail, raw))
            .map_err(|code| err!(LimitExceeded, "zstd cannot compress a chunk: {}", get_error_name(code)))?;
        COMPRESSOR.set((context.sizeof() <= KEEP_BYTES).then_some(context));
        Ok(())
    }

    /// Decodes one frame. `raw` serves as the window, so the frame cannot ask for memory.
    pub(crate) fn decompress(frame: &[u8], raw: &mut [u8]) -> Result<()> {
        if literals::decode(frame, raw) {
            return Ok(());
        }
        if zstd_safe::find_frame_compressed_size(frame).map_err(bad)? != frame.len() {
            bail!(Corrupt, "a chunk has bytes after the end of a zstd frame");
        }
        let size = decompress_up_to(frame, raw)?;
        if size != raw.len() {
            bail!(Corrupt, "zstd data in a chunk holds {size} bytes, not {}", raw.len());
        }
        Ok(())
    }

    /// Decodes any number of frames that may not fill `room`, and returns their size.
    pub(crate) fn decompress_up_to(frames: &[u8], room: &mut [u8]) -> Result<usize> {
        let mut context = DECOMPRESSOR.take().or_else(DCtx::try_create).ok_or_else(out_of_memory)?;
        let size = context.decompress(room, frames).map_err(bad)?;
        DECOMPRESSOR.set(Some(context));
        Ok(size)
    }

    fn bad(code: usize) -> Error {
        err!(Corrupt, "bad zstd data in a chunk: {}", get_error_name(code))
    }

    fn out_of_memory() -> Error {
        err!(LimitExceeded, "no memory for a zstd context")
    }
}

#[cfg(not(feature = "zstd"))]
mod imp {
    use crate::{codec::chunk::missing_feature, error::Result};

    pub(crate) fn compress_frame(_: &[u8], _: i32, _: bool, _: &mut Vec<u8>) -> Result<()> {
        Err(missing_feature("zstd"))
    }

    pub(crate) fn compress_sequences(_: &[u8], _: &[super::Sequence], _: &mut Vec<u8>) -> Result<()> {
        Err(missing_feature("zstd"))
    }

    pub(crate) fn decompress_up_to(_: &[u8], _: &mut [u8]) -> Result<usize> {
        Err(missing_feature("zstd"))
    }

    pub(crate) fn decompress(_: &[u8], _: &mut [u8]) -> Result<()> {
        Err(missing_feature("zstd"))
    }
}
