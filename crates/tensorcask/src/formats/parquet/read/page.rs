//! Reads one page: checks it, decompresses it, and finds its levels.

use std::ops::Range;

use parquet::basic::CompressionCodec;

use super::schema::Leaf;
use crate::{
    buffer::Scratch,
    codec::sums_agree,
    error::{ErrorKind, Result, bail, err},
    formats::parquet::{
        codec::decompress,
        header::{Header, PageKind, encoding},
        levels::{Levels, Nesting},
    },
    limits::{Limits, check_expansion},
    storage::Reader,
};

/// Most headers are a tenth of this, and those with statistics may be longer.
const FIRST_HEADER_READ: u64 = 512;
const MAX_HEADER_LEN: u64 = 16 << 20;
/// What a page of numbers may take beyond its values: for each entry, and once.
const MAX_OVERHEAD: (u64, u64) = (12, 64 << 10);

/// One pass over a file.
#[derive(Clone, Copy)]
pub(super) struct Source<'a> {
    pub(super) reader: &'a dyn Reader,
    pub(super) verify: bool,
    pub(super) limits: &'a Limits,
}

/// The decoded bytes of a page.
pub(super) struct Body {
    pub(super) header: Header,
    pub(super) bytes: Scratch,
    repetition: Range<usize>,
    definition: Range<usize>,
    /// Where the values start.
    pub(super) values: usize,
    /// If `bytes` end there: where the values lie in the file, plain.
    pub(super) stored_at: Option<u64>,
}

impl Source<'_> {
    pub(super) fn read(&self, offset: u64, len: usize) -> Result<Scratch> {
        let mut bytes = Scratch::new(len)?;
        self.reader.read(offset, &mut bytes)?;
        Ok(bytes)
    }

    /// The header of the page at the start of `within`, and all bytes of that page.
    pub(super) fn header(&self, within: Range<u64>) -> Result<(Header, Range<u64>)> {
        let (room, mut len) = (within.end - within.start, FIRST_HEADER_READ);
        let header = loop {
            match Header::parse(&self.read(within.start, len.min(room) as usize)?) {
                Err(error) if error.kind() == ErrorKind::Truncated && len < room.min(MAX_HEADER_LEN) => len *= 8,
                header => break header,
            }
        };
        let header = header.map_err(|it| err!(Corrupt, "bad page at offset {}: {}", within.start, it.reason()))?;
        let len = (header.len + header.stored_len) as u64;
        if len > room {
            bail!(Corrupt, "the page at offset {} goes beyond its column chunk", within.start);
        }
        Ok((header, within.start..within.start + len))
    }

    /// For the page at `offset`.
    pub(super) fn body(&self, header: Header, offset: u64, codec: CompressionCodec, leaf: &Leaf) -> Result<Body> {
        let (stored_len, decoded_len, start) = (header.stored_len, header.decoded_len, offset + header.len as u64);
        let (plain_len, is_compressed) = match header.kind {
            PageKind::DataV2 { level_lens, is_compressed } => (level_lens[0] + level_lens[1], is_compressed),
            _ => (0, true),
        };
        let codec = if is_compressed { codec } else { CompressionCodec::UNCOMPRESSED };
        let most = (header.entries as u64).saturating_mul(leaf.stored_size as u64 + MAX_OVERHEAD.0) + MAX_OVERHEAD.1;
        let is_stored = codec == CompressionCodec::UNCOMPRESSED;
        if plain_len > stored_len.min(decoded_len)
            || (leaf.stored_size > 0 && decoded_len as u64 > most)
            || (is_stored && stored_len != decoded_len)
        {
            bail!(Corrupt, "the sizes in the header of the page at offset {offset} do not fit each other");
        }
        check_expansion(decoded_len as u64, self.limits.for_file(stored_len as u64).max_expanded_bytes())?;
        let crc = header.crc.filter(|_| self.verify);
        if is_stored
            && crc.is_none()
            && let Some(body) = self.only_levels(header, start, leaf)?
        {
            return Ok(body);
        }
        let stored = self.read(start, stored_len)?;
        if crc.is_some_and(|crc| !sums_agree(crc32fast::hash(&stored), crc)) {
            bail!(Checksum, "the CRC-32 checksum of the page at offset {offset} does not match; the data is damaged");
        } else if is_stored {
            return Body::new(header, stored, &leaf.nesting);
        }
        let mut bytes = Scratch::new(decoded_len)?;
        bytes[..plain_len].copy_from_slice(&stored[..plain_len]);
        decompress(codec, &stored[plain_len..], &mut bytes[plain_len..])?;
        Body::new(header, bytes, &leaf.nesting)
    }

    /// Plain numbers that fill the end of their page can be read from the file, as far as they are needed.
    fn only_levels(&self, header: Header, start: u64, leaf: &Leaf) -> Result<Option<Body>> {
        let values_len = header.entries.saturating_mul(leaf.stored_size);
        if !header.is_data()
            || header.encoding != encoding::PLAIN
            || leaf.stored_size < 2
            || values_len > header.stored_len
        {
            return Ok(None);
        }
        let levels_len = header.stored_len - values_len;
        let body = Body::new(header, self.read(start, levels_len)?, &leaf.nesting).ok();
        let body = body.filter(|body| body.values == levels_len);
        Ok(body.map(|body| Body { stored_at: Some(start + levels_len as u64), ..body }))
    }
}

impl Body {
    fn new(header: Header, bytes: Scratch, nesting: &Nesting) -> Result<Self> {
        let (mut ranges, mut end) = ([0..0, 0..0], 0usize);
        let has_levels = [!nesting.empty_levels.is_empty(), nesting.max_definition > 0];
        for (kind, range) in ranges.iter_mut().enumerate() {
            *range = match header.kind {
                PageKind::DataV2 { level_lens, .. } => end..end + level_lens[kind],
                PageKind::DataV1 { level_encodings } if has_levels[kind] => {
                    if level_encodings[kind] != encoding::RLE {
                        bail!(Unsupported, "levels in the encoding {} are not read", level_encodings[kind]);
                    }
                    let len = bytes[end..].first_chunk().map_or(0, |len| u32::from_le_bytes(*len) as usize);
                    end + 4..(end + 4).saturating_add(len)
                }
                _ => end..end,
            };
            end = range.end;
            if end > bytes.len() {
                bail!(Corrupt, "the levels of a page are longer than the page");
            }
        }
        let [repetition, definition] = ranges;
        Ok(Self { header, bytes, repetition, definition, values: end, stored_at: None })
    }

    pub(super) fn levels<'a>(&'a self, nesting: &'a Nesting) -> Levels<'a> {
        let [repetition, definition] = [&self.repetition, &self.definition].map(|range| &self.bytes[range.clone()]);
        Levels { nesting, repetition, definition, entries: self.header.entries }
    }
}
