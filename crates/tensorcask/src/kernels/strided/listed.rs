//! Copies in which an axis may have a list of offsets in place of a stride.

use std::{ops::Range, ptr::copy_nonoverlapping, sync::Arc};

use smallvec::SmallVec;

use super::{Axis, Cursor, INLINE_AXES, copy_items, plane::CACHE_LINE};

/// An innermost loop should be at least this long.
const MIN_LOOP: usize = 8;
/// The processor foresees shorter steps by itself, and a shorter axis may well lie in the cache.
const MIN_PREFETCHED_STRIDE: usize = 128;
const MIN_PREFETCHED_LEN: usize = 1024;
/// So much of an item is prefetched, and about so much is on its way at a time.
const PREFETCHED_BYTES: usize = 1024;
const PREFETCH_WINDOW: usize = 8192;
const MAX_PREFETCHED_ITEMS: usize = 64;

/// Where the positions of an axis lie, in bytes.
#[derive(Clone, Debug)]
pub(crate) enum Offsets {
    Stride(isize),
    List(Arc<[isize]>),
}

impl Offsets {
    #[inline(always)]
    pub(crate) fn at(&self, position: usize) -> isize {
        match self {
            Self::Stride(stride) => stride.wrapping_mul(position as isize),
            Self::List(offsets) => offsets[position],
        }
    }

    /// The lowest and the highest offset of the `len` positions, of which there is at least one. They saturate.
    pub(crate) fn extremes(&self, len: usize) -> (isize, isize) {
        match self {
            Self::Stride(stride) => {
                let last = stride.saturating_mul(isize::try_from(len - 1).unwrap_or(isize::MAX));
                (last.min(0), last.max(0))
            }
            Self::List(offsets) => {
                offsets[..len].iter().fold((isize::MAX, isize::MIN), |(low, high), &at| (low.min(at), high.max(at)))
            }
        }
    }

    /// The offsets of some positions, and the start that they count from.
    pub(crate) fn slice(&self, positions: Range<usize>) -> (isize, Self) {
        match self {
            Self::Stride(_) => (self.at(positions.start), self.clone()),
            Self::List(offsets) if positions.len() == 1 => (offsets[positions.start], Self::Stride(0)),
            Self::List(offsets) => (0, Self::List(offsets[positions].into())),
        }
    }
}

/// One axis of a copy.
#[derive(Clone, Debug)]
pub(crate) struct ListedAxis {
    pub(crate) len: usize,
    pub(crate) src: Offsets,
    pub(crate) dst: Offsets,
}

impl ListedAxis {
    pub(crate) fn as_strided(&self) -> Option<Axis> {
        match (&self.src, &self.dst) {
            (&Offsets::Stride(src), &Offsets::Stride(dst)) => Some(Axis { len: self.len, src, dst }),
            _ => None,
        }
    }

    #[inline(always)]
    fn step(&self, at: Cursor, position: usize) -> Cursor {
        Cursor {
            src: at.src.wrapping_offset(self.src.at(position)),
            dst: at.dst.wrapping_offset(self.dst.at(position)),
        }
    }
}

/// Whether all items lie within `len` bytes, given the extremes of each axis.
pub(super) fn is_inside(item: usize, start: isize, extremes: impl Iterator<Item = (isize, isize)>, len: usize) -> bool {
    let (mut low, mut end) = (start as i128, start as i128 + item as i128);
    for (lowest, highest) in extremes {
        if lowest == isize::MIN || highest == isize::MAX {
            return false;
        }
        low += lowest as i128;
        end += highest as i128;
    }
    low >= 0 && end <= len as i128
}

/// As [`copy_strided`](super::copy_strided). The offsets count from the starts.
///
/// Panics if an item lies outside its slice.
pub(crate) fn copy_listed(
    item: usize,
    axes: &[ListedAxis],
    src: &[u8],
    src_start: isize,
    dst: &mut [u8],
    dst_start: isize,
) {
    if item == 0 || axes.iter().any(|axis| axis.len == 0) {
        return;
    }
    let src_extremes = axes.iter().map(|axis| axis.src.extremes(axis.len));
    let dst_extremes = axes.iter().map(|axis| axis.dst.extremes(axis.len));
    assert!(is_inside(item, src_start, src_extremes, src.len()), "a copy reaches outside its source");
    assert!(is_inside(item, dst_start, dst_extremes, dst.len()), "a copy reaches outside its destination");
    let start =
        Cursor { src: src.as_ptr().wrapping_offset(src_start), dst: dst.as_mut_ptr().wrapping_offset(dst_start) };
    // SAFETY: every item lies inside its slice, as checked above.
    unsafe { copy_listed_items(item, axes, start) }
}

/// # Safety
/// Every item that `axes` reach from `start` is valid on both sides, and the sides do not overlap. No axis is empty.
pub(super) unsafe fn copy_listed_items(mut item: usize, axes: &[ListedAxis], mut start: Cursor) {
    let mut long: SmallVec<[&ListedAxis; INLINE_AXES]> = SmallVec::new();
    for axis in axes {
        if axis.len == 1 {
            start = axis.step(start, 0);
        } else {
            long.push(axis);
        }
    }
    while let Some(last) = long.last().and_then(|axis| axis.as_strided())
        && last.src == item as isize
        && last.dst == item as isize
    {
        item *= last.len;
        long.pop();
    }
    let is_sparse =
        |axis: &Axis| axis.src.unsigned_abs() >= item + MIN_PREFETCHED_STRIDE && axis.len >= MIN_PREFETCHED_LEN;
    let strided: Option<SmallVec<[Axis; INLINE_AXES]>> = long.iter().map(|axis| axis.as_strided()).collect();
    if let Some(strided) = strided.filter(|axes| !matches!(&axes[..], [only] if is_sparse(only))) {
        // SAFETY: merging axes keeps the set of items.
        return unsafe { copy_items(item, &strided, start) };
    }
    if let Some(inner) = long.iter().rposition(|axis| axis.len >= MIN_LOOP) {
        long[inner..].rotate_left(1);
    }
    // SAFETY: merging and reordering the axes keeps the set of items.
    unsafe {
        match item {
            1 => walk::<1>(item, &long, start),
            2 => walk::<2>(item, &long, start),
            4 => walk::<4>(item, &long, start),
            8 => walk::<8>(item, &long, start),
            16 => walk::<16>(item, &long, start),
            _ => walk::<0>(item, &long, start),
        }
    }
}

/// `ITEM` is `item` as a constant, or 0.
///
/// # Safety
/// As for [`copy_listed_items`]. There is an axis.
unsafe fn walk<const ITEM: usize>(item: usize, axes: &[&ListedAxis], at: Cursor) {
    let axis = axes[0];
    if axes.len() > 1 {
        // SAFETY: each position holds a part of the caller's items.
        return (0..axis.len).for_each(|position| unsafe { walk::<ITEM>(item, &axes[1..], axis.step(at, position)) });
    }
    let copy = |src: isize, dst: isize| {
        let len = if ITEM == 0 { item } else { ITEM };
        // SAFETY: the offsets are those of one position on the axis, and so of an item.
        unsafe { copy_nonoverlapping(at.src.wrapping_offset(src), at.dst.wrapping_offset(dst), len) }
    };
    // Waiting for memory is most of the time that scattered items take, so the next ones are asked for early.
    let ahead = (PREFETCH_WINDOW / item).clamp(2, MAX_PREFETCHED_ITEMS);
    let prefetch_item = |src: isize| {
        let len = if ITEM == 0 { item.min(PREFETCHED_BYTES) } else { 1 };
        (0..len).step_by(CACHE_LINE).for_each(|line| prefetch(at.src.wrapping_offset(src).wrapping_add(line)));
    };
    let positions = 0..axis.len as isize;
    match (&axis.src, &axis.dst) {
        (&Offsets::Stride(src), &Offsets::Stride(dst)) if src.unsigned_abs() < MIN_PREFETCHED_STRIDE => {
            positions.for_each(|at| copy(at * src, at * dst));
        }
        (&Offsets::Stride(src), &Offsets::Stride(dst)) => positions.for_each(|at| {
            prefetch_item((at + ahead as isize).wrapping_mul(src));
            copy(at * src, at * dst);
        }),
        (Offsets::List(src), &Offsets::Stride(dst)) if ITEM > 0 => {
            positions.zip(&**src).for_each(|(at, &src)| copy(src, at * dst));
        }
        _ if ITEM > 0 => (0..axis.len).for_each(|at| copy(axis.src.at(at), axis.dst.at(at))),
        _ => (0..axis.len + ahead).for_each(|next| {
            if next < axis.len {
                prefetch_item(axis.src.at(next));
            }
            if let Some(at) = next.checked_sub(ahead) {
                copy(axis.src.at(at), axis.dst.at(at));
            }
        }),
    }
}

/// Asks for the first cache lines of `bytes`, which are to be copied soon.
pub(crate) fn prefetch_bytes(bytes: &[u8]) {
    bytes.chunks(CACHE_LINE).take(PREFETCHED_BYTES / CACHE_LINE).for_each(|line| prefetch(line.as_ptr()));
}

/// Asks for the cache line at `address`, which need not be valid.
#[inline(always)]
fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has SSE, and a prefetch never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}
