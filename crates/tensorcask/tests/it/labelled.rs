//! Labels, blocks and maps, and their files. tests/python/test_metatensor.py compares them with the real library.

use serde::{Deserialize, Serialize};
use tensorcask::{
    Archive, Closeness, Compression, Conversion, DType, ErrorKind, Format, JoinOptions, LabelAxis, LabelAxis::*,
    Labels, LazyTensor, Map, MergeOptions, OpenOptions, Result, Tensor, TensorBlock, TensorMap, Value, WriteOptions, s,
};

use crate::support::{Counted, counting, map_of};

fn column(name: &str, rows: &[i32]) -> Labels {
    Labels::new([name], rows.to_vec()).unwrap()
}

fn range(name: &str, end: usize) -> Labels {
    Labels::range(name, end).unwrap()
}

/// A block whose values count from `start`.
fn block(start: f32, samples: Labels, components: Vec<Labels>, properties: Labels) -> TensorBlock {
    let shape: Vec<_> = [&samples].into_iter().chain(&components).chain([&properties]).map(Labels::len).collect();
    let values = counting(&shape).to_vec::<f32>().unwrap().into_iter().map(|n| n + start).collect();
    TensorBlock::new(Tensor::from_vec(values, &shape).unwrap(), samples, components, properties).unwrap()
}

fn floats(block: &TensorBlock) -> Vec<f32> {
    block.values().to_vec().unwrap()
}

/// Blocks with a component, a gradient and a gradient of that, and some info.
fn sample_map(blocks: usize, samples: usize, properties: usize) -> TensorMap {
    let (m, xyz, n) = (range("m", 2), range("xyz", 3), range("n", properties));
    let make = |at: usize| {
        let rows = Labels::from_rows(["system", "atom"], (0..samples as i32).map(|row| [row / 4, at as i32 - row]));
        let mut values = block(at as f32, rows.unwrap(), vec![m.clone()], n.clone());
        let mut first = block(0.5, column("sample", &[2, 0]), vec![xyz.clone(), m.clone()], n.clone());
        first.add_gradient("b", block(0.25, column("sample", &[1]), vec![xyz.clone(), m.clone()], n.clone())).unwrap();
        values.add_gradient("a", first).unwrap();
        values
    };
    let mut map = TensorMap::new(range("k", blocks), (0..blocks).map(make).collect()).unwrap();
    map.set_info("unit", "eV/Å").unwrap();
    map
}

fn bytes_of<T: Serialize>(format: Format, value: &T) -> Vec<u8> {
    WriteOptions::new().format(format).to_bytes(value).unwrap()
}

fn open(bytes: Vec<u8>) -> Archive {
    OpenOptions::new().open_bytes(bytes).unwrap()
}

#[track_caller]
fn assert_same(ours: &TensorMap, theirs: &TensorMap) {
    assert_eq!(ours.first_difference(theirs, Closeness::EXACT).unwrap(), None);
    assert_eq!((ours.keys(), ours.info()), (theirs.keys(), theirs.info()));
}

#[track_caller]
fn assert_fails<T>(result: Result<T>, words: &str) {
    let message = result.err().expect("an error").to_string();
    assert!(message.contains(words), "{message}");
}

#[test]
fn set_operations_give_their_mappings() {
    let (a, b) = (column("x", &[5, 1, 3, 7]), column("x", &[3, 9, 5]));
    assert_eq!(a.union_and_mapping(&b).unwrap(), (column("x", &[5, 1, 3, 7, 9]), vec![0, 1, 2, 3], vec![2, 4, 0]));
    let common = (column("x", &[3, 5]), vec![Some(1), None, Some(0), None], vec![Some(0), None, Some(1)]);
    assert_eq!(a.intersection_and_mapping(&b).unwrap(), common);
    assert_eq!(a.difference_and_mapping(&b).unwrap(), (column("x", &[1, 7]), vec![None, Some(0), None, Some(1)]));
    assert_eq!(a.select(&b).unwrap(), [2, 0]);
    assert_fails(a.union(&column("y", &[1])), "the same columns");
    assert_fails(a.position(&[1, 2]), "cannot have 2 values");
}

#[test]
fn each_broken_rule_is_named() {
    assert_fails(Labels::new(["1a"], vec![]), "no valid column name");
    assert_fails(Labels::new(["a", "a"], vec![]), "occurs twice");
    assert_fails(Labels::new(["a", "b"], vec![1]), "do not fill");
    assert_fails(Labels::new(["a"], vec![4, 2, 4]), "rows 0 and 2 are both (a=4)");

    let (s, m, n) = (range("s", 2), range("m", 1), range("n", 1));
    let new = |shape: &[usize], components| TensorBlock::new(counting(shape), s.clone(), components, n.clone());
    assert_fails(new(&[3, 1], vec![]), "the shape [3, 1]");
    assert_fails(new(&[2, 0, 1], vec![range("m", 0)]), "at least one row");
    assert_fails(new(&[2, 1, 1, 1], vec![m.clone(), m.clone()]), "occurs twice");
    assert_fails(new(&[2, 1, 1], vec![Labels::from_rows(["a", "b"], [[0, 0]]).unwrap()]), "exactly one column");

    let parent = new(&[2, 1, 1], vec![m.clone()]).unwrap();
    let add = |gradient: TensorBlock| parent.clone().add_gradient("g", gradient);
    let good = block(0.0, column("sample", &[1]), vec![m.clone()], n.clone());
    assert_fails(add(block(0.0, column("sample", &[2]), vec![m.clone()], n.clone())), "refers to sample 2");
    assert_fails(add(block(0.0, column("sample", &[-1]), vec![m.clone()], n.clone())), "refers to sample -1");
    assert_fails(add(block(0.0, column("row", &[0]), vec![m.clone()], n.clone())), "first sample column");
    assert_fails(add(block(0.0, column("sample", &[0]), vec![], n.clone())), "last components");
    assert_fails(add(block(0.0, column("sample", &[0]), vec![m.clone()], range("n", 2))), "the properties of its");
    assert_fails(add(good.map_values(|values| values.cast(DType::Int8)).unwrap()), "the dtype of its block");

    let mut with_gradient = parent.clone();
    with_gradient.add_gradient("g", good.clone()).unwrap();
    assert_fails(with_gradient.add_gradient("g", good), "already");
    let map = |other: TensorBlock| TensorMap::new(column("k", &[4, 7]), vec![parent.clone(), other]);
    assert_fails(map(with_gradient), "block 1 (k=7): all blocks must have the same gradients");
    assert_fails(map(new(&[2, 1], vec![]).unwrap()), "the same component names");
    assert_fails(map(block(0.0, range("t", 1), vec![m.clone()], n.clone())), "the same sample names");
    assert_fails(map(block(0.0, s.clone(), vec![m.clone()], range("p", 1))), "the same property names");
    assert_fails(map(parent.map_values(|values| values.cast(DType::Int8)).unwrap()), "the same dtype");
    assert_fails(TensorMap::new(range("k", 2), vec![parent]), "one block for each key");
}

#[test]
fn moved_keys_fill_the_gaps_and_renumber_gradients() {
    let make = |start, samples: &[i32]| {
        let mut values = block(start, column("s", samples), vec![], range("n", 1));
        values.add_gradient("g", block(start * 10.0, column("sample", &[0]), vec![], range("n", 1))).unwrap();
        values
    };
    let map = TensorMap::new(column("k", &[8, 6]), vec![make(1.0, &[2, 0]), make(3.0, &[1, 2])]).unwrap();

    let wide = map.keys_to_properties(&["k"], &MergeOptions::new().fill_value(-1)).unwrap();
    let (values, gradient) = (&wide.blocks()[0], wide.blocks()[0].gradient("g").unwrap());
    assert_eq!((wide.keys(), values.properties().values()), (&Labels::single(), &[8, 0, 6, 0][..]));
    assert_eq!(floats(values), [2.0, -1.0, -1.0, 3.0, 1.0, 4.0]);
    assert_eq!((gradient.samples().values(), floats(gradient)), (&[1, 2][..], vec![-1.0, 30.0, 10.0, -1.0]));

    let long = map.keys_to_samples(&["k"], &MergeOptions::new()).unwrap().into_blocks().remove(0);
    assert_eq!((long.samples().values(), floats(&long)), (&[0, 8, 1, 6, 2, 6, 2, 8][..], vec![2.0, 3.0, 4.0, 1.0]));
    assert_eq!(long.gradient("g").unwrap().samples().values(), [1, 3]);
}

#[test]
fn a_component_moves_past_all_that_follow_it() {
    let components = vec![range("a", 2), range("b", 3), range("c", 4)];
    let original = block(0.0, range("s", 2), components, range("n", 2));
    let moved = original.components_to_properties(&["a"]).unwrap();
    assert_eq!(moved.properties(), &Labels::from_rows(["a", "n"], [[0, 0], [0, 1], [1, 0], [1, 1]]).unwrap());
    assert_eq!(
        moved.values().get::<f32>(&[1, 2, 1, 3]).unwrap(),
        original.values().get::<f32>(&[1, 1, 2, 1, 1]).unwrap()
    );
}

#[test]
fn gradients_of_gradients_follow() {
    let map = sample_map(2, 3, 2);
    let second_order = |map: &TensorMap| {
        let gradient = map.blocks()[0].gradient("a").unwrap();
        [gradient, gradient.gradient("b").unwrap()].map(|block| block.samples().values().to_vec())
    };
    assert_eq!(second_order(&map.slice(Samples, &column("atom", &[0, -1])).unwrap()), [[0], [0]]);
    assert_eq!(second_order(&map.slice(Samples, &column("atom", &[-2])).unwrap()), [vec![0], vec![]]);
    assert_eq!(second_order(&map.sort(&[Samples], true).unwrap()), [vec![2, 0], vec![1]]);
    let merged = map.keys_to_properties(&["k"], &MergeOptions::new()).unwrap();
    assert_eq!(second_order(&merged), [vec![0, 1, 2, 3], vec![2, 3]]);

    let halves = map.split(Properties, &[column("n", &[0]), column("n", &[1])]).unwrap();
    assert_same(&TensorMap::join(&[&halves[0], &halves[1]], Properties, &JoinOptions::new()).unwrap(), &map);
    assert_fails(TensorMap::join(&[&map, &map], Samples, &JoinOptions::new()), "duplicate");

    let mut arrays = 0;
    let changed = map.map_values(|values| {
        arrays += 1;
        if arrays == 6 { Tensor::zeros(DType::Float32, values.shape()) } else { Ok(values.clone()) }
    });
    let difference = map.first_difference(&changed.unwrap(), Closeness::new()).unwrap().unwrap();
    assert!(difference.starts_with("block 1 (k=1): gradient \"a\": gradient \"b\": the values at [0, 0, 0, 0]"));
}

#[test]
fn large_integers_are_compared_exactly() {
    let of =
        |n: i64| TensorBlock::new(Tensor::from_vec(vec![n], &[1, 1]).unwrap(), range("s", 1), vec![], range("n", 1));
    let (a, b) = (of(i64::MAX).unwrap(), of(i64::MAX - 1).unwrap());
    assert!(!a.equal(&b).unwrap() && a.allclose(&b, Closeness::new()).unwrap());
}

#[test]
fn all_three_kinds_come_back_from_every_format_that_holds_them() {
    let map = sample_map(3, 300, 4);
    for format in [Format::Mts, Format::Npz, Format::Cask] {
        for compression in [Compression::None, Compression::Auto] {
            let options = WriteOptions::new().format(format).compression(compression);
            let archive = open(options.to_bytes(&map).unwrap());
            archive.verify().unwrap();
            assert_same(&archive.load().unwrap(), &map);
            let block: TensorBlock = open(options.to_bytes(&map.blocks()[1]).unwrap()).load().unwrap();
            assert!(block.equal(&map.blocks()[1]).unwrap());
        }
    }
    for format in [Format::Mts, Format::Cask] {
        let archive = OpenOptions::new().format(format).open_bytes(bytes_of(format, map.keys())).unwrap();
        assert_eq!(&archive.load::<Labels>().unwrap(), map.keys());
    }
    assert_fails(open(bytes_of(Format::Mts, &map)).load::<TensorBlock>(), "a TensorMap, not a TensorBlock");
}

#[test]
fn a_map_is_a_field_like_any_other() {
    #[derive(Serialize, Deserialize)]
    struct Model {
        weights: TensorMap,
        features: TensorMap<LazyTensor>,
        step: u32,
    }
    let map = sample_map(2, 3, 2);
    let model = Model { weights: map.clone(), features: TensorMap::from_value(&Value::from(&map)).unwrap(), step: 7 };
    let archive = open(bytes_of(Format::Cask, &model));
    assert!(archive.entries().unwrap().iter().all(|(name, _)| !name.contains("__tensorcask__")));
    let back: Model = archive.load().unwrap();
    assert_same(&back.weights, &map);
    assert_same(&back.features.load().unwrap(), &map);
    assert_eq!(back.step, 7);
}

#[test]
fn only_the_chosen_part_is_read() {
    let map = sample_map(25, 2000, 16);
    let bytes = bytes_of(Format::Mts, &map);
    let (size, source) = (bytes.len() as u64, Counted::new(bytes));
    let archive = OpenOptions::new().open_source(source.clone()).unwrap();
    let one = TensorMap::from_value_filtered(archive.root(), &column("k", &[7])).unwrap();
    assert_same(&one.load().unwrap(), &map.filter_blocks(&column("k", &[7])).unwrap());
    assert!(source.take_count() < size / 16);

    let few = one.slice(Samples, &column("system", &[3, 400])).unwrap().load().unwrap();
    assert_eq!(few.blocks()[0].values().shape(), [8, 2, 16]);
    assert_eq!(source.take_count(), 8 * 2 * 16 * 4);
}

#[test]
fn lazy_slices_pick_the_same_entries_however_they_are_read() {
    let mut rng = fastrand::Rng::with_seed(5);
    for properties in [3, 40, 3000] {
        let map = sample_map(1, 5, properties);
        let source = Counted::new(bytes_of(Format::Mts, &map));
        let lazy = TensorMap::from_value(OpenOptions::new().open_source(source).unwrap().root()).unwrap();
        for count in 0..4 {
            let chosen = rng.choose_multiple(0..properties as i32, count);
            let got = lazy.slice(Properties, &column("n", &chosen)).unwrap().load().unwrap();
            let all = floats(&map.blocks()[0]).into_iter();
            let expected: Vec<_> = all.filter(|&value| chosen.contains(&(value as i32 % properties as i32))).collect();
            assert_eq!(floats(&got.blocks()[0]), expected);
        }
    }
}

#[test]
fn values_go_into_the_callers_memory_or_stay_in_the_file() {
    let map = sample_map(2, 3, 2).map_values(|values| values.cast(DType::UInt8)).unwrap();
    let lazy = TensorMap::from_value(open(bytes_of(Format::Mts, &map)).root()).unwrap();
    let mut given = Vec::new();
    let loaded = lazy.load_with(|dtype, shape| {
        let memory = vec![0u8; dtype.size_of(shape.iter().product::<usize>() as u64)? as usize];
        given.push(memory.as_ptr());
        Ok(memory)
    });
    let loaded = loaded.unwrap();
    assert_same(&loaded, &map);
    assert_eq!((given.len(), given[3]), (6, loaded.blocks()[1].values().as_ptr()));
    assert_fails(lazy.load_with(|_, _| Ok(vec![0u8; 1])), "the destination has 1");

    let bytes = bytes_of(Format::Mts, &map);
    let start = bytes.as_ptr().addr();
    let views = TensorMap::from_value(open(bytes).root()).unwrap().map_values(LazyTensor::view).unwrap();
    assert!(views.blocks().iter().all(|block| (block.values().as_ptr().addr() - start).is_multiple_of(64)));
    assert_same(&views, &map);
}

#[test]
fn no_changed_byte_gives_another_map() {
    let map = sample_map(2, 3, 1);
    let bytes = bytes_of(Format::Mts, &map);
    let mut rng = fastrand::Rng::with_seed(1);
    let mut refused = 0;
    for _ in 0..300 {
        let mut damaged = bytes.clone();
        damaged[rng.usize(..bytes.len())] ^= 1 << rng.u8(..8);
        let archive = OpenOptions::new().format(Format::Mts).open_source(Counted::new(damaged));
        match archive.and_then(|archive| Ok((archive.load::<TensorMap>()?, archive))) {
            Ok((loaded, archive)) if archive.warnings().is_empty() => assert_same(&loaded, &map),
            _ => refused += 1,
        }
    }
    assert!(refused > 150, "{refused}");
}

#[test]
fn a_rule_that_is_broken_in_a_file_names_the_block() {
    let mut members = Map::new();
    for (name, tensor) in open(bytes_of(Format::Mts, &sample_map(2, 3, 1))).entries().unwrap() {
        let Some(tensor) = tensor.to_dense().map(Result::unwrap).zip(Some(tensor.columns())) else { continue };
        let array = match tensor {
            (values, None) => values.load().unwrap(),
            (rows, Some(names)) => {
                let rows = if name == "blocks/1/samples" { rows.take(&[0, 1, 0]).unwrap() } else { rows };
                let fields =
                    names.iter().zip(0..).map(|(&name, at)| tensorcask::Field::new(name, DType::Int32, 4 * at));
                let dtype = DType::Record(tensorcask::Record::new(fields.collect(), 4 * names.len()).unwrap());
                Tensor::from_bytes(rows.load().unwrap().as_bytes().unwrap().to_vec(), dtype, &rows.shape()[..1])
                    .unwrap()
            }
        };
        members.insert(name, array);
    }
    let archive = open(bytes_of(Format::Npz, &Value::from(members)));
    assert_eq!(archive.verify().unwrap_err().kind(), ErrorKind::Corrupt);
    assert_fails(archive.load::<TensorMap>(), "block 1 (k=1): samples: duplicate");
    assert!(TensorMap::from_value_filtered(archive.root(), &column("k", &[0])).is_ok());
    let to_cask = WriteOptions::new().format(Format::Cask);
    assert_fails(Conversion::new().write(&[archive], Vec::new(), &to_cask), "duplicate");
}

#[test]
fn a_plain_npz_may_use_the_same_names() {
    let archive = open(bytes_of(Format::Npz, &map_of([("keys", counting(&[2])), ("values", counting(&[2]))])));
    assert_eq!(archive.format(), Format::Npz);
}

#[test]
fn nothing_is_lost_in_silence() {
    let map = sample_map(1, 3, 1);
    let write = |format, value: &Value| WriteOptions::new().format(format).to_bytes(value);
    let half = map.map_values(|values| values.cast(DType::BFloat16)).unwrap();
    assert_fails(write(Format::Mts, &(&half).into()), "cannot hold bfloat16");
    assert_same(&open(bytes_of(Format::Cask, &half)).load().unwrap(), &half);
    assert_fails(write(Format::Mts, &counting(&[2]).into()), "holds one whole TensorMap");
    assert_fails(write(Format::Mts, &(&Labels::new([""; 0], vec![]).unwrap()).into()), "without columns");
    let mut slashed = map.blocks()[0].clone();
    slashed.add_gradient("x/y", slashed.gradient("a").unwrap().clone()).unwrap();
    assert_fails(write(Format::Mts, &(&slashed).into()), "gradient name");
    assert_fails(WriteOptions::new().format(Format::Mts).metadata("step", 3).to_bytes(&map), "no place for");

    let nested = map_of([("m", &map)]);
    assert_fails(write(Format::Npz, &nested), "\"m/keys/columns\"");
    assert_fails(write(Format::Safetensors, &nested), "plain arrays");
    let (mut flat, options) = (Vec::new(), WriteOptions::new().format(Format::Safetensors));
    Conversion::new().write(&[open(write(Format::Cask, &nested).unwrap())], &mut flat, &options).unwrap();
    let flat = open(flat);
    assert_eq!(flat.get("m/keys/columns"), Some(&Value::List(vec!["k".into()])));
}

#[test]
fn a_conversion_selects_casts_and_untags() {
    let map = sample_map(4, 8, 3);
    let input = [open(bytes_of(Format::Mts, &map))];
    let convert = |conversion: Conversion| conversion.apply(&input);
    let choices = [(Keys, column("k", &[3, 1])), (Samples, column("system", &[0])), (Properties, column("n", &[2]))];
    let selecting = choices.iter().cloned().fold(Conversion::new(), |all, (axis, rows)| all.select(axis, rows));
    let chosen: TensorMap = convert(selecting.dtype(DType::Float64)).unwrap().load().unwrap();
    let slice = |map: TensorMap, (axis, rows): &(LabelAxis, Labels)| map.slice(*axis, rows).unwrap();
    assert_same(&chosen, &choices[1..].iter().fold(map.filter_blocks(&choices[0].1).unwrap(), slice));
    assert_eq!(chosen.blocks()[0].values().dtype(), &DType::Float64);
    assert_fails(convert(Conversion::new().select(Keys, column("k", &[9]))), "no key matches");

    let plain: TensorMap = convert(Conversion::new().exclude("*/gradients")).unwrap().load().unwrap();
    assert_eq!(plain.blocks()[0].gradients().len(), 0);
    let parts = convert(Conversion::new().only("blocks/2")).unwrap();
    assert!(!parts.root().is_tensor_map() && parts.get("blocks/2").unwrap().is_tensor_block());
    assert!(!convert(Conversion::new().slice(s![..1])).unwrap().root().is_tensor_map());
}

#[test]
fn labels_alone_load_from_a_buffer() {
    let labels = Labels::from_rows(["system", "atom"], [[0, 3], [1, -2]]).unwrap();
    let bytes = bytes_of(Format::Mts, &labels);
    assert_eq!(Labels::load_buffer(&bytes).unwrap(), labels);
    assert_eq!(open(bytes.clone()).load::<Labels>().unwrap(), labels);
    assert_fails(TensorMap::load_buffer(&bytes), "not a TensorMap");
    assert_fails(Labels::load_buffer(&bytes_of(Format::Npy, &counting(&[2]))), "not Labels");
    let map = sample_map(2, 3, 2);
    assert_same(&TensorMap::load_buffer(&bytes_of(Format::Mts, &map)).unwrap(), &map);
}

#[test]
fn a_join_of_lazy_maps_reads_no_values() {
    let map = sample_map(3, 5, 2000);
    let source = Counted::new(bytes_of(Format::Cask, &map));
    let lazy = TensorMap::from_value(OpenOptions::new().open_source(source.clone()).unwrap().root()).unwrap();
    let options = JoinOptions::new().add_dimension("run");
    for axis in [Samples, Properties] {
        source.take_count();
        let joined = TensorMap::join(&[&lazy, &lazy], axis, &options).unwrap();
        assert_eq!(source.take_count(), 0);
        assert_same(&joined.load().unwrap(), &TensorMap::join(&[&map, &map], axis, &options).unwrap());
    }
}
