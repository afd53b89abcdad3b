//! A folder that is written in its place, for mounts that cannot rename.

use std::{
    fs::{self, File},
    io,
    path::PathBuf,
};

use super::{
    pending::{Pending, is_in_use},
    permissions::Access,
    sync::{sync_all, sync_folder},
    target::Target,
    tree::{prune, walk, with_parents},
};
use crate::{
    error::{Result, bail},
    storage::{Durability, FolderTransaction, FolderWriter, NewFile, Output},
};

pub(super) struct DirectFolder {
    target: Target,
    unfinished: PathBuf,
    /// The permissions of the old marker.
    model: Option<Access>,
    sync: bool,
}

struct DirectFile {
    pending: Pending,
    sync: bool,
}

impl io::Write for DirectFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.pending.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl NewFile for DirectFile {
    fn output(&mut self) -> Output<'_> {
        self.pending.output()
    }

    fn finish(self: Box<Self>) -> Result<Option<u64>> {
        self.pending.finish(self.sync)?;
        Ok(Some(self.pending.file.metadata()?.len()))
    }
}

impl DirectFolder {
    /// Removes the old files.
    pub(super) fn begin(target: Target, durability: Durability) -> Result<Self> {
        let replaces = target.check()?;
        if !replaces {
            fs::create_dir(&target.path)?;
        } else if is_in_use(&target.path.metadata()?) {
            bail!(InvalidArgument, "it is still open, so it cannot be written directly; load it first");
        }
        let model = target.marker().and_then(|marker| Access::of(&marker));
        let unfinished = target.mark_unfinished()?;
        target.members_in(&target.path)?.iter().try_for_each(|key| fs::remove_file(target.path.join(key)))?;
        prune(&target.path);
        Ok(Self { target, unfinished, model, sync: durability.sync.unwrap_or(replaces) })
    }
}

impl FolderWriter for DirectFolder {
    fn create(&self, key: &str) -> Result<Box<dyn NewFile>> {
        let create = |path: &_| Ok(Pending::create(PathBuf::from(path), self.model.as_ref(), true)?);
        Ok(Box::new(DirectFile { pending: with_parents(&self.target.path, key, create)?, sync: self.sync }))
    }
}

impl FolderTransaction for DirectFolder {
    fn commit(self: Box<Self>) -> Result<()> {
        fs::remove_file(&self.unfinished)?;
        if self.sync && cfg!(unix) {
            walk(&self.target.path, &mut |_, entry| {
                if entry.file_type()?.is_dir() {
                    sync_all(&File::open(entry.path())?)?;
                }
                Ok(())
            })?;
            sync_folder(&self.unfinished)?;
            sync_folder(&self.target.path)?;
        }
        Ok(())
    }
}
