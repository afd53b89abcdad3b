//! Compression around a whole file: gzip, bzip2, xz and zstd.

use std::io::{self, BufRead, BufReader, Read, Write};

use flate2::bufread::GzDecoder;

use super::{Compression, deflate::compress_chunk};
use crate::error::{Error, ErrorKind, Result, bail, err};

/// Deflate, no name, no time, unknown system.
pub(crate) const GZIP_HEADER: [u8; 10] = [0x1F, 0x8B, 8, 0, 0, 0, 0, 0, 0, 255];
const READ_AHEAD: usize = 128 << 10;
const DEFLATE_PIECE: usize = 256 << 10;
/// `xz -9` needs 65 MiB. A header may ask for 4 GiB.
#[cfg(feature = "xz")]
const XZ_MEMORY_KIB: u32 = 300 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wrapper {
    Gzip,
    Bzip2,
    Xz,
    Zstd,
}

impl Wrapper {
    /// The bytes that [`of`](Self::of) needs.
    pub(crate) const MAGIC_LEN: usize = 10;

    /// The wrapper of a file that starts with `head`.
    pub(crate) fn of(head: &[u8]) -> Option<Self> {
        match head {
            [0x1F, 0x8B, ..] => Some(Self::Gzip),
            // A block follows, or the end of an empty stream.
            [b'B', b'Z', b'h', b'1'..=b'9', rest @ ..] => {
                [b"1AY&SY", b"\x17rE8P\x90"].iter().any(|sign| rest.starts_with(*sign)).then_some(Self::Bzip2)
            }
            [0xFD, b'7', b'z', b'X', b'Z', 0, ..] => Some(Self::Xz),
            // pzstd starts with a skippable frame.
            [0x28, 0xB5, 0x2F, 0xFD, ..] | [0x50, 0x2A, 0x4D, 0x18, ..] => Some(Self::Zstd),
            _ => None,
        }
    }

    /// Whether the first stream of a file that starts with `head` has a checksum. Only gzip and bzip2 must.
    pub(crate) fn has_checksum(self, head: &[u8]) -> bool {
        let (at, flags) = match self {
            Self::Gzip | Self::Bzip2 => return true,
            Self::Xz => (7, 0x0F),
            // pzstd's skippable frame takes 12 bytes.
            Self::Zstd => (if head.starts_with(&[0x50]) { 16 } else { 4 }, 0x04),
        };
        head.get(at).is_some_and(|byte| byte & flags != 0)
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Bzip2 => "bzip2",
            Self::Xz => "xz",
            Self::Zstd => "zstd",
        }
    }

    /// What is inside, with joined streams read as one. Checksums are checked at the end of each.
    pub(crate) fn unwrap<'a>(self, stored: impl Read + Send + 'a) -> Result<impl Read + Send + 'a> {
        let stored = BufReader::with_capacity(READ_AHEAD, Marked(stored));
        let decoder: Box<dyn Read + Send + 'a> = match self {
            Self::Gzip => Box::new(GzipMembers(Some(GzDecoder::new(stored)))),
            #[cfg(feature = "bzip2")]
            Self::Bzip2 => Box::new(bzip2::bufread::MultiBzDecoder::new(stored)),
            #[cfg(feature = "xz")]
            Self::Xz => Box::new(lzma_rust2::XzReader::new_mem_limit(stored, true, XZ_MEMORY_KIB)),
            #[cfg(feature = "zstd")]
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(stored)?),
            #[allow(unreachable_patterns)]
            _ => bail!(Unsupported, "it is compressed with {0}, which needs the cargo feature {0:?}", self.name()),
        };
        Ok(Unwrapped { decoder, name: self.name() })
    }
}

/// The `len` bytes of a zip member that is compressed with LZMA. Its version and the coder's properties come first.
#[cfg(feature = "xz")]
pub(crate) fn lzma_member(stored: impl Read + Send + 'static, len: u64) -> Result<Box<dyn Read + Send>> {
    let (mut stored, mut head) = (BufReader::with_capacity(READ_AHEAD, Marked(stored)), [0; 9]);
    stored.read_exact(&mut head)?;
    let [_, _, 5, 0, properties, dictionary @ ..] = head else {
        bail!(Corrupt, "the LZMA stream does not start with its properties");
    };
    // No match reaches further back than the member is long.
    let dictionary = u32::from_le_bytes(dictionary).min(len.try_into().unwrap_or(u32::MAX));
    if dictionary >> 10 > XZ_MEMORY_KIB {
        bail!(
            LimitExceeded,
            "the LZMA stream needs a dictionary of {dictionary} bytes; compress it with a smaller one"
        );
    }
    let decoder = lzma_rust2::LzmaReader::new_with_props(stored, len, properties, dictionary, None);
    let decoder = Box::new(decoder.map_err(|error| decoding_error(error, "LZMA"))?);
    Ok(Box::new(Unwrapped { decoder, name: "LZMA" }))
}

#[cfg(not(feature = "xz"))]
pub(crate) fn lzma_member(_: impl Read, _: u64) -> Result<Box<dyn Read + Send>> {
    bail!(Unsupported, "it is compressed with LZMA, which needs the cargo feature \"xz\"")
}

/// As flate2's `MultiGzDecoder`, but it passes zeros after a member, as gzip does. bsdtar pads its output with them.
struct GzipMembers<R>(Option<GzDecoder<R>>);

impl<R: BufRead> Read for GzipMembers<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = &mut self.0 {
            let len = member.read(buffer)?;
            if len > 0 || buffer.is_empty() {
                return Ok(len);
            }
            let rest = member.get_mut().fill_buf()?;
            match (rest.len(), rest.iter().take_while(|&&byte| byte == 0).count()) {
                (0, _) => self.0 = None,
                (_, 0) => self.0 = self.0.take().map(|member| GzDecoder::new(member.into_inner())),
                (_, zeros) => member.get_mut().consume(zeros),
            }
        }
        Ok(0)
    }
}

/// Makes the source's errors ours, so that they can be told from the decoder's.
struct Marked<R>(R);

impl<R: Read> Read for Marked<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.0.read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                read => return read.map_err(|error| Error::from(error).into()),
            }
        }
    }
}

struct Unwrapped<'a> {
    decoder: Box<dyn Read + Send + 'a>,
    name: &'static str,
}

impl Read for Unwrapped<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.decoder.read(buffer).map_err(|error| decoding_error(error, self.name))
    }
}

fn decoding_error(error: io::Error, name: &str) -> io::Error {
    let text = error.to_string();
    let is_checksum = ["checksum", "crc"].iter().any(|sign| text.to_ascii_lowercase().contains(sign));
    let kind = match error.kind() {
        _ if error.get_ref().is_some_and(|inner| inner.is::<Error>()) => return error,
        io::ErrorKind::UnexpectedEof => return err!(Truncated, "truncated: the {name} stream ends early").into(),
        io::ErrorKind::OutOfMemory => ErrorKind::LimitExceeded,
        _ if is_checksum => ErrorKind::Checksum,
        _ => ErrorKind::Corrupt,
    };
    Error::new(kind, format!("the {name} stream cannot be decoded: {text}")).into()
}

/// Compresses what passes through it as one stream, since Python's tarfile reads only the first of several.
pub(crate) enum Wrapping<W: Write> {
    None(W),
    Gzip {
        sink: W,
        level: Option<u32>,
        piece: Vec<u8>,
        crc: crc32fast::Hasher,
        len: u32,
    },
    #[cfg(feature = "zstd")]
    Zstd(zstd::Encoder<'static, W>),
}

impl<W: Write> Wrapping<W> {
    pub(crate) fn new(mut sink: W, compression: Compression) -> Result<Self> {
        #[cfg(feature = "zstd")]
        if let Compression::Zstd(level) = compression {
            let mut encoder = zstd::Encoder::new(sink, level.unwrap_or(0))?;
            encoder.include_checksum(true)?;
            return Ok(Self::Zstd(encoder));
        }
        let Some(level) = compression.as_deflate("a whole file")? else { return Ok(Self::None(sink)) };
        sink.write_all(&GZIP_HEADER)?;
        Ok(Self::Gzip { sink, level, piece: Vec::new(), crc: crc32fast::Hasher::new(), len: 0 })
    }

    /// Ends the stream.
    pub(crate) fn finish(self) -> Result<W> {
        match self {
            Self::None(sink) => Ok(sink),
            Self::Gzip { mut sink, level, piece, crc, len } => {
                let mut end = deflated(&piece, level, true);
                end.extend([crc.finalize(), len].map(u32::to_le_bytes).as_flattened());
                sink.write_all(&end)?;
                Ok(sink)
            }
            #[cfg(feature = "zstd")]
            Self::Zstd(encoder) => Ok(encoder.finish()?),
        }
    }
}

fn deflated(piece: &[u8], level: Option<u32>, is_last: bool) -> Vec<u8> {
    let mut bytes = Vec::new();
    compress_chunk(piece, level, is_last, &mut bytes);
    bytes
}

impl<W: Write> Write for Wrapping<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::None(sink) => sink.write(bytes),
            Self::Gzip { sink, level, piece, crc, len } => {
                if piece.len() == DEFLATE_PIECE {
                    sink.write_all(&deflated(piece, *level, false))?;
                    piece.clear();
                }
                let taken = &bytes[..bytes.len().min(DEFLATE_PIECE - piece.len())];
                piece.extend_from_slice(taken);
                crc.update(taken);
                *len = len.wrapping_add(taken.len() as u32);
                Ok(taken.len())
            }
            #[cfg(feature = "zstd")]
            Self::Zstd(encoder) => encoder.write(bytes),
        }
    }

    /// Does nothing: where a stream is flushed would show in its bytes.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
