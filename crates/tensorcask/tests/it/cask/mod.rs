//! The .cask container.

mod append;
mod damage;
mod fixtures;
mod round_trip;

use fastrand::Rng;
use tensorcask::{
    Archive, Compression, DType, Field, Format, LazyTensor, Map, OpenOptions, Record, Result, Value, WriteOptions,
};

use crate::support::{counting, dtype, map_of, random_tensor};

/// Those that this build has.
fn codecs() -> Vec<Compression> {
    let all = [
        ("none", true),
        ("deflate", true),
        ("auto", cfg!(feature = "zstd")),
        ("zstd:5", cfg!(feature = "zstd")),
        ("lz4", cfg!(feature = "lz4")),
        ("max", cfg!(feature = "pco")),
    ];
    all.iter().filter(|codec| codec.1).map(|codec| codec.0.parse().unwrap()).collect()
}

fn options(compression: Compression) -> WriteOptions {
    WriteOptions::new().format(Format::Cask).compression(compression).sync(false)
}

fn open(bytes: &[u8]) -> Result<Archive> {
    OpenOptions::new().open_bytes(bytes.to_vec())
}

/// All that a value holds, as text: equal only if order, types and every bit are.
fn spell(value: &Value) -> Result<String> {
    Ok(match value {
        Value::List(items) => format!("{:?}", items.iter().map(spell).collect::<Result<Vec<_>>>()?),
        Value::Map(map) => {
            map.iter().map(|(key, value)| Ok(format!("{key:?}: ({})", spell(value)?))).collect::<Result<_>>()?
        }
        Value::Tensor(tensor) => {
            let bytes = twox_hash::XxHash3_64::oneshot(&bytes_of(tensor)?);
            format!("{:?} {:?} {:?} {bytes:x}", tensor.dtype(), tensor.shape(), tensor.dim_names())
        }
        Value::Number(number) if number.is_float() => format!("float {:x}", number.as_f64().to_bits()),
        Value::Unreadable(error) => return Err(error.clone()),
        other => format!("{other:?}"),
    })
}

fn bytes_of(tensor: &LazyTensor) -> Result<Vec<u8>> {
    let mut bytes = vec![0; tensor.byte_len() as usize];
    tensor.read_into(&mut bytes).map(|()| bytes)
}

/// The root and the metadata of a file, spelled.
fn contents(bytes: &[u8]) -> Result<String> {
    let archive = open(bytes)?;
    spell(&vec![archive.root().clone(), archive.metadata().clone().into()].into())
}

fn record() -> DType {
    let inner = Record::new(vec![Field::new("when", dtype("<M8[15m]"), 0)], 8).unwrap();
    let fields = vec![
        Field::new("id", DType::Int16, 0).with_title("the number"),
        Field::new("xy", DType::Float32, 4).with_shape(&[2, 1]).with_title(""),
        Field::new("inner", DType::Record(inner), 12),
    ];
    DType::Record(Record::new(fields, 23).unwrap())
}

/// Every kind of value.
fn checkpoint() -> Value {
    let tied = counting(&[5, 3]).with_dim_names(["", "größe"]).unwrap();
    let numbers = [u128::MAX.into(), i128::MIN.into(), (-1).into(), 0.into(), (-0.0).into(), 1.0.into()];
    let keys = [i64::MIN, -1, 0, i64::MAX].map(|key| (key, key));
    map_of([
        ("tied", Value::from(vec![Value::from(&tied), Value::from(&tied)])),
        ("records", random_tensor(&mut Rng::with_seed(1), record(), &[2]).into()),
        ("empty", vec![counting(&[0, 3]).into(), Value::List(vec![]), Map::new().into(), "".into()].into()),
        ("numbers", Value::List(numbers.to_vec())),
        ("nan", f64::from_bits(0xfff0_0000_0000_1234).into()),
        ("keys", Map::from_iter(keys).into()),
        ("a/b\0", vec![Value::Null, true.into(), false.into(), Value::Bytes(vec![0, 255])].into()),
    ])
}
