//! A local folder that a save is going to change.

use std::{
    fs::{self, DirEntry, File},
    io,
    path::{Path, PathBuf},
};

use super::{leads_to, lock::CommitLock, pending::follow_links, tree::walk};
use crate::{
    error::{Error, Result, bail},
    parallel::Job,
    storage::{FolderLayout, folder_of, is_temporary_name, save_id::SaveId, transaction::TEMPORARY},
};

/// Within a staging folder: the new folder, and the old one while it is out of its place.
pub(super) const NEW: &str = "new";
pub(super) const OLD: &str = "old";

pub(super) struct Target {
    /// Absolute, and no link.
    pub(super) path: PathBuf,
    pub(super) layout: &'static FolderLayout,
    /// Whether it cannot be renamed, so that locks and new files lie within it and not beside it.
    pub(super) is_fixed: bool,
}

#[cfg(unix)]
fn check_writable(path: &Path) -> io::Result<()> {
    Ok(rustix::fs::access(path, rustix::fs::Access::WRITE_OK)?)
}

#[cfg(not(unix))]
fn check_writable(path: &Path) -> io::Result<()> {
    if path.metadata()?.permissions().readonly() { Err(io::ErrorKind::PermissionDenied.into()) } else { Ok(()) }
}

#[cfg(target_os = "linux")]
fn is_mount_point(path: &Path) -> bool {
    use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags, stat, statx};
    let status = statx(CWD, path, AtFlags::empty(), StatxFlags::empty());
    let device = |path: &Path| stat(path).map(|status| status.st_dev).ok();
    status.is_ok_and(|status| status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
        || device(path) != device(folder_of(path))
}

#[cfg(not(target_os = "linux"))]
fn is_mount_point(_: &Path) -> bool {
    false
}

impl Target {
    pub(super) fn new(path: &Path, layout: &'static FolderLayout) -> Result<Self> {
        // A slash at the end would hide a link.
        let path = follow_links(&path.components().collect::<PathBuf>())?;
        let path = path.canonicalize().or_else(|_| std::path::absolute(&path))?;
        let is_fixed = path.is_dir() && (is_mount_point(&path) || check_writable(folder_of(&path)).is_err());
        Ok(Self { path, layout, is_fixed })
    }

    /// Where locks and staging folders lie.
    pub(super) fn workplace(&self) -> &Path {
        if self.is_fixed { &self.path } else { folder_of(&self.path) }
    }

    /// The name that they go by. A mount point may have another one for each writer.
    fn name(&self) -> &Path {
        Path::new(self.path.file_name().filter(|_| !self.is_fixed).unwrap_or("folder".as_ref()))
    }

    pub(super) fn lock(&self, job: &Job) -> Result<CommitLock> {
        CommitLock::acquire(&self.workplace().join(self.name()), job)
    }

    /// Returns `true` if the folder exists. Fails if what is there must not be replaced.
    pub(super) fn check(&self) -> Result<bool> {
        match self.path.metadata() {
            Ok(found) if found.is_dir() => {}
            Ok(_) => bail!(InvalidArgument, "this is a file, and the format is a folder; choose another name"),
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
            Err(error) => return Err(error.into()),
        }
        let is_temporary = |entry: DirEntry| entry.file_name().to_str().is_some_and(is_temporary_name);
        let is_empty = fs::read_dir(&self.path)?.all(|entry| entry.is_ok_and(is_temporary));
        self.layout.check_replaceable(|name| self.path.join(name).is_file(), is_empty)?;
        // A rename would replace what is write-protected, which a plain write respects.
        let mut protected = self.marker().into_iter().chain([self.path.clone()]);
        protected.try_for_each(|path| check_writable(&path))?;
        Ok(true)
    }

    pub(super) fn marker(&self) -> Option<PathBuf> {
        self.layout.markers.iter().map(|name| self.path.join(name)).find(|path| path.is_file())
    }

    /// Swapping the working directory would leave the user in a folder that is gone.
    pub(super) fn is_working_directory(&self) -> bool {
        Path::new(".").metadata().is_ok_and(|here| leads_to(&self.path, &here))
    }

    /// For an entry that is no folder. A link to a folder of the format counts as a part of it.
    pub(super) fn is_member(&self, key: &str) -> bool {
        let has_marker = |name: &&str| {
            let marker = format!("{key}/{name}");
            (self.layout.is_member)(&marker) && self.path.join(marker).is_file()
        };
        (self.layout.is_member)(key) || self.layout.markers.iter().any(has_marker)
    }

    /// The keys of the format's files within `root`: the markers from the top down, and then the rest.
    pub(super) fn members_in(&self, root: &Path) -> Result<Vec<String>> {
        let mut keys = Vec::new();
        walk(root, &mut |key, entry| {
            if !entry.file_type()?.is_dir() && self.is_member(key) {
                keys.push(key.to_owned());
            }
            Ok(())
        })?;
        keys.sort_by_key(|key| self.layout.marker_depth(key).unwrap_or(usize::MAX));
        Ok(keys)
    }

    fn staging_prefix(&self) -> String {
        format!("{}{:08x}", TEMPORARY.0, crc32fast::hash(self.name().as_os_str().as_encoded_bytes()))
    }

    /// Where the save called `id` keeps its files.
    pub(super) fn staging(&self, id: &str) -> PathBuf {
        self.workplace().join(format!("{}{id}{}", self.staging_prefix(), TEMPORARY.1))
    }

    /// The ids of the saves that have a staging folder.
    fn staged_ids(&self) -> Vec<String> {
        let prefix = self.staging_prefix();
        let id_of = |entry: DirEntry| {
            Some(entry.file_name().to_str()?.strip_prefix(&prefix)?.strip_suffix(TEMPORARY.1)?.to_owned())
        };
        fs::read_dir(self.workplace()).into_iter().flatten().flatten().filter_map(id_of).collect()
    }

    /// Puts the folder back, if a save was killed between moving it away and moving the new one in.
    pub(super) fn recover(&self, job: &Job) -> Result<()> {
        if self.path.exists() {
            return Ok(());
        }
        let is_halfway = |staging: &PathBuf| staging.join(OLD).is_dir() && staging.join(NEW).is_dir();
        for staging in self.staged_ids().iter().map(|id| self.staging(id)).filter(is_halfway) {
            let _lock = self.lock(job)?;
            if !self.path.exists() && is_halfway(&staging) {
                fs::rename(staging.join(OLD), &self.path)
                    .map_err(|error| Error::from(error).context("cannot put back what a killed save has moved"))?;
            }
        }
        Ok(())
    }

    /// Removes what killed saves have left. Old files that they have moved away go only once the folder `is_saved`.
    pub(super) fn remove_abandoned(&self, is_saved: bool) {
        for id in self.staged_ids().iter().filter(|id| SaveId::is_abandoned(id)) {
            let staging = self.staging(id);
            if is_saved || !staging.join(OLD).exists() {
                let _ = fs::remove_dir_all(staging);
            }
        }
    }

    /// Creates the file that shows the folder to be ours while it has no marker.
    pub(super) fn mark_unfinished(&self) -> io::Result<PathBuf> {
        let path = self.path.join(crate::storage::folder::UNFINISHED);
        File::create(&path).map(|_| path)
    }
}
