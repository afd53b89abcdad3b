//! Reducing a matrix of any size to a grid of cells.

use crate::{
    engine::{Item, LazyTensor, Piece, stream},
    error::Result,
    inspect::numbers::{numbers, reals},
};

/// The elements that are widened at a time.
const BATCH: usize = 4096;
/// Sums are kept times this, so that they cannot overflow.
const SHRINK: f64 = 1.0 / (1u64 << 48) as f64;

/// A value that is not finite. Where a cell has both, the greater shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Mark {
    Infinity,
    Nan,
}

#[derive(Clone, Copy)]
pub(super) struct Cell {
    pub(super) min: f64,
    pub(super) max: f64,
    shrunk_sum: f64,
    count: u64,
    pub(super) mark: Option<Mark>,
}

impl Cell {
    const EMPTY: Self = Self { min: f64::INFINITY, max: f64::NEG_INFINITY, shrunk_sum: 0.0, count: 0, mark: None };

    fn with(self, value: f64) -> Self {
        if !value.is_finite() {
            return Self { mark: self.mark.max(Some(if value.is_nan() { Mark::Nan } else { Mark::Infinity })), ..self };
        }
        self.merged(Self { min: value, max: value, shrunk_sum: value * SHRINK, count: 1, mark: None })
    }

    fn merged(self, other: Self) -> Self {
        Self {
            min: if other.min < self.min { other.min } else { self.min },
            max: if other.max > self.max { other.max } else { self.max },
            shrunk_sum: self.shrunk_sum + other.shrunk_sum,
            count: self.count + other.count,
            mark: self.mark.max(other.mark),
        }
    }

    /// The mean of the finite values, if there is one.
    pub(super) fn mean(&self) -> Option<f64> {
        (self.count > 0).then(|| (self.shrunk_sum / self.count as f64 / SHRINK).clamp(self.min, self.max))
    }
}

/// The number of cells along a side. A short rest joins the last one, since its mean would stand out as noise.
pub(super) fn cell_count(len: usize, step: usize) -> usize {
    ((len + step / 2) / step).max(1)
}

/// Takes the elements, in row-major order, as a matrix of `width` by `height`, and reduces each block of `step` to a
/// cell. Returns the cells row by row.
pub(super) fn reduce(tensor: &LazyTensor, [width, height]: [usize; 2], step: [usize; 2]) -> Result<Vec<Cell>> {
    let tensor = numbers(tensor)?;
    let (item, across, down) = (tensor.dtype().block().1, cell_count(width, step[0]), cell_count(height, step[1]));
    let first_cell_of_row = |position: usize| (position / width / step[1]).min(down - 1) * across;
    let of_piece = |piece: &Piece<'_>| {
        let mut position = (piece.start / item as u64) as usize;
        let start = first_cell_of_row(position);
        let mut cells = vec![Cell::EMPTY; first_cell_of_row(position + piece.bytes.len() / item - 1) + across - start];
        for bytes in piece.bytes.chunks(BATCH * item) {
            let mut values = &reals(tensor.dtype(), bytes)[..];
            while !values.is_empty() {
                let column = position % width;
                let run;
                (run, values) = values.split_at(values.len().min(step[0] - column % step[0]).min(width - column));
                let cell = &mut cells[first_cell_of_row(position) + (column / step[0]).min(across - 1) - start];
                *cell = run.iter().copied().fold(*cell, Cell::with);
                position += run.len();
            }
        }
        Ok((start, cells))
    };
    let mut all = vec![Cell::EMPTY; across * down];
    let items = [Item { grain: item, ..Item::new(tensor.clone()) }];
    stream(&items, &tensor.job(tensor.byte_len()), 4, of_piece, |_, (start, cells)| {
        all[start..].iter_mut().zip(cells).for_each(|(so_far, cell)| *so_far = so_far.merged(cell));
        Ok(())
    })?;
    Ok(all)
}
