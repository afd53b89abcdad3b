//! Dtypes as datatype messages, in the forms that h5py gives them.

use super::bytes::Bytes;
use crate::{
    dtype::{DType, DTypeKind, Field, Record},
    error::{Error, Result, bail, err},
    formats::hdf5::{
        Dialect,
        datatype::{COMPLEX, FLOATS, IMPLIES_FIRST_BIT, NUMPY_TAG, class},
        fields::size_for,
    },
};

/// The size of an element of variable length.
pub(super) const VARIABLE_LEN: usize = 16;
pub(super) const MAX_RANK: usize = 32;

fn start(class: u8, version: u8, flags: usize, size: usize) -> Bytes {
    Bytes::of([version << 4 | class]).size(flags, 3).size(size, 4)
}

fn integer(size: usize, is_signed: bool) -> Bytes {
    start(class::INTEGER, 1, usize::from(is_signed) << 3, size).uint(0, 2).size(8 * size, 2)
}

fn float(dtype: &DType, exponent: u8, mantissa: u8) -> Bytes {
    let normalization = if *dtype == DType::LongDouble { 0 } else { IMPLIES_FIRST_BIT as usize };
    let sign = usize::from(exponent + mantissa);
    let head = start(class::FLOAT, 1, sign << 8 | normalization, dtype.block().1).uint(0, 2).size(sign + 1, 2);
    head.bytes([mantissa, exponent, 0, mantissa]).uint((1 << (exponent - 1)) - 1, 4)
}

pub(super) fn opaque(size: usize, tag: &str) -> Bytes {
    let len = if tag.is_empty() { 0 } else { (tag.len() + 1).next_multiple_of(8) };
    start(class::OPAQUE, 1, len, size).bytes(Bytes::of(tag).padded_to(len))
}

/// A string of `size` bytes that a NUL may end, as C's are.
pub(super) fn terminated_string(size: usize) -> Bytes {
    start(class::STRING, 1, 0, size)
}

/// A string of variable length, in UTF-8.
pub(super) fn text() -> Bytes {
    start(class::VARIABLE, 1, 0x101, VARIABLE_LEN).bytes(integer(1, false))
}

/// A list of references, of variable length.
pub(super) fn references() -> Bytes {
    start(class::VARIABLE, 1, 0, VARIABLE_LEN).bytes(start(class::REFERENCE, 1, 0, 8))
}

/// A reference to a dataset and the number of one of its axes, in 16 bytes.
pub(super) fn axis_reference() -> Bytes {
    let dataset = Bytes::default().name("dataset").uint(0, 1).bytes(start(class::REFERENCE, 1, 0, 8));
    start(class::COMPOUND, 3, 2, 16).bytes(dataset).name("dimension").uint(8, 1).bytes(integer(4, true))
}

fn record(record: &Record, dialect: Dialect) -> Result<Bytes> {
    if !(1..=usize::from(u16::MAX)).contains(&record.fields().len()) {
        bail!(Lossy, "HDF5 cannot hold a record of {} fields; write .cask", record.fields().len());
    }
    let mut bytes = start(class::COMPOUND, 3, record.fields().len(), record.size());
    for field in record.fields() {
        let (name, shape) = (field.name(), field.shape());
        if name.is_empty()
            || name.contains('\0')
            || field.title().is_some()
            || shape.contains(&0)
            || shape.len() > MAX_RANK
        {
            bail!(Lossy, "HDF5 cannot hold the field {name:?}, for its name, its title or its shape; write .cask");
        }
        bytes = bytes.name(name).size(field.offset(), size_for(record.size() as u64));
        if !shape.is_empty() {
            let array = start(class::ARRAY, 3, 0, field.size()?).size(shape.len(), 1);
            bytes = bytes.bytes(shape.iter().fold(array, |array, &len| array.size(len, 4)));
        }
        bytes = bytes.bytes(fixed(field.dtype(), dialect)?);
    }
    Ok(bytes)
}

fn refusal(dtype: &DType, dialect: Dialect) -> Error {
    let way_out = match dtype.kind() {
        DTypeKind::Float | DTypeKind::Quantized => "cast it (--dtype float32), or write .cask",
        DTypeKind::DateTime | DTypeKind::TimeDelta => "save numbers with a units attribute, or write .h5 or .cask",
        _ => "write .cask",
    };
    err!(Lossy, "{} cannot hold {dtype}; {way_out}", dialect.format().info().title)
}

/// The datatype whose stored bytes are those of `dtype`.
fn fixed(dtype: &DType, dialect: Dialect) -> Result<Bytes> {
    use DType::*;
    let size = dtype.item_size().filter(|&size| size > 0).ok_or_else(|| refusal(dtype, dialect))?;
    let is_hdf5 = dialect == Dialect::Hdf5;
    Ok(match dtype {
        Bool => start(class::ENUM, 3, 2, 1).bytes(integer(1, true)).name("FALSE").name("TRUE").bytes([0, 1]),
        Int8 | Int16 | Int32 | Int64 => integer(size, true),
        UInt8 | UInt16 | UInt32 | UInt64 => integer(size, false),
        Bytes(1) if !is_hdf5 => terminated_string(1),
        Bytes(_) => start(class::STRING, 1, 1, size),
        Record(fields) => record(fields, dialect)?,
        Void(_) if is_hdf5 => opaque(size, ""),
        Str(_) | DateTime(_) | TimeDelta(_) if is_hdf5 => {
            opaque(size, &format!("{NUMPY_TAG}<{}", dtype.numpy_code().unwrap_or_default()))
        }
        _ if let Some((_, part)) = COMPLEX.iter().find(|(complex, _)| complex == dtype) => {
            let parts = vec![Field::new("r", part.clone(), 0), Field::new("i", part.clone(), size / 2)];
            record(&crate::dtype::Record::new(parts, size)?, dialect).map_err(|_| refusal(dtype, dialect))?
        }
        // The library would take the largest values of float8_e4m3fn for infinities, and NetCDF any narrow float for text.
        _ => match FLOATS.iter().find(|(known, ..)| known == dtype && *dtype != Float8E4M3Fn) {
            Some(&(_, exponent, mantissa)) if is_hdf5 || matches!(size, 4 | 8) => float(dtype, exponent, mantissa),
            _ => return Err(refusal(dtype, dialect)),
        },
    })
}

/// The datatype of a dataset or an attribute. Strings of characters get a variable length.
pub(super) fn of(dtype: &DType, dialect: Dialect) -> Result<Bytes> {
    let bytes = if matches!(dtype, DType::Str(1..)) { text() } else { fixed(dtype, dialect)? };
    if bytes.0.len() > usize::from(u16::MAX) {
        bail!(Lossy, "HDF5 cannot hold a record whose description takes over 64 KiB; write .cask");
    }
    Ok(bytes)
}
