//! The nodes of a store as a document.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, atomic::AtomicU64},
};

use super::{
    Version,
    array::StoredArray,
    chunks::Opener,
    codecs::Traits,
    fill::{self, MASK},
    hierarchy::{self, is_local_to_node},
    json::Json,
    metadata::ArrayMetadata,
    node::{Kind, Node, depth_of, split_path},
    notes::{DIMENSIONS, Notes, key_from_json, parse_exact, stand_in_name},
};
use crate::{
    codec::Compression,
    engine::LazyTensor,
    error::{Result, bail},
    formats::{Document, Input, anndata},
    parallel::Job,
    storage::Store,
    tree::{Key, Map, Value},
};

struct Builder<'a> {
    store: &'a Arc<dyn Store>,
    version: Version,
    opener: Opener,
    job: &'a Job,
    /// See `StoredArray::into_tensor`.
    absent: AtomicU64,
    /// Those of the arrays that can be read.
    traits: Vec<Traits>,
}

/// The names of the axes, where one that our writer has made up counts as none.
fn dim_names(node: &Node, rank: usize) -> Option<Vec<String>> {
    let names = node.metadata.get("dimension_names").filter(|names| !names.is_null());
    let names = names.or(node.attributes.get(DIMENSIONS))?.as_array().filter(|names| names.len() == rank)?;
    let name_of = |(axis, name): (usize, &Json)| match name {
        Json::String(name) if *name != stand_in_name(split_path(&node.path).1, axis) => Some(name.clone()),
        Json::String(_) | Json::Null => Some(String::new()),
        _ => None,
    };
    names.iter().enumerate().map(name_of).collect()
}

impl Builder<'_> {
    /// Brings `attributes` into the form that they have in every format.
    fn array(&mut self, node: &Node, notes: &Notes, attributes: &mut Map) -> Result<LazyTensor> {
        let metadata = ArrayMetadata::parse(&node.metadata, self.version, &self.opener.limits)?;
        let traits = metadata.encoding.traits;
        let array = StoredArray { store: self.store.clone(), path: node.path.clone(), metadata, opener: self.opener };
        let mut tensor = array.into_tensor(node.version_check.clone(), &self.absent, self.job)?;
        self.traits.push(traits);
        let names = dim_names(node, tensor.rank());
        match (self.version, node.attributes.get(MASK), tensor.fill_value()) {
            (Version::V3, Some(mask), _) => _ = attributes.insert(MASK, fill::parse_mask(mask, tensor.dtype())),
            (Version::V2, _, Some(fill)) if names.is_some() => _ = attributes.insert(MASK, fill::mask_attribute(fill)),
            _ => {}
        }
        if let Some(names) = names {
            attributes.remove(DIMENSIONS);
            tensor = tensor.with_dim_names(names)?;
        }
        match &notes.fill_value {
            Json::Null => Ok(tensor),
            noted => tensor.clone().with_fill_value(fill::parse(noted, tensor.dtype())?),
        }
    }
}

/// A group with the values and the order that its notes give it. Other programs may have added or removed members.
fn assemble(members: Vec<(&str, Value)>, notes: &Notes) -> Value {
    let mut rest: indexmap::IndexMap<_, _> = members.into_iter().map(|(name, value)| (name, Some(value))).collect();
    let mut map = Map::new();
    for key in notes.keys.iter().filter_map(key_from_json) {
        let name = key.to_string();
        let member = rest.get_mut(&*name).and_then(Option::take);
        map.extend(member.or_else(|| parse_exact(notes.values.get(&name)?)).map(|value| (key, value)));
    }
    map.extend(rest.into_iter().filter_map(|(name, value)| Some((name, value?))));
    if notes.list && (0..).zip(map.iter()).all(|(position, (key, _))| *key == Key::Int(position)) {
        return Value::List(map.into_entries().map(|(_, item)| item).collect());
    }
    map.into()
}

/// Adds the groups that consolidated metadata implies, and drops a node that comes again. Parents come first.
fn completed(nodes: Vec<Node>, input: &Input<'_>) -> Result<Vec<Node>> {
    let mut paths = HashSet::new();
    let mut nodes: Vec<_> = nodes.into_iter().filter(|node| paths.insert(node.path.clone())).collect();
    let mut next = 0;
    while let Some(node) = nodes.get(next) {
        input.settings.limits.check_nesting(depth_of(&node.path))?;
        input.settings.limits.check_nodes(nodes.len() as u64)?;
        let parent = split_path(&node.path).0.to_owned();
        if paths.insert(parent.clone()) {
            nodes.push(Node { path: parent, kind: Kind::Implicit, ..Node::default() });
        }
        next += 1;
    }
    nodes.sort_by_key(|node| depth_of(&node.path));
    Ok(nodes)
}

pub(super) fn read(input: &Input<'_>, store: &Arc<dyn Store>, version: Version) -> Result<Document> {
    let job = &input.settings.workers.job(0);
    let hierarchy = hierarchy::read(input, store, version, store.is_remote(), job)?;
    let nodes = completed(hierarchy.nodes, input)?;
    if let [Node { kind: Kind::Implicit, .. }] = nodes[..] {
        bail!(NotFound, "this folder holds no Zarr metadata");
    }
    let opener = Opener { limits: input.settings.limits, verify: !input.settings.skips_checksums };
    let mut builder = Builder { store, version, opener, job, absent: AtomicU64::new(0), traits: Vec::new() };
    let mut document = Document { warnings: hierarchy.warnings, ..Document::default() };
    let (mut members, mut all_attributes) = (HashMap::<&str, Vec<_>>::new(), Vec::new());
    for node in nodes.iter().rev() {
        let (notes, mut attributes) = Notes::read(&node.attributes, version);
        let value = match &node.kind {
            Kind::Array => builder.array(node, &notes, &mut attributes).map(Value::from),
            Kind::Broken(error) => Err(error.clone()),
            Kind::Group | Kind::Implicit => {
                let group = assemble(members.remove(&*node.path).into_iter().flatten().rev().collect(), &notes);
                let matrix = group.as_map().and_then(|members| anndata::sparse_matrix(members, &mut attributes));
                matrix.map_or(Ok(group), |matrix| matrix.map(Value::from))
            }
        };
        let value = match value {
            Err(error) if is_local_to_node(&error) => Value::Unreadable(error),
            value => value.map_err(|error| error.in_tensor(&node.path))?,
        };
        all_attributes.push((&node.path, attributes));
        if node.path.is_empty() {
            document.root = value;
            document.types = parse_exact(&notes.types).and_then(|it| it.as_map().cloned()).unwrap_or_default().into();
        } else {
            let (parent, name) = split_path(&node.path);
            members.entry(parent).or_default().push((name, value));
        }
    }
    all_attributes.into_iter().rev().for_each(|(path, attributes)| document.add_attributes(path, attributes));
    if builder.traits.iter().any(|traits| traits.is_compressed) {
        document.compression = Compression::Auto;
    }
    let provenance = &mut document.provenance;
    provenance.has_checksums = !builder.traits.is_empty() && builder.traits.iter().all(|traits| traits.has_checksums);
    provenance.notice = hierarchy.is_stale.then_some("its consolidated metadata is out of date, and was not used");
    let mut versions = crc32fast::Hasher::new();
    nodes.iter().for_each(|node| versions.update(node.version_check.version().as_bytes()));
    provenance.versions = versions.finalize();
    Ok(document)
}
