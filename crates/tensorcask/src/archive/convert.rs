//! Converting: choose, rename, slice and cast the tree of some files, and save it.

use std::{collections::HashSet, io::Write, path::Path};

use super::{
    Archive, WriteOptions,
    cast::Casts,
    patterns::{Glob, Rename},
    rename::{Move, rename_tree},
};
use crate::{
    dtype::DType,
    error::{Result, bail, err},
    formats::{Document, Format, Sets, gguf::split, is_rank_file, shards},
    labelled::{LabelAxis, Labels, check_tree, select_in_tree, untag_broken},
    layout::Index,
    sparse::SparseTensor,
    storage::{Output, canonical_path, is_special},
    tree::{
        Map, PythonTypes, TAG, Value,
        python_types::{OBJECT, type_of},
    },
};

/// What to do to the contents of files on their way into another. The steps run in the order
/// [`root`](Self::root), [`select`](Self::select), [`only`](Self::only), [`exclude`](Self::exclude),
/// [`dense`](Self::dense), [`slice`](Self::slice), [`dtype`](Self::dtype), [`rename`](Self::rename), and then the
/// files are merged.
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
    pub(super) dtype: Option<DType>,
    pub(super) lossy: bool,
    renames: Vec<Rename>,
    pub(super) strict: bool,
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

    /// Keeps what matches this glob or an earlier one: by its name, or by that of a container above it.
    /// A glob that matches nothing is an error.
    pub fn only(mut self, glob: impl Into<String>) -> Self {
        self.only.push(glob.into());
        self
    }

    /// Leaves out what matches this glob.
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

    /// Slices every tensor. A sparse one must be made [`dense`](Self::dense).
    pub fn slice(mut self, indices: &[Index]) -> Self {
        self.slice = indices.to_vec();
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
    /// fit that, and else becomes flat.
    ///
    /// # Errors
    /// If `regex` is malformed, or lacks a group that `replacement` refers to.
    pub fn rename(mut self, regex: &str, replacement: &str) -> Result<Self> {
        self.renames.push(Rename::new(regex, replacement)?);
        Ok(self)
    }

    /// Refuses, instead of warning, when anything would be left out.
    pub fn strict(mut self, strict: bool) -> Self {
        self.strict = strict;
        self
    }

    fn subtree(&self, input: &Archive) -> Result<(Value, String)> {
        let Some(path) = self.root.as_deref().map(|path| path.trim_end_matches(['/', '.'])) else {
            return Ok((input.root_with_ties().into_owned(), input.document.stem.clone()));
        };
        if let Some(value) = input.get(path) {
            return Ok((value.clone(), path.rsplit('/').next().unwrap_or(path).into()));
        }
        let below = |(name, value): &(String, &Value)| {
            Some((name.strip_prefix(path)?.strip_prefix(['/', '.'])?.to_owned(), (*value).clone()))
        };
        let mut entries = input.entries()?;
        entries.extend(input.tied_names().into_iter().filter_map(|(alias, _)| Some((alias.into(), input.get(alias)?))));
        let map: Map = entries.iter().filter_map(below).collect();
        if map.is_empty() { Err(input.missing(path)) } else { Ok((map.into(), input.document.stem.clone())) }
    }

    /// The name that the leaf called `name` has in the [`subtree`](Self::subtree) of its input, if it lies there.
    fn name_in_subtree<'a>(&'a self, inputs: &[Archive], name: &'a str) -> Option<&'a str> {
        let Some(path) = self.root.as_deref().map(|path| path.trim_end_matches(['/', '.'])) else { return Some(name) };
        let Some(input) = inputs.iter().find(|input| input.get(path).is_some()) else {
            return name.strip_prefix(path)?.strip_prefix(['/', '.']);
        };
        if name == path || input.format.info().alias(path) == Some(name) {
            return path.rsplit('/').next();
        }
        name.strip_prefix(path)?.strip_prefix('/')
    }

    fn select_in(&self, root: &mut Value) -> Result<()> {
        if !self.selections.is_empty() && select_in_tree(root, &self.selections)? == 0 {
            bail!(TypeMismatch, "there is no TensorMap to select from");
        }
        Ok(())
    }

    /// Slices and casts a leaf. Returns `false` if it is a scale that has been applied to its weight.
    fn transform(&self, name: &str, value: &mut Value, casts: Option<&mut Casts>) -> Result<bool> {
        if let Some(casts) = &casts
            && !casts.dequantize(name, value)?
        {
            return Ok(false);
        }
        let cast = |tensor| match casts {
            Some(casts) => casts.cast(name, &tensor),
            None => Ok(tensor),
        };
        *value = match (SparseTensor::if_sparse(value).transpose()?, value.as_tensor()) {
            (Some(sparse), _) if self.dense => cast(sparse.dense_slice(&self.slice)?)?.into(),
            (Some(sparse), _) if self.slice.is_empty() => sparse.with_values(cast(sparse.values().clone())?)?.into(),
            (Some(_), _) => bail!(Unsupported, "it is sparse, so it is sliced only as dense (--dense)"),
            (None, Some(tensor)) if self.slice.is_empty() => cast(tensor.clone())?.into(),
            (None, Some(tensor)) => cast(tensor.slice(&self.slice)?)?.into(),
            (None, None) => return Ok(true),
        };
        Ok(true)
    }

    fn renamed(&self, name: &str) -> String {
        self.renames.iter().fold(name.to_owned(), |name, rule| rule.apply(&name))
    }

    /// The document of `input` around `root`, which has been made from its own.
    fn document_with(&self, input: &Archive, root: Value, stem: String) -> Document {
        let mut document =
            shards::without_bookkeeping(Document { stem, ..input.whole_document().with_root(root.clone()) });
        let inputs = std::slice::from_ref(input);
        let new_name = |name: &str| self.name_in_subtree(inputs, name).map(|name| self.renamed(name));
        let change = Move { input, output: &root, new_name: &new_name };
        if !(self.keeps_names() && self.renames.is_empty()) {
            document.types = change.python_types();
            change.move_attributes(&mut document);
        }
        change.update_ties(&mut document.metadata);
        let dequantizes = self.dtype.is_some() || !self.slice.is_empty();
        document.types.retain(|_, description| {
            let is_dequantized = dequantizes && description.get("quantization").is_some();
            let becomes_plain = self.lossy && type_of(description) == OBJECT;
            !(is_dequantized || becomes_plain)
        });
        document
    }

    /// The converted contents of the inputs as one archive. Nothing is written yet, and no values are read, so a cast
    /// that loses some is refused only when its tensor is read.
    ///
    /// # Errors
    ///
    /// Fails if a name or a glob to keep matches nothing, two values get one name, or a slice or a cast does not fit a
    /// tensor.
    pub fn apply(&self, inputs: &[Archive]) -> Result<Archive> {
        Ok(self.apply_with_casts(inputs, None)?.0)
    }

    pub(super) fn apply_with_casts(
        &self,
        inputs: &[Archive],
        target: Option<Format>,
    ) -> Result<(Archive, Option<Casts>)> {
        let mut only: Vec<_> = self.only.iter().map(|glob| (Glob::new(glob), false)).collect();
        let exclude: Vec<_> = self.exclude.iter().map(|glob| Glob::new(glob)).collect();
        let chosen = |name: &str| {
            let name = self.name_in_subtree(inputs, name)?;
            let is_chosen = only.is_empty() || only.iter().any(|(glob, _)| glob.matches(name));
            (is_chosen && !exclude.iter().any(|glob| glob.matches(name))).then(|| name.to_owned())
        };
        let narrowed: Vec<_> = inputs.iter().map(|input| input.narrowed(&|name| chosen(name).is_some())).collect();
        let mut casts =
            self.dtype.as_ref().map(|dtype| Casts::plan(dtype, self.lossy, &narrowed, target, chosen)).transpose()?;
        let mut result: Option<Archive> = None;
        for input in &narrowed {
            let (mut root, stem) = self.subtree(input)?;
            self.select_in(&mut root).map_err(|error| error.in_file(&input.name))?;
            root.retain_leaves(&stem, &mut |name, value| {
                let mut is_chosen = only.is_empty();
                for (_, has_matched) in only.iter_mut().filter(|(glob, _)| glob.matches(name)) {
                    (is_chosen, *has_matched) = (true, true);
                }
                let is_kept = is_chosen && !exclude.iter().any(|glob| glob.matches(name));
                Ok(is_kept && self.transform(name, value, casts.as_mut()).map_err(|error| error.in_tensor(name))?)
            })?;
            if !(self.only.is_empty() && self.exclude.is_empty() && self.slice.is_empty()) {
                untag_broken(&mut root).map_err(|error| error.in_file(&input.name))?;
            }
            if !self.renames.is_empty() {
                root = rename_tree(&root, &stem, &|name| self.renamed(name))?;
            }
            let in_file = |warning: &String| {
                if input.name.is_empty() { warning.clone() } else { format!("{}: {warning}", input.name) }
            };
            let mut next = Archive {
                limits: input.limits,
                on_demand: None,
                version: None,
                warnings: input.warnings().iter().map(in_file).collect(),
                document: self.document_with(input, root, stem),
                name: input.name.clone(),
                format: input.format,
                path: None,
            };
            next.document.warnings = input.whole_document().warnings.iter().map(in_file).collect();
            let found_later = next.document.warnings.iter().filter(|warning| !next.warnings.contains(warning));
            next.warnings.extend(found_later.cloned().collect::<Vec<_>>());
            result = Some(match result {
                Some(so_far) => merge(so_far, next).map_err(|error| error.in_file(&input.name))?,
                None => next,
            });
        }
        let mut result = result.ok_or_else(|| err!(InvalidArgument, "there is no input to convert"))?;
        if !(self.keeps_names() && self.slice.is_empty() && inputs.len() == 1) {
            shards::count_parameters_again(&mut result.document);
        }
        if let Some(casts) = &casts {
            casts.update_metadata(&mut result.document.metadata);
            result.document.warnings.extend(casts.warning());
            result.warnings.extend(casts.warning());
        }
        match only.iter().find(|(_, has_matched)| !has_matched) {
            Some((glob, _)) => Err(inputs[0].missing(glob.text)),
            None => Ok((result, casts)),
        }
    }

    /// Whether every value of an input is kept.
    fn keeps_names(&self) -> bool {
        self.root.is_none() && self.only.is_empty() && self.exclude.is_empty()
    }

    fn keeps_all(&self) -> bool {
        self.keeps_names() && self.dtype.is_none() && self.slice.is_empty() && self.selections.is_empty()
    }

    /// A file whose name is no shard's looks like a whole model, so it must not be made from some shards of one.
    pub(super) fn check_is_whole(&self, inputs: &[Archive], target: &Path) -> Result<()> {
        let is_chosen = self.root.is_some() || !self.only.is_empty();
        if self.lossy || is_chosen || shards::Numbered::of_path(target).is_some() {
            return Ok(());
        }
        let has_pieces =
            |name: &&str| Path::new(name).file_name().is_some_and(|it| is_rank_file(&it.to_string_lossy()));
        if let Some(name) = inputs.iter().map(|input| &*input.name).find(has_pieces) {
            bail!(Lossy, "{name} has only one rank's pieces of the tensors; convert its folder, or allow it (--lossy)");
        }
        let models =
            inputs.iter().filter(|input| input.format.info().sets != Sets::None && !input.document.provenance.is_set);
        let given: Vec<_> = models.filter_map(|input| shards::Numbered::of_path(Path::new(&input.name))).collect();
        for shard in &given {
            let numbers: HashSet<_> = given.iter().filter(|it| it.is_beside(shard)).map(|it| it.number).collect();
            if numbers.len() < shard.count as usize {
                bail!(
                    Lossy,
                    "{} is one shard of {}, and the result would look like a whole model; convert the set by its \
                     folder, its index or (GGUF) its first part, choose tensors (--only), or allow it (--lossy)",
                    shard.name,
                    shard.count
                );
            }
        }
        Ok(())
    }

    /// A copy of a dataset in its own format looks complete, so it must not lack the fields that are no tensors.
    fn check_is_complete(&self, inputs: &[Archive], target: Format) -> Result<()> {
        let is_allowed = self.lossy || self.root.is_some() || !self.only.is_empty();
        match inputs.iter().find(|input| !is_allowed && input.document.provenance.incomplete_as.contains(&target)) {
            Some(input) => Err(err!(
                Lossy,
                "the copy would lack data: {}; choose what to keep (--only), or allow it (--lossy)",
                input.document.warnings.join("; ")
            )
            .in_file(&input.name)),
            None => Ok(()),
        }
    }

    /// Unless the write `is_atomic`, casts are checked before it starts.
    fn run(
        &self,
        inputs: &[Archive],
        target: Result<Format>,
        is_atomic: bool,
        options: &WriteOptions,
        write: impl FnOnce(&WriteOptions, Document) -> Result<Vec<String>>,
    ) -> Result<Vec<String>> {
        target.iter().try_for_each(|&format| self.check_is_complete(inputs, format))?;
        let (converted, casts) = self.apply_with_casts(inputs, target.as_ref().ok().copied())?;
        let holds_everything = target.is_ok_and(|format| format.info().holds_everything);
        // Such a format keeps ties, and what is distinct was bounded when it was opened.
        if self.dense || !self.slice.is_empty() || !holds_everything {
            converted.check_total(converted.root().tensor_bytes())?;
        } else {
            converted.check_chunked_total()?;
        }
        let Archive { mut document, mut warnings, .. } = converted;
        check_tree(&document.root)?;
        if self.strict && !document.warnings.is_empty() {
            bail!(Lossy, "{}", document.warnings.join("; "));
        }
        if let Some(casts) = casts.filter(|_| !is_atomic) {
            casts.check()?;
        }
        // Such a copy of a set keeps even what describes its files.
        if let ([input], true) = (inputs, holds_everything && self.keeps_all() && self.renames.is_empty()) {
            document.metadata = input.metadata().clone();
        }
        warnings.extend(write(&WriteOptions { tolerates_losses: !self.strict, ..options.clone() }, document)?);
        Ok(warnings)
    }

    /// Saves the converted inputs, piece by piece, and returns a sentence for each thing that was left out.
    /// A tensor is never left out: one that the format cannot hold is an error.
    /// If `path` [is a model's folder](WriteOptions::is_model_folder), this does what [`save_model`](Self::save_model) does.
    ///
    /// # Errors
    ///
    /// As for [`apply`](Self::apply) and [`WriteOptions::save`]. `Lossy` if a cast would lose values.
    pub fn save(&self, inputs: &[Archive], path: impl AsRef<Path>, options: &WriteOptions) -> Result<Vec<String>> {
        let path = path.as_ref();
        if options.is_model_folder(inputs.first().and_then(|input| input.path.as_deref()), path) {
            return self.save_as_model(inputs, path, options);
        }
        let is_target = |input: &Path| is_same_file(input, path);
        let replaces_an_input = inputs.iter().filter_map(|input| input.path.as_deref()).any(is_target);
        if options.durability.direct && replaces_an_input {
            bail!(InvalidArgument, "{} is an input, so it cannot be written directly", path.display());
        }
        inputs.iter().try_for_each(|input| self.check_spares_set(input, path))?;
        let options = &self.sparing_split_inputs(inputs, path, options)?;
        let is_atomic = !options.durability.direct && !is_special(path);
        self.check_is_whole(inputs, path)?;
        // What is left out of a file that takes the place of its input is gone for good.
        let conversion = self.clone().strict(self.strict || (replaces_an_input && !self.lossy));
        conversion.run(inputs, options.format_for(path), is_atomic, options, |options, document| {
            options.save_document(path, document)
        })
    }

    /// A file replaces the set of its name. That must not cost data unless the user has given one name for both.
    fn check_spares_set(&self, input: &Archive, target: &Path) -> Result<()> {
        let Some(named) = input.path.as_deref().filter(|_| input.document.provenance.is_set && !self.keeps_all())
        else {
            return Ok(());
        };
        let indexes = shards::index_paths(&shards::single_path(target));
        let replaces_it = indexes.iter().any(|index| is_same_file(index, Path::new(&input.name)));
        if replaces_it && named.file_name() != target.file_name() {
            bail!(
                InvalidArgument,
                "writing {} would remove the set {}; choose another name, or give that name for the input too",
                target.display(),
                input.name
            );
        }
        Ok(())
    }

    /// The parts of a split set stay when they are merged into the file of the set's name, since readers tell the two
    /// apart. New parts cannot lie beside them.
    fn sparing_split_inputs(&self, inputs: &[Archive], target: &Path, options: &WriteOptions) -> Result<WriteOptions> {
        let is_named_apart = |input: &&Archive| {
            let named = input.path.as_deref().filter(|_| input.document.provenance.is_set);
            named.is_some_and(|named| named.file_name() != target.file_name())
        };
        let set = split::set_of(target).map_or(target.into(), |(set, _)| set);
        let is_replaced = |input: &&Archive| {
            let first = Path::new(&input.name);
            split::set_of(first).is_some_and(|(_, parts)| is_same_file(&split::part_path(&set, 0, parts), first))
        };
        let Some(input) = inputs.iter().filter(is_named_apart).find(is_replaced) else { return Ok(options.clone()) };
        let writes_parts = options.max_shard_size.is_some() || set != target;
        if writes_parts && !self.keeps_all() {
            bail!(
                InvalidArgument,
                "writing {} would remove the set {}; choose another name, or give that name for the input too",
                target.display(),
                input.name
            );
        }
        Ok(WriteOptions { spares_split_set: true, ..options.clone() })
    }

    /// As [`save`](Self::save), but adds to the file as [`WriteOptions::append`] does.
    ///
    /// # Errors
    ///
    /// As for [`save`](Self::save) and [`WriteOptions::append`].
    pub fn append(&self, inputs: &[Archive], path: impl AsRef<Path>, options: &WriteOptions) -> Result<Vec<String>> {
        let path = path.as_ref();
        let is_unnamed = inputs.iter().all(|input| input.root().tensor().is_some());
        self.run(inputs, options.format_for(path), !options.durability.direct, options, |options, document| {
            options.append_document(path, document, is_unnamed)
        })
    }

    /// As [`save`](Self::save), but to a stream.
    ///
    /// # Errors
    ///
    /// As for [`save`](Self::save).
    pub fn write(&self, inputs: &[Archive], mut writer: impl Write, options: &WriteOptions) -> Result<Vec<String>> {
        self.check_is_whole(inputs, Path::new(""))?;
        self.run(inputs, options.format_for(Path::new("")), false, options, |options, document| {
            options.write_document(&mut Output::stream(&mut writer), document)
        })
    }
}

pub(super) fn is_same_file(first: &Path, second: &Path) -> bool {
    canonical_path(first).is_ok_and(|first| canonical_path(second).is_ok_and(|second| first == second))
}

fn merge(mut all: Archive, next: Archive) -> Result<Archive> {
    let mut types = PythonTypes::new();
    for part in [&next, &all] {
        let place = if part.root().is_container() { String::new() } else { format!("/{}", part.document.stem) };
        types.extend_below(&place, part.python_types());
    }
    if let (Some(first), Some(second)) =
        (all.python_types().module_versions(""), next.python_types().module_versions(""))
    {
        types.set_module_versions("", first.clone().into_entries().chain(second.clone().into_entries()).collect());
    }
    all.document.types = types;
    for (name, attributes) in next.document.attributes.iter() {
        all.document.add_attributes(&name.to_string(), attributes.clone().into_map(""));
    }
    let mut root = std::mem::take(&mut all.document.root).into_map(&all.document.stem);
    root.merge(next.document.root.into_map(&next.document.stem))?;
    // With the entries of another file in it, a block or a map is only a group of names.
    root.remove(TAG);
    all.document.root = root.into();
    all.document.warnings.extend(next.document.warnings);
    all.warnings.extend(next.warnings);
    let known = all.document.warnings.len();
    all.document.provenance.max_tensor_bytes = all
        .document
        .provenance
        .max_tensor_bytes
        .zip(next.document.provenance.max_tensor_bytes)
        .map(|(a, b)| a.saturating_add(b));
    all.document.provenance.has_checksums &= next.document.provenance.has_checksums;
    for (key, value) in next.document.metadata.into_entries() {
        match all.document.metadata.get(&key.to_string()) {
            None => {
                all.document.metadata_dtypes.set(&key.to_string(), next.document.metadata_dtypes.get(&key.to_string()));
                all.document.metadata.insert(key, value);
            }
            Some(kept) if *kept == value => {}
            Some(_) => all
                .document
                .warnings
                .push(format!("{}: left out its metadata \"{key}\", which an earlier input has", next.name)),
        }
    }
    all.warnings.extend_from_slice(&all.document.warnings[known..]);
    Ok(all)
}
