//! Replacing a folder that is one format's, such as a Zarr store or a distributed checkpoint.
//!
//! Whatever happens, a reader finds the old folder, the new one or an error, and never a mixture that opens.

use std::path::Path;

use super::{Durability, NewFile, local, paths::as_url, remote};
use crate::{
    error::{Error, Result, bail, err},
    parallel::Job,
};

/// Lies in a folder while its files are changed one by one. It shows that a folder without a marker is ours.
pub(super) const UNFINISHED: &str = ".tensorcask-unfinished.tmp";

/// Which files of a folder are a format's. A key is a path within the folder, with `/` between its parts.
pub(crate) struct FolderLayout {
    /// The names of the files without which no reader opens the folder, or a folder within it. Where files are changed
    /// one by one, these are the first to go and the last to come. They are small.
    pub(crate) markers: &'static [&'static str],
    /// Returns `true` for every key that the format may have, markers too. A save leaves all other files in place.
    pub(crate) is_member: fn(&str) -> bool,
}

impl FolderLayout {
    /// How many folders lie above `key`, if it is a marker.
    pub(super) fn marker_depth(&self, key: &str) -> Option<usize> {
        let name = key.rsplit('/').next()?;
        (self.markers.contains(&name) && (self.is_member)(key)).then(|| key.matches('/').count())
    }

    /// Fails unless the folder is of this format, or holds nothing of the user's.
    pub(super) fn check_replaceable(&self, has: impl Fn(&str) -> bool, is_empty: bool) -> Result<()> {
        if is_empty || has(UNFINISHED) || self.markers.iter().any(|marker| has(marker)) {
            return Ok(());
        }
        bail!(
            InvalidArgument,
            "this folder holds other files and no {}, so it is not replaced; choose another name, or remove it first",
            self.markers.join(" or ")
        )
    }
}

/// Takes the files of a folder, from any thread. The caller sees to it that no key leads out, and that none comes twice.
pub(crate) trait FolderWriter: Send + Sync {
    /// Starts a file that is written a piece at a time.
    fn create(&self, key: &str) -> Result<Box<dyn NewFile>>;

    /// Writes a whole file. It may still be on its way when this returns, so that a later call reports its failure.
    fn put(&self, key: &str, bytes: Vec<u8>) -> Result<()> {
        self.create(key)?.fill(|output| output.write(&bytes))
    }
}

/// A new folder, which takes the place of the old one. Dropping it without a commit leaves all as it was.
pub(crate) trait FolderTransaction: FolderWriter {
    fn commit(self: Box<Self>) -> Result<()>;
}

/// Starts to replace the folder `path`, or to create it. Fails if something else is there.
pub(crate) fn begin_folder(
    path: &Path,
    layout: &'static FolderLayout,
    durability: Durability,
    job: &Job,
) -> Result<Box<dyn FolderTransaction>> {
    if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("zip")) {
        bail!(Unsupported, "this format is written as a folder, not as a zip file; zip the folder afterwards");
    }
    match as_url(path) {
        Some(url) => remote::begin_folder(url, layout, job),
        None => local::begin_folder(path, layout, durability, job),
    }
}

/// As [`begin_folder`], and returns the id by which other processes can [join](join_folder) the transaction.
pub(crate) fn share_folder(
    path: &Path,
    layout: &'static FolderLayout,
    durability: Durability,
    job: &Job,
) -> Result<(Box<dyn FolderTransaction>, String)> {
    match as_url(path) {
        Some(url) => remote::share_folder(url, layout, job),
        None if durability.direct => bail!(Unsupported, "a folder that many write together cannot be written directly"),
        None => local::share_folder(path, layout, durability, job),
    }
}

/// Adds files to the transaction called `id`, none of them a marker. They are a part of it once this one is committed.
pub(crate) fn join_folder(
    path: &Path,
    layout: &'static FolderLayout,
    id: &str,
    job: &Job,
) -> Result<Box<dyn FolderTransaction>> {
    match as_url(path) {
        _ if !id.bytes().all(|digit| digit.is_ascii_hexdigit()) => bail!(InvalidArgument, "{id:?} is no id of a save"),
        Some(url) => remote::join_folder(url, id, job),
        None => local::join_folder(path, layout, id),
    }
}

/// For a writer that finds no sign of the save that it is a part of.
pub(crate) fn has_ended() -> Error {
    err!(Io, "the save has failed or ended, or this worker sees another folder")
}

/// For a writer that would build on a folder whose files were being exchanged.
pub(super) fn broken_off() -> Error {
    err!(Io, "a save of this folder has been broken off, so there is nothing whole to append to; save it anew")
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const LAYOUT: FolderLayout =
        FolderLayout { markers: &["index"], is_member: |key| key.ends_with("index") || key.ends_with(".part") };

    fn begin(path: &Path, direct: bool, keys: &[&str]) -> Result<Box<dyn FolderTransaction>> {
        let transaction = begin_folder(path, &LAYOUT, Durability { sync: None, direct }, &Job::detached())?;
        keys.iter().try_for_each(|key| transaction.put(key, keys.len().to_string().into()))?;
        Ok(transaction)
    }

    fn names(folder: &Path) -> Vec<String> {
        let entries = fs::read_dir(folder).unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    #[test]
    fn stale_members_go_and_other_files_stay() {
        for direct in [false, true] {
            let parent = tempfile::tempdir().unwrap();
            let path = parent.path().join("run");
            begin(&path, direct, &["a/b/1.part", "c/2.part", "index"]).unwrap().commit().unwrap();
            fs::write(path.join("a/notes.txt"), "mine").unwrap();
            begin(&path, direct, &["3.part", "index"]).unwrap().commit().unwrap();
            assert_eq!(names(parent.path()), ["run"]);
            assert_eq!(names(&path), ["3.part", "a", "index"]);
            assert_eq!(names(&path.join("a")), ["notes.txt"]);
            assert_eq!(fs::read_to_string(path.join("index")).unwrap(), "2");
        }
    }

    #[test]
    fn a_transaction_that_is_dropped_leaves_no_trace() {
        let parent = tempfile::tempdir().unwrap();
        let path = parent.path().join("run");
        begin(&path, false, &["index"]).unwrap().commit().unwrap();
        drop(begin(&path, false, &["1.part", "index"]).unwrap());
        assert_eq!((names(parent.path()), names(&path)), (vec!["run".into()], vec!["index".into()]));
    }

    #[test]
    fn a_folder_or_a_file_of_the_users_is_not_replaced() {
        let parent = tempfile::tempdir().unwrap();
        fs::write(parent.path().join("1.part"), "mine").unwrap();
        for path in [parent.path(), &parent.path().join("1.part")] {
            assert_eq!(begin(path, false, &[]).err().unwrap().kind(), crate::ErrorKind::InvalidArgument);
        }
    }
}
