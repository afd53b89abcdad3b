//! What it takes to serve the rows of tensors in any order.

use super::{
    LazyTensor,
    fetch::READ_COST,
    scattered::{TASK_COST, waste},
};
use crate::{
    buffer::{Buffer, memory_size},
    dtype::DType,
    error::Result,
    kernels::{ListedAxis, Offsets, copy_listed, prefetch_bytes},
    layout::{Boxes, Index, Layout},
    parallel::Job,
    storage::{Access, Pass, Reader, Scatter},
    tensor::{Spec, Tensor},
};

/// A request for less than this takes no less time.
const MIN_REMOTE_READ: u64 = 1 << 20;
/// For compressed storage that does not tell.
const USUAL_CHUNK_LEN: u64 = 1 << 20;
/// Between two chances to cancel.
const MAX_READS_AT_ONCE: usize = 1024;
/// From this size on, clearing the memory for a row takes longer than a call that appends it.
const LONG_ROW: usize = 512;
/// About so many bytes are asked for before they are copied.
const PREFETCH_WINDOW: usize = 8 << 10;

fn zeroed_rows(count: usize, row: usize) -> Result<Buffer> {
    Buffer::zeroed(memory_size((count as u64).saturating_mul(row as u64))?)
}

/// Copies the rows of `row` bytes that begin at `starts`.
fn gather(src: &[u8], starts: &[u64], row: usize, job: &Job) -> Result<Buffer> {
    let per_task = (TASK_COST as usize).div_ceil(row);
    if row >= LONG_ROW && starts.len() < per_task {
        let (row_at, ahead) = (|start: &u64| &src[*start as usize..][..row], PREFETCH_WINDOW.div_ceil(row));
        let rows = starts.iter().enumerate().map(|(number, start)| {
            starts.get(number + ahead).map(row_at).into_iter().for_each(prefetch_bytes);
            row_at(start)
        });
        return Buffer::joined(rows, starts.len() * row);
    }
    let mut buffer = zeroed_rows(starts.len(), row)?;
    let (bytes, dst) = (buffer.len() as u64, buffer.fresh_mut());
    job.for_each(starts.chunks(per_task).zip(dst.chunks_mut(per_task * row)).collect(), bytes, |(starts, dst)| {
        let offsets = Offsets::List(starts.iter().map(|&start| start as isize).collect());
        let axis = ListedAxis { len: starts.len(), src: offsets, dst: Offsets::Stride(row as isize) };
        copy_listed(row, &[axis], src, 0, dst, 0);
        Ok(())
    })?;
    Ok(buffer)
}

/// As [`gather`], by a read for each row.
fn read_each(reader: &dyn Reader, starts: &[u64], row: usize, job: &Job) -> Result<Buffer> {
    let mut buffer = zeroed_rows(starts.len(), row)?;
    let mut reads: Vec<_> = starts.iter().copied().zip(buffer.fresh_mut().chunks_mut(row)).collect();
    reads.sort_unstable_by_key(|(start, _)| *start);
    for reads in reads.chunks_mut(MAX_READS_AT_ONCE) {
        job.advance(0)?;
        reader.read_many(reads)?;
    }
    Ok(buffer)
}

/// ```
/// use tensorcask::{LazyTensor, Tensor};
///
/// let part = LazyTensor::from(Tensor::from_vec(vec![0, 1, 2, 3, 4, 5], &[3, 2])?);
/// assert_eq!((part.rows_per_read(), part.load_rows(&[-1])?.to_vec::<i32>()?), (1, vec![4, 5]));
/// assert_eq!(LazyTensor::join_rows(&[part.clone(), part])?.take(&[5, 0])?.load()?.to_vec::<i32>()?, [4, 5, 0, 1]);
/// # Ok::<(), tensorcask::Error>(())
/// ```
impl LazyTensor {
    /// Loads what [`take`](Self::take) selects. For a small batch of uncompressed rows, this takes half the time.
    ///
    /// # Errors
    /// As for [`take`](Self::take) and [`load`](Self::load).
    pub fn load_rows(&self, rows: &[i64]) -> Result<Tensor> {
        match self.load_plain_rows(rows).map_err(|error| self.annotate(error))? {
            Some(tensor) => Ok(tensor),
            None => self.take(rows)?.load(),
        }
    }

    /// `None` leaves the rows to the general engine.
    fn load_plain_rows(&self, rows: &[i64]) -> Result<Option<Tensor>> {
        let (storage, layout) = (self.storage(), &self.spec().layout);
        let is_plain = self.chunked_view().is_none() && storage.is_plain() && !storage.prefetches();
        if !is_plain || !layout.is_row_major() || self.dtype().is_packed() || self.rank() == 0 || self.byte_len() == 0 {
            return Ok(None);
        }
        let (len, count) = (self.shape()[0], rows.len() as u64);
        let (row, first) = (self.byte_len() / len as u64, (layout.offset() * self.dtype().block().1) as u64);
        let bytes = row.saturating_mul(count);
        let Some(waste) = waste(bytes.saturating_add(count * READ_COST), bytes).filter(|_| count > 0) else {
            return Ok(None);
        };
        let mut starts = Vec::with_capacity(rows.len());
        for &at in rows {
            starts.push(first + Index::resolve(at, 0, len)? as u64 * row);
        }
        let (job, mut buffer) = (self.job(bytes), None);
        let reader = storage.reader(Pass { whole: false, ..self.pass(&job) })?;
        let mut copy = |src: &[u8]| gather(src, &starts, row as usize, &job).map(|rows| buffer = Some(rows));
        let ranges = |_| -> Box<dyn Iterator<Item = _>> { Box::new(starts.iter().map(|&start| start..start + row)) };
        let is_copied = match reader.direct() {
            Some(src) => copy(src).map(|()| true)?,
            None => reader.lend(Scatter { waste, base: 0, ranges: &ranges }, &mut copy)?,
        };
        let buffer = match buffer.filter(|_| is_copied) {
            Some(buffer) => buffer,
            None if storage.access() == Access::Chunked => read_each(&*reader, &starts, row as usize, &job)?,
            // The engine merges the reads of neighbours. Storage in checked chunks does that itself.
            None => return Ok(None),
        };
        reader.finish(&job)?;
        job.advance(bytes)?;
        let layout = Layout::row_major(&[&[rows.len()], &self.shape()[1..]].concat())?;
        Tensor::from_parts(Spec { layout, ..self.spec().clone() }, buffer).map(Some)
    }

    /// About how many neighbouring rows cost no more to read than one of them: those of a chunk, or of a request.
    /// It is 1 where each row can be read alone, and all of them where decoding must begin at the first.
    pub fn rows_per_read(&self) -> usize {
        let Some(&rows) = self.shape().first().filter(|_| self.byte_len() > 0) else { return 1 };
        let (storage, row_bytes) = (self.storage(), self.byte_len().div_ceil(rows as u64));
        let decoded = match storage.access() {
            _ if self.selectable_view().is_some() => self.read_unit()[0],
            _ if storage.is_plain() => 1,
            Access::Sequential => self.chunk_shape()[0],
            _ => storage.chunk_len().unwrap_or(USUAL_CHUNK_LEN).div_ceil(row_bytes) as usize,
        };
        let requested = if storage.prefetches() { MIN_REMOTE_READ.div_ceil(row_bytes) as usize } else { 1 };
        requested.next_multiple_of(decoded.max(1)).min(rows)
    }

    /// As [`concat`](Self::concat), for the many files of a data set: a read touches only the parts that it needs, and
    /// strings may differ in width.
    ///
    /// # Errors
    /// As for [`concat`](Self::concat).
    pub fn join_rows(parts: &[Self]) -> Result<Self> {
        if let [only] = parts {
            return Ok(only.clone());
        }
        let widest = parts.iter().map(Self::dtype).max_by_key(|dtype| dtype.block().1);
        let widen = |part: &Self| widest.map_or_else(|| Ok(part.clone()), |dtype| part.widened_for(dtype));
        let parts: Vec<_> = parts.iter().map(widen).collect::<Result<_>>()?;
        let joined = Self::concat(&parts)?;
        if joined.dtype().is_packed() || joined.chunked_view().is_some() || joined.is_empty() {
            return Ok(joined);
        }
        Self::of_pieces(Boxes::along(0, joined.shape(), parts.iter().map(|part| part.shape()[0]))?, parts)
    }

    /// Strings with the room of `dtype`, if that holds longer ones of the same kind. Other tensors stay as they are.
    pub(crate) fn widened_for(&self, dtype: &DType) -> Result<Self> {
        let (narrow, wide) = (self.dtype().block().1, dtype.block().1);
        let are_strings =
            matches!((self.dtype(), dtype), (DType::Str(1..), DType::Str(_)) | (DType::Bytes(1..), DType::Bytes(_)));
        if !are_strings || narrow >= wide {
            return Ok(self.clone());
        }
        let bytes = self.row_major_bytes().mapped(narrow, wide, move |_, src, dst| {
            dst.fill(0);
            for (src, dst) in src.chunks_exact(narrow).zip(dst.chunks_exact_mut(wide)) {
                dst[..narrow].copy_from_slice(src);
            }
        });
        Ok(Self::dense(&bytes, 0, dtype.clone(), Layout::row_major(self.shape())?)?.described_as(self))
    }
}
