//! Reads a chunk. Every size comes from the destination, none from the chunk.

use super::{
    format::{Codec, Transform},
    lz4, pco, zstd,
};
use crate::{
    buffer::with_scratch,
    codec::deflate,
    error::{Result, bail, err},
    kernels::planes::{self, bits, differences},
};

/// Decodes the chunk `stored`, which must hold exactly `raw.len()` bytes.
pub(crate) fn decode(stored: &[u8], raw: &mut [u8]) -> Result<()> {
    let mut input = Input(stored);
    let codec = Codec::from_id(input.byte()?)?;
    input.body(codec, raw)?;
    if !input.0.is_empty() {
        bail!(Corrupt, "a chunk has {} bytes after its end", input.0.len());
    }
    Ok(())
}

/// The part of a chunk that is still to be read.
struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        self.0.split_off(..count).ok_or_else(|| err!(Corrupt, "a chunk ends too early"))
    }

    fn byte(&mut self) -> Result<u8> {
        Ok(self.take(1)?[0])
    }

    fn sized(&mut self) -> Result<&'a [u8]> {
        let length = u32::from_le_bytes([self.byte()?, self.byte()?, self.byte()?, self.byte()?]);
        self.take(length as usize)
    }

    fn body(&mut self, codec: Codec, raw: &mut [u8]) -> Result<()> {
        match codec {
            Codec::Stored => raw.copy_from_slice(self.take(raw.len())?),
            Codec::Constant => raw.fill(self.byte()?),
            Codec::Zstd => zstd::decompress(self.sized()?, raw)?,
            Codec::Lz4 => lz4::decompress(self.sized()?, raw)?,
            Codec::Deflate => deflate::inflate_chunk(self.sized()?, raw)
                .map_err(|error| err!(Corrupt, "bad deflate data in a chunk: {error}"))?,
            Codec::Bits => self.bits(raw)?,
            Codec::Planes => self.planes(raw)?,
            Codec::Pco => pco::decompress(self.sized()?, raw)?,
        }
        Ok(())
    }

    /// The `room.len()` bytes of a stream within `outer`: decoded into `room`, or where they lie if they are stored.
    fn inner<'b>(&mut self, outer: Codec, room: &'b mut [u8]) -> Result<&'b [u8]>
    where
        'a: 'b,
    {
        match Codec::from_id(self.byte()?)? {
            Codec::Stored => self.take(room.len()),
            codec if codec < outer => self.body(codec, room).map(|()| &*room),
            codec => bail!(Corrupt, "a chunk has codec {} within codec {}", codec as u8, outer as u8),
        }
    }

    fn bits(&mut self, raw: &mut [u8]) -> Result<()> {
        let values = [self.byte()?, self.byte()?];
        with_scratch(raw.len().div_ceil(8), |room| {
            bits::unpack(self.inner(Codec::Bits, room)?, values, raw);
            Ok(())
        })
    }

    fn planes(&mut self, raw: &mut [u8]) -> Result<()> {
        let transform = Transform::from_id(self.byte()?)?;
        let width = usize::from(self.byte()?);
        let suits = match transform {
            Transform::None => width > 0,
            Transform::Rotate => matches!(width, 2 | 4),
            Transform::Differences(_) => differences::supports(width),
        };
        let order = transform.order();
        if !suits || !raw.len().is_multiple_of(width) || raw.len() / width <= order {
            bail!(
                Corrupt,
                "a chunk of {} bytes cannot have {width} planes with transform {}",
                raw.len(),
                transform.id()
            );
        }
        let (head, rest) = raw.split_at_mut(order * width);
        head.copy_from_slice(self.take(head.len())?);
        with_scratch(rest.len(), |room| {
            let planes = room.chunks_exact_mut(rest.len() / width).map(|room| self.inner(Codec::Planes, room));
            let planes = planes.collect::<Result<Vec<_>>>();
            planes.map(|planes| planes::merge(&planes, transform == Transform::Rotate, rest))
        })?;
        if order > 0 {
            differences::sum(raw, width, order);
        }
        Ok(())
    }
}
