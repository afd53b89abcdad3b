//! Runs the steps of a conversion on the trees of its inputs.

use std::{cell::RefCell, collections::HashSet, path::Path};

use super::{Change, Conversion, changes::compare, mapped::Mapper};
use crate::{
    archive::{
        Archive,
        cast::{Casts, DTypeRules},
        cf,
        names::no_such_name,
        patterns::{Globs, Renames, Unmatched},
        rename::{Move, NewNames},
    },
    error::{Result, bail, err},
    formats::{Document, Format, shards},
    labelled::{are_joinable, join_in_trees, select_in_tree, untag_broken},
    sparse::SparseTensor,
    tree::{
        Map, PythonTypes, TAG, Value,
        python_types::{OBJECT, type_of},
    },
};

/// What is known about where the result goes.
pub(in crate::archive) struct Target<'a> {
    /// Empty if it is no file.
    pub(in crate::archive) path: &'a Path,
    pub(in crate::archive) format: Option<Format>,
    /// The entries that the write adds.
    pub(in crate::archive) metadata: &'a Map,
    /// Whether `from_pretrained` is to load it.
    pub(in crate::archive) is_model_folder: bool,
}

pub(in crate::archive) struct Applied {
    pub(in crate::archive) archive: Archive,
    pub(in crate::archive) casts: Option<Casts>,
    pub(in crate::archive) unmatched: Unmatched,
}

/// The part of an input that lies under the conversion's root.
struct Subtree {
    input: Archive,
    root: Value,
    stem: String,
}

/// The names that `only` and `exclude` leave.
struct Filter {
    only: Globs,
    exclude: Globs,
}

impl Filter {
    fn keeps(&self, name: &str) -> bool {
        (self.only.is_empty() || self.only.matches(name)) && !self.exclude.matches(name)
    }

    /// For a name that is asked about before the globs have been resolved.
    fn may_keep(&self, name: &str) -> bool {
        (self.only.is_empty() || self.only.may_match(name)) && !self.exclude.matches(name)
    }
}

/// What the steps of one conversion share among its inputs.
struct Steps<'a> {
    conversion: &'a Conversion,
    filter: Filter,
    mapper: Option<Mapper<'a>>,
    casts: Option<Casts>,
    renames: Renames<'a>,
}

impl Conversion {
    /// The converted contents of the inputs as one archive. Nothing is written yet, and no values are read but by a
    /// [`map`](Self::map), so a cast that loses some is refused only when its tensor is read.
    ///
    /// # Errors
    ///
    /// Fails if a name or a glob to keep matches nothing, two values get one name, a slice or a cast does not fit a
    /// tensor, or a function fails.
    pub fn apply(&self, inputs: &[Archive]) -> Result<Archive> {
        let (mut archive, unmatched) = self.apply_quietly(inputs)?;
        archive.warnings.extend(unmatched.sentences());
        Ok(archive)
    }

    /// As [`apply`](Self::apply), with the patterns that match nothing apart from the warnings.
    pub(crate) fn apply_quietly(&self, inputs: &[Archive]) -> Result<(Archive, Unmatched)> {
        let applied = self.apply_for(
            inputs,
            &Target { path: Path::new(""), format: None, metadata: &Map::new(), is_model_folder: false },
        )?;
        Ok((applied.archive, applied.unmatched))
    }

    pub(in crate::archive) fn apply_for(&self, inputs: &[Archive], target: &Target<'_>) -> Result<Applied> {
        let mut filter = Filter { only: Globs::new(&self.only), exclude: Globs::new(&self.exclude) };
        let (subtrees, names) = self.subtrees(inputs, &filter)?;
        if let (Some(glob), Some(Subtree { input: first, .. })) =
            (filter.only.resolve(&names).first(), subtrees.first())
        {
            // A listing that has failed is the real cause.
            if self.root.is_none() {
                first.leaves()?;
            }
            return Err(no_such_name(glob, names.iter().map(String::as_str), names.len()).in_file(&first.name));
        }
        let mut unmatched = Unmatched::default();
        unmatched.add("exclude pattern", filter.exclude.resolve(&names), &names);
        let mut casts = None;
        if self.casts() {
            let mut rules = DTypeRules::new(&self.dtypes, self.dtype.as_ref())?;
            unmatched.add("dtype pattern", rules.resolve(&names), &names);
            let narrowed: Vec<_> = subtrees.iter().map(|subtree| &subtree.input).collect();
            let in_subtree = self.name_in_subtree(inputs);
            let chosen = |name: &str| in_subtree(name).filter(|name| filter.keeps(name));
            casts = Some(Casts::plan(rules, self.lossy, &narrowed, target, chosen)?);
        }
        let mapper = self.map.as_ref().map(|function| Mapper::new(&*function.0, target.path));
        let mut steps = Steps { conversion: self, filter, mapper, casts, renames: Renames::new(&self.renames) };
        let mut converted: Vec<_> = subtrees.into_iter().map(|subtree| steps.run(subtree)).collect::<Result<_>>()?;
        if let Some((axis, options)) = &self.join {
            join_in_trees(converted.iter_mut().map(|input| &mut input.document.root).collect(), *axis, options)?;
        }
        let mut merged: Option<Archive> = None;
        for next in converted {
            let name = next.name.clone();
            merged = Some(match merged {
                Some(so_far) => merge(so_far, next).map_err(|error| error.in_file(name))?,
                None => next,
            });
        }
        let mut result = merged.ok_or_else(|| err!(InvalidArgument, "there is no input to convert"))?;
        unmatched.add("rename pattern", steps.renames.unmatched(), &names);
        if !(self.keeps_names() && self.slice.is_empty() && inputs.len() == 1) {
            shards::count_parameters_again(&mut result.document);
        }
        if !self.keeps_all() || self.renames() || inputs.len() > 1 {
            let warning = forget_pandas_layout(&mut result.document.metadata);
            result.document.warnings.extend(warning.clone());
            result.warnings.extend(warning);
        }
        if let Some(casts) = &steps.casts {
            casts.update_metadata(&mut result.document.metadata);
            cf::cast_masks(&mut result.document)?;
            result.document.warnings.extend(casts.warnings());
            result.warnings.extend(casts.warnings());
        }
        self.remove_metadata_of(inputs, &mut result.document, &mut unmatched);
        Ok(Applied { archive: result, casts: steps.casts, unmatched })
    }

    /// The subtree of each input, and all their names if there are patterns for them.
    fn subtrees(&self, inputs: &[Archive], filter: &Filter) -> Result<(Vec<Subtree>, Vec<String>)> {
        let has_globs = !(self.only.is_empty() && self.exclude.is_empty() && self.dtypes.is_empty());
        let (in_subtree, unread) = (self.name_in_subtree(inputs), RefCell::new(Vec::new()));
        let is_wanted = |name: &str| {
            let Some(name) = in_subtree(name) else { return false };
            let is_wanted = filter.may_keep(&name);
            unread.borrow_mut().extend((!is_wanted).then_some(name));
            is_wanted
        };
        let (mut subtrees, mut names) = (Vec::new(), Vec::new());
        for input in inputs {
            let input = if self.dry_run.is_some() { input.clone() } else { input.narrowed(&is_wanted) };
            let (mut root, stem) = self.subtree(&input)?;
            if !self.selections.is_empty() {
                let count = select_in_tree(&mut root, &self.selections).map_err(|error| error.in_file(&input.name))?;
                if count == 0 {
                    return Err(err!(TypeMismatch, "there is no TensorMap to select from").in_file(&input.name));
                }
            }
            if has_globs || !self.renames.is_empty() {
                root.for_each_leaf(&stem, '/', &mut |name, _| names.push(name.to_owned()));
            }
            subtrees.push(Subtree { input, root, stem });
        }
        names.append(&mut unread.borrow_mut());
        Ok((subtrees, names))
    }

    fn root_path(&self) -> Option<&str> {
        self.root.as_deref().map(|path| path.trim_end_matches(['/', '.']))
    }

    fn subtree(&self, input: &Archive) -> Result<(Value, String)> {
        let Some(path) = self.root_path() else {
            return Ok((input.root_with_ties().into_owned(), input.document.stem.clone()));
        };
        if let Some(value) = input.get(path) {
            return Ok((value.clone(), path.rsplit('/').next().unwrap_or(path).into()));
        }
        let mut map = Map::new();
        for name in input.names_under(path)? {
            if input.get(name).is_some_and(|value| map.insert(&name[path.len() + 1..], value.clone()).is_some()) {
                bail!(InvalidArgument, "two different paths both give the name {:?}", &name[path.len() + 1..]);
            }
        }
        if map.is_empty() { Err(input.missing(path)) } else { Ok((map.into(), input.document.stem.clone())) }
    }

    /// A function from the name of a leaf to the one that it has in the subtree of its input, if it lies there.
    fn name_in_subtree(&self, inputs: &[Archive]) -> impl Fn(&str) -> Option<String> {
        let holder = self.root_path().and_then(|path| inputs.iter().find(|input| input.get(path).is_some()));
        move |name| {
            let rest = match (self.root_path(), holder) {
                (None, _) => Some(name),
                (Some(path), None) => name.strip_prefix(path)?.strip_prefix(['/', '.']),
                (Some(path), Some(input)) if name == path || input.format.info().alias(path) == Some(name) => {
                    path.rsplit('/').next()
                }
                (Some(path), Some(_)) => name.strip_prefix(path)?.strip_prefix('/'),
            };
            rest.map(String::from)
        }
    }

    fn remove_metadata_of(&self, inputs: &[Archive], output: &mut Document, unmatched: &mut Unmatched) {
        if self.removed_metadata.is_empty() {
            return;
        }
        let all = inputs.iter().map(Archive::metadata).chain([&output.metadata]);
        let keys: Vec<_> = all.flat_map(Map::iter).map(|(key, _)| key.to_string()).collect();
        let mut globs = Globs::new(&self.removed_metadata);
        unmatched.add("metadata key", globs.resolve(&keys), &keys);
        // A model's file would get this entry back from the types.
        if output.metadata.get("format").is_some() && globs.matches("format") {
            output.types.set_torch(false);
        }
        output.metadata.retain(|key| {
            let is_removed = globs.matches(key);
            if let Some(report) = self.dry_run.as_ref().filter(|_| is_removed) {
                report.0(Change::DropMetadata { key: key.into() });
            }
            !is_removed
        });
    }

    fn densify_and_slice(&self, value: &mut Value) -> Result<()> {
        *value = match (SparseTensor::if_sparse(value).transpose()?, value.as_tensor()) {
            (Some(sparse), _) if self.dense => sparse.dense_slice(&self.slice)?.into(),
            _ if self.slice.is_empty() => return Ok(()),
            (Some(sparse), _) => sparse.slice(&self.slice)?.into(),
            (None, Some(tensor)) => tensor.slice(&self.slice)?.into(),
            (None, None) => return Ok(()),
        };
        Ok(())
    }

    /// The document of `input` around `root`, which has been made from its own.
    fn document_with(&self, change: &Move<'_>, stem: String) -> Document {
        let own = change.input.whole_document().with_root(change.output.clone());
        let mut document = shards::without_bookkeeping(Document { stem, ..own });
        if !self.keeps_names() || self.renames() {
            document.types = change.python_types();
            change.move_attributes(&mut document);
        }
        change.update_ties(&mut document.metadata);
        let dequantizes = self.casts() || self.map.is_some() || !self.slice.is_empty();
        document.types.retain(|_, description| {
            let is_dequantized = dequantizes && description.get("quantization").is_some();
            let becomes_plain = self.lossy && type_of(description) == OBJECT;
            !(is_dequantized || becomes_plain)
        });
        if self.map.is_some() {
            // The size of the results is the function's business, and not the file's.
            document.provenance.max_tensor_bytes = None;
        }
        document
    }
}

impl Steps<'_> {
    fn run(&mut self, Subtree { input, mut root, stem }: Subtree) -> Result<Archive> {
        let conversion = self.conversion;
        let mut new_names = NewNames::new(conversion.rename_with.is_some());
        root.retain_leaves(&stem, &mut |name, value| {
            let is_kept = self.choose(name, value).map_err(|error| error.in_tensor(name))?;
            if !conversion.renames() {
                return Ok(is_kept);
            }
            let new_name = if is_kept { self.rename(name).map_err(|error| error.in_tensor(name))? } else { None };
            Ok(new_names.insert(name, new_name))
        })?;
        if self.mapper.is_some() {
            input.check_total(root.tensor_bytes())?;
        }
        if self.mapper.is_some() || self.casts.is_some() {
            root.retain_leaves(&stem, &mut |name, value| {
                self.map_and_cast(name, value).map_err(|it| it.in_tensor(name))
            })?;
        }
        let has_lost_parts =
            !conversion.only.is_empty() || !conversion.exclude.is_empty() || !conversion.slice.is_empty();
        if has_lost_parts || conversion.map.is_some() || conversion.rename_with.is_some() {
            untag_broken(&mut root).map_err(|error| error.in_file(&input.name))?;
        }
        if conversion.renames() {
            root = new_names.rename_tree(root, &stem)?;
        }
        let in_subtree = conversion.name_in_subtree(std::slice::from_ref(&input));
        let new_name = |name: &str| new_names.get(&in_subtree(name)?, &self.renames);
        if let Some(report) = &conversion.dry_run {
            compare(input.root_with_ties().leaves(&input.document.stem), root.leaves(&stem), &new_name, &*report.0);
        }
        let mut document = conversion.document_with(&Move { input: &input, output: &root, new_name: &new_name }, stem);
        let in_file = |warning: &String| {
            if input.name.is_empty() { warning.clone() } else { format!("{}: {warning}", input.name) }
        };
        document.warnings = input.whole_document().warnings.iter().map(in_file).collect();
        let known: HashSet<_> = input.warnings().iter().collect();
        let found_later = input.whole_document().warnings.iter().filter(|warning| !known.contains(warning));
        Ok(Archive {
            limits: input.limits,
            warnings: input.warnings().iter().chain(found_later).map(in_file).collect(),
            name: input.name.clone(),
            ..Archive::of_document(input.format, document)
        })
    }

    /// Dequantizes and slices a leaf. Returns `false` if it is left out, or is a scale that has been applied.
    fn choose(&self, name: &str, value: &mut Value) -> Result<bool> {
        let is_kept =
            self.filter.keeps(name) && self.casts.as_ref().map_or(Ok(true), |it| it.dequantize(name, value))?;
        if is_kept {
            self.conversion.densify_and_slice(value)?;
        }
        Ok(is_kept)
    }

    fn rename(&mut self, name: &str) -> Result<Option<String>> {
        let renamed = self.renames.apply_to_leaf(name);
        self.conversion.rename_with.as_ref().map_or(Ok(Some(renamed.clone())), |function| function.0(&renamed))
    }

    /// Returns `false` if the leaf is left out.
    fn map_and_cast(&mut self, name: &str, value: &mut Value) -> Result<bool> {
        if let Some(mapper) = &mut self.mapper
            && !mapper.apply(name, value)?
        {
            return Ok(false);
        }
        let Some(casts) = &mut self.casts else { return Ok(true) };
        if let Some(sparse) = SparseTensor::if_sparse(value).transpose()? {
            *value = sparse.with_values(casts.cast(name, sparse.values())?)?.into();
        } else if let Value::Tensor(tensor) = value {
            *tensor = casts.cast(name, tensor)?;
        }
        Ok(true)
    }
}

/// Removes pandas' note of a table's columns and row labels, which fits only the table as it was. Returns a warning if
/// it had labels.
fn forget_pandas_layout(metadata: &mut Map) -> Option<String> {
    let layout: serde_json::Value = serde_json::from_str(metadata.get("pandas")?.as_str()?).ok()?;
    let indexes = layout.get("index_columns")?.as_array()?;
    metadata.remove("pandas");
    let has_labels = indexes.iter().any(|index| index["start"] != 0 || index["step"] != 1);
    has_labels.then(|| "left out pandas' description of the index, which fits only the table as it was".into())
}

fn merge(mut all: Archive, next: Archive) -> Result<Archive> {
    if are_joinable(all.root(), next.root()) {
        bail!(
            InvalidArgument,
            "the inputs hold labelled tensors; say how to join them (--join samples, or properties)"
        );
    }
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
    let entries = next.document.root.into_map(&next.document.stem);
    if !entries.is_empty() {
        root.merge(entries)?;
        // With the entries of another file in it, a block or a map is only a group of names.
        root.remove(TAG);
    }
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
