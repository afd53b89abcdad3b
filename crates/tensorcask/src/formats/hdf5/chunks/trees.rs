//! The chunk indexes that are B-trees. Both are sorted by coordinates, so a chunk's key is its index in the grid.

use std::ops::ControlFlow;

use super::{StoredChunk, Visit, Wanted};
use crate::{
    error::{Result, bail},
    formats::hdf5::{
        btree1::{BTree1, Entry},
        btree2::{self, BTree2},
        file::Reader,
    },
    layout::RegularGrid,
};

const WHAT: &str = "the key of a chunk";

/// The number of the grid's chunks that come before these coordinates, and whether they are those of a chunk.
fn rank_of(grid: &RegularGrid, mut coordinate: impl FnMut(usize) -> Result<u64>) -> Result<(u64, bool)> {
    let (mut before, mut is_inside) = (0, true);
    for (axis, (&len, &chunk_len)) in grid.shape().iter().zip(grid.chunk_shape()).enumerate() {
        let (at, count) = (coordinate(axis)?, len.div_ceil(chunk_len) as u64);
        before = before * count + if is_inside { at.min(count) } else { 0 };
        is_inside &= at < count;
    }
    Ok((before, is_inside))
}

pub(super) fn search_version_1(
    reader: &Reader,
    root: u64,
    grid: &RegularGrid,
    wanted: Wanted<'_>,
    visit: &mut Visit<'_>,
) -> Result<()> {
    // A key is a length, a mask of filters, the position of the chunk's first element, and a zero.
    let tree = BTree1 { root, kind: 1, key_len: 16 + 8 * grid.shape().len() };
    let rank_of_key = |key: &[u8]| {
        let mut fields = reader.fields(&key[8..], WHAT);
        rank_of(grid, |axis| {
            let (position, chunk_len) = (fields.uint(8)?, grid.chunk_shape()[axis] as u64);
            if position % chunk_len != 0 {
                bail!(Corrupt, "a chunk lies off the grid; the file is damaged");
            }
            Ok(position / chunk_len)
        })
    };
    let range_of = |entry: &Entry<'_>| {
        let (start, end) =
            (rank_of_key(entry.left)?, if entry.is_last { u64::MAX } else { rank_of_key(entry.right)?.0 });
        if start.0 + u64::from(start.1) > end {
            bail!(Corrupt, "its chunks are out of order; the file is damaged");
        }
        Ok((start.0..end, start.1))
    };
    let is_wanted = |entry: &Entry<'_>| Ok(wanted.any_in(range_of(entry)?.0));
    tree.search(reader, is_wanted, |entry| {
        let (range, is_inside) = range_of(entry)?;
        let mut fields = reader.fields(entry.left, WHAT);
        let chunk = StoredChunk { address: entry.address, len: Some(fields.uint(4)?), skipped_filters: fields.u32()? };
        Ok(if is_inside { visit(range.start, chunk) } else { ControlFlow::Continue(()) })
    })
}

pub(super) fn search_version_2(
    reader: &Reader,
    address: u64,
    grid: &RegularGrid,
    is_filtered: bool,
    wanted: Wanted<'_>,
    visit: &mut Visit<'_>,
) -> Result<()> {
    let kind = if is_filtered { btree2::kind::FILTERED_CHUNKS } else { btree2::kind::CHUNKS };
    // A record ends in the coordinates of its chunk.
    let entry_len = |record: &[u8]| record.len().saturating_sub(8 * grid.shape().len());
    let rank_of_record = |record: &[u8]| {
        let mut fields = reader.fields(&record[entry_len(record)..], WHAT);
        rank_of(grid, |_| fields.uint(8))
    };
    let is_wanted = |left: Option<&[u8]>, right: Option<&[u8]>| {
        let start = left.map(rank_of_record).transpose()?.map_or(0, |(rank, is_inside)| rank + u64::from(is_inside));
        let end = right.map(rank_of_record).transpose()?.map_or(u64::MAX, |(rank, _)| rank);
        Ok(wanted.any_in(start..end))
    };
    BTree2::open(reader, address, kind)?.search(reader, is_wanted, |record| {
        let chunk = StoredChunk::parse(reader.fields(&record[..entry_len(record)], WHAT), is_filtered)?;
        Ok(match (chunk, rank_of_record(record)?) {
            (Some(chunk), (key, true)) => visit(key, chunk),
            _ => ControlFlow::Continue(()),
        })
    })
}
