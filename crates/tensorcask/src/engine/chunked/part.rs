//! Maps a selection to the chunks that it touches, without looking at the others.

use std::ops::Range;

use crate::{
    kernels::Indices,
    layout::{
        BlockedGrid, Bounds, BoxContent, BoxNode, Column, Dims, Positions, RegularGrid, Selection, moved_into,
        shape_of, stepped, volume,
    },
};

/// Elements to read from a tensor, and where they go.
#[derive(Clone)]
pub(super) struct Part {
    pub(super) selection: Selection,
    /// For each axis of the selection, its positions in the destination.
    pub(super) tile: Dims<Indices>,
    /// For each axis of the selection, how many positions before and after it other reads of the same pass take.
    /// For points, only whether there are any is known.
    outside: Dims<(usize, usize)>,
}

/// A part that lies within one chunk, in the coordinates of that chunk.
pub(super) struct ChunkPart {
    pub(super) index: u64,
    /// The elements of the array that the chunk holds.
    pub(super) bounds: Bounds,
    pub(super) part: Part,
}

impl Part {
    /// A box of a tensor, which goes to a destination of its own shape. The pass reads all of `whole`.
    pub(super) fn new(bounds: &[Range<usize>], whole: &[Range<usize>]) -> Self {
        let outside = bounds.iter().zip(whole).map(|(side, whole)| (side.start - whole.start, whole.end - side.end));
        Self {
            selection: Selection::of_bounds(bounds),
            tile: bounds.iter().map(|side| Indices::Range(0..side.len())).collect(),
            outside: outside.collect(),
        }
    }

    /// The same elements, as a part of the array that `view` selects from.
    pub(super) fn through(&self, view: &Selection) -> Self {
        Self { selection: view.select(&self.selection), tile: self.tile.clone(), outside: self.outside.clone() }
    }

    pub(super) fn count(&self) -> usize {
        self.selection.count()
    }

    /// The number of elements that the whole pass takes from the tensor, if that is known.
    pub(super) fn count_in_pass(&self) -> Option<usize> {
        let len = |(positions, &(before, after)): (&Positions, &(usize, usize))| match positions {
            Positions::Points { .. } if before + after > 0 => None,
            _ => Some(before + positions.len() + after),
        };
        self.selection.axes.iter().zip(&self.outside).map(len).product()
    }

    /// Whether the pass takes each element of a tensor with `count` of them.
    pub(super) fn pass_covers(&self, count: usize) -> bool {
        !self.selection.has_points() && self.count_in_pass() == Some(count)
    }

    /// Keeps the elements whose position on `axis` of the tensor lies within `side`. Returns `None` if there are none.
    fn restrict(mut self, axis: usize, side: &Range<usize>) -> Option<Self> {
        let origin = self.selection.origin[axis];
        for (number, positions) in self.selection.axes.iter_mut().enumerate() {
            match positions {
                Positions::Range { axis: own, step, len } if *own == axis => {
                    let inside = steps_within(origin, *step, side);
                    let kept = inside.start.max(0) as usize..inside.end.clamp(0, *len as isize) as usize;
                    if kept.is_empty() {
                        return None;
                    }
                    let (before, after) = self.outside[number];
                    self.outside[number] = (
                        before.min(inside.start.min(0).unsigned_abs()),
                        after.min((inside.end as usize).saturating_sub(*len)),
                    );
                    self.selection.origin[axis] = stepped(origin, *step, kept.start);
                    *len = kept.len();
                    self.tile[number] = self.tile[number].slice(kept);
                    return Some(self);
                }
                Positions::Points { len, columns } => {
                    let Some((_, column)) = columns.iter().find(|(own, _)| *own == axis) else { continue };
                    if column.iter().all(|position| side.contains(position)) {
                        return Some(self);
                    }
                    let kept: Vec<usize> = (0..*len).filter(|&at| side.contains(&column[at])).collect();
                    let take = |(axis, column): &Column| (*axis, kept.iter().map(|&at| column[at]).collect());
                    (*len, *columns) = (kept.len(), columns.iter().map(take).collect());
                    self.tile[number] = self.tile[number].take(&kept);
                    return (!kept.is_empty()).then_some(self);
                }
                Positions::Range { .. } => {}
            }
        }
        side.contains(&origin).then_some(self)
    }

    fn restrict_to(self, bounds: &[Range<usize>]) -> Option<Self> {
        bounds.iter().enumerate().try_fold(self, |part, (axis, side)| part.restrict(axis, side))
    }

    /// What lies within a chunk, in the coordinates of that chunk.
    fn in_chunk(self, index: u64, bounds: Bounds) -> Option<ChunkPart> {
        let mut part = self.restrict_to(&bounds)?;
        let Selection { origin, axes } = &mut part.selection;
        // The origin is 0 on an axis with points, and stays so.
        origin.iter_mut().zip(&bounds).for_each(|(start, side)| *start = start.saturating_sub(side.start));
        for positions in axes {
            let Positions::Points { columns, .. } = positions else { continue };
            for (axis, column) in columns.iter_mut().filter(|(axis, _)| bounds[*axis].start > 0) {
                *column = column.iter().map(|position| position - bounds[*axis].start).collect();
            }
        }
        Some(ChunkPart { index, bounds, part })
    }

    /// The parts in each chunk of a regular grid, in its order. Halving skips the chunks that steps and points miss.
    pub(super) fn split_by_grid(self, grid: &RegularGrid) -> impl Iterator<Item = ChunkPart> {
        let mut pending = vec![self];
        std::iter::from_fn(move || {
            loop {
                let part = pending.pop()?;
                let bounds = part.selection.bounds();
                let ends =
                    |axis: usize| [bounds[axis].start, bounds[axis].end - 1].map(|at| grid.coordinate_at(axis, at));
                let crossed = (0..bounds.len()).map(|axis| (axis, ends(axis))).find(|(_, [first, last])| first != last);
                let Some((axis, [first, last])) = crossed else {
                    let index = grid.index_at(bounds.iter().map(|side| side.start));
                    return part.in_chunk(index, grid.bounds(index));
                };
                let middle = grid.side(axis, first + (last - first) / 2).end;
                pending.extend(part.clone().restrict(axis, &(middle..grid.shape()[axis])));
                pending.extend(part.restrict(axis, &(0..middle)));
            }
        })
    }

    /// The parts in each block, in the order of their indices.
    pub(super) fn split_by_blocks(self, grid: &BlockedGrid) -> impl Iterator<Item = ChunkPart> {
        self.split_by_grid(grid.chunks()).flat_map(|chunk| {
            let (first, blocks) = (grid.first_block(chunk.index), grid.blocks_in(&shape_of(&chunk.bounds)));
            let in_array = |block: ChunkPart| ChunkPart {
                index: first + block.index,
                bounds: moved_into(&chunk.bounds, block.bounds),
                part: block.part,
            };
            chunk.part.split_by_grid(&blocks).map(in_array).collect::<Vec<_>>()
        })
    }

    /// Adds the parts in each of the boxes below `node` to `found`.
    pub(super) fn split_by_boxes(self, node: &BoxNode, found: &mut Vec<ChunkPart>) {
        match &node.content {
            BoxContent::Leaf(index) => found.extend(self.in_chunk(*index, node.bounds.clone())),
            BoxContent::Children(children) => {
                if let Some(part) = self.restrict_to(&node.bounds) {
                    children.iter().for_each(|child| part.clone().split_by_boxes(child, found));
                }
            }
        }
    }
}

impl ChunkPart {
    /// The number of the array's elements in the chunk.
    pub(super) fn chunk_len(&self) -> usize {
        volume(&self.bounds)
    }
}

/// The numbers of steps from `origin`, negative ones too, that lead into `side`.
fn steps_within(origin: usize, step: isize, side: &Range<usize>) -> Range<isize> {
    let (origin, start, end) = (origin as isize, side.start as isize, side.end as isize);
    let steps_to = |distance: isize| -(-distance).div_euclid(step.abs());
    match step {
        1 => start - origin..end - origin,
        2.. => steps_to(start - origin)..steps_to(end - origin),
        _ => steps_to(origin - end + 1)..steps_to(origin - start + 1),
    }
}
