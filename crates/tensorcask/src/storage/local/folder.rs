//! A local folder as a store.

use std::{
    fs::{self, File, Metadata},
    io::{self, Read},
    ops::ControlFlow,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::UNIX_EPOCH,
};

use super::leads_to;
use crate::{
    buffer::{Buffer, MayMap, map_file},
    error::{Result, bail},
    parallel::Job,
    storage::{
        Fetches, Location, Object, Opened, Region, Span, Spool, Store, Visit, absolute_path,
        descriptors::spare_descriptors, store::Entry,
    },
};

/// A file of up to this size is read as it is opened, which saves the calls that watch it for changes.
const MAX_READ_AT_ONCE: u64 = 64 << 10;

struct Folder {
    /// As the user gave it. Links are not resolved: in the hub's cache, the shards lie beside the link.
    path: PathBuf,
    /// Set if the folder itself has been opened, and not just a file in it.
    held: Option<Held>,
    map: Option<MayMap>,
    /// Whether the files that will be in use are too many to keep open.
    closes_files: AtomicBool,
}

/// Tells an open folder from one that takes its place later.
struct Held {
    absolute: PathBuf,
    metadata: Metadata,
    /// Keeps the number of its inode taken, where a descriptor can be spared.
    #[cfg_attr(not(unix), expect(dead_code, reason = "only Unix opens files through it"))]
    descriptor: Option<File>,
}

pub(in crate::storage) fn locate(path: &Path, map: Option<MayMap>) -> Location {
    let has_slash =
        path.as_os_str().as_encoded_bytes().last().is_some_and(|&last| std::path::is_separator(last.into()));
    let (folder, key) = match (path.parent(), path.file_name()) {
        (Some(folder), Some(name)) if !has_slash => (folder, Path::new(name)),
        _ => (path, Path::new("")),
    };
    let store = Folder { path: folder.into(), held: None, map, closes_files: AtomicBool::new(false) };
    Location { store: Arc::new(store), key: key.into() }
}

fn joined(folder: &Path, key: &Path) -> PathBuf {
    if key.as_os_str().is_empty() { folder.into() } else { folder.join(key) }
}

fn version_of(file: &Metadata) -> Option<String> {
    let modified = file.modified().ok()?.duration_since(UNIX_EPOCH).ok()?;
    Some(format!("{} {}", file.len(), modified.as_nanos()))
}

/// See [`Store::walk`]. Links to folders are not followed.
fn walk_sizes(folder: &Path, prefix: &str, visit: Visit<'_>) -> Result<ControlFlow<()>> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let key = format!("{prefix}{}", entry.file_name().to_string_lossy());
        let flow = match entry.file_type()?.is_dir() {
            true => walk_sizes(&entry.path(), &format!("{key}/"), visit)?,
            false => visit(&key, entry.path().metadata().map_or(0, |file| file.len()))?,
        };
        if flow.is_break() {
            return Ok(flow);
        }
    }
    Ok(ControlFlow::Continue(()))
}

impl Folder {
    fn path_of(&self, key: &Path) -> PathBuf {
        joined(self.held.as_ref().map_or(&self.path, |held| &held.absolute), key)
    }

    /// For listing and opening, where the working directory must be spelled out.
    fn own_path(&self) -> PathBuf {
        Path::new(".").join(self.path_of(Path::new("")))
    }

    /// What was found, or not found, counts only if the folder is still the one that was opened.
    fn if_unchanged<T>(&self, found: Result<T>) -> Result<T> {
        if self.is_replaced() {
            bail!(Io, "the folder has been replaced or removed since it was opened; open it again");
        }
        found
    }

    fn object(&self, file: File, metadata: Metadata, path: PathBuf) -> Result<Object> {
        let closes = self.closes_files.load(Relaxed) || spare_descriptors(&file).is_none();
        let mapping = self.map.filter(|_| metadata.len() > 0).map(|promise| map_file(&file, &path, promise));
        let read = match closes {
            true => Region::of_closable_file(file, &metadata, &path)?,
            false => Region::of_file(file, &metadata),
        };
        let (bytes, unmapped) = match mapping {
            Some(mapping) => (Region::of_buffer(mapping?), Some(read)),
            None => (read, None),
        };
        Ok(Object {
            unmapped,
            version: version_of(&metadata),
            local: Some(Arc::new((path, metadata))),
            ..Object::of_bytes(bytes)
        })
    }

    /// Opens `key` in the very folder that was opened, without waiting if it is a pipe.
    fn open_within(&self, key: &str) -> Result<io::Result<File>> {
        #[cfg(unix)]
        if let Some(folder) = self.held.as_ref().and_then(|held| held.descriptor.as_ref()) {
            use rustix::fs::{Mode, OFlags, openat};
            let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
            return Ok(openat(folder, key, flags, Mode::empty()).map(File::from).map_err(Into::into));
        }
        let path = self.path_of(key.as_ref());
        if path.metadata().is_ok_and(|found| !found.is_file()) {
            bail!(Corrupt, "{key} is no regular file");
        }
        self.if_unchanged(Ok(File::open(path)))
    }

    fn fetch(&self, key: &str) -> Result<Option<Object>> {
        let mut file = match self.open_within(key)? {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                // git-annex leaves such links for what has not been fetched.
                if self.path_of(key.as_ref()).is_symlink() {
                    bail!(Io, "{key} is a link to a file that is missing");
                }
                return self.if_unchanged(Ok(None));
            }
            file => file?,
        };
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            bail!(Corrupt, "{key} is no regular file");
        } else if metadata.len() > MAX_READ_AT_ONCE {
            return self.object(file, metadata, self.path_of(key.as_ref())).map(Some);
        }
        let mut bytes = vec![0; metadata.len() as usize];
        file.read_exact(&mut bytes)?;
        let bytes = Region::of_buffer(Buffer::from_vec(bytes));
        Ok(Some(Object { version: version_of(&metadata), ..Object::of_bytes(bytes) }))
    }

    fn open_any(&self, key: &Path, job: &Job) -> Result<Opened> {
        let path = self.path_of(key);
        let file = match File::open(&path) {
            // Windows opens no folder as a file.
            Err(_) if path.is_dir() => return Ok(Opened::Folder),
            file => file?,
        };
        match file.metadata()? {
            metadata if metadata.is_dir() => Ok(Opened::Folder),
            metadata if metadata.is_file() => self.object(file, metadata, path).map(Opened::File),
            _ => Ok(Opened::File(Object::of_bytes(Spool::drain(file, job)?))),
        }
    }

    fn open_regular(&self, key: &Path) -> Result<Object> {
        let path = self.path_of(key);
        // Opening a pipe would wait for ever.
        if !path.metadata()?.is_file() {
            bail!(Corrupt, "it is no regular file");
        }
        let file = File::open(&path)?;
        let metadata = file.metadata()?;
        self.object(file, metadata, path)
    }

    fn entries(&self) -> io::Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for entry in fs::read_dir(self.own_path())? {
            let entry = entry?;
            let kind = match entry.file_type()? {
                link if link.is_symlink() => entry.path().metadata().map_or(link, |target| target.file_type()),
                kind => kind,
            };
            if kind.is_file() || kind.is_dir() {
                entries.push(Entry { name: entry.file_name().into(), is_folder: kind.is_dir() });
            }
        }
        Ok(entries)
    }
}

impl Store for Folder {
    fn name(&self, key: &Path) -> String {
        joined(&self.path, key).display().to_string()
    }

    fn open(&self, key: &Path, job: &Job) -> Result<Opened> {
        self.if_unchanged(self.open_any(key, job))
    }

    fn open_file(&self, key: &Path, _: &Job) -> Result<Object> {
        self.if_unchanged(self.open_regular(key))
    }

    fn get_many<'a>(&'a self, keys: Vec<String>, _: Span, _: &'a Job) -> Fetches<'a> {
        Box::new(move |position| self.fetch(&keys[position]))
    }

    fn walk(&self, key: &str, _: &Job, visit: Visit<'_>) -> Result<bool> {
        self.if_unchanged(walk_sizes(&self.own_path().join(key), "", visit).map(|_| true))
    }

    fn identity(&self, key: &str) -> Option<String> {
        let path = self.own_path().join(key);
        let folder = path.metadata().ok()?;
        #[cfg(unix)]
        let inode = (std::os::unix::fs::MetadataExt::dev(&folder), std::os::unix::fs::MetadataExt::ino(&folder));
        #[cfg(not(unix))]
        let inode = folder.created().ok()?;
        Some(format!("{inode:?} {:?} {}", folder.created().ok(), super::generation::of(&path)))
    }

    fn is_replaced(&self) -> bool {
        self.held.as_ref().is_some_and(|held| {
            let born = held.absolute.metadata().and_then(|now| now.created()).ok();
            !leads_to(&held.absolute, &held.metadata) || born != held.metadata.created().ok()
        })
    }

    /// If they cannot all be kept open, none is, which leaves the descriptors to the files and sets that can.
    fn will_open(&self, count: usize) {
        let spare = File::open(self.own_path()).map_or(Some(u64::MAX), |folder| spare_descriptors(&folder));
        self.closes_files.store(spare.is_none_or(|spare| count as u64 > spare), Relaxed);
    }

    fn list(&self, _: &Job) -> Result<Option<Vec<Entry>>> {
        self.if_unchanged(self.entries().map(Some).map_err(Into::into))
    }

    fn folder(&self, key: &Path) -> Result<Arc<dyn Store>> {
        let open = || {
            let absolute = absolute_path(self.path_of(key));
            let descriptor = File::open(&absolute).ok();
            let metadata = descriptor.as_ref().map_or_else(|| absolute.metadata(), File::metadata)?;
            let descriptor = descriptor.filter(|folder| spare_descriptors(folder).is_some());
            Ok(Held { absolute, metadata, descriptor })
        };
        let held = Some(self.if_unchanged(open())?);
        Ok(Arc::new(Self { path: joined(&self.path, key), held, map: self.map, closes_files: AtomicBool::new(false) }))
    }
}
