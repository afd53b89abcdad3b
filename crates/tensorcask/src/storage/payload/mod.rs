//! Runs of decoded bytes that can be read at any offset.
//!
//! A file is a payload, and so is each way of coding one: inflating, checksumming, swapping, casting, joining.
//! A format stacks them to say how a tensor's bytes come about; only the engine decides which bytes to read.

mod backed;
mod checked;
mod chunked;
mod in_job;
mod joined;
mod mapped;
mod plain;
mod sequential;
mod unit_cache;
mod watched;

use std::{any::Any, io, ops::Range, sync::Arc};

pub(crate) use chunked::Chunks;
pub(crate) use mapped::{StartTransform, Transform};
pub(crate) use unit_cache::UnitCache;
pub(crate) use watched::GrowthCheck;

pub(crate) use crate::kernels::Swap;
use crate::{
    buffer::{Buffer, memory_size, try_vec},
    error::{Result, bail},
    parallel::Job,
};

/// Reads are split into pieces of this size wherever a second step should find them in the L2 cache.
const CACHE_PIECE: usize = 256 << 10;

/// What reading at an arbitrary offset costs, from cheap to costly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Access {
    Random,
    /// Every read decodes the chunks around it.
    Chunked,
    /// Going backwards starts again from the beginning.
    Sequential,
}

/// What one reading of a payload is for.
#[derive(Clone, Copy)]
pub(crate) struct Pass<'a> {
    /// Whether a whole tensor is read, so that checksums over all of the payload are due.
    pub(crate) whole: bool,
    /// Whether the user wants checksums checked.
    pub(crate) verify: bool,
    pub(crate) job: &'a Job,
}

/// Bytes that are wanted from many places of a payload.
#[derive(Clone, Copy)]
pub(crate) struct Scatter<'a> {
    /// What reading them would cost beyond copying them, counted in bytes copied.
    pub(crate) waste: u64,
    /// Where the ranges count from.
    pub(crate) base: u64,
    /// Ranges that cover them. They may also cover gaps of up to the given length.
    pub(crate) ranges: &'a dyn Fn(u64) -> Box<dyn Iterator<Item = Range<u64>> + 'a>,
}

pub(crate) trait Payload: Any + Send + Sync {
    fn access(&self) -> Access;

    /// Whether a few bytes can be had without decoding those around them.
    fn is_plain(&self) -> bool {
        self.access() == Access::Random
    }

    /// The bytes, if they lie in memory as they are.
    fn memory(&self) -> Option<Buffer> {
        None
    }

    /// The decoded size of the chunks that are read as a whole, if there are any.
    fn chunk_len(&self) -> Option<u64> {
        None
    }

    /// Returns `true` if the storage prefetches, as it does where each request takes long.
    fn prefetches(&self) -> bool {
        false
    }

    /// Says that `job` is going to read `range`, which is not empty.
    fn prefetch(&self, _range: Range<u64>, _job: &Job) {}

    /// Says that a file that has been written to need not be another one, if it passes `check`.
    fn may_grow(&self, _check: GrowthCheck) {}

    fn reader(self: Arc<Self>, pass: Pass<'_>) -> Result<Arc<dyn Reader>>;
}

/// The state of one pass over a payload. Callers keep within the payload's length.
pub(crate) trait Reader: Send + Sync {
    fn read(&self, offset: u64, dst: &mut [u8]) -> Result<()>;

    fn read_many(&self, reads: &mut [(u64, &mut [u8])]) -> Result<()> {
        reads.iter_mut().try_for_each(|(offset, dst)| self.read(*offset, dst))
    }

    /// The bytes, if they may be used without calling `read`.
    fn direct(&self) -> Option<&[u8]> {
        None
    }

    /// Calls `copy` with all bytes of the payload, of which it may use the scattered ones, if that is faster than reading
    /// them. After `false` they must be read, even if `copy` was called.
    fn lend(&self, _scatter: Scatter<'_>, _copy: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<bool> {
        Ok(false)
    }

    /// A number other than 0 that changes whenever the file is written to, if there is one.
    fn version(&self) -> Option<u64> {
        None
    }

    /// Runs the checks that need the whole pass. What was read counts only if this succeeds.
    fn finish(&self, job: &Job) -> Result<()>;
}

/// A range of a payload.
#[derive(Clone)]
pub(crate) struct Region {
    payload: Arc<dyn Payload>,
    start: u64,
    len: u64,
}

/// One pass over a region.
#[derive(Clone)]
struct RegionReader {
    reader: Arc<dyn Reader>,
    range: Range<u64>,
}

impl Region {
    pub(crate) fn new(payload: impl Payload + 'static, len: u64) -> Self {
        Self { payload: Arc::new(payload), start: 0, len }
    }

    pub(crate) fn len(&self) -> u64 {
        self.len
    }

    pub(crate) fn access(&self) -> Access {
        self.payload.access()
    }

    pub(crate) fn is_plain(&self) -> bool {
        self.payload.is_plain()
    }

    pub(crate) fn memory(&self) -> Option<Buffer> {
        Some(self.payload.memory()?.slice(self.start as usize..(self.start + self.len) as usize))
    }

    pub(crate) fn chunk_len(&self) -> Option<u64> {
        self.payload.chunk_len()
    }

    /// See [`Payload::prefetch`]. The range is clipped to the region.
    pub(crate) fn prefetch(&self, range: Range<u64>, job: &Job) {
        let end = range.end.min(self.len);
        if range.start < end {
            self.payload.prefetch(self.start + range.start..self.start + end, job);
        }
    }

    /// See [`Payload::may_grow`]. The region is all of its file.
    pub(crate) fn may_grow(&self, check: GrowthCheck) {
        self.payload.may_grow(check);
    }

    pub(crate) fn prefetches(&self) -> bool {
        self.payload.prefetches()
    }

    pub(super) fn payload_as<P: Payload>(&self) -> Option<&P> {
        (&*self.payload as &dyn Any).downcast_ref()
    }

    /// Equal for regions that start at the same byte, for as long as they live.
    pub(crate) fn identity(&self) -> (usize, u64) {
        match self.memory() {
            Some(buffer) => (0, buffer.as_ptr().addr() as u64),
            None => (Arc::as_ptr(&self.payload).addr(), self.start),
        }
    }

    fn check(&self, offset: u64, len: u64) -> Result<()> {
        if offset.checked_add(len).is_none_or(|end| end > self.len) {
            bail!(Truncated, "truncated: {len} bytes are needed at offset {offset}, but it ends at {}", self.len);
        }
        Ok(())
    }

    /// A part of the region; a `Truncated` error if it is not all there.
    pub(crate) fn part(&self, offset: u64, len: u64) -> Result<Self> {
        self.check(offset, len)?;
        Ok(Self { payload: self.payload.clone(), start: self.start + offset, len })
    }

    pub(crate) fn reader(&self, pass: Pass<'_>) -> Result<Arc<dyn Reader>> {
        let reader = self.payload.clone().reader(pass)?;
        Ok(Arc::new(RegionReader { reader, range: self.start..self.start + self.len }))
    }

    /// Reads part of a header or an index. Checksums that cover more than is read are not checked.
    pub(crate) fn read_into(&self, offset: u64, dst: &mut [u8]) -> Result<()> {
        self.check(offset, dst.len() as u64)?;
        let pass = Pass { whole: false, verify: true, job: &Job::detached() };
        self.payload.clone().reader(pass)?.read(self.start + offset, dst)
    }

    /// As [`read_into`](Self::read_into), but fails if the file has been written to since it was opened.
    pub(crate) fn read_unchanged(&self, offset: u64, dst: &mut [u8]) -> Result<()> {
        self.check(offset, dst.len() as u64)?;
        let job = &Job::detached();
        let reader = self.payload.clone().reader(Pass { whole: false, verify: true, job })?;
        reader.read(self.start + offset, dst)?;
        reader.finish(job)
    }

    /// As [`read_into`](Self::read_into); `len` is checked against the region before it is allocated.
    pub(crate) fn read(&self, offset: u64, len: usize) -> Result<Vec<u8>> {
        self.check(offset, len as u64)?;
        let mut bytes = try_vec(len)?;
        bytes.resize(len, 0);
        self.read_into(offset, &mut bytes)?;
        Ok(bytes)
    }

    /// The first `len` bytes, or all if there are fewer.
    pub(crate) fn head(&self, len: usize) -> Result<Vec<u8>> {
        self.read(0, memory_size(self.len.min(len as u64))?)
    }

    /// Hands all of the region to `take`, in order and in pieces.
    pub(crate) fn for_each_piece(&self, pass: Pass<'_>, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let reader = self.reader(pass)?;
        read_in_pieces(&*reader, 0..self.len, pass.job, &mut take)?;
        reader.finish(pass.job)
    }

    /// The region as a stream, for decoders. It is not buffered.
    pub(crate) fn stream(&self) -> Result<impl io::Read + Send + use<>> {
        let reader = self.reader(Pass { whole: false, verify: true, job: &Job::detached() })?;
        Ok(Stream { reader, left: 0..self.len })
    }
}

fn read_in_pieces(
    reader: &dyn Reader,
    range: Range<u64>,
    job: &Job,
    take: &mut dyn FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    range.clone().step_by(CACHE_PIECE).try_for_each(|at| {
        job.advance(0)?;
        crate::buffer::with_scratch((range.end - at).min(CACHE_PIECE as u64) as usize, |piece| {
            reader.read(at, piece)?;
            take(piece)
        })
    })
}

impl Reader for RegionReader {
    fn read(&self, offset: u64, dst: &mut [u8]) -> Result<()> {
        self.reader.read(self.range.start + offset, dst)
    }

    fn read_many(&self, reads: &mut [(u64, &mut [u8])]) -> Result<()> {
        reads.iter_mut().for_each(|read| read.0 += self.range.start);
        self.reader.read_many(reads)
    }

    fn direct(&self) -> Option<&[u8]> {
        Some(&self.reader.direct()?[self.range.start as usize..self.range.end as usize])
    }

    fn lend(&self, scatter: Scatter<'_>, copy: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<bool> {
        let scatter = Scatter { base: scatter.base + self.range.start, ..scatter };
        self.reader.lend(scatter, &mut |bytes| copy(&bytes[self.range.start as usize..self.range.end as usize]))
    }

    fn version(&self) -> Option<u64> {
        self.reader.version()
    }

    fn finish(&self, job: &Job) -> Result<()> {
        self.reader.finish(job)
    }
}

struct Stream {
    reader: Arc<dyn Reader>,
    left: Range<u64>,
}

impl io::Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = (self.left.end - self.left.start).min(buffer.len() as u64) as usize;
        self.reader.read(self.left.start, &mut buffer[..len])?;
        self.left.start += len as u64;
        Ok(len)
    }
}
