//! Whole files: opening, saving, appending and converting.

mod addition;
mod append;
mod attributes;
mod buffers;
mod cast;
mod cf;
mod chunks;
mod convert;
mod dense;
mod dim_names;
mod distributed;
mod index;
mod merge;
mod metadata;
mod model;
mod names;
mod open;
mod patterns;
mod rename;
mod save;
mod series;
mod shard;
mod snapshot;
mod sparse_rows;
mod views;
mod writer;

use std::{borrow::Cow, collections::HashSet, path::PathBuf, sync::Arc};

use once_cell::race::OnceBox;
use serde::de::DeserializeOwned;

pub use append::{append, truncate};
pub use chunks::Chunks;
pub use convert::{Change, Conversion};
pub use dim_names::DimNames;
pub use distributed::{FolderSave, SetSave, ShardTicket, TensorTicket};
pub use open::{OpenOptions, load, open};
pub(crate) use patterns::{Globs, Unmatched};
pub use save::{WriteOptions, save};
pub use views::{MapView, Savable, TensorView};
pub use writer::Writer;

use crate::{
    engine::{ByIdentity, LazyTensor},
    error::{Result, err},
    formats::{Document, Format, Input, OnDemand, stem_of, ties},
    labelled::check_tree,
    layout::Index,
    limits::Limits,
    sparse::SparseTensor,
    tree::{Map, PythonTypes, Value, check_distinct, serde::from_tree},
};

/// An open file: a tree of values whose tensors are read only when asked.
///
/// ```
/// use tensorcask::{Format, Map, Tensor, Value, WriteOptions, s};
///
/// # let folder = tempfile::tempdir()?; std::env::set_current_dir(&folder)?;
/// let grid = Tensor::from_vec(vec![0f32, 1.0, 2.0, 3.0, 4.0, 5.0], &[2, 3])?;
/// let run = Map::from_iter([("weight", Value::from(grid)), ("step", 7.into())]);
/// WriteOptions::new().metadata("by", "me").save("run.cask", &Value::from(run))?;
///
/// let archive = tensorcask::open("run.cask")?;
/// assert_eq!((archive.format(), archive.metadata().len()), (Format::Cask, 1));
/// assert_eq!((archive.entries()?.len(), archive.tensors()?.len()), (2, 1));
/// assert_eq!(archive.get("step"), archive.root().get("step"));
/// assert_eq!(archive.tensor("weight")?.slice(s![.., 0])?.load()?.to_vec::<f32>()?, [0.0, 3.0]);
/// assert_eq!(archive.only_tensor()?.0, archive.tensor_slice(None, s![1])?.0);
///
/// assert!(archive.has_checksums() && archive.warnings().is_empty() && archive.tied_names().is_empty());
/// archive.check()?;
/// archive.verify()?;
/// assert_eq!(archive.fingerprint(), tensorcask::open("run.cask")?.fingerprint());
/// # Ok::<(), tensorcask::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Archive {
    format: Format,
    document: Document,
    /// For messages.
    name: String,
    path: Option<PathBuf>,
    limits: Limits,
    version: Option<String>,
    /// Takes the place of the root in `document`.
    on_demand: Option<Arc<dyn OnDemand>>,
    /// Those of `document`, and notes that tell of no loss.
    warnings: Vec<String>,
    /// Made by the first look-up that needs it.
    name_index: Arc<OnceBox<names::NameIndex>>,
}

impl Archive {
    fn of_document(format: Format, document: Document) -> Self {
        let (name, path, version, on_demand, warnings, name_index) = Default::default();
        Self { format, document, name, path, limits: Limits::new(), version, on_demand, warnings, name_index }
    }

    /// A tree that is in no file, so that it can be converted, compared and summarised as a file can. Its format is .cask.
    /// A conversion of it refuses to leave out what the target has no place for, as a save does.
    ///
    /// ```
    /// use tensorcask::{Archive, Conversion, DType, Map, PythonTypes, Tensor, WriteOptions};
    ///
    /// # let folder = tempfile::tempdir()?; std::env::set_current_dir(&folder)?;
    /// let weights = Map::from_iter([("weight", Tensor::from_vec(vec![0.5f32], &[1])?)]);
    /// let model = Archive::from_value(weights).with_python_types(PythonTypes::new());
    /// assert_eq!(model.stats()?.len(), 1);
    /// Conversion::new().dtype(DType::BFloat16).save(&[model], "half.safetensors", &WriteOptions::new())?;
    /// # Ok::<(), tensorcask::Error>(())
    /// ```
    pub fn from_value(root: impl Into<Value>) -> Self {
        let mut document = Document::of(root);
        document.provenance.is_unsaved = true;
        Self::of_document(Format::native(), document)
    }

    /// Sets the [`python_types`](Self::python_types).
    #[must_use]
    pub fn with_python_types(self, types: PythonTypes) -> Self {
        let mut archive = self.with_root(self.root().clone());
        archive.document.types = types;
        archive
    }

    fn read(input: &Input<'_>) -> Result<Self> {
        let (format, document, on_demand) = match input.read_on_demand() {
            Some((format, document, root)) => (format, document, Some(root)),
            None => input.read().map(|(format, document)| (format, document, None))?,
        };
        let notice = input.notice().or(document.provenance.notice).map(str::to_owned);
        Ok(Self {
            on_demand,
            version: input.version().map(|version| format!("{version} {:x}", document.provenance.versions)),
            warnings: notice.into_iter().chain(document.warnings.clone()).collect(),
            format,
            document: Document { stem: stem_of(&input.name), ..document },
            name: input.name.clone(),
            path: None,
            limits: *input.limits(),
            name_index: Arc::default(),
        })
    }

    /// Text that differs once the file has been changed: its size, with its ETag or the time of its last change.
    /// That of a set covers its shards. Bytes, streams and sources have none.
    pub fn fingerprint(&self) -> Option<&str> {
        self.version.as_deref()
    }

    /// The format, as found from the contents.
    pub fn format(&self) -> Format {
        self.format
    }

    /// All that the file holds. A file with one unnamed tensor has that tensor as its root.
    pub fn root(&self) -> &Value {
        self.on_demand.as_ref().map_or(&self.document.root, |arrays| arrays.root())
    }

    /// The same file with another tree.
    pub(crate) fn with_root(&self, root: Value) -> Self {
        let document = self.whole_document().with_root(root);
        Self { document, on_demand: None, name_index: Arc::default(), ..self.clone() }
    }

    /// The same file, perhaps without some of the values that are not wanted.
    fn narrowed(&self, is_wanted: &dyn Fn(&str) -> bool) -> Self {
        match self.on_demand.as_ref().and_then(|parts| parts.root_of(is_wanted)) {
            Some(root) => self.with_root(root),
            None => self.clone(),
        }
    }

    /// What the file says about itself.
    pub fn metadata(&self) -> &Map {
        &self.document.metadata
    }

    /// The Python types of the values in a PyTorch checkpoint, or in a file that was saved from Python.
    pub fn python_types(&self) -> &PythonTypes {
        &self.document.types
    }

    /// The second names of tensors that the metadata records, as safetensors' `save_model` does for tied weights: each
    /// with the name that the tensor is listed under. Look-ups, loads and conversions know both names.
    pub fn tied_names(&self) -> Vec<(&str, &str)> {
        let is_tie = |&(alias, stored): &(&str, &str)| {
            self.get_listed(stored).is_some_and(|value| value.tensor().is_some()) && self.get_listed(alias).is_none()
        };
        ties::candidates(self.metadata()).filter(is_tie).collect()
    }

    /// The root, with each tied tensor under all of its names.
    fn root_with_ties(&self) -> Cow<'_, Value> {
        let mut root = Cow::Borrowed(self.root());
        for (alias, stored) in self.tied_names() {
            if let (Value::Map(map), Some(tensor)) = (root.to_mut(), self.get_listed(stored)) {
                map.insert(alias, tensor.clone());
            }
        }
        root
    }

    /// What was skipped in the file, and what else the user should know about it, each as a sentence.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Whether the file has checksums, so that [`verify`](Self::verify) notices a changed value.
    pub fn has_checksums(&self) -> bool {
        self.whole_document().provenance.has_checksums
    }

    /// The document with all that is read on demand, but for its root.
    fn whole_document(&self) -> &Document {
        self.on_demand.as_ref().and_then(|parts| parts.document()).unwrap_or(&self.document)
    }

    /// The value called `name`, which may be a list or a map.
    pub fn get(&self, name: &str) -> Option<&Value> {
        let tied = || self.get_listed(ties::stored_name(self.metadata(), name)?).filter(|it| it.tensor().is_some());
        self.get_listed(name).or_else(tied)
    }

    fn get_listed(&self, name: &str) -> Option<&Value> {
        if let Some(arrays) = &self.on_demand {
            return arrays.get(name);
        }
        match self.root() {
            root if root.is_container() => root.get(name).or_else(|| root.get(self.format.info().alias(name)?)),
            lone => (name == self.document.stem).then_some(lone),
        }
    }

    /// The tensor called `name`.
    ///
    /// # Errors
    ///
    /// `NoSuchTensor` if nothing has that name, `TypeMismatch` if it is no tensor, or the reason why it is unreadable.
    pub fn tensor(&self, name: &str) -> Result<LazyTensor> {
        match self.get(name).map(|value| (value, value.to_dense())) {
            Some((_, Some(tensor))) => tensor,
            Some((other, None)) => {
                Err(err!(TypeMismatch, "{name:?} is {}, not a tensor", other.describe()).in_file(&self.name))
            }
            None => Err(self.missing(name)),
        }
    }

    /// Builds a `T` from the file. [`Tensor`](crate::Tensor) fields are read, together and on all cores;
    /// [`LazyTensor`] and [`Value`] fields stay in the file, and so does all that `T` has no field for.
    /// Names such as `layers.0.weight` or `layers/0/weight` fill nested fields.
    ///
    /// # Errors
    ///
    /// Fails if the tree does not fit `T`, or if a [read](crate#errors) fails.
    pub fn load<T: DeserializeOwned>(&self) -> Result<T> {
        let (root, is_flat) = (self.root_with_ties(), self.format.info().is_flat());
        from_tree(&root, Some(&self.document.stem), is_flat, &self.limits).map_err(|error| error.in_file(&self.name))
    }

    /// The tensor of a file that has just one, with its name.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` unless there is exactly one tensor, or the reason why it is unreadable.
    pub fn only_tensor(&self) -> Result<(String, LazyTensor)> {
        self.only_entry().and_then(|(name, tensor)| Ok((name, tensor?)))
    }

    /// A slice of the tensor called `name`, or else of the only one, with its name. Of a sparse tensor, only the slice
    /// has to fit the `expanded_bytes` limit.
    ///
    /// # Errors
    ///
    /// As for [`tensor`](Self::tensor), [`only_tensor`](Self::only_tensor) and [`LazyTensor::slice`].
    pub fn tensor_slice(&self, name: Option<&str>, indices: &[Index]) -> Result<(String, LazyTensor)> {
        let (name, whole) = name.map_or_else(|| self.only_entry(), |name| Ok((name.into(), self.tensor(name))))?;
        let part = match self.get(&name).and_then(SparseTensor::if_sparse) {
            Some(sparse) => sparse?.dense_slice(indices)?,
            None if indices.is_empty() => whole?,
            None => whole?.slice(indices)?,
        };
        Ok((name, part))
    }

    fn only_entry(&self) -> Result<(String, Result<LazyTensor>)> {
        let entries = self.entries()?.into_iter();
        let all: Vec<_> = entries.filter_map(|(name, value)| Some((name, value.to_dense()?))).collect();
        let cause = match &all[..] {
            [(name, tensor)] => return Ok((name.clone(), tensor.clone())),
            [] => "the file has no tensor".into(),
            [(first, _), ..] => format!("the file has {} tensors; name one, such as {first:?}", all.len()),
        };
        Err(err!(InvalidArgument, "{cause}").in_file(&self.name))
    }

    /// Fails if the file was opened without a listing, and that cannot be had now.
    fn leaves(&self) -> Result<Vec<(String, &Value)>> {
        match self.root() {
            Value::Unreadable(error) if self.on_demand.is_some() => Err(error.clone()),
            root => Ok(root.leaves(&self.document.stem)),
        }
    }

    /// Every tensor, scalar and empty container with its name, in the order of the file.
    ///
    /// # Errors
    ///
    /// Fails if two paths give one name.
    pub fn entries(&self) -> Result<Vec<(String, &Value)>> {
        let leaves = self.leaves()?;
        check_distinct(leaves.iter().map(|(name, _)| name.as_str())).map_err(|error| error.in_file(&self.name))?;
        Ok(leaves)
    }

    /// Every tensor with its name, in the order of the file. It is an error if one is unreadable;
    /// [`entries`](Self::entries) lists those too.
    ///
    /// # Errors
    ///
    /// As for [`entries`](Self::entries), or the reason why a tensor is unreadable.
    pub fn tensors(&self) -> Result<Vec<(String, LazyTensor)>> {
        let tensor = |(name, value): (String, &Value)| Some(value.to_dense()?.map(|tensor| (name, tensor)));
        self.entries()?.into_iter().filter_map(tensor).collect()
    }

    /// Checks what can be checked without reading values: the rules of all Labels, blocks and maps, and that reading
    /// every name in its [dense form](Value::to_dense) stays within [`Limits::expanded_bytes`]. Call it before you go
    /// through all tensors of a file that you do not trust, since a few bytes can name one tensor a thousand times.
    ///
    /// # Errors
    ///
    /// Fails if a rule is broken, and with `LimitExceeded` if the tensors are too large.
    pub fn check(&self) -> Result<()> {
        self.check_labels()?;
        self.check_total(self.dense_bytes())
    }

    fn check_labels(&self) -> Result<()> {
        check_tree(self.root()).map_err(|error| error.in_file(&self.name))
    }

    /// A sparse tensor that is too large by itself has no dense form, and does not count.
    fn dense_bytes(&self) -> u64 {
        fn walk(value: &Value) -> u64 {
            match (value.to_dense(), value) {
                (Some(dense), _) => dense.map_or(0, |dense| dense.byte_len()),
                (None, Value::List(items)) => items.iter().map(walk).fold(0, u64::saturating_add),
                (None, Value::Map(map)) => map.iter().map(|(_, value)| walk(value)).fold(0, u64::saturating_add),
                _ => 0,
            }
        }
        walk(self.root())
    }

    /// Fails if reading every name is over the limits, and else tells whether filling in sparse tensors would be.
    pub(crate) fn must_stay_sparse(&self) -> Result<bool> {
        self.check_total(self.root().tensor_bytes())?;
        Ok(self.check_total(self.dense_bytes()).is_err())
    }

    /// Reads every tensor, in bounded memory, and checks all that the format lets us check.
    ///
    /// # Errors
    ///
    /// As for [`check`](Self::check), or if a [read](crate#errors) fails.
    #[allow(clippy::mutable_key_type, reason = "only a tensor's label can change, and that is no part of its identity")]
    pub fn verify(&self) -> Result<()> {
        self.check_labels()?;
        self.check_chunked_total()?;
        let (mut tensors, mut sparse_bytes) = (Vec::new(), 0u64);
        for (_, value) in self.entries()? {
            match SparseTensor::if_sparse(value).transpose()? {
                Some(sparse) => {
                    sparse_bytes = sparse_bytes.saturating_add(sparse.byte_len());
                    self.check_total(sparse_bytes)?;
                    tensors.push(sparse.check().map(|()| sparse.values().clone())?);
                }
                None => tensors.extend(value.to_dense().transpose()?),
            }
        }
        let mut seen = HashSet::with_capacity(tensors.len());
        tensors.retain(|tensor| seen.insert(ByIdentity(tensor.clone())));
        let Some(first) = tensors.first() else { return Ok(()) };
        let job = first.job(tensors.iter().map(LazyTensor::byte_len).fold(0, u64::saturating_add));
        LazyTensor::verify_all(tensors, &job)
    }
}
