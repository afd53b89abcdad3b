//! What a format reads, and what it is asked to write.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use super::{ByteOrder, Format, MetadataDTypes};
use crate::{
    codec::Compression,
    tree::{Map, PythonTypes, Value},
};

/// By the name of a resizable dataset of HDF5, how long each axis may get. `None` stands for unlimited.
pub(crate) type MaxShapes = Arc<HashMap<String, Vec<Option<u64>>>>;

/// A tree with all that belongs to it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Document {
    pub(crate) root: Value,
    /// The attributes of the root.
    pub(crate) metadata: Map,
    pub(crate) metadata_dtypes: MetadataDTypes,
    /// By the name of a tensor or a group, a map of its attributes.
    pub(crate) attributes: Map,
    pub(crate) types: PythonTypes,
    /// The name of a root that is a lone value. Empty if it has not brought one along.
    pub(crate) stem: String,
    /// Whether a format without nesting joins keys with dots, as models do, and not with slashes.
    pub(crate) is_dotted: bool,
    /// How the file is, or is to be, compressed.
    pub(crate) compression: Compression,
    pub(crate) byte_order: ByteOrder,
    /// The datasets that are to be written as resizable.
    pub(crate) max_shapes: MaxShapes,
    /// What was skipped in reading, each as a sentence.
    pub(crate) warnings: Vec<String>,
    pub(crate) provenance: Provenance,
}

/// What is known about the files that a document was read from.
#[derive(Clone, Debug, Default)]
pub(crate) struct Provenance {
    pub(crate) has_checksums: bool,
    /// Whether there are none, since the tree was made in memory.
    pub(crate) is_unsaved: bool,
    /// Whether there are several.
    pub(crate) is_set: bool,
    /// The shards that an index names.
    pub(crate) shards: Arc<HashSet<String>>,
    /// A hash of their versions.
    pub(crate) versions: u32,
    /// What the user should know about how they were fetched.
    pub(crate) notice: Option<&'static str>,
    /// The most bytes that the tensors may add up to, if a file has set a bound.
    pub(crate) max_tensor_bytes: Option<u64>,
    /// The formats whose readers would miss data that was skipped, such as the images of a tar file.
    pub(crate) incomplete_as: &'static [Format],
    /// Something that the files have and the tree has no form for, though no value depends on it.
    pub(crate) simplified: Option<&'static str>,
    /// The datasets that are resizable, which an append keeps so and a conversion does not.
    pub(crate) max_shapes: MaxShapes,
}

impl Provenance {
    /// Something that a conversion to the same format leaves out, though no value depends on it.
    pub(crate) fn lost_in_conversion(&self) -> Option<&'static str> {
        self.simplified.or((!self.max_shapes.is_empty()).then_some("the room that its datasets have to grow"))
    }

    pub(super) fn checksummed(has_checksums: bool) -> Self {
        Self { has_checksums, ..Self::default() }
    }
}

impl Document {
    pub(crate) fn of(root: impl Into<Value>) -> Self {
        Self { root: root.into(), ..Self::default() }
    }

    /// The same document around another tree.
    pub(crate) fn with_root(&self, root: impl Into<Value>) -> Self {
        Self {
            root: root.into(),
            metadata: self.metadata.clone(),
            metadata_dtypes: self.metadata_dtypes.clone(),
            attributes: self.attributes.clone(),
            types: self.types.clone(),
            stem: self.stem.clone(),
            max_shapes: self.max_shapes.clone(),
            warnings: self.warnings.clone(),
            provenance: self.provenance.clone(),
            ..*self
        }
    }

    /// What joins the keys of a path in a format without nesting.
    pub(crate) fn separator(&self) -> char {
        if self.is_dotted { '.' } else { '/' }
    }

    /// The attributes of the tensor or group called `name`.
    pub(crate) fn attributes_of(&self, name: &str) -> Option<&Map> {
        self.attributes.get(name)?.as_map()
    }

    /// Gives the tensor or group called `name` these attributes too. An empty name stands for the root.
    pub(crate) fn add_attributes(&mut self, name: &str, attributes: Map) {
        if name.is_empty() {
            self.metadata.extend(attributes.into_entries());
        } else if !attributes.is_empty() {
            let mut all = self.attributes_of(name).cloned().unwrap_or_default();
            all.extend(attributes.into_entries());
            self.attributes.insert(name, all);
        }
    }
}
