use std::io::{Read, Write};

use super::{
    blosc::{Blosc, Shuffling},
    lzf::Lzf,
    steps::*,
    *,
};
use crate::{codec::deflate::frame::Frame, dtype::DType, error::ErrorKind, kernels::Swap};

const CRC32: Checksum = Checksum { name: "CRC-32", compute: crc32fast::hash };

fn encoded(pipeline: &Pipeline, elements: &[u8], item: usize, shape: &[usize]) -> Vec<u8> {
    let mut out = vec![9];
    pipeline.encode(elements, item, shape, &mut out).unwrap();
    out.split_off(1)
}

fn alone(codec: impl Codec + 'static, bytes: &[u8]) -> Vec<u8> {
    encoded(&Pipeline::default().then(codec), bytes, 1, &[bytes.len()])
}

fn random_blosc(rng: &mut fastrand::Rng) -> Blosc {
    Blosc {
        compressor: rng.choice(["blosclz", "lz4", "snappy", "zlib", "zstd"]).unwrap().parse().unwrap(),
        level: rng.u8(..4),
        shuffling: rng.choice([Shuffling::None, Shuffling::Bytes, Shuffling::Bits]).unwrap(),
        item: rng.choice([1, 2, 3, 4, 17, 300]).unwrap(),
        block_len: rng.choice([0, 200, 512]).unwrap(),
    }
}

fn with_random_step(pipeline: Pipeline, is_first: bool, rng: &mut fastrand::Rng) -> Pipeline {
    match rng.u8(if is_first { 0 } else { 2 }..13) {
        0 => pipeline.then(ByteSwap(Swap::Units(4))),
        1 => pipeline.then(Delta::new(&DType::Int32).unwrap()),
        2 => pipeline.then(Shuffle { item: rng.usize(..9) }),
        3 if cfg!(feature = "zstd") => pipeline.then(Zstd { level: 1 }),
        4 if cfg!(feature = "lz4") => pipeline.then(Lz4Block),
        5 => pipeline.then(CRC32),
        6 => pipeline.then(Checksum::FLETCHER32),
        7 => pipeline.then(BitShuffle { item: rng.usize(..9) }),
        8 => pipeline.then(rng.choice([Lzf::Plain, Lzf::Blosc]).unwrap()),
        9 | 10 if cfg!(all(feature = "lz4", feature = "zstd")) => pipeline.then(random_blosc(rng)),
        _ => {
            let frame = rng.choice([Frame::Deflate, Frame::Gzip, Frame::Zlib]).unwrap();
            pipeline.then(Deflate { frame, level: rng.choice([None, Some(0), Some(6)]).unwrap() })
        }
    }
}

#[test]
fn any_chain_of_steps_round_trips_and_survives_damage() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..1000 {
        let pipeline =
            (0..rng.usize(..5)).fold(Pipeline::default(), |so_far, at| with_random_step(so_far, at == 0, &mut rng));
        let (count, highest) = (rng.usize(1..300), rng.u8(..));
        let elements: Vec<u8> = (0..4 * count).map(|_| rng.u8(..=highest)).collect();
        let mut stored = encoded(&pipeline, &elements, 4, &[count]);
        assert!(stored.len() <= pipeline.max_encoded_len(elements.len()));

        let mut out = vec![0; elements.len() + 4];
        assert_eq!(pipeline.decode_up_to(&stored, &mut out, true).unwrap(), elements.len());
        assert_eq!(out[..elements.len()], elements);
        assert!(pipeline.decode(&stored, &mut out, true).is_err());
        assert!(pipeline.decode(&stored, &mut out[8..], true).is_err());

        let at = rng.usize(..stored.len());
        let _ = pipeline.decode(&stored[..at], &mut out[4..], true);
        stored[at] ^= 1 << rng.u8(..8);
        let _ = pipeline.decode(&stored, &mut out[4..], true);
    }
}

#[test]
fn each_step_gives_the_bytes_of_its_definition() {
    assert_eq!(alone(ByteSwap(Swap::Units(2)), &[1, 2, 3, 4]), [2, 1, 4, 3]);
    assert_eq!(alone(Shuffle { item: 2 }, &[1, 2, 3, 4, 5, 6, 7]), [1, 3, 5, 2, 4, 6, 7]);
    assert_eq!(alone(BitShuffle { item: 1 }, &[1, 1, 0, 2, 0, 0, 0, 129, 7]), [131, 8, 0, 0, 0, 0, 0, 128, 7]);
    assert_eq!(alone(Delta::new(&DType::UInt8).unwrap(), &[5, 7, 6]), [5, 2, 255]);
    let floats = alone(Delta::new(&DType::Float32).unwrap(), bytemuck::cast_slice(&[1.5f32, 1.0]));
    assert_eq!(floats, bytemuck::cast_slice::<f32, u8>(&[1.5, -0.5]));
    assert_eq!(alone(CRC32, b"123456789")[9..], 0xCBF4_3926u32.to_le_bytes());
    assert!(Delta::new(&DType::Float16).is_err());
}

#[test]
fn zlib_frames_are_those_of_flate2() {
    let (text, pipeline) =
        (b"chunk ".repeat(50), Pipeline::default().then(Deflate { frame: Frame::Zlib, level: None }));
    let mut read = Vec::new();
    flate2::read::ZlibDecoder::new(&encoded(&pipeline, &text, 1, &[300])[..]).read_to_end(&mut read).unwrap();
    assert_eq!(read, text);

    let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::best());
    encoder.write_all(&text).unwrap();
    let mut stored = encoder.finish().unwrap();
    pipeline.decode(&stored, &mut read, true).unwrap();
    assert_eq!(read, text);
    *stored.last_mut().unwrap() ^= 1;
    assert_eq!(pipeline.decode(&stored, &mut read, true).unwrap_err().kind(), ErrorKind::Checksum);
    pipeline.decode(&stored, &mut read, false).unwrap();
}

#[test]
fn transpositions_add_up() {
    let (shape, elements) = ([2, 3, 4], Vec::from_iter(0..24));
    let pipeline = Pipeline::default().transposed(&[1, 0, 2]).unwrap().transposed(&[0, 2, 1]).unwrap();
    // As NumPy's `transpose(1, 2, 0)`.
    let stored = encoded(&pipeline, &elements, 1, &shape);
    assert_eq!(stored[..10], [0, 12, 1, 13, 2, 14, 3, 15, 4, 16]);
    let layout = pipeline.layout(&shape).unwrap();
    assert!((0..24).all(|flat| stored[layout.position(flat).unwrap()] == elements[flat]));
    assert!(pipeline.clone().transposed(&[0, 1]).is_err() && pipeline.layout(&[2, 3]).is_err());
}

#[test]
fn steps_can_be_skipped() {
    let pipeline = Pipeline::default().then(Shuffle { item: 2 }).then(CRC32);
    assert_eq!(encoded(&pipeline.filtered(|number| number == 0), &[1, 2, 3, 4], 2, &[2]), [1, 3, 2, 4]);
    assert!(pipeline.filtered(|_| false).is_plain());
}
