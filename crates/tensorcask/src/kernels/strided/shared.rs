//! A row-major array that several threads fill at once.
//!
//! The rows of neighbouring chunks interleave, so the array cannot be split into one `&mut [u8]` for each. A thread
//! claims the box that it writes instead, and waits while another holds a box that overlaps it.

use std::{
    marker::PhantomData,
    ops::Range,
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
};

use super::{
    Cursor,
    listed::{ListedAxis, Offsets, copy_listed_items, is_inside},
};
use crate::layout::{Bounds, Dims, volume};

/// Positions on one axis of the array.
#[derive(Clone, Debug)]
pub(crate) enum Indices {
    Range(Range<usize>),
    List(Arc<[usize]>),
}

impl Indices {
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Range(range) => range.len(),
            Self::List(list) => list.len(),
        }
    }

    fn at(&self, position: usize) -> usize {
        match self {
            Self::Range(range) => range.start + position,
            Self::List(list) => list[position],
        }
    }

    pub(crate) fn slice(&self, positions: Range<usize>) -> Self {
        match self {
            Self::Range(range) => Self::Range(range.start + positions.start..range.start + positions.end),
            Self::List(list) => Self::of_list(list[positions].into()),
        }
    }

    pub(crate) fn take(&self, positions: &[usize]) -> Self {
        Self::of_list(positions.iter().map(|&position| self.at(position)).collect())
    }

    fn of_list(list: Arc<[usize]>) -> Self {
        match list.first() {
            Some(&first) if list.iter().copied().eq(first..first + list.len()) => {
                Self::Range(first..first + list.len())
            }
            _ => Self::List(list),
        }
    }

    /// The shortest range that holds them all.
    fn bounds(&self) -> Range<usize> {
        match self {
            Self::Range(range) => range.clone(),
            Self::List(list) => {
                let low = list.iter().copied().min().unwrap_or(0);
                low..list.iter().max().map_or(0, |high| high.saturating_add(1))
            }
        }
    }
}

#[derive(Default)]
struct Claims {
    held: Vec<Bounds>,
    waiting: usize,
}

pub(crate) struct SharedArray<'a> {
    start: *mut u8,
    item: usize,
    shape: Dims<usize>,
    /// In bytes.
    strides: Dims<usize>,
    claims: Mutex<Claims>,
    released: Condvar,
    borrow: PhantomData<&'a mut [u8]>,
}

// SAFETY: the bytes are borrowed mutably, and a thread touches only those of a box that it alone has claimed.
unsafe impl Sync for SharedArray<'_> {}

/// The right to a box of the array, until it is dropped.
struct Claim<'a> {
    array: &'a SharedArray<'a>,
    bounds: &'a [Range<usize>],
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        let mut claims = self.array.claims();
        claims.held.retain(|held| **held != *self.bounds);
        if claims.waiting > 0 {
            self.array.released.notify_all();
        }
    }
}

impl<'a> SharedArray<'a> {
    /// Panics unless `bytes` have just the size of `shape` in elements of `item` bytes.
    pub(crate) fn new(bytes: &'a mut [u8], item: usize, shape: &[usize]) -> Self {
        let mut strides = Dims::from_elem(0, shape.len());
        let mut size = item;
        for (stride, &len) in strides.iter_mut().zip(shape).rev() {
            *stride = size;
            size = size.saturating_mul(len);
        }
        assert_eq!(size, bytes.len(), "the shape does not fit the bytes");
        let (claims, released) = Default::default();
        Self { start: bytes.as_mut_ptr(), item, shape: shape.into(), strides, claims, released, borrow: PhantomData }
    }

    fn claims(&self) -> MutexGuard<'_, Claims> {
        self.claims.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Panics if the box is empty, or reaches outside the array.
    fn claim<'b>(&'b self, bounds: &'b [Range<usize>]) -> Claim<'b> {
        let is_inside = bounds.iter().zip(&self.shape).all(|(side, &len)| side.start < side.end && side.end <= len);
        assert!(is_inside && bounds.len() == self.shape.len(), "a box reaches outside its array");
        let overlaps = |held: &Bounds| held.iter().zip(bounds).all(|(a, b)| a.start < b.end && b.start < a.end);
        let mut claims = self.claims();
        while claims.held.iter().any(overlaps) {
            claims.waiting += 1;
            claims = self.released.wait(claims).unwrap_or_else(PoisonError::into_inner);
            claims.waiting -= 1;
        }
        claims.held.push(bounds.into());
        Claim { array: self, bounds }
    }

    /// Where the first of the elements lies, in bytes.
    pub(crate) fn offset_of(&self, tile: &[Indices]) -> usize {
        tile.iter().zip(&self.strides).map(|(indices, stride)| indices.at(0) * stride).sum()
    }

    /// Whether the elements lie side by side, in row-major order.
    pub(crate) fn is_contiguous(&self, tile: &[Indices]) -> bool {
        let first_long = tile.iter().position(|indices| indices.len() > 1).unwrap_or(tile.len());
        let is_whole = |axis: usize| tile[axis].len() == self.shape[axis];
        tile.iter().all(|indices| matches!(indices, Indices::Range(_))) && (first_long + 1..tile.len()).all(is_whole)
    }

    /// Lends the bytes of a tile to `fill`. Panics unless it [is contiguous](Self::is_contiguous).
    pub(crate) fn fill_with<T>(&self, tile: &[Indices], fill: impl FnOnce(&mut [u8]) -> T) -> T {
        let bounds: Bounds = tile.iter().map(Indices::bounds).collect();
        let _claim = self.claim(&bounds);
        assert!(self.is_contiguous(tile), "the tile has gaps");
        // SAFETY: these are the bytes of the claimed box, which lies within the array and has no gaps.
        fill(unsafe {
            std::slice::from_raw_parts_mut(self.start.add(self.offset_of(tile)), volume(&bounds) * self.item)
        })
    }

    /// Copies an element to every combination of the indices in `tile`. For each axis, `offsets` says where they lie
    /// in `src`, counted from `src_start`.
    ///
    /// Panics if the tile is empty, or if an element lies outside the array or `src`.
    pub(crate) fn copy_from(&self, tile: &[Indices], src: &[u8], src_start: isize, offsets: &[Offsets]) {
        let bounds: Bounds = tile.iter().map(Indices::bounds).collect();
        let _claim = self.claim(&bounds);
        let mut dst_start = 0;
        let mut axes: Dims<ListedAxis> = Dims::new();
        for (axis, indices) in tile.iter().enumerate() {
            let stride = self.strides[axis];
            let dst = match indices {
                Indices::Range(range) => {
                    dst_start += range.start * stride;
                    Offsets::Stride(stride as isize)
                }
                Indices::List(list) => Offsets::List(list.iter().map(|&at| (at * stride) as isize).collect()),
            };
            axes.push(ListedAxis { len: indices.len(), src: offsets[axis].clone(), dst });
        }
        let extremes = axes.iter().map(|axis| axis.src.extremes(axis.len));
        assert!(is_inside(self.item, src_start, extremes, src.len()), "a copy reaches outside its source");
        let start = Cursor { src: src.as_ptr().wrapping_offset(src_start), dst: self.start.wrapping_add(dst_start) };
        // SAFETY: the source is checked above, and the destination lies in the claimed box. `src` cannot be a part of
        // that box, since lending it would take a claim too.
        unsafe { copy_listed_items(self.item, &axes, start) }
    }
}
