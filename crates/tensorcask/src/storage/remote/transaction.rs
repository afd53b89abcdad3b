//! Replaces objects in a store, which has no renames. All are uploaded before the first is completed.

use std::{
    collections::HashSet,
    io::{self, Write},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use super::{
    backup::Backup,
    upload::{Upload, remove},
};
use crate::{
    error::Result,
    parallel::{Job, lock},
    storage::{Commit, NewFile, Output, Transaction},
};

type Uploads = Arc<Mutex<Vec<(PathBuf, Upload)>>>;

struct RemoteTransaction {
    /// What the file or the set is known by.
    path: PathBuf,
    finished: Uploads,
    job: Job,
}

struct RemoteFile {
    path: PathBuf,
    upload: Upload,
    len: u64,
    finished: Uploads,
}

pub(in crate::storage) fn begin(path: &Path, job: &Job) -> Result<Box<dyn Transaction>> {
    Ok(Box::new(RemoteTransaction { path: path.into(), finished: Uploads::default(), job: job.clone() }))
}

impl Write for RemoteFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.upload.write(bytes).inspect(|&len| self.len += len as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl NewFile for RemoteFile {
    fn output(&mut self) -> Output<'_> {
        Output::stream(self)
    }

    fn finish(self: Box<Self>) -> Result<Option<u64>> {
        lock(&self.finished).push((self.path, self.upload));
        Ok(Some(self.len))
    }
}

impl RemoteTransaction {
    /// Lets go of what the last file holds in memory. A file that is alone goes in one request instead, if it is small.
    fn send_last(&self) -> Result<()> {
        let Some((path, mut upload)) = lock(&self.finished).pop() else { return Ok(()) };
        upload.send_rest()?;
        lock(&self.finished).push((path, upload));
        Ok(())
    }
}

/// Completes the uploads. After a failure, those that replaced nothing are removed again.
fn complete(uploads: Vec<(PathBuf, Upload)>, old: &[PathBuf]) -> Result<()> {
    let mut added = Vec::new();
    for (path, upload) in uploads {
        if let Err(error) = upload.complete() {
            added.iter().for_each(|path: &PathBuf| _ = remove(path));
            return Err(error);
        }
        added.extend(Some(path).filter(|path| !old.contains(path)));
    }
    Ok(())
}

/// Removes the old set, and then completes the new one. After a failure the old one comes back from a backup.
fn replace_numbered(uploads: Vec<(PathBuf, Upload)>, old: &[PathBuf], job: &Job) -> Result<()> {
    // The first is replaced when it is completed, so that a single file is never missing.
    let first = uploads.first().map(|(path, _)| path.clone()).filter(|first| old.contains(first));
    let is_other = |path: &&PathBuf| Some(*path) != first.as_ref();
    let needs_backup = uploads.len() > 1 || old.iter().any(|path| is_other(&path));
    let backup = Backup::of(if needs_backup { old } else { &[] }, job)?;
    let mut begun = Vec::new();
    let complete = |(path, upload): (PathBuf, Upload)| {
        begun.push(path);
        upload.complete()
    };
    let removed = old.iter().filter(is_other).try_for_each(|path| remove(path));
    let replaced = removed.and_then(|()| uploads.into_iter().try_for_each(complete));
    if let Err(error) = &replaced {
        let removed = begun.iter().rev().filter(is_other).try_for_each(|path| remove(path));
        if removed.and_then(|()| backup.restore(first.as_ref())).is_err() && !old.is_empty() {
            let hidden = backup.hidden_name();
            return Err(error
                .clone()
                .context(format_args!("old files are gone; each has a copy in {hidden}/ beside it")));
        }
    }
    backup.remove();
    replaced
}

impl Transaction for RemoteTransaction {
    fn create(&self, path: &Path) -> Result<Box<dyn NewFile>> {
        self.send_last()?;
        Ok(Box::new(RemoteFile {
            path: path.into(),
            upload: Upload::new(path, &self.job)?,
            len: 0,
            finished: self.finished.clone(),
        }))
    }

    fn can_rename(&self) -> bool {
        false
    }

    fn commit(self: Box<Self>, commit: Commit<'_>) -> Result<()> {
        if commit.is_numbered || commit.index.is_some() {
            self.send_last()?;
        }
        commit.check.map_or(Ok(()), |check| check())?;
        let uploads = std::mem::take(&mut *lock(&self.finished));
        let old = commit.old_files.map_or(Ok(Vec::new()), |find| find())?;
        let name_of = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let names: Vec<_> = uploads.iter().map(|(path, _)| name_of(path)).collect();
        let mut targets: HashSet<PathBuf> = uploads.iter().map(|(path, _)| path.clone()).collect();
        targets.extend(commit.index.as_ref().map(|index| index.path.into()));
        if commit.is_numbered {
            return replace_numbered(uploads, &old, &self.job);
        }
        complete(uploads, &old)?;
        if let Some(index) = &commit.index {
            let mut upload = Upload::new(index.path, &self.job)?;
            upload.write_all((index.text)(&names).as_bytes())?;
            upload.complete()?;
        }
        for stale in old.iter().filter(|path| !targets.contains(*path)) {
            match remove(stale) {
                Err(error) if *stale == self.path => return Err(error.context("readers will still find the old file")),
                // No reader is led to any other, and the right to write does not bring the right to delete.
                _ => {}
            }
        }
        Ok(())
    }
}
