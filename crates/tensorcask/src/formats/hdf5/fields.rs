//! Reads the little-endian fields of a structure that is in memory.

use crate::error::{Result, bail, err};

/// The bytes that a file gives to an address and to a length.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sizes {
    pub(super) address: usize,
    pub(super) length: usize,
}

impl Sizes {
    /// Those of the files that we write, and of nearly all others.
    pub(super) const USUAL: Self = Self { address: 8, length: 8 };
}

/// The bytes that a field needs for numbers of up to `max`.
pub(super) fn size_for(max: u64) -> usize {
    max.max(1).ilog2() as usize / 8 + 1
}

/// A name as text. One that is not UTF-8 is taken for Latin-1, which keeps different names apart.
pub(in crate::formats) fn name_of(bytes: &[u8]) -> String {
    str::from_utf8(bytes).map_or_else(|_| bytes.iter().map(|&byte| char::from(byte)).collect(), str::to_owned)
}

/// The bytes before the first NUL.
pub(super) fn before_nul(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.iter().position(|&byte| byte == 0).unwrap_or(bytes.len())]
}

#[derive(Clone)]
pub(super) struct Fields<'a> {
    rest: &'a [u8],
    sizes: Sizes,
    /// What messages call the structure.
    what: &'static str,
}

impl<'a> Fields<'a> {
    pub(super) fn new(bytes: &'a [u8], sizes: Sizes, what: &'static str) -> Self {
        Self { rest: bytes, sizes, what }
    }

    pub(super) fn rest(&self) -> &'a [u8] {
        self.rest
    }

    pub(super) fn take(&mut self, len: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..len).ok_or_else(|| err!(Corrupt, "{} ends within its fields", self.what))
    }

    pub(super) fn skip(&mut self, len: usize) -> Result<()> {
        self.take(len).map(drop)
    }

    /// Passes over the four letters that a structure starts with.
    pub(super) fn signature(&mut self, signature: &[u8; 4]) -> Result<()> {
        if self.take(4)? != signature {
            bail!(Corrupt, "{} is not where it should be; the file is damaged", self.what);
        }
        Ok(())
    }

    /// Reads the version, which must be one of `known`.
    pub(super) fn version(&mut self, known: std::ops::RangeInclusive<u8>) -> Result<u8> {
        let version = self.u8()?;
        if !known.contains(&version) {
            bail!(Corrupt, "{} has the unknown version {version}", self.what);
        }
        Ok(version)
    }

    /// A number of at most 8 bytes.
    pub(super) fn uint(&mut self, len: usize) -> Result<u64> {
        if len > 8 {
            bail!(Corrupt, "{} has a number of {len} bytes", self.what);
        }
        Ok(self.take(len)?.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    /// As [`uint`](Self::uint), for a count of things in memory.
    pub(super) fn size(&mut self, len: usize) -> Result<usize> {
        Ok(usize::try_from(self.uint(len)?).unwrap_or(usize::MAX))
    }

    pub(super) fn u8(&mut self) -> Result<u8> {
        Ok(self.take(1)?[0])
    }

    pub(super) fn u16(&mut self) -> Result<u16> {
        Ok(self.uint(2)? as u16)
    }

    pub(super) fn u32(&mut self) -> Result<u32> {
        Ok(self.uint(4)? as u32)
    }

    pub(super) fn length(&mut self) -> Result<u64> {
        self.uint(self.sizes.length)
    }

    fn unless_all_ones(&mut self, len: usize) -> Result<Option<u64>> {
        Ok(Some(self.uint(len)?).filter(|&number| number != u64::MAX >> (64 - 8 * len)))
    }

    /// `None` stands for unlimited.
    pub(super) fn max_length(&mut self) -> Result<Option<u64>> {
        self.unless_all_ones(self.sizes.length)
    }

    /// `None` if it is undefined.
    pub(super) fn optional_address(&mut self) -> Result<Option<u64>> {
        self.unless_all_ones(self.sizes.address)
    }

    pub(super) fn address(&mut self) -> Result<u64> {
        self.optional_address()?.ok_or_else(|| err!(Corrupt, "{} lacks an address", self.what))
    }

    /// Text that ends in a NUL, and is then padded to a `multiple` of bytes.
    pub(super) fn name(&mut self, multiple: usize) -> Result<String> {
        let name = before_nul(self.rest);
        self.skip((name.len() + 1).next_multiple_of(multiple))?;
        Ok(name_of(name))
    }
}
