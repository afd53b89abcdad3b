//! A new folder that is written in a hidden one, and then takes the place of the old.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use super::{
    direct::DirectFolder,
    lock::CommitLock,
    pending::reports_errors_late,
    permissions::Access,
    signals::SignalGuard,
    swap::{self, SwapError},
    sync::sync_all,
    target::{NEW, OLD, Target},
    tree::{walk, with_parents},
};
use crate::{
    error::{Error, Result, bail},
    parallel::Job,
    storage::{Durability, FolderLayout, FolderTransaction, FolderWriter, NewFile, Output, save_id::SaveId},
};

/// So many files are synced at once, which lets the disk serve them together.
const SYNC_THREADS: usize = 16;
const FILES_PER_BATCH: usize = 1024;

/// A file that is written where it will stay.
struct PlainFile(File);

impl Write for PlainFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl NewFile for PlainFile {
    fn output(&mut self) -> Output<'_> {
        Output::file(&self.0, 0)
    }

    fn finish(self: Box<Self>) -> Result<Option<u64>> {
        Ok(Some(self.0.metadata()?.len()))
    }
}

pub(in crate::storage) fn begin_folder(
    path: &Path,
    layout: &'static FolderLayout,
    durability: Durability,
    job: &Job,
) -> Result<Box<dyn FolderTransaction>> {
    let target = Target::new(path, layout)?;
    if durability.direct {
        return Ok(Box::new(DirectFolder::begin(target, durability)?));
    }
    target.recover(job)?;
    Ok(Box::new(StagedFolder::begin(target, None, durability, job)?))
}

pub(in crate::storage) fn share_folder(
    path: &Path,
    layout: &'static FolderLayout,
    durability: Durability,
    job: &Job,
) -> Result<(Box<dyn FolderTransaction>, String)> {
    let target = Target::new(path, layout)?;
    target.recover(job)?;
    let mut folder = StagedFolder::begin(target, None, durability, job)?;
    folder.is_shared = true;
    let id = folder.id.as_str().into();
    Ok((Box::new(folder), id))
}

pub(super) struct StagedFolder {
    target: Target,
    id: SaveId,
    staging: PathBuf,
    /// The new folder, within `staging`.
    new: PathBuf,
    /// Otherwise it is taken for the commit.
    lock: Option<CommitLock>,
    /// Set if `staging` holds old files that could not be put back.
    must_stay: bool,
    /// Whether other processes write into it.
    is_shared: bool,
    sync: Option<bool>,
    job: Job,
}

#[cfg(unix)]
fn create_folder(path: &Path, is_private: bool) -> std::io::Result<()> {
    use std::os::unix::fs::DirBuilderExt;
    fs::DirBuilder::new().mode(if is_private { 0o700 } else { 0o777 }).create(path)
}

#[cfg(not(unix))]
fn create_folder(path: &Path, _: bool) -> std::io::Result<()> {
    fs::create_dir(path)
}

impl StagedFolder {
    pub(super) fn begin(target: Target, lock: Option<CommitLock>, durability: Durability, job: &Job) -> Result<Self> {
        let replaces = target.check()?;
        target.remove_abandoned(false);
        let id = SaveId::new();
        let staging = target.staging(id.as_str());
        // The files are open to nobody else before they have got the permissions of the old ones.
        create_folder(&staging, replaces).map_err(|error| {
            Error::from(error).context(format_args!("cannot create a folder in {}", target.workplace().display()))
        })?;
        let (new, sync, job) = (staging.join(NEW), durability.sync, job.clone());
        let folder = Self { target, id, staging, new, lock, must_stay: false, is_shared: false, sync, job };
        fs::create_dir(&folder.new)?;
        Ok(folder)
    }

    /// Gives the new folder the files of the old one that are not the format's.
    fn carry_over(&self) -> Result<()> {
        walk(&self.target.path, &mut |key, entry| {
            if entry.file_type()?.is_dir() || self.target.is_member(key) {
                return Ok(());
            }
            let old = entry.path();
            // The key has lost what is not UTF-8.
            let relative = old.strip_prefix(&self.target.path).unwrap_or(&old);
            if self.new.join(relative).symlink_metadata().is_ok() {
                bail!(InvalidArgument, "its file {key:?} is in the way of a new one; move it, or choose another name");
            }
            let carried = with_parents(&self.new, relative, |new| link_or_copy(&old, new));
            carried.map_err(|error| Error::from(error).context(format_args!("cannot keep its file {key:?}")))
        })
    }

    /// Gives each new file and folder the permissions of the old one of its name, or else of the old marker or folder.
    fn finish_files(&self, replaces: bool, sync: bool) -> Result<()> {
        let file_model = self.target.marker().and_then(|marker| Access::of(&marker));
        let folder_model = Access::of_folder(&self.target.path);
        let finish = |(key, is_folder): (String, bool)| {
            // Windows opens no folder as a file.
            if is_folder && cfg!(windows) {
                return Ok(());
            }
            let (file, old) = (File::open(self.new.join(&key))?, self.target.path.join(&key));
            let (own, model) = match is_folder {
                true => (Access::of_folder(&old), &folder_model),
                false => (Access::of(&old), &file_model),
            };
            own.as_ref().or(model.as_ref()).map_or(Ok(()), |access| access.apply(&file))?;
            if sync {
                sync_all(&file)?;
            }
            Ok(())
        };
        if !replaces && !sync {
            return Ok(());
        }
        let threads = if sync { SYNC_THREADS } else { self.job.threads() };
        let mut batch = Vec::new();
        walk(&self.new, &mut |key, entry| {
            let is_folder = entry.file_type()?.is_dir();
            let is_named_in_utf8 = entry.path() == self.new.join(key);
            if is_named_in_utf8 && (is_folder || (self.target.layout.is_member)(key)) {
                batch.push((key.to_owned(), is_folder));
            }
            if batch.len() == FILES_PER_BATCH {
                self.job.for_each_on(threads, std::mem::take(&mut batch), finish)?;
            }
            Ok(())
        })?;
        self.job.for_each_on(threads, batch, finish)?;
        finish((String::new(), true))
    }
}

fn link_or_copy(old: &Path, new: &Path) -> io::Result<()> {
    match fs::hard_link(old, new) {
        Err(error) if error.kind() != io::ErrorKind::NotFound && old.is_file() => {
            fs::copy(old, new)?;
            sync_all(&File::open(new)?)
        }
        linked => linked,
    }
}

impl FolderWriter for StagedFolder {
    fn create(&self, key: &str) -> Result<Box<dyn NewFile>> {
        Ok(Box::new(PlainFile(with_parents(&self.new, key, |path| File::create_new(path))?)))
    }

    fn put(&self, key: &str, bytes: Vec<u8>) -> Result<()> {
        Ok(with_parents(&self.new, key, |path| File::create_new(path))?.write_all(&bytes)?)
    }
}

impl FolderTransaction for StagedFolder {
    fn commit(mut self: Box<Self>) -> Result<()> {
        let lock = self.lock.take().map_or_else(|| self.target.lock(&self.job), Ok)?;
        // Another writer may have come first.
        let replaces = self.target.check()?;
        let sync = self.sync.unwrap_or(replaces) || reports_errors_late(&self.staging);
        let is_swapped = !self.target.is_fixed && !self.target.is_working_directory();
        if replaces && is_swapped {
            self.carry_over()?;
        }
        self.finish_files(replaces, sync)?;
        let signals = SignalGuard::begin();
        let old = self.staging.join(OLD);
        match swap::put_in_place(&self.target, &self.new, &old, is_swapped, sync) {
            Ok(()) => {}
            Err(SwapError::Undone(error)) => return Err(error),
            Err(SwapError::Stuck(error)) => {
                self.must_stay = true;
                let kept = self.staging.display();
                return Err(error.context(format_args!("the old files could not be put back, and lie in {kept}")));
            }
            Err(SwapError::Unsynced(error)) => {
                return Err(error.context("the change was made, but may not be on the disk"));
            }
        }
        drop((lock, signals));
        self.target.remove_abandoned(true);
        Ok(())
    }
}

impl Drop for StagedFolder {
    fn drop(&mut self) {
        if self.id.is_ours() && !self.must_stay {
            // Under another name it is out of the reach of those who still write.
            let aside = self.target.staging(&format!("{}0", self.id.as_str()));
            if self.is_shared && fs::rename(&self.staging, &aside).is_ok() {
                self.staging = aside;
            }
            // A file that is created meanwhile, or a passing failure, makes a try fail.
            let _ = (0..3).find(|_| fs::remove_dir_all(&self.staging).is_ok());
        }
    }
}
