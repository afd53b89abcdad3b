//! The footer of one file: its columns, and where their chunks lie.

use std::{collections::HashMap, ops::Range, sync::Arc};

use arrow_schema::Schema;
use base64::{Engine, prelude::BASE64_STANDARD};
use parquet::file::metadata::{ColumnChunkMetaData, FileMetaData, ParquetMetaData, ParquetMetaDataReader};

use super::{chunk::ChunkPlace, schema::Leaf};
use crate::{
    error::{Result, bail, err},
    formats::{
        arrow::decode_schema,
        parquet::{
            ARROW_SCHEMA, ENCRYPTED_MAGIC, MAGIC, WRITER,
            header::Header,
            thrift::{Decoder, kind},
        },
    },
    limits::Limits,
    storage::Region,
    tree::Map,
};

pub(super) struct FooterColumn {
    pub(super) name: String,
    /// Or what the column holds in place of a tensor.
    pub(super) leaf: Result<Arc<Leaf>, String>,
    /// One for each row group that has rows.
    pub(super) chunks: Vec<ChunkPlace>,
}

pub(super) struct Footer {
    pub(super) rows: u64,
    pub(super) columns: Vec<FooterColumn>,
    pub(super) metadata: Map,
    pub(super) warnings: Vec<String>,
    pub(super) has_checksums: bool,
}

/// Reads one element of the schema, and returns the length of its name and the number of its children.
fn schema_element(decoder: &mut Decoder<'_>) -> Result<(u64, i64)> {
    let (mut name_len, mut children) = (0, 0);
    decoder.fields(|decoder, id, kind| match (id, kind) {
        (4, kind::BINARY) => {
            name_len = decoder.varint()?;
            decoder.bytes(name_len).map(drop)
        }
        (5, kind::I32) => decoder.integer().map(|count| children = i64::from(count as i32)),
        (1..=3 | 6..=9, kind::I32) | (10, kind::STRUCT) | (11.., _) => decoder.skip(kind),
        _ => bail!(Corrupt, "an element of the schema has a field of the wrong type"),
    })?;
    Ok((name_len, children))
}

/// The crate builds the schema by recursion, and gives each leaf the names of all groups above it.
fn check_schema(decoder: &mut Decoder<'_>, limits: &Limits) -> Result<()> {
    let (count, _) = decoder.list()?;
    // For each open group, the children to come and the bytes of its path.
    let (mut open, mut name_bytes) = (Vec::<(i64, u64)>::new(), 0u64);
    for number in 0..count {
        limits.check_nodes(number)?;
        let (name_len, children) = schema_element(decoder)?;
        let path = open.last().map_or(0, |above| above.1) + name_len + size_of::<String>() as u64;
        open.last_mut().into_iter().for_each(|above| above.0 -= 1);
        name_bytes += path;
        limits.check_repeated(name_bytes)?;
        open.push((children, path));
        limits.check_nesting(open.len())?;
        while open.pop_if(|group| group.0 <= 0).is_some() {}
    }
    Ok(())
}

/// Holds the footer against the limits, before the crate takes room for what it claims.
fn check_claims(footer: &[u8], limits: &Limits) -> Result<()> {
    let mut values = 0;
    let mut count = || {
        values += 1;
        limits.check_unpacked_nodes(values)
    };
    Decoder(footer).fields(|decoder, id, kind| match (id, kind) {
        (2, kind::LIST) => check_schema(decoder, limits),
        (1, kind::I32) | (3, kind::I64) | (4 | 5 | 7, kind::LIST) | (6, kind::BINARY) | (8.., _) => {
            decoder.skip_counting(kind, 0, &mut count)
        }
        _ => bail!(Corrupt, "a field has the wrong type"),
    })
}

/// The metadata, and where the footer starts.
fn decode(file: &Region, limits: &Limits) -> Result<(ParquetMetaData, u64)> {
    let (end, mut tail) = (file.len().saturating_sub(8), [[0; 4]; 2]);
    file.read_into(end, tail.as_flattened_mut())?;
    if tail[1] == *ENCRYPTED_MAGIC {
        bail!(Unsupported, "it is encrypted; read and write it with pyarrow first");
    } else if tail[1] != *MAGIC || end < MAGIC.len() as u64 {
        bail!(Truncated, "truncated: a Parquet file ends with its footer and PAR1, and this one does not");
    }
    let len = u64::from(u32::from_le_bytes(tail[0]));
    let start = end.checked_sub(len).ok_or_else(|| err!(Corrupt, "its footer is longer than the file"))?;
    let footer = file.read(start, limits.check_index(len)?)?;
    check_claims(&footer, limits).map_err(|error| match error.kind() {
        crate::error::ErrorKind::LimitExceeded => error,
        _ => err!(Corrupt, "bad footer: {}", error.reason()),
    })?;
    let metadata = ParquetMetaDataReader::decode_metadata(&footer);
    Ok((metadata.map_err(|error| err!(Corrupt, "bad footer: {:.300}", error.to_string()))?, start))
}

/// The text entries, and the Arrow schema if there is one.
fn key_values(file: &FileMetaData) -> (Map, Option<Result<Schema>>) {
    let (mut metadata, mut schema) = (Map::new(), None);
    for entry in file.key_value_metadata().into_iter().flatten() {
        let text = entry.value.as_deref().unwrap_or_default();
        if entry.key == ARROW_SCHEMA {
            let message = BASE64_STANDARD.decode(text).map_err(|error| err!(Corrupt, "{error}"));
            schema = Some(message.and_then(|message| decode_schema(&message)));
        } else {
            metadata.insert(&*entry.key, text);
        }
    }
    for (key, value) in schema.iter().flatten().flat_map(|schema| schema.metadata.iter()) {
        if metadata.get(key).is_none() {
            metadata.insert(key.as_str(), value.as_str());
        }
    }
    (metadata, schema)
}

fn range(start: i64, len: i64, end: u64) -> Option<Range<u64>> {
    let range = u64::try_from(start).ok()?..u64::try_from(start.checked_add(len)?).ok()?;
    (range.start <= range.end && range.end <= end).then_some(range)
}

fn place(chunk: &ColumnChunkMetaData, rows: u64, end: u64) -> Result<ChunkPlace> {
    if let Some(path) = chunk.file_path().filter(|path| !path.is_empty()) {
        bail!(Unsupported, "it only describes rows that lie in other files, such as {path:.100?}; open their folder");
    }
    // Some writers say 0 for an offset that they lack.
    let starts = [chunk.dictionary_page_offset().unwrap_or(0), chunk.data_page_offset()];
    let start = starts.into_iter().filter(|&start| start != 0).min().unwrap_or(-1);
    let bytes = range(start, chunk.compressed_size(), end);
    let index = chunk.offset_index_offset().zip(chunk.offset_index_length());
    Ok(ChunkPlace {
        bytes: bytes.ok_or_else(|| err!(Corrupt, "a column chunk lies outside the data, which ends at {end}"))?,
        index: index.and_then(|(start, len)| range(start, len.into(), end)),
        codec: chunk.compression_codec(),
        rows,
        entries: chunk.num_values().try_into().map_err(|_| err!(Corrupt, "a column chunk has a negative size"))?,
        has_nulls: chunk.statistics().and_then(|statistics| statistics.null_count_opt()).is_some_and(|count| count > 0),
    })
}

/// With no checksum over the footer, this is all that shows a wrong offset.
fn check_apart(columns: &[FooterColumn]) -> Result<()> {
    let chunks = columns.iter().flat_map(|column| &column.chunks);
    let mut ranges: Vec<_> = chunks.flat_map(|chunk| [&chunk.bytes].into_iter().chain(&chunk.index)).collect();
    ranges.sort_by_key(|range| (range.start, range.end));
    match ranges.windows(2).find(|pair| pair[0].end > pair[1].start) {
        Some(pair) => bail!(Corrupt, "two column chunks overlap at offset {}", pair[1].start),
        None => Ok(()),
    }
}

impl Footer {
    pub(super) fn read(file: &Region, head: &[u8], limits: &Limits) -> Result<Self> {
        let (parsed, end) = decode(file, limits)?;
        let (schema, (metadata, arrow)) = (parsed.file_metadata().schema_descr(), key_values(parsed.file_metadata()));
        let unread = arrow.as_ref().and_then(|arrow| arrow.as_ref().err());
        let warnings =
            unread.map(|error| format!("skipped the Arrow schema, so shapes may be flat: {}", error.reason()));
        let fields = arrow.iter().flatten().flat_map(|schema| schema.fields.iter().rev());
        let fields: HashMap<&str, _> = fields.map(|field| (field.name().as_str(), &**field)).collect();
        let is_ours = parsed.file_metadata().created_by().is_some_and(|writer| writer.starts_with(WRITER));
        let column = |column: &Arc<parquet::schema::types::Type>| FooterColumn {
            name: column.name().into(),
            leaf: Leaf::of(column, fields.get(column.name()).copied(), is_ours).map(Arc::new),
            chunks: Vec::new(),
        };
        let mut columns: Vec<_> = schema.root_schema().get_fields().iter().map(column).collect();
        let mut total = 0u64;
        for group in parsed.row_groups().iter().filter(|group| group.num_rows() != 0) {
            let rows = u64::try_from(group.num_rows()).map_err(|_| err!(Corrupt, "a row group has a negative size"))?;
            total = total.saturating_add(rows);
            for (number, chunk) in group.columns().iter().enumerate().take(schema.num_columns()) {
                let column = &mut columns[schema.get_column_root_idx(number)];
                if column.leaf.is_ok() {
                    column.chunks.push(place(chunk, rows, end).map_err(|error| error.in_tensor(&column.name))?);
                }
            }
        }
        // Some writers leave the total at 0.
        let stated = parsed.file_metadata().num_rows();
        if stated != 0 && u64::try_from(stated) != Ok(total) {
            bail!(Corrupt, "it should have {stated} rows, but its row groups hold {total}");
        }
        check_apart(&columns)?;
        let first_page = head.get(MAGIC.len()..).and_then(|bytes| Header::parse(bytes).ok());
        let has_checksums = first_page.is_some_and(|header| header.crc.is_some());
        Ok(Self { rows: total, columns, metadata, warnings: warnings.into_iter().collect(), has_checksums })
    }
}
