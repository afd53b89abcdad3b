//! The steps of a cast that start or end at an integer or a bool.
#![allow(unsafe_code)]

use super::Kernel;
use crate::dtype::DType;
use crate::kernels::simd::map;

macro_rules! from_integer {
    ($dtype:expr, $to:ty) => {
        Some(match $dtype {
            DType::Bool => |s, d| map(s, d, |x: u8| u8::from(x != 0) as $to),
            DType::Int2 => |s, d| map(s, d, |x: i8| [x << 6 >> 6, x << 4 >> 6, x << 2 >> 6, x >> 6].map(|x| x as $to)),
            DType::Int4 => |s, d| map(s, d, |x: i8| [(x << 4 >> 4) as $to, (x >> 4) as $to]),
            DType::UInt2 => |s, d| map(s, d, |x: u8| [x & 3, x >> 2 & 3, x >> 4 & 3, x >> 6].map(|x| x as $to)),
            DType::UInt4 => |s, d| map(s, d, |x: u8| [(x & 15) as $to, (x >> 4) as $to]),
            DType::Int8 => |s, d| map(s, d, |x: i8| x as $to),
            DType::Int16 => |s, d| map(s, d, |x: i16| x as $to),
            DType::Int32 => |s, d| map(s, d, |x: i32| x as $to),
            DType::Int64 => |s, d| map(s, d, |x: i64| x as $to),
            DType::UInt8 => |s, d| map(s, d, |x: u8| x as $to),
            DType::UInt16 => |s, d| map(s, d, |x: u16| x as $to),
            DType::UInt32 => |s, d| map(s, d, |x: u32| x as $to),
            DType::UInt64 => |s, d| map(s, d, |x: u64| x as $to),
            _ => return None,
        })
    };
}

/// The low bits of each value, in one byte.
#[inline(always)]
fn pack<T, const N: usize>(values: [T; N], bits_of: impl Fn(T) -> u8) -> u8 {
    let width = 8 / N;
    values.into_iter().rev().fold(0, |byte, value| byte << width | bits_of(value) & ((1 << width) - 1))
}

pub(super) fn to_int8(from: &DType) -> Option<Kernel> {
    from_integer!(from, i8)
}

pub(super) fn to_int64(from: &DType) -> Option<Kernel> {
    from_integer!(from, i64)
}

pub(super) fn to_float32(from: &DType) -> Option<Kernel> {
    from_integer!(from, f32)
}

pub(super) fn to_float64(from: &DType) -> Option<Kernel> {
    from_integer!(from, f64)
}

/// Keeps the low bits, so signs play no part.
pub(super) fn from_int64(to: &DType) -> Option<Kernel> {
    Some(match to {
        DType::Bool => |s, d| map(s, d, |x: u64| u8::from(x != 0)),
        DType::Int2 | DType::UInt2 => |s, d| map(s, d, |x: [u64; 4]| pack(x, |x| x as u8)),
        DType::Int4 | DType::UInt4 => |s, d| map(s, d, |x: [u64; 2]| pack(x, |x| x as u8)),
        DType::Int8 | DType::UInt8 => |s, d| map(s, d, |x: u64| x as u8),
        DType::Int16 | DType::UInt16 => |s, d| map(s, d, |x: u64| x as u16),
        DType::Int32 | DType::UInt32 => |s, d| map(s, d, |x: u64| x as u32),
        DType::Int64 | DType::UInt64 => |s, d| d.copy_from_slice(s),
        _ => return None,
    })
}

/// Truncates and saturates; NaN gives 0, or true.
pub(super) fn from_float64(to: &DType) -> Option<Kernel> {
    Some(match to {
        DType::Bool => |s, d| map(s, d, |x: f64| u8::from(x != 0.0)),
        DType::Int2 => |s, d| map(s, d, |x: [f64; 4]| pack(x, |x| truncate(x, -2, 1) as u8)),
        DType::Int4 => |s, d| map(s, d, |x: [f64; 2]| pack(x, |x| truncate(x, -8, 7) as u8)),
        DType::UInt2 => |s, d| map(s, d, |x: [f64; 4]| pack(x, |x| truncate(x, 0, 3) as u8)),
        DType::UInt4 => |s, d| map(s, d, |x: [f64; 2]| pack(x, |x| truncate(x, 0, 15) as u8)),
        DType::Int8 => |s, d| map(s, d, |x| truncate(x, i8::MIN, i8::MAX) as i8),
        DType::Int16 => |s, d| map(s, d, |x| truncate(x, i16::MIN, i16::MAX) as i16),
        DType::Int32 => |s, d| map(s, d, |x| truncate(x, i32::MIN, i32::MAX)),
        DType::Int64 => |s, d| map(s, d, |x: f64| x as i64),
        DType::UInt8 => |s, d| map(s, d, |x| truncate(x, u8::MIN, u8::MAX) as u8),
        DType::UInt16 => |s, d| map(s, d, |x| truncate(x, u16::MIN, u16::MAX) as u16),
        DType::UInt32 => |s, d| map(s, d, |x: f64| x as u32),
        DType::UInt64 => |s, d| map(s, d, |x: f64| x as u64),
        _ => return None,
    })
}

/// What `as` does, in a form that the compiler vectorises.
#[inline(always)]
fn truncate<T: Into<i32>>(value: f64, min: T, max: T) -> i32 {
    let clamped = if value.is_nan() { 0.0 } else { value.clamp(min.into().into(), max.into().into()) };
    // SAFETY: the value lies between two `i32`s.
    unsafe { clamped.to_int_unchecked() }
}

pub(super) fn int64_to_odd(src: &[u8], dst: &mut [u8]) {
    map(src, dst, |x: i64| to_odd(x.unsigned_abs()).copysign(x.signum() as f64));
}

pub(super) fn uint64_to_odd(src: &[u8], dst: &mut [u8]) {
    map(src, dst, to_odd);
}

/// The value as a float64, with the bits that may not fit folded into the lowest one that does.
#[inline(always)]
fn to_odd(value: u64) -> f64 {
    const LOW: u64 = (1 << (u64::BITS - f64::MANTISSA_DIGITS)) - 1;
    let fits = value >> f64::MANTISSA_DIGITS == 0;
    (if fits { value } else { (value | ((value & LOW) + LOW)) & !LOW }) as f64
}
