//! What someone writes who knows Rust and ndarray, and has only skimmed our docs.
#![cfg(feature = "ndarray-0_17")]

use std::collections::{BTreeMap, HashMap};

use ndarray::{ArcArray2, Array1, Array2, Array3, ArrayView2};
use serde::{Deserialize, Serialize};
use tensorcask::{DType, Map, MapView, Tensor, TensorView, Value, WriteOptions, s, with};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct State {
    step: usize,
    time: f64,
    #[serde(with = "with::AsTensor")]
    positions: Vec<[f64; 3]>,
    #[serde(with = "with::AsTensor")]
    cell: [[f64; 3]; 3],
    #[serde(with = "with::AsTensor")]
    species: Box<[usize]>,
    #[serde(with = "with::AsTensor")]
    density: ArcArray2<f32>,
    #[serde(with = "with::AsTensor")]
    levels: Vec<Array2<f32>>,
    #[serde(with = "with::AsTensor")]
    probes: HashMap<String, Vec<f64>>,
}

fn state() -> State {
    let density = Array2::from_shape_fn((4, 5), |(y, x)| (10 * y + x) as f32);
    State {
        step: 7,
        time: 0.5,
        positions: vec![[0.0, 0.1, 0.2], [1.0, 1.1, 1.2]],
        cell: [[4.0, 0.0, 0.0], [0.0, 4.0, 0.0], [0.0, 0.0, 4.0]],
        species: Box::new([1, 8]),
        levels: vec![density.clone(), Array2::ones((2, 2))],
        density: density.into_shared(),
        probes: HashMap::from([("inlet".into(), vec![1.5, 2.5]), ("outlet".into(), vec![])]),
    }
}

#[test]
fn a_restart_file_is_a_struct_that_json_takes_too() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    for name in ["state.cask", "state.safetensors", "state.zarr", "state.h5", "state.nc", "state.pt"] {
        let path = folder.path().join(name);
        tensorcask::save(&path, &state())?;
        assert_eq!(tensorcask::load::<State>(&path)?, state(), "{name}");
        assert_eq!(tensorcask::open(&path)?.tensor("positions")?.shape(), [2, 3], "{name}");
    }
    assert_eq!(serde_json::from_str::<State>(&serde_json::to_string(&state())?)?, state());
    Ok(())
}

#[test]
fn arrays_go_in_and_come_out() -> tensorcask::Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("all.cask");
    let State { positions, cell, species, density, levels, probes, .. } = state();
    let mut all = Map::new();
    all.insert("positions", positions.clone());
    all.insert("cell", cell);
    all.insert("species", species.clone());
    all.insert("density", density.clone());
    all.insert("levels", levels.clone());
    all.insert("probes", probes);
    all.insert("x", Array1::linspace(0.0, 1.0, 5));
    all.insert("squares", (0..4usize).map(|n| n * n).collect::<Tensor>());
    all.insert("by_name", BTreeMap::from([("ones", Array1::<f32>::ones(2))]));
    all.insert("rank", 3u8);
    WriteOptions::new().attribute("density", "valid_range", [0.0, 50.0]).save(&path, &all)?;

    let file = tensorcask::open(&path)?;
    assert_eq!(file.get("rank").and_then(Value::as_int), Some(3usize));
    assert!(file.tensor("x")?.dtype().is_float() && file.tensor("species")?.dtype().is_integer());
    assert_eq!(file.tensor("positions")?.load()?.into_vec::<[f64; 3]>()?, positions);
    let stored_cell: [[f64; 3]; 3] = file.tensor("cell")?.load()?.try_into()?;
    let stored_species: Box<[usize]> = file.tensor("species")?.load()?.try_into()?;
    let squares: Vec<usize> = file.tensor("squares")?.load()?.try_into()?;
    assert_eq!((stored_cell, stored_species, squares), (cell, species, vec![0, 1, 4, 9]));
    assert_eq!(Array2::<f32>::try_from(file.tensor("levels/1")?.load()?)?, levels[1]);
    assert_eq!(file.tensor("density")?.load()?.into_ndarray::<f32>()?, density.into_dyn());
    assert_eq!(file.tensor("probes/inlet")?.cast(DType::Float32)?.load()?.into_vec::<f32>()?, [1.5, 2.5]);
    Ok(())
}

#[test]
fn frames_are_written_from_views_and_read_into_views() -> tensorcask::Result<()> {
    let folder = tempfile::tempdir()?;
    let (npy, run) = (folder.path().join("inner.npy"), folder.path().join("run.zarr"));
    let field = Array2::from_shape_fn((6, 7), |(y, x)| (10 * y + x) as f32);
    let inner: ArrayView2<f32> = field.slice(ndarray::s![1..5, 1..6]);
    assert!(tensorcask::save(&npy, &vec![1.0, 2.0]).unwrap_err().to_string().contains("wrap it in a TensorView"));
    tensorcask::save(&npy, &inner)?;
    assert_eq!(tensorcask::load::<Array2<f32>>(&npy)?, inner);

    for step in 0..3 {
        let frame = TensorView::from(inner).with_dim_names(["y", "x"])?;
        WriteOptions::new().stack(true).append(&run, &MapView::new().tensor("u", frame).value("step", step))?;
    }
    let file = tensorcask::open(&run)?;
    let (mut steps, mut frames) = (vec![0i64; 3], Array3::<f32>::zeros((2, 6, 7)));
    file.tensor("step")?.read_into(&mut steps)?;
    file.tensor("u")?.slice(s![-1])?.read_into(&mut frames.slice_mut(ndarray::s![1, 1..5, 1..6]))?;
    assert_eq!((steps, frames[[1, 4, 5]], frames.sum()), (vec![0, 1, 2], 45.0, inner.sum()));
    Ok(())
}
