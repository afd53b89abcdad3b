//! Writes the index.

use std::collections::HashMap;

use super::{Slots, Stored, dtype, field, tag};
use crate::{
    codec::Compression,
    engine::LazyTensor,
    error::Result,
    formats::{Document, cask::wire::IndexWriter},
    tree::{Key, Map, Number, Value},
};

/// The tensors of a tree, its metadata and its attributes, in the order of the index.
pub(in crate::formats::cask) struct Tensors<'a> {
    /// Tied ones once.
    pub(in crate::formats::cask) distinct: Vec<&'a LazyTensor>,
    /// For each place where a tensor stands, its position in `distinct`.
    numbers: Vec<usize>,
}

impl<'a> Tensors<'a> {
    /// Every place where a tensor stands. It is an error if one is unreadable.
    pub(in crate::formats::cask) fn all(document: &'a Document) -> Result<Vec<&'a LazyTensor>> {
        fn walk<'a>(value: &'a Value, found: &mut Vec<&'a LazyTensor>) -> Result<()> {
            match value {
                Value::List(items) => items.iter().try_for_each(|item| walk(item, found)),
                Value::Map(map) => map.iter().try_for_each(|(_, item)| walk(item, found)),
                _ => value.tensor().transpose().map(|tensor| found.extend(tensor)),
            }
        }
        let mut found = Vec::new();
        walk(&document.root, &mut found)?;
        document
            .metadata
            .iter()
            .chain(document.attributes.iter())
            .try_for_each(|(_, value)| walk(value, &mut found))?;
        Ok(found)
    }

    pub(in crate::formats::cask) fn has_ties(&self) -> bool {
        self.distinct.len() < self.numbers.len()
    }

    /// Finds the ties among what [`all`](Self::all) gave.
    pub(in crate::formats::cask) fn tie(all: Vec<&'a LazyTensor>) -> Self {
        let (mut distinct, mut known) = (Vec::new(), HashMap::with_capacity(all.len()));
        let number = |tensor: &'a LazyTensor| {
            let next = distinct.len();
            // Tensors without bytes can share an address by chance, which must not show in the file.
            let number = if tensor.byte_len() == 0 { next } else { *known.entry(tensor.identity()).or_insert(next) };
            distinct.extend((number == next).then_some(tensor));
            number
        };
        Self { numbers: all.into_iter().map(number).collect(), distinct }
    }
}

struct Encoder<'a> {
    writer: IndexWriter,
    numbers: std::slice::Iter<'a, usize>,
    stored: &'a [Stored],
    /// How many tensors have been spelled out.
    written: usize,
}

/// The index of a tree whose distinct `tensors` are `stored` so.
pub(in crate::formats::cask) fn encode(
    document: &Document,
    (tensors, stored): (&Tensors<'_>, &[Stored]),
    compression: Compression,
) -> IndexWriter {
    let mut encoder = Encoder { writer: IndexWriter::default(), numbers: tensors.numbers.iter(), stored, written: 0 };
    encoder.value(&document.root);
    encoder.map(&document.metadata);
    if !document.attributes.is_empty() {
        let before = std::mem::take(&mut encoder.writer);
        encoder.map(&document.attributes);
        let body = std::mem::replace(&mut encoder.writer, before);
        encoder.writer.field(field::ATTRIBUTES, |writer| writer.0.extend(body.0));
    }
    if !document.types.is_empty() {
        write_plain_map(&mut encoder.writer, field::PYTHON_TYPES, document.types.as_map());
    }
    let dtypes = document.metadata_dtypes.to_map(&document.metadata);
    if !dtypes.is_empty() {
        write_plain_map(&mut encoder.writer, field::METADATA_DTYPES, &dtypes);
    }
    write_compression(&mut encoder.writer, Some(compression).filter(|&compression| compression != Compression::None));
    encoder.writer
}

/// Encodes entries one after the other. Together they have these `tensors`, without ties, which are `stored` so.
pub(super) fn entry_encoder<'a>(tensors: &'a Tensors<'a>, stored: &'a [Stored]) -> impl FnMut(&Key, &Value) -> Vec<u8> {
    let mut encoder = Encoder { writer: IndexWriter::default(), numbers: tensors.numbers.iter(), stored, written: 0 };
    move |key, value| {
        encoder.entry(key, value);
        std::mem::take(&mut encoder.writer.0)
    }
}

/// The last field of an index that an append writes. Its size does not depend on the slots.
pub(in crate::formats::cask) fn encode_slots(Slots { current, spare }: &Slots) -> Vec<u8> {
    let mut writer = IndexWriter::default();
    let numbers = [current.end - current.start, spare.start, spare.end - spare.start];
    writer.field(field::SLOTS, |writer| numbers.into_iter().for_each(|number| writer.u64(number)));
    writer.0
}

/// The body of a map without tensors.
pub(super) fn encode_plain_map(map: &Map) -> Vec<u8> {
    let mut body = Encoder { writer: IndexWriter::default(), numbers: [].iter(), stored: &[], written: 0 };
    body.map(map);
    body.writer.0
}

fn write_plain_map(writer: &mut IndexWriter, id: u64, map: &Map) {
    writer.field(id, |writer| writer.0.extend(encode_plain_map(map)));
}

fn write_compression(writer: &mut IndexWriter, compression: Option<Compression>) {
    if let Some(compression) = compression {
        writer.field(field::COMPRESSION, |writer| writer.blob(compression.to_string()));
    }
}

impl Encoder<'_> {
    fn value(&mut self, value: &Value) {
        match value {
            // `Tensors::all` has refused the unreadable.
            Value::Null | Value::Unreadable(_) => self.writer.byte(tag::NULL),
            Value::Bool(truth) => self.writer.byte(if *truth { tag::TRUE } else { tag::FALSE }),
            Value::Number(number) => self.number(*number),
            Value::Str(text) => self.blob(tag::TEXT, text.as_bytes()),
            Value::Bytes(bytes) => self.blob(tag::BYTES, bytes),
            Value::List(items) => {
                self.writer.byte(tag::LIST);
                self.writer.size(items.len());
                items.iter().for_each(|item| self.value(item));
            }
            Value::Map(map) => {
                self.writer.byte(tag::MAP);
                self.map(map);
            }
            Value::Tensor(tensor) => match self.numbers.next() {
                Some(&earlier) if earlier < self.written => {
                    self.writer.byte(tag::TIE);
                    self.writer.size(earlier);
                }
                Some(_) => self.tensor(tensor),
                // Among the Python types, which have no use for one.
                None => self.writer.byte(tag::NULL),
            },
        }
    }

    fn blob(&mut self, tag: u8, bytes: &[u8]) {
        self.writer.byte(tag);
        self.writer.blob(bytes);
    }

    fn number(&mut self, number: Number) {
        if let Some(natural) = number.as_int::<u128>() {
            self.writer.byte(tag::NATURAL);
            self.writer.varint(natural);
        } else if let Some(negative) = number.as_int::<i128>() {
            self.writer.byte(tag::NEGATIVE);
            self.writer.varint(negative.unsigned_abs() - 1);
        } else {
            self.writer.byte(tag::FLOAT);
            self.writer.u64(number.as_f64().to_bits());
        }
    }

    fn map(&mut self, map: &Map) {
        self.writer.size(map.len());
        map.iter().for_each(|(key, value)| self.entry(key, value));
    }

    fn entry(&mut self, key: &Key, value: &Value) {
        match key {
            Key::Str(text) => self.blob(tag::TEXT, text.as_bytes()),
            Key::Int(number) => self.number((*number).into()),
        }
        self.value(value);
    }

    fn tensor(&mut self, tensor: &LazyTensor) {
        let Stored { runs, grid, compression, room } = &self.stored[self.written];
        self.written += 1;
        self.writer.byte(tag::TENSOR);
        self.writer.nested(|writer| {
            dtype::write(writer, tensor.dtype());
            dtype::write_shape(writer, tensor.shape());
            writer.size(runs.len());
            runs.iter().for_each(|run| run.write(writer));
            write_compression(writer, *compression);
            if let Some(grid) = grid {
                writer.field(field::GRID, |writer| grid.write(writer));
            }
            if let Some(bytes) = tensor.fill_value().and_then(|value| value.as_bytes().ok()) {
                writer.field(field::FILL_VALUE, |writer| writer.0.extend_from_slice(bytes));
            }
            if let Some(names) = tensor.dim_names() {
                writer.field(field::DIM_NAMES, |writer| names.iter().for_each(|name| writer.blob(name)));
            }
            if let Some(room) = room {
                writer.field(field::ROOM, |writer| room.write(writer));
            }
        });
    }
}
