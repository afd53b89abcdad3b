//! `TensorProto` and `SparseTensorProto`: where their elements lie, and the tensors that they make.

use std::collections::HashMap;

use super::{
    varints::{self, Entry},
    wire::{Field, Reader, Repeated},
};
use crate::{
    dtype::{DType, DTypeKind},
    engine::LazyTensor,
    error::{Result, bail, err},
    formats::strings::Strings,
    layout::{Layout, tuple_text},
    limits::Limits,
    sparse::SparseTensor,
    storage::Region,
    tensor::Tensor,
    tree::Value,
};

const FLOAT32: u64 = 1;
const INT64: u64 = 7;
const STRING: u64 = 8;

/// By its location, each file of external data or the reason why it did not open.
pub(super) type Files<'a> = HashMap<&'a str, Result<Region>>;

fn dtype_of(id: u64) -> Result<DType> {
    use DType::*;
    Ok(match id {
        FLOAT32 => Float32,
        2 => UInt8,
        3 => Int8,
        4 => UInt16,
        5 => Int16,
        6 => Int32,
        INT64 => Int64,
        9 => Bool,
        10 => Float16,
        11 => Float64,
        12 => UInt32,
        13 => UInt64,
        14 => Complex64,
        15 => Complex128,
        16 => BFloat16,
        17 => Float8E4M3Fn,
        18 => Float8E4M3Fnuz,
        19 => Float8E5M2,
        20 => Float8E5M2Fnuz,
        21 => UInt4,
        22 => Int4,
        23 => Float4E2M1Fn,
        24 => Float8E8M0Fnu,
        25 => UInt2,
        26 => Int2,
        27 => Float6E2M3Fn,
        28 => Float6E3M2Fn,
        _ => bail!(Unsupported, "the ONNX data type {id} is unknown"),
    })
}

fn layout_of(dims: &[i64], limits: &Limits) -> Result<Layout> {
    limits.check_rank(dims.len())?;
    let len = |&len: &i64| usize::try_from(len).map_err(|_| err!(Corrupt, "an axis has the length {len}"));
    Layout::row_major(&dims.iter().map(len).collect::<Result<Vec<_>>>()?)
}

#[derive(Default)]
struct External {
    location: String,
    offset: Option<String>,
    length: Option<String>,
}

impl External {
    fn bytes(&self, files: &Files<'_>, needed: u64) -> Result<Region> {
        let number = |text: &Option<String>, what: &str| {
            let parse = |text: &String| text.trim().parse().map_err(|_| err!(Corrupt, "{text:.40?} is no {what}"));
            text.as_ref().map(parse).transpose()
        };
        let (offset, length) = (number(&self.offset, "offset")?, number(&self.length, "length")?);
        // ONNX Runtime takes a length of 0 for none.
        let length = length.filter(|&length| length > 0).unwrap_or(needed);
        let bytes = files[&*self.location].clone().and_then(|file| file.part(offset.unwrap_or(0), length));
        bytes.map_err(|error| error.context(format_args!("its data file {:?}", self.location)))
    }
}

#[derive(Default)]
pub(super) struct Dense {
    dims: Vec<i64>,
    data_type: u64,
    raw: Option<Region>,
    /// Of 32 or 64 bits, as the dtype says.
    pub(super) floats: Repeated,
    pub(super) integers: Repeated,
    pub(super) strings: Strings,
    external: Option<External>,
}

impl Dense {
    /// Returns the name too.
    pub(super) fn read(reader: &mut Reader, len: u64, limits: &Limits) -> Result<(String, Self)> {
        let (end, mut name, mut tensor) = (reader.end_of(len), String::new(), Self::default());
        let (mut external, mut is_external) = (External::default(), false);
        while let Some(field) = reader.field(end)? {
            match field {
                (1, field) => reader.dims(field, &mut tensor.dims, limits.rank)?,
                (2, Field::Varint(id)) => tensor.data_type = id,
                (4 | 10, field) => tensor.floats.add(reader, field)?,
                (5 | 7 | 11, field) => tensor.integers.add(reader, field)?,
                (6, Field::Bytes(len)) => tensor.strings.push(&reader.cursor.bytes(len)?),
                (8, Field::Bytes(len)) => name = reader.text(len)?,
                (9, Field::Bytes(len)) => tensor.raw = Some(reader.cursor.skip(len)?),
                (13, Field::Bytes(len)) => {
                    let (key, value) = reader.entry(len)?;
                    let value = String::from_utf8_lossy(&value).into_owned();
                    match &*key {
                        "location" => external.location = value,
                        "offset" => external.offset = Some(value),
                        "length" => external.length = Some(value),
                        _ => {}
                    }
                }
                (14, Field::Varint(location)) => is_external = location == 1,
                (_, other) => reader.skip(other)?,
            }
        }
        Ok((name, Self { external: is_external.then_some(external), ..tensor }))
    }

    /// For the numbers or strings in an attribute of a `Constant`: the tensor that its name makes of them.
    pub(super) fn into_literal(mut self, attribute: &str) -> Result<Option<Self>> {
        let (data_type, count) = match attribute.strip_suffix('s').unwrap_or(attribute) {
            "value_float" => (FLOAT32, self.floats.bytes()?.len() / 4),
            "value_int" => (INT64, varints::count(&self.integers.bytes()?)?),
            "value_string" => (STRING, self.strings.len() as u64),
            _ => return Ok(None),
        };
        if attribute.ends_with('s') {
            self.dims.push(count as i64);
        } else if count == 0 {
            // Writers that follow proto3 leave out a value of zero.
            self.raw = Some(Region::empty().padded_to(if data_type == FLOAT32 { 4 } else { 8 })?);
            self.strings.push(b"");
        }
        Ok(Some(Self { data_type, ..self }))
    }

    fn tensor(&self, files: &Files<'_>, limits: &Limits) -> Result<LazyTensor> {
        let layout = layout_of(&self.dims, limits)?;
        let count = layout.count() as u64;
        if self.data_type == STRING {
            if self.strings.len() != layout.count() {
                bail!(Corrupt, "it has {} strings, but the shape {}", self.strings.len(), tuple_text(layout.shape()));
            }
            return self.strings.clone().into_tensor(layout);
        }
        let dtype = dtype_of(self.data_type)?;
        let (padded, (elements, block)) = (dtype.padded_size_of(count)?, dtype.block());
        // ONNX ends float6 with the last byte that has bits of an element, and not with its block.
        let needed = (u128::from(count) * block as u128).div_ceil(elements as u128) as u64;
        let bytes = match (&self.external, &self.raw, &dtype) {
            (Some(external), ..) => external.bytes(files, needed)?,
            (None, Some(raw), _) if raw.len() > 0 || (self.floats.is_empty() && self.integers.is_empty()) => {
                raw.clone()
            }
            (.., DType::Float32 | DType::Float64 | DType::Complex64 | DType::Complex128) => self.floats.bytes()?,
            (.., DType::Float6E2M3Fn | DType::Float6E3M2Fn) => {
                let codes = varints::decoded(self.integers.bytes()?, count, Entry::Bytes(1))?;
                return LazyTensor::dense(&codes, 0, DType::UInt8, layout)?.pack_bits(dtype);
            }
            (.., DType::Bool) => varints::decoded(self.integers.bytes()?, count, Entry::Bool)?,
            _ => varints::decoded(self.integers.bytes()?, needed / block as u64, Entry::Bytes(block))?,
        };
        if bytes.len() != needed {
            let shape = tuple_text(layout.shape());
            bail!(Corrupt, "{dtype} of shape {shape} takes {needed} bytes, but it has {}", bytes.len());
        }
        LazyTensor::dense(&bytes.padded_to(padded)?, 0, dtype, layout)
    }
}

#[derive(Default)]
pub(super) struct Sparse {
    dims: Vec<i64>,
    values: Dense,
    /// `None` if it has no values.
    indices: Option<Dense>,
}

impl Sparse {
    /// Returns the name too.
    pub(super) fn read(reader: &mut Reader, len: u64, limits: &Limits) -> Result<(String, Self)> {
        let (end, mut name, mut tensor) = (reader.end_of(len), String::new(), Self::default());
        while let Some(field) = reader.field(end)? {
            match field {
                (1, Field::Bytes(len)) => (name, tensor.values) = Dense::read(reader, len, limits)?,
                (2, Field::Bytes(len)) => tensor.indices = Some(Dense::read(reader, len, limits)?.1),
                (3, field) => reader.dims(field, &mut tensor.dims, limits.rank)?,
                (_, other) => reader.skip(other)?,
            }
        }
        Ok((name, tensor))
    }

    fn value(&self, files: &Files<'_>, limits: &Limits) -> Result<Value> {
        let (layout, values) = (layout_of(&self.dims, limits)?, self.values.tensor(files, limits)?);
        let indices = match &self.indices {
            Some(indices) => indices.tensor(files, limits)?,
            None => Tensor::zeros(DType::Int64, &[0])?.into(),
        };
        let indices = match indices.rank() {
            1 => coordinates(&indices, &layout)?,
            2 => indices.permute(&[1, 0])?,
            rank => bail!(Corrupt, "its indices have {rank} axes"),
        };
        let sparse = |values| SparseTensor::coo(layout.shape(), indices, values).map(|it| it.with_limits(*limits));
        if !values.dtype().is_packed() {
            return Ok(sparse(values)?.into());
        }
        // Elements that share bytes cannot be sparse here, so their zeros are filled in.
        Ok(sparse(values.unpack_bits())?.dense_slice(&[])?.pack_bits(values.dtype().clone())?.into())
    }
}

/// Positions in the flattened tensor, as a row of indices for each axis. One that is out of range stays so.
fn coordinates(positions: &LazyTensor, layout: &Layout) -> Result<LazyTensor> {
    if positions.dtype().kind() != DTypeKind::Int {
        bail!(Corrupt, "its indices are {}, not signed integers", positions.dtype());
    }
    let (shape, count) = (layout.shape().to_vec(), positions.len());
    let (rank, total) = (shape.len(), layout.count() as u64);
    if rank == 0 {
        bail!(Corrupt, "it is sparse, but has no axes");
    }
    let points = positions.cast(DType::Int64)?.row_major_bytes().mapped(8, 8 * rank, move |_, src, dst| {
        for (position, point) in src.as_chunks().0.iter().zip(dst.chunks_exact_mut(8 * rank)) {
            let mut rest = u64::from_le_bytes(*position);
            if rest >= total {
                point.fill(0xff);
                continue;
            }
            for (index, &len) in point.as_chunks_mut().0.iter_mut().zip(&shape).rev() {
                (*index, rest) = ((rest % len as u64).to_le_bytes(), rest / len as u64);
            }
        }
    });
    LazyTensor::dense(&points, 0, DType::Int64, Layout::row_major(&[count, rank])?)?.permute(&[1, 0])
}

pub(super) enum Contents {
    Dense(Box<Dense>),
    Sparse(Box<Sparse>),
}

impl Contents {
    /// The files of external data that it needs.
    pub(super) fn locations(&self) -> impl Iterator<Item = &str> {
        let parts = match self {
            Self::Dense(tensor) => [Some(&**tensor), None],
            Self::Sparse(sparse) => [Some(&sparse.values), sparse.indices.as_ref()],
        };
        parts.into_iter().filter_map(|part| Some(&*part?.external.as_ref()?.location))
    }

    pub(super) fn value(&self, files: &Files<'_>, limits: &Limits) -> Result<Value> {
        match self {
            Self::Dense(tensor) => tensor.tensor(files, limits).map(Value::from),
            Self::Sparse(sparse) => sparse.value(files, limits),
        }
    }
}
