//! The delta encodings, which the parquet crate decodes. It trusts the sizes in them, so those are checked first.

use std::sync::Arc;

use parquet::{
    basic::{Encoding, Repetition, Type as Physical},
    column::{
        page::{Page, PageMetadata, PageReader},
        reader::ColumnReaderImpl,
    },
    data_type::{AsBytes, ByteArrayType, DataType, Int32Type, Int64Type},
    errors::{ParquetError, Result as ParquetResult},
    schema::types::{ColumnDescriptor, Type},
};

use super::schema::Leaf;
use crate::{
    error::{Result, bail, err},
    formats::parquet::{header::encoding::*, runs::too_few, thrift::Decoder},
    limits::{Limits, check_expansion},
};

/// Few, since each string may repeat all of the one before it.
const BATCH: usize = 256;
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

/// Calls `visit` with the bytes of each value.
fn run<T: DataType>(page: Page, mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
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

/// The `count` values in `bytes`, in the plain encoding.
pub(super) fn decode(id: u32, bytes: &[u8], count: usize, leaf: &Leaf, limits: &Limits) -> Result<Vec<u8>> {
    let (encoding, streams) = match (id, leaf.physical) {
        (DELTA_BINARY_PACKED, Physical::INT32 | Physical::INT64) => (Encoding::DELTA_BINARY_PACKED, 1),
        (DELTA_LENGTH_BYTE_ARRAY, Physical::BYTE_ARRAY) => (Encoding::DELTA_LENGTH_BYTE_ARRAY, 1),
        (DELTA_BYTE_ARRAY, Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY) => (Encoding::DELTA_BYTE_ARRAY, 2),
        (_, physical) => bail!(Corrupt, "a page of {physical} cannot have the encoding {id}"),
    };
    let max_bytes = limits.for_file(bytes.len() as u64).max_expanded_bytes().min(i32::MAX as u64);
    check_expansion(8 * count as u64, max_bytes)?;
    let mut stream = Decoder(bytes);
    for _ in 0..streams {
        skip_integers(&mut stream, count as u64).map_err(|error| err!(Corrupt, "bad deltas: {}", error.reason()))?;
    }
    let page = Page::DataPage {
        buf: bytes.to_vec().into(),
        num_values: count as u32,
        encoding,
        def_level_encoding: Encoding::RLE,
        rep_level_encoding: Encoding::RLE,
        statistics: None,
    };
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
    match leaf.physical {
        Physical::INT32 => run::<Int32Type>(page, add)?,
        Physical::INT64 => run::<Int64Type>(page, add)?,
        _ => run::<ByteArrayType>(page, add)?,
    }
    Ok(plain)
}
