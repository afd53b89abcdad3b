//! Writes the index.

use std::collections::HashMap;

use super::{Slots, Stored, dtype, field, tag};
use crate::{
    codec::Compression,
    engine::LazyTensor,
    error::Result,
    formats::{Document, cask::wire::Pen},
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
    pen: Pen,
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
) -> Pen {
    let mut encoder = Encoder { pen: Pen::default(), numbers: tensors.numbers.iter(), stored, written: 0 };
    encoder.value(&document.root);
    encoder.map(&document.metadata);
    if !document.attributes.is_empty() {
        let before = std::mem::take(&mut encoder.pen);
        encoder.map(&document.attributes);
        let body = std::mem::replace(&mut encoder.pen, before);
        encoder.pen.field(field::ATTRIBUTES, |pen| pen.0.extend(body.0));
    }
    if !document.types.is_empty() {
        let mut body = Encoder { pen: Pen::default(), numbers: [].iter(), stored: &[], written: 0 };
        body.map(document.types.as_map());
        encoder.pen.field(field::PYTHON_TYPES, |pen| pen.0.extend(body.pen.0));
    }
    write_compression(&mut encoder.pen, Some(compression).filter(|&compression| compression != Compression::None));
    encoder.pen
}

/// The last field of an index that an append writes. Its size does not depend on the slots.
pub(in crate::formats::cask) fn encode_slots(Slots { current, spare }: &Slots) -> Vec<u8> {
    let mut pen = Pen::default();
    let numbers = [current.end - current.start, spare.start, spare.end - spare.start];
    pen.field(field::SLOTS, |pen| numbers.into_iter().for_each(|number| pen.u64(number)));
    pen.0
}

fn write_compression(pen: &mut Pen, compression: Option<Compression>) {
    if let Some(compression) = compression {
        pen.field(field::COMPRESSION, |pen| pen.blob(compression.to_string()));
    }
}

impl Encoder<'_> {
    fn value(&mut self, value: &Value) {
        match value {
            // `Tensors::all` has refused the unreadable.
            Value::Null | Value::Unreadable(_) => self.pen.byte(tag::NULL),
            Value::Bool(truth) => self.pen.byte(if *truth { tag::TRUE } else { tag::FALSE }),
            Value::Number(number) => self.number(*number),
            Value::Str(text) => self.blob(tag::TEXT, text.as_bytes()),
            Value::Bytes(bytes) => self.blob(tag::BYTES, bytes),
            Value::List(items) => {
                self.pen.byte(tag::LIST);
                self.pen.size(items.len());
                items.iter().for_each(|item| self.value(item));
            }
            Value::Map(map) => {
                self.pen.byte(tag::MAP);
                self.map(map);
            }
            Value::Tensor(tensor) => match self.numbers.next() {
                Some(&earlier) if earlier < self.written => {
                    self.pen.byte(tag::TIE);
                    self.pen.size(earlier);
                }
                Some(_) => self.tensor(tensor),
                // Among the Python types, which have no use for one.
                None => self.pen.byte(tag::NULL),
            },
        }
    }

    fn blob(&mut self, tag: u8, bytes: &[u8]) {
        self.pen.byte(tag);
        self.pen.blob(bytes);
    }

    fn number(&mut self, number: Number) {
        if let Some(natural) = number.as_int::<u128>() {
            self.pen.byte(tag::NATURAL);
            self.pen.varint(natural);
        } else if let Some(negative) = number.as_int::<i128>() {
            self.pen.byte(tag::NEGATIVE);
            self.pen.varint(negative.unsigned_abs() - 1);
        } else {
            self.pen.byte(tag::FLOAT);
            self.pen.u64(number.as_f64().to_bits());
        }
    }

    fn map(&mut self, map: &Map) {
        self.pen.size(map.len());
        for (key, value) in map.iter() {
            match key {
                Key::Str(text) => self.blob(tag::TEXT, text.as_bytes()),
                Key::Int(number) => self.number((*number).into()),
            }
            self.value(value);
        }
    }

    fn tensor(&mut self, tensor: &LazyTensor) {
        let Stored { runs, compression } = &self.stored[self.written];
        self.written += 1;
        self.pen.byte(tag::TENSOR);
        self.pen.nested(|pen| {
            dtype::write(pen, tensor.dtype());
            dtype::write_shape(pen, tensor.shape());
            pen.size(runs.len());
            runs.iter().for_each(|run| run.write(pen));
            write_compression(pen, *compression);
            if let Some(names) = tensor.dim_names() {
                pen.field(field::DIM_NAMES, |pen| names.iter().for_each(|name| pen.blob(name)));
            }
        });
    }
}
