//! Copies between strided layouts.
//!
//! The axes are sorted and merged, two of them become a [`Plane`] with a loop made for its shape, and the rest are
//! walked around it.
#![allow(unsafe_code)]

mod listed;
mod plane;
mod shared;
#[cfg(test)]
mod tests;
mod transpose;

pub(crate) use listed::{ListedAxis, Offsets, copy_listed, prefetch_bytes};
use plane::Plane;
pub(crate) use shared::{Indices, SharedArray};

/// One axis of a strided copy. Strides count bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Axis {
    pub(crate) len: usize,
    pub(crate) src: isize,
    pub(crate) dst: isize,
}

impl Axis {
    const SINGLE: Axis = Axis { len: 1, src: 0, dst: 0 };
}

/// The addresses of one item in the source and in the destination.
#[derive(Clone, Copy)]
struct Cursor {
    src: *const u8,
    dst: *mut u8,
}

impl Cursor {
    #[inline(always)]
    fn step(self, axis: Axis, index: usize) -> Cursor {
        let index = index as isize;
        Cursor {
            src: self.src.wrapping_offset(index.wrapping_mul(axis.src)),
            dst: self.dst.wrapping_offset(index.wrapping_mul(axis.dst)),
        }
    }
}

/// So many axes need no allocation.
const INLINE_AXES: usize = 8;
/// The bytes of a piece whose source and destination both stay in the L1 cache.
const PIECE: usize = 16 << 10;

/// Copies an item of `item` bytes for every index of `axes`. The starts are the byte offsets of the first index.
///
/// Panics if an item lies outside its slice. Where indices share a destination, any one of them wins.
pub(crate) fn copy_strided(item: usize, axes: &[Axis], src: &[u8], src_start: usize, dst: &mut [u8], dst_start: usize) {
    if item == 0 || axes.iter().any(|axis| axis.len == 0) {
        return;
    }
    let src_end = end_of(item, src_start, axes.iter().map(|axis| (axis.len, axis.src)));
    let dst_end = end_of(item, dst_start, axes.iter().map(|axis| (axis.len, axis.dst)));
    assert!(src_end.is_some_and(|end| end <= src.len()), "a strided copy reaches outside its source");
    assert!(dst_end.is_some_and(|end| end <= dst.len()), "a strided copy reaches outside its destination");

    let start = Cursor { src: src.as_ptr().wrapping_add(src_start), dst: dst.as_mut_ptr().wrapping_add(dst_start) };
    // SAFETY: every item lies inside its slice, as checked above.
    unsafe { copy_items(item, axes, start) }
}

/// # Safety
/// Every item that `axes` reach from `start` is valid on both sides, and the sides do not overlap. No axis is empty.
#[inline(always)]
unsafe fn copy_items(item: usize, axes: &[Axis], start: Cursor) {
    let (mut inline, mut spilled) = ([Axis::SINGLE; INLINE_AXES], Vec::new());
    let scratch = inline.get_mut(..axes.len()).unwrap_or_else(|| {
        spilled.resize(axes.len(), Axis::SINGLE);
        &mut spilled
    });
    scratch.copy_from_slice(axes);
    let (item, axes) = simplify(item, scratch);
    if axes.is_empty() {
        // SAFETY: the caller's items have merged into this one.
        return unsafe { std::ptr::copy_nonoverlapping(start.src, start.dst, item) };
    }
    put_plane_last(axes);
    // SAFETY: sorting and merging keep the set of items.
    unsafe { copy_in_pieces(item, axes, start) }
}

/// The offset past the last byte that the axes reach, or `None` if they reach below zero or overflow.
fn end_of(item: usize, start: usize, axes: impl Iterator<Item = (usize, isize)>) -> Option<usize> {
    let (mut low, mut end) = (start, start.checked_add(item)?);
    for (len, stride) in axes {
        let span = (len - 1).checked_mul(stride.unsigned_abs())?;
        if stride < 0 { low = low.checked_sub(span)? } else { end = end.checked_add(span)? }
    }
    Some(end)
}

/// The same copy with the largest item and the fewest axes, the destination's fastest last.
fn simplify(mut item: usize, axes: &mut [Axis]) -> (usize, &mut [Axis]) {
    axes.sort_unstable_by_key(|axis| axis.dst.unsigned_abs());
    let mut kept = 0;
    for index in 0..axes.len() {
        let axis = axes[index];
        if axis.len == 1 || (axis.src == 0 && axis.dst == 0) {
            continue;
        }
        let follows = |inner: &Axis| {
            let whole = |stride: isize| stride.checked_mul(inner.len as isize);
            whole(inner.src) == Some(axis.src) && whole(inner.dst) == Some(axis.dst)
        };
        match axes[..kept].last_mut() {
            None if axis.src == item as isize && axis.dst == item as isize => item *= axis.len,
            Some(inner) if follows(inner) => inner.len *= axis.len,
            _ => {
                axes[kept] = axis;
                kept += 1;
            }
        }
    }
    axes[..kept].reverse();
    (item, &mut axes[..kept])
}

/// Moves the source's fastest axis next to the destination's, which is last.
fn put_plane_last(axes: &mut [Axis]) {
    let Some((last, others)) = axes.split_last_mut() else { return };
    let faster = |&index: &usize| (1..last.src.unsigned_abs()).contains(&others[index].src.unsigned_abs());
    if let Some(fastest) = (0..others.len()).filter(faster).min_by_key(|&index| others[index].src.unsigned_abs()) {
        others[fastest..].rotate_left(1);
    }
}

/// Halves the longest axis for as long as one plane would use only a part of each cache line, so that the planes
/// that share those lines follow each other closely.
///
/// # Safety
/// Every item that `axes` reach from `at` is valid on both sides, and the sides do not overlap. There is an axis.
unsafe fn copy_in_pieces(item: usize, axes: &mut [Axis], at: Cursor) {
    let (outer, plane) = match &*axes {
        [outer @ .., rows, columns] => (outer, Plane { item, rows: *rows, columns: *columns }),
        _ => (&[][..], Plane { item, rows: Axis::SINGLE, columns: axes[0] }),
    };
    let bytes = || axes.iter().fold(item, |bytes, axis| bytes.saturating_mul(axis.len));
    if outer.is_empty() || !plane.wastes_cache_lines() || bytes() <= PIECE {
        // SAFETY: the caller guarantees these items.
        return unsafe { walk(outer, &plane, plane.kernel(), at) };
    }
    let longest = (0..axes.len()).max_by_key(|&index| axes[index].len).unwrap_or(0);
    let whole = axes[longest];
    for (start, end) in [(0, whole.len / 2), (whole.len / 2, whole.len)] {
        axes[longest].len = end - start;
        // SAFETY: each half is a part of the caller's items.
        unsafe { copy_in_pieces(item, axes, at.step(whole, start)) };
    }
    axes[longest] = whole;
}

/// # Safety
/// As for [`copy_in_pieces`], and `kernel` is the plane's own.
unsafe fn walk(outer: &[Axis], plane: &Plane, kernel: plane::Kernel, at: Cursor) {
    // SAFETY: the caller guarantees the plane at every index of `outer`.
    unsafe {
        match outer {
            [] => kernel(plane, at),
            [axis] => (0..axis.len).for_each(|index| kernel(plane, at.step(*axis, index))),
            [axis, inner @ ..] => (0..axis.len).for_each(|index| walk(inner, plane, kernel, at.step(*axis, index))),
        }
    }
}
