//! Saves a struct and loads it again, leaving its largest tensor on disk.
//!
//! `cargo run --example checkpoint -- run.cask` (or run.hpt, or run.safetensors)

use serde::{Deserialize, Serialize};
use tensorcask::{DType, LazyTensor, Tensor, s, with};

#[derive(Serialize, Deserialize)]
struct Layer {
    weight: Tensor,
    bias: Option<Tensor>,
}

#[derive(Debug, Serialize, Deserialize)]
enum Schedule {
    Constant,
    Cosine { warmup: u32 },
}

#[derive(Serialize, Deserialize)]
struct Checkpoint {
    step: u64,
    schedule: Schedule,
    embedding: LazyTensor,
    #[serde(with = "with::Auto")]
    layers: Vec<Layer>,
    #[serde(with = "with::AsTensor")]
    losses: Vec<f32>,
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args_os().nth(1).ok_or("give the path of the file to write")?;
    let checkpoint = Checkpoint {
        step: 1200,
        schedule: Schedule::Cosine { warmup: 100 },
        embedding: Tensor::from_vec((0..40_000).map(|n| n as f32).collect(), &[10_000, 4])?.into(),
        layers: vec![Layer { weight: Tensor::zeros(DType::BFloat16, &[256, 256])?, bias: None }],
        losses: vec![2.5, 1.75, 1.5],
    };
    tensorcask::save(&path, &checkpoint)?;

    let Checkpoint { step, schedule, embedding, layers, losses } = tensorcask::load(&path)?;
    println!("step {step}, {schedule:?}, losses {losses:?}, first weight {}", layers[0].weight.shape_text());
    // Only now is this row read.
    println!("embedding[7] = {}", embedding.slice(s![7])?.load()?);
    Ok(())
}
