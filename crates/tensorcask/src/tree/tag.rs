//! Maps that stand for something more, such as a sparse tensor. Any format that holds a tree can hold them.

use super::{Key, Map, Value};

/// The key under which a map says what it stands for.
pub(crate) const TAG: &str = "__tensorcask__";

/// Maps with these tags count as one tensor: they have one name, and their parts have none.
const TENSOR_TAGS: [&str; 2] = [SPARSE, LABELS];

/// A sparse tensor, with the entries that docs/sparse.md lists.
pub(crate) const SPARSE: &str = "sparse";
/// Labels: a list of names under `columns`, and an int32 matrix under `values`.
pub(crate) const LABELS: &str = "labels";
/// A TensorBlock. Its parts have names, as those of any map; the tag has none.
pub(crate) const BLOCK: &str = "tensor_block";
/// A TensorMap. Its parts have names, as those of any map; the tag has none.
pub(crate) const TENSOR_MAP: &str = "tensor_map";

impl Map {
    pub(crate) fn tag(&self) -> Option<&str> {
        self.get(TAG)?.as_str()
    }

    pub(crate) fn stands_for_a_tensor(&self) -> bool {
        self.tag().is_some_and(|tag| TENSOR_TAGS.contains(&tag))
    }
}

/// Whether this entry is only the tag of a map whose parts have names. Walks over names pass it by.
pub(super) fn is_hidden(key: &Key, value: &Value) -> bool {
    matches!(value.as_str(), Some(BLOCK | TENSOR_MAP)) && matches!(key, Key::Str(key) if key == TAG)
}

impl Value {
    /// Whether this is tagged as a [`SparseTensor`](crate::SparseTensor).
    pub fn is_sparse(&self) -> bool {
        self.as_map().is_some_and(|map| map.tag() == Some(SPARSE))
    }

    /// The column names and the rows, if this is Labels.
    pub(crate) fn labels_parts(&self) -> Option<(&Self, &Self)> {
        let map = self.as_map().filter(|map| map.tag() == Some(LABELS))?;
        Some((map.get("columns")?, map.get("values")?))
    }

    /// The values right inside a list or a map.
    pub(crate) fn children_mut(&mut self) -> impl Iterator<Item = &mut Self> {
        let (entries, items) = match self {
            Self::Map(map) => (Some(map.0.values_mut()), None),
            Self::List(items) => (None, Some(items)),
            _ => (None, None),
        };
        entries.into_iter().flatten().chain(items.into_iter().flatten())
    }

    /// Visits every tensor, readable or not, also the parts of tagged maps.
    pub(crate) fn for_each_stored_tensor(&mut self, visit: &mut dyn FnMut(&mut Self)) {
        match self {
            Self::Map(map) => map.0.values_mut().for_each(|value| value.for_each_stored_tensor(visit)),
            Self::List(items) => items.iter_mut().for_each(|value| value.for_each_stored_tensor(visit)),
            Self::Tensor(_) | Self::Unreadable(_) => visit(self),
            _ => {}
        }
    }
}
