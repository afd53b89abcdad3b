//! Renames the leaves of a tree, and carries along what refers to them by name.

use std::collections::{HashMap, HashSet};

use super::{Archive, attributes::Names, patterns::Renames};
use crate::{
    error::{Result, bail},
    formats::Document,
    tree::{Key, Map, PythonTypes, TAG, Value},
};

/// Stands for any child of a container, or any parameter of a module, in a name that is put through the rules.
const ANY_CHILD: &str = "\u{1}";

/// `name` split after so many of its `/`-separated parts.
fn split_after(name: &str, parts: usize) -> Option<(&str, &str)> {
    let Some(last) = parts.checked_sub(1) else { return Some(("", name)) };
    let (slash, _) = name.match_indices('/').nth(last)?;
    Some((&name[..slash], &name[slash + 1..]))
}

/// The new name of the value called `name`, or of the root, and the value with its new keys.
/// `None` if the new names do not fit its nesting.
fn rename_nested(value: &Value, name: Option<&str>, rename: &dyn Fn(&str) -> String) -> Option<(String, Value)> {
    let parts = name.map_or(0, |name| name.split('/').count());
    if let Some(name) = name.filter(|_| value.is_leaf()) {
        let new_name = rename(name);
        return (new_name.split('/').count() == parts).then(|| (new_name, value.clone()));
    }
    if !value.is_container() || value.get(TAG).is_some() {
        return None;
    }
    let (mut new_name, mut renamed) = (None, Map::new());
    for (key, child) in value.clone().into_map("").into_entries() {
        let text = key.to_string();
        let child_name = name.map_or_else(|| text.clone(), |name| format!("{name}/{text}"));
        let (new_child_name, child) = rename_nested(&child, Some(&child_name), rename)?;
        let (parent, new_key) = split_after(&new_child_name, parts)?;
        if new_name.get_or_insert_with(|| parent.to_owned()) != parent || renamed.get(new_key).is_some() {
            return None;
        }
        renamed.insert(if new_key == text { key } else { new_key.into() }, child);
    }
    let is_list = value.as_list().is_some() && renamed.iter().all(|(key, _)| matches!(key, Key::Int(_)));
    let renamed =
        if is_list { Value::List(renamed.into_entries().map(|(_, item)| item).collect()) } else { renamed.into() };
    Some((new_name.unwrap_or_default(), renamed))
}

/// The new names of the leaves of one tree.
pub(super) struct NewNames {
    /// `None` for one that is left out.
    leaves: HashMap<String, Option<String>>,
    /// For a function, which knows only leaves: what their names show to have become of each group or module. The names
    /// end with their separators.
    groups: Option<HashMap<String, String>>,
    has_changes: bool,
}

/// The prefixes of `name` that end with one of `separators`, the longest first.
fn prefixes<'a>(name: &'a str, separators: &[char]) -> impl Iterator<Item = &'a str> {
    name.rmatch_indices(separators).map(|(at, _)| &name[..=at])
}

impl NewNames {
    pub(super) fn new(is_by_function: bool) -> Self {
        Self { leaves: HashMap::new(), groups: is_by_function.then(HashMap::new), has_changes: false }
    }

    /// Returns `true` if the leaf stays.
    pub(super) fn insert(&mut self, name: &str, new_name: Option<String>) -> bool {
        if let (Some(groups), Some(new_name)) = (&mut self.groups, &new_name) {
            let keeps_nesting = name.matches('/').count() == new_name.matches('/').count();
            let [old_groups, new_groups] = [name, new_name].map(|name| prefixes(name, &['/']));
            let [old_modules, new_modules] = [name, new_name].map(|name| prefixes(name, &['/', '.']).chain([""]));
            let containers = old_groups.zip(new_groups).filter(|_| keeps_nesting);
            for (old, new) in containers.chain(old_modules.zip(new_modules)).filter(|(old, _)| !old.is_empty()) {
                if !groups.contains_key(old) {
                    groups.insert(old.into(), new.into());
                }
            }
        }
        let stays = new_name.is_some();
        self.has_changes |= new_name.as_ref().is_some_and(|new_name| new_name != name);
        self.leaves.insert(name.into(), new_name);
        stays
    }

    /// The new name of a leaf, or of [`ANY_CHILD`] of a group. `None` if it is left out.
    pub(super) fn get(&self, name: &str, rules: &Renames<'_>) -> Option<String> {
        if let Some(known) = self.leaves.get(name) {
            return known.clone();
        }
        let group =
            self.groups.as_ref().zip(name.strip_suffix(ANY_CHILD)).and_then(|(groups, group)| groups.get(group));
        Some(group.map_or_else(|| rules.apply(name), |group| format!("{group}{ANY_CHILD}")))
    }

    /// The tree with new names. It keeps its nesting if the names fit that, and is else flat.
    pub(super) fn rename_tree(&self, root: Value, stem: &str) -> Result<Value> {
        if !self.has_changes && root.is_container() {
            return Ok(root);
        }
        let rename = |name: &str| self.leaves.get(name).cloned().flatten().unwrap_or_else(|| name.into());
        if let Some((_, nested)) = rename_nested(&root, None, &rename) {
            return Ok(nested);
        }
        let mut flat = Map::new();
        for (name, value) in root.leaves(stem) {
            if flat.insert(rename(&name), value.clone()).is_some() {
                bail!(InvalidArgument, "renaming gives {name:?} the name {:?}, which is taken", rename(&name));
            }
        }
        Ok(flat.into())
    }
}

/// The way from an input to what a conversion has made of it.
pub(super) struct Move<'a> {
    pub(super) input: &'a Archive,
    pub(super) output: &'a Value,
    /// What a name of the input is in the output, if it lies under the chosen root.
    pub(super) new_name: &'a dyn Fn(&str) -> Option<String>,
}

impl Move<'_> {
    /// The path that the value at `path` has in the output, if it is still there.
    fn new_path(&self, path: &str) -> Option<String> {
        let old = path.strip_prefix('/').map_or(Some(self.input.root()), |name| self.input.root().get(name))?;
        let new_path = if !old.is_container() || (old.is_leaf() && !path.is_empty()) {
            let name = (self.new_name)(path.strip_prefix('/').unwrap_or(&self.input.document.stem))?;
            if self.output.is_container() { format!("/{name}") } else { String::new() }
        } else {
            let child = (self.new_name)(&format!("{path}/{ANY_CHILD}")[1..])?;
            child.rsplit_once('/').map_or(String::new(), |(name, _)| format!("/{name}"))
        };
        let new = new_path.strip_prefix('/').map_or(Some(self.output), |name| self.output.get(name))?;
        (new.is_container() == old.is_container()).then_some(new_path)
    }

    pub(super) fn python_types(&self) -> PythonTypes {
        let old = self.input.python_types();
        let mut types = old.map_paths(|path| self.new_path(path));
        let mut versions: indexmap::IndexMap<String, Map> = indexmap::IndexMap::new();
        for (path, _) in old.iter() {
            for (module, version) in old.module_versions(path).into_iter().flat_map(Map::iter) {
                if let Some((path, module)) = self.new_module(path, &module.to_string()) {
                    versions.entry(path).or_default().insert(module, version.clone());
                }
            }
        }
        for (path, versions) in versions {
            types.set_module_versions(&path, versions);
        }
        types
    }

    /// For a module of the state dict at `path`: the path of its state dict in the output, and its prefix in that.
    fn new_module(&self, path: &str, module: &str) -> Option<(String, String)> {
        let dot = if module.is_empty() { "" } else { "." };
        let name = (self.new_name)(&format!("{path}/{module}{dot}{ANY_CHILD}")[1..])?;
        let is_map =
            |&(slash, _): &(usize, &str)| self.output.get(&name[..slash]).is_some_and(|it| it.as_map().is_some());
        let (path, parameter) = match name.rmatch_indices('/').find(is_map) {
            Some((slash, _)) => (format!("/{}", &name[..slash]), &name[slash + 1..]),
            None if name.contains('/') => return None,
            None => (String::new(), &*name),
        };
        Some((path, parameter.rsplit_once('.').map_or("", |(module, _)| module).into()))
    }

    /// Gives `output` the attributes of what is still there. Those of a group that has become the root are metadata.
    pub(super) fn move_attributes(&self, output: &mut Document) {
        let names = Names::of(self.output);
        for (name, attributes) in std::mem::take(&mut output.attributes).into_entries() {
            let name = name.to_string();
            let new_name = match self.input.root().get(&name).filter(|value| value.is_leaf()) {
                Some(_) => {
                    (self.new_name)(&name).map(|name| if self.output.is_container() { name } else { String::new() })
                }
                None => (self.new_name)(&format!("{name}/{ANY_CHILD}"))
                    .map(|child| child.rsplit_once('/').map_or("", |(group, _)| group).into()),
            };
            if let Some(name) = new_name.filter(|name| name.is_empty() || names.contains(name)) {
                output.add_attributes(&name, attributes.into_map(""));
            }
        }
    }

    /// Brings the ties in the input's `metadata` up to date.
    pub(super) fn update_ties(&self, metadata: &mut Map) {
        let ties = self.input.tied_names();
        let aliases: HashSet<_> = ties.iter().map(|(alias, _)| *alias).collect();
        if !aliases.is_empty() {
            metadata.retain(|key| !aliases.contains(key));
        }
        for (alias, stored) in ties {
            let (Some(alias), Some(stored)) = ((self.new_name)(alias), (self.new_name)(stored)) else { continue };
            if self.output.get(&alias).is_some_and(|tensor| Some(tensor) == self.output.get(&stored)) {
                metadata.insert(alias, stored);
            }
        }
    }
}
