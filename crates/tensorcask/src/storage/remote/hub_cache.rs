//! Reads the files that the hub's own client has downloaded, in place of fetching them again. Nothing is written there.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Component, Path, PathBuf},
    sync::Arc,
};

use once_cell::race::OnceBox;
use serde::{Deserialize, de::IgnoredAny};

use super::{
    folder::entries_within,
    hub::{Hub, offline_variable},
};
use crate::{
    buffer::MayMap,
    error::{Error, ErrorKind, Result, err},
    parallel::Job,
    storage::{Entry, Fetches, Object, Opened, Span, Store, is_absence, local},
};

/// Why the hub is not asked.
enum Offline {
    Variable(&'static str),
    Failure(Error),
}

/// All files of a commit, as a download of a whole snapshot records them.
#[derive(Deserialize)]
struct Tree {
    format_version: u32,
    files: BTreeMap<String, IgnoredAny>,
}

/// One revision of a repository in the cache.
struct Revision {
    name: String,
    is_dataset: bool,
    /// It has `refs/REVISION`, `snapshots/COMMIT/`, `.no_exist/COMMIT/` and `trees/COMMIT.json`.
    root: PathBuf,
    disk: Arc<dyn Store>,
    /// Shared with the folders that ask the hub. A branch may have moved on, so the cache's own comes last.
    commit: Arc<OnceBox<String>>,
    offline: OnceBox<Offline>,
    tree: OnceBox<Option<Tree>>,
}

struct CachedFolder {
    online: Arc<dyn Store>,
    /// Within the repository: empty, or with a slash at its end.
    path: String,
    revision: Arc<Revision>,
}

fn is_commit(text: &str) -> bool {
    text.len() == 40 && text.bytes().all(|digit| digit.is_ascii_hexdigit())
}

fn stays_within(path: &str) -> bool {
    Path::new(path).components().all(|part| matches!(part, Component::Normal(_)))
}

/// The folder `online`, with the cache in front of it if that can matter.
pub(super) fn with_cache(
    online: Arc<dyn Store>,
    hub: &Hub<'_>,
    commit: Arc<OnceBox<String>>,
    map: Option<MayMap>,
) -> Arc<dyn Store> {
    let variable = offline_variable();
    let Some(root) = hub.cache_folder().filter(|root| variable.is_some() || root.is_dir()) else { return online };
    let (disk, (offline, tree)) = (local::locate(&root.join(""), map).store, Default::default());
    let name = hub.revision.to_string();
    let revision = Revision { name, is_dataset: hub.is_dataset(), root, disk, commit, offline, tree };
    if is_commit(&revision.name) {
        revision.commit.get_or_init(|| Box::new(revision.name.clone()));
    }
    if let Some(variable) = variable {
        revision.go_offline(Offline::Variable(variable));
    }
    Arc::new(CachedFolder { online, path: hub.path.into(), revision: Arc::new(revision) })
}

impl Revision {
    /// It becomes a part of paths, and may have come from a server.
    fn commit(&self) -> Option<&str> {
        self.commit.get().map(String::as_str).filter(|commit| is_commit(commit))
    }

    /// The commit that the revision stood for at the last download.
    fn last_commit(&self) -> Option<String> {
        let text = stays_within(&self.name).then(|| fs::read_to_string(self.root.join("refs").join(&self.name)))?;
        Some(text.ok()?.trim().to_owned()).filter(|commit| is_commit(commit))
    }

    fn go_offline(&self, reason: Offline) {
        self.offline.get_or_init(|| Box::new(reason));
        if let Some(commit) = self.last_commit() {
            self.commit.get_or_init(|| Box::new(commit));
        }
    }

    /// Returns `true` if the cache takes the hub's place after this failure, as it does in the hub's client.
    fn falls_back(&self, error: &Error) -> bool {
        let is_answer = matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Cancelled);
        if !is_answer && self.commit.get().is_none() && self.last_commit().is_some() {
            self.go_offline(Offline::Failure(error.clone()));
        }
        !is_answer && self.offline.get().is_some()
    }

    /// The key of `path` on the disk, if the part `kind` of the cache has that file.
    fn find(&self, kind: &str, path: &str) -> Option<PathBuf> {
        let key = Path::new(kind).join(self.commit()?).join(path);
        (stays_within(path) && self.root.join(&key).is_file()).then_some(key)
    }

    fn open(&self, key: &Path, job: &Job) -> Result<Object> {
        let object = self.disk.open_file(key, job)?;
        // A blob is named by its ETag, so the version is the same as for a reader that has no cache.
        let blob = fs::read_link(self.root.join(key)).ok();
        let tag = blob.as_deref().and_then(|blob| blob.file_name()?.to_str());
        let version = tag.map(|tag| format!("{} \"{tag}\"", object.bytes.len())).or(object.version);
        let has_failed = matches!(self.offline.get(), Some(Offline::Failure(_)));
        let notice = has_failed.then_some("the hub has failed or refused, so the copy in its cache is read");
        Ok(Object { version, notice, ..Object::of_bytes(object.bytes) })
    }

    fn tree(&self) -> Option<&Tree> {
        let read = || {
            let text = fs::read(self.root.join("trees").join(format!("{}.json", self.commit()?))).ok()?;
            serde_json::from_slice(&text).ok().filter(|tree: &Tree| tree.format_version == 1)
        };
        self.tree.get_or_init(|| Box::new(read())).as_ref()
    }

    /// Returns `true` if the repository is known to have no such file.
    fn lacks(&self, path: &str) -> bool {
        self.find(".no_exist", path).is_some() || self.tree().is_some_and(|tree| !tree.files.contains_key(path))
    }
}

impl Offline {
    /// For a file that the cache lacks.
    fn error(&self) -> Error {
        let reason = match self {
            Self::Failure(refusal) if is_absence(refusal) => return refusal.clone(),
            Self::Failure(error) => format!("the hub cannot be reached: {}", error.reason()),
            Self::Variable(name) => format!("{name} is set"),
        };
        io::Error::new(io::ErrorKind::NotFound, format!("it is not in the hub's cache, and {reason}")).into()
    }
}

impl CachedFolder {
    fn path_of(&self, key: &Path) -> String {
        format!("{}{}", self.path, key.to_string_lossy().trim_start_matches("./"))
    }

    fn has(&self, key: &Path) -> bool {
        self.revision.find("snapshots", &self.path_of(key)).is_some()
    }

    /// The outcome of opening `key`, unless it takes the hub to tell.
    fn cached(&self, key: &Path, job: &Job) -> Option<Result<Object>> {
        match self.revision.find("snapshots", &self.path_of(key)) {
            Some(key) => Some(self.revision.open(&key, job)),
            None => self.revision.offline.get().map(|offline| Err(offline.error())),
        }
    }

    /// The hub's first answer names the commit, so it is only then that the cache can be looked into.
    fn after(&self, fetched: Result<Object>, key: &Path, job: &Job) -> Result<Object> {
        match fetched {
            Err(error) if !self.revision.falls_back(&error) => Err(error),
            fetched => self.cached(key, job).unwrap_or(fetched),
        }
    }

    /// A file that has merely not been downloaded is an error: a reader would fill in for a chunk that is absent.
    fn unless_absent(&self, key: &Path, opened: Result<Object>) -> Result<Option<Object>> {
        match opened {
            Err(_) if self.revision.offline.get().is_some() && self.revision.lacks(&self.path_of(key)) => Ok(None),
            opened => opened.map(Some),
        }
    }

    fn list_cached(&self, offline: &Offline, job: &Job) -> Result<Option<Vec<Entry>>> {
        let Revision { disk, is_dataset, .. } = &*self.revision;
        let commit = self.revision.commit().ok_or_else(|| offline.error())?;
        let cached = match disk.folder(&Path::new("snapshots").join(commit).join(&self.path)) {
            Err(error) if is_absence(&error) => None,
            folder => folder?.list(job)?,
        };
        // The parts of a table have no index, so some of them would pass for all.
        let is_part = |entry: &Entry| entry.name.extension().is_some_and(|extension| extension == "parquet");
        if *is_dataset || cached.iter().flatten().any(is_part) {
            return Ok(self.revision.tree().map(|tree| entries_within(tree.files.keys(), &self.path)));
        }
        Ok(cached)
    }
}

impl Store for CachedFolder {
    fn name(&self, key: &Path) -> String {
        self.online.name(key)
    }

    fn open(&self, key: &Path, job: &Job) -> Result<Opened> {
        if key.as_os_str().is_empty() {
            return Ok(Opened::Folder);
        }
        let fetch = || self.after(self.online.open_file(key, job), key, job);
        self.cached(key, job).unwrap_or_else(fetch).map(Opened::File)
    }

    fn open_many(&self, keys: &[&Path], job: &Job) -> Result<Vec<Result<Object>>> {
        self.will_open(keys.len());
        let cached: Vec<_> = keys.iter().map(|key| self.cached(key, job)).collect();
        let others: Vec<_> = keys.iter().zip(&cached).filter(|(_, it)| it.is_none()).map(|(key, _)| *key).collect();
        let mut fetched = self.online.open_many(&others, job)?.into_iter();
        let mut next = || fetched.next().unwrap_or_else(|| Err(err!(Io, "it was not opened")));
        let outcome = |(key, cached): (&&Path, Option<_>)| cached.unwrap_or_else(|| self.after(next(), key, job));
        Ok(keys.iter().zip(cached).map(outcome).collect())
    }

    fn get_many<'a>(&'a self, keys: Vec<String>, span: Span, job: &'a Job) -> Fetches<'a> {
        let others: Vec<usize> = (0..keys.len()).filter(|&at| !self.has(keys[at].as_ref())).collect();
        let fetches = self.online.get_many(others.iter().map(|&at| keys[at].clone()).collect(), span, job);
        Box::new(move |position| {
            let key = Path::new(&keys[position]);
            let opened = match (self.cached(key, job), others.binary_search(&position)) {
                (Some(opened), _) => opened,
                (None, Ok(other)) => match fetches(other).transpose() {
                    Some(fetched) => self.after(fetched, key, job),
                    None => return Ok(None),
                },
                // It has been removed from the cache meanwhile.
                (None, Err(_)) => self.online.open_file(key, job),
            };
            self.unless_absent(key, opened)
        })
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn will_open(&self, count: usize) {
        self.revision.disk.will_open(count);
    }

    fn list(&self, job: &Job) -> Result<Option<Vec<Entry>>> {
        if let Some(offline) = self.revision.offline.get() {
            return self.list_cached(offline, job);
        }
        match self.online.list(job) {
            Err(error) if self.revision.falls_back(&error) => self.list(job),
            listed => listed,
        }
    }

    fn folder(&self, key: &Path) -> Result<Arc<dyn Store>> {
        let path = if key.as_os_str().is_empty() { self.path.clone() } else { self.path_of(key) + "/" };
        Ok(Arc::new(Self { online: self.online.folder(key)?, path, revision: self.revision.clone() }))
    }

    fn may_be_missing(&self, error: &Error) -> bool {
        self.online.may_be_missing(error)
    }

    fn may_be_folder(&self, _: &Path) -> bool {
        true
    }
}
