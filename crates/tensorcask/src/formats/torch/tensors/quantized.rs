//! Quantized tensors, which are read as the float32 values that `dequantize()` gives.

use super::{Tensors, malformed};
use crate::{
    dtype::DType,
    engine::LazyTensor,
    error::{Result, bail},
    formats::torch::pickle::Id,
    layout::Layout,
    storage::Region,
};

/// A scale and a zero point for each channel, and how many elements in a row belong to one channel.
struct Affine {
    channels: Vec<(f64, f64)>,
    run: u64,
    /// Whether the zero point is subtracted before the code is rounded to float32, as it is without channels.
    subtracts_exactly: bool,
}

impl Affine {
    /// Dequantizes the elements from the `first` on, a run of one channel at a time.
    fn apply(&self, mut first: u64, mut codes: &[[u8; 4]], mut floats: &mut [[u8; 4]]) {
        while !codes.is_empty() {
            let (scale, zero) = self.channels[(first / self.run % self.channels.len() as u64) as usize];
            let len = (self.run - first % self.run).min(codes.len() as u64) as usize;
            for (code, float) in codes[..len].iter().zip(&mut floats[..len]) {
                let code = i32::from_le_bytes(*code);
                let steps =
                    if self.subtracts_exactly { (f64::from(code) - zero) as f32 } else { code as f32 - zero as f32 };
                *float = ((f64::from(steps) * scale) as f32).to_le_bytes();
            }
            (first, codes, floats) = (first + len as u64, &codes[len..], &mut floats[len..]);
        }
    }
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
    pub(super) fn quantized(&mut self, args: &[Id]) -> Result<LazyTensor> {
        let (pickle, bad_scheme) = (self.pickle, || malformed("a quantization scheme"));
        let &[storage, offset, shape, strides, scheme, ..] = args else { return Err(malformed("a list of arguments")) };
        let storage = self.storage(storage)?;
        let shape_of_codes = self.sizes::<usize>(shape)?;
        let layout = Layout::row_major(&shape_of_codes)?;
        let affine = match *pickle.sequence(scheme).unwrap_or_default() {
            [_, scale, zero] => {
                let (scale, zero) = pickle.float(scale).zip(pickle.float(zero)).ok_or_else(bad_scheme)?;
                // torch rounds a tensor's one scale to float32, but not those of channels.
                Affine { channels: vec![(f64::from(scale as f32), zero)], run: u64::MAX, subtracts_exactly: true }
            }
            [_, scales, zeros, axis] => {
                let axis =
                    pickle.int::<usize>(axis).filter(|&axis| axis < layout.shape().len()).ok_or_else(bad_scheme)?;
                let count = layout.shape()[axis];
                let (scales, zeros) = (self.per_channel(scales, count)?, self.per_channel(zeros, count)?);
                Affine {
                    channels: scales.into_iter().zip(zeros).collect(),
                    run: layout.strides()[axis] as u64,
                    subtracts_exactly: false,
                }
            }
            _ => return Err(bad_scheme()),
        };
        let (dtype, codes_in_a_byte) = (storage.dtype.clone(), storage.codes_in_a_byte);
        let is_whole = pickle.int(offset) == Some(0u8)
            && Layout::strided(layout.shape(), &self.sizes(strides)?, 0, u64::MAX)?.is_row_major();
        if codes_in_a_byte.is_some() && !is_whole {
            bail!(Unsupported, "a view of a tensor of 2 or 4 bits is not read, since torch gives it no sure meaning");
        }
        let bytes = codes_in_a_byte.into_iter().fold(self.native(storage, &dtype), unpacked);
        let codes = self.view(bytes, dtype, [offset, shape, strides])?.cast(DType::Int32)?;
        let dequantize =
            move |first, src: &[u8], dst: &mut [u8]| affine.apply(first, src.as_chunks().0, dst.as_chunks_mut().0);
        LazyTensor::dense(&codes.row_major_bytes().mapped(4, 4, dequantize), 0, DType::Float32, layout)
    }
}
