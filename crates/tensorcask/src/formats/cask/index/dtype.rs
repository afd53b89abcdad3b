//! Dtypes and shapes in the index.

use crate::{
    dtype::{DType, Field, Record},
    error::{Result, bail},
    formats::cask::wire::{Cursor, IndexWriter, newer},
    layout::Dims,
    limits::Limits,
};

pub(super) fn write_shape(writer: &mut IndexWriter, shape: &[usize]) {
    writer.size(shape.len());
    shape.iter().for_each(|&len| writer.size(len));
}

pub(super) fn read_shape(cursor: &mut Cursor<'_>, limits: &Limits) -> Result<Dims<usize>> {
    let rank = cursor.count()?;
    limits.check_rank(rank)?;
    (0..rank).map(|_| cursor.varint()).collect()
}

pub(super) fn write(writer: &mut IndexWriter, dtype: &DType) {
    writer.blob(dtype.to_string());
    let DType::Record(record) = dtype else { return };
    writer.size(record.size());
    writer.size(record.fields().len());
    for field in record.fields() {
        writer.blob(field.name());
        writer.byte(field.title().is_some().into());
        field.title().into_iter().for_each(|title| writer.blob(title));
        writer.size(field.offset());
        write(writer, field.dtype());
        write_shape(writer, field.shape());
    }
}

/// Reads the dtypes of one index.
#[derive(Default)]
pub(super) struct Reader<'a> {
    /// Most tensors have the dtype of the one before.
    last: Option<(&'a str, DType)>,
    members: u64,
}

impl<'a> Reader<'a> {
    pub(super) fn read(&mut self, cursor: &mut Cursor<'a>, limits: &Limits, depth: usize) -> Result<DType> {
        match (cursor.text()?, &self.last) {
            ("record", _) => self.record(cursor, limits, depth + 1),
            (name, Some((known, dtype))) if name == *known => Ok(dtype.clone()),
            (name, _) => {
                // Only the one true name counts: a later version may give an alias another meaning.
                let dtype = name.parse().ok().filter(|dtype: &DType| dtype.to_string() == name);
                let dtype = dtype.ok_or_else(|| newer(format_args!("the dtype {name:.40?}")))?;
                Ok(self.last.insert((name, dtype)).1.clone())
            }
        }
    }

    fn record(&mut self, cursor: &mut Cursor<'a>, limits: &Limits, depth: usize) -> Result<DType> {
        limits.check_nesting(depth)?;
        let (size, count) = (cursor.varint()?, cursor.count()?);
        self.members += count as u64;
        limits.check_nodes(self.members)?;
        let mut fields = Vec::new();
        for _ in 0..count {
            let name = cursor.text()?;
            let title = match cursor.byte()? {
                0 => None,
                1 => Some(cursor.text()?),
                count => bail!(Corrupt, "the field {name:?} of a record claims {count} titles"),
            };
            let offset = cursor.varint()?;
            let field = Field::new(name, self.read(cursor, limits, depth)?, offset);
            fields.push(title.into_iter().fold(field, Field::with_title).with_shape(&read_shape(cursor, limits)?));
        }
        match Record::new(fields, size) {
            Ok(record) => Ok(DType::Record(record)),
            Err(error) => bail!(Corrupt, "{}", error.reason()),
        }
    }
}
