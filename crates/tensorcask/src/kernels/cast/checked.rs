//! Casts that notice when they do more to a value than round it.
//!
//! Each batch is cast, and while it is in the L1 cache both sides are widened to one float type and compared.

use bytemuck::{Pod, pod_read_unaligned};

use super::{
    Cast,
    float::{encode_bfloat16_ignoring_nans, magnitude_below},
    quantize,
};
use crate::{
    dtype::{DType, DTypeKind},
    kernels::simd::reduced,
};

/// The elements that are cast and checked at a time.
const BATCH: usize = 2048;
const FLOAT16_INFINITY: u16 = 0x7c00;
const BFLOAT16_INFINITY: u16 = 0x7f80;

/// A value that a cast does not keep, and what it becomes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Loss {
    pub(crate) before: f64,
    pub(crate) after: f64,
}

/// How many values a cast has flushed to zero. Each part of a complex number counts as a value.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Underflow {
    pub(crate) nonzero: u64,
    pub(crate) flushed: u64,
    /// One of the flushed values.
    pub(crate) example: Option<f64>,
}

/// A cast from a float or complex type whose elements take whole bytes.
#[derive(Clone)]
pub(crate) struct CheckedCast {
    cast: Cast,
    /// From the source and from the target to the type in which they are compared.
    widen: [Cast; 2],
    compares_in_float64: bool,
    /// Integers and bools must equal their source.
    is_exact: bool,
    /// Values outside saturate in a way that the result does not show.
    range: (f64, f64),
    /// The bits of infinity, if the target is a float of 16 bits.
    infinity: Option<u16>,
    /// Whether the target is made of quantized blocks. The source is then float32.
    quantizes: bool,
}

/// The type of each part of a complex number, or else `dtype` itself.
fn real_part(dtype: &DType) -> &DType {
    match dtype {
        DType::Complex64 => &DType::Float32,
        DType::Complex128 => &DType::Float64,
        other => other,
    }
}

impl CheckedCast {
    /// Returns `true` if every value of `from` lies within the range of `to`, so that a cast can only round.
    pub(crate) fn is_needless(from: &DType, to: &DType) -> bool {
        use DType::*;
        let (from, to) = (real_part(from), real_part(to));
        let is_minifloat = from.kind() == DTypeKind::Float && from.block().1 == 1;
        match to {
            _ if from == to => true,
            Float64 => true,
            Float32 => *from != Float64,
            BFloat16 => is_minifloat || *from == Float16,
            Float16 => is_minifloat && *from != Float8E8M0Fnu,
            _ => false,
        }
    }

    /// Both types must be real, or both complex, and only float32 is quantized. Returns `None` if there is no such cast.
    pub(crate) fn between(from: &DType, to: &DType) -> Option<Self> {
        let (from, to) = (real_part(from), real_part(to));
        let quantizes = to.kind() == DTypeKind::Quantized;
        let is_exact = to.kind() != DTypeKind::Float && !quantizes;
        let compares_in_float64 = is_exact || *from == DType::Float64;
        let wide = if compares_in_float64 { DType::Float64 } else { DType::Float32 };
        let range = match to {
            // The largest of these integers become the next power of two as floats.
            DType::Int64 => (f64::NEG_INFINITY, (i64::MAX as f64).next_down()),
            DType::UInt64 => (f64::NEG_INFINITY, (u64::MAX as f64).next_down()),
            // Half a step beyond 6, the largest value.
            DType::Float4E2M1Fn => (-7.0, 7.0),
            // Half the smallest value; this type has no zero.
            DType::Float8E8M0Fnu => (0.5f64.powi(128), f64::INFINITY),
            _ => (f64::NEG_INFINITY, f64::INFINITY),
        };
        let infinity = match to {
            DType::Float16 => Some(FLOAT16_INFINITY),
            DType::BFloat16 => Some(BFLOAT16_INFINITY),
            _ => None,
        };
        let widen = [Cast::between(from, &wide)?, Cast::between(to, &wide)?];
        Some(Self { cast: Cast::between(from, to)?, widen, compares_in_float64, is_exact, range, infinity, quantizes })
    }

    /// Converts `src` into `dst` as [`Cast::run`] does, or stops at the first value that is lost.
    pub(crate) fn run(&self, src: &[u8], dst: &mut [u8]) -> Result<Underflow, Loss> {
        let (from_size, (to_elements, to_size)) = (self.cast.from_block.1, self.cast.to_block);
        let (mut underflow, mut scratch) = (Underflow::default(), Vec::new());
        for (src, dst) in src.chunks(BATCH * from_size).zip(dst.chunks_mut(BATCH / to_elements * to_size)) {
            let count = src.len() / from_size;
            if self.quantizes {
                self.quantize(src, dst, &mut underflow)?;
                continue;
            }
            if let Some(zeros) = self.run_and_screen(src, dst) {
                underflow.nonzero += (count - zeros) as u64;
                continue;
            }
            let len = count * if self.compares_in_float64 { 8 } else { 4 };
            scratch.resize(2 * len, 0);
            let (before, after) = scratch.split_at_mut(len);
            self.widen[0].run(src, before);
            self.widen[1].run(dst, after);
            if self.compares_in_float64 {
                self.compare::<f64>(before, after, &mut underflow)?;
            } else {
                self.compare::<f32>(before, after, &mut underflow)?;
            }
        }
        Ok(underflow)
    }

    /// Quantizes a batch. A value that is small beside its neighbours becomes zero by rounding, so only the blocks whose
    /// scale does not fit in float16 can lose any.
    fn quantize(&self, src: &[u8], dst: &mut [u8], underflow: &mut Underflow) -> Result<(), Loss> {
        self.cast.run(src, dst);
        let nonzero = underflow.nonzero + count_nonzero(src);
        let blocks = src.chunks_exact(4 * quantize::BLOCK).zip(dst.chunks_exact(self.cast.to_block.1));
        for (before, block) in blocks.filter(|(_, block)| !quantize::is_ordinary(block)) {
            let mut after = [0; 4 * quantize::BLOCK];
            self.widen[1].run(block, &mut after);
            // One value spoils the whole block, so that is the one to name.
            let worst = pairs::<f32>(before, &after).max_by_key(|pair| pair.0.abs().to_bits());
            if let Some((before, after)) = worst.filter(|pair| !pair.1.is_finite()) {
                return Err(Loss { before: before.into(), after: after.into() });
            }
            self.compare::<f32>(before, &after, underflow)?;
        }
        underflow.nonzero = nonzero;
        Ok(())
    }

    /// Casts a batch. Returns the number of its zeros if a quick look shows that nothing was lost or flushed, as is
    /// usual for weights.
    fn run_and_screen(&self, src: &[u8], dst: &mut [u8]) -> Option<usize> {
        let Some(infinity) = self.infinity else {
            self.cast.run(src, dst);
            return None;
        };
        let is_from_float32 = self.cast.from_block.1 == 4;
        // The commonest cast pays for its check by leaving NaNs, which the check finds anyway, to a second run.
        let ignores_nans = is_from_float32 && infinity == BFLOAT16_INFINITY;
        let largest = if ignores_nans {
            encode_bfloat16_ignoring_nans(src, dst)
        } else {
            self.cast.run(src, dst);
            largest_magnitude_below(dst)
        };
        if largest < magnitude_below(infinity) {
            return Some(0);
        }
        let zeros = if is_from_float32 { count_true_zeros(src, dst, infinity) } else { None };
        if zeros.is_none() && ignores_nans {
            self.cast.run(src, dst);
        }
        zeros
    }

    fn compare<F: Float>(&self, before: &[u8], after: &[u8], underflow: &mut Underflow) -> Result<(), Loss> {
        let (is_exact, min, max, zero) = (self.is_exact, F::of(self.range.0), F::of(self.range.1), F::of(0.0));
        let is_lost = move |(before, after): (F, F)| {
            let changes_class = (before.is_finite() != after.is_finite()) | (before.is_nan() != after.is_nan());
            changes_class | (is_exact & (before != after)) | (before < min) | (before > max)
        };
        let is_flushed = move |(before, after): (F, F)| (before != zero) & (after == zero);
        let (lost, nonzero, flushed) = reduced(
            #[inline(always)]
            || {
                let (mut lost, mut nonzero, mut flushed) = (0u32, 0u32, 0u32);
                for pair in pairs::<F>(before, after) {
                    lost |= u32::from(is_lost(pair));
                    nonzero = nonzero.wrapping_add(u32::from(pair.0 != zero));
                    flushed = flushed.wrapping_add(u32::from(is_flushed(pair)));
                }
                (lost, nonzero, flushed)
            },
        );
        if lost != 0
            && let Some((before, after)) = pairs(before, after).find(|&pair| is_lost(pair))
        {
            return Err(Loss { before: before.into(), after: after.into() });
        }
        if flushed > 0 && underflow.example.is_none() {
            underflow.example = pairs(before, after).find(|&pair| is_flushed(pair)).map(|pair| pair.0.into());
        }
        underflow.nonzero += u64::from(nonzero);
        underflow.flushed += u64::from(flushed);
        Ok(())
    }
}

fn count_nonzero(floats: &[u8]) -> u64 {
    let is_nonzero = |float: &[u8; 4]| u32::from(u32::from_ne_bytes(*float) << 1 != 0);
    reduced(
        #[inline(always)]
        || floats.as_chunks().0.iter().map(is_nonzero).fold(0, u32::wrapping_add).into(),
    )
}

fn largest_magnitude_below(halves: &[u8]) -> u16 {
    reduced(
        #[inline(always)]
        || halves.as_chunks().0.iter().map(|half| magnitude_below(u16::from_ne_bytes(*half))).fold(0, u16::max),
    )
}

/// The number of zeros, if the 16-bit results are finite, and zero only where their float32 sources are.
fn count_true_zeros(floats: &[u8], halves: &[u8], infinity: u16) -> Option<usize> {
    reduced(
        #[inline(always)]
        || {
            let (mut largest, mut zeros, mut source_zeros) = (0, 0u16, 0u32);
            for half in halves.as_chunks().0 {
                let magnitude = u16::from_ne_bytes(*half) & 0x7fff;
                largest = largest.max(magnitude);
                zeros = zeros.wrapping_add(u16::from(magnitude == 0));
            }
            for float in floats.as_chunks().0 {
                source_zeros = source_zeros.wrapping_add(u32::from(u32::from_ne_bytes(*float) << 1 == 0));
            }
            (largest < infinity && u32::from(zeros) == source_zeros).then_some(zeros.into())
        },
    )
}

#[inline(always)]
fn pairs<F: Float>(before: &[u8], after: &[u8]) -> impl Iterator<Item = (F, F)> {
    let bytes = before.chunks_exact(size_of::<F>()).zip(after.chunks_exact(size_of::<F>()));
    bytes.map(|(before, after)| (pod_read_unaligned(before), pod_read_unaligned(after)))
}

trait Float: Pod + PartialOrd + Into<f64> {
    fn of(value: f64) -> Self;
    fn is_finite(self) -> bool;
    fn is_nan(self) -> bool;
}

macro_rules! float {
    ($($type:ty),*) => {$(
        impl Float for $type {
            fn of(value: f64) -> Self {
                value as $type
            }

            #[inline(always)]
            fn is_finite(self) -> bool {
                <$type>::is_finite(self)
            }

            #[inline(always)]
            fn is_nan(self) -> bool {
                <$type>::is_nan(self)
            }
        }
    )*};
}

float!(f32, f64);
