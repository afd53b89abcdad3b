//! Finished files that wait for each other before any takes its place.

use std::{fs, path::PathBuf};

use tempfile::TempPath;

use super::{Pending, atomic::cannot_rename, lock_folder, sync_folder};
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
        self.open.push(filled);
        if self.open.len() == MOST_OPEN { self.park() } else { Ok(()) }
    }

    fn park(&mut self) -> Result<()> {
        for pending in self.open.drain(..) {
            let target = pending.target().to_owned();
            self.hidden.extend(pending.park()?.map(|hidden| (hidden, target)));
        }
        Ok(())
    }

    /// The hidden name and the target of each file that was not written in place.
    pub(crate) fn into_hidden(mut self) -> Result<Vec<(TempPath, PathBuf)>> {
        self.park().map(|()| self.hidden)
    }

    /// Puts the files in place such that an old one and a new one never stand side by side.
    pub(crate) fn swap_in(self) -> Result<()> {
        let files = self.into_hidden()?;
        let Some((_, first)) = files.first() else { return Ok(()) };
        let _swapping = lock_folder(first);
        // From here on they are the only whole set, so a failure must not remove them.
        let keep = |(hidden, target): (TempPath, _)| Ok((hidden.keep().map_err(|refusal| refusal.error)?, target));
        let files: Vec<(PathBuf, PathBuf)> = files.into_iter().map(keep).collect::<Result<_>>()?;
        // The first is replaced by its rename, so that a single file is never missing.
        files[1..].iter().filter(|(_, target)| target.exists()).try_for_each(|(_, target)| fs::remove_file(target))?;
        files.iter().try_for_each(|(hidden, target)| fs::rename(hidden, target).map_err(cannot_rename))?;
        sync_folder(&files[0].1);
        Ok(())
    }
}
