//! The header and the trailer, one of which says where the index is and how long the file must be.

use std::ops::Range;

use super::wire::{Cursor, IndexWriter, checksum, newer};
use crate::{
    codec::sums_agree,
    error::{Result, bail},
    formats::Input,
};

pub(super) const MAGIC: &[u8] = b"\x89CASK\r\n\x1a";
const VERSION: u64 = 1;
/// Where the anchor stands in the header.
pub(super) const ANCHOR_AT: u64 = 16;
pub(super) const ANCHOR_LEN: u64 = 40;
pub(super) const HEADER_LEN: u64 = ANCHOR_AT + ANCHOR_LEN;
/// So much of the end is read at once, in the hope that the index lies within it.
const TAIL: u64 = 32 << 10;

/// The header of a new file. It leaves the anchor to the trailer, so that it can be written first.
pub(super) fn header() -> Vec<u8> {
    [MAGIC, &VERSION.to_le_bytes(), &[0; ANCHOR_LEN as usize]].concat()
}

/// One state of a file.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Anchor {
    /// The length of the file. What follows was left by an append that did not finish.
    pub(super) end: u64,
    pub(super) index: Range<u64>,
    index_checksum: u64,
}

impl Anchor {
    pub(super) fn new(index: &[u8], offset: u64, end: u64) -> Self {
        Self { end, index: offset..offset + index.len() as u64, index_checksum: checksum(index) }
    }

    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let mut writer = IndexWriter::default();
        for number in [self.end, self.index.start, self.index.end - self.index.start, self.index_checksum] {
            writer.u64(number);
        }
        writer.u64(checksum(&writer.0));
        writer.0
    }

    /// `None` if the checksum does not match.
    fn parse(bytes: &[u8]) -> Result<Option<Self>> {
        let mut cursor = Cursor(bytes);
        let (end, start, len, index_checksum) = (cursor.u64()?, cursor.u64()?, cursor.u64()?, cursor.u64()?);
        let anchor = Self { end, index: start..start.saturating_add(len), index_checksum };
        Ok(sums_agree(checksum(&bytes[..32]), cursor.u64()?).then_some(anchor))
    }

    /// The anchor in the header, which is there once an append has begun.
    pub(super) fn in_header(input: &Input<'_>) -> Result<Option<Self>> {
        let Some(header) = input.head.get(..HEADER_LEN as usize) else {
            bail!(Truncated, "truncated: the file ends within the header of a .cask file");
        };
        let version = Cursor(&header[MAGIC.len()..]).u64()?;
        if version != VERSION {
            return Err(newer(format_args!("version {version} of .cask")));
        }
        let bytes = &header[ANCHOR_AT as usize..];
        if bytes.iter().all(|&byte| byte == 0) {
            return Ok(None);
        }
        match Self::parse(bytes)? {
            None => bail!(Checksum, "the checksum of the header does not match; the file is damaged"),
            anchor => Ok(anchor),
        }
    }

    /// The anchor in force, and the index that it names.
    pub(super) fn find(input: &Input<'_>) -> Result<(Self, Vec<u8>)> {
        let (file, mut tail) = (&input.file, Vec::new());
        let anchor = match Self::in_header(input)? {
            Some(anchor) => anchor,
            None => {
                let len = file.len().min(TAIL);
                tail = file.read(file.len() - len, len as usize)?;
                match Self::parse(&tail[(len - ANCHOR_LEN) as usize..])? {
                    // A .cask file that was stored as a tensor's bytes has a trailer too, but for another length.
                    Some(anchor) if anchor.end == file.len() => anchor,
                    _ => bail!(Truncated, "truncated, or damaged at its end: the file does not end in a .cask trailer"),
                }
            }
        };
        if anchor.end > file.len() {
            bail!(Truncated, "truncated: the file has {} of its {} bytes", file.len(), anchor.end);
        }
        if anchor.index.start < HEADER_LEN || anchor.index.end > anchor.end {
            bail!(Corrupt, "the index lies outside the file");
        }
        let len = input.limits().check_index(anchor.index.end - anchor.index.start)?;
        let index = match anchor.index.start.checked_sub(file.len() - tail.len() as u64) {
            Some(start) => tail[start as usize..][..len].to_vec(),
            None => file.read(anchor.index.start, len)?,
        };
        if !sums_agree(checksum(&index), anchor.index_checksum) {
            bail!(Checksum, "the checksum of the index does not match; the file is damaged");
        }
        Ok((anchor, index))
    }
}
