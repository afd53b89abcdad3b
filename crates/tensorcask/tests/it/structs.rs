//! Users' own types, saved and loaded through serde.

use std::{
    collections::{BTreeMap, HashMap},
    ops::ControlFlow,
    sync::{Arc, Mutex},
};

use serde::{Deserialize, Serialize, Serializer, de::DeserializeOwned};
use tensorcask::{
    Archive, Compression, DType, ErrorKind, Format, LazyTensor, Limits, Map, OpenOptions, Tensor, Value, WriteOptions,
    from_value, s, to_value, with,
};

use crate::support::{Counted, counting, map_of};

fn bytes_of<T: Serialize>(format: Format, value: &T) -> Vec<u8> {
    WriteOptions::new().format(format).to_bytes(value).unwrap()
}

fn stored<T: Serialize>(format: Format, value: &T) -> Archive {
    OpenOptions::new().open_bytes(bytes_of(format, value)).unwrap()
}

fn names(archive: &Archive) -> Vec<String> {
    archive.tensors().unwrap().into_iter().map(|(name, _)| name).collect()
}

fn refusal<T: DeserializeOwned>(tree: &Value) -> String {
    from_value::<T>(tree).err().unwrap().to_string()
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Layer {
    weight: Tensor,
    bias: Option<Tensor>,
}

fn layer(rows: usize) -> Layer {
    Layer { weight: counting(&[rows, 2]), bias: rows.is_multiple_of(2).then(|| counting(&[rows])) }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum External {
    Unit,
    Newtype(Tensor),
    Tuple(u8, Layer),
    Struct { layer: Layer },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type")]
#[allow(clippy::large_enum_variant)]
enum Internal {
    Unit,
    Newtype(Layer),
    Struct { layers: Vec<Layer> },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", content = "content")]
enum Adjacent {
    Newtype(Tensor),
    Tuple(Layer, i8),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Untagged {
    Counts(BTreeMap<String, u64>),
    Pair(Tensor, bool),
    Tensors(Tensor, Tensor),
    Tensor(Tensor),
    Layer(Layer),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Flattened {
    own: Layer,
    #[serde(flatten)]
    layer: Layer,
    #[serde(flatten)]
    variant: External,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Wrapper(Tensor);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Everything {
    scalars: (bool, i8, u64, f32, f64, char, String, ()),
    layers: Vec<Layer>,
    none: Vec<Layer>,
    array: [Option<Layer>; 3],
    tuple: (Wrapper, Layer),
    by_number: BTreeMap<i32, Layer>,
    by_name: BTreeMap<String, Layer>,
    state: HashMap<String, Tensor>,
    #[serde(rename = "fc.weight")]
    renamed: Tensor,
    external: Vec<External>,
    internal: Vec<Internal>,
    adjacent: Vec<Adjacent>,
    untagged: Vec<Untagged>,
    flattened: Flattened,
    #[serde(with = "with::AsTensor")]
    losses: Vec<f32>,
    #[serde(with = "with::AsTensor")]
    flags: Option<[bool; 2]>,
}

fn everything() -> Everything {
    let tensor = |len| counting(&[len]);
    Everything {
        scalars: (true, -7, u64::MAX, 0.1, 1e300, 'é', "a \"b\"".into(), ()),
        layers: (1..13).map(layer).collect(),
        none: Vec::new(),
        array: [Some(layer(2)), None, Some(layer(3))],
        tuple: (Wrapper(tensor(1)), layer(4)),
        by_number: [(-1, layer(1)), (0, layer(2)), (7, layer(3))].into(),
        by_name: [("encoder.0".into(), layer(1)), ("head".into(), layer(2))].into(),
        state: [("a.b.weight".into(), tensor(2)), ("a.c".into(), tensor(3))].into(),
        renamed: tensor(4),
        external: vec![
            External::Unit,
            External::Newtype(tensor(5)),
            External::Tuple(1, layer(1)),
            External::Struct { layer: layer(2) },
        ],
        internal: vec![Internal::Unit, Internal::Newtype(layer(2)), Internal::Struct { layers: vec![layer(3)] }],
        adjacent: vec![Adjacent::Newtype(tensor(6)), Adjacent::Tuple(layer(1), -1)],
        untagged: vec![
            Untagged::Counts([("n".into(), 1)].into()),
            Untagged::Tensors(tensor(1), tensor(2)),
            Untagged::Tensor(tensor(7)),
            Untagged::Layer(layer(2)),
        ],
        flattened: Flattened { own: layer(1), layer: layer(2), variant: External::Struct { layer: layer(3) } },
        losses: vec![0.5, 0.25],
        flags: Some([true, false]),
    }
}

#[test]
fn every_shape_of_type_comes_back() {
    let all = everything();
    assert_eq!(from_value::<Everything>(&to_value(&all).unwrap()).unwrap(), all);
    for format in [Format::Cask, Format::Hpt, Format::Safetensors] {
        assert_eq!(stored(format, &all).load::<Everything>().unwrap(), all, "{format}");
    }
    let wide = (u128::MAX, i128::MIN, BTreeMap::from([(u64::MAX, 1u8)]));
    assert_eq!(from_value::<(u128, i128, BTreeMap<u64, u8>)>(&to_value(&wide).unwrap()).unwrap(), wide);
}

#[test]
fn tensors_and_values_pass_without_a_copy() {
    let sent = Flattened { own: layer(1), layer: layer(2), variant: External::Struct { layer: layer(3) } };
    let places = |all: &Flattened| {
        let External::Struct { layer } = &all.variant else { panic!() };
        [&all.own, &all.layer, layer].map(|layer| layer.weight.as_ptr())
    };
    assert_eq!(places(&from_value(&to_value(&sent).unwrap()).unwrap()), places(&sent));

    let tagged = map_of([("__tensorcask__", Value::from("labels")), ("a.b", counting(&[2]).into())]);
    let tree = Value::from(Map::from_iter([(3, Value::Bytes(vec![1])), (4, tagged.clone())]));
    assert_eq!(to_value(&tree).unwrap(), tree);
    assert_eq!(from_value::<Value>(&tree).unwrap(), tree);
    assert_eq!(from_value::<BTreeMap<u8, Value>>(&tree).unwrap()[&4], tagged);
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Model {
    layers: Vec<Layer>,
}

#[test]
fn flat_files_have_dotted_names_and_may_have_slashed_ones() {
    let model = Model { layers: vec![layer(2), layer(4)] };
    let dotted = ["layers.0.weight", "layers.0.bias", "layers.1.weight", "layers.1.bias"];
    for format in [Format::Safetensors, Format::Npz, Format::Ftz] {
        let (ours, slashed) = (stored(format, &model), stored(format, &to_value(&model).unwrap()));
        assert_eq!(names(&ours), dotted);
        assert_eq!(names(&slashed), dotted.map(|name| name.replace('.', "/")));
        assert_eq!((&ours.load::<Model>().unwrap(), &slashed.load::<Model>().unwrap()), (&model, &model));
        assert!(ours.load::<BTreeMap<String, Tensor>>().unwrap().contains_key("layers.1.bias"));
        assert_eq!(ours.load::<Value>().unwrap(), *ours.root());
    }

    #[derive(Deserialize)]
    struct Rest {
        first: Tensor,
        #[serde(flatten)]
        rest: BTreeMap<String, LazyTensor>,
    }
    let file = stored(Format::Npz, &map_of([("first", counting(&[1])), ("a.b", counting(&[2]))]));
    let Rest { first, rest } = file.load().unwrap();
    assert_eq!((first.len(), rest["a.b"].len()), (1, 2));

    let with_gaps = map_of([("2.weight", layer(3).weight), ("0.weight", layer(1).weight)]);
    assert_eq!(from_value::<Vec<Option<Layer>>>(&with_gaps).unwrap(), [Some(layer(1)), None, Some(layer(3))]);
    assert!(refusal::<Vec<Option<Layer>>>(&map_of([("99999999999.weight", counting(&[1]))])).contains("a sequence"));
}

#[test]
fn a_lone_tensor_loads_from_any_format() {
    let tensor = counting(&[3]);
    for format in [Format::Npy, Format::Npz, Format::Safetensors, Format::Cask, Format::Hpt, Format::Ftz] {
        let file = stored(format, &tensor);
        assert_eq!(file.load::<Tensor>().unwrap(), tensor);
        assert_eq!(file.load::<HashMap<String, Tensor>>().unwrap()["array"], tensor);
    }
}

#[test]
fn a_struct_appends_to_its_dotted_names() {
    let folder = tempfile::tempdir().unwrap();
    for path in ["m.safetensors", "m.ftz", "m.hpt", "m.cask"].map(|name| folder.path().join(name)) {
        (0..2).for_each(|_| WriteOptions::new().append(&path, &Model { layers: vec![layer(2)] }).unwrap());
        assert_eq!(tensorcask::load::<Model>(&path).unwrap().layers[0].weight.shape(), [4, 2]);
    }
}

#[test]
fn tensor_fields_are_one_batch_and_the_rest_stays_on_disk() {
    #[derive(Deserialize)]
    struct Partial {
        layers: Vec<Layer>,
        pair: [Tensor; 2],
        lazy: LazyTensor,
    }
    let tensor = |len| Value::from(counting(&[len]));
    let small = [("layers.0.weight", 1), ("layers.1.weight", 2), ("layers.1.bias", 3), ("pair.0", 4), ("pair.1", 5)];
    let tree =
        map_of(small.into_iter().chain([("lazy", 9000), ("unused", 9000)]).map(|(name, len)| (name, tensor(len))));
    let source = Counted::new(bytes_of(Format::Safetensors, &tree));
    let totals = Arc::new(Mutex::new(Vec::new()));
    let seen = totals.clone();
    let options = OpenOptions::new().progress(move |progress| {
        seen.lock().unwrap().push(progress.total());
        ControlFlow::Continue(())
    });
    let archive = options.open_source(source.clone()).unwrap();
    source.take_count();
    let loaded: Partial = archive.load().unwrap();
    assert_eq!((source.take_count(), loaded.layers.len(), loaded.pair[1].len()), (60, 2, 5));
    assert!(totals.lock().unwrap().iter().all(|&total| total == 60));
    assert_eq!(loaded.lazy.load().unwrap(), counting(&[9000]));
}

#[test]
fn errors_give_the_path_what_is_stored_and_what_was_asked() {
    #[derive(Deserialize)]
    struct Typed {
        #[serde(with = "with::AsTensor", rename = "weight")]
        _weight: Vec<f64>,
    }
    let one = |name, value: Value| map_of([("layers", vec![map_of([(name, value)])])]);
    let tensor = one("weight", counting(&[2, 3]).into());
    let stored_tensor = r#""layers/0/weight": a tensor of float32 with shape [2, 3] is stored, but"#;
    assert_eq!(
        refusal::<BTreeMap<String, Vec<Typed>>>(&tensor),
        format!("{stored_tensor} a tensor of float64 with rank 1 was asked for")
    );
    assert_eq!(
        refusal::<BTreeMap<String, [BTreeMap<String, u8>; 1]>>(&tensor),
        format!("{stored_tensor} u8 was asked for")
    );
    assert!(refusal::<serde_json::Value>(&tensor).starts_with(stored_tensor));
    assert_eq!(
        refusal::<Model>(&one("weight", "x".into())),
        r#""layers/0/weight": a string is stored, but a tensor was asked for"#
    );
    assert_eq!(
        refusal::<Model>(&one("wieght", 1.into())),
        r#""layers/0/weight": Layer needs this field, but it is missing; there is "wieght""#
    );
    assert_eq!(refusal::<[u8; 1]>(&to_value(&[1, 2]).unwrap()), "a list of 2 is stored, but one of 1 was asked for");
    assert_eq!(refusal::<[u8; 1]>(&to_value(&[300]).unwrap()), r#""0": integer `300` is stored, but u8 was asked for"#);

    // The kind survives serde's buffering.
    let mut bytes = bytes_of(
        Format::Npz,
        &Flattened { own: layer(2), layer: layer(40), variant: External::Newtype(counting(&[1])) },
    );
    let at = bytes.windows(4).position(|window| window == 79f32.to_le_bytes()).unwrap();
    bytes[at] ^= 1;
    let error = OpenOptions::new().open_bytes(bytes).unwrap().load::<Flattened>().unwrap_err();
    assert_eq!((error.kind(), error.tensor()), (ErrorKind::Checksum, Some("weight")));
}

#[cfg(feature = "ndarray-0_17")]
#[test]
fn an_ndarray_field_is_checked_for_its_rank() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Grid(#[serde(with = "with::AsTensor")] ndarray::Array2<f32>);
    let grid = Grid(ndarray::array![[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]].reversed_axes());
    assert_eq!(stored(Format::Npz, &grid).load::<Grid>().unwrap(), grid);
    assert!(refusal::<Grid>(&counting(&[3]).into()).contains("float32 with rank 2 was asked"));
}

struct Calling(fn() -> String);

impl Serialize for Calling {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0())
    }
}

#[test]
fn other_serializers_and_panics_do_no_harm() {
    let to_json = || serde_json::to_string(&layer(1)).unwrap_err().to_string();
    let nested = || names(&stored(Format::Npz, &layer(2))).join(" ");
    let panicking = || std::panic::catch_unwind(|| to_value(&(layer(1), Calling(|| panic!())))).is_err().to_string();
    // A flattened variant is buffered, so its tensors wait in the table while the calls are made.
    #[derive(Serialize)]
    enum Buffered {
        All(Tensor, [Calling; 3], Tensor),
    }
    #[derive(Serialize)]
    struct Outer {
        #[serde(flatten)]
        inner: Buffered,
    }
    let inner = Buffered::All(counting(&[1]), [Calling(to_json), Calling(nested), Calling(panicking)], counting(&[2]));
    let tree = to_value(&Outer { inner }).unwrap();
    let (first, texts, last): (Tensor, [String; 3], Tensor) = from_value(tree.get("All").unwrap()).unwrap();
    assert_eq!((first.len(), last.len()), (1, 2));
    assert_eq!(texts, [&*to_json(), "weight bias", "true"]);
    assert!(texts[0].contains("only by tensorcask's save or to_value"));

    let json = r#"{"a":[1,-2,0.5,null,"x",true]}"#;
    assert_eq!(serde_json::to_string(&serde_json::from_str::<Value>(json).unwrap()).unwrap(), json);
    let forged = map_of([("$tensorcask::handle", Value::Bytes(vec![0; 16]))]);
    assert!(from_value::<Untagged>(&vec![counting(&[1]).into(), forged].into()).is_err());
    assert!(serde_json::from_str::<Tensor>("[1]").unwrap_err().to_string().contains("a tensor was asked for"));
}

#[test]
fn what_would_be_lost_is_refused() {
    #[derive(Serialize)]
    #[serde(tag = "type")]
    enum Tagged {
        Bare(Tensor),
        Twice {
            weight: u8,
            #[serde(flatten)]
            layer: Layer,
        },
    }
    assert!(to_value(&Tagged::Bare(counting(&[1]))).unwrap_err().reason().contains("a field of its own"));
    let twice = to_value(&[Tagged::Twice { weight: 1, layer: layer(1) }]).unwrap_err();
    assert_eq!(twice.to_string(), r#""0/weight": this key occurs twice"#);
    assert!(to_value(&BTreeMap::from([((1, 2), 3)])).unwrap_err().reason().contains("text or an integer"));
}

#[test]
fn the_nesting_limit_holds() {
    #[derive(Debug, Default, Serialize, Deserialize)]
    struct Chain {
        next: Option<Box<Chain>>,
    }
    let chain = |len| (1..len).fold(Chain::default(), |next, _| Chain { next: Some(next.into()) });
    let deepest = to_value(&chain(128)).unwrap();
    from_value::<Chain>(&deepest).unwrap();
    assert_eq!(to_value(&chain(129)).unwrap_err().kind(), ErrorKind::LimitExceeded);
    assert_eq!(from_value::<Chain>(&map_of([("next", deepest)])).unwrap_err().kind(), ErrorKind::LimitExceeded);

    let name = |len: usize| Value::from(Map::from_iter([("next.".repeat(len) + "x", counting(&[1]))]));
    let long = stored(Format::Safetensors, &name(20_000));
    assert_eq!(long.load::<Chain>().unwrap_err().kind(), ErrorKind::LimitExceeded);
    assert_eq!(long.load::<Untagged>().unwrap_err().kind(), ErrorKind::LimitExceeded);
    let strict = OpenOptions::new().limits(Limits::new().nesting(4));
    let short = strict.open_bytes(bytes_of(Format::Safetensors, &name(5))).unwrap();
    assert_eq!(short.load::<Chain>().unwrap_err().kind(), ErrorKind::LimitExceeded);
}

#[test]
fn the_nearest_compression_counts() {
    #[derive(Serialize)]
    struct Inner {
        inherits: Tensor,
        #[serde(with = "with::Uncompressed")]
        plain: Tensor,
        own: LazyTensor,
        after: Value,
    }
    #[derive(Serialize)]
    struct Outer {
        #[serde(flatten, serialize_with = "with::Deflate::<6>::serialize")]
        inner: Inner,
        outside: Tensor,
    }
    let zeros = |len: usize| Tensor::zeros(DType::UInt8, &[len * 10_000]).unwrap();
    let own = LazyTensor::from(zeros(4)).with_compression(Compression::None);
    let inner = Inner { inherits: zeros(1), plain: zeros(2), own, after: map_of([("x", zeros(8))]) };
    let outer = Outer { inner, outside: zeros(16) };
    for format in [Format::Npz, Format::Cask, Format::Hpt] {
        assert_eq!(bytes_of(format, &outer).len() / 10_000, 2 + 4 + 16, "{format}");
    }
}

#[test]
fn npz_members_follow_their_own_compression() {
    let zeros = LazyTensor::from(Tensor::from_vec(vec![0f32; 50_000], &[50_000]).unwrap());
    let own = |compression| zeros.clone().with_compression(compression).slice(s![..]).unwrap();
    let packed = own(Compression::Deflate(Some(6))).cast(DType::Float64).unwrap();
    let root = Value::from(Map::from_iter([("a", packed), ("b", own(Compression::None)), ("c", zeros.clone())]));
    for (compression, stored) in [(Compression::None, 400_000), (Compression::Auto, 200_000)] {
        let bytes = WriteOptions::new().format(Format::Npz).compression(compression).to_bytes(&root).unwrap();
        assert!((stored..stored + 5000).contains(&bytes.len()), "{}", bytes.len());
        OpenOptions::new().open_bytes(bytes).unwrap().verify().unwrap();
    }
}

#[test]
fn keys_with_dots_come_back_from_a_flat_file() {
    fn comes_back<T: Serialize + DeserializeOwned + PartialEq + std::fmt::Debug>(value: T) {
        assert_eq!(stored(Format::Safetensors, &value).load::<T>().unwrap(), value);
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Adapter {
        down: Tensor,
        up: Tensor,
    }
    let adapter = |key: &str| (key.to_owned(), Adapter { down: counting(&[key.len()]), up: counting(&[1]) });
    comes_back(BTreeMap::from(["mlp", "mlp.up", "mlp.down.proj"].map(adapter)));
    comes_back(BTreeMap::from([("attention.heads".to_owned(), vec![counting(&[1]), counting(&[2])])]));
    comes_back(Vec::<Tensor>::new());
}

#[test]
fn a_float_must_fit_its_field() {
    assert!(refusal::<f32>(&1e300.into()).contains("the number 1e300 is stored, but f32 was asked for"));
    for fitting in [f32::MAX, f32::NEG_INFINITY] {
        assert_eq!(tensorcask::from_value::<f32>(&fitting.into()).unwrap(), fitting);
    }
}

#[test]
fn some_of_nothing_is_refused() {
    assert_eq!(to_value(&Some(None::<u8>)).unwrap_err().kind(), ErrorKind::Lossy);
    assert_eq!(from_value::<Option<Option<u8>>>(&to_value(&Some(Some(1))).unwrap()).unwrap(), Some(Some(1)));
}
