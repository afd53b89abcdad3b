//! The codecs that a user can ask for.

use std::{fmt, str::FromStr};

use crate::error::{Error, Result, bail};

/// How to compress. A codec that takes a level uses a default that suits it when given `None`.
///
/// ```
/// use tensorcask::Compression;
///
/// assert_eq!("deflate:9".parse::<Compression>()?, Compression::Deflate(Some(9)));
/// # Ok::<(), tensorcask::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Compression {
    /// Tensors are stored as they are.
    #[default]
    None,
    /// What the format does best at speed.
    Auto,
    /// The smallest that the format can do, however slow.
    Max,
    /// Deflate, with a level from 0 to 9.
    Deflate(Option<i32>),
    /// Deflate in a gzip frame, with a level from 0 to 9.
    Gzip(Option<i32>),
    /// Deflate in a zlib frame, with a level from 0 to 9.
    Zlib(Option<i32>),
    /// Zstandard, with a level of up to 22.
    Zstd(Option<i32>),
    /// LZ4.
    Lz4,
}

impl Compression {
    pub(crate) fn check_level(self) -> Result<Self> {
        match self {
            Self::Deflate(Some(level)) | Self::Gzip(Some(level)) | Self::Zlib(Some(level))
                if !(0..=9).contains(&level) =>
            {
                bail!(InvalidArgument, "the level of {self} must be from 0 to 9")
            }
            Self::Zstd(Some(level)) if level > 22 => bail!(InvalidArgument, "the level of {self} must be at most 22"),
            _ => Ok(self),
        }
    }

    /// For a format that knows only deflate: `None` to store, or else the level for our encoder.
    pub(crate) fn as_deflate(self, format: &str) -> Result<Option<Option<u32>>> {
        Ok(match self {
            Self::None => None,
            Self::Auto => Some(None),
            Self::Max => Some(Some(9)),
            Self::Deflate(level) | Self::Gzip(level) | Self::Zlib(level) => Some(level.map(i32::unsigned_abs)),
            Self::Zstd(_) | Self::Lz4 => bail!(Unsupported, "{format} cannot be compressed with {self}; use deflate"),
        })
    }
}

/// Takes a codec's name, perhaps with a level: `auto`, `zstd`, `zstd:19`.
impl FromStr for Compression {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let lower = text.to_ascii_lowercase();
        let (name, level) = lower.split_once(':').map_or((&*lower, None), |(name, level)| (name, Some(level)));
        let parsed = match (name, level.map(str::parse).transpose()) {
            ("none", Ok(None)) => Self::None,
            ("auto", Ok(None)) => Self::Auto,
            ("max", Ok(None)) => Self::Max,
            ("lz4", Ok(None)) => Self::Lz4,
            ("deflate", Ok(level)) => Self::Deflate(level),
            ("gzip", Ok(level)) => Self::Gzip(level),
            ("zlib", Ok(level)) => Self::Zlib(level),
            ("zstd", Ok(level)) => Self::Zstd(level),
            _ => bail!(
                InvalidArgument,
                "unknown compression {text:?}; there are none, auto, max and lz4, and deflate, gzip, zlib and zstd, \
                 which can take a level, as in deflate:9"
            ),
        };
        parsed.check_level()
    }
}

impl fmt::Display for Compression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, level) = match *self {
            Self::None => ("none", None),
            Self::Auto => ("auto", None),
            Self::Max => ("max", None),
            Self::Lz4 => ("lz4", None),
            Self::Deflate(level) => ("deflate", level),
            Self::Gzip(level) => ("gzip", level),
            Self::Zlib(level) => ("zlib", level),
            Self::Zstd(level) => ("zstd", level),
        };
        f.write_str(name)?;
        level.map_or(Ok(()), |level| write!(f, ":{level}"))
    }
}
