//! The ranges that a call has said it will read: merged where they are near, and fetched ahead of it.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
    sync::{Arc, Mutex},
};

use super::{object::Fetch, transfer::Endpoint};
use crate::{
    error::Result,
    parallel::{self, lock},
};

/// The most that one request asks for.
pub(super) const PIECE: u64 = 8 << 20;
/// Ranges that lie closer than this are fetched as one.
pub(super) const LARGEST_GAP: u64 = 64 << 10;
/// How far ahead of a reader requests are made, by count and by size.
pub(super) const MOST_REQUESTS: usize = 32;
const WINDOW: u64 = 12 * PIECE;
/// Several readers together get no more than this ahead.
const MOST_UNREAD: u64 = 2 * WINDOW;
/// Pieces stay after their first use, since small tensors share them.
const MOST_READ: u64 = 6 * PIECE;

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
        let mut ranges: Vec<_> = self.announced.drain(..).enumerate().collect();
        ranges.sort_by_key(|(_, (endpoint, range))| (file_of(endpoint), range.start));
        let mut pieces: Vec<(usize, Piece)> = Vec::new();
        for (rank, (endpoint, mut range)) in ranges {
            if let Some((first_rank, last)) =
                pieces.last_mut().filter(|(_, last)| Arc::ptr_eq(&last.endpoint, &endpoint))
            {
                if range.start <= last.range.end + LARGEST_GAP && range.start < last.range.start + PIECE {
                    last.range.end = last.range.end.max(range.end).min(last.range.start + PIECE);
                    *first_rank = rank.min(*first_rank);
                }
                range.start = range.start.max(last.range.end);
            }
            for start in range.clone().step_by(PIECE as usize) {
                let range = start..range.end.min(start + PIECE);
                pieces.push((rank, Piece { endpoint: endpoint.clone(), range, state: State::Waiting }));
            }
        }
        pieces.sort_by_key(|&(rank, _)| rank);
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
            while self.read.len() > 2 * MOST_REQUESTS
                || self.read.iter().map(|&at| self.pieces[at].len()).sum::<u64>() > MOST_READ
            {
                self.read.pop_front().into_iter().for_each(|oldest| self.pieces[oldest].state = State::Dropped);
            }
        }
        Ok(Some(fetch))
    }

    fn start_from(&mut self, first: usize) -> Result<()> {
        let mut ahead = 0;
        for piece in self.pieces[first..].iter_mut().take(MOST_REQUESTS) {
            if ahead > 0 && (ahead >= WINDOW || self.unread_bytes >= MOST_UNREAD) {
                break;
            }
            ahead += piece.len();
            if matches!(piece.state, State::Waiting) {
                piece.state = State::Started(Fetch::start(&piece.endpoint, piece.range.clone())?);
                self.unread_bytes += piece.len();
            }
        }
        Ok(())
    }
}
