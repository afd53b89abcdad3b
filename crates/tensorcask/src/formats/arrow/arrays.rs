//! Tensors to and from the arrays of arrow-rs 60, with the feature `arrow-60`.
//!
//! The first axis is the rows. Memory is shared, except that bools are packed, and that a tensor which is not
//! row-major or lies in several batches is copied.
//!
//! ```
//! use tensorcask::{Tensor, arrow_60};
//!
//! let images = Tensor::from_vec(vec![0u8; 10 * 28 * 28], &[10, 28, 28])?;
//! let (field, column) = arrow_60::to_array("image", &images)?;
//! assert_eq!((field.extension_type_name(), column.len()), (Some("arrow.fixed_shape_tensor"), 10));
//! assert_eq!(arrow_60::from_array(&field, &column)?.as_ptr(), images.as_ptr());
//!
//! let table = arrow_60::to_batch(&images.into())?;
//! assert!(arrow_60::from_batches(&table.schema(), &[table])?.get("array").is_some());
//! # Ok::<(), tensorcask::Error>(())
//! ```

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions, make_array};
use arrow_data::ArrayData;
use arrow_schema::{ArrowError, DataType, Field, Schema};

use super::{
    column::{self, Array, Column, Node, Table},
    types::children,
};
use crate::{
    buffer::Buffer,
    error::{Error, Result, bail, err},
    formats::Document,
    limits::Limits,
    storage::Region,
    tensor::Tensor,
    tree::{Map, Value},
};

/// A row-major tensor.
struct Shared(Tensor);

impl AsRef<[u8]> for Shared {
    fn as_ref(&self) -> &[u8] {
        self.0.as_bytes().unwrap_or_default()
    }
}

fn refused(error: ArrowError) -> Error {
    err!(InvalidArgument, "{error}")
}

fn export(data_type: &DataType, node: &Node) -> Result<ArrayData> {
    let buffer = |data| Ok(arrow_buffer::Buffer::from(bytes::Bytes::from_owner(Shared(data?))));
    let buffers = node.data.iter().map(|data| buffer(data.share_or_load())).collect::<Result<_>>()?;
    let children =
        children(data_type).into_iter().zip(&node.children).map(|(field, node)| export(field.data_type(), node));
    let builder = ArrayData::builder(data_type.clone()).len(node.len).buffers(buffers).align_buffers(true);
    builder.child_data(children.collect::<Result<_>>()?).build().map_err(refused)
}

/// `data` comes from an array, which has applied every offset but those into bits.
fn import(data: &ArrayData) -> Result<Array> {
    let region = |buffer: &arrow_buffer::Buffer| Region::of_buffer(Buffer::from_owner(buffer.clone()));
    let bits = |buffer, offset: usize| Array::unpack(region(buffer)).part(offset as u64, data.len() as u64);
    Ok(Array {
        len: data.len() as u64,
        null_count: data.null_count() as u64,
        validity: data.nulls().map_or_else(|| Ok(Region::empty()), |nulls| bits(nulls.buffer(), nulls.offset()))?,
        data: match data.buffers().first() {
            Some(buffer) if *data.data_type() == DataType::Boolean => bits(buffer, data.offset())?,
            other => other.map_or_else(Region::empty, region),
        },
        children: data.child_data().iter().map(import).collect::<Result<_>>()?,
    })
}

fn import_checked(field: &Field, array: &dyn arrow_array::Array) -> Result<Array> {
    if !field.data_type().equals_datatype(array.data_type()) {
        bail!(
            TypeMismatch,
            "the field {:?} is {}, but its array {}",
            field.name(),
            field.data_type(),
            array.data_type()
        );
    }
    import(&array.to_data())
}

/// A plain column for a vector, and else an `arrow.fixed_shape_tensor` column, whose shape is in the field.
///
/// # Errors
///
/// Fails if Arrow has no such dtype or shape, or if a [read](crate#errors) fails.
pub fn to_array(name: &str, tensor: &Tensor) -> Result<(Field, ArrayRef)> {
    let Column { field, node } = Column::fixed(name, &tensor.into())?;
    let array = make_array(export(field.data_type(), &node)?);
    Ok((field, array))
}

/// The tensor in a column of numbers, of lists that have one length, or of fixed-shape tensors. It must have no nulls.
///
/// # Errors
///
/// Fails if the column has nulls, ragged lists or no numbers.
pub fn from_array(field: &Field, array: &dyn arrow_array::Array) -> Result<Tensor> {
    match column::value(field, &[import_checked(field, array)?], &Limits::new(), &mut 0)? {
        Value::Tensor(tensor) => tensor.view().or_else(|_| tensor.load_aligned()),
        _ => bail!(TypeMismatch, "the rows of {:?} vary in shape, so they are no single tensor", field.name()),
    }
}

/// The table that an .arrow file of `value` would hold. A lone tensor is the column `array`.
///
/// # Errors
///
/// `Lossy` if the value is no table, or if a [read](crate#errors) fails.
pub fn to_batch(value: &Value) -> Result<RecordBatch> {
    let document = &Document { stem: "array".into(), ..Document::of(value.clone()) };
    let Table { schema, rows, columns, losses } = Table::of(document)?;
    if !losses.is_empty() {
        bail!(Lossy, "{}", losses.join("; "));
    }
    let arrays =
        schema.fields.iter().zip(&columns).map(|(field, node)| export(field.data_type(), node).map(make_array));
    let (arrays, options) = (arrays.collect::<Result<_>>()?, RecordBatchOptions::new().with_row_count(Some(rows)));
    RecordBatch::try_new_with_options(Arc::new(schema), arrays, &options).map_err(refused)
}

/// A map with a tensor for each column, or a list of them for `arrow.variable_shape_tensor`.
/// A column that holds no tensors is an error.
///
/// # Errors
///
/// Fails if a column holds no tensors, or if the batches have different schemas.
pub fn from_batches(schema: &Schema, batches: &[RecordBatch]) -> Result<Value> {
    let mut root = Map::new();
    for (at, field) in schema.fields.iter().enumerate() {
        let array = |batch: &RecordBatch| {
            import_checked(field, batch.columns().get(at).ok_or_else(|| err!(InvalidArgument, "a batch lacks it"))?)
        };
        let arrays: Result<Vec<_>> = batches.iter().map(array).collect();
        let value = arrays.and_then(|arrays| column::value(field, &arrays, &Limits::new(), &mut 0));
        if root.insert(field.name().as_str(), value.map_err(|error| error.in_tensor(field.name()))?).is_some() {
            bail!(InvalidArgument, "two columns are called {:?}", field.name());
        }
    }
    Ok(root.into())
}
