//! Tells what a call will read, so that remote storage can merge the ranges and fetch them ahead.

use super::{LazyTensor, fetch::Block};
use crate::parallel::Job;

/// More runs than this are left to the reads themselves, which merge them a stage at a time.
const MAX_RUNS: usize = 1 << 16;

impl LazyTensor {
    /// Says that `job` is going to read all of the tensor.
    pub(super) fn prefetch(&self, job: &Job) {
        if !self.storage().prefetches() || self.byte_len() == 0 {
            return;
        }
        let Ok(blocks) = self.spec().blocks() else { return };
        let block = Block { item: blocks.item, axes: blocks.axes, src: blocks.start as i64, dst: 0 }.in_source_order();
        let (outer, span) = block.runs();
        for (start, _) in block.corners(outer).take(MAX_RUNS) {
            self.storage().prefetch(start..start + span, job);
        }
    }
}
