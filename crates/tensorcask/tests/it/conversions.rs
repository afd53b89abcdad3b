//! Tensors to and from the types of Rust and of ndarray, and where that copies nothing.

use std::{collections::BTreeMap, io};

use serde::{Deserialize, Serialize};
use tensorcask::{
    DType, ErrorKind, Format, LazyTensor, MapView, OpenOptions, Savable, Tensor, TensorView, Value, WriteOptions,
    from_value, s, to_value, with,
};

use crate::support::counting;

fn stored<T: Savable + ?Sized>(format: Format, value: &T) -> LazyTensor {
    let bytes = WriteOptions::new().format(format).to_bytes(value).unwrap();
    OpenOptions::new().open_bytes(bytes).unwrap().only_tensor().unwrap().1
}

/// Whether the vector has the tensor's memory.
fn is_taken(tensor: Tensor) -> bool {
    let (address, expected) = (tensor.as_ptr(), tensor.to_vec::<f32>().unwrap());
    let elements = tensor.into_vec::<f32>().unwrap();
    assert_eq!(elements, expected);
    elements.as_ptr().cast() == address
}

#[test]
fn a_vector_takes_the_memory_that_it_can_own() {
    let folder = tempfile::tempdir().unwrap();
    for rows in [1, 700_000] {
        let path = folder.path().join("rows.npy");
        tensorcask::save(&path, &Tensor::zeros(DType::Float32, &[rows, 2]).unwrap()).unwrap();
        let tensor: Tensor = tensorcask::load(&path).unwrap();
        let address = tensor.as_ptr();
        let pairs = tensor.into_vec::<[f32; 2]>().unwrap();
        assert_eq!((pairs.len(), pairs.as_ptr().cast()), (rows, address));
    }
    let lazy = stored(Format::Npz, &counting(&[4, 3]));
    assert!(is_taken(lazy.slice(s![1.., ..;-1]).unwrap().load().unwrap()));
    assert!(!is_taken(lazy.load_aligned().unwrap()));

    let made = |change: fn(&Tensor) -> tensorcask::Result<Tensor>| change(&counting(&[4, 3])).unwrap();
    assert!(is_taken(made(|tensor| tensor.reshape(&[12]))) && is_taken(made(|tensor| tensor.slice(s![..2]))));
    assert!(!is_taken(made(|tensor| tensor.slice(s![2..]))) && !is_taken(made(|tensor| tensor.permute(&[1, 0]))));
    let shared = counting(&[3]);
    assert!(!is_taken(shared.clone()) && is_taken(shared));
    // The alignment that it was allocated with is not that of a float.
    let bytes = Tensor::from(vec![0u8; 8]).as_bytes().unwrap().to_vec();
    assert!(!is_taken(Tensor::from_bytes(bytes, DType::Float32, &[2]).unwrap()));
}

#[test]
fn odd_elements_and_shapes_convert_or_are_refused() {
    let flags = Tensor::from([0u8, 1, 7]).reinterpret(DType::Bool).unwrap();
    let mut read = [true, false, false];
    LazyTensor::from(&flags).read_into(&mut read).unwrap();
    assert_eq!((flags.into_vec::<bool>().unwrap(), read), (vec![false, true, true], [false, true, true]));

    let hollow = Tensor::from(vec![[0f64; 0]; 5]);
    assert_eq!(hollow.shape(), [5, 0]);
    assert_eq!(hollow.into_vec::<[f64; 0]>().unwrap().len(), 5);
    assert_eq!(Tensor::from(Vec::<[[isize; 2]; 40]>::new()).shape(), [0, 40, 2]);
    let mut roomy = Vec::with_capacity(7);
    roomy.extend([1u16, 2, 3, 4]);
    assert_eq!(Tensor::from_vec(roomy, &[2, 2]).unwrap().into_vec::<[u16; 2]>().unwrap(), [[1, 2], [3, 4]]);

    let grid = || counting(&[2, 3]);
    assert!(grid().into_vec::<[f32; 2]>().unwrap_err().to_string().contains("[2, 3] does not end in [2]"));
    assert_eq!(grid().into_vec::<f64>().unwrap_err().kind(), ErrorKind::TypeMismatch);
    assert_eq!(<[f32; 6]>::try_from(grid()).unwrap_err().kind(), ErrorKind::TypeMismatch);
    assert_eq!(TensorView::new(&[1, 2, 3], &[2, 2]).unwrap_err().kind(), ErrorKind::InvalidArgument);
}

#[test]
fn a_destination_of_another_type_or_size_is_refused_untouched() {
    let lazy = stored(Format::Cask, &BTreeMap::from([("grid", counting(&[2, 3]))]));
    let (mut integers, mut short, mut pairs) = ([9i32; 6], vec![9f32; 5], [[9f32; 2]; 3]);
    let error = lazy.read_into(&mut integers).unwrap_err();
    assert_eq!((error.kind(), error.tensor()), (ErrorKind::TypeMismatch, Some("grid")));
    assert_eq!(lazy.read_into(&mut short).unwrap_err().kind(), ErrorKind::InvalidArgument);
    assert_eq!(lazy.read_into(&mut pairs).unwrap_err().kind(), ErrorKind::TypeMismatch);
    assert_eq!(lazy.read_into(&mut [[0u8; 4]; 6]).unwrap_err().kind(), ErrorKind::TypeMismatch);
    assert_eq!((integers, short, pairs), ([9; 6], vec![9.0; 5], [[9.0; 2]; 3]));

    let mut bytes: Box<[u8]> = Box::new([0; 24]);
    lazy.read_into(&mut bytes).unwrap();
    assert_eq!(*bytes, *counting(&[6]).as_bytes().unwrap());
}

/// Counts the bytes that it is given straight from the memory at an address.
struct InPlace(std::ops::Range<usize>, usize);

impl io::Write for InPlace {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.1 += if self.0.contains(&bytes.as_ptr().addr()) { bytes.len() } else { 0 };
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn is_written_in_place<T: Savable>(memory: &[f32], value: &T) -> bool {
    let start = memory.as_ptr().addr();
    let mut output = InPlace(start..start + size_of_val(memory), 0);
    WriteOptions::new().format(Format::Safetensors).write(&mut output, value).unwrap();
    output.1 == size_of_val(memory)
}

#[test]
fn views_are_written_from_their_own_memory() {
    let points = vec![[1f32; 4]; 1 << 17];
    let memory = points.as_flattened();
    assert!(is_written_in_place(memory, &TensorView::from(&points)));
    assert!(is_written_in_place(memory, &MapView::new().map("atoms", MapView::from_iter([("points", &points)]))));
    assert!(!is_written_in_place(memory, &Tensor::from(&points[..])));
    #[cfg(feature = "ndarray-0_17")]
    {
        assert!(is_written_in_place(memory, &ndarray::aview2(&points)));
        let owned = ndarray::aview2(&points).into_dyn().to_owned();
        assert!(is_written_in_place(owned.as_slice().unwrap(), &owned));
        let shared = owned.into_shared();
        assert!(is_written_in_place(shared.as_slice().unwrap(), &shared));
        assert!(is_written_in_place(shared.as_slice().unwrap(), &Tensor::from(shared.clone())));
    }
}

#[test]
fn every_way_out_of_a_save_ends_the_borrow() {
    let (folder, rows) = (tempfile::tempdir().unwrap(), vec![[1f32, 2.0]; 3]);
    let view = MapView::new().tensor("a", &rows).tensor("tied", &rows);
    for extension in ["cask", "npz", "safetensors", "pt", "zarr", "h5", "nc", "hpt", "gguf"] {
        let path = folder.path().join("rows").with_extension(extension);
        tensorcask::save(&path, &view).unwrap();
        WriteOptions::new().append(&path, &view).unwrap();
        assert_eq!(tensorcask::open(&path).unwrap().tensor("tied").unwrap().shape(), [6, 2], "{extension}");
        assert!(WriteOptions::new().append(&path, &MapView::new().tensor("a", &[1u8])).is_err());
    }
    for extension in ["npy.gz", "ten", "tar", "arrow", "tensor", "parquet", "mts", "onnx"] {
        // Whether or not the format takes them, the process would abort if they were kept.
        let path = folder.path().join("rows").with_extension(extension);
        assert_eq!(tensorcask::save(&path, &view).is_ok(), path.exists(), "{extension}");
    }
    WriteOptions::new().max_shard_size(1).save(folder.path().join("set.safetensors"), &view).unwrap();
    let panicking = || WriteOptions::new().format(Format::Cask).progress(|_| panic!("ours")).to_bytes(&view);
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(panicking)).is_err());
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Fields {
    #[serde(with = "with::AsTensor")]
    points: Vec<[f32; 2]>,
    #[serde(with = "with::AsTensor")]
    ragged: Vec<Vec<u8>>,
    #[serde(with = "with::AsTensor")]
    by_id: BTreeMap<u8, Option<[[bool; 1]; 2]>>,
}

fn fields() -> Fields {
    let by_id = BTreeMap::from([(1, Some([[true], [false]])), (2, None)]);
    Fields { points: vec![[0.5, 1.5]], ragged: vec![vec![1, 2], vec![]], by_id }
}

const JSON: &str = r#"{"points":[[0.5,1.5]],"ragged":[[1,2],[]],"by_id":{"1":[[true],[false]],"2":null}}"#;

#[test]
fn other_serde_formats_do_not_see_the_attribute() {
    assert_eq!(serde_json::to_string(&fields()).unwrap(), JSON);
    assert_eq!(serde_json::from_str::<Fields>(JSON).unwrap(), fields());
    let tree = to_value(&fields()).unwrap();
    let shape = |name| tree.get(name).unwrap().as_tensor().unwrap().shape().to_vec();
    assert_eq!(["points", "ragged/1", "by_id/1"].map(shape), [vec![1, 2], vec![0], vec![2, 1]]);
    assert_eq!(from_value::<Fields>(&tree).unwrap(), fields());

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Long(#[serde(with = "with::AsTensor")] [u8; 40]);
    let json = serde_json::to_string(&Long([7; 40])).unwrap();
    assert_eq!(json, serde_json::to_string(&vec![7; 40]).unwrap());
    assert_eq!(serde_json::from_str::<Long>(&json).unwrap(), Long([7; 40]));
    assert!(serde_json::from_str::<Long>("[7]").unwrap_err().to_string().contains("an array of length 40"));

    #[derive(Serialize)]
    struct Lent<'a>(#[serde(with = "with::AsTensor")] &'a [[i8; 1]]);
    assert_eq!(serde_json::to_string(&Lent(&[[1], [2]])).unwrap(), "[[1],[2]]");
    assert_eq!(to_value(&Lent(&[[1], [2]])).unwrap().as_tensor().unwrap().shape(), [2, 1]);
}

#[test]
fn nor_do_they_within_a_save_or_a_load() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    #[serde(into = "String", from = "String")]
    struct AsJson(Fields);

    impl From<AsJson> for String {
        fn from(AsJson(fields): AsJson) -> Self {
            serde_json::to_string(&fields).unwrap()
        }
    }

    impl From<String> for AsJson {
        fn from(json: String) -> Self {
            Self(serde_json::from_str(&json).unwrap())
        }
    }

    assert_eq!(to_value(&AsJson(fields())).unwrap(), JSON.into());
    assert_eq!(from_value::<AsJson>(&JSON.into()).unwrap(), AsJson(fields()));
}

#[test]
fn scalars_are_found_in_each_of_their_forms() {
    for scalar in [true.into(), (-3).into(), u64::MAX.into(), 0.1.into(), "é∂".into(), Value::Bytes(vec![0, 9])] {
        assert_eq!(Value::from(scalar.to_tensor().unwrap()).to_scalar().unwrap(), scalar);
        assert_eq!(Value::List(vec![scalar.clone()]).to_scalar().unwrap(), scalar);
    }
    for other in [Value::Null, counting(&[2]).into(), Tensor::zeros(DType::Complex64, &[]).unwrap().into()] {
        assert_eq!(other.to_scalar().unwrap_err().kind(), ErrorKind::TypeMismatch);
    }
    assert!(Value::List(vec![1.into(), "a".into()]).to_tensor().is_err());
}

#[cfg(feature = "ndarray-0_17")]
mod ndarrays {
    use fastrand::Rng;
    use ndarray::{Array, Array2, ArrayBase, ArrayD, Axis, IxDyn, RawData, ShapeBuilder, Slice, array};
    use tensorcask::Element;

    use super::*;
    use crate::support::{random_permutation, random_shape};

    /// The same seed gives the same slice and order of axes.
    fn rearranged<S: RawData>(mut array: ArrayBase<S, IxDyn>, seed: u64) -> ArrayBase<S, IxDyn> {
        let mut rng = Rng::with_seed(seed);
        for axis in (0..array.ndim()).map(Axis) {
            let start = isize::from(array.len_of(axis) > 1 && rng.u8(..4) == 0);
            array.slice_axis_inplace(axis, Slice::new(start, None, rng.choice([1, 1, 1, -1, -1, 2, -3]).unwrap()));
        }
        let axes = random_permutation(&mut rng, array.ndim());
        array.permuted_axes(axes)
    }

    fn any_strides<T: Element + PartialEq + Serialize + std::fmt::Debug>(element: fn(usize) -> T) {
        for seed in 0..150 {
            let shape = random_shape(&mut Rng::with_seed(seed), 5);
            let count = shape.iter().product();
            let whole = ArrayD::from_shape_vec(shape, (1..=count).map(element).collect()).unwrap();
            let view = rearranged(whole.view(), seed);
            let expected = Tensor::from_vec(view.iter().copied().collect(), view.shape()).unwrap();

            let lazy = stored(Format::Npy, &view);
            assert_eq!(lazy.load().unwrap(), expected, "{seed}");
            assert_eq!(TensorView::from(&view).to_tensor().unwrap(), expected, "{seed}");
            if view.ndim() > 0 {
                let chunked = WriteOptions::new().format(Format::Cask).chunks(vec![2; view.ndim()]).to_bytes(&view);
                assert_eq!(
                    OpenOptions::new().open_bytes(chunked.unwrap()).unwrap().load::<Tensor>().unwrap(),
                    expected
                );
            }
            let twice = [&[2], view.shape()].concat();
            let broadcast = view.broadcast(twice).unwrap();
            assert_eq!(stored(Format::Npy, &broadcast).load().unwrap().into_ndarray::<T>().unwrap(), broadcast);

            let shared = whole.to_shared();
            assert_eq!(Tensor::from(rearranged(shared.clone(), seed)), expected, "{seed}");
            let owned = rearranged(whole.clone(), seed);
            let (address, is_whole) = (owned.as_ptr(), owned.len() == count && count > 0);
            let back = Tensor::from(owned).into_ndarray::<T>().unwrap();
            assert!(back == view && (!is_whole || back.as_ptr() == address), "{seed}");

            let (mut read, mut assigned) = (ArrayD::<T>::default(whole.shape()), ArrayD::<T>::default(whole.shape()));
            lazy.read_into(&mut rearranged(read.view_mut(), seed)).unwrap();
            rearranged(assigned.view_mut(), seed).assign(&view);
            assert_eq!(read, assigned, "{seed}");
        }
    }

    #[test]
    fn arrays_of_any_strides_are_saved_taken_and_filled() {
        any_strides(|n| n % 3 == 0);
        any_strides(|n| n as i16);
        any_strides(|n| n as f32);
        any_strides(|n| n);
    }

    #[test]
    fn a_view_with_gaps_is_gathered_in_several_pieces() {
        let whole = Array::from_iter(0..600_000u64).into_shape_with_order((600, 1000)).unwrap();
        for view in [whole.slice(ndarray::s![.., 1..300]), whole.slice(ndarray::s![.., ..;-3])] {
            let mut padded = Array2::<u64>::zeros((600, view.ncols() + 1));
            stored(Format::Npz, &view).read_into(&mut padded.slice_mut(ndarray::s![.., 1..])).unwrap();
            assert_eq!(padded.slice(ndarray::s![.., 1..]), view);
        }
    }

    #[test]
    fn a_view_that_is_filled_has_its_shape_and_the_checksum_checked() {
        let mut bytes = WriteOptions::new().format(Format::Npz).to_bytes(&counting(&[8, 10])).unwrap();
        let at = bytes.windows(4).position(|window| window == 79f32.to_le_bytes()).unwrap();
        bytes[at] ^= 1;
        let lazy = OpenOptions::new().open_bytes(bytes).unwrap().only_tensor().unwrap().1;
        let (mut wide, mut columns) = (Array2::<f32>::zeros((8, 20)), Array2::<f32>::zeros((8, 10).f()));
        assert_eq!(lazy.read_into(&mut wide).unwrap_err().kind(), ErrorKind::InvalidArgument);
        assert_eq!(lazy.read_into(&mut wide.slice_mut(ndarray::s![.., ..;2])).unwrap_err().kind(), ErrorKind::Checksum);
        assert_eq!(lazy.read_into(&mut columns).unwrap_err().kind(), ErrorKind::Checksum);
    }

    #[test]
    fn in_json_an_ndarray_field_has_its_own_form() {
        #[derive(Debug, PartialEq, Serialize, Deserialize)]
        struct Grid(#[serde(with = "with::AsTensor")] Array2<f32>);
        let grid = Grid(array![[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]].reversed_axes());
        let json = serde_json::to_string(&grid).unwrap();
        assert_eq!(json, serde_json::to_string(&grid.0).unwrap());
        assert_eq!(serde_json::from_str::<Grid>(&json).unwrap(), grid);
    }
}
