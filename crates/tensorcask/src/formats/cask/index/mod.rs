//! The index: the tree, the metadata, and where each tensor's runs lie.

mod decode;
mod dtype;
mod encode;
mod group;
mod splice;

use std::{ops::Range, sync::Arc};

pub(super) use encode::{Tensors, encode, encode_slots};
pub(super) use splice::Splice;

use super::{
    anchor::Anchor,
    grid::{Segment, StoredGrid},
    room::Room,
    run::Run,
    wire::Cursor,
};
use crate::{codec::Compression, engine::LazyTensor, error::Result};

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
    /// Of a tensor.
    pub(super) const ROOM: u64 = 15;
}

/// How a tensor is stored.
#[derive(Clone)]
pub(super) struct Stored {
    /// There are none if it has a grid.
    pub(super) runs: Arc<[Run]>,
    pub(super) grid: Option<Arc<StoredGrid>>,
    /// How to compress rows that are added, if not as the file says.
    pub(super) compression: Option<Compression>,
    pub(super) room: Option<Room>,
}

impl Stored {
    pub(super) fn segments(&self) -> &[Segment] {
        self.grid.as_ref().map_or(&[], |grid| &grid.segments)
    }

    /// The bytes of the file that the tensor takes.
    fn places(&self) -> impl Iterator<Item = Range<u64>> {
        let segments = self.segments().iter();
        let room = self.room.iter().flat_map(Room::places);
        self.runs.iter().flat_map(Run::places).chain(segments.flat_map(Segment::places)).chain(room)
    }

    /// The runs or the segments that lie wholly within `kept`, which is the first rows of the tensor, and what of
    /// `kept` they lack. Its elements must not share bytes.
    pub(super) fn cut_to(&self, kept: &LazyTensor) -> Result<(Self, LazyTensor)> {
        let mut cut = self.clone();
        if let Some(grid) = cut.grid.as_mut().map(Arc::make_mut) {
            let mut rows: usize = grid.segments.iter().map(|segment| segment.shape()[0]).sum();
            while let Some(last) = grid.segments.pop_if(|_| rows > kept.shape()[0]) {
                rows -= last.shape()[0];
            }
            return Ok((cut, kept.slice(&[(rows..).into()])?));
        }
        let (mut runs, item) = (self.runs.to_vec(), kept.dtype().block().1.max(1) as u64);
        let mut len: u64 = runs.iter().map(|run| run.raw_len).sum();
        while let Some(last) = runs.pop_if(|_| len > kept.byte_len() || !len.is_multiple_of(item)) {
            len -= last.raw_len;
        }
        cut.runs = runs.into();
        Ok((cut, kept.reshape(&[kept.len()])?.slice(&[((len / item) as usize..).into()])?))
    }

    /// The tensor with more `rows`, which have the same chunks.
    pub(super) fn followed_by(&self, rows: &Self) -> Self {
        let mut grid = self.grid.clone();
        if let Some((grid, added)) = grid.as_mut().zip(rows.grid.as_ref()) {
            Arc::make_mut(grid).segments.extend_from_slice(&added.segments);
        }
        Self { runs: [&self.runs[..], &rows.runs].concat().into(), grid, ..self.clone() }
    }
}

/// The two places that appends write the index to in turn, so that old indexes do not pile up.
#[derive(Clone, Default)]
pub(super) struct Slots {
    /// Starts with the index in force.
    pub(super) current: Range<u64>,
    pub(super) spare: Range<u64>,
}

impl Slots {
    /// The index fills its slot, and has no spare.
    fn of_new_file(anchor: &Anchor) -> Self {
        Self { current: anchor.index.clone(), spare: 0..0 }
    }

    fn read(mut body: Cursor<'_>, anchor: &Anchor) -> Result<Self> {
        let (Range { start, end }, len, spare) = (anchor.index.clone(), body.u64()?, body.u64()?);
        Ok(Self { current: start..end.max(start.saturating_add(len)), spare: spare..spare.saturating_add(body.u64()?) })
    }
}

/// What an index that has been read and checked says beside its document.
pub(super) struct Index {
    pub(super) anchor: Anchor,
    pub(super) slots: Slots,
    /// The readable tensors, tied ones once.
    pub(super) tensors: Vec<(LazyTensor, Stored)>,
    /// Whether a field was skipped, which an append would drop.
    pub(super) has_unknown_fields: bool,
}
