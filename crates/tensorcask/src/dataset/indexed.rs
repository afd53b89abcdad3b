//! Samples by number.

use std::sync::{Arc, Mutex};

use once_cell::race::OnceBox;

use super::{
    Sample, Shards,
    reader::ShardReader,
    shard::{Opened, ShardFile},
    share::total,
};
use crate::{
    error::{Error, Result, bail, err},
    formats::tar::Arrays,
    lru::{Capacity, Lru},
    parallel::{Job, PerProcess},
};

/// Well below the usual limit of 256 or 1024 open files.
const MAX_OPEN: usize = 64;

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
/// dataset.read_headers()?;
/// assert_eq!(dataset.get(7)?.get("cls"), Some(&7.into()));
/// # Ok::<(), tensorcask::Error>(())
/// ```
#[derive(Debug)]
pub struct Dataset {
    shards: Shards,
    /// The number of each shard's first sample, and then the length.
    starts: Vec<u64>,
    offsets: Vec<OnceBox<Offsets>>,
    open: Open,
}

#[derive(Debug)]
struct Offsets {
    /// Where each sample of a shard starts, and where the last ends.
    starts: Vec<u64>,
    /// Of the file in which they were found.
    version: Option<Arc<str>>,
}

/// The shards that were opened last, by number.
#[derive(Default)]
struct Open(PerProcess<Mutex<Lru<(usize, ShardFile)>>>);

impl std::fmt::Debug for Open {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.0.lock().iter().map(|(number, _)| number)).finish()
    }
}

fn compressed() -> Error {
    err!(Unsupported, "a compressed shard can only be read in order; stream it, or decompress it")
}

impl Dataset {
    /// Counts the samples. They keep the order of the shards, whether or not those are set to shuffle.
    ///
    /// # Errors
    ///
    /// Fails if a shard is compressed, is a pipe, or cannot be read.
    pub fn new(shards: Shards) -> Result<Self> {
        // Counting would decompress all shards, only for each sample to be refused.
        if let Some(first) = shards.list.first().filter(|first| first.expect_file().is_ok())
            && let Ok(Opened::File(ShardFile { wrapper: Some(_), .. })) = first.open(&shards.decoder.settings)
        {
            return Err(compressed().in_file(&first.name));
        }
        let offsets = shards.list.iter().map(|_| OnceBox::new()).collect();
        let (mut dataset, mut counts) = (Self { shards, starts: vec![0], offsets, open: Open::default() }, Vec::new());
        let job = dataset.shards.job();
        for (number, shard) in dataset.shards.list.iter().enumerate() {
            counts.push(match dataset.shards.trusted_count(shard) {
                Some(count) => count,
                None => dataset.scan(number, &job)?.starts.len() as u64 - 1,
            });
        }
        total(&counts)?;
        dataset.starts.extend(counts.iter().scan(0, |end, count| {
            *end += count;
            Some(*end)
        }));
        Ok(dataset)
    }

    /// The number of samples.
    pub fn len(&self) -> u64 {
        self.starts[self.starts.len() - 1]
    }

    /// Whether there are no samples.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Reads the headers of the shards that an index has spared so far, so that forked workers need not each do it.
    ///
    /// # Errors
    ///
    /// Fails if a shard cannot be read.
    pub fn read_headers(&self) -> Result<()> {
        let (job, mut unread) =
            (self.shards.job(), (0..self.offsets.len()).filter(|&at| self.offsets[at].get().is_none()));
        unread.try_for_each(|number| self.scan(number, &job).map(drop))
    }

    /// Reads and decodes one sample.
    ///
    /// # Errors
    ///
    /// `OutOfBounds` if there is no such sample. It also fails if the shard has changed, or if a [read](crate#errors)
    /// fails.
    pub fn get(&self, index: u64) -> Result<Sample> {
        if index >= self.len() {
            bail!(OutOfBounds, "there is no sample {index} among {}", self.len());
        }
        let number = self.starts.partition_point(|&start| start <= index) - 1;
        let name = &self.shards.list[number].name;
        let read = || {
            let (file, at) = (self.file(number)?, (index - self.starts[number]) as usize);
            if file.wrapper.is_some() {
                return Err(compressed());
            }
            let Offsets { starts, version } = match self.offsets[number].get() {
                Some(offsets) => offsets,
                None => self.scan(number, &self.shards.job())?,
            };
            if file.version != *version && !self.shards.decoder.settings.skips_checksums {
                bail!(Io, "it has been replaced or written to since its samples were counted; open the dataset again");
            }
            let mut reader = ShardReader::of_sample(file.part(starts[at], starts[at + 1])?, name.clone());
            let stored = reader.next(true)?.filter(|_| reader.is_at_end());
            let stored = stored.ok_or_else(|| err!(Corrupt, "it has changed since its samples were counted"))?;
            self.shards.decoder.sample(stored.checked()?, &mut Arrays::default())
        };
        read().map_err(|error| error.in_file(name))
    }

    /// Reads the headers of a shard.
    fn scan(&self, number: usize, job: &Job) -> Result<&Offsets> {
        let (mut starts, mut version) = (Vec::new(), None);
        let open = || self.file(number).inspect(|file| version.clone_from(&file.version)).map(Opened::File);
        let (_, end) = self.shards.scan(&self.shards.list[number], open, job, |sample| starts.push(sample.start))?;
        starts.push(end);
        starts.shrink_to_fit();
        Ok(self.offsets[number].get_or_init(|| Box::new(Offsets { starts, version })))
    }

    fn file(&self, number: usize) -> Result<ShardFile> {
        if let Some((_, file)) = self.open.0.lock().get(|(known, _)| *known == number) {
            return Ok(file.clone());
        }
        let shard = &self.shards.list[number];
        shard.expect_file()?;
        let Opened::File(file) = shard.open(&self.shards.decoder.settings)? else {
            bail!(Io, "it has been replaced by a pipe");
        };
        let evicted = self.open.0.lock().insert((number, file.clone()), 0, Capacity::entries(MAX_OPEN));
        // They are closed without the lock.
        drop(evicted);
        Ok(file)
    }
}
