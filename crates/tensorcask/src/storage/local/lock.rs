//! Locks among our own writers, also on mounts that have no `flock`.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Write},
    path::{Path, PathBuf},
    sync::mpsc,
    thread,
    time::{Duration, Instant, SystemTime},
};

use super::leads_to;
use crate::{
    error::{Error, Result},
    parallel::Job,
    storage::{folder_of, save_id, transaction::TEMPORARY},
};

const MAX_PAUSE: Duration = Duration::from_millis(8);
/// The holder of a lock file touches it this often.
const HEARTBEAT: Duration = Duration::from_secs(5);
/// A lock file that has not been touched for so long has lost its holder.
const STALE: Duration = Duration::from_secs(60);

/// Pauses between tries, for longer and longer, and fails if the job is cancelled.
struct Backoff<'a>(Duration, &'a Job);

impl<'a> Backoff<'a> {
    fn new(job: &'a Job) -> Self {
        Self(Duration::from_micros(50), job)
    }

    fn wait(&mut self) -> Result<()> {
        thread::sleep(self.0);
        self.0 = MAX_PAUSE.min(self.0 * 2);
        self.1.advance(0)
    }
}

/// Waits for an exclusive `flock`. Returns `false` if the mount has none.
pub(super) fn flock(file: &File, job: &Job) -> Result<bool> {
    // Windows' locks would shut out readers too.
    if cfg!(windows) {
        return Ok(false);
    }
    let mut backoff = Backoff::new(job);
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(true),
            Err(TryLockError::WouldBlock) => backoff.wait()?,
            Err(TryLockError::Error(error)) if error.kind() == io::ErrorKind::Interrupted => {}
            // ENOSYS, ENOLCK, EOPNOTSUPP or EINVAL, by the kind of mount.
            Err(TryLockError::Error(_)) => return Ok(false),
        }
    }
}

/// The path of a lock for `purpose` on the name `target`.
pub(super) fn lock_path(target: &Path, purpose: &str) -> PathBuf {
    let hash = crc32fast::hash(target.file_name().unwrap_or_default().as_encoded_bytes());
    folder_of(target).join(format!("{}{purpose}{hash:08x}{}", TEMPORARY.0, TEMPORARY.1))
}

/// Returns `true` if the text of a lock file names a process of this machine that has ended.
fn holder_is_gone(text: &str) -> bool {
    let Some((machine, process)) = text.strip_suffix('\n').and_then(|text| text.rsplit_once(' ')) else { return false };
    save_id::machine().is_some_and(|own| own == machine) && process.parse().is_ok_and(save_id::has_ended)
}

/// A lock that is held by having created a file. That needs nothing of the mount, but outlives a holder that is killed.
pub(super) struct LockFile {
    path: PathBuf,
    metadata: fs::Metadata,
    /// Dropping it ends the thread that touches the file.
    _heartbeat: mpsc::Sender<()>,
}

impl LockFile {
    pub(super) fn acquire(path: PathBuf, job: &Job) -> Result<Self> {
        let (mut backoff, mut last_seen) = (Backoff::new(job), None);
        loop {
            match File::create_new(&path) {
                Ok(file) => return Self::hold(file, path),
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                Err(error) => return Err(Error::from(error).context("cannot create a lock file")),
            }
            // The holder's clock may differ from ours, so only changes of the file's time count.
            let state = || Some((fs::read_to_string(&path).ok()?, path.metadata().ok()?.modified().ok()));
            let Some(seen) = state() else {
                backoff.wait()?;
                continue;
            };
            let (_, since) = match last_seen.take_if(|(known, _)| *known == seen) {
                Some(unchanged) => last_seen.insert(unchanged),
                None => last_seen.insert((seen.clone(), Instant::now())),
            };
            let (is_gone, waited) = (holder_is_gone(&seen.0), since.elapsed());
            if is_gone || waited > STALE {
                // Of several waiters only one may remove it, or the second would remove the first one's new lock.
                let turn = path.with_extension("break.tmp");
                if File::create_new(&turn).is_ok() {
                    let _ = state().filter(|now| *now == seen).map(|_| fs::remove_file(&path));
                    let _ = fs::remove_file(&turn);
                } else if waited > 2 * STALE {
                    let _ = fs::remove_file(&turn);
                }
            }
            backoff.wait()?;
        }
    }

    fn hold(mut file: File, path: PathBuf) -> Result<Self> {
        let (sender, receiver) = mpsc::channel();
        let lock = Self { metadata: file.metadata()?, path, _heartbeat: sender };
        if let Some(machine) = save_id::machine() {
            file.write_all(format!("{machine} {}\n", std::process::id()).as_bytes())?;
        }
        thread::Builder::new().name("tensorcask-lock".into()).spawn(move || {
            while receiver.recv_timeout(HEARTBEAT) == Err(mpsc::RecvTimeoutError::Timeout) {
                let _ = file.set_modified(SystemTime::now());
            }
        })?;
        Ok(lock)
    }
}

impl Drop for LockFile {
    fn drop(&mut self) {
        if cfg!(not(unix)) || leads_to(&self.path, &self.metadata) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// Shuts out others who commit to the same name. It is a file of its own, since users lock folders for themselves.
pub(super) enum CommitLock {
    Flock(File, PathBuf),
    Created { _lock: LockFile },
}

impl CommitLock {
    pub(super) fn acquire(target: &Path, job: &Job) -> Result<Self> {
        let path = lock_path(target, "commit");
        loop {
            let opened = File::options().write(true).create(true).truncate(false).open(&path);
            // Another user's file can still be locked, on a local disk.
            let file = opened.or_else(|error| File::open(&path).map_err(|_| error));
            let file = file.map_err(|error| Error::from(error).context("cannot create a lock file"))?;
            if !flock(&file, job)? {
                let _ = fs::remove_file(&path);
                return Ok(Self::Created { _lock: LockFile::acquire(lock_path(target, "commitfile"), job)? });
            }
            // The holder that we waited for has removed its file.
            if leads_to(&path, &file.metadata()?) {
                return Ok(Self::Flock(file, path));
            }
        }
    }
}

impl Drop for CommitLock {
    fn drop(&mut self) {
        if let Self::Flock(file, path) = self {
            let _ = fs::remove_file(path);
            // A child that was forked meanwhile shares the descriptor, so closing it would not be enough.
            let _ = file.unlock();
        }
    }
}
