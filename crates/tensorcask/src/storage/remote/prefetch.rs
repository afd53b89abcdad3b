//! The ranges that a job has said it will read: merged where they are near, and fetched ahead of it.

use std::{
    collections::BTreeMap,
    mem,
    ops::Range,
    sync::{Arc, Mutex, MutexGuard},
};

use super::{object::Fetch, transfer::Endpoint};
use crate::{
    buffer::Buffer,
    error::Result,
    lru::{Capacity, Lru},
    parallel::{Job, lock},
    storage::Coalescing,
};

/// The most that one request asks for.
pub(super) const PIECE: u64 = 8 << 20;
/// Ranges that lie closer than this are fetched as one.
pub(super) const MAX_GAP: u64 = 64 << 10;
/// How far ahead of a reader requests are made, by count and by size.
const MAX_REQUESTS: usize = 64;
const WINDOW: u64 = 20 * PIECE;
/// Several readers together get no more than this ahead.
const MAX_UNREAD: u64 = 2 * WINDOW;
/// Pieces stay after their first use, since small tensors share them.
const KEPT: Capacity = Capacity { entries: 1024, bytes: 5 * PIECE };
/// Ranges share a piece only if no more than this is read between them, so that it is still kept for the later one.
const MAX_DISTANCE: u64 = 2 * PIECE;
const MAX_SPARE_BUFFERS: usize = 4;

enum State {
    Waiting,
    Started(Arc<Fetch>),
    Read(Arc<Fetch>),
    Dropped,
}

struct Piece {
    endpoint: Arc<Endpoint>,
    range: Range<u64>,
    state: State,
}

#[derive(Default)]
pub(super) struct Prefetcher {
    /// In the order of reading; not yet made into pieces.
    wanted: Vec<(Arc<Endpoint>, Range<u64>)>,
    /// In the order in which they will first be needed.
    pieces: Vec<Piece>,
    /// The number of each piece that has not been dropped, by its file and its start.
    places: BTreeMap<(usize, u64), usize>,
    /// The numbers of the pieces that have been read and are kept.
    read: Lru<usize>,
    unread_bytes: u64,
    /// The memory of whole pieces that have been dropped.
    spare: Vec<Buffer>,
}

fn file_of(endpoint: &Arc<Endpoint>) -> usize {
    Arc::as_ptr(endpoint).addr()
}

impl Piece {
    fn len(&self) -> u64 {
        self.range.end - self.range.start
    }
}

impl Prefetcher {
    pub(super) fn of(job: &Job) -> MutexGuard<'_, Self> {
        lock(job.storage::<Mutex<Self>>())
    }

    pub(super) fn add(&mut self, endpoint: &Arc<Endpoint>, range: Range<u64>) {
        if !range.is_empty() {
            self.wanted.push((endpoint.clone(), range));
        }
    }

    /// Adds those of `ranges` whose start no piece holds.
    pub(super) fn add_missing(&mut self, endpoint: &Arc<Endpoint>, ranges: impl Iterator<Item = Range<u64>>) {
        self.make_pieces();
        for range in ranges {
            if self.piece_at(endpoint, range.start).is_none() {
                self.add(endpoint, range);
            }
        }
    }

    fn make_pieces(&mut self) {
        if self.wanted.is_empty() {
            return;
        }
        // A range's turn is the number of bytes that are read before it.
        let (mut ranges, mut turn) = (Vec::with_capacity(self.wanted.len()), 0);
        for (endpoint, range) in self.wanted.drain(..) {
            let len = range.end - range.start;
            ranges.push((endpoint, range, turn));
            turn += len;
        }
        ranges.sort_by_key(|(endpoint, range, _)| (file_of(endpoint), range.start));

        // Each piece has the first and the last turn in it.
        let mut pieces = Vec::new();
        for of_file in ranges.chunk_by(|(first, ..), (second, ..)| Arc::ptr_eq(first, second)) {
            let merged = Coalescing { max_gap: MAX_GAP, max_len: PIECE }.coalesce(
                of_file.iter().map(|(_, range, turn)| (range.clone(), (*turn, *turn))),
                |&(turn, _), skipped| (turn + skipped, turn + skipped),
                |a, b| Some((a.0.min(b.0), a.1.max(b.1))).filter(|(first, last)| last - first <= MAX_DISTANCE),
            );
            for (range, turns) in merged {
                pieces.push((turns, Piece { endpoint: of_file[0].0.clone(), range, state: State::Waiting }));
            }
        }
        pieces.sort_by_key(|&(turns, _)| turns);
        for (_, piece) in pieces {
            self.places.insert((file_of(&piece.endpoint), piece.range.start), self.pieces.len());
            self.pieces.push(piece);
        }
    }

    fn piece_at(&self, endpoint: &Arc<Endpoint>, offset: u64) -> Option<usize> {
        // Pieces that were asked for at different times may overlap.
        let near = self.places.range((file_of(endpoint), offset.saturating_sub(PIECE))..=(file_of(endpoint), offset));
        near.rev().map(|(_, &number)| number).find(|&number| self.pieces[number].range.contains(&offset))
    }

    /// The fetch that holds `offset`, if the job has asked for it. Requests are only started here, not waited for.
    pub(super) fn find(&mut self, endpoint: &Arc<Endpoint>, offset: u64) -> Result<Option<Arc<Fetch>>> {
        self.make_pieces();
        let Some(number) = self.piece_at(endpoint, offset) else { return Ok(None) };
        if matches!(self.pieces[number].state, State::Waiting | State::Started(_)) {
            self.start_from(number)?;
        }
        let piece = &mut self.pieces[number];
        match &piece.state {
            State::Started(fetch) => {
                let (fetch, len) = (fetch.clone(), piece.len());
                piece.state = State::Read(fetch.clone());
                self.unread_bytes -= len;
                self.read.insert(number, len, KEPT).into_iter().for_each(|oldest| self.drop_piece(oldest));
                Ok(Some(fetch))
            }
            State::Read(fetch) => {
                self.read.get(|&other| other == number);
                Ok(Some(fetch.clone()))
            }
            State::Waiting | State::Dropped => Ok(None),
        }
    }

    fn drop_piece(&mut self, number: usize) {
        let piece = &mut self.pieces[number];
        let place = (file_of(&piece.endpoint), piece.range.start);
        if self.places.get(&place) == Some(&number) {
            self.places.remove(&place);
        }
        if let State::Read(fetch) = mem::replace(&mut piece.state, State::Dropped)
            && self.spare.len() < MAX_SPARE_BUFFERS
        {
            self.spare.extend(fetch.task.peek().filter(|buffer| buffer.len() as u64 == PIECE));
        }
    }

    fn start_from(&mut self, first: usize) -> Result<()> {
        let mut ahead = 0;
        for piece in self.pieces[first..].iter_mut().take(MAX_REQUESTS) {
            if ahead > 0 && (ahead >= WINDOW || self.unread_bytes >= MAX_UNREAD) {
                break;
            }
            ahead += piece.len();
            if matches!(piece.state, State::Waiting) {
                let spare = self.spare.pop_if(|_| piece.len() > PIECE / 2);
                piece.state = State::Started(Fetch::start_in(spare, &piece.endpoint, piece.range.clone())?);
                self.unread_bytes += piece.len();
            }
        }
        Ok(())
    }
}
