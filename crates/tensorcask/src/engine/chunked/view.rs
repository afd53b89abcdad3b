//! A selection of a chunked array, with its casts.

use std::sync::Arc;

use super::ChunkedArray;
use crate::{
    dtype::DType,
    engine::LazyTensor,
    layout::{Dims, Positions, Selection},
    storage::{Access, StartTransform},
};

/// Reads from a file should be at least this long.
const MIN_READ: u64 = 32 << 10;
/// The most that is read at once only to keep a stream going forwards.
const MAX_SEQUENTIAL_UNIT: u64 = 16 << 20;

/// Turns each element into one of another dtype, after it has been selected.
#[derive(Clone)]
pub(in crate::engine) struct CastStep {
    /// The size of an element afterwards.
    pub(in crate::engine) item: usize,
    pub(in crate::engine) start: StartTransform,
    /// Whether the view still shows each element that it showed when it was cast, once.
    pub(in crate::engine) is_whole: bool,
}

pub(in crate::engine) struct ChunkedView {
    pub(super) array: Arc<ChunkedArray>,
    pub(super) selection: Selection,
    pub(super) casts: Vec<CastStep>,
}

/// How the chunks lie along one axis of a view.
#[derive(Clone, Copy)]
pub(super) struct Unit {
    /// The positions that one chunk holds.
    pub(super) len: usize,
    /// The positions that the first chunk lacks.
    pub(super) shift: usize,
    /// Whether every chunk ends just where these two say.
    pub(super) is_exact: bool,
}

impl ChunkedView {
    pub(super) fn of(array: Arc<ChunkedArray>) -> Self {
        Self { selection: Selection::all(array.grid.shape()), array, casts: Vec::new() }
    }

    pub(in crate::engine) fn select(&self, selection: &Selection) -> Self {
        let is_whole = !selection.has_points() && selection.count() == self.selection.count();
        let cast = |cast: &CastStep| CastStep { is_whole: cast.is_whole && is_whole, ..cast.clone() };
        Self {
            array: self.array.clone(),
            selection: self.selection.select(selection),
            casts: self.casts.iter().map(cast).collect(),
        }
    }

    pub(in crate::engine) fn cast(&self, step: CastStep) -> Self {
        let casts = self.casts.iter().cloned().chain([step]).collect();
        Self { array: self.array.clone(), selection: self.selection.clone(), casts }
    }

    pub(in crate::engine) fn shape(&self) -> Dims<usize> {
        self.selection.shape()
    }

    /// The dtype before any cast.
    pub(in crate::engine) fn stored_dtype(&self) -> &DType {
        &self.array.dtype
    }

    /// The size of an element, as it is read.
    pub(super) fn item(&self) -> usize {
        self.casts.last().map_or(self.array.item(), |cast| cast.item)
    }

    pub(in crate::engine) fn prefetches(&self) -> bool {
        self.array.source.prefetches()
    }

    /// Equal for views that show the same elements in the same way, while they live.
    pub(in crate::engine) fn identity(&self) -> (usize, &Selection) {
        let array = Arc::as_ptr(&self.array).addr();
        (self.casts.last().map_or(array, |cast| Arc::as_ptr(&cast.start).addr()), &self.selection)
    }

    pub(super) fn units(&self) -> Dims<Unit> {
        self.units_of(&self.array.read_unit)
    }

    /// How boxes of `shape` that tile the array lie in the view.
    fn units_of(&self, shape: &[usize]) -> Dims<Unit> {
        let unit = |positions: &Positions| {
            let &Positions::Range { axis, step, len } = positions else {
                return Unit { len: 1, shift: 0, is_exact: false };
            };
            let (chunk, distance) = (shape[axis], step.unsigned_abs());
            let within = self.selection.origin[axis] % chunk;
            let is_exact = self.array.is_aligned && chunk.is_multiple_of(distance);
            let skipped = if step > 0 { within } else { chunk - 1 - within };
            let (unit, shift) = (chunk.div_ceil(distance), if is_exact { skipped / distance } else { 0 });
            if unit - shift >= len {
                Unit { len: len.max(1), shift: 0, is_exact }
            } else {
                Unit { len: unit, shift, is_exact }
            }
        };
        self.selection.axes.iter().map(unit).collect()
    }

    /// About how many read units a box of the view touches, if it has `shape`.
    pub(super) fn units_in(&self, shape: &[usize]) -> u64 {
        let counts = self.units().into_iter().zip(shape).map(|(unit, &len)| len.div_ceil(unit.len) as u64);
        let in_array = self.array.grid.shape().iter().zip(&self.array.read_unit).map(|(len, unit)| len.div_ceil(*unit));
        counts.product::<u64>().min(in_array.product::<usize>() as u64)
    }

    /// About how many bytes are decoded to read a box of the view that has `shape`.
    pub(super) fn decoded_bytes(&self, shape: &[usize]) -> u64 {
        let unit = self.array.read_unit.iter().zip(self.array.grid.shape()).map(|(&unit, &len)| unit.min(len) as u64);
        let elements = self.units_in(shape).saturating_mul(unit.product());
        elements.max(shape.iter().product::<usize>() as u64).saturating_mul(self.array.item() as u64)
    }
}

impl LazyTensor {
    /// As [`read_unit`](Self::read_unit), but in whole chunks even where parts of them can be decoded alone.
    pub(in crate::engine) fn chunk_unit(&self) -> Dims<usize> {
        match self.selectable_view() {
            Some(view) => view.units_of(&view.array.chunk_unit).iter().map(|unit| unit.len).collect(),
            None => self.read_unit(),
        }
    }

    /// The shape of the smallest box that is worth reading on its own: a chunk, or a long run of the file.
    pub(in crate::engine) fn read_unit(&self) -> Dims<usize> {
        if let Some(view) = self.selectable_view() {
            return view.units().iter().map(|unit| unit.len).collect();
        }
        let (storage, layout) = (self.storage(), &self.spec().layout);
        let mut unit = Dims::from_elem(1, self.rank());
        let bytes = match storage.access() {
            Access::Random if storage.memory().is_some() => return unit,
            Access::Random => MIN_READ,
            // The chunks at both ends of a read are decoded by its neighbours too.
            Access::Chunked => (4 * storage.chunk_len().unwrap_or(0)).clamp(MIN_READ, MAX_SEQUENTIAL_UNIT),
            Access::Sequential => MAX_SEQUENTIAL_UNIT,
        };
        let elements = (bytes / self.dtype().block().1.max(1) as u64) as usize;
        for (axis, len) in unit.iter_mut().enumerate() {
            if let Some(fitting) = elements.checked_div(layout.strides()[axis].unsigned_abs()) {
                *len = fitting.min(self.shape()[axis]).max(1);
            }
        }
        unit
    }
}
