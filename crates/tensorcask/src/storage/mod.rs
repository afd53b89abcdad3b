//! Where bytes come from and where they go. Nothing above this module asks whether a path is a URL.

mod boundary;
mod descriptors;
mod folder;
mod local;
mod medium;
mod output;
mod paths;
mod payload;
mod ranges;
#[cfg_attr(not(feature = "remote"), path = "no_remote.rs")]
mod remote;
mod save_id;
mod source;
mod spool;
mod store;
mod transaction;
mod update;

pub(crate) use folder::{
    FolderLayout, FolderTransaction, FolderWriter, begin_folder, has_ended, join_folder, share_folder,
};
pub(crate) use local::{AppendLock, Stamp, switch_header, sync_data};
pub(crate) use medium::Medium;
#[cfg(test)]
pub(crate) use medium::recorder;
pub(crate) use output::Output;
pub(crate) use paths::{
    NewFolders, beside, canonical_path, exists, folder_of, is_special, local_path, names_beside, spool_beside,
};
pub use paths::{absolute_path, display_name};
pub(crate) use payload::{
    Access, Chunks, GrowthCheck, Pass, Payload, Reader, Region, Scatter, StartTransform, Swap, Transform, UnitCache,
};
pub(crate) use ranges::Coalescing;
pub(crate) use remote::{can_download, download};
pub use source::Source;
pub(crate) use source::{FileSource, write_at};
pub(crate) use spool::{Spool, in_temporary_folder, temporary_file};
pub(crate) use store::{Entry, Fetches, Location, Object, Opened, Span, Store, Visit, is_absence, locate};
pub(crate) use transaction::{
    Commit, Durability, Index, NewFile, Transaction, begin, is_temporary_name, remove, write_file,
};
pub(crate) use update::{FolderUpdate, UndoLog};
