//! WebDataset's .ten files.

use fastrand::Rng;
use tensorcask::{Archive, DType, ErrorKind, Format, OpenOptions, Result, Value, WriteOptions};

use crate::support::*;

fn bytes_of(value: &Value) -> Result<Vec<u8>> {
    WriteOptions::new().format(Format::Ten).to_bytes(value)
}

fn open(bytes: Vec<u8>) -> Result<Archive> {
    OpenOptions::new().open_bytes(bytes)
}

fn names(bytes: Vec<u8>) -> Vec<String> {
    open(bytes).unwrap().tensors().unwrap().into_iter().map(|(name, _)| name).collect()
}

#[test]
fn every_dtype_and_rank_comes_back_without_a_copy() {
    let mut rng = Rng::with_seed(1);
    for code in ["f2", "f4", "f8", "i1", "i2", "i4", "<i8", "u1", "u2", "u4", "<u8"].repeat(5) {
        let shapes = [random_shape(&mut rng, 6), vec![], vec![1; 9]];
        let tensors = shapes.map(|shape| random_tensor(&mut rng, dtype(code), &shape));
        let bytes = bytes_of(&map_of(["a", "abcdefgh", "a b"].into_iter().zip(&tensors))).unwrap();
        let range = bytes.as_ptr_range();
        for ((_, lazy), tensor) in open(bytes).unwrap().tensors().unwrap().iter().zip(&tensors) {
            let view = lazy.view().unwrap();
            assert_eq!(view, *tensor);
            assert!(view.is_empty() || range.contains(&view.as_ptr()));
        }
    }
}

#[test]
fn arrays_go_by_label_or_else_by_position() {
    let labelled = bytes_of(&map_of([("x", counting(&[2]))])).unwrap();
    let bare = bytes_of(&counting(&[3]).into()).unwrap();
    assert!(open(bare.clone()).unwrap().root().as_tensor().is_some());
    assert_eq!(names([&bare[..], &labelled].concat()), ["0", "x"]);
    assert_eq!(names(labelled.repeat(2)), ["0", "1"]);
    assert_eq!(open(labelled.repeat(2)).unwrap().warnings().len(), 1);
    assert_eq!(bytes_of(open(bare.repeat(2)).unwrap().root()).unwrap(), bare.repeat(2));
}

#[test]
fn refuses_what_it_cannot_hold() {
    let half = counting(&[2]).cast(DType::BFloat16).unwrap();
    for value in [map_of([("too_long_", counting(&[1]))]), counting(&[1; 10]).into(), half.into()] {
        assert_eq!(bytes_of(&value).unwrap_err().kind(), ErrorKind::Lossy);
    }
}

#[test]
fn damage_is_an_error() {
    let bytes = bytes_of(&counting(&[4, 4]).into()).unwrap();
    for len in 0..bytes.len() {
        assert_eq!(open(bytes[..len].to_vec()).unwrap_err().kind(), ErrorKind::Truncated, "{len}");
    }
    for at in (0..24).chain(32..56).chain(80..96) {
        let mut damaged = bytes.clone();
        damaged[at] ^= 0x80;
        assert!(open(damaged).and_then(|archive| archive.verify()).is_err(), "{at}");
    }
}
