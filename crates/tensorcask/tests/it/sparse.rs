//! Sparse tensors: their layouts, their dense form and their place in a tree.

use fastrand::Rng;
use tensorcask::{
    Conversion, DType, ErrorKind, Format, Limits, OpenOptions, SparseLayout::*, SparseTensor, Tensor, Value,
    WriteOptions, s,
};

use crate::support::*;

fn ints(items: &[i64], shape: &[usize]) -> Tensor {
    Tensor::from_vec(items.to_vec(), shape).unwrap()
}

fn list(items: &[i64]) -> Tensor {
    ints(items, &[items.len()])
}

pub(crate) fn dense(sparse: &SparseTensor) -> Tensor {
    sparse.to_dense().unwrap().load().unwrap()
}

/// Unsorted coordinates with repeats over the first `axes` axes, and what they add up to.
pub(crate) fn random_coo(rng: &mut Rng, shape: &[usize], axes: usize) -> (SparseTensor, Tensor) {
    let (count, cell) = (if shape.contains(&0) { 0 } else { rng.usize(..30) }, shape[axes..].iter().product::<usize>());
    let indices: Vec<i64> = (0..axes * count).map(|at| rng.i64(0..shape[at / count] as i64)).collect();
    let values: Vec<i32> = (0..count * cell).map(|_| rng.i32(-9..9)).collect();
    let mut sums = vec![0; shape.iter().product()];
    for (at, value) in values.iter().enumerate() {
        let flat = (0..axes).fold(0, |flat, axis| flat * shape[axis] + indices[axis * count + at / cell] as usize);
        sums[flat * cell + at % cell] += value;
    }
    let values = Tensor::from_vec(values, &[&[count], &shape[axes..]].concat()).unwrap();
    (SparseTensor::coo(shape, ints(&indices, &[axes, count]), values).unwrap(), Tensor::from_vec(sums, shape).unwrap())
}

#[test]
fn conversions_and_slices_keep_the_elements() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..300 {
        let shape = random_shape(&mut rng, 5);
        let axes = if rng.bool() { shape.len() } else { rng.usize(..=shape.len()) };
        let (mut sparse, expected) = random_coo(&mut rng, &shape, axes);
        let layouts = [Coo, Csf, Csr, Csc];
        for _ in 0..4 {
            assert_eq!(dense(&sparse), expected);
            let slice = random_slice(&mut rng, &shape);
            assert_eq!(sparse.dense_slice(&slice).unwrap().load().unwrap(), expected.slice(&slice).unwrap());
            assert_eq!(dense(&sparse.slice(&slice).unwrap()), expected.slice(&slice).unwrap());
            let layout = layouts[rng.usize(..[1, 2, 4, 2, 2][axes])];
            sparse = SparseTensor::from_value(&sparse.to_layout(layout).unwrap().into()).unwrap();
            assert_eq!(sparse.layout(), layout);
        }
        assert_eq!(dense(&SparseTensor::from_dense(&expected).unwrap()), expected);
    }
}

#[test]
fn blocks_batches_and_diagonals() {
    let elements = |sparse: SparseTensor| dense(&sparse).to_vec::<i64>().unwrap();
    let block = |layout| {
        SparseTensor::compressed(layout, &[2, 4], list(&[0, 0, 1]), list(&[1]), ints(&[1, 2], &[1, 1, 2])).unwrap()
    };
    assert_eq!(elements(block(Bsr)), [0, 0, 0, 0, 0, 0, 1, 2]);
    assert_eq!(elements(block(Bsc).to_layout(Csr).unwrap()), [0, 0, 0, 0, 0, 0, 1, 2]);
    let (indptr, indices) = (ints(&[0, 1, 1, 0, 0, 1], &[2, 3]), ints(&[1, 0], &[2, 1]));
    let batched = SparseTensor::compressed(Csc, &[2, 2, 2], indptr, indices, ints(&[5, 6], &[2, 1])).unwrap();
    assert_eq!(elements(batched), [0, 0, 5, 0, 0, 6, 0, 0]);
    let diagonals = SparseTensor::dia(&[2, 3], list(&[1, -1, i64::MAX]), ints(&[1, 2, 3, 4, 5, 6, 7, 8, 9], &[3, 3]));
    assert_eq!(elements(diagonals.unwrap()), [0, 2, 0, 4, 0, 3]);
}

#[test]
fn repeats_add_up_in_every_kind_of_number() {
    for name in ["bool", "uint8", "int64", "float16", "bfloat16", "float8_e4m3fn", "float64", "complex64"] {
        let cast = |items| list(items).cast(dtype(name)).unwrap();
        let sparse = SparseTensor::coo(&[3], ints(&[2, 0, 2], &[1, 3]), cast(&[1, 2, 3])).unwrap();
        assert_eq!(dense(&sparse), cast(&[2, 0, 4]), "{name}");
    }
}

#[test]
fn bad_parts_are_refused() {
    let csr = |indptr, indices| SparseTensor::compressed(Csr, &[2, 3], list(indptr), list(indices), list(&[1, 2]));
    assert!(csr(&[0, 2], &[0, 1]).is_err() && csr(&[0, 1, 2], &[0]).is_err());
    let cases =
        [([0, 1, 2], [0, 3]), ([0, 1, 2], [-1, 0]), ([0, 2, 1], [0, 0]), ([1, 1, 2], [0, 0]), ([0, 1, 3], [0, 0])];
    for (indptr, indices) in &cases {
        let sparse = csr(indptr, indices).unwrap();
        let results = [sparse.check(), sparse.to_dense().unwrap().load().map(drop), sparse.to_layout(Coo).map(drop)];
        assert!(results.iter().all(|result| result.as_ref().unwrap_err().kind() == ErrorKind::Corrupt));
    }
    let tree = |indptr| {
        let indices = vec![list(&[0]).into(), list(&[0, 1]).into()];
        SparseTensor::csf(&[2, 2], &[1, 0], vec![list(indptr).into()], indices, list(&[7, 8])).unwrap()
    };
    assert_eq!(dense(&tree(&[0, 2])), ints(&[7, 0, 8, 0], &[2, 2]));
    assert!(tree(&[0, 1]).check().is_err());
    assert!(SparseTensor::coo(&[2], counting(&[1, 1]), list(&[1])).is_err());
}

#[test]
fn a_vast_tensor_expands_only_within_the_limit() {
    let side = 1 << 28;
    let sparse = SparseTensor::coo(&[side, side], ints(&[5, 7], &[2, 1]), list(&[9])).unwrap();
    assert_eq!(sparse.to_dense().unwrap_err().kind(), ErrorKind::LimitExceeded);
    assert_eq!(sparse.to_layout(Csr).unwrap_err().kind(), ErrorKind::LimitExceeded);
    assert_eq!(sparse.dense_slice(s![5, 6..9]).unwrap().load().unwrap(), list(&[0, 9, 0]));
    assert!(sparse.with_limits(Limits::new().expanded_bytes(u64::MAX)).to_dense().is_ok());
    let vaster = SparseTensor::coo(&[side; 3], ints(&[5, 1, 7, 7, 0, 0], &[3, 2]), list(&[9, 8])).unwrap();
    assert_eq!(vaster.to_layout(Csf).unwrap().values().load().unwrap(), list(&[8, 9]));
}

#[test]
fn flat_formats_name_the_flag() {
    let sparse = Value::from(SparseTensor::from_dense(&counting(&[2, 2]).cast(DType::Int8).unwrap()).unwrap());
    for format in [Format::Safetensors, Format::Npy, Format::Npz, Format::Ten] {
        let value = map_of([("a", sparse.clone()), ("b", counting(&[1]).into())]);
        let error = WriteOptions::new().format(format).to_bytes(&value).unwrap_err();
        assert!(error.kind() == ErrorKind::Lossy && error.reason().contains("--dense"), "{error}");
    }
}

#[test]
fn a_field_of_a_struct_stays_sparse_in_cask() {
    #[derive(serde::Serialize, serde::Deserialize)]
    struct Graph {
        edges: SparseTensor,
        nodes: u32,
    }
    let (coo, expected) = random_coo(&mut Rng::with_seed(6), &[4, 5], 2);
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("graph.cask");
    for layout in [Coo, Csr, Csc, Csf] {
        let edges = coo.to_layout(layout).unwrap().with_dim_names(["from", "to"]).unwrap();
        tensorcask::save(&path, &Graph { edges: edges.clone(), nodes: 4 }).unwrap();
        let back: Graph = tensorcask::load(&path).unwrap();
        assert_eq!((back.edges.layout(), back.edges.dim_names(), back.nodes), (layout, edges.dim_names(), 4));
        assert_eq!(dense(&back.edges.load().unwrap()), expected);
        let rows = WriteOptions::new().append(&path, &map_of([("edges", edges)]));
        assert_eq!(rows.err().map(|error| error.kind()), (layout != Csr).then_some(ErrorKind::TypeMismatch));
    }
    tensorcask::save(&path, &map_of([("edges", Value::from(counting(&[2]))), ("nodes", 4.into())])).unwrap();
    assert_eq!(tensorcask::load::<Graph>(&path).err().unwrap().kind(), ErrorKind::TypeMismatch);
}

#[test]
fn naming_the_format_gives_the_members_of_scipys_file() {
    let sparse = SparseTensor::from_dense(&counting(&[3, 4])).unwrap();
    let bytes = WriteOptions::new().format(Format::Npz).to_bytes(&sparse).unwrap();
    let members = OpenOptions::new().format(Format::Npz).open_bytes(bytes).unwrap();
    assert_eq!(members.tensor("shape").unwrap().load().unwrap().to_vec_f64().unwrap(), [3.0, 4.0]);
}

#[test]
fn conversions_cast_and_slice() {
    let sparse = SparseTensor::from_dense(&counting(&[3, 4])).unwrap();
    let bytes = WriteOptions::new().format(Format::Npz).to_bytes(&sparse).unwrap();
    let input = [OpenOptions::new().open_bytes(bytes.clone()).unwrap()];
    let cast = Conversion::new().dtype(DType::Float64).apply(&input).unwrap();
    assert_eq!(*SparseTensor::from_value(cast.root()).unwrap().dtype(), DType::Float64);
    let slicing = Conversion::new().slice(s![1..]).dtype(DType::Float64);
    let sparse_rows = SparseTensor::from_value(slicing.apply(&input).unwrap().root()).unwrap();
    let rows = slicing.dense(true).apply(&input).unwrap().root().as_tensor().unwrap().load().unwrap();
    assert_eq!(rows, counting(&[3, 4]).slice(s![1..]).unwrap().cast(DType::Float64).unwrap());
    assert_eq!(dense(&sparse_rows), rows);
    let tight = OpenOptions::new().limits(Limits::new().expanded_bytes(47)).open_bytes(bytes).unwrap();
    tight.verify().unwrap();
    assert_eq!(tight.root().to_dense().unwrap().unwrap_err().kind(), ErrorKind::LimitExceeded);
}

#[test]
fn rows_of_csr_read_only_their_bytes() {
    let all = counting(&[2000, 1000]);
    let (indptr, indices) = (Vec::from_iter((0..=2000).map(|row| row * 1000)), Vec::from_iter(0..1000).repeat(2000));
    let values = all.reshape(&[all.len()]).unwrap();
    let matrix = SparseTensor::compressed(Csr, all.shape(), list(&indptr), list(&indices), values).unwrap();
    for format in [Format::Cask, Format::Npz] {
        let source = Counted::new(WriteOptions::new().format(format).to_bytes(&matrix).unwrap());
        let file = OpenOptions::new().open_source(source.clone()).unwrap();
        let stored = SparseTensor::from_value(file.root()).unwrap();
        source.take_count();
        let expected = all.slice(s![1000..1003]).unwrap();
        assert_eq!(dense(&stored.slice(s![1000..1003]).unwrap()), expected);
        assert_eq!(dense(&stored.take_along(0, &[1000, 1001, -998]).unwrap()), expected);
        assert_eq!(stored.dense_slice(s![1000..1003]).unwrap().load().unwrap(), expected);
        assert!(source.take_count() < matrix.byte_len() / 20, "{format}");
    }
}
