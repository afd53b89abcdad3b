//! Reads a selection of one strided tensor into its place in a larger array.

use std::{
    ops::Range,
    sync::{Arc, Mutex},
};

use super::{gather::Gather, part::Part};
use crate::{
    buffer::{Scratch, memory_size},
    engine::{LazyTensor, fetch::MIN_WRITE, scattered::waste},
    error::Result,
    kernels::{Indices, Offsets, SharedArray},
    layout::{Dims, Layout, Positions},
    parallel::{Job, lock},
    storage::{Access, Pass, Reader, Region, Scatter, Transform},
};

/// What is read, cast and copied at a time stays in the L2 cache.
const PIECE: usize = 512 << 10;
/// Points that lie further apart than this never share a read, so they need no sorting.
const MIN_UNSORTED_STRIDE: usize = 2048;
/// A remote chunk that is compressed is fetched whole up to this size, since its parts cannot be found beforehand.
const MAX_FETCHED_WHOLE: u64 = 4 << 20;
/// More runs than this are left to the reads themselves, which merge them a piece at a time.
const MAX_PREFETCHED_RUNS: usize = 1 << 16;

/// A cast within one pass.
#[derive(Clone)]
pub(super) struct RunningCast {
    pub(super) dst_item: usize,
    pub(super) transform: Arc<dyn Transform>,
}

/// Where a read puts its elements, and how it may work.
#[derive(Clone, Copy)]
pub(super) struct Target<'a> {
    pub(super) array: &'a SharedArray<'a>,
    /// Applied in this order on the way.
    pub(super) casts: &'a [RunningCast],
    pub(super) threads: usize,
    pub(super) reports_progress: bool,
    /// Whether files may be mapped. A stream's memory would grow with them.
    pub(super) may_map: bool,
    pub(super) job: &'a Job,
}

/// Elements with their offsets in the storage, and their positions in the destination.
#[derive(Clone)]
struct Piece {
    start: isize,
    offsets: Dims<Offsets>,
    tile: Dims<Indices>,
}

impl Piece {
    fn count(&self) -> usize {
        self.tile.iter().map(Indices::len).product()
    }

    fn gather(&self, item: usize) -> Gather {
        Gather::packed(item, self.start, self.offsets.iter().cloned().zip(self.tile.iter().map(Indices::len)))
    }

    fn slice(&self, axis: usize, positions: Range<usize>) -> Self {
        let (mut offsets, mut tile) = (self.offsets.clone(), self.tile.clone());
        let start;
        (start, offsets[axis]) = self.offsets[axis].slice(positions.clone());
        tile[axis] = self.tile[axis].slice(positions);
        Self { start: self.start + start, offsets, tile }
    }

    /// The mean distance between neighbours on `axis`, in the storage.
    fn spacing(&self, axis: usize) -> usize {
        let len = self.tile[axis].len();
        let (low, high) = self.offsets[axis].extremes(len);
        high.abs_diff(low) / (len - 1).max(1)
    }
}

pub(super) struct StridedReader {
    layout: Layout,
    item: usize,
    storage: Region,
    reader: Arc<dyn Reader>,
}

impl StridedReader {
    pub(super) fn open(tensor: &LazyTensor, pass: Pass<'_>) -> Result<Self> {
        let storage = tensor.storage().clone();
        let reader = match storage.access() {
            Access::Sequential => Arc::new(Rewinding::open(&storage, pass)?),
            _ => storage.reader(pass)?,
        };
        Ok(Self { layout: tensor.spec().layout.clone(), item: tensor.dtype().block().1, storage, reader })
    }

    /// About how much memory the reader holds between reads.
    pub(super) fn held_bytes(&self) -> u64 {
        match self.storage.access() {
            Access::Random if self.storage.memory().is_none() => 0,
            Access::Chunked if self.is_one_unit() => self.storage.len(),
            Access::Chunked => self.storage.len().min(self.storage.chunk_len().unwrap_or(0).saturating_mul(16)),
            _ => self.storage.len().min(PIECE as u64),
        }
    }

    /// Whether any read decodes all of the storage.
    fn is_one_unit(&self) -> bool {
        self.storage.access() == Access::Chunked && self.storage.chunk_len() >= Some(self.storage.len())
    }

    fn piece(&self, part: &Part) -> Piece {
        self.piece_sorted_if(self.reader.direct().is_none(), part)
    }

    fn piece_sorted_if(&self, sorts: bool, part: &Part) -> Piece {
        let stride = |axis: usize| self.layout.strides()[axis] * self.item as isize;
        let origin = part.selection.origin.iter().enumerate().map(|(axis, &at)| at as isize * stride(axis));
        let start = (self.layout.offset() * self.item) as isize + origin.sum::<isize>();
        let mut piece = Piece { start, offsets: Dims::new(), tile: part.tile.clone() };
        for (number, positions) in part.selection.axes.iter().enumerate() {
            let offsets = match positions {
                Positions::Range { len: 1, .. } => Offsets::Stride(0),
                &Positions::Range { axis, step, .. } => Offsets::Stride(step * stride(axis)),
                Positions::Points { len, columns } => {
                    let offset =
                        |at: usize| columns.iter().map(|(axis, column)| column[at] as isize * stride(*axis)).sum();
                    let mut offsets: Vec<isize> = (0..*len).map(offset).collect();
                    let may_share_reads = self.storage.access() != Access::Random
                        || columns.iter().any(|(axis, _)| stride(*axis).unsigned_abs() < MIN_UNSORTED_STRIDE);
                    if sorts && may_share_reads && !offsets.is_sorted() {
                        let mut sorted: Vec<_> = offsets.iter().copied().zip(0..).collect();
                        sorted.sort_unstable();
                        let order: Vec<usize>;
                        (offsets, order) = sorted.into_iter().unzip();
                        piece.tile[number] = piece.tile[number].take(&order);
                    }
                    let (start, offsets) = Offsets::List(offsets.into()).slice(0..*len);
                    piece.start += start;
                    offsets
                }
            };
            piece.offsets.push(offsets);
        }
        piece
    }

    /// Tells remote storage what [`read`](Self::read) is going to need.
    pub(super) fn prefetch(&self, part: &Part, job: &Job) {
        if self.storage.access() != Access::Random && self.storage.len() <= MAX_FETCHED_WHOLE {
            self.storage.prefetch(0..self.storage.len(), job);
            return;
        }
        for run in self.piece(part).gather(self.item).runs().ranges().take(MAX_PREFETCHED_RUNS) {
            self.storage.prefetch(run, job);
        }
    }

    /// `is_only_read` tells whether the reader is dropped afterwards.
    pub(super) fn read(&self, part: &Part, target: Target<'_>, is_only_read: bool) -> Result<()> {
        if target.may_map && target.casts.is_empty() && self.read_lent(part, target)? {
            return Ok(());
        }
        let piece = self.piece(part);
        if self.is_one_unit() && is_only_read {
            return self.read_decoded(piece, target);
        }
        let threads = match self.storage.access() {
            _ if target.threads == 1 || self.is_one_unit() => 1,
            Access::Random => target.job.threads_for(piece.gather(self.item).runs().cost()),
            Access::Chunked => target.job.threads_for(piece.gather(self.item).runs().cost().saturating_mul(4)),
            Access::Sequential => 1,
        };
        self.read_on(threads, piece, self.reader.direct(), target)
    }

    /// Copies scattered elements straight from the storage and returns `true`, if that lends its bytes.
    fn read_lent(&self, part: &Part, target: Target<'_>) -> Result<bool> {
        if !self.storage.is_plain() || self.storage.prefetches() || self.reader.direct().is_some() {
            return Ok(false);
        }
        let piece = self.piece_sorted_if(false, part);
        let (gather, bytes) = (piece.gather(self.item), (piece.count() * self.item) as u64);
        let Some(waste) = waste(gather.runs().cost(), bytes) else { return Ok(false) };
        let ranges = |gap: u64| -> Box<dyn Iterator<Item = _>> { Box::new(gather.runs_with_gaps(gap).into_ranges()) };
        // Elements that lie far apart on several axes share cache lines only if they are taken in order.
        let is_one_list = piece.offsets.iter().skip(1).all(|offsets| match offsets {
            Offsets::Stride(stride) => stride.unsigned_abs() <= piece.spacing(0),
            Offsets::List(_) => false,
        });
        let piece = if is_one_list { piece } else { self.piece(part) };
        let threads = target.job.threads_for(bytes.max(if is_one_list { 0 } else { 16 * piece.count() as u64 }));
        let mut copy = |lent: &[u8]| self.read_on(threads, piece.clone(), Some(lent), target);
        self.reader.lend(Scatter { waste, base: 0, ranges: &ranges }, &mut copy)
    }

    /// As [`read_piece`](Self::read_piece), on several threads.
    fn read_on(&self, threads: usize, piece: Piece, bytes: Option<&[u8]>, target: Target<'_>) -> Result<()> {
        let threads = threads.min(target.threads);
        if threads == 1 {
            return self.read_piece(piece, bytes, target);
        }
        let mut pieces = Vec::new();
        self.split(piece.count().div_ceil(4 * threads), piece, &mut |piece| {
            pieces.push(piece);
            Ok(())
        })?;
        target.job.for_each_on(threads, pieces, |piece| self.read_piece(piece, bytes, target))
    }

    /// Decodes all of the storage: straight into place if that is all that is wanted.
    fn read_decoded(&self, piece: Piece, target: Target<'_>) -> Result<()> {
        let len = memory_size(self.storage.len())?;
        let is_wanted_as_it_is = piece.count() * self.item == len && piece.gather(self.item).is_plain_copy();
        if is_wanted_as_it_is && target.casts.is_empty() && target.array.is_contiguous(&piece.tile) {
            target.array.fill_with(&piece.tile, |dst| self.reader.read(0, dst))?;
            return target.job.advance(if target.reports_progress { len as u64 } else { 0 });
        }
        let mut decoded = Scratch::new(len)?;
        self.reader.read(0, &mut decoded)?;
        self.read_piece(piece, Some(&decoded), target)
    }

    /// Halves a piece until none has more than `max_count` elements, and visits them upwards through the storage.
    fn split(&self, max_count: usize, piece: Piece, visit: &mut dyn FnMut(Piece) -> Result<()>) -> Result<()> {
        if piece.count() <= max_count.max(1) {
            return visit(piece);
        }
        let mut long: Dims<usize> = (0..piece.tile.len()).filter(|&axis| piece.tile[axis].len() > 1).collect();
        let innermost = long[long.len() - 1];
        long.sort_by_cached_key(|&axis| std::cmp::Reverse(piece.spacing(axis)));
        let makes_short_writes = long[0] == innermost && piece.tile[innermost].len() * self.item < 2 * MIN_WRITE;
        let skips = makes_short_writes && long.len() > 1 && self.storage.access() == Access::Random;
        let axis = long[usize::from(skips)];
        let len = piece.tile[axis].len();
        // Multiples of 16 keep the tiles of a transpose whole.
        let middle = if len >= 32 { len / 32 * 16 } else { len / 2 };
        let mut halves = [0..middle, middle..len];
        if matches!(piece.offsets[axis], Offsets::Stride(..0)) {
            halves.reverse();
        }
        halves.into_iter().try_for_each(|half| self.split(max_count, piece.slice(axis, half), visit))
    }

    /// `bytes` are those of the storage, if they are in memory.
    fn read_piece(&self, piece: Piece, bytes: Option<&[u8]>, target: Target<'_>) -> Result<()> {
        let largest_item = target.casts.iter().map(|cast| cast.dst_item).fold(self.item, usize::max);
        let dst_item = target.casts.last().map_or(self.item, |cast| cast.dst_item);
        self.split(PIECE / largest_item, piece, &mut |piece| {
            self.copy(&piece, bytes, target)?;
            target.job.advance(if target.reports_progress { (piece.count() * dst_item) as u64 } else { 0 })
        })
    }

    fn copy(&self, piece: &Piece, bytes: Option<&[u8]>, Target { array, casts, .. }: Target<'_>) -> Result<()> {
        let gather_into = |dst: &mut [u8]| match bytes {
            Some(bytes) => {
                piece.gather(self.item).copy(bytes, dst);
                Ok(())
            }
            None => piece.gather(self.item).fetch(&*self.reader, self.storage.access() == Access::Random, dst),
        };
        match (bytes, casts) {
            (Some(bytes), []) => {
                array.copy_from(&piece.tile, bytes, piece.start, &piece.offsets);
                return Ok(());
            }
            (None, []) if array.is_contiguous(&piece.tile) => return array.fill_with(&piece.tile, gather_into),
            _ => {}
        }
        let (count, mut item) = (piece.count(), self.item);
        let mut packed = Scratch::new(count * item)?;
        gather_into(&mut packed)?;
        let position = array.offset_of(&piece.tile) as u64;
        for (number, cast) in casts.iter().enumerate() {
            if number + 1 == casts.len() && array.is_contiguous(&piece.tile) {
                return array.fill_with(&piece.tile, |dst| cast.transform.apply(position, &packed, dst));
            }
            item = cast.dst_item;
            let mut next = Scratch::new(count * item)?;
            cast.transform.apply(position, &packed, &mut next)?;
            packed = next;
        }
        let mut offsets: Dims<Offsets> = Dims::new();
        for indices in piece.tile.iter().rev() {
            offsets.push(Offsets::Stride(item as isize));
            item *= indices.len();
        }
        offsets.reverse();
        array.copy_from(&piece.tile, &packed, 0, &offsets);
        Ok(())
    }

    pub(super) fn finish(&self, job: &Job) -> Result<()> {
        self.reader.finish(job)
    }
}

/// Reads storage that can only be decoded from its start. The first read that goes backwards decodes it to a spool.
struct Rewinding {
    storage: Region,
    job: Job,
    whole: bool,
    verify: bool,
    /// The reader, and where its last read ended if it is not the spool's.
    state: Mutex<(Arc<dyn Reader>, Option<u64>)>,
}

impl Rewinding {
    fn open(storage: &Region, pass: Pass<'_>) -> Result<Self> {
        let Pass { whole, verify, job } = pass;
        let state = Mutex::new((storage.reader(pass)?, Some(0)));
        Ok(Self { storage: storage.clone(), job: job.clone(), whole, verify, state })
    }
}

impl Reader for Rewinding {
    fn read(&self, offset: u64, dst: &mut [u8]) -> Result<()> {
        let mut state = lock(&self.state);
        if state.1.is_some_and(|position| offset < position) {
            let pass = Pass { whole: self.whole, verify: self.verify, job: &self.job };
            *state = (self.storage.spooled(pass)?.reader(pass)?, None);
        }
        if let Some(position) = &mut state.1 {
            *position = offset + dst.len() as u64;
            return state.0.read(offset, dst);
        }
        let spool = state.0.clone();
        drop(state);
        spool.read(offset, dst)
    }

    fn finish(&self, job: &Job) -> Result<()> {
        lock(&self.state).0.finish(job)
    }
}
