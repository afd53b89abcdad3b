//! Waiting for the disk, on mounts that can.

use std::{fs::File, io, path::Path};

use crate::storage::folder_of;

/// A mount without syncs has nothing to wait for. Any other failure means that data may be lost.
fn if_supported(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if matches!(error.kind(), io::ErrorKind::InvalidInput | io::ErrorKind::Unsupported) => Ok(()),
        other => other,
    }
}

pub(crate) fn sync_data(file: &File) -> io::Result<()> {
    if_supported(file.sync_data())
}

pub(super) fn sync_all(file: &File) -> io::Result<()> {
    if_supported(file.sync_all())
}

/// Makes the names in the folder of `path` durable.
pub(super) fn sync_folder(path: &Path) -> io::Result<()> {
    match File::open(folder_of(path)) {
        // Windows opens no folder as a file, and a drop box may be written but not read.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(()),
        folder => sync_all(&folder?),
    }
}
