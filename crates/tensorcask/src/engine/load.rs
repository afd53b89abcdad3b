//! Reading lazy tensors into memory, on all cores.

use std::{
    cmp::Reverse,
    io::Write,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::AcqRel},
    },
};

use hashbrown::HashMap;

use super::{
    Item, LazyTensor,
    chunked::{ChunkedReader, ChunkedView, IO_THREADS},
    download::download_plain,
    scattered::{load_scattered, load_short},
    stream,
    view::View,
    write_items,
};
use crate::{
    buffer::{Buffer, HUGE_PAGE, memory_size, prefault, try_vec},
    dtype::DType,
    error::{Result, bail},
    kernels::Cast,
    layout::unravel,
    parallel::{Job, Workers},
    storage::{Access, Output, Pass, Reader},
    tensor::{Tensor, preview},
};

/// Besides its bytes, each tensor costs about as much as copying this many.
const COST_OF_A_TENSOR: u64 = 4096;

/// How much copying the reading of a tensor is worth.
pub(super) fn cost(tensor: &LazyTensor) -> u64 {
    if let Some(view) = tensor.chunked_view() {
        return view.cost().saturating_add(COST_OF_A_TENSOR);
    }
    let factor = if tensor.storage().access() == Access::Random { 1 } else { 4 };
    tensor.byte_len().saturating_mul(factor).saturating_add(COST_OF_A_TENSOR)
}

enum Part<'a> {
    /// All of a tensor, on one thread.
    Whole(&'a LazyTensor, &'a mut [u8]),
    /// A range of a view that several threads read; the count is of the parts that are not done.
    Range(Arc<(View, AtomicUsize)>, u64, &'a mut [u8]),
}

impl Part<'_> {
    fn dst(&self) -> &[u8] {
        let (Self::Whole(_, dst) | Self::Range(_, _, dst)) = self;
        dst
    }

    fn run(self, job: &Job) -> Result<()> {
        match self {
            Self::Whole(tensor, dst) => {
                let view = View::open(tensor, tensor.pass(job))?;
                let window = view.window(HUGE_PAGE as u64) as usize;
                for (number, piece) in dst.chunks_mut(window).enumerate() {
                    prefault(piece);
                    view.read((number * window) as u64, piece)?;
                    job.advance(piece.len() as u64)?;
                }
                view.finish(job)
            }
            Self::Range(shared, offset, dst) => {
                let (view, unfinished) = &*shared;
                prefault(dst);
                view.read(offset, dst)?;
                job.advance(dst.len() as u64)?;
                if unfinished.fetch_sub(1, AcqRel) == 1 { view.finish(job) } else { Ok(()) }
            }
        }
    }
}

/// Cuts the reading of `tensor` at the huge pages of `dst`, or into the larger windows that a reordering needs.
fn split<'a>(tensor: &LazyTensor, mut dst: &'a mut [u8], job: &Job) -> Result<Vec<Part<'a>>> {
    let view = View::open(tensor, tensor.pass(job))?;
    let window = view.window(HUGE_PAGE as u64) as usize;
    let mut ranges = Vec::new();
    let mut offset = 0;
    while !dst.is_empty() {
        let len = if window == HUGE_PAGE { HUGE_PAGE - dst.as_ptr().addr() % HUGE_PAGE } else { window };
        let part;
        (part, dst) = dst.split_at_mut(len.min(dst.len()));
        let end = offset + part.len() as u64;
        ranges.push((offset, part));
        offset = end;
    }
    let shared = Arc::new((view, AtomicUsize::new(ranges.len())));
    Ok(ranges.into_iter().map(|(offset, dst)| Part::Range(shared.clone(), offset, dst)).collect())
}

/// Reads each tensor into its destination, which has its exact size. Without `workers`, those of the first are used.
fn fill<'a>(targets: Vec<(&'a LazyTensor, &'a mut [u8])>, workers: Option<&Workers>) -> Result<()> {
    let Some((first, _)) = targets.first() else { return Ok(()) };
    let total = targets.iter().map(|(_, dst)| dst.len() as u64).sum();
    let job = workers.map_or_else(|| first.job(total), |workers| workers.job(total));
    let targets = download_plain(targets, &job)?;
    let work = targets.iter().fold(0u64, |work, (tensor, _)| work.saturating_add(cost(tensor)));
    // A short tensor on its own shares no page, and a cut would make its reads depend on where its memory lies.
    let longest_whole = if targets.len() == 1 { HUGE_PAGE / 2 } else { HUGE_PAGE / 16 };
    targets.iter().for_each(|(tensor, _)| tensor.prefetch(&job));
    let prefetches = targets.iter().any(|(tensor, _)| tensor.storage().prefetches());
    let (mut indivisible, mut parts, mut chunked) = (Vec::new(), Vec::new(), Vec::new());
    for (tensor, dst) in targets {
        if let Some(view) = tensor.chunked_view() {
            chunked.push((tensor, view, dst));
            continue;
        }
        if load_scattered(tensor, dst, &job).map_err(|error| tensor.annotate(error))? {
            continue;
        }
        match tensor.storage().access() {
            _ if dst.len() <= longest_whole => parts.push(Part::Whole(tensor, dst)),
            Access::Sequential => indivisible.push(vec![Part::Whole(tensor, dst)]),
            _ => parts.extend(split(tensor, dst, &job)?),
        }
    }
    // The longest first, so that no thread is left with one at the end.
    indivisible.sort_by_key(|task| Reverse(task[0].dst().len()));
    // One thread fills each huge page: two that fault it in together would both zero it.
    let mut tasks: Vec<Vec<Part<'_>>> = Vec::new();
    let (mut page, mut small) = (None, usize::MAX);
    for part in parts {
        let here = (part.dst().len() >= 16 << 10).then(|| part.dst().as_ptr().addr() / HUGE_PAGE);
        let joins = if here.is_some() { here == page } else { small < 64 };
        (page, small) = (here.or(page), if joins { small + usize::from(here.is_none()) } else { 0 });
        match tasks.last_mut() {
            Some(task) if joins => task.push(part),
            _ => tasks.push(vec![part]),
        }
    }
    let run = |task: Vec<Part<'_>>| task.into_iter().try_for_each(|part| part.run(&job));
    if prefetches || !indivisible.is_empty() {
        indivisible.extend(tasks);
        job.for_each(indivisible, work, run)?;
    } else {
        // Where the file is not in the page cache, each thread so gets a read-ahead of its own.
        job.for_each_in_runs(tasks, work, run)?;
    }
    if chunked.is_empty() { Ok(()) } else { fill_chunked(chunked, &job) }
}

/// Reads the large tensors one after the other on all threads, and the small ones side by side.
fn fill_chunked(targets: Vec<(&LazyTensor, &Arc<ChunkedView>, &mut [u8])>, job: &Job) -> Result<()> {
    let load = |(tensor, view, dst): (&LazyTensor, &Arc<ChunkedView>, &mut [u8]), threads: usize| {
        let reader = ChunkedReader::new(view, tensor.pass(job)).map_err(|error| tensor.annotate(error))?;
        if threads > 1 {
            // Chunks share pages, and two threads that fault in a huge one together would both zero it.
            let work = dst.len() as u64;
            job.for_each_in_runs(dst.chunks_mut(HUGE_PAGE).collect(), work, |pages| {
                prefault(pages);
                Ok(())
            })?;
        }
        reader.load(dst, threads).map_err(|error| tensor.annotate(error))
    };
    let work = targets.iter().fold(0u64, |work, (tensor, ..)| work.saturating_add(cost(tensor)));
    let share = work / (4 * job.threads() as u64);
    let (large, small): (Vec<_>, Vec<_>) = targets.into_iter().partition(|(tensor, ..)| cost(tensor) > share);
    large.into_iter().try_for_each(|target| load(target, job.threads()))?;
    let waits = job.threads() > 1 && small.iter().any(|(_, view, _)| view.prefetches());
    let threads = job.threads_for(work).max(if waits { IO_THREADS } else { 1 });
    job.for_each_on(threads, small, |target| load(target, 1))
}

/// Sorts the tensors of each file by their place in it, which read-aheads and merged requests need, and renumbers them.
fn in_storage_order(tensors: &mut Vec<&LazyTensor>, numbers: Vec<usize>) -> Vec<usize> {
    if !tensors.first().is_some_and(|tensor| tensor.is_from_a_file()) {
        return numbers;
    }
    let mut firsts = HashMap::new();
    let place = |(number, tensor): (usize, &&LazyTensor)| {
        let (payload, start) = tensor.storage().identity();
        (*firsts.entry(payload).or_insert(number), start, number)
    };
    let mut order: Vec<_> = tensors.iter().enumerate().map(place).collect();
    order.sort_unstable();
    let mut renumbered = vec![0; order.len()];
    order.iter().enumerate().for_each(|(new, &(.., old))| renumbered[old] = new);
    *tensors = order.iter().map(|&(.., old)| tensors[old]).collect();
    numbers.into_iter().map(|old| renumbered[old]).collect()
}

/// ```
/// use tensorcask::{LazyTensor, Tensor};
///
/// let lazy = LazyTensor::from(Tensor::from_vec(vec![1u8, 2, 3], &[3])?);
/// assert_eq!(LazyTensor::load_all([&lazy, &lazy])?[1], lazy.load()?);
/// assert_eq!(lazy.load_aligned()?.as_ptr().addr() % 64, 0);
///
/// let (mut first, mut second, mut written) = ([0; 3], [0; 3], Vec::new());
/// lazy.read_into(&mut first)?;
/// LazyTensor::read_all_into([(&lazy, &mut second[..])])?;
/// lazy.write_to(&mut written)?;
/// assert!(first == [1, 2, 3] && second == first && written == first);
/// assert_eq!(lazy.preview()?, "[1 2 3]");
/// # Ok::<(), tensorcask::Error>(())
/// ```
impl LazyTensor {
    /// Reads the tensor into row-major memory of its own. If it is not a slice, checksums are checked.
    /// [`Tensor::into_vec`] can take that memory over.
    ///
    /// # Errors
    ///
    /// Fails if there is not enough memory, or if a [read](crate#errors) fails.
    pub fn load(&self) -> Result<Tensor> {
        self.load_to(Buffer::zeroed_as_vec(memory_size(self.byte_len())?, self.dtype().alignment()))
    }

    /// As [`load`](Self::load), but aligned to 64 bytes, as some libraries want it. No `Vec` can own that memory.
    ///
    /// # Errors
    ///
    /// As for [`load`](Self::load).
    pub fn load_aligned(&self) -> Result<Tensor> {
        self.load_to(Buffer::zeroed(memory_size(self.byte_len())?))
    }

    fn load_to(&self, buffer: Result<Buffer>) -> Result<Tensor> {
        let mut buffer = buffer.map_err(|error| self.annotate(error))?;
        if !load_short(self, buffer.fresh_mut()).map_err(|error| self.annotate(error))? {
            fill(vec![(self, buffer.fresh_mut())], None)?;
        }
        Tensor::from_parts(self.spec().packed()?, buffer)
    }

    /// Row-major, and without a copy if it is so in the user's own memory.
    pub(crate) fn share_or_load(&self) -> Result<Tensor> {
        self.in_memory().map_or_else(|| self.load_aligned(), |tensor| tensor.to_contiguous())
    }

    /// Loads many tensors at once, which is faster than one by one: small ones share threads and huge pages.
    /// Each still frees its own memory when dropped. Tied tensors are read once, and share their memory. They
    /// are [aligned](Self::load_aligned).
    ///
    /// # Errors
    ///
    /// Fails if there is not enough memory, or if a [read](crate#errors) fails.
    pub fn load_all<'a>(tensors: impl IntoIterator<Item = &'a Self>) -> Result<Vec<Tensor>> {
        Self::load_all_with(tensors, None)
    }

    /// As [`load_all`](Self::load_all). Without `workers`, those that the first tensor was opened with are used.
    pub(crate) fn load_all_with<'a>(
        tensors: impl IntoIterator<Item = &'a Self>,
        workers: Option<&Workers>,
    ) -> Result<Vec<Tensor>> {
        let tensors = tensors.into_iter();
        let (mut distinct, mut known) = (Vec::new(), HashMap::with_capacity(tensors.size_hint().0));
        let number = |tensor: &'a Self| {
            *known.entry(tensor.identity()).or_insert_with(|| {
                distinct.push(tensor);
                distinct.len() - 1
            })
        };
        let numbers: Vec<usize> = tensors.map(number).collect();
        let numbers = in_storage_order(&mut distinct, numbers);
        let lens: Vec<usize> = distinct.iter().map(|tensor| memory_size(tensor.byte_len())).collect::<Result<_>>()?;
        let mut buffers = Buffer::zeroed_batch(&lens).map_err(|error| match distinct[..] {
            [only] => only.annotate(error),
            _ => error,
        })?;
        fill(distinct.iter().copied().zip(buffers.iter_mut().map(Buffer::fresh_mut)).collect(), workers)?;
        numbers.into_iter().map(|at| Tensor::from_parts(distinct[at].spec().packed()?, buffers[at].clone())).collect()
    }

    /// Does [`read_into`](Self::read_into) of bytes for many tensors at once, sharing the threads among them.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` if any memory has another size, or if a [read](crate#errors) fails.
    pub fn read_all_into<'a>(targets: impl IntoIterator<Item = (&'a Self, &'a mut [u8])>) -> Result<()> {
        let targets: Vec<_> = targets.into_iter().collect();
        if let Some((tensor, dst)) = targets.iter().find(|(tensor, dst)| tensor.byte_len() != dst.len() as u64) {
            bail!(
                InvalidArgument,
                "{tensor:?} takes {} bytes, but the destination has {}",
                tensor.byte_len(),
                dst.len()
            );
        }
        fill(targets, None)
    }

    /// Writes the elements, row-major and little-endian, in bounded memory: to a hasher, say.
    ///
    /// # Errors
    ///
    /// Fails if `writer` does, or if a [read](crate#errors) fails.
    pub fn write_to(&self, mut writer: impl Write) -> Result<()> {
        let mut output = Output::stream(&mut writer);
        write_items(&[Item::new(self.clone())], &self.job(self.byte_len()), &mut output)?;
        output.flush()
    }

    /// Reads the tensors and throws the bytes away, for the sake of the checks on the way.
    pub(crate) fn verify_all(tensors: impl IntoIterator<Item = Self>, job: &Job) -> Result<()> {
        stream(&tensors.into_iter().map(Item::new).collect::<Vec<_>>(), job, 1, |_| Ok(()), |_, ()| Ok(()))
    }

    /// The text that the loaded tensor would print as. Only the elements that are shown are read.
    ///
    /// # Errors
    ///
    /// Fails if a [read](crate#errors) fails.
    pub fn preview(&self) -> Result<String> {
        if self.dtype().is_packed() && Cast::between(self.dtype(), &DType::Float32).is_some() {
            return self.cast(self.dtype().shown_as())?.preview();
        }
        let fetch = |positions: &[usize]| {
            if let Some(view) = self.chunked_view() {
                return self.read_positions(&view.shape(), positions);
            }
            let (item, job) = (self.dtype().block().1, self.job(0));
            let pass = self.pass(&job);
            let reader = self.storage().reader(Pass { whole: pass.whole && positions.len() == self.len(), ..pass })?;
            let len = positions.len().saturating_mul(item);
            self.limits().check_expanded(len as u64)?;
            let mut bytes = try_vec(len)?;
            bytes.resize(len, 0);
            let mut reads = Vec::new();
            for (&flat, dst) in positions.iter().zip(bytes.chunks_mut(item.max(1))) {
                reads.push((self.spec().layout.position(flat)? as u64 * item as u64, dst));
            }
            reads.sort_by_key(|read| read.0);
            reader.read_many(&mut reads)?;
            reader.finish(&job)?;
            Ok(bytes)
        };
        preview(self.dtype(), self.shape(), fetch).map_err(|error| self.annotate(error))
    }

    /// The elements at row-major `positions` of a chunked view of `shape`. Each of their chunks is decoded once.
    fn read_positions(&self, shape: &[usize], positions: &[usize]) -> Result<Vec<u8>> {
        let mut shown = self.reshape(shape)?;
        if positions.len() < self.len() {
            let points: Vec<_> = positions.iter().map(|&position| unravel(position as u64, shape)).collect();
            let column = |axis: usize| (axis, points.iter().map(|point| point[axis]).collect());
            shown = shown.take_columns((0..shape.len()).map(column).collect())?;
        }
        self.limits().check_expanded(shown.byte_len())?;
        Ok(shown.load()?.as_bytes()?.to_vec())
    }
}
