//! An epoch split evenly among ranks and their workers.
//!
//! The shards, in the epoch's order, make one long run of samples, and each worker reads one stretch of it. So all
//! read from front to back, however uneven the shards are, and only a shard at a border is opened twice.

use std::ops::Range;

use super::{
    Samples, Shards,
    reader::{ShardReader, Stored},
    shuffle::Mixer,
};
use crate::error::{Error, Result, bail, err};

/// Which part of an epoch one reader takes. Every rank gets the same number of whole batches, and no sample comes
/// twice. Fewer samples than one batch for each rank are left over; with shuffling, each epoch leaves others.
///
/// ```
/// use tensorcask::dataset::{Sample, ShardWriter, Shards, Share};
///
/// # let folder = tempfile::tempdir()?; std::env::set_current_dir(&folder)?;
/// let mut writer = ShardWriter::new("train.tar")?;
/// (0..10).try_for_each(|n| writer.write(&Sample::new(n.to_string()).with("cls", n)))?;
/// writer.finish()?;
///
/// let shards = Shards::new(["train.tar"])?;
/// let (counts, share) = (shards.counts()?, Share::new().rank(1, 2).worker(0, 1).batch_size(2));
/// assert_eq!(shards.share(&counts, share)?.count(), 4);
/// assert_eq!(shards.share(&counts, share.resume(1))?.count(), 2);
/// # Ok::<(), tensorcask::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Share {
    rank: (u64, u64),
    worker: (u64, u64),
    batch_size: u64,
    done: u64,
}

impl Default for Share {
    fn default() -> Self {
        Self::new()
    }
}

impl Share {
    /// All of the epoch.
    pub const fn new() -> Self {
        Self { rank: (0, 1), worker: (0, 1), batch_size: 1, done: 0 }
    }

    /// The part of one among so many ranks, counted from 0.
    pub const fn rank(mut self, rank: u64, ranks: u64) -> Self {
        self.rank = (rank, ranks);
        self
    }

    /// The part of one among the rank's workers. Their numbers of batches differ by at most one, the first having more.
    pub const fn worker(mut self, worker: u64, workers: u64) -> Self {
        self.worker = (worker, workers);
        self
    }

    /// Parts are multiples of this many samples. The default is 1.
    pub const fn batch_size(mut self, samples: u64) -> Self {
        self.batch_size = samples;
        self
    }

    /// Resumes after this worker has given so many batches. They are neither read nor decoded again.
    pub const fn resume(mut self, batches: u64) -> Self {
        self.done = batches;
        self
    }

    /// This reader's stretch of a run of `total` samples.
    fn stretch(self, total: u64) -> Result<Range<u64>> {
        let Self { rank: (rank, ranks), worker: (worker, workers), batch_size, .. } = self;
        if rank >= ranks || worker >= workers || batch_size == 0 {
            bail!(
                InvalidArgument,
                "there is no worker {worker} of {workers} in rank {rank} of {ranks} with batches of {batch_size}"
            );
        }
        let batches = total / ranks / batch_size;
        if batches == 0 {
            bail!(InvalidArgument, "{total} samples are too few to give each of {ranks} ranks a batch of {batch_size}");
        }
        let start =
            |worker: u64| (rank * batches + worker * (batches / workers) + worker.min(batches % workers)) * batch_size;
        Ok(start(worker)..start(worker + 1))
    }

    pub(super) fn samples(self, shards: &Shards, counts: &[u64]) -> Result<Samples> {
        if counts.len() != shards.list.len() {
            bail!(InvalidArgument, "there are {} counts for {} shards", counts.len(), shards.list.len());
        }
        let total = total(counts)?;
        let stretch = self.stretch(total)?;
        // Starting anywhere, and wrapping around, gives every sample the same chance to be left over.
        let turn = if shards.buffer > 0 { shards.rng(u64::MAX - 1).below(total) } else { 0 };
        let mut places = turn + stretch.start..turn + stretch.end;

        // The mixer's choices depend only on the seed, so it can be wound forward with numbers for samples.
        let mut numbers = Mixer::new(shards.buffer, shards.rng(stretch.start));
        for _ in 0..self.done.saturating_mul(self.batch_size).min(stretch.end - stretch.start) {
            while let Some(place) = numbers.has_room().then(|| places.next()).flatten() {
                numbers.held.push(place);
            }
            numbers.pop();
        }
        let mut run =
            Run { shards: shards.clone(), order: shards.order(), counts: counts.into(), at: 0, start: 0, reader: None };
        let mut slots: Vec<_> = (0..numbers.held.len()).collect();
        slots.sort_by_key(|&slot| numbers.held[slot]);
        let mut held: Vec<_> = slots.into_iter().map(|slot| (slot, run.read(numbers.held[slot]))).collect();
        held.sort_by_key(|&(slot, _)| slot);
        let mixer = numbers.with(held.into_iter().map(|(_, stored)| stored).collect());
        Ok(Samples::of_share(shards.clone(), Box::new(places.map(move |place| run.read(place))), mixer))
    }
}

/// The sum of counts that may come from a file. It leaves room for going around twice.
pub(super) fn total(counts: &[u64]) -> Result<u64> {
    let total = counts.iter().try_fold(0u64, |total, &count| total.checked_add(count));
    total.filter(|total| total >> 62 == 0).ok_or_else(|| err!(LimitExceeded, "the number of samples overflows"))
}

/// The samples of all shards in a row, and then again.
struct Run {
    shards: Shards,
    order: Vec<usize>,
    counts: Vec<u64>,
    /// Which of `order` is being read, and the place of its first sample.
    at: usize,
    start: u64,
    /// An error stands for the rest of the shard.
    reader: Option<Result<ShardReader>>,
}

impl Run {
    /// Places must rise.
    fn read(&mut self, place: u64) -> Result<Stored> {
        while place >= self.start + self.counts[self.order[self.at]] {
            self.start += self.counts[self.order[self.at]];
            (self.at, self.reader) = ((self.at + 1) % self.order.len(), None);
        }
        let (shards, number) = (&self.shards, self.order[self.at]);
        let (shard, count) = (&shards.list[number], self.counts[number]);
        let slot = self.reader.get_or_insert_with(|| shards.reader(shard, shard.open(&shards.decoder.settings)));
        let reader = slot.as_mut().map_err(|error| error.clone())?;
        let mut read = || loop {
            let is_wanted = reader.count == place - self.start;
            let stored = reader.next(is_wanted)?.ok_or_else(|| reader.miscounted(count))?;
            if reader.count == count && !reader.is_at_end() && !shards.skips_damage() {
                return Err(reader.miscounted(count));
            } else if is_wanted {
                return Ok(stored);
            }
        };
        read().inspect_err(|error: &Error| *slot = Err(error.clone()))
    }
}
