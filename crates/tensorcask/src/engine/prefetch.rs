//! Announces what a call will read, so that remote storage can merge the ranges and fetch them ahead.

use super::{LazyTensor, fetch::Block};

/// More runs than this are left to the reads themselves, which merge them a stage at a time.
const MAX_RUNS: usize = 1 << 16;

impl LazyTensor {
    /// Returns whether the storage has any use for it.
    pub(super) fn announce(&self) -> bool {
        if !self.storage().is_remote() {
            return false;
        }
        if let (Ok(blocks), true) = (self.spec().blocks(), self.byte_len() > 0) {
            let block =
                Block { item: blocks.item, axes: blocks.axes, src: blocks.start as i64, dst: 0 }.in_source_order();
            let (outer, span) = block.runs();
            block.corners(outer).take(MAX_RUNS).for_each(|(start, _)| _ = self.storage().expect(start..start + span));
        }
        true
    }
}
