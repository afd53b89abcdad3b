//! A file that others may write to while it is open.
//!
//! A save that renames leaves a reader the old file. Most programs write in place, though, and a reader would then
//! find the new bytes under the old index. So each pass ends with a look at the file's size and time.

use std::{
    fs::{File, Metadata},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash},
    path::Path,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::SystemTime,
};

use once_cell::race::OnceBox;

use super::{Access, Pass, Payload, Reader, Region, Scatter};
use crate::{
    error::{Result, bail},
    parallel::Job,
    storage::{FileSource, Source, descriptors::Closable, local::GuardedMapping},
};

/// Making a mapping costs about as much as copying so many bytes, and its page faults as copying this part of the file.
const MAPPING_COST: u64 = 1 << 20;
const FAULT_COST_DIVISOR: u64 = 32;
/// Mapped pages count as the memory of the process, so one read alone does not map a larger file.
const MAX_MAPPED_AT_ONCE: u64 = 256 << 20;

/// Returns `true` if appends are all that has happened to a file since it was opened.
pub(crate) type GrowthCheck = Box<dyn Fn(&dyn Source) -> Result<bool> + Send + Sync>;

enum Handle {
    Open(FileSource),
    Closable(Closable),
}

impl Handle {
    fn with<T>(&self, act: impl FnOnce(&FileSource) -> Result<T>) -> Result<T> {
        match self {
            Self::Open(file) => act(file),
            Self::Closable(closable) => act(&*closable.open()?),
        }
    }
}

struct Watched {
    file: Handle,
    len: u64,
    modified: Option<SystemTime>,
    growth_check: OnceLock<GrowthCheck>,
    /// A hash of the size and the time with which the file has last passed that.
    passed: AtomicU64,
    /// What scattered reads have lost so far by not having a mapping.
    waste: AtomicU64,
    mapping: OnceBox<Option<GuardedMapping>>,
}

struct Watching {
    watched: Arc<Watched>,
    verify: bool,
}

impl Region {
    pub(crate) fn of_file(file: File, metadata: &Metadata) -> Self {
        Self::watched(Handle::Open(FileSource(file)), metadata)
    }

    /// The file at `path`, which is not kept open.
    pub(crate) fn of_closable_file(file: File, metadata: &Metadata, path: &Path) -> Result<Self> {
        Ok(Self::watched(Handle::Closable(Closable::new(file, metadata, path)?), metadata))
    }

    fn watched(file: Handle, metadata: &Metadata) -> Self {
        let (len, modified) = (metadata.len(), metadata.modified().ok());
        let (growth_check, passed, waste, mapping) = Default::default();
        Self::new(Watched { file, len, modified, growth_check, passed, waste, mapping }, len)
    }
}

/// It is never 0.
fn hash_of(stamp: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(stamp).max(1)
}

/// `None` while the file is so fresh that a further write might get the same time.
#[cfg(unix)]
fn version_of(file: &Metadata) -> Option<u64> {
    use std::{os::unix::fs::MetadataExt, time::Duration};
    let changed = Duration::new(file.ctime().try_into().ok()?, file.ctime_nsec().try_into().ok()?);
    // Some file systems count in seconds, or in twos.
    let tick = if changed.subsec_nanos() == 0 { Duration::from_secs(2) } else { Duration::from_millis(50) };
    let age = SystemTime::UNIX_EPOCH.checked_add(changed)?.elapsed().ok()?;
    let stamp = (file.len(), file.modified().ok(), changed);
    (age > tick).then(|| hash_of(stamp))
}

#[cfg(not(unix))]
fn version_of(_: &Metadata) -> Option<u64> {
    None
}

impl Watched {
    /// The file is mapped once reads have wasted as much as that costs.
    fn mapping(&self, waste: u64) -> Option<&GuardedMapping> {
        if let Some(mapping) = self.mapping.get() {
            return mapping.as_ref();
        }
        let earlier = self.waste.fetch_add(waste.min(self.len), Relaxed);
        let wasted = if self.len <= MAX_MAPPED_AT_ONCE { earlier.saturating_add(waste) } else { earlier };
        if wasted < MAPPING_COST + self.len / FAULT_COST_DIVISOR {
            return None;
        }
        let map = || self.file.with(|file| Ok(GuardedMapping::new(&file.0, self.len))).ok().flatten();
        self.mapping.get_or_init(|| Box::new(map())).as_ref()
    }

    fn is_as_it_was(&self, file: &FileSource) -> Result<bool> {
        let now = file.0.metadata()?;
        if (now.len(), now.modified().ok()) == (self.len, self.modified) {
            return Ok(true);
        }
        let Some(check) = self.growth_check.get() else { return Ok(false) };
        let stamp = hash_of((now.len(), now.modified().ok()));
        let has_grown = self.passed.load(Relaxed) == stamp || check(file)?;
        self.passed.store(if has_grown { stamp } else { 0 }, Relaxed);
        Ok(has_grown)
    }
}

impl Payload for Watched {
    fn access(&self) -> Access {
        Access::Random
    }

    fn may_grow(&self, check: GrowthCheck) {
        self.growth_check.get_or_init(|| check);
    }

    fn reader(self: Arc<Self>, pass: Pass<'_>) -> Result<Arc<dyn Reader>> {
        Ok(Arc::new(Watching { watched: self, verify: pass.verify }))
    }
}

impl Reader for Watching {
    fn read(&self, offset: u64, dst: &mut [u8]) -> Result<()> {
        self.watched.file.with(|file| Ok(file.read_at(offset, dst)?))
    }

    fn read_many(&self, reads: &mut [(u64, &mut [u8])]) -> Result<()> {
        self.watched.file.with(|file| Ok(file.read_many(reads)?))
    }

    fn lend(&self, scatter: Scatter<'_>, copy: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<bool> {
        let Some(copied) = self.watched.mapping(scatter.waste).and_then(|mapping| mapping.lend(copy)) else {
            return Ok(false);
        };
        // The rest of the page in which a file was cut reads as zeros, without a fault.
        if self.watched.file.with(|file| Ok(file.size()?))? < self.watched.len {
            return Ok(false);
        }
        copied.map(|()| true)
    }

    fn version(&self) -> Option<u64> {
        version_of(&self.watched.file.with(|file| Ok(file.0.metadata()?)).ok()?)
    }

    fn finish(&self, _: &Job) -> Result<()> {
        if self.verify && !self.watched.file.with(|file| self.watched.is_as_it_was(file))? {
            bail!(Io, "the file has been written to since it was opened; open it again");
        }
        Ok(())
    }
}
