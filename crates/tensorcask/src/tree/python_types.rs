//! The Python types of a tree's values, which the tree itself does not tell apart.

use super::{Map, Value};

/// The key that marks a tree as coming from torch. It is no path, since paths are empty or start with a slash.
const FRAMEWORK: &str = "framework";

/// Says which lists of a tree are tuples, which tensors are `Parameter`s, and so on, so that a checkpoint comes back
/// as it was saved. Only Python and PyTorch files make use of it.
///
/// It maps paths to descriptions, which docs/python-types.md lists. The root's path is empty, and each key below it
/// adds a slash and itself. A description that does not fit its value is ignored.
///
/// ```
/// use tensorcask::{Map, PythonTypes, Value, WriteOptions};
///
/// # let folder = tempfile::tempdir()?; std::env::set_current_dir(&folder)?;
/// let mut types = PythonTypes::new();
/// types.insert("/betas", Map::from_iter([("type", "tuple")]));
/// types.set_torch(true);
/// let root = Value::from(Map::from_iter([("betas", vec![Value::from(0.9), 0.999.into()])]));
/// WriteOptions::new().python_types(types.clone()).save("run.pt", &root)?;
///
/// let archive = tensorcask::open("run.pt")?;
/// assert_eq!(archive.python_types(), &types);
/// assert!(types.is_torch() && !types.is_empty() && types.iter().count() == 1);
/// assert_eq!(types.below("/betas").get(""), types.get("/betas"));
///
/// let mut outer = PythonTypes::new();
/// outer.extend_below("/optimizer", &types);
/// assert!(outer.as_map().get("/optimizer/betas").is_some());
/// # Ok::<(), tensorcask::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PythonTypes(Map);

impl PythonTypes {
    /// No types: lists, dicts and plain tensors throughout.
    pub fn new() -> Self {
        Self::default()
    }

    /// Returns `true` if there is nothing to store.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The form in which it is stored.
    pub fn as_map(&self) -> &Map {
        &self.0
    }

    /// Returns `true` if the tensors come from torch.
    pub fn is_torch(&self) -> bool {
        self.0.get(FRAMEWORK).and_then(Value::as_str) == Some("torch")
    }

    /// Says whether the tensors come from torch.
    pub fn set_torch(&mut self, is_torch: bool) {
        if is_torch {
            self.0.insert(FRAMEWORK, "torch");
        } else {
            self.0.remove(FRAMEWORK);
        }
    }

    /// The description of the value at `path`.
    pub fn get(&self, path: &str) -> Option<&Map> {
        self.0.get(path)?.as_map()
    }

    /// Describes the value at `path`.
    pub fn insert(&mut self, path: impl Into<String>, description: Map) {
        self.0.insert(path.into(), description);
    }

    /// Each path with its description.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Map)> {
        self.0.iter().filter_map(|(path, description)| Some((path.as_str()?, description.as_map()?)))
    }

    /// The types of the value at `path` and of all within it, as if that were the root.
    #[must_use]
    pub fn below(&self, path: &str) -> Self {
        self.map_paths(|full| rest_of(full, path).map(str::to_owned))
    }

    /// Adds the types of a tree that is placed at `path`.
    pub fn extend_below(&mut self, path: &str, other: &Self) {
        for (inner, description) in other.iter() {
            self.insert(format!("{path}{inner}"), description.clone());
        }
        if other.is_torch() {
            self.set_torch(true);
        }
    }

    /// Moves each description to the path that `change` returns, or drops it.
    pub(crate) fn map_paths(&self, mut change: impl FnMut(&str) -> Option<String>) -> Self {
        let mut changed = Self::new();
        for (path, description) in self.iter() {
            if let Some(path) = change(path) {
                changed.insert(path, description.clone());
            }
        }
        changed.set_torch(self.is_torch());
        changed
    }

    /// Keeps the descriptions for which `keep` returns `true`.
    pub(crate) fn retain(&mut self, mut keep: impl FnMut(&str, &Map) -> bool) {
        self.0.0.retain(|path, description| match (path.as_str(), description.as_map()) {
            (Some(path), Some(description)) => keep(path, description),
            _ => true,
        });
    }

    /// The versions of the modules of the state dict at `path`, by their prefixes: torch's `_metadata`.
    pub(crate) fn module_versions(&self, path: &str) -> Option<&Map> {
        self.get(path)?.get("attributes")?.as_map()?.get("_metadata")?.as_map()
    }

    /// Describes the map at `path` as a state dict with these versions.
    pub(crate) fn set_module_versions(&mut self, path: &str, versions: Map) {
        let mut inner = Self::new();
        inner.insert("/attributes/_metadata", Map::from_iter([("type", ORDERED_DICT)]));
        let description = Map::from_iter([
            ("type", Value::from(ORDERED_DICT)),
            ("attributes", Map::from_iter([("_metadata", versions)]).into()),
            ("types", inner.0.into()),
        ]);
        self.insert(path, description);
    }
}

pub(crate) const ORDERED_DICT: &str = "collections.OrderedDict";
/// The type of an object that the tree holds only as plain data, and that is never made again.
pub(crate) const OBJECT: &str = "object";

/// Adds values to a description, under `part`. `types` are theirs, with paths that start at their keys.
pub(crate) fn attach(description: &mut Map, part: &str, values: Map, types: &PythonTypes) {
    if values.is_empty() {
        return;
    }
    description.insert(part, values);
    let earlier = description.remove("types").and_then(|types| types.as_map().cloned());
    let mut all = PythonTypes::from(earlier.unwrap_or_default());
    all.extend_below(&format!("/{part}"), types);
    if !all.is_empty() {
        description.insert("types", all.0);
    }
}

/// The name of the type in a description.
pub(crate) fn type_of(description: &Map) -> &str {
    description.get("type").and_then(Value::as_str).unwrap_or_default()
}

/// What follows `prefix` in `path`, if that is `prefix` itself or lies below it.
pub(crate) fn rest_of<'a>(path: &'a str, prefix: &str) -> Option<&'a str> {
    path.strip_prefix(prefix).filter(|rest| rest.is_empty() || rest.starts_with('/'))
}

impl From<Map> for PythonTypes {
    fn from(stored: Map) -> Self {
        Self(stored)
    }
}
