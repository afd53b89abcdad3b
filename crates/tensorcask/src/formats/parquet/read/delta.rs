//! The delta encodings. The parquet crate decodes their integers. It trusts the sizes in them, so those are checked first,
//! and strings are cut here.

use std::sync::Arc;

use parquet::{
    basic::{Encoding, Repetition, Type as Physical},
    column::{
        page::{Page, PageMetadata, PageReader},
        reader::ColumnReaderImpl,
    },
    data_type::{AsBytes, DataType, Int32Type, Int64Type},
    errors::{ParquetError, Result as ParquetResult},
    schema::types::{ColumnDescriptor, Type},
};

use super::schema::Leaf;
use crate::{
    error::{Result, bail, err},
    formats::parquet::{header::encoding::*, runs::too_few, thrift::Decoder},
    limits::{Limits, check_expansion},
};

const BATCH: usize = 1024;
/// Writers take 128 or 256.
const MAX_BLOCK: u64 = 1 << 20;

struct OnePage(Option<Page>);

impl Iterator for OnePage {
    type Item = ParquetResult<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.take().map(Ok)
    }
}

impl PageReader for OnePage {
    fn get_next_page(&mut self) -> ParquetResult<Option<Page>> {
        Ok(self.0.take())
    }

    fn peek_next_page(&mut self) -> ParquetResult<Option<PageMetadata>> {
        Ok(None)
    }

    fn skip_next_page(&mut self) -> ParquetResult<()> {
        Ok(())
    }
}

/// Passes over a stream of integers, which must have `count` of them.
fn skip_integers(stream: &mut Decoder<'_>, count: u64) -> Result<()> {
    let (block, miniblocks, stated, _) = (stream.varint()?, stream.varint()?, stream.varint()?, stream.varint()?);
    if stated != count || block > MAX_BLOCK || !(1..=block).contains(&miniblocks) {
        bail!(Corrupt, "its header does not fit the page");
    }
    let mut left = count.saturating_sub(1);
    while left > 0 {
        stream.varint()?;
        for &width in stream.bytes(miniblocks)? {
            let len = if left > 0 { block / miniblocks * u64::from(width) / 8 } else { 0 };
            left = left.saturating_sub(block / miniblocks);
            // Some writers do not pad the last miniblock.
            stream.bytes(if left > 0 { len } else { len.min(stream.0.len() as u64) })?;
        }
    }
    Ok(())
}

/// Calls `visit` with the bytes of each of the `count` integers that `stream` starts with, and passes over them.
fn integers<T: DataType>(
    stream: &mut Decoder<'_>,
    count: usize,
    mut visit: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let bytes = stream.0;
    skip_integers(stream, count as u64).map_err(|error| err!(Corrupt, "bad deltas: {}", error.reason()))?;
    let page = Page::DataPage {
        buf: bytes[..bytes.len() - stream.0.len()].to_vec().into(),
        num_values: count as u32,
        encoding: Encoding::DELTA_BINARY_PACKED,
        def_level_encoding: Encoding::RLE,
        rep_level_encoding: Encoding::RLE,
        statistics: None,
    };
    let bad = |error: ParquetError| err!(Corrupt, "bad values in a page: {:.200}", error.to_string());
    let column = Type::primitive_type_builder("", T::get_physical_type()).with_repetition(Repetition::REQUIRED);
    let column = ColumnDescriptor::new(Arc::new(column.build().map_err(bad)?), 0, 0, "".into());
    let (mut left, mut values) = (page.num_values() as usize, Vec::new());
    let mut reader = ColumnReaderImpl::<T>::new(Arc::new(column), Box::new(OnePage(Some(page))));
    while left > 0 {
        values.clear();
        if reader.read_records(left.min(BATCH), None, None, &mut values).map_err(bad)?.1 == 0 {
            return Err(too_few());
        }
        left -= values.len();
        values.iter().try_for_each(|value| visit(value.as_bytes()))?;
    }
    Ok(())
}

fn lengths(stream: &mut Decoder<'_>, count: usize) -> Result<Vec<u32>> {
    let mut lengths = Vec::with_capacity(count);
    integers::<Int32Type>(stream, count, |bytes| {
        lengths.push(bytemuck::pod_read_unaligned(bytes));
        Ok(())
    })?;
    Ok(lengths)
}

/// Calls `visit` with each string. With `has_prefixes`, each starts with some of the one before it.
fn strings(
    stream: &mut Decoder<'_>,
    count: usize,
    has_prefixes: bool,
    mut visit: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let prefixes = if has_prefixes { lengths(stream, count)? } else { vec![0; count] };
    let mut string = Vec::new();
    for (prefix, len) in prefixes.into_iter().zip(lengths(stream, count)?) {
        if prefix as usize > string.len() || len as usize > stream.0.len() {
            bail!(Corrupt, "bad deltas: the lengths of the strings do not fit the page");
        }
        string.truncate(prefix as usize);
        string.extend(stream.bytes(len.into())?);
        visit(&string)?;
    }
    Ok(())
}

/// The `count` values in `bytes`, in the plain encoding.
pub(super) fn decode(id: u32, bytes: &[u8], count: usize, leaf: &Leaf, limits: &Limits) -> Result<Vec<u8>> {
    let max_bytes = limits.for_file(bytes.len() as u64).max_expanded_bytes().min(i32::MAX as u64);
    check_expansion(8 * count as u64, max_bytes)?;
    let stream = &mut Decoder(bytes);
    let mut plain = Vec::new();
    let add = |value: &[u8]| {
        match leaf.stored_size {
            0 => plain.extend((value.len() as u32).to_le_bytes()),
            size if size != value.len() => bail!(Corrupt, "a value has {} bytes, not {size}", value.len()),
            _ => {}
        }
        plain.extend(value);
        check_expansion(plain.len() as u64, max_bytes)
    };
    match (id, leaf.physical) {
        (DELTA_BINARY_PACKED, Physical::INT32) => integers::<Int32Type>(stream, count, add)?,
        (DELTA_BINARY_PACKED, Physical::INT64) => integers::<Int64Type>(stream, count, add)?,
        (DELTA_LENGTH_BYTE_ARRAY, Physical::BYTE_ARRAY) => strings(stream, count, false, add)?,
        (DELTA_BYTE_ARRAY, Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY) => strings(stream, count, true, add)?,
        (_, physical) => bail!(Corrupt, "a page of {physical} cannot have the encoding {id}"),
    }
    Ok(plain)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strings_are_cut_within_their_page() {
        // Two integers in blocks of 128: the first, and the step to the second, in zigzag form.
        let two = |first: u8, step: u8, width: u8| [0x80, 1, 4, 2, first, step, width, 0, 0, 0];
        let read = |page: &[&[u8]], has_prefixes| {
            let mut found = Vec::new();
            let keep = |string: &[u8]| {
                found.push(string.to_vec());
                Ok(())
            };
            strings(&mut Decoder(&page.concat()), 2, has_prefixes, keep).map(|()| found).ok()
        };
        assert_eq!(read(&[&two(0, 2, 0), &two(4, 0, 0), b"abcd"], true).unwrap(), [&b"ab"[..], b"acd"]);
        assert_eq!(read(&[&two(0, 6, 0), &two(4, 0, 0), b"abcd"], true), None);
        assert_eq!(read(&[&two(4, 0, 0), b"abc"], false), None);
        assert_eq!(read(&[&two(1, 0, 0), b"abcd"], false), None);
        assert_eq!(read(&[&two(4, 0, 8), b"\0abcd"], false), None);
    }
}
