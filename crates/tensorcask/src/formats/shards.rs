//! Sharded sets, as Hugging Face lays them out: a JSON index that maps each tensor to a file beside it.

use std::{
    collections::HashMap,
    fs,
    path::{Component, Path, PathBuf},
};

use indexmap::IndexMap;
use serde_json::{Value as Json, json};

use super::{Contents, Format, Input, Settings, detect::without_byte_order_mark};
use crate::{
    engine::LazyTensor,
    error::{Result, bail, err},
    storage::as_url,
    tree::{Key, Map, Value, check_distinct, from_json, to_json},
};

pub(super) const INDEX_SUFFIX: &str = ".index.json";
const TOTAL_SIZE: &str = "total_size";
pub(crate) const TOTAL_PARAMETERS: &str = "total_parameters";

pub(crate) fn index_path(file: &Path) -> PathBuf {
    let mut path = file.as_os_str().to_owned();
    path.push(INDEX_SUFFIX);
    path.into()
}

/// Whether a missing file is worth a look for an index that stands in for it.
pub(super) fn could_be_a_set(name: &str) -> bool {
    !name.ends_with(INDEX_SUFFIX) && Format::from_path(name).is_some()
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

/// Brings the number of parameters in the metadata, if it has one, up to date with the tensors.
pub(crate) fn count_parameters_again(contents: &mut Contents) {
    if contents.metadata.get(TOTAL_PARAMETERS).is_some_and(|count| count.as_number().is_some()) {
        let leaves = contents.root.leaves("");
        let tensors = leaves.iter().filter_map(|(_, value)| value.as_tensor());
        let distinct: HashMap<_, _> = tensors.map(|tensor| (tensor.identity(), tensor.len() as u128)).collect();
        contents.metadata.insert(TOTAL_PARAMETERS, distinct.values().sum::<u128>());
    }
}

/// A name such as `model-00002-of-00003.safetensors`.
pub(crate) struct Numbered {
    pub(crate) name: String,
    stem: String,
    pub(crate) number: u32,
    pub(crate) count: u32,
}

impl Numbered {
    /// `None` unless the name of the file is that of one of several.
    pub(crate) fn of_path(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_str()?;
        let (start, end) = name.rsplit_once("-of-")?;
        let (stem, number) = start.rsplit_once('-')?;
        let count = end.split('.').next()?.parse().ok().filter(|&count| count > 1)?;
        Some(Self { name: name.into(), stem: stem.into(), number: number.parse().ok()?, count })
    }

    /// Returns `true` if both are shards of one set.
    pub(crate) fn is_beside(&self, other: &Self) -> bool {
        (&self.stem, self.count) == (&other.stem, other.count)
    }
}

/// The parts of a GGUF file find each other without an index.
fn is_one_of_several(name: &str) -> bool {
    Numbered::of_path(Path::new(name)).is_some() && !name.ends_with(".gguf") && !name.ends_with(INDEX_SUFFIX)
}

pub(super) fn is_index(head: &[u8]) -> bool {
    without_byte_order_mark(head).trim_ascii_start().starts_with(b"{") && !head.contains(&0)
}

pub(crate) fn check_stays_in_folder(name: &str) -> Result<()> {
    let stays = Path::new(name).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    if name.is_empty() || !stays || name.contains('\\') {
        bail!(Corrupt, "it names the file {name:?}, which lies outside its folder");
    }
    Ok(())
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

/// The files that the index at `path` names, if there is one.
pub(crate) fn files_named_by(path: &Path) -> Vec<String> {
    if as_url(path).is_none() && !path.is_file() {
        return Vec::new();
    }
    let index = Input::of_path(path, &Settings::default()).and_then(|input| parse_index(&input));
    index.into_iter().flat_map(|(_, places)| places).flat_map(|(_, files)| files).collect()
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

pub(super) fn read(input: &Input<'_>) -> Result<(Format, Contents)> {
    let (metadata, places) = parse_index(input)?;
    input.limits().check_nodes(places.len() as u64)?;
    let mut set = Contents { metadata, is_set: true, has_checksums: !places.is_empty(), ..Contents::default() };
    let mut format = Format::Safetensors;
    // A lone tensor takes the name that the index has for it.
    let mut first_names: IndexMap<&str, &str> = IndexMap::new();
    for (name, files) in &places {
        files.iter().for_each(|file| _ = first_names.entry(file).or_insert(name));
    }
    let files: Vec<&str> = first_names.keys().copied().collect();
    let mut shards: IndexMap<&str, Map> = IndexMap::new();
    let mut versions = crc32fast::Hasher::new();
    for (shard, (file, name)) in input.siblings(&files)?.into_iter().zip(first_names) {
        if is_index(&shard.head) {
            bail!(Corrupt, "its part {file} is JSON, not a tensor file");
        }
        let contents;
        (format, contents) = shard.read()?;
        versions.update(shard.version.as_deref().unwrap_or_default().as_bytes());
        set.types.extend_below("", &contents.types);
        set.notice = set.notice.or(shard.notice());
        set.has_checksums &= contents.has_checksums;
        set.warnings.extend(contents.warnings.iter().map(|warning| format!("{file}: {warning}")));
        let is_new = |(key, _): &(Key, Value)| set.metadata.get(&key.to_string()).is_none();
        let new: Vec<_> = contents.metadata.into_entries().filter(is_new).collect();
        set.metadata.extend(new);
        let leaves = contents.root.leaves(name);
        check_distinct(leaves.iter().map(|(name, _)| name.as_str()))?;
        shards.insert(file, leaves.into_iter().map(|(name, value)| (name, value.clone())).collect());
    }
    set.versions = versions.finalize();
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
    Ok((format, Contents { root: root.into(), ..set }))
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
