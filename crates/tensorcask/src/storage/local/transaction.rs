//! Replaces local files by renames. New data is synced before old data goes.

use std::{
    collections::HashSet,
    fs::File,
    io::{self, Write},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use tempfile::TempPath;

use super::{
    exchange::Exchange,
    lock::CommitLock,
    pending::Pending,
    permissions::Access,
    signals::SignalGuard,
    sync::{sync_all, sync_folder},
};
use crate::{
    error::{Error, Result},
    parallel::{Job, lock},
    storage::{Commit, Durability, Index, NewFile, Output, Transaction, descriptors::spare_descriptors, folder_of},
};

/// Finished files stay open, and so without a name that a kill would leave behind, up to this many.
const MAX_OPEN: usize = 128;

pub(in crate::storage) struct LocalTransaction {
    /// What the file or the set is known by.
    path: PathBuf,
    durability: Durability,
    /// The permissions of the old set, for files that replace none of its own.
    permissions: Option<Access>,
    replaces: bool,
    finished: Arc<Mutex<Finished>>,
    job: Job,
}

#[derive(Default)]
struct Finished {
    /// Each file's temporary name, unless it was written in place, and its target.
    closed: Vec<(Option<TempPath>, PathBuf)>,
    /// Those that came later.
    open: Vec<Pending>,
    is_synced: bool,
}

impl Finished {
    fn close_all(&mut self) -> Result<()> {
        for pending in self.open.drain(..) {
            let target = pending.target.clone();
            self.closed.push((pending.close()?, target));
        }
        Ok(())
    }
}

struct LocalFile {
    pending: Pending,
    sync: bool,
    finished: Arc<Mutex<Finished>>,
}

impl Write for LocalFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.pending.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl NewFile for LocalFile {
    fn output(&mut self) -> Output<'_> {
        self.pending.output()
    }

    fn finish(self: Box<Self>) -> Result<Option<u64>> {
        self.pending.finish(self.sync)?;
        let len = Some(self.pending.file.metadata()?).filter(|file| file.is_file()).map(|file| file.len());
        let can_stay_open = spare_descriptors(&self.pending.file).is_some();
        let mut finished = lock(&self.finished);
        finished.is_synced |= self.sync;
        finished.open.push(self.pending);
        if finished.open.len() == MAX_OPEN || !can_stay_open {
            finished.close_all()?;
        }
        Ok(len)
    }
}

fn may_not_last(error: io::Error) -> Error {
    Error::from(error).context("the change was made, but may not be on the disk")
}

/// A file that is ready: its temporary name, unless it was written in place, and its target.
type Ready = (Option<PathBuf>, PathBuf);

/// The steps of a commit of more than one file.
struct Steps<'a> {
    transaction: &'a LocalTransaction,
    exchange: Exchange,
    sync: bool,
}

impl Steps<'_> {
    fn sync<'a>(&self, paths: impl IntoIterator<Item = &'a Path>) -> Result<()> {
        let mut folders = HashSet::new();
        for path in paths.into_iter().filter(|path| self.sync && folders.insert(folder_of(path))) {
            sync_folder(path)?;
        }
        Ok(())
    }

    fn write_index(&mut self, index: &Index<'_>, files: impl Iterator<Item = impl AsRef<Path>>) -> Result<()> {
        let name_of = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let names: Vec<_> = files.map(|path| name_of(path.as_ref())).collect();
        let LocalTransaction { permissions, durability, .. } = self.transaction;
        let mut pending = Pending::create(index.path.into(), permissions.as_ref(), durability.direct)?;
        pending.file.write_all((index.text)(&names).as_bytes())?;
        pending.finish(self.sync)?;
        if let Some(temporary) = pending.close()? {
            let temporary = self.exchange.own(temporary);
            self.exchange.replace(&temporary, index.path)?;
        }
        self.sync([index.path])
    }

    /// While the final names change one by one, an index of the temporary ones keeps the new set whole.
    fn put_with_index(&mut self, files: &[Ready], index: &Index<'_>) -> Result<()> {
        let moved: Vec<_> =
            files.iter().filter_map(|(temporary, target)| Some((temporary.as_ref()?, target))).collect();
        if moved.iter().any(|(_, target)| target.exists()) {
            self.sync([index.path])?;
            self.write_index(index, files.iter().map(|(temporary, target)| temporary.as_ref().unwrap_or(target)))?;
        }
        for (temporary, target) in moved {
            self.exchange.link(temporary, target)?;
        }
        self.sync([index.path])?;
        self.write_index(index, files.iter().map(|(_, target)| target))
    }

    fn put(&mut self, files: &[Ready]) -> Result<()> {
        for (temporary, target) in files {
            temporary.iter().try_for_each(|temporary| self.exchange.replace(temporary, target))?;
        }
        self.sync(files.iter().map(|(_, target)| &**target))
    }

    fn remove(&mut self, files: &[&Path]) -> Result<()> {
        files.iter().try_for_each(|file| self.exchange.remove(file))?;
        self.sync(files.iter().copied())
    }
}

impl LocalTransaction {
    pub(in crate::storage) fn begin(path: &Path, durability: Durability, old_files: &[PathBuf], job: &Job) -> Self {
        // An index may be more open than the data, and comes before it.
        let permissions = old_files.iter().rev().find_map(|old| Access::of(old));
        let replaces = permissions.is_some();
        Self { path: path.into(), durability, permissions, replaces, finished: Arc::default(), job: job.clone() }
    }

    fn commit_many(&self, mut finished: Finished, old: &[PathBuf], commit: &Commit<'_>) -> Result<()> {
        finished.close_all()?;
        let sync = finished.is_synced || self.durability.sync.unwrap_or(self.replaces);
        let mut steps = Steps { transaction: self, exchange: Exchange::default(), sync };
        let own = |(temporary, target): (Option<TempPath>, _)| (temporary.map(|it| steps.exchange.own(it)), target);
        let files: Vec<Ready> = finished.closed.into_iter().map(own).collect();
        let index = commit.index.as_ref().map(|index| index.path);
        let targets: HashSet<&Path> = files.iter().map(|(_, target)| &**target).chain(index).collect();
        // A single file is replaced where its link leads, and the link stays.
        let is_target =
            |path: &Path| targets.contains(path) || Pending::target_of(path).is_ok_and(|it| targets.contains(&*it));
        let stale: Vec<&Path> = old.iter().map(PathBuf::as_path).filter(|path| !is_target(path)).collect();
        if commit.is_numbered {
            // The last file, which may be an index, is the first to go. The first is replaced by its rename.
            let replaced = files.iter().skip(1).rev().filter(|(temporary, _)| temporary.is_some());
            steps.remove(&replaced.map(|(_, target)| &**target).chain(stale).collect::<Vec<_>>())?;
            steps.put(&files)?;
        } else {
            match &commit.index {
                Some(index) => steps.put_with_index(&files, index)?,
                None => steps.put(&files)?,
            }
            steps.remove(&stale)?;
        }
        steps.exchange.keep();
        Ok(())
    }
}

impl Transaction for LocalTransaction {
    fn create(&self, path: &Path) -> Result<Box<dyn NewFile>> {
        self.create_member(&Pending::target_of(path)?)
    }

    fn create_member(&self, path: &Path) -> Result<Box<dyn NewFile>> {
        let sync = self.durability.sync.unwrap_or_else(|| self.replaces || path.is_file());
        let pending = Pending::create(path.into(), self.permissions.as_ref(), self.durability.direct)?;
        Ok(Box::new(LocalFile { pending, sync, finished: self.finished.clone() }))
    }

    fn adopt(&self, path: &Path) -> Result<()> {
        let file = File::open(path)?;
        // A link may lead to a file that is in use elsewhere too.
        if let (Some(permissions), false) = (&self.permissions, path.is_symlink()) {
            permissions.apply(&file)?;
        }
        if self.durability.sync.unwrap_or(self.replaces) {
            sync_all(&file)?;
        }
        Ok(())
    }

    fn can_rename(&self) -> bool {
        true
    }

    fn commit(self: Box<Self>, commit: Commit<'_>) -> Result<()> {
        let mut finished = std::mem::take(&mut *lock(&self.finished));
        let old_files = || commit.old_files.map_or(Ok(Vec::new()), |find| find());
        let is_one_file = finished.closed.is_empty() && finished.open.len() == 1 && commit.index.is_none();
        let is_alone = is_one_file && old_files()?.iter().all(|old| *old == self.path);
        let _signals = SignalGuard::begin();
        let _lock =
            if is_alone && commit.check.is_none() { None } else { Some(CommitLock::acquire(&self.path, &self.job)?) };
        commit.check.map_or(Ok(()), |check| check())?;
        match finished.open.pop_if(|_| is_alone) {
            Some(pending) => {
                let target = pending.target.clone();
                pending.put_in_place()?;
                if finished.is_synced { sync_folder(&target).map_err(may_not_last) } else { Ok(()) }
            }
            // Another writer may have replaced the set while we waited.
            None => self.commit_many(finished, &old_files()?, &commit),
        }
    }
}
