//! Files that are read while the process is short of file descriptors.
//!
//! A reader normally keeps its file open, and so keeps the old contents when the file is replaced. Readers leave a
//! quarter of the process's limit to everything else, though. Past that a file is closed between reads, and a read
//! fails unless the path still leads to the same, unchanged file.

use std::{
    fs::{File, Metadata},
    io,
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::{Duration, SystemTime},
};

use super::FileSource;
use crate::{
    error::{Error, Result, err},
    lru::{Capacity, Lru},
    parallel::PerProcess,
};

const MAX_CACHED: u64 = 32;
/// Kernels stamp files with a clock that moves at least this often.
const CLOCK_TICK: Duration = Duration::from_millis(10);

/// The closable files that are open, by their numbers.
type Cache = Lru<(u64, Arc<FileSource>)>;

static CACHE: PerProcess<Mutex<Cache>> = PerProcess::new();

fn limit() -> u64 {
    #[cfg(unix)]
    return rustix::process::getrlimit(rustix::process::Resource::Nofile).current.unwrap_or(u64::MAX);
    #[cfg(not(unix))]
    u64::MAX
}

/// How many more files readers may keep open after `file`, which has just been opened. `None` if it is one too many.
pub(crate) fn spare_descriptors(file: &File) -> Option<u64> {
    // A new descriptor is the lowest that is free, so all below it are in use.
    #[cfg(unix)]
    let in_use = std::os::fd::AsRawFd::as_raw_fd(file) as u64 + 1;
    #[cfg(not(unix))]
    let (in_use, _) = (0, file);
    (limit() / 4 * 3).checked_sub(in_use)
}

/// What tells a file from any other that its path may lead to later, and from a changed state of itself.
#[derive(PartialEq)]
struct Stamp {
    len: u64,
    modified: Option<SystemTime>,
    inode: (u64, u64),
    /// When the inode was made, or else last changed. The number of one that is freed is soon used again.
    born: Option<SystemTime>,
}

impl Stamp {
    fn of(metadata: &Metadata) -> Self {
        #[cfg(unix)]
        let (inode, changed) = {
            use std::os::unix::fs::MetadataExt;
            let since_epoch = Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32);
            ((metadata.dev(), metadata.ino()), SystemTime::UNIX_EPOCH.checked_add(since_epoch))
        };
        #[cfg(not(unix))]
        let (inode, changed) = ((0, 0), None);
        Self {
            len: metadata.len(),
            modified: metadata.modified().ok(),
            inode,
            born: metadata.created().ok().or(changed),
        }
    }
}

/// A file that is open only while it is among the few that were used last.
pub(super) struct Closable {
    number: u64,
    path: PathBuf,
    stamp: Stamp,
}

fn replaced() -> Error {
    err!(
        Io,
        "the file has been replaced, changed or removed since it was opened, and the process may not have enough files \
         open to keep the old one; open it again, or raise that limit (ulimit -n)"
    )
}

impl Closable {
    pub(super) fn new(file: File, metadata: &Metadata, path: &Path) -> Result<Self> {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let stamp = Stamp::of(metadata);
        // While the file is open, no other can get its inode. After this wait, none can get its time either.
        if let Some(age) = stamp.born.and_then(|born| born.elapsed().ok()) {
            thread::sleep(CLOCK_TICK.saturating_sub(age));
        }
        let closable = Self { number: COUNT.fetch_add(1, Relaxed), path: std::path::absolute(path)?, stamp };
        closable.cache(file);
        Ok(closable)
    }

    pub(super) fn open(&self) -> Result<Arc<FileSource>> {
        if let Some(file) = self.cached() {
            return Ok(file);
        }
        // The path is looked at first, since opening a pipe would wait for ever.
        self.check(self.path.metadata())?;
        let file = File::open(&self.path)?;
        self.check(file.metadata())?;
        Ok(self.cache(file))
    }

    fn check(&self, metadata: io::Result<Metadata>) -> Result<()> {
        match metadata {
            Ok(metadata) if Stamp::of(&metadata) == self.stamp => Ok(()),
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
            _ => Err(replaced()),
        }
    }

    fn cached(&self) -> Option<Arc<FileSource>> {
        CACHE.lock().get(|(number, _)| *number == self.number).map(|(_, file)| file.clone())
    }

    fn cache(&self, file: File) -> Arc<FileSource> {
        let (file, room) = (Arc::new(FileSource(file)), (limit() / 16).clamp(1, MAX_CACHED) as usize);
        // Another thread may have opened it meanwhile.
        self.close();
        let evicted = CACHE.lock().insert((self.number, file.clone()), 0, Capacity::entries(room));
        // Closing can take as long as any other request to a file server, so it is done without the lock.
        drop(evicted);
        file
    }

    fn close(&self) {
        let file = CACHE.lock().remove(|(number, _)| *number == self.number);
        drop(file);
    }
}

impl Drop for Closable {
    fn drop(&mut self) {
        self.close();
    }
}
