//! The ranges that a call has said it will read: merged where they are near, and fetched ahead of it.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
    sync::{Arc, Mutex},
};

use super::{object::Fetch, transfer::Endpoint};
use crate::{
    buffer::Buffer,
    error::Result,
    parallel::{self, lock},
};

/// The most that one request asks for.
pub(super) const PIECE: u64 = 8 << 20;
/// Ranges that lie closer than this are fetched as one.
pub(super) const MAX_GAP: u64 = 64 << 10;
/// How far ahead of a reader requests are made, by count and by size.
pub(super) const MAX_REQUESTS: usize = 64;
const WINDOW: u64 = 20 * PIECE;
/// Several readers together get no more than this ahead.
const MAX_UNREAD: u64 = 2 * WINDOW;
/// Pieces stay after their first use, since small tensors share them.
const MAX_READ: u64 = 6 * PIECE;
const MAX_READ_PIECES: usize = 1024;
/// Ranges share a piece only if no more than this is read between them, so that it is still kept for the later one.
const FURTHEST_APART: u64 = 2 * PIECE;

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
struct Forecast {
    /// In the order of reading; not yet made into pieces.
    announced: Vec<(Arc<Endpoint>, Range<u64>)>,
    /// In the order in which they will first be needed.
    pieces: Vec<Piece>,
    /// The number of each piece, by its file and its start.
    places: BTreeMap<(usize, u64), usize>,
    /// The pieces that have been read and are kept, the latest last.
    read: VecDeque<usize>,
    unread_bytes: u64,
    /// The memory of whole pieces that have been dropped.
    spare: Vec<Buffer>,
}

fn file_of(endpoint: &Arc<Endpoint>) -> usize {
    Arc::as_ptr(endpoint).addr()
}

fn with_forecast<T>(act: impl FnOnce(&mut Forecast) -> T) -> Option<T> {
    parallel::current().map(|job| act(&mut lock(job.notes::<Mutex<Forecast>>())))
}

pub(super) fn add(endpoint: &Arc<Endpoint>, range: Range<u64>) {
    if !range.is_empty() {
        with_forecast(|forecast| forecast.announced.push((endpoint.clone(), range)));
    }
}

/// The fetch that holds `offset`, if the current call has announced it.
pub(super) fn find(endpoint: &Arc<Endpoint>, offset: u64) -> Result<Option<Arc<Fetch>>> {
    with_forecast(|forecast| forecast.find(endpoint, offset)).unwrap_or(Ok(None))
}

impl Piece {
    fn len(&self) -> u64 {
        self.range.end - self.range.start
    }
}

impl Forecast {
    fn make_pieces(&mut self) {
        // A range's turn is the number of bytes that are read before it.
        let mut total = 0;
        let with_turn = |(endpoint, range): (Arc<Endpoint>, Range<u64>)| {
            total += range.end - range.start;
            (total - (range.end - range.start), endpoint, range)
        };
        let mut ranges: Vec<_> = self.announced.drain(..).map(with_turn).collect();
        ranges.sort_by_key(|(_, endpoint, range)| (file_of(endpoint), range.start));
        // Each with the first and the last turn in it.
        let mut pieces: Vec<((u64, u64), Piece)> = Vec::new();
        for (turn, endpoint, range) in ranges {
            let mut rest = range.clone();
            if let Some((turns, last)) = pieces.last_mut().filter(|(_, last)| Arc::ptr_eq(&last.endpoint, &endpoint)) {
                let joined = (turns.0.min(turn), turns.1.max(turn));
                let is_near = range.start <= last.range.end + MAX_GAP && range.start < last.range.start + PIECE;
                if is_near && joined.1 - joined.0 <= FURTHEST_APART {
                    last.range.end = last.range.end.max(range.end).min(last.range.start + PIECE);
                    *turns = joined;
                }
                rest.start = rest.start.max(last.range.end);
            }
            for start in rest.clone().step_by(PIECE as usize) {
                let turn = turn + (start - range.start);
                let range = start..rest.end.min(start + PIECE);
                pieces.push(((turn, turn), Piece { endpoint: endpoint.clone(), range, state: State::Waiting }));
            }
        }
        pieces.sort_by_key(|&(turns, _)| turns);
        for (_, piece) in pieces {
            self.places.insert((file_of(&piece.endpoint), piece.range.start), self.pieces.len());
            self.pieces.push(piece);
        }
    }

    fn find(&mut self, endpoint: &Arc<Endpoint>, offset: u64) -> Result<Option<Arc<Fetch>>> {
        if !self.announced.is_empty() {
            self.make_pieces();
        }
        let nearest = self.places.range((file_of(endpoint), 0)..=(file_of(endpoint), offset)).next_back();
        let Some((_, &number)) = nearest.filter(|&(_, &number)| self.pieces[number].range.contains(&offset)) else {
            return Ok(None);
        };
        if matches!(self.pieces[number].state, State::Waiting | State::Started(_)) {
            self.start_from(number)?;
        }
        let piece = &mut self.pieces[number];
        let fetch = match &piece.state {
            State::Started(fetch) => {
                self.unread_bytes -= piece.len();
                fetch.clone()
            }
            State::Read(fetch) => fetch.clone(),
            State::Waiting | State::Dropped => return Ok(None),
        };
        piece.state = State::Read(fetch.clone());
        if self.read.back() != Some(&number) {
            self.read.retain(|&other| other != number);
            self.read.push_back(number);
            while self.read.len() > MAX_READ_PIECES
                || self.read.iter().map(|&at| self.pieces[at].len()).sum::<u64>() > MAX_READ
            {
                let oldest =
                    self.read.pop_front().map(|at| std::mem::replace(&mut self.pieces[at].state, State::Dropped));
                if let (Some(State::Read(fetch)), ..4) = (oldest, self.spare.len()) {
                    self.spare.extend(fetch.task.peek().filter(|buffer| buffer.len() as u64 == PIECE));
                }
            }
        }
        Ok(Some(fetch))
    }

    fn start_from(&mut self, first: usize) -> Result<()> {
        let mut ahead = 0;
        for piece in self.pieces[first..].iter_mut().take(MAX_REQUESTS) {
            if ahead > 0 && (ahead >= WINDOW || self.unread_bytes >= MAX_UNREAD) {
                break;
            }
            ahead += piece.len();
            if matches!(piece.state, State::Waiting) {
                let spare = self.spare.pop_if(|_| piece.len() == PIECE);
                piece.state = State::Started(Fetch::start_in(spare, &piece.endpoint, piece.range.clone())?);
                self.unread_bytes += piece.len();
            }
        }
        Ok(())
    }
}
