//! Sharded sets, as Hugging Face lays them out: a JSON index that maps each tensor to a file beside it.

mod names;

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use indexmap::{IndexMap, IndexSet};
use serde_json::{Value as Json, json};

pub(crate) use names::{
    Numbered, check_stays_in_folder, index_paths, is_shard_of, single_name, single_path, split_name,
};
pub(super) use names::{WELL_KNOWN, choose_in_folder};

use super::{Document, Format, Input, Provenance, Settings, detect::without_byte_order_mark};
use crate::{
    engine::LazyTensor,
    error::{ErrorKind, Result, bail, err},
    parallel::Job,
    storage::{beside, exists, is_absence},
    tree::{Key, Map, Value, check_distinct, from_json, to_json},
};

const TOTAL_SIZE: &str = "total_size";
pub(crate) const TOTAL_PARAMETERS: &str = "total_parameters";

/// Drops the metadata that describes the files of a set, which is no loss when they are written anew.
pub(crate) fn without_bookkeeping(mut contents: Document) -> Document {
    if contents.provenance.is_set && matches!(contents.metadata.get(TOTAL_SIZE), Some(Value::Number(_))) {
        contents.metadata.remove(TOTAL_SIZE);
    }
    contents
}

/// Brings the number of parameters in the metadata, if it has one, up to date with the tensors.
pub(crate) fn count_parameters_again(contents: &mut Document) {
    if contents.metadata.get(TOTAL_PARAMETERS).is_some_and(|count| count.as_number().is_some()) {
        let leaves = contents.root.leaves("");
        let tensors = leaves.iter().filter_map(|(_, value)| value.as_tensor());
        let distinct: HashMap<_, _> = tensors.map(|tensor| (tensor.identity(), tensor.len() as u128)).collect();
        contents.metadata.insert(TOTAL_PARAMETERS, distinct.values().sum::<u128>());
    }
}

pub(super) fn is_index(head: &[u8]) -> bool {
    without_byte_order_mark(head).trim_ascii_start().starts_with(b"{") && !head.contains(&0)
}

/// Each tensor's file, or the files that hold its rows one after the other.
type Places = Vec<(String, Vec<String>)>;

/// The index's metadata and its places.
fn parse_index(input: &Input<'_>) -> Result<(Map, Places)> {
    let text = &input.file.read(0, input.limits().check_index(input.file.len())?)?;
    input.limits().check_json(text)?;
    let mut json: Json =
        serde_json::from_slice(without_byte_order_mark(text)).map_err(|error| match error.is_eof() {
            true => err!(Truncated, "truncated: the JSON ends early"),
            false => err!(UnknownFormat, "unknown format: it starts as a shard index would, but is no JSON ({error})"),
        })?;
    let Some(Json::Object(weight_map)) = json.get_mut("weight_map").map(Json::take) else {
        bail!(UnknownFormat, "unknown format: this is JSON, but no shard index, since it has no \"weight_map\" object");
    };
    let mut places = Vec::with_capacity(weight_map.len());
    for (name, files) in weight_map {
        let files = match files {
            Json::Array(files) if !files.is_empty() => files,
            one => vec![one],
        };
        let file_name = |file| match file {
            Json::String(file) => Ok(file),
            other => Err(err!(Corrupt, "the weight_map has {other} where the name of a file belongs").in_tensor(&name)),
        };
        let files: Vec<String> = files.into_iter().map(file_name).collect::<Result<_>>()?;
        if files.len() > 1 && files.iter().collect::<std::collections::HashSet<_>>().len() < files.len() {
            return Err(err!(Corrupt, "the weight_map names one file twice for it").in_tensor(&name));
        }
        places.push((name, files));
    }
    let metadata = json.get_mut("metadata").map(Json::take).filter(Json::is_object);
    let metadata = metadata.map(|json| from_json(json).into_map("")).unwrap_or_default();
    Ok((metadata, places))
}

/// The files that the index at `path` names. `None` if there is no such index.
pub(crate) fn files_named_by(path: &Path, job: &Job) -> Result<Option<Vec<String>>> {
    let settings = Settings { workers: job.workers(), ..Settings::default() };
    match Input::of_file(path, &settings).and_then(|input| parse_index(&input)) {
        Ok((_, places)) => Ok(Some(places.into_iter().flat_map(|(_, files)| files).collect())),
        // A store that fails to answer may well have one.
        Err(error) if matches!(error.kind(), ErrorKind::Io | ErrorKind::Cancelled) && !is_absence(&error) => Err(error),
        Err(_) => Ok(None),
    }
}

/// The files that stand under the name `single`: with `counts_single` that file, then each index and its shards.
pub(crate) fn files_of_set(single: &Path, counts_single: bool, job: &Job) -> Result<Vec<PathBuf>> {
    let (mut files, mut shards) = (Vec::new(), IndexSet::new());
    if counts_single && exists(single, job)? {
        files.push(single.into());
    }
    for index in index_paths(single) {
        if let Some(named) = files_named_by(&index, job)? {
            files.push(index);
            shards.extend(named.into_iter().filter(|file| is_shard_of(single, file)));
        }
    }
    files.extend(shards.into_iter().map(|file| beside(single, file)));
    Ok(files)
}

/// Of `metadata`, the index takes what JSON can hold, but for the framework, which is the shards' to name.
pub(crate) fn index_text<'a>(
    metadata: &Map,
    total_size: u64,
    places: impl Iterator<Item = (&'a str, &'a str)>,
) -> String {
    let mut files: IndexMap<&str, Vec<&str>> = IndexMap::new();
    places.for_each(|(name, file)| files.entry(name).or_default().push(file));
    let entry = |(name, files): (&str, Vec<&str>)| {
        (name.into(), if let [only] = files[..] { only.into() } else { files.into() })
    };
    let weight_map: serde_json::Map<_, _> = files.into_iter().map(entry).collect();
    let as_json = |(key, value): (&Key, &Value)| Some((key.to_string(), to_json(value)?));
    let mut metadata: serde_json::Map<_, _> = metadata.iter().filter_map(as_json).collect();
    metadata.shift_remove("format");
    metadata.insert(TOTAL_SIZE.into(), total_size.into());
    format!("{:#}\n", json!({"metadata": metadata, "weight_map": weight_map}))
}

pub(super) fn read(input: &Input<'_>) -> Result<(Format, Document)> {
    let (metadata, places) = parse_index(input)?;
    input.limits().check_nodes(places.len() as u64)?;
    let provenance = Provenance { is_set: true, ..Provenance::checksummed(!places.is_empty()) };
    let mut set = Document { metadata, provenance, ..Document::default() };
    let mut format = Format::Safetensors;
    // A lone tensor takes the name that the index has for it.
    let mut first_names: IndexMap<&str, &str> = IndexMap::new();
    for (name, files) in &places {
        files.iter().for_each(|file| _ = first_names.entry(file).or_insert(name));
    }
    set.provenance.shards = Arc::new(first_names.keys().map(|&file| file.into()).collect());
    let files: Vec<&str> = first_names.keys().copied().collect();
    let mut shards: IndexMap<&str, Map> = IndexMap::new();
    let mut versions = crc32fast::Hasher::new();
    for (shard, (file, name)) in input.siblings(&files)?.into_iter().zip(first_names) {
        if is_index(&shard.head) {
            bail!(Corrupt, "its part {file} is JSON, not a tensor file");
        }
        let contents;
        (format, contents) = shard.read()?;
        versions.update(shard.version().unwrap_or_default().as_bytes());
        set.attributes.extend(contents.attributes.into_entries());
        set.metadata_dtypes = contents.metadata_dtypes;
        set.types.extend_below("", &contents.types);
        set.provenance.notice = set.provenance.notice.or(shard.notice());
        set.provenance.has_checksums &= contents.provenance.has_checksums;
        set.warnings.extend(contents.warnings.iter().map(|warning| format!("{file}: {warning}")));
        let is_new = |(key, _): &(Key, Value)| set.metadata.get(&key.to_string()).is_none();
        let new: Vec<_> = contents.metadata.into_entries().filter(is_new).collect();
        set.metadata.extend(new);
        let leaves = contents.root.leaves(name);
        check_distinct(leaves.iter().map(|(name, _)| name.as_str()))?;
        shards.insert(file, leaves.into_iter().map(|(name, value)| (name, value.clone())).collect());
    }
    set.provenance.versions = versions.finalize();
    let mut root = Map::with_capacity(places.len());
    for (name, files) in &places {
        let mut parts = Vec::new();
        for file in files {
            let Some(value) = shards[&**file].get(name) else {
                return Err(err!(Corrupt, "the index places it in {file}, which does not hold it").in_tensor(name));
            };
            parts.push(value.clone());
        }
        root.insert(&**name, joined(parts).map_err(|error| error.in_tensor(name))?);
    }
    // What the index forgets is still part of the set.
    for (key, value) in shards.into_values().flat_map(Map::into_entries) {
        if root.get(&key.to_string()).is_none() {
            root.insert(key, value);
        }
    }
    Ok((format, Document { root: root.into(), ..set }))
}

/// One value as it is, or the rows of several tensors.
fn joined(mut parts: Vec<Value>) -> Result<Value> {
    if parts.len() == 1 {
        return Ok(parts.remove(0));
    }
    let tensor =
        |part: &Value| part.tensor().unwrap_or_else(|| bail!(Corrupt, "a part of it is {}", part.describe())).cloned();
    Ok(LazyTensor::concat(&parts.iter().map(tensor).collect::<Result<Vec<_>>>()?)?.into())
}
