//! The steps of a cast among float16, bfloat16, float32 and float64.
//!
//! NumPy moves the payload of a NaN into and out of float16 untouched, where hardware and the `half` crate set the
//! quiet bit. ml_dtypes drops the payload.
#![allow(unsafe_code)]

use crate::kernels::simd::{map, vectorized};

pub(super) const SIGN: u32 = 1 << 31;
pub(super) const INFINITY: u32 = 0x7f80_0000;
pub(super) const QUIET_NAN: u32 = 0x7fc0_0000;
const FRACTION: u32 = (1 << 23) - 1;

#[inline(always)]
pub(super) fn is_nan(bits: u32) -> bool {
    f32::from_bits(bits).is_nan()
}

/// `bits >> shift`, rounded to nearest even.
#[inline(always)]
fn shift_rounding(bits: u32, shift: u32) -> u32 {
    bits.wrapping_add((1 << (shift - 1)) - 1 + ((bits >> shift) & 1)) >> shift
}

/// The widths that turn the magnitude of a narrow float into that of a float32 and back.
#[derive(Clone, Copy)]
pub(super) struct Scale {
    pub(super) fraction_bits: u32,
    pub(super) bias: u32,
}

impl Scale {
    /// The float32 whose last place is worth the smallest subnormal: a sum with it counts, and rounds, subnormals.
    #[inline(always)]
    fn subnormal_counter(self) -> f32 {
        f32::from_bits((127 + 24 - self.bias - self.fraction_bits) << 23)
    }

    /// The float32 bits of a finite magnitude.
    #[inline(always)]
    pub(super) fn widen(self, code: u32) -> u32 {
        let counter = self.subnormal_counter();
        let subnormal = (f32::from_bits(counter.to_bits() | code) - counter).to_bits();
        let normal = (code << (23 - self.fraction_bits)) + ((127 - self.bias) << 23);
        if code >> self.fraction_bits == 0 { subnormal } else { normal }
    }

    /// The code nearest to the magnitude of a float32, as if the exponent had no upper limit.
    #[inline(always)]
    pub(super) fn narrow(self, bits: u32) -> u32 {
        let (magnitude, counter) = (bits & !SIGN, self.subnormal_counter());
        let subnormal = (f32::from_bits(magnitude) + counter).to_bits().wrapping_sub(counter.to_bits());
        let normal = shift_rounding(magnitude.wrapping_sub((127 - self.bias) << 23), 23 - self.fraction_bits);
        if magnitude < (128 - self.bias) << 23 { subnormal } else { normal }
    }
}

const FLOAT16: Scale = Scale { fraction_bits: 10, bias: 15 };
const FLOAT16_INFINITY: u32 = 0x7c00;

#[inline(always)]
pub(super) fn float16_to_float32(half: u16) -> f32 {
    let code = u32::from(half & 0x7fff);
    let magnitude = if code >= FLOAT16_INFINITY { INFINITY | code << 13 } else { FLOAT16.widen(code) };
    f32::from_bits(u32::from(half) << 16 & SIGN | magnitude)
}

#[inline(always)]
pub(super) fn float32_to_float16(bits: u32) -> u16 {
    let nan = FLOAT16_INFINITY | ((bits & FRACTION) >> 13).max(1);
    let magnitude = if is_nan(bits) { nan } else { FLOAT16.narrow(bits).min(FLOAT16_INFINITY) };
    ((bits & SIGN) >> 16 | magnitude) as u16
}

pub(super) fn decode_float16(src: &[u8], dst: &mut [u8]) {
    let done = f16c::decode(src, dst);
    map(&src[done * 2..], &mut dst[done * 4..], float16_to_float32);
}

pub(super) fn encode_float16(src: &[u8], dst: &mut [u8]) {
    let done = f16c::encode(src, dst);
    map(&src[done * 4..], &mut dst[done * 2..], float32_to_float16);
}

pub(super) fn decode_bfloat16(src: &[u8], dst: &mut [u8]) {
    map(src, dst, |half: u16| u32::from(half) << 16);
}

pub(super) fn decode_bfloat16_with_plain_nans(src: &[u8], dst: &mut [u8]) {
    map(src, dst, |half: u16| with_plain_nan(u32::from(half) << 16));
}

pub(super) fn encode_bfloat16(src: &[u8], dst: &mut [u8]) {
    map(src, dst, |bits: u32| shift_rounding(with_plain_nan(bits), 16) as u16);
}

/// As [`encode_bfloat16`], but a NaN may become infinity or zero. Returns the largest [`magnitude_below`] of the results.
pub(super) fn encode_bfloat16_ignoring_nans(src: &[u8], dst: &mut [u8]) -> u16 {
    let mut largest = 0;
    vectorized(
        src,
        dst,
        #[inline(always)]
        |src, dst| {
            let encode = |(src, dst): (&[u8; 4], &mut [u8; 2])| {
                let half = shift_rounding(u32::from_ne_bytes(*src), 16) as u16;
                *dst = half.to_ne_bytes();
                magnitude_below(half)
            };
            largest = src.as_chunks().0.iter().zip(dst.as_chunks_mut().0).map(encode).fold(0, u16::max);
        },
    );
    largest
}

/// The magnitude of a 16-bit float, less one. Zero wraps around, so that one maximum finds it, infinity and NaN.
#[inline(always)]
pub(super) fn magnitude_below(half: u16) -> u16 {
    (half & 0x7fff).wrapping_sub(1)
}

#[inline(always)]
fn with_plain_nan(bits: u32) -> u32 {
    if is_nan(bits) { bits & SIGN | QUIET_NAN } else { bits }
}

/// float32 to float64, leaving signalling NaNs as they are.
pub(super) fn widen_keeping_nans(src: &[u8], dst: &mut [u8]) {
    map(src, dst, |bits: u32| {
        let nan = u64::from(bits & SIGN) << 32 | f64::INFINITY.to_bits() | u64::from(bits & FRACTION) << 29;
        if is_nan(bits) { nan } else { f64::from(f32::from_bits(bits)).to_bits() }
    });
}

/// float64 to float32, truncated and with the last bit set if anything was lost, in a NaN's payload too.
pub(super) fn narrow_to_odd(src: &[u8], dst: &mut [u8]) {
    map(src, dst, |value: f64| {
        let nearest = value as f32;
        let back = f64::from(nearest);
        let odd = nearest.to_bits().wrapping_sub(u32::from(back.abs() > value.abs())) | u32::from(back != value);
        let nan = (value.to_bits() >> 32) as u32 & SIGN | INFINITY | (value.to_bits() >> 29) as u32 & FRACTION | 1;
        if value.is_nan() { nan } else { odd }
    });
}

/// The hardware's conversions. Each stops short of the first NaN, and returns how many elements it converted.
#[cfg(target_arch = "x86_64")]
mod f16c {
    use crate::kernels::simd::has_avx2;
    use bytemuck::cast;
    use std::arch::x86_64::*;

    pub(super) fn decode(src: &[u8], dst: &mut [u8]) -> usize {
        #[target_feature(enable = "avx2,f16c")]
        fn run(src: &[[u8; 32]], dst: &mut [[u8; 64]]) -> usize {
            let mut done = 0;
            for (src, dst) in src.iter().zip(dst) {
                let [low, high]: [__m128i; 2] = cast(*src);
                let floats = [_mm256_cvtph_ps(low), _mm256_cvtph_ps(high)];
                if any_nan(floats) {
                    break;
                }
                *dst = cast(floats);
                done += 16;
            }
            done
        }
        // SAFETY: the CPU has both features.
        if has_avx2() { unsafe { run(src.as_chunks().0, dst.as_chunks_mut().0) } } else { 0 }
    }

    pub(super) fn encode(src: &[u8], dst: &mut [u8]) -> usize {
        #[target_feature(enable = "avx2,f16c")]
        fn run(src: &[[u8; 64]], dst: &mut [[u8; 32]]) -> usize {
            const NEAREST: i32 = _MM_FROUND_TO_NEAREST_INT;
            let mut done = 0;
            for (src, dst) in src.iter().zip(dst) {
                let [low, high]: [__m256; 2] = cast(*src);
                if any_nan([low, high]) {
                    break;
                }
                *dst = cast([_mm256_cvtps_ph::<NEAREST>(low), _mm256_cvtps_ph::<NEAREST>(high)]);
                done += 16;
            }
            done
        }
        // SAFETY: the CPU has both features.
        if has_avx2() { unsafe { run(src.as_chunks().0, dst.as_chunks_mut().0) } } else { 0 }
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn any_nan([low, high]: [__m256; 2]) -> bool {
        _mm256_movemask_ps(_mm256_cmp_ps::<_CMP_UNORD_Q>(low, high)) != 0
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod f16c {
    pub(super) use self::decode as encode;

    pub(super) fn decode(_: &[u8], _: &mut [u8]) -> usize {
        0
    }
}
