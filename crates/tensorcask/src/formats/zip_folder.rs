//! The members of a zip file as a store, for the formats that are folders.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
    path::Path,
    sync::Arc,
};

use super::detect::is_macos_metadata;
use crate::{
    error::{Result, err},
    parallel::Job,
    storage::{Access, Entry, Fetches, Object, Opened, Pass, Span, Store, Visit},
    zip::{self, Zip},
};

/// A member of up to this size is read as it is opened, so that its CRC is checked whatever part of it is needed.
const MAX_READ_AT_ONCE: u64 = 4 << 20;

struct Members {
    zip: Zip,
    /// The number of each key's entry. Rewriting a key appends to a zip file, so the last one counts.
    numbers: BTreeMap<String, usize>,
    verify: bool,
}

pub(super) struct ZipFolder {
    members: Arc<Members>,
    /// Empty, or with a slash at its end.
    prefix: String,
}

fn as_prefix(folder: &str) -> String {
    if folder.is_empty() { String::new() } else { format!("{folder}/") }
}

impl ZipFolder {
    /// Some tools of Windows write backslashes, and some of Unix start with `./`.
    pub(super) fn key_of(entry: &zip::Entry) -> String {
        entry.name.replace('\\', "/").trim_start_matches("./").trim_start_matches('/').into()
    }

    /// The folder that has one of `markers`, and all members within it. Most tools zip a folder with its name.
    pub(super) fn root_with(zip: &Zip, markers: &[&str]) -> Option<String> {
        let is_marker =
            |entry: &&zip::Entry| entry.name.rsplit(['/', '\\']).next().is_some_and(|it| markers.contains(&it));
        let top = zip.entries.iter().filter(is_marker).map(Self::key_of).min_by_key(|key| key.matches('/').count())?;
        let root = top.rsplit_once('/').map_or("", |(folder, _)| folder);
        let is_beside = |entry: &zip::Entry| {
            let key = Self::key_of(entry);
            is_marker(&entry) && !key.starts_with(&as_prefix(root)) && !is_macos_metadata(&key)
        };
        // Several stores side by side are the members of one group.
        let root = if zip.entries.iter().any(is_beside) { root.rsplit_once('/').map_or("", |it| it.0) } else { root };
        Some(root.into())
    }

    pub(super) fn open(zip: &Zip, root: &str, verify: bool) -> Arc<dyn Store> {
        let keys = zip.entries.iter().map(Self::key_of).zip(0..).filter(|(key, _)| !key.ends_with('/'));
        let members = Members { zip: zip.clone(), numbers: keys.collect(), verify };
        Arc::new(Self { members: Arc::new(members), prefix: as_prefix(root) })
    }

    fn entry(&self, key: &str) -> Option<&zip::Entry> {
        Some(&self.members.zip.entries[*self.members.numbers.get(&format!("{}{key}", self.prefix))?])
    }

    /// The members below `prefix` whose keys are `start` or come after it, with the rest of their keys.
    fn below<'a>(&'a self, prefix: &'a str, start: &str) -> impl Iterator<Item = (&'a str, &'a zip::Entry)> + use<'a> {
        let members = self.members.numbers.range::<str, _>((Bound::Included(start), Bound::Unbounded));
        members.map_while(move |(key, &number)| Some((key.strip_prefix(prefix)?, &self.members.zip.entries[number])))
    }

    fn fetch(&self, entry: &zip::Entry, span: Span, job: &Job) -> Result<Object> {
        let member = self.members.zip.member_in(entry, job)?;
        let bytes = match span {
            _ if entry.len <= MAX_READ_AT_ONCE || member.contents.access() != Access::Random => {
                member.checked().spooled(Pass { whole: true, verify: self.members.verify, job })?
            }
            Span::First(len) if len >= entry.len => member.checked(),
            // It will be read in parts, none of which the CRC covers.
            _ => member.contents,
        };
        Ok(Object::of_bytes(bytes))
    }
}

impl Store for ZipFolder {
    fn name(&self, key: &Path) -> String {
        format!("{}{}", self.prefix, key.display())
    }

    fn open(&self, key: &Path, job: &Job) -> Result<Opened> {
        let entry =
            self.entry(&key.to_string_lossy()).ok_or_else(|| err!(NotFound, "the zip file has no such member"))?;
        self.fetch(entry, Span::First(u64::MAX), job).map(Opened::File)
    }

    fn get_many<'a>(&'a self, keys: Vec<String>, span: Span, job: &'a Job) -> Fetches<'a> {
        let entries: Vec<_> = keys.iter().map(|key| self.entry(key)).collect();
        for entry in entries.iter().flatten().filter(|entry| entry.len <= MAX_READ_AT_ONCE) {
            self.members.zip.prefetch_member(entry, job);
        }
        Box::new(move |position| entries[position].map(|entry| self.fetch(entry, span, job)).transpose())
    }

    fn is_remote(&self) -> bool {
        self.members.zip.prefetches()
    }

    fn walk(&self, key: &str, _: &Job, visit: Visit<'_>) -> Result<bool> {
        let prefix = format!("{}{}", self.prefix, as_prefix(key));
        for (key, entry) in self.below(&prefix, &prefix) {
            if visit(key, entry.stored_len())?.is_break() {
                break;
            }
        }
        Ok(true)
    }

    fn list(&self, _: &Job) -> Result<Option<Vec<Entry>>> {
        let (mut names, mut start) = (BTreeSet::new(), self.prefix.clone());
        while let Some((rest, _)) = self.below(&self.prefix, &start).next() {
            let (name, is_folder) = rest.split_once('/').map_or((rest, false), |(folder, _)| (folder, true));
            // The next key that lies neither in this folder nor at this file. `0` follows the slash.
            start = format!("{}{name}{}", self.prefix, if is_folder { '0' } else { '\0' });
            names.extend((!name.is_empty()).then_some((name, is_folder)));
        }
        Ok(Some(names.into_iter().map(|(name, is_folder)| Entry { name: name.into(), is_folder }).collect()))
    }

    fn folder(&self, key: &Path) -> Result<Arc<dyn Store>> {
        let prefix = format!("{}{}", self.prefix, as_prefix(&key.to_string_lossy()));
        Ok(Arc::new(Self { members: self.members.clone(), prefix }))
    }
}
