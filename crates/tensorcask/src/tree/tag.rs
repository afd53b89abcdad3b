//! Maps that stand for something more, such as a sparse tensor. Any format that holds a tree can hold them.

use super::{Map, Value};

/// The key under which a map says what it stands for.
pub(crate) const TAG: &str = "__tensorcask__";

/// Maps with these tags count as one tensor: they have one name, and their parts have none.
const TENSOR_TAGS: [&str; 2] = ["sparse", "labels"];

impl Map {
    pub(crate) fn tag(&self) -> Option<&str> {
        self.get(TAG)?.as_str()
    }

    pub(crate) fn stands_for_a_tensor(&self) -> bool {
        self.tag().is_some_and(|tag| TENSOR_TAGS.contains(&tag))
    }
}

impl Value {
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
