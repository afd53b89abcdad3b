//! The conventions that make an HDF5 file one of NetCDF-4, and those that classic NetCDF shares.

use super::{attribute::text_value, dataset::unwritten, dimensions};
use crate::{dtype::DType, engine::LazyTensor, error::Result, limits::Limits, tensor::Tensor, tree::Value};

/// Attributes of the root that tell such a file.
pub(super) const PROPERTIES: &str = "_NCProperties";
pub(super) const IS_CLASSIC_MODEL: &str = "_nc3_strict";
pub(super) const FILL_VALUE: &str = "_FillValue";
/// Stands before the name of a variable that is called as a dimension, but is not its coordinate.
pub(super) const NOT_A_COORDINATE: &str = "_nc4_non_coord_";

/// Whether NetCDF keeps an attribute of this name for itself.
pub(super) fn is_reserved(attribute: &str) -> bool {
    matches!(attribute, PROPERTIES | IS_CLASSIC_MODEL | dimensions::CLASS | dimensions::NAME)
}

/// An attribute as NetCDF has it: characters are text, and one element is a scalar.
pub(in crate::formats) fn netcdf_attribute(name: &str, value: Value) -> Result<Value> {
    let tensor = match value {
        Value::Tensor(tensor) if tensor.len() == 1 => tensor.reshape(&[])?,
        Value::Tensor(tensor) => tensor,
        Value::List(mut items) if items.len() == 1 => return Ok(items.remove(0)),
        other => return Ok(other),
    };
    let DType::Bytes(len) = *tensor.dtype() else { return Ok(tensor.into()) };
    if name == FILL_VALUE {
        return Ok(tensor.into());
    }
    let loaded = tensor.load()?;
    let text = |bytes: &[u8]| text_value(&Vec::from_iter(bytes.iter().copied().filter(|&byte| byte != 0)));
    Ok(match loaded.rank() {
        0 => text(loaded.as_bytes()?),
        _ => Value::List(loaded.as_bytes()?.chunks(len.max(1) as usize).map(text).collect()),
    })
}

/// What stands for an unwritten element of a variable that has no fill value of its own. `None` for zeros.
fn default_fill(dtype: &DType) -> Result<Option<Tensor>> {
    const FLOAT: f64 = 9.969_209_968_386_869e36;
    let bytes: Vec<u8> = match dtype {
        DType::Int8 => (-127i8).to_le_bytes().into(),
        DType::Int16 => (-32767i16).to_le_bytes().into(),
        DType::Int32 => (-i32::MAX).to_le_bytes().into(),
        DType::Int64 => (1 - i64::MAX).to_le_bytes().into(),
        DType::UInt8 | DType::UInt16 | DType::UInt32 => vec![255; dtype.block().1],
        DType::UInt64 => (u64::MAX - 1).to_le_bytes().into(),
        DType::Float32 => (FLOAT as f32).to_le_bytes().into(),
        DType::Float64 => FLOAT.to_le_bytes().into(),
        _ => return Ok(None),
    };
    Tensor::from_bytes(bytes, dtype.clone(), &[]).map(Some)
}

/// A variable that is stored shorter than its dimension, with fill values after it up to `len` on `axis`.
pub(super) fn padded(tensor: LazyTensor, axis: usize, len: usize, limits: &Limits) -> Result<LazyTensor> {
    let mut shape = tensor.shape().to_vec();
    if len <= shape[axis] {
        return Ok(tensor);
    }
    shape[axis] = len - shape[axis];
    let fill = tensor.fill_value().cloned().map_or_else(|| default_fill(tensor.dtype()), |fill| Ok(Some(fill)))?;
    let padding = unwritten(tensor.dtype().clone(), &shape, fill, limits)?;
    LazyTensor::concat_along(axis, &[tensor, padding])
}
