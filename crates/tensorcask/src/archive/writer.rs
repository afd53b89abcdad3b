//! Writing a file a piece at a time.

use std::{
    collections::{HashMap, HashSet},
    fmt,
    fs::File,
    io::{Seek, SeekFrom},
    ops::Range,
    path::{Path, PathBuf},
    sync::Arc,
};

use indexmap::IndexMap;

use super::{OpenOptions, WriteOptions, attributes::Names};
use crate::{
    dtype::DType,
    engine::{Item, LazyTensor, write_items},
    error::{Result, bail, err},
    formats::{Document, Sets},
    layout::{Index, Layout},
    storage::{FileSource, Output, Region, is_special, local_path, spool_beside},
    tensor::Tensor,
    tree::{Map, PythonTypes, Value},
};

/// Takes tensors, or the rows of one, a piece at a time, and holds none but sparse ones in memory.
///
/// The pieces wait in a nameless file beside the target. Nothing appears there before [`commit`](Self::commit) or
/// [`finish`](Self::finish), and a writer that is dropped leaves no trace of what it has not committed.
///
/// ```
/// use tensorcask::{Tensor, WriteOptions};
///
/// # let folder = tempfile::tempdir()?; std::env::set_current_dir(&folder)?;
/// let mut writer = WriteOptions::new().create("features.npz")?;
/// writer.add("mean", Tensor::from_vec(vec![0.5; 4], &[4])?)?;
/// for batch in 0..3 {
///     writer.append("features", Tensor::from_vec(vec![batch; 8], &[2, 4])?)?;
/// }
/// # let mut with_attributes = WriteOptions::new().create("features.cask")?;
/// # with_attributes.add("x", 1)?;
/// # with_attributes.add_attribute("x", "units", "m");
/// writer.add_python_types(&tensorcask::PythonTypes::new());
/// writer.finish()?;
/// assert_eq!(tensorcask::open("features.npz")?.tensor("features")?.shape(), [6, 4]);
///
/// let mut log = WriteOptions::new().appender("log.cask")?;
/// log.append_all(tensorcask::Map::from_iter([("loss", Tensor::from_vec(vec![0.5, 0.25], &[2])?)]))?;
/// log.commit()?;
/// assert_eq!(tensorcask::open("log.cask")?.tensor("loss")?.shape(), [2]);
/// # Ok::<(), tensorcask::Error>(())
/// ```
#[must_use = "nothing is written until `finish` is called"]
pub struct Writer {
    options: WriteOptions,
    path: PathBuf,
    spool: File,
    spooled: u64,
    /// Tensors stand in it as placeholders with their names.
    root: Map,
    tensors: IndexMap<String, Spooled>,
    /// Those of all leaves in `root`.
    names: HashSet<String>,
    /// Set if the spool holds only what is to be appended to the file: how many entries of `root` that has already.
    entries_in_file: Option<usize>,
    /// The tensors that the file had when an appender began, without their rows.
    earlier: HashMap<String, LazyTensor>,
    has_committed: bool,
    /// Whether anything has been added since.
    has_changed: bool,
}

struct Spooled {
    /// The tensor without its rows, or for rank 0 the tensor itself, in memory of its own. Strings have the most room
    /// that any piece has.
    pattern: LazyTensor,
    pieces: Vec<Piece>,
}

/// Rows that lie side by side in the spool. Elements of under a byte may end within one.
struct Piece {
    range: Range<u64>,
    dtype: DType,
    shape: Vec<usize>,
}

impl Spooled {
    fn push(&mut self, piece: Piece) {
        match self.pieces.last_mut() {
            Some(last)
                if last.range.end == piece.range.start && last.dtype == piece.dtype && !last.dtype.is_sub_byte() =>
            {
                last.range.end = piece.range.end;
                last.shape[0] = last.shape[0].saturating_add(piece.shape[0]);
            }
            _ => self.pieces.push(piece),
        }
    }

    /// All of its pieces, of which there is at least one.
    fn tensor(&self, spool: &Region) -> Result<LazyTensor> {
        let tensor = |Piece { range, dtype, shape }: &Piece| {
            let bytes = spool.part(range.start, range.end - range.start)?;
            LazyTensor::dense(&bytes, 0, dtype.clone(), Layout::row_major(shape)?)?.widened_for(self.pattern.dtype())
        };
        let joined = match &self.pieces[..] {
            [only] => tensor(only)?,
            pieces => LazyTensor::concat(&pieces.iter().map(tensor).collect::<Result<Vec<_>>>()?)?,
        };
        Ok(joined.described_as(&self.pattern))
    }
}

/// `rows` as they are stored after those of `pattern`, or an error if they cannot follow.
fn fitted(rows: &LazyTensor, pattern: &LazyTensor) -> Result<LazyTensor> {
    if rows.rank() == 0 || pattern.rank() == 0 {
        return pattern.check_appendable(rows).map(|()| rows.clone());
    }
    let rows = rows.widened_for(pattern.dtype())?;
    if pattern.widened_for(rows.dtype())?.check_appendable(&rows).is_err() {
        let describe = |tensor: &LazyTensor| format!("{} of shape {:?}", tensor.dtype(), &tensor.shape()[1..]);
        let (old, new) = (describe(pattern), describe(&rows));
        bail!(TypeMismatch, "each row so far is {old}, but each new one is {new}; the dtype and the shape must match");
    }
    Ok(rows)
}

/// The tensor without its rows, in memory of its own.
pub(super) fn pattern_of(tensor: &LazyTensor) -> Result<LazyTensor> {
    let empty = if tensor.rank() == 0 { tensor.clone() } else { tensor.slice(&[Index::from(..0)])? };
    Ok(LazyTensor::from(Tensor::zeros(empty.dtype().clone(), empty.shape())?).described_as(tensor))
}

impl WriteOptions {
    /// As [`create`](Self::create), for a writer that [appends](Self::append) to the file at `path`, if there is one.
    ///
    /// # Errors
    ///
    /// As for [`create`](Self::create), and if the file cannot be read.
    pub fn appender(&self, path: impl AsRef<Path>) -> Result<Writer> {
        let path = &*local_path(path.as_ref());
        if self.max_shard_size.is_some() {
            return Err(err!(Unsupported, "a sharded set cannot be appended to").in_file(path.display()));
        }
        let mut writer = Writer { entries_in_file: Some(0), ..self.create(path)? };
        if path.exists() && !is_special(path) {
            let archive = OpenOptions::new().limits(self.limits).open(path)?;
            for (name, tensor) in archive.tensors()?.into_iter().filter(|(_, tensor)| tensor.rank() > 0) {
                writer
                    .earlier
                    .insert(if archive.root().is_container() { name } else { String::new() }, pattern_of(&tensor)?);
            }
        }
        Ok(writer)
    }
}

impl Writer {
    pub(super) fn new(options: WriteOptions, path: &Path) -> Result<Self> {
        let create = || {
            options.format_for(path)?;
            if options.stack {
                bail!(InvalidArgument, "a writer takes rows and does not stack; append each step to the path instead");
            }
            spool_beside(path, options.durability)
        };
        let spool = create().map_err(|error| error.in_file(path.display()))?;
        let (root, tensors, names, earlier) = Default::default();
        let writer = Self {
            options,
            path: path.into(),
            spool,
            spooled: 0,
            root,
            tensors,
            names,
            entries_in_file: None,
            earlier,
            has_committed: false,
            has_changed: false,
        };
        writer.check_target()?;
        Ok(writer)
    }

    /// What `finish` would refuse whatever is added is refused now, not after hours of writing.
    fn check_target(&self) -> Result<()> {
        let check = || {
            let (format, _) = self.trial_options().prepare(&self.path, Document::default())?;
            if self.options.max_shard_size.is_some() && format.info().sets == Sets::None {
                bail!(Unsupported, "{format} has no sharded form; write .safetensors");
            }
            // Opening a pipe would wait for its reader.
            if self.path.is_file() || (self.path.is_dir() && !format.is_folder()) {
                File::options().write(true).open(&self.path)?;
            }
            Ok(())
        };
        check().map_err(|error| error.in_file(self.path.display()))
    }

    /// The options for a trial with a part of the file, which lacks names that attributes and chunks are given for.
    fn trial_options(&self) -> WriteOptions {
        let (chunks, dim_names) = (self.options.chunks.for_part(), self.options.dim_names.for_part());
        WriteOptions { attributes: Map::new(), chunks, dim_names, ..self.options.clone() }
    }

    /// Likewise for an entry that the format cannot hold: by itself or, where one can be the most, beside another.
    fn check_entry(&self, entry: &Document) -> Result<()> {
        let mut checked = entry.clone();
        let format = self.options.format_for(&self.path)?;
        if self.root.len() == 1 && format.info().holds_some_only_alone {
            checked.root = self
                .root
                .clone()
                .into_entries()
                .chain(checked.root.into_map("").into_entries())
                .collect::<Map>()
                .into();
        }
        let check = || {
            let (format, checked) = self.trial_options().prepare(&self.path, checked)?;
            self.options.accept(format.plan(&checked)?.losses).map(drop)
        };
        check().map_err(|error| error.in_file(self.path.display()))
    }

    /// Adds a tensor, a scalar, or a tree of them under a new name.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` if the name is taken, `Lossy` if the format cannot hold the value, or if a
    /// [write](crate#errors) fails.
    pub fn add(&mut self, name: &str, value: impl Into<Value>) -> Result<()> {
        if self.earlier.contains_key(name) {
            bail!(InvalidArgument, "the file has {name:?} already; append adds rows to it");
        }
        self.add_entries(Map::from_iter([(name, value.into())]))
    }

    fn add_entries(&mut self, entries: Map) -> Result<()> {
        if let Some(name) = entries.iter().map(|(key, _)| key.to_string()).find(|name| self.root.get(name).is_some()) {
            bail!(InvalidArgument, "{name:?} has been added already; append adds rows to it");
        }
        let mut entry = Document::of(entries);
        self.check_entry(&entry)?;
        let (mut added, mut names) = (IndexMap::new(), HashSet::new());
        entry.root.retain_leaves("", &mut |name, value| {
            if self.names.contains(name) || !names.insert(name.to_owned()) {
                bail!(InvalidArgument, "two different paths both give the name {name:?}");
            }
            if let Value::Tensor(tensor) = value {
                let (pattern, pieces) = (pattern_of(tensor)?, vec![self.spool(tensor)?]);
                added.insert(name.to_owned(), Spooled { pattern: pattern.clone(), pieces });
                *tensor = pattern;
            } else {
                copy_parts(value)?;
            }
            Ok(true)
        })?;
        self.has_changed = true;
        self.names.extend(names);
        self.tensors.extend(added);
        self.root.extend(entry.root.into_map("").into_entries());
        Ok(())
    }

    /// Sets an attribute of a tensor or a group that has been added, unless the options have set it.
    pub fn add_attribute(&mut self, name: &str, key: &str, value: impl Into<Value>) {
        self.options = std::mem::take(&mut self.options).default_attribute(name, key, value);
    }

    /// Adds the Python types of values that have been added.
    pub fn add_python_types(&mut self, types: &PythonTypes) {
        self.options.types.extend_below("", types);
    }

    /// Adds rows to the tensor called `name`, or starts it. The dtype and all axes but the first must stay the same,
    /// though strings may be of any width.
    ///
    /// # Errors
    ///
    /// As for [`add`](Self::add), or if the rows do not fit.
    pub fn append(&mut self, name: &str, rows: impl Into<LazyTensor>) -> Result<()> {
        self.append_all(Map::from_iter([(name, rows.into())]))
    }

    /// Adds rows to each tensor in a tree of them, or starts them all. After an error none has grown.
    ///
    /// # Errors
    ///
    /// As for [`append`](Self::append), if a leaf is no tensor, or if some are started and others not.
    pub fn append_all(&mut self, rows: Map) -> Result<()> {
        let tree = Value::Map(rows);
        let (mut known, mut new) = (Vec::new(), Vec::new());
        for (name, value) in tree.leaves("") {
            let fit = || {
                let rows = value.tensor().ok_or_else(|| err!(TypeMismatch, "rows must be an array"))??;
                let earlier = || self.earlier.get(&name).or_else(|| self.earlier.get(""));
                fitted(rows, self.tensors.get(&name).map(|known| &known.pattern).or_else(earlier).unwrap_or(rows))
            };
            let rows = fit().map_err(|error| error.in_tensor(&name))?;
            if self.tensors.contains_key(&name) { &mut known } else { &mut new }.push((name, rows));
        }
        let (in_file, unseen): (Vec<_>, Vec<_>) = new.iter().partition(|(name, _)| self.earlier.contains_key(name));
        let mixed = known.first().zip(new.first()).or(in_file.first().copied().zip(unseen.first().copied()));
        if let Some(((old, _), (new, _))) = mixed {
            bail!(InvalidArgument, "{old:?} has rows already, but {new:?} has none");
        }
        if known.is_empty() {
            return self.add_entries(tree.into_map(""));
        }
        let mut pieces = Vec::new();
        for (name, rows) in &known {
            let pattern = &self.tensors[name].pattern;
            let is_wider = pattern.dtype() != rows.dtype();
            let wider = is_wider.then(|| pattern_of(&pattern.widened_for(rows.dtype())?)).transpose()?;
            pieces.push((name, wider, self.spool(rows)?));
        }
        for (name, wider, piece) in pieces {
            let known = &mut self.tensors[name];
            if let Some(pattern) = wider {
                known.pattern = pattern;
            }
            known.push(piece);
        }
        self.has_changed = true;
        Ok(())
    }

    /// After a failure, the next piece overwrites what was left of this one.
    fn spool(&mut self, tensor: &LazyTensor) -> Result<Piece> {
        let start = self.spooled;
        let write = || {
            (&self.spool).seek(SeekFrom::Start(start))?;
            let mut output = Output::file(&self.spool, start);
            write_items(&[Item::new(tensor.clone())], &self.options.workers.job(tensor.byte_len()), &mut output)?;
            output.flush()
        };
        write().map_err(|error| error.in_file(self.path.display()))?;
        self.spooled += tensor.byte_len();
        Ok(Piece { range: start..self.spooled, dtype: tensor.dtype().clone(), shape: tensor.shape().into() })
    }

    /// All that the spool holds. New rows of the entries that the file has go by their full names.
    fn document(&self) -> Result<Document> {
        let spool = Region::of_source(Arc::new(FileSource(self.spool.try_clone()?)))?;
        let entries = self.root.iter().skip(self.entries_in_file.unwrap_or(0));
        let mut root = Value::Map(entries.map(|(key, value)| (key.clone(), value.clone())).collect());
        let mut placed = HashSet::new();
        root.retain_leaves("", &mut |name, value| {
            if let (Value::Tensor(tensor), Some((number, _, spooled))) = (value, self.tensors.get_full(name)) {
                *tensor = spooled.tensor(&spool)?;
                placed.insert(number);
            }
            Ok(true)
        })?;
        let mut root = root.into_map("");
        for (number, (name, spooled)) in self.tensors.iter().enumerate() {
            if !placed.contains(&number) && !spooled.pieces.is_empty() {
                root.insert(name.as_str(), spooled.tensor(&spool)?);
            }
        }
        Ok(Document { types: self.options.types.clone(), ..Document::of(root) })
    }

    fn write(&self, options: &WriteOptions) -> Result<()> {
        let document = self.document()?;
        if self.entries_in_file.is_none() {
            return options.save_document(&self.path, document).map(drop);
        }
        if self.has_committed && !self.path.exists() {
            let error = err!(NotFound, "the file has been removed, and with it what was committed");
            return Err(error.in_file(self.path.display()));
        }
        let (chunks, dim_names) = (options.chunks.for_part(), options.dim_names.for_part());
        let options = WriteOptions { chunks, dim_names, ..options.clone() };
        options.append_document(&self.path, document, false).map(drop)
    }

    /// Puts all that has been added into the file, where it survives a kill, and unless syncing is off a loss of power.
    ///
    /// The first commit replaces an old file, unless the writer is an [`appender`](WriteOptions::appender). Later ones
    /// add to .cask, .npy and Zarr in place, and write other formats anew.
    ///
    /// # Errors
    ///
    /// Fails if a [write](crate#errors) fails. The file is then as it was, and the commit can be tried again.
    pub fn commit(&mut self) -> Result<()> {
        if is_special(&self.path) {
            return Err(err!(Unsupported, "a pipe or a device can be written only once").in_file(self.path.display()));
        }
        if !self.has_changed {
            return Ok(());
        }
        // Attributes may be for names that are yet to come.
        let root = Value::Map(self.root.clone());
        let names = Names::of(&root);
        let attributes = self.options.attributes.iter().filter(|(name, _)| names.contains(&name.to_string()));
        let attributes = attributes.map(|(name, entries)| (name.clone(), entries.clone())).collect();
        let mut options = WriteOptions { attributes, ..self.trial_options() };
        options.durability.sync.get_or_insert(true);
        self.write(&options)?;
        (self.has_committed, self.has_changed) = (true, false);
        let grows = options.format_for(&self.path)?.handler().grows_in_place() && self.path.exists();
        if self.entries_in_file.is_some() || (grows && options.max_shard_size.is_none()) {
            self.entries_in_file = Some(self.root.len());
            self.tensors.values_mut().for_each(|spooled| spooled.pieces.clear());
            // The next pieces overwrite these.
            self.spooled = 0;
        }
        Ok(())
    }

    /// Writes the file and puts it in place.
    ///
    /// # Errors
    ///
    /// Fails if a [write](crate#errors) fails.
    pub fn finish(self) -> Result<()> {
        let is_in_file = self.has_committed || !self.earlier.is_empty();
        if is_in_file && !self.has_changed && self.options.attributes.is_empty() {
            return Ok(());
        }
        self.write(&self.options)
    }
}

/// Gives the parts of a sparse tensor or of Labels memory of their own, since the caller may change theirs next.
fn copy_parts(value: &mut Value) -> Result<()> {
    match value {
        Value::Tensor(part) if !part.is_from_a_file() => *part = part.load()?.into(),
        _ => value.children_mut().try_for_each(copy_parts)?,
    }
    Ok(())
}

impl fmt::Debug for Writer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Writer").field("path", &self.path).field("bytes", &self.spooled).finish_non_exhaustive()
    }
}
