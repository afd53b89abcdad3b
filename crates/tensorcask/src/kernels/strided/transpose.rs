//! The transpose of items of 1, 2, 4 or 8 bytes.
//!
//! With strides of a power of two, the cache lines of a column all fall in one set and evict each other half
//! used. So each block is transposed into a dense buffer and leaves it a whole row at a time. Vectors of 16 bytes
//! are in the baseline of x86-64 and AArch64, and already outrun memory.

use std::mem::MaybeUninit;
use std::ptr::copy_nonoverlapping;

use super::plane::{CACHE_LINE, Plane};
use super::{Axis, Cursor};

pub(super) const VECTOR: usize = 16;
type Vector = [u8; VECTOR];

/// The size of a block, in destination rows and in bytes of each.
const BLOCK_ROWS: usize = 64;
const BLOCK_WIDTH: usize = 256;
const PREFETCH_COLUMNS: usize = 8;

/// A [`Kernel`](super::plane::Kernel) for planes of at least `LANES` items each way, whose `rows` are contiguous in
/// the source and whose `columns` are so in the destination.
pub(super) unsafe fn transpose<const ITEM: usize, const LANES: usize>(plane: &Plane, start: Cursor) {
    #[repr(align(64))]
    struct Buffer(MaybeUninit<[u8; BLOCK_ROWS * BLOCK_WIDTH]>);
    let mut buffer = Buffer(MaybeUninit::uninit());
    let buffer = buffer.0.as_mut_ptr().cast::<u8>();
    let Plane { rows, columns, .. } = *plane;
    let is_dense = rows.dst.unsigned_abs() <= BLOCK_WIDTH;
    for (column, width) in spans(columns.len, BLOCK_WIDTH / ITEM, LANES) {
        for (row, height) in spans(rows.len, BLOCK_ROWS, LANES) {
            let at = start.step(rows, row).step(columns, column);
            let next =
                if row + height < rows.len { at.step(rows, height) } else { start.step(columns, column + width) }.src;
            let (rows, columns) = (Axis { len: height, ..rows }, Axis { len: width, ..columns });
            // SAFETY: the block is a part of the plane and fits the buffer, where only bytes just written are read.
            unsafe {
                if is_dense {
                    transpose_block::<ITEM, LANES>(rows, columns, at, next);
                    continue;
                }
                let buffered = Axis { dst: BLOCK_WIDTH as isize, ..rows };
                transpose_block::<ITEM, LANES>(buffered, columns, Cursor { dst: buffer, ..at }, next);
                for row in 0..height {
                    let (from, to) = (buffer.add(row * BLOCK_WIDTH), at.step(rows, row).dst);
                    match width * ITEM {
                        BLOCK_WIDTH => copy_nonoverlapping(from, to, BLOCK_WIDTH),
                        bytes => copy_nonoverlapping(from, to, bytes),
                    }
                }
            }
        }
    }
}

/// Covers `0..len` with (start, length) spans of `min_len` to `max_len`. The last may overlap the one before.
#[inline(always)]
fn spans(len: usize, max_len: usize, min_len: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..len.div_ceil(max_len)).map(move |index| {
        let start = (index * max_len).min(len - min_len);
        (start, max_len.min(len - start))
    })
}

/// `next` is where the following block starts in the source.
///
/// # Safety
/// As for [`transpose`].
#[inline(always)]
unsafe fn transpose_block<const ITEM: usize, const LANES: usize>(
    rows: Axis,
    columns: Axis,
    at: Cursor,
    next: *const u8,
) {
    for (column, _) in spans(columns.len, LANES, LANES) {
        if columns.src.unsigned_abs() > BLOCK_WIDTH {
            // The runs are too short and too many for the CPU to foresee.
            for ahead in (column..column + LANES).map(|column| column + PREFETCH_COLUMNS.min(columns.len)) {
                let (src, ahead) = if ahead < columns.len { (at.src, ahead) } else { (next, ahead - columns.len) };
                let run = Cursor { src, ..at }.step(columns, ahead).src;
                (0..=BLOCK_ROWS * ITEM / CACHE_LINE).for_each(|line| prefetch(run.wrapping_add(line * CACHE_LINE)));
            }
        }
        let at = at.step(columns, column);
        for (row, _) in spans(rows.len, LANES, LANES) {
            let at = at.step(rows, row);
            // SAFETY: the square lies in the block, where `LANES` items along `rows` are one vector of the source.
            let mut square: [Vector; LANES] = std::array::from_fn(|lane| unsafe { *at.step(columns, lane).src.cast() });
            // Each perfect shuffle rotates the bits of (vector, lane) by one.
            for _ in 0..LANES.ilog2() {
                let before = square;
                for pair in 0..LANES / 2 {
                    [square[2 * pair], square[2 * pair + 1]] = zip::<ITEM>(before[pair], before[pair + LANES / 2]);
                }
            }
            for (lane, vector) in square.into_iter().enumerate() {
                // SAFETY: likewise, `LANES` items along `columns` are one vector of the destination.
                unsafe { *at.step(rows, lane).dst.cast() = vector };
            }
        }
    }
}

#[inline(always)]
fn prefetch(_address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is in the baseline, and a prefetch of any address is harmless.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(_address.cast())
    };
}

/// The items of `a` and `b` in turn.
#[inline(always)]
fn zip<const ITEM: usize>(a: Vector, b: Vector) -> [Vector; 2] {
    use bytemuck::cast;
    cfg_select! {
        target_arch = "x86_64" => {
            use std::arch::x86_64::*;
            let (a, b) = (cast(a), cast(b));
            // SAFETY: SSE2 is in the baseline.
            cast(unsafe {
                match ITEM {
                    1 => [_mm_unpacklo_epi8(a, b), _mm_unpackhi_epi8(a, b)],
                    2 => [_mm_unpacklo_epi16(a, b), _mm_unpackhi_epi16(a, b)],
                    4 => [_mm_unpacklo_epi32(a, b), _mm_unpackhi_epi32(a, b)],
                    _ => [_mm_unpacklo_epi64(a, b), _mm_unpackhi_epi64(a, b)],
                }
            })
        }
        _ => {
            let mut zipped = [0; 2 * VECTOR];
            let items = a.as_chunks::<ITEM>().0.iter().zip(b.as_chunks().0);
            for (pair, (a, b)) in zipped.as_chunks_mut().0.as_chunks_mut().0.iter_mut().zip(items) {
                *pair = [*a, *b];
            }
            cast(zipped)
        }
    }
}
