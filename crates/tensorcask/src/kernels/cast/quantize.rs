//! float32 to the simple block formats of ggml, byte for byte as the gguf package makes them.
//!
//! A block is 32 codes after a float16 scale and perhaps a float16 minimum. Blocks are taken a batch at a time, so that
//! the divisions and the narrowing of their scales are vectorised too.
#![allow(unsafe_code)]

use super::{
    Kernel,
    float::{SIGN, float32_to_float16},
};
use crate::dtype::Quantization;

pub(super) const BLOCK: usize = 32;
const BATCH: usize = 8;
type Block = [[u8; 4]; BLOCK];

/// How the codes of a block stand for its values.
#[derive(Clone, Copy, PartialEq)]
enum Scheme {
    /// Signed bytes, with the largest magnitude at 127.
    Symmetric,
    /// Codes from 0 to this one. The value with the largest magnitude gets 0, and zero the code above the middle.
    Centred(u8),
    /// Codes from 0 for the least value to this one for the greatest.
    Affine(u8),
}

/// The step from float32 to blocks. The other formats search for their scales, and are left to llama-quantize.
pub(super) fn kernel(quantization: Quantization) -> Option<Kernel> {
    Some(match quantization {
        Quantization::Q4_0 => |src, dst| quantize::<18>(src, dst, Scheme::Centred(15)),
        Quantization::Q4_1 => |src, dst| quantize::<20>(src, dst, Scheme::Affine(15)),
        Quantization::Q5_0 => |src, dst| quantize::<22>(src, dst, Scheme::Centred(31)),
        Quantization::Q5_1 => |src, dst| quantize::<24>(src, dst, Scheme::Affine(31)),
        Quantization::Q8_0 => |src, dst| quantize::<34>(src, dst, Scheme::Symmetric),
        _ => return None,
    })
}

/// Returns `true` if the scale and the minimum of a block that [`kernel`] made are finite, and the scale is not zero.
#[inline(always)]
pub(super) fn is_ordinary(block: &[u8]) -> bool {
    let magnitude = |at: usize| u16::from_le_bytes([block[at], block[at + 1]]) & 0x7fff;
    let has_minimum = matches!(block.len(), 20 | 24);
    (1..0x7c00).contains(&magnitude(0)) && (!has_minimum || magnitude(2) < 0x7c00)
}

#[inline(always)]
fn quantize<const BYTES: usize>(src: &[u8], dst: &mut [u8], scheme: Scheme) {
    let (blocks, outputs) = (src.as_chunks().0.as_chunks().0, dst.as_chunks_mut::<BYTES>().0);
    #[cfg(target_arch = "x86_64")]
    if crate::kernels::simd::has_avx2() {
        // SAFETY: the CPU has the feature.
        return unsafe { avx2::quantize(blocks, outputs, scheme) };
    }
    quantize_with(blocks, outputs, scheme, extremes, encode);
}

#[inline(always)]
fn quantize_with<const BYTES: usize>(
    blocks: &[Block],
    outputs: &mut [[u8; BYTES]],
    scheme: Scheme,
    extremes: impl Fn(&Block) -> [i32; 2],
    encode: impl Fn(&Block, Scheme, f32, f32, &mut [u8]),
) {
    let (steps, head) = match scheme {
        Scheme::Symmetric => (127.0, 2),
        Scheme::Centred(last) => (-f32::from(last / 2 + 1), 2),
        Scheme::Affine(last) => (f32::from(last), 4),
    };
    for (blocks, outputs) in blocks.chunks(BATCH).zip(outputs.chunks_mut(BATCH)) {
        let (mut spans, mut minimums) = ([0f32; BATCH], [0f32; BATCH]);
        for ((block, span), minimum) in blocks.iter().zip(&mut spans).zip(&mut minimums) {
            let [least, greatest] = extremes(block).map(|bits| ordered(bits) as u32);
            (*span, *minimum) = (span_of(block, scheme, least, greatest), f32::from_bits(least));
        }
        let (mut inverses, mut heads) = ([0f32; BATCH], [0u32; BATCH]);
        for at in 0..BATCH {
            let scale = spans[at] / steps;
            inverses[at] = if scale == 0.0 { 0.0 } else { 1.0 / scale };
            heads[at] = u32::from(float32_to_float16(scale.to_bits()))
                | u32::from(float32_to_float16(minimums[at].to_bits())) << 16;
        }
        for (at, (block, out)) in (0..BATCH).zip(blocks.iter().zip(outputs)) {
            out[..head].copy_from_slice(&heads[at].to_le_bytes()[..head]);
            if spans[at].is_finite() && inverses[at].is_finite() {
                encode(block, scheme, minimums[at], inverses[at], &mut out[head..]);
            } else {
                // Such a scale is zero or not finite in float16, whatever the codes are.
                out[head..].fill(0);
            }
        }
    }
}

/// Turns the bits of a float into an integer that sorts as the float does, with NaNs at the ends, and back.
#[inline(always)]
fn ordered(bits: i32) -> i32 {
    bits ^ ((bits >> 31) as u32 >> 1) as i32
}

/// The least and the greatest value, [`ordered`].
#[inline(always)]
fn extremes(block: &Block) -> [i32; 2] {
    let values = || block.iter().map(|value| ordered(i32::from_ne_bytes(*value)));
    [values().fold(i32::MAX, i32::min), values().fold(i32::MIN, i32::max)]
}

/// What the scale is a fraction of, given the bits of the extremes. It is finite only if all values are.
#[inline(always)]
fn span_of(block: &Block, scheme: Scheme, least: u32, greatest: u32) -> f32 {
    f32::from_bits(match scheme {
        Scheme::Symmetric => (least & !SIGN).max(greatest & !SIGN),
        Scheme::Affine(_) => return f32::from_bits(greatest) - f32::from_bits(least),
        // The first of those with the largest magnitude counts.
        Scheme::Centred(_) if least ^ greatest == SIGN => {
            let mut bits = block.iter().map(|value| u32::from_ne_bytes(*value));
            bits.find(|bits| bits & !SIGN == greatest).unwrap_or(greatest)
        }
        Scheme::Centred(_) => std::hint::select_unpredictable(least & !SIGN > greatest & !SIGN, least, greatest),
    })
}

impl Scheme {
    /// What is added to a scaled value before it is truncated, and the highest code. In the symmetric scheme the former
    /// takes the sign of the value, which rounds halves away from zero and nothing below them.
    #[inline(always)]
    fn rounding(self) -> (f32, u8) {
        match self {
            Self::Symmetric => (0.5f32.next_down(), 127),
            Self::Centred(last) => (f32::from(last / 2) + 1.5, last),
            Self::Affine(last) => (0.5, last),
        }
    }
}

/// Writes the codes: a byte each, or the fifth bits if there are any, and then elements `j` and `j + 16` in the nibbles
/// of byte `j`.
#[inline(always)]
fn encode(block: &Block, scheme: Scheme, minimum: f32, inverse: f32, out: &mut [u8]) {
    let (bias, last) = scheme.rounding();
    let codes = block.map(f32::from_ne_bytes).map(|value| {
        let biased = match scheme {
            Scheme::Symmetric => value * inverse + bias.copysign(value),
            Scheme::Centred(_) => value * inverse + bias,
            Scheme::Affine(_) => (value - minimum) * inverse + bias,
        };
        (biased as i32).min(last.into()) as u8
    });
    if scheme == Scheme::Symmetric {
        return out.copy_from_slice(&codes);
    }
    let (fifth_bits, nibbles) = out.split_at_mut(out.len() - BLOCK / 2);
    for (byte, eight) in fifth_bits.iter_mut().zip(codes.chunks(8)) {
        *byte = eight.iter().rev().fold(0, |byte, code| byte << 1 | code >> 4);
    }
    for (at, byte) in nibbles.iter_mut().enumerate() {
        *byte = codes[at] & 15 | codes[at + BLOCK / 2] << 4;
    }
}

/// The two steps that look at each value. The compiler makes them two to five times as slow.
#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::*;

    use bytemuck::cast;

    use super::{BLOCK, Block, Scheme, quantize_with};

    #[inline]
    #[target_feature(enable = "avx2")]
    pub(super) fn quantize<const BYTES: usize>(blocks: &[Block], outputs: &mut [[u8; BYTES]], scheme: Scheme) {
        let encode =
            |block: &Block, scheme, minimum, inverse, out: &mut [u8]| encode(block, scheme, minimum, inverse, out);
        quantize_with(blocks, outputs, scheme, |block| extremes(block), encode);
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn extremes(block: &Block) -> [i32; 2] {
        let ordered = |bits| _mm256_xor_si256(bits, _mm256_srli_epi32::<1>(_mm256_srai_epi32::<31>(bits)));
        let [a, b, c, d]: [__m256i; 4] = cast(*block);
        let (a, b, c, d) = (ordered(a), ordered(b), ordered(c), ordered(d));
        let least = _mm256_min_epi32(_mm256_min_epi32(a, b), _mm256_min_epi32(c, d));
        let greatest = _mm256_max_epi32(_mm256_max_epi32(a, b), _mm256_max_epi32(c, d));
        // The complement reverses the order, so that one maximum reduces both: each in its half.
        let least = _mm256_xor_si256(least, _mm256_set1_epi32(-1));
        let low = _mm256_permute2x128_si256::<0x20>(least, greatest);
        let both = _mm256_max_epi32(low, _mm256_permute2x128_si256::<0x31>(least, greatest));
        let both = _mm256_max_epi32(both, _mm256_shuffle_epi32::<0b01_00_11_10>(both));
        let both = _mm256_max_epi32(both, _mm256_shuffle_epi32::<0b10_11_00_01>(both));
        [!_mm256_extract_epi32::<0>(both), _mm256_extract_epi32::<4>(both)]
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn encode(block: &Block, scheme: Scheme, minimum: f32, inverse: f32, out: &mut [u8]) {
        let (bias, last) = scheme.rounding();
        let (bias, minimum, inverse) = (_mm256_set1_ps(bias), _mm256_set1_ps(minimum), _mm256_set1_ps(inverse));
        let code = |values: __m256| {
            let (values, bias) = match scheme {
                Scheme::Symmetric => (values, _mm256_or_ps(bias, _mm256_and_ps(values, _mm256_set1_ps(-0.0)))),
                Scheme::Centred(_) => (values, bias),
                Scheme::Affine(_) => (_mm256_sub_ps(values, minimum), bias),
            };
            _mm256_cvttps_epi32(_mm256_add_ps(_mm256_mul_ps(values, inverse), bias))
        };
        let [a, b, c, d]: [__m256; 4] = cast(*block);
        let mixed = _mm256_packs_epi16(_mm256_packs_epi32(code(a), code(b)), _mm256_packs_epi32(code(c), code(d)));
        let codes = _mm256_permutevar8x32_epi32(mixed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
        if scheme == Scheme::Symmetric {
            return out.copy_from_slice(&cast::<_, [u8; BLOCK]>(codes));
        }
        let codes = _mm256_min_epi8(codes, _mm256_set1_epi8(last as i8));
        let (fifth_bits, nibbles) = out.split_at_mut(out.len() - BLOCK / 2);
        let fifth = _mm256_movemask_epi8(_mm256_slli_epi16::<3>(codes)).to_le_bytes();
        fifth_bits.copy_from_slice(&fifth[..fifth_bits.len()]);
        let [low, high]: [__m128i; 2] = cast(_mm256_and_si256(codes, _mm256_set1_epi8(15)));
        nibbles.copy_from_slice(&cast::<_, [u8; BLOCK / 2]>(_mm_or_si128(low, _mm_slli_epi16::<4>(high))));
    }
}
