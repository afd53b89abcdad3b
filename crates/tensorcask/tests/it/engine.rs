//! Lazy tensors give what tensors in memory give, from every kind of storage, and read no more than they need.

use std::{
    io::Write,
    ops::ControlFlow,
    sync::{Arc, Mutex},
};

use fastrand::Rng;
use tensorcask::{Compression, DType, ErrorKind, Format, LazyTensor, OpenOptions, Tensor, Value, WriteOptions, s};

use crate::support::*;

fn encode(tensor: &Tensor, format: Format, compression: Compression) -> Vec<u8> {
    WriteOptions::new().format(format).compression(compression).to_bytes(&map_of([("x", tensor)])).unwrap()
}

/// A deflated .npz whose member can only be read from its start, as NumPy's are.
fn without_seek_index(mut npz: Vec<u8>) -> Vec<u8> {
    if let Some(at) = npz.windows(10).rposition(|window| window == b".sozip.idx") {
        npz[at + 1] = b'_';
    }
    npz
}

fn only_tensor(source: Counted) -> LazyTensor {
    OpenOptions::new().threads(3).open_source(source).unwrap().tensors().unwrap().remove(0).1
}

fn storages(tensor: &Tensor) -> Vec<LazyTensor> {
    let deflated = encode(tensor, Format::Npz, Compression::Deflate(Some(0)));
    let files = [
        encode(tensor, Format::Npy, Compression::None),
        encode(tensor, Format::Npz, Compression::None),
        without_seek_index(deflated.clone()),
        deflated,
    ];
    files.into_iter().map(|file| only_tensor(Counted::new(file))).chain([tensor.into()]).collect()
}

fn assert_reads_as(lazy: &LazyTensor, expected: &Tensor, case: &str) {
    let expected = expected.to_contiguous().unwrap();
    assert!(lazy.load().unwrap() == expected, "load of {case}");
    let mut streamed = Vec::new();
    lazy.write_to(&mut streamed).unwrap();
    assert!(streamed == expected.as_bytes().unwrap(), "stream of {case}");
}

fn check_random_views(rng: &mut Rng, tensor: &Tensor, views: usize) {
    let storages = storages(tensor);
    for _ in 0..views {
        let slice = random_slice(rng, tensor.shape());
        let sliced = tensor.slice(&slice).unwrap();
        let axes = random_permutation(rng, sliced.rank());
        let expected = sliced.permute(&axes).unwrap();
        let rows = expected.shape().first().filter(|&&len| len > 0).map(|&len| len as i64);
        let rows: Option<Vec<i64>> = rows.map(|len| (0..5).map(|_| rng.i64(-len..len)).collect());
        for (number, lazy) in storages.iter().enumerate() {
            let case = format!("{lazy:?} in storage {number}, {slice:?}, {axes:?}");
            let view = lazy.slice(&slice).unwrap().permute(&axes).unwrap();
            assert_reads_as(&view, &expected, &case);
            if let Ok(cast) = expected.cast(DType::Float64) {
                assert_reads_as(&view.cast(DType::Float64).unwrap(), &cast, &case);
            }
            if let Some(rows) = &rows {
                let taken = view.take(rows).unwrap().load().unwrap();
                for (at, &row) in rows.iter().enumerate() {
                    assert!(taken.slice(s![at]).unwrap() == expected.slice(s![row]).unwrap(), "take of {case}");
                }
            }
        }
    }
}

#[test]
fn small_views_agree_with_memory() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..60 {
        let dtype = dtype(rng.choice(["uint8", "f16", "f32", "i64", "c128", "<U3", "|S5"]).unwrap());
        let shape = random_shape(&mut rng, 9);
        let tensor = random_tensor(&mut rng, dtype, &shape);
        check_random_views(&mut rng, &tensor, 4);
    }
}

#[test]
fn views_of_many_pieces_agree_with_memory() {
    let mut rng = Rng::with_seed(2);
    for (name, shape) in [("i64", &[700, 601][..]), ("|S24", &[40, 50, 70]), ("|V3001", &[30, 41])] {
        let tensor = random_tensor(&mut rng, dtype(name), shape);
        check_random_views(&mut rng, &tensor, 3);
        let reversed: Vec<_> = (0..shape.len()).rev().collect();
        for lazy in storages(&tensor) {
            assert_reads_as(&lazy.permute(&reversed).unwrap(), &tensor.permute(&reversed).unwrap(), name);
        }
    }
}

#[test]
fn a_transpose_too_large_for_a_window_is_right() {
    let mut rng = Rng::with_seed(3);
    // Narrow rows make windows too costly, so that the reordering goes through a temporary file.
    let tensor = random_tensor(&mut rng, dtype("|V64"), &[15, 40_000]);
    let wide = LazyTensor::concat(&vec![LazyTensor::from(&tensor); 15]).unwrap().reshape(&[600_000, 15]).unwrap();
    let mut expected = crc32fast::Hasher::new();
    for column in 0..15 {
        let part = tensor.reshape(&[40_000, 15]).unwrap().slice(s![.., column]).unwrap().to_contiguous().unwrap();
        (0..15).for_each(|_| expected.update(part.as_bytes().unwrap()));
    }
    struct Hashing(crc32fast::Hasher);
    impl Write for Hashing {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0.update(bytes);
            Ok(bytes.len())
        }
        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    let mut found = Hashing(crc32fast::Hasher::new());
    wide.permute(&[1, 0]).unwrap().write_to(&mut found).unwrap();
    assert_eq!(found.0.finalize(), expected.finalize());
}

#[test]
fn a_slice_reads_only_what_it_needs() {
    let tensor = random_tensor(&mut Rng::with_seed(4), DType::Float32, &[1000, 1000]);
    let formats = [
        (Format::Npy, Compression::None, 0),
        (Format::Safetensors, Compression::None, 0),
        (Format::Npz, Compression::None, 0),
        (Format::Npz, Compression::Auto, 2 * 270_000),
    ];
    for (format, compression, slack) in formats {
        let source = Counted::new(encode(&tensor, format, compression));
        let lazy = only_tensor(source.clone());
        assert!(source.take_count() < 80_000, "{format}");
        assert_eq!(lazy.slice(s![900..910]).unwrap().load().unwrap(), tensor.slice(s![900..910]).unwrap());
        assert!(source.take_count() <= 40_000 + slack, "{format}");
        assert!(lazy.slice(s![0..0;2]).unwrap().load().unwrap().is_empty());
        assert_eq!(source.take_count(), 0);
        if slack == 0 {
            lazy.slice(s![.., 5..15]).unwrap().load().unwrap();
            assert_eq!(source.take_count(), 40_000, "{format}");
        }
    }
}

#[test]
fn a_flipped_bit_is_found_however_the_whole_is_read() {
    let tensor = counting(&[900, 700]);
    let mut file = encode(&tensor, Format::Npz, Compression::None);
    file[2_000_000] ^= 4;
    let lazy = only_tensor(Counted::new(file.clone()));
    let views = [Ok(lazy.clone()), lazy.permute(&[1, 0]), lazy.slice(s![..;-1]), lazy.cast(DType::Float16)];
    for view in views.map(Result::unwrap) {
        assert_eq!(view.load().unwrap_err().kind(), ErrorKind::Checksum);
        assert_eq!(view.write_to(std::io::sink()).unwrap_err().tensor(), Some("x"));
    }
    assert!(lazy.slice(s![..10]).unwrap().load().is_ok());
    assert!(OpenOptions::new().verify(false).open_bytes(file).unwrap().tensor("x").unwrap().load().is_ok());
}

#[test]
fn packed_elements_can_be_sliced_anywhere() {
    let values = Tensor::from_vec((0..24).map(|n| [0.5f32, -1.0, 6.0, 2.0, -3.0][n % 5]).collect(), &[4, 6]).unwrap();
    let lazy = only_tensor(Counted::new(encode(
        &values.cast(DType::Float4E2M1Fn).unwrap(),
        Format::Safetensors,
        Compression::None,
    )));
    let odd = lazy.slice(s![1.., 1..4]).unwrap();
    let loaded = odd.load().unwrap();
    assert_eq!(loaded, values.slice(s![1.., 1..4]).unwrap().cast(DType::Float4E2M1Fn).unwrap());
    assert_eq!(loaded.cast(DType::Float32).unwrap(), values.slice(s![1.., 1..4]).unwrap());
    let nibbles = Tensor::from_bytes(vec![0x21, 0xf3], DType::Int4, &[4]).unwrap().slice(s![..3]).unwrap();
    assert_eq!(nibbles, Tensor::from_vec(vec![1, 2, 3], &[3]).unwrap().cast(DType::Int4).unwrap());
    assert_eq!(odd.cast(DType::Float32).unwrap().load().unwrap(), values.slice(s![1.., 1..4]).unwrap());
    let even = lazy.slice(s![..;-1, 2..]).unwrap().load().unwrap();
    assert_eq!(even.cast(DType::Float32).unwrap(), values.slice(s![..;-1, 2..]).unwrap());
    let transposed = values.permute(&[1, 0]).unwrap();
    let packed = LazyTensor::from(&transposed).cast(DType::Float4E2M1Fn).unwrap().load().unwrap();
    assert_eq!(packed.cast(DType::Float32).unwrap(), transposed);
}

#[test]
fn a_batch_loads_each_tensor_and_keeps_ties() {
    let mut rng = Rng::with_seed(5);
    let sizes = [0, 1, 100, 20_000, 300_000, 3_000_000, 17, 1_000_000, 16_384];
    let tensors = sizes.map(|len| random_tensor(&mut rng, DType::UInt8, &[len]));
    let mut lazy: Vec<_> = tensors.iter().map(LazyTensor::from).collect();
    lazy.push(lazy[4].clone());
    let mut loaded = LazyTensor::load_all(&lazy).unwrap();
    assert!(loaded[..sizes.len()] == tensors);
    assert_eq!(loaded[4].as_ptr(), loaded[9].as_ptr());
    // Freeing its neighbours must not touch a tensor that shares their huge page.
    let kept = loaded.swap_remove(3);
    drop(loaded);
    assert!(kept == tensors[3]);
}

#[test]
fn views_share_memory_or_fail() {
    let tensor = counting(&[50, 3]);
    let view = |compression| {
        let bytes = encode(&tensor, Format::Npz, compression);
        let range = bytes.as_ptr_range();
        let view = OpenOptions::new().open_bytes(bytes).unwrap().tensor("x").unwrap().slice(s![1..]).unwrap().view();
        view.map(|view| (range.contains(&view.as_ptr()), view))
    };
    assert_eq!(view(Compression::None).unwrap(), (true, tensor.slice(s![1..]).unwrap()));
    assert_eq!(view(Compression::Auto).unwrap_err().kind(), ErrorKind::Unsupported);
}

#[test]
fn output_does_not_depend_on_the_threads() {
    let value = map_of([("a", counting(&[600, 1000])), ("b", counting(&[900, 500]).permute(&[1, 0]).unwrap())]);
    for compression in [Compression::None, Compression::Deflate(Some(1))] {
        let write = |threads| {
            WriteOptions::new().format(Format::Npz).compression(compression).threads(threads).to_bytes(&value)
        };
        assert!(write(1).unwrap() == write(5).unwrap());
    }
}

#[test]
fn progress_reaches_the_total_and_can_cancel() {
    let value = Value::from(counting(&[1000, 1000]));
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = seen.clone();
    let options = WriteOptions::new().format(Format::Npy).progress(move |progress| {
        log.lock().unwrap().push((progress.done(), progress.total()));
        ControlFlow::Continue(())
    });
    let bytes = options.to_bytes(&value).unwrap();
    assert_eq!(seen.lock().unwrap().last(), Some(&(4_000_000, 4_000_000)));
    let archive = OpenOptions::new().progress(|_| ControlFlow::Break(())).open_bytes(bytes).unwrap();
    assert_eq!(archive.tensor("array").unwrap().load().unwrap_err().kind(), ErrorKind::Cancelled);
}

#[test]
fn a_long_header_gives_the_same_tensors_by_name_as_in_a_list() {
    let scalar = |number: usize| Tensor::from_vec(vec![number as u32], &[]).unwrap();
    let many: tensorcask::Map = (0..6000).map(|number| (format!("layers.{number}"), scalar(number))).collect();
    let bytes =
        WriteOptions::new().format(Format::Safetensors).metadata("a", "b").to_bytes(&Value::from(many)).unwrap();
    let archive = OpenOptions::new().open_bytes(bytes).unwrap();
    assert!(archive.get("layers").is_none());
    for number in (0..6000).step_by(199) {
        assert_eq!(archive.tensor(&format!("layers.{number}")).unwrap().load().unwrap(), scalar(number));
    }
    assert_eq!((archive.tensors().unwrap().len(), archive.metadata().get("a")), (6000, Some(&"b".into())));
}
