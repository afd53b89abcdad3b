//! Mapped files.

use std::{
    collections::HashMap,
    fs::{self, File, Metadata},
    ops::Range,
    path::{self, Path, PathBuf},
    ptr::NonNull,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use memmap2::{MmapOptions, MmapRaw};

use super::Buffer;
use crate::error::Result;

/// A quarter of the mappings that Linux allows a process by default; without any left, all allocation fails.
/// A mapping counts once for each GiB, which also spares the address space.
const MAX_REMAPPINGS: usize = 16_384;
static REMAPPINGS: AtomicUsize = AtomicUsize::new(0);

/// The promise that mapped files will be neither changed nor cut while they are in use.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MayMap(());

impl MayMap {
    /// # Safety
    /// No file that is mapped with this token may be written or truncated while a buffer refers to it.
    pub(crate) unsafe fn promise() -> Self {
        Self(())
    }
}

/// All of a file. It holds no descriptor, so that a process can keep views of more files than it may have open.
struct MappedFile {
    mapping: MmapRaw,
    path: PathBuf,
    metadata: Metadata,
}

/// A second mapping of a part of a file.
struct Remapping {
    mapping: MmapRaw,
    _quota: Quota,
}

/// A share of [`MAX_REMAPPINGS`].
struct Quota(usize);

impl Quota {
    fn take(bytes: usize) -> Option<Self> {
        let quota = Self(1 + (bytes >> 30));
        (REMAPPINGS.fetch_add(quota.0, Relaxed) + quota.0 <= MAX_REMAPPINGS).then_some(quota)
    }
}

impl Drop for Quota {
    fn drop(&mut self) {
        REMAPPINGS.fetch_sub(self.0, Relaxed);
    }
}

/// Maps a file privately. We never write to it, but foreign code that does gets its own copy of the page
/// instead of a crash.
pub(crate) fn map_file(file: &File, path: &Path, _: MayMap) -> Result<Buffer> {
    // SAFETY: whoever made the token has promised that the file stays as it is.
    let mapping = MmapRaw::from(unsafe { MmapOptions::new().no_reserve_swap().map_copy(file)? });
    let (start, len) = (NonNull::new(mapping.as_mut_ptr()).unwrap_or(NonNull::dangling()), mapping.len());
    let path = path::absolute(path).unwrap_or_else(|_| path.into());
    Ok(Buffer {
        owner: Arc::new(MappedFile { mapping, path, metadata: file.metadata()? }),
        start,
        len,
        writable: false,
    })
}

impl MappedFile {
    /// While the file is mapped, no other can get its inode.
    fn is(&self, other: &Metadata) -> bool {
        #[cfg(unix)]
        let identity = |file: &Metadata| {
            use std::os::unix::fs::MetadataExt;
            (file.dev(), file.ino())
        };
        #[cfg(not(unix))]
        let identity = |file: &Metadata| (file.len(), file.modified().ok(), file.created().ok());
        identity(&self.metadata) == identity(other)
    }

    fn remap(&self, range: Range<usize>) -> Option<Buffer> {
        let quota = Quota::take(range.len())?;
        // Opening what has taken the file's place, such as a pipe, might never return.
        fs::metadata(&self.path).ok().filter(|now| self.is(now))?;
        let file = File::open(&self.path).ok().filter(|file| file.metadata().is_ok_and(|now| self.is(&now)))?;
        let mut options = MmapOptions::new();
        options.offset(range.start as u64).len(range.len()).no_reserve_swap();
        // SAFETY: it is the file for which `map_file` had the promise, and that holds for every buffer from it.
        let remapping = Remapping { mapping: unsafe { options.map_copy(&file) }.ok()?.into(), _quota: quota };
        let start = NonNull::new(remapping.mapping.as_mut_ptr())?;
        Some(Buffer { owner: Arc::new(remapping), start, len: range.len(), writable: false })
    }
}

impl Buffer {
    /// The mapped file that the bytes lie in, and where.
    fn place_in_file(&self) -> Option<(&MappedFile, Range<usize>)> {
        let file = self.owner.downcast_ref::<MappedFile>()?;
        let start = self.as_ptr().addr() - file.mapping.as_ptr().addr();
        Some((file, start..start + self.len))
    }

    /// The same bytes in a new private mapping of each file, which no other buffers share.
    /// It is `None` for a buffer that is no part of a mapped file, or whose file cannot be mapped again.
    pub(crate) fn remap_all(buffers: &[Self]) -> Vec<Option<Self>> {
        let mut spans = HashMap::new();
        for (file, range) in buffers.iter().filter_map(Self::place_in_file) {
            let (_, span) = spans.entry(file.mapping.as_ptr()).or_insert((file, range.clone()));
            *span = span.start.min(range.start)..span.end.max(range.end);
        }
        let remap = |(address, (file, span)): (_, (&MappedFile, Range<usize>))| {
            Some((address, (span.start, file.remap(span)?)))
        };
        let remapped: HashMap<_, _> = spans.into_iter().filter_map(remap).collect();
        let moved = |buffer: &Self| {
            let (file, range) = buffer.place_in_file()?;
            let (start, span) = remapped.get(&file.mapping.as_ptr())?;
            Some(span.slice(range.start - start..range.end - start))
        };
        buffers.iter().map(moved).collect()
    }
}
