//! What a file holds, as rows of tensors and other values.
//!
//! A kind of tagged map, such as a sparse tensor, gets a module here and a line in [`ROWS`] or [`VIEWS`].

mod hash;
pub(crate) mod labelled;
mod print;
mod sparse;

use serde::{Serialize, Serializer, ser::SerializeMap};
use tensorcask::{Archive, Error, LazyTensor, Result, Value};

use crate::{failure::Outcome, terminal::Stdout};

/// Each gives the row of the values that it knows, and `None` for all others.
const ROWS: &[RowOf] = &[
    plain_row,
    labelled::labels_row,
    sparse::row,
    // One line for each kind of tagged map that counts as a tensor.
];

/// Each prints the values that it knows for `show`, given their name, and returns `None` for all others.
pub(crate) const VIEWS: &[View] = &[
    labelled::block_view,
    // One line for each kind of tagged map that has a better form than its dense values or its listing.
];

type RowOf = fn(&Value) -> Option<Result<Row>>;
type View = fn(&str, &Value, &mut Stdout) -> Option<Outcome<()>>;

/// A tensor, or what stands for one.
#[derive(Default)]
pub(crate) struct Row {
    pub(crate) name: String,
    /// Empty, and the shape `None`, if the tensor is unreadable.
    pub(crate) dtype: String,
    pub(crate) shape: Option<Vec<usize>>,
    pub(crate) dim_names: Option<Vec<String>>,
    pub(crate) bytes: u64,
    /// More keys for `ls --json`, such as `columns`.
    pub(crate) details: Vec<(&'static str, serde_json::Value)>,
    /// The same for people.
    pub(crate) note: String,
    /// The values that are hashed and shown, or why they cannot be had although the tensor is sound.
    pub(crate) dense: Option<Result<LazyTensor>>,
    /// In place of `dense` where only a few values are read, so that no limit on its size is needed.
    pub(crate) shown: Option<LazyTensor>,
    pub(crate) sha256: Option<String>,
    pub(crate) error: Option<Error>,
}

impl Row {
    pub(crate) fn of_tensor(tensor: &LazyTensor) -> Self {
        let lens = |chunks: &[usize]| chunks.iter().map(usize::to_string).collect::<Vec<_>>().join(", ");
        Self {
            details: tensor.chunks().map(|chunks| ("chunks", chunks.into())).into_iter().collect(),
            note: tensor.chunks().map_or_else(String::new, |chunks| format!("chunks [{}]", lens(chunks))),
            dtype: tensor.dtype().to_string(),
            shape: Some(tensor.shape().into()),
            dim_names: tensor.dim_names().map(Into::into),
            bytes: tensor.byte_len(),
            dense: Some(Ok(tensor.clone())),
            ..Self::default()
        }
    }

    /// `None` if the value is no tensor.
    pub(crate) fn of(name: &str, value: &Value) -> Option<Self> {
        let row = ROWS.iter().find_map(|row_of| row_of(value))?;
        let row = row.unwrap_or_else(|error| Self { error: Some(error), ..Self::default() });
        Some(Self { name: name.into(), ..row })
    }

    pub(crate) fn elements(&self) -> u64 {
        self.shape.as_ref().map_or(0, |shape| shape.iter().fold(1, |count, &len| count.saturating_mul(len as u64)))
    }

    /// `[3, 4]`, or `[row: 3, column: 4]`.
    pub(crate) fn shape_text(&self) -> String {
        let axis = |(at, len): (usize, &usize)| match self.dim_names.as_ref().and_then(|names| names.get(at)) {
            Some(name) if !name.is_empty() => format!("{name}: {len}"),
            _ => len.to_string(),
        };
        let axes = |shape: &Vec<usize>| shape.iter().enumerate().map(axis).collect::<Vec<_>>().join(", ");
        self.shape.as_ref().map_or_else(String::new, |shape| format!("[{}]", axes(shape)))
    }
}

fn plain_row(value: &Value) -> Option<Result<Row>> {
    match value {
        Value::Tensor(tensor) => Some(Ok(Row::of_tensor(tensor))),
        Value::Unreadable(error) => Some(Err(error.clone())),
        _ => None,
    }
}

impl Serialize for Row {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("name", &self.name)?;
        map.serialize_entry("dtype", &self.shape.as_ref().map(|_| &self.dtype))?;
        map.serialize_entry("shape", &self.shape)?;
        self.dim_names.iter().try_for_each(|names| map.serialize_entry("dim_names", names))?;
        self.details.iter().try_for_each(|(key, detail)| map.serialize_entry(key, detail))?;
        self.sha256.iter().try_for_each(|hash| map.serialize_entry("sha256", hash))?;
        self.error.iter().try_for_each(|error| map.serialize_entry("error", error.reason()))?;
        map.end()
    }
}

pub(crate) struct Listing<'a> {
    pub(crate) archive: &'a Archive,
    pub(crate) rows: Vec<Row>,
    /// Each second name of a tensor, with its first.
    pub(crate) ties: Vec<(String, String)>,
    /// All that is no tensor.
    pub(crate) values: Vec<(String, &'a Value)>,
}

impl<'a> Listing<'a> {
    pub(crate) fn of(archive: &'a Archive) -> Result<Self> {
        let mut listing = Self { archive, rows: Vec::new(), ties: archive.ties()?, values: Vec::new() };
        for (name, value) in archive.entries()? {
            match Row::of(&name, value) {
                Some(row) => listing.rows.push(row),
                // The info of a file's TensorMap is its metadata too.
                None if archive.root().is_tensor_map()
                    && name.strip_prefix("info/").and_then(|key| archive.metadata().get(key)) == Some(value) => {}
                None => listing.values.push((name, value)),
            }
        }
        Ok(listing)
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.rows.iter().fold(0, |bytes, row| bytes.saturating_add(row.bytes))
    }
}
