//! Replaces single files of a local folder, each by a rename.

use std::{
    collections::HashSet,
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use super::{
    lock::CommitLock,
    pending::Pending,
    permissions::Access,
    staging::StagedFolder,
    sync::sync_folder,
    target::Target,
    tree::{prune, with_parents},
};
use crate::{
    error::Result,
    parallel::{Job, lock},
    storage::{
        Durability, FolderLayout, FolderTransaction, FolderWriter, NewFile, Output, folder::UNFINISHED, folder_of,
        is_temporary_name, update::FolderEditor,
    },
};

#[derive(Default)]
struct Written {
    /// Files whose names are not yet synced.
    unsynced: Vec<PathBuf>,
    created: Vec<PathBuf>,
}

struct LocalEditor {
    target: Target,
    lock: CommitLock,
    /// The permissions of the marker, for files that replace none.
    model: Option<Access>,
    durability: Durability,
    written: Arc<Mutex<Written>>,
    job: Job,
}

struct EditedFile {
    pending: Pending,
    is_created: bool,
    sync: bool,
    written: Arc<Mutex<Written>>,
}

pub(in crate::storage) fn edit_folder(
    path: &Path,
    layout: &'static FolderLayout,
    durability: Durability,
    job: &Job,
) -> Result<Box<dyn FolderEditor>> {
    let target = Target::new(path, layout)?;
    target.recover(job)?;
    let lock = target.lock(job)?;
    target.check()?;
    let model = target.marker().and_then(|marker| Access::of(&marker));
    Ok(Box::new(LocalEditor { target, lock, model, durability, written: Arc::default(), job: job.clone() }))
}

impl Write for EditedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.pending.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl NewFile for EditedFile {
    fn output(&mut self) -> Output<'_> {
        self.pending.output()
    }

    fn finish(self: Box<Self>) -> Result<Option<u64>> {
        self.pending.finish(self.sync)?;
        let (path, len) = (self.pending.target.clone(), self.pending.file.metadata()?.len());
        self.pending.put_in_place()?;
        let mut written = lock(&self.written);
        written.created.extend(self.is_created.then(|| path.clone()));
        written.unsynced.extend(self.sync.then_some(path));
        Ok(Some(len))
    }
}

impl FolderWriter for LocalEditor {
    fn create(&self, key: &str) -> Result<Box<dyn NewFile>> {
        let is_created = !is_temporary_name(key) && !self.target.path.join(key).exists();
        let create = |path: &Path| Ok(Pending::create(path.into(), self.model.as_ref(), self.durability.direct)?);
        let (pending, sync) = (with_parents(&self.target.path, key, create)?, self.durability.sync.unwrap_or(true));
        Ok(Box::new(EditedFile { pending, is_created, sync, written: self.written.clone() }))
    }
}

impl FolderEditor for LocalEditor {
    fn exists(&self) -> Result<bool> {
        if self.target.marker().is_none() && self.target.path.join(UNFINISHED).exists() {
            return Err(crate::storage::folder::broken_off());
        }
        Ok(self.target.marker().is_some())
    }

    fn flush(&self) -> Result<()> {
        let (unsynced, mut folders) = (std::mem::take(&mut lock(&self.written).unsynced), HashSet::new());
        let within = unsynced.iter().flat_map(|path| path.ancestors().take_while(|it| *it != self.target.path));
        Ok(within.filter(|path| folders.insert(folder_of(path))).try_for_each(sync_folder)?)
    }

    fn remove(&self, keys: &[String]) -> Result<()> {
        for (key, path) in keys.iter().map(|key| (key, self.target.path.join(key))) {
            if self.target.layout.marker_depth(key).is_some_and(|depth| depth > 0) {
                prune(folder_of(&path));
            }
            match fs::remove_file(&path) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error.into()),
                _ => self.remove_empty_folders_above(&path),
            }
        }
        Ok(())
    }

    fn remove_created(&self) {
        for path in std::mem::take(&mut lock(&self.written).created) {
            let _ = fs::remove_file(&path);
            self.remove_empty_folders_above(&path);
        }
    }

    fn renew_identity(&self, key: &str) {
        super::generation::advance(&self.target.path.join(key));
    }

    fn into_transaction(self: Box<Self>) -> Result<Box<dyn FolderTransaction>> {
        if self.durability.direct {
            return Ok(Box::new(super::direct::DirectFolder::begin(self.target, self.durability)?));
        }
        Ok(Box::new(StagedFolder::begin(self.target, Some(self.lock), self.durability, &self.job)?))
    }
}

impl LocalEditor {
    fn remove_empty_folders_above(&self, path: &Path) {
        let _ = path.ancestors().skip(1).take_while(|it| *it != self.target.path).try_for_each(fs::remove_dir);
    }
}
