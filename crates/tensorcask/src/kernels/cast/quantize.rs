//! float32 to the simple block formats of ggml, byte for byte as the gguf package makes them.
//!
//! A block is 32 codes after a float16 scale and perhaps a float16 minimum. Blocks are taken a batch at a time, so that
//! the divisions and the narrowing of their scales are vectorised too.
#![allow(unsafe_code)]

use super::{
    Kernel,
    float::{SIGN, float32_to_float16},
};
use crate::{dtype::Quantization, kernels::simd::vectorized};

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
    vectorized(
        src,
        dst,
        #[inline(always)]
        |src, dst| {
            let blocks: &[Block] = src.as_chunks().0.as_chunks().0;
            for (blocks, outputs) in blocks.chunks(BATCH).zip(dst.as_chunks_mut::<BYTES>().0.chunks_mut(BATCH)) {
                quantize_batch(blocks, outputs, scheme);
            }
        },
    );
}

#[inline(always)]
fn quantize_batch<const BYTES: usize>(blocks: &[Block], outputs: &mut [[u8; BYTES]], scheme: Scheme) {
    let (mut spans, mut minimums) = ([0f32; BATCH], [0f32; BATCH]);
    for ((block, span), minimum) in blocks.iter().zip(&mut spans).zip(&mut minimums) {
        (*span, *minimum) = extent(block, scheme);
        // Keeps the compiler vectorising within a block, not across blocks.
        std::hint::black_box(());
    }
    let steps = match scheme {
        Scheme::Symmetric => 127.0,
        Scheme::Centred(last) => -f32::from(last / 2 + 1),
        Scheme::Affine(last) => f32::from(last),
    };
    let (mut inverses, mut stored_scales, mut stored_minimums) = ([0f32; BATCH], [0u16; BATCH], [0u16; BATCH]);
    for at in 0..BATCH {
        let scale = spans[at] / steps;
        inverses[at] = if scale == 0.0 { 0.0 } else { 1.0 / scale };
        stored_scales[at] = float32_to_float16(scale.to_bits());
        stored_minimums[at] = float32_to_float16(minimums[at].to_bits());
    }
    for (at, (block, out)) in (0..BATCH).zip(blocks.iter().zip(outputs)) {
        out[..2].copy_from_slice(&stored_scales[at].to_le_bytes());
        // Such a scale is zero or NaN in float16, whatever the codes are.
        let is_usable = spans[at].is_finite() && inverses[at].is_finite();
        // SAFETY: the span, and so each value, is finite. Its inverse is that of the scale, which is finite too.
        let codes = if is_usable { unsafe { codes(block, scheme, minimums[at], inverses[at]) } } else { [0; BLOCK] };
        match scheme {
            Scheme::Symmetric => out[2..].copy_from_slice(&codes),
            Scheme::Centred(_) => pack(&codes, &mut out[2..]),
            Scheme::Affine(_) => {
                out[2..4].copy_from_slice(&stored_minimums[at].to_le_bytes());
                pack(&codes, &mut out[4..]);
            }
        }
        std::hint::black_box(());
    }
}

/// What the scale is a fraction of, and the value of the first code if that is stored. The former is finite only if all
/// values are. Floats are compared by their bits, which the compiler vectorises.
#[inline(always)]
fn extent(block: &Block, scheme: Scheme) -> (f32, f32) {
    let bits = || block.iter().map(|value| u32::from_ne_bytes(*value));
    if scheme == Scheme::Symmetric {
        return (f32::from_bits(bits().map(|bits| bits & !SIGN).fold(0, u32::max)), 0.0);
    }
    // Turns the bits of a float into an integer that sorts as the float does, and back.
    let ordered = |bits: i32| bits ^ ((bits >> 31) as u32 >> 1) as i32;
    let least = ordered(bits().map(|bits| ordered(bits as i32)).fold(i32::MAX, i32::min)) as u32;
    let greatest = ordered(bits().map(|bits| ordered(bits as i32)).fold(i32::MIN, i32::max)) as u32;
    if let Scheme::Affine(_) = scheme {
        return (f32::from_bits(greatest) - f32::from_bits(least), f32::from_bits(least));
    }
    if least ^ greatest == SIGN {
        // The first of those with the largest magnitude counts.
        return (f32::from_bits(bits().find(|bits| bits & !SIGN == greatest).unwrap_or(greatest)), 0.0);
    }
    (f32::from_bits(if least & !SIGN > greatest & !SIGN { least } else { greatest }), 0.0)
}

/// # Safety
/// The values, `minimum` and `inverse` must be finite, and those that belong to this block and scheme.
#[inline(always)]
unsafe fn codes(block: &Block, scheme: Scheme, minimum: f32, inverse: f32) -> [u8; BLOCK] {
    let mut codes = [0; BLOCK];
    for (code, value) in codes.iter_mut().zip(block) {
        let value = f32::from_ne_bytes(*value);
        let (biased, last) = match scheme {
            // Truncating this sum rounds halves away from zero, and nothing below them.
            Scheme::Symmetric => (value * inverse + 0.5f32.next_down().copysign(value), 127),
            Scheme::Centred(last) => (value * inverse + (f32::from(last / 2) + 1.5), last),
            Scheme::Affine(last) => ((value - minimum) * inverse + 0.5, last),
        };
        // SAFETY: the inverse scales the whole block to within 128 of zero.
        *code = unsafe { biased.to_int_unchecked::<i32>() }.min(last.into()) as u8;
    }
    codes
}

/// The fifth bits if there is room for them, then element `j` and element `j + 16` in the nibbles of byte `j`.
#[inline(always)]
fn pack(codes: &[u8; BLOCK], out: &mut [u8]) {
    let (fifth_bits, nibbles) = out.split_at_mut(out.len() - BLOCK / 2);
    for (byte, eight) in fifth_bits.iter_mut().zip(codes.as_chunks().0) {
        // The product gathers the lowest bit of each byte in its top byte.
        let bits = u64::from_le_bytes(*eight) >> 4 & 0x0101_0101_0101_0101;
        *byte = (bits.wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8;
    }
    for (at, byte) in nibbles.iter_mut().enumerate() {
        *byte = codes[at] & 15 | codes[at + BLOCK / 2] << 4;
    }
}
