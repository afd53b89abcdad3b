//! Tells an .npy file that has got rows in place from another one that has been written over it.

use std::{ops::Range, thread, time::Duration};

use crate::{
    error::Result,
    storage::{GrowthCheck, Region},
};

/// So much of each end of the data must still be there for a longer file to count as appended to.
const SAMPLE: u64 = 512;
/// An append sets the time a moment before the size.
const LAG: Duration = Duration::from_millis(50);

/// For a file whose one array has these bytes.
pub(super) fn check(file: &Region, data: Range<u64>) -> Result<GrowthCheck> {
    let len = (data.end - data.start).min(SAMPLE);
    let starts = [data.start, data.end - len];
    let samples = [file.read(starts[0], len as usize)?, file.read(starts[1], len as usize)?];
    Ok(Box::new(move |file| {
        if file.size()? == data.end {
            thread::sleep(LAG);
        }
        if file.size()? <= data.end {
            return Ok(false);
        }
        let mut found = [vec![0; len as usize], vec![0; len as usize]];
        starts.iter().zip(&mut found).try_for_each(|(&start, sample)| file.read_at(start, sample))?;
        Ok(found == samples)
    }))
}
