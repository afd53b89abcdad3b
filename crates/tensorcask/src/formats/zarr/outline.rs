//! The nodes that a document becomes. Nothing is written here, and no array is read.

use std::collections::HashMap;

use indexmap::IndexMap;

use super::{
    Version, data_type,
    fill::{self, MASK},
    is_metadata_name, join,
    json::{Json, Object, into_object, json},
    node::{Kind, Node, split_path},
    notes::{DIMENSIONS, Notes, key_to_json, spell_exactly, stand_in_name},
    shapes,
};
use crate::{
    codec::Compression,
    dtype::DTypeKind,
    engine::LazyTensor,
    error::{Error, Result, bail, err},
    formats::{Document, anndata, info::loss},
    layout::RegularGrid,
    sparse::SparseTensor,
    storage::is_temporary_name,
    tensor::Tensor,
    tree::{Key, Map, Value},
};

const OTHER_MASK: &str = "missing_value";
/// File systems take no longer name.
const MAX_NAME_LEN: usize = 255;
/// What blosc holds, and other readers take, in one chunk.
const MAX_CHUNK_BYTES: u64 = i32::MAX as u64 - 16;

pub(super) struct Outline {
    /// Each with its tensor, if it is an array. Parents come first.
    pub(super) nodes: Vec<(Node, Option<LazyTensor>)>,
    pub(super) losses: Vec<String>,
}

struct Builder<'a> {
    document: &'a Document,
    version: Version,
    /// By name, the shape of the parts that a tensor will come in.
    blocks: &'a HashMap<String, Vec<usize>>,
    nodes: Vec<(Node, Option<LazyTensor>)>,
    lost_attributes: Vec<String>,
}

fn check_name(name: &str) -> Result<()> {
    let reason = match name {
        _ if name.chars().all(|letter| letter == '.') => "is empty or has only dots",
        _ if name.contains(|letter: char| letter == '\\' || letter.is_control()) => "has a backslash or a control code",
        _ if is_metadata_name(name) || is_temporary_name(name) || matches!(name, ".git" | "__MACOSX") => "is reserved",
        _ if name.len() > MAX_NAME_LEN => "is longer than 255 bytes",
        _ => return Ok(()),
    };
    bail!(InvalidArgument, "names become paths in Zarr, and {name:?} {reason}; rename it (--rename)")
}

fn twice(path: &str) -> Error {
    err!(InvalidArgument, "two different values would both lie at {path:?}; rename one (--rename)")
}

/// The compressor as version 3 spells it, with its settings.
fn compressor(compression: Compression, item: usize, version: Version) -> Result<Option<(&'static str, Json)>> {
    let blosc = |name: &str, level: u8| {
        let config = match version {
            Version::V2 => json!({"cname": name, "clevel": level, "shuffle": 1, "blocksize": 0}),
            Version::V3 => {
                let typesize = if item <= 255 { item } else { 1 };
                json!({"cname": name, "clevel": level, "shuffle": "shuffle", "typesize": typesize, "blocksize": 0})
            }
        };
        ("blosc", config)
    };
    Ok(Some(match (compression.check_level()?, version) {
        (Compression::None, _) => return Ok(None),
        (Compression::Auto, _) => blosc("zstd", 1),
        (Compression::Max, _) => blosc("zstd", 8),
        // TensorStore reads neither plain lz4 nor, in version 3, zlib.
        (Compression::Lz4, _) => blosc("lz4", 5),
        (Compression::Zstd(level), Version::V2) => ("zstd", json!({"level": level.unwrap_or(0)})),
        (Compression::Zstd(level), Version::V3) => ("zstd", json!({"level": level.unwrap_or(0), "checksum": false})),
        (Compression::Zlib(level), Version::V2) => ("zlib", json!({"level": level.unwrap_or(1)})),
        (Compression::Deflate(level) | Compression::Gzip(level) | Compression::Zlib(level), _) => {
            ("gzip", json!({"level": level.unwrap_or(1)}))
        }
    }))
}

impl Builder<'_> {
    /// Returns `true` if `value` becomes an array or a group. Any other is kept in the notes of its group.
    fn is_node(&self, value: &Value, path: &str) -> bool {
        let has_attributes = || self.document.attributes_of(path).is_some();
        let is_node = |key: &dyn std::fmt::Display, value: &Value| {
            (value.tensor().is_some() || value.as_map().is_some() || value.as_list().is_some())
                && self.is_node(value, &format!("{path}/{key}"))
        };
        match value {
            Value::Map(map) => map.is_empty() || has_attributes() || map.iter().any(|(key, it)| is_node(key, it)),
            Value::List(items) => has_attributes() || items.iter().enumerate().any(|(at, it)| is_node(&at, it)),
            other => other.tensor().is_some(),
        }
    }

    fn attributes(&self, path: &str) -> Map {
        if path.is_empty() { Some(&self.document.metadata) } else { self.document.attributes_of(path) }
            .cloned()
            .unwrap_or_default()
    }

    fn spell(&mut self, path: &str, attributes: &Map, mut notes: Notes) -> Object {
        if path.is_empty() && !self.document.types.is_empty() {
            notes.types = spell_exactly(&self.document.types.as_map().clone().into()).unwrap_or_default();
        }
        notes.write(attributes, self.version, &mut |key| self.lost_attributes.push(join(path, &key.to_string())))
    }

    /// The members of a group by their names. A key with slashes stands for groups within it.
    fn members(&self, path: &str, entries: Map) -> Result<IndexMap<String, (Key, Value)>> {
        let mut members: IndexMap<String, (Key, Value)> = IndexMap::new();
        for (key, value) in entries.into_entries() {
            let name = key.to_string();
            let (key, value) = match name.split_once('/').filter(|_| self.is_node(&value, &join(path, &name))) {
                Some((first, rest)) => (Key::from(first), Map::from_iter([(rest, value)]).into()),
                None => (key, value),
            };
            match (members.get_mut(&key.to_string()), value) {
                (None, value) => _ = members.insert(key.to_string(), (key, value)),
                (Some((_, Value::Map(known))), Value::Map(more)) if known.tag().is_none() && more.tag().is_none() => {
                    for (key, value) in more.into_entries() {
                        if known.insert(key.clone(), value).is_some() {
                            return Err(twice(&join(path, &name)));
                        }
                    }
                }
                _ => return Err(twice(&join(path, &key.to_string()))),
            }
        }
        Ok(members)
    }

    fn group(&mut self, path: &str, value: &Value) -> Result<()> {
        let mut attributes = self.attributes(path);
        let mut entries = value.as_map().cloned().unwrap_or_else(|| value.clone().into_map(&self.document.stem));
        if let Some(sparse) = SparseTensor::if_sparse(value).transpose()?.filter(SparseTensor::is_matrix)
            && let Some((members, own)) = anndata::group_of(&sparse)?
            && own.iter().all(|(name, _)| attributes.get(&name.to_string()).is_none())
        {
            entries = members;
            attributes.extend(own.into_entries());
        }
        let members = self.members(path, entries)?;
        let mut notes = Notes { list: value.as_list().is_some(), ..Notes::default() };
        let position = self.nodes.len();
        self.nodes.push(Default::default());
        for (name, (_, value)) in &members {
            let inner = join(path, name);
            if !self.is_node(value, &inner) {
                notes.values.insert(name.clone(), spell_exactly(value).unwrap_or_default());
                let lost = self.document.attributes_of(&inner).into_iter().flat_map(Map::iter);
                self.lost_attributes.extend(lost.map(|(key, _)| format!("{inner}/{key}")));
                continue;
            }
            check_name(name).map_err(|error| error.in_tensor(&inner))?;
            match value.tensor() {
                Some(tensor) => self.array(&inner, tensor?).map_err(|error| error.in_tensor(&inner))?,
                None => self.group(&inner, value)?,
            }
        }
        if !notes.values.is_empty() || members.values().any(|(key, _)| key.as_str().is_none()) {
            notes.keys = members.values().map(|(key, _)| key_to_json(key)).collect();
        }
        let attributes = self.spell(path, &attributes, notes);
        self.nodes[position].0 =
            Node { is_consolidated: path.is_empty(), ..Node::group(path, attributes, self.version) };
        Ok(())
    }

    /// xarray opens no root array, so that one needs no names.
    fn dim_names(path: &str, tensor: &LazyTensor) -> Option<Vec<Option<String>>> {
        let name_of = |axis: usize| {
            let own = tensor.dim_names().map(|names| names[axis].clone()).filter(|name| !name.is_empty());
            own.or_else(|| (!path.is_empty()).then(|| stand_in_name(split_path(path).1, axis)))
        };
        (!path.is_empty() || tensor.dim_names().is_some()).then(|| (0..tensor.rank()).map(name_of).collect())
    }

    fn array(&mut self, path: &str, tensor: &LazyTensor) -> Result<()> {
        let (dtype, version) = (tensor.dtype(), self.version);
        let data_type = data_type::spell(dtype, version)?;
        let block = self.blocks.get(path).map(Vec::as_slice);
        let grid = RegularGrid::new(tensor.shape(), &shapes::chunk_shape(tensor, block))?;
        let compressor =
            compressor(tensor.compression().unwrap_or(self.document.compression), dtype.block().1, version)?;
        let chunk_bytes =
            grid.chunk_shape().iter().fold(dtype.block().1 as u64, |it, &len| it.saturating_mul(len as u64));
        if compressor.is_some() && chunk_bytes > MAX_CHUNK_BYTES {
            bail!(InvalidArgument, "compressed chunks must be smaller than 2 GiB; choose others (--chunks)");
        }
        let (mut attributes, mut notes) = (self.attributes(path), Notes::default());
        let mask = attributes.get(MASK).and_then(|mask| fill::mask_of(mask, dtype));
        let names = Self::dim_names(path, tensor);
        let metadata = match version {
            Version::V2 => {
                let own = tensor.fill_value();
                // No value is lost where NaN is masked.
                let is_nan = |it: &&Tensor| dtype.kind() == DTypeKind::Float && it.get_f64(&[]).is_ok_and(f64::is_nan);
                let fill = if names.is_some() { mask.as_ref().or(own.filter(is_nan)) } else { own };
                let is_noted = |own: &&Tensor| match fill {
                    Some(fill) => fill.as_bytes().ok() != own.as_bytes().ok(),
                    None => own.as_bytes().is_ok_and(|bytes| bytes.iter().any(|&byte| byte != 0)),
                };
                notes.fill_value = own.filter(is_noted).map(fill::spell).transpose()?.unwrap_or_default();
                if let Some(names) = names {
                    let names = names.into_iter().map(|name| name.unwrap_or_default().into()).collect::<Vec<Value>>();
                    attributes.insert(DIMENSIONS, names);
                    mask.as_ref().map(|_| attributes.remove(MASK));
                }
                let compressor = compressor.map(|(name, config)| {
                    [("id".into(), name.into())].into_iter().chain(into_object(config)).collect::<Object>()
                });
                json!({
                    "zarr_format": 2,
                    "shape": grid.shape(),
                    "chunks": grid.chunk_shape(),
                    "dtype": data_type,
                    "fill_value": fill.map(fill::spell).transpose()?,
                    "order": "C",
                    "filters": null,
                    "compressor": compressor,
                    "dimension_separator": ".",
                })
            }
            Version::V3 => {
                let fill = tensor.fill_value().or(mask.as_ref()).cloned();
                let fill = fill::spell(&fill.map_or_else(|| Tensor::zeros(dtype.clone(), &[]), Ok)?)?;
                if matches!(dtype.kind(), DTypeKind::Str | DTypeKind::Bytes) {
                    // xarray opens no store that has this attribute on strings, and masks by the other one too.
                    let mask = attributes.remove(MASK).filter(|_| attributes.get(OTHER_MASK).is_none());
                    attributes.extend(mask.map(|mask| (OTHER_MASK, mask)));
                } else if let Some(mask) = &mask {
                    attributes.insert(MASK, super::json::to_value(&fill::spell_mask(mask)?));
                }
                let shard_shape = shapes::shard_shape(tensor, &grid, block);
                let mut metadata = metadata_v3(&grid, shard_shape, compressor);
                (metadata["data_type"], metadata["fill_value"]) = (data_type, fill);
                if let Some(names) = names.filter(|names| !names.is_empty()) {
                    metadata["dimension_names"] = json!(names);
                }
                metadata
            }
        };
        let (metadata, attributes) = (into_object(metadata), self.spell(path, &attributes, notes));
        let node = Node { path: path.into(), kind: Kind::Array, metadata, attributes, ..Node::default() };
        self.nodes.push((node, Some(tensor.clone())));
        Ok(())
    }
}

fn metadata_v3(grid: &RegularGrid, shard_shape: Option<Vec<usize>>, compressor: Option<(&str, Json)>) -> Json {
    let named = |name: &str, config: Json| json!({"name": name, "configuration": config});
    let bytes = named("bytes", json!({"endian": "little"}));
    let mut codecs = vec![bytes.clone()];
    codecs.extend(compressor.map(|(name, config)| named(name, config)));
    if shard_shape.is_some() {
        let config = json!({
            "chunk_shape": grid.chunk_shape(),
            "codecs": codecs,
            "index_codecs": [bytes, {"name": "crc32c"}],
            "index_location": "end",
        });
        codecs = vec![named("sharding_indexed", config)];
    }
    json!({
        "zarr_format": 3,
        "node_type": "array",
        "shape": grid.shape(),
        "data_type": null,
        "chunk_grid": named("regular", json!({"chunk_shape": shard_shape.as_deref().unwrap_or(grid.chunk_shape())})),
        "chunk_key_encoding": named("default", json!({"separator": "/"})),
        "fill_value": null,
        "codecs": codecs,
    })
}

impl Outline {
    /// Fails for what Zarr cannot hold. `blocks` has the shape of the parts of each tensor that will come in parts.
    pub(super) fn of(document: &Document, version: Version, blocks: &HashMap<String, Vec<usize>>) -> Result<Self> {
        let mut builder = Builder { document, version, blocks, nodes: Vec::new(), lost_attributes: Vec::new() };
        match document.root.tensor() {
            Some(tensor) => builder.array("", tensor?)?,
            None => builder.group("", &document.root)?,
        }
        let losses = loss("Zarr", "the attributes", builder.lost_attributes.iter()).into_iter().collect();
        Ok(Self { nodes: builder.nodes, losses })
    }
}
