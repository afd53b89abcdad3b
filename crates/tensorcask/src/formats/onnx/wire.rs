//! Protocol Buffers' wire format, read field by field so that data can be passed over.

use crate::{
    buffer::Buffer,
    error::{Result, bail, err},
    formats::cursor::Cursor,
    limits::Limits,
    storage::Region,
};

/// What follows the number of a field.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Field {
    Varint(u64),
    Fixed32([u8; 4]),
    Fixed64([u8; 8]),
    /// So many bytes, which have yet to be read.
    Bytes(u64),
}

pub(super) fn varint(mut next_byte: impl FnMut() -> Result<u8>) -> Result<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = next_byte()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    bail!(Corrupt, "an integer takes more than ten bytes")
}

pub(super) struct Reader {
    pub(super) cursor: Cursor,
    limits: Limits,
    /// How many integers have been read. Each field starts with one.
    varints: u64,
}

impl Reader {
    pub(super) fn new(file: &Region, limits: &Limits) -> Result<Self> {
        Ok(Self { cursor: Cursor::new(file, limits)?, limits: *limits, varints: 0 })
    }

    fn varint(&mut self) -> Result<u64> {
        self.varints += 1;
        self.limits.check_unpacked_nodes(self.varints)?;
        varint(|| self.cursor.array().map(|[byte]| byte))
    }

    /// Where a message of `len` bytes that starts here ends.
    pub(super) fn end_of(&self, len: u64) -> u64 {
        self.cursor.position() + len
    }

    /// The next field of the message that ends at `end`, with its number.
    pub(super) fn field(&mut self, end: u64) -> Result<Option<(u64, Field)>> {
        let start = self.cursor.position();
        if start == end {
            return Ok(None);
        }
        let key = self.varint()?;
        let field = match key & 7 {
            _ if key >> 3 == 0 => bail!(Corrupt, "the field at offset {start} has no number"),
            0 => Field::Varint(self.varint()?),
            1 => Field::Fixed64(self.cursor.array()?),
            2 => Field::Bytes(self.varint()?),
            5 => Field::Fixed32(self.cursor.array()?),
            other => bail!(Corrupt, "the field at offset {start} has the wire type {other}, which ONNX does not use"),
        };
        let len = if let Field::Bytes(len) = field { len } else { 0 };
        self.cursor.expect(len)?;
        if self.end_of(len) > end {
            bail!(Corrupt, "the field at offset {start} goes beyond the message that it is in");
        }
        Ok(Some((key >> 3, field)))
    }

    pub(super) fn skip(&mut self, field: Field) -> Result<()> {
        if let Field::Bytes(len) = field { self.cursor.skip(len).map(drop) } else { Ok(()) }
    }

    pub(super) fn text(&mut self, len: u64) -> Result<String> {
        let at = self.cursor.position();
        String::from_utf8(self.cursor.bytes(len)?).map_err(|_| err!(Corrupt, "the name at offset {at} is not UTF-8"))
    }

    /// A key and a value, as `StringStringEntryProto` has them.
    pub(super) fn entry(&mut self, len: u64) -> Result<(String, Vec<u8>)> {
        let (end, mut key, mut value) = (self.end_of(len), String::new(), Vec::new());
        while let Some(field) = self.field(end)? {
            match field {
                (1, Field::Bytes(len)) => key = self.text(len)?,
                (2, Field::Bytes(len)) => value = self.cursor.bytes(len)?,
                (_, other) => self.skip(other)?,
            }
        }
        Ok((key, value))
    }

    /// Adds the lengths of axes in a field, which may be packed. Past `max` of them, the rest are dropped.
    pub(super) fn dims(&mut self, field: Field, dims: &mut Vec<i64>, max: usize) -> Result<()> {
        let mut add = |len: u64| dims.extend((dims.len() <= max).then_some(len as i64));
        match field {
            Field::Varint(len) => add(len),
            Field::Bytes(len) => {
                let end = self.end_of(len);
                while self.cursor.position() < end {
                    add(self.varint()?);
                }
                if self.cursor.position() > end {
                    bail!(Corrupt, "a shape goes beyond its field, which ends at offset {end}");
                }
            }
            _ => bail!(Corrupt, "the shape before offset {} is not made of integers", self.cursor.position()),
        }
        Ok(())
    }
}

/// The numbers of a repeated field, in their packed encoding.
#[derive(Default)]
pub(super) struct Repeated {
    /// A field that is packed in one piece, as writers store large tensors, stays in the file.
    first: Option<Region>,
    rest: Vec<u8>,
}

impl Repeated {
    pub(super) fn add(&mut self, reader: &mut Reader, field: Field) -> Result<()> {
        match field {
            Field::Bytes(len) if self.is_empty() => self.first = Some(reader.cursor.skip(len)?),
            Field::Bytes(len) => self.rest.extend(reader.cursor.bytes(len)?),
            Field::Fixed32(bytes) => self.rest.extend(bytes),
            Field::Fixed64(bytes) => self.rest.extend(bytes),
            Field::Varint(mut value) => {
                while value >= 0x80 {
                    self.rest.push(value as u8 | 0x80);
                    value >>= 7;
                }
                self.rest.push(value as u8);
            }
        }
        Ok(())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.first.is_none() && self.rest.is_empty()
    }

    pub(super) fn bytes(&self) -> Result<Region> {
        let rest = (self.first.is_none() || !self.rest.is_empty()).then(|| Buffer::copy_of(&self.rest)).transpose()?;
        Region::joined(self.first.clone().into_iter().chain(rest.map(Region::of_buffer)))
    }
}
