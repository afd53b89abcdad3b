//! The bytes of a stored tensor: fetches chunks, checks them and decodes them.
//!
//! The general chunked payload reads chunk by chunk. This one takes neighbours in one read, which remote files need,
//! and lets uncompressed bytes be mapped.

mod scattered;

use std::{
    cell::RefCell,
    ops::Range,
    sync::{Arc, Mutex, OnceLock, atomic::AtomicU64},
};

use once_cell::race::OnceBox;

use super::{
    run::{Chunk, Run},
    wire::checksum,
};
use crate::{
    buffer::{Buffer, with_scratch},
    codec::{chunk, sums_agree},
    error::{Result, bail},
    lru::{Capacity, Lru},
    parallel::{Job, PerProcess},
    storage::{Access, Pass, Payload, Reader, Region, Scatter, UnitCache},
};

/// Chunks are fetched together up to this size, so that they are still in the cache when they are checked.
const BATCH: u64 = 1 << 20;
const CACHED_TABLES: Capacity = Capacity::entries(4);

type Table = Arc<[Chunk]>;

struct Runs {
    file: Region,
    runs: Arc<[Run]>,
    /// Where each run but the first starts in the tensor.
    starts: Vec<u64>,
    /// The tables that were read last, with the numbers of their runs.
    tables: PerProcess<Mutex<Lru<(usize, Table)>>>,
    /// For each chunk of each run, the version of the file in which a scattered read has found it sound, or 0.
    checked: OnceBox<Vec<OnceBox<Vec<AtomicU64>>>>,
    is_plain: bool,
    /// Where the bytes lie in the file, if they are plain and side by side.
    place: Option<Range<u64>>,
}

/// The bytes of a tensor whose runs lie within `file`, or will have been found to before they are read.
pub(super) fn region(file: &Region, runs: Arc<[Run]>) -> Region {
    let mut len = runs.first().map_or(0, |run| run.raw_len);
    let start = |run: &Run| {
        len += run.raw_len;
        len - run.raw_len
    };
    let starts = runs.iter().skip(1).map(start).collect();
    let is_plain = runs.iter().all(|run| !run.is_coded);
    let first = runs.first().map_or(0, |run| run.offset);
    let follow = |end: u64, run: &Run| end.checked_add(run.raw_len).filter(|_| is_plain && run.offset == end);
    let place = runs.iter().try_fold(first, follow).map(|end| first..end);
    let (tables, checked) = Default::default();
    Region::new(Runs { file: file.clone(), runs, starts, tables, checked, is_plain, place }, len)
}

impl Payload for Runs {
    fn chunk_len(&self) -> Option<u64> {
        self.runs.first().map(|run| run.chunk_len)
    }

    fn access(&self) -> Access {
        self.file.access().max(Access::Chunked)
    }

    fn is_plain(&self) -> bool {
        self.is_plain && self.file.is_plain()
    }

    fn memory(&self) -> Option<Buffer> {
        let (file, place) = (self.file.memory()?, self.place.as_ref()?);
        Some(file.slice(place.start as usize..place.end as usize))
    }

    fn prefetches(&self) -> bool {
        self.file.prefetches()
    }

    fn prefetch(&self, range: Range<u64>, job: &Job) {
        let first = self.starts.partition_point(|&start| start <= range.start);
        let bases = [0].iter().chain(&self.starts).copied();
        for (run, base) in self.runs.iter().zip(bases).skip(first).take_while(|&(_, base)| base < range.end) {
            let from = range.start.saturating_sub(base) / run.chunk_len * run.chunk_len;
            let to = (range.end - base).min(run.raw_len).next_multiple_of(run.chunk_len).min(run.raw_len);
            let mut places = run.places();
            match places.next() {
                Some(stored) if to - from == run.raw_len => self.file.prefetch(stored, job),
                // Which stored bytes hold a part of a coded run is known only from its table.
                _ if run.is_coded => {}
                _ => self.file.prefetch(run.offset + from..run.offset + to, job),
            }
            places.for_each(|table| self.file.prefetch(table, job));
        }
    }

    fn reader(self: Arc<Self>, pass: Pass<'_>) -> Result<Arc<dyn Reader>> {
        // Every byte is checked here, against the index that was read, so the file is free to grow.
        let file = self.file.reader(Pass { whole: false, verify: false, ..pass })?;
        let (Pass { whole, verify, job }, unit_cache) = (pass, UnitCache::default());
        Ok(Arc::new(Reading {
            payload: self,
            file,
            unit_cache,
            whole,
            verify,
            job: job.clone(),
            version: OnceLock::new(),
        }))
    }
}

struct Reading {
    payload: Arc<Runs>,
    file: Arc<dyn Reader>,
    unit_cache: UnitCache,
    whole: bool,
    verify: bool,
    job: Job,
    /// That of the file, when this pass first asked.
    version: OnceLock<Option<u64>>,
}

/// Stored bytes that were fetched for the chunks that come next.
struct Stage<'a> {
    room: &'a mut [u8],
    holds: Range<u64>,
}

impl Stage<'_> {
    /// The first of `chunks`. If it must be fetched, so are as many of the others as there is room for.
    fn fetch<'a>(&'a mut self, file: &'a dyn Reader, chunks: &[Chunk]) -> Result<&'a [u8]> {
        let Range { start, end } = chunks[0].stored;
        if let Some(bytes) = file.direct() {
            return Ok(&bytes[start as usize..end as usize]);
        }
        if start < self.holds.start || end > self.holds.end {
            let fitting = chunks.partition_point(|chunk| chunk.stored.end - start <= self.room.len() as u64);
            self.holds = start..chunks[fitting - 1].stored.end;
            file.read(start, &mut self.room[..(self.holds.end - start) as usize])?;
        }
        Ok(&self.room[(start - self.holds.start) as usize..][..(end - start) as usize])
    }
}

impl Reading {
    fn table(&self, number: usize) -> Result<Table> {
        let run = &self.payload.runs[number];
        if !run.has_table() {
            return Ok(run.read_table(&*self.file)?.into());
        }
        if let Some((_, table)) = self.payload.tables.lock().get(|(known, _)| *known == number) {
            return Ok(table.clone());
        }
        let table = Table::from(run.read_table(&*self.file)?);
        self.payload.tables.lock().insert((number, table.clone()), 0, CACHED_TABLES);
        Ok(table)
    }

    fn check(&self, chunk: &Chunk, stored: &[u8]) -> Result<()> {
        if self.verify && !sums_agree(checksum(stored), chunk.checksum) {
            let at = chunk.stored.start;
            bail!(Checksum, "the checksum of the chunk at byte {at} does not match; the data is damaged");
        }
        Ok(())
    }

    /// Reads whole uncompressed chunks straight into their destination, and checks them there.
    fn read_plain(&self, run: &Run, chunks: &[Chunk], dst: &mut [u8]) -> Result<()> {
        let (len, batch) = (run.chunk_len as usize, (BATCH / run.chunk_len) as usize);
        chunks.chunks(batch).zip(dst.chunks_mut(batch * len)).try_for_each(|(chunks, dst)| {
            self.file.read(chunks[0].stored.start, dst)?;
            chunks.iter().zip(dst.chunks(len)).try_for_each(|(chunk, bytes)| self.check(chunk, bytes))
        })
    }

    /// Fills `dst` from `offset` on, all within the run `number`, which starts at `base` in the tensor.
    fn read_run(&self, number: usize, base: u64, offset: u64, dst: &mut [u8]) -> Result<()> {
        let (run, table) = (&self.payload.runs[number], self.table(number)?);
        let chunk_at = |offset: u64| ((offset - base) / run.chunk_len) as usize;
        let bounds = |offset: u64| {
            let start = base + chunk_at(offset) as u64 * run.chunk_len;
            Ok(start..(start + run.chunk_len).min(base + run.raw_len))
        };
        let end = offset + dst.len() as u64;
        let (first, last) = (chunk_at(offset), chunk_at(end - 1));
        let span = table[last].stored.end - table[first].stored.start;
        let is_in_whole_chunks = bounds(offset)?.start == offset && bounds(end - 1)?.end == end;
        // A short read that starts or ends within a chunk is staged, which makes it one read instead of three.
        if !run.is_coded && (is_in_whole_chunks || span > BATCH) {
            let read = |start: u64, dst: &mut [u8]| self.read_plain(run, &table[chunk_at(start)..], dst);
            return self.unit_cache.read(offset, dst, bounds, read);
        }
        let room = if self.file.direct().is_some() { 0 } else { span.min(BATCH.max(run.chunk_len + 1)) };
        with_scratch(room as usize, |room| {
            let stage = RefCell::new(Stage { room, holds: 0..0 });
            self.unit_cache.read(offset, dst, bounds, |start, dst| {
                let mut stage = stage.borrow_mut();
                (chunk_at(start)..).zip(dst.chunks_mut(run.chunk_len as usize)).try_for_each(|(at, raw)| {
                    let stored = stage.fetch(&*self.file, &table[at..=last])?;
                    self.check(&table[at], stored)?;
                    if run.is_coded {
                        return chunk::decode(stored, raw);
                    }
                    raw.copy_from_slice(stored);
                    Ok(())
                })
            })
        })
    }
}

impl Reader for Reading {
    fn read(&self, mut offset: u64, mut dst: &mut [u8]) -> Result<()> {
        let Runs { runs, starts, .. } = &*self.payload;
        let mut number = starts.partition_point(|&start| start <= offset);
        while !dst.is_empty() {
            let base = number.checked_sub(1).map_or(0, |before| starts[before]);
            let part;
            (part, dst) = dst.split_at_mut((base + runs[number].raw_len - offset).min(dst.len() as u64) as usize);
            self.read_run(number, base, offset, part)?;
            offset += part.len() as u64;
            number += 1;
        }
        Ok(())
    }

    fn read_many(&self, reads: &mut [(u64, &mut [u8])]) -> Result<()> {
        if self.read_scattered(reads)? {
            return Ok(());
        }
        reads.iter_mut().try_for_each(|(offset, dst)| self.read(*offset, dst))
    }

    fn lend(&self, scatter: Scatter<'_>, copy: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<bool> {
        self.lend_checked(scatter, copy)
    }

    fn finish(&self, job: &Job) -> Result<()> {
        self.file.finish(job)
    }
}
