//! Times saves and loads. The two take turns, a first round is not timed, and the median of the rest counts.

use std::{fs, path::Path, time::Instant};

use hpt::{Load, Save};
use serde::{Deserialize, Serialize};
use tensorcask::{DType, Tensor, WriteOptions};

use crate::{Outcome, from_hpt, to_hpt};

const ROUNDS: usize = 5;

#[derive(Serialize, Deserialize)]
struct Ours {
    tensors: Vec<Tensor>,
}

#[derive(Save, Load)]
struct Plain {
    tensors: Vec<hpt::Tensor<f32>>,
}

/// At hpt's default level, which is 9.
#[derive(Save)]
struct Gzip {
    #[compress(algo = "gzip")]
    tensors: Vec<hpt::Tensor<f32>>,
}

#[derive(Save)]
struct Gzip6 {
    #[compress(algo = "gzip", level = "6")]
    tensors: Vec<hpt::Tensor<f32>>,
}

fn random_weights() -> Outcome<Vec<Tensor>> {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut weight = || ((0..4).map(|_| rng.f32()).sum::<f32>() - 2.0) * 0.03;
    let shapes: [&[usize]; 4] = [&[768, 3072], &[3072], &[768, 768], &[768]];
    let tensor = |shape: &&[usize]| Tensor::from_vec((0..shape.iter().product()).map(|_| weight()).collect(), shape);
    Ok(shapes.repeat(8).iter().map(tensor).collect::<Result<_, _>>()?)
}

/// hpt cannot save rank 0 or an empty row.
fn weights_of(path: &str) -> Outcome<Vec<Tensor>> {
    let tensors = tensorcask::open(path)?.tensors()?.into_iter().map(|(_, tensor)| tensor);
    let usable = tensors.filter(|tensor| tensor.rank() > 0 && !tensor.is_empty());
    Ok(usable.map(|tensor| tensor.cast(DType::Float32)?.load()).collect::<Result<_, _>>()?)
}

/// What `work` gives is dropped after the clock has stopped.
fn milliseconds<T>(work: impl FnOnce() -> Outcome<T>) -> Outcome<f64> {
    let start = Instant::now();
    let _result = work()?;
    Ok(start.elapsed().as_secs_f64() * 1000.0)
}

fn race(what: &str, theirs: impl Fn() -> Outcome<f64>, ours: impl Fn() -> Outcome<f64>) -> Outcome {
    let rounds: Vec<[f64; 2]> = (0..=ROUNDS).map(|_| Ok([theirs()?, ours()?])).collect::<Outcome<_>>()?;
    let [theirs, ours] = [0, 1].map(|side| {
        let mut times: Vec<f64> = rounds[1..].iter().map(|round| round[side]).collect();
        times.sort_by(f64::total_cmp);
        times[ROUNDS / 2]
    });
    println!("{what:<44}{theirs:>9.1}{ours:>12.1}{:>8.2}", theirs / ours);
    Ok(())
}

pub fn run(folder: &Path, model: Option<&String>) -> Outcome {
    let ours = Ours { tensors: model.map_or_else(random_weights, |path| weights_of(path))? };
    let tensors: Vec<_> = ours.tensors.iter().map(to_hpt).collect::<Outcome<_>>()?;
    let (their_file, our_file) = (&folder.join("theirs.hpt"), &folder.join("ours.hpt"));
    let savers: [(&str, &dyn Fn() -> std::io::Result<()>); 3] = [
        ("none", &|| Plain { tensors: tensors.clone() }.save(their_file)),
        ("gzip", &|| Gzip { tensors: tensors.clone() }.save(their_file)),
        ("gzip:6", &|| Gzip6 { tensors: tensors.clone() }.save(their_file)),
    ];
    println!("{:<44}{:>9}{:>12}{:>8}", "ms", "hpt", "tensorcask", "ratio");
    for (codec, their_save) in savers {
        let options = WriteOptions::new().compression(codec.parse()?);
        // Every save goes to a new file, which neither side syncs.
        let anew = |path: &Path, save: &dyn Fn() -> Outcome| {
            let _ = fs::remove_file(path);
            milliseconds(save)
        };
        let our_save = || Ok(options.save(our_file, &ours)?);
        race(&format!("save, {codec}"), || anew(their_file, &|| Ok(their_save()?)), || anew(our_file, &our_save))?;
        for (writer, path) in [("hpt", their_file), ("tensorcask", our_file)] {
            let theirs: Vec<_> = Plain::load(path)?.tensors.iter().map(from_hpt).collect::<Outcome<_>>()?;
            assert!(theirs == ours.tensors && tensorcask::load::<Ours>(path)?.tensors == ours.tensors);
            race(
                &format!("load, {codec}, {writer}'s file of {:.1} MB", fs::metadata(path)?.len() as f64 / 1e6),
                || milliseconds(|| Ok(Plain::load(path)?)),
                || milliseconds(|| Ok(tensorcask::load::<Ours>(path)?)),
            )?;
        }
    }
    Ok(())
}
