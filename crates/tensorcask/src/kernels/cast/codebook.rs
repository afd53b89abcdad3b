//! The block formats of ggml that store indices into a codebook of short vectors, to float32.
//!
//! A block has 32 vectors of 8 elements. As in `dequantize`, the order of the products is ggml's.

use super::{
    dequantize::{Floats, bytes, field, float16},
    float::float16_to_float32,
};

const LANES: usize = 8;
type Vector = [[u8; 4]; LANES];

/// Signed bytes. These constants are part of the formats, which the ggml authors define under the MIT licence.
/// `scripts/make_codebooks.py` writes the file.
const CODEBOOKS: &[u8] = include_bytes!("codebooks.bin");

const fn codebook<const WIDTH: usize, const ENTRIES: usize>(offset: usize) -> &'static [[u8; WIDTH]; ENTRIES] {
    CODEBOOKS.split_at(offset).1.as_chunks().0.first_chunk().expect("the file holds all codebooks")
}

const IQ1: &[[u8; 8]; 2048] = codebook(0);
const IQ2_XXS: &[[u8; 8]; 256] = codebook(2048 * 8);
const IQ2_XS: &[[u8; 8]; 512] = codebook(2304 * 8);
const IQ2_S: &[[u8; 8]; 1024] = codebook(2816 * 8);
const IQ3_XXS: &[[u8; 4]; 256] = codebook(3840 * 8);
const IQ3_S: &[[u8; 4]; 512] = codebook(3968 * 8);

/// Sets each vector of a block.
macro_rules! fill {
    ($out:ident, |$vector:ident| $floats:expr) => {
        for ($vector, out) in $out.as_flattened_mut().as_chunks_mut().0.iter_mut().enumerate() {
            *out = $floats;
            // Keeps the compiler vectorising within a vector, not across vectors.
            std::hint::black_box(());
        }
    };
}

/// The entry times `scale`, negated where `signs` has a bit.
#[inline(always)]
fn signed(entry: [u8; LANES], signs: u8, scale: f32) -> Vector {
    let mut out = [[0; 4]; LANES];
    for (lane, out) in out.iter_mut().enumerate() {
        let sign = u32::from(signs) >> lane << 31;
        *out = ((scale * f32::from(entry[lane])).to_bits() ^ sign).to_ne_bytes();
    }
    out
}

/// The ternary entry, moved up or down by an eighth, times `scale`.
#[inline(always)]
fn shifted(entry: [u8; LANES], is_down: bool, scale: f32) -> Vector {
    let shift = f32::from_bits(0.125f32.to_bits() | u32::from(is_down) << 31);
    let mut out = [[0; 4]; LANES];
    for (lane, out) in out.iter_mut().enumerate() {
        *out = (scale * (f32::from(entry[lane] as i8) + shift)).to_ne_bytes();
    }
    out
}

/// Seven signs, and an eighth that makes the number of negative ones even.
#[inline(always)]
fn with_parity(bits: u32) -> u8 {
    let signs = bits as u8 & 0x7f;
    let folded = signs ^ signs >> 4;
    let folded = folded ^ folded >> 2;
    signs | (folded ^ folded >> 1) << 7
}

#[inline(always)]
fn joined(first: [u8; 4], second: [u8; 4]) -> [u8; LANES] {
    bytemuck::cast([first, second])
}

#[inline(always)]
fn u16_at(block: &[u8], at: usize) -> usize {
    u16::from_le_bytes(*bytes(block, at)).into()
}

#[inline(always)]
fn u32_at(block: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(*bytes(block, at))
}

#[inline(always)]
pub(super) fn iq1_s(block: &[u8; 50], out: &mut [Floats; 16]) {
    let scale = float16(block, 0);
    fill!(out, |vector| {
        let word = u16_at(block, 34 + vector / 4 * 2);
        let index = usize::from(block[2 + vector]) | (word >> (vector % 4 * 3) & 7) << 8;
        shifted(IQ1[index], word >> 15 == 1, scale * (2 * (word as i32 >> 12 & 7) + 1) as f32)
    });
}

#[inline(always)]
pub(super) fn iq1_m(block: &[u8; 56], out: &mut [Floats; 16]) {
    // Each word of factors also has four bits of the scale.
    let bits = (0..4).fold(0, |bits, word| bits | u16_at(block, 48 + 2 * word) >> 12 << (4 * word));
    let scale = float16_to_float32(bits as u16);
    fill!(out, |vector| {
        let factor = u16_at(block, 48 + vector / 8 * 2) as i32 >> (vector / 2 % 4 * 3) & 7;
        let nibble = field::<4, 1>(&block[32..], vector) as usize;
        let index = usize::from(block[vector]) | (nibble & 7) << 8;
        shifted(IQ1[index], nibble >> 3 == 1, scale * (2 * factor + 1) as f32)
    });
}

#[inline(always)]
pub(super) fn iq2_xxs(block: &[u8; 66], out: &mut [Floats; 16]) {
    let scale = float16(block, 0);
    fill!(out, |vector| {
        let (at, place) = (2 + vector / 4 * 8, vector % 4);
        let word = u32_at(block, at + 4);
        let scale = scale * (0.5 + (word >> 28) as f32) * 0.25;
        signed(IQ2_XXS[usize::from(block[at + place])], with_parity(word >> (7 * place)), scale)
    });
}

#[inline(always)]
pub(super) fn iq2_xs(block: &[u8; 74], out: &mut [Floats; 16]) {
    let scale = float16(block, 0);
    fill!(out, |vector| {
        let word = u16_at(block, 2 + 2 * vector);
        let scale = scale * (0.5 + field::<4, 1>(&block[66..], vector / 2) as f32) * 0.25;
        signed(IQ2_XS[word & 511], with_parity(word as u32 >> 9), scale)
    });
}

#[inline(always)]
pub(super) fn iq2_s(block: &[u8; 82], out: &mut [Floats; 16]) {
    let scale = float16(block, 0);
    fill!(out, |vector| {
        let index = usize::from(block[2 + vector]) | (field::<2, 1>(&block[66..], vector) as usize) << 8;
        let scale = scale * (0.5 + field::<4, 1>(&block[74..], vector / 2) as f32) * 0.25;
        signed(IQ2_S[index], block[34 + vector], scale)
    });
}

#[inline(always)]
pub(super) fn iq3_xxs(block: &[u8; 98], out: &mut [Floats; 16]) {
    let scale = float16(block, 0);
    fill!(out, |vector| {
        let word = u32_at(block, 66 + vector / 4 * 4);
        let [first, second] = *bytes(block, 2 + 2 * vector);
        let entry = joined(IQ3_XXS[usize::from(first)], IQ3_XXS[usize::from(second)]);
        signed(entry, with_parity(word >> (vector % 4 * 7)), scale * (0.5 + (word >> 28) as f32) * 0.5)
    });
}

#[inline(always)]
pub(super) fn iq3_s(block: &[u8; 110], out: &mut [Floats; 16]) {
    let scale = float16(block, 0);
    fill!(out, |vector| {
        let [first, second] = *bytes(block, 2 + 2 * vector);
        let high = field::<2, 1>(&block[66..], vector) as usize;
        let entry = joined(IQ3_S[usize::from(first) | (high & 1) << 8], IQ3_S[usize::from(second) | high >> 1 << 8]);
        signed(entry, block[74 + vector], scale * (1 + 2 * field::<4, 1>(&block[106..], vector / 4)) as f32)
    });
}
