//! Structured dtypes.

use std::{collections::HashSet, sync::Arc};

use super::DType;
use crate::error::{Result, bail, err};

/// The layout of a structured element: fields in ascending order, perhaps with padding around them.
///
/// ```
/// use tensorcask::{DType, Field, Record};
///
/// let position = Field::new("xyz", DType::Float32, 4).with_shape(&[3]).with_title("position");
/// let record = Record::new(vec![Field::new("id", DType::Int32, 0), position], 16)?;
/// assert_eq!((record.size(), record.fields()[0].name()), (16, "id"));
///
/// let xyz = record.field("xyz").unwrap();
/// assert_eq!((xyz.dtype(), xyz.shape(), xyz.offset(), xyz.title()), (&DType::Float32, &[3][..], 4, Some("position")));
/// # Ok::<(), tensorcask::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Record(Arc<(Vec<Field>, usize)>);

/// One field of a [`Record`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Field {
    name: String,
    title: Option<String>,
    dtype: DType,
    shape: Vec<usize>,
    offset: usize,
}

impl Record {
    /// A record of `size` bytes. Fields must have distinct names, come in order and not overlap.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` if the fields break these rules, and `LimitExceeded` if the record is too large.
    pub fn new(fields: Vec<Field>, size: usize) -> Result<Self> {
        let mut names = HashSet::new();
        let mut end = 0;
        for field in &fields {
            let name = field.name();
            if !names.insert(name) {
                bail!(InvalidArgument, "the record has two fields named {name:?}");
            }
            if field.offset < end {
                bail!(InvalidArgument, "field {name:?} overlaps the field before it, or is out of order");
            }
            end = field.offset.saturating_add(field.size()?);
            if end > size {
                bail!(InvalidArgument, "field {name:?} ends past the {size} bytes of its record");
            }
        }
        if size > i32::MAX as usize {
            bail!(LimitExceeded, "a record of {size} bytes is too large");
        }
        Ok(Self(Arc::new((fields, size))))
    }

    /// The fields, in the order of their offsets.
    pub fn fields(&self) -> &[Field] {
        &self.0.0
    }

    /// The field called `name`.
    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields().iter().find(|field| field.name == name)
    }

    /// The bytes of one record, padding included.
    pub fn size(&self) -> usize {
        self.0.1
    }
}

impl Field {
    /// A field of one element, `offset` bytes into its record.
    pub fn new(name: impl Into<String>, dtype: DType, offset: usize) -> Self {
        Self { name: name.into(), title: None, dtype, shape: Vec::new(), offset }
    }

    /// Makes the field a row-major array.
    pub fn with_shape(mut self, shape: &[usize]) -> Self {
        self.shape = shape.to_vec();
        self
    }

    /// Gives the field the second name that NumPy calls a title.
    pub fn with_title(mut self, title: impl Into<String>) -> Self {
        self.title = Some(title.into());
        self
    }

    /// The field's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The field's title.
    pub fn title(&self) -> Option<&str> {
        self.title.as_deref()
    }

    /// The type of the field's elements.
    pub fn dtype(&self) -> &DType {
        &self.dtype
    }

    /// The field's shape; empty for one element.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The bytes from the start of the record to the field.
    pub fn offset(&self) -> usize {
        self.offset
    }

    pub(crate) fn size(&self) -> Result<usize> {
        let Some(item) = self.dtype.item_size() else {
            bail!(InvalidArgument, "field {:?} cannot be of the packed type {}", self.name, self.dtype);
        };
        let size = self.shape.iter().try_fold(item, |size, &len| size.checked_mul(len));
        size.ok_or_else(|| err!(LimitExceeded, "the size of field {:?} overflows", self.name))
    }
}
