//! Reading lazy tensors piece by piece, in bounded memory: what every writer is built on.

use std::{
    ops::Range,
    sync::{Arc, Mutex},
};

use super::{LazyTensor, load::cost, view::View};
use crate::{
    buffer::{Buffer, memory_size},
    error::Result,
    parallel::{Job, lock},
    storage::{Access, Output, Reader},
};

const PIECE: u64 = 1 << 20;
/// If pieces cost less than this on average, handing them between threads costs more than it saves.
const MIN_SHARED_WORK: u64 = 16 << 10;

/// A run of bytes to stream: a prefix, such as a header, then a tensor's elements in row-major order.
pub(crate) struct Item {
    pub(crate) prefix: Vec<u8>,
    pub(crate) tensor: LazyTensor,
    /// Pieces end at multiples of this many bytes, counted from the start of the prefix.
    pub(crate) grain: usize,
}

impl Item {
    pub(crate) fn new(tensor: LazyTensor) -> Self {
        Self { prefix: Vec::new(), tensor, grain: 1 }
    }

    pub(crate) fn len(&self) -> u64 {
        self.prefix.len() as u64 + self.tensor.byte_len()
    }
}

/// A part of an item. Every item has at least one.
pub(crate) struct Piece<'a> {
    /// The number of the item.
    pub(crate) item: usize,
    /// The item's prefix in its first piece, else empty.
    pub(crate) prefix: &'a [u8],
    pub(crate) bytes: &'a [u8],
    /// Where `bytes` start among those of the tensor.
    pub(crate) start: u64,
    pub(crate) is_first: bool,
    pub(crate) is_last: bool,
}

impl Piece<'_> {
    pub(crate) fn len(&self) -> usize {
        self.prefix.len() + self.bytes.len()
    }

    /// Visits prefix and bytes as one run, in chunks of `size`, each with whether it ends the item.
    /// An empty item has one empty chunk.
    pub(crate) fn for_each_chunk(&self, size: usize, mut visit: impl FnMut(&[u8], bool) -> Result<()>) -> Result<()> {
        let borrowed = self.prefix.len().next_multiple_of(size).min(self.len()) - self.prefix.len();
        let head = [self.prefix, &self.bytes[..borrowed]].concat();
        let mut left = self.len();
        if left == 0 {
            return visit(&[], self.is_last);
        }
        head.chunks(size).chain(self.bytes[borrowed..].chunks(size)).try_for_each(|chunk| {
            left -= chunk.len();
            visit(chunk, self.is_last && left == 0)
        })
    }
}

struct Task {
    item: usize,
    view: Arc<View>,
    range: Range<u64>,
    /// Holds the bytes once they are read; not needed if the view has them in memory.
    buffer: Option<Buffer>,
}

impl Task {
    fn len(&self) -> usize {
        (self.range.end - self.range.start) as usize
    }

    fn read(&mut self, spare: &Mutex<Vec<Buffer>>) -> Result<()> {
        let len = memory_size(self.range.end - self.range.start)?;
        if self.buffer.is_some() || self.view.direct().is_some() {
            return Ok(());
        }
        let wanted = len.max(PIECE as usize);
        let fitting = lock(spare).pop().filter(|buffer| (len..=2 * wanted).contains(&buffer.len()));
        let mut buffer = fitting.map_or_else(|| Buffer::zeroed(len.next_multiple_of(64 << 10)), Ok)?;
        self.view.read(self.range.start, &mut buffer.fresh_mut()[..len])?;
        self.buffer = Some(buffer);
        Ok(())
    }

    /// Only where tasks are made, one at a time, are the pieces of a stream sure to be read in order.
    fn read_if_sequential(&mut self, spare: &Mutex<Vec<Buffer>>) -> Result<()> {
        let is_part_of_stream = self.view.access() == Access::Sequential && self.range != (0..self.view.len());
        if is_part_of_stream { self.read(spare) } else { Ok(()) }
    }

    fn bytes(&self) -> &[u8] {
        match &self.buffer {
            Some(buffer) => &buffer.bytes()[..self.len()],
            None => &self.view.direct().unwrap_or_default()[self.range.start as usize..][..self.len()],
        }
    }

    fn piece<'a>(&'a self, items: &'a [Item]) -> Piece<'a> {
        let is_first = self.range.start == 0;
        let prefix = if is_first { &items[self.item].prefix[..] } else { &[] };
        Piece {
            item: self.item,
            prefix,
            bytes: self.bytes(),
            start: self.range.start,
            is_first,
            is_last: self.range.end == self.view.len(),
        }
    }
}

/// The work of streaming the tensors, or 0 if they are too small to be worth sharing among threads.
fn shared_work<'a>(tensors: impl ExactSizeIterator<Item = &'a LazyTensor>, effort: u64) -> u64 {
    let count = tensors.len() as u64;
    let work = tensors.fold(0u64, |work, tensor| work.saturating_add(cost(tensor).saturating_mul(effort)));
    if work / MIN_SHARED_WORK < count { 0 } else { work }
}

/// Reads the items on all threads, runs `encode` on each piece there, and returns the pieces to `write` in order on this
/// thread. An item's checksums are checked before its last piece is given. `effort` is the time that a byte takes to
/// encode, in units of a copy. Where pieces are cut depends on the tensors' storage, but never on the threads.
pub(crate) fn stream<T: Send>(
    items: &[Item],
    job: &Job,
    effort: u64,
    encode: impl Fn(&Piece<'_>) -> Result<T> + Sync,
    mut write: impl FnMut(&Piece<'_>, T) -> Result<()>,
) -> Result<()> {
    let work = shared_work(items.iter().map(|item| &item.tensor), effort);
    items.iter().for_each(|item| item.tensor.prefetch(job));
    let spare = Mutex::new(Vec::new());
    let (mut number, mut current) = (0, None);
    let next = || {
        let Some(item) = items.get(number) else { return Ok(None) };
        let (view, window, start) = match current.take() {
            Some(current) => current,
            None => {
                let (view, window) = View::open_bounded(&item.tensor, item.tensor.pass(job), PIECE)?;
                (Arc::new(view), window, 0)
            }
        };
        let prefix = item.prefix.len() as u64;
        let (reach, grain) = (prefix + start + window, item.grain as u64);
        let cut =
            if reach / grain * grain > prefix + start { reach / grain * grain } else { reach.next_multiple_of(grain) };
        let end = (cut - prefix).min(view.len());
        let mut task = Task { item: number, view: view.clone(), range: start..end, buffer: None };
        task.read_if_sequential(&spare)?;
        if end < view.len() {
            current = Some((view, window, end));
        } else {
            number += 1;
        }
        let memory = task.len();
        Ok(Some((task, memory)))
    };
    let read_and_encode = |mut task: Task| {
        task.read(&spare)?;
        let encoded = encode(&task.piece(items))?;
        Ok((task, encoded))
    };
    job.ordered(work, next, read_and_encode, |(task, encoded)| {
        let piece = task.piece(items);
        if piece.is_last {
            task.view.finish(job)?;
        }
        write(&piece, encoded)?;
        job.advance(task.len() as u64)?;
        lock(&spare).extend(task.buffer);
        Ok(())
    })
}

/// As [`stream`], for pairs of tensors with as many elements, of one size. `compare` gets the number of a pair, an
/// offset in bytes, and the same whole elements of both tensors from there. `gather` gets its results in order.
pub(crate) fn stream_pairs<T: Send>(
    pairs: &[[LazyTensor; 2]],
    job: &Job,
    compare: impl Fn(usize, u64, [&[u8]; 2]) -> T + Sync,
    mut gather: impl FnMut(usize, T),
) -> Result<()> {
    pairs.as_flattened().iter().for_each(|tensor| tensor.prefetch(job));
    let spare = Mutex::new(Vec::new());
    let (mut number, mut current) = (0, None);
    let next = || {
        let Some(pair) = pairs.get(number) else { return Ok(None) };
        let (views, window, start) = match current.take() {
            Some(current) => current,
            None => {
                let open = |tensor: &LazyTensor| View::open_bounded(tensor, tensor.pass(job), PIECE / 2);
                let ((left, left_window), (right, right_window)) = (open(&pair[0])?, open(&pair[1])?);
                let window = left_window.max(right_window).next_multiple_of(pair[0].dtype().block().1.max(1) as u64);
                ([left, right].map(Arc::new), window, 0)
            }
        };
        let end = (start + window).min(views[0].len());
        let mut tasks = views.clone().map(|view| Task { item: number, view, range: start..end, buffer: None });
        tasks.iter_mut().try_for_each(|task| task.read_if_sequential(&spare))?;
        if end < views[0].len() {
            current = Some((views, window, end));
        } else {
            number += 1;
        }
        let memory = 2 * tasks[0].len();
        Ok(Some((tasks, memory)))
    };
    let read_and_compare = |mut tasks: [Task; 2]| {
        tasks.iter_mut().try_for_each(|task| task.read(&spare))?;
        let result = compare(tasks[0].item, tasks[0].range.start, tasks.each_ref().map(Task::bytes));
        // The next task of this thread finds the buffers in its cache.
        lock(&spare).extend(tasks.iter_mut().filter_map(|task| task.buffer.take()));
        Ok((tasks, result))
    };
    job.ordered(shared_work(pairs.as_flattened().iter(), 1), next, read_and_compare, |(tasks, result)| {
        let mut finished = tasks.iter().filter(|task| task.range.end == task.view.len());
        finished.try_for_each(|task| task.view.finish(job))?;
        gather(tasks[0].item, result);
        job.advance(tasks[0].len() as u64)
    })
}

/// Writes the items as they are, one after the other.
pub(crate) fn write_items(items: &[Item], job: &Job, output: &mut Output<'_>) -> Result<()> {
    write_padded(items, 1, job, output)
}

/// As [`write_items`], with zeros after each tensor up to a `multiple` of its own bytes, which is at most 64.
pub(crate) fn write_padded(items: &[Item], multiple: usize, job: &Job, output: &mut Output<'_>) -> Result<()> {
    output.reserve(items.iter().fold(0, |len, item| len.saturating_add(item.len())));
    let write = |piece: &Piece<'_>, ()| {
        let len = if piece.is_last { items[piece.item].tensor.byte_len() } else { 0 };
        let padding = &[0; 64][..(len.next_multiple_of(multiple as u64) - len) as usize];
        [piece.prefix, piece.bytes, padding].into_iter().try_for_each(|bytes| output.write(bytes))
    };
    stream(items, job, 1, |_| Ok(()), write)
}
