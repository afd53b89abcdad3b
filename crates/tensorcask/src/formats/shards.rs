//! Sharded sets, as Hugging Face lays them out: a JSON index that maps each tensor to a file beside it.

use std::{
    fs,
    path::{Path, PathBuf},
};

use indexmap::IndexMap;
use serde_json::{Value as Json, json};

use super::{Contents, Format, Input, detect::without_byte_order_mark};
use crate::{
    error::{Result, bail, err},
    tree::{Map, Value, from_json},
};

pub(super) const INDEX_SUFFIX: &str = ".index.json";
const TOTAL_SIZE: &str = "total_size";

pub(crate) fn index_path(file: &Path) -> PathBuf {
    let mut path = file.as_os_str().to_owned();
    path.push(INDEX_SUFFIX);
    path.into()
}

/// The file that an index stands in for; any other path as it is.
pub(crate) fn without_index_suffix(path: &Path) -> &Path {
    path.to_str().and_then(|path| path.strip_suffix(INDEX_SUFFIX)).map_or(path, Path::new)
}

/// Drops the metadata that describes the files of a set, which is no loss when they are written anew.
pub(crate) fn without_bookkeeping(mut contents: Contents) -> Contents {
    if contents.is_set && matches!(contents.metadata.get(TOTAL_SIZE), Some(Value::Number(_))) {
        contents.metadata.remove(TOTAL_SIZE);
    }
    contents
}

/// Whether the name is like `m-00002-of-00003.safetensors`. The parts of a GGUF file find each other without an index.
fn is_one_of_several(name: &str) -> bool {
    let count = name.rsplit_once("-of-").and_then(|(_, rest)| rest.split_once('.')?.0.parse::<u32>().ok());
    count.is_some_and(|count| count > 1) && !name.ends_with(".gguf") && !name.ends_with(INDEX_SUFFIX)
}

pub(super) fn is_index(head: &[u8]) -> bool {
    without_byte_order_mark(head).trim_ascii_start().starts_with(b"{") && !head.contains(&0)
}

/// The file that stands for a model's folder.
pub(super) fn find_in_folder(folder: &Path) -> Result<PathBuf> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if !entry.file_name().as_encoded_bytes().starts_with(b".") && entry.path().is_file() {
            names.push((entry.file_name().to_string_lossy().into_owned(), entry.path()));
        }
    }
    names.sort();
    let preferences: [fn(&str) -> bool; 7] = [
        |name| name == "model.safetensors.index.json",
        |name| name == "model.safetensors",
        |name| name.ends_with(INDEX_SUFFIX) && name.contains(".safetensors"),
        |name| name.ends_with(INDEX_SUFFIX),
        |name| name.ends_with(".safetensors"),
        |name| name == "pytorch_model.bin" || (name.contains("-00001-of-") && name.ends_with(".gguf")),
        |name| Format::from_path(name).is_some(),
    ];
    for fits in preferences {
        let found: Vec<_> = names.iter().filter(|(name, _)| fits(name)).collect();
        match found[..] {
            [] => {}
            [(name, _)] if is_one_of_several(name) => {
                bail!(NotFound, "this folder holds {name} without its index; the download is probably incomplete")
            }
            [(_, path)] => return Ok(path.clone()),
            [(first, _), (second, _), ..] => {
                bail!(InvalidArgument, "this folder holds several candidates, such as {first} and {second}; name one")
            }
        }
    }
    bail!(NotFound, "this folder holds neither a shard index nor a tensor file")
}

/// The index's metadata, and each tensor's file.
fn parse_index(text: &[u8]) -> Result<(Map, Vec<(String, String)>)> {
    let mut json: Json =
        serde_json::from_slice(without_byte_order_mark(text)).map_err(|error| match error.is_eof() {
            true => err!(Truncated, "truncated: the JSON ends early"),
            false => err!(UnknownFormat, "unknown format: it starts as a shard index would, but is no JSON ({error})"),
        })?;
    let Some(Json::Object(weight_map)) = json.get_mut("weight_map").map(Json::take) else {
        bail!(UnknownFormat, "unknown format: this is JSON, but no shard index, since it has no \"weight_map\" object");
    };
    let place = |(name, file): (String, Json)| match file {
        Json::String(file) => Ok((name, file)),
        other => Err(err!(Corrupt, "the weight_map has {other} where the name of a file belongs").in_tensor(&name)),
    };
    let metadata = json.get_mut("metadata").map(Json::take).filter(Json::is_object);
    let metadata = metadata.map(|json| from_json(json).into_map("")).unwrap_or_default();
    Ok((metadata, weight_map.into_iter().map(place).collect::<Result<_>>()?))
}

/// The files that the index at `path` names, if there is one.
pub(crate) fn files_named_by(path: &Path) -> Vec<String> {
    let index = fs::read(path).ok().and_then(|text| parse_index(&text).ok());
    index.into_iter().flat_map(|(_, places)| places).map(|(_, file)| file).collect()
}

pub(crate) fn index_text<'a>(total_size: u64, places: impl Iterator<Item = (&'a str, &'a str)>) -> String {
    let weight_map: serde_json::Map<_, _> = places.map(|(name, file)| (name.into(), file.into())).collect();
    format!("{:#}\n", json!({"metadata": {TOTAL_SIZE: total_size}, "weight_map": weight_map}))
}

pub(super) fn read(input: &Input<'_>) -> Result<(Format, Contents)> {
    let (metadata, places) = parse_index(&input.file.read(0, input.limits().check_index(input.file.len())?)?)?;
    input.limits().check_nodes(places.len() as u64)?;
    let mut set = Contents { metadata, is_set: true, has_checksums: !places.is_empty(), ..Contents::default() };
    let mut format = Format::Safetensors;
    let mut shards: IndexMap<&str, Map> = IndexMap::new();
    let mut root = Map::with_capacity(places.len());
    for (name, file) in &places {
        if !shards.contains_key(&**file) {
            let shard = input.sibling(file)?;
            if is_index(&shard.head) {
                bail!(Corrupt, "its part {file} is JSON, not a tensor file");
            }
            let contents;
            (format, contents) = shard.read()?;
            set.has_checksums &= contents.has_checksums;
            set.warnings.extend(contents.warnings.iter().map(|warning| format!("{file}: {warning}")));
            let new: Vec<_> = contents
                .metadata
                .into_entries()
                .filter(|(key, _)| set.metadata.get(&key.to_string()).is_none())
                .collect();
            set.metadata.extend(new);
            shards.insert(file, contents.root.into_map(name));
        }
        let Some(value) = shards[&**file].get(name) else {
            return Err(err!(Corrupt, "the index places it in {file}, which does not hold it").in_tensor(name));
        };
        root.insert(&**name, value.clone());
    }
    // What the index forgets is still part of the set.
    for (key, value) in shards.into_values().flat_map(Map::into_entries) {
        if root.get(&key.to_string()).is_none() {
            root.insert(key, value);
        }
    }
    Ok((format, Contents { root: root.into(), ..set }))
}
