//! Walking and making the folders within a folder.

use std::{
    fs::{self, DirEntry},
    io,
    path::Path,
};

use crate::{error::Result, storage::is_temporary_name};

/// Visits all that lies within `root` with its key, a folder after its contents. Links are not followed, and our
/// temporary files are passed by.
pub(super) fn walk(root: &Path, visit: &mut dyn FnMut(&str, &DirEntry) -> Result<()>) -> Result<()> {
    fn within(folder: &Path, prefix: &str, visit: &mut dyn FnMut(&str, &DirEntry) -> Result<()>) -> Result<()> {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if is_temporary_name(&name) {
                continue;
            }
            let key = format!("{prefix}{name}");
            if entry.file_type()?.is_dir() {
                within(&entry.path(), &format!("{key}/"), visit)?;
            }
            visit(&key, &entry)?;
        }
        Ok(())
    }
    within(root, "", visit)
}

/// Calls `make` with the path of `key`, and again after making the folders above it if they are missing. `root` is
/// never made, so that a late writer cannot bring back what has been removed.
pub(super) fn with_parents<T>(
    root: &Path,
    key: impl AsRef<Path>,
    make: impl Fn(&Path) -> io::Result<T>,
) -> io::Result<T> {
    let path = root.join(&key);
    match make(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        made => return made,
    }
    let mut folder = root.to_owned();
    for part in key.as_ref().parent().into_iter().flatten() {
        folder.push(part);
        match fs::create_dir(&folder) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
    }
    make(&path)
}

/// Removes the folders within `root` that hold no file.
pub(super) fn prune(root: &Path) {
    let _ = walk(root, &mut |_, entry| {
        if entry.file_type()?.is_dir() {
            let _ = fs::remove_dir(entry.path());
        }
        Ok(())
    });
}
