//! Large loads of tensors that lie in remote files just as they will in memory.

use super::LazyTensor;
use crate::{
    error::Result,
    parallel::Job,
    storage::{Region, can_download, download},
};

/// Smaller loads gain little, and may find their bytes among those that came with the index.
const MIN_BYTES: u64 = 16 << 20;

type Target<'a> = (&'a LazyTensor, &'a mut [u8]);

fn remote_bytes(tensor: &LazyTensor) -> Option<Region> {
    let is_one_run = tensor.storage().prefetches() && tensor.spec().layout.is_row_major() && !tensor.cuts_bytes();
    if !is_one_run || tensor.byte_len() == 0 {
        return None;
    }
    let bytes = tensor.storage().part(tensor.spec().blocks().ok()?.start, tensor.byte_len()).ok()?;
    Some(bytes.without_job()).filter(can_download)
}

/// Fills the targets that can be downloaded straight into place, and returns the others.
pub(super) fn download_plain<'a>(targets: Vec<Target<'a>>, job: &Job) -> Result<Vec<Target<'a>>> {
    if targets.iter().filter_map(|(tensor, _)| remote_bytes(tensor)).map(|bytes| bytes.len()).sum::<u64>() < MIN_BYTES {
        return Ok(targets);
    }
    let (mut plain, mut others) = (Vec::new(), Vec::new());
    for target in targets {
        match remote_bytes(target.0) {
            Some(bytes) => plain.push((bytes, target)),
            None => others.push(target),
        }
    }
    plain.sort_by_key(|(bytes, _)| bytes.identity());
    let (mut reads, mut tensors, mut taken) = (Vec::new(), Vec::new(), (0, 0));
    for (bytes, (tensor, dst)) in plain {
        let (file, start) = bytes.identity();
        if (file, start) < taken {
            others.push((tensor, dst));
            continue;
        }
        taken = (file, start + bytes.len());
        reads.push((bytes, dst));
        tensors.push(tensor);
    }
    download(reads, job, |number, error| tensors[number].annotate(error))?;
    Ok(others)
}
