//! Which elements of an array a view shows, axis by axis. Unlike strides, this can be split at the edges of chunks.

use std::{ops::Range, sync::Arc};

use super::{Bounds, Dims, Index, index::Pick};
use crate::error::Result;

/// The coordinates of a list of points on one axis of the array.
pub(crate) type Column = (usize, Arc<[usize]>);

/// The positions that one axis of a view runs through.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Positions {
    /// Evenly spaced along one axis of the array, from the origin on.
    Range { axis: usize, step: isize, len: usize },
    /// A list of points, on any number of the array's axes. A new axis has no columns.
    Points { len: usize, columns: Vec<Column> },
}

impl Positions {
    pub(crate) fn len(&self) -> usize {
        let (Self::Range { len, .. } | Self::Points { len, .. }) = self;
        *len
    }
}

/// A view of an array. Each axis of the array belongs to at most one axis of the view.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Selection {
    /// For each axis of the array: where its range starts, or its only position. It is 0 for an axis with points.
    pub(crate) origin: Dims<usize>,
    /// For each axis of the view.
    pub(crate) axes: Dims<Positions>,
}

/// The position `count` steps after `start`.
pub(crate) fn stepped(start: usize, step: isize, count: usize) -> usize {
    start.wrapping_add_signed(step.wrapping_mul(count as isize))
}

/// A step that is never taken may be of any size, so it is replaced by one that cannot overflow.
fn range(axis: usize, step: isize, len: usize) -> Positions {
    Positions::Range { axis, step: if len > 1 { step } else { 1 }, len }
}

impl Selection {
    pub(crate) fn all(shape: &[usize]) -> Self {
        Self::of_bounds(&shape.iter().map(|&len| 0..len).collect::<Bounds>())
    }

    pub(crate) fn of_bounds(bounds: &[Range<usize>]) -> Self {
        let axes = bounds.iter().enumerate().map(|(axis, side)| range(axis, 1, side.len()));
        Self { origin: bounds.iter().map(|side| side.start).collect(), axes: axes.collect() }
    }

    pub(crate) fn of_slice(shape: &[usize], indices: &[Index]) -> Result<Self> {
        let mut selection = Self { origin: Dims::from_elem(0, shape.len()), axes: Dims::new() };
        Index::for_each_pick(indices, shape, |pick| match pick {
            Pick::NewAxis => selection.axes.push(Positions::Points { len: 1, columns: Vec::new() }),
            Pick::At { axis, position } => selection.origin[axis] = position,
            Pick::Range { axis, start, step, len } => {
                selection.origin[axis] = start;
                selection.axes.push(range(axis, step as isize, len));
            }
        })?;
        Ok(selection)
    }

    /// `axes` must be a permutation.
    pub(crate) fn of_permutation(shape: &[usize], axes: &[usize]) -> Self {
        let axes = axes.iter().map(|&axis| range(axis, 1, shape[axis]));
        Self { origin: Dims::from_elem(0, shape.len()), axes: axes.collect() }
    }

    /// One axis of points takes the place of the lowest axis in `columns`, and the others go. The columns must be of
    /// one length, and on different axes.
    pub(crate) fn of_points(shape: &[usize], columns: Vec<Column>) -> Self {
        let mut selection = Self::all(shape);
        let Some(lowest) = columns.iter().map(|(axis, _)| *axis).min() else { return selection };
        let is_kept = |axis: &usize| columns.iter().all(|(taken, _)| taken != axis);
        selection.axes = (0..shape.len()).filter(is_kept).map(|axis| range(axis, 1, shape[axis])).collect();
        selection.axes.insert(lowest, Positions::Points { len: columns[0].1.len(), columns });
        selection
    }

    pub(crate) fn shape(&self) -> Dims<usize> {
        self.axes.iter().map(Positions::len).collect()
    }

    pub(crate) fn count(&self) -> usize {
        self.axes.iter().map(Positions::len).product()
    }

    /// Whether an element may be shown twice, or in no order.
    pub(crate) fn has_points(&self) -> bool {
        self.axes.iter().any(|positions| matches!(positions, Positions::Points { len: 2.., .. }))
    }

    /// For each axis of the view, the axis of the array that it comes from, if there is just one.
    pub(crate) fn source_axes(&self) -> impl Iterator<Item = Option<usize>> {
        self.axes.iter().map(|positions| match positions {
            Positions::Range { axis, .. } => Some(*axis),
            Positions::Points { columns, .. } if columns.len() == 1 => Some(columns[0].0),
            Positions::Points { .. } => None,
        })
    }

    /// The smallest box of the array that holds the selection, which must not be empty.
    pub(crate) fn bounds(&self) -> Bounds {
        let mut bounds: Bounds = self.origin.iter().map(|&start| start..start + 1).collect();
        for positions in &self.axes {
            match positions {
                &Positions::Range { axis, step, len } => {
                    let (first, last) = (self.origin[axis], stepped(self.origin[axis], step, len - 1));
                    bounds[axis] = first.min(last)..first.max(last) + 1;
                }
                Positions::Points { columns, .. } => {
                    for (axis, column) in columns {
                        let low = column.iter().copied().min().unwrap_or(0);
                        let high = column.iter().copied().max().unwrap_or(0);
                        bounds[*axis] = low..high + 1;
                    }
                }
            }
        }
        bounds
    }

    /// The elements of the array that `inner` selects from this view.
    pub(crate) fn select(&self, inner: &Self) -> Self {
        let mut origin = self.origin.clone();
        let mut is_dropped: Dims<bool> = Dims::from_elem(true, self.axes.len());
        let mut axes = Dims::new();
        for positions in &inner.axes {
            match positions {
                &Positions::Range { axis, step, len } => {
                    is_dropped[axis] = false;
                    axes.push(self.select_range(axis, inner.origin[axis], step, len, &mut origin));
                }
                Positions::Points { len, columns } => {
                    let mut selected = Vec::new();
                    for (axis, column) in columns {
                        is_dropped[*axis] = false;
                        selected.extend(self.select_column(*axis, column, &mut origin));
                    }
                    axes.push(Positions::Points { len: *len, columns: selected });
                }
            }
        }
        for dropped in (0..self.axes.len()).filter(|&axis| is_dropped[axis]) {
            let position = inner.origin[dropped];
            match &self.axes[dropped] {
                &Positions::Range { axis, step, .. } => origin[axis] = stepped(origin[axis], step, position),
                Positions::Points { columns, .. } => {
                    columns.iter().for_each(|(axis, column)| origin[*axis] = column[position]);
                }
            }
        }
        Self { origin, axes }
    }

    fn select_range(&self, axis: usize, start: usize, step: isize, len: usize, origin: &mut [usize]) -> Positions {
        match &self.axes[axis] {
            &Positions::Range { axis, step: own_step, .. } => {
                origin[axis] = stepped(origin[axis], own_step, start);
                Positions::Range { axis, step: own_step * step, len }
            }
            unchanged @ Positions::Points { len: own_len, .. } if step == 1 && len == *own_len => unchanged.clone(),
            Positions::Points { columns, .. } => {
                let select = |(axis, column): &Column| {
                    (*axis, (0..len).map(|count| column[stepped(start, step, count)]).collect())
                };
                Positions::Points { len, columns: columns.iter().map(select).collect() }
            }
        }
    }

    fn select_column(&self, axis: usize, positions: &[usize], origin: &mut [usize]) -> Vec<Column> {
        match &self.axes[axis] {
            &Positions::Range { axis, step, .. } => {
                let start = std::mem::take(&mut origin[axis]);
                vec![(axis, positions.iter().map(|&count| stepped(start, step, count)).collect())]
            }
            Positions::Points { columns, .. } => {
                let select = |(axis, column): &Column| (*axis, positions.iter().map(|&at| column[at]).collect());
                columns.iter().map(select).collect()
            }
        }
    }
}
