//! Writes tensors with one first axis as a table.
//!
//! Each tensor is read once, from start to end, so all chunks of a column follow each other in the file. Row groups are
//! only ranges of rows in the footer.

mod footer;
mod pages;
mod schema;

use std::io::{self, Write};

use footer::WrittenChunk;
use pages::{Encoded, Encoder};
use parquet::file::writer::TrackedWrite;
use schema::Column;

use super::{MAGIC, codec};
use crate::{
    engine::{Item, LazyTensor, Piece, stream},
    error::{Error, Result, bail},
    formats::{Document, Flat, Format, Plan, info::loss},
    storage::Output,
};

/// Readers hold a row group in memory, and share them out among threads.
const GROUP_BYTES: u64 = 64 << 20;
const MAX_GROUP_ROWS: u64 = 1 << 20;
const COMPRESSION_EFFORT: u64 = 8;

/// Keeps the first failure, since the crate's writer sends its last bytes when it is dropped, and reports none then.
struct Watched<'a, 'b> {
    output: &'a mut Output<'b>,
    failure: &'a mut Option<Error>,
}

impl Write for Watched<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.failure.is_none() {
            *self.failure = self.output.write(bytes).err();
        }
        self.failure.clone().map_or(Ok(bytes.len()), |error| Err(error.into()))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The largest power of two of rows that takes at most `bytes`, and at least one row.
fn rows_within(bytes: u64, row_bytes: u64) -> u64 {
    1 << (bytes / row_bytes.max(1)).max(1).ilog2()
}

pub(super) fn plan(document: &Document) -> Result<Plan<'_>> {
    let flat = Flat::of(document)?;
    let column =
        |(name, tensor): &(String, &LazyTensor)| Column::new(name, tensor).map_err(|error| error.in_tensor(name));
    let columns: Vec<Column> = flat.tensors.iter().map(column).collect::<Result<_>>()?;
    let rows = columns.first().map_or(0, Column::rows);
    if let Some(odd) = columns.iter().find(|column| column.rows() != rows) {
        let (first, name, len) = (columns[0].field.name(), odd.field.name(), odd.rows());
        bail!(
            Lossy,
            "the columns of a Parquet table share their rows, but {first:?} has {rows} and {name:?} has {len}; \
             write .safetensors or .cask, or pick some (--only GLOB)"
        );
    }
    let compressor = codec::compressor(document.compression)?;
    let texts = flat.metadata.iter().filter_map(|(key, value)| Some((key.to_string(), value.as_str()?.to_owned())));
    let texts: Vec<_> = texts.filter(|(key, _)| key != super::ARROW_SCHEMA).collect();
    let others = flat
        .metadata
        .iter()
        .filter(|(key, value)| value.as_str().is_none() || key.as_str() == Some(super::ARROW_SCHEMA));
    let mut losses = flat.losses("Parquet");
    losses.extend(loss("Parquet", "metadata that is no text:", others.map(|(key, _)| key)));
    losses.extend(document.labelled_loss(Format::Parquet));

    let row_bytes = columns.iter().map(Column::row_bytes).fold(0, u64::saturating_add);
    let group_rows = rows_within(GROUP_BYTES, row_bytes).min(MAX_GROUP_ROWS);
    Ok(Plan::new(losses, move |output, job| {
        let codec = compressor.as_ref().map(|(_, codec)| &**codec);
        let encoders: Vec<_> = columns.iter().map(|column| Encoder::new(column, group_rows, codec)).collect();
        let item = |encoder: &Encoder<'_>| Item { grain: encoder.grain(), ..Item::new(encoder.column.tensor.clone()) };
        let items: Vec<_> = encoders.iter().map(item).collect();
        let mut chunks: Vec<Vec<WrittenChunk>> = columns.iter().map(|_| Vec::new()).collect();
        let mut failure = None;
        let mut file = TrackedWrite::new(Watched { output, failure: &mut failure });
        file.write_all(MAGIC)?;
        let write = |piece: &Piece<'_>, Encoded { bytes, pages }| {
            let (mut offset, encoder) = (file.bytes_written() as u64, &encoders[piece.item]);
            for page in pages {
                let group = (page.first / encoder.column.row_len() / group_rows) as usize;
                chunks[piece.item]
                    .resize_with(group + 1, || WrittenChunk::new(encoder.encoding, encoder.splits_rows()));
                chunks[piece.item][group].add(offset, &page, page.first / encoder.column.row_len() % group_rows);
                offset += page.stored_len as u64;
            }
            Ok(file.write_all(&bytes)?)
        };
        let effort = if codec.is_some() { COMPRESSION_EFFORT } else { 2 };
        stream(&items, job, effort, |piece| encoders[piece.item].encode(piece), write)?;
        let codec = compressor.as_ref().map(|(id, _)| *id);
        let written = footer::write(file, &columns, chunks, (rows, group_rows), codec, texts);
        failure.map_or(written, Err)
    }))
}
