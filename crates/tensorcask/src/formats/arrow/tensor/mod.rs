//! Tensor and SparseTensor messages, back to back. arrow-rs has their flatbuffers, but no reader or writer.

mod read;
mod write;

pub(super) use read::read;
pub(super) use write::plan;

/// Keys of ours in a message's metadata, which other readers pass over. A message has no name of its own.
const NAME: &str = "tensorcask:name";
const IS_MATRIX: &str = "tensorcask:is_matrix";
/// Marks every message but the last, since a file has no end mark.
const HAS_NEXT: &str = "tensorcask:has_next";
