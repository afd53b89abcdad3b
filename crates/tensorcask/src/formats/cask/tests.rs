//! Kills and failures at each point of an append.

use super::append::append;
use crate::{
    buffer::Buffer,
    engine::LazyTensor,
    error::Result,
    formats::{Document, FileAppend, Format, Input, Rows, Settings},
    parallel::Workers,
    storage::{
        Output, Region,
        recorder::{Recorder, Step, after},
    },
    tensor::Tensor,
    tree::{Map, Value},
};

fn with_contents<T>(file: &[u8], act: impl FnOnce(&Input<'_>, Document) -> T) -> T {
    let settings = Settings::default();
    let input = Input::of_region(Region::of_buffer(Buffer::from_owner(file.to_vec())), &settings).unwrap();
    act(&input, input.read().unwrap().1)
}

fn numbers(range: std::ops::Range<u32>) -> LazyTensor {
    Tensor::from_vec(range.clone().collect(), &[range.len()]).unwrap().into()
}

/// A file's state is a count, and a tensor that counts up to it.
fn state(tensor: LazyTensor) -> Value {
    Map::from_iter([("count", Value::from(tensor.len())), ("numbers", tensor.into())]).into()
}

fn count_of(file: &[u8]) -> u32 {
    with_contents(file, |_, Document { root, .. }| {
        let count = root.get("count").unwrap().as_number().unwrap().as_int().unwrap();
        let found = root.get("numbers").unwrap().as_tensor().unwrap().load().unwrap();
        assert_eq!(found.to_vec::<u32>().unwrap(), Vec::from_iter(0..count));
        count
    })
}

fn new_file() -> Vec<u8> {
    let (document, mut file) = (Document::of(state(numbers(0..5))), Vec::new());
    let mut output = Output::memory(&mut file);
    let plan = Format::Cask.plan(&document).unwrap();
    (plan.write)(&mut output, &Workers::default().job(0)).and_then(|()| output.flush()).unwrap();
    file
}

fn add_five(file: &[u8], recorder: &Recorder) -> Result<()> {
    with_contents(file, |input, contents| {
        let old = contents.root.get("numbers").unwrap().as_tensor().unwrap().clone();
        let added = numbers(old.len() as u32..old.len() as u32 + 5);
        let grown = LazyTensor::concat(&[old.clone(), added.clone()])?;
        let (root, file, rows) = (state(grown.clone()), &tempfile::tempfile()?, &[Rows { old, added, grown }]);
        let growth =
            FileAppend { file, input, old: &contents, rows, is_only_rows: false, compression: None, sync: true };
        append(recorder, &growth, &Document::of(root), &Workers::default().job(0)).map(drop)
    })
}

fn steps_of_append(file: &[u8]) -> Vec<Step> {
    let recorder = Recorder::default();
    add_five(file, &recorder).unwrap();
    recorder.steps.into_inner()
}

/// Calls `check` with the file and the steps of each of several appends, some of which reuse a slot or fill room.
fn for_each_append(mut check: impl FnMut(&[u8], &[Step])) {
    let (mut file, mut has_reused_a_slot) = (new_file(), false);
    for round in 1..=11 {
        let steps = steps_of_append(&file);
        has_reused_a_slot |=
            steps.iter().any(|step| matches!(step, Step::Write(at, _) if (56..file.len()).contains(at)));
        check(&file, &steps);
        file = after(&file, &steps);
        assert_eq!(count_of(&file), 5 + 5 * round);
    }
    assert!(has_reused_a_slot);
}

#[test]
fn a_kill_after_any_byte_leaves_the_old_or_the_new_contents() {
    for_each_append(|file, steps| {
        let old = count_of(file);
        for (done, step) in steps.iter().enumerate() {
            let killed = after(file, &steps[..done]);
            let count = count_of(&killed);
            assert_eq!(count, if done + 1 == steps.len() { old + 5 } else { old });
            assert_eq!(count_of(&after(&killed, &steps_of_append(&killed))), count + 5);
            // The anchor lies within one sector, and is written whole or not at all.
            if let Step::Write(offset @ 56.., bytes) = step {
                for len in 1..bytes.len() {
                    assert_eq!(count_of(&after(&killed, [&Step::Write(*offset, bytes[..len].into())])), old);
                }
            }
        }
    });
}

#[test]
fn a_power_cut_may_lose_any_writes_since_the_last_sync() {
    for_each_append(|file, steps| {
        let (old, mut durable) = (count_of(file), file.to_vec());
        for unsynced in steps.split(|step| matches!(step, Step::Sync)) {
            for survivors in 0..1 << unsynced.len() {
                let kept = unsynced.iter().enumerate().filter(|(at, _)| survivors >> at & 1 == 1);
                assert!([old, old + 5].contains(&count_of(&after(&durable, kept.map(|(_, step)| step)))));
            }
            durable = after(&durable, unsynced);
        }
    });
}

#[test]
fn a_failure_at_any_step_is_reported_and_keeps_the_old_contents() {
    for_each_append(|file, steps| {
        for failing in 0..steps.len() {
            let recorder = Recorder { failing: Some(failing), ..Recorder::default() };
            assert!(add_five(file, &recorder).is_err());
            let left = after(file, &*recorder.steps.borrow());
            assert_eq!(count_of(&left), count_of(file));
            assert!(failing + 2 >= steps.len() || left.len() == file.len());
        }
    });
}
