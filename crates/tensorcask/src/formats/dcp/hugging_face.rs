//! The layout of `HuggingFaceStorageWriter`: safetensors files whose metadata gives the offset of each piece.
//!
//! Neither whole shapes nor the number of ranks are stored. A tensor is as large as its pieces reach.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use indexmap::IndexMap;
use serde::Deserialize;

use super::{
    names::{self, ShardName},
    pieces::{self, Piece},
    read::provenance,
};
use crate::{
    engine::LazyTensor,
    error::{Error, Result, bail, err},
    formats::{Document, Format, Input, Match, Settings, detect::impostor},
    layout::{Bounds, Dims},
    tree::{Map, Value},
};

const SHARDING_INFO: &str = "DCP_SHARDING_INFO";

#[derive(Deserialize)]
struct Sharding {
    saved_offsets: Vec<usize>,
}

/// One rank's safetensors file.
pub(super) struct ShardFile {
    /// By key, in the order in which they were saved. Boxes count as torch does.
    pub(super) pieces: IndexMap<String, Result<(Bounds, LazyTensor)>>,
}

impl ShardFile {
    pub(super) fn read(input: &Input<'_>) -> Result<Self> {
        let safetensors = Format::Safetensors.handler();
        if let Some(error) = impostor(&input.head).filter(|_| safetensors.probe(input) != Match::Yes) {
            return Err(error);
        }
        let document = safetensors.read(input)?;
        let info = document.metadata.get(SHARDING_INFO).and_then(Value::as_str);
        let info =
            info.ok_or_else(|| err!(Corrupt, "its metadata lacks {SHARDING_INFO}, so its pieces have no place"))?;
        let sharding: HashMap<String, Sharding> =
            serde_json::from_str(info).map_err(|error| err!(Corrupt, "its {SHARDING_INFO} is invalid: {error}"))?;
        let origin = input.origin();
        let piece = |key: &str, value: &Value| {
            let tensor = value.tensor().unwrap_or_else(|| bail!(Corrupt, "it is no tensor"))?;
            tensor.label(&origin, key);
            let shape = pieces::as_pairs(tensor.clone())?.shape().to_vec();
            let offsets = sharding.get(key).map(|it| &it.saved_offsets).filter(|offsets| offsets.len() == shape.len());
            let offsets = offsets.ok_or_else(|| err!(Corrupt, "{SHARDING_INFO} has no valid offsets for it"))?;
            Ok((offsets.iter().zip(shape).map(|(&at, len)| at..at.saturating_add(len)).collect(), tensor.clone()))
        };
        let leaves = document.root.leaves("").into_iter();
        let named = |key: &str, value| piece(key, value).map_err(|error: Error| error.in_file(&input.name));
        Ok(Self { pieces: leaves.map(|(key, value)| (key.clone(), named(&key, value))).collect() })
    }
}

/// The first file whose absence shows in the names and keys of the others.
fn first_missing(files: &BTreeMap<ShardName, ShardFile>) -> Option<ShardName> {
    let first = *files.keys().next()?;
    let ranks: BTreeSet<u32> = files.keys().map(|name| name.rank).collect();
    let numbers: BTreeSet<u32> = files.keys().map(|name| name.file).collect();
    if let Some(rank) = (1..*ranks.last()?).find(|rank| !ranks.contains(rank)) {
        return Some(ShardName { rank, ..first });
    } else if let Some(file) = (1..=first.files).find(|file| !numbers.contains(file)) {
        return Some(ShardName { file, ..first });
    }
    // Ranks that share a tensor hold the same layers, and so write the same files. The stages of a pipeline do not.
    let (mut owners, mut partners) = (HashMap::new(), BTreeSet::new());
    for (name, file) in files {
        for key in file.pieces.keys() {
            let owner = *owners.entry(key).or_insert(name.rank);
            partners.extend([(owner, name.rank), (name.rank, owner)]);
        }
    }
    files.keys().find_map(|name| {
        let others = partners.range((name.rank, 0)..=(name.rank, u32::MAX));
        others.map(|&(_, rank)| ShardName { rank, ..*name }).find(|other| !files.contains_key(other))
    })
}

fn assemble(key: &str, found: Vec<Result<(Bounds, LazyTensor)>>, settings: &Arc<Settings>) -> Result<LazyTensor> {
    let found: Vec<_> = found.into_iter().collect::<Result<_>>()?;
    let (dtype, rank) = (found[0].1.dtype().clone(), found[0].0.len());
    let mut shape = Dims::from_elem(0, rank);
    for (bounds, tensor) in &found {
        if (tensor.dtype(), bounds.len()) != (&dtype, rank) {
            bail!(Corrupt, "its pieces differ in their dtype or their rank; the files are not all of one save");
        }
        shape.iter_mut().zip(bounds).for_each(|(len, side)| *len = side.end.max(*len));
    }
    let pieces = found.into_iter().filter(|(_, tensor)| !tensor.is_empty());
    pieces::assemble(key, (&dtype, &shape), pieces.map(|(bounds, it)| (bounds, Piece::Open(it))).collect(), settings)
}

pub(super) fn read(folder: &Input<'_>) -> Result<Document> {
    let names: BTreeSet<ShardName> = names::listed(folder).filter_map(ShardName::parse).collect();
    let texts: Vec<String> = names.iter().map(ShardName::to_string).collect();
    let (Some(&first), Some(ranks)) = (names.first(), names.iter().map(|name| name.rank).max()) else {
        bail!(NotFound, "this folder holds no rank files");
    };
    if let Some(other) = names.iter().find(|name| name.files != first.files) {
        bail!(Corrupt, "this folder holds the files of two saves, such as {first} and {other}; remove the older ones");
    }
    let inputs = folder.siblings(&texts.iter().map(String::as_str).collect::<Vec<_>>())?;
    let read = |input: &Input<'_>| ShardFile::read(input).map_err(|error| error.in_file(&input.name));
    let files: BTreeMap<_, _> = names.into_iter().zip(inputs.iter().map(read).collect::<Result<Vec<_>>>()?).collect();
    if let Some(lost) = first_missing(&files).filter(|_| !folder.settings.skips_checksums) {
        bail!(
            NotFound,
            "its rank file {lost} is missing; if that rank had nothing to save there, --no-verify (verify=False) reads \
             the others"
        );
    }
    let mut tensors: IndexMap<String, Vec<_>> = IndexMap::new();
    for (key, piece) in files.into_values().flat_map(|file| file.pieces) {
        tensors.entry(key).or_default().push(piece);
    }
    let (settings, next) = (Arc::new(folder.settings.clone()), ShardName { rank: ranks.saturating_add(1), ..first });
    let value = |key: &str, found| match assemble(key, found, &settings) {
        Ok(tensor) => tensor.into(),
        Err(error) => Value::Unreadable(pieces::suspecting(error, &next.to_string())),
    };
    let root: Map = tensors.into_iter().map(|(key, found)| (key.clone(), value(&key, found))).collect();
    let mut document = Document { provenance: provenance(inputs.iter(), false), ..Document::of(root) };
    document.types.set_torch(true);
    document.warnings.push(format!(
        "assumed that the last rank wrote shard-{ranks:05}, since this layout records neither their number nor whole \
         shapes; if there was a {next}, tensors are missing or cut short"
    ));
    Ok(document)
}
