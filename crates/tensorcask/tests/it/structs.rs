//! Users' own types, saved and loaded through serde.

use tensorcask::{Compression, DType, Format, LazyTensor, Map, OpenOptions, Tensor, Value, WriteOptions, s};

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
