//! Walks a chunked view in the order of another grid, in bounded memory, and decodes each of its chunks once.
//!
//! A *block* is a run of target chunks that are neighbours in row-major order and form a box. If a block that also
//! holds whole source chunks fits in memory, blocks are read directly. Otherwise the smallest such box, a *band*, goes
//! through a temporary file: it is read in blocks of source chunks, and each is cut into the *tiles* that it shares
//! with the target blocks. The tiles of a target block lie together in the file, so all reads and writes are long.

use std::{
    fs::File,
    ops::Range,
    sync::{Arc, Mutex},
};

use super::{ChunkedReader, ChunkedView, read::MAX_OPEN_BYTES, view::Unit};
use crate::{
    buffer::{Buffer, Scratch, memory_size},
    engine::chunking::greatest_divisor,
    error::Result,
    kernels::{Axis, Indices, Offsets, SharedArray, copy_strided},
    layout::{Bounds, Dims, RegularGrid, intersection, moved_into, shape_of, volume},
    parallel::lock,
    storage::{FileSource, Source, in_temporary_folder, temporary_file, write_at},
};

/// The most that is read at once, unless one chunk is larger.
const MAX_BLOCK: u64 = 96 << 20;
/// The size of the blocks on both sides of a temporary file.
const SPILLED_BLOCK: u64 = 64 << 20;
const PIECES_PER_BLOCK: u64 = 64;

/// The sizes that a plan keeps to, in bytes.
#[derive(Clone, Copy)]
pub(super) struct BlockSizes {
    /// Smaller blocks are joined up to this size.
    pub(super) min: u64,
    pub(super) max: u64,
    pub(super) spilled: u64,
    /// What the chunks that stay open between blocks may take.
    pub(super) open: u64,
}

impl BlockSizes {
    pub(super) fn new(view: &ChunkedView, min: u64) -> Self {
        // The requests for one block run together, and points in no order visit each chunk once for each block.
        let min = if view.prefetches() || view.selection.has_points() { MAX_BLOCK } else { min.min(MAX_BLOCK) };
        Self { min, max: MAX_BLOCK, spilled: SPILLED_BLOCK, open: MAX_OPEN_BYTES }
    }
}

/// Works out the shape of boxes in a view.
struct Planner {
    shape: Dims<usize>,
    item: u64,
}

/// The shape of the boxes of a grid, and how far before the view the first one starts.
#[derive(Clone)]
struct Tiling {
    lens: Dims<usize>,
    shift: Dims<usize>,
}

impl Planner {
    fn bytes(&self, lens: &[usize]) -> u64 {
        lens.iter().zip(&self.shape).fold(self.item, |bytes, (&len, &all)| bytes.saturating_mul(len.min(all) as u64))
    }

    /// Joins boxes that are neighbours in row-major order, for as long as they stay within `limit` bytes.
    fn grid(&self, Tiling { mut lens, shift }: Tiling, limit: u64) -> RegularGrid {
        for axis in (0..lens.len()).rev() {
            let factor = (limit / self.bytes(&lens)).clamp(1, isize::MAX as u64) as usize;
            let whole = self.shape[axis] + shift[axis];
            lens[axis] = lens[axis].saturating_mul(factor).min(whole);
            if lens[axis] < whole {
                break;
            }
        }
        RegularGrid::shifted(&self.shape, &lens, &shift)
    }

    /// Target chunks, joined on `axis` to a length of `len` and on all later axes entirely.
    fn joined(&self, target: &[usize], axis: usize, len: usize, shift: usize) -> Tiling {
        let lens = target[..axis].iter().chain([&len]).chain(&self.shape[axis + 1..]).copied().collect();
        let mut tiling = Tiling { lens, shift: Dims::from_elem(0, target.len()) };
        tiling.shift[axis] = shift;
        tiling
    }

    /// The smallest run of target chunks that cuts no source chunk on `axis` or after it.
    fn aligned(&self, target: &[usize], axis: usize, unit: Unit) -> Tiling {
        let chunk = target[axis];
        let (len, shift) = match unit {
            Unit { is_exact: false, len, .. } => (len.next_multiple_of(chunk), 0),
            Unit { len, shift, .. } if chunk == 1 => (len, shift),
            Unit { len, shift: 0, .. } => {
                (len.saturating_mul(chunk / greatest_divisor(len as u64, chunk as u64) as usize), 0)
            }
            _ => (self.shape[axis], 0),
        };
        self.joined(target, axis, len.min(self.shape[axis] + shift), shift)
    }

    fn plan(&self, units: &[Unit], chunk_shape: &[usize], sizes: BlockSizes) -> Plan {
        let target: Dims<usize> = chunk_shape.iter().zip(&self.shape).map(|(&len, &all)| len.min(all)).collect();
        let chunks = Tiling { lens: target.clone(), shift: Dims::from_elem(0, target.len()) };
        let direct = |tiling: Tiling| Plan { blocks: self.grid(tiling, sizes.min), spill: None };
        for (axis, &unit) in units.iter().enumerate() {
            let chunk = target[axis];
            let is_aligned =
                if unit.is_exact { unit.shift == 0 && chunk.is_multiple_of(unit.len) } else { chunk >= unit.len };
            if is_aligned || chunk == self.shape[axis] {
                continue;
            }
            let band = self.aligned(&target, axis, unit);
            if self.bytes(&band.lens) <= sizes.max {
                return direct(band);
            }
            // A layer of source chunks at either end of a block can stay open for the next one.
            let layer = self.joined(&target, axis, unit.len, 0);
            if self.bytes(&layer.lens) <= sizes.open / 2 {
                if chunk >= unit.len {
                    continue;
                }
                return direct(self.joined(&target, axis, unit.len.next_multiple_of(chunk), 0));
            }
            let spill = Spill { bands: self.grid(band, 0), source_blocks: self.source_blocks(units, sizes.spilled) };
            return Plan { blocks: self.grid(chunks, sizes.spilled), spill: Some(spill) };
        }
        direct(chunks)
    }

    fn source_blocks(&self, units: &[Unit], limit: u64) -> RegularGrid {
        let mut lens: Dims<usize> = units.iter().map(|unit| unit.len).collect();
        // A chunk has to be decoded whole, but a unit that is only an estimate gives way to the limit.
        while self.bytes(&lens) > limit {
            let estimates = (0..lens.len()).filter(|&axis| !units[axis].is_exact && lens[axis] > 1);
            let Some(longest) = estimates.max_by_key(|&axis| lens[axis]) else { break };
            lens[longest] = lens[longest].div_ceil(2);
        }
        self.grid(Tiling { lens, shift: units.iter().map(|unit| unit.shift).collect() }, limit)
    }
}

struct Plan {
    blocks: RegularGrid,
    spill: Option<Spill>,
}

struct Spill {
    /// They cut the blocks too.
    bands: RegularGrid,
    source_blocks: RegularGrid,
}

/// A temporary file, and the band that it holds.
#[derive(Default)]
struct Spilled {
    file: Option<FileSource>,
    band: Option<Bounds>,
}

/// One pass over a view that is not empty, a block at a time.
pub(super) struct BlockReader {
    pub(super) reader: ChunkedReader,
    plan: Plan,
    /// The most that is copied to or from the temporary file at a time.
    piece_bytes: u64,
    spilled: Mutex<Spilled>,
}

impl BlockReader {
    /// Plans blocks that hold whole chunks of `chunk_shape`.
    pub(super) fn new(reader: ChunkedReader, chunk_shape: &[usize], sizes: BlockSizes) -> Arc<Self> {
        let view = reader.view();
        let planner = Planner { shape: view.shape(), item: view.item().max(1) as u64 };
        let plan = planner.plan(&view.units(), chunk_shape, sizes);
        Arc::new(Self { reader, plan, piece_bytes: sizes.spilled / PIECES_PER_BLOCK, spilled: Mutex::default() })
    }

    pub(super) fn spills(&self) -> bool {
        self.plan.spill.is_some()
    }

    /// The box that is decoded to get the element at `point`: its block, or its band.
    pub(super) fn band_at(&self, point: &[usize]) -> Bounds {
        let grid = self.plan.spill.as_ref().map_or(&self.plan.blocks, |spill| &spill.bands);
        grid.bounds(grid.index_at(point.iter().copied()))
    }

    /// The block that holds the element at `point`.
    pub(super) fn block_at(&self, point: &[usize]) -> Bounds {
        let blocks = &self.plan.blocks;
        intersection(&blocks.bounds(blocks.index_at(point.iter().copied())), &self.band_at(point))
    }

    /// Reads a block into `dst`, in row-major order. Blocks that [spill](Self::spills) should be read in order.
    pub(super) fn read(&self, block: &[Range<usize>], dst: &mut [u8], threads: usize) -> Result<()> {
        let Some(spill) = &self.plan.spill else { return self.reader.read_box(block, dst, threads) };
        let band = self.band_at(&block.iter().map(|side| side.start).collect::<Dims<_>>());
        let mut spilled = lock(&self.spilled);
        let Spilled { file, band: held } = &mut *spilled;
        let file = match file {
            Some(file) => file,
            None => file.insert(FileSource(temporary_file()?)),
        };
        if held.as_ref() != Some(&band) {
            *held = None;
            self.write_band(spill, &band, &file.0, threads)?;
            *held = Some(band.clone());
        }
        let item = self.reader.view().item();
        let array = SharedArray::new(dst, item, &shape_of(block));
        let tiles = spill.source_blocks.split(block).flat_map(|tile| self.pieces(&band, block, &tile));
        self.reader.job().for_each_on(threads, tiles.collect(), |(tile, offset)| {
            let mut bytes = Scratch::new(volume(&tile) * item)?;
            file.read_at(offset, &mut bytes).map_err(in_temporary_folder)?;
            let place = |(side, block): (&Range<usize>, &Range<usize>)| {
                Indices::Range(side.start - block.start..side.end - block.start)
            };
            let offsets: Dims<_> = strides(&shape_of(&tile), item).into_iter().map(Offsets::Stride).collect();
            array.copy_from(&tile.iter().zip(block).map(place).collect::<Dims<_>>(), &bytes, 0, &offsets);
            Ok(())
        })
    }

    /// Cuts a tile of `block` into boxes that stay in the cache, each with its offset in the temporary file.
    fn pieces(&self, band: &[Range<usize>], block: &[Range<usize>], tile: &[Range<usize>]) -> Vec<(Bounds, u64)> {
        let planner = Planner { shape: shape_of(tile), item: self.reader.view().item() as u64 };
        let elements = Tiling { lens: Dims::from_elem(1, tile.len()), shift: Dims::from_elem(0, tile.len()) };
        let grid = planner.grid(elements, self.piece_bytes);
        let tile_start = offset_in(band, block) + offset_in(block, tile);
        let piece = |index: u64| {
            let piece = moved_into(tile, grid.bounds(index));
            let offset = (tile_start + offset_in(tile, &piece)) * planner.item;
            (piece, offset)
        };
        (0..grid.chunk_count()).map(piece).collect()
    }

    fn write_band(&self, spill: &Spill, band: &[Range<usize>], file: &File, threads: usize) -> Result<()> {
        let item = self.reader.view().item();
        let largest: usize =
            spill.source_blocks.chunk_shape().iter().zip(band).map(|(&len, side)| len.min(side.len())).product();
        let mut buffer = Buffer::zeroed(memory_size((largest as u64).saturating_mul(item as u64))?)?;
        for source in spill.source_blocks.split(band) {
            let bytes = &mut buffer.fresh_mut()[..volume(&source) * item];
            self.reader.read_box(&source, bytes, threads)?;
            let bytes = &*bytes;
            let tiles = self.plan.blocks.split(&source).flat_map(|tile| {
                self.pieces(band, &self.block_at(&tile.iter().map(|side| side.start).collect::<Dims<_>>()), &tile)
            });
            self.reader.job().for_each_on(threads, tiles.collect(), |(tile, offset)| {
                let mut packed = Scratch::new(volume(&tile) * item)?;
                copy_box(item, (bytes, &source), &tile, (&mut packed, &shape_of(&tile)));
                write_at(file, offset, &packed).map_err(in_temporary_folder)
            })?;
        }
        Ok(())
    }
}

/// Where `inner` starts, in elements, if `outer` is cut along each axis and the pieces are stored one after the other
/// in row-major order. It does not depend on the other cuts.
fn offset_in(outer: &[Range<usize>], inner: &[Range<usize>]) -> u64 {
    let before =
        |axis: usize| volume(&inner[..axis]) * (inner[axis].start - outer[axis].start) * volume(&outer[axis + 1..]);
    (0..outer.len()).map(|axis| before(axis) as u64).sum()
}

/// The row-major strides of `shape`, in bytes.
fn strides(shape: &[usize], item: usize) -> Dims<isize> {
    (0..shape.len()).map(|axis| (shape[axis + 1..].iter().product::<usize>() * item) as isize).collect()
}

/// Copies the box `inner` from the row-major bytes of a box around it, to the start of an array of some shape.
pub(super) fn copy_box(
    item: usize,
    (src, outer): (&[u8], &[Range<usize>]),
    inner: &[Range<usize>],
    (dst, dst_shape): (&mut [u8], &[usize]),
) {
    let (src_strides, dst_strides) = (strides(&shape_of(outer), item), strides(dst_shape, item));
    let axis = |axis: usize| Axis { len: inner[axis].len(), src: src_strides[axis], dst: dst_strides[axis] };
    let axes: Dims<Axis> = (0..inner.len()).map(axis).collect();
    let start = (0..inner.len()).map(|axis| (inner[axis].start - outer[axis].start) * src_strides[axis] as usize);
    copy_strided(item, &axes, src, start.sum(), dst, 0);
}
