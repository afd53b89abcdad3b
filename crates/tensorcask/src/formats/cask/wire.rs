//! What the index is spelled in: varints, blobs and fields, and the checksum.

use crate::error::{Error, Result, bail, err};

pub(super) fn checksum(bytes: &[u8]) -> u64 {
    twox_hash::XxHash3_64::oneshot(bytes)
}

/// The error for something that a later version may have written.
pub(super) fn newer(what: std::fmt::Arguments<'_>) -> Error {
    err!(Unsupported, "{what} is unknown: a newer tensorcask wrote it, so upgrade to read it")
}

#[cold]
fn too_large() -> Error {
    err!(Corrupt, "a number in the index is too large")
}

#[cold]
fn too_short() -> Error {
    err!(Corrupt, "an entry of the index ends too early")
}

/// The part of the index that is still to be read.
pub(super) struct Cursor<'a>(pub(super) &'a [u8]);

impl<'a> Cursor<'a> {
    #[inline]
    fn take(&mut self, len: usize) -> Result<&'a [u8]> {
        self.0.split_off(..len).ok_or_else(too_short)
    }

    #[inline]
    pub(super) fn byte(&mut self) -> Result<u8> {
        Ok(self.take(1)?[0])
    }

    pub(super) fn u32(&mut self) -> Result<u32> {
        Ok(bytemuck::pod_read_unaligned(self.take(4)?))
    }

    #[inline]
    pub(super) fn u64(&mut self) -> Result<u64> {
        Ok(bytemuck::pod_read_unaligned(self.take(8)?))
    }

    #[inline]
    pub(super) fn varint<T: TryFrom<u128>>(&mut self) -> Result<T> {
        // Nearly all have at most eight bytes, and need no check for overflow.
        let mut value = 0u64;
        for (at, &byte) in self.0.iter().take(8).enumerate() {
            value |= u64::from(byte & 0x7f) << (7 * at);
            if byte < 0x80 {
                self.0 = &self.0[at + 1..];
                return u128::from(value).try_into().map_err(|_| too_large());
            }
        }
        self.long_varint()?.try_into().map_err(|_| too_large())
    }

    #[cold]
    fn long_varint(&mut self) -> Result<u128> {
        let mut value = 0u128;
        for shift in (0..u128::BITS).step_by(7) {
            let byte = self.byte()?;
            let bits = u128::from(byte & 0x7f);
            if bits << shift >> shift != bits {
                break;
            }
            value |= bits << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(too_large())
    }

    /// The number of entries that follow, each of at least one byte.
    pub(super) fn count(&mut self) -> Result<usize> {
        let count = self.varint::<u64>()?;
        if count > self.0.len() as u64 {
            bail!(Corrupt, "the index claims {count} entries where {} bytes are left", self.0.len());
        }
        Ok(count as usize)
    }

    pub(super) fn blob(&mut self) -> Result<&'a [u8]> {
        let len = self.varint()?;
        self.take(len)
    }

    pub(super) fn text(&mut self) -> Result<&'a str> {
        str::from_utf8(self.blob()?).map_err(|_| err!(Corrupt, "a text in the index is not UTF-8"))
    }

    /// The id and the body of the next field, if anything is left.
    pub(super) fn field(&mut self) -> Result<Option<(u64, Self)>> {
        if self.0.is_empty() { Ok(None) } else { Ok(Some((self.varint()?, Self(self.blob()?)))) }
    }
}

/// The part of the index that has been written.
#[derive(Default)]
pub(super) struct IndexWriter(pub(super) Vec<u8>);

impl IndexWriter {
    pub(super) fn byte(&mut self, byte: u8) {
        self.0.push(byte);
    }

    pub(super) fn u32(&mut self, value: u32) {
        self.0.extend(value.to_le_bytes());
    }

    pub(super) fn u64(&mut self, value: u64) {
        self.0.extend(value.to_le_bytes());
    }

    #[inline]
    pub(super) fn varint(&mut self, value: impl Into<u128>) {
        let value = value.into();
        let last = (value | 1).ilog2() / 7;
        self.0.extend((0..last + 1).map(|at| (value >> (7 * at)) as u8 & 0x7f | u8::from(at < last) << 7));
    }

    pub(super) fn size(&mut self, size: usize) {
        self.varint(size as u64);
    }

    pub(super) fn blob(&mut self, bytes: impl AsRef<[u8]>) {
        self.size(bytes.as_ref().len());
        self.0.extend_from_slice(bytes.as_ref());
    }

    /// A blob of what `write` writes.
    pub(super) fn nested(&mut self, write: impl FnOnce(&mut Self)) {
        let start = self.0.len();
        write(self);
        let len = self.0.len() - start;
        self.size(len);
        let size_bytes = self.0.len() - start - len;
        self.0[start..].rotate_right(size_bytes);
    }

    pub(super) fn field(&mut self, id: u64, write: impl FnOnce(&mut Self)) {
        self.varint(id);
        self.nested(write);
    }
}
