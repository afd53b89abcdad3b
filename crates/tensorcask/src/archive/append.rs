//! Adding rows and tensors to a file.

use std::{cell::Cell, path::Path};

use super::{
    Archive, WriteOptions,
    cf::{self, is_same},
    chunks::ChunkRules,
    merge::{Merged, Merger, regroup_lists},
    patterns::Globs,
    save::save_folder,
};
use crate::{
    engine::{ByIdentity, LazyTensor},
    error::{Result, bail, err},
    formats::{Document, FileAppend, FolderAppend, Format, Input, Names, Rows, Settings, gguf::split, shards},
    labelled::check_tree,
    layout::tuple_text,
    storage::{AppendLock, FolderLayout, FolderUpdate},
    tree::{Map, PythonTypes, Value, check_distinct},
};

/// What keeps other writers away during an append.
enum Lock {
    File(AppendLock),
    Folder(FolderUpdate),
}

/// Gives new tensors that have no name of their own the name of the tensor that they extend.
fn named(old: &Archive, new: Document, is_unnamed: bool) -> Result<Map> {
    let is_lone = |value: &Value| value.tensor().is_some();
    // Where saving one tensor drops its name, the same call can add to that file.
    let loses_name =
        old.format.info().names == Names::None && matches!(new.root.leaves("")[..], [(_, only)] if is_lone(only));
    if is_lone(old.root()) && (is_unnamed || is_lone(&new.root) || loses_name) {
        let leaves = new.root.leaves("");
        let parts: Vec<_> =
            leaves.iter().filter_map(|(_, value)| value.tensor()).map(|part| part.cloned()).collect::<Result<_>>()?;
        return Ok(Map::from_iter([(&*old.document.stem, LazyTensor::concat(&parts)?)]));
    }
    match (&*new.stem, is_lone(&new.root)) {
        ("", true) => match &old.tensors()?[..] {
            [(only, _)] => Ok(new.root.into_map(only)),
            all => {
                bail!(InvalidArgument, "the file has {} tensors, so the rows must come with the name of one", all.len())
            }
        },
        ("", false) => Ok(new.root.into_map(&old.document.stem)),
        (stem, _) => Ok(new.root.into_map(stem)),
    }
}

/// The names that a flat format gives the leaves of `tree`, with its lists of scalars whole.
fn flattened(tree: Map, separator: char) -> Result<Map> {
    let tree = Value::Map(tree);
    let leaves = tree.leaves_joined("", separator);
    check_distinct(leaves.iter().map(|(name, _)| name.as_str()))?;
    Ok(regroup_lists(leaves.into_iter().map(|(name, value)| (name, value.clone())).collect(), separator))
}

impl WriteOptions {
    #[allow(clippy::mutable_key_type, reason = "only a tensor's label can change, and that is no part of its identity")]
    fn merge(&self, old: &Archive, format: Format, mut new: Document, is_unnamed: bool) -> Result<Merged> {
        let separator = new.separator();
        format.info().adapt(&mut new);
        let is_lone = old.root().tensor().is_some();
        // The paths of types start at the root, which is no map in either of these cases.
        let has_names = !is_lone && new.root.is_container();
        let new_types = if has_names { std::mem::take(&mut new.types) } else { PythonTypes::new() };
        let mut new = Value::Map(named(old, new, is_unnamed)?);
        let with_chunks = self.chunks.apply(format, &mut new, "")?;
        let (mut known, mut new) = (old.root().clone().into_map(&old.document.stem), new.into_map(""));
        self.name_appended_axes(&mut known, &mut new)?;
        if format.info().is_flat() {
            (known, new) = (regroup_lists(known, separator), flattened(new, separator)?);
        }
        let is_list = old.root().as_list().is_some();
        let mut merged = Merger::new(known, old.python_types().clone(), &self.replace).merge(new, &new_types)?;
        for Rows { old, added, .. } in &merged.rows {
            if added.chunks() != old.chunks() && with_chunks.contains(&ByIdentity(added.clone())) {
                let chunks =
                    old.chunks().map_or("no chunks".into(), |shape| format!("chunks of {}", tuple_text(shape)));
                return Err(old.annotate(err!(
                    InvalidArgument,
                    "it has {chunks}, and so do new rows; convert it to change that"
                )));
            }
        }
        if let Value::Map(map) = &mut merged.root {
            if is_lone && map.len() == 1 {
                merged.root = map.remove(&old.document.stem).unwrap_or_default();
            } else if is_list && (0..map.len()).all(|position| map.get(&position.to_string()).is_some()) {
                merged.root = Value::List(map.iter().map(|(_, item)| item.clone()).collect());
            }
        }
        Ok(merged)
    }

    fn check_same_meaning(&self, old: &Document, new: &Document) -> Result<()> {
        let replaced = Globs::new(&self.replace);
        for (name, attributes) in new.attributes.iter() {
            let name = name.to_string();
            let is_replaced = |key: &str| replaced.matches(&format!("{name}/{key}"));
            if let (Some(tensor), Some(attributes)) =
                (old.root.get(&name).and_then(Value::as_tensor), attributes.as_map())
            {
                cf::check_joinable(old.attributes_of(&name), attributes, is_replaced)
                    .map_err(|it| tensor.annotate(it))?;
            }
        }
        Ok(())
    }

    /// Moves the metadata and the attributes of `new` to `whole`, and returns a sentence for each that it has another
    /// value for.
    fn merge_attributes(&self, whole: &mut Document, new: &mut Document) -> Vec<String> {
        let (mut conflicts, replace) = (Vec::new(), Globs::new(&self.replace));
        let mut whole_dtypes = std::mem::take(&mut whole.metadata_dtypes);
        let all =
            std::mem::take(&mut new.attributes).into_entries().map(|(name, map)| (name.to_string(), map.into_map("")));
        for (name, entries) in all.chain([(String::new(), new.metadata.clone())]) {
            let known = if name.is_empty() { Some(&whole.metadata) } else { whole.attributes_of(&name) };
            let mut added = Map::new();
            for (key, value) in entries.into_entries() {
                let full_name = if name.is_empty() { key.to_string() } else { format!("{name}/{key}") };
                let old = known.and_then(|known| known.get(&key.to_string()));
                if old.is_none() || replace.matches(&full_name) {
                    if name.is_empty() {
                        whole_dtypes
                            .set(&full_name, new.metadata_dtypes.get(&full_name).or(whole_dtypes.get(&full_name)));
                    }
                    added.insert(key, value);
                } else if !old.is_some_and(|old| is_same(old, &value)) && self.metadata.get(&full_name).is_none() {
                    conflicts.push(format!(
                        "the file keeps its own value for {full_name:?}, unless that is replaced (--replace)"
                    ));
                }
            }
            whole.add_attributes(&name, added);
        }
        whole.metadata_dtypes = whole_dtypes;
        conflicts
    }

    /// If `is_unnamed`, the names in `new` were made up from those of files with one tensor each.
    pub(super) fn append_document(&self, path: &Path, new: Document, is_unnamed: bool) -> Result<Vec<String>> {
        self.append_locked(path, new, is_unnamed).map_err(|error| error.in_file(path.display()))
    }

    /// `None` if another appender has been quicker.
    fn create_unless_another_does(&self, path: &Path, new: &Document) -> Result<Option<Vec<String>>> {
        let is_late = Cell::new(false);
        let check = || {
            is_late.set(!self.durability.direct && path.exists());
            if is_late.get() { Err(err!(Io, "another writer has created it")) } else { Ok(()) }
        };
        let (format, new) = self.prepare(path, new.clone())?;
        match self.save_file(path, &new, format.plan(&new)?, Some(&check)) {
            Err(_) if is_late.get() => Ok(None),
            saved => saved.map(Some),
        }
    }

    /// The layout of the folder at `path`, or of the one that is to be created there.
    fn folder_layout(&self, path: &Path) -> Option<&'static FolderLayout> {
        let named = self.format_for(path).ok().and_then(|format| format.info().folder).filter(|_| !path.is_file());
        let found = || Input::of_path(path, &Settings::default()).ok()?.folder_format()?.info().folder;
        named.or_else(|| path.is_dir().then(found)?)
    }

    fn append_locked(&self, path: &Path, mut new: Document, is_unnamed: bool) -> Result<Vec<String>> {
        let path = &shards::single_path(path);
        let sharded =
            || err!(Unsupported, "a sharded set cannot be appended to; convert it together with the new tensors");
        if self.max_shard_size.is_some() {
            return Err(sharded());
        }
        let lock = loop {
            if let Some(layout) = self.folder_layout(path) {
                let update = FolderUpdate::lock(path, layout, self.durability, &self.workers.job(0))?;
                if update.exists() {
                    break Lock::Folder(update);
                }
                let (format, new) = self.prepare(path, new)?;
                let mut plan = format.plan(&new)?;
                let losses = self.accept(std::mem::take(&mut plan.losses))?;
                return save_folder(update.into_transaction()?, plan, &self.job(&new.root)).map(|()| losses);
            } else if let Some(lock) = AppendLock::acquire(path, &self.workers.job(0))? {
                break Lock::File(lock);
            } else if shards::index_paths(path).iter().any(|index| index.exists())
                || !split::parts_of(path, &self.workers.job(0)).is_empty()
            {
                return Err(sharded());
            } else if let Some(losses) = self.create_unless_another_does(path, &new)? {
                return Ok(losses);
            }
        };
        let settings = Settings { format: self.format, limits: self.limits, ..Settings::default() };
        let input = Input::of_path(path, &settings)?;
        let old = Archive::read(&input)?;
        if old.document.provenance.is_set {
            return Err(sharded());
        }
        // Of two formats that open alike, only the name or the option tells which is to be kept.
        let named_format = self.format_for(path).ok().filter(|format| format.info().opens_as == Some(old.format));
        let format = named_format.unwrap_or(old.format);
        self.check_same_meaning(&old.document, &new)?;
        let mut whole = Document { is_dotted: new.is_dotted, ..old.document.with_root(Value::Null) };
        let mut losses = self.merge_attributes(&mut whole, &mut new);
        let merged = self.merge(&old, format, new, is_unnamed)?;
        if !merged.rows.is_empty() {
            check_tree(&merged.root).map_err(|error| error.context("rows cannot be appended to labelled values"))?;
        }
        (whole.root, whole.types) = (merged.root, merged.types);
        let compression = self.compression.or(Some(old.document.compression));
        let options = Self { format: Some(format), compression, chunks: ChunkRules::default(), ..self.clone() };
        let options = Self { dim_names: Default::default(), ..options };
        let (_, whole) = options.prepare(path, whole)?;
        let mut plan = format.plan(&whole)?;
        losses.append(&mut plan.losses);
        let losses = self.accept(losses)?;

        let job = self.workers.job(whole.root.tensor_bytes().saturating_sub(old.root().tensor_bytes()));
        let is_done = match &lock {
            Lock::File(lock) => {
                let append = lock.file_to_change().map(|file| FileAppend {
                    file,
                    input: &input,
                    old: &old.document,
                    compression: self.compression,
                    rows: &merged.rows,
                    is_only_rows: merged.is_only_rows,
                    sync: self.durability.sync.unwrap_or(true),
                });
                append.map_or(Ok(false), |append| format.handler().append_in_place(&append, &whole, &job))?
            }
            Lock::Folder(update) => {
                let append = FolderAppend { path, update, input: &input, old: &old.document, rows: &merged.rows };
                format.handler().append_to_folder(&append, &whole, &job)?
            }
        };
        if is_done {
            return Ok(losses);
        }
        if let Some(skipped) = old.warnings().first() {
            bail!(Lossy, "appending would write the file anew, and lose what is not understood: {skipped}");
        }
        if let Some(what) = old.document.provenance.simplified {
            bail!(Lossy, "appending would write the file anew, and lose {what}; if that may go, convert it first");
        }
        if self.durability.direct {
            bail!(Unsupported, "appending would write the file anew, which cannot be done directly over it");
        }
        if let Lock::Folder(update) = lock {
            return save_folder(update.into_transaction()?, plan, &self.job(&whole.root)).map(|()| losses);
        }
        let check = || match input.is_replaced() {
            true => Err(err!(Io, "another writer has replaced the file meanwhile, so nothing was appended")),
            false => Ok(()),
        };
        options.save_file(path, &whole, plan, Some(&check))?;
        Ok(losses)
    }
}
