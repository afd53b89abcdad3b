//! Writing a file a piece at a time.

use std::{
    collections::HashSet,
    fmt,
    fs::File,
    io::{Seek, SeekFrom},
    ops::Range,
    path::{Path, PathBuf},
    sync::Arc,
};

use indexmap::IndexMap;

use super::WriteOptions;
use crate::{
    engine::{Item, LazyTensor, write_items},
    error::{Result, bail},
    formats::{Document, Sets},
    layout::{Index, Layout},
    storage::{FileSource, Output, Region, spool_beside},
    tensor::Tensor,
    tree::{Map, PythonTypes, Value},
};

/// Takes tensors, or the rows of one, a piece at a time, and holds none but sparse ones in memory.
///
/// The pieces wait in a nameless file beside the target. Nothing appears there before [`finish`](Self::finish), and
/// a writer that is dropped leaves no trace.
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
}

struct Spooled {
    /// The tensor without its rows, or for rank 0 the tensor itself, in memory of its own.
    pattern: LazyTensor,
    shape: Vec<usize>,
    ranges: Vec<Range<u64>>,
    /// For elements of under a byte, how many each range has: it may end within one.
    counts: Vec<usize>,
}

/// The tensor without its rows, in memory of its own.
pub(super) fn pattern_of(tensor: &LazyTensor) -> Result<LazyTensor> {
    let empty = if tensor.rank() == 0 { tensor.clone() } else { tensor.slice(&[Index::from(..0)])? };
    Ok(LazyTensor::from(Tensor::zeros(empty.dtype().clone(), empty.shape())?).described_as(tensor))
}

impl Writer {
    pub(super) fn new(options: WriteOptions, path: &Path) -> Result<Self> {
        let create = || {
            options.format_for(path)?;
            spool_beside(path, options.durability)
        };
        let spool = create().map_err(|error| error.in_file(path.display()))?;
        let (root, tensors, names) = Default::default();
        let writer = Self { options, path: path.into(), spool, spooled: 0, root, tensors, names };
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
        WriteOptions { attributes: Map::new(), chunks: self.options.chunks.for_part(), ..self.options.clone() }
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
        if self.root.get(name).is_some() {
            bail!(InvalidArgument, "{name:?} has been added already; append adds rows to it");
        }
        let mut entry = Document::of(Map::from_iter([(name, value.into())]));
        self.check_entry(&entry)?;
        let (mut added, mut names) = (IndexMap::new(), HashSet::new());
        entry.root.retain_leaves("", &mut |name, value| {
            if self.names.contains(name) || !names.insert(name.to_owned()) {
                bail!(InvalidArgument, "two different paths both give the name {name:?}");
            }
            if let Value::Tensor(tensor) = value {
                let (pattern, ranges) = (pattern_of(tensor)?, vec![self.spool(tensor)?]);
                added.insert(
                    name.to_owned(),
                    Spooled {
                        pattern: pattern.clone(),
                        shape: tensor.shape().into(),
                        ranges,
                        counts: vec![tensor.len()],
                    },
                );
                *tensor = pattern;
            } else {
                copy_parts(value)?;
            }
            Ok(true)
        })?;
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

    /// Adds rows to the tensor called `name`, or starts it. The dtype and all axes but the first must stay the same.
    ///
    /// # Errors
    ///
    /// As for [`add`](Self::add), or if the rows do not fit.
    pub fn append(&mut self, name: &str, rows: impl Into<LazyTensor>) -> Result<()> {
        let rows = rows.into();
        let known = self.tensors.get(name).map(|known| &known.pattern);
        known.unwrap_or(&rows).check_appendable(&rows).map_err(|error| error.in_tensor(name))?;
        if known.is_none() {
            return self.add(name, rows);
        }
        let range = self.spool(&rows)?;
        let known = &mut self.tensors[name];
        known.shape[0] = known.shape[0].saturating_add(rows.shape()[0]);
        match known.ranges.last_mut() {
            _ if rows.dtype().is_sub_byte() => {
                known.ranges.push(range);
                known.counts.push(rows.len());
            }
            Some(last) if last.end == range.start => last.end = range.end,
            _ => known.ranges.push(range),
        }
        Ok(())
    }

    /// After a failure, the next piece overwrites what was left of this one.
    fn spool(&mut self, tensor: &LazyTensor) -> Result<Range<u64>> {
        let start = self.spooled;
        let write = || {
            (&self.spool).seek(SeekFrom::Start(start))?;
            let mut output = Output::file(&self.spool, start);
            write_items(&[Item::new(tensor.clone())], &self.options.workers.job(tensor.byte_len()), &mut output)?;
            output.flush()
        };
        write().map_err(|error| error.in_file(self.path.display()))?;
        self.spooled += tensor.byte_len();
        Ok(start..self.spooled)
    }

    /// Writes the file and puts it in place.
    ///
    /// # Errors
    ///
    /// Fails if a [write](crate#errors) fails.
    pub fn finish(self) -> Result<()> {
        let spool = Region::of_source(Arc::new(FileSource(self.spool)))?;
        let mut root = Value::Map(self.root);
        root.retain_leaves("", &mut |name, value| {
            if let (Value::Tensor(tensor), Some(Spooled { pattern, shape, ranges, counts })) =
                (value, self.tensors.get(name))
            {
                let parts: Vec<_> = ranges
                    .iter()
                    .map(|range| spool.part(range.start, range.end - range.start))
                    .collect::<Result<_>>()?;
                let (dtype, layout) = (pattern.dtype().clone(), Layout::row_major(shape)?);
                let joined = if dtype.is_sub_byte() {
                    let piece =
                        |(part, &count)| LazyTensor::dense(part, 0, dtype.clone(), Layout::row_major(&[count])?);
                    LazyTensor::concat(&parts.iter().zip(counts).map(piece).collect::<Result<Vec<_>>>()?)?
                        .reshape(shape)?
                } else {
                    LazyTensor::dense(&Region::joined(parts)?, 0, dtype, layout)?
                };
                *tensor = joined.described_as(pattern);
            }
            Ok(true)
        })?;
        let document = Document { types: self.options.types.clone(), ..Document::of(root) };
        self.options.save_document(&self.path, document).map(drop)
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
