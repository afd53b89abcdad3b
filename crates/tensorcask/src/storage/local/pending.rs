//! A file that is written beside its target.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use tempfile::TempPath;

use super::{
    permissions::Access,
    sync::{sync_all, sync_data},
};
use crate::{
    error::{Error, Result, bail},
    storage::{Output, folder_of, is_special, transaction::TEMPORARY},
};

enum Place {
    /// In the target's folder without a name, so that not even a kill leaves litter.
    #[cfg(target_os = "linux")]
    Nameless,
    Temporary(TempPath),
    /// The target itself.
    Direct,
    /// A pipe or a device.
    Special,
}

/// A file that is being written. Unless it is put in place, the target stays as it was.
pub(super) struct Pending {
    pub(super) file: File,
    place: Place,
    pub(super) target: PathBuf,
}

/// Returns `true` if `path` is a link from a snapshot of the hub's cache to a blob, which other snapshots may share.
pub(super) fn is_link_to_blob(path: &Path) -> bool {
    let is_hash = |name: &str| name.len() >= 40 && name.bytes().all(|digit| digit.is_ascii_hexdigit());
    let is_blob = |target: PathBuf| {
        let is_named_by_hash = target.file_name().and_then(|name| name.to_str()).is_some_and(is_hash);
        let is_in_snapshot =
            || fs::canonicalize(folder_of(path)).is_ok_and(|it| it.iter().any(|part| part == "snapshots"));
        folder_of(&target).ends_with("blobs") && (is_named_by_hash || is_in_snapshot())
    };
    fs::read_link(path).is_ok_and(is_blob)
}

/// Where `path` leads, even if nothing is there yet. A link to a blob is itself what a save replaces.
pub(super) fn follow_links(path: &Path) -> Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..40 {
        match fs::read_link(&path) {
            Ok(next) if !is_link_to_blob(&path) => path = folder_of(&path).join(next),
            _ => return Ok(path),
        }
    }
    bail!(Io, "too many levels of symbolic links")
}

/// Calls `make` with temporary names beside `target` until one is free.
pub(super) fn temporary_beside<T>(
    target: &Path,
    make: impl FnMut(&Path) -> io::Result<T>,
) -> io::Result<(T, TempPath)> {
    Ok(tempfile::Builder::new().prefix(TEMPORARY.0).suffix(TEMPORARY.1).make_in(folder_of(target), make)?.into_parts())
}

/// A nameless file gets its name by way of /proc.
#[cfg(target_os = "linux")]
fn has_proc() -> bool {
    static HAS_PROC: once_cell::race::OnceBool = once_cell::race::OnceBool::new();
    HAS_PROC.get_or_init(|| Path::new("/proc/self/fd").exists())
}

/// A file that `is_private` is open to nobody else before it has got its permissions.
fn create_beside(target: &Path, is_private: bool) -> io::Result<(File, Place)> {
    #[cfg_attr(not(unix), allow(unused_variables))]
    let mode = if is_private { 0o600 } else { 0o666 };
    #[cfg(target_os = "linux")]
    if has_proc() {
        use rustix::fs::{Mode, OFlags};
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        if let Ok(file) = rustix::fs::open(folder_of(target), flags, Mode::from_raw_mode(mode)) {
            return Ok((file.into(), Place::Nameless));
        }
    }
    let mut options = File::options();
    options.read(true).write(true).create_new(true);
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, mode);
    let (file, path) = temporary_beside(target, |path| options.open(path))?;
    Ok((file, Place::Temporary(path)))
}

/// Returns `true` for what may be a network mount, which reports a full disk only at a sync or the close.
pub(super) fn reports_errors_late(folder: &Path) -> bool {
    create_beside(&folder.join("probe"), true).is_ok_and(|(_, place)| matches!(place, Place::Temporary(_)))
}

#[cfg(target_os = "linux")]
fn give_name(file: &File, path: &Path) -> io::Result<()> {
    use rustix::fs::{AtFlags, CWD, linkat};
    let handle = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(file));
    Ok(linkat(CWD, handle, CWD, path, AtFlags::SYMLINK_FOLLOW)?)
}

pub(super) fn cannot_rename(error: io::Error) -> Error {
    Error::from(error).context("cannot move the finished file into place (on a mount without renames, use --direct)")
}

/// Returns `true` if this process has the file open for reading, or mapped, under any name and through any library.
#[cfg(target_os = "linux")]
pub(super) fn is_in_use(file: &fs::Metadata) -> bool {
    use std::os::unix::fs::MetadataExt;
    let is_it = |path: &Path| super::leads_to(path, file);
    // The mode of a descriptor's link tells how it was opened.
    let reads = |link: &fs::DirEntry| link.metadata().is_ok_and(|link| link.mode() & 0o400 != 0);
    let mut descriptors = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let (maps, inode) = (fs::read("/proc/self/maps").unwrap_or_default(), file.ino().to_string());
    let maps_it = |line: &str| match line.splitn(6, ' ').collect::<Vec<_>>()[..] {
        [_, _, _, _, number, path] => number == inode && is_it(Path::new(path.trim_start())),
        _ => false,
    };
    descriptors.any(|link| reads(&link) && is_it(&link.path())) || String::from_utf8_lossy(&maps).lines().any(maps_it)
}

#[cfg(not(target_os = "linux"))]
pub(super) fn is_in_use(_: &fs::Metadata) -> bool {
    false
}

impl Pending {
    /// Will take the place of `target`, and its permissions; or if it is new, those of `model`.
    pub(super) fn create(target: PathBuf, model: Option<&Access>, is_direct: bool) -> Result<Self> {
        let old = match fs::metadata(&target) {
            Ok(old) => Some(old),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => return Err(error.into()),
        };
        if old.as_ref().is_some_and(|old| !old.is_file()) {
            return Ok(Self { file: File::options().write(true).open(&target)?, place: Place::Special, target });
        }
        let own = old.as_ref().and_then(|_| Access::of(&target));
        let access = own.as_ref().or(model);
        if is_direct {
            return Self::create_directly(target, old, access);
        }
        // A rename would replace a write-protected file, which a plain write respects. Another writer may have just
        // removed the file.
        if old.is_some()
            && let Err(error) = File::options().write(true).open(&target)
            && error.kind() != io::ErrorKind::NotFound
        {
            return Err(error.into());
        }
        let (file, place) = create_beside(&target, access.is_some()).map_err(|error| {
            Error::from(error).context(format_args!("cannot create a file in {}", folder_of(&target).display()))
        })?;
        access.map_or(Ok(()), |access| access.apply(&file))?;
        Ok(Self { file, place, target })
    }

    fn create_directly(target: PathBuf, old: Option<fs::Metadata>, access: Option<&Access>) -> Result<Self> {
        let is_new = old.is_none() || is_link_to_blob(&target);
        if is_link_to_blob(&target) {
            fs::remove_file(&target)?;
        } else if old.as_ref().is_some_and(is_in_use) {
            // Emptying it would take the data from under the tensors that are being saved, or under mapped views.
            bail!(InvalidArgument, "it is still open or mapped, so it cannot be written directly; load it first");
        }
        let file = File::create(&target)?;
        access.filter(|_| is_new).map_or(Ok(()), |access| access.apply(&file))?;
        Ok(Self { file, place: Place::Direct, target })
    }

    /// The file that a save to `path` replaces.
    pub(super) fn target_of(path: &Path) -> Result<PathBuf> {
        // Such a link, as /dev/stdout is, need not lead to a path.
        if !path.is_symlink() || is_special(path) { Ok(path.into()) } else { follow_links(path) }
    }

    pub(super) fn output(&mut self) -> Output<'_> {
        match self.place {
            Place::Direct | Place::Special => Output::stream(&mut self.file),
            _ => Output::file(&self.file, 0),
        }
    }

    /// Ends the contents.
    pub(super) fn finish(&self, sync: bool) -> io::Result<()> {
        match self.place {
            Place::Special => Ok(()),
            _ if sync => sync_all(&self.file),
            // Network mounts report a full disk only at a sync or the close, and Rust drops the close's result.
            Place::Temporary(_) => sync_data(&self.file),
            _ => Ok(()),
        }
    }

    /// Closes the file under a temporary name beside its target, which is removed when the result is dropped.
    /// `None` if the file was written in place.
    pub(super) fn close(self) -> Result<Option<TempPath>> {
        Ok(match self.place {
            #[cfg(target_os = "linux")]
            Place::Nameless => {
                Some(temporary_beside(&self.target, |path| give_name(&self.file, path)).map_err(cannot_rename)?.1)
            }
            Place::Temporary(path) => Some(path),
            Place::Direct | Place::Special => None,
        })
    }

    /// Puts the file in the target's place.
    pub(super) fn put_in_place(self) -> Result<()> {
        #[cfg(target_os = "linux")]
        if matches!(self.place, Place::Nameless) && give_name(&self.file, &self.target).is_ok() {
            return Ok(());
        }
        let target = self.target.clone();
        self.close()?.map_or(Ok(()), |temporary| temporary.persist(target).map_err(|it| cannot_rename(it.error)))
    }
}
