//! `scripts/make_cast_fixtures.py` feeds the same inputs to NumPy, ml_dtypes and gguf.

use super::*;
use crate::dtype::Quantization;
use crate::kernels::simd::at_each_level;

/// A line for each source: its name, then `target=crc32` of each output.
const CHECKSUMS: &str = include_str!("../../../tests/fixtures/casts.txt");

/// SplitMix64, which the script can repeat.
fn noise(count: usize) -> impl Iterator<Item = u64> + Clone {
    (1..=count as u64).map(|index| {
        let mixed = index.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let mixed = (mixed ^ mixed >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    })
}

fn around(bits: u64) -> [u64; 3] {
    [bits.wrapping_sub(1), bits, bits.wrapping_add(1)]
}

/// At each exponent, the neighbours of the ties of every narrower float; then noise.
fn floats(width: u32, fraction_bits: u32, exponents: impl Iterator<Item = u64>) -> Vec<u64> {
    let ties = [8, 11, 24].into_iter().filter(|&place| place <= fraction_bits);
    let fractions: Vec<u64> = (0..32)
        .map(|top| top << (fraction_bits - 5))
        .chain(ties.flat_map(|place| [1, 3, (1 << place) - 1].map(|odd| odd << (fraction_bits - place))))
        .collect();
    let edges =
        exponents.flat_map(|exponent| fractions.iter().map(move |fraction| exponent << fraction_bits | fraction));
    edges.flat_map(around).flat_map(|bits| [bits, bits ^ 1 << (width - 1)]).chain(noise(2000)).collect()
}

fn integers() -> Vec<u64> {
    let ties = (0..64).flat_map(|shift| [1u64, 3, 5, 9, 17, 33, 257, 259, 2049, (1 << 24) + 1].map(|odd| odd << shift));
    let sized = noise(2000).map(|bits| bits >> (bits % 64));
    ties.flat_map(around).chain(sized).flat_map(|bits| [bits, bits.wrapping_neg()]).collect()
}

fn inputs(dtype: &DType) -> Vec<u8> {
    let unit = dtype.swap_unit();
    let values = match (dtype.kind(), unit) {
        (DTypeKind::Quantized, _) => noise(dtype.block().1 * 300).collect(),
        (_, 1 | 2) => (0..1 << (8 * unit)).collect(),
        (DTypeKind::Int | DTypeKind::UInt, _) => integers(),
        (_, 4) => floats(32, 23, (0..3).chain(100..162).chain([189, 190, 191, 254, 255])),
        _ => floats(
            64,
            52,
            [0].into_iter()
                .chain(872..876)
                .chain(888..899)
                .chain(996..1058)
                .chain([1086, 1087, 1150, 1151, 2046, 2047]),
        ),
    };
    let low = if cfg!(target_endian = "big") { 8 - unit } else { 0 };
    values.iter().flat_map(|bits: &u64| bits.to_ne_bytes().into_iter().skip(low).take(unit)).collect()
}

/// Casts between unaligned buffers, in two parts so that the loops have tails.
fn cast(from: &DType, to: &DType, src: &[u8]) -> Vec<u8> {
    let cast = Cast::between(from, to).unwrap_or_else(|| panic!("no cast from {from} to {to}"));
    let count = (src.len() / from.block().1 * from.block().0) as u64;
    let head = count.min(38 * from.block().0 as u64);
    let size = |dtype: &DType, count| dtype.size_of(count).unwrap() as usize;
    let (src, mut dst) = ([&[0], src].concat(), vec![0xa5; 1 + size(to, count)]);
    let (src_parts, dst_parts) = (src[1..].split_at(size(from, head)), dst[1..].split_at_mut(size(to, head)));
    cast.run(src_parts.0, dst_parts.0);
    cast.run(src_parts.1, dst_parts.1);
    dst.split_off(1)
}

fn check_sources(wanted: impl Fn(&DType) -> bool) {
    let (mut checked, mut wrong) = (0, Vec::new());
    for line in CHECKSUMS.lines() {
        let (from, targets) = line.split_once(' ').unwrap();
        let from: DType = from.parse().unwrap();
        if !wanted(&from) {
            continue;
        }
        let src = inputs(&from);
        for (to, expected) in targets.split(' ').map(|target| target.split_once('=').unwrap()) {
            let to: DType = to.parse().unwrap();
            at_each_level(|| {
                let mut dst = cast(&from, &to, &src);
                if from.kind() == DTypeKind::Quantized {
                    // The CPU decides which NaN arithmetic gives.
                    let nans = dst.as_chunks_mut().0.iter_mut().filter(|value| f32::from_ne_bytes(**value).is_nan());
                    nans.for_each(|value| *value = [0xff; 4]);
                }
                if cfg!(target_endian = "big") {
                    crate::kernels::Swap::Units(to.swap_unit()).apply(&mut dst);
                }
                if format!("{:08x}", crc32fast::hash(&dst)) != expected {
                    wrong.push(format!("{from} to {to}"));
                }
            });
            checked += 1;
        }
    }
    assert!(checked > 0 && wrong.is_empty(), "{wrong:?}");
}

#[test]
fn floats_agree_with_numpy_and_ml_dtypes() {
    check_sources(|from| matches!(from.kind(), DTypeKind::Float | DTypeKind::Complex));
}

#[test]
fn integers_agree_with_numpy_and_ml_dtypes() {
    check_sources(|from| matches!(from.kind(), DTypeKind::Bool | DTypeKind::Int | DTypeKind::UInt));
}

#[test]
fn quantized_blocks_agree_with_gguf() {
    check_sources(|from| from.kind() == DTypeKind::Quantized);
}

#[test]
fn quantizing_does_not_depend_on_the_instructions() {
    use Quantization::*;
    let weights = noise(32 * 300).map(|bits| (bits as i16 / 256) as f32 / 7.0);
    let src: Vec<u8> = weights.flat_map(f32::to_ne_bytes).chain(inputs(&DType::Float32)).collect();
    let src: Vec<u8> = src.into_iter().cycle().take(128 * 1000).collect();
    for to in [Q4_0, Q4_1, Q5_0, Q5_1, Q8_0].map(DType::Quantized) {
        let mut results = Vec::new();
        at_each_level(|| {
            let mut dst = vec![0; 1000 * to.block().1];
            Cast::between(&DType::Float32, &to).unwrap().run(&src, &mut dst);
            results.push(dst);
        });
        assert!(results.iter().all(|result| *result == results[0]), "{to}");
    }
}

#[test]
fn quantized_blocks_reach_other_floats_through_float32() {
    for from in Quantization::all().map(DType::Quantized) {
        let src = &inputs(&from)[..from.block().1 * 60];
        let floats = cast(&from, &DType::Float32, src);
        for to in [DType::BFloat16, DType::Float64, DType::Float4E2M1Fn] {
            assert!(cast(&from, &to, src) == cast(&DType::Float32, &to, &floats), "{from} to {to}");
        }
    }
}

#[test]
fn formats_that_the_gguf_package_lacks_follow_their_layout() {
    let decode = |format, block: &[&[u8]]| -> Vec<f32> {
        bytemuck::pod_collect_to_vec(&cast(&DType::Quantized(format), &DType::Float32, &block.concat()))
    };
    let codes: Vec<u8> = (0..=255u8).map(|index| index.wrapping_mul(37)).collect();
    let halves: Vec<f32> = codes.iter().map(|&code| f32::from(code as i8) / 2.0).collect();
    let half = 0x3800u16.to_le_bytes();
    assert_eq!(decode(Quantization::Q8_1, &[&half, &[9; 2], &codes[..32]]), halves[..32]);
    assert_eq!(decode(Quantization::Q8K, &[&0.5f32.to_le_bytes(), &codes, &[9; 32]]), halves);
    let signs: Vec<f32> = (0..128).map(|bit| f32::from(codes[bit / 8] >> (bit % 8) & 1) - 0.5).collect();
    assert_eq!(decode(Quantization::Q1_0, &[&half, &codes[..16]]), signs);
}

#[test]
fn floats_truncate_and_saturate_to_integers() {
    let src = [-1.9, 1.9, 1e30, -1e30, f32::NAN, f32::INFINITY];
    let to = |dtype| cast(&DType::Float32, &dtype, bytemuck::cast_slice(&src));
    assert_eq!(to(DType::UInt8), [0, 1, 255, 0, 0, 255]);
    assert_eq!(to(DType::Int64), bytemuck::cast_slice::<i64, u8>(&[-1, 1, i64::MAX, i64::MIN, 0, i64::MAX]));
}

#[test]
fn carried_types_are_only_copied() {
    use DType::*;
    for carried in [LongDouble, ComplexLongDouble, Float6E2M3Fn, Str(2), Bytes(3), Void(4)] {
        for other in [Bool, Int8, Int64, Float16, Float32, Float64, Complex64, Complex128, Float8E5M2] {
            assert!(Cast::between(&carried, &other).is_none() && Cast::between(&other, &carried).is_none());
        }
        let src = vec![7; carried.block().1];
        assert_eq!(cast(&carried, &carried, &src), src);
    }
    let blocks = || Quantized(Quantization::Q4K);
    for (from, to) in [(Complex64, Float32), (Complex128, Bool), (Float32, blocks()), (blocks(), Int8)] {
        assert!(Cast::between(&from, &to).is_none(), "{from} to {to}");
    }
}
