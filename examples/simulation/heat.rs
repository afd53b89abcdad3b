//! Heat spreads through a plate, and every step is kept. Kill it at any moment and run it again: it goes on.
//!
//! `cargo run --release --features ndarray-0_17 --example heat -- heat.cask`

use std::path::Path;

use ndarray::{Array1, Array2};
use tensorcask::{MapView, Result, TensorView, WriteOptions, s};

const STEPS: usize = 1000;
const SIDE: usize = 32;
const RATE: f64 = 0.2;
/// A real simulation keeps all that it needs for a restart only now and then.
const RESTART_EVERY: usize = 100;

/// One step of explicit diffusion, with the edges held cold.
fn advance(u: &Array2<f32>) -> Array2<f32> {
    let mut after = u.clone();
    for y in 1..SIDE - 1 {
        for x in 1..SIDE - 1 {
            let around = u[[y - 1, x]] + u[[y + 1, x]] + u[[y, x - 1]] + u[[y, x + 1]];
            after[[y, x]] += RATE as f32 * (around - 4.0 * u[[y, x]]);
        }
    }
    after
}

/// A hot square in the middle of the plate as step 0. The coordinates are no series, as each has the name of its axis.
fn create(path: &Path) -> Result<()> {
    let mut u = Array2::<f32>::zeros((SIDE, SIDE));
    u.slice_mut(ndarray::s![12..20, 12..20]).fill(100.0);
    let x = Array1::<f64>::linspace(0.0, 1.0, SIDE);
    let first = MapView::new()
        .tensor("u", TensorView::from(&u).with_dim_names(["y", "x"])?)
        .value("time", 0.0)
        .tensor("y", TensorView::from(&x).with_dim_names(["y"])?)
        .tensor("x", TensorView::from(&x).with_dim_names(["x"])?);
    WriteOptions::new().stack(true).attribute("u", "units", "K").append(path, &first)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args_os().nth(1).ok_or("give the path of the file to write")?;
    let path = Path::new(&path);
    if !path.exists() {
        create(path)?;
    }
    let last = tensorcask::open(path)?.tensor("time")?.len() - 1;
    let start = last - last % RESTART_EVERY;
    tensorcask::truncate(path, start + 1)?;
    let mut u: Array2<f32> = tensorcask::open(path)?.tensor("u")?.slice(s![start])?.load()?.try_into()?;
    println!("going on from step {start}");

    // Without a sync the file survives any kill, but not a loss of power.
    let series = WriteOptions::new().stack(true).sync(false);
    for step in start + 1..STEPS {
        u = advance(&u);
        series.append(path, &MapView::new().tensor("u", &u).value("time", step as f64 * RATE))?;
        if step % 50 == 0 {
            println!("step {step}: at most {:.2} K", u.iter().copied().fold(0.0, f32::max));
        }
    }
    Ok(())
}
