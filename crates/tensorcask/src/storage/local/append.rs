//! Changing a file in place.

use std::{
    fs::{File, Metadata},
    io,
    path::Path,
};

use super::{
    identity, leads_to,
    lock::{LockFile, flock, lock_path},
    pending::{follow_links, is_link_to_blob},
};
use crate::{
    error::{Error, Result, bail},
    parallel::Job,
    storage::paths::as_url,
};

/// A file that is open for a change that builds on its contents. Others who want to make one wait.
pub(crate) struct AppendLock {
    file: File,
    is_shared: bool,
    /// Where the mount has no `flock`.
    _lock_file: Option<LockFile>,
}

/// A file at one moment. Two are equal if it is the same file, with the same size and time.
pub(crate) struct Stamp(Metadata);

impl PartialEq for Stamp {
    fn eq(&self, other: &Self) -> bool {
        let key = |file: &Metadata| (identity(file), file.len(), file.modified().ok());
        key(&self.0) == key(&other.0)
    }
}

impl AppendLock {
    /// `None` if there is no such file.
    pub(crate) fn acquire(path: &Path, job: &Job) -> Result<Option<Self>> {
        if as_url(path).is_some() {
            bail!(Unsupported, "a remote file cannot be appended to; convert it together with the new tensors");
        }
        loop {
            let file = match File::options().read(true).write(true).open(path) {
                Ok(file) => file,
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
                Err(error) => return Err(error.into()),
            };
            if !file.metadata()?.is_file() {
                bail!(Unsupported, "only a regular file can be appended to");
            }
            let target = follow_links(path)?;
            let _lock_file = match flock(&file, job)? {
                true => None,
                false => Some(LockFile::acquire(lock_path(&target, "append"), job)?),
            };
            let lock = Self { file, is_shared: is_link_to_blob(&target), _lock_file };
            // The writer that we waited for may have put another file under this name.
            if leads_to(path, &lock.file.metadata()?) {
                return Ok(Some(lock));
            }
        }
    }

    pub(crate) fn stamp(&self) -> Result<Stamp> {
        Ok(Stamp(self.file.metadata()?))
    }

    /// The file, open for reading and writing. `None` if other snapshots of the hub's cache share it.
    pub(crate) fn file_to_change(&self) -> Option<&File> {
        Some(&self.file).filter(|_| !self.is_shared)
    }
}

impl Drop for AppendLock {
    fn drop(&mut self) {
        // A child that was forked meanwhile shares the descriptor, so closing it would not be enough.
        let _ = self.file.unlock();
    }
}

/// The last step of an append in place. After an error the caller will append again, so the old header comes back.
/// The rows stay behind it, since a reader may have seen them.
pub(crate) fn switch_header(
    write: impl Fn(&[u8]) -> io::Result<()>,
    sync: impl Fn() -> io::Result<()>,
    old: &[u8],
    new: &[u8],
) -> Result<()> {
    write(new)?;
    sync().map_err(|error| match write(old) {
        Ok(()) => error.into(),
        Err(_) => Error::from(error).context("the change was made, but may not be on the disk"),
    })
}
