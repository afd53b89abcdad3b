//! Finds the buffers of each column in each record batch.

use arrow_ipc::{self as ipc, CompressionType, MessageHeader, MetadataVersion};
use arrow_schema::{DataType, Schema, UnionMode};
use flatbuffers::VectorIter;

use super::super::{
    MAGIC, buffers,
    column::{self, Array},
    message::{self, size},
    types::children,
};
use crate::{
    codec::Compression,
    error::{Result, bail, err},
    formats::{Document, Input},
    limits::Limits,
    storage::Region,
};

/// What is left of the flat lists that describe a batch. Fields take from them in the order of the schema.
struct Batch<'a> {
    body: Region,
    nodes: VectorIter<'a, ipc::FieldNode>,
    buffers: VectorIter<'a, ipc::Buffer>,
    variadic_counts: VectorIter<'a, i64>,
    codec: Option<CompressionType>,
    version: MetadataVersion,
    /// The bytes of the body that no buffer has claimed. Buffers that overlap could claim any size.
    unclaimed: u64,
}

fn next<T>(items: &mut impl Iterator<Item = T>) -> Result<T> {
    items.next().ok_or_else(|| err!(Corrupt, "a record batch has fewer arrays or buffers than its schema needs"))
}

impl Batch<'_> {
    fn buffer_count(&mut self, data_type: &DataType) -> Result<u64> {
        use DataType::*;
        Ok(match data_type {
            Null | RunEndEncoded(..) => 0,
            Struct(_) | FixedSizeList(..) => 1,
            Binary | LargeBinary | Utf8 | LargeUtf8 | ListView(_) | LargeListView(_) => 3,
            BinaryView | Utf8View => 2 + size::<u64>(next(&mut self.variadic_counts)?, "a number of buffers")?,
            Union(_, mode) => 1 + u64::from(*mode == UnionMode::Dense) + u64::from(self.version == MetadataVersion::V4),
            _ => 2,
        })
    }

    fn open(&mut self, buffer: &ipc::Buffer) -> Result<Region> {
        let stored = message::buffer(&self.body, buffer)?;
        self.unclaimed =
            self.unclaimed.checked_sub(stored.len()).ok_or_else(|| err!(Corrupt, "its buffers overlap"))?;
        self.codec.into_iter().try_fold(stored, buffers::decompressed)
    }

    /// The buffers of an array that is not `wanted` are only counted.
    fn array(&mut self, data_type: &DataType, wanted: bool) -> Result<Array> {
        let node = next(&mut self.nodes)?;
        let mut buffers = [Region::empty(), Region::empty()];
        for number in 0..self.buffer_count(data_type)? {
            let buffer = next(&mut self.buffers)?;
            if wanted && (number == 1 || (number == 0 && node.null_count() != 0)) {
                buffers[number as usize] = self.open(buffer)?;
            }
        }
        let [validity, data] = buffers;
        let children = children(data_type).into_iter().map(|child| self.array(child.data_type(), wanted));
        Ok(Array {
            len: size(node.length(), "the length of an array")?,
            null_count: size(node.null_count(), "the number of nulls")?,
            validity: Array::unpack(validity),
            data: if *data_type == DataType::Boolean { Array::unpack(data) } else { data },
            children: children.collect::<Result<_>>()?,
        })
    }
}

struct Table<'a> {
    schema: Schema,
    columns: Vec<Vec<Array>>,
    compression: Compression,
    nodes: u64,
    limits: &'a Limits,
}

impl<'a> Table<'a> {
    fn new(schema: Option<ipc::Schema<'_>>, limits: &'a Limits) -> Result<Self> {
        let schema = schema.ok_or_else(|| err!(Corrupt, "the Arrow schema is missing"))?;
        if schema.endianness() != ipc::Endianness::Little {
            bail!(Unsupported, "big-endian Arrow data is not read; load and save it with pyarrow");
        }
        let schema =
            ipc::convert::try_fb_to_schema(schema).map_err(|error| err!(Corrupt, "bad Arrow schema: {error}"))?;
        let columns = schema.fields.iter().map(|_| Vec::new()).collect();
        Ok(Self { schema, columns, compression: Compression::None, nodes: 0, limits })
    }

    fn add(&mut self, message: ipc::Message<'_>, body: Region) -> Result<()> {
        let header = match message.header_as_record_batch() {
            Some(header) => header,
            None if message.header_type() == MessageHeader::DictionaryBatch => return Ok(()),
            None => bail!(Corrupt, "a {:?} message stands where a record batch should", message.header_type()),
        };
        let mut batch = Batch {
            nodes: header.nodes().unwrap_or_default().iter(),
            buffers: header.buffers().unwrap_or_default().iter(),
            variadic_counts: header.variadicBufferCounts().unwrap_or_default().iter(),
            codec: header.compression().map(|compression| compression.codec()),
            version: message.version(),
            unclaimed: body.len(),
            body,
        };
        // Before V5 the codec stood here, and its buffers would be taken for plain ones.
        let mut keys = message.custom_metadata().into_iter().flatten().filter_map(|entry| entry.key());
        if batch.codec.is_none() && keys.any(|key| key == "ARROW:experimental_compression") {
            bail!(Unsupported, "the compression of Arrow 0.17 is not read; load and save it with pyarrow");
        }
        self.nodes += batch.nodes.len() as u64;
        self.limits.check_nodes(self.nodes)?;
        self.compression = match batch.codec {
            Some(CompressionType::ZSTD) => Compression::Zstd(None),
            Some(_) => Compression::Lz4,
            None => self.compression,
        };
        for (field, column) in self.schema.fields.iter().zip(&mut self.columns) {
            let wanted = column::holds_tensors(field);
            let array = batch.array(field.data_type(), wanted).map_err(|error| error.in_tensor(field.name()))?;
            if array.len as i64 != header.length() {
                bail!(
                    Corrupt,
                    "the column {:?} has {} rows in a batch of {}",
                    field.name(),
                    array.len,
                    header.length()
                );
            }
            column.extend(wanted.then_some(array));
        }
        if batch.nodes.len() + batch.buffers.len() > 0 {
            bail!(Corrupt, "a record batch has more arrays or buffers than its schema needs");
        }
        Ok(())
    }

    fn finish(self) -> Result<Document> {
        Ok(Document { compression: self.compression, ..column::table(&self.schema, self.columns, self.limits)? })
    }
}

pub(crate) fn read_stream(input: &Input<'_>) -> Result<Document> {
    let (file, limits, mut offset) = (&input.file, input.limits(), 0);
    let table = message::read(file, &mut offset, limits, |message, _| Table::new(message.header_as_schema(), limits))?;
    let mut table = table.ok_or_else(|| err!(Corrupt, "the Arrow stream ends before its schema"))?;
    let mut end = offset;
    while message::read(file, &mut offset, limits, |message, body| table.add(message, body))?.is_some() {
        end = offset;
    }
    let mut contents = table.finish()?;
    // The format lets a writer leave the mark out, but all of Arrow's own write it when they are closed.
    if offset == end && !input.settings.skips_checksums {
        bail!(
            Truncated,
            "truncated: the Arrow stream has no end mark, so it was cut or its writer was not closed; to read the \
             batches that are there, turn verification off (--no-verify)"
        );
    } else if offset == end {
        contents.warnings.push("the stream has no end mark, so it may be truncated".into());
    } else if offset < file.len() {
        contents.warnings.push(format!("skipped {} bytes after the end of the stream", file.len() - offset));
    }
    Ok(contents)
}

pub(crate) fn read_file(input: &Input<'_>) -> Result<Document> {
    let (file, limits) = (&input.file, input.limits());
    let mut tail = [0; 4 + MAGIC.len()];
    let end = file.len().saturating_sub(tail.len() as u64);
    file.read_into(end, &mut tail)?;
    let Some((len, MAGIC)) = tail.split_first_chunk() else {
        bail!(Truncated, "truncated: an Arrow file ends with ARROW1, and this one does not");
    };
    let len = u64::from(u32::from_le_bytes(*len));
    let start = end.checked_sub(len).ok_or_else(|| err!(Corrupt, "its footer is longer than the file"))?;
    let mut footer = file.read(start, limits.check_index(len)?)?;
    let footer = message::parse::<ipc::Footer<'_>>(&mut footer)?;
    let (mut table, mut unclaimed) = (Table::new(footer.schema(), limits)?, file.len());
    for block in footer.recordBatches().unwrap_or_default() {
        let start: u64 = size(block.offset(), "the offset of a batch")?;
        let mut offset = start;
        message::read(file, &mut offset, limits, |message, body| table.add(message, body))?
            .ok_or_else(|| err!(Corrupt, "there is no record batch at offset {start}"))?;
        unclaimed = unclaimed.checked_sub(offset - start).ok_or_else(|| err!(Corrupt, "its record batches overlap"))?;
    }
    table.finish()
}
