//! Folders that files are read from: on a disk, on a web server, on the hub or in an object store.

use std::{
    fs::Metadata,
    io,
    ops::ControlFlow,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{Region, Source, local, paths::as_url, remote};
use crate::{
    buffer::MayMap,
    error::{Error, ErrorKind, Result, bail, err},
    parallel::Job,
};

/// A folder. Keys are paths relative to it; the caller sees to it that they do not lead out.
pub(crate) trait Store: Send + Sync {
    /// The path or URL of `key`, for messages.
    fn name(&self, key: &Path) -> String;

    /// Opens whatever the user has named: a file or, on a disk, also a pipe or a folder.
    fn open(&self, key: &Path, job: &Job) -> Result<Opened>;

    /// Opens a regular file that another file has named.
    fn open_file(&self, key: &Path, job: &Job) -> Result<Object> {
        match self.open(key, job)? {
            Opened::File(object) => Ok(object),
            Opened::Folder => bail!(Corrupt, "it is no regular file"),
        }
    }

    /// Opens files that will be in use together, and returns the outcome for each.
    fn open_many(&self, keys: &[&Path], job: &Job) -> Result<Vec<Result<Object>>> {
        self.will_open(keys.len());
        Ok(keys.iter().map(|key| self.open_file(key, job)).collect())
    }

    /// Prepares to open many files of which `span` will be read, each soon after the one before. Where requests take
    /// long, several run ahead of the caller.
    fn get_many<'a>(&'a self, keys: Vec<String>, _span: Span, job: &'a Job) -> Fetches<'a> {
        Box::new(move |position| if_present(self.open_file(keys[position].as_ref(), job)))
    }

    /// Returns `true` if each request takes long, so that it pays to make few, and many at once.
    fn is_remote(&self) -> bool {
        false
    }

    /// Hands the key and the size of each file below the folder `key` to `visit`, until that breaks off. Keys start
    /// within that folder. Returns `false` if the store cannot tell.
    fn walk(&self, _key: &str, _job: &Job, _visit: Visit<'_>) -> Result<bool> {
        Ok(false)
    }

    /// Text that tells the folder `key` from any other, also from one that takes its place. Only disks have that.
    fn identity(&self, _key: &str) -> Option<String> {
        None
    }

    /// Returns `true` if the path of this folder is known to lead to another one by now, or to none.
    fn is_replaced(&self) -> bool {
        false
    }

    /// Says that so many files will be in use together, which may be more than the process can keep open.
    fn will_open(&self, _count: usize) {}

    /// The files and folders right within this one, in no order. `None` if the store lists nothing.
    fn list(&self, job: &Job) -> Result<Option<Vec<Entry>>>;

    /// The folder `key` within this one.
    fn folder(&self, key: &Path) -> Result<Arc<dyn Store>>;

    /// Returns `true` if `error`, from opening a file, can mean that there is none.
    fn may_be_missing(&self, error: &Error) -> bool {
        error.kind() == ErrorKind::NotFound
    }

    /// Returns `true` if `key` may be a folder although it did not open as one, as any prefix of a URL may.
    fn may_be_folder(&self, _key: &Path) -> bool {
        false
    }
}

/// The bytes of a file that come with the request that opens it. It may have fewer.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "remote"), allow(dead_code, reason = "a local file needs no request"))]
pub(crate) enum Span {
    First(u64),
    Last(u64),
}

/// Returns the file at a position among the keys, once and on any thread. `None` means that the store has said there
/// is no such file; a refusal is an error.
pub(crate) type Fetches<'a> = Box<dyn Fn(usize) -> Result<Option<Object>> + Sync + 'a>;

pub(crate) type Visit<'a> = &'a mut dyn FnMut(&str, u64) -> Result<ControlFlow<()>>;

pub(super) fn if_present<T>(found: Result<T>) -> Result<Option<T>> {
    match found {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        found => found.map(Some),
    }
}

impl dyn Store + '_ {
    /// As [`get_many`](Store::get_many), for one file.
    pub(crate) fn get(&self, key: &str, span: Span, job: &Job) -> Result<Option<Object>> {
        self.get_many(vec![key.into()], span, job)(0)
    }
}

pub(crate) enum Opened {
    File(Object),
    Folder,
}

pub(crate) struct Entry {
    pub(crate) name: PathBuf,
    pub(crate) is_folder: bool,
}

/// An open file.
#[derive(Clone)]
pub(crate) struct Object {
    pub(crate) bytes: Region,
    /// The same by positioned reads, if `bytes` is a mapping. Those fail without a signal where the file has been cut.
    pub(crate) unmapped: Option<Region>,
    /// Text that differs once the file has been changed, if there is any.
    pub(crate) version: Option<String>,
    /// Text that differs once a remote file has been written anew, even with the same bytes.
    pub(crate) stamp: String,
    /// What the user should know about how it was fetched.
    pub(crate) notice: Option<&'static str>,
    /// The path of a local file, and what was there.
    pub(super) local: Option<Arc<(PathBuf, Metadata)>>,
}

impl Object {
    pub(crate) fn of_bytes(bytes: Region) -> Self {
        Self { bytes, unmapped: None, version: None, stamp: String::new(), notice: None, local: None }
    }

    /// Returns `true` if the file's path now leads to another file, or to none.
    pub(crate) fn is_replaced(&self) -> bool {
        self.local.as_deref().is_some_and(|(path, opened)| !local::leads_to(path, opened))
    }

    /// Returns `true` if an append may grow the file in place while it is open, and reads would notice.
    pub(crate) fn can_grow(&self) -> bool {
        self.local.is_some() && self.unmapped.is_none()
    }
}

/// What a path or a URL names: a key in a store. The key is empty if it can only be the folder itself.
pub(crate) struct Location {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) key: PathBuf,
}

/// With `map`, local files are mapped.
pub(crate) fn locate(path: &Path, map: Option<MayMap>) -> Result<Location> {
    match as_url(path) {
        Some(url) => remote::locate(url, map),
        None => Ok(local::locate(path, map)),
    }
}

/// Returns `true` if the error can mean that there is no such file. A store tells those who may not list a bucket that
/// a missing object is forbidden.
pub(crate) fn is_absence(error: &Error) -> bool {
    error.io_error().is_some_and(|io| matches!(io.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied))
}

/// The folder of a user's own source.
struct Siblings(Arc<dyn Source>);

impl Location {
    /// A source, and the files that it can open beside itself.
    pub(crate) fn of_source(source: Arc<dyn Source>) -> Result<(Object, Arc<dyn Store>)> {
        Ok((Object::of_bytes(Region::of_source(source.clone())?), Arc::new(Siblings(source))))
    }
}

impl Store for Siblings {
    fn name(&self, key: &Path) -> String {
        Path::new(self.0.name()).with_file_name(key).display().to_string()
    }

    fn open(&self, key: &Path, _: &Job) -> Result<Opened> {
        let source = self.0.sibling(&key.to_string_lossy())?;
        Ok(Opened::File(Object::of_bytes(Region::of_source(source.into())?)))
    }

    fn list(&self, _: &Job) -> Result<Option<Vec<Entry>>> {
        Ok(None)
    }

    fn folder(&self, _: &Path) -> Result<Arc<dyn Store>> {
        Err(err!(Unsupported, "a source has no folders"))
    }
}
