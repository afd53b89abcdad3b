//! The files of version 1 stay readable. `scripts/make_cask_fixtures.py` says what they hold.

use super::*;

fn fixture(name: &str) -> Archive {
    tensorcask::open(format!("{}/tests/fixtures/cask-v1/{name}.cask", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

#[test]
fn every_codec_of_version_1_is_read() {
    let plain = fixture("none");
    for codec in codecs() {
        let archive = fixture(codec.to_string().split(':').next().unwrap());
        for name in ["weights", "field", "sorted", "mask", "noise"] {
            assert_eq!(spell(archive.get(name).unwrap()).unwrap(), spell(plain.get(name).unwrap()).unwrap(), "{codec}");
        }
        let steps = archive.tensor("steps").unwrap().load().unwrap().to_vec::<i32>().unwrap();
        assert!(steps.into_iter().eq((0..if codec == Compression::None { 17_000 } else { 300_000 }).map(|n| n / 5000)));
    }
}

#[test]
fn every_value_of_version_1_is_read() {
    let values = fixture("values");
    values.verify().unwrap();
    assert_eq!(values.get("scalars/5"), Some(&u128::MAX.into()));
    assert_eq!(values.get("tied/0"), values.get("tied/1"));
    for (name, tensor) in values.get("dtypes").unwrap().as_map().unwrap().iter() {
        assert_eq!(tensor.as_tensor().unwrap().dtype(), &dtype(&name.to_string()));
    }
    assert_eq!(fixture("named").tensor("packed").unwrap().dim_names().unwrap(), ["row", ""]);
    if cfg!(all(feature = "zstd", feature = "lz4")) {
        let rows = fixture("appended").tensor("rows").unwrap().load().unwrap();
        assert_eq!(rows.to_vec::<i64>().unwrap(), Vec::from_iter(0..40));
    }
}

#[test]
fn segments_that_have_grown_are_read() {
    for (_, tensor) in fixture("steps").tensors().unwrap() {
        assert_eq!(tensor.load().unwrap().to_vec::<i16>().unwrap(), Vec::from_iter(0..40 * 42));
    }
}
