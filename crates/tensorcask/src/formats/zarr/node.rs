//! The metadata of groups and arrays, and the files that hold it.

use std::collections::HashMap;

use super::{
    Version, join,
    json::{self, Json, Object, field, into_object, json},
    version_check::VersionCheck,
};
use crate::error::{Error, Result, bail};

pub(super) const V3_NODE: &str = "zarr.json";
pub(super) const V2_ARRAY: &str = ".zarray";
pub(super) const V2_GROUP: &str = ".zgroup";
pub(super) const V2_ATTRIBUTES: &str = ".zattrs";
pub(super) const V2_CONSOLIDATED: &str = ".zmetadata";
pub(super) const V3_CONSOLIDATED: &str = "consolidated_metadata";

#[derive(Clone, Default)]
pub(super) enum Kind {
    #[default]
    Group,
    /// A folder without metadata, above nodes that have some. TensorStore writes no other.
    Implicit,
    Array,
    /// Its metadata cannot be read.
    Broken(Error),
}

#[derive(Clone, Default)]
pub(super) struct Node {
    /// Empty for the root.
    pub(super) path: String,
    pub(super) kind: Kind,
    /// Without the attributes, and without that of other nodes.
    pub(super) metadata: Object,
    pub(super) attributes: Object,
    /// Whether it has a copy of the metadata of all nodes below it.
    pub(super) is_consolidated: bool,
    pub(super) version_check: VersionCheck,
}

pub(super) fn depth_of(path: &str) -> usize {
    if path.is_empty() { 0 } else { path.matches('/').count() + 1 }
}

/// The path of the group that holds a node, and the node's name in it.
pub(super) fn split_path(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

impl Node {
    pub(super) fn is_array(&self) -> bool {
        matches!(self.kind, Kind::Array)
    }

    pub(super) fn group(path: &str, attributes: Object, version: Version) -> Self {
        let metadata = match version {
            Version::V2 => json!({"zarr_format": 2}),
            Version::V3 => json!({"zarr_format": 3, "node_type": "group"}),
        };
        Self { path: path.into(), metadata: into_object(metadata), attributes, ..Self::default() }
    }

    /// Returns the consolidated metadata too, if the node has any.
    pub(super) fn of_v3(path: &str, mut metadata: Object) -> Result<(Self, Option<Object>)> {
        if metadata.get("zarr_format").is_none_or(|format| format != 3) {
            bail!(Unsupported, "its {V3_NODE} is not of version 3 of Zarr");
        }
        let kind = match &*field::<String>(&metadata, "node_type")? {
            "array" => Kind::Array,
            "group" => Kind::Group,
            other => bail!(Corrupt, "it is neither an array nor a group, but {other:?}"),
        };
        let attributes = field::<Option<Object>>(&metadata, "attributes")?.unwrap_or_default();
        metadata.shift_remove("attributes");
        let consolidated =
            metadata.shift_remove(V3_CONSOLIDATED).and_then(|mut it| it.get_mut("metadata").map(Json::take));
        let is_consolidated = consolidated.is_some();
        let node = Self { path: path.into(), kind, metadata, attributes, is_consolidated, ..Self::default() };
        Ok((node, consolidated.map(into_object)))
    }

    /// The node's files with their contents, by their names. The last is the one that makes it a node.
    fn files(&self, version: Version) -> Vec<(&'static str, Object)> {
        let (mut metadata, attributes) = (self.metadata.clone(), self.attributes.clone());
        match (&self.kind, version) {
            (Kind::Implicit | Kind::Broken(_), _) => Vec::new(),
            (Kind::Array, Version::V2) => vec![(V2_ATTRIBUTES, attributes), (V2_ARRAY, metadata)],
            (Kind::Group, Version::V2) => vec![(V2_ATTRIBUTES, attributes), (V2_GROUP, metadata)],
            (_, Version::V3) => {
                metadata.insert("attributes".into(), attributes.into());
                vec![(V3_NODE, metadata)]
            }
        }
    }
}

/// The metadata of `group` and of all below it, as one object. zarr-python needs the members of a group side by side.
fn consolidate(group: &Node, nodes: &[Node], version: Version) -> Object {
    let prefix = join(&group.path, "");
    let mut below: Vec<_> =
        nodes.iter().filter(|node| node.path.starts_with(&prefix) && node.path != group.path).collect();
    below.sort_by_key(|node| depth_of(&node.path));
    let mut all = Object::new();
    for node in (version == Version::V2).then_some(group).into_iter().chain(below) {
        let path = node.path.get(prefix.len()..).unwrap_or_default();
        let explicit = Node::group(path, Object::new(), version);
        let node = if matches!(node.kind, Kind::Implicit) { &explicit } else { node };
        for (name, mut contents) in node.files(version) {
            if version == Version::V3 && !node.is_array() {
                contents.insert(V3_CONSOLIDATED.into(), inline(Object::new()));
            }
            all.insert(if version == Version::V2 { join(path, name) } else { path.into() }, contents.into());
        }
    }
    all
}

fn inline(metadata: Object) -> Json {
    json!({"kind": "inline", "must_understand": false, "metadata": metadata})
}

/// The key and the text of every metadata file of a store, from the deepest up to the root's.
pub(super) fn files_of(nodes: &[Node], version: Version) -> Vec<(String, Vec<u8>)> {
    let mut deepest_first: Vec<_> = nodes.iter().collect();
    deepest_first.sort_by_key(|node| std::cmp::Reverse(depth_of(&node.path)));
    let mut all = Vec::new();
    for node in deepest_first {
        let mut files = node.files(version);
        match (node.is_consolidated.then(|| consolidate(node, nodes, version)), version, &mut files[..]) {
            (Some(below), Version::V3, [(_, own)]) => _ = own.insert(V3_CONSOLIDATED.into(), inline(below)),
            (Some(below), Version::V2, _) => {
                files.push((V2_CONSOLIDATED, into_object(json!({"metadata": below, "zarr_consolidated_format": 1}))))
            }
            _ => {}
        }
        all.extend(files.iter().map(|(name, contents)| (join(&node.path, name), json::print(contents))));
    }
    all
}

fn check_path(path: &str) -> Result<()> {
    if path.split('/').any(|name| matches!(name, "" | "." | "..") || name.contains(['\\', '\0'])) {
        bail!(Corrupt, "its consolidated metadata names {path:?}, which is no path within the store");
    }
    Ok(())
}

/// The nodes that consolidated metadata describes. In version 2 the root is among them.
pub(super) fn from_consolidated(entries: Object, version: Version) -> Result<Vec<Node>> {
    let (mut nodes, mut attributes) = (Vec::new(), HashMap::new());
    for (key, contents) in entries {
        check_path(&key)?;
        let (contents, (path, name)) = (into_object(contents), split_path(&key));
        let node = |kind, metadata| Node { path: path.into(), kind, metadata, ..Node::default() };
        match (version, name) {
            (Version::V3, _) => nodes.push(match Node::of_v3(&key, contents) {
                Ok((node, _)) => Node { is_consolidated: false, ..node },
                Err(error) => Node { path: key, kind: Kind::Broken(error), ..Node::default() },
            }),
            (Version::V2, V2_ARRAY) => nodes.push(node(Kind::Array, contents)),
            (Version::V2, V2_GROUP) => nodes.push(node(Kind::Group, contents)),
            (Version::V2, V2_ATTRIBUTES) => _ = attributes.insert(path.to_owned(), contents),
            (Version::V2, _) => {}
        }
    }
    for node in &mut nodes {
        node.attributes.extend(attributes.remove(&node.path).unwrap_or_default());
    }
    Ok(nodes)
}
