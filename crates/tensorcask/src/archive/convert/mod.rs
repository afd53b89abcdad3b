//! Converting: choose, rename, slice and cast the tree of some files, and save it.
//!
//! | module | job |
//! |---|---|
//! | `apply` | runs the steps on the trees |
//! | `mapped` | passes tensors through the user's function |
//! | `changes` | what a dry run reports |
//! | `write` | checks that the target loses nothing unawares, and writes it |

mod apply;
mod changes;
mod mapped;
mod write;

use std::{collections::HashSet, fmt, sync::Arc};

pub(super) use apply::{Applied, Target};
pub use changes::Change;
pub(super) use write::is_same_file;

use super::patterns::Rename;
use crate::{
    dtype::DType,
    engine::LazyTensor,
    error::Result,
    labelled::{JoinOptions, LabelAxis, Labels},
    layout::Index,
};

type MapFn = dyn Fn(&str, &LazyTensor) -> Result<Option<LazyTensor>> + Send + Sync;
type RenameFn = dyn Fn(&str) -> Result<Option<String>> + Send + Sync;
type ReportFn = dyn Fn(Change) + Send + Sync;

/// A function of the user's.
pub(super) struct Function<F: ?Sized>(Arc<F>);

impl<F: ?Sized> Clone for Function<F> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<F: ?Sized> fmt::Debug for Function<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Function")
    }
}

/// What to do to the contents of files on their way into another. The steps run in the order
/// [`root`](Self::root), [`select`](Self::select), [`only`](Self::only), [`exclude`](Self::exclude),
/// [`dense`](Self::dense), [`slice`](Self::slice), [`map`](Self::map), [`dtype`](Self::dtype),
/// [`rename`](Self::rename), [`join`](Self::join), and then the files are merged.
///
/// ```
/// use tensorcask::{Conversion, DType, Format, Map, Tensor, Value, WriteOptions, s};
///
/// # let folder = tempfile::tempdir()?; std::env::set_current_dir(&folder)?;
/// let ones = Tensor::from_vec(vec![1f32; 8], &[4, 2])?;
/// let model = Map::from_iter([("layer.weight", ones.clone()), ("layer.moment", ones)]);
/// tensorcask::save("run.cask", &Value::from(Map::from_iter([("model", model)])))?;
/// let (inputs, options) = ([tensorcask::open("run.cask")?], WriteOptions::new());
///
/// let chosen = Conversion::new().root("model").only("layer.*").exclude("*.moment");
/// let conversion = chosen.slice(s![..3]).dtype(DType::BFloat16).rename("^layer.", "")?.strict(true);
/// assert_eq!(conversion.apply(&inputs)?.tensor("weight")?.shape(), [3, 2]);
///
/// conversion.save(&inputs, "half.safetensors", &options)?;
/// conversion.append(&inputs, "half.safetensors", &options)?;
/// assert_eq!(tensorcask::open("half.safetensors")?.tensor("weight")?.shape(), [6, 2]);
/// conversion.write(&inputs, std::io::sink(), &options.format(Format::Safetensors))?;
/// # Ok::<(), tensorcask::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Conversion {
    root: Option<String>,
    selections: Vec<(LabelAxis, Labels)>,
    only: Vec<String>,
    exclude: Vec<String>,
    dense: bool,
    slice: Vec<Index>,
    map: Option<Function<MapFn>>,
    /// For the tensors that no glob of `dtypes` matches.
    pub(super) dtype: Option<DType>,
    pub(super) dtypes: Vec<(String, DType)>,
    pub(super) lossy: bool,
    renames: Vec<Rename>,
    rename_with: Option<Function<RenameFn>>,
    join: Option<(LabelAxis, JoinOptions)>,
    removed_metadata: Vec<String>,
    pub(super) strict: bool,
    pub(super) dry_run: Option<Function<ReportFn>>,
}

impl Conversion {
    /// A conversion that changes nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes only what lies under `path`, with that part of the names removed. In a flat file it is a prefix that
    /// ends at a `/` or a `.`.
    pub fn root(mut self, path: impl Into<String>) -> Self {
        self.root = Some(path.into());
        self
    }

    /// Keeps, in every [`TensorMap`](crate::TensorMap), the blocks, samples or properties that match `selection` and
    /// all earlier ones. Nothing else of a map is read. It is an error if no key matches.
    ///
    /// ```
    /// use tensorcask::{Conversion, DType, LabelAxis, Labels, Tensor, TensorBlock, TensorMap};
    ///
    /// # let folder = tempfile::tempdir()?; std::env::set_current_dir(&folder)?;
    /// let values = Tensor::zeros(DType::Int8, &[9, 1])?;
    /// let block = TensorBlock::new(values, Labels::range("n", 9)?, vec![], Labels::single())?;
    /// tensorcask::save("map.mts", &TensorMap::new(Labels::single(), vec![block])?)?;
    ///
    /// let first_two = Conversion::new().select(LabelAxis::Samples, Labels::range("n", 2)?);
    /// let map: TensorMap = first_two.apply(&[tensorcask::open("map.mts")?])?.load()?;
    /// assert_eq!(map.blocks()[0].values().shape(), [2, 1]);
    /// # Ok::<(), tensorcask::Error>(())
    /// ```
    pub fn select(mut self, axis: LabelAxis, selection: Labels) -> Self {
        self.selections.push((axis, selection));
        self
    }

    /// Keeps what matches this glob or an earlier one: by its name, or by that of a container above it. Where
    /// that is nothing, the glob is a prefix that ends at a `.`, as for [`root`](Self::root). A glob that matches
    /// nothing even so is an error.
    pub fn only(mut self, glob: impl Into<String>) -> Self {
        self.only.push(glob.into());
        self
    }

    /// Leaves out what matches this glob, as for [`only`](Self::only). One that matches nothing gives a warning.
    pub fn exclude(mut self, glob: impl Into<String>) -> Self {
        self.exclude.push(glob.into());
        self
    }

    /// Fills in the zeros of sparse tensors, within [`Limits::expanded_bytes`](crate::Limits::expanded_bytes).
    ///
    /// ```
    /// use tensorcask::{Conversion, SparseTensor, Tensor, Value, WriteOptions};
    ///
    /// # let folder = tempfile::tempdir()?; std::env::set_current_dir(&folder)?;
    /// let sparse = SparseTensor::from_dense(&Tensor::from_vec(vec![0u8, 7, 0, 0], &[2, 2])?)?;
    /// tensorcask::save("sparse.cask", &Value::from(sparse))?;
    /// Conversion::new().dense(true).save(&[tensorcask::open("sparse.cask")?], "dense.npy", &WriteOptions::new())?;
    /// assert_eq!(tensorcask::load::<Tensor>("dense.npy")?.to_vec::<u8>()?, [0, 7, 0, 0]);
    /// # Ok::<(), tensorcask::Error>(())
    /// ```
    pub fn dense(mut self, dense: bool) -> Self {
        self.dense = dense;
        self
    }

    /// Slices every tensor. A sparse one [stays sparse](crate::SparseTensor::slice), unless it is made [`dense`](Self::dense).
    pub fn slice(mut self, indices: &[Index]) -> Self {
        self.slice = indices.to_vec();
        self
    }

    /// Passes each tensor, with its name under the root, through `function`, which drops it by returning `None`.
    ///
    /// It is called once for each, in the order of the file and before the target is touched. A result that is not a
    /// view of a file waits in a temporary file beside the target, so only one is in memory at a time. A sparse tensor
    /// must be made [`dense`](Self::dense).
    ///
    /// ```
    /// use tensorcask::{Archive, Conversion, Map, Tensor};
    ///
    /// let model = Map::from_iter([("weight", Tensor::from_vec(vec![1f32, 2.0], &[2])?)]);
    /// let doubled = Conversion::new().map(|_name, tensor| {
    ///     let values: Vec<f32> = tensor.load()?.as_slice::<f32>()?.iter().map(|value| 2.0 * value).collect();
    ///     Ok(Some(Tensor::from_vec(values, tensor.shape())?.into()))
    /// });
    /// let result = doubled.apply(&[Archive::from_value(model)])?;
    /// assert_eq!(result.tensor("weight")?.load()?.to_vec::<f32>()?, [2.0, 4.0]);
    /// # Ok::<(), tensorcask::Error>(())
    /// ```
    pub fn map(
        mut self,
        function: impl Fn(&str, &LazyTensor) -> Result<Option<LazyTensor>> + Send + Sync + 'static,
    ) -> Self {
        self.map = Some(Function(Arc::new(function)));
        self
    }

    /// Casts floating and quantized tensors, and with a complex `dtype` complex ones too. Integers, counters and scales
    /// stay as they are. A float8 or int8 weight whose scale is another tensor is dequantized, and the scale left out.
    /// `q8_0`, `q5_1`, `q5_0`, `q4_1` and `q4_0` quantize the tensors of two or more axes whose rows fill their blocks.
    ///
    /// A cast may round. If it does more, such as overflow, reading the tensor fails with
    /// [`Lossy`](crate::ErrorKind::Lossy), and a target keeps its old contents. docs/casts.md has the rules.
    pub fn dtype(mut self, dtype: DType) -> Self {
        self.dtype = Some(dtype);
        self
    }

    /// As [`dtype`](Self::dtype), which then is for the rest, but for the tensors that match `glob` and no earlier one.
    /// If the glob is not just `*`, an integer type applies to integers too.
    ///
    /// ```
    /// use tensorcask::{Archive, Conversion, DType, Map, Tensor};
    ///
    /// let weight = Tensor::from_vec(vec![1f64], &[1])?;
    /// let model = Archive::from_value(Map::from_iter([("norm.weight", &weight), ("fc.weight", &weight)]));
    /// let half = Conversion::new().dtype_for("*norm*", DType::Float32).dtype(DType::BFloat16).apply(&[model])?;
    /// assert_eq!(half.tensor("norm.weight")?.dtype(), &DType::Float32);
    /// assert_eq!(half.tensor("fc.weight")?.dtype(), &DType::BFloat16);
    /// # Ok::<(), tensorcask::Error>(())
    /// ```
    pub fn dtype_for(mut self, glob: impl Into<String>, dtype: DType) -> Self {
        self.dtypes.push((glob.into(), dtype));
        self
    }

    /// Allows a [`dtype`](Self::dtype) to lose values: to overflow, saturate, truncate or flush them to zero.
    /// It also lets objects become plain data in a PyTorch file, and one shard of a set pass for a whole model.
    ///
    /// ```
    /// use tensorcask::{Conversion, DType, ErrorKind, Tensor};
    ///
    /// # let folder = tempfile::tempdir()?; std::env::set_current_dir(&folder)?;
    /// tensorcask::save("x.npy", &Tensor::from_vec(vec![2.0, 0.75], &[2])?)?;
    /// let (inputs, to_int8) = ([tensorcask::open("x.npy")?], Conversion::new().dtype(DType::Int8));
    /// assert_eq!(to_int8.apply(&inputs)?.load::<Tensor>().unwrap_err().kind(), ErrorKind::Lossy);
    /// assert_eq!(to_int8.lossy(true).apply(&inputs)?.load::<Tensor>()?.to_vec::<i8>()?, [2, 0]);
    /// # Ok::<(), tensorcask::Error>(())
    /// ```
    pub fn lossy(mut self, lossy: bool) -> Self {
        self.lossy = lossy;
        self
    }

    /// Replaces every match of a regular expression in the names. `$1` or `\1` stands for a group, `${name}` or
    /// `\g<name>` for a named one, and `$$` for a dollar sign. The tree keeps its nesting if the new names
    /// fit that, and else becomes flat. An expression that matches nothing gives a warning.
    ///
    /// # Errors
    /// If `regex` is malformed, or lacks a group that `replacement` refers to.
    pub fn rename(mut self, regex: &str, replacement: &str) -> Result<Self> {
        self.renames.push(Rename::new(regex, replacement)?);
        Ok(self)
    }

    /// Gives each value the name that `function` returns, after any [`rename`](Self::rename). `None` drops it.
    ///
    /// ```
    /// use tensorcask::{Archive, Conversion, Map};
    ///
    /// let input = Archive::from_value(Map::from_iter([("module.rate", 1), ("step", 2)]));
    /// let stripped = Conversion::new().rename_with(|name| Ok(name.strip_prefix("module.").map(String::from)));
    /// assert_eq!(stripped.apply(&[input])?.entries()?, [("rate".into(), &1.into())]);
    /// # Ok::<(), tensorcask::Error>(())
    /// ```
    pub fn rename_with(mut self, function: impl Fn(&str) -> Result<Option<String>> + Send + Sync + 'static) -> Self {
        self.rename_with = Some(Function(Arc::new(function)));
        self
    }

    /// [Joins](crate::TensorMap::join) the maps, or the blocks, that have the same name in several inputs. Only their
    /// labels are held in memory. It is an error if there are none.
    ///
    /// ```
    /// use tensorcask::{Archive, Conversion, DType, JoinOptions, LabelAxis, Tensor, TensorBlock};
    ///
    /// let block = TensorBlock::from_array(Tensor::zeros(DType::Int8, &[9, 1])?, &["atom"], &[], &["n"])?;
    /// let inputs = [Archive::from_value(&block), Archive::from_value(&block)];
    /// let by_run = Conversion::new().join(LabelAxis::Samples, JoinOptions::new().add_dimension("run"));
    /// assert_eq!(by_run.apply(&inputs)?.tensor("values")?.shape(), [18, 1]);
    /// # Ok::<(), tensorcask::Error>(())
    /// ```
    pub fn join(mut self, axis: LabelAxis, options: JoinOptions) -> Self {
        self.join = Some((axis, options));
        self
    }

    /// Leaves out the entries of the metadata whose keys match this glob. One that matches nothing gives a warning.
    pub fn remove_metadata(mut self, glob: impl Into<String>) -> Self {
        self.removed_metadata.push(glob.into());
        self
    }

    /// Writes nothing, and tells `report` what would change. Names, shapes and what the format can hold are checked as
    /// usual, but for an append. No values are read, except by a [`map`](Self::map), so a lossy cast goes unnoticed.
    ///
    /// ```
    /// use tensorcask::{Conversion, Map, Value, WriteOptions};
    ///
    /// # let folder = tempfile::tempdir()?; std::env::set_current_dir(&folder)?;
    /// WriteOptions::new().metadata("by", "me").save("old.cask", &Value::from(Map::from_iter([("step", 1)])))?;
    /// let (sender, changes) = std::sync::mpsc::channel();
    /// let trial = Conversion::new().remove_metadata("by").dry_run(move |change| drop(sender.send(change)));
    /// trial.save(&[tensorcask::open("old.cask")?], "new.cask", &WriteOptions::new())?;
    /// assert_eq!(changes.recv().unwrap().to_string(), "drop    metadata by");
    /// assert!(!std::fs::exists("new.cask")?);
    /// # Ok::<(), tensorcask::Error>(())
    /// ```
    pub fn dry_run(mut self, report: impl Fn(Change) + Send + Sync + 'static) -> Self {
        self.dry_run = Some(Function(Arc::new(report)));
        self
    }

    /// Refuses, instead of warning, when anything would be left out or a pattern matches nothing.
    pub fn strict(mut self, strict: bool) -> Self {
        self.strict = strict;
        self
    }

    pub(crate) fn rename_patterns(&self) -> HashSet<&str> {
        self.renames.iter().map(Rename::pattern).collect()
    }

    pub(crate) fn changes_names(&self) -> bool {
        self.root.is_some() || self.renames()
    }

    /// Whether every value of an input is kept.
    fn keeps_names(&self) -> bool {
        let may_drop = self.map.is_some() || self.rename_with.is_some();
        self.root.is_none() && self.only.is_empty() && self.exclude.is_empty() && !may_drop
    }

    fn keeps_all(&self) -> bool {
        self.keeps_names() && !self.casts() && self.slice.is_empty() && self.selections.is_empty()
    }

    fn casts(&self) -> bool {
        self.dtype.is_some() || !self.dtypes.is_empty()
    }

    fn renames(&self) -> bool {
        !self.renames.is_empty() || self.rename_with.is_some()
    }
}
