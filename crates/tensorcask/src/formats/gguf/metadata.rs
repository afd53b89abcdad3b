//! Writes the entries of the metadata, each with its type.

use super::header::{ARRAY, SCALAR_TYPES, STRING};
use crate::{dtype::DType, engine::LazyTensor, error::Result, formats::fits_dtype, tree::Value};

pub(super) fn write_string(out: &mut Vec<u8>, text: &[u8]) {
    out.extend((text.len() as u64).to_le_bytes());
    out.extend(text);
}

fn type_id(dtype: &DType) -> Option<u32> {
    SCALAR_TYPES.iter().find(|(_, known)| known == dtype).map(|(id, _)| *id)
}

/// The types that llama.cpp expects come first: uint32 for a count, int32 in an array, float32 for a float.
fn default_dtype(value: &Value) -> Option<DType> {
    use DType::*;
    let is_float = |item: &Value| item.as_number().is_some_and(|number| number.is_float());
    let candidates: &[DType] = match value {
        Value::List(items) if items.is_empty() => &[],
        Value::List(items) if items.iter().any(is_float) => &[Float32, Float64],
        Value::List(_) => &[Bool, Int32, Int64, UInt64],
        _ if is_float(value) => &[Float32, Float64],
        _ => &[Bool, UInt32, Int32, UInt64, Int64],
    };
    candidates.iter().find(|dtype| fits_dtype(value, dtype)).cloned()
}

/// Writes a value that fits `dtype`, or text if there is none. Returns `None` if it is something else.
fn write_item(out: &mut Vec<u8>, item: &Value, dtype: Option<&DType>) -> Option<()> {
    match (item, dtype) {
        (Value::Str(text), None) => write_string(out, text.as_bytes()),
        (Value::Bytes(bytes), None) => write_string(out, bytes),
        (Value::Bool(flag), Some(_)) => out.push((*flag).into()),
        (Value::Number(number), Some(DType::Float32)) => out.extend((number.as_f64() as f32).to_le_bytes()),
        (Value::Number(number), Some(DType::Float64)) => out.extend(number.as_f64().to_le_bytes()),
        (Value::Number(number), Some(dtype)) => out.extend(&number.as_int::<i128>()?.to_le_bytes()[..dtype.block().1]),
        _ => return None,
    }
    Some(())
}

/// The type, and for an array its length.
fn head(item_type: u32, len: Option<usize>) -> Vec<u8> {
    match len {
        Some(len) => [&ARRAY.to_le_bytes()[..], &item_type.to_le_bytes(), &(len as u64).to_le_bytes()].concat(),
        None => item_type.to_le_bytes().into(),
    }
}

fn encode_tensor(tensor: &LazyTensor) -> Result<Option<Vec<u8>>> {
    let Some(item_type) = type_id(tensor.dtype()).filter(|_| tensor.rank() <= 1) else { return Ok(None) };
    tensor.limits().check_index(tensor.byte_len())?;
    let mut out = head(item_type, tensor.shape().first().copied());
    tensor.write_to(&mut out)?;
    Ok(Some(out))
}

/// The type and the bytes of a value, or `None` if llama.cpp reads no such value, as with a list of lists.
pub(super) fn encode(value: &Value, dtype: Option<DType>) -> Result<Option<Vec<u8>>> {
    if let Some(tensor) = value.tensor() {
        return encode_tensor(tensor?);
    }
    let dtype = dtype.filter(|dtype| type_id(dtype).is_some() && fits_dtype(value, dtype));
    let dtype = dtype.or_else(|| default_dtype(value));
    let mut out = head(dtype.as_ref().and_then(type_id).unwrap_or(STRING), value.as_list().map(<[_]>::len));
    let items = value.as_list().unwrap_or(std::slice::from_ref(value));
    Ok(items.iter().try_for_each(|item| write_item(&mut out, item, dtype.as_ref())).map(|()| out))
}
