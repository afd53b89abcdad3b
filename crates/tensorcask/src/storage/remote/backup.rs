//! Copies of the objects of a set that must go before the new set is whole.

use std::path::{Path, PathBuf};

use super::{
    prefix::{Listed, Prefix},
    replace::staging_name,
};
use crate::{error::Result, parallel::Job, storage::save_id::SaveId};

/// Objects under one prefix, which have copies under a hidden one within it.
struct Group {
    url: String,
    folder: Prefix,
    hidden: Prefix,
    objects: Vec<Listed>,
}

fn split(path: &Path) -> (&str, &str) {
    path.to_str().and_then(|url| url.rsplit_once('/')).unwrap_or_default()
}

/// Dropping it leaves the copies in the store.
pub(super) struct Backup {
    hidden_name: String,
    groups: Vec<Group>,
}

impl Backup {
    /// Copies those of `paths` that exist. After a failure nothing is left, as far as the store allows.
    pub(super) fn of(paths: &[PathBuf], job: &Job) -> Result<Self> {
        let mut backup = Self { hidden_name: staging_name(SaveId::new().as_str()), groups: Vec::new() };
        match paths.chunk_by(|a, b| split(a).0 == split(b).0).try_for_each(|paths| backup.add(paths, job)) {
            Ok(()) => Ok(backup),
            Err(error) => {
                backup.remove();
                Err(error.context("cannot set the old files aside, so they stay"))
            }
        }
    }

    /// `paths` lie under one prefix.
    fn add(&mut self, paths: &[PathBuf], job: &Job) -> Result<()> {
        let url = split(&paths[0]).0;
        let (folder, mut objects) = (Prefix::parse(url)?, Vec::new());
        for name in paths.iter().map(|path| split(path).1) {
            objects.extend(folder.size_of(name, job)?.map(|len| (name.to_owned(), len)));
        }
        let hidden = folder.child(&self.hidden_name)?;
        // After a failure, some copies may have been made.
        let copied = folder.copy_to(&hidden, objects.clone(), job);
        self.groups.push(Group { url: url.into(), folder, hidden, objects });
        copied
    }

    /// The name of the prefix, for messages.
    pub(super) fn hidden_name(&self) -> &str {
        &self.hidden_name
    }

    /// Puts the objects back: `first` first, and the others in reverse, so that an index comes last.
    pub(super) fn restore(&self, first: Option<&PathBuf>) -> Result<()> {
        let objects = self.groups.iter().flat_map(|group| group.objects.iter().map(move |object| (group, object)));
        let mut order: Vec<_> = objects.rev().collect();
        order.sort_by_key(|(group, (name, _))| first.is_none_or(|first| split(first) != (&group.url, name)));
        let job = &Job::detached();
        order.into_iter().try_for_each(|(group, object)| group.hidden.copy_to(&group.folder, vec![object.clone()], job))
    }

    /// Removes the copies, as far as it can.
    pub(super) fn remove(self) {
        for Group { hidden, objects, .. } in &self.groups {
            let _ = hidden.remove(objects.iter().map(|(name, _)| name), &Job::detached());
        }
    }
}
