//! The quantized blocks of ggml, to float32. Their fields are little-endian.
//!
//! Every format is groups of 16 small integers, each group with a scale and perhaps an offset. The order of the
//! products is ggml's, and none is fused with a sum, so that the results agree with it bit for bit.

use super::Kernel;
use super::codebook::{iq1_m, iq1_s, iq2_s, iq2_xs, iq2_xxs, iq3_s, iq3_xxs};
use super::float::{Scale, float16_to_float32};
use crate::dtype::Quantization;
use crate::kernels::simd::vectorized;

const GROUP: usize = 16;
/// One small integer for each element of a group, as wide as a float so that it keeps its vector lane.
type Codes = [i32; GROUP];
/// The float32 values of a group.
pub(super) type Floats = [[u8; 4]; GROUP];

/// Makes a [`Kernel`] of a function that decodes one block.
macro_rules! blockwise {
    ($decode:ident) => {
        |src, dst| {
            each_block(
                src,
                dst,
                #[inline(always)]
                |block, out| $decode(block, out),
            )
        }
    };
}

/// The step from blocks to float32.
pub(super) fn kernel(quantization: Quantization) -> Kernel {
    use Quantization::*;
    match quantization {
        Q1_0 => blockwise!(q1_0),
        Q4_0 => blockwise!(q4_0),
        Q4_1 => blockwise!(q4_1),
        Q5_0 => blockwise!(q5_0),
        Q5_1 => blockwise!(q5_1),
        Q8_0 => blockwise!(q8_0),
        Q8_1 => blockwise!(q8_1),
        Q2K => blockwise!(q2_k),
        Q3K => blockwise!(q3_k),
        Q4K => blockwise!(q4_k),
        Q5K => blockwise!(q5_k),
        Q6K => blockwise!(q6_k),
        Q8K => blockwise!(q8_k),
        Iq4Nl => blockwise!(iq4_nl),
        Iq4Xs => blockwise!(iq4_xs),
        Tq1_0 => blockwise!(tq1_0),
        Tq2_0 => blockwise!(tq2_0),
        Mxfp4 => blockwise!(mxfp4),
        Nvfp4 => blockwise!(nvfp4),
        Iq1S => blockwise!(iq1_s),
        Iq1M => blockwise!(iq1_m),
        Iq2Xxs => blockwise!(iq2_xxs),
        Iq2Xs => blockwise!(iq2_xs),
        Iq2S => blockwise!(iq2_s),
        Iq3Xxs => blockwise!(iq3_xxs),
        Iq3S => blockwise!(iq3_s),
    }
}

#[inline(always)]
fn each_block<const BYTES: usize, const GROUPS: usize>(
    src: &[u8],
    dst: &mut [u8],
    decode: impl Fn(&[u8; BYTES], &mut [Floats; GROUPS]),
) {
    vectorized(
        src,
        dst,
        #[inline(always)]
        |src, dst| {
            let outputs = dst.as_chunks_mut().0.as_chunks_mut().0.as_chunks_mut().0;
            for (block, out) in src.as_chunks().0.iter().zip(outputs) {
                decode(block, out);
            }
        },
    );
}

#[inline(always)]
pub(super) fn bytes<const N: usize>(block: &[u8], at: usize) -> &[u8; N] {
    &block[at..at + N].as_chunks().0[0]
}

/// A value for each element of a group. Unlike `array::from_fn`, it is always inlined, and so vectorised.
#[inline(always)]
fn lanes<T: Copy + Default>(value: impl Fn(usize) -> T) -> [T; GROUP] {
    let mut lanes = [T::default(); GROUP];
    for (index, lane) in lanes.iter_mut().enumerate() {
        *lane = value(index);
    }
    lanes
}

#[inline(always)]
pub(super) fn float16(block: &[u8], at: usize) -> f32 {
    float16_to_float32(u16::from_le_bytes(*bytes(block, at)))
}

/// Field `index` of `BITS` bits, where each run of `RUN` bytes holds `RUN` fields in its lowest bits, then `RUN`
/// more in the bits above, and so on.
#[inline(always)]
pub(super) fn field<const BITS: usize, const RUN: usize>(packed: &[u8], index: usize) -> i32 {
    let (run, layer) = (index / RUN / (8 / BITS), index / RUN % (8 / BITS));
    i32::from(packed[run * RUN + index % RUN]) >> (layer * BITS) & ((1 << BITS) - 1)
}

/// The [`field`]s of a whole group, for runs of whole groups.
#[inline(always)]
fn fields<const BITS: usize, const RUN: usize>(packed: &[u8], group: usize) -> Codes {
    let first = group * GROUP;
    let (run, layer) = (first / RUN / (8 / BITS), first / RUN % (8 / BITS));
    let packed = bytes::<GROUP>(packed, run * RUN + first % RUN);
    lanes(|index| i32::from(packed[index]) >> (layer * BITS) & ((1 << BITS) - 1))
}

/// The 16 consecutive bits of a group.
#[inline(always)]
fn bits(packed: &[u8], group: usize) -> Codes {
    let word = u16::from_le_bytes(*bytes(packed, 2 * group));
    lanes(|index| i32::from(word) >> index & 1)
}

#[inline(always)]
fn joined(low: Codes, high: Codes, low_bits: u32) -> Codes {
    lanes(|index| low[index] | high[index] << low_bits)
}

#[inline(always)]
fn scaled(codes: Codes, zero: i32, scale: f32) -> Floats {
    lanes(|index| (scale * (codes[index] - zero) as f32).to_ne_bytes())
}

#[inline(always)]
fn shifted(codes: Codes, scale: f32, offset: f32) -> Floats {
    lanes(|index| (scale * codes[index] as f32 + offset).to_ne_bytes())
}

#[inline(always)]
fn looked_up(codes: Codes, levels: &[f32; 16], scale: f32) -> Floats {
    lanes(|index| (scale * levels[codes[index] as usize & 15]).to_ne_bytes())
}

/// Sets each group of a block. A closure might stay out of line, and be compiled for the baseline alone.
macro_rules! fill {
    ($out:ident, |$group:ident| $floats:expr) => {
        for ($group, out) in $out.iter_mut().enumerate() {
            *out = $floats;
            // Keeps the compiler vectorising within a group, not across groups.
            std::hint::black_box(());
        }
    };
}

#[inline(always)]
fn q1_0(block: &[u8; 18], out: &mut [Floats; 8]) {
    let scale = float16(block, 0);
    fill!(out, |group| scaled(joined([0; GROUP], bits(&block[2..], group), 1), 1, scale));
}

#[inline(always)]
fn q4_0(block: &[u8; 18], out: &mut [Floats; 2]) {
    let scale = float16(block, 0);
    fill!(out, |group| scaled(fields::<4, 16>(&block[2..], group), 8, scale));
}

#[inline(always)]
fn q4_1(block: &[u8; 20], out: &mut [Floats; 2]) {
    let (scale, offset) = (float16(block, 0), float16(block, 2));
    fill!(out, |group| shifted(fields::<4, 16>(&block[4..], group), scale, offset));
}

/// The fifth bits, then the nibbles.
#[inline(always)]
fn five_bit_codes(packed: &[u8], group: usize) -> Codes {
    joined(fields::<4, 16>(&packed[4..], group), bits(packed, group), 4)
}

#[inline(always)]
fn q5_0(block: &[u8; 22], out: &mut [Floats; 2]) {
    let scale = float16(block, 0);
    fill!(out, |group| scaled(five_bit_codes(&block[2..], group), 16, scale));
}

#[inline(always)]
fn q5_1(block: &[u8; 24], out: &mut [Floats; 2]) {
    let (scale, offset) = (float16(block, 0), float16(block, 2));
    fill!(out, |group| shifted(five_bit_codes(&block[4..], group), scale, offset));
}

#[inline(always)]
fn signed_bytes<const GROUPS: usize>(codes: &[u8], scale: f32, out: &mut [Floats; GROUPS]) {
    fill!(out, |group| {
        let codes = bytes::<GROUP>(codes, group * GROUP);
        scaled(lanes(|index| i32::from(codes[index] as i8)), 0, scale)
    });
}

#[inline(always)]
fn q8_0(block: &[u8; 34], out: &mut [Floats; 2]) {
    signed_bytes(&block[2..], float16(block, 0), out);
}

/// Like q8_k, it also holds sums that only dot products use.
#[inline(always)]
fn q8_1(block: &[u8; 36], out: &mut [Floats; 2]) {
    signed_bytes(&block[4..], float16(block, 0), out);
}

#[inline(always)]
fn q8_k(block: &[u8; 292], out: &mut [Floats; 16]) {
    signed_bytes(&block[4..], f32::from_le_bytes(*bytes(block, 0)), out);
}

#[inline(always)]
fn q2_k(block: &[u8; 84], out: &mut [Floats; 16]) {
    let (scale, minimum) = (float16(block, 80), float16(block, 82));
    fill!(out, |group| {
        let (scale, minimum) = (scale * f32::from(block[group] & 15), minimum * f32::from(block[group] >> 4));
        shifted(fields::<2, 32>(&block[16..], group), scale, -minimum)
    });
}

#[inline(always)]
fn q3_k(block: &[u8; 110], out: &mut [Floats; 16]) {
    let scale = float16(block, 108);
    fill!(out, |group| {
        let factor = field::<4, 8>(&block[96..], group) | field::<2, 4>(&block[104..], group) << 4;
        let codes = joined(fields::<2, 32>(&block[32..], group), fields::<1, 32>(block, group), 2);
        scaled(codes, 4, scale * (factor - 32) as f32)
    });
}

/// The head of q4_k and q5_k: a scale and a minimum, then a 6-bit factor of each for every two groups.
#[inline(always)]
fn with_six_bit_factors(block: &[u8], out: &mut [Floats; 16], codes: impl Fn(usize) -> Codes) {
    let word = |at: usize| u32::from_le_bytes(*bytes(block, at));
    let factors = |base: f32, first: u32, nibbles: u32| {
        let second = nibbles & 0x0f0f_0f0f | first >> 2 & 0x3030_3030;
        (u64::from(first & 0x3f3f_3f3f) | u64::from(second) << 32).to_le_bytes().map(|factor| base * f32::from(factor))
    };
    let (scales, minimums) =
        (factors(float16(block, 0), word(4), word(12)), factors(float16(block, 2), word(8), word(12) >> 4));
    fill!(out, |group| shifted(codes(group), scales[group / 2], -minimums[group / 2]));
}

#[inline(always)]
fn q4_k(block: &[u8; 144], out: &mut [Floats; 16]) {
    with_six_bit_factors(
        block,
        out,
        #[inline(always)]
        |group| fields::<4, 32>(&block[16..], group),
    );
}

#[inline(always)]
fn q5_k(block: &[u8; 176], out: &mut [Floats; 16]) {
    with_six_bit_factors(
        block,
        out,
        #[inline(always)]
        |group| joined(fields::<4, 32>(&block[48..], group), fields::<1, 32>(&block[16..], group), 4),
    );
}

#[inline(always)]
fn q6_k(block: &[u8; 210], out: &mut [Floats; 16]) {
    let scale = float16(block, 208);
    fill!(out, |group| {
        let codes = joined(fields::<4, 64>(block, group), fields::<2, 32>(&block[128..], group), 4);
        scaled(codes, 32, scale * f32::from(block[192 + group] as i8))
    });
}

const IQ4_LEVELS: [f32; 16] =
    [-127., -104., -83., -65., -49., -35., -22., -10., 1., 13., 25., 38., 53., 69., 89., 113.];

#[inline(always)]
fn iq4_nl(block: &[u8; 18], out: &mut [Floats; 2]) {
    let scale = float16(block, 0);
    fill!(out, |group| looked_up(fields::<4, 16>(&block[2..], group), &IQ4_LEVELS, scale));
}

#[inline(always)]
fn iq4_xs(block: &[u8; 136], out: &mut [Floats; 16]) {
    let scale = float16(block, 0);
    fill!(out, |group| {
        let factor = field::<4, 1>(&block[4..], group / 2) | field::<2, 1>(&block[2..], group / 2) << 4;
        looked_up(fields::<4, 16>(&block[8..], group), &IQ4_LEVELS, scale * (factor - 32) as f32)
    });
}

/// A byte is a fraction of five ternary digits: a product with a power of 3 moves one of them to the top.
#[inline(always)]
fn tq1_0(block: &[u8; 54], out: &mut [Floats; 16]) {
    const POWERS: [u8; 5] = [1, 3, 9, 27, 81];
    let scale = float16(block, 52);
    fill!(out, |group| {
        let (fractions, powers): ([u8; GROUP], [u8; GROUP]) = match group {
            0..10 => (*bytes(block, group % 2 * GROUP), [POWERS[group / 2]; GROUP]),
            10..15 => (*bytes(block, 32), [POWERS[group - 10]; GROUP]),
            _ => (lanes(|index| block[48 + index % 4]), lanes(|index| POWERS[index / 4])),
        };
        scaled(lanes(|index| (i32::from(fractions[index].wrapping_mul(powers[index])) * 3) >> 8), 1, scale)
    });
}

#[inline(always)]
fn tq2_0(block: &[u8; 66], out: &mut [Floats; 16]) {
    let scale = float16(block, 64);
    fill!(out, |group| scaled(fields::<2, 32>(block, group), 1, scale));
}

/// Twice the float4 values, without a negative zero. The scales are halved to match.
const FLOAT4_LEVELS: [f32; 16] = [0., 1., 2., 3., 4., 6., 8., 12., 0., -1., -2., -3., -4., -6., -8., -12.];

#[inline(always)]
fn mxfp4(block: &[u8; 17], out: &mut [Floats; 2]) {
    let exponent = u32::from(block[0]);
    let scale = f32::from_bits(if exponent < 2 { 1 << (21 + exponent) } else { (exponent - 1) << 23 });
    fill!(out, |group| looked_up(fields::<4, 16>(&block[1..], group), &FLOAT4_LEVELS, scale));
}

#[inline(always)]
fn nvfp4(block: &[u8; 36], out: &mut [Floats; 4]) {
    const HALVED_E4M3: Scale = Scale { fraction_bits: 3, bias: 8 };
    fill!(out, |group| {
        let code = if block[group] == 0x7f { 0 } else { block[group] & 0x7f };
        let packed = bytes::<8>(block, 4 + 8 * group);
        let codes = lanes(|index| field::<4, 8>(packed, index));
        looked_up(codes, &FLOAT4_LEVELS, f32::from_bits(HALVED_E4M3.widen(code.into())))
    });
}
