//! Adding rows and tensors to a file.

use std::{cell::Cell, path::Path};

use super::{
    Archive, WriteOptions,
    merge::{Merged, Merger, regroup_lists},
    patterns::Glob,
    save::Document,
};
use crate::{
    engine::LazyTensor,
    error::{Result, bail, err},
    formats::{Format, Growth, Input, Request, Settings, shards},
    labelled::check_tree,
    storage::AppendLock,
    tree::{Map, PythonTypes, Value, check_distinct},
};

/// Gives new tensors that have no name of their own the name of the tensor that they extend.
fn named(old: &Archive, new: Document) -> Result<Map> {
    let is_lone = |value: &Value| value.tensor().is_some();
    // Where saving one tensor drops its name, the same call can add to that file.
    let loses_name =
        old.format.handler().drops_name() && matches!(new.root.leaves("")[..], [(_, only)] if is_lone(only));
    if is_lone(old.root()) && (new.is_unnamed || is_lone(&new.root) || loses_name) {
        let leaves = new.root.leaves("");
        let parts: Vec<_> =
            leaves.iter().filter_map(|(_, value)| value.tensor()).map(|part| part.cloned()).collect::<Result<_>>()?;
        return Ok(Map::from_iter([(&*old.stem, LazyTensor::concat(&parts)?)]));
    }
    match (&new.stem, is_lone(&new.root)) {
        (None, true) => match &old.tensors()?[..] {
            [(only, _)] => Ok(new.root.into_map(only)),
            all => {
                bail!(InvalidArgument, "the file has {} tensors, so the rows must come with the name of one", all.len())
            }
        },
        (stem, _) => Ok(new.root.into_map(stem.as_deref().unwrap_or(&old.stem))),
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
    fn merge(&self, old: &Archive, format: Format, mut new: Document) -> Result<Merged> {
        let separator = if new.is_dotted { '.' } else { '/' };
        if !new.is_dotted {
            format.handler().adapt(&mut new.root);
        }
        let is_lone = old.root().tensor().is_some();
        // The paths of types start at the root, which is no map in either of these cases.
        let has_names = !is_lone && new.root.is_container();
        let new_types = if has_names { std::mem::take(&mut new.types) } else { PythonTypes::new() };
        let (mut known, mut new) = (old.root().clone().into_map(&old.stem), named(old, new)?);
        if format.handler().is_flat() {
            (known, new) = (regroup_lists(known, separator), flattened(new, separator)?);
        }
        let is_list = old.root().as_list().is_some();
        let mut merged = Merger::new(known, old.python_types().clone(), &self.replace).merge(new, &new_types)?;
        if let Value::Map(map) = &mut merged.root {
            if is_lone && map.len() == 1 {
                merged.root = map.remove(&old.stem).unwrap_or_default();
            } else if is_list && (0..map.len()).all(|position| map.get(&position.to_string()).is_some()) {
                merged.root = Value::List(map.iter().map(|(_, item)| item.clone()).collect());
            }
        }
        Ok(merged)
    }

    /// The file's metadata with the entries that it lacks, and a sentence for each that it has another value for.
    fn merge_metadata(&self, old: &Map, new: Map) -> (Map, Vec<String>) {
        let (mut merged, mut losses) = (old.clone(), Vec::new());
        for (key, value) in new.into_entries() {
            let name = key.to_string();
            if old.get(&name).is_none() || self.replace.iter().any(|glob| Glob::new(glob).matches(&name)) {
                merged.insert(key, value);
            } else if old.get(&name) != Some(&value) && self.metadata.get(&name).is_none() {
                losses.push(format!("the file has another value for the metadata {name:?}, and keeps it unless it is replaced (--replace)"));
            }
        }
        (merged, losses)
    }

    pub(super) fn append_document(&self, path: &Path, new: Document) -> Result<Vec<String>> {
        self.append_locked(path, new).map_err(|error| error.in_file(path.display()))
    }

    /// `None` if another appender has been quicker.
    fn create_unless_another_does(&self, path: &Path, new: &Document) -> Result<Option<Vec<String>>> {
        let is_late = Cell::new(false);
        let check = || {
            is_late.set(!self.durability.direct && path.exists());
            if is_late.get() { Err(err!(Io, "another writer has created it")) } else { Ok(()) }
        };
        let save = |format: Format, request: Request<'_>| {
            self.save_file(path, new, format.handler().plan(request)?, Some(&check))
        };
        match self.with_request(path, new, save) {
            Err(_) if is_late.get() => Ok(None),
            saved => saved.map(Some),
        }
    }

    fn append_locked(&self, path: &Path, mut new: Document) -> Result<Vec<String>> {
        let path = &shards::single_path(path);
        let sharded =
            || err!(Unsupported, "a sharded set cannot be appended to; convert it together with the new tensors");
        if self.max_shard_size.is_some() {
            return Err(sharded());
        }
        let lock = loop {
            if let Some(lock) = AppendLock::acquire(path, &self.workers.job(0))? {
                break lock;
            } else if shards::index_paths(path).iter().any(|index| index.exists()) {
                return Err(sharded());
            } else if let Some(losses) = self.create_unless_another_does(path, &new)? {
                return Ok(losses);
            }
        };
        let settings = Settings { format: self.format, limits: self.limits, ..Settings::default() };
        let input = Input::of_path(path, &settings)?;
        let old = Archive::read(&input)?;
        if old.contents.is_set {
            return Err(sharded());
        }
        let (metadata, conflicts) = self.merge_metadata(old.metadata(), std::mem::take(&mut new.metadata));
        let conflicts = new.accept(conflicts)?;
        let (tolerates_losses, is_dotted) = (new.tolerates_losses, new.is_dotted);
        // Of two formats that open alike, only the name or the option tells which is to be kept.
        let named_format = self.format_for(path).ok().filter(|format| format.handler().opens_as() == Some(old.format));
        let format = named_format.unwrap_or(old.format);
        let merged = self.merge(&old, format, new)?;
        if !merged.rows.is_empty() {
            check_tree(&merged.root).map_err(|error| error.context("rows cannot be appended to labelled values"))?;
        }
        let whole = Document {
            root: merged.root,
            metadata,
            types: merged.types,
            stem: Some(old.stem.clone()),
            is_dotted,
            tolerates_losses,
            ..Document::default()
        };
        let options = Self {
            format: Some(format),
            compression: self.compression.or(Some(old.contents.compression)),
            ..self.clone()
        };
        let losses = options.with_request(path, &whole, |format, request| {
            let plan = format.handler().plan(request)?;
            let losses = whole.accept(plan.losses.clone())?;
            let sync = self.durability.sync.unwrap_or(true);
            let growth = lock.file_to_change().map(|file| Growth {
                file,
                input: &input,
                old: &old.contents,
                compression: self.compression,
                rows: &merged.rows,
                is_only_rows: merged.is_only_rows,
                sync,
            });
            let job = self.workers.job(whole.root.tensor_bytes().saturating_sub(old.root().tensor_bytes()));
            if growth.map_or(Ok(false), |growth| format.handler().append_in_place(&growth, request, &job))? {
                return Ok(losses);
            }
            if let Some(skipped) = old.warnings().first() {
                bail!(Lossy, "appending would write the file anew, and lose what is not understood: {skipped}");
            }
            if self.durability.direct {
                bail!(Unsupported, "appending would write the file anew, which cannot be done directly over it");
            }
            let check = || match input.is_replaced() {
                true => Err(err!(Io, "another writer has replaced the file meanwhile, so nothing was appended")),
                false => Ok(()),
            };
            options.save_file(path, &whole, plan, Some(&check))
        })?;
        Ok([conflicts, losses].concat())
    }
}
