//! Samples by number.

use std::{
    collections::VecDeque,
    sync::{Mutex, OnceLock},
};

use super::{Sample, Shards, reader::ShardReader, shard::Opened, share::total};
use crate::{
    error::{Error, Result, bail, err},
    formats::tar::{Arrays, Feed, Members},
    parallel::lock,
    storage::Region,
};

/// Well below the usual limit of 256 or 1024 open files.
const MOST_OPEN: usize = 64;

/// Shards with a length, whose samples can be read in any order and from many threads. The shards must not be
/// compressed. It takes 8 bytes a sample, from reading each shard's headers: at once, or if an index states the
/// numbers of samples, when the shard is first used.
///
/// ```
/// use tensorcask::dataset::{Dataset, Sample, ShardWriter, Shards};
///
/// # let folder = tempfile::tempdir()?; std::env::set_current_dir(&folder)?;
/// let mut writer = ShardWriter::new("train.tar")?;
/// (0..10).try_for_each(|n| writer.write(&Sample::new(n.to_string()).with("cls", n)))?;
/// writer.finish()?;
///
/// let dataset = Dataset::new(Shards::new(["train.tar"])?)?;
/// assert_eq!((dataset.len(), dataset.is_empty()), (10, false));
/// assert_eq!(dataset.get(7)?.get("cls"), Some(&7.into()));
/// # Ok::<(), tensorcask::Error>(())
/// ```
#[derive(Debug)]
pub struct Dataset {
    shards: Shards,
    /// The number of each shard's first sample, and then the length.
    starts: Vec<u64>,
    /// For each shard, where each sample starts, and where the last ends.
    offsets: Vec<OnceLock<Vec<u64>>>,
    open: Open,
}

/// The shards that were opened last, by number.
#[derive(Default)]
struct Open(Mutex<VecDeque<(usize, Region)>>);

impl std::fmt::Debug for Open {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(lock(&self.0).iter().map(|(number, _)| number)).finish()
    }
}

fn compressed() -> Error {
    err!(Unsupported, "a compressed shard can only be read in order; stream it, or decompress it")
}

impl Dataset {
    /// Counts the samples. They keep the order of the shards, whether or not those are set to shuffle.
    pub fn new(shards: Shards) -> Result<Self> {
        // Counting would decompress all shards, only for each sample to be refused.
        if let Some(first) = shards.list.first().filter(|first| first.expect_file().is_ok())
            && let Ok(Opened::File { wrapper: Some(_), .. }) = first.open(&shards.decoder.settings)
        {
            return Err(compressed().in_file(&first.name));
        }
        let (job, mut counts, mut offsets) = (shards.job(), Vec::new(), Vec::new());
        for shard in shards.list.iter() {
            let mut found = Vec::new();
            let (count, end) = shards.count(shard, &job, |sample| found.push(sample.start))?;
            found.extend(end);
            found.shrink_to_fit();
            counts.push(count);
            offsets.push(if end.is_some() { found.into() } else { OnceLock::new() });
        }
        total(&counts)?;
        let ends = counts.iter().scan(0, |end, count| {
            *end += count;
            Some(*end)
        });
        Ok(Self { starts: [0].into_iter().chain(ends).collect(), shards, offsets, open: Open::default() })
    }

    /// The number of samples.
    pub fn len(&self) -> u64 {
        self.starts[self.starts.len() - 1]
    }

    /// Whether there are no samples.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Reads and decodes one sample.
    pub fn get(&self, index: u64) -> Result<Sample> {
        if index >= self.len() {
            bail!(OutOfBounds, "there is no sample {index} among {}", self.len());
        }
        let number = self.starts.partition_point(|&start| start <= index) - 1;
        let name = &self.shards.list[number].name;
        let read = || {
            let (file, at) = (self.file(number)?, (index - self.starts[number]) as usize);
            let offsets = self.offsets(number)?;
            let part = file.part(offsets[at], offsets[at + 1] - offsets[at])?;
            let mut reader = ShardReader::new(Members::of_part(Feed::of_part(part)), name.clone());
            let stored = reader.next(true)?.filter(|_| reader.is_at_end());
            let stored = stored.ok_or_else(|| err!(Corrupt, "it has changed since its samples were counted"))?;
            self.shards.decoder.sample(stored.checked()?, &mut Arrays::default())
        };
        read().map_err(|error| error.in_file(name))
    }

    fn offsets(&self, number: usize) -> Result<&[u64]> {
        if let Some(offsets) = self.offsets[number].get() {
            return Ok(offsets);
        }
        let mut found = Vec::new();
        let (_, end) =
            self.shards.scan(&self.shards.list[number], &self.shards.job(), |sample| found.push(sample.start))?;
        found.push(end);
        Ok(self.offsets[number].get_or_init(|| found))
    }

    fn file(&self, number: usize) -> Result<Region> {
        if let Some((_, file)) = lock(&self.open.0).iter().find(|(known, _)| *known == number) {
            return Ok(file.clone());
        }
        let Opened::File { file, wrapper: None } = self.shards.list[number].open(&self.shards.decoder.settings)? else {
            return Err(compressed());
        };
        let mut open = lock(&self.open.0);
        open.truncate(MOST_OPEN - 1);
        open.push_front((number, file.clone()));
        Ok(file)
    }
}
