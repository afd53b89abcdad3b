//! Adds files to a staging folder that another process has begun.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use tempfile::TempPath;

use super::{
    pending::{reports_errors_late, temporary_beside},
    sync::sync_data,
    target::{NEW, Target},
    tree::with_parents,
};
use crate::{
    error::Result,
    storage::{FolderLayout, FolderTransaction, FolderWriter, NewFile, Output, folder::has_ended},
};

struct Joined {
    /// The new folder.
    new: PathBuf,
    sync: bool,
}

/// It gets its name when it is whole, since a task may be killed, or run twice at once.
struct JoinedFile {
    file: File,
    temporary: TempPath,
    new: PathBuf,
    key: String,
    sync: bool,
}

pub(in crate::storage) fn join_folder(
    path: &Path,
    layout: &'static FolderLayout,
    id: &str,
) -> Result<Box<dyn FolderTransaction>> {
    let staging = Target::new(path, layout)?.staging(id);
    if !staging.is_dir() {
        return Err(has_ended());
    }
    Ok(Box::new(Joined { new: staging.join(NEW), sync: reports_errors_late(&staging) }))
}

impl Write for JoinedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl NewFile for JoinedFile {
    fn output(&mut self) -> Output<'_> {
        Output::file(&self.file, 0)
    }

    fn finish(mut self: Box<Self>) -> Result<Option<u64>> {
        if self.sync {
            sync_data(&self.file)?;
        }
        with_parents(&self.new, &self.key, |path| fs::rename(&self.temporary, path))?;
        self.temporary.disable_cleanup(true);
        Ok(Some(self.file.metadata()?.len()))
    }
}

impl FolderWriter for Joined {
    fn create(&self, key: &str) -> Result<Box<dyn NewFile>> {
        let (file, temporary) = temporary_beside(&self.new, |path| File::create_new(path))?;
        Ok(Box::new(JoinedFile { file, temporary, new: self.new.clone(), key: key.into(), sync: self.sync }))
    }
}

impl FolderTransaction for Joined {
    fn commit(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}
