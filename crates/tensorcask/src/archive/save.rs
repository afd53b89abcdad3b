//! Saving: check everything, then write, then put the file in place.

use std::{io::Write, ops::ControlFlow, path::Path, sync::Arc};

use super::{
    Chunks, Savable, Writer,
    chunks::{ChunkRules, check_expansion},
    dim_names::DimNameRules,
};
use crate::{
    buffer::Loan,
    codec::Compression,
    error::{Result, bail, err},
    formats::{ByteOrder, Document, Format, MetadataDTypes, Plan, Sets, gguf::split, shards, stem_of},
    limits::Limits,
    parallel::{Job, Progress, Workers},
    storage::{self, Commit, Durability, FolderTransaction, Output, local_path},
    tree::{Key, Map, PythonTypes, Value},
};

/// Saves a tensor, a [`Value`], a [view](Savable) or a type of your own to the format that the extension of `path`
/// names. See [`WriteOptions::save`].
///
/// # Errors
///
/// `Lossy` if the format cannot hold the value, `InvalidArgument` if the path names no format, or if a
/// [write](crate#errors) fails.
///
/// # Examples
///
/// ```
/// use tensorcask::Tensor;
///
/// # let folder = tempfile::tempdir()?; std::env::set_current_dir(&folder)?;
/// let ids = Tensor::from_vec(vec![7, 8], &[2])?;
/// tensorcask::save("ids.npy", &ids)?;
/// assert_eq!(tensorcask::load::<Tensor>("ids.npy")?, ids);
/// # Ok::<(), tensorcask::Error>(())
/// ```
pub fn save<T: Savable + ?Sized>(path: impl AsRef<Path>, value: &T) -> Result<()> {
    WriteOptions::new().save(path, value)
}

/// How to write a file.
///
/// ```
/// use std::{collections::HashMap, ops::ControlFlow};
/// use tensorcask::{ByteOrder, Compression, Format, Tensor, WriteOptions};
///
/// # let folder = tempfile::tempdir()?; std::env::set_current_dir(&folder)?;
/// let mask = Tensor::from_vec(vec![false; 100_000], &[100, 1000])?;
/// let npz = WriteOptions::new().format(Format::Npz).compression(Compression::Auto).threads(2);
/// assert!(npz.to_bytes(&mask)?.len() < 1000);
/// npz.write(std::io::sink(), &mask)?;
///
/// let log = WriteOptions::new().metadata("by", "me").sync(false).progress(|_| ControlFlow::Continue(()));
/// log.save("log.cask", &mask)?;
/// log.append("log.cask", &mask)?;
/// log.clone().replace("step").limits(tensorcask::Limits::new()).append("steps.cask", &HashMap::from([("step", 8)]))?;
/// assert_eq!(tensorcask::open("log.cask")?.only_tensor()?.1.shape(), [200, 1000]);
///
/// WriteOptions::new().max_shard_size(100_000).save("set.safetensors", &[&mask, &mask])?;
/// assert!(std::fs::exists("set-00002-of-00002.safetensors")?);
/// WriteOptions::new().byte_order(ByteOrder::Big).direct(true).save("mask.hpt", &mask)?;
/// # Ok::<(), tensorcask::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct WriteOptions {
    pub(super) format: Option<Format>,
    pub(super) byte_order: ByteOrder,
    pub(crate) compression: Option<Compression>,
    pub(super) chunks: ChunkRules,
    pub(super) dim_names: DimNameRules,
    pub(super) metadata: Map,
    /// The keys of `metadata` whose text may stand for a number, a bool or a list.
    pub(super) untyped_keys: Vec<Key>,
    pub(super) metadata_dtypes: MetadataDTypes,
    pub(super) attributes: Map,
    pub(super) types: PythonTypes,
    /// Whether to go on, and report it, when the format has no place for something.
    pub(super) tolerates_losses: bool,
    pub(super) max_shard_size: Option<u64>,
    /// Whether the parts of a split set stay beside a single file of the set's name.
    pub(super) spares_split_set: bool,
    pub(super) replace: Vec<String>,
    pub(super) stack: bool,
    pub(super) limits: Limits,
    pub(crate) durability: Durability,
    pub(crate) workers: Workers,
}

impl WriteOptions {
    /// The defaults: the format of the extension, no compression, an atomic replace, a thread for each core.
    pub fn new() -> Self {
        Self::default()
    }

    /// The format, whatever the extension.
    pub fn format(mut self, format: Format) -> Self {
        self.format = Some(format);
        self
    }

    /// How to compress. By default only a path that ends in `.gz` is compressed, and an append follows the file.
    pub fn compression(mut self, compression: Compression) -> Self {
        self.compression = Some(compression);
        self
    }

    /// Writes tensors as grids of chunks, so that a box of one can be read without the rest. Call it once for each
    /// rule: a shape applies to the tensors of its rank, and the first rule with a name that fits wins over those
    /// without. Any other tensor keeps the [`chunks`](crate::LazyTensor::chunks) that it has.
    ///
    /// The write fails if a rule fits no tensor or has a length of 0, or if the format has no chunks.
    ///
    /// ```
    /// use tensorcask::{Chunks, DType, Tensor, WriteOptions};
    ///
    /// # let folder = tempfile::tempdir()?; std::env::set_current_dir(&folder)?;
    /// let images = [Tensor::zeros(DType::UInt8, &[100, 100])?, Tensor::zeros(DType::UInt8, &[8, 8])?];
    /// WriteOptions::new().chunks([32, 32]).chunks(Chunks::none().named("1")).save("images.cask", &images)?;
    ///
    /// let file = tensorcask::open("images.cask")?;
    /// assert_eq!((file.tensor("0")?.chunks(), file.tensor("1")?.chunks()), (Some(&[32, 32][..]), None));
    /// # Ok::<(), tensorcask::Error>(())
    /// ```
    pub fn chunks(mut self, chunks: impl Into<Chunks>) -> Self {
        self.chunks.push(chunks.into());
        self
    }

    /// The byte order of the elements, by default little. Only Hpt files can be written big-endian.
    pub fn byte_order(mut self, byte_order: ByteOrder) -> Self {
        self.byte_order = byte_order;
        self
    }

    /// The Python types of the values that are saved or appended. A [`Conversion`](crate::Conversion) brings its own.
    pub fn python_types(mut self, types: PythonTypes) -> Self {
        self.types = types;
        self
    }

    /// Lets an append overwrite what the file has under a name that matches this glob or an earlier one. One that
    /// matches no name stands for a prefix that ends at a dot. If it still matches nothing, an append that would
    /// lengthen a tensor or a list is refused.
    pub fn replace(mut self, glob: impl Into<String>) -> Self {
        self.replace.push(glob.into());
        self
    }

    /// Has an [`append`](Self::append) add one step to a time series. Each tensor gets a new first axis, called
    /// `time` by default, and each scalar or list of scalars becomes a tensor with that axis. What [`replace`](Self::replace)
    /// names stays as it is, and so does a coordinate: a tensor of one axis that has the name of that axis.
    ///
    /// A step must have all series of the file, each with its dtype and its shape. See [`truncate`](crate::truncate).
    pub fn stack(mut self, stack: bool) -> Self {
        self.stack = stack;
        self
    }

    /// Bounds on what a file that is appended to may claim.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.limits = limits;
        self
    }

    /// Splits the tensors among files of at most this much data each, with an index; a larger tensor gets a file of
    /// its own. `m.safetensors` becomes `m-00001-of-00002.safetensors`, … and `m.safetensors.index.json`.
    /// GGUF has no index, and its parts say how many there are. If all fits in one file, that alone is written.
    pub fn max_shard_size(mut self, bytes: u64) -> Self {
        self.max_shard_size = Some(bytes);
        self
    }

    /// Whether to wait until the data is on the disk. By default that is done when a file is replaced or appended to.
    pub fn sync(mut self, sync: bool) -> Self {
        self.durability.sync = Some(sync);
        self
    }

    /// Writes straight to the target, for mounts that cannot rename. A failure then destroys the old file.
    pub fn direct(mut self, direct: bool) -> Self {
        self.durability.direct = direct;
        self
    }

    /// The most threads to use; 0 stands for one a core. The bytes written do not depend on it.
    pub fn threads(mut self, threads: usize) -> Self {
        self.workers.threads = threads;
        self
    }

    /// Calls `callback` some 25 times a second and once at the end, on the calling thread. `Break` stops the write
    /// with an error of kind [`Cancelled`](crate::ErrorKind::Cancelled), and leaves the old file.
    pub fn progress(mut self, callback: impl Fn(Progress) -> ControlFlow<()> + Send + Sync + 'static) -> Self {
        self.workers.progress = Some(Arc::new(callback));
        self
    }

    /// Writes `value` to `path`, which holds its old contents or the new ones whatever happens.
    /// What the format cannot hold is refused before a byte is written.
    ///
    /// A format without nesting gets dotted names, such as `layers.0.weight`, from a type of your own. A [`Value`]
    /// keeps the names that it has, with slashes.
    ///
    /// # Errors
    ///
    /// `Lossy` if the format cannot hold the value, `InvalidArgument` if the path names no format, or if a
    /// [write](crate#errors) fails.
    pub fn save<T: Savable + ?Sized>(&self, path: impl AsRef<Path>, value: &T) -> Result<()> {
        self.with_document(value, |document| self.save_document(&local_path(path.as_ref()), document))
    }

    /// Writes `value` to a stream. The [`format`](Self::format) must be set.
    ///
    /// # Errors
    ///
    /// `Lossy` if the format cannot hold the value, `InvalidArgument` if none is set, or if a [write](crate#errors)
    /// fails.
    pub fn write<T: Savable + ?Sized>(&self, mut writer: impl Write, value: &T) -> Result<()> {
        self.with_document(value, |document| self.write_document(&mut Output::stream(&mut writer), document))
    }

    /// The bytes of the file. The [`format`](Self::format) must be set.
    ///
    /// # Errors
    ///
    /// `Lossy` if the format cannot hold the value, `InvalidArgument` if none is set, or if a [read](crate#errors)
    /// fails.
    pub fn to_bytes<T: Savable + ?Sized>(&self, value: &T) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.with_document(value, |document| self.write_document(&mut Output::memory(&mut bytes), document))?;
        Ok(bytes)
    }

    /// Adds to a file, or creates it. A tensor whose name the file has adds its rows to that tensor, and so does a
    /// lone tensor to a file's only one; a list of scalars grows likewise, and other names are added. A scalar
    /// that differs from the file's is refused, unless [`replace`](Self::replace) names it. Appenders wait for each other.
    ///
    /// A .cask file, a Zarr store and a row-major .npy file grow in place, and an .npz file by new names. Files that
    /// cannot are written anew.
    ///
    /// # Errors
    ///
    /// As for [`save`](Self::save). It also fails if the old file does not open, or if rows do not fit its tensors.
    pub fn append<T: Savable + ?Sized>(&self, path: impl AsRef<Path>, value: &T) -> Result<()> {
        self.with_document(value, |document| self.append_document(&local_path(path.as_ref()), document, false))
    }

    /// As [`truncate`](crate::truncate), with these options.
    ///
    /// # Errors
    ///
    /// As for [`truncate`](crate::truncate).
    pub fn truncate(&self, path: impl AsRef<Path>, steps: usize) -> Result<()> {
        let path = path.as_ref();
        self.truncate_locked(path, steps).map_err(|error| error.in_file(path.display()))
    }

    /// Starts a file that is given its tensors a piece at a time.
    ///
    /// # Errors
    ///
    /// Fails if the format is unknown, or if the target or its folder cannot be written.
    pub fn create(&self, path: impl AsRef<Path>) -> Result<Writer> {
        Writer::new(self.clone(), &local_path(path.as_ref()))
    }

    /// The document may borrow from `value`, so `write` must keep no part of it.
    fn with_document<T: Savable + ?Sized>(
        &self,
        value: &T,
        write: impl FnOnce(Document) -> Result<Vec<String>>,
    ) -> Result<()> {
        Loan::during(|loan| write(self.document_of(value.to_tree(loan)?)).map(drop))
    }

    pub(super) fn document_of(&self, (root, was_a_value): (Value, bool)) -> Document {
        Document { is_dotted: !was_a_value, types: self.types.clone(), ..Document::of(root) }
    }

    pub(super) fn format_for(&self, path: &Path) -> Result<Format> {
        self.format.or_else(|| Format::from_path(path)).ok_or_else(|| {
            err!(InvalidArgument, "no format is given, by an extension or otherwise; there are {}", Format::names())
        })
    }

    /// The format for `path`, which may be empty, and `document` as these options and that format make it.
    pub(super) fn prepare(&self, path: &Path, mut document: Document) -> Result<(Format, Document)> {
        let format = self.format_for(path)?;
        let is_gzip = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz"));
        let compression = self.compression.unwrap_or(if is_gzip { Compression::Gzip(None) } else { Compression::None });
        let is_gzipped = compression.check_level()? != Compression::None && format.info().compresses_whole;
        if is_gzip && !is_gzipped {
            bail!(InvalidArgument, "the name ends in .gz, but this {format} file would not be gzipped");
        } else if is_gzipped && !is_gzip && Format::from_path(path) == Some(format) {
            bail!(
                InvalidArgument,
                "{format} is compressed only as a whole; end the name in .gz, or write .npz or .cask"
            );
        }
        (document.compression, document.byte_order) = (compression, self.byte_order);
        if document.stem.is_empty() {
            document.stem = stem_of(&path.to_string_lossy());
        }
        self.dim_names.apply(&mut document.root, &document.stem)?;
        self.chunks.apply(format, &mut document.root, &document.stem)?;
        check_expansion(&document.root)?;
        format.info().adapt(&mut document);
        self.add_attributes_to(&mut document)?;
        self.add_metadata_to(&mut document, format)?;
        if format.info().sets == Sets::Split {
            split::forget_other_place(&mut document, path);
        }
        Ok((format, document))
    }

    /// Turns what would be left out into warnings, or else into an error.
    pub(super) fn accept(&self, losses: Vec<String>) -> Result<Vec<String>> {
        if !losses.is_empty() && !self.tolerates_losses {
            bail!(Lossy, "{}; leave that out, or write .cask", losses.join("; "));
        }
        Ok(losses.into_iter().map(|loss| format!("left out: {loss}")).collect())
    }

    pub(super) fn job(&self, root: &Value) -> Job {
        self.workers.job(root.tensor_bytes())
    }

    /// Returns what was left out.
    pub(super) fn save_document(&self, path: &Path, document: Document) -> Result<Vec<String>> {
        let path = &shards::single_path(path);
        let saved = self.prepare(path, document).and_then(|(format, document)| {
            let mut warnings = match (format.info().sets, self.max_shard_size) {
                (Sets::Split, _) => self.save_split(path, format, &document),
                (_, Some(bytes)) => self.save_shards(path, format, &document, bytes),
                (_, None) => self.save_file(path, &document, format.plan(&document)?, None),
            }?;
            warnings.extend(format.handler().advice(&document));
            Ok(warnings)
        });
        saved.map_err(|error| error.in_file(path.display()))
    }

    /// Refuses what a save would refuse before its first byte, and returns what it would leave out.
    pub(super) fn check_document(&self, path: &Path, document: Document) -> Result<Vec<String>> {
        let path = &shards::single_path(path);
        let check = || {
            let (format, document) = self.prepare(path, document)?;
            if self.max_shard_size.is_some() && format.info().sets == Sets::None {
                bail!(Unsupported, "{format} has no sharded form; write .safetensors");
            }
            self.accept(format.plan(&document)?.losses)
        };
        check().map_err(|error| error.in_file(path.display()))
    }

    /// `check` runs just before the file takes the place of what stands under its name.
    pub(super) fn save_file(
        &self,
        path: &Path,
        document: &Document,
        mut plan: Plan<'_>,
        check: Option<&dyn Fn() -> Result<()>>,
    ) -> Result<Vec<String>> {
        let losses = self.accept(std::mem::take(&mut plan.losses))?;
        let job = self.job(&document.root);
        if let Some(layout) = self.format_for(path)?.info().folder {
            self.format_for(path)?.handler().check_target(path, &self.settings())?;
            let transaction = storage::begin_folder(path, layout, self.durability, &job)?;
            return save_folder(transaction, plan, &job).map(|()| losses);
        }
        let sets = self.format_for(path)?.info().sets;
        let old_files = || match sets {
            // By its extension, the name is not that of a set.
            Sets::None if self.format.is_none() => Ok(Vec::new()),
            Sets::Split if self.spares_split_set => Ok(Vec::new()),
            Sets::Split => Ok(split::parts_of(path, &job)),
            _ => shards::files_of_set(path, false, &job),
        };
        let transaction = storage::begin(path, self.durability, &old_files, &job)?;
        transaction.create(path)?.fill(|output| (plan.write)(output, &job))?;
        job.finish()?;
        // In an object store, a look for an old set costs a request.
        let may_be_set = transaction.can_rename() || sets != Sets::None;
        transaction.commit(Commit { old_files: may_be_set.then_some(&old_files), check, ..Commit::default() })?;
        Ok(losses)
    }

    pub(super) fn write_document(&self, output: &mut Output<'_>, document: Document) -> Result<Vec<String>> {
        if self.max_shard_size.is_some() {
            bail!(InvalidArgument, "shards can only be written to a path");
        }
        let (format, document) = self.prepare(Path::new(""), document)?;
        let (plan, job) = (format.plan(&document)?, self.job(&document.root));
        let mut losses = self.accept(plan.losses)?;
        losses.extend(format.handler().advice(&document));
        (plan.write)(output, &job)?;
        output.flush()?;
        job.finish()?;
        Ok(losses)
    }
}

/// Runs the plan of a format that is a folder.
pub(super) fn save_folder(transaction: Box<dyn FolderTransaction>, plan: Plan<'_>, job: &Job) -> Result<()> {
    let write = plan.write_folder.ok_or_else(|| err!(Unsupported, "this format is not written as a folder"))?;
    write(&*transaction, job)?;
    job.finish()?;
    transaction.commit()
}
