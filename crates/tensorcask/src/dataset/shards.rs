//! A list of shards, and how to read them.

use std::{fmt, io::Read, path::Path, sync::Arc};

use super::{
    Samples, Share,
    decode::Decoder,
    lookahead::Lookahead,
    pattern,
    reader::{ShardReader, Stored, Warn},
    shard::{Opened, Shard},
    shuffle::Rng,
};
use crate::{
    archive::OpenOptions,
    error::{Error, ErrorKind, Result, bail},
    formats::tar::Members,
    parallel::Job,
    storage::local_path,
    tree::Value,
};

type Report = dyn Fn(&Error) + Send + Sync;

/// Tar shards, plain or compressed with gzip, bzip2, xz or zstd, and how to read them. It is cheap to clone.
///
/// Fields are decoded by their extension: `npy` to a tensor; `npz`, `safetensors` and `pth` to a tree; `ten` to a
/// list; `cls` to an integer; `txt` to text; `json` to its value. A last `.gz` is inflated, and the rest stay bytes.
///
/// A shard in which the members of a sample are not adjacent is an error of kind [`Lossy`](ErrorKind::Lossy).
///
/// ```
/// use tensorcask::{OpenOptions, dataset::{Sample, ShardWriter, Shards}};
///
/// # let folder = tempfile::tempdir()?; std::env::set_current_dir(&folder)?;
/// let mut writer = ShardWriter::new("train.tar")?;
/// (0..10).try_for_each(|n| writer.write(&Sample::new(n.to_string()).with("cls", n)))?;
/// writer.finish()?;
///
/// let shards = Shards::from_paths(["train.tar"])?.options(OpenOptions::new()).warnings(|text| eprintln!("{text}"));
/// assert_eq!((shards.names().len(), shards.counts()?), (1, vec![10]));
/// assert_eq!(shards.clone().shuffle(1000).seed(7).epoch(2).samples().count(), 10);
///
/// let as_text = shards.decoder(|_, bytes| Ok(Some(String::from_utf8_lossy(bytes).into_owned().into())));
/// assert_eq!(as_text.samples().next().unwrap()?.get("cls"), Some(&"0".into()));
/// let raw = Shards::from_reader(std::fs::File::open("train.tar")?).decode(false);
/// assert_eq!(raw.samples().next().unwrap()?.get("cls").unwrap().as_bytes(), Some(&b"0"[..]));
/// # Ok::<(), tensorcask::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Shards {
    pub(super) list: Arc<[Shard]>,
    pub(super) decoder: Decoder,
    pub(super) buffer: usize,
    seed: u64,
    epoch: u64,
    report: Option<Arc<Report>>,
    warn: Option<Arc<Warn>>,
}

impl Shards {
    /// The shards that these patterns name. A pattern has braces as in bash (`train-{000..099}.tar`), `::` between
    /// parts, and `${X}` for the variable `WDS_X`. Each name is taken as by [`from_paths`](Self::from_paths).
    ///
    /// # Errors
    ///
    /// Fails if a pattern is malformed, and as for [`from_paths`](Self::from_paths).
    pub fn new(patterns: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Self> {
        let names: Vec<_> =
            patterns.into_iter().map(|pattern| pattern::expand_pattern(pattern.as_ref())).collect::<Result<_>>()?;
        Self::from_paths(names.into_iter().flatten())
    }

    /// Shards, named pipes, `-` for standard input, or wids indexes. A shard is opened only when its turn comes.
    ///
    /// # Errors
    ///
    /// Fails if there are no shards, or if an index cannot be read.
    pub fn from_paths(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Self> {
        let paths: Vec<_> = paths.into_iter().map(|path| local_path(path.as_ref()).into_owned()).collect();
        if paths.is_empty() {
            bail!(InvalidArgument, "the list of shards is empty");
        }
        let (is_alone, mut list) = (paths.len() == 1, Vec::new());
        for path in paths {
            list.extend(Shard::list(path, is_alone)?);
        }
        Ok(Self::of(list))
    }

    /// One shard that arrives as a stream, and so can be read only once.
    pub fn from_reader(reader: impl Read + Send + 'static) -> Self {
        Self::of(vec![Shard::of_reader(Box::new(reader))])
    }

    fn of(list: Vec<Shard>) -> Self {
        Self { list: list.into(), decoder: Decoder::default(), buffer: 0, seed: 0, epoch: 0, report: None, warn: None }
    }

    /// The limits, checksums and progress callback for opening shards and their members.
    pub fn options(mut self, options: OpenOptions) -> Self {
        self.decoder.settings = options.0;
        self
    }

    /// Shuffles the order of the shards, and their samples within a buffer of this many. 0 keeps the order.
    pub fn shuffle(mut self, buffer: usize) -> Self {
        self.buffer = buffer;
        self
    }

    /// With the epoch, this decides the shuffled order, on every machine and in every version. The default is 0.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = seed;
        self
    }

    /// Each epoch has a shuffled order of its own.
    pub fn epoch(mut self, epoch: u64) -> Self {
        self.epoch = epoch;
        self
    }

    /// Whether to decode fields. If not, each is the bytes that the shard has.
    pub fn decode(mut self, decode: bool) -> Self {
        self.decoder.keeps_bytes = !decode;
        self
    }

    /// Asks `decoder` first about each field, with its name and bytes after a last `.gz` is taken off.
    /// `None` leaves the field to the library. An error counts as damage, unless its kind is `Cancelled`.
    pub fn decoder(mut self, decoder: impl Fn(&str, &[u8]) -> Result<Option<Value>> + Send + Sync + 'static) -> Self {
        self.decoder.hook = Some(Arc::new(decoder));
        self
    }

    /// Goes on after damage, and tells `report` of it: a bad field costs its sample, and a bad or missing shard the
    /// rest of that shard. [`Samples::skipped`] counts them.
    pub fn skip_damaged(mut self, report: impl Fn(&Error) + Send + Sync + 'static) -> Self {
        self.report = Some(Arc::new(report));
        self
    }

    /// At the end of a shard, gives `warn` a sentence if it had links, which belong to no sample, or files but no sample.
    pub fn warnings(mut self, warn: impl Fn(&str) + Send + Sync + 'static) -> Self {
        self.warn = Some(Arc::new(warn));
        self
    }

    /// The name of each shard.
    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.list.iter().map(|shard| &*shard.name)
    }

    /// One epoch of all samples.
    pub fn samples(&self) -> Samples {
        Samples::of_all(self.clone())
    }

    /// The number of samples in each shard: from the index, or else by reading the shard's headers.
    /// With [`skip_damaged`](Self::skip_damaged), headers are always read, and the samples before the damage count.
    ///
    /// # Errors
    ///
    /// Fails if a shard is a pipe, or cannot be read.
    pub fn counts(&self) -> Result<Vec<u64>> {
        let job = self.job();
        let count = |shard| match self.trusted_count(shard) {
            Some(count) => Ok(count),
            None => self.scan(shard, || shard.open(&self.decoder.settings), &job, |_| {}).map(|(count, _)| count),
        };
        self.list.iter().map(count).collect()
    }

    /// Whether all shards are uncompressed local files, whose samples are cheap to read in any order.
    ///
    /// ```
    /// assert!(!tensorcask::dataset::Shards::from_reader(std::io::empty()).allows_random_access());
    /// ```
    pub fn allows_random_access(&self) -> bool {
        self.list.iter().all(|shard| {
            let opened = shard.expect_file().and_then(|()| shard.open(&self.decoder.settings));
            matches!(opened, Ok(Opened::File(file)) if file.wrapper.is_none() && !file.file.prefetches())
        })
    }

    /// One reader's part of an epoch that is split evenly; `counts` is what [`counts`](Self::counts) gave.
    ///
    /// # Errors
    ///
    /// Fails if the counts do not fit the shards, or if the share is out of range.
    pub fn share(&self, counts: &[u64], share: Share) -> Result<Samples> {
        share.samples(self, counts)
    }

    pub(super) fn job(&self) -> Job {
        self.decoder.settings.workers.job(0)
    }

    pub(super) fn skips_damage(&self) -> bool {
        self.report.is_some()
    }

    /// Reports the error if damage is to be skipped, and else gives it back. Samples that lie apart are no damage: parts
    /// of them may have been read already.
    pub(super) fn tolerate(&self, error: Error) -> Result<()> {
        match &self.report {
            Some(report) if !matches!(error.kind(), ErrorKind::Cancelled | ErrorKind::Lossy) => {
                report(&error);
                Ok(())
            }
            _ => Err(error),
        }
    }

    /// A generator for one purpose in this epoch.
    pub(super) fn rng(&self, purpose: u64) -> Rng {
        Rng::new(&[self.seed, self.epoch, purpose])
    }

    /// The numbers of the shards, in this epoch's order.
    pub(super) fn order(&self) -> Vec<usize> {
        let mut order: Vec<_> = (0..self.list.len()).collect();
        if self.buffer > 0 {
            self.rng(u64::MAX).shuffle(&mut order);
        }
        order
    }

    /// For handing samples out as they come.
    pub(super) fn reader(&self, shard: &Shard, opened: Result<Opened>) -> Result<ShardReader> {
        let lookahead = match &opened {
            Ok(Opened::File(file)) => Lookahead::start(file.clone(), shard.name.clone(), self.job())?,
            _ => None,
        };
        let mut reader = self.plain_reader(shard, opened)?;
        reader.lookahead = lookahead;
        Ok(reader)
    }

    fn plain_reader(&self, shard: &Shard, opened: Result<Opened>) -> Result<ShardReader> {
        let feed = opened.and_then(Opened::into_feed).map_err(|error| error.in_file(&shard.name))?;
        let mut reader = ShardReader::new(Members::new(feed), shard.name.clone());
        reader.warn.clone_from(&self.warn);
        Ok(reader)
    }

    /// Reads the headers of a shard. Returns the number of samples, and where the last whole one ends at the latest.
    pub(super) fn scan(
        &self,
        shard: &Shard,
        open: impl FnOnce() -> Result<Opened>,
        job: &Job,
        mut visit: impl FnMut(&Stored),
    ) -> Result<(u64, u64)> {
        shard.expect_file()?;
        let (mut count, mut end) = (0, 0);
        let scan = || {
            let mut reader = self.plain_reader(shard, open())?;
            while let Some(sample) = reader.next(false)? {
                visit(&sample);
                (count, end) = (reader.count, reader.sample_end());
                job.advance(0)?;
            }
            shard
                .stated_count()
                .filter(|&stated| stated != count)
                .map_or(Ok(()), |stated| Err(reader.miscounted(stated)))
        };
        scan().or_else(|error| self.tolerate(error))?;
        Ok((count, end))
    }

    /// The number of samples that an index states, unless the shard must be scanned for damage.
    pub(super) fn trusted_count(&self, shard: &Shard) -> Option<u64> {
        shard.stated_count().filter(|_| !self.skips_damage())
    }
}

impl fmt::Debug for Shards {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Shards")
            .field("len", &self.list.len())
            .field("first", &self.names().next())
            .finish_non_exhaustive()
    }
}
