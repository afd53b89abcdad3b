//! Where bytes come from and where they go.

mod atomic;
mod output;
mod payload;
mod source;
mod spool;

pub(crate) use atomic::{Durability, Pending, folder_of, is_hidden_name, lock_folder, lock_for_update, sync_folder};
pub(crate) use output::Output;
pub(crate) use payload::{Access, Chunks, Partials, Pass, Payload, Reader, Region, Swap};
pub use source::Source;
pub(crate) use source::{FileSource, write_at};
pub(crate) use spool::{Spool, temporary_file};
