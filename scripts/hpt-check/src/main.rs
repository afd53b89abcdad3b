//! Holds tensorcask against the hpt crate. Run it from this folder with `cargo run --release -- COMMAND`:
//!
//! - `check`: hpt loads what tensorcask writes.
//! - `time [FILE]`: times both on the tensors of FILE, as float32, or on 100 MB of random weights.
//! - `fixtures`: has hpt write the files that tensorcask's tests read.

mod check;
mod fixtures;
mod time;

use hpt::{
    common::{CommonBounds, TensorInfo, cpu::TensorLike},
    ops::TensorCreator,
};
use tensorcask::Element;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

fn to_hpt<T: Element + CommonBounds>(ours: &tensorcask::Tensor) -> Outcome<hpt::Tensor<T>> {
    let shape: Vec<i64> = ours.shape().iter().map(|&len| len as i64).collect();
    let mut theirs = hpt::Tensor::<T>::empty(shape)?;
    theirs.as_raw_mut().copy_from_slice(ours.as_slice()?);
    Ok(theirs)
}

fn from_hpt<T: Element + CommonBounds>(theirs: &hpt::Tensor<T>) -> Outcome<tensorcask::Tensor> {
    let shape: Vec<usize> = theirs.shape().iter().map(|&len| len as usize).collect();
    Ok(tensorcask::Tensor::from_vec(theirs.as_raw().to_vec(), &shape)?)
}

/// float32 values 0, 1, 2, …
fn counting(shape: &[usize]) -> Outcome<tensorcask::Tensor> {
    Ok(tensorcask::Tensor::from_vec((0..shape.iter().product::<usize>()).map(|n| n as f32).collect(), shape)?)
}

fn main() -> Outcome {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let folder = tempfile::tempdir()?;
    match arguments.first().map(String::as_str) {
        Some("check") => check::run(folder.path()),
        Some("time") => time::run(folder.path(), arguments.get(1)),
        Some("fixtures") => fixtures::run("../../crates/tensorcask/tests/fixtures/hpt".as_ref()),
        _ => Err("the commands are check, time [FILE] and fixtures".into()),
    }
}
