//! The folder of a URL as a store.

use std::{
    collections::BTreeSet,
    ops::ControlFlow,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use once_cell::race::OnceBox;
use serde::Deserialize;

use super::{
    hub::{self, Hub},
    hub_cache::with_cache,
    keys::unmarked,
    location::{Location as Address, is_web, split_url, with_key},
    network::{MAX_OPENINGS, RetryConfig, Task, network},
    object,
    prefetch::PIECE,
    prefix::Prefix,
    store::{Purpose, Stored, store_error},
};
use crate::{
    buffer::MayMap,
    error::{Error, ErrorKind, Result, err, without_secrets},
    parallel::{Job, Workers, lock},
    storage::{Entry, Fetches, Location, Object, Opened, Span, Store, Visit, is_absence, store::if_present},
};

const MAX_OPENED_AT_ONCE: usize = 32;
/// What may be on its way, or waiting, for one caller of `get_many`.
const MAX_BYTES_AHEAD: u64 = 32 << 20;
/// Of the hub's description of a repository.
const MAX_LISTING: usize = 64 << 20;

struct Folder {
    /// Its path ends with a slash.
    url: String,
    /// The file that the user has named, with its URL as it was given: a signature may cover the very spelling.
    named: Option<(PathBuf, String)>,
    /// On the hub, all files come from the commit of the first, so that a push cannot mix two versions of a set.
    commit: Arc<OnceBox<String>>,
}

pub(in crate::storage) fn locate(url: &str, map: Option<MayMap>) -> Result<Location> {
    let url = hub::from_link(url).unwrap_or_else(|| url.into());
    let (folder, key) = split_url(&url)?;
    let (key, commit) = (PathBuf::from(key), Arc::<OnceBox<String>>::default());
    let store = Arc::new(Folder { url: folder.clone(), named: Some((key.clone(), url)), commit: commit.clone() });
    match Hub::parse(&folder)? {
        Some(hub) => Ok(Location { store: with_cache(store, &hub, commit, map), key }),
        None => Ok(Location { store, key }),
    }
}

/// What lies right within `folder`, given the paths of all files.
pub(super) fn entries_within<'a>(files: impl Iterator<Item = &'a String>, folder: &str) -> Vec<Entry> {
    let within = files.filter_map(|file| file.strip_prefix(folder));
    let names: BTreeSet<_> =
        within.map(|rest| rest.split_once('/').map_or((rest, false), |(name, _)| (name, true))).collect();
    names.into_iter().map(|(name, is_folder)| Entry { name: name.into(), is_folder }).collect()
}

impl Folder {
    fn url_of(&self, key: &Path) -> Result<String> {
        match &self.named {
            Some((named, url)) if named == key => Ok(url.clone()),
            _ => with_key(&self.url, &key.to_string_lossy()),
        }
    }

    fn start_fetch(&self, key: &str, span: Span) -> Result<Task<Object>> {
        let address = Address::parse(&self.url_of(key.as_ref())?, self.commit.get().map(String::as_str))?;
        let known_commit = self.commit.clone();
        Task::start(async move {
            let _turn = network()?.openings.acquire().await;
            let (object, commit) = object::fetch(address, span).await?;
            if let Some(commit) = commit {
                known_commit.get_or_init(|| Box::new(commit));
            }
            Ok(object)
        })
    }

    fn list_hub(&self, hub: &Hub<'_>, job: &Job) -> Result<Vec<Entry>> {
        #[derive(Deserialize)]
        struct Repository {
            sha: Option<String>,
            siblings: Vec<Sibling>,
        }
        #[derive(Deserialize)]
        struct Sibling {
            rfilename: String,
        }
        let (answer, _) = object::open(hub.description(self.commit.get().map(String::as_str))?, job)?;
        let repository: Repository = serde_json::from_slice(&answer.bytes.in_job(job).head(MAX_LISTING)?)
            .map_err(|error| err!(Io, "the hub's list of files is malformed: {error}"))?;
        if let Some(commit) = repository.sha {
            self.commit.get_or_init(|| Box::new(commit));
        }
        Ok(entries_within(repository.siblings.iter().map(|file| &file.rfilename), hub.path))
    }
}

fn list_objects(prefix: Stored, job: &Job) -> Result<Vec<Entry>> {
    let store = prefix.store(RetryConfig::from_env()?, Purpose::Reading)?;
    let listing = Task::start(async move { store.list_with_delimiter(Some(&prefix.key)).await.map_err(store_error) })?
        .join(job)?;
    let files = listing.objects.iter().map(|object| (&object.location, false));
    let all = files.chain(listing.common_prefixes.iter().map(|folder| (folder, true)));
    let name = |key: &object_store::path::Path| Some(unmarked(key.filename()?)).filter(|name| !name.is_empty());
    Ok(all.filter_map(|(key, is_folder)| Some(Entry { name: name(key)?.into(), is_folder })).collect())
}

impl Store for Folder {
    fn name(&self, key: &Path) -> String {
        without_secrets(&self.url_of(key).unwrap_or_else(|_| self.url.clone()))
    }

    fn open(&self, key: &Path, job: &Job) -> Result<Opened> {
        if key.as_os_str().is_empty() {
            return Ok(Opened::Folder);
        }
        let address = Address::parse(&self.url_of(key)?, self.commit.get().map(String::as_str))?;
        let (object, commit) = object::open(address, job)?;
        if let Some(commit) = commit {
            self.commit.get_or_init(|| Box::new(commit));
        }
        Ok(Opened::File(object))
    }

    fn open_many(&self, keys: &[&Path], job: &Job) -> Result<Vec<Result<Object>>> {
        let mut opened: Vec<_> = keys.iter().map(|_| None).collect();
        let waiting = Workers { threads: MAX_OPENED_AT_ONCE, ..job.workers() }.job(0);
        waiting.for_each(keys.iter().zip(&mut opened).collect(), u64::MAX, |(key, outcome)| {
            *outcome = Some(self.open_file(key, &waiting));
            Ok(())
        })?;
        Ok(opened.into_iter().flatten().collect())
    }

    fn get_many<'a>(&'a self, keys: Vec<String>, span: Span, job: &'a Job) -> Fetches<'a> {
        let (Span::First(len) | Span::Last(len)) = span;
        let ahead = MAX_OPENINGS.min((MAX_BYTES_AHEAD / len.clamp(1, PIECE)) as usize);
        let started = Mutex::new(Vec::new());
        Box::new(move |position| {
            let mut tasks = lock(&started);
            while tasks.len() < keys.len().min(position + ahead) {
                let task = self.start_fetch(&keys[tasks.len()], span);
                tasks.push(Some(task));
            }
            let task = tasks[position].take();
            drop(tasks);
            if_present(task.unwrap_or_else(|| self.start_fetch(&keys[position], span))?.join(job))
        })
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn walk(&self, key: &str, job: &Job, visit: Visit<'_>) -> Result<bool> {
        let Address::Stored(folder) = Address::parse(&with_key(&self.url, key)?, None)? else { return Ok(false) };
        let listed = Prefix::of(folder, Purpose::Reading)?.list(job, |page| {
            for (key, len) in page {
                if visit(&unmarked(&key), len)?.is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
            Ok(ControlFlow::Continue(()))
        });
        match listed {
            Err(error) if is_absence(&error) => Ok(false),
            listed => listed.map(|()| true),
        }
    }

    fn list(&self, job: &Job) -> Result<Option<Vec<Entry>>> {
        let listed = match Hub::parse(&self.url)? {
            Some(hub) => self.list_hub(&hub, job),
            None => match Address::parse(&self.url, None)? {
                Address::Web(_) => return Ok(None),
                Address::Stored(prefix) => list_objects(prefix, job),
            },
        };
        match listed {
            // Mirrors of the hub, and keys that may only read, still serve the files.
            Err(error) if is_absence(&error) => Ok(None),
            listed => listed.map(Some),
        }
    }

    fn folder(&self, key: &Path) -> Result<Arc<dyn Store>> {
        let url = if key.as_os_str().is_empty() {
            self.url.clone()
        } else {
            with_key(&self.url, &format!("{}/", key.display()))?
        };
        Ok(Arc::new(Self { url, named: None, commit: self.commit.clone() }))
    }

    fn may_be_missing(&self, error: &Error) -> bool {
        error.kind() == ErrorKind::NotFound || (!is_web(&self.url) && is_absence(error))
    }

    fn may_be_folder(&self, _: &Path) -> bool {
        true
    }
}
