//! Kills and failures at each point of an addition in place.

use super::{Encoded, LOCAL_HEADER, LOCAL_HEADER_LEN, Tail, Zip, ZipWriter, number};
use crate::{
    buffer::Buffer,
    error::Result,
    limits::Limits,
    parallel::Workers,
    storage::{
        Output, Region,
        recorder::{Recorder, Step, after},
    },
};

const SECTOR: usize = 512;

fn name_of(number: usize) -> String {
    format!("{}{number}", "n".repeat(number * 7 % 23))
}

/// The first member is large, so that there may be much room.
fn contents_of(number: usize) -> Vec<u8> {
    vec![number as u8 + 1; if number == 0 { 2_000_000 } else { number % 50 }]
}

fn write_members(numbers: std::ops::Range<usize>, zip: &mut ZipWriter, output: &mut Output<'_>) -> Result<()> {
    for number in numbers {
        let (contents, mut encoded) = (contents_of(number), Encoded::default());
        encoded.crc.update(&contents);
        zip.begin(&name_of(number), contents.len() as u64, false);
        zip.write([&contents, &[]], encoded, true, output)?;
    }
    Ok(())
}

fn open(file: &[u8]) -> Zip {
    Zip::open(&Region::of_buffer(Buffer::from_owner(file.to_vec())), &Limits::new()).unwrap()
}

fn count_of(file: &[u8]) -> usize {
    let zip = open(file);
    for (number, entry) in zip.entries.iter().enumerate() {
        assert_eq!(entry.name, name_of(number));
        assert!(zip.member(entry).unwrap().contents.read(0, entry.len as usize).unwrap() == contents_of(number));
    }
    zip.entries.len()
}

/// As a reader finds it that goes from member to member.
fn count_from_the_front(mut file: &[u8]) -> usize {
    let mut count = 0;
    while file.starts_with(LOCAL_HEADER) {
        let start = LOCAL_HEADER_LEN + (number(&file[26..28]) + number(&file[28..30])) as usize;
        file = file[start..].strip_prefix(&contents_of(count)[..]).unwrap();
        count += 1;
    }
    count
}

fn add(file: &[u8], count: usize, recorder: &Recorder) -> Result<bool> {
    let zip = open(file);
    let numbers = zip.entries.len()..zip.entries.len() + count;
    let members = |zip: &mut ZipWriter, output: &mut Output<'_>| write_members(numbers.clone(), zip, output);
    Ok(Tail::of(&zip)?.add((recorder, &zip.file), &members, true, &Workers::default().job(0))?.is_some())
}

/// `None` if they do not fit.
fn steps_of_addition(file: &[u8], count: usize) -> Option<Vec<Step>> {
    let recorder = Recorder::default();
    add(file, count, &recorder).unwrap().then(|| recorder.steps.into_inner())
}

fn written(write: impl FnOnce(&mut Output<'_>) -> Result<()>) -> Vec<u8> {
    let mut file = Vec::new();
    let mut output = Output::memory(&mut file);
    write(&mut output).and_then(|()| output.flush()).unwrap();
    file
}

fn with_more(file: &[u8], count: usize) -> Vec<u8> {
    if let Some(steps) = steps_of_addition(file, count) {
        return after(file, &steps);
    }
    let zip = open(file);
    let numbers = zip.entries.len()..zip.entries.len() + count;
    let members = |zip: &mut ZipWriter, output: &mut Output<'_>| write_members(numbers.clone(), zip, output);
    written(|output| Tail::of(&zip)?.copy(&zip.file, &members, output, &Workers::default().job(0)))
}

/// Calls `check` with the file, the number of new members and the steps of each of several additions of both kinds.
fn for_each_addition(mut check: impl FnMut(&[u8], usize, &[Step])) {
    let mut zip = ZipWriter::default();
    let mut file = written(|output| write_members(0..1, &mut zip, output).and_then(|()| zip.finish(output)));
    let (mut overwrites, mut cuts) = (0, 0);
    for count in [[9; 4], [1; 4], [1; 4], [1; 4], [2, 3, 9, 1], [1, 5, 2, 1]].concat() {
        if let Some(steps) = steps_of_addition(&file, count) {
            *if matches!(steps[steps.len() - 2], Step::SetLen(_)) { &mut cuts } else { &mut overwrites } += 1;
            check(&file, count, &steps);
        }
        let old = count_of(&file);
        file = with_more(&file, count);
        assert_eq!((count_of(&file), count_from_the_front(&file)), (old + count, old + count));
    }
    assert!(overwrites >= 12 && cuts >= 2, "{overwrites} and {cuts}");
}

/// The steps, with each write cut at the ends of sectors.
fn by_sectors(steps: &[Step]) -> Vec<Step> {
    let mut parts = Vec::new();
    for step in steps {
        let Step::Write(offset, bytes) = step else {
            parts.push(step.clone());
            continue;
        };
        let (first, rest) = bytes.split_at(bytes.len().min(SECTOR - offset % SECTOR));
        parts.push(Step::Write(*offset, first.into()));
        let starts = (offset + first.len()..).step_by(SECTOR);
        parts.extend(starts.zip(rest.chunks(SECTOR)).map(|(start, part)| Step::Write(start, part.into())));
    }
    parts
}

#[test]
fn a_kill_after_any_sector_leaves_the_old_members_or_all() {
    for_each_addition(|file, count, steps| {
        let (old, steps) = (count_of(file), by_sectors(steps));
        for done in 0..steps.len() {
            let killed = after(file, &steps[..done]);
            let found = count_of(&killed);
            assert_eq!(found, if done + 1 == steps.len() { old + count } else { old });
            assert!([old, old + count].contains(&count_from_the_front(&killed)));
            let next = with_more(&killed, 1);
            assert_eq!((count_of(&next), count_from_the_front(&next)), (found + 1, found + 1));
        }
    });
}

#[test]
fn a_power_cut_may_lose_any_writes_since_the_last_sync() {
    for_each_addition(|file, count, steps| {
        let (old, mut durable) = (count_of(file), file.to_vec());
        for unsynced in steps.split(|step| matches!(step, Step::Sync)) {
            for survivors in 0..1 << unsynced.len() {
                let kept = unsynced.iter().enumerate().filter(|(at, _)| survivors >> at & 1 == 1);
                assert!([old, old + count].contains(&count_of(&after(&durable, kept.map(|(_, step)| step)))));
            }
            if let [Step::SetLen(len)] = *unsynced {
                // The zeros that a cut puts in the rest of its block may arrive without the new size.
                let zeros = vec![0; len.next_multiple_of(64 << 10).min(durable.len()) - len];
                assert_eq!(count_of(&after(&durable, [&Step::Write(len, zeros)])), old);
            }
            durable = after(&durable, unsynced);
        }
    });
}

#[test]
fn a_failure_at_any_step_is_reported_and_keeps_the_old_members() {
    for_each_addition(|file, count, steps| {
        for failing in 0..steps.len() {
            let recorder = Recorder { failing: Some(failing), ..Recorder::default() };
            let error = add(file, count, &recorder).unwrap_err();
            let added = if error.to_string().starts_with("the change was made") { count } else { 0 };
            let left = after(file, &*recorder.steps.borrow());
            assert_eq!(count_of(&left), count_of(file) + added);
            assert!(
                failing + 2 >= steps.len() || (left.len(), count_from_the_front(&left)) == (file.len(), count_of(file))
            );
        }
    });
}
