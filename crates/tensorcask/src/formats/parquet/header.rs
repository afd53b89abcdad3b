//! The header of a page. The parquet crate keeps its own private, and writes no checksum in it.

use super::thrift::{Decoder, kind, write_integers};
use crate::error::{Result, bail, err};

/// The ids of encodings.
pub(super) mod encoding {
    pub(in super::super) const PLAIN: u32 = 0;
    pub(in super::super) const PLAIN_DICTIONARY: u32 = 2;
    pub(in super::super) const RLE: u32 = 3;
    pub(in super::super) const DELTA_BINARY_PACKED: u32 = 5;
    pub(in super::super) const DELTA_LENGTH_BYTE_ARRAY: u32 = 6;
    pub(in super::super) const DELTA_BYTE_ARRAY: u32 = 7;
    pub(in super::super) const RLE_DICTIONARY: u32 = 8;
    pub(in super::super) const BYTE_STREAM_SPLIT: u32 = 9;
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum PageKind {
    /// Its levels are compressed with its values. Each kind of them has an encoding, those of repetition first.
    DataV1 {
        level_encodings: [u32; 2],
    },
    /// Its levels are not compressed. Each kind takes so many bytes, those of repetition first.
    DataV2 {
        level_lens: [usize; 2],
        is_compressed: bool,
    },
    Dictionary,
    /// Readers pass over any other.
    Other,
}

#[derive(Clone, Copy)]
pub(super) struct Header {
    pub(super) kind: PageKind,
    /// Of the header itself.
    pub(super) len: usize,
    pub(super) stored_len: usize,
    pub(super) decoded_len: usize,
    /// Of the stored bytes.
    pub(super) crc: Option<u32>,
    /// Values, nulls and empty lists.
    pub(super) entries: usize,
    pub(super) encoding: u32,
}

/// The first fields of a struct that are integers or bools, by their ids.
#[derive(Clone, Copy, Default)]
struct Numbers([Option<i64>; 8]);

impl Numbers {
    fn read_field(&mut self, decoder: &mut Decoder<'_>, id: i64, kind: u8) -> Result<()> {
        let value = match kind {
            kind::I32 => Some(decoder.integer()?),
            kind::TRUE | kind::FALSE => Some((kind == kind::TRUE).into()),
            _ => decoder.skip(kind).map(|()| None)?,
        };
        if let Some(slot) = usize::try_from(id).ok().and_then(|id| self.0.get_mut(id)) {
            *slot = value;
        }
        Ok(())
    }

    fn get(&self, id: usize) -> Result<u32> {
        let value = self.0[id].and_then(|value| i32::try_from(value).ok()).and_then(|value| value.try_into().ok());
        value.ok_or_else(|| err!(Corrupt, "the header of a page lacks a field, or has a negative one"))
    }
}

impl Header {
    /// Fails with `Truncated` if `bytes` are too few.
    pub(super) fn parse(bytes: &[u8]) -> Result<Self> {
        let (mut decoder, mut outer, mut inner) = (Decoder(bytes), Numbers::default(), [Numbers::default(); 4]);
        decoder.fields(|decoder, id, kind| match (id, kind) {
            (5..=8, kind::STRUCT) => {
                decoder.fields(|it, field, kind| inner[id as usize - 5].read_field(it, field, kind))
            }
            _ => outer.read_field(decoder, id, kind),
        })?;
        let [v1, _, dictionary, v2] = inner;
        let (kind, entries, encoding) = match outer.get(1)? {
            0 => (PageKind::DataV1 { level_encodings: [v1.get(4)?, v1.get(3)?] }, v1.get(1)?, v1.get(2)?),
            1 => (PageKind::Other, 0, 0),
            2 => (PageKind::Dictionary, dictionary.get(1)?, dictionary.get(2)?),
            3 => {
                let level_lens = [v2.get(6)? as usize, v2.get(5)? as usize];
                (PageKind::DataV2 { level_lens, is_compressed: v2.0[7] != Some(0) }, v2.get(1)?, v2.get(4)?)
            }
            other => bail!(Corrupt, "a page has the unknown type {other}"),
        };
        Ok(Self {
            kind,
            len: bytes.len() - decoder.0.len(),
            stored_len: outer.get(3)? as usize,
            decoded_len: outer.get(2)? as usize,
            crc: outer.0[4].map(|crc| crc as u32),
            entries: entries as usize,
            encoding,
        })
    }

    pub(super) fn is_data(&self) -> bool {
        matches!(self.kind, PageKind::DataV1 { .. } | PageKind::DataV2 { .. })
    }
}

/// Writes the header of a data page of version 1, with the checksum of its `stored` bytes.
pub(super) fn write(out: &mut Vec<u8>, stored: &[u8], decoded_len: usize, entries: usize, encoding: u32) -> Result<()> {
    let number = |value: usize| i32::try_from(value).map_err(|_| err!(LimitExceeded, "a page would take over 2 GiB"));
    write_integers(out, &[0, number(decoded_len)?, number(stored.len())?, crc32fast::hash(stored) as i32]);
    out.push(1 << 4 | kind::STRUCT);
    write_integers(out, &[number(entries)?, encoding as i32, encoding::RLE as i32, encoding::RLE as i32]);
    out.extend([0, 0]);
    Ok(())
}
