//! The index: the tree, the metadata, and where each tensor's runs lie.

mod decode;
mod dtype;
mod encode;

use std::{ops::Range, sync::Arc};

pub(super) use encode::{Tensors, encode, encode_slots};

use super::{
    anchor::Anchor,
    grid::{Segment, StoredGrid},
    run::Run,
};
use crate::{codec::Compression, engine::LazyTensor, formats::Document};

/// The first byte of a value.
mod tag {
    pub(super) const NULL: u8 = 0;
    pub(super) const FALSE: u8 = 1;
    pub(super) const TRUE: u8 = 2;
    pub(super) const NATURAL: u8 = 3;
    pub(super) const NEGATIVE: u8 = 4;
    pub(super) const FLOAT: u8 = 5;
    pub(super) const TEXT: u8 = 6;
    pub(super) const BYTES: u8 = 7;
    pub(super) const LIST: u8 = 8;
    pub(super) const MAP: u8 = 9;
    pub(super) const TENSOR: u8 = 10;
    pub(super) const TIE: u8 = 11;
}

/// The ids of fields. A reader may skip an odd one that it does not know, but no even one.
mod field {
    /// Of the file or of a tensor.
    pub(super) const COMPRESSION: u64 = 1;
    /// Of a tensor.
    pub(super) const GRID: u64 = 2;
    /// Of a tensor.
    pub(super) const DIM_NAMES: u64 = 3;
    /// Of the file.
    pub(super) const SLOTS: u64 = 5;
    /// Of the file.
    pub(super) const PYTHON_TYPES: u64 = 7;
    /// Of the file.
    pub(super) const ATTRIBUTES: u64 = 9;
    /// Of a tensor.
    pub(super) const FILL_VALUE: u64 = 11;
    /// Of the file.
    pub(super) const METADATA_DTYPES: u64 = 13;
}

/// How a tensor is stored.
#[derive(Clone)]
pub(super) struct Stored {
    /// There are none if it has a grid.
    pub(super) runs: Arc<[Run]>,
    pub(super) grid: Option<Arc<StoredGrid>>,
    /// How to compress rows that are added, if not as the file says.
    pub(super) compression: Option<Compression>,
}

impl Stored {
    /// The bytes of the file that the tensor takes.
    fn places(&self) -> impl Iterator<Item = Range<u64>> {
        let segments = self.grid.iter().flat_map(|grid| &grid.segments);
        self.runs.iter().flat_map(Run::places).chain(segments.map(Segment::place))
    }

    /// The tensor with more `rows`, which have the same chunks.
    pub(super) fn followed_by(&self, rows: &Self) -> Self {
        let mut grid = self.grid.clone();
        if let Some((grid, added)) = grid.as_mut().zip(rows.grid.as_ref()) {
            Arc::make_mut(grid).segments.extend_from_slice(&added.segments);
        }
        Self { runs: [&self.runs[..], &rows.runs].concat().into(), grid, compression: self.compression }
    }
}

/// The two places that appends write the index to in turn, so that old indexes do not pile up.
#[derive(Clone, Default)]
pub(super) struct Slots {
    /// Starts with the index in force.
    pub(super) current: Range<u64>,
    pub(super) spare: Range<u64>,
}

/// An index that has been read and checked.
pub(super) struct Index {
    pub(super) anchor: Anchor,
    pub(super) document: Document,
    pub(super) slots: Slots,
    /// The readable tensors, tied ones once.
    pub(super) tensors: Vec<(LazyTensor, Stored)>,
    /// Whether a field was skipped, which an append would drop.
    pub(super) has_unknown_fields: bool,
}
