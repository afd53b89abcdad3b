//! Puts a finished folder in the place of another, in as few steps as the mount allows.

use std::{
    collections::HashSet,
    fs, io,
    path::{Path, PathBuf},
};

use super::{
    pending::cannot_rename,
    sync::sync_folder,
    target::Target,
    tree::{prune, with_parents},
};
use crate::{
    error::{Error, Result},
    storage::folder_of,
};

pub(super) enum SwapError {
    /// The old folder is in its place.
    Undone(Error),
    /// The new one is, but perhaps not on the disk.
    Unsynced(Error),
    /// Neither is.
    Stuck(Error),
}

#[cfg(any(target_os = "linux", target_os = "macos"))]
fn exchange(first: &Path, second: &Path) -> io::Result<()> {
    use rustix::fs::{CWD, RenameFlags, renameat_with};
    Ok(renameat_with(CWD, first, CWD, second, RenameFlags::EXCHANGE)?)
}

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
fn exchange(_: &Path, _: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Renames that can be taken back.
#[derive(Default)]
struct Moves {
    done: Vec<(PathBuf, PathBuf)>,
    /// So many of them are on the disk.
    synced: usize,
}

impl Moves {
    fn rename(&mut self, from: &Path, to: &Path) -> Result<()> {
        fs::rename(from, to).map_err(cannot_rename)?;
        self.done.push((from.into(), to.into()));
        Ok(())
    }

    /// Moves the file `key` from one folder to another.
    fn transfer(&mut self, key: &str, from: &Path, to: &Path) -> Result<()> {
        let (source, destination) = (from.join(key), to.join(key));
        if destination.is_dir() {
            prune(&destination);
            fs::remove_dir(&destination)?;
        }
        with_parents(to, key, |path| fs::rename(&source, path)).map_err(cannot_rename)?;
        self.done.push((source, destination));
        Ok(())
    }

    /// Syncs the folders that have changed within `root`, or `root` itself has.
    fn sync(&mut self, root: &Path) -> Result<()> {
        let paths = self.done[self.synced..].iter().flat_map(|(from, to)| from.ancestors().chain(to.ancestors()));
        let mut folders = HashSet::new();
        for path in paths.filter(|path| folder_of(path).starts_with(root) && folders.insert(folder_of(path))) {
            match sync_folder(path) {
                Err(error) if !matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                    return Err(error.into());
                }
                _ => {}
            }
        }
        self.synced = self.done.len();
        Ok(())
    }

    fn undo(self, error: Error) -> SwapError {
        let back = |(from, to): &(PathBuf, PathBuf)| {
            if from.is_dir() {
                prune(from);
                fs::remove_dir(from)?;
            }
            if !folder_of(from).is_dir() {
                fs::create_dir_all(folder_of(from))?;
            }
            fs::rename(to, from)
        };
        match self.done.iter().rev().try_for_each(back) {
            Ok(()) => SwapError::Undone(error),
            Err(_) => SwapError::Stuck(error),
        }
    }
}

/// Puts `new` in the place of `target`, whose files then lie at `new` or at `old`. Unless the folder `is_swapped`, it
/// stays itself and gets the files.
pub(super) fn put_in_place(
    target: &Target,
    new: &Path,
    old: &Path,
    is_swapped: bool,
    sync: bool,
) -> Result<(), SwapError> {
    use io::ErrorKind::{CrossesDevices, InvalidInput, ResourceBusy, Unsupported};
    let path = &*target.path;
    let sync_parent = || if sync { sync_folder(path).map_err(Error::from) } else { Ok(()) };
    if !path.exists() {
        fs::rename(new, path).map_err(|error| SwapError::Undone(cannot_rename(error)))?;
        return sync_parent().map_err(SwapError::Unsynced);
    }
    let mut moves = Moves::default();
    let moved = match is_swapped.then(|| exchange(new, path)) {
        Some(Ok(())) => {
            return sync_parent().map_err(|error| match exchange(new, path) {
                Ok(()) => SwapError::Undone(error),
                Err(_) => SwapError::Unsynced(error),
            });
        }
        // NFS and most FUSE mounts have no exchange.
        Some(Err(error)) if matches!(error.kind(), InvalidInput | Unsupported) => {
            moves.rename(path, old).and_then(|()| moves.rename(new, path)).and_then(|()| sync_parent())
        }
        // An overlay renames no folder of its lower layers.
        Some(Err(error)) if !matches!(error.kind(), CrossesDevices | ResourceBusy) => Err(cannot_rename(error)),
        _ => return move_files(target, new, old, sync),
    };
    moved.map_err(|error| moves.undo(error))
}

/// The old markers go first and the new ones come last, so that nothing opens in between.
fn move_files(target: &Target, new: &Path, old: &Path, sync: bool) -> Result<(), SwapError> {
    let path = &*target.path;
    let was_whole = target.marker().is_some();
    let unfinished = target.mark_unfinished().map_err(|error| SwapError::Undone(error.into()))?;
    let mut moves = Moves::default();
    let mut move_all = || {
        fs::create_dir(old)?;
        let (old_keys, new_keys) = (target.members_in(path)?, target.members_in(new)?);
        let steps =
            old_keys.iter().map(|key| (key, path, old)).chain(new_keys.iter().rev().map(|key| (key, new, path)));
        let mut last_depth = Some(0);
        for (key, from, to) in steps {
            let depth = target.layout.marker_depth(key);
            if sync && depth != std::mem::replace(&mut last_depth, depth) {
                moves.sync(path)?;
            }
            moves.transfer(key, from, to)?;
        }
        if sync { moves.sync(path) } else { Ok(()) }
    };
    let moved = move_all().map_err(|error| moves.undo(error));
    if moved.is_ok() || (was_whole && matches!(moved, Err(SwapError::Undone(_)))) {
        prune(path);
        let _ = fs::remove_file(unfinished);
    }
    moved
}
