//! One pass over a chunked view: asks for chunks in batches, and reads each into place.

use std::{
    collections::HashMap,
    ops::Range,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, AtomicUsize, Ordering},
    },
};

use super::{
    ChunkBatch, ChunkedView, Grid, Missing,
    expansion::FillBudget,
    part::{ChunkPart, Part},
    strided::{RunningCast, StridedReader, Target},
};
use crate::{
    engine::LazyTensor,
    error::{Error, ErrorKind, Result, bail},
    kernels::SharedArray,
    layout::{Bounds, Boxes, bounds_text, shape_of, tuple_text},
    parallel::{Job, lock},
    storage::Pass,
    tensor::Tensor,
};

const MAX_BATCH_CHUNKS: usize = 4096;
const MAX_BATCH_BYTES: u64 = 128 << 20;
/// The most chunks that a thread takes from a batch at a time.
const MAX_GROUP: usize = 16;
/// The chunks that a pass has read in part stay open for its later reads, within these bounds.
pub(super) const MAX_OPEN_BYTES: u64 = 64 << 20;
const MAX_OPEN_CHUNKS: u64 = 4096;
/// So many threads wait for remote chunks that each need requests of their own.
pub(in crate::engine) const IO_THREADS: usize = 16;
/// Finding and opening a chunk costs about as much as copying this many bytes, and decoding a byte as copying 4.
const CHUNK_COST: u64 = 16 << 10;
const DECODE_COST: u64 = 4;

/// What the readers of an array and of its nested chunks share.
struct Shared {
    job: Job,
    fill_budget: FillBudget,
    open_bytes: AtomicU64,
    open_chunks: AtomicU64,
}

/// The room that one open chunk takes, until it is dropped.
struct Reservation {
    shared: Arc<Shared>,
    bytes: u64,
}

impl Reservation {
    /// The first is granted whatever its size, or a single large chunk would be decoded for every read.
    fn take(shared: &Arc<Shared>, bytes: u64) -> Option<Self> {
        let other_bytes = shared.open_bytes.fetch_add(bytes, Ordering::Relaxed);
        let other_chunks = shared.open_chunks.fetch_add(1, Ordering::Relaxed);
        let reservation = Self { shared: shared.clone(), bytes };
        let fits = bytes == 0 || other_bytes == 0 || other_bytes.saturating_add(bytes) <= MAX_OPEN_BYTES;
        (fits && other_chunks < MAX_OPEN_CHUNKS).then_some(reservation)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.shared.open_bytes.fetch_sub(self.bytes, Ordering::Relaxed);
        self.shared.open_chunks.fetch_sub(1, Ordering::Relaxed);
    }
}

enum ChunkReader {
    Strided(StridedReader),
    Chunked(ChunkedReader),
}

struct OpenChunk {
    tensor: LazyTensor,
    reader: ChunkReader,
    /// The elements that the pass has yet to take from it.
    remaining: AtomicUsize,
    /// Present if it stays open between reads.
    reservation: Option<Reservation>,
}

impl OpenChunk {
    fn finish(&self, job: &Job) -> Result<()> {
        let finished = match &self.reader {
            ChunkReader::Strided(reader) => reader.finish(job),
            ChunkReader::Chunked(reader) => reader.finish(),
        };
        finished.map_err(|error| self.tensor.annotate(error))
    }
}

enum ChunkState {
    /// At this position in the batch.
    Requested(usize),
    Open(Arc<OpenChunk>),
    Absent,
}

pub(in crate::engine) struct ChunkedReader {
    view: Arc<ChunkedView>,
    casts: Vec<RunningCast>,
    /// Whether the pass reads each element of the view, once.
    whole: bool,
    verify: bool,
    open: Mutex<HashMap<u64, Arc<OpenChunk>>>,
    shared: Arc<Shared>,
}

impl ChunkedView {
    /// How much copying the reading of the view is worth.
    pub(in crate::engine) fn cost(&self) -> u64 {
        self.decoded_bytes(&self.shape()).saturating_mul(DECODE_COST).saturating_add(CHUNK_COST)
    }
}

impl ChunkedReader {
    /// Fails if a whole pass would make up more fill values than the limits allow.
    pub(in crate::engine) fn new(view: &Arc<ChunkedView>, pass: Pass<'_>) -> Result<Self> {
        if pass.whole {
            view.check_expansion(pass.job)?;
        }
        let shared = Shared {
            job: pass.job.clone(),
            fill_budget: FillBudget::new(view.array.clone()),
            open_bytes: AtomicU64::new(0),
            open_chunks: AtomicU64::new(0),
        };
        Self::within(Arc::new(shared), view, pass, true)
    }

    /// `is_covered` tells whether the pass takes all of this view, and not only all that it needs of it.
    fn within(shared: Arc<Shared>, view: &Arc<ChunkedView>, pass: Pass<'_>, is_covered: bool) -> Result<Self> {
        let mut casts = Vec::new();
        for cast in &view.casts {
            let transform = (cast.start)(Pass { whole: pass.whole && is_covered && cast.is_whole, ..pass })?;
            casts.push(RunningCast { dst_item: cast.item, transform });
        }
        Ok(Self { view: view.clone(), casts, whole: pass.whole, verify: pass.verify, open: Mutex::default(), shared })
    }

    pub(super) fn view(&self) -> &ChunkedView {
        &self.view
    }

    pub(super) fn job(&self) -> &Job {
        &self.shared.job
    }

    /// Reads all of the view into `dst`, reports the bytes as progress, and finishes the pass.
    pub(in crate::engine) fn load(&self, dst: &mut [u8], threads: usize) -> Result<()> {
        self.read_into(&self.all(), dst, threads, true)?;
        self.finish()
    }

    /// Reads a box of the view into `dst`, in row-major order.
    pub(super) fn read_box(&self, bounds: &[Range<usize>], dst: &mut [u8], threads: usize) -> Result<()> {
        self.read_into(bounds, dst, threads, false)
    }

    fn all(&self) -> Bounds {
        self.view.shape().iter().map(|&len| 0..len).collect()
    }

    fn read_into(&self, bounds: &[Range<usize>], dst: &mut [u8], threads: usize, is_load: bool) -> Result<()> {
        if dst.is_empty() {
            return Ok(());
        }
        let part = if self.whole { Part::new(bounds, &self.all()) } else { Part::new(bounds, bounds) };
        let array = SharedArray::new(dst, self.view.item(), &shape_of(bounds));
        let job = self.job();
        self.read(
            &part,
            Target { array: &array, casts: &[], threads, reports_progress: is_load, may_map: is_load, job },
        )
    }

    fn read(&self, part: &Part, target: Target<'_>) -> Result<()> {
        let casts = [&self.casts, target.casts].concat();
        let (part, target) = (part.through(&self.view.selection), Target { casts: &casts, ..target });
        match &self.view.array.grid {
            Grid::Regular(grid) => self.read_chunks(part.split_by_grid(grid), target),
            Grid::Blocked(grid) => self.read_chunks(part.split_by_blocks(grid), target),
            Grid::Boxes(boxes) => self.read_boxes(part, boxes, target),
        }
    }

    fn read_boxes(&self, part: Part, boxes: &Boxes, target: Target<'_>) -> Result<()> {
        let mut parts = Vec::new();
        if let Some(root) = boxes.root() {
            part.clone().split_by_boxes(root, &mut parts);
        }
        let uncovered = part.count() - parts.iter().map(|found| found.part.count()).sum::<usize>();
        if !boxes.covers_array() && uncovered > 0 {
            if matches!(self.view.array.missing, Missing::Error) {
                let within = bounds_text(&part.selection.bounds());
                bail!(Corrupt, "{uncovered} of its elements within {within} lie in no stored piece");
            }
            // The gaps have no shape of their own, so the boxes are read over the fill value.
            self.fill(&part, uncovered, Target { reports_progress: false, ..target })?;
        }
        self.read_chunks(parts.into_iter(), target)
    }

    fn read_chunks(&self, parts: impl Iterator<Item = ChunkPart>, target: Target<'_>) -> Result<()> {
        let (mut batch, mut batch_bytes) = (Vec::new(), 0u64);
        for part in parts {
            let bytes = self.chunk_bytes(&part);
            if batch.len() == MAX_BATCH_CHUNKS
                || (!batch.is_empty() && batch_bytes.saturating_add(bytes) > MAX_BATCH_BYTES)
            {
                self.read_batch(std::mem::take(&mut batch), batch_bytes, target)?;
                batch_bytes = 0;
            }
            batch.push(part);
            batch_bytes = batch_bytes.saturating_add(bytes);
        }
        self.read_batch(batch, batch_bytes, target)
    }

    /// What reading a part may cost: all of a stored chunk, but of an existing tensor only the part.
    fn chunk_bytes(&self, part: &ChunkPart) -> u64 {
        let elements = if self.view.array.is_stored { part.chunk_len() } else { part.part.count() };
        (elements as u64).saturating_mul(self.view.array.item() as u64)
    }

    fn read_batch(&self, parts: Vec<ChunkPart>, bytes: u64, target: Target<'_>) -> Result<()> {
        let (source, job) = (&self.view.array.source, self.job());
        let (mut tasks, mut indices) = (Vec::with_capacity(parts.len()), Vec::new());
        let open = lock(&self.open);
        for part in &parts {
            let state = open.get(&part.index).cloned().map(ChunkState::Open).unwrap_or_else(|| {
                indices.push(part.index);
                ChunkState::Requested(indices.len() - 1)
            });
            tasks.push((part, state));
        }
        drop(open);
        let batch: ChunkBatch<'_> =
            if indices.is_empty() { Box::new(|_| Ok(None)) } else { source.batch(&indices, job)? };
        let work = bytes.saturating_mul(DECODE_COST).saturating_add(parts.len() as u64 * CHUNK_COST);
        let mut threads = job.threads_for(work).min(target.threads).min(parts.len()).max(1);
        let target = Target { threads: target.threads / threads, ..target };
        if source.prefetches() && self.prefetch(&mut tasks, &batch)? && job.threads() > 1 {
            threads = threads.max(IO_THREADS);
        }
        // Neighbours in a file go to one thread, so that it reads forwards. Remote ones are taken as they arrive.
        let group_len = if source.prefetches() { 1 } else { (parts.len() / (8 * threads)).clamp(1, MAX_GROUP) };
        job.for_each_on(threads, tasks.chunks_mut(group_len).collect(), |group| {
            group.iter_mut().try_for_each(|(part, state)| {
                let read = self
                    .resolve(part, state, &batch)
                    .and_then(|()| self.read_chunk(part, std::mem::replace(state, ChunkState::Absent), target));
                read.map_err(|error| self.in_chunk(error, part))
            })
        })
    }

    /// If the chunks are ranges of remote files, opens them all and prefetches what is needed of each.
    /// Returns whether some are chunked themselves, and so have requests of their own to make first.
    fn prefetch(&self, tasks: &mut [(&ChunkPart, ChunkState)], batch: &ChunkBatch<'_>) -> Result<bool> {
        let resolve = |(part, state): &mut (&ChunkPart, ChunkState)| {
            self.resolve(part, state, batch).map_err(|error| self.in_chunk(error, part))
        };
        for task in tasks.iter_mut() {
            resolve(task)?;
            match &task.1 {
                ChunkState::Open(chunk) if chunk.tensor.storage().prefetches() => break,
                // The source fetches whole chunks, and each can be decoded while the next ones arrive.
                ChunkState::Open(_) => return Ok(false),
                _ => {}
            }
        }
        let threads = if self.view.array.is_stored && self.job().threads() > 1 { IO_THREADS } else { 1 };
        self.job().for_each_on(threads, tasks.iter_mut().collect(), resolve)?;
        let mut is_nested = false;
        for (part, state) in tasks {
            let ChunkState::Open(chunk) = state else { continue };
            match &chunk.reader {
                ChunkReader::Strided(reader) => reader.prefetch(&part.part, self.job()),
                ChunkReader::Chunked(_) => is_nested = true,
            }
        }
        Ok(is_nested)
    }

    fn in_chunk(&self, error: Error, part: &ChunkPart) -> Error {
        let is_about_data = !matches!(error.kind(), ErrorKind::Cancelled | ErrorKind::Lossy | ErrorKind::LimitExceeded);
        if self.view.array.is_stored && is_about_data {
            return error.context(format_args!("its chunk {}", bounds_text(&part.bounds)));
        }
        error
    }

    /// Takes a chunk that is only requested from its batch, and opens it.
    fn resolve(&self, part: &ChunkPart, state: &mut ChunkState, batch: &ChunkBatch<'_>) -> Result<()> {
        if let ChunkState::Requested(position) = *state {
            *state = match batch(position)? {
                Some(tensor) => ChunkState::Open(self.open_chunk(part, tensor)?),
                None => ChunkState::Absent,
            };
        }
        Ok(())
    }

    fn check_chunk(&self, part: &ChunkPart, tensor: &LazyTensor) -> Result<()> {
        let (array, shape) = (&self.view.array, shape_of(&part.bounds));
        let full_shape = if let Grid::Regular(grid) = &array.grid { grid.chunk_shape() } else { &shape };
        let fits = |(axis, len): (usize, &usize)| [shape[axis], full_shape[axis]].contains(len);
        if *tensor.dtype() != array.dtype
            || tensor.rank() != shape.len()
            || !tensor.shape().iter().enumerate().all(fits)
        {
            let (found, expected) = (tuple_text(tensor.shape()), tuple_text(full_shape));
            bail!(
                Corrupt,
                "it is {} of shape {found}, but must be {} of shape {expected}",
                tensor.dtype(),
                array.dtype
            );
        }
        Ok(())
    }

    fn open_chunk(&self, part: &ChunkPart, tensor: LazyTensor) -> Result<Arc<OpenChunk>> {
        self.check_chunk(part, &tensor)?;
        let (own, is_covered) = (tensor.pass(self.job()), part.part.pass_covers(part.chunk_len()));
        let pass = Pass { whole: own.whole && self.whole, verify: own.verify && self.verify, ..own };
        let open = || match tensor.selectable_view() {
            Some(view) => Ok((ChunkReader::Chunked(Self::within(self.shared.clone(), view, pass, is_covered)?), 0)),
            None => {
                self.shared.fill_budget.add_present(tensor.byte_len());
                let reader = StridedReader::open(&tensor, Pass { whole: pass.whole && is_covered, ..pass })?;
                let held_bytes = reader.held_bytes();
                Ok((ChunkReader::Strided(reader), held_bytes))
            }
        };
        let (reader, held_bytes) = open().map_err(|error| tensor.annotate(error))?;
        // A chunk whose count is not known stays open until the pass finishes.
        let (count, count_in_pass) = (part.part.count(), part.part.count_in_pass().unwrap_or(usize::MAX));
        let reservation = if count_in_pass > count { Reservation::take(&self.shared, held_bytes) } else { None };
        let remaining = AtomicUsize::new(if reservation.is_some() { count_in_pass } else { count });
        let chunk = Arc::new(OpenChunk { tensor, reader, remaining, reservation });
        if chunk.reservation.is_none() {
            return Ok(chunk);
        }
        Ok(lock(&self.open).entry(part.index).or_insert(chunk).clone())
    }

    fn read_chunk(&self, part: &ChunkPart, state: ChunkState, target: Target<'_>) -> Result<()> {
        let count = part.part.count();
        let ChunkState::Open(chunk) = state else { return self.fill(&part.part, count, target) };
        let read = match &chunk.reader {
            ChunkReader::Strided(reader) => reader.read(&part.part, target, chunk.reservation.is_none()),
            ChunkReader::Chunked(reader) => reader.read(&part.part, target),
        };
        read.map_err(|error| chunk.tensor.annotate(error))?;
        if chunk.remaining.fetch_sub(count, Ordering::AcqRel) > count {
            return Ok(());
        }
        if chunk.reservation.is_some() {
            lock(&self.open).remove(&part.index);
        }
        chunk.finish(self.job())
    }

    /// Writes the fill value to all of `part`, in which `count` elements are missing.
    fn fill(&self, part: &Part, count: usize, target: Target<'_>) -> Result<()> {
        let array = &self.view.array;
        let value = match &array.missing {
            Missing::Fill(value) => value.clone(),
            Missing::Zeros => Tensor::zeros(array.dtype.clone(), &[])?,
            Missing::Error => bail!(Corrupt, "it is missing"),
        };
        self.shared.fill_budget.add_missing((count as u64).saturating_mul(array.item() as u64), self.job())?;
        let shape = array.grid.shape();
        let everywhere = LazyTensor::from(value.as_strided(shape, &vec![0; shape.len()], 0)?);
        StridedReader::open(&everywhere, everywhere.pass(self.job()))?.read(part, target, true)
    }

    /// Runs the checks that need the whole pass. What was read counts only if this succeeds.
    pub(super) fn finish(&self) -> Result<()> {
        let mut open: Vec<_> = lock(&self.open).drain().collect();
        open.sort_unstable_by_key(|(index, _)| *index);
        open.iter().try_for_each(|(_, chunk)| chunk.finish(self.job()))?;
        self.view.array.source.finish(self.job())?;
        self.casts.iter().try_for_each(|cast| cast.transform.finish(self.job()))
    }
}
