//! Writing samples to shards.

use std::{
    collections::BTreeSet,
    fmt,
    io::{BufWriter, Write},
    path::{Path, PathBuf},
};

use super::{Sample, adjacency::SeenKeys, pattern::Numbering};
use crate::{
    archive::WriteOptions,
    codec::{Compression, Wrapping},
    error::{Error, Result, bail, err},
    formats::{
        Input, Settings,
        tar::{END, Prepared, duplicate, join_name, padding, push_header, wids},
    },
    parallel::Job,
    storage::{self, Commit, NewFile, Transaction, absolute_path, canonical_path, folder_of, local_path},
};

const BUFFER: usize = 256 << 10;

/// Writes samples to numbered tar shards. The same samples give the same bytes, and a shard appears only when it is
/// whole: dropping the writer without [`finish`](Self::finish) discards the last. Shards that replace files
/// all wait for `finish`, so that an old dataset is never mixed with a new one; its other shards are then removed.
///
/// Bytes and text are stored as they are, and other values as the extension of their field says.
///
/// ```
/// use tensorcask::{WriteOptions, dataset::{Sample, ShardWriter}};
///
/// # let folder = tempfile::tempdir()?; std::env::set_current_dir(&folder)?;
/// let writer = ShardWriter::new("train-%03d.tar")?.first_shard(1).index("train.json");
/// let mut writer = writer.max_samples(2).max_shard_size(1 << 30).options(WriteOptions::new().sync(true));
/// for n in 0..3 {
///     writer.write(&Sample::new(n.to_string()).with("cls", n))?;
/// }
/// assert_eq!(writer.finish()?, [("train-001.tar".into(), 2), ("train-002.tar".into(), 1)]);
/// # Ok::<(), tensorcask::Error>(())
/// ```
#[must_use]
pub struct ShardWriter {
    names: Numbering,
    /// What makes the names absolute. The working directory may change before the last shard is written.
    folder: PathBuf,
    max_samples: Option<u64>,
    max_shard_size: Option<u64>,
    first: Option<u64>,
    index: Option<PathBuf>,
    pub(super) options: WriteOptions,
    current: Option<Open>,
    written: Vec<wids::Listed>,
    /// Holds the shards that are not in place yet.
    transaction: Option<Box<dyn Transaction>>,
    /// Whether there is an old dataset, so that the shards wait for `finish`.
    replaces: bool,
    /// How many shards have been put in place one by one, before any replaced a file.
    in_place: usize,
    last_key: String,
    /// Those of the current shard.
    seen: SeenKeys,
    /// What ended the writer, by losing samples that it had accepted.
    failure: Option<Error>,
    pub(super) count: u64,
}

struct Open {
    name: String,
    sink: Wrapping<BufWriter<Box<dyn NewFile>>>,
    samples: u64,
    /// Before compression.
    bytes: u64,
}

impl ShardWriter {
    /// `pattern` has the shard's number as `%d` or `%06d`; without one, all goes to one file. An ending of `.gz`,
    /// `.tgz` or `.zst` compresses. A numbered shard ends at 100,000 samples or 3 GB, unless a limit is set.
    ///
    /// # Errors
    ///
    /// Fails if the pattern is malformed.
    pub fn new(pattern: impl AsRef<Path>) -> Result<Self> {
        let pattern = &*local_path(pattern.as_ref());
        Ok(Self {
            names: Numbering::new(pattern)?,
            folder: if absolute_path(pattern) == pattern { PathBuf::new() } else { absolute_path("") },
            max_samples: None,
            max_shard_size: None,
            first: None,
            index: None,
            options: WriteOptions::new(),
            current: None,
            written: Vec::new(),
            transaction: None,
            replaces: false,
            in_place: 0,
            last_key: String::new(),
            seen: SeenKeys::default(),
            failure: None,
            count: 0,
        })
    }

    /// The most samples in a shard.
    pub fn max_samples(mut self, samples: u64) -> Self {
        self.max_samples = Some(samples);
        self
    }

    /// The largest size of a shard before compression, headers included. A larger sample gets a shard of its own.
    pub fn max_shard_size(mut self, bytes: u64) -> Self {
        self.max_shard_size = Some(bytes);
        self
    }

    /// The number of the first shard; by default 0. Since other writers may then own the other numbers, only those old
    /// shards are removed that the old [`index`](Self::index) lists.
    pub fn first_shard(mut self, number: u64) -> Self {
        self.first = Some(number);
        self
    }

    /// Writes a wids index at the end, which spares readers the counting. It must lie in or above the shards' folder.
    pub fn index(mut self, path: impl Into<PathBuf>) -> Self {
        self.index = Some(absolute_path(path.into()));
        self
    }

    /// The level of compression, syncing, direct writing and the progress callback.
    pub fn options(mut self, options: WriteOptions) -> Self {
        self.options = options;
        self
    }

    /// Adds a sample. If the sample is refused, the writer can go on; if a write fails, it cannot.
    ///
    /// # Errors
    ///
    /// Fails if the key or a field has no place in a shard, or if a [write](crate#errors) fails.
    pub fn write(&mut self, sample: &Sample) -> Result<()> {
        self.write_in(sample, &self.options.workers.job(0))
    }

    pub(super) fn write_in(&mut self, sample: &Sample, job: &Job) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)?;
        if sample.key == self.last_key && self.count > 0 {
            bail!(InvalidArgument, "two samples in a row have the key {:?}, so they would be read as one", sample.key);
        }
        let members = encode(sample, job)?;
        let fields = sample.fields.iter().fold(0, |fields, (field, _)| fields | self.seen.field(&field.to_lowercase()));
        if self.seen.add(&sample.key, fields).is_err() {
            bail!(
                InvalidArgument,
                "an earlier sample of this shard has the key {:?} and only other fields, so readers would take the two \
                 for parts of one; write them as one sample",
                sample.key
            );
        }
        self.append(&members).inspect_err(|error| (self.failure, self.current) = (Some(error.clone()), None))?;
        self.last_key.clone_from(&sample.key);
        self.count += 1;
        Ok(())
    }

    fn append(&mut self, members: &[u8]) -> Result<()> {
        let (max_samples, max_shard_size) = match (self.max_samples, self.max_shard_size) {
            (None, None) if self.names.is_numbered() => (100_000, 3_000_000_000),
            (samples, bytes) => (samples.unwrap_or(u64::MAX), bytes.unwrap_or(u64::MAX)),
        };
        if self.current.as_ref().is_some_and(|open| open.bytes + (members.len() + END.len()) as u64 > max_shard_size) {
            self.close()?;
        }
        let mut open = self.current.take().map_or_else(|| self.open(), Ok)?;
        open.sink.write_all(members).map_err(|error| Error::from(error).in_file(&open.name))?;
        (open.samples, open.bytes) = (open.samples + 1, open.bytes + members.len() as u64);
        if self.current.insert(open).samples >= max_samples { self.close() } else { Ok(()) }
    }

    fn name(&self, shard: usize) -> PathBuf {
        self.names.path(self.first.unwrap_or(0).saturating_add(shard as u64))
    }

    fn path(&self, shard: usize) -> PathBuf {
        self.folder.join(self.name(shard))
    }

    /// The numbers of the shards that are there, or with a given first number, of those from it on that the index lists.
    fn old_numbers(&self, job: &Job) -> Result<BTreeSet<u64>> {
        let mut numbers = BTreeSet::new();
        if let Some(index) = &self.index {
            let settings = Settings { workers: job.workers(), ..Settings::default() };
            let listed = Input::of_file(index, &settings).and_then(|index| wids::list(&index)).unwrap_or_default();
            let is_ours = |url: &str, number| {
                name_in_index(&self.folder.join(self.names.path(number)), index).is_ok_and(|name| name == url)
            };
            for shard in listed {
                let number = Path::new(&shard.url).file_name().and_then(|name| self.names.number_of(name.as_ref()));
                numbers
                    .extend(number.filter(|&number| number >= self.first.unwrap_or(0) && is_ours(&shard.url, number)));
            }
        }
        if self.first.is_some() || !self.names.is_numbered() {
            return Ok(numbers);
        }
        let is_in_one_folder = folder_of(&self.path(0)) == folder_of(&self.path(1));
        match is_in_one_folder.then(|| storage::names_beside(&self.path(0), job)).flatten() {
            Some(names) => numbers.extend(names.iter().filter_map(|name| self.names.number_of(name))),
            None => {
                let mut next = 0;
                while storage::exists(&self.path(next), job)? {
                    numbers.insert(next as u64);
                    next += 1;
                }
            }
        }
        Ok(numbers)
    }

    /// The index and the shards of the old dataset, and whatever lies where the first `count` new shards will.
    fn old_files(&self, count: usize, job: &Job) -> Result<Vec<PathBuf>> {
        let numbers = self.old_numbers(job)?;
        let mut files: Vec<_> = numbers.iter().map(|&number| self.folder.join(self.names.path(number))).collect();
        let unlisted = (0..count).filter(|&shard| !numbers.contains(&(self.first.unwrap_or(0) + shard as u64)));
        for path in unlisted.map(|shard| self.path(shard)) {
            files.extend(storage::exists(&path, job)?.then_some(path));
        }
        if let Some(index) = self.index.as_ref().filter(|_| !files.is_empty()) {
            files.splice(..0, storage::exists(index, job)?.then(|| index.clone()));
        }
        Ok(files)
    }

    /// Starts the next shard, in the transaction that it belongs to.
    fn create(&mut self, path: &Path) -> Result<Box<dyn NewFile>> {
        let job = self.options.workers.job(0);
        if let Some(transaction) = &self.transaction {
            return transaction.create(path);
        }
        let old = match self.written.is_empty() {
            true => self.old_files(1, &job)?,
            false => Vec::from_iter(storage::exists(path, &job)?.then(|| path.into())),
        };
        self.replaces = !old.is_empty();
        self.transaction.insert(storage::begin(path, self.options.durability, &|| Ok(old.clone()), &job)?).create(path)
    }

    fn open(&mut self) -> Result<Open> {
        let (name, path) =
            (self.name(self.written.len()).to_string_lossy().into_owned(), self.path(self.written.len()));
        let mut open = || {
            if !self.names.is_numbered() && (self.max_samples.is_some() || self.max_shard_size.is_some()) {
                bail!(InvalidArgument, "for shards of a limited size, the name needs a number, as in train-%06d.tar");
            } else if self.max_samples == Some(0) {
                bail!(InvalidArgument, "a shard must be allowed at least one sample");
            }
            let compression = compression_for(&name, self.options.compression)?;
            let file = self.create(&path)?;
            self.index.iter().try_for_each(|index| name_in_index(&path, index).map(drop))?;
            Wrapping::new(BufWriter::with_capacity(BUFFER, file), compression)
        };
        Ok(Open { sink: open().map_err(|error| error.in_file(&name))?, name, samples: 0, bytes: 0 })
    }

    fn close(&mut self) -> Result<()> {
        let Some(Open { name, mut sink, samples, .. }) = self.current.take() else { return Ok(()) };
        self.seen = SeenKeys::default();
        let close = || {
            sink.write_all(&END)?;
            let filesize = sink.finish()?.into_inner().map_err(|error| error.into_error())?.finish()?;
            if let Some(transaction) = self.transaction.take_if(|_| !self.replaces) {
                transaction.commit(Commit::default())?;
                self.in_place += 1;
            }
            Ok(filesize)
        };
        let filesize = close().map_err(|error: Error| error.in_file(&name))?;
        self.written.push(wids::Listed { url: name, md5sum: None, nsamples: samples, filesize });
        Ok(())
    }

    fn write_index(&self, index: &Path) -> Result<()> {
        let mut listed = self.written.clone();
        for (number, shard) in listed.iter_mut().enumerate() {
            shard.url = name_in_index(&self.path(number), index)?;
        }
        let text = wids::index_text(&listed);
        match &self.transaction {
            Some(transaction) => transaction.create(index)?.fill(|output| output.write(text.as_bytes())),
            None => storage::write_file(index, text.as_bytes(), self.options.durability, &self.options.workers.job(0)),
        }
    }

    /// Puts the last shard and the index in place, and returns the name and the number of samples of each shard.
    ///
    /// # Errors
    ///
    /// Fails if a [write](crate#errors) fails, or if an earlier one did.
    pub fn finish(mut self) -> Result<Vec<(String, u64)>> {
        self.failure.take().map_or(Ok(()), Err)?;
        if self.count == 0 && !self.names.is_numbered() {
            self.current = Some(self.open()?);
        }
        self.close()?;
        let shards = self.written.iter().map(|shard| (shard.url.clone(), shard.nsamples)).collect();
        if let Some(index) = self.index.clone() {
            self.write_index(&index).map_err(|error| error.in_file(index.display()))?;
        }
        if let Some(transaction) = self.transaction.take() {
            let job = self.options.workers.job(0);
            let old_files = || {
                let new: BTreeSet<_> = (0..self.in_place).map(|shard| self.path(shard)).collect();
                Ok(self.old_files(self.written.len(), &job)?.into_iter().filter(|file| !new.contains(file)).collect())
            };
            let commit = Commit { old_files: Some(&old_files), is_numbered: true, ..Commit::default() };
            transaction.commit(commit).map_err(|error| error.in_file(self.name(0).display()))?;
        }
        Ok(shards)
    }
}

impl fmt::Debug for ShardWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ShardWriter").field("names", &self.names).field("count", &self.count).finish_non_exhaustive()
    }
}

/// The members of a sample with their headers, sorted by field as Python's writer sorts them.
fn encode(sample: &Sample, job: &Job) -> Result<Vec<u8>> {
    let mut fields: Vec<_> = sample.fields.iter().map(|(field, value)| (field.to_lowercase(), value)).collect();
    fields.sort_by(|a, b| a.0.cmp(&b.0));
    if fields.is_empty() {
        bail!(InvalidArgument, "the sample {:?} has no fields, so it would not be read back", sample.key);
    } else if let Some(pair) = fields.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        bail!(InvalidArgument, "{}", duplicate(&sample.key, &pair[0].0));
    }
    let mut members = Vec::new();
    for (field, value) in fields {
        let name = join_name(&sample.key, &field)?;
        let bytes = Prepared::new(&field, value).and_then(|prepared| prepared.into_bytes(job));
        let bytes = bytes.map_err(|error| error.within_member(&name))?;
        push_header(&mut members, &name, bytes.len() as u64);
        members.extend_from_slice(&bytes);
        members.extend_from_slice(padding(bytes.len() as u64));
    }
    Ok(members)
}

/// The name decides the codec, so that it never misleads; the options may set its level.
fn compression_for(name: &str, asked: Option<Compression>) -> Result<Compression> {
    let extension = name.rsplit('.').next().unwrap_or_default().to_ascii_lowercase();
    let named = match &*extension {
        "gz" | "tgz" => Compression::Gzip(None),
        "zst" | "zstd" | "tzst" => Compression::Zstd(None),
        "xz" | "txz" | "bz2" | "tbz2" => {
            bail!(Unsupported, "shards are not written as .{extension}; use .tar.gz or .tar.zst")
        }
        _ => Compression::None,
    };
    match asked {
        Some(asked) if std::mem::discriminant(&asked) == std::mem::discriminant(&named) => asked.check_level(),
        Some(asked) => bail!(InvalidArgument, "the name does not fit {asked}; end it in .tar, .tar.gz or .tar.zst"),
        None => Ok(named),
    }
}

/// The shard's path from the folder of the index.
fn name_in_index(shard: &Path, index: &Path) -> Result<String> {
    let folder = |path: &Path| canonical_path(folder_of(path));
    let whole = folder(shard)?.join(shard.file_name().unwrap_or_default());
    let relative = whole.strip_prefix(folder(index)?);
    let relative =
        relative.map_err(|_| err!(InvalidArgument, "an index can only name shards in or below its folder"))?;
    let parts: Option<Vec<_>> = relative.iter().map(|part| part.to_str()).collect();
    Ok(parts.ok_or_else(|| err!(InvalidArgument, "an index can only hold names that are UTF-8"))?.join("/"))
}
