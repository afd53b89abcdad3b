//! Builds structures from little-endian fields. Addresses and lengths have eight bytes.

use crate::formats::hdf5::lookup3::lookup3;

/// The address of what is not there.
pub(super) const UNDEFINED: u64 = u64::MAX;

#[derive(Clone, Default)]
#[must_use]
pub(super) struct Bytes(pub(super) Vec<u8>);

impl Bytes {
    pub(super) fn of(start: impl AsRef<[u8]>) -> Self {
        Self(start.as_ref().into())
    }

    pub(super) fn bytes(mut self, bytes: impl AsRef<[u8]>) -> Self {
        self.0.extend_from_slice(bytes.as_ref());
        self
    }

    /// A number that fits `len` bytes.
    pub(super) fn uint(self, number: u64, len: usize) -> Self {
        self.bytes(&number.to_le_bytes()[..len])
    }

    /// As [`uint`](Self::uint), for a count of things in memory.
    pub(super) fn size(self, number: usize, len: usize) -> Self {
        self.uint(number as u64, len)
    }

    pub(super) fn u64s(self, numbers: impl IntoIterator<Item = u64>) -> Self {
        numbers.into_iter().fold(self, |bytes, number| bytes.uint(number, 8))
    }

    /// Text that ends in a NUL.
    pub(super) fn name(self, name: &str) -> Self {
        self.bytes(name).bytes([0])
    }

    /// Adds the checksum of all that it has so far.
    pub(super) fn with_checksum(self) -> Self {
        let checksum = lookup3(&self.0);
        self.bytes(checksum.to_le_bytes())
    }

    pub(super) fn padded_to(mut self, len: usize) -> Self {
        self.0.resize(len, 0);
        self
    }

    /// Appends a structure to those of a file, and returns its address.
    pub(super) fn place(&mut self, structure: Self) -> u64 {
        let address = self.end();
        self.0.extend(structure.0);
        address
    }

    pub(super) fn end(&self) -> u64 {
        self.0.len() as u64
    }
}

impl AsRef<[u8]> for Bytes {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// A dataspace message. Without a shape it is the null dataspace.
pub(super) fn dataspace(shape: Option<&[usize]>, max_shape: Option<&[u64]>) -> Bytes {
    let kind = shape.map_or(2, |shape| u8::from(!shape.is_empty()));
    let (shape, max_shape) = (shape.unwrap_or_default(), max_shape.unwrap_or_default());
    let lens = shape.iter().map(|&len| len as u64).chain(max_shape.iter().copied());
    Bytes::of([2, shape.len() as u8, u8::from(!max_shape.is_empty()), kind]).u64s(lens)
}
