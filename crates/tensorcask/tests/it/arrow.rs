//! Arrow tables and tensor messages. tests/python/test_arrow.py checks them against pyarrow.

use tensorcask::{Archive, Compression, Format, OpenOptions, Result, Value, WriteOptions};

use crate::support::*;

fn bytes_of(format: Format, compression: Compression, value: &Value) -> Result<Vec<u8>> {
    WriteOptions::new().format(format).compression(compression).to_bytes(value)
}

fn open(bytes: Vec<u8>) -> Result<Archive> {
    OpenOptions::new().open_bytes(bytes)
}

#[cfg(not(feature = "arrow"))]
#[test]
fn a_build_without_the_feature_names_it() {
    let written = bytes_of(Format::Arrow, Compression::None, &counting(&[2]).into());
    let messages = include_bytes!("../fixtures/sparse.tensor").to_vec();
    for error in [written.unwrap_err(), open(b"ARROW1\0\0".to_vec()).unwrap_err(), open(messages).unwrap_err()] {
        assert!(error.reason().contains("feature `arrow`"), "{error}");
    }
}

#[cfg(feature = "arrow")]
mod with_the_feature {
    use fastrand::Rng;
    use tensorcask::{DType, ErrorKind, SparseLayout::*, SparseTensor, Tensor, s};

    use super::*;
    use crate::sparse::{dense, random_coo};

    const NUMBERS: [&str; 11] = ["f2", "f4", "f8", "i1", "i2", "i4", "<i8", "u1", "u2", "u4", "<u8"];
    const CODECS: [Compression; 3] = [Compression::None, Compression::Lz4, Compression::Zstd(None)];

    fn loaded(archive: &Archive) -> Vec<(String, Tensor)> {
        archive.tensors().unwrap().into_iter().map(|(name, lazy)| (name, lazy.load().unwrap())).collect()
    }

    #[test]
    fn tables_come_back_whole_and_in_slices() {
        let mut rng = Rng::with_seed(3);
        for round in 0..120 {
            let rows = rng.usize(..7);
            let mut column = |code: &str| {
                let shape = [vec![rows], random_shape(&mut rng, 4)].concat();
                let names = (0..shape.len()).map(|axis| format!("axis {axis}"));
                let mut tensor = random_tensor(&mut rng, dtype(code), &shape);
                tensor.as_bytes_mut().unwrap().iter_mut().filter(|_| code == "bool").for_each(|byte| *byte &= 1);
                tensor.with_dim_names(names).unwrap()
            };
            let columns = [("z", column(NUMBERS[round % 11])), ("a/b", column("bool")), ("t", column("<M8[ms]"))];
            let (format, compression) = ([Format::Arrow, Format::ArrowStream][round % 2], CODECS[round % 3]);
            let options = WriteOptions::new().format(format).compression(compression).metadata("by", "me");
            let (bytes, mut piped) = (options.to_bytes(&map_of(columns.clone())).unwrap(), Vec::new());
            options.write(&mut piped, &map_of(columns.clone())).unwrap();
            assert_eq!(bytes, piped);
            let archive = open(bytes).unwrap();
            assert_eq!((archive.format(), archive.metadata().get("by")), (format, Some(&"me".into())));
            for ((name, lazy), (expected_name, expected)) in archive.tensors().unwrap().iter().zip(&columns) {
                assert_eq!((&**name, lazy.dim_names()), (*expected_name, expected.dim_names()));
                assert_eq!(lazy.load().unwrap(), *expected);
                let slice = random_slice(&mut rng, lazy.shape());
                assert_eq!(lazy.slice(&slice).unwrap().load().unwrap(), expected.slice(&slice).unwrap());
            }
        }
    }

    #[test]
    fn a_plain_column_is_sliced_and_viewed_in_place() {
        let value = map_of([("a", counting(&[1000, 100])), ("b", counting(&[1000, 10, 10]))]);
        let bytes = bytes_of(Format::Arrow, Compression::None, &value).unwrap();
        let source = Counted::new(bytes.clone());
        let row = OpenOptions::new().open_source(source.clone()).unwrap().tensor("b").unwrap().slice(s![500]).unwrap();
        assert_eq!(row.load().unwrap().get::<f32>(&[0, 1]).unwrap(), 50_001.0);
        assert!(source.take_count() < 4096);
        let start = bytes.as_ptr().addr();
        assert_eq!((open(bytes).unwrap().tensor("b").unwrap().view().unwrap().as_ptr().addr() - start) % 64, 0);
    }

    #[test]
    fn long_buffers_are_compressed_in_pieces_whatever_the_threads() {
        let value = Value::from(Tensor::from_vec((0..5u64 << 17).map(|n| n >> 12).collect(), &[5, 1 << 17]).unwrap());
        for compression in &CODECS[1..] {
            let options = WriteOptions::new().format(Format::Arrow).compression(*compression);
            let bytes = options.clone().threads(3).to_bytes(&value).unwrap();
            assert!(bytes.len() < 100_000 && bytes == options.threads(1).to_bytes(&value).unwrap());
            assert!(loaded(&open(bytes).unwrap())[0].1 == value.as_tensor().unwrap().load().unwrap());
        }
    }

    fn ragged() -> Value {
        let rows = [[2, 3], [0, 1], [4, 1]].map(|shape| counting(&shape).with_dim_names(["h", "w"]).unwrap().into());
        map_of([("id", counting(&[3]).into()), ("v", Value::List(rows.into()))])
    }

    #[test]
    fn a_list_of_uneven_tensors_is_a_variable_column() {
        for compression in CODECS {
            let archive = open(bytes_of(Format::Arrow, compression, &ragged()).unwrap()).unwrap();
            assert_eq!(loaded(&archive)[3], ("v/2".into(), counting(&[4, 1])));
            assert_eq!(archive.tensor("v/1").unwrap().dim_names().unwrap(), ["h", "w"]);
        }
    }

    #[test]
    fn refuses_what_it_cannot_hold() {
        let half = counting(&[2]).cast(DType::BFloat16).unwrap();
        let uneven = map_of([("a", counting(&[2])), ("b", counting(&[3]))]);
        let sparse = SparseTensor::from_dense(&counting(&[2])).unwrap();
        for value in [half.clone().into(), uneven, counting(&[]).into(), sparse.into()] {
            assert_eq!(bytes_of(Format::Arrow, Compression::None, &value).unwrap_err().kind(), ErrorKind::Lossy);
        }
        assert_eq!(
            bytes_of(Format::ArrowTensor, Compression::None, &half.into()).unwrap_err().kind(),
            ErrorKind::Lossy
        );
    }

    #[test]
    fn messages_keep_names_order_strides_and_sparseness() {
        let mut rng = Rng::with_seed(4);
        for code in NUMBERS.repeat(10) {
            let shape = random_shape(&mut rng, 4);
            let (axes, names) =
                (random_permutation(&mut rng, shape.len()), (0..shape.len()).map(|axis| axis.to_string()));
            let tensor =
                random_tensor(&mut rng, dtype(code), &shape).with_dim_names(names).unwrap().permute(&axes).unwrap();
            let sparse_axes = if rng.bool() { shape.len() } else { rng.usize(..=shape.len()) };
            let (coo, sums) = random_coo(&mut rng, &shape, sparse_axes);
            let sparse = coo.to_layout(rng.choice([Coo, Csf, Csr, Csc]).unwrap()).unwrap_or(coo);
            let value = map_of([("a", Value::from(&tensor)), ("s", sparse.into()), ("b", counting(&[3]).into())]);
            let archive = open(bytes_of(Format::ArrowTensor, Compression::None, &value).unwrap()).unwrap();
            assert_eq!(
                loaded(&archive),
                [("a".into(), tensor.clone()), ("s".into(), sums), ("b".into(), counting(&[3]))]
            );
            let view = archive.tensor("a").unwrap().view().unwrap();
            assert_eq!(view.dim_names(), tensor.dim_names());
            assert!(view.is_column_major() || !tensor.is_column_major());
            assert!(archive.get("s").unwrap().is_sparse());
        }
    }

    /// scripts/make_arrow_fixtures.py has Arrow's C++ write one tensor in each layout, with indices of each width.
    #[test]
    fn reads_the_sparse_messages_of_libarrow() {
        let archive = open(include_bytes!("../fixtures/sparse.tensor").to_vec()).unwrap();
        let messages = archive.root().as_list().unwrap();
        assert_eq!(messages.len(), 16);
        for (message, layout) in messages.iter().zip([Coo, Csr, Csc, Csf].repeat(4)) {
            let sparse = SparseTensor::from_value(message).unwrap();
            let shape: &[usize] = if matches!(layout, Csr | Csc) { &[5, 12] } else { &[5, 3, 4] };
            let expected = (0..60).map(|n| if n % 7 == 3 { n as f32 } else { 0.0 }).collect();
            assert_eq!((sparse.layout(), dense(&sparse)), (layout, Tensor::from_vec(expected, shape).unwrap()));
        }
    }

    #[test]
    fn damage_never_panics_and_a_cut_is_noticed() {
        let mut files = CODECS.map(|compression| bytes_of(Format::Arrow, compression, &ragged()).unwrap()).to_vec();
        let fixed = map_of([("a", counting(&[2, 2, 3])), ("b", counting(&[2, 9]).cast(DType::Bool).unwrap())]);
        files.push(bytes_of(Format::ArrowStream, Compression::None, &fixed).unwrap());
        files.push(bytes_of(Format::ArrowTensor, Compression::None, &counting(&[2, 3]).into()).unwrap());
        for layout in [Coo, Csr, Csf] {
            let sparse = SparseTensor::from_dense(&counting(&[2, 3])).unwrap().to_layout(layout).unwrap();
            files.push(bytes_of(Format::ArrowTensor, Compression::None, &sparse.into()).unwrap());
        }
        let mut rng = Rng::with_seed(5);
        for file in files {
            for len in (0..file.len()).step_by(4) {
                assert!(open(file[..len].to_vec()).is_err(), "{len}");
            }
            for _ in 0..250 {
                let mut damaged = file.clone();
                let at = rng.usize(..file.len() / 8) * 8;
                match rng.choice([0, -1, i64::MAX, i64::MIN, 1 << 40, 3, 3, 3]).unwrap() {
                    3 => damaged[at + rng.usize(..8)] ^= 1 << rng.u8(..8),
                    number => damaged[at..at + 8].copy_from_slice(&number.to_le_bytes()),
                }
                let Ok(archive) = open(damaged) else { continue };
                if archive.verify().is_ok() {
                    let small = archive.tensors().into_iter().flatten().filter(|(_, lazy)| lazy.byte_len() < 1 << 20);
                    small.for_each(|(_, lazy)| drop(lazy.load().unwrap()));
                }
            }
        }
    }

    #[cfg(feature = "arrow-60")]
    #[test]
    fn arrays_share_memory_and_honour_their_offsets() {
        use tensorcask::arrow_60::*;
        let bools = Tensor::from_vec((0..30).map(|n| n % 4 == 0).collect(), &[10, 3]).unwrap();
        for tensor in [counting(&[10]), counting(&[10, 2, 3]), counting(&[10, 0]), bools] {
            let (field, array) = to_array("x", &tensor).unwrap();
            let (rows, expected) = (from_array(&field, &array.slice(3, 5)).unwrap(), tensor.slice(s![3..8]).unwrap());
            assert_eq!(rows, expected);
            assert!(rows.as_ptr() == expected.as_ptr() || rows.is_empty() || *rows.dtype() == DType::Bool);
        }
        let batch = to_batch(&ragged()).unwrap();
        let back = from_batches(&batch.schema(), &[batch.slice(2, 1), batch.clone()]).unwrap();
        let get = |name| back.get(name).unwrap().as_tensor().unwrap().load().unwrap();
        assert_eq!((get("v/0"), get("v/1")), (counting(&[4, 1]), counting(&[2, 3])));
        assert_eq!(get("id").to_vec::<f32>().unwrap(), [2.0, 0.0, 1.0, 2.0]);
    }
}
