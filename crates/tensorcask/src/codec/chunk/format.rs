//! The ids that stand in a chunk, and the writing of its streams.

use crate::error::{Error, Result, err};

/// The first byte of a stream. A stream holds only streams with lower ids, which bounds the nesting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Codec {
    Stored = 0,
    Constant = 1,
    Zstd = 2,
    Lz4 = 3,
    Deflate = 4,
    Bits = 5,
    Planes = 6,
    Pco = 7,
}

impl Codec {
    pub(super) fn from_id(id: u8) -> Result<Self> {
        use Codec::*;
        let all = [Stored, Constant, Zstd, Lz4, Deflate, Bits, Planes, Pco];
        all.get(usize::from(id)).copied().ok_or_else(|| unknown("codec", id))
    }
}

/// What is done to words before they are split into planes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Transform {
    None,
    /// The top 16 bits are rotated left by one, so that an eight-bit exponent fills the top byte.
    Rotate,
    /// Differences of this order, from 1 to [`Self::MAX_ORDER`].
    Differences(u8),
}

impl Transform {
    pub(super) const MAX_ORDER: u8 = 6;

    pub(super) fn from_id(id: u8) -> Result<Self> {
        match id {
            0 => Ok(Self::None),
            1 => Ok(Self::Rotate),
            _ if id - 1 <= Self::MAX_ORDER => Ok(Self::Differences(id - 1)),
            _ => Err(unknown("transform", id)),
        }
    }

    pub(super) fn id(self) -> u8 {
        match self {
            Self::None => 0,
            Self::Rotate => 1,
            Self::Differences(order) => order + 1,
        }
    }

    /// How many words stand whole before the planes.
    pub(super) fn order(self) -> usize {
        if let Self::Differences(order) = self { order.into() } else { 0 }
    }
}

fn unknown(what: &str, id: u8) -> Error {
    err!(Unsupported, "a chunk uses {what} {id}: a newer tensorcask wrote it, so upgrade to read it")
}

/// Appends the smallest of the streams that it is offered for `raw`, or a stored one if none is smaller than that.
pub(super) struct Smallest<'a> {
    raw: &'a [u8],
    out: &'a mut Vec<u8>,
    start: usize,
}

impl<'a> Smallest<'a> {
    pub(super) fn new(raw: &'a [u8], out: &'a mut Vec<u8>) -> Self {
        Self { raw, start: out.len(), out }
    }

    /// The size of the best stream so far.
    pub(super) fn size(&self) -> usize {
        match self.out.len() - self.start {
            0 => self.raw.len() + 1,
            size => size,
        }
    }

    /// Offers the stream whose body `write` appends. An error takes back all that was offered.
    pub(super) fn offer(&mut self, codec: Codec, write: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<()> {
        let (to_beat, end) = (self.size(), self.out.len());
        self.out.push(codec as u8);
        write(self.out).inspect_err(|_| self.out.truncate(self.start))?;
        let size = self.out.len() - end;
        // No length inside a stream of under 4 GiB can have overflowed.
        if size < to_beat && u32::try_from(size).is_ok() {
            self.out.drain(self.start..end);
        } else {
            self.out.truncate(end);
        }
        Ok(())
    }

    /// Offers a stream whose body is a length and then what `write` appends.
    pub(super) fn offer_sized(&mut self, codec: Codec, write: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<()> {
        self.offer(codec, |out| {
            out.extend([0; 4]);
            let start = out.len();
            write(out)?;
            let length = (out.len() - start) as u32;
            out[start - 4..start].copy_from_slice(&length.to_le_bytes());
            Ok(())
        })
    }

    pub(super) fn finish(self) {
        if self.out.len() == self.start {
            self.out.push(Codec::Stored as u8);
            self.out.reserve(self.raw.len());
            // glibc gives longer copies to `rep movsb`, which AMD CPUs run slowly between unaligned addresses.
            self.raw.chunks(2048).for_each(|piece| self.out.extend_from_slice(piece));
        }
    }
}
