//! Memory that a caller lends for the length of one call.
//!
//! Tensors have no lifetime, so the borrow is ended by hand: all that refers to the memory holds a count of the
//! [`Loan`], and the call does not return while anything does.

use std::{marker::PhantomData, ptr::NonNull, sync::Arc};

use bytemuck::NoUninit;

use super::Buffer;

/// The elements of an array that may be read for `'a`. What lies between them may be another thread's to write, so no
/// reference covers it.
#[derive(Clone, Debug)]
pub(crate) struct Borrowed<'a> {
    first: *const u8,
    /// The bytes of an element.
    item: usize,
    shape: Vec<usize>,
    /// In elements.
    strides: Vec<isize>,
    lifetime: PhantomData<&'a [u8]>,
}

// SAFETY: it stands for shared references to plain bytes.
unsafe impl Send for Borrowed<'_> {}
// SAFETY: as above.
unsafe impl Sync for Borrowed<'_> {}

impl<'a> Borrowed<'a> {
    pub(crate) fn of_slice<T: NoUninit + Sync>(items: &'a [T]) -> Self {
        let (first, item) = (items.as_ptr().cast(), size_of::<T>());
        Self { first, item, shape: vec![items.len()], strides: vec![1], lifetime: PhantomData }
    }

    fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }

    /// If the elements leave no gaps in memory, all of their bytes, and how many elements lie before the first.
    pub(crate) fn without_gaps(&self) -> Option<(&'a [u8], usize)> {
        if self.shape.contains(&0) {
            return Some((&[], 0));
        }
        let mut axes: Vec<_> = self.axes().filter(|&(len, stride)| len > 1 && stride != 0).collect();
        axes.sort_by_key(|(_, stride)| stride.unsigned_abs());
        let (mut count, mut before) = (1, 0);
        for (len, stride) in axes {
            if stride.unsigned_abs() != count {
                return None;
            }
            before += if stride < 0 { (len - 1) * count } else { 0 };
            count *= len;
        }
        // SAFETY: each axis steps over exactly the axes within it, so every one of these bytes is an element's.
        Some((unsafe { std::slice::from_raw_parts(self.first.sub(before * self.item), count * self.item) }, before))
    }

    /// The bytes of the element that comes at `position` in row-major order, and of those that follow it in its row
    /// with no gap.
    fn run_at(&self, position: usize) -> &[u8] {
        let (mut rest, mut distance) = (position, 0);
        for (len, stride) in self.axes().rev() {
            distance += (rest % len) as isize * stride;
            rest /= len;
        }
        let count = match self.axes().next_back() {
            Some((len, 1)) => len - position % len,
            _ => 1,
        };
        // SAFETY: the index on each axis is less than its length, also for the last element of the run.
        unsafe { std::slice::from_raw_parts(self.first.offset(distance * self.item as isize), count * self.item) }
    }

    /// Copies elements of `N` bytes from `position` to the end of its row, or until `dst` is full. Returns their bytes.
    fn gather_row<const N: usize>(&self, position: usize, dst: &mut [u8]) -> usize {
        assert_eq!(N, self.item);
        let (len, stride) = self.axes().next_back().unwrap_or((1, 0));
        let (places, _) = dst.as_chunks_mut::<N>();
        let count = places.len().min(len - position % len);
        let distance = self.run_at(position).as_ptr().addr().wrapping_sub(self.first.addr());
        let start = self.first.wrapping_add(distance).cast::<[u8; N]>();
        for (number, place) in places[..count].iter_mut().enumerate() {
            // SAFETY: it is an element of the same row.
            *place = unsafe { start.offset(number as isize * stride).read() };
        }
        count * N
    }
}

/// Borrowed elements as their row-major bytes, which are gathered as they are read.
pub(crate) struct Gathered {
    /// Not for `'static`, but for as long as the count is held.
    elements: Borrowed<'static>,
    _count: Arc<()>,
}

impl Gathered {
    pub(crate) fn len(&self) -> u64 {
        self.elements.shape.iter().fold(self.elements.item as u64, |bytes, &len| bytes.saturating_mul(len as u64))
    }

    pub(crate) fn read(&self, mut offset: u64, mut dst: &mut [u8]) {
        let (elements, item) = (&self.elements, self.elements.item);
        while !dst.is_empty() {
            let (position, skipped) = ((offset / item as u64) as usize, (offset % item as u64) as usize);
            let is_stepped = elements.strides.last() != Some(&1) && skipped == 0 && dst.len() >= item;
            let done = match item {
                1 if is_stepped => elements.gather_row::<1>(position, dst),
                2 if is_stepped => elements.gather_row::<2>(position, dst),
                4 if is_stepped => elements.gather_row::<4>(position, dst),
                8 if is_stepped => elements.gather_row::<8>(position, dst),
                _ => {
                    let run = &elements.run_at(position)[skipped..];
                    let len = run.len().min(dst.len());
                    dst[..len].copy_from_slice(&run[..len]);
                    len
                }
            };
            (offset, dst) = (offset + done as u64, &mut dst[done..]);
        }
    }
}

/// Takes the lifetime off memory that is borrowed for `'a`.
pub(crate) struct Loan<'a> {
    count: Arc<()>,
    /// Invariant, so that no shorter borrow fits.
    lifetime: PhantomData<fn(&'a ()) -> &'a ()>,
}

impl<'a> Loan<'a> {
    /// All that `work` makes of the loan must be dropped by the time that it returns or unwinds.
    pub(crate) fn during<T>(work: impl FnOnce(&Self) -> T) -> T {
        work(&Self { count: Arc::new(()), lifetime: PhantomData })
    }

    pub(crate) fn share(&self, bytes: &'a [u8]) -> Buffer {
        Buffer { owner: self.count.clone(), start: NonNull::from(bytes).cast(), len: bytes.len(), writable: false }
    }

    pub(crate) fn gather(&self, elements: Borrowed<'a>) -> Gathered {
        let Borrowed { first, item, shape, strides, .. } = elements;
        Gathered {
            elements: Borrowed { first, item, shape, strides, lifetime: PhantomData },
            _count: self.count.clone(),
        }
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        // No user's code is handed a borrowed tensor, and threads end with their call, so only a fault of ours gets
        // here. A panic would let the caller free memory that can still be read.
        if Arc::get_mut(&mut self.count).is_none() {
            std::process::abort();
        }
    }
}

#[cfg(feature = "ndarray-0_17")]
pub(crate) use arrays::AnyRef;

#[cfg(feature = "ndarray-0_17")]
mod arrays {
    use std::{any::TypeId, marker::PhantomData};

    use bytemuck::NoUninit;
    use ndarray::{ArcArray, Array, ArrayRef, ArrayView, Dimension, Ix0, Ix1, Ix2, Ix3, Ix4, Ix5, Ix6, IxDyn};

    use super::Borrowed;

    impl<'a> Borrowed<'a> {
        pub(crate) fn shape(&self) -> &[usize] {
            &self.shape
        }

        pub(crate) fn strides(&self) -> &[isize] {
            &self.strides
        }

        pub(crate) fn of_array<T: NoUninit + Sync, D: Dimension>(array: &'a ArrayRef<T, D>) -> Self {
            let (first, shape, strides) = (array.as_ptr().cast(), array.shape().to_vec(), array.strides().to_vec());
            Self { first, item: size_of::<T>(), shape, strides, lifetime: PhantomData }
        }

        pub(crate) fn of_view<T: NoUninit + Sync, D: Dimension>(view: &ArrayView<'a, T, D>) -> Self {
            let Borrowed { first, item, shape, strides, .. } = Borrowed::of_array(view);
            Self { first, item, shape, strides, lifetime: PhantomData }
        }
    }

    /// A reference to a value of any type. serde shows an ndarray only element by element; this finds its memory.
    #[derive(Clone, Copy)]
    pub(crate) struct AnyRef<'a> {
        /// That of the type with `'static` for each of its lifetimes.
        id: TypeId,
        value: *const (),
        lifetime: PhantomData<&'a ()>,
    }

    impl<'a> AnyRef<'a> {
        pub(crate) fn of<T: ?Sized>(value: &'a T) -> Self {
            Self { id: typeid::of::<T>(), value: std::ptr::from_ref(value).cast(), lifetime: PhantomData }
        }

        /// The elements, if the value is an `Array`, an `ArcArray` or an `ArrayView` of `T`.
        pub(crate) fn as_array<T: NoUninit + Sync>(self) -> Option<Borrowed<'a>> {
            let by_rank = [
                Self::with_rank::<T, Ix0>,
                Self::with_rank::<T, Ix1>,
                Self::with_rank::<T, Ix2>,
                Self::with_rank::<T, Ix3>,
                Self::with_rank::<T, Ix4>,
                Self::with_rank::<T, Ix5>,
                Self::with_rank::<T, Ix6>,
                Self::with_rank::<T, IxDyn>,
            ];
            by_rank.into_iter().find_map(|attempt| attempt(self))
        }

        fn with_rank<T: NoUninit + Sync, D: Dimension + 'static>(self) -> Option<Borrowed<'a>> {
            // SAFETY: the value has the type that it is cast to, but for a view's lifetime, which outlasts `'a`.
            let array: &'a ArrayRef<T, D> = unsafe {
                if self.id == TypeId::of::<Array<T, D>>() {
                    &*self.value.cast::<Array<T, D>>()
                } else if self.id == TypeId::of::<ArcArray<T, D>>() {
                    &*self.value.cast::<ArcArray<T, D>>()
                } else if self.id == TypeId::of::<ArrayView<'static, T, D>>() {
                    &*self.value.cast::<ArrayView<'a, T, D>>()
                } else {
                    return None;
                }
            };
            Some(Borrowed::of_array(array))
        }
    }
}
