//! The floats of 8 and 4 bits.

use super::float::{INFINITY, QUIET_NAN, SIGN, Scale, is_nan};
use crate::dtype::DType;
use crate::kernels::simd::map;

/// A signed float of 8 bits. The fields hold codes without their sign.
#[derive(Clone, Copy)]
pub(super) struct Minifloat {
    scale: Scale,
    largest: u32,
    /// The code after `largest`, which overflow gives, is infinity and not NaN.
    has_infinity: bool,
    /// 0x80 where NaN takes the place of negative zero.
    nan: u32,
}

impl Minifloat {
    pub(super) fn of(dtype: &DType) -> Option<&'static Minifloat> {
        const fn format(fraction_bits: u32, bias: u32, largest: u32, nan: u32) -> Minifloat {
            Minifloat { scale: Scale { fraction_bits, bias }, largest, has_infinity: nan > largest + 1, nan }
        }
        Some(match dtype {
            DType::Float8E3M4 => &const { format(4, 3, 0x6f, 0x78) },
            DType::Float8E4M3 => &const { format(3, 7, 0x77, 0x7c) },
            DType::Float8E4M3Fn => &const { format(3, 7, 0x7e, 0x7f) },
            DType::Float8E4M3Fnuz => &const { format(3, 8, 0x7f, 0x80) },
            DType::Float8E4M3B11Fnuz => &const { format(3, 11, 0x7f, 0x80) },
            DType::Float8E5M2 => &const { format(2, 15, 0x7b, 0x7e) },
            DType::Float8E5M2Fnuz => &const { format(2, 16, 0x7f, 0x80) },
            _ => return None,
        })
    }

    /// To bfloat16, which holds every value and fits twice as many in a vector as float32.
    pub(super) fn decode_all(self, src: &[u8], dst: &mut [u8]) {
        let Scale { fraction_bits, bias } = self.scale;
        // The bits are linear in the code for normal values, and steeper for each octave of subnormals below them.
        // That makes them the least of a few lines.
        let lines = [0, 1, 2, 3, 4].map(|octave: u32| {
            let octave = octave.min(fraction_bits);
            (1i16 << (7 - octave), ((127 + octave - bias - fraction_bits) << 7) as i16)
        });
        let (largest, nan) = (self.largest as i16, self.nan as i16);
        let infinity = if self.has_infinity { largest + 1 } else { -1 };
        map(src, dst, move |byte: u8| {
            let (byte, code) = (i16::from(byte), i16::from(byte & 0x7f));
            let finite = lines.iter().fold(i16::MAX, |min, (slope, base)| min.min(code * slope + base));
            let finite = if code == 0 { 0 } else { finite };
            let special = if code == infinity { (INFINITY >> 16) as i16 } else { (QUIET_NAN >> 16) as i16 };
            (byte ^ code) << 8 | if (code > largest) | (byte == nan) { special } else { finite }
        });
    }

    pub(super) fn encode_all(self, src: &[u8], dst: &mut [u8]) {
        let unsigned_code = if self.nan == 0x80 { 0 } else { u32::MAX };
        map(src, dst, move |bits: u32| {
            let code = if is_nan(bits) { self.nan } else { self.scale.narrow(bits).min(self.largest + 1) };
            (if code == unsigned_code { code } else { code | (bits & SIGN) >> 24 }) as u8
        });
    }
}

/// The smallest e8m0 value, 2^-127, which is subnormal in float32.
const E8M0_SMALLEST: u32 = 1 << 22;

pub(super) fn decode_e8m0(src: &[u8], dst: &mut [u8]) {
    map(src, dst, |code: u8| if code == 0xff { QUIET_NAN } else { (u32::from(code) << 23).max(E8M0_SMALLEST) });
}

/// Ties round up, since there is no fraction to be even. Zero and negative values give NaN.
pub(super) fn encode_e8m0(src: &[u8], dst: &mut [u8]) {
    map(src, dst, |bits: u32| {
        let code = if bits < E8M0_SMALLEST / 2 * 3 { 0 } else { (bits.min(INFINITY) + (1 << 22)) >> 23 };
        if bits == 0 { 0xff } else { code as u8 }
    });
}

const FLOAT4: Scale = Scale { fraction_bits: 1, bias: 1 };

pub(super) fn decode_float4(src: &[u8], dst: &mut [u8]) {
    let decode = |nibble: u32| nibble << 28 & SIGN | FLOAT4.widen(nibble & 7);
    map(src, dst, |pair: u8| [decode(u32::from(pair)), decode(u32::from(pair) >> 4)]);
}

/// With neither infinity nor NaN, values saturate, and NaN gives the zero of the opposite sign as in ml_dtypes.
pub(super) fn encode_float4(src: &[u8], dst: &mut [u8]) {
    let encode = |bits: u32| if is_nan(bits) { !bits >> 28 & 8 } else { bits >> 28 & 8 | FLOAT4.narrow(bits).min(7) };
    map(src, dst, |[low, high]: [u32; 2]| (encode(low) | encode(high) << 4) as u8);
}
