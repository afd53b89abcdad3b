//! Quantized tensors, which are read as the float32 values that `dequantize()` gives, and quantized again from those.

use std::ops::RangeInclusive;

use super::{Tensors, malformed};
use crate::{
    dtype::DType,
    engine::LazyTensor,
    error::{Result, bail},
    formats::torch::pickle::Id,
    layout::Layout,
    storage::Region,
    tensor::Tensor,
    tree::{Map, Value},
};

pub(in crate::formats::torch) struct QuantizedType {
    name: &'static str,
    /// The class of its storages.
    pub(in crate::formats::torch) storage: &'static str,
    codes: RangeInclusive<i32>,
    bits: usize,
}

pub(super) static QUANTIZED_TYPES: [QuantizedType; 5] = [
    QuantizedType { name: "qint8", storage: "QInt8Storage", codes: -128..=127, bits: 8 },
    QuantizedType { name: "quint8", storage: "QUInt8Storage", codes: 0..=255, bits: 8 },
    QuantizedType { name: "qint32", storage: "QInt32Storage", codes: i32::MIN..=i32::MAX, bits: 32 },
    QuantizedType { name: "quint4x2", storage: "QUInt4x2Storage", codes: 0..=15, bits: 4 },
    QuantizedType { name: "quint2x4", storage: "QUInt2x4Storage", codes: 0..=3, bits: 2 },
];

/// How a tensor is quantized: with one scale and zero point, or with one for each index of an axis.
pub(in crate::formats::torch) struct Scheme {
    pub(in crate::formats::torch) dtype: &'static QuantizedType,
    pub(in crate::formats::torch) scales: Vec<f64>,
    pub(in crate::formats::torch) zero_points: Vec<f64>,
    pub(in crate::formats::torch) axis: Option<usize>,
    /// Whether torch keeps the scales and zero points of the channels as float32.
    pub(in crate::formats::torch) has_float_zero_points: bool,
}

impl Scheme {
    /// The form that it has in the description of a tensor's Python type.
    pub(super) fn to_map(&self) -> Map {
        let packed = |numbers: &[f64]| Value::Bytes(bytemuck::cast_slice(numbers).into());
        let mut map = Map::from_iter([
            ("dtype", self.dtype.name.into()),
            ("scales", packed(&self.scales)),
            ("zero_points", packed(&self.zero_points)),
            ("float_zero_points", self.has_float_zero_points.into()),
        ]);
        map.extend(self.axis.map(|axis| ("axis", axis)));
        map
    }

    /// The scheme in a description, if it fits `tensor`.
    pub(in crate::formats::torch) fn from_map(map: &Map, tensor: &LazyTensor) -> Option<Self> {
        let numbers = |key: &str| {
            let (words, _) = map.get(key)?.as_bytes()?.as_chunks();
            Some(words.iter().copied().map(f64::from_le_bytes).collect::<Vec<_>>())
        };
        let name = map.get("dtype")?.as_str()?;
        let scheme = Self {
            dtype: QUANTIZED_TYPES.iter().find(|known| known.name == name)?,
            scales: numbers("scales")?,
            zero_points: numbers("zero_points")?,
            axis: map.get("axis").and_then(|axis| axis.as_number()?.as_int()),
            has_float_zero_points: map.get("float_zero_points")?.as_bool()?,
        };
        let count = scheme.axis.map_or(Some(1), |axis| tensor.shape().get(axis).copied())?;
        let fits = *tensor.dtype() == DType::Float32 && [scheme.scales.len(), scheme.zero_points.len()] == [count; 2];
        fits.then_some(scheme)
    }

    /// `source`, with each element of four bytes changed by `change`, which also gets its scale and zero point.
    fn map_elements(
        &self,
        source: &LazyTensor,
        change: impl Fn([u8; 4], f64, f64) -> [u8; 4] + Send + Sync + 'static,
    ) -> Result<Region> {
        let strides = Layout::row_major(source.shape())?.strides().to_vec();
        // So many elements in a row belong to one channel.
        let run = self.axis.map_or(u64::MAX, |axis| strides[axis] as u64);
        // torch rounds a tensor's one scale to float32, but not those of channels.
        let rounded = |&scale: &f64| if self.axis.is_none() { f64::from(scale as f32) } else { scale };
        let channels: Vec<_> = self.scales.iter().map(rounded).zip(self.zero_points.iter().copied()).collect();
        Ok(source.row_major_bytes().mapped(4, 4, move |mut first, src, dst| {
            let (mut src, mut dst) = (src.as_chunks().0, dst.as_chunks_mut().0);
            while !src.is_empty() {
                let (scale, zero) = channels[(first / run % channels.len() as u64) as usize];
                let len = (run - first % run).min(src.len() as u64) as usize;
                for (old, new) in src[..len].iter().zip(&mut dst[..len]) {
                    *new = change(*old, scale, zero);
                }
                (first, src, dst) = (first + len as u64, &src[len..], &mut dst[len..]);
            }
        }))
    }

    fn dequantize(&self, codes: &LazyTensor) -> Result<LazyTensor> {
        // Without channels, the zero point is subtracted before the code is rounded to float32.
        let subtracts_exactly = self.axis.is_none();
        let floats = self.map_elements(&codes.cast(DType::Int32)?, move |code, scale, zero| {
            let code = i32::from_le_bytes(code);
            let steps = if subtracts_exactly { (f64::from(code) - zero) as f32 } else { code as f32 - zero as f32 };
            ((f64::from(steps) * scale) as f32).to_le_bytes()
        })?;
        LazyTensor::dense(&floats, 0, DType::Float32, Layout::row_major(codes.shape())?)
    }

    /// The elements of the storage that dequantizes to `floats`.
    pub(in crate::formats::torch) fn quantize(&self, floats: &LazyTensor) -> Result<LazyTensor> {
        let QuantizedType { codes: range, bits, .. } = self.dtype;
        let codes = self.map_elements(floats, move |float, scale, zero| {
            let code = (f64::from(f32::from_le_bytes(float)) / scale + zero).round() as i32;
            code.clamp(*range.start(), *range.end()).to_le_bytes()
        })?;
        let codes = LazyTensor::dense(&codes, 0, DType::Int32, Layout::row_major(&[floats.len()])?)?;
        match bits {
            32 => Ok(codes),
            8 => codes.cast(DType::UInt8),
            _ => packed(&codes.cast(DType::UInt8)?, 8 / bits, floats.shape().last().copied().unwrap_or(1)),
        }
    }
}

/// `count` codes to a byte, the lowest first. torch packs them across rows, but takes whole bytes for each row.
fn packed(codes: &LazyTensor, count: usize, row: usize) -> Result<LazyTensor> {
    let len = codes.len().checked_div(row).unwrap_or(0) * row.div_ceil(count);
    let padding = Tensor::zeros(DType::UInt8, &[len * count - codes.len()])?;
    let padded = LazyTensor::concat(&[codes.clone(), padding.into()])?;
    let bytes = padded.row_major_bytes().mapped(count, 1, move |_, src, dst| {
        for (codes, byte) in src.chunks_exact(count).zip(dst) {
            *byte = codes.iter().rev().fold(0, |byte, code| byte << (8 / count) | code);
        }
    });
    LazyTensor::dense(&bytes, 0, DType::UInt8, Layout::row_major(&[len])?)
}

/// A byte for each of the `count` codes in a byte, the lowest first.
fn unpacked(bytes: Region, count: usize) -> Region {
    let bits = 8 / count;
    bytes.mapped(1, count, move |_, src, dst| {
        for (byte, codes) in src.iter().zip(dst.chunks_exact_mut(count)) {
            codes.iter_mut().enumerate().for_each(|(at, code)| *code = (byte >> (at * bits)) & ((1 << bits) - 1));
        }
    })
}

impl Tensors<'_> {
    /// A number for each of `count` channels, from a tensor or, in old files, a list.
    fn per_channel(&mut self, id: Id, count: usize) -> Result<Vec<f64>> {
        let pickle = self.pickle;
        let numbers = match pickle.sequence(id) {
            Some(items) if items.len() == count => {
                self.budget.spend(count, 0)?;
                items.iter().map(|&item| pickle.float(item)).collect()
            }
            Some(_) => None,
            None => match self.part(id)? {
                tensor if tensor.len() == count => {
                    self.budget.spend_loaded(count as u64)?;
                    Some(tensor.cast(DType::Float64)?.load()?.to_vec()?)
                }
                _ => None,
            },
        };
        numbers.ok_or_else(|| malformed("a list of quantization parameters"))
    }

    /// `_rebuild_qtensor(storage, offset, shape, strides, (scheme, scale, zero_point[, axis]), …)`.
    pub(super) fn quantized(&mut self, args: &[Id]) -> Result<(LazyTensor, Scheme)> {
        let (pickle, bad_scheme) = (self.pickle, || malformed("a quantization scheme"));
        let &[storage, offset, shape, strides, scheme, ..] = args else { return Err(malformed("a list of arguments")) };
        let storage = self.storage(storage)?;
        let dtype = storage.quantized.ok_or_else(|| malformed("a quantized storage"))?;
        let layout = Layout::row_major(&self.sizes::<usize>(shape)?)?;
        let scheme = match *pickle.sequence(scheme).unwrap_or_default() {
            [_, scale, zero] => {
                let (scale, zero) = pickle.float(scale).zip(pickle.float(zero)).ok_or_else(bad_scheme)?;
                Scheme { dtype, scales: vec![scale], zero_points: vec![zero], axis: None, has_float_zero_points: false }
            }
            [_, scales, zeros, axis] => {
                let axis =
                    pickle.int::<usize>(axis).filter(|&axis| axis < layout.shape().len()).ok_or_else(bad_scheme)?;
                let count = layout.shape()[axis];
                Scheme {
                    dtype,
                    scales: self.per_channel(scales, count)?,
                    zero_points: self.per_channel(zeros, count)?,
                    axis: Some(axis),
                    has_float_zero_points: self.part(zeros).is_ok_and(|zeros| *zeros.dtype() == DType::Float32),
                }
            }
            _ => return Err(bad_scheme()),
        };
        let stored_as = storage.dtype.clone();
        let mut bytes = self.native(storage, &stored_as);
        if dtype.bits < 8 {
            let is_whole = pickle.int(offset) == Some(0u8)
                && Layout::strided(layout.shape(), &self.sizes(strides)?, 0, u64::MAX)?.is_row_major();
            if !is_whole {
                bail!(
                    Unsupported,
                    "a view of a tensor of 2 or 4 bits is not read, since torch gives it no sure meaning"
                );
            }
            bytes = unpacked(bytes, 8 / dtype.bits);
        }
        let codes = self.view(bytes, stored_as, [offset, shape, strides])?;
        Ok((scheme.dequantize(&codes)?, scheme))
    }
}
