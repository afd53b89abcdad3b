//! Records the Python type of each value, where the tree does not show it.

use super::Unfolder;
use crate::{
    error::Result,
    formats::torch::pickle::Id,
    tree::{Map, PythonTypes, Value, python_types::OBJECT},
};

/// A description that names only the type.
pub(super) fn of_type(name: &str) -> Map {
    Map::from_iter([("type", name)])
}

/// The description of an object that is never made again.
pub(super) fn of_object(class: &str) -> Map {
    Map::from_iter([("type", OBJECT), ("class", class)])
}

impl Unfolder<'_> {
    /// The path of the value that is being unfolded, as [`PythonTypes`] spells it.
    pub(super) fn type_path(&self) -> String {
        match self.path.len() {
            0 => String::new(),
            len => format!("/{}", &self.path[..len - 1]),
        }
    }

    /// Describes the value that is being unfolded. What has been said about it before stays, unless it is overridden.
    pub(super) fn describe(&mut self, description: Map) -> Result<()> {
        let path = self.type_path();
        self.tensors.budget.spend_name(&path)?;
        let mut merged = self.types.get(&path).cloned().unwrap_or_default();
        merged.extend(description.into_entries());
        self.types.insert(path, merged);
        Ok(())
    }

    /// Returns `value`, having recorded its type.
    pub(super) fn typed(&mut self, value: Value, name: &str) -> Result<Value> {
        self.describe(of_type(name))?;
        Ok(value)
    }

    /// Says that the value being unfolded stands for an object of the class that `callee` names.
    pub(super) fn describe_object(&mut self, callee: Id) -> Result<()> {
        let class = self.pickle.global(callee).map_or("object".into(), |(module, name)| format!("{module}.{name}"));
        self.describe(of_object(&class))
    }

    /// Unfolds something that is no part of the tree, such as a key, and returns its types apart.
    pub(super) fn apart<T>(&mut self, unfold: impl FnOnce(&mut Self) -> Result<T>) -> Result<(T, PythonTypes)> {
        let of_tree = std::mem::take(&mut self.types);
        let result = unfold(self);
        let own = std::mem::replace(&mut self.types, of_tree);
        Ok((result?, if own.is_empty() { own } else { own.below(&self.type_path()) }))
    }
}
