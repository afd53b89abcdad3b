//! What a file holds after an append: tensors and lists grow, new names are added, and nothing else changes unasked.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;

use super::{patterns::Globs, sparse_rows};
use crate::{
    dtype::DType,
    engine::LazyTensor,
    error::{Result, bail},
    formats::Rows,
    labelled::{append_to_stored, are_joinable},
    tree::{Key, Map, PythonTypes, Value, python_types::rest_of},
};

/// The old contents with the new ones in them.
pub(super) struct Merged {
    pub(super) root: Value,
    pub(super) types: PythonTypes,
    /// The tensors that have grown.
    pub(super) rows: Vec<Rows>,
    /// Whether that is all that has changed.
    pub(super) is_only_rows: bool,
    /// Whether something that the file had has been given more rows or items.
    pub(super) has_grown: bool,
}

pub(super) struct Merger<'a> {
    merged: Merged,
    replace: &'a Globs,
    /// By its path, the length that each list had before it grew.
    old_lengths: HashMap<String, usize>,
}

fn has_no_tensor(value: &Value) -> bool {
    match value {
        Value::List(items) => items.iter().all(has_no_tensor),
        Value::Map(map) => map.iter().all(|(_, value)| has_no_tensor(value)),
        other => other.tensor().is_none(),
    }
}

/// The name of the list, the position in it, and the rest of a name such as `log/3/loss`.
fn split_at_position(name: &str, separator: char) -> Option<(&str, usize, Option<&str>)> {
    name.match_indices(separator).find_map(|(at, _)| {
        let mut parts = name[at + 1..].splitn(2, separator);
        let digits = parts.next()?;
        let position = digits.parse().ok().filter(|position: &usize| position.to_string() == digits)?;
        Some((&name[..at], position, parts.next()))
    })
}

/// The entries of a flat file, with each list that holds no tensor put together again from the names of its items.
pub(super) fn regroup_lists(flat: Map, separator: char) -> Map {
    let mut lists: IndexMap<String, Option<Vec<Value>>> = IndexMap::new();
    for (key, value) in flat.iter() {
        let Some((name, position, rest)) = key.as_str().and_then(|key| split_at_position(key, separator)) else {
            continue;
        };
        let list = lists.entry(name.into()).or_insert_with(|| flat.get(name).is_none().then(Vec::new));
        let Some(items) = list else { continue };
        let (is_next, is_last) = (position == items.len(), position.checked_add(1) == Some(items.len()));
        match (rest, items.last_mut()) {
            _ if !has_no_tensor(value) => *list = None,
            (Some(rest), Some(Value::Map(item))) if is_last => _ = item.insert(rest, value.clone()),
            _ if !is_next => *list = None,
            (Some(rest), _) => items.push(Map::from_iter([(rest, value.clone())]).into()),
            (None, _) => items.push(value.clone()),
        }
    }
    lists.retain(|_, list| list.is_some());
    if lists.is_empty() {
        return flat;
    }
    let mut regrouped = Map::new();
    for (key, value) in flat.into_entries() {
        let list = key.as_str().and_then(|key| split_at_position(key, separator)).map(|(name, ..)| name);
        match list.and_then(|name| Some((name, lists.get_mut(name)?))) {
            Some((name, items)) => regrouped.extend(items.take().map(|items| (name, items))),
            None => _ = regrouped.insert(key, value),
        }
    }
    regrouped
}

/// The dtype that holds the strings of both.
fn common_string_dtype(first: &DType, second: &DType) -> Option<DType> {
    match (first, second) {
        (DType::Str(first @ 1..), DType::Str(second @ 1..)) => Some(DType::Str(*first.max(second))),
        (DType::Bytes(first @ 1..), DType::Bytes(second @ 1..)) => Some(DType::Bytes(*first.max(second))),
        _ => None,
    }
}

impl<'a> Merger<'a> {
    /// `replace` are globs for the names whose old values go.
    pub(super) fn new(old: Map, types: PythonTypes, replace: &'a Globs) -> Self {
        let merged = Merged { root: old.into(), types, rows: Vec::new(), is_only_rows: true, has_grown: false };
        Self { merged, replace, old_lengths: HashMap::new() }
    }

    pub(super) fn merge(mut self, new: Map, new_types: &PythonTypes) -> Result<Merged> {
        let new = Value::Map(new);
        if are_joinable(&self.merged.root, &new) {
            let Merged { root, rows, is_only_rows, .. } = &mut self.merged;
            *is_only_rows = append_labelled(root, &new, rows)?;
            self.merged.has_grown = true;
            return Ok(self.merged);
        }
        let added = self.entries(new.into_map("").into_entries(), None)?;
        if !added.is_empty() {
            let mut all = std::mem::take(&mut self.merged.root).into_map("");
            all.merge(added)?;
            (self.merged.root, self.merged.is_only_rows) = (all.into(), false);
        }
        self.add_types(new_types);
        Ok(self.merged)
    }

    /// Merges the entries of the container called `parent`, and returns those that the file has no name for yet.
    fn entries(&mut self, entries: impl Iterator<Item = (Key, Value)>, parent: Option<&str>) -> Result<Map> {
        let mut added = Map::new();
        for (key, value) in entries {
            let name = parent.map_or_else(|| key.to_string(), |parent| format!("{parent}/{key}"));
            let rest = self.value(&name, value).map_err(|error| error.in_tensor(&name))?;
            added.extend(rest.map(|rest| (key, rest)));
        }
        Ok(added)
    }

    /// Returns what is left to add under `name`.
    fn value(&mut self, name: &str, new: Value) -> Result<Option<Value>> {
        let is_replaced = self.replace.matches(name);
        let Some(old) = self.merged.root.get_mut(name) else {
            // In a flat file, the entries of a container have names of their own.
            let is_one_value = new.is_leaf() || (new.as_list().is_some() && has_no_tensor(&new));
            return if is_one_value { Ok(Some(new)) } else { self.container(name, new) };
        };
        if is_replaced {
            *old = new;
            let path = format!("/{name}");
            self.merged.types.retain(|known, _| rest_of(known, &path).is_none());
            self.merged.is_only_rows = false;
            return Ok(None);
        }
        match (old, new) {
            (Value::List(old), Value::List(new)) if old.iter().chain(&new).all(has_no_tensor) => {
                self.old_lengths.insert(format!("/{name}"), old.len());
                self.merged.is_only_rows &= new.is_empty();
                self.merged.has_grown |= !new.is_empty();
                old.extend(new);
            }
            (old, new) if are_joinable(old, &new) => {
                self.merged.is_only_rows &= append_labelled(old, &new, &mut self.merged.rows)?;
                self.merged.has_grown = true;
            }
            (old, new) if old.is_container() && new.is_container() => return self.container(name, new),
            (Value::Unreadable(error), _) => return Err(error.clone()),
            (_, Value::Unreadable(error)) => return Err(error),
            (Value::Tensor(old), Value::Tensor(new)) if old.rank() > 0 || new.rank() > 0 => {
                self.merged.has_grown |= !new.is_empty();
                let rows = grow(old, new)?;
                self.merged.is_only_rows &= rows.is_some();
                self.merged.rows.extend(rows);
                // The new rows need not be quantized as the old ones are.
                let path = format!("/{name}");
                if self.merged.types.get(&path).is_some_and(|it| it.get("quantization").is_some()) {
                    self.merged.types.insert(path, Map::new());
                }
            }
            (old, new) if old.is_sparse() && new.is_sparse() => {
                self.merged.rows.extend(sparse_rows::append(old, &new)?.into_iter().flatten());
                (self.merged.is_only_rows, self.merged.has_grown) = (false, true);
            }
            (Value::Tensor(old), Value::Tensor(new)) if old.load()? == new.load()? => {}
            (old, new) if *old == new && old.tensor().is_none() && !old.is_sparse() => {}
            (old, _) if old.labels_parts().is_some() => {
                bail!(Unsupported, "rows cannot be appended to labelled values")
            }
            (old, new) if is_scalar(old) && is_scalar(&new) => bail!(
                Lossy,
                "appending would overwrite the value that the file has; allow that (--replace {name}, or \
                 replace=[{name:?}]), or give it as a list, which grows"
            ),
            (old, new) => {
                bail!(TypeMismatch, "it is {}, so {} cannot be appended to it", old.describe(), new.describe())
            }
        }
        Ok(None)
    }

    fn container(&mut self, name: &str, new: Value) -> Result<Option<Value>> {
        let (is_list, entries) = (new.as_list().is_some(), new.into_map(""));
        let count = entries.len();
        let added = self.entries(entries.into_entries(), Some(name))?;
        if added.is_empty() {
            return Ok(None);
        }
        match self.merged.root.get_mut(name) {
            Some(Value::Map(old)) => old.merge(added)?,
            Some(Value::List(old)) => {
                for (key, item) in added.into_entries() {
                    if key != Key::Int(old.len() as i64) {
                        bail!(TypeMismatch, "it is a list, so the entry \"{key}\" cannot be appended to it");
                    }
                    old.push(item);
                    self.merged.has_grown = true;
                }
            }
            _ if is_list && added.len() == count => {
                return Ok(Some(Value::List(added.into_entries().map(|(_, item)| item).collect())));
            }
            _ => return Ok(Some(added.into())),
        }
        self.merged.is_only_rows = false;
        Ok(None)
    }

    /// Describes what was added. The items of a list that has grown have moved up.
    fn add_types(&mut self, new: &PythonTypes) {
        let moved = new.map_paths(|path| {
            let lists = path.match_indices('/').filter_map(|(at, _)| Some((at, self.old_lengths.get(&path[..at])?)));
            let Some((at, old_length)) = lists.into_iter().next() else { return Some(path.into()) };
            let (position, rest) = path[at + 1..].split_once('/').unwrap_or((&path[at + 1..], ""));
            let position = position.parse::<usize>().ok()? + old_length;
            Some(format!("{}/{position}{}{rest}", &path[..at], if rest.is_empty() { "" } else { "/" }))
        });
        let grown: HashSet<_> = self.merged.rows.iter().map(|rows| rows.grown.identity()).collect();
        let is_grown = |path: &str| {
            let tensor = path.get(1..).and_then(|name| self.merged.root.get(name)?.as_tensor());
            tensor.is_some_and(|tensor| grown.contains(&tensor.identity()))
        };
        for (path, description) in moved.iter().filter(|(path, _)| !is_grown(path)) {
            let mut merged = self.merged.types.get(path).unwrap_or(description).clone();
            for part in ["keys", "types"] {
                if let Some(Value::Map(more)) = description.get(part) {
                    let mut all = merged.get(part).and_then(Value::as_map).cloned().unwrap_or_default();
                    all.extend(more.clone().into_entries());
                    merged.insert(part, all);
                }
            }
            self.merged.types.insert(path, merged);
        }
        if new.is_torch() {
            self.merged.types.set_torch(true);
        }
    }
}

/// Adds blocks and samples to a map, or samples to a block. Returns whether only `rows` have been added.
fn append_labelled(old: &mut Value, new: &Value, rows: &mut Vec<Rows>) -> Result<bool> {
    append_to_stored(old, new, &mut |tensor, added| grow(tensor, added).map(|grown| rows.extend(grown)))
}

fn is_scalar(value: &Value) -> bool {
    value.as_tensor().map_or(value.as_map().is_none() && value.as_list().is_none(), |tensor| tensor.rank() == 0)
}

/// Adds rows to `tensor`, and returns what has happened, unless its old rows have changed too.
pub(super) fn grow(tensor: &mut LazyTensor, mut added: LazyTensor) -> Result<Option<Rows>> {
    let old = tensor.clone();
    // An empty list becomes an array of float64, which says nothing about what is to come.
    let is_empty_list = |tensor: &LazyTensor| tensor.shape() == [0] && *tensor.dtype() == DType::Float64;
    if is_empty_list(&added) {
        added = old.slice(&[(..0).into()])?;
    } else if is_empty_list(&old) {
        *tensor = added.slice(&[(..0).into()])?;
    } else if let Some(dtype) = common_string_dtype(old.dtype(), added.dtype()) {
        (*tensor, added) = (old.widened_for(&dtype)?, added.widened_for(&dtype)?);
    }
    let is_unchanged = (tensor.dtype(), tensor.shape()) == (old.dtype(), old.shape());
    *tensor = LazyTensor::concat(&[tensor.clone(), added.clone()])?;
    Ok(is_unchanged.then(|| Rows { old, added, grown: tensor.clone() }))
}
