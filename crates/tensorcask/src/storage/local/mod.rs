//! Files and folders on a mounted file system.

mod append;
mod direct;
mod edit;
mod exchange;
mod folder;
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

pub(crate) use append::{AppendLock, switch_header};
pub(super) use edit::edit_folder;
pub(super) use folder::locate;
pub(super) use mapping::GuardedMapping;
pub(super) use shared::join_folder;
pub(super) use staging::{begin_folder, share_folder};
pub(crate) use sync::sync_data;
pub(super) use transaction::LocalTransaction;

/// Returns `true` if `path` is still a name of `file`.
pub(super) fn leads_to(path: &Path, file: &Metadata) -> bool {
    #[cfg(unix)]
    let identity = |file: &Metadata| {
        use std::os::unix::fs::MetadataExt;
        (file.dev(), file.ino())
    };
    #[cfg(not(unix))]
    let identity = |file: &Metadata| (file.len(), file.modified().ok());
    path.metadata().is_ok_and(|now| identity(&now) == identity(file))
}
