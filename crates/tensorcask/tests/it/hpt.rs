//! Hpt files. The fixtures are the hpt crate's own; scripts/hpt-check makes them, and has that crate read ours.

use std::path::Path;

use fastrand::Rng;
use serde::Deserialize;
use serde_json::{Value as Json, json};
use tensorcask::{
    Archive, ByteOrder, Compression, DType, ErrorKind, Format, Limits, OpenOptions, Result, Tensor, Value,
    WriteOptions, s,
};

use crate::support::*;

const CODECS: [Compression; 4] =
    [Compression::None, Compression::Gzip(None), Compression::Zlib(Some(1)), Compression::Deflate(None)];

fn hpt(compression: Compression) -> WriteOptions {
    WriteOptions::new().format(Format::Hpt).compression(compression)
}

fn open(bytes: Vec<u8>) -> Result<Archive> {
    OpenOptions::new().open_bytes(bytes)
}

fn split(file: &[u8]) -> (&[u8], Json) {
    let (data, index) = file.split_at(str::from_utf8(&file[10..30]).unwrap().trim().parse().unwrap());
    (data, serde_json::from_slice(index).unwrap())
}

fn edited(file: &[u8], edit: impl FnOnce(&mut Json)) -> Vec<u8> {
    let (data, mut index) = split(file);
    edit(&mut index);
    [data, index.to_string().as_bytes()].concat()
}

#[test]
fn reads_both_kinds_as_the_hpt_crate_writes_them() {
    #[derive(Debug, PartialEq, Deserialize)]
    struct Layer {
        weight: Tensor,
        bias: Option<Tensor>,
    }
    #[derive(Deserialize)]
    struct Model {
        name: String,
        rate: f32,
        layers: Vec<Layer>,
        ids: Tensor,
    }
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/hpt");
    let model: Model = tensorcask::load(fixtures.join("struct.hpt")).unwrap();
    assert_eq!((&*model.name, model.rate, model.ids.to_vec::<i64>().unwrap()), ("tiny \"net\"", 0.1, vec![-1, 0, 1]));
    let layer = |rows, bias: bool| Layer { weight: counting(&[rows, 4]), bias: bias.then(|| counting(&[rows])) };
    assert_eq!(model.layers, [layer(3, true), layer(2, false)]);

    let saver = tensorcask::open(fixtures.join("saver.ftz")).unwrap();
    for name in ["NoCompression", "Gzip", "Zlib", "Deflate"] {
        assert_eq!(saver.tensor(name).unwrap().load().unwrap(), counting(&[4, 5]));
    }
    // Two full chunks of 262 rows, and an empty one.
    let rows = saver.tensor("rows").unwrap();
    assert_eq!(
        rows.slice(s![260..264, -1]).unwrap().load().unwrap().to_vec::<f32>().unwrap(),
        [260., 261., 262., 263.]
    );
    saver.verify().unwrap();
}

#[test]
fn random_tensors_and_their_slices_come_back() {
    let mut rng = Rng::with_seed(4);
    let dtypes = "bool i1 u1 i2 u2 i4 u4 int64 uint64 f2 bfloat16 f4 f8 complex64 complex128".split(' ');
    for name in dtypes.cycle().take(150) {
        let shape = random_shape(&mut rng, 7);
        let tensor = random_tensor(&mut rng, dtype(name), &shape);
        let tensor = tensor.permute(&random_permutation(&mut rng, shape.len())).unwrap();
        let order = rng.choice([ByteOrder::Little, ByteOrder::Big, ByteOrder::Native]).unwrap();
        let options = hpt(rng.choice(CODECS).unwrap()).byte_order(order);
        let options = options.format(rng.choice([Format::Hpt, Format::Ftz]).unwrap());
        let lazy = open(options.to_bytes(&tensor).unwrap()).unwrap().tensor("array").unwrap();
        let slice = random_slice(&mut rng, tensor.shape());
        assert_eq!(lazy.load().unwrap(), tensor);
        assert_eq!(lazy.slice(&slice).unwrap().load().unwrap(), tensor.slice(&slice).unwrap());
    }
}

#[test]
fn chunks_hold_whole_rows_for_the_loader_and_the_bytes_depend_on_nothing_else() {
    for (shape, for_loader, nested) in [([300, 1000], 2, 2), ([2, 300_001], 2, 3), ([2, 1_100_003], 2, 9)] {
        let tensor =
            Tensor::from_vec(b"abcdefg".repeat(shape[0] * shape[1] / 7 + 1), &[shape[0] * shape[1] / 7 * 7 + 7]);
        let tensor = tensor.unwrap().slice(s![..shape[0] * shape[1]]).unwrap().reshape(&shape).unwrap();
        for compression in [Compression::None, Compression::Gzip(Some(1)), Compression::Zlib(Some(1))] {
            for (root, path, chunks) in
                [(map_of([("x", &tensor)]), "/x/indices", for_loader), (Value::from(&tensor), "/indices", nested)]
            {
                let file = hpt(compression).threads(1).to_bytes(&root).unwrap();
                assert_eq!(split(&file).1.pointer(path).unwrap().as_array().unwrap().len(), chunks);
                let (archive, mut piped) = (open(file.clone()).unwrap(), Vec::new());
                assert!(archive.load::<Tensor>().unwrap().as_bytes().unwrap() == tensor.as_bytes().unwrap());
                hpt(compression).threads(3).write(&mut piped, archive.root()).unwrap();
                assert!(piped == file);
            }
        }
    }
}

#[test]
fn a_slice_reads_only_its_chunks() {
    let tensor = random_tensor(&mut Rng::with_seed(1), DType::UInt8, &[2048, 1024]);
    let source = Counted::new(hpt(Compression::Gzip(Some(0))).to_bytes(&tensor).unwrap());
    let lazy = OpenOptions::new().open_source(source.clone()).unwrap().tensor("array").unwrap();
    source.take_count();
    assert_eq!(lazy.slice(s![1000..1030]).unwrap().load().unwrap(), tensor.slice(s![1000..1030]).unwrap());
    assert_eq!(source.take_count() >> 18, 2);
}

#[test]
fn checksums_are_checked_in_small_chunks_and_in_streamed_ones() {
    for (len, compression) in [100, 9 << 20].into_iter().flat_map(|len| [(len, "gzip:0"), (len, "zlib:0")]) {
        let root = map_of([("x", Tensor::zeros(DType::UInt8, &[len]).unwrap())]);
        let mut file = hpt(compression.parse().unwrap()).to_bytes(&root).unwrap();
        let source = Counted::new(file.clone());
        let archive = OpenOptions::new().open_source(source.clone()).unwrap();
        archive.tensor("x").unwrap().slice(s![..10]).unwrap().load().unwrap();
        assert!(archive.has_checksums() && source.take_count() < 1 << 20);
        archive.verify().unwrap();

        file[100] = 7;
        assert_eq!(open(file.clone()).unwrap().load::<Tensor>().unwrap_err().kind(), ErrorKind::Checksum);
        let rescued: Tensor = OpenOptions::new().verify(false).open_bytes(file).unwrap().load().unwrap();
        assert!(rescued.as_bytes().unwrap()[..100].contains(&7));
    }
}

#[test]
fn trees_ties_and_names_are_kept_and_the_rest_is_refused() {
    let tensor = counting(&[500, 2]).with_dim_names(["row", "column"]).unwrap();
    let alike = map_of([("shape", Value::List(vec![])), ("dtype", "f32".into()), ("indices", Value::List(vec![]))]);
    let root = map_of([("a \"(b)\"", Value::from(&tensor)), ("tied", vec![tensor].into()), ("own", alike.clone())]);
    let file = hpt(Compression::None).to_bytes(&root).unwrap();
    assert!(file.len() < 5000);
    let archive = open(file).unwrap();
    assert_eq!((archive.get("a \"(b)\""), archive.get("own")), (archive.get("tied/0"), Some(&alike)));
    assert_eq!(archive.tensor("tied/0").unwrap().view().unwrap().dim_names().unwrap(), ["row", "column"]);

    let refusal =
        |options: WriteOptions, value: Value| options.to_bytes(&map_of([("x", value)])).unwrap_err().to_string();
    let plain = || hpt(Compression::None);
    assert!(refusal(plain(), f64::NAN.into()).contains("no place for the values \"x\""));
    assert!(refusal(plain().format(Format::Ftz), 1.into()).contains("no place for the values \"x\""));
    assert!(refusal(plain().metadata("by", "me"), 1.into()).contains("the metadata \"by\""));
    assert!(refusal(plain(), Tensor::zeros(dtype("float8_e4m3fn"), &[1]).unwrap().into()).contains("--dtype float32"));
    assert!(refusal(hpt(Compression::Lz4), 1.into()).contains("use deflate"));
    let record = split(&plain().to_bytes(&counting(&[1])).unwrap()).1;
    assert!(refusal(plain(), tensorcask::to_value(&record).unwrap()).contains("read back as a tensor"));
}

#[test]
fn a_bad_record_is_listed_and_blocks_no_other() {
    let root = map_of([("good", counting(&[2])), ("x", counting(&[2, 3]))]);
    let (stored, packed) = (hpt(CODECS[0]).to_bytes(&root).unwrap(), hpt(CODECS[1]).to_bytes(&root).unwrap());
    let cases = [
        (&stored, "shape", json!([2, -3]), "shape cannot hold"),
        (&stored, "shape", json!([1u64 << 40, 1u64 << 40]), "overflows"),
        (&stored, "size", json!(7), "size of 7"),
        (&stored, "begin", json!(null), "lacks a valid \"begin\""),
        (&stored, "shape", json!(6), "lacks a valid \"shape\""),
        (&stored, "strides", json!([1, 2]), "strides"),
        (&stored, "dtype", json!("f8"), "unknown dtype"),
        (&stored, "dtype", json!("f64"), "hold 24 bytes"),
        (&stored, "endian", json!("Middle"), "unknown byte order"),
        (&stored, "compression_algo", json!("Zstd"), "unknown compression"),
        (&stored, "compression_algo", json!("Zlib"), "no zlib stream"),
        (&stored, "indices", json!([]), "hold 0 bytes"),
        (&stored, "indices", json!([[0, 128, 24]]), "four numbers"),
        (&stored, "indices", json!([[0, u64::MAX, 24, 24]]), "overlaps"),
        (&stored, "indices", json!([[0, 128, 12, 12], [1, 128, 12, 12]]), "overlaps"),
        (&packed, "indices", json!([[0, 30, 20, 1u64 << 40]]), "cannot hold"),
    ];
    for (file, key, value, cause) in cases {
        let archive = open(edited(file, |index| index["x"][key] = value)).unwrap();
        let error = archive.tensor("x").and_then(|tensor| tensor.load()).unwrap_err();
        assert!(error.reason().contains(cause) && error.tensor() == Some("x"), "{key}: {error}");
        assert_eq!(archive.tensor("good").unwrap().load().unwrap(), counting(&[2]));
    }
    let narrow = open(edited(&stored, |index| index["x"]["dtype"] = json!("usize"))).unwrap();
    assert_eq!(*narrow.tensor("x").unwrap().dtype(), DType::UInt32);
}

#[test]
fn damage_and_limits_give_errors() {
    for compression in CODECS {
        let file = hpt(compression).to_bytes(&map_of([("x", counting(&[2, 3]))])).unwrap();
        for len in 0..file.len() {
            assert_eq!(open(file[..len].to_vec()).unwrap_err().kind(), ErrorKind::Truncated);
        }
        let (has_checksums, data_len) = (open(file.clone()).unwrap().has_checksums(), split(&file).0.len());
        for bit in 0..file.len() * 8 {
            let mut damaged = file.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            if let Ok(tensor) = open(damaged).and_then(|archive| archive.load::<Tensor>()) {
                assert!(tensor == counting(&[2, 3]) || !has_checksums || bit / 8 >= data_len);
            }
        }
    }
    assert!(open(b"FASTTENSORFASTTENSORHPLACEHOLD...".into()).unwrap_err().reason().contains("never finished"));
    let endless = [&b"FASTTENSOR00000000000000000030"[..], &[b'['; 100_000]].concat();
    assert_eq!(open(endless).unwrap_err().kind(), ErrorKind::LimitExceeded);

    let file = hpt(Compression::None).to_bytes(&[[counting(&[2, 3])]]).unwrap();
    let within = |limits| OpenOptions::new().limits(limits).open_bytes(file.clone()).and_then(|file| file.verify());
    within(Limits::new().nesting(2).rank(2)).unwrap();
    for limits in
        [Limits::new().nesting(1), Limits::new().rank(1), Limits::new().nodes(2), Limits::new().index_bytes(9)]
    {
        assert_eq!(within(limits).unwrap_err().kind(), ErrorKind::LimitExceeded);
    }
}
