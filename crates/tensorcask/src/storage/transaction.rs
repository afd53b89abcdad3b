//! Replacing a file or a set of files. Every save goes through here.
//!
//! Whatever happens, a reader finds the old files, the new ones or an error, and never a mixture that opens.

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use super::{Output, local, paths::as_url, remote};
use crate::{error::Result, parallel::Job};

/// What stands before and after the random letters in the name of an unfinished file.
pub(super) const TEMPORARY: (&str, &str) = (".tensorcask-", ".tmp");

pub(crate) fn is_temporary_name(name: &str) -> bool {
    let random = name.strip_prefix(TEMPORARY.0).and_then(|rest| rest.strip_suffix(TEMPORARY.1));
    random.is_some_and(|random| random.bytes().all(|byte| byte.is_ascii_alphanumeric()))
}

/// How a file gets to its place.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Durability {
    /// `None` syncs only when a file is replaced.
    pub(crate) sync: Option<bool>,
    /// Writes straight to the target, for mounts that cannot rename.
    pub(crate) direct: bool,
}

/// Finds the files that a transaction replaces. Those that make a set visible, such as its index, come first.
pub(crate) type OldFiles<'a> = &'a dyn Fn() -> Result<Vec<PathBuf>>;

/// New files, which take their places together. Dropping it without a commit leaves all as it was.
pub(crate) trait Transaction: Send + Sync {
    /// Starts the file that will be `path`, or what that leads to.
    fn create(&self, path: &Path) -> Result<Box<dyn NewFile>>;

    /// The same for a file that an index will name. It takes the place of a link, so as to lie beside the index.
    fn create_member(&self, path: &Path) -> Result<Box<dyn NewFile>> {
        self.create(path)
    }

    /// Takes a file that was written apart for a member of the new set. It gets the old set's permissions, and is synced.
    fn adopt(&self, _path: &Path) -> Result<()> {
        Ok(())
    }

    /// Returns `true` if files can change their names. Where they cannot, a set stays whole only if its new members
    /// have other names than the old ones.
    fn can_rename(&self) -> bool;

    /// Puts the finished files in place, in the order in which they were finished, and removes the old ones.
    fn commit(self: Box<Self>, commit: Commit<'_>) -> Result<()>;
}

/// A file that is being written. Dropping it without `finish` leaves it out of its transaction.
pub(crate) trait NewFile: Write + Send {
    /// For writing all of the file in one go, in place of `Write`.
    fn output(&mut self) -> Output<'_>;

    /// Returns the length of the file, if it is a regular one.
    fn finish(self: Box<Self>) -> Result<Option<u64>>;
}

/// The file that names the members of a set.
pub(crate) struct Index<'a> {
    pub(crate) path: &'a Path,
    /// Its text, given the names under which the transaction's files are found.
    pub(crate) text: &'a dyn Fn(&[String]) -> String,
}

/// How the new files relate to the old.
#[derive(Default)]
pub(crate) struct Commit<'a> {
    /// Those that no new file takes the place of are removed.
    pub(crate) old_files: Option<OldFiles<'a>>,
    /// With an index, a reader finds a whole set at every moment.
    pub(crate) index: Option<Index<'a>>,
    /// Whether readers find the members by their numbers, so that all old ones must go before a new one comes.
    pub(crate) is_numbered: bool,
    /// Runs before anything is changed, while other commits with a check or with old files wait.
    pub(crate) check: Option<&'a dyn Fn() -> Result<()>>,
}

/// Starts to replace the file or the set that is known by `path`. New files get the permissions of the old ones.
pub(crate) fn begin(
    path: &Path,
    durability: Durability,
    old_files: OldFiles<'_>,
    job: &Job,
) -> Result<Box<dyn Transaction>> {
    match as_url(path) {
        Some(_) => remote::begin(path, job),
        None => Ok(Box::new(local::LocalTransaction::begin(path, durability, &old_files()?, job))),
    }
}

impl dyn NewFile {
    /// Writes all of the file, and finishes it.
    pub(crate) fn fill(mut self: Box<Self>, write: impl FnOnce(&mut Output<'_>) -> Result<()>) -> Result<()> {
        let mut output = self.output();
        write(&mut output)?;
        output.flush()?;
        self.finish().map(drop)
    }
}

/// Removes a file or an object that is no part of any set.
pub(crate) fn remove(path: &Path) -> Result<()> {
    if as_url(path).is_some() { remote::remove(path) } else { Ok(std::fs::remove_file(path)?) }
}

/// Replaces one file that is no part of a set.
pub(crate) fn write_file(path: &Path, bytes: &[u8], durability: Durability, job: &Job) -> Result<()> {
    let transaction = begin(path, durability, &|| Ok(Vec::new()), job)?;
    transaction.create(path)?.fill(|output| output.write(bytes))?;
    transaction.commit(Commit::default())
}
