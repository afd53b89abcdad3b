//! The steps between the elements of a chunk and its stored bytes, for formats that let a file choose them.
//!
//! A format turns its metadata into a [`Pipeline`] of the [`steps`] here, and of [`Codec`]s of its own.

pub(crate) mod blosc;
pub(crate) mod lzf;
pub(crate) mod steps;
#[cfg(test)]
mod tests;
pub(crate) mod tuned;

use std::{ops::Range, sync::Arc};

use crate::{
    buffer::{Scratch, with_scratch},
    error::{Result, bail},
    kernels::{Axis, copy_strided},
    layout::{Dims, Layout},
};

/// What a compressor may add to data that it cannot shrink: an eighth, and this many bytes.
const MAX_OVERHEAD: usize = 4096;

/// Where a codec has left the decoded bytes.
pub(crate) enum Decoded {
    /// So many, at the start of the room.
    Written(usize),
    /// In this range of the encoded bytes, as after a checksum.
    Within(Range<usize>),
}

/// One step from bytes to bytes, on a whole chunk.
pub(crate) trait Codec: Send + Sync {
    /// The size that `len` bytes have once they are encoded. `None` if it depends on them, as for a compressor.
    fn encoded_len(&self, _len: usize) -> Option<usize> {
        None
    }

    /// Appends the encoded bytes to `out`. They must depend on `decoded` alone.
    fn encode(&self, decoded: &[u8], out: &mut Vec<u8>) -> Result<()>;

    /// Decodes into `room`, and fails if that is too small. It has just the right size, unless a compressor comes
    /// before this step. Checksums are checked if `verify` is set.
    fn decode(&self, encoded: &[u8], room: &mut [u8], verify: bool) -> Result<Decoded>;
}

/// How chunks are encoded: their axes are reordered, and then each codec is applied in turn.
#[derive(Clone, Default)]
pub(crate) struct Pipeline {
    order: Option<Dims<usize>>,
    codecs: Vec<Arc<dyn Codec>>,
}

impl Pipeline {
    /// Stores axis `order[i]` as axis `i`, after any earlier transposition. Column-major order reverses the axes.
    pub(crate) fn transposed(mut self, order: &[usize]) -> Result<Self> {
        let earlier = self.order.take().unwrap_or_else(|| (0..order.len()).collect());
        Layout::row_major(&vec![1; earlier.len()])?.permute(order)?;
        self.order = Some(order.iter().map(|&axis| earlier[axis]).collect());
        Ok(self)
    }

    /// Adds a step at the end, in the order of encoding.
    pub(crate) fn then(mut self, codec: impl Codec + 'static) -> Self {
        self.codecs.push(Arc::new(codec));
        self
    }

    /// The pipeline with only the steps whose numbers `is_applied` accepts. HDF5 skips filters chunk by chunk.
    pub(crate) fn filtered(&self, is_applied: impl Fn(usize) -> bool) -> Self {
        let codecs = self.codecs.iter().enumerate().filter(|(number, _)| is_applied(*number));
        Self { order: self.order.clone(), codecs: codecs.map(|(_, codec)| codec.clone()).collect() }
    }

    /// Whether the stored bytes are the elements themselves, in some order.
    pub(crate) fn is_plain(&self) -> bool {
        self.codecs.is_empty()
    }

    /// Where the elements of a chunk of `shape` lie in the bytes that [`decode`](Self::decode) gives.
    pub(crate) fn layout(&self, shape: &[usize]) -> Result<Layout> {
        let Some(order) = &self.order else { return Layout::row_major(shape) };
        let stored_shape = Layout::row_major(shape)?.permute(order)?;
        let mut inverse = order.clone();
        order.iter().enumerate().for_each(|(position, &axis)| inverse[axis] = position);
        Layout::row_major(stored_shape.shape())?.permute(&inverse)
    }

    /// The most that `len` bytes can take once they are encoded.
    pub(crate) fn max_encoded_len(&self, len: usize) -> usize {
        max_encoded_len(&self.codecs, len)
    }

    /// Appends the stored form of a chunk, given its row-major elements of `item` bytes.
    pub(crate) fn encode(&self, elements: &[u8], item: usize, shape: &[usize], out: &mut Vec<u8>) -> Result<()> {
        let stored = self.layout(shape)?;
        if stored.is_row_major() {
            return encode(&self.codecs, elements, out);
        }
        let given = Layout::row_major(shape)?;
        let axis = |axis: usize| Axis {
            len: shape[axis],
            src: given.strides()[axis] * item as isize,
            dst: stored.strides()[axis] * item as isize,
        };
        let mut reordered = Scratch::new(elements.len())?;
        copy_strided(item, &(0..shape.len()).map(axis).collect::<Dims<_>>(), elements, 0, &mut reordered, 0);
        encode(&self.codecs, &reordered, out)
    }

    /// For a chunk whose bytes are in their stored order already, such as one of variable strings.
    pub(crate) fn encode_bytes(&self, bytes: &[u8], out: &mut Vec<u8>) -> Result<()> {
        encode(&self.codecs, bytes, out)
    }

    /// Decodes a chunk that must fill `out`. The axes stay in their stored order: see [`layout`](Self::layout).
    pub(crate) fn decode(&self, stored: &[u8], out: &mut [u8], verify: bool) -> Result<()> {
        let len = self.decode_up_to(stored, out, verify)?;
        if len != out.len() {
            bail!(Corrupt, "it decodes to {len} bytes, where {} are expected", out.len());
        }
        Ok(())
    }

    /// For a chunk whose size only it knows, such as one of variable strings. Returns that size.
    pub(crate) fn decode_up_to(&self, stored: &[u8], room: &mut [u8], verify: bool) -> Result<usize> {
        decode(&self.codecs, stored, room, verify)
    }
}

fn max_encoded_len(codecs: &[Arc<dyn Codec>], len: usize) -> usize {
    let step = |len: usize, codec: &Arc<dyn Codec>| {
        codec.encoded_len(len).unwrap_or_else(|| len.saturating_add(len / 8 + MAX_OVERHEAD))
    };
    codecs.iter().fold(len, step)
}

fn encode(codecs: &[Arc<dyn Codec>], decoded: &[u8], out: &mut Vec<u8>) -> Result<()> {
    match codecs {
        [] => out.extend_from_slice(decoded),
        [last] => last.encode(decoded, out)?,
        [first, rest @ ..] => {
            let mut encoded = Vec::new();
            first.encode(decoded, &mut encoded)?;
            encode(rest, &encoded, out)?;
        }
    }
    Ok(())
}

fn decode(codecs: &[Arc<dyn Codec>], encoded: &[u8], out: &mut [u8], verify: bool) -> Result<usize> {
    match codecs {
        [] => {
            room_for(encoded.len(), out)?.copy_from_slice(encoded);
            Ok(encoded.len())
        }
        [first] => match first.decode(encoded, out, verify)? {
            Decoded::Written(len) => Ok(len),
            Decoded::Within(range) => decode(&[], &encoded[range], out, verify),
        },
        [rest @ .., last] => {
            with_scratch(max_encoded_len(rest, out.len()), |room| match last.decode(encoded, room, verify)? {
                Decoded::Written(len) => decode(rest, &room[..len], out, verify),
                Decoded::Within(range) => decode(rest, &encoded[range], out, verify),
            })
        }
    }
}

/// The first `len` bytes of `room`, or the error for a chunk that decodes to more than it should.
pub(crate) fn room_for(len: usize, room: &mut [u8]) -> Result<&mut [u8]> {
    if len > room.len() {
        bail!(Corrupt, "it decodes to {len} bytes, where at most {} are expected", room.len());
    }
    Ok(&mut room[..len])
}
