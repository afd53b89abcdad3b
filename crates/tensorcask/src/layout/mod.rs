//! Where each element of a tensor lies in its storage.

mod boxes;
mod grid;
mod index;
mod selection;

pub(crate) use boxes::{BoxContent, BoxNode, Boxes, text as bounds_text};
pub(crate) use grid::{BlockedGrid, Bounds, RegularGrid, intersection, moved_into, shape_of, unravel, volume};
pub use index::Index;
pub(crate) use selection::{Column, Positions, Selection, stepped};
use smallvec::SmallVec;

use crate::error::{Result, bail, err};

/// One item for each axis.
pub(crate) type Dims<T> = SmallVec<[T; 4]>;

/// A shape with strides and an offset, counted in elements. Every position that it can name fits an `isize`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Layout {
    shape: Dims<usize>,
    strides: Dims<isize>,
    offset: usize,
}

impl Layout {
    pub(crate) fn row_major(shape: &[usize]) -> Result<Self> {
        let mut strides: Dims<isize> = SmallVec::from_elem(0, shape.len());
        let mut next = 1isize;
        for (stride, &len) in strides.iter_mut().zip(shape).rev() {
            *stride = next;
            let product = isize::try_from(len.max(1)).ok().and_then(|len| next.checked_mul(len));
            next = product.ok_or_else(|| err!(LimitExceeded, "the size of shape {shape:?} overflows"))?;
        }
        Ok(Self { shape: SmallVec::from_slice(shape), strides, offset: 0 })
    }

    pub(crate) fn column_major(shape: &[usize]) -> Result<Self> {
        let mut layout = Self::row_major(&shape.iter().rev().copied().collect::<Dims<_>>())?;
        layout.shape.reverse();
        layout.strides.reverse();
        Ok(layout)
    }

    /// Any strides, checked to stay within a storage of `capacity` elements.
    pub(crate) fn strided(shape: &[usize], strides: &[isize], offset: usize, capacity: u64) -> Result<Self> {
        if shape.len() != strides.len() {
            bail!(InvalidArgument, "{} strides do not fit a shape of {} axes", strides.len(), shape.len());
        }
        let mut layout = Self::row_major(shape)?;
        if layout.count() == 0 {
            return Ok(layout);
        }
        let (mut low, mut high) = (offset as i128, offset as i128);
        for ((kept, &stride), &len) in layout.strides.iter_mut().zip(strides).zip(shape) {
            // The stride of an axis of one element is never used, so it may be anything; ours stays harmless.
            if len > 1 {
                *kept = stride;
                let end = if stride < 0 { &mut low } else { &mut high };
                *end = end.saturating_add((len as i128 - 1) * stride as i128);
            }
        }
        if low < 0 || high >= capacity.min(isize::MAX as u64) as i128 {
            bail!(
                OutOfBounds,
                "shape {shape:?} with strides {strides:?} and offset {offset} reaches outside a storage of {capacity} elements"
            );
        }
        layout.offset = offset;
        Ok(layout)
    }

    pub(crate) fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub(crate) fn strides(&self) -> &[isize] {
        &self.strides
    }

    pub(crate) fn offset(&self) -> usize {
        self.offset
    }

    pub(crate) fn count(&self) -> usize {
        self.shape.iter().product()
    }

    fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }

    fn is_packed_in_order(&self, fastest_first: impl Iterator<Item = (usize, isize)>) -> bool {
        let mut expected = 1;
        self.count() == 0
            || fastest_first.filter(|&(len, _)| len > 1).all(|(len, stride)| {
                let matches = stride == expected;
                expected *= len as isize;
                matches
            })
    }

    pub(crate) fn is_row_major(&self) -> bool {
        self.is_packed_in_order(self.axes().rev())
    }

    pub(crate) fn is_column_major(&self) -> bool {
        self.is_packed_in_order(self.axes())
    }

    /// The distance from the first element to the one at `index`, whose missing positions count as 0.
    pub(crate) fn distance(&self, index: &[usize]) -> Result<isize> {
        if index.len() > self.shape.len() {
            bail!(OutOfBounds, "{} indices are too many for {} axes", index.len(), self.shape.len());
        }
        let mut distance = 0;
        for (axis, (len, stride)) in self.axes().enumerate() {
            let at = index.get(axis).copied().unwrap_or(0);
            if at >= len {
                bail!(OutOfBounds, "index {at} is out of bounds for axis {axis} of size {len}");
            }
            distance += at as isize * stride;
        }
        Ok(distance)
    }

    /// The place in the storage of the element that comes `flat`th in row-major order.
    pub(crate) fn position(&self, mut flat: usize) -> Result<usize> {
        if flat >= self.count() {
            bail!(OutOfBounds, "position {flat} is out of bounds for {} elements", self.count());
        }
        let mut position = self.offset as isize;
        for (len, stride) in self.axes().rev() {
            position += (flat % len) as isize * stride;
            flat /= len;
        }
        Ok(position as usize)
    }

    pub(crate) fn permute(&self, axes: &[usize]) -> Result<Self> {
        let mut sorted: Dims<usize> = SmallVec::from_slice(axes);
        sorted.sort_unstable();
        if !sorted.into_iter().eq(0..self.shape.len()) {
            bail!(InvalidArgument, "{axes:?} is no permutation of {} axes", self.shape.len());
        }
        let (shape, strides) = axes.iter().map(|&axis| (self.shape[axis], self.strides[axis])).unzip();
        Ok(Self { shape, strides, offset: self.offset })
    }

    /// The same elements in the same row-major order under another shape, if strides can say so.
    pub(crate) fn reshape(&self, shape: &[usize]) -> Result<Option<Self>> {
        let mut layout = Self::row_major(shape)?;
        if layout.count() != self.count() {
            bail!(InvalidArgument, "shape {:?} cannot be reshaped to {shape:?}", self.shape());
        }
        if self.count() == 0 {
            return Ok(Some(layout));
        }
        let mut runs = self.merged_axes();
        let (mut left, mut stride) = (1, 1);
        for (new_stride, &len) in layout.strides.iter_mut().zip(shape).rev().filter(|&(_, &len)| len > 1) {
            if left == 1 {
                (left, stride) = runs.pop().unwrap_or((1, 1));
            }
            if left % len != 0 {
                return Ok(None);
            }
            *new_stride = stride;
            left /= len;
            stride = stride.wrapping_mul(len as isize);
        }
        layout.offset = self.offset;
        Ok(Some(layout))
    }

    /// (length, stride) of the fewest axes that walk the same elements in the same order.
    fn merged_axes(&self) -> Dims<(usize, isize)> {
        let mut merged: Dims<(usize, isize)> = SmallVec::new();
        for (len, stride) in self.axes().filter(|&(len, _)| len > 1) {
            match merged.last_mut() {
                Some(outer) if stride.checked_mul(len as isize) == Some(outer.1) => *outer = (outer.0 * len, stride),
                _ => merged.push((len, stride)),
            }
        }
        merged
    }

    /// The fewest axes that walk the same blocks of `block` elements; `None` if the layout cuts through blocks.
    pub(crate) fn in_blocks(&self, block: usize) -> Option<Self> {
        if self.count() == 0 {
            return Some(Self { shape: SmallVec::from_slice(&[0]), strides: SmallVec::from_slice(&[1]), offset: 0 });
        }
        let mut axes = self.merged_axes();
        if block > 1 {
            let (inner, outer) = axes.split_last_mut()?;
            let whole = inner.1 == 1 && inner.0 % block == 0 && self.offset.is_multiple_of(block);
            if !whole || outer.iter().any(|axis| axis.1 % block as isize != 0) {
                return None;
            }
            inner.0 /= block;
            outer.iter_mut().for_each(|axis| axis.1 /= block as isize);
        }
        let (shape, strides) = axes.into_iter().unzip();
        Some(Self { shape, strides, offset: self.offset / block })
    }
}

/// Writes a shape the way NumPy does: `()`, `(3,)`, `(2, 3)`.
pub(crate) fn tuple_text(shape: &[usize]) -> String {
    match shape {
        [len] => format!("({len},)"),
        _ => format!("({})", shape.iter().map(usize::to_string).collect::<Vec<_>>().join(", ")),
    }
}
