//! What the files of a checkpoint are called, and which layout they make up.

use super::metadata::is_index;
use crate::formats::{Input, shards::WELL_KNOWN};

pub(super) const INDEX: &str = ".metadata";
const DATA_SUFFIX: &str = ".distcp";

/// The rank that wrote `__3_0.distcp`.
pub(super) fn rank_of_data(name: &str) -> Option<u32> {
    let (rank, number) = name.strip_prefix("__")?.strip_suffix(DATA_SUFFIX)?.split_once('_')?;
    number.parse::<u32>().ok().and(rank.parse().ok())
}

pub(super) fn data_name(number: usize) -> String {
    format!("__0_{number}{DATA_SUFFIX}")
}

/// The rank that wrote `__3.metadata`.
pub(super) fn rank_of_index(name: &str) -> Option<u32> {
    name.strip_prefix("__")?.strip_suffix(INDEX)?.parse().ok()
}

pub(super) fn index_name(rank: u32) -> String {
    format!("__{rank}{INDEX}")
}

/// Returns `true` for the files that torch writes into the folder of a checkpoint.
pub(super) fn is_member(name: &str) -> bool {
    let index = name.strip_suffix(".tmp").unwrap_or(name);
    index == INDEX || rank_of_index(index).is_some() || rank_of_data(name).is_some() || ShardName::parse(name).is_some()
}

/// A name such as `shard-00002-model-00001-of-00003.safetensors`. All numbers count from 1.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ShardName {
    pub(super) file: u32,
    pub(super) rank: u32,
    pub(super) files: u32,
}

impl ShardName {
    pub(super) fn parse(name: &str) -> Option<Self> {
        let (rank, rest) = name.strip_prefix("shard-")?.strip_suffix(".safetensors")?.split_once("-model-")?;
        let (file, files) = rest.split_once("-of-")?;
        let parsed = Self { file: file.parse().ok()?, rank: rank.parse().ok()?, files: files.parse().ok()? };
        Some(parsed).filter(|parsed| parsed.to_string() == name)
    }
}

impl std::fmt::Display for ShardName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "shard-{:05}-model-{:05}-of-{:05}.safetensors", self.rank, self.file, self.files)
    }
}

/// The names of the files in a folder. There are none if it cannot be listed.
pub(super) fn listed<'a>(folder: &'a Input<'_>) -> impl Iterator<Item = &'a str> {
    let entries = folder.entries().ok().flatten().unwrap_or_default();
    entries.iter().filter(|entry| !entry.is_folder).filter_map(|entry| entry.name.to_str())
}

/// What part of which kind of checkpoint an input is.
pub(super) enum Layout {
    /// A folder with a `.metadata`.
    Indexed,
    /// A folder that was saved with `use_collectives=False`.
    IndexPerRank,
    /// A folder from `HuggingFaceStorageWriter(save_distributed=True)`.
    HuggingFace,
    /// A folder with rank files alone.
    WithoutIndex,
    /// The file `.metadata`, or that of one rank.
    Index,
    RankFile,
}

impl Layout {
    pub(super) fn of(input: &Input<'_>) -> Option<Self> {
        if input.folder().is_none() {
            return match is_index(&input.head) {
                true => Some(Self::Index),
                false => rank_of_data(&input.file_name()).map(|_| Self::RankFile),
            };
        }
        let has = |fits: fn(&str) -> bool| listed(input).any(fits);
        let has_data = has(|name| rank_of_data(name).is_some());
        let may_have_index = input.marker(INDEX).is_none_or(|index| index.is_some());
        // Other programs call their files `.metadata` too. Beside rank files, a strange one is a damaged one.
        if may_have_index && (has_data || input.sibling(INDEX).is_ok_and(|index| is_index(&index.head))) {
            Some(Self::Indexed)
        } else if has(|name| rank_of_index(name).is_some()) {
            Some(Self::IndexPerRank)
        } else if has(|name| WELL_KNOWN.contains(&name)) {
            None
        } else if has(|name| ShardName::parse(name).is_some()) {
            Some(Self::HuggingFace)
        } else {
            has_data.then_some(Self::WithoutIndex)
        }
    }
}
