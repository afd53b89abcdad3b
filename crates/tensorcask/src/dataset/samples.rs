//! The stream of samples: read, mixed, and only then decoded.

use std::{fmt, vec};

use super::{
    Batch, Sample, Shards,
    reader::{ShardReader, Stored},
    shuffle::Mixer,
};
use crate::{
    error::{Error, ErrorKind, Result, bail, err},
    formats::tar::Arrays,
};

/// Stored samples in the order of the shards, with an error in the place of damage.
pub(super) type Stream = Box<dyn Iterator<Item = Result<Stored>> + Send>;

/// The samples of an epoch, in memory that does not grow with their number.
///
/// Damage is an error that names the shard and the member. Iteration can go on after it.
///
/// ```
/// use tensorcask::dataset::{Sample, ShardWriter, Shards};
///
/// # let folder = tempfile::tempdir()?; std::env::set_current_dir(&folder)?;
/// let mut writer = ShardWriter::new("train.tar")?;
/// (0..10).try_for_each(|n| writer.write(&Sample::new(n.to_string()).with("cls", n)))?;
/// writer.finish()?;
///
/// let mut samples = Shards::new(["missing.tar", "train.tar"])?.skip_damaged(|error| eprintln!("{error}")).samples();
/// assert_eq!(samples.next().unwrap()?.key(), "0");
/// assert_eq!(samples.next_batch(2)?.unwrap().keys(), ["1", "2"]);
/// assert_eq!(samples.skipped(), 1);
/// # Ok::<(), tensorcask::Error>(())
/// ```
pub struct Samples {
    shards: Shards,
    stream: Stream,
    mixer: Mixer<Result<Stored>>,
    arrays: Arrays,
    /// Whether this is a share, in which damage must not change the number of batches.
    is_counted: bool,
    skipped: u64,
}

impl Samples {
    pub(super) fn of_all(shards: Shards) -> Self {
        let stream = WholeShards { order: shards.order().into_iter(), shards: shards.clone(), current: None };
        let mixer = Mixer::new(shards.buffer, shards.rng(0));
        Self { is_counted: false, ..Self::of_share(shards, Box::new(stream), mixer) }
    }

    pub(super) fn of_share(shards: Shards, stream: Stream, mixer: Mixer<Result<Stored>>) -> Self {
        Self { shards, stream, mixer, arrays: Arrays::default(), is_counted: true, skipped: 0 }
    }

    /// How often damage has been skipped so far.
    pub fn skipped(&self) -> u64 {
        self.skipped
    }

    /// The next `size` samples, stacked; the last batch may have fewer. In a [`Share`](super::Share), a skipped sample
    /// makes its batch smaller, so that the number of batches stays.
    ///
    /// # Errors
    ///
    /// Fails if `size` is 0, if the samples cannot be stacked, or if a [read](crate#errors) fails.
    pub fn next_batch(&mut self, size: usize) -> Result<Option<Batch>> {
        if size == 0 {
            bail!(InvalidArgument, "a batch must have at least one sample");
        }
        let (mut samples, mut gaps) = (Vec::new(), 0);
        while samples.len() + gaps < size {
            match self.next_place() {
                Some(Ok(Some(sample))) => samples.push(sample),
                Some(Ok(None)) => gaps += usize::from(self.is_counted),
                Some(Err(error)) => return Err(error),
                None => break,
            }
        }
        match (samples.len(), gaps) {
            (0, 0) => Ok(None),
            (0, _) => Err(out_of_step("every sample of a batch")),
            _ => Batch::stack(samples).map(Some),
        }
    }

    /// The next sample, or `None` in the place of one that was skipped.
    fn next_place(&mut self) -> Option<Result<Option<Sample>>> {
        let stored = self.next_stored()?;
        Some(match stored.and_then(|stored| self.shards.decoder.sample(stored.checked()?, &mut self.arrays)) {
            Ok(sample) => Ok(Some(sample)),
            Err(error) => self.shards.tolerate(error).map(|()| {
                self.skipped += 1;
                None
            }),
        })
    }

    fn next_stored(&mut self) -> Option<Result<Stored>> {
        while self.mixer.has_room() {
            match self.stream.next() {
                // It would otherwise wait in the buffer for long.
                Some(Err(error)) if !self.shards.skips_damage() || error.kind() == ErrorKind::Lossy => {
                    return Some(Err(error));
                }
                Some(stored) => self.mixer.held.push(stored),
                None => break,
            }
        }
        self.mixer.pop()
    }
}

fn out_of_step(what: &str) -> Error {
    err!(Corrupt, "{what} is damaged, and leaving it out would put the ranks out of step; read larger batches")
}

impl Iterator for Samples {
    type Item = Result<Sample>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            match self.next_place()?.transpose() {
                None if self.is_counted => return Some(Err(out_of_step("a sample"))),
                None => {}
                sample => return sample,
            }
        }
    }
}

impl fmt::Debug for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Samples").field("shards", &self.shards).field("skipped", &self.skipped).finish_non_exhaustive()
    }
}

/// Reads each shard to its end.
struct WholeShards {
    shards: Shards,
    order: vec::IntoIter<usize>,
    /// With the number of samples that its index states.
    current: Option<(ShardReader, Option<u64>)>,
}

impl WholeShards {
    fn read(&mut self) -> Result<Option<Stored>> {
        loop {
            if let Some((reader, stated)) = &mut self.current {
                if let Some(stored) = reader.next(true)? {
                    return Ok(Some(stored));
                } else if let Some(stated) = stated.filter(|&stated| stated != reader.count) {
                    return Err(reader.miscounted(stated));
                }
            }
            self.current = None;
            let Some(shard) = self.order.next().map(|number| &self.shards.list[number]) else { return Ok(None) };
            let reader = self.shards.reader(shard, shard.open_checked(&self.shards.decoder.settings))?;
            self.current = Some((reader, shard.stated_count()));
        }
    }
}

impl Iterator for WholeShards {
    type Item = Result<Stored>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().inspect_err(|_| self.current = None).transpose()
    }
}
