//! Writes single objects under a prefix: in place, or into a save that another process has begun.

use std::sync::Mutex;

use object_store::PutOptions;

use super::{
    lock::PrefixLock,
    prefix::{Prefix, Requests},
    replace::{NewObject, RemoteFolder, check_target, staging_name},
};
use crate::{
    error::Result,
    parallel::{Job, lock},
    storage::{
        FolderLayout, FolderTransaction, FolderWriter, NewFile,
        folder::{UNFINISHED, broken_off, has_ended},
        update::FolderEditor,
    },
};

struct RemoteEditor {
    url: String,
    layout: &'static FolderLayout,
    target: Prefix,
    /// They end before the lock does.
    requests: Requests,
    lock: PrefixLock,
    exists: bool,
    job: Job,
}

pub(in crate::storage) fn edit_folder(
    url: &str,
    layout: &'static FolderLayout,
    job: &Job,
) -> Result<Box<dyn FolderEditor>> {
    let target = Prefix::parse(url)?;
    check_target(&target, layout, job)?;
    let mut lock = PrefixLock::acquire(&target, job)?;
    let exists = check_target(&target, layout, job)?;
    lock.is_unfinished &= !exists;
    let (url, requests, job) = (url.into(), Requests::default(), job.clone());
    Ok(Box::new(RemoteEditor { url, layout, target, requests, lock, exists, job }))
}

impl FolderWriter for RemoteEditor {
    fn create(&self, key: &str) -> Result<Box<dyn NewFile>> {
        NewObject::create(&self.target, key, &self.job)
    }

    fn put(&self, key: &str, bytes: Vec<u8>) -> Result<()> {
        self.target.put(key, bytes, PutOptions::default(), &self.requests, &self.job)
    }
}

impl FolderEditor for RemoteEditor {
    fn exists(&self) -> Result<bool> {
        if self.lock.is_unfinished { Err(broken_off()) } else { Ok(self.exists) }
    }

    fn flush(&self) -> Result<()> {
        self.requests.wait(&Job::detached())?;
        self.lock.check(&Job::detached())
    }

    fn remove(&self, keys: &[String]) -> Result<()> {
        self.target.remove(keys, &Job::detached())
    }

    fn into_transaction(self: Box<Self>) -> Result<Box<dyn FolderTransaction>> {
        Ok(Box::new(RemoteFolder::begin(&self.url, self.layout, Some(self.lock), self.exists, &self.job)?))
    }
}

/// A save that fails removes its sign first, and then its objects. So a part that still finds the sign after writing
/// will be removed with them, and any other removes itself.
struct Joined {
    staging: Prefix,
    requests: Requests,
    written: Mutex<Vec<String>>,
    is_checked: bool,
    job: Job,
}

pub(in crate::storage) fn join_folder(url: &str, id: &str, job: &Job) -> Result<Box<dyn FolderTransaction>> {
    let (staging, (requests, written)) = (Prefix::parse(url)?.child(&staging_name(id))?, Default::default());
    Ok(Box::new(Joined { staging, requests, written, is_checked: false, job: job.clone() }))
}

impl Joined {
    fn check(&mut self) -> Result<()> {
        let job = &Job::detached();
        self.is_checked = true;
        let written = self.requests.wait(job);
        if self.staging.has(UNFINISHED, job)? {
            return written;
        }
        let keys = std::mem::take(&mut *lock(&self.written));
        self.staging.remove(keys, job).and(Err(has_ended()))
    }
}

impl FolderWriter for Joined {
    fn create(&self, key: &str) -> Result<Box<dyn NewFile>> {
        lock(&self.written).push(key.into());
        NewObject::create(&self.staging, key, &self.job)
    }

    fn put(&self, key: &str, bytes: Vec<u8>) -> Result<()> {
        lock(&self.written).push(key.into());
        self.staging.put(key, bytes, PutOptions::default(), &self.requests, &self.job)
    }
}

impl FolderTransaction for Joined {
    fn commit(mut self: Box<Self>) -> Result<()> {
        self.check()
    }
}

impl Drop for Joined {
    fn drop(&mut self) {
        if !self.is_checked {
            let _ = self.check();
        }
    }
}
