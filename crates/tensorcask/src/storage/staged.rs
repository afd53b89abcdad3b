//! Finished files that wait for each other, and then take their places together or not at all.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use tempfile::TempPath;

use super::{
    Pending, Uninterrupted,
    atomic::{cannot_rename, hidden_beside},
    lock_folder, spare_descriptors, sync_folder,
};
use crate::error::Result;

/// Files stay open, and so without a name that a kill would leave behind, up to this many.
const MOST_OPEN: usize = 128;

/// Dropping it removes the files, and leaves their targets as they were.
#[derive(Default)]
pub(crate) struct Staged {
    open: Vec<Pending>,
    hidden: Vec<(TempPath, PathBuf)>,
}

impl Staged {
    pub(crate) fn is_empty(&self) -> bool {
        self.open.is_empty() && self.hidden.is_empty()
    }

    pub(crate) fn push(&mut self, filled: Pending) -> Result<()> {
        let is_one_too_many = spare_descriptors(filled.file()).is_none();
        self.open.push(filled);
        if is_one_too_many || self.open.len() == MOST_OPEN { self.park() } else { Ok(()) }
    }

    fn park(&mut self) -> Result<()> {
        for pending in self.open.drain(..) {
            let target = pending.target().to_owned();
            self.hidden.extend(pending.park()?.map(|hidden| (hidden, target)));
        }
        Ok(())
    }

    /// Puts the files in place such that an old one and a new one never stand side by side. The last file, which may
    /// be an index, is the first to go and the last to come.
    pub(crate) fn swap_in(self) -> Result<()> {
        let first = self.hidden.first().map(|(_, target)| &**target).or(self.open.first().map(Pending::target));
        let Some(first) = first.map(Path::to_owned) else { return Ok(()) };
        let mut exchange = Exchange::begin(&first);
        let files = exchange.take(self)?;
        // The first is replaced by its rename, so that a single file is never missing.
        files.iter().skip(1).rev().try_for_each(|(_, target)| exchange.vacate(target))?;
        files.iter().try_for_each(|(hidden, target)| exchange.replace(hidden, target))?;
        sync_folder(&first);
        exchange.keep();
        Ok(())
    }
}

/// Changes to the names in a folder. Unless they are kept, dropping it takes them back, the last one first.
/// Until then, it shuts out other exchanges in the folder, and Ctrl-C.
pub(crate) struct Exchange {
    /// Each name that was changed, and where the file lies that had it.
    changed: Vec<(PathBuf, Option<PathBuf>)>,
    /// Names that are of no use once the exchange has ended either way.
    hidden: Vec<TempPath>,
    _lock: Option<File>,
    _uninterrupted: Uninterrupted,
}

impl Exchange {
    /// In the folder of `path`.
    pub(crate) fn begin(path: &Path) -> Self {
        let _lock = lock_folder(path);
        Self { changed: Vec::new(), hidden: Vec::new(), _lock, _uninterrupted: Uninterrupted::begin() }
    }

    fn own(&mut self, hidden: TempPath) -> PathBuf {
        let path = hidden.to_path_buf();
        self.hidden.push(hidden);
        path
    }

    /// The hidden name and the target of each file that was not written in place.
    pub(crate) fn take(&mut self, mut staged: Staged) -> Result<Vec<(PathBuf, PathBuf)>> {
        staged.park()?;
        Ok(staged.hidden.into_iter().map(|(hidden, target)| (self.own(hidden), target)).collect())
    }

    /// Moves what is at `target` to a hidden name.
    pub(crate) fn vacate(&mut self, target: &Path) -> Result<()> {
        if target.symlink_metadata().is_ok() {
            // A rename would take a name that is in use, so the name is first made ours.
            let aside = self.own(hidden_beside(target, |aside| File::create_new(aside).map(drop))?.1);
            fs::rename(target, &aside).map_err(cannot_rename)?;
            self.changed.push((target.into(), Some(aside)));
        }
        Ok(())
    }

    /// Renames `hidden` to `target`. Where there are hard links, that name is never without a file.
    pub(crate) fn replace(&mut self, hidden: &Path, target: &Path) -> Result<()> {
        let old = match hidden_beside(target, |aside| fs::hard_link(target, aside)) {
            Ok(((), aside)) => Some(self.own(aside)),
            Err(_) => self.vacate(target).map(|()| None)?,
        };
        fs::rename(hidden, target).map_err(cannot_rename)?;
        self.changed.push((target.into(), old));
        Ok(())
    }

    /// Gives `hidden` the name `target` too, or without hard links instead.
    pub(crate) fn link(&mut self, hidden: &Path, target: &Path) -> Result<()> {
        self.vacate(target)?;
        if fs::hard_link(hidden, target).is_err() {
            fs::rename(hidden, target).map_err(cannot_rename)?;
        }
        self.changed.push((target.into(), None));
        Ok(())
    }

    /// Lets the changes stand. The folder stays locked for as long as the result lives.
    pub(crate) fn keep(mut self) -> Self {
        self.changed.clear();
        self
    }

    fn take_back(&mut self) -> io::Result<()> {
        self.changed.drain(..).rev().try_for_each(|(target, old)| match old {
            Some(old) => fs::rename(old, target),
            None => fs::remove_file(target),
        })
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        if self.take_back().is_err() {
            // The only whole set may be among them.
            self.hidden.iter_mut().for_each(|hidden| hidden.disable_cleanup(true));
        }
    }
}
