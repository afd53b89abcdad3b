//! Memory that passes between a `Vec` and a buffer without a copy.

use std::{
    alloc::{self, Layout},
    mem::{self, ManuallyDrop},
    ptr::NonNull,
    sync::Arc,
};

use bytemuck::{CheckedBitPattern, NoUninit};

use super::{ALIGNMENT, Buffer, Heap, out_of_memory, pages, try_vec};
use crate::error::Result;

impl Buffer {
    pub(crate) fn from_vec<T: NoUninit + Send + Sync>(items: Vec<T>) -> Self {
        let layout = Layout::array::<T>(items.capacity()).expect("the vector was allocated with this layout");
        let mut items = ManuallyDrop::new(items);
        let len = size_of_val(items.as_slice());
        let start = NonNull::new(items.as_mut_ptr().cast()).unwrap_or(NonNull::dangling());
        Self { owner: Arc::new(Heap(start, layout)), start, len, writable: true }
    }

    /// The `len` bytes of `parts`, joined. Unlike a zeroed buffer, it is written only once.
    pub(crate) fn joined<'a>(parts: impl Iterator<Item = &'a [u8]>, len: usize) -> Result<Self> {
        let mut bytes = try_vec::<u8>(len + ALIGNMENT)?;
        let padding = bytes.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        bytes.resize(padding, 0);
        parts.for_each(|part| bytes.extend_from_slice(part));
        Ok(Self::from_vec(bytes).slice(padding..padding + len))
    }

    /// Zeroed bytes that are allocated as a `Vec` of items with this `alignment` is, so that one can take them over.
    pub(crate) fn zeroed_as_vec(len: usize, alignment: usize) -> Result<Self> {
        if len == 0 {
            return Self::zeroed(0);
        }
        let layout = Layout::from_size_align(len, alignment).map_err(|_| out_of_memory(len as u64))?;
        // SAFETY: the layout's size is not zero.
        let start = NonNull::new(unsafe { alloc::alloc_zeroed(layout) }).ok_or_else(|| out_of_memory(len as u64))?;
        let mut buffer = Self { owner: Arc::new(Heap(start, layout)), start, len, writable: true };
        pages::advise_huge(buffer.fresh_mut());
        Ok(buffer)
    }

    /// The first `count` items as a `Vec` in the same memory, which leaves the buffer empty. `None` if the memory is
    /// shared, if it was not allocated as that `Vec` would be, or if it holds something that is no `T`.
    pub(crate) fn take_vec<T: CheckedBitPattern>(&mut self, count: usize) -> Option<Vec<T>> {
        bytemuck::checked::try_cast_slice::<u8, T>(self.bytes().get(..count.checked_mul(size_of::<T>())?)?).ok()?;
        let Heap(first, layout) = Arc::get_mut(&mut self.owner)?.downcast_mut()?;
        let capacity = layout.size().checked_div(size_of::<T>())?;
        if *first != self.start || Layout::array::<T>(capacity) != Ok(*layout) {
            return None;
        }
        // The heap now has nothing to free.
        *layout = Layout::new::<()>();
        self.len = 0;
        let start = mem::replace(&mut self.start, NonNull::dangling());
        // SAFETY: the global allocator gave this pointer for the layout of `capacity` items, the first `count` of them
        // have been checked, and nothing else refers to the memory any more.
        Some(unsafe { Vec::from_raw_parts(start.as_ptr().cast(), count, capacity) })
    }
}

/// The items as `count` arrays, which they must fill. Nothing is copied; spare capacity may be given back.
pub(crate) fn into_arrays<T: Copy, const N: usize>(items: Vec<T>, count: usize) -> Vec<[T; N]> {
    assert_eq!(Some(items.len()), count.checked_mul(N), "the items fill the arrays");
    let first = Box::into_raw(items.into_boxed_slice()).cast::<[T; N]>();
    // SAFETY: `count` arrays have the size and the alignment of the items, and the box was their only owner.
    unsafe { Box::from_raw(std::ptr::slice_from_raw_parts_mut(first, count)) }.into_vec()
}
