//! The names of a set's files, and which file stands for a folder.

use std::path::{Component, Path, PathBuf};

use crate::{
    error::{Result, bail},
    formats::Format,
    storage::{beside, is_temporary_name},
};

const INDEX_SUFFIX: &str = ".index.json";
/// What transformers and diffusers call their weights.
const MODEL_STEMS: [&str; 3] = ["model", "pytorch_model", "diffusion_pytorch_model"];

/// What those libraries look for in a folder, in their order.
pub(in crate::formats) const WELL_KNOWN: [&str; 9] = [
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
    "diffusion_pytorch_model.safetensors.index.json",
    "diffusion_pytorch_model.safetensors",
    "diffusion_pytorch_model.bin.index.json",
    "diffusion_pytorch_model.bin",
    "adapter_model.safetensors",
];

/// The name that the set with this index would have as one file. `None` if it is no index's name.
pub(crate) fn single_name(index: &str) -> Option<String> {
    if let Some(single) = index.strip_suffix(INDEX_SUFFIX) {
        return Some(single.into());
    }
    let (single, variant) = index.strip_suffix(".json")?.rsplit_once(".index.")?;
    let (stem, extension) = single.rsplit_once('.')?;
    Some(format!("{stem}.{variant}.{extension}"))
}

/// The path of the set that an index stands for; any other path as it is.
pub(crate) fn single_path(path: &Path) -> PathBuf {
    match path.file_name().and_then(|name| single_name(name.to_str()?)) {
        Some(single) => beside(path, single),
        None => path.into(),
    }
}

/// Where the index of the set `single` may lie. The first is the one that is written.
///
/// For the variant `model.fp16.safetensors`, transformers looks for `model.safetensors.index.fp16.json`.
pub(crate) fn index_paths(single: &Path) -> Vec<PathBuf> {
    let mut plain = single.as_os_str().to_owned();
    plain.push(INDEX_SUFFIX);
    let parts = single.file_name().and_then(|name| name.to_str()).and_then(|name| {
        let (rest, extension) = name.rsplit_once('.')?;
        let (stem, variant) = rest.split_once('.')?;
        MODEL_STEMS.contains(&stem).then(|| format!("{stem}.{extension}.index.{variant}.json"))
    });
    parts.map(|name| beside(single, name)).into_iter().chain([plain.into()]).collect()
}

/// A name such as `model-00002-of-00003.safetensors`.
pub(crate) struct Numbered {
    pub(crate) name: String,
    stem: String,
    extension: String,
    pub(crate) number: u32,
    pub(crate) count: u32,
}

impl Numbered {
    pub(crate) fn parse(name: &str) -> Option<Self> {
        let (start, end) = name.rsplit_once("-of-")?;
        let (stem, number) = start.rsplit_once('-')?;
        let (count, extension) = end.split_at(end.find('.').unwrap_or(end.len()));
        let (number, count) = (number.parse().ok()?, count.parse().ok()?);
        Some(Self { name: name.into(), stem: stem.into(), extension: extension.into(), number, count })
    }

    /// `None` unless the name of the file is that of one of several.
    pub(crate) fn of_path(path: &Path) -> Option<Self> {
        Self::parse(path.file_name()?.to_str()?).filter(|shard| shard.count > 1)
    }

    /// Returns `true` if both are shards of one set.
    pub(crate) fn is_beside(&self, other: &Self) -> bool {
        (&self.stem, self.count) == (&other.stem, other.count)
    }
}

/// `model` and `.safetensors`.
pub(crate) fn split_name(single: &Path) -> Option<(&str, &str)> {
    let name = single.file_name()?.to_str()?;
    Some(name.split_at(name.rfind('.').unwrap_or(name.len())))
}

/// Returns `true` if `file` is named as a shard of the set `single` is. An index from elsewhere must not make us
/// remove any other.
pub(crate) fn is_shard_of(single: &Path, file: &str) -> bool {
    let is_numbered = split_name(single).zip(Numbered::parse(file)).is_some_and(|((stem, extension), shard)| {
        let rest = shard.stem.strip_prefix(stem);
        shard.extension == extension && rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
    });
    (is_numbered && !file.contains(['/', '\\'])) || is_temporary_name(file)
}

pub(crate) fn check_stays_in_folder(name: &str) -> Result<()> {
    let stays = Path::new(name).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    if name.is_empty() || !stays || name.contains('\\') {
        bail!(Corrupt, "it names the file {name:?}, which lies outside its folder");
    }
    Ok(())
}

/// The one of a folder's `files` that stands for it.
pub(in crate::formats) fn choose_in_folder(mut files: Vec<PathBuf>) -> Result<PathBuf> {
    if let Some(known) = WELL_KNOWN.iter().map(PathBuf::from).find(|known| files.contains(known)) {
        return Ok(known);
    }
    files.sort();
    let is_stale = |name: &str| single_name(name).is_some_and(|single| files.binary_search(&single.into()).is_ok());
    let names: Vec<_> = files.iter().map(|file| (file.to_string_lossy(), file)).collect();
    let preferences: [fn(&str) -> bool; 5] = [
        |name| single_name(name).is_some_and(|single| single.contains(".safetensors")),
        |name| single_name(name).is_some(),
        |name| name.ends_with(".safetensors"),
        |name| name.contains("-00001-of-") && name.ends_with(".gguf"),
        |name| Format::from_path(name).is_some(),
    ];
    for fits in preferences {
        let found: Vec<_> =
            names.iter().filter(|(name, _)| !name.starts_with('.') && fits(name) && !is_stale(name)).collect();
        let is_shard = |name: &str| {
            Numbered::of_path(Path::new(name))
                .is_some_and(|shard| !shard.extension.contains(".gguf") && single_name(name).is_none())
        };
        match found[..] {
            [] => {}
            [(name, _)] if is_shard(name) => {
                bail!(NotFound, "this folder holds {name} without its index; the download is probably incomplete")
            }
            [(_, file)] => return Ok((*file).clone()),
            [(first, _), (second, _), ..] => {
                bail!(InvalidArgument, "this folder holds several candidates, such as {first} and {second}; name one")
            }
        }
    }
    bail!(NotFound, "this folder holds neither a shard index nor a tensor file")
}
