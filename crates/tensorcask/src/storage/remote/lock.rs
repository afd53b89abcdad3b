//! Shuts out our other writers from a prefix, by an object that is created on condition that there is none.

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use object_store::{ObjectStore, ObjectStoreExt, PutMode, UpdateVersion, path::Path};

use super::{network::Task, prefix::Prefix, store::store_error};
use crate::{
    error::{Result, bail},
    parallel::Job,
    storage::{folder::UNFINISHED, save_id::SaveId},
};

const PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(1);
/// The holder writes the object anew this often.
const HEARTBEAT: Duration = Duration::from_secs(5);
/// An object that has not changed for so long has lost its holder.
const STALE: Duration = Duration::from_secs(60);

/// The object holds its holder's id and the number of heartbeats. An empty one has no holder.
#[derive(Clone)]
struct LockObject {
    store: Arc<dyn ObjectStore>,
    path: Path,
}

impl LockObject {
    /// The id of its holder, and its version. `None` if it is missing.
    async fn read(&self) -> Result<Option<(String, UpdateVersion)>> {
        let found = match self.store.get(&self.path).await {
            Err(object_store::Error::NotFound { .. }) => return Ok(None),
            found => found.map_err(store_error)?,
        };
        let version = UpdateVersion { e_tag: found.meta.e_tag.clone(), version: found.meta.version.clone() };
        let text = if found.meta.size <= 1024 { found.bytes().await.map_err(store_error)? } else { Default::default() };
        Ok(Some((String::from_utf8_lossy(&text).split(' ').next().unwrap_or_default().into(), version)))
    }

    async fn is_held_by(&self, id: &str) -> Result<bool> {
        Ok(self.read().await?.is_some_and(|(holder, _)| holder == id))
    }

    /// Returns `false` if another writer has been quicker.
    async fn write(&self, text: String, mode: PutMode) -> Result<bool> {
        use object_store::Error::{AlreadyExists, Precondition};
        let is_conditional = mode != PutMode::Overwrite;
        match self.store.put_opts(&self.path, text.clone().into(), mode.into()).await {
            Ok(_) => Ok(true),
            Err(AlreadyExists { .. } | Precondition { .. }) => Ok(false),
            // Some stores know no conditions.
            Err(_) if is_conditional => {
                self.store.put(&self.path, text.into()).await.map(|_| true).map_err(store_error)
            }
            Err(error) => Err(store_error(error)),
        }
    }

    async fn keep_alive(self, id: String) -> Result<()> {
        for beat in 1u64.. {
            tokio::time::sleep(HEARTBEAT).await;
            match self.is_held_by(&id).await {
                Ok(true) => _ = self.write(format!("{id} {beat}"), PutMode::Overwrite).await,
                Ok(false) => break,
                Err(_) => {}
            }
        }
        Ok(())
    }
}

pub(super) struct PrefixLock {
    object: LockObject,
    id: SaveId,
    heartbeat: Option<Task<()>>,
    /// Whether the object must stay, to show that what lies under the prefix is ours.
    pub(super) is_unfinished: bool,
}

impl PrefixLock {
    pub(super) fn acquire(prefix: &Prefix, job: &Job) -> Result<Self> {
        let object = LockObject { store: prefix.store.clone(), path: prefix.path(UNFINISHED)? };
        let (id, mut pause, mut last_seen) = (SaveId::new(), PAUSE, None::<(UpdateVersion, Instant)>);
        let is_unfinished = loop {
            let reader = object.clone();
            let mode = match Task::start(async move { reader.read().await })?.join(job)? {
                None => PutMode::Create,
                // A request that was repeated has met its own first try.
                Some((holder, _)) if holder == id.as_str() => break true,
                Some((holder, version)) => {
                    last_seen.take_if(|(known, _)| *known != version);
                    let (_, since) = last_seen.get_or_insert_with(|| (version.clone(), Instant::now()));
                    if !(holder.is_empty() || SaveId::is_abandoned(&holder) || since.elapsed() > STALE) {
                        thread::sleep(pause);
                        pause = MAX_PAUSE.min(pause * 2);
                        job.advance(0)?;
                        continue;
                    }
                    PutMode::Update(version)
                }
            };
            let (writer, text, is_taken_over) = (object.clone(), id.as_str().to_owned(), mode != PutMode::Create);
            if Task::start(async move { writer.write(text, mode).await })?.join_regardless()? {
                break is_taken_over;
            }
            thread::sleep(pause);
        };
        let heartbeat = Some(Task::start(object.clone().keep_alive(id.as_str().into()))?);
        Ok(Self { object, id, heartbeat, is_unfinished })
    }

    /// Fails if the lock has been taken over, as it is after a minute without a heartbeat.
    pub(super) fn check(&self, job: &Job) -> Result<()> {
        let (object, id) = (self.object.clone(), self.id.as_str().to_owned());
        if !Task::start(async move { object.is_held_by(&id).await })?.join(job)? {
            bail!(Io, "another writer has taken the folder over");
        }
        Ok(())
    }
}

impl Drop for PrefixLock {
    fn drop(&mut self) {
        self.heartbeat = None;
        let (object, id, is_unfinished) = (self.object.clone(), self.id.as_str().to_owned(), self.is_unfinished);
        let release = async move {
            // The right to write does not bring the right to delete.
            if object.is_held_by(&id).await? && (is_unfinished || object.store.delete(&object.path).await.is_err()) {
                object.write(String::new(), PutMode::Overwrite).await?;
            }
            Ok(())
        };
        if self.id.is_ours() {
            let _ = Task::start(release).and_then(|task| task.join(&Job::detached()));
        }
    }
}
