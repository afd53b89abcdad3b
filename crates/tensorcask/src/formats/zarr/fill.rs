//! Fill values, and the value that xarray masks.
//!
//! Our documents have the mask as netCDF does, as the attribute `_FillValue`. To xarray it is the fill value in
//! version 2, and in version 3 that attribute, in a spelling of its own.

use super::json::{Json, as_token, excerpt, float_name, from_base64, json, to_base64, to_value};
use crate::{
    dtype::{DType, DTypeKind},
    error::{Result, err},
    tensor::Tensor,
    tree::Value,
};

pub(super) const MASK: &str = "_FillValue";

/// The type of each half of a complex number.
fn part_of(complex: &DType) -> DType {
    if *complex == DType::Complex64 { DType::Float32 } else { DType::Float64 }
}

fn parse_float(json: &Json, dtype: &DType) -> Option<Vec<u8>> {
    let item = dtype.block().1;
    let number = match as_token(json).or(json.as_str()) {
        Some(text) if let Some(digits) = text.strip_prefix("0x") => {
            let bits = u64::from_str_radix(digits, 16).ok().filter(|_| digits.len() <= 2 * item)?;
            return Some(bits.to_le_bytes().get(..item)?.to_vec());
        }
        Some(text) => text.parse().ok()?,
        None => json.as_f64()?,
    };
    Some(Tensor::from_vec(vec![number], &[]).ok()?.cast(dtype.clone()).ok()?.as_bytes().ok()?.to_vec())
}

fn parse_integer(json: &Json, item: usize, is_signed: bool) -> Option<Vec<u8>> {
    let whole = || json.as_f64().filter(|number| number.fract() == 0.0).map(|number| number as i128);
    let number = json.as_number().and_then(|number| number.as_i128()).or_else(whole)?;
    let range = if is_signed { -(1 << (8 * item - 1))..1 << (8 * item - 1) } else { 0..1i128 << (8 * item) };
    range.contains(&number).then(|| number.to_le_bytes()[..item].to_vec())
}

fn padded(mut bytes: Vec<u8>, item: usize) -> Option<Vec<u8>> {
    (bytes.len() <= item).then(|| bytes.resize(item, 0))?;
    Some(bytes)
}

fn parse_bytes(json: &Json, dtype: &DType) -> Option<Vec<u8>> {
    let item = dtype.block().1;
    match (dtype.kind(), json) {
        // Old writers give this for any type.
        (_, Json::Number(number)) if number.as_u64() == Some(0) => Some(vec![0; item]),
        (DTypeKind::Bool, _) => Some(vec![json.as_bool().or((json == 1).then_some(true))?.into()]),
        (DTypeKind::DateTime | DTypeKind::TimeDelta, _) if json == "NaT" => Some(i64::MIN.to_le_bytes().into()),
        (DTypeKind::Int | DTypeKind::DateTime | DTypeKind::TimeDelta, _) => parse_integer(json, item, true),
        (DTypeKind::UInt, _) => parse_integer(json, item, false),
        (DTypeKind::Float, _) => parse_float(json, dtype),
        (DTypeKind::Complex, Json::Array(parts)) if parts.len() == 2 => {
            Some([parse_float(&parts[0], &part_of(dtype))?, parse_float(&parts[1], &part_of(dtype))?].concat())
        }
        (DTypeKind::Complex, _) => padded(parse_float(json, &part_of(dtype))?, item),
        (DTypeKind::Str, _) => {
            padded(json.as_str()?.chars().flat_map(|it| u32::from(it).to_le_bytes()).collect(), item)
        }
        (DTypeKind::Record, Json::Object(fields)) => {
            let DType::Record(record) = dtype else { return None };
            let parts = record.fields().iter().map(|field| parse_bytes(fields.get(field.name())?, field.dtype()));
            Some(parts.collect::<Option<Vec<_>>>()?.concat())
        }
        (_, Json::Array(_)) => padded(serde_json::from_value(json.clone()).ok()?, item),
        _ => padded(from_base64(json)?, item),
    }
}

/// The scalar that `json` spells. A record comes in its stored byte order.
pub(super) fn parse(json: &Json, dtype: &DType) -> Result<Tensor> {
    let scalar = parse_bytes(json, dtype).and_then(|bytes| Tensor::from_bytes(bytes, dtype.clone(), &[]).ok());
    scalar.ok_or_else(|| err!(Corrupt, "its fill value {} is no {dtype}", excerpt(json)))
}

fn floats_of(scalar: &Tensor) -> Result<Vec<f64>> {
    match scalar.dtype().kind() {
        DTypeKind::Complex => {
            Tensor::from_bytes(scalar.as_bytes()?.to_vec(), part_of(scalar.dtype()), &[2])?.to_vec_f64()
        }
        _ => scalar.to_vec_f64(),
    }
}

fn trimmed(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)]
}

/// A number, a bool or a string as such. `None` for other types.
pub(super) fn to_plain(dtype: &DType, bytes: &[u8]) -> Option<Value> {
    let unsigned = || bytes.iter().rev().fold(0u64, |number, &byte| number << 8 | u64::from(byte));
    let unused_bits = || 64 - 8 * bytes.len() as u32;
    Some(match dtype.kind() {
        DTypeKind::Bool => (bytes[0] != 0).into(),
        DTypeKind::UInt => unsigned().into(),
        DTypeKind::Int => (((unsigned() << unused_bits()) as i64) >> unused_bits()).into(),
        DTypeKind::Float => Tensor::from_bytes(bytes.to_vec(), dtype.clone(), &[]).ok()?.get_f64(&[]).ok()?.into(),
        DTypeKind::Bytes => Value::Bytes(trimmed(bytes).into()),
        DTypeKind::Str => {
            let letters = bytes.as_chunks().0.iter().map(|&code| char::from_u32(u32::from_le_bytes(code)));
            letters.collect::<Option<String>>()?.trim_end_matches('\0').into()
        }
        _ => return None,
    })
}

pub(super) fn spell(scalar: &Tensor) -> Result<Json> {
    let float = |number: f64| float_name(number).map_or_else(|| number.into(), Json::from);
    let (dtype, bytes) = (scalar.dtype(), scalar.as_bytes()?);
    Ok(match (dtype.kind(), to_plain(dtype, bytes)) {
        (DTypeKind::Float, _) => float(floats_of(scalar)?[0]),
        (DTypeKind::Complex, _) => floats_of(scalar)?.into_iter().map(float).collect(),
        (DTypeKind::DateTime | DTypeKind::TimeDelta, _) => bytemuck::pod_read_unaligned::<i64>(bytes).into(),
        (_, Some(Value::Bytes(bytes))) => to_base64(&bytes),
        (_, Some(plain)) => crate::tree::to_json(&plain).unwrap_or_default(),
        (DTypeKind::Str, None) => return Err(err!(Lossy, "its fill value is no valid text")),
        (_, None) => to_base64(bytes),
    })
}

/// The attribute for a scalar that is masked.
pub(super) fn mask_attribute(scalar: &Tensor) -> Value {
    scalar.as_bytes().ok().and_then(|bytes| to_plain(scalar.dtype(), bytes)).unwrap_or_else(|| scalar.into())
}

/// The scalar that a mask attribute stands for, if it is one of `dtype`.
pub(super) fn mask_of(attribute: &Value, dtype: &DType) -> Option<Tensor> {
    let json = match attribute {
        Value::List(items) if items.len() == 1 => return mask_of(&items[0], dtype),
        Value::Tensor(tensor) if tensor.len() == 1 => spell(&tensor.reshape(&[]).ok()?.load().ok()?).ok()?,
        Value::Number(number) if let Some(name) = float_name(number.as_f64()) => name.into(),
        Value::Bytes(bytes) => to_base64(bytes),
        Value::Str(text) if dtype.kind() == DTypeKind::Bytes => to_base64(text.as_bytes()),
        other => crate::tree::to_json(other)?,
    };
    parse(&json, dtype).ok()
}

/// The mask attribute of version 3.
pub(super) fn spell_mask(mask: &Tensor) -> Result<Json> {
    let double = |number: f64| to_base64(&number.to_le_bytes());
    Ok(match mask.dtype().kind() {
        DTypeKind::Float => double(floats_of(mask)?[0]),
        DTypeKind::Complex => json!(floats_of(mask)?.into_iter().map(double).collect::<Vec<_>>()),
        _ => spell(mask)?,
    })
}

/// The inverse of [`spell_mask`]. What is spelled otherwise stays as it is.
pub(super) fn parse_mask(json: &Json, dtype: &DType) -> Value {
    let double = |json: &Json| Some(f64::from_le_bytes(from_base64(json)?.try_into().ok()?));
    let complex = || {
        let bytes = [double(json.get(0)?)?, double(json.get(1)?)?].map(f64::to_le_bytes).concat();
        Some(Tensor::from_bytes(bytes, DType::Complex128, &[]).ok()?.into())
    };
    let parsed = match dtype.kind() {
        DTypeKind::Float => double(json).map(Value::from),
        DTypeKind::Complex => complex(),
        DTypeKind::Bytes => from_base64(json).map(Value::Bytes),
        _ => None,
    };
    parsed.unwrap_or_else(|| to_value(json))
}
