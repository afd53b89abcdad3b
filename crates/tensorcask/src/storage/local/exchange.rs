//! Changes to the names of files, which are rolled back unless all succeed.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use tempfile::TempPath;

use super::pending::{cannot_rename, temporary_beside};
use crate::error::Result;

/// Dropping it without [`keep`](Self::keep) rolls the changes back, the last one first.
#[derive(Default)]
pub(super) struct Exchange {
    /// Each name that was changed, and where the file lies that had it.
    changed: Vec<(PathBuf, Option<PathBuf>)>,
    /// Names that are of no use once the exchange has ended either way.
    temporary: Vec<TempPath>,
}

impl Exchange {
    /// Keeps the name until the exchange ends.
    pub(super) fn own(&mut self, temporary: TempPath) -> PathBuf {
        let path = temporary.to_path_buf();
        self.temporary.push(temporary);
        path
    }

    /// Moves what is at `target` to a temporary name.
    pub(super) fn remove(&mut self, target: &Path) -> Result<()> {
        if target.symlink_metadata().is_ok() {
            // A rename would take a name that is in use, so the name is first made ours.
            let aside = self.own(temporary_beside(target, |aside| File::create_new(aside).map(drop))?.1);
            fs::rename(target, &aside).map_err(cannot_rename)?;
            self.changed.push((target.into(), Some(aside)));
        }
        Ok(())
    }

    /// Renames `temporary` to `target`. Where there are hard links, that name is never without a file.
    pub(super) fn replace(&mut self, temporary: &Path, target: &Path) -> Result<()> {
        let old = match temporary_beside(target, |aside| fs::hard_link(target, aside)) {
            Ok(((), aside)) => Some(self.own(aside)),
            Err(_) => self.remove(target).map(|()| None)?,
        };
        fs::rename(temporary, target).map_err(cannot_rename)?;
        self.changed.push((target.into(), old));
        Ok(())
    }

    /// Gives `temporary` the name `target` too, or without hard links instead.
    pub(super) fn link(&mut self, temporary: &Path, target: &Path) -> Result<()> {
        self.remove(target)?;
        if fs::hard_link(temporary, target).is_err() {
            fs::rename(temporary, target).map_err(cannot_rename)?;
        }
        self.changed.push((target.into(), None));
        Ok(())
    }

    /// Lets the changes stand.
    pub(super) fn keep(mut self) {
        self.changed.clear();
    }

    fn roll_back(&mut self) -> io::Result<()> {
        self.changed.drain(..).rev().try_for_each(|(target, old)| match old {
            Some(old) => fs::rename(old, target),
            None => fs::remove_file(target),
        })
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        if self.roll_back().is_err() {
            // The only whole set may be among them.
            self.temporary.iter_mut().for_each(|temporary| temporary.disable_cleanup(true));
        }
    }
}
