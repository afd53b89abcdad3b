//! Conversions between dtypes, bit for bit those of NumPy and ml_dtypes.
//!
//! A cast is a chain of at most four steps through float32, float64 or int64, so the code grows with the number of
//! dtypes and not with its square. Steps on the way to a narrow float round to odd, so that a value is in effect
//! rounded only once.

mod checked;
mod codebook;
mod dequantize;
mod float;
mod integer;
mod minifloat;
mod quantize;
#[cfg(test)]
mod tests;

use super::simd::map;
use crate::dtype::{DType, DTypeKind};
pub(crate) use checked::{CheckedCast, Underflow};
use minifloat::Minifloat;

/// Converts all of the first slice into the second, which holds as many elements.
type Kernel = fn(&[u8], &mut [u8]);

/// The elements that pass through a chain at a time: a multiple of every block, and well within the L1 cache.
const BATCH: usize = 512;
const MAX_STEPS: usize = 4;

#[derive(Clone, Copy)]
enum Step {
    Plain(Kernel),
    Decode(&'static Minifloat),
    Encode(&'static Minifloat),
}

impl Step {
    fn run(self, src: &[u8], dst: &mut [u8]) {
        match self {
            Step::Plain(kernel) => kernel(src, dst),
            Step::Decode(format) => format.decode_all(src, dst),
            Step::Encode(format) => format.encode_all(src, dst),
        }
    }
}

/// A conversion from one dtype to another.
#[derive(Clone)]
pub(crate) struct Cast {
    /// Each step, with the size of the elements that it leaves for the next one.
    steps: [(Step, usize); MAX_STEPS],
    step_count: usize,
    from_block: (usize, usize),
    to_block: (usize, usize),
}

impl Cast {
    /// The conversion from one dtype to another, or `None` if there is none. Equal dtypes are copied.
    pub(crate) fn between(from: &DType, to: &DType) -> Option<Cast> {
        let unused = (Step::Plain(|_, _| {}), 0);
        let start = Cast { steps: [unused; MAX_STEPS], step_count: 0, from_block: from.block(), to_block: to.block() };
        start.route(from, to)
    }

    /// Converts `src` into `dst`. Both hold the same number of elements, in whole blocks.
    pub(crate) fn run(&self, src: &[u8], dst: &mut [u8]) {
        let Some((&(first, first_size), rest)) = self.steps[..self.step_count].split_first() else {
            return dst.copy_from_slice(src);
        };
        let bytes = |(elements, bytes): (usize, usize), count: usize| count / elements * bytes;
        let mut left = src.len() / self.from_block.1 * self.from_block.0;
        assert!(
            src.len() == bytes(self.from_block, left) && dst.len() == bytes(self.to_block, left),
            "a cast needs as many elements on each side, in whole blocks"
        );
        let Some(((last, _), middle)) = rest.split_last() else { return first.run(src, dst) };
        #[repr(align(64))]
        struct Buffers([[u8; BATCH * 8]; 2]);
        let mut buffers = Buffers([[0; _]; _]);
        let [mut one, mut other] = buffers.0.each_mut();
        for (src, dst) in src.chunks(bytes(self.from_block, BATCH)).zip(dst.chunks_mut(bytes(self.to_block, BATCH))) {
            let count = left.min(BATCH);
            left -= count;
            let mut filled = count * first_size;
            first.run(src, &mut one[..filled]);
            for (step, item_size) in middle {
                step.run(&one[..filled], &mut other[..count * item_size]);
                (one, other, filled) = (other, one, count * item_size);
            }
            last.run(&one[..filled], dst);
        }
    }

    /// As [`run`](Self::run), for elements of under a byte that may end within their last block on either side.
    pub(crate) fn run_padded(&self, src: &[u8], dst: &mut [u8]) {
        let elements = self.from_block.0.max(self.to_block.0);
        let [src_unit, dst_unit] = [self.from_block, self.to_block].map(|block| elements / block.0 * block.1);
        let units = (src.len() / src_unit).min(dst.len() / dst_unit);
        let ((src, src_tail), (dst, dst_tail)) = (src.split_at(units * src_unit), dst.split_at_mut(units * dst_unit));
        self.run(src, dst);
        if !dst_tail.is_empty() {
            let (mut padded, mut result) = (src_tail.to_vec(), vec![0; dst_unit]);
            padded.resize(src_unit, 0);
            self.run(&padded, &mut result);
            dst_tail.copy_from_slice(&result[..dst_tail.len()]);
        }
    }

    fn push(mut self, step: Step, item_size: usize) -> Cast {
        self.steps[self.step_count] = (step, item_size);
        self.step_count += 1;
        self
    }

    fn then(self, kernel: Kernel, result: &DType) -> Cast {
        self.push(Step::Plain(kernel), result.block().1)
    }

    /// Appends the steps from `from` to `to`.
    fn route(self, from: &DType, to: &DType) -> Option<Cast> {
        use DType::*;
        let is_integer = |dtype: &DType| matches!(dtype.kind(), DTypeKind::Bool | DTypeKind::Int | DTypeKind::UInt);
        Some(match (from, to) {
            _ if from == to => self,
            (Float32, Float64) | (Complex64, Complex128) => self.then(|s, d| map(s, d, |x: f32| f64::from(x)), to),
            (Float64, Float32) | (Complex128, Complex64) => self.then(|s, d| map(s, d, |x: f64| x as f32), to),
            (_, Complex64) => self.route(from, &Float32)?.then(|s, d| map(s, d, |x: u32| [x, 0]), to),
            (_, Complex128) => self.route(from, &Float64)?.then(|s, d| map(s, d, |x: u64| [x, 0]), to),
            (Quantized(_), _) if is_integer(to) => return None,
            (Int2 | Int4 | UInt2 | UInt4, Int8 | UInt8) => self.then(integer::to_int8(from)?, to),
            (Int64 | UInt64, _) if is_integer(to) => self.then(integer::from_int64(to)?, to),
            _ if is_integer(from) && is_integer(to) => self.then(integer::to_int64(from)?, &Int64).route(&Int64, to)?,
            _ if is_integer(to) => self.route(from, &Float64)?.then(integer::from_float64(to)?, to),
            (_, Float64) if is_integer(from) => self.then(integer::to_float64(from)?, to),
            (Float16, Float64) => self.route(from, &Float32)?.then(float::widen_keeping_nans, to),
            (_, Float64) => self.route(from, &Float32)?.route(&Float32, to)?,
            (_, Float32) if is_integer(from) => self.then(integer::to_float32(from)?, to),
            (_, BFloat16 | Float32) if let Some(format) = Minifloat::of(from) => {
                self.push(Step::Decode(format), 2).route(&BFloat16, to)?
            }
            (_, Float32) => self.push(decoder(from)?, 4),
            (_, Quantized(blocks)) => self.route(from, &Float32)?.push(Step::Plain(quantize::kernel(*blocks)?), 0),
            _ => self.before_narrowing(from, to)?.push(encoder(to)?, 0),
        })
    }

    /// Appends the steps to a float32 that rounds to the narrow float `to` as the value itself would.
    fn before_narrowing(self, from: &DType, to: &DType) -> Option<Cast> {
        use DType::*;
        match from {
            Float64 => Some(self.then(float::narrow_to_odd, &Float32)),
            Int32 | UInt32 => self.route(from, &Float64)?.before_narrowing(&Float64, to),
            Int64 => self.then(integer::int64_to_odd, &Float64).before_narrowing(&Float64, to),
            UInt64 => self.then(integer::uint64_to_odd, &Float64).before_narrowing(&Float64, to),
            BFloat16 if *to == Float16 => Some(self.then(float::decode_bfloat16_with_plain_nans, &Float32)),
            _ => self.route(from, &Float32),
        }
    }
}

/// Fills `dst` with `(code - zero_point) * scale` for each code in `src`. Both hold float32.
pub(crate) fn dequantize_affine(src: &[u8], dst: &mut [u8], scale: f32, zero_point: f32) {
    map(src, dst, move |code: f32| (code - zero_point) * scale);
}

/// The step to float32, for the narrow floats and quantized blocks that have one of their own.
fn decoder(from: &DType) -> Option<Step> {
    Some(match from {
        DType::Float16 => Step::Plain(float::decode_float16),
        DType::BFloat16 => Step::Plain(float::decode_bfloat16),
        DType::Float8E8M0Fnu => Step::Plain(minifloat::decode_e8m0),
        DType::Float4E2M1Fn => Step::Plain(minifloat::decode_float4),
        DType::Quantized(quantization) => Step::Plain(dequantize::kernel(*quantization)),
        _ => return None,
    })
}

/// The step from float32 to a narrow float.
fn encoder(to: &DType) -> Option<Step> {
    Some(match to {
        DType::Float16 => Step::Plain(float::encode_float16),
        DType::BFloat16 => Step::Plain(float::encode_bfloat16),
        DType::Float8E8M0Fnu => Step::Plain(minifloat::encode_e8m0),
        DType::Float4E2M1Fn => Step::Plain(minifloat::encode_float4),
        _ => Step::Encode(Minifloat::of(to)?),
    })
}
