//! Data types, as each version spells them.

use super::{
    Version,
    json::{Json, excerpt, field, json, named},
};
use crate::{
    dtype::{DType, DTypeKind, Field, Record},
    error::{Error, Result, bail, err},
    formats::npy::descr::parse_code,
    storage::Swap,
};

/// The type of an array's elements.
#[derive(Clone)]
pub(super) enum DataType {
    /// With what to swap, if the type itself says that it is big-endian.
    Fixed(DType, Option<Swap>),
    /// Strings of any length.
    Variable(Strings),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Strings {
    Text,
    Bytes,
}

/// The numbers that go by our own names in version 3.
fn has_plain_name(dtype: &DType) -> bool {
    use DTypeKind::{Bool, Complex, Float, Int, UInt};
    let is_extended = matches!(dtype, DType::LongDouble | DType::ComplexLongDouble);
    matches!(dtype.kind(), Bool | Int | UInt | Float | Complex) && !dtype.is_packed() && !is_extended
}

fn plain_type(name: &str) -> Option<DType> {
    name.parse().ok().filter(|dtype: &DType| has_plain_name(dtype) && dtype.to_string() == name)
}

fn unknown(json: &Json) -> Error {
    err!(Unsupported, "the data type {} is unknown", excerpt(json))
}

/// Fields that follow each other without gaps. One without a name is padding.
fn record(fields: Vec<(String, DataType, Vec<usize>)>) -> Result<DataType> {
    let (mut kept, mut swaps, mut offset) = (Vec::new(), Vec::new(), 0usize);
    for (name, data_type, shape) in fields {
        let DataType::Fixed(dtype, swap) = data_type else {
            bail!(Unsupported, "its field {name:?} holds objects, which are never read");
        };
        let field = Field::new(name, dtype, offset).with_shape(&shape);
        let end = offset.saturating_add(field.size()?);
        swaps.extend(swap.map(|swap| (offset..end, swap)));
        offset = end;
        if !(field.name().is_empty() && field.dtype().kind() == DTypeKind::Void) {
            kept.push(field);
        }
    }
    let swap = (!swaps.is_empty()).then_some(Swap::Fields(offset, swaps));
    Ok(DataType::Fixed(DType::Record(Record::new(kept, offset)?), swap))
}

/// `strings` is what the array's filters make of objects.
pub(super) fn parse_v2(json: &Json, strings: Option<Strings>) -> Result<DataType> {
    match json {
        Json::String(code) if code.trim_start_matches(['|', '<', '>']).starts_with('O') => {
            strings.map(DataType::Variable).ok_or_else(|| {
                err!(Unsupported, "this is an object array, whose pickle or other object codec is never run")
            })
        }
        // TensorStore names the types that NumPy lacks.
        Json::String(code) => match plain_type(code) {
            Some(dtype) => Ok(DataType::Fixed(dtype, None)),
            None => parse_code(code).map(|(dtype, swap)| DataType::Fixed(dtype, swap)),
        },
        Json::Array(fields) => {
            let parse_field = |entry: &Json| match entry.as_array().map(Vec::as_slice) {
                Some([Json::String(name), data_type, shape @ ..]) if shape.len() <= 1 => {
                    let shape = shape.first().map_or(Ok(Vec::new()), |shape| serde_json::from_value(shape.clone()));
                    Ok((name.clone(), parse_v2(data_type, None)?, shape.map_err(|_| unknown(entry))?))
                }
                _ => Err(unknown(entry)),
            };
            record(fields.iter().map(parse_field).collect::<Result<_>>()?)
        }
        _ => Err(unknown(json)),
    }
}

pub(super) fn parse_v3(json: &Json) -> Result<DataType> {
    let (name, config) = named(json)?;
    let length = || field::<u32>(&config, "length_bytes");
    let dtype = match &*name {
        "string" => return Ok(DataType::Variable(Strings::Text)),
        "bytes" | "variable_length_bytes" => return Ok(DataType::Variable(Strings::Bytes)),
        "fixed_length_utf32" => length()?.is_multiple_of(4).then_some(DType::Str(length()? / 4)),
        "null_terminated_bytes" => Some(DType::Bytes(length()?)),
        "raw_bytes" => Some(DType::Void(length()?)),
        "numpy.datetime64" | "numpy.timedelta64" => {
            let (unit, scale): (String, u32) = (field(&config, "unit")?, field(&config, "scale_factor")?);
            let suffix =
                if unit == "generic" { String::new() } else { format!("[{scale}{}]", unit.replace('μ', "u")) };
            DType::from_numpy_code(&format!("{}{suffix}", name.trim_start_matches("numpy.")))
        }
        "structured" | "struct" => {
            let parse_field = |entry: &Json| match (entry.get(0).or(entry.get("name")), entry) {
                (Some(Json::String(name)), _) => {
                    let data_type = entry.get(1).or(entry.get("data_type")).ok_or_else(|| unknown(entry))?;
                    Ok((name.clone(), parse_v3(data_type)?, Vec::new()))
                }
                _ => Err(unknown(entry)),
            };
            return record(field::<Vec<Json>>(&config, "fields")?.iter().map(parse_field).collect::<Result<_>>()?);
        }
        _ => match name.strip_prefix('r').and_then(|bits| bits.parse::<u32>().ok()) {
            Some(bits) => bits.is_multiple_of(8).then_some(DType::Void(bits / 8)),
            None => plain_type(&name),
        },
    };
    dtype.map(|dtype| DataType::Fixed(dtype, None)).ok_or_else(|| unknown(json))
}

/// What to swap if all of `dtype` is big-endian.
pub(super) fn swap_of(dtype: &DType) -> Option<Swap> {
    let DType::Record(record) = dtype else { return (dtype.swap_unit() > 1).then(|| Swap::Units(dtype.swap_unit())) };
    let of_field = |field: &Field| Some((field.offset()..field.offset() + field.size().ok()?, swap_of(field.dtype())?));
    Some(Swap::Fields(record.size(), record.fields().iter().filter_map(of_field).collect()))
}

/// Fails for a type that Zarr has no name for.
pub(super) fn spell(dtype: &DType, version: Version) -> Result<Json> {
    let sized = |name: &str| json!({"name": name, "configuration": {"length_bytes": dtype.block().1}});
    Ok(match (dtype, version) {
        _ if dtype.block().1 == 0 => bail!(Lossy, "Zarr cannot hold {dtype}, which has no bytes; write .cask"),
        (DType::Record(record), _) => spell_record(record, version)?,
        (DType::LongDouble | DType::ComplexLongDouble, _) => bail!(Lossy, "Zarr cannot hold {dtype}; write .cask"),
        _ if dtype.is_packed() => bail!(Lossy, "Zarr cannot hold {dtype}; cast it (--dtype float32), or write .cask"),
        (_, Version::V2) => match dtype.numpy_code() {
            Some(code) => format!("{}{code}", if dtype.swap_unit() > 1 { '<' } else { '|' }).into(),
            None => dtype.to_string().into(),
        },
        (DType::Str(_), _) => sized("fixed_length_utf32"),
        (DType::Bytes(_), _) => sized("null_terminated_bytes"),
        (DType::Void(_), _) => sized("raw_bytes"),
        (DType::DateTime(unit) | DType::TimeDelta(unit), _) => {
            let name = if dtype.kind() == DTypeKind::DateTime { "numpy.datetime64" } else { "numpy.timedelta64" };
            let base = if unit.base().is_empty() { "generic" } else { unit.base() };
            json!({"name": name, "configuration": {"unit": base, "scale_factor": unit.multiple()}})
        }
        _ => dtype.to_string().into(),
    })
}

fn spell_record(record: &Record, version: Version) -> Result<Json> {
    let mut fields = Vec::new();
    let mut end = 0;
    for field in record.fields() {
        if field.title().is_some() || field.offset() != end {
            break;
        }
        end += field.size()?;
        let data_type = spell(field.dtype(), version)?;
        fields.push(match (field.shape(), version) {
            ([], _) => json!([field.name(), data_type]),
            (shape, Version::V2) => json!([field.name(), data_type, shape]),
            (_, Version::V3) => {
                bail!(Lossy, "the field {:?} is an array, which only version 2 holds (--format zarr2)", field.name())
            }
        });
    }
    if end != record.size() || fields.len() != record.fields().len() {
        bail!(Lossy, "Zarr cannot hold records with padding or titles; repack their fields, or write .cask");
    }
    Ok(match version {
        Version::V2 => fields.into(),
        Version::V3 => json!({"name": "structured", "configuration": {"fields": fields}}),
    })
}
