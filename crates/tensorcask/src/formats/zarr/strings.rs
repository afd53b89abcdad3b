//! Chunks of variable-length strings: their count, and then the length and the bytes of each.

use super::data_type::Strings;
use crate::{
    dtype::DType,
    error::{Result, bail, err},
};

impl Strings {
    /// The type that holds strings of up to `width` characters or bytes.
    pub(super) fn dtype(self, width: usize) -> Result<DType> {
        let width = u32::try_from(width.max(1)).map_err(|_| err!(LimitExceeded, "a string is too long"))?;
        Ok(if self == Self::Text { DType::Str(width) } else { DType::Bytes(width) })
    }

    /// The characters or the bytes in `string`.
    pub(super) fn width(self, string: &[u8]) -> Result<usize> {
        if string.ends_with(&[0]) {
            bail!(Unsupported, "a string ends in a NUL, which an array of one width would lose");
        }
        Ok(if self == Self::Text { text_of(string)?.chars().count() } else { string.len() })
    }

    /// Writes `string` to the start of `element`, which is all zeros.
    pub(super) fn place(self, string: &[u8], element: &mut [u8]) -> Result<()> {
        if self.width(string)? * if self == Self::Text { 4 } else { 1 } > element.len() {
            bail!(Io, "a string has been changed since the store was opened; open it again");
        }
        match self {
            Self::Bytes => element[..string.len()].copy_from_slice(string),
            Self::Text => {
                let codes = text_of(string)?.chars().map(|letter| u32::from(letter).to_le_bytes());
                element.as_chunks_mut().0.iter_mut().zip(codes).for_each(|(place, code)| *place = code);
            }
        }
        Ok(())
    }

    /// The chunk for `elements` of `item` bytes each.
    pub(super) fn encode(self, elements: &[u8], item: usize) -> Result<Vec<u8>> {
        let too_large = |_| err!(LimitExceeded, "a chunk of strings is too large");
        let mut chunk = u32::try_from(elements.len() / item).map_err(too_large)?.to_le_bytes().to_vec();
        for element in elements.chunks_exact(item) {
            let string = match super::fill::to_plain(&self.dtype(1)?, element) {
                Some(crate::tree::Value::Str(text)) => text.into_bytes(),
                Some(crate::tree::Value::Bytes(bytes)) => bytes,
                _ => bail!(Lossy, "a string is no valid text, which UTF-8 cannot hold"),
            };
            chunk.extend(u32::try_from(string.len()).map_err(too_large)?.to_le_bytes());
            chunk.extend(string);
        }
        Ok(chunk)
    }
}

fn text_of(string: &[u8]) -> Result<&str> {
    str::from_utf8(string).map_err(|_| err!(Corrupt, "a string is not UTF-8"))
}

/// Visits the strings of a chunk that must have `count` of them.
pub(super) fn for_each(mut chunk: &[u8], count: usize, mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    fn take<'a>(rest: &mut &'a [u8], len: usize) -> Result<&'a [u8]> {
        rest.split_off(..len).ok_or_else(|| err!(Corrupt, "its strings are cut short"))
    }
    let number = |rest: &mut &[u8]| take(rest, 4).map(|bytes| bytemuck::pod_read_unaligned::<u32>(bytes) as usize);
    let found = number(&mut chunk)?;
    if found != count {
        bail!(Corrupt, "it has {found} strings, where {count} are expected");
    }
    (0..count).try_for_each(|_| number(&mut chunk).and_then(|len| visit(take(&mut chunk, len)?)))
}
