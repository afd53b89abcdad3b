//! The values of a column, in all row groups and parts, as a payload. A read decodes only the pages that it touches.

use std::{
    collections::HashMap,
    ops::Range,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use super::{
    chunk::{Chunk, Page},
    page::Source,
    values::{Plain, Values},
};
use crate::{
    buffer::with_scratch,
    dtype::DType,
    error::{ErrorKind, Result, err},
    formats::{parquet::levels::Pattern, strings::write_string},
    limits::Limits,
    lru::{Capacity, Lru},
    parallel::{Job, PerProcess, WeakJob, lock},
    storage::{Access, Pass, Payload, Reader, UnitCache},
};

/// The pages that a pass has read in part, and the dictionaries that it has used.
const OPEN_PAGES: Capacity = Capacity { entries: 64, bytes: 32 << 20 };
const DICTIONARIES: Capacity = Capacity { entries: 8, bytes: 32 << 20 };
/// Integers that are stored wider than they are pass through the cache so many at a time.
const BATCH: usize = 8 << 10;
/// Without an index, a slice fetches its row group from the start, and this far beyond where it should end.
const PREFETCH_MARGIN: u64 = 2 << 20;
/// A larger dictionary has probably overflowed, and serves only the first pages.
const MAX_PREFETCHED_DICTIONARY: u64 = 128 << 10;

pub(super) struct Column {
    pub(super) chunks: Vec<Chunk>,
    pub(super) pattern: Pattern,
    /// The bytes that its first page takes in memory, or 0 if opening has not read that.
    pub(super) page_len: usize,
    pub(super) limits: Limits,
}

pub(super) struct ColumnPayload {
    column: Arc<Column>,
    dtype: DType,
    prefetches: bool,
    prefetched: PerProcess<Mutex<Option<Prefetched>>>,
}

/// The job that has last asked to prefetch, a chunk, and the bytes of it that it has been given.
type Prefetched = (WeakJob, usize, Range<u64>);

impl Column {
    /// The chunks that hold the values in `range`: the number of each, and the entries within it.
    fn split(&self, range: Range<u64>) -> impl Iterator<Item = (usize, Range<u64>)> {
        let start_of = |chunk: &Chunk| chunk.first_row * self.pattern.row_entries();
        let first = self.chunks.partition_point(|chunk| start_of(chunk) <= range.start).saturating_sub(1);
        self.chunks.iter().enumerate().skip(first).map_while(move |(number, chunk)| {
            let end = range.end.checked_sub(start_of(chunk)).filter(|&end| end > 0)?;
            Some((number, range.start.saturating_sub(start_of(chunk))..end.min(chunk.place.entries)))
        })
    }

    /// The bytes that reading `entries` of a chunk takes, and those of its dictionary if they lie apart.
    fn stored_ranges(&self, chunk: &Chunk, entries: Range<u64>, job: &Job) -> Result<[Range<u64>; 2]> {
        let all = chunk.place.bytes.clone();
        if entries == (0..chunk.place.entries) {
            return Ok([all, 0..0]);
        }
        let reader = chunk.part.file.reader(Pass { whole: false, verify: true, job })?;
        let source = Source { reader: &*reader, verify: true, limits: &self.limits };
        if !chunk.is_indexed(&self.pattern, source)? {
            let share = u128::from(all.end - all.start) * u128::from(entries.end) / u128::from(chunk.place.entries);
            return Ok([all.start..all.end.min(all.start + share as u64 + PREFETCH_MARGIN), 0..0]);
        }
        let bytes_at = |entry| chunk.page_at(entry, &self.pattern, source).map(|page| page.bytes);
        let dictionary =
            Some(all.start..bytes_at(0)?.start).filter(|it| it.end - it.start <= MAX_PREFETCHED_DICTIONARY);
        Ok([bytes_at(entries.start)?.start..bytes_at(entries.end - 1)?.end, dictionary.unwrap_or_default()])
    }
}

impl ColumnPayload {
    pub(super) fn new(column: Arc<Column>, dtype: DType) -> Self {
        let prefetches = column.chunks.iter().any(|chunk| chunk.part.file.prefetches());
        Self { column, dtype, prefetches, prefetched: PerProcess::new() }
    }

    fn item(&self) -> usize {
        self.dtype.block().1
    }
}

impl Payload for ColumnPayload {
    fn access(&self) -> Access {
        // DuckDB's pages take 100 MB, so threads must not each hold their own.
        if self.column.page_len as u64 > OPEN_PAGES.bytes / 2 { Access::Sequential } else { Access::Chunked }
    }

    fn chunk_len(&self) -> Option<u64> {
        Some(self.column.chunks.first()?.place.entries * self.item() as u64)
    }

    fn prefetches(&self) -> bool {
        self.prefetches
    }

    fn prefetch(&self, range: Range<u64>, job: &Job) {
        let item = self.item() as u64;
        for (number, entries) in self.column.split(range.start / item..range.end.div_ceil(item)) {
            let chunk = &self.column.chunks[number];
            // The read itself reports a failure.
            let Ok([mut pages, dictionary]) = self.column.stored_ranges(chunk, entries, job) else { return };
            // A strided read asks for the same pages many times in a row.
            let mut last = self.prefetched.lock();
            let is_same = |(other, chunk, _): &&mut (WeakJob, usize, _)| {
                *chunk == number && other.upgrade().is_some_and(|other| std::ptr::eq(&*other, &**job))
            };
            match last.as_mut().filter(is_same) {
                Some((.., given)) if (given.start..=given.end).contains(&pages.start) => {
                    pages.start = given.end;
                    given.end = given.end.max(pages.end);
                }
                Some((.., given)) => *given = pages.clone(),
                None => {
                    chunk.part.file.prefetch(dictionary, job);
                    *last = Some((job.downgrade(), number, pages.clone()));
                }
            }
            chunk.part.file.prefetch(pages, job);
        }
    }

    fn reader(self: Arc<Self>, pass: Pass<'_>) -> Result<Arc<dyn Reader>> {
        Ok(Arc::new(ColumnReader {
            payload: self,
            verify: pass.verify,
            job: pass.job.clone(),
            files: Mutex::default(),
            reached: Mutex::default(),
            pages: Mutex::default(),
            dictionaries: Mutex::default(),
            unit_cache: UnitCache::default(),
        }))
    }
}

/// A page that is decoded once, by the first thread that needs it.
struct OpenPage {
    /// The numbers of its chunk and of itself.
    key: (usize, usize),
    values: Mutex<Option<Arc<Values>>>,
    /// Once so many values have been taken as it has, it is not kept any longer.
    taken: AtomicUsize,
}

struct ColumnReader {
    payload: Arc<ColumnPayload>,
    verify: bool,
    job: Job,
    /// By the address of their part.
    files: Mutex<HashMap<usize, Arc<dyn Reader>>>,
    /// By the number of a chunk, the start of the last page that has been read.
    reached: Mutex<HashMap<usize, u64>>,
    pages: Mutex<Lru<Arc<OpenPage>>>,
    dictionaries: Mutex<Lru<(usize, Arc<Plain>)>>,
    unit_cache: UnitCache,
}

impl ColumnReader {
    fn with_source(&self, chunk: &Chunk, read: impl FnOnce(Source<'_>) -> Result<()>) -> Result<()> {
        let key = Arc::as_ptr(&chunk.part).addr();
        let known = lock(&self.files).get(&key).cloned();
        let open = || chunk.part.file.reader(Pass { whole: false, verify: self.verify, job: &self.job });
        let reader = known.map_or_else(open, Ok).map_err(|error| chunk.annotate(error))?;
        lock(&self.files).entry(key).or_insert_with(|| reader.clone());
        let source = Source { reader: &*reader, verify: self.verify, limits: &self.payload.column.limits };
        read(source).map_err(|error| chunk.annotate(error))
    }

    fn dictionary(&self, number: usize, source: Source<'_>) -> Result<Arc<Plain>> {
        if let Some((_, known)) = lock(&self.dictionaries).get(|(chunk, _)| *chunk == number) {
            return Ok(known.clone());
        }
        let dictionary = Arc::new(self.payload.column.chunks[number].dictionary(source)?);
        lock(&self.dictionaries).insert((number, dictionary.clone()), dictionary.byte_len(), DICTIONARIES);
        Ok(dictionary)
    }

    fn decode(&self, number: usize, page: &Page, source: Source<'_>) -> Result<Values> {
        let Column { chunks, pattern, .. } = &*self.payload.column;
        let body = match chunks[number].checked_body(page, pattern, source) {
            // What looks amiss here may come from an earlier row.
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                chunks[number].check_before(page.entries.start, pattern, source).and(Err(error))
            }
            body => body,
        }?;
        lock(&self.reached)
            .entry(number)
            .and_modify(|it| *it = page.entries.start.max(*it))
            .or_insert(page.entries.start);
        Values::new(body, &chunks[number].leaf, source, || self.dictionary(number, source))
    }

    /// The values of a page, of which `wanted` are going to be taken.
    fn values(&self, number: usize, page: &Page, wanted: usize, source: Source<'_>) -> Result<Arc<Values>> {
        let (key, count) = ((number, page.number), (page.entries.end - page.entries.start) as usize);
        if wanted == count {
            return self.decode(number, page, source).map(Arc::new);
        }
        let mut pages = lock(&self.pages);
        let open = pages.get(|open| open.key == key).cloned().unwrap_or_else(|| {
            let open = Arc::new(OpenPage { key, values: Mutex::default(), taken: AtomicUsize::new(0) });
            let decoded = count as u64 * self.payload.column.chunks[number].leaf.stored_size as u64;
            pages.insert(open.clone(), decoded.max(page.bytes.end - page.bytes.start), OPEN_PAGES);
            open
        });
        if open.taken.fetch_add(wanted, Relaxed) + wanted == count {
            pages.remove(|open| open.key == key);
        }
        drop(pages);
        match &mut *lock(&open.values) {
            Some(values) => Ok(values.clone()),
            empty => Ok(empty.insert(Arc::new(self.decode(number, page, source)?)).clone()),
        }
    }

    fn copy(
        &self,
        values: &Values,
        range: Range<usize>,
        size: usize,
        source: Source<'_>,
        dst: &mut [u8],
    ) -> Result<()> {
        let (dtype, item) = (&self.payload.dtype, self.payload.item());
        if size == item {
            return values.read_numbers(range, size, source, dst);
        } else if size == 0 {
            let mut elements = dst.chunks_exact_mut(item);
            return values.for_each_string(range, |string, _, times| {
                let written = elements.by_ref().take(times).try_for_each(|dst| write_string(string, dtype, dst));
                written.ok_or_else(|| err!(Corrupt, "a string does not fit in {dtype}"))
            });
        }
        range.step_by(BATCH).zip(dst.chunks_mut(BATCH * item)).try_for_each(|(first, dst)| {
            let count = dst.len() / item;
            with_scratch(count * size, |wide| {
                values.read_numbers(first..first + count, size, source, wide)?;
                let wide = wide.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word));
                match item {
                    1 => dst.iter_mut().zip(wide).for_each(|(dst, word)| *dst = word as u8),
                    _ => dst
                        .as_chunks_mut()
                        .0
                        .iter_mut()
                        .zip(wide)
                        .for_each(|(dst, word)| *dst = (word as u16).to_le_bytes()),
                }
                Ok(())
            })
        })
    }

    fn read_chunk(&self, number: usize, mut entries: Range<u64>, mut dst: &mut [u8]) -> Result<()> {
        let (column, item) = (&self.payload.column, self.payload.item());
        let chunk = &column.chunks[number];
        self.with_source(chunk, |source| {
            while !entries.is_empty() {
                let page = chunk.page_at(entries.start, &column.pattern, source)?;
                let first = (entries.start - page.entries.start) as usize;
                let count = (page.entries.end.min(entries.end) - entries.start) as usize;
                let (values, part) = (self.values(number, &page, count, source)?, std::mem::take(&mut dst));
                let (part, rest) = part.split_at_mut(count * item);
                self.copy(&values, first..first + count, chunk.leaf.stored_size, source, part)?;
                (entries.start, dst) = (entries.start + count as u64, rest);
            }
            Ok(())
        })
    }
}

impl Reader for ColumnReader {
    fn read(&self, offset: u64, dst: &mut [u8]) -> Result<()> {
        let item = self.payload.item();
        self.unit_cache.read_units(offset, dst, item, |offset, mut dst| {
            let first = offset / item as u64;
            for (number, entries) in self.payload.column.split(first..first + (dst.len() / item) as u64) {
                let part;
                (part, dst) = dst.split_at_mut((entries.end - entries.start) as usize * item);
                self.read_chunk(number, entries, part)?;
            }
            Ok(())
        })
    }

    fn finish(&self, job: &Job) -> Result<()> {
        let Column { chunks, pattern, .. } = &*self.payload.column;
        let mut reached: Vec<_> = lock(&self.reached).drain().collect();
        reached.sort_unstable();
        for (number, entry) in reached {
            self.with_source(&chunks[number], |source| chunks[number].check_before(entry, pattern, source))?;
        }
        let files: Vec<_> = lock(&self.files).values().cloned().collect();
        files.iter().try_for_each(|file| file.finish(job))
    }
}
