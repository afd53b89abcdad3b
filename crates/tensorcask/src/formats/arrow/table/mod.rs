//! IPC files and streams: a schema, and record batches. Feather V2 is the same as the file.

mod read;
mod write;

pub(super) use read::{read_file, read_stream};
pub(super) use write::plan;
