//! What stands around the deflate stream of a chunk: gzip's or zlib's header and checksum, or nothing.

use std::ops::Range;

use zlib_rs::adler32::{adler32, adler32_combine};

use crate::{
    codec::{Compression, GZIP_HEADER, sums_agree},
    error::{Result, bail, err},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Frame {
    Deflate,
    Gzip,
    Zlib,
}

/// A window of 32 KiB, and the default level.
const ZLIB_HEADER: [u8; 2] = [0x78, 0x9C];

impl Frame {
    /// The frame and the level for a user's choice; `None` to store.
    pub(crate) fn of(compression: Compression, format: &str) -> Result<Option<(Self, Option<u32>)>> {
        let frame = match compression {
            Compression::Deflate(_) => Self::Deflate,
            Compression::Zlib(_) => Self::Zlib,
            _ => Self::Gzip,
        };
        Ok(compression.check_level()?.as_deflate(format)?.map(|level| (frame, level)))
    }

    pub(crate) fn compression(self) -> Compression {
        match self {
            Self::Deflate => Compression::Deflate(None),
            Self::Gzip => Compression::Gzip(None),
            Self::Zlib => Compression::Zlib(None),
        }
    }

    pub(crate) fn header(self) -> &'static [u8] {
        match self {
            Self::Deflate => &[],
            Self::Gzip => &GZIP_HEADER,
            Self::Zlib => &ZLIB_HEADER,
        }
    }

    /// Where the deflate stream lies in a chunk of `len` bytes that starts with `head`. The trailer follows it.
    pub(crate) fn stream_in(self, head: &[u8], len: u64) -> Result<Range<u64>> {
        let (start, trailer) = match (self, head) {
            (Self::Deflate, _) => (Some(0), 0),
            (Self::Gzip, _) => (gzip_header_len(head), 8),
            (Self::Zlib, &[method, flags, ..]) => {
                let is_sound = method & 0x8F == 8 && flags & 0x20 == 0 && u16::from_be_bytes([method, flags]) % 31 == 0;
                (is_sound.then_some(2), 4)
            }
            (Self::Zlib, _) => (None, 4),
        };
        let start = start.map(|start| start as u64).filter(|start| start + trailer <= len);
        Ok(start.ok_or_else(|| err!(Corrupt, "a chunk is no {} stream", self.compression()))?..len - trailer)
    }
}

/// RFC 1952, section 2.3.
fn gzip_header_len(head: &[u8]) -> Option<usize> {
    let &[0x1F, 0x8B, 8, flags @ ..0x20, ..] = head else { return None };
    let [has_crc, has_extra, has_name, has_comment] = [2, 4, 8, 16].map(|flag| flags & flag != 0);
    let mut len = GZIP_HEADER.len();
    if has_extra {
        len += 2 + usize::from(u16::from_le_bytes(*head.get(len..)?.first_chunk()?));
    }
    for _ in 0..u8::from(has_name) + u8::from(has_comment) {
        len += head.get(len..)?.iter().position(|&byte| byte == 0)? + 1;
    }
    Some(if has_crc { len + 2 } else { len })
}

/// The checksum that a frame has, over the bytes so far.
#[derive(Clone, Copy)]
pub(crate) struct Checksum {
    frame: Frame,
    sum: u32,
    len: u64,
}

impl Checksum {
    pub(crate) fn new(frame: Frame) -> Self {
        Self { frame, sum: u32::from(frame == Frame::Zlib), len: 0 }
    }

    pub(crate) fn of(frame: Frame, raw: &[u8]) -> Self {
        Self::new(frame).with(raw)
    }

    pub(crate) fn with(self, raw: &[u8]) -> Self {
        let sum = match self.frame {
            Frame::Deflate => 0,
            Frame::Gzip => {
                let mut crc = crc32fast::Hasher::new_with_initial(self.sum);
                crc.update(raw);
                crc.finalize()
            }
            Frame::Zlib => adler32(self.sum, raw),
        };
        Self { sum, len: self.len + raw.len() as u64, ..self }
    }

    pub(crate) fn followed_by(self, next: Self) -> Self {
        let sum = match self.frame {
            Frame::Deflate => 0,
            Frame::Gzip => {
                let mut crc = crc32fast::Hasher::new_with_initial(self.sum);
                crc.combine(&crc32fast::Hasher::new_with_initial_len(next.sum, next.len));
                crc.finalize()
            }
            Frame::Zlib => adler32_combine(self.sum, next.sum, next.len),
        };
        Self { sum, len: self.len + next.len, ..self }
    }

    pub(crate) fn trailer(self) -> Vec<u8> {
        match self.frame {
            Frame::Deflate => Vec::new(),
            Frame::Gzip => [self.sum.to_le_bytes(), (self.len as u32).to_le_bytes()].concat(),
            Frame::Zlib => self.sum.to_be_bytes().into(),
        }
    }

    pub(crate) fn check(self, trailer: &[u8]) -> Result<()> {
        if !sums_agree(&self.trailer()[..], trailer) {
            bail!(Checksum, "the {} checksum of a chunk does not match; the data is damaged", self.frame.compression());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_gzip_header_may_have_optional_fields() {
        let builder = flate2::GzBuilder::new().extra([1, 0, 3]).filename("name").comment("comment");
        let mut encoder = builder.write(Vec::new(), flate2::Compression::fast());
        encoder.write_all(b"weights").unwrap();
        let chunk = encoder.finish().unwrap();
        let stream = Frame::Gzip.stream_in(&chunk, chunk.len() as u64).unwrap();
        assert_eq!(stream.start, 10 + 5 + 5 + 8);
        Checksum::of(Frame::Gzip, b"weights").check(&chunk[stream.end as usize..]).unwrap();
        assert!((0..36).all(|len| Frame::Gzip.stream_in(&chunk[..len], len as u64).is_err()));
    }
}
