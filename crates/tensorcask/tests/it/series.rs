//! Time series of a type of one's own.

use serde::Serialize;
use tensorcask::{ErrorKind, Tensor, WriteOptions};

#[derive(Serialize)]
struct State {
    field: Tensor,
    time: f64,
    probe: Probe,
}

#[derive(Serialize)]
struct Probe {
    position: [f64; 2],
}

fn state(step: u8, cells: usize) -> State {
    let (field, time) = (Tensor::from_vec(vec![step; cells], &[cells]).unwrap(), f64::from(step) / 2.0);
    State { field, time, probe: Probe { position: [time, 1.0] } }
}

#[test]
fn a_struct_is_stacked_and_truncated() {
    let (folder, steps) = (tempfile::tempdir().unwrap(), WriteOptions::new().stack(true).sync(false));
    for (name, position) in [("a.cask", "probe/position"), ("a.zarr", "probe/position"), ("a.npz", "probe.position")] {
        let path = folder.path().join(name);
        (0..4).for_each(|step| steps.append(&path, &state(step, 2)).unwrap());
        let refusal = steps.append(&path, &state(4, 3)).unwrap_err();
        assert_eq!((refusal.kind(), refusal.tensor()), (ErrorKind::TypeMismatch, Some("field")));
        tensorcask::truncate(&path, 3).unwrap();
        steps.append(&path, &state(9, 2)).unwrap();

        let run = tensorcask::open(&path).unwrap();
        let numbers = |name| run.tensor(name).unwrap().load().unwrap().to_vec_f64().unwrap();
        assert_eq!(numbers("field"), [0.0, 0.0, 1.0, 1.0, 2.0, 2.0, 9.0, 9.0]);
        assert_eq!(numbers("time"), [0.0, 0.5, 1.0, 4.5]);
        assert_eq!(run.tensor(position).unwrap().shape(), [4, 2]);
    }
    assert_eq!(steps.create(folder.path().join("b.cask")).unwrap_err().kind(), ErrorKind::InvalidArgument);
}
