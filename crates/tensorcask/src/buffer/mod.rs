//! Shared, aligned memory.
#![allow(unsafe_code)]

mod borrowed;
pub mod dlpack;
mod mapping;
mod pages;
mod scratch;
#[cfg(test)]
mod tests;
mod vectors;

use std::{alloc, any::Any, ops::Range, ptr::NonNull, sync::Arc};

#[cfg(feature = "ndarray-0_17")]
pub(crate) use borrowed::AnyRef;
pub(crate) use borrowed::{Borrowed, Gathered, Loan};
pub(crate) use mapping::{MayMap, map_file};
pub(crate) use pages::{HUGE_PAGE, prefault};
pub(crate) use scratch::{Scratch, with_scratch};
pub(crate) use vectors::into_arrays;

use crate::error::{Error, Result, err};

/// What [`Buffer::zeroed`] aligns to: a cache line, and enough for any vector.
const ALIGNMENT: usize = 64;

/// Bytes that stay where they are while any clone lives. They can be written only through the sole clone.
#[derive(Clone)]
pub(crate) struct Buffer {
    owner: Arc<dyn Any + Send + Sync>,
    start: NonNull<u8>,
    len: usize,
    writable: bool,
}

// SAFETY: the owner is `Send`, and the pointer only leads into memory that the owner keeps alive.
unsafe impl Send for Buffer {}
// SAFETY: a shared `Buffer` only reads; writing takes `&mut self` and sole ownership.
unsafe impl Sync for Buffer {}

/// Memory of the global allocator; none if the layout's size is 0.
struct Heap(NonNull<u8>, alloc::Layout);

// SAFETY: a `Heap` only frees its allocation, which any thread may do.
unsafe impl Send for Heap {}
// SAFETY: a shared `Heap` does nothing.
unsafe impl Sync for Heap {}

impl Drop for Heap {
    fn drop(&mut self) {
        if self.1.size() > 0 {
            // SAFETY: this pointer was allocated with this layout.
            unsafe { alloc::dealloc(self.0.as_ptr(), self.1) }
        }
    }
}

fn out_of_memory(len: u64) -> Error {
    err!(LimitExceeded, "there is not enough memory for {len} bytes; read a slice, or convert from file to file")
}

/// `len` as a size in memory.
pub(crate) fn memory_size(len: u64) -> Result<usize> {
    isize::try_from(len).map(|len| len as usize).map_err(|_| out_of_memory(len))
}

/// An empty vector with room for `len` items, or an error where `Vec` would abort.
pub(crate) fn try_vec<T>(len: usize) -> Result<Vec<T>> {
    let mut items = Vec::new();
    items.try_reserve_exact(len).map_err(|_| out_of_memory((len as u64).saturating_mul(size_of::<T>() as u64)))?;
    Ok(items)
}

impl Buffer {
    pub(crate) fn zeroed(len: usize) -> Result<Self> {
        if len >= HUGE_PAGE {
            return pages::carve(&[len]).and_then(|mut one| one.pop()).ok_or_else(|| out_of_memory(len as u64));
        }
        // Aligned by hand: only an ordinary allocation is spared the clearing of pages that are fresh from the system.
        let layout = alloc::Layout::array::<u8>(len + ALIGNMENT).map_err(|_| out_of_memory(len as u64))?;
        // SAFETY: the layout's size is not zero.
        let first = NonNull::new(unsafe { alloc::alloc_zeroed(layout) }).ok_or_else(|| out_of_memory(len as u64))?;
        // SAFETY: the step is shorter than the room that was added for it.
        let start = unsafe { first.add(first.addr().get().wrapping_neg() % ALIGNMENT) };
        Ok(Self { owner: Arc::new(Heap(first, layout)), start, len, writable: true })
    }

    /// Buffers that share huge pages, yet each give their memory back when dropped.
    pub(crate) fn zeroed_batch(lens: &[usize]) -> Result<Vec<Self>> {
        let shares = |len: usize| pages::CAN_SHARE && len >= pages::MIN_SHARE;
        let shared: Vec<usize> = lens.iter().copied().filter(|&len| shares(len)).collect();
        let total = shared.iter().fold(0usize, |total, &len| total.saturating_add(len));
        let carved = if total < HUGE_PAGE { Some(Vec::new()) } else { pages::carve(&shared) };
        let mut carved = carved.ok_or_else(|| out_of_memory(total as u64))?.into_iter();
        lens.iter()
            .map(|&len| shares(len).then(|| carved.next()).flatten().map_or_else(|| Self::zeroed(len), Ok))
            .collect()
    }

    pub(crate) fn copy_of(bytes: &[u8]) -> Result<Self> {
        let mut buffer = Self::zeroed(bytes.len())?;
        buffer.fresh_mut().copy_from_slice(bytes);
        Ok(buffer)
    }

    /// Shares the bytes of `owner`, which are never written.
    pub(crate) fn from_owner<T: AsRef<[u8]> + Send + Sync + 'static>(owner: T) -> Self {
        // The owner moves to its last address first, and is from then on only dropped, so the borrow stays good.
        let owner = Arc::new(owner);
        let bytes: &[u8] = (*owner).as_ref();
        let (start, len) = (NonNull::from(bytes).cast(), bytes.len());
        Self { owner, start, len, writable: false }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn as_ptr(&self) -> *const u8 {
        self.start.as_ptr()
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: the owner keeps `len` initialised bytes at `start`, and nothing writes while `self` is borrowed.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }

    /// The bytes, if nothing else can see them.
    pub(crate) fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        let alone = self.writable && Arc::get_mut(&mut self.owner).is_some();
        // SAFETY: as for `bytes`; the memory is ours to write, and this is the only handle to it.
        alone.then(|| unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) })
    }

    /// The bytes of a buffer that we allocated and have not cloned.
    pub(crate) fn fresh_mut(&mut self) -> &mut [u8] {
        self.bytes_mut().expect("a fresh buffer has one owner")
    }

    pub(crate) fn slice(&self, range: Range<usize>) -> Self {
        let len = self.bytes()[range.clone()].len();
        // SAFETY: the line above has checked that the range lies within the buffer.
        let start = unsafe { self.start.add(range.start) };
        Self { owner: self.owner.clone(), start, len, writable: self.writable }
    }
}
