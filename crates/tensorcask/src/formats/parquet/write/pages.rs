//! Encodes the pieces of a tensor as pages, on any thread.

use parquet::basic::Type as Physical;

use super::{rows_within, schema::Column};
use crate::{
    codec::pipeline::Codec,
    dtype::DType,
    engine::Piece,
    error::{Result, err},
    formats::parquet::{
        header::{self, encoding},
        levels::write_repetition,
        runs::write_repeated,
    },
    kernels::planes,
};

/// Such a page stays in the L2 cache, and makes a slice cheap.
const PAGE_BYTES: u64 = 256 << 10;
/// A longer row is spread over several pages, which a page index cannot describe.
const MAX_WHOLE_ROW: u64 = 8 << 20;

pub(super) struct EncodedPage {
    /// Its first element, among all of the tensor.
    pub(super) first: u64,
    pub(super) count: usize,
    /// Both with the header.
    pub(super) stored_len: usize,
    pub(super) decoded_len: usize,
}

pub(super) struct Encoded {
    pub(super) bytes: Vec<u8>,
    pub(super) pages: Vec<EncodedPage>,
}

pub(super) struct Encoder<'a> {
    pub(super) column: &'a Column,
    pub(super) encoding: u32,
    codec: Option<&'a dyn Codec>,
    /// In elements. A row group is whole pages, unless rows are split.
    page_len: u64,
    group_len: u64,
}

/// Writes what `write` does after its length in four bytes.
fn with_length<T>(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    let start = out.len() + 4;
    out.resize(start, 0);
    let result = write(out);
    let len = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&len.to_le_bytes());
    result
}

fn widen<const SIZE: usize>(out: &mut Vec<u8>, elements: &[u8], value: impl Fn([u8; SIZE]) -> i32) {
    out.extend(elements.as_chunks().0.iter().flat_map(|element| value(*element).to_le_bytes()));
}

/// An element without the zeros that pad it, which come in units of `unit` bytes.
fn trimmed(element: &[u8], unit: usize) -> &[u8] {
    &element[..element.iter().rposition(|&byte| byte != 0).map_or(0, |last| (last + 1).next_multiple_of(unit))]
}

fn write_text(out: &mut Vec<u8>, element: &[u8]) -> Result<()> {
    for code in trimmed(element, 4).as_chunks().0.iter().map(|code| u32::from_le_bytes(*code)) {
        let char = char::from_u32(code).ok_or_else(|| err!(Lossy, "UTF-8 cannot hold the code point {code:#x}"))?;
        out.extend(char.encode_utf8(&mut [0; 4]).as_bytes());
    }
    Ok(())
}

impl<'a> Encoder<'a> {
    pub(super) fn new(column: &'a Column, group_rows: u64, codec: Option<&'a dyn Codec>) -> Self {
        // Planes of bytes help a compressor with floats.
        let is_split = codec.is_some() && matches!(column.physical, Physical::FLOAT | Physical::DOUBLE);
        let page_len = match column.row_bytes() {
            bytes @ ..=MAX_WHOLE_ROW => rows_within(PAGE_BYTES, bytes).min(group_rows) * column.row_len(),
            _ => rows_within(PAGE_BYTES, column.item() as u64),
        };
        let encoding = if is_split { encoding::BYTE_STREAM_SPLIT } else { encoding::PLAIN };
        Self { column, encoding, codec, page_len, group_len: group_rows * column.row_len() }
    }

    pub(super) fn splits_rows(&self) -> bool {
        !self.page_len.is_multiple_of(self.column.row_len())
    }

    /// Pieces must end at multiples of so many bytes.
    pub(super) fn grain(&self) -> usize {
        self.page_len as usize * self.column.item()
    }

    fn write_values(&self, out: &mut Vec<u8>, elements: &[u8]) -> Result<()> {
        let item = self.column.item();
        match self.column.tensor.dtype() {
            _ if self.encoding == encoding::BYTE_STREAM_SPLIT => {
                let start = out.len();
                out.resize(start + elements.len(), 0);
                planes::split(elements, item, false, &mut out[start..]);
            }
            DType::Bool => {
                let pack = |bools: &[u8]| bools.iter().rev().fold(0, |byte, &bool| byte << 1 | u8::from(bool != 0));
                out.extend(elements.chunks(8).map(pack));
            }
            DType::Int8 => widen(out, elements, |bytes| i8::from_le_bytes(bytes).into()),
            DType::UInt8 => widen(out, elements, |bytes| u8::from_le_bytes(bytes).into()),
            DType::Int16 => widen(out, elements, |bytes| i16::from_le_bytes(bytes).into()),
            DType::UInt16 => widen(out, elements, |bytes| u16::from_le_bytes(bytes).into()),
            DType::Str(_) => elements.chunks(item).try_for_each(|it| with_length(out, |out| write_text(out, it)))?,
            DType::Bytes(_) => elements.chunks(item).for_each(|it| with_length(out, |out| out.extend(trimmed(it, 1)))),
            _ => out.extend_from_slice(elements),
        }
        Ok(())
    }

    /// The levels and the values of a page that starts with the element `first`.
    fn write_body(&self, out: &mut Vec<u8>, first: u64, elements: &[u8]) -> Result<()> {
        let count = (elements.len() / self.column.item()) as u64;
        if self.column.is_list() {
            with_length(out, |out| write_repetition(out, first..first + count, self.column.row_len()));
        }
        with_length(out, |out| write_repeated(out, if self.column.is_list() { 3 } else { 1 }, count));
        self.write_values(out, elements)
    }

    pub(super) fn encode(&self, piece: &Piece<'_>) -> Result<Encoded> {
        let item = self.column.item();
        let (mut first, mut rest) = (piece.start / item as u64, piece.bytes);
        let mut encoded = Encoded { bytes: Vec::with_capacity(rest.len() + rest.len() / 16), pages: Vec::new() };
        let (mut body, mut compressed) = (Vec::new(), Vec::new());
        while !rest.is_empty() {
            let end = (first + 1).next_multiple_of(self.page_len).min((first + 1).next_multiple_of(self.group_len));
            let (count, start) = (((end - first) as usize).min(rest.len() / item), encoded.bytes.len());
            let elements;
            (elements, rest) = rest.split_at(count * item);
            body.clear();
            self.write_body(&mut body, first, elements).map_err(|error| error.in_tensor(self.column.field.name()))?;
            compressed.clear();
            self.codec.iter().try_for_each(|codec| codec.encode(&body, &mut compressed))?;
            let stored = if self.codec.is_some() { &compressed } else { &body };
            header::write(&mut encoded.bytes, stored, body.len(), count, self.encoding)?;
            let header_len = encoded.bytes.len() - start;
            encoded.bytes.extend_from_slice(stored);
            let (stored_len, decoded_len) = (header_len + stored.len(), header_len + body.len());
            encoded.pages.push(EncodedPage { first, count, stored_len, decoded_len });
            first += count as u64;
        }
        Ok(encoded)
    }
}
