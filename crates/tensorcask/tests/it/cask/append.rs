//! Files grow in place.

use std::{fs, ops::ControlFlow, path::Path, thread};

use tensorcask::{ErrorKind, Tensor, s};

use super::*;

fn append(path: &Path, value: impl Into<Value>) {
    WriteOptions::new().sync(false).append(path, &value.into()).unwrap();
}

fn size(path: &Path) -> u64 {
    path.metadata().unwrap().len()
}

fn floats(archive: &Archive, name: &str) -> Vec<f32> {
    archive.tensor(name).unwrap().load().unwrap().to_vec().unwrap()
}

#[test]
fn rows_tensors_and_values_are_added_in_place() {
    let folder = tempfile::tempdir().unwrap();
    let (path, all) = (folder.path().join("a.cask"), counting(&[900, 100]).with_dim_names(["t", "x"]).unwrap());
    let rows = |range: std::ops::Range<i64>| Value::from(all.slice(s![range]).unwrap());
    for codec in codecs().into_iter().take(3) {
        let first = map_of([("rows", rows(0..400)), ("step", 1.into()), ("other", checkpoint())]);
        options(codec).metadata("a", 1).save(&path, &first).unwrap();
        let (before, reader) = (fs::read(&path).unwrap(), tensorcask::open(&path).unwrap());
        append(&path, map_of([("rows", rows(400..401)), ("new", counting(&[3]).into())]));
        assert!(fs::read(&path).unwrap()[56..before.len()] == before[56..]);
        append(&path, map_of([("rows", rows(401..401))]));
        let last = map_of([("rows", rows(401..900)), ("step", 2.into())]);
        WriteOptions::new().sync(false).metadata("b", 2).replace("step").append(&path, &last).unwrap();
        let wanted =
            [("rows", rows(0..900)), ("step", 2.into()), ("other", checkpoint()), ("new", counting(&[3]).into())];
        let wanted = options(codec).metadata("a", 1).metadata("b", 2).to_bytes(&map_of(wanted)).unwrap();
        assert_eq!(contents(&fs::read(&path).unwrap()).unwrap(), contents(&wanted).unwrap());
        let seam = tensorcask::open(&path).unwrap().tensor("rows").unwrap().slice(s![399..402, 0]).unwrap();
        assert_eq!(seam.load().unwrap().to_vec::<f32>().unwrap(), [39_900.0, 40_000.0, 40_100.0]);
        assert_eq!(spell(reader.root()).unwrap(), spell(&first).unwrap());
    }
}

#[test]
fn new_data_is_compressed_like_the_old_unless_told_otherwise() {
    let folder = tempfile::tempdir().unwrap();
    let (path, deflate) = (folder.path().join("a.cask"), Compression::Deflate(None));
    let zeros = || LazyTensor::from(Tensor::zeros(DType::UInt8, &[50_000]).unwrap());
    let root = map_of([("packed", zeros()), ("plain", zeros().with_compression(Compression::None))]);
    options(deflate).save(&path, &root).unwrap();
    let is_compressed = |options: WriteOptions, name, tensor| {
        let before = size(&path);
        options.sync(false).append(&path, &map_of([(name, tensor)])).unwrap();
        size(&path) - before < 50_000
    };
    assert!(is_compressed(WriteOptions::new(), "packed", zeros()));
    assert!(!is_compressed(WriteOptions::new(), "plain", zeros()));
    assert!(is_compressed(options(deflate), "plain", zeros()));
    assert!(!is_compressed(options(deflate), "packed", zeros().with_compression(Compression::None)));
    assert!(!is_compressed(options(Compression::None), "bare", zeros()));
    assert!(is_compressed(WriteOptions::new(), "new", zeros()));
    assert_eq!(bytes_of(&tensorcask::open(&path).unwrap().tensor("plain").unwrap()).unwrap(), [0; 150_000]);
}

#[test]
fn ties_last_only_while_the_tensors_grow_together() {
    let folder = tempfile::tempdir().unwrap();
    let (path, two, one) = (folder.path().join("a.cask"), counting(&[2]), counting(&[1]));
    append(&path, map_of([("a", &two), ("b", &two), ("c", &two)]));
    append(&path, map_of([("a", &one), ("b", &one)]));
    let archive = tensorcask::open(&path).unwrap();
    assert_eq!(archive.get("a"), archive.get("b"));
    assert_eq!((floats(&archive, "b"), floats(&archive, "c")), (vec![0.0, 1.0, 0.0], vec![0.0, 1.0]));
    append(&path, map_of([("a", &one), ("b", &two)]));
    let archive = tensorcask::open(&path).unwrap();
    assert_eq!(floats(&archive, "a"), [0.0, 1.0, 0.0, 0.0]);
    assert_eq!(floats(&archive, "b"), [0.0, 1.0, 0.0, 0.0, 1.0]);
}

#[test]
fn many_small_appends_take_linear_room() {
    let folder = tempfile::tempdir().unwrap();
    let (rows, names) = (folder.path().join("rows.cask"), folder.path().join("names.cask"));
    for number in 0..300 {
        append(&rows, Tensor::from_vec(vec![number as f32], &[1]).unwrap());
        append(&names, Map::from_iter([(number, number)]));
    }
    assert_eq!(floats(&tensorcask::open(&rows).unwrap(), "rows"), counting(&[300]).to_vec::<f32>().unwrap());
    assert_eq!(tensorcask::open(&names).unwrap().entries().unwrap().len(), 300);
    assert!(size(&rows) < 300 * (4 + 9 * 14) && size(&names) < 300 * 9 * 6, "{} {}", size(&rows), size(&names));
}

#[test]
fn a_cancelled_append_leaves_the_same_bytes() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.cask");
    append(&path, counting(&[2]));
    let before = fs::read(&path).unwrap();
    let cancelling = WriteOptions::new().progress(|_| ControlFlow::Break(()));
    assert_eq!(cancelling.append(&path, &Value::from(counting(&[9]))).unwrap_err().kind(), ErrorKind::Cancelled);
    assert_eq!(fs::read(&path).unwrap(), before);
}

#[cfg(unix)]
#[test]
fn writers_take_turns_and_readers_see_whole_states() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.cask");
    let batch = || map_of([("a", counting(&[2])), ("b", counting(&[2]))]);
    append(&path, batch());
    thread::scope(|scope| {
        let writers = [(); 3].map(|()| scope.spawn(|| (0..20).for_each(|_| append(&path, batch()))));
        while !writers.iter().all(|writer| writer.is_finished()) {
            let archive = tensorcask::open(&path).unwrap();
            assert_eq!(floats(&archive, "a"), floats(&archive, "b"));
        }
    });
    assert_eq!(floats(&tensorcask::open(&path).unwrap(), "a"), [0.0, 1.0].repeat(61));
}
