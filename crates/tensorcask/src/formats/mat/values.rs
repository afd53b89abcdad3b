//! MATLAB's kinds of array as values of the tree, for both versions.

use crate::{
    dtype::{DType, Field, Record},
    engine::LazyTensor,
    error::{Error, Result, bail, err},
    formats::hdf5::nested,
    layout::{Layout, unravel},
    s,
    sparse::{SparseLayout, SparseTensor},
    tensor::Tensor,
    tree::Value,
};

/// The numeric classes, in the order of their numbers in version 5.
pub(super) const NUMBERS: [(&str, DType); 10] = [
    ("double", DType::Float64),
    ("single", DType::Float32),
    ("int8", DType::Int8),
    ("uint8", DType::UInt8),
    ("int16", DType::Int16),
    ("uint16", DType::UInt16),
    ("int32", DType::Int32),
    ("uint32", DType::UInt32),
    ("int64", DType::Int64),
    ("uint64", DType::UInt64),
];

/// The dtype whose elements are a real and an imaginary part. For integers that is a record.
pub(super) fn complex_of(part: &DType) -> Result<DType> {
    let size = part.block().1;
    let fields = || vec![Field::new("real", part.clone(), 0), Field::new("imag", part.clone(), size)];
    Ok(match part {
        DType::Float32 => DType::Complex64,
        DType::Float64 => DType::Complex128,
        _ => DType::Record(Record::new(fields(), 2 * size)?),
    })
}

pub(super) fn opaque(class: &str) -> Error {
    err!(
        Unsupported,
        "it is of MATLAB's class {class:?}, which only MATLAB reads; save it as an array, a cell or a struct"
    )
}

fn is_vector(shape: &[usize]) -> bool {
    shape.iter().filter(|&&len| len != 1).count() <= 1
}

/// The items of a cell array, given in column-major order: a list if it is a vector, and else a list of rows.
pub(super) fn cells(mut items: Vec<Value>, shape: &[usize]) -> Result<Value> {
    if items.is_empty() || is_vector(shape) {
        return Ok(Value::List(items));
    }
    let layout = Layout::column_major(shape)?;
    let take = |position: usize| Ok(std::mem::take(&mut items[layout.position(position)?]));
    Ok(nested((0..layout.count()).map(take).collect::<Result<_>>()?, shape))
}

/// As [`cells`], but one struct stands for itself.
pub(super) fn structs(mut items: Vec<Value>, shape: &[usize]) -> Result<Value> {
    if items.len() == 1 { Ok(items.remove(0)) } else { cells(items, shape) }
}

/// Joins surrogate pairs. What stands for no character becomes U+FFFD.
fn decode(units: impl Iterator<Item = u32>) -> impl Iterator<Item = char> {
    let as_utf16 = |unit: u32| match (u16::try_from(unit), char::from_u32(unit)) {
        (Ok(unit), _) => vec![unit],
        (_, letter) => letter.unwrap_or(char::REPLACEMENT_CHARACTER).encode_utf16(&mut [0; 2]).to_vec(),
    };
    char::decode_utf16(units.flat_map(as_utf16)).map(|letter| letter.unwrap_or(char::REPLACEMENT_CHARACTER))
}

/// Characters, given in column-major order. A row is text, and any other shape a tensor of strings along its last axis.
pub(super) fn text(units: &[u32], shape: &[usize]) -> Result<Value> {
    let Some((&width, outer)) = shape.split_last().filter(|(_, outer)| !units.is_empty() && *outer != [1]) else {
        return Ok(Value::Str(decode(units.iter().copied()).collect()));
    };
    let layout = Layout::column_major(shape)?;
    if units.len() != layout.count() {
        bail!(Corrupt, "it has {} characters, where its shape has {}", units.len(), layout.count());
    }
    let (rows, mut strings) = (units.len() / width, vec![0u32; units.len()]);
    for (row, string) in strings.chunks_mut(width).enumerate() {
        let point = unravel(row as u64, outer);
        let first: usize = point.iter().zip(layout.strides()).map(|(&at, &stride)| at * stride as usize).sum();
        let letters = decode(units[first..].iter().step_by(rows).copied());
        string.iter_mut().zip(letters).for_each(|(unit, letter)| *unit = letter.into());
    }
    let dtype = DType::Str(u32::try_from(width).map_err(|_| err!(LimitExceeded, "its rows are too long"))?);
    Ok(Tensor::from_bytes(bytemuck::cast_slice(&strings).to_vec(), dtype, outer)?.into())
}

/// The number of stored elements, which is the last of the pointers to a sparse matrix's columns.
pub(super) fn stored_count(starts: &LazyTensor) -> Result<usize> {
    let last = starts.slice(s![-1]).and_then(|last| last.cast(DType::Int64)?.load()?.get::<i64>(&[]));
    usize::try_from(last.map_err(Error::into_corrupt)?).map_err(|_| err!(Corrupt, "it has fewer than no elements"))
}

/// A sparse matrix, whose `rows` and `values` may have room for more than the `count` elements.
pub(super) fn sparse(
    shape: &[usize],
    starts: LazyTensor,
    count: usize,
    rows: LazyTensor,
    values: LazyTensor,
) -> Result<Value> {
    if rows.len() < count || values.len() < count {
        bail!(Corrupt, "it has fewer elements than the {count} that its columns claim");
    }
    let used = |part: LazyTensor| if part.len() == count { Ok(part) } else { part.slice(s![..count as i64]) };
    let matrix = SparseTensor::compressed(SparseLayout::Csc, shape, starts, used(rows)?, used(values)?);
    Ok(matrix.map_err(Error::into_corrupt)?.with_matrix(true).into())
}
