//! Fields that are ndarrays, without an attribute.
#![cfg(feature = "ndarray-0_17")]

use std::{collections::BTreeMap, fmt::Debug};

use ndarray::{Array0, Array1, Array2, ArrayD, arr0, array};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tensorcask::{Archive, DType, Format, OpenOptions, Tensor, Value, WriteOptions, from_value, to_value, with};

use crate::support::{counting, map_of};

fn round_trip<T: Serialize + DeserializeOwned + PartialEq + Debug>(format: Format, value: &T) -> Archive {
    let archive = OpenOptions::new().open_bytes(WriteOptions::new().format(format).to_bytes(value).unwrap()).unwrap();
    assert_eq!(archive.load::<T>().unwrap(), *value);
    archive
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Model {
    turned: Array2<f32>,
    empty: ArrayD<i16>,
    step: Array0<usize>,
    mask: Option<Array1<bool>>,
    by_name: BTreeMap<String, Array1<f64>>,
}

#[test]
fn they_are_tensors_in_every_format() {
    let model = Model {
        turned: array![[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]].reversed_axes(),
        empty: ArrayD::zeros(vec![2, 0, 3]),
        step: arr0(7),
        mask: Some(array![true, false]),
        by_name: [("layers.0.bias".into(), array![0.1])].into(),
    };
    for format in [Format::Cask, Format::Safetensors, Format::Npz, Format::Torch] {
        let archive = round_trip(format, &model);
        assert_eq!((archive.entries().unwrap().len(), archive.tensors().unwrap().len()), (5, 5));
        let (turned, empty) = (archive.tensor("turned").unwrap(), archive.tensor("empty").unwrap());
        assert_eq!(turned.load().unwrap(), Tensor::from_vec(vec![1f32, 4.0, 2.0, 5.0, 3.0, 6.0], &[3, 2]).unwrap());
        assert_eq!((empty.dtype(), empty.shape()), (&DType::Int16, &[2, 0, 3][..]));
    }
    for format in [Format::Npy, Format::Safetensors] {
        assert_eq!(round_trip(format, &model.turned).only_tensor().unwrap().1.shape(), [3, 2]);
    }
    assert_eq!(to_value(&model.turned.row(1)).unwrap().as_tensor().unwrap().shape(), [2]);
}

#[test]
fn the_dtype_and_the_rank_are_checked() {
    let tree = to_value(&array![[0.1f64]]).unwrap();
    assert!(from_value::<Array2<f32>>(&tree).unwrap_err().to_string().contains("an ndarray of float32"));
    assert!(from_value::<Array1<f64>>(&tree).is_err());
}

#[test]
fn they_follow_the_compression_of_their_field() {
    #[derive(Serialize)]
    struct Mask(#[serde(with = "with::Auto")] Array1<u8>);
    assert!(WriteOptions::new().format(Format::Cask).to_bytes(&Mask(Array1::zeros(100_000))).unwrap().len() < 1000);
}

#[test]
fn their_own_form_loads_and_holds_other_elements() {
    let list = |numbers: [i32; 2]| Value::List(numbers.map(Value::from).into());
    let own = map_of([("v", 1.into()), ("dim", list([1, 2])), ("data", list([3, 4]))]);
    assert_eq!(from_value::<Array2<u8>>(&own).unwrap(), array![[3, 4]]);
    let texts = BTreeMap::from([("names".to_owned(), array!["a".to_owned()])]);
    assert!(round_trip(Format::Safetensors, &texts).get("names.data.0").is_some());
}

#[test]
fn where_serde_buffers_them_they_load_or_name_the_attribute() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(tag = "kind")]
    enum Layer {
        Plain { weight: Array2<f32> },
        Mixed { weight: Array2<f32>, rest: Value },
    }
    let weight = array![[1.0, 2.0]];
    let archive = round_trip(Format::Cask, &Layer::Plain { weight: weight.clone() });
    assert_eq!(archive.tensor("weight").unwrap().shape(), [1, 2]);
    let mixed = to_value(&Layer::Mixed { weight, rest: counting(&[2]).into() }).unwrap();
    assert!(from_value::<Layer>(&mixed).unwrap_err().to_string().contains("with::AsTensor"));
}
