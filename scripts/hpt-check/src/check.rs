//! Both of hpt's readers load what tensorcask writes. Current hpt ignores the byte order, so big is left out.

use std::{collections::BTreeMap, path::Path};

use hpt::{
    Load, Save,
    common::TensorInfo,
    common::cpu::TensorLike,
    save_load::TensorLoader,
    types::{Complex32, Complex64, bf16, f16},
};
use serde::Serialize;
use tensorcask::{ByteOrder, DType, Tensor, WriteOptions, s};

use crate::{Outcome, counting, fixtures, from_hpt};

#[derive(Serialize)]
struct Layer {
    weight: Tensor,
    bias: Option<Tensor>,
}

#[derive(Serialize)]
struct Model {
    name: String,
    rate: f32,
    layers: Vec<Layer>,
    #[serde(with = "tensorcask::with::AsTensor")]
    ids: Vec<i64>,
}

const SHAPES: [&[usize]; 7] = [&[3, 4], &[700, 1000], &[5, 60, 301], &[600_001], &[3, 300_001], &[0, 3], &[]];

fn structs(options: &WriteOptions, path: &Path) -> Outcome {
    let layer = |shape: &&[usize]| {
        let weight = counting(shape)?;
        Ok(Layer { bias: (shape.len() == 2).then(|| weight.clone()), weight })
    };
    let layers = SHAPES.iter().map(layer).collect::<Outcome<_>>()?;
    let ours = Model { name: "a \"b\" (é)".into(), rate: 0.1, layers, ids: vec![-1, i64::MAX] };
    options.save(path, &ours)?;
    let theirs = fixtures::Model::load(path)?;
    assert_eq!((&theirs.name, theirs.rate, theirs.ids.as_raw()), (&ours.name, ours.rate, &ours.ids[..]));
    assert_eq!(theirs.layers.len(), ours.layers.len());
    for (theirs, ours) in theirs.layers.iter().zip(&ours.layers) {
        assert!(from_hpt(&theirs.weight)? == ours.weight);
        assert!(theirs.bias.as_ref().map(from_hpt).transpose()? == ours.bias);
    }
    Ok(())
}

/// `TensorLoader` panics on empty tensors and on rank 0, whoever wrote them.
fn named(options: &WriteOptions, path: &Path) -> Outcome {
    let tensor = |(at, shape): (usize, &&[usize])| Ok((format!("t.{at}"), counting(shape)?));
    let ours: BTreeMap<_, _> = SHAPES[..5].iter().enumerate().map(tensor).collect::<Outcome<_>>()?;
    options.save(path, &ours)?;
    let theirs = TensorLoader::new(path).load_all::<hpt::Tensor<f32>>()?;
    for (name, tensor) in &ours {
        assert!(from_hpt(&theirs[name])? == *tensor);
    }
    let part = TensorLoader::new(path).push("t.1", &[(60, 600, 7), (5, 900, 2)]).load::<hpt::Tensor<f32>>()?;
    assert!(from_hpt(&part["t.1"])? == ours["t.1"].slice(s![60..600;7, 5..900;2])?);
    Ok(())
}

fn dtypes(options: &WriteOptions, path: &Path) -> Outcome {
    macro_rules! check {
        ($($rust:ty => $dtype:ident),*) => {$({
            #[derive(Save, Load)]
            struct One {
                x: hpt::Tensor<$rust>,
            }
            let ours = counting(&[2, 3])?.cast(DType::$dtype)?;
            options.save(path, &BTreeMap::from([("x", &ours)]))?;
            let theirs = One::load(path)?.x;
            assert_eq!(theirs.shape().to_vec(), [2, 3]);
            assert_eq!(bytemuck::cast_slice::<$rust, u8>(theirs.as_raw()), ours.as_bytes()?);
        })*};
    }
    check!(i8 => Int8, i16 => Int16, i32 => Int32, i64 => Int64, u8 => UInt8, u16 => UInt16, u32 => UInt32, u64 => UInt64);
    check!(f16 => Float16, bf16 => BFloat16, f32 => Float32, f64 => Float64, Complex32 => Complex64, Complex64 => Complex128);
    Ok(())
}

pub fn run(folder: &Path) -> Outcome {
    for codec in ["none", "gzip", "gzip:9", "zlib", "zlib:1", "deflate", "deflate:0"] {
        for order in [ByteOrder::Little, ByteOrder::Native] {
            let options = WriteOptions::new().compression(codec.parse()?).byte_order(order).sync(false);
            structs(&options, &folder.join("a.hpt"))?;
            dtypes(&options, &folder.join("a.hpt"))?;
            named(&options, &folder.join("a.hpt"))?;
            named(&options, &folder.join("a.ftz"))?;
        }
    }
    println!("hpt loaded every file");
    Ok(())
}
