//! The attributes of tensors and groups.

use std::collections::HashSet;

use super::{Archive, WriteOptions};
use crate::{
    error::{Result, bail},
    formats::Document,
    tree::{Map, Value},
};

/// The names in a tree, which in a flat one include the groups that its names imply.
pub(super) struct Names<'a> {
    root: &'a Value,
    groups: std::cell::OnceCell<HashSet<&'a str>>,
}

impl<'a> Names<'a> {
    pub(super) fn of(root: &'a Value) -> Self {
        Self { root, groups: Default::default() }
    }

    pub(super) fn contains(&self, name: &str) -> bool {
        let groups = || {
            let keys = self.root.as_map().into_iter().flat_map(Map::iter).filter_map(|(key, _)| key.as_str());
            keys.flat_map(|key| key.match_indices('/').map(|(slash, _)| &key[..slash])).collect()
        };
        self.root.get(name).is_some() || self.groups.get_or_init(groups).contains(name)
    }
}

/// ```
/// use tensorcask::{Map, Tensor, Value, WriteOptions};
///
/// # let folder = tempfile::tempdir()?; std::env::set_current_dir(&folder)?;
/// let field = Value::from(Map::from_iter([("t", Tensor::from_vec(vec![280f32, 281.5], &[2])?)]));
/// let options = WriteOptions::new().attribute("t", "units", "K").default_attribute("t", "units", "1");
/// options.save("field.cask", &field)?;
///
/// let archive = tensorcask::open("field.cask")?;
/// assert_eq!(archive.attributes_of("t").and_then(|all| all.get("units")), Some(&"K".into()));
/// assert!(archive.format().has_attributes() && archive.attributes().len() == 1);
/// # Ok::<(), tensorcask::Error>(())
/// ```
impl Archive {
    /// By the name of each tensor or group that has attributes, a map of them. The root's are the
    /// [`metadata`](Self::metadata).
    pub fn attributes(&self) -> &Map {
        &self.whole_document().attributes
    }

    /// The attributes of the tensor or group called `name`, if it has any. A file's lone tensor has the metadata.
    pub fn attributes_of(&self, name: &str) -> Option<&Map> {
        if let Some(attributes) = self.on_demand.as_ref().and_then(|parts| parts.attributes_of(name)) {
            return Some(attributes);
        }
        let is_root = || name == self.document.stem && self.on_demand.is_none() && !self.root().is_container();
        self.document.attributes_of(name).or_else(|| Some(self.metadata()).filter(|all| !all.is_empty() && is_root()))
    }
}

impl WriteOptions {
    /// Sets an attribute of the tensor or group called `name`. A name that the file will not have fails the write.
    pub fn attribute(mut self, name: &str, key: &str, value: impl Into<Value>) -> Self {
        let mut all = self.attributes.insert(name, Value::Null).map(|all| all.into_map("")).unwrap_or_default();
        all.insert(key, value);
        self.attributes.insert(name, all);
        self
    }

    /// As [`attribute`](Self::attribute), unless that attribute has been set.
    pub fn default_attribute(self, name: &str, key: &str, value: impl Into<Value>) -> Self {
        let is_set = self.attributes.get(name).and_then(Value::as_map).is_some_and(|all| all.get(key).is_some());
        if is_set { self } else { self.attribute(name, key, value) }
    }

    pub(super) fn add_attributes_to(&self, document: &mut Document) -> Result<()> {
        if self.attributes.is_empty() {
            return Ok(());
        }
        let root = document.root.clone();
        let names = Names::of(&root);
        for (name, attributes) in self.attributes.iter() {
            let (name, attributes) = (name.to_string(), attributes.clone().into_map(""));
            let is_root = name.trim_matches('/').is_empty() || (!root.is_container() && name == document.stem);
            if !is_root && !names.contains(&name) {
                bail!(NoSuchTensor, "attributes are given for {name:?}, but nothing is called so");
            }
            document.add_attributes(if is_root { "" } else { &name }, attributes);
        }
        Ok(())
    }
}
