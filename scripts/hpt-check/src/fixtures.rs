//! Files that hpt writes, for tensorcask's tests.

use std::path::Path;

use hpt::{
    Load, Save, Tensor,
    save_load::{CompressionAlgo, TensorSaver},
};

use crate::{Outcome, counting, to_hpt};

#[derive(Save, Load)]
pub struct Layer {
    pub weight: Tensor<f32>,
    pub bias: Option<Tensor<f32>>,
}

#[derive(Save, Load)]
pub struct Model {
    pub name: String,
    pub rate: f32,
    #[compress(algo = "gzip", level = "6")]
    pub layers: Vec<Layer>,
    pub ids: Tensor<i64>,
}

pub fn run(folder: &Path) -> Outcome {
    std::fs::create_dir_all(folder)?;
    let floats = |shape: &[usize]| to_hpt::<f32>(&counting(shape)?);
    let layers = vec![
        Layer { weight: floats(&[3, 4])?, bias: Some(floats(&[3])?) },
        Layer { weight: floats(&[2, 4])?, bias: None },
    ];
    let ids = to_hpt(&tensorcask::Tensor::from_vec(vec![-1i64, 0, 1], &[3])?)?;
    Model { name: "tiny \"net\"".into(), rate: 0.1, layers, ids }.save(folder.join("struct.hpt"))?;

    let mut saver = TensorSaver::new(folder.join("saver.ftz"));
    for algorithm in
        [CompressionAlgo::NoCompression, CompressionAlgo::Gzip, CompressionAlgo::Zlib, CompressionAlgo::Deflate]
    {
        saver = saver.push(&format!("{algorithm:?}"), floats(&[4, 5])?, algorithm, 6);
    }
    let rows = tensorcask::Tensor::from_vec((0..524_000).map(|n| (n / 1000) as f32).collect(), &[524, 1000])?;
    Ok(saver.push("rows", to_hpt::<f32>(&rows)?, CompressionAlgo::Gzip, 9).save()?)
}
