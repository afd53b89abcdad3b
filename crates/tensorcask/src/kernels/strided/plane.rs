//! The two innermost axes of a strided copy, and the loop that suits each shape.

use std::ptr::copy_nonoverlapping;

use super::transpose::{VECTOR, transpose};
use super::{Axis, Cursor};
use crate::kernels::simd::vectorized;

pub(super) const CACHE_LINE: usize = 64;

/// Copies the plane that starts at the cursor.
///
/// # Safety
/// All its items are valid on both sides, the sides do not overlap, and the kernel came from [`Plane::kernel`].
pub(super) type Kernel = unsafe fn(&Plane, Cursor);

/// Items in two dimensions. `columns` is the destination's fastest axis.
#[derive(Clone, Copy)]
pub(super) struct Plane {
    pub(super) item: usize,
    pub(super) rows: Axis,
    pub(super) columns: Axis,
}

impl Plane {
    /// Whether the source's fastest axis is not the destination's.
    fn is_crossed(&self) -> bool {
        (1..self.columns.src.unsigned_abs()).contains(&self.rows.src.unsigned_abs())
    }

    /// Whether the plane touches many cache lines and leaves much of each to other planes.
    pub(super) fn wastes_cache_lines(&self) -> bool {
        let sparse =
            |run: usize, stride: isize| run < CACHE_LINE.div_ceil(self.item) && stride.unsigned_abs() > CACHE_LINE;
        self.is_crossed()
            && self.item < CACHE_LINE
            && (sparse(self.columns.len, self.rows.dst) || sparse(self.rows.len, self.columns.src))
    }

    pub(super) fn kernel(&self) -> Kernel {
        match self.item {
            1 => self.channel_kernel::<1>().unwrap_or_else(|| self.vector_kernel::<1, { VECTOR }>()),
            2 => self.channel_kernel::<2>().unwrap_or_else(|| self.vector_kernel::<2, { VECTOR / 2 }>()),
            4 => self.channel_kernel::<4>().unwrap_or_else(|| self.vector_kernel::<4, { VECTOR / 4 }>()),
            8 => self.vector_kernel::<8, { VECTOR / 8 }>(),
            3 => inexact::<2>,
            5..8 => inexact::<4>,
            9..16 => inexact::<8>,
            16 => exact::<16>,
            17..=32 => inexact::<16>,
            33..=64 => inexact::<32>,
            _ => any_size,
        }
    }

    fn is_transpose(&self) -> bool {
        self.rows.src == self.item as isize && self.columns.dst == self.item as isize
    }

    /// The loop for a change between a few channels last and channels first.
    fn channel_kernel<const ITEM: usize>(&self) -> Option<Kernel> {
        let Plane { rows, columns, .. } = *self;
        let pick = |kernels: [Kernel; 3], channels: usize, stride: isize, others: usize| {
            let kernel = *kernels.get(channels.checked_sub(2)?)?;
            (self.is_transpose() && stride == (channels * ITEM) as isize && others >= 32).then_some(kernel)
        };
        pick([split::<ITEM, 2>, split::<ITEM, 3>, split::<ITEM, 4>], rows.len, columns.src, columns.len)
            .or_else(|| pick([weave::<ITEM, 2>, weave::<ITEM, 3>, weave::<ITEM, 4>], columns.len, rows.dst, rows.len))
    }

    fn vector_kernel<const ITEM: usize, const LANES: usize>(&self) -> Kernel {
        let Plane { rows, columns, .. } = *self;
        let is_long_run = columns.dst == ITEM as isize && columns.len >= 32;
        match columns.src {
            _ if self.is_transpose() && rows.len.min(columns.len) >= LANES => transpose::<ITEM, LANES>,
            0 if is_long_run => stepped::<ITEM, 0>,
            step if is_long_run && step == -(ITEM as isize) => stepped::<ITEM, -1>,
            step if is_long_run && step == 2 * ITEM as isize => stepped::<ITEM, 2>,
            _ => exact::<ITEM>,
        }
    }

    /// Calls `copy` for every item, tile by tile, with a long axis in the inner loop.
    #[inline(always)]
    fn for_each(&self, at: Cursor, copy: impl Fn(Cursor)) {
        const UNROLL: usize = 4;
        let is_narrow = self.columns.len < self.rows.len.min(8);
        let (outer, inner) = if is_narrow { (self.columns, self.rows) } else { (self.rows, self.columns) };
        let tile = if is_narrow || self.is_crossed() { 64 } else { usize::MAX };
        for outer_start in (0..outer.len).step_by(tile) {
            for inner_start in (0..inner.len).step_by(tile) {
                let corner = at.step(outer, outer_start).step(inner, inner_start);
                for line in 0..tile.min(outer.len - outer_start) {
                    let (mut at, count) = (corner.step(outer, line), tile.min(inner.len - inner_start));
                    for _ in 0..count / UNROLL {
                        (0..UNROLL).for_each(|index| copy(at.step(inner, index)));
                        at = at.step(inner, UNROLL);
                    }
                    (0..count % UNROLL).for_each(|index| copy(at.step(inner, index)));
                }
            }
        }
    }
}

/// # Safety
/// `BYTES` bytes at `offset` are valid on both sides, which do not overlap.
#[inline(always)]
unsafe fn copy_bytes<const BYTES: usize>(at: Cursor, offset: usize) {
    // SAFETY: the caller guarantees the bytes, and a byte array needs no alignment.
    unsafe { at.dst.add(offset).cast::<[u8; BYTES]>().write(at.src.add(offset).cast::<[u8; BYTES]>().read()) }
}

unsafe fn exact<const ITEM: usize>(plane: &Plane, at: Cursor) {
    // SAFETY: the cursor is at an item, of `ITEM` bytes.
    plane.for_each(at, |at| unsafe { copy_bytes::<ITEM>(at, 0) });
}

/// Items of `HALF` to twice `HALF` bytes, as two moves that overlap.
unsafe fn inexact<const HALF: usize>(plane: &Plane, at: Cursor) {
    let tail = plane.item - HALF;
    // SAFETY: both moves lie within the item.
    plane.for_each(at, |at| unsafe {
        copy_bytes::<HALF>(at, 0);
        copy_bytes::<HALF>(at, tail);
    });
}

unsafe fn any_size(plane: &Plane, at: Cursor) {
    for row in 0..plane.rows.len {
        for column in 0..plane.columns.len {
            let at = at.step(plane.rows, row).step(plane.columns, column);
            // SAFETY: the cursor is at an item.
            unsafe { copy_nonoverlapping(at.src, at.dst, plane.item) };
        }
    }
}

/// Copies `GROUP` items for each index of `axis`. The callers' strides are constants, which lets the compiler
/// vectorise the loop.
///
/// # Safety
/// The items that the two axes reach are valid on both sides, which do not overlap.
#[inline(always)]
unsafe fn copy_groups<const ITEM: usize, const GROUP: usize>(axes: impl Fn() -> [Axis; 2], at: Cursor) {
    vectorized(
        &[],
        &mut [],
        #[inline(always)]
        move |_, _| {
            let [axis, group] = axes();
            for index in 0..axis.len {
                let at = |member: usize| at.step(axis, index).step(group, member);
                // SAFETY: the caller guarantees the items, and a byte array needs no alignment.
                unsafe {
                    let items: [[u8; ITEM]; GROUP] = std::array::from_fn(|member| *at(member).src.cast());
                    (0..GROUP).for_each(|member| *at(member).dst.cast() = items[member]);
                }
            }
        },
    );
}

/// Contiguous rows from every `STEP`th item of the source.
unsafe fn stepped<const ITEM: usize, const STEP: isize>(plane: &Plane, at: Cursor) {
    let len = plane.columns.len;
    let axes = move || [Axis { len, src: STEP * ITEM as isize, dst: ITEM as isize }, Axis::SINGLE];
    for row in 0..plane.rows.len {
        // SAFETY: the axis is the plane's `columns`.
        unsafe { copy_groups::<ITEM, 1>(axes, at.step(plane.rows, row)) };
    }
}

/// Interleaved channels into one row each.
unsafe fn split<const ITEM: usize, const CHANNELS: usize>(plane: &Plane, at: Cursor) {
    let Plane { rows, columns, .. } = *plane;
    let axes = move || {
        let item = ITEM as isize;
        [Axis { src: CHANNELS as isize * item, dst: item, ..columns }, Axis { src: item, ..rows }]
    };
    // SAFETY: the axes are the plane's own.
    unsafe { copy_groups::<ITEM, CHANNELS>(axes, at) }
}

/// Separate channels into interleaved ones.
unsafe fn weave<const ITEM: usize, const CHANNELS: usize>(plane: &Plane, at: Cursor) {
    let Plane { rows, columns, .. } = *plane;
    let axes = move || {
        let item = ITEM as isize;
        [Axis { src: item, dst: CHANNELS as isize * item, ..rows }, Axis { dst: item, ..columns }]
    };
    // SAFETY: the axes are the plane's own.
    unsafe { copy_groups::<ITEM, CHANNELS>(axes, at) }
}
