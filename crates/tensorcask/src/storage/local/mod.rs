//! Files and folders on a mounted file system.

mod append;
mod direct;
mod edit;
mod exchange;
mod folder;
mod generation;
mod lock;
#[cfg_attr(not(target_os = "linux"), path = "no_mapping.rs")]
mod mapping;
mod pending;
mod permissions;
mod shared;
mod signals;
mod staging;
mod swap;
mod sync;
mod target;
mod transaction;
mod tree;

use std::{fs::Metadata, path::Path};

pub(crate) use append::{AppendLock, Stamp, switch_header};
pub(super) use edit::edit_folder;
pub(super) use folder::locate;
pub(super) use mapping::GuardedMapping;
pub(super) use shared::join_folder;
pub(super) use staging::{begin_folder, share_folder};
pub(crate) use sync::sync_data;
pub(super) use transaction::LocalTransaction;

/// What tells a file from others, as far as the system says.
#[cfg(unix)]
fn identity(file: &Metadata) -> (u64, u64) {
    use std::os::unix::fs::MetadataExt;
    (file.dev(), file.ino())
}

#[cfg(not(unix))]
fn identity(file: &Metadata) -> (u64, Option<std::time::SystemTime>) {
    (file.len(), file.modified().ok())
}

/// Returns `true` if `path` is still a name of `file`.
pub(super) fn leads_to(path: &Path, file: &Metadata) -> bool {
    path.metadata().is_ok_and(|now| identity(&now) == identity(file))
}
