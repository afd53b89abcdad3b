//! Files that appear whole or not at all.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use tempfile::TempPath;

use super::{Output, Uninterrupted};
use crate::error::{Error, Result, bail};

/// How a file gets to its place.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Durability {
    /// `None` syncs only when a file is replaced.
    pub(crate) sync: Option<bool>,
    /// Writes straight to the target, for mounts that cannot rename.
    pub(crate) direct: bool,
}

enum Place {
    /// In the target's folder without a name, so that not even a kill leaves litter.
    #[cfg(target_os = "linux")]
    Nameless,
    Hidden(TempPath),
    /// The target itself.
    Direct,
    /// A pipe or a device.
    Special,
}

/// A file that is being written. Unless it is committed, the target stays as it was.
pub(crate) struct Pending {
    file: File,
    place: Place,
    target: PathBuf,
    sync: bool,
}

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Where `path` leads, even if nothing is there yet.
fn follow_links(path: &Path) -> Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..40 {
        match fs::read_link(&path) {
            Ok(next) => path = folder_of(&path).join(next),
            Err(_) => return Ok(path),
        }
    }
    bail!(Io, "too many levels of symbolic links")
}

/// What stands before and after the random letters in the name of an unfinished file.
const HIDDEN: (&str, &str) = (".tensorcask-", ".tmp");

pub(crate) fn is_hidden_name(name: &str) -> bool {
    let random = name.strip_prefix(HIDDEN.0).and_then(|rest| rest.strip_suffix(HIDDEN.1));
    random.is_some_and(|random| random.bytes().all(|byte| byte.is_ascii_alphanumeric()))
}

pub(super) fn hidden_beside<T>(target: &Path, make: impl FnMut(&Path) -> io::Result<T>) -> io::Result<(T, TempPath)> {
    Ok(tempfile::Builder::new().prefix(HIDDEN.0).suffix(HIDDEN.1).make_in(folder_of(target), make)?.into_parts())
}

fn create_beside(target: &Path) -> io::Result<(File, Place)> {
    #[cfg(target_os = "linux")]
    if Path::new("/proc/self/fd").exists() {
        use rustix::fs::{Mode, OFlags};
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        if let Ok(file) = rustix::fs::open(folder_of(target), flags, Mode::from_raw_mode(0o666)) {
            return Ok((file.into(), Place::Nameless));
        }
    }
    let (file, path) = hidden_beside(target, |path| File::create_new(path))?;
    Ok((file, Place::Hidden(path)))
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

/// Whether this process has the file open for reading, or mapped, under any name and through any library.
#[cfg(target_os = "linux")]
fn is_in_use(file: &fs::Metadata) -> bool {
    use std::os::unix::fs::MetadataExt;
    let is_it = |path: &Path| leads_to(path, file);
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
fn is_in_use(_: &fs::Metadata) -> bool {
    false
}

/// Whether `path` is still a name of `file`.
pub(crate) fn leads_to(path: &Path, file: &fs::Metadata) -> bool {
    #[cfg(unix)]
    let identity = |file: &fs::Metadata| {
        use std::os::unix::fs::MetadataExt;
        (file.dev(), file.ino())
    };
    #[cfg(not(unix))]
    let identity = |file: &fs::Metadata| (file.len(), file.modified().ok());
    path.metadata().is_ok_and(|now| identity(&now) == identity(file))
}

/// Makes the names in the folder of `path` durable.
pub(crate) fn sync_folder(path: &Path) {
    // Windows and some mounts cannot sync a folder; the file itself is safe by now.
    let _ = File::open(folder_of(path)).and_then(|folder| folder.sync_all());
}

impl Pending {
    /// Will replace the file that `path` leads to.
    pub(crate) fn create(path: &Path, durability: Durability) -> Result<Self> {
        Self::create_at(path, follow_links(path)?, durability)
    }

    /// Will replace `path` itself, even if it is a link: the files of a set must stay in one folder.
    pub(crate) fn create_replacing_link(path: &Path, durability: Durability) -> Result<Self> {
        Self::create_at(path, path.to_owned(), durability)
    }

    fn create_at(path: &Path, target: PathBuf, durability: Durability) -> Result<Self> {
        let old = match fs::metadata(path) {
            Ok(old) => Some(old),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => return Err(error.into()),
        };
        if old.as_ref().is_some_and(|old| !old.is_file()) {
            let file = File::options().write(true).open(path)?;
            return Ok(Self { file, place: Place::Special, target: path.to_owned(), sync: false });
        }
        let sync = durability.sync.unwrap_or(old.is_some());
        if durability.direct {
            // Emptying it would take the data from under the tensors that are being saved, or under mapped views.
            if old.as_ref().is_some_and(is_in_use) {
                bail!(InvalidArgument, "it is still open or mapped, so it cannot be written directly; load it first");
            }
            return Ok(Self { file: File::create(&target)?, place: Place::Direct, target, sync });
        }
        if old.is_some() {
            // A rename would replace a write-protected file, which a plain write respects.
            File::options().write(true).open(&target)?;
        }
        let (file, place) = create_beside(&target).map_err(|error| {
            Error::from(error).context(format_args!("cannot create a file in {}", folder_of(&target).display()))
        })?;
        if let Some(old) = old {
            // Only root may give a file away, and some mounts have no modes; neither is a reason to fail.
            #[cfg(unix)]
            {
                use std::os::unix::fs::{MetadataExt, fchown};
                let _ =
                    fchown(&file, Some(old.uid()), Some(old.gid())).or_else(|_| fchown(&file, None, Some(old.gid())));
            }
            let _ = file.set_permissions(old.permissions());
        }
        Ok(Self { file, place, target, sync })
    }

    pub(crate) fn file(&self) -> &File {
        &self.file
    }

    pub(super) fn target(&self) -> &Path {
        &self.target
    }

    /// Whether committing will take the place of a file that is still whole.
    pub(crate) fn replaces(&self) -> bool {
        !matches!(self.place, Place::Direct | Place::Special) && self.target.exists()
    }

    /// Writes the contents.
    pub(crate) fn fill(&self, write: impl FnOnce(&mut Output<'_>) -> Result<()>) -> Result<()> {
        let mut stream = &self.file;
        let mut output = match self.place {
            Place::Direct | Place::Special => Output::stream(&mut stream),
            _ => Output::file(&self.file, 0),
        };
        write(&mut output)?;
        output.flush()?;
        if self.sync {
            self.file.sync_all()?;
        }
        Ok(())
    }

    /// Closes the file under a hidden name beside its target, which is removed when the result is dropped.
    /// `None` if the file was written in place.
    pub(super) fn park(self) -> Result<Option<TempPath>> {
        Ok(match self.place {
            #[cfg(target_os = "linux")]
            Place::Nameless => {
                Some(hidden_beside(&self.target, |path| give_name(&self.file, path)).map_err(cannot_rename)?.1)
            }
            Place::Hidden(path) => {
                // Network mounts report a full disk only at a sync or the close, and Rust drops the close's result.
                self.file.sync_data()?;
                Some(path)
            }
            Place::Direct | Place::Special => None,
        })
    }

    /// Puts the file in the target's place.
    pub(crate) fn commit(self) -> Result<()> {
        let (target, sync) = (self.target.clone(), self.sync);
        let _uninterrupted = Uninterrupted::begin();
        let is_placed = match self.place {
            #[cfg(target_os = "linux")]
            Place::Nameless => give_name(&self.file, &target).is_ok(),
            _ => false,
        };
        if !is_placed && let Some(hidden) = self.park()? {
            hidden.persist(&target).map_err(|refusal| cannot_rename(refusal.error))?;
        }
        if sync {
            sync_folder(&target);
        }
        Ok(())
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

/// Opens a file for a change that builds on its contents, after waiting for others that do so.
/// `None` if there is no such file.
pub(crate) fn lock_for_update(path: &Path) -> Result<Option<File>> {
    loop {
        let file = match File::options().read(true).write(true).open(path) {
            Ok(file) => file,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) => return Err(error.into()),
        };
        if !file.metadata()?.is_file() {
            bail!(Unsupported, "only a regular file can be appended to");
        }
        // Windows' locks would shut out readers too.
        #[cfg(unix)]
        {
            match file.lock() {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(error) if error.kind() != io::ErrorKind::Unsupported => return Err(error.into()),
                _ => {}
            }
            // The writer that we waited for may have put another file under this name.
            if !leads_to(path, &file.metadata()?) {
                continue;
            }
        }
        return Ok(Some(file));
    }
}

/// Waits for, and then shuts out, others who create a file to append to, or swap a set, in the folder of `path`.
pub(crate) fn lock_folder(path: &Path) -> Option<File> {
    let folder = File::open(folder_of(path)).ok()?;
    loop {
        match folder.lock() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            locked => return locked.ok().map(|()| folder),
        }
    }
}
