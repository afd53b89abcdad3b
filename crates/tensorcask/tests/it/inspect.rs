//! stats, diff and plot over tensors of several pieces, whatever the storage and the threads.

use fastrand::Rng;
use tensorcask::{
    Archive, Comparison, Compression, DType, ErrorKind, Format, LazyTensor, OpenOptions, Tensor, Value, WriteOptions,
};

use crate::support::{counting, map_of, random_permutation, random_shape, random_slice};

const SHAPE: [usize; 2] = [700, 811];

fn stored(tensor: &Tensor, format: Format, compression: Compression) -> Vec<u8> {
    WriteOptions::new().format(format).compression(compression).to_bytes(&map_of([("w", tensor)])).unwrap()
}

fn opened(bytes: &[u8], threads: usize) -> Archive {
    OpenOptions::new().threads(threads).open_bytes(bytes.to_vec()).unwrap()
}

#[test]
fn results_do_not_depend_on_the_threads() {
    let mut rng = Rng::with_seed(1);
    let values: Vec<f32> = (0..SHAPE[0] * SHAPE[1]).map(|at| (rng.f32() - 0.3) * at as f32).collect();
    let bytes = stored(&Tensor::from_vec(values.clone(), &SHAPE).unwrap(), Format::Npz, Compression::None);
    let [one, three] = [1, 3].map(|threads| opened(&bytes, threads).tensor("w").unwrap());
    let stats = one.stats().unwrap();
    assert_eq!(stats, three.stats().unwrap());
    let mean = values.iter().map(|&value| f64::from(value)).sum::<f64>() / values.len() as f64;
    assert!((stats.mean().unwrap() / mean - 1.0).abs() < 1e-12);
    assert_eq!(stats.histogram().counts().iter().sum::<u64>(), values.len() as u64);
    #[cfg(feature = "plot")]
    assert_eq!(tensorcask::Plot::new().to_text(&one).unwrap(), tensorcask::Plot::new().to_text(&three).unwrap());
}

#[test]
fn diff_finds_the_first_worst_element_in_any_storage() {
    let reference = counting(&SHAPE);
    let mut changed = reference.clone();
    for (index, error) in [([0, 5], 1.0), ([400, 3], 8.0), ([699, 810], 8.0)] {
        changed.set(&index, reference.get::<f32>(&index).unwrap() + error).unwrap();
    }
    let column_major = changed.permute(&[1, 0]).unwrap().to_contiguous().unwrap().permute(&[1, 0]).unwrap();
    let gzipped = opened(&stored(&reference, Format::Npy, Compression::Gzip(Some(0))), 3);
    let in_file = opened(&stored(&changed, Format::Safetensors, Compression::None), 3);
    let found = Comparison::new().diff(&in_file, &gzipped).unwrap().tensors()[0].1.clone();
    assert_eq!(found.out_of_tolerance(), Some(3));
    assert_eq!(found.max_absolute().map(|worst| (worst.error(), worst.index())), Some((8.0, &[400, 3][..])));
    assert_eq!(found.max_relative().map(|worst| (worst.error(), worst.index())), Some((0.2, &[0, 5][..])));
    let reference = gzipped.only_tensor().unwrap().1;
    assert_eq!(Comparison::new().diff_tensors(&column_major.into(), &reference).unwrap(), found);
}

#[test]
fn a_view_is_the_same_as_its_copy() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..200 {
        let shape = random_shape(&mut rng, 7);
        let view = LazyTensor::from(counting(&shape)).slice(&random_slice(&mut rng, &shape)).unwrap();
        let view = view.permute(&random_permutation(&mut rng, view.rank())).unwrap();
        let copy = LazyTensor::from(view.load().unwrap());
        assert_eq!(view.stats().unwrap(), copy.stats().unwrap());
        assert!(
            Comparison::new().atol(0.0).diff_tensors(&view, &copy.cast(DType::Float64).unwrap()).unwrap().is_equal()
        );
    }
}

#[test]
fn checksums_are_checked() {
    let good = stored(&counting(&[1000]), Format::Npz, Compression::None);
    let mut bad = good.clone();
    bad[2000] ^= 1;
    let (good, bad) = (opened(&good, 1), opened(&bad, 1));
    let comparison = Comparison::new();
    for error in [bad.stats().err(), comparison.diff(&good, &bad).err(), comparison.diff(&bad, &good).err()] {
        assert_eq!(error.map(|error| error.kind()), Some(ErrorKind::Checksum));
    }
}

#[test]
fn labels_count_as_their_matrix_and_their_columns() {
    let labels = |column: &str, format| {
        let rows = Tensor::from_vec(vec![4, 9], &[2, 1]).unwrap();
        let columns = Value::List(vec![column.into()]);
        let labels = map_of([("__tensorcask__", Value::from("labels")), ("columns", columns), ("values", rows.into())]);
        opened(&WriteOptions::new().format(format).to_bytes(&map_of([("keys", labels)])).unwrap(), 1)
    };
    let keys = labels("atom", Format::Cask);
    assert_eq!(keys.stats().unwrap()[0].1.as_ref().unwrap().max(), Some(9.into()));
    assert!(Comparison::new().diff(&keys, &labels("atom", Format::Safetensors)).unwrap().is_equal());
    assert_eq!(Comparison::new().diff(&keys, &labels("site", Format::Cask)).unwrap().values()[0].0, "keys/columns/0");
}

#[test]
fn sparse_tensors_count_as_dense() {
    let (sparse, dense) = crate::sparse::random_coo(&mut Rng::with_seed(3), &[9, 11], 2);
    let sparse = opened(&WriteOptions::new().format(Format::Cask).to_bytes(&map_of([("s", sparse)])).unwrap(), 1);
    let dense = opened(&stored(&dense, Format::Npy, Compression::None), 1);
    let [ours, theirs] = [&sparse, &dense].map(|archive| archive.stats().unwrap().remove(0).1.unwrap());
    assert_eq!(ours, theirs);
    assert!(Comparison::new().diff(&sparse, &dense).unwrap().is_equal());
}
