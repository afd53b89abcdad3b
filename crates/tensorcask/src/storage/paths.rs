//! What can be asked about a path, whether it is local or a URL.

use std::{
    borrow::Cow,
    ffi::OsStr,
    fs::File,
    path::{Path, PathBuf},
};

use super::{Durability, is_absence, locate, temporary_file};
use crate::{error::Result, parallel::Job};

/// A `file` URL that gets this far is one that [`local_path`] has found no path for.
const SCHEMES: [&str; 9] = ["http", "https", "hf", "s3", "s3a", "gs", "gcs", "az", "file"];

pub(super) fn as_url(path: &Path) -> Option<&str> {
    let text = path.to_str()?;
    let (scheme, _) = text.split_once("://")?;
    SCHEMES.iter().any(|known| known.eq_ignore_ascii_case(scheme)).then_some(text)
}

/// The path that a `file://` URL stands for; anything else as it is. Every call that takes a path starts with this.
pub(crate) fn local_path(path: &Path) -> Cow<'_, Path> {
    let decode = || {
        let (_, rest) = as_url(path)?.split_once("://").filter(|(scheme, _)| scheme.eq_ignore_ascii_case("file"))?;
        let rest = Some(rest.strip_prefix("localhost").unwrap_or(rest)).filter(|rest| rest.starts_with('/'))?;
        let rest = if cfg!(windows) && rest.get(2..3) == Some(":") { &rest[1..] } else { rest };
        // What would be a control character numbers shards, as `%06d` does.
        let rest = rest.replace("%0", "%250").replace("%1", "%251");
        let bytes: Vec<u8> = percent_encoding::percent_decode_str(&rest).collect();
        #[cfg(unix)]
        return Some(<std::ffi::OsString as std::os::unix::ffi::OsStringExt>::from_vec(bytes).into());
        #[cfg(not(unix))]
        String::from_utf8(bytes).ok().map(PathBuf::from)
    };
    decode().map_or(Cow::Borrowed(path), Cow::Owned)
}

/// As `Path::with_file_name`, which would turn the key `a//b` into `a/name`.
pub(crate) fn beside(path: &Path, name: impl AsRef<OsStr>) -> PathBuf {
    match as_url(path).and_then(|url| url.rsplit_once('/')).filter(|(_, old)| !old.is_empty()) {
        Some((folder, _)) => format!("{folder}/{}", name.as_ref().to_string_lossy()).into(),
        None => path.with_file_name(name),
    }
}

/// A path or URL as messages show it: a web URL lacks its password and its query, which may hold a token.
///
/// ```
/// assert_eq!(tensorcask::display_name("https://me:secret@example.org/a.npy?token=1"), "https://example.org/a.npy");
/// ```
pub fn display_name(path: impl AsRef<Path>) -> String {
    crate::error::without_secrets(&path.as_ref().to_string_lossy())
}

/// A path or URL that names the same file after the working directory has changed.
///
/// ```
/// assert!(tensorcask::absolute_path("a.npy").is_absolute());
/// assert_eq!(tensorcask::absolute_path("s3://bucket/a.npy").to_str(), Some("s3://bucket/a.npy"));
/// ```
pub fn absolute_path(path: impl AsRef<Path>) -> PathBuf {
    let path = &*local_path(path.as_ref());
    if path.is_absolute() || as_url(path).is_some() {
        return path.into();
    }
    std::env::current_dir().unwrap_or_default().join(path)
}

/// A spelling that is the same for all paths that lead to one existing file or folder.
pub(crate) fn canonical_path(path: &Path) -> Result<PathBuf> {
    if as_url(path).is_some() { Ok(path.into()) } else { Ok(path.canonicalize()?) }
}

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Returns `true` if `path` is a regular file or an object.
pub(crate) fn exists(path: &Path, job: &Job) -> Result<bool> {
    if as_url(path).is_none() {
        return Ok(path.is_file());
    }
    let location = locate(path, None)?;
    match location.store.open_file(&location.key, job) {
        Ok(_) => Ok(true),
        Err(error) if is_absence(&error) => Ok(false),
        Err(error) => Err(error),
    }
}

/// Returns `true` if `path` is a pipe or a device, which can be read only once, and where no write can be taken back.
pub(crate) fn is_special(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir())
}

/// The names of the files in the folder of `path`. `None` if it is missing or cannot be listed.
pub(crate) fn names_beside(path: &Path, job: &Job) -> Option<Vec<PathBuf>> {
    let entries = locate(path, None).ok()?.store.list(job).ok()??;
    Some(entries.into_iter().filter(|entry| !entry.is_folder).map(|entry| entry.name).collect())
}

/// A nameless file for what will be written to `path`: on the same disk, where that is one.
pub(crate) fn spool_beside(path: &Path, durability: Durability) -> Result<File> {
    if as_url(path).is_some() || durability.direct || is_special(path) || path.is_dir() {
        return temporary_file();
    }
    Ok(tempfile::tempfile_in(folder_of(path))?)
}

/// Folders that were made for a save. Those that are still empty when this is dropped are removed again.
#[derive(Default)]
pub(crate) struct NewFolders(Vec<PathBuf>);

impl NewFolders {
    /// Makes the folder `path` and those above it. An object store needs none.
    pub(crate) fn create(&mut self, path: &Path) -> Result<()> {
        if as_url(path).is_some() {
            return Ok(());
        }
        let missing = path.ancestors().take_while(|folder| !folder.as_os_str().is_empty() && !folder.exists());
        let missing: Vec<PathBuf> = missing.map(PathBuf::from).collect();
        self.0.extend(missing.into_iter().rev());
        Ok(std::fs::create_dir_all(path)?)
    }
}

impl Drop for NewFolders {
    fn drop(&mut self) {
        self.0.iter().rev().for_each(|folder| _ = std::fs::remove_dir(folder));
    }
}
