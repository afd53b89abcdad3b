//! Replaces the objects under a prefix, in a store that has no renames.
//!
//! The new objects wait under a hidden prefix. Then the old markers go, the other objects are exchanged by copies
//! within the store, and the new markers come. Where there is nothing to replace, only the markers wait.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, Write},
    ops::ControlFlow,
    sync::{Arc, Mutex},
};

use object_store::{Attribute, PutOptions};

use super::{
    lock::PrefixLock,
    prefix::{Listed, Prefix, Requests},
    upload::Upload,
};
use crate::{
    error::Result,
    parallel::{Job, lock},
    storage::{
        FolderLayout, FolderTransaction, FolderWriter, NewFile, Output, folder::UNFINISHED, is_temporary_name,
        save_id::SaveId, transaction::TEMPORARY,
    },
};

/// The metadata in which a marker has the id of its save, since two saves may give it the same bytes.
pub(super) const SAVE_ID: Attribute = Attribute::Metadata(std::borrow::Cow::Borrowed("tensorcask"));

/// Markers with their bytes, by their depth.
type Markers = Arc<Mutex<BTreeMap<usize, Vec<(String, Vec<u8>)>>>>;

/// An object that appears when it is finished.
pub(super) struct NewObject {
    upload: Upload,
    len: u64,
}

impl NewObject {
    pub(super) fn create(prefix: &Prefix, key: &str, job: &Job) -> Result<Box<dyn NewFile>> {
        Ok(Box::new(Self { upload: prefix.upload(key, job)?, len: 0 }))
    }
}

impl Write for NewObject {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.upload.write(bytes).inspect(|&len| self.len += len as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl NewFile for NewObject {
    fn output(&mut self) -> Output<'_> {
        Output::stream(self)
    }

    fn finish(self: Box<Self>) -> Result<Option<u64>> {
        self.upload.complete().map(|()| Some(self.len))
    }
}

/// A marker, which waits in memory.
struct NewMarker {
    key: String,
    depth: usize,
    bytes: Vec<u8>,
    markers: Markers,
}

impl Write for NewMarker {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl NewFile for NewMarker {
    fn output(&mut self) -> Output<'_> {
        Output::memory(&mut self.bytes)
    }

    fn finish(self: Box<Self>) -> Result<Option<u64>> {
        let len = self.bytes.len() as u64;
        lock(&self.markers).entry(self.depth).or_default().push((self.key, self.bytes));
        Ok(Some(len))
    }
}

fn is_temporary(key: &str) -> bool {
    key.split('/').next().is_some_and(is_temporary_name)
}

pub(super) fn staging_name(id: &str) -> String {
    format!("{}{id}{}", TEMPORARY.0, TEMPORARY.1)
}

/// Returns `true` if the prefix has a marker. Fails if what is there must not be replaced.
pub(super) fn check_target(target: &Prefix, layout: &FolderLayout, job: &Job) -> Result<bool> {
    let (mut keys, mut is_empty) = (Vec::new(), true);
    target.list(job, |page| {
        keys.extend(page.iter().map(|(key, _)| key.clone()).filter(|key| !key.contains('/')));
        is_empty = page.iter().all(|(key, _)| is_temporary(key));
        Ok(if is_empty { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
    })?;
    if is_empty {
        return Ok(false);
    }
    // A marker may come after millions of chunks in the listing.
    let is_listed = |name: &str| keys.iter().any(|key| key == name);
    let mut has_marker = layout.markers.iter().any(|marker| is_listed(marker));
    for marker in layout.markers {
        has_marker = has_marker || target.has(marker, job)?;
    }
    layout.check_replaceable(|name| has_marker || is_listed(name), false)?;
    Ok(has_marker)
}

pub(super) struct RemoteFolder {
    /// For messages.
    url: String,
    target: Prefix,
    layout: &'static FolderLayout,
    id: SaveId,
    /// Where the objects are written: `target` itself, or a hidden prefix within it.
    place: Prefix,
    is_staged: bool,
    /// Whether other processes write into `place`, for as long as they find a sign there.
    is_shared: bool,
    /// Whether the objects in `place` are removed when this is dropped.
    cleans_up: bool,
    markers: Markers,
    requests: Requests,
    lock: Option<PrefixLock>,
    job: Job,
}

pub(in crate::storage) fn begin_folder(
    url: &str,
    layout: &'static FolderLayout,
    job: &Job,
) -> Result<Box<dyn FolderTransaction>> {
    let target = Prefix::parse(url)?;
    let lock = if check_target(&target, layout, job)? { None } else { Some(PrefixLock::acquire(&target, job)?) };
    // Another writer may have come first.
    let is_staged = lock.is_none() || check_target(&target, layout, job)?;
    Ok(Box::new(RemoteFolder::begin(url, layout, lock, is_staged, job)?))
}

pub(in crate::storage) fn share_folder(
    url: &str,
    layout: &'static FolderLayout,
    job: &Job,
) -> Result<(Box<dyn FolderTransaction>, String)> {
    check_target(&Prefix::parse(url)?, layout, job)?;
    let mut folder = RemoteFolder::begin(url, layout, None, true, job)?;
    folder.is_shared = true;
    folder.place.put(UNFINISHED, b"\n".into(), PutOptions::default(), &folder.requests, job)?;
    folder.requests.wait(job)?;
    let id = folder.id.as_str().into();
    Ok((Box::new(folder), id))
}

impl RemoteFolder {
    /// A folder that is not staged needs the lock from the start.
    pub(super) fn begin(
        url: &str,
        layout: &'static FolderLayout,
        lock: Option<PrefixLock>,
        is_staged: bool,
        job: &Job,
    ) -> Result<Self> {
        let (target, id) = (Prefix::parse(url)?, SaveId::new());
        let place = if is_staged { target.child(&staging_name(id.as_str()))? } else { target.clone() };
        let (url, job) = (url.trim_end_matches('/').into(), job.clone());
        let (markers, requests) = Default::default();
        let mut folder = Self {
            url,
            target,
            layout,
            id,
            place,
            is_staged,
            is_shared: false,
            cleans_up: true,
            markers,
            requests,
            lock,
            job,
        };
        if let Some(lock) = folder.lock.as_mut().filter(|_| !is_staged)
            && std::mem::replace(&mut lock.is_unfinished, true)
        {
            folder.remove_members(&folder.job)?;
        }
        Ok(folder)
    }

    fn is_member(&self, key: &str) -> bool {
        !is_temporary(key) && (self.layout.is_member)(key)
    }

    /// Removes the target's markers from the top down, and then its other members.
    fn remove_members(&self, job: &Job) -> Result<()> {
        let mut markers: BTreeMap<usize, Vec<String>> = BTreeMap::new();
        self.target.list(job, |page| {
            for (key, _) in page.into_iter().filter(|(key, _)| self.is_member(key)) {
                if let Some(depth) = self.layout.marker_depth(&key) {
                    markers.entry(depth).or_default().push(key);
                }
            }
            Ok(ControlFlow::Continue(()))
        })?;
        markers.values().try_for_each(|keys| self.target.remove(keys, job))?;
        self.target.remove_all(|key| self.is_member(key), job)
    }

    /// Writes the markers from the bottom up.
    fn put_markers(&self, place: &Prefix, job: &Job) -> Result<()> {
        let mut options = PutOptions::default();
        options.attributes.insert(SAVE_ID, self.id.as_str().to_owned().into());
        let markers = lock(&self.markers).clone();
        for level in markers.into_values().rev() {
            level
                .into_iter()
                .try_for_each(|(key, bytes)| place.put(&key, bytes, options.clone(), &self.requests, job))?;
            self.requests.wait(job)?;
        }
        Ok(())
    }

    /// The steps during which neither folder opens.
    fn exchange(&self, lock: &PrefixLock, job: &Job) -> Result<()> {
        if self.is_staged {
            self.remove_members(job)?;
            self.place.list(job, |mut page: Vec<Listed>| {
                page.retain(|(key, _)| self.is_member(key) && self.layout.marker_depth(key).is_none());
                self.place.copy_to(&self.target, page, job).map(ControlFlow::Continue)
            })?;
        }
        lock.check(job)?;
        self.put_markers(&self.target, job)
    }

    /// Removes what killed saves have left.
    fn remove_abandoned(&self, job: &Job) -> Result<()> {
        let id_of = |name: &str| Some(name.strip_prefix(TEMPORARY.0)?.strip_suffix(TEMPORARY.1)?.to_owned());
        let mut ids = BTreeSet::new();
        self.target.list(job, |page| {
            ids.extend(page.iter().filter_map(|(key, _)| id_of(key.split_once('/')?.0)));
            // A listing is in order, so this has passed all hidden prefixes.
            let has_passed = page.last().is_some_and(|(key, _)| !is_temporary(key) && **key > *TEMPORARY.0);
            Ok(if has_passed { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        let mut abandoned = ids.iter().filter(|id| SaveId::is_abandoned(id));
        abandoned.try_for_each(|id| self.target.child(&staging_name(id))?.remove_all(|_| true, job))
    }
}

impl FolderWriter for RemoteFolder {
    fn create(&self, key: &str) -> Result<Box<dyn NewFile>> {
        match self.layout.marker_depth(key) {
            Some(depth) => {
                Ok(Box::new(NewMarker { key: key.into(), depth, bytes: Vec::new(), markers: self.markers.clone() }))
            }
            None => NewObject::create(&self.place, key, &self.job),
        }
    }

    fn put(&self, key: &str, bytes: Vec<u8>) -> Result<()> {
        match self.layout.marker_depth(key) {
            Some(_) => self.create(key)?.fill(|output| output.write(&bytes)),
            None => self.place.put(key, bytes, PutOptions::default(), &self.requests, &self.job),
        }
    }
}

impl FolderTransaction for RemoteFolder {
    fn commit(mut self: Box<Self>) -> Result<()> {
        self.requests.wait(&self.job)?;
        if self.is_staged {
            self.put_markers(&self.place, &self.job)?;
        }
        let mut lock = self.lock.take().map_or_else(|| PrefixLock::acquire(&self.target, &self.job), Ok)?;
        // From here on, a cancellation would cost the old folder.
        let job = &Job::detached();
        lock.is_unfinished = true;
        let exchanged = self.exchange(&lock, job);
        lock.is_unfinished = exchanged.is_err();
        self.lock = Some(lock);
        self.cleans_up = self.is_staged == exchanged.is_ok();
        match exchanged {
            Ok(()) => _ = self.remove_abandoned(&Job::detached()),
            Err(error) if self.is_staged => {
                let staged = format!("{}/{}/", self.url, staging_name(self.id.as_str()));
                return Err(
                    error.context(format_args!("the old files may be gone; the new ones are whole in {staged}"))
                );
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

impl Drop for RemoteFolder {
    fn drop(&mut self) {
        if !self.cleans_up || !self.id.is_ours() {
            return;
        }
        let job = &Job::detached();
        let _ = self.requests.wait(job);
        if self.is_shared {
            let _ = self.place.remove([UNFINISHED], job);
        }
        if self.is_staged {
            let _ = self.place.remove_all(|_| true, job);
        } else if let Some(mut lock) = self.lock.take() {
            lock.is_unfinished = lock.check(job).and_then(|()| self.remove_members(job)).is_err();
        }
    }
}
