//! Writes a table as one record batch, column by column, so that each tensor lies in the file in one piece.

use std::io::Seek;

use arrow_ipc::{self as ipc, MessageHeader, MetadataVersion, convert::schema_to_fb_offset};
use arrow_schema::{Metadata, Schema};
use flatbuffers::FlatBufferBuilder;

use super::super::{
    Arrow, CONTINUATION, MAGIC,
    buffers::Codec,
    column::{Node, Table},
    message::{self, padding},
};
use crate::{
    buffer::with_scratch,
    engine::{Item, Piece, stream, write_padded},
    error::Result,
    formats::{Document, Plan},
    parallel::Job,
    storage::{Output, temporary_file},
};

const COMPRESSION_EFFORT: u64 = 8;

#[derive(Default)]
struct Batch {
    rows: usize,
    nodes: Vec<ipc::FieldNode>,
    items: Vec<Item>,
    /// For each buffer, the item that fills it. Validity buffers stay empty.
    buffers: Vec<Option<usize>>,
    codec: Option<Codec>,
}

impl Batch {
    fn add(&mut self, node: Node) {
        self.nodes.push(ipc::FieldNode::new(node.len as i64, 0));
        self.buffers.push(None);
        if let Some(data) = node.data {
            self.buffers.push(Some(self.items.len()));
            self.items.push(Item::new(data));
        }
        node.children.into_iter().for_each(|child| self.add(child));
    }

    /// The message for items of these stored lengths, and the length of its body.
    fn head(&self, lens: &[u64]) -> Result<(Vec<u8>, i64)> {
        let (buffers, body_len) = message::lay_out(self.buffers.iter().map(|item| item.map_or(0, |item| lens[item])))?;
        let mut builder = FlatBufferBuilder::new();
        // So that the length of the message does not depend on the numbers in it.
        builder.force_defaults(true);
        let compression = self.codec.map(|codec| {
            let arguments = ipc::BodyCompressionArgs { codec: codec.kind(), ..Default::default() };
            ipc::BodyCompression::create(&mut builder, &arguments)
        });
        let (nodes, buffers) = (Some(builder.create_vector(&self.nodes)), Some(builder.create_vector(&buffers)));
        let length = self.rows as i64;
        let arguments = ipc::RecordBatchArgs { length, nodes, buffers, compression, variadicBufferCounts: None };
        let header = (MessageHeader::RecordBatch, ipc::RecordBatch::create(&mut builder, &arguments));
        Ok((message::frame(builder, header, (0, body_len), &Metadata::new()), body_len))
    }

    /// Returns the lengths of the message and of its body.
    fn write(&self, output: &mut Output<'_>, job: &Job) -> Result<(usize, i64)> {
        let raw_lens: Vec<_> = self.items.iter().map(Item::len).collect();
        let (head, body_len) = self.head(&raw_lens)?;
        let Some(codec) = self.codec else {
            output.reserve(head.len() as u64 + body_len as u64);
            output.write(&head)?;
            return write_padded(&self.items, message::ALIGNMENT, job, output).map(|()| (head.len(), body_len));
        };
        if !output.can_patch() {
            return through_a_file(output, |output| self.write(output, job));
        }
        let (start, mut lens) = (output.position(), vec![0; self.items.len()]);
        output.write(&head)?;
        let encode = |piece: &Piece<'_>| codec.encode(piece, raw_lens[piece.item]);
        stream(&self.items, job, COMPRESSION_EFFORT, encode, |piece, bytes| {
            lens[piece.item] += bytes.len() as u64;
            output.write(&bytes)?;
            output.write(if piece.is_last { padding(lens[piece.item]) } else { &[] })
        })?;
        let (head, body_len) = self.head(&lens)?;
        output.patch(start, &head).map(|()| (head.len(), body_len))
    }
}

/// Compressed lengths stand before the bytes, and a pipe cannot go back to them.
fn through_a_file<T>(output: &mut Output<'_>, write: impl FnOnce(&mut Output<'_>) -> Result<T>) -> Result<T> {
    let file = temporary_file()?;
    let mut held = Output::file(&file, 0);
    let result = write(&mut held)?;
    held.flush()?;
    (&file).rewind()?;
    with_scratch(256 << 10, |piece| {
        loop {
            match std::io::Read::read(&mut &file, piece)? {
                0 => return Ok(result),
                len => output.write(&piece[..len])?,
            }
        }
    })
}

fn footer(schema: &Schema, block: ipc::Block) -> Vec<u8> {
    let mut builder = FlatBufferBuilder::new();
    let arguments = ipc::FooterArgs {
        version: MetadataVersion::V5,
        schema: Some(schema_to_fb_offset(&mut builder, schema)),
        dictionaries: Some(builder.create_vector::<ipc::Block>(&[])),
        recordBatches: Some(builder.create_vector(&[block])),
        custom_metadata: None,
    };
    let footer = ipc::Footer::create(&mut builder, &arguments);
    builder.finish(footer, None);
    let bytes = builder.finished_data();
    [bytes, &(bytes.len() as u32).to_le_bytes(), MAGIC].concat()
}

pub(crate) fn plan<'a>(document: &'a Document, kind: Arrow) -> Result<Plan<'a>> {
    let Table { schema, rows, columns, losses } = Table::of(document)?;
    let mut batch = Batch { rows, codec: Codec::of(document.compression)?, ..Batch::default() };
    columns.into_iter().for_each(|column| batch.add(column));
    Ok(Plan::new(losses, move |output, job| {
        let mut start = if kind == Arrow::File { [MAGIC, &[0; 2]].concat() } else { Vec::new() };
        let mut builder = FlatBufferBuilder::new();
        let header = (MessageHeader::Schema, schema_to_fb_offset(&mut builder, &schema));
        start.extend(message::frame(builder, header, (start.len() as u64, 0), &Metadata::new()));
        output.write(&start)?;
        let (head_len, body_len) = batch.write(output, job)?;
        output.write(&[CONTINUATION, [0; 4]].concat())?;
        match kind {
            Arrow::File => {
                output.write(&footer(&schema, ipc::Block::new(start.len() as i64, head_len as i32, body_len)))
            }
            _ => Ok(()),
        }
    }))
}
