//! Bounds what a read may expand to. A grid can claim any size, since absent chunks take no room.

use std::{
    collections::HashSet,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use super::{ChunkedArray, ChunkedView, Grid};
use crate::{
    engine::LazyTensor,
    error::{Error, Result, err},
    limits::MAX_EXPANSION_RATIO,
    parallel::Job,
};

/// A chunk counts as at least this many bytes, since looking for it takes time however small it is.
const MIN_CHUNK_BYTES: u64 = 1024;

/// The chunks of an array that exist.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct StoredSize {
    /// The bytes that they take in the file or the store.
    pub(crate) encoded: u64,
    /// The bytes that they decode to. Count only what stored bytes stand for: not the absent chunks of a shard, and
    /// not a chunk whose bytes another one has too.
    pub(crate) decoded: u64,
}

impl StoredSize {
    /// How far a read may go beyond the `expanded_bytes` limit.
    pub(crate) fn allowance(self) -> u64 {
        self.encoded.saturating_mul(MAX_EXPANSION_RATIO).saturating_add(self.decoded)
    }
}

/// What `tensors` allow together: their own size, or for those with a stored grid what its chunks allow.
pub(super) fn stored_size_of<'a>(
    tensors: impl IntoIterator<Item = &'a LazyTensor>,
    enough: u64,
    job: &Job,
) -> Result<Option<StoredSize>> {
    let (mut decoded, mut seen) = (0u64, HashSet::new());
    for tensor in tensors {
        if decoded >= enough {
            break;
        }
        let allowance = match tensor.chunked_view().filter(|view| view.array.has_stored_grid) {
            Some(view) if seen.insert(Arc::as_ptr(&view.array)) => view.array.allowance(enough - decoded, job),
            Some(_) => continue,
            None => Ok(Some(tensor.byte_len())),
        };
        let Some(allowance) = allowance.map_err(|error| tensor.annotate(error))? else { return Ok(None) };
        decoded = decoded.saturating_add(allowance);
    }
    Ok(Some(StoredSize { encoded: 0, decoded }))
}

impl ChunkedArray {
    /// What the stored chunks allow, though it may be cut off at `enough`. `None` if they cannot be listed.
    fn allowance(&self, enough: u64, job: &Job) -> Result<Option<u64>> {
        let known = self.known_allowance.load(Relaxed);
        if known >= enough {
            return Ok(Some(known));
        }
        let allowance = self.source.stored_size(enough, job)?.map(StoredSize::allowance);
        self.known_allowance.fetch_max(allowance.unwrap_or(0), Relaxed);
        Ok(allowance)
    }

    fn too_large(&self, bytes: u64, allowance: u64) -> Error {
        err!(
            limit = "expanded_bytes",
            "reading it would expand to {bytes} bytes, mostly of chunks that are not stored, and the stored ones and \
             the expanded_bytes limit allow {}; read a slice, or raise that limit",
            allowance.saturating_add(self.expanded_bytes)
        )
    }
}

impl ChunkedView {
    /// Fails if the view is larger than its stored chunks and the limits allow.
    pub(super) fn check_expansion(&self, job: &Job) -> Result<()> {
        let array = &self.array;
        if !array.has_stored_grid {
            return Ok(());
        }
        let mut bytes = (self.selection.count() as u64).saturating_mul(array.item() as u64);
        if let Grid::Regular(grid) = &array.grid {
            let chunks = self.units_in(&self.shape()).min(grid.chunk_count());
            bytes = bytes.max(chunks.saturating_mul(MIN_CHUNK_BYTES));
        }
        let needed = bytes.saturating_sub(array.expanded_bytes);
        match array.allowance(needed, job)? {
            Some(allowance) if allowance < needed => Err(array.too_large(bytes, allowance)),
            _ => Ok(()),
        }
    }
}

/// Counts the fill values of a pass as it goes, for what cannot be checked beforehand: chunks that cannot be listed,
/// and passes that do not say how much they will read.
pub(super) struct FillBudget {
    array: Arc<ChunkedArray>,
    missing: AtomicU64,
    present: AtomicU64,
    /// Up to here, the source need not be asked again.
    checked: AtomicU64,
}

impl FillBudget {
    pub(super) fn new(array: Arc<ChunkedArray>) -> Self {
        let checked = AtomicU64::new(array.expanded_bytes);
        Self { array, missing: AtomicU64::new(0), present: AtomicU64::new(0), checked }
    }

    pub(super) fn add_present(&self, bytes: u64) {
        let _ = self.present.fetch_update(Relaxed, Relaxed, |so_far| Some(so_far.saturating_add(bytes)));
    }

    pub(super) fn add_missing(&self, bytes: u64, job: &Job) -> Result<()> {
        let bytes = bytes.max(MIN_CHUNK_BYTES);
        let missing = self.missing.fetch_add(bytes, Relaxed).saturating_add(bytes);
        if missing <= self.checked.load(Relaxed) {
            return Ok(());
        }
        let needed = missing - self.array.expanded_bytes;
        let seen = || self.present.load(Relaxed).saturating_mul(MAX_EXPANSION_RATIO);
        let allowance = self.array.allowance(needed.saturating_mul(2), job)?.unwrap_or_else(seen);
        if allowance < needed {
            return Err(self.array.too_large(missing, allowance));
        }
        self.checked.fetch_max(allowance.saturating_add(self.array.expanded_bytes), Relaxed);
        Ok(())
    }
}

impl LazyTensor {
    /// Whether the size of the tensor is checked when it is read, so that it need not be when its file is opened.
    pub(crate) fn is_bounded_when_read(&self) -> bool {
        self.chunked_view().is_some_and(|view| view.array.is_only_stored_grids)
    }

    /// Fails if reading all of the tensor would, for its size. Call it before work that grows with that size.
    pub(crate) fn check_expansion(&self) -> Result<()> {
        let Some(view) = self.chunked_view() else { return Ok(()) };
        view.check_expansion(&self.job(0)).map_err(|error| self.annotate(error))
    }

    /// What the stored chunks of `tensors` allow together, though it may be cut off at `enough`.
    pub(crate) fn chunk_allowance<'a>(tensors: impl IntoIterator<Item = &'a Self>, enough: u64) -> Result<u64> {
        let mut tensors = tensors.into_iter().filter(|tensor| tensor.is_bounded_when_read()).peekable();
        let Some(job) = tensors.peek().map(|first| first.job(0)) else { return Ok(0) };
        Ok(stored_size_of(tensors, enough, &job)?.map_or(u64::MAX, StoredSize::allowance))
    }
}
