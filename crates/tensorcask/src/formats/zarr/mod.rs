//! Zarr, versions 2 and 3: a folder or a zip file, with a JSON file for each group and array and a file for each chunk.
//!
//! | module | job |
//! |---|---|
//! | `json`, `data_type`, `fill`, `codecs`, `metadata` | what an array's metadata says |
//! | `node`, `hierarchy`, `notes` | the metadata files of a store, and attributes |
//! | `steps`, `strings`, `shard` | the bytes of chunks and shards |
//! | `read`, `array`, `chunks`, `version_check` | a store as a document of lazy tensors |
//! | `outline`, `shapes`, `write`, `append`, `parents` | a document as a store |

mod append;
mod array;
mod chunks;
mod codecs;
mod data_type;
mod fill;
mod hierarchy;
mod json;
mod metadata;
mod node;
mod notes;
mod outline;
mod parents;
mod read;
mod shapes;
mod shard;
mod steps;
mod strings;
mod version_check;
mod write;

use std::{collections::HashMap, path::Path, sync::Arc};

use metadata::{ArrayMetadata, is_chunk_name};
use node::{V2_ARRAY, V2_ATTRIBUTES, V2_CONSOLIDATED, V2_GROUP, V3_NODE};
use outline::Outline;
use write::Part;

use super::{
    Deferred, Document, FolderAppend, Format, Handler, Info, Input, Match, Metadata, Plan, Settings,
    zip_folder::ZipFolder,
};
use crate::{
    engine::LazyTensor,
    error::{Result, bail},
    layout::{Dims, tuple_text},
    limits::Limits,
    parallel::Job,
    storage::{FolderLayout, FolderWriter, Span, Store},
    zip::is_zip,
};

const LAYOUT: FolderLayout = FolderLayout { markers: &[V3_NODE, V2_ARRAY, V2_GROUP, V2_CONSOLIDATED], is_member };
/// So many folders are looked into, where the root has no metadata.
const MAX_PROBED: usize = 16;

const INFO: Info = Info {
    name: "zarr",
    extensions: &["zarr"],
    title: "Zarr",
    metadata: Metadata::Some,
    attributes: true,
    dim_names: true,
    chunks: true,
    folder: Some(&LAYOUT),
    ..Info::PLAIN
};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Version {
    V2,
    V3,
}

fn join(folder: &str, name: &str) -> String {
    if folder.is_empty() { name.into() } else { format!("{folder}/{name}") }
}

fn is_metadata_name(name: &str) -> bool {
    name == V2_ATTRIBUTES || LAYOUT.markers.contains(&name)
}

fn is_member(key: &str) -> bool {
    let name = node::split_path(key).1;
    (is_metadata_name(name) || is_chunk_name(name)) && !key.split('/').any(|folder| folder == ".git")
}

fn version_among(has: impl Fn(&str) -> bool) -> Option<Version> {
    let marker = LAYOUT.markers.iter().find(|marker| has(marker))?;
    Some(if *marker == V3_NODE { Version::V3 } else { Version::V2 })
}

/// The version of the first nodes in a folder that has no metadata itself, as TensorStore leaves it.
fn version_below(store: &Arc<dyn Store>, job: &Job) -> Option<Version> {
    let mut folders = vec![String::new()];
    for next in 0..MAX_PROBED {
        let folder = folders.get(next)?.clone();
        let has = |name: &str| store.get(&join(&folder, name), Span::First(1), job).is_ok_and(|it| it.is_some());
        if let Some(version) = version_among(has).filter(|_| next > 0) {
            return Some(version);
        }
        let entries = store.folder(folder.as_ref()).ok()?.list(job).ok()??.into_iter();
        let names =
            entries.filter(|entry| entry.is_folder).filter_map(|it| it.name.into_os_string().into_string().ok());
        let below = names.filter(|name| !name.starts_with('.')).take(MAX_PROBED).map(|name| join(&folder, &name));
        folders.splice(next + 1..next + 1, below);
    }
    None
}

fn version_of(input: &Input<'_>) -> Option<Version> {
    let Some(store) = input.folder() else {
        let zip = is_zip(&input.head).then(|| input.zip().ok())??;
        let root = ZipFolder::root_with(zip, LAYOUT.markers)?;
        return version_among(|name| zip.entries.iter().any(|entry| ZipFolder::key_of(entry) == join(&root, name)));
    };
    let is_expected = matches!(input.hint, Some(Format::Zarr | Format::Zarr2));
    version_among(|name| input.marker(name).flatten().is_some())
        .or_else(|| is_expected.then(|| version_below(store, &input.settings.workers.job(0)))?)
}

impl Version {
    fn plan_outline<'a>(self, outline: Outline, is_deferred: impl Fn(&str) -> bool) -> Result<Plan<'a>> {
        let mut arrays = Vec::new();
        for (node, tensor) in &outline.nodes {
            if let Some(tensor) = tensor.clone().filter(|_| !is_deferred(&node.path)) {
                arrays.push((node.path.clone(), self.parse_own(&node.metadata)?, tensor));
            }
        }
        let nodes: Vec<_> = outline.nodes.into_iter().map(|(node, _)| node).collect();
        Ok(Plan::folder(outline.losses, move |folder, job| {
            let parts = arrays.iter().map(|(path, metadata, tensor)| {
                let fill = tensor.fill_value().and_then(|value| fill::spell(value).ok());
                let (origin, skips_fill) =
                    (Dims::from_elem(0, tensor.rank()), fill.as_ref() == Some(&metadata.fill_value));
                Part { path, metadata, origin, tensor: tensor.clone(), skips_fill, old: None }
            });
            write::write(parts.collect(), folder, job)?;
            node::files_of(&nodes, self).into_iter().try_for_each(|(key, text)| folder.put(&key, text))
        }))
    }

    /// Chunks are written by the same description that they are read by.
    fn parse_own(self, metadata: &json::Object) -> Result<ArrayMetadata> {
        ArrayMetadata::parse(metadata, self, &Limits::new().rank(usize::MAX).expanded_bytes(u64::MAX))
    }
}

impl Handler for Version {
    fn info(&self) -> &'static Info {
        match self {
            Self::V3 => &INFO,
            Self::V2 => &Info { name: "zarr2", extensions: &[], ..INFO },
        }
    }

    fn probe(&self, input: &Input<'_>) -> Match {
        if version_of(input) == Some(*self) { Match::Yes } else { Match::No }
    }

    fn read(&self, input: &Input<'_>) -> Result<Document> {
        if let Some(store) = input.folder() {
            return read::read(input, store, *self);
        }
        let zip = input.zip()?;
        let root = ZipFolder::root_with(zip, LAYOUT.markers).unwrap_or_default();
        read::read(input, &ZipFolder::open(zip, &root, !input.settings.skips_checksums), *self)
    }

    fn plan<'a>(&self, document: &'a Document) -> Result<Plan<'a>> {
        self.plan_outline(Outline::of(document, *self, &HashMap::new())?, |_| false)
    }

    fn check_target(&self, path: &Path, settings: &Settings) -> Result<()> {
        parents::check_none_is_consolidated(path, settings)
    }

    fn grows_in_place(&self) -> bool {
        true
    }

    fn append_to_folder(&self, growth: &FolderAppend<'_>, whole: &Document, job: &Job) -> Result<bool> {
        append::append(growth, whole, *self, job)
    }

    fn plan_deferring<'a>(
        &self,
        document: &'a Document,
        blocks: &HashMap<String, Vec<usize>>,
    ) -> Result<(Plan<'a>, Vec<Deferred>)> {
        let outline = Outline::of(document, *self, blocks)?;
        let mut deferred = Vec::new();
        for (node, _) in outline.nodes.iter().filter(|(node, _)| node.is_array() && blocks.contains_key(&node.path)) {
            let description = json::json!([node.path, node.metadata]).to_string();
            let unit = self.parse_own(&node.metadata)?.encoding.shape;
            deferred.push(Deferred { name: node.path.clone(), unit, description });
        }
        Ok((self.plan_outline(outline, |path| blocks.contains_key(path))?, deferred))
    }

    fn write_part(
        &self,
        description: &str,
        (origin, tensor): (&[usize], &LazyTensor),
        folder: &dyn FolderWriter,
        job: &Job,
    ) -> Result<()> {
        let Ok((path, metadata)) = serde_json::from_str::<(String, json::Object)>(description) else {
            bail!(InvalidArgument, "this describes no array");
        };
        let metadata = &self.parse_own(&metadata)?;
        let (shape, unit) = (metadata.grid.shape(), metadata.grid.chunk_shape());
        let fits = |axis: usize| {
            let end = origin[axis].saturating_add(tensor.shape()[axis]);
            origin[axis] % unit[axis] == 0 && (end == shape[axis] || (end < shape[axis] && end % unit[axis] == 0))
        };
        if origin.len() != shape.len() || tensor.rank() != shape.len() || !(0..shape.len()).all(fits) {
            let (part, at, unit) = (tuple_text(tensor.shape()), tuple_text(origin), tuple_text(unit));
            bail!(InvalidArgument, "a part of {part} at {at} does not fill boxes of {unit} in {}", tuple_text(shape));
        } else if !matches!(&metadata.data_type, data_type::DataType::Fixed(dtype, _) if dtype == tensor.dtype()) {
            bail!(TypeMismatch, "a part is {}, which the whole is not", tensor.dtype());
        }
        let part =
            Part { path: &path, metadata, origin: origin.into(), tensor: tensor.clone(), skips_fill: false, old: None };
        write::write(vec![part], folder, job)
    }
}
