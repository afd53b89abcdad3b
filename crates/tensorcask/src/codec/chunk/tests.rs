use fastrand::Rng;

use super::*;
use crate::ErrorKind;

const METHODS: [Method; 7] = [
    Method::Auto,
    Method::Max,
    Method::Zstd(None),
    Method::Zstd(Some(-5)),
    Method::Lz4,
    Method::Deflate(None),
    Method::Deflate(Some(0)),
];

const DTYPES: [&str; 19] = [
    "bool",
    "uint8",
    "int16",
    "uint16",
    "int32",
    "uint32",
    "int64",
    "uint64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
    "complex64",
    "complex128",
    "float4_e2m1fn",
    "q4_0",
    "<U3",
    "|S5",
    "|V300",
];

#[derive(Clone, Copy, Debug)]
enum Data {
    Noise,
    Constant,
    Weights,
    Smooth,
    Sorted,
    Mask,
    Runs,
    Sparse,
    Periodic,
    /// Constant but for one element, which a sample will miss.
    Outlier,
}

const DATA: [Data; 10] = {
    use Data::*;
    [Noise, Constant, Weights, Smooth, Sorted, Mask, Runs, Sparse, Periodic, Outlier]
};

fn built_methods() -> impl Iterator<Item = Method> {
    METHODS.into_iter().filter(|method| method.check().is_ok())
}

/// `count` blocks of `dtype`.
fn generate(data: Data, dtype: &DType, count: usize, rng: &mut Rng) -> Vec<u8> {
    let float = |value: f64| match dtype {
        DType::Float16 => half::f16::from_f64(value).to_bits().into(),
        DType::BFloat16 => half::bf16::from_f64(value).to_bits().into(),
        DType::Float32 => (value as f32).to_bits().into(),
        DType::Float64 => value.to_bits(),
        _ => (value * 100.0) as i64 as u64,
    };
    let (first, outlier) = (rng.u64(..), rng.usize(..=count));
    let mut state = 0;
    let mut next = |index: usize| match data {
        Data::Noise => rng.u64(..),
        Data::Constant => first,
        Data::Weights => float((0..4).map(|_| rng.f64() - 0.5).sum::<f64>() / 8.0),
        Data::Smooth => float(2.0 + (index as f64 / 300.0).sin()),
        Data::Sorted => {
            state += rng.u64(..16);
            first.wrapping_add(state)
        }
        Data::Mask => rng.bool().into(),
        Data::Runs => {
            state ^= u64::from(rng.u16(..500) == 0);
            state
        }
        Data::Sparse => rng.u64(..) * u64::from(rng.u8(..30) == 0),
        Data::Periodic => Rng::with_seed(index as u64 % 777).u64(..),
        Data::Outlier => first ^ u64::from(index == outlier),
    };
    (0..count).flat_map(|index| next(index).to_le_bytes().into_iter().cycle().take(dtype.block().1)).collect()
}

fn encoded(method: Method, dtype: &DType, raw: &[u8]) -> Vec<u8> {
    let mut out = b"kept".to_vec();
    encode(method, dtype, raw, &mut out).unwrap();
    out.strip_prefix(b"kept").unwrap().to_vec()
}

/// Decodes to an odd address that holds other bytes.
fn decoded(stored: &[u8], size: usize) -> Result<Vec<u8>> {
    let mut raw = vec![0xA5; size + 1];
    decode(stored, &mut raw[1..]).map(|()| raw.split_off(1))
}

fn hex(text: &str) -> Vec<u8> {
    text.split_whitespace().map(|byte| u8::from_str_radix(byte, 16).unwrap()).collect()
}

fn refusal(stored: &[u8], size: usize) -> ErrorKind {
    decoded(stored, size).unwrap_err().kind()
}

#[test]
fn every_dtype_and_kind_of_data_round_trips() {
    let mut rng = Rng::with_seed(1);
    for dtype in DTYPES.map(|name| name.parse::<DType>().unwrap()) {
        for data in DATA {
            for count in [rng.usize(..3), rng.usize(3..40), rng.usize(..=6000 / dtype.block().1)] {
                let raw = generate(data, &dtype, count, &mut rng);
                for method in built_methods() {
                    let stored = encoded(method, &dtype, &raw);
                    let case = format!("{method:?} {dtype} {data:?} {count}");
                    assert!(stored.len() <= raw.len() + 1, "{case}");
                    assert!(decoded(&stored, raw.len()).expect(&case) == raw, "{case}");
                }
            }
        }
    }
}

#[test]
fn every_small_size_round_trips_even_with_a_partial_element() {
    let raw = generate(Data::Smooth, &DType::Float32, 80, &mut Rng::with_seed(2));
    for method in built_methods() {
        for size in 0..raw.len() {
            assert_eq!(decoded(&encoded(method, &DType::Float32, &raw[..size]), size).unwrap(), raw[..size]);
        }
    }
    assert_eq!(encoded(Method::Deflate(None), &DType::Void(0), &[]), [0]);
}

#[test]
fn bytes_do_not_depend_on_the_thread_or_on_earlier_calls() {
    let mut rng = Rng::with_seed(3);
    for data in DATA {
        let raw = generate(data, &DType::Float32, rng.usize(1000..9000), &mut rng);
        for method in built_methods() {
            let run = || encoded(method, &DType::Float32, &raw);
            assert!(std::thread::scope(|scope| scope.spawn(run).join().unwrap()) == run(), "{method:?} {data:?}");
        }
    }
}

#[test]
fn damage_never_panics_and_a_wrong_length_is_corrupt() {
    let mut rng = Rng::with_seed(4);
    for dtype in [DType::Bool, DType::BFloat16, DType::Float32, DType::Int64] {
        for data in DATA {
            let raw = generate(data, &dtype, 300, &mut rng);
            for method in built_methods() {
                let mut stored = encoded(method, &dtype, &raw);
                for _ in 0..20 {
                    assert_eq!(refusal(&stored[..rng.usize(..stored.len())], raw.len()), ErrorKind::Corrupt);
                }
                assert_eq!(refusal(&[&stored[..], &[0]].concat(), raw.len()), ErrorKind::Corrupt);
                // Half of the flips fall among the headers. Noticing a flip is the job of the container's checksum.
                for reach in [stored.len().min(32), stored.len()].repeat(30) {
                    let (at, bit) = (rng.usize(..reach), 1 << rng.u8(..8));
                    stored[at] ^= bit;
                    if let Err(error) = decoded(&stored, raw.len()) {
                        assert!(matches!(error.kind(), ErrorKind::Corrupt | ErrorKind::Unsupported), "{error}");
                    }
                    stored[at] ^= bit;
                }
            }
        }
    }
}

#[test]
fn content_of_another_size_is_corrupt() {
    let raw = generate(Data::Sorted, &DType::Int32, 1000, &mut Rng::with_seed(5));
    for method in built_methods() {
        let stored = encoded(method, &DType::Int32, &raw);
        for size in [0, 3996, 3999, 4001, 4004] {
            assert_eq!(refusal(&stored, size), ErrorKind::Corrupt, "{method:?} {size}");
        }
    }
}

#[test]
fn the_examples_of_the_specification_decode() {
    for (stored, raw) in [
        ("01 07", "07 07 07"),
        ("05 00 ff 00 0d", "ff 00 ff ff 00"),
        ("06 01 02 00 00 01 01 7f", "80 3f 80 bf"),
        ("06 02 02 e8 03 01 05 01 00", "e8 03 e5 03 e2 03"),
        ("06 03 01 01 03 01 04", "01 04 09 10"),
    ] {
        assert_eq!(decoded(&hex(stored), hex(raw).len()).unwrap(), hex(raw));
    }
}

#[test]
fn breaches_of_the_specification_are_corrupt() {
    for (stored, why) in [
        ("", "ends too early"),
        ("06 00 00", "0 planes"),
        ("06 00 03 01 00 01 00 01 00", "3 planes"),
        ("06 01 01 01 00", "transform 1"),
        ("06 03 02 00 00 00 00 01 00 01 00", "transform 3"),
        ("06 00 01 06 00 01 01 00", "codec 6 within codec 6"),
        ("05 00 01 05 00 01 01 00", "codec 5 within codec 5"),
        ("04 ff ff ff ff 00", "ends too early"),
    ] {
        let error = decoded(&hex(stored), 4).unwrap_err();
        assert!(error.kind() == ErrorKind::Corrupt && error.reason().contains(why), "{stored}: {error}");
    }
}

#[test]
fn unknown_ids_come_from_a_newer_version() {
    for stored in ["08", "ff 00", "06 08 01", "06 ff 01", "06 00 01 08", "05 00 01 09"] {
        let error = decoded(&hex(stored), 4).unwrap_err();
        assert!(error.kind() == ErrorKind::Unsupported && error.reason().contains("newer tensorcask"), "{error}");
    }
}

#[test]
fn a_missing_feature_is_named() {
    for (feature, built, method, codec) in [
        ("`zstd`", cfg!(feature = "zstd"), Method::Auto, Codec::Zstd),
        ("`lz4`", cfg!(feature = "lz4"), Method::Lz4, Codec::Lz4),
        ("`pco`", cfg!(feature = "pco"), Method::Max, Codec::Pco),
    ] {
        let names_it = |error: Error| error.kind() == ErrorKind::Unsupported && error.reason().contains(feature);
        assert_eq!(encode(method, &DType::Bool, &[], &mut Vec::new()).is_err_and(names_it), !built);
        assert_eq!(decoded(&[codec as u8, 0, 0, 0, 0], 1).is_err_and(names_it), !built);
    }
}

#[test]
fn levels_out_of_range_are_refused() {
    for method in [Method::Zstd(Some(23)), Method::Zstd(Some(i32::MIN)), Method::Deflate(Some(10))] {
        assert_eq!(method.check().unwrap_err().kind(), ErrorKind::InvalidArgument);
    }
}

#[cfg(feature = "zstd")]
#[test]
fn auto_finds_what_suits_each_kind_of_data() {
    let mut rng = Rng::with_seed(6);
    for (data, dtype, most_bits_an_element) in [
        (Data::Weights, DType::BFloat16, 10.7),
        (Data::Weights, DType::Float32, 26.7),
        (Data::Smooth, DType::Float32, 3.5),
        (Data::Smooth, DType::Float64, 10.0),
        (Data::Sorted, DType::Int64, 4.1),
        (Data::Mask, DType::Bool, 1.001),
        (Data::Mask, DType::Int64, 1.02),
        (Data::Runs, DType::Bool, 0.06),
        (Data::Sparse, DType::Float32, 1.8),
        (Data::Periodic, DType::Float32, 0.8),
        (Data::Constant, DType::Float64, 0.01),
    ] {
        // The bounds hold from this size on: a chunk must spell out one period, however short it is.
        let count = chunk_bytes(Method::Auto, &dtype).max(128 << 10) / dtype.block().1;
        let raw = generate(data, &dtype, count, &mut rng);
        let stored = encoded(Method::Auto, &dtype, &raw);
        let bits = stored.len() as f64 * 8.0 / count as f64;
        assert!(bits <= most_bits_an_element, "{data:?} {dtype} took {bits} bits");
        assert!(decoded(&stored, raw.len()).unwrap() == raw);
    }
}

#[cfg(feature = "zstd")]
#[test]
fn widened_floats_cost_no_more_than_narrow_ones() {
    let narrow = generate(Data::Weights, &DType::BFloat16, 20_000, &mut Rng::with_seed(7));
    let wide: Vec<u8> = narrow.chunks(2).flat_map(|half| [0, 0, half[0], half[1]]).collect();
    let two_constant_planes = 4;
    assert_eq!(
        encoded(Method::Auto, &DType::Float32, &wide).len(),
        encoded(Method::Auto, &DType::BFloat16, &narrow).len() + two_constant_planes
    );
}

#[cfg(feature = "pco")]
#[test]
fn pco_may_not_ask_for_large_tables() {
    let mut rng = Rng::with_seed(8);
    let raw: Vec<u8> = (0..1000).flat_map(|_| rng.u64(..1000).to_le_bytes()).collect();
    let mut file = Vec::new();
    pco::compress(pco::Number::U64, &raw, &mut file).unwrap();
    let (_, chunk) = ::pco::standalone::FileDecompressor::new(&file[..]).unwrap();
    let mode_at = file.len() - chunk.len() + 4;
    // A dictionary of 2^25 - 1 numbers, and a lookback window of 2^24.
    for metadata in [[0xF4, 0xFF, 0xFF, 0x1F], [0x20, 23, 0, 0]] {
        file[mode_at..][..4].copy_from_slice(&metadata);
        let error = pco::decompress(&file, &mut vec![0; raw.len()]).unwrap_err();
        assert!(error.reason().contains("too large"), "{error}");
    }
}
