//! Describes the chunks that have been written, for the parquet crate to write the page index and the footer.

use std::{io::Write, sync::Arc};

use arrow_schema::{Metadata, Schema};
use base64::{Engine, prelude::BASE64_STANDARD};
use parquet::{
    basic::{CompressionCodec, Encoding},
    errors::{ParquetError, Result as ParquetResult},
    file::{
        metadata::{
            ColumnChunkMetaData, FileMetaData, KeyValue, ParquetMetaDataBuilder, ParquetMetaDataWriter,
            RowGroupMetaData, page_index::PageIndexBuilder,
        },
        page_index::offset_index::{OffsetIndexMetaData, PageLocation},
        writer::TrackedWrite,
    },
    schema::types::{SchemaDescriptor, Type},
};

use super::{pages::EncodedPage, schema::Column};
use crate::{
    error::{Error, Result, err},
    formats::{
        arrow::encode_schema,
        parquet::{ARROW_SCHEMA, WRITER, header::encoding},
    },
};

pub(super) struct WrittenChunk {
    encoding: u32,
    splits_rows: bool,
    pages: Vec<PageLocation>,
    count: i64,
    stored_len: i64,
    decoded_len: i64,
}

impl WrittenChunk {
    pub(super) fn new(encoding: u32, splits_rows: bool) -> Self {
        Self { encoding, splits_rows, pages: Vec::new(), count: 0, stored_len: 0, decoded_len: 0 }
    }

    /// `row` is the first of the page, within its row group.
    pub(super) fn add(&mut self, offset: u64, page: &EncodedPage, row: u64) {
        let compressed_page_size = page.stored_len as i32;
        self.pages.push(PageLocation { offset: offset as i64, compressed_page_size, first_row_index: row as i64 });
        self.count += page.count as i64;
        self.stored_len += page.stored_len as i64;
        self.decoded_len += page.decoded_len as i64;
    }
}

fn key_values(columns: &[Column], texts: Vec<(String, String)>) -> Vec<KeyValue> {
    let fields: Vec<_> = columns.iter().map(|column| column.field.clone()).collect();
    let schema = encode_schema(&Schema::new_with_metadata(fields, texts.iter().cloned().collect::<Metadata>()));
    let entries = texts.into_iter().chain([(ARROW_SCHEMA.into(), BASE64_STANDARD.encode(schema))]);
    entries.map(|(key, value)| KeyValue::new(key, value)).collect()
}

/// `chunks` has those of each column, for row groups of `group_rows`.
pub(super) fn write(
    file: TrackedWrite<impl Write>,
    columns: &[Column],
    chunks: Vec<Vec<WrittenChunk>>,
    (rows, group_rows): (u64, u64),
    codec: Option<CompressionCodec>,
    texts: Vec<(String, String)>,
) -> Result<()> {
    let describe = || -> ParquetResult<_> {
        let fields = columns.iter().map(Column::parquet_type).collect::<ParquetResult<_>>()?;
        let root = Type::group_type_builder("schema").with_fields(fields).build()?;
        let schema = Arc::new(SchemaDescriptor::new(Arc::new(root)));
        let writer = Some(format!("{WRITER} {}", env!("CARGO_PKG_VERSION")));
        let file = FileMetaData::new(2, rows as i64, writer, Some(key_values(columns, texts)), schema.clone(), None);
        let (mut table, groups) = (ParquetMetaDataBuilder::new(file), rows.div_ceil(group_rows) as usize);
        let mut index = PageIndexBuilder::try_new(groups, columns.len())?;
        for number in 0..groups {
            let own_rows = group_rows.min(rows - number as u64 * group_rows);
            let mut group = RowGroupMetaData::builder(schema.clone()).set_num_rows(own_rows as i64);
            for (column, chunk) in chunks.iter().map(|chunks| &chunks[number]).enumerate() {
                let is_plain = chunk.encoding == encoding::PLAIN;
                let described = ColumnChunkMetaData::builder(schema.column(column))
                    .set_encodings(vec![
                        if is_plain { Encoding::PLAIN } else { Encoding::BYTE_STREAM_SPLIT },
                        Encoding::RLE,
                    ])
                    .set_compression_codec(codec.unwrap_or(CompressionCodec::UNCOMPRESSED))
                    .set_num_values(chunk.count)
                    .set_total_compressed_size(chunk.stored_len)
                    .set_total_uncompressed_size(chunk.decoded_len)
                    .set_data_page_offset(chunk.pages[0].offset);
                group = group.add_column_metadata(described.build()?);
                if !chunk.splits_rows {
                    let pages = OffsetIndexMetaData {
                        page_locations: chunk.pages.clone(),
                        unencoded_byte_array_data_bytes: None,
                    };
                    index.try_put_offset_index(pages, number, column)?;
                }
            }
            let bytes = chunks.iter().map(|chunks| chunks[number].decoded_len).sum();
            table = table.add_row_group(group.set_total_byte_size(bytes).build()?);
        }
        Ok(table.set_page_index(Some(Arc::new(index.try_build()?))).build())
    };
    let metadata = describe().map_err(to_error)?;
    ParquetMetaDataWriter::new_with_tracked(file, &metadata).finish().map_err(to_error)
}

fn to_error(error: ParquetError) -> Error {
    err!(Unsupported, "the footer cannot be written: {error}")
}
