//! Changing some files of a folder in place, as an append does.
//!
//! Data that no reader looks at yet comes first. Then the files that describe it are replaced, and the last of those
//! is the commit. Until then an undo log has their old contents, for readers and for the next writer.

use std::{ops::ControlFlow, path::Path, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{
    Durability, FolderLayout, FolderTransaction, FolderWriter, Span, Store, local, locate, paths::as_url, remote,
};
use crate::{
    error::{Result, err},
    parallel::Job,
};

const UNDO_LOG: &str = ".tensorcask-undo.tmp";
const MAX_TEXT_LEN: usize = 1 << 30;
const FIRST_FETCH: Span = Span::First(256 << 10);

/// A folder that is locked. Each file that it takes replaces the old one in one step.
pub(super) trait FolderEditor: FolderWriter {
    /// Returns `true` if the folder has a marker.
    fn exists(&self) -> Result<bool>;

    /// Waits until what has been written will last.
    fn flush(&self) -> Result<()>;

    /// Removes files, if they are there.
    fn remove(&self, keys: &[String]) -> Result<()>;

    /// Removes the files that it has written where there were none, as far as it can.
    fn remove_created(&self) {}

    /// Changes the [identity](Store::identity) of the folder `key`, where it has one and the mount allows that.
    fn renew_identity(&self, _key: &str) {}

    /// Starts to replace the whole folder, without letting go of the lock.
    fn into_transaction(self: Box<Self>) -> Result<Box<dyn FolderTransaction>>;
}

/// The files that an unfinished update replaces, each with its old text if it had any. The last is the commit.
#[derive(Default, Deserialize, Serialize, PartialEq)]
pub(crate) struct UndoLog(Vec<(String, Option<String>)>);

fn read_text(store: &dyn Store, key: &str, job: &Job) -> Result<Option<String>> {
    let Some(file) = store.get(key, FIRST_FETCH, job)? else { return Ok(None) };
    let text = String::from_utf8(file.bytes.in_job(job).head(MAX_TEXT_LEN)?);
    text.map(Some).map_err(|_| err!(Corrupt, "its file {key} is not UTF-8"))
}

impl UndoLog {
    /// It is empty if there is none, or if its update has been committed.
    pub(crate) fn read(store: &dyn Store, job: &Job) -> Result<Self> {
        let text = match read_text(store, UNDO_LOG, job) {
            // Web servers often refuse all hidden files.
            Err(error) if super::is_absence(&error) && store.is_remote() => None,
            text => text?,
        };
        let log: Self = text.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
        let stays_in_folder =
            |key: &str| key.split('/').all(|name| !matches!(name, "" | "." | "..") && !name.contains('\\'));
        match log.0.last().filter(|_| log.0.iter().all(|(key, _)| stays_in_folder(key))) {
            Some((last, old)) if read_text(store, last, job)? == *old => Ok(log),
            _ => Ok(Self::default()),
        }
    }

    /// What readers are to take for the file `key`, if the update replaces it.
    pub(crate) fn old_contents(&self, key: &str) -> Option<Option<&str>> {
        self.0.iter().find(|(known, _)| known == key).map(|(_, old)| old.as_deref())
    }

    /// Returns `true` if the update brings the files that describe `folder`.
    pub(crate) fn has_created(&self, folder: &str) -> bool {
        self.0.iter().any(|(key, old)| old.is_none() && key.rsplit_once('/').is_some_and(|(it, _)| it == folder))
    }
}

/// A folder that our other writers are shut out from.
pub(crate) struct FolderUpdate {
    editor: Box<dyn FolderEditor>,
    /// `None` if there is no folder yet.
    store: Option<Arc<dyn Store>>,
    layout: &'static FolderLayout,
}

impl FolderUpdate {
    /// Waits for other writers, and takes back what a killed one has begun.
    pub(crate) fn lock(path: &Path, layout: &'static FolderLayout, durability: Durability, job: &Job) -> Result<Self> {
        let editor = match as_url(path) {
            Some(url) => remote::edit_folder(url, layout, job)?,
            None => local::edit_folder(path, layout, durability, job)?,
        };
        let open = || locate(path, None).and_then(|location| location.store.folder(&location.key));
        let update = Self { store: editor.exists()?.then(open).transpose()?, editor, layout };
        if let Some(store) = &update.store {
            update.roll_back(&**store, &UndoLog::read(&**store, job)?)?;
        }
        Ok(update)
    }

    pub(crate) fn exists(&self) -> bool {
        self.store.is_some()
    }

    pub(crate) fn into_transaction(self) -> Result<Box<dyn FolderTransaction>> {
        self.editor.into_transaction()
    }

    /// Removes files that nothing describes any longer.
    pub(crate) fn remove(&self, keys: &[String]) -> Result<()> {
        self.editor.remove(keys)
    }

    /// Lets open readers take the folder `key` for another one, where the mount allows that.
    pub(crate) fn renew_identity(&self, key: &str) {
        self.editor.renew_identity(key);
    }

    fn roll_back(&self, store: &dyn Store, log: &UndoLog) -> Result<()> {
        let job = &Job::detached();
        for (key, old) in log.0.iter().rev().filter(|(key, _)| (self.layout.is_member)(key)) {
            let mut created = vec![key.clone()];
            match (old, key.rsplit_once('/').filter(|_| self.layout.marker_depth(key).is_some())) {
                (Some(old), _) if read_text(store, key, job)?.as_ref() == Some(old) => continue,
                (Some(old), _) => {
                    self.editor.put(key, old.clone().into())?;
                    continue;
                }
                (None, Some((folder, _))) => {
                    super::store::if_present(store.walk(folder, job, &mut |key, _| {
                        created.extend(Some(format!("{folder}/{key}")).filter(|key| (self.layout.is_member)(key)));
                        Ok(ControlFlow::Continue(()))
                    }))?;
                }
                (None, None) => {}
            }
            self.editor.remove(&created)?;
        }
        if !log.0.is_empty() {
            self.editor.flush()?;
            self.editor.remove(&[UNDO_LOG.into()])?;
        }
        Ok(())
    }

    /// Has `write_data` write its files, and then replaces `files`, whose last is the commit. They hold text.
    pub(crate) fn apply(
        &self,
        files: Vec<(String, Vec<u8>)>,
        write_data: &dyn Fn(&dyn FolderWriter) -> Result<()>,
        job: &Job,
    ) -> Result<()> {
        let store = self.store.as_deref().ok_or_else(|| err!(NotFound, "there is no such folder"))?;
        let (mut log, mut changes) = (UndoLog::default(), Vec::new());
        for (key, text) in files {
            let old = read_text(store, &key, job)?;
            if old.as_ref().is_none_or(|old| old.as_bytes() != text) {
                log.0.push((key.clone(), old));
                changes.push((key, text));
            }
        }
        let Some((last_key, last_text)) = changes.pop() else { return Ok(()) };
        let needs_log = !changes.is_empty() || log.0.iter().any(|(_, old)| old.is_none());
        let write = || {
            if needs_log {
                self.editor.put(UNDO_LOG, serde_json::to_vec(&log).expect("text can be JSON"))?;
                self.editor.flush()?;
            }
            write_data(&*self.editor)?;
            self.editor.flush()?;
            job.finish()?;
            changes.into_iter().try_for_each(|(key, text)| self.editor.put(&key, text))?;
            self.editor.flush()?;
            self.editor.put(&last_key, last_text.clone())?;
            self.editor.flush()
        };
        let Err(error) = write() else {
            // It is void by now.
            let _ = needs_log.then(|| self.editor.remove(&[UNDO_LOG.into()]));
            return Ok(());
        };
        let _ = self.editor.flush();
        match read_text(store, &last_key, &Job::detached()) {
            Ok(Some(text)) if text.as_bytes() == last_text => {
                return Err(error.context("the change was made, but may not be on the disk"));
            }
            Ok(_) => {
                self.editor.remove_created();
                let _ = self.roll_back(store, &log);
            }
            Err(_) => {}
        }
        Err(error)
    }
}
