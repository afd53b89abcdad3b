//! The folder of a URL as a store.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::Arc,
};

use once_cell::race::OnceBox;
use serde::Deserialize;

use super::{
    location::{Hub, Location as Address, is_web, split_url, with_key},
    network::{RetryConfig, Task},
    object,
    store::{Stored, store_error},
};
use crate::{
    error::{Error, ErrorKind, Result, err, without_secrets},
    parallel::{Job, Workers},
    storage::{Location, Object, Opened, Store, is_absence, store::Entry},
};

const MAX_OPENED_AT_ONCE: usize = 32;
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

pub(in crate::storage) fn locate(url: &str) -> Result<Location> {
    let (folder, key) = split_url(url)?;
    let key = PathBuf::from(key);
    let store = Folder { url: folder, named: Some((key.clone(), url.into())), commit: Arc::default() };
    Ok(Location { store: Arc::new(store), key })
}

impl Folder {
    fn url_of(&self, key: &Path) -> Result<String> {
        match &self.named {
            Some((named, url)) if named == key => Ok(url.clone()),
            _ => with_key(&self.url, &key.to_string_lossy()),
        }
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
        let within = repository.siblings.iter().filter_map(|file| file.rfilename.strip_prefix(hub.path));
        let names: BTreeSet<_> =
            within.map(|rest| rest.split_once('/').map_or((rest, false), |(name, _)| (name, true))).collect();
        Ok(names.into_iter().map(|(name, is_folder)| Entry { name: name.into(), is_folder }).collect())
    }
}

fn list_objects(prefix: Stored, job: &Job) -> Result<Vec<Entry>> {
    let store = prefix.store(RetryConfig::from_env()?, false)?;
    let listing = Task::start(async move { store.list_with_delimiter(Some(&prefix.key)).await.map_err(store_error) })?
        .join(job)?;
    let files = listing.objects.iter().map(|object| (&object.location, false));
    let all = files.chain(listing.common_prefixes.iter().map(|folder| (folder, true)));
    Ok(all.filter_map(|(key, is_folder)| Some(Entry { name: key.filename()?.into(), is_folder })).collect())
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
