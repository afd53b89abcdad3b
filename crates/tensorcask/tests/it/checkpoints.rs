//! PyTorch and GGUF files: the real libraries' own, damaged ones, and pickles that no library would write.

use fastrand::Rng;
use tensorcask::{
    Archive, Conversion, DType, ErrorKind, Format, Limits, Map, OpenOptions, Result, Tensor, Value, WriteOptions,
};

use crate::support::*;

const ZIP: &[u8] = include_bytes!("../fixtures/checkpoint.pt");
const LEGACY: &[u8] = include_bytes!("../fixtures/legacy.pt");
const DUMPED: &[u8] = include_bytes!("../fixtures/dumped.pkl");
const GGUF: &[u8] = include_bytes!("../fixtures/model.gguf");

fn open(bytes: &[u8]) -> Result<Archive> {
    OpenOptions::new().open_bytes(bytes.to_vec())
}

fn load(bytes: &[u8]) -> Result<Vec<(String, Tensor)>> {
    let archive = OpenOptions::new().limits(Limits::new().expanded_bytes(1 << 16)).open_bytes(bytes.to_vec())?;
    archive.tensors()?.into_iter().map(|(name, tensor)| Ok((name, tensor.load()?))).collect()
}

fn write(value: &Value) -> Result<Vec<u8>> {
    WriteOptions::new().format(Format::Torch).to_bytes(value)
}

fn pickle(parts: &[&[u8]]) -> Result<Archive> {
    open(&[b"\x80\x04", &parts.concat()[..], b"."].concat())
}

fn text(len: usize) -> Vec<u8> {
    [&b"X"[..], &(len as u32).to_le_bytes(), &vec![b'x'; len]].concat()
}

/// A NumPy array of one uint8.
const ARRAY: &[u8] = b"cnumpy.core.numeric\n_frombuffer\n(C\x01\x07cnumpy\ndtype\n\x8c\x02u1\x85R\
    (K\x03\x8c\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tbK\x01\x85\x8c\x01CtR";

#[test]
fn all_three_containers_give_the_same_tree() {
    for file in [ZIP, LEGACY, DUMPED] {
        let expected = [
            ("w".into(), counting(&[2, 3])),
            ("t".into(), Tensor::from_vec(vec![1f32, 4.0, 2.0, 5.0], &[2, 2]).unwrap()),
            ("args/history".into(), Tensor::from_vec(vec![0i16, 1], &[2]).unwrap()),
        ];
        assert_eq!(load(file).unwrap(), expected);
        let archive = open(file).unwrap();
        assert_eq!((archive.format(), archive.get("args/lr")), (Format::Torch, Some(&0.5.into())));
        assert_eq!(archive.has_checksums(), file == ZIP);
    }
}

#[test]
fn gguf_gives_typed_metadata_and_blocks() {
    let archive = open(GGUF).unwrap();
    assert_eq!(archive.metadata().get("tokens"), Some(&Value::List(vec!["a".into(), "é".into()])));
    assert_eq!(archive.tensor("w").unwrap().load().unwrap(), counting(&[2, 4]));
    let blocks = archive.tensor("q").unwrap();
    assert_eq!((blocks.dtype(), blocks.shape()), (&dtype("q8_0"), &[1, 32][..]));
    let floats: Vec<f32> = blocks.cast(DType::Float32).unwrap().load().unwrap().to_vec().unwrap();
    assert!(floats.into_iter().eq((96..128).map(|n| n as f32)));
    let mut copy = Vec::new();
    tensorcask::Conversion::new().write(&[archive], &mut copy, &WriteOptions::new().format(Format::Gguf)).unwrap();
    assert_eq!(copy, GGUF);
}

#[test]
fn every_cut_says_that_it_is_one() {
    for file in [ZIP, LEGACY, DUMPED, GGUF] {
        for len in 0..file.len() {
            let error = load(&file[..len]).unwrap_err();
            assert!(error.kind() == ErrorKind::Truncated || len < 9, "{len} of {}: {error}", file.len());
        }
    }
}

#[test]
fn a_changed_byte_never_panics_and_a_zip_notices_it() {
    let mut rng = Rng::with_seed(7);
    for file in [ZIP, LEGACY, DUMPED, GGUF] {
        let expected = load(file).unwrap();
        for at in 0..file.len() {
            let mut damaged = file.to_vec();
            damaged[at] = if rng.bool() { rng.u8(..) } else { file[at] ^ 1 << rng.u8(..8) };
            if let (Ok(found), true) = (load(&damaged), file == ZIP) {
                assert_eq!(found, expected, "byte {at}");
            }
        }
    }
}

#[test]
fn cycles_depth_and_multiplied_values_hit_a_limit() {
    let doubling = b"2\x86".repeat(100);
    let shared_key = [b"}", &text(1 << 20)[..], b"](", &b"N".repeat(1000), b"es"].concat();
    let cases: [&[&[u8]]; 8] = [
        &[b"]2a"],
        &[b"}\x94Nh\x00s"],
        &[b"N", &b"\x85".repeat(100_000)],
        &[b"N", &doubling],
        &[b"cm\nC\n)\x81", &doubling],
        &[b"](", &text(1 << 20), &b"2".repeat(1000), b"e"],
        &[b"](B\x00\x00\x10\x00", &[0; 1 << 20], &b"2".repeat(1000), b"e"],
        &[&shared_key],
    ];
    for (number, case) in cases.into_iter().enumerate() {
        assert_eq!(pickle(case).unwrap_err().kind(), ErrorKind::LimitExceeded, "case {number}");
    }
}

#[test]
fn sizes_in_a_pickle_are_not_believed() {
    for claim in [&b"\x8d"[..], b"\x8e", b"\x96"] {
        assert_eq!(pickle(&[claim, &[0xFF; 8]]).unwrap_err().kind(), ErrorKind::Truncated);
    }
    assert_eq!(pickle(&[b"Nr\xff\xff\xff\xff"]).unwrap().root(), &Value::Null);
    for damaged in [&b"h\x01"[..], b"NNa", b"(R", b"}(Nu", b"NNb", b"NN\x93", b"\xff"] {
        assert_eq!(pickle(&[damaged]).unwrap_err().kind(), ErrorKind::Corrupt);
    }
}

#[test]
fn no_tensor_hides() {
    let cases: [(&[&[u8]], &[&str]); 6] = [
        (&[b"}", ARRAY, b"K\x01s"], &["0/key"]),
        (&[b"\x8f(", ARRAY, b"\x90"], &["0"]),
        (&[b"cos\nsystem\n", ARRAY, b"\x85R"], &["0"]),
        (&[b"}(K\x01", ARRAY, b"\x8c\x011", ARRAY, b"u"], &["1", "1#1"]),
        (&[ARRAY, b"0}"], &["__unplaced__/0"]),
        (&[b"cm\nC\n)\x81\x94}(\x8c\x02meh\x00\x8c\x01a", ARRAY, b"ub"], &["a"]),
    ];
    for (parts, names) in cases {
        let tensors = pickle(parts).unwrap().tensors().unwrap();
        assert_eq!(tensors.iter().map(|(name, _)| name).collect::<Vec<_>>(), names);
        assert!(tensors.iter().all(|(_, tensor)| tensor.load().unwrap().as_slice::<u8>().unwrap() == [7]));
    }
}

#[test]
fn python_2_has_other_spellings() {
    let archive = pickle(&[b"ccollections\nOrderedDict\n](](U\x01aI5000000000\ne](U\x01bU\x01\xffee\x85R"]).unwrap();
    assert_eq!(archive.root(), &map_of([("a", Value::from(5_000_000_000i64)), ("b", Value::Bytes(vec![255]))]));
}

#[test]
fn any_view_and_scalar_comes_back() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..100 {
        let kind = dtype(rng.choice(["uint8", "i64", "u16", "bf16", "c128", "f8_e5m2"]).unwrap());
        let shape = random_shape(&mut rng, 6);
        let view = random_tensor(&mut rng, kind, &shape).slice(&random_slice(&mut rng, &shape)).unwrap();
        let view = view.permute(&random_permutation(&mut rng, view.rank())).unwrap();
        let scalars = Value::List(vec![
            (rng.i128(..) >> rng.u8(..128)).into(),
            (rng.u128(..) >> rng.u8(..3)).into(),
            rng.f64().into(),
            Value::Bytes((0..rng.usize(..4)).map(|_| rng.u8(..)).collect()),
            Map::from_iter([(rng.i64(..), Value::Null)]).into(),
        ]);
        let back = open(&write(&map_of([("x", Value::from(&view)), ("s", scalars.clone())])).unwrap()).unwrap();
        assert_eq!((back.tensor("x").unwrap().load().unwrap(), back.get("s")), (view, Some(&scalars)));
    }
}

#[test]
fn ties_last_through_a_file_and_a_cast() {
    let weight = counting(&[100, 100]);
    let file = write(&map_of([("embed", &weight), ("head", &weight)])).unwrap();
    assert!(file.len() < 42_000);
    let archive = OpenOptions::new().open_source(Counted::new(file)).unwrap();
    assert_eq!(archive.get("embed"), archive.get("head"));
    let halved = Conversion::new().dtype(DType::BFloat16).apply(&[archive]).unwrap();
    assert!(write(halved.root()).unwrap().len() < 22_000);
}

#[test]
fn what_torch_cannot_hold_is_refused_by_name() {
    for (kind, shape) in [("<U3", [2, 2]), ("q8_0", [1, 32]), ("f4_e2m1", [2, 3])] {
        let inner = map_of([("bad", Tensor::zeros(dtype(kind), &shape).unwrap())]);
        let error = write(&map_of([("good", counting(&[1]).into()), ("inner", inner)])).unwrap_err();
        assert_eq!((error.kind(), error.tensor()), (ErrorKind::Lossy, Some("inner/bad")));
    }
}
