//! The chunks of a .cask file: independent, self-describing and specified in `docs/cask-codecs.md`.

mod auto;
mod decode;
mod estimate;
mod format;
#[cfg(feature = "zstd")]
mod literals;
pub(crate) mod lz4;
mod pco;
#[cfg(feature = "zstd")]
mod sequences;
#[cfg(test)]
mod tests;
pub(crate) mod words;
pub(crate) mod zstd;

pub(crate) use decode::decode;

use self::{auto::Effort, format::Codec};
use super::{Compression, deflate};
use crate::{
    dtype::{DType, DTypeKind},
    error::{Error, Result, bail, err},
};

/// How to compress. A reader need not know which was used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Method {
    /// Byte planes, with a transform and coders chosen from a sample.
    Auto,
    /// The smallest of several slow tries.
    Max,
    /// Plain zstd, by default at level 3.
    Zstd(Option<i32>),
    /// Plain LZ4.
    Lz4,
    /// Plain deflate.
    Deflate(Option<u32>),
}

impl Method {
    /// What a user's choice means here, checked; `None` to store. A chunk has no use for a gzip or zlib frame.
    pub(crate) fn of(compression: Compression) -> Result<Option<Self>> {
        let method = match compression.check_level()? {
            Compression::None => return Ok(None),
            Compression::Auto => Self::Auto,
            Compression::Max => Self::Max,
            Compression::Zstd(level) => Self::Zstd(level),
            Compression::Lz4 => Self::Lz4,
            Compression::Deflate(level) | Compression::Gzip(level) | Compression::Zlib(level) => {
                Self::Deflate(level.map(i32::unsigned_abs))
            }
        };
        method.check().map(|()| Some(method))
    }

    /// Refuses a level that is out of range, or a method that this build lacks.
    fn check(self) -> Result<()> {
        match self {
            Self::Zstd(Some(level)) if !(zstd::MIN_LEVEL..=22).contains(&level) => {
                bail!(InvalidArgument, "zstd levels run from {} to 22, so {level} is none", zstd::MIN_LEVEL)
            }
            Self::Deflate(Some(level @ 10..)) => {
                bail!(InvalidArgument, "deflate levels run from 0 to 9, so {level} is none")
            }
            Self::Max if !cfg!(feature = "pco") => Err(missing_feature("pco")),
            Self::Auto | Self::Max | Self::Zstd(_) if !cfg!(feature = "zstd") => Err(missing_feature("zstd")),
            Self::Lz4 if !cfg!(feature = "lz4") => Err(missing_feature("lz4")),
            _ => Ok(()),
        }
    }
}

/// The raw size of a chunk that suits `method`. Small chunks stay in the L2 cache and make slices cheap; large ones
/// spread the cost of their tables, which counts most for integers, since these can shrink to almost nothing.
/// It is in whole blocks of `dtype`, unless one block is larger.
pub(crate) fn chunk_bytes(method: Method, dtype: &DType) -> usize {
    let bytes = match method {
        Method::Auto
            if matches!(
                dtype.kind(),
                DTypeKind::Int | DTypeKind::UInt | DTypeKind::DateTime | DTypeKind::TimeDelta
            ) =>
        {
            512 << 10
        }
        // A slice decodes about one chunk more than it needs, and weights compress no worse in small ones.
        Method::Auto if dtype.kind() == DTypeKind::Float => 64 << 10,
        Method::Auto | Method::Lz4 | Method::Deflate(_) => 128 << 10,
        Method::Zstd(_) => 256 << 10,
        // A slice that straddles two still fetches under 2 MB.
        Method::Max => 768 << 10,
    };
    let block = dtype.block().1;
    if (1..=bytes).contains(&block) { bytes / block * block } else { bytes }
}

/// Appends one chunk that holds `raw`, little-endian elements of `dtype`. It takes at most `raw.len() + 1` bytes, and
/// they depend on the arguments alone.
pub(crate) fn encode(method: Method, dtype: &DType, raw: &[u8], out: &mut Vec<u8>) -> Result<()> {
    method.check()?;
    let mut smallest = format::Smallest::new(raw, out);
    match method {
        Method::Auto => auto::offer(&mut smallest, dtype, raw, Effort::Fast)?,
        Method::Max => {
            auto::offer(&mut smallest, dtype, raw, Effort::Thorough)?;
            if let Some(number) = pco::Number::of(dtype, raw) {
                smallest.offer_sized(Codec::Pco, |out| pco::compress(number, raw, out))?;
            }
        }
        Method::Zstd(level) => smallest.offer_sized(Codec::Zstd, |out| zstd::compress(raw, level.unwrap_or(3), out))?,
        Method::Lz4 => smallest.offer_sized(Codec::Lz4, |out| lz4::compress(raw, out))?,
        Method::Deflate(level) => smallest.offer_sized(Codec::Deflate, |out| {
            deflate::compress_chunk(raw, level, true, out);
            Ok(())
        })?,
    }
    smallest.finish();
    Ok(())
}

fn missing_feature(feature: &str) -> Error {
    err!(Unsupported, "this compression needs tensorcask's cargo feature `{feature}`, which this build lacks")
}
