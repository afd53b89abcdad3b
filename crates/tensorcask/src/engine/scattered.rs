//! Loads thin slices without the general engine: a row by one read, and columns from bytes that their storage lends.

use super::{LazyTensor, fetch::Block};
use crate::{
    error::Result,
    kernels::{ListedAxis, Offsets, copy_listed},
    layout::Dims,
    parallel::Job,
    storage::{Access, Scatter},
};

/// What one task copies, between two chances to cancel, takes about as long as copying this many bytes side by side.
pub(super) const TASK_COST: u64 = 1 << 20;
/// A short run costs at least its cache miss.
const MIN_RUN_COST: u64 = 32;

/// The set-up of a general load takes as long as copying about so many bytes.
const SHORT: usize = 32 << 10;

/// Fills `dst` with `tensor` and returns `true`, if it is a short run of bytes within a tensor that is stored plainly.
pub(super) fn load_short(tensor: &LazyTensor, dst: &mut [u8]) -> Result<bool> {
    let (storage, layout) = (tensor.storage(), &tensor.spec().layout);
    let is_plain = tensor.chunked_view().is_none() && storage.is_plain() && !storage.prefetches();
    if !(1..=SHORT).contains(&dst.len()) || !is_plain || !layout.is_row_major() || tensor.dtype().is_packed() {
        return Ok(false);
    }
    let (len, start) = (dst.len() as u64, (layout.offset() * tensor.dtype().block().1) as u64);
    let job = tensor.job(len);
    if tensor.pass(&job).whole {
        return Ok(false);
    }
    let reader = storage.reader(tensor.pass(&job))?;
    // Unlike `read`, this spares storage in checked chunks the check of one that it has found sound.
    reader.read_many(&mut [(start, dst)])?;
    reader.finish(&job)?;
    job.advance(len).map(|()| true)
}

/// What reads that cost `cost` lose over copying their `bytes`, if that is worth avoiding.
pub(super) fn waste(cost: u64, bytes: u64) -> Option<u64> {
    cost.checked_sub(bytes).filter(|&waste| waste >= bytes / 8)
}

/// Fills `dst` with `tensor` and returns `true`, if it is a thin slice of storage that lends its bytes.
pub(super) fn load_scattered(tensor: &LazyTensor, dst: &mut [u8], job: &Job) -> Result<bool> {
    let (storage, layout) = (tensor.storage(), &tensor.spec().layout);
    let may_lend = storage.is_plain() && storage.access() != Access::Sequential && !storage.prefetches();
    if !may_lend || dst.is_empty() || layout.is_row_major() || tensor.dtype().is_packed() || tensor.pass(job).whole {
        return Ok(false);
    }
    let blocks = tensor.spec().blocks()?;
    let block = Block { item: blocks.item, axes: blocks.axes, src: blocks.start as i64, dst: 0 };
    let Some(waste) = waste(block.clone().cost(), block.bytes()) else { return Ok(false) };
    let upwards = block.clone().in_source_order();
    let ranges = |gap: u64| -> Box<dyn Iterator<Item = _>> {
        let (outer, span) = upwards.runs_with_gaps(gap);
        Box::new(upwards.corners(outer).map(move |(start, _)| start..start + span))
    };
    let reader = storage.reader(tensor.pass(job))?;
    let is_lent = reader.lend(Scatter { waste, base: 0, ranges: &ranges }, &mut |src| copy(&block, src, dst, job))?;
    if is_lent {
        reader.finish(job)?;
        job.advance(dst.len() as u64)?;
    }
    Ok(is_lent)
}

/// Copies a block whose destination is row-major, in tasks of whole entries of its first long axis.
fn copy(block: &Block, src: &[u8], dst: &mut [u8], job: &Job) -> Result<()> {
    let mut block = block.clone();
    block.axes.retain(|axis| axis.len > 1);
    let Some(&outer) = block.axes.first() else {
        dst.copy_from_slice(&src[block.src as usize..][..block.item]);
        return Ok(());
    };
    let run = block.clone().in_source_order().runs_with_gaps(0).1;
    let work = block.bytes().div_ceil(run).saturating_mul(run + MIN_RUN_COST);
    // Rows of a Fortran-order file share their cache lines, and so must share a task.
    let is_outermost = block.axes.iter().all(|axis| axis.src.unsigned_abs() <= outer.src.unsigned_abs());
    let min_entries = if is_outermost { 1 } else { 64 };
    let entries = outer.len.div_ceil(work.div_ceil(TASK_COST) as usize).max(min_entries);
    let tasks = dst.chunks_mut(entries * outer.dst as usize).enumerate().collect();
    job.for_each(tasks, work, |(number, dst): (usize, &mut [u8])| {
        let listed = |axis: &crate::kernels::Axis| ListedAxis {
            len: axis.len,
            src: Offsets::Stride(axis.src),
            dst: Offsets::Stride(axis.dst),
        };
        let mut axes: Dims<ListedAxis> = block.axes.iter().map(listed).collect();
        axes[0].len = dst.len() / outer.dst as usize;
        copy_listed(block.item, &axes, src, block.src as isize + (number * entries) as isize * outer.src, dst, 0);
        Ok(())
    })
}
