//! Adding rows and tensors to a file.

use std::path::Path;

use super::{Archive, WriteOptions, save::Document};
use crate::{
    engine::LazyTensor,
    error::{Result, bail, err},
    formats::{Growth, Input, Rows, Settings, shards},
    labelled::check_tree,
    storage::{as_url, lock_folder, lock_for_update},
    tree::{Map, Value, check_distinct},
};

/// The old contents with the new ones in them.
struct Merged {
    root: Value,
    rows: Vec<Rows>,
    is_only_rows: bool,
}

/// Gives new tensors that have no name of their own the name of the tensor that they extend.
fn named(old: &Archive, new: Document) -> Result<Map> {
    let is_lone = |value: &Value| value.tensor().is_some();
    // Where converting one tensor drops its name, the same conversion can add to that file.
    let loses_name = old.format.handler().drops_name()
        && new.stem.is_some()
        && matches!(new.root.leaves("")[..], [(_, only)] if is_lone(only));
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

/// Makes way for each list without tensors in `new`: it replaces the old one whole, not entry by entry.
fn replace_lists(merged: &mut Merged, new: &Value, name: Option<&str>, separator: char) {
    let is_plain = |value: &Value| value.leaves("").iter().all(|(_, it)| it.tensor().is_none() && !it.is_sparse());
    let mut below = |key: String, child: &Value| {
        let name = name.map_or(key.clone(), |name| format!("{name}{separator}{key}"));
        replace_lists(merged, child, Some(&name), separator);
    };
    match (new, name) {
        (Value::List(_), Some(name)) if is_plain(new) => match merged.root.get_mut(name) {
            Some(known) if known.as_list().is_some() && is_plain(known) => {
                merged.is_only_rows &= known == new;
                *known = new.clone();
            }
            Some(_) => {}
            // In a flat file, the entries have names of their own.
            None => {
                let Value::Map(all) = &mut merged.root else { return };
                let is_entry = |key: &str| {
                    let rest =
                        key.strip_prefix(name).and_then(|rest| rest.strip_prefix(separator)?.split(separator).next());
                    rest.is_some_and(|position| position.parse::<usize>().is_ok())
                };
                let entries = std::mem::take(all).into_entries();
                all.extend(entries.filter(|(key, value)| !(is_entry(&key.to_string()) && is_plain(value))));
            }
        },
        (Value::List(items), _) => items.iter().enumerate().for_each(|(at, item)| below(at.to_string(), item)),
        (Value::Map(map), _) if new.is_container() => map.iter().for_each(|(key, item)| below(key.to_string(), item)),
        _ => {}
    }
}

/// `dotted` is the tree that `new` was flattened from, with dots.
fn merge(old: &Archive, new: Map, dotted: Option<Value>) -> Result<Merged> {
    let is_lone = old.root().tensor().is_some();
    let root = if is_lone { old.root().clone().into_map(&old.stem).into() } else { old.root().clone() };
    let mut merged = Merged { root, rows: Vec::new(), is_only_rows: true };
    let mut rest = Value::Map(new);
    match &dotted {
        Some(tree) => replace_lists(&mut merged, tree, None, '.'),
        None => replace_lists(&mut merged, &rest, None, '/'),
    }
    rest.retain_leaves("", &mut |name, value| {
        let Some(known) = merged.root.get_mut(name) else { return Ok(true) };
        match (known.tensor(), value.tensor()) {
            (Some(known_tensor), Some(rows)) => {
                let parts = [known_tensor?.clone(), rows?.clone()];
                let grown = LazyTensor::concat(&parts).map_err(|error| error.in_tensor(name))?;
                *known = grown.clone().into();
                let [old, added] = parts;
                merged.rows.push(Rows { old, added, grown });
            }
            (None, None) if known.is_leaf() && !known.is_sparse() && !value.is_sparse() => {
                merged.is_only_rows &= known == value;
                *known = value.clone();
            }
            _ => bail!(
                TypeMismatch,
                "{name:?} is {}, so {} cannot be appended to it",
                known.describe(),
                value.describe()
            ),
        }
        Ok(false)
    })?;
    if !rest.is_leaf() {
        let mut all = std::mem::take(&mut merged.root).into_map("");
        all.merge(rest.into_map(""))?;
        (merged.root, merged.is_only_rows) = (all.into(), false);
    } else if is_lone {
        merged.root = merged.root.get(&old.stem).cloned().unwrap_or_default();
    }
    Ok(merged)
}

impl WriteOptions {
    pub(super) fn append_document(&self, path: &Path, new: Document) -> Result<Vec<String>> {
        self.append_locked(path, new).map_err(|error| error.in_file(path.display()))
    }

    fn append_locked(&self, path: &Path, mut new: Document) -> Result<Vec<String>> {
        if as_url(path).is_some() {
            bail!(Unsupported, "a remote file cannot be appended to; convert it together with the new tensors");
        }
        let path = shards::without_index_suffix(path);
        let sharded =
            || err!(Unsupported, "a sharded set cannot be appended to; convert it together with the new tensors");
        if self.max_shard_size.is_some() {
            return Err(sharded());
        }
        let file = loop {
            if let Some(file) = lock_for_update(path)? {
                break file;
            }
            let _creating = lock_folder(path);
            if !path.exists() {
                return if shards::index_path(path).exists() { Err(sharded()) } else { self.save_document(path, &new) };
            }
        };
        let settings = Settings { format: self.format, ..Settings::default() };
        let input = Input::of_path(path, &settings)?;
        let old = Archive::read(&input)?;
        if old.contents.is_set {
            return Err(sharded());
        }
        let mut metadata = old.metadata().clone();
        metadata.extend(std::mem::take(&mut new.metadata).into_entries());
        let tolerates_losses = new.tolerates_losses;
        // Of two formats that open alike, only the name or the option tells which is to be kept.
        let named_format = self.format_for(path).ok().filter(|format| format.handler().opens_as() == Some(old.format));
        let format = named_format.unwrap_or(old.format);
        let mut dotted = None;
        if new.is_dotted && format.handler().is_flat() && new.root.is_container() {
            let leaves = new.root.leaves_joined("", '.');
            check_distinct(leaves.iter().map(|(name, _)| name.as_str()))?;
            let flat: Map = leaves.into_iter().map(|(name, value)| (name, value.clone())).collect();
            dotted = Some(std::mem::replace(&mut new.root, flat.into()));
        }
        let merged = merge(&old, named(&old, new)?, dotted)?;
        if !merged.rows.is_empty() {
            check_tree(&merged.root).map_err(|error| error.context("rows cannot be appended to labelled values"))?;
        }
        let whole = Document {
            root: merged.root,
            metadata,
            stem: Some(old.stem.clone()),
            tolerates_losses,
            ..Document::default()
        };
        let options = Self {
            format: Some(format),
            compression: self.compression.or(Some(old.contents.compression)),
            ..self.clone()
        };
        options.with_request(path, &whole, |format, request| {
            let plan = format.handler().plan(request)?;
            let losses = whole.accept(plan.losses.clone())?;
            let sync = self.durability.sync.unwrap_or(true);
            let growth = Growth {
                file: &file,
                input: &input,
                old: &old.contents,
                compression: self.compression,
                rows: &merged.rows,
                is_only_rows: merged.is_only_rows,
                sync,
            };
            let job = self.workers.job(whole.root.tensor_bytes().saturating_sub(old.root().tensor_bytes()));
            if format.handler().append_in_place(&growth, request, &job)? {
                return Ok(losses);
            }
            if let Some(skipped) = old.warnings().first() {
                bail!(Lossy, "appending would write the file anew, and lose what is not understood: {skipped}");
            }
            if self.durability.direct {
                bail!(Unsupported, "appending would write the file anew, which cannot be done directly over it");
            }
            options.save_file(path, &whole, plan, Some(&input))
        })
    }
}
