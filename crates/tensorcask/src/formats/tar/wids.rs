//! The index of the wids package: JSON that lists shards and their numbers of samples.

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    error::{Result, bail, err},
    formats::{Input, detect::without_byte_order_mark, shards},
};

/// Indexes that name each other many times could otherwise keep us reading for ever.
const MAX_NESTED: usize = 10_000;

/// A shard as an index lists it.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Listed {
    /// Relative to the folder of the index.
    pub(crate) url: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) md5sum: Option<String>,
    pub(crate) nsamples: u64,
    pub(crate) filesize: Option<u64>,
}

#[derive(Deserialize)]
struct Index {
    wids_version: Option<u64>,
    base: Option<String>,
    source_url: Option<String>,
    #[serde(default)]
    shardlist: Vec<Listed>,
    #[serde(default)]
    datasets: Vec<Index>,
}

pub(crate) fn is_index(head: &[u8]) -> bool {
    let has = |sign: &&str| head.windows(sign.len()).any(|window| window == sign.as_bytes());
    shards::is_index(head) && ["\"wids_version\"", "\"wids-shard-index", "\"shardlist\""].iter().any(has)
}

fn joined(folder: &str, name: &str) -> String {
    if folder.is_empty() || name.starts_with('/') {
        name.into()
    } else {
        format!("{}/{name}", folder.trim_end_matches('/'))
    }
}

struct Listing<'a, 'b> {
    top: &'a Input<'b>,
    shards: Vec<Listed>,
    nested: usize,
    /// Of all indexes, and of the list so far.
    bytes: u64,
}

impl Listing<'_, '_> {
    fn spend(&mut self, bytes: usize) -> Result<()> {
        self.bytes += bytes as u64;
        self.top.limits().check_index(self.bytes).map(drop)
    }

    fn add_file(&mut self, file: &Input<'_>, folder: &str, depth: usize) -> Result<()> {
        let text = file.file.read(0, file.limits().check_index(file.file.len())?)?;
        self.spend(text.len())?;
        file.limits().check_json(&text)?;
        let index: Index = serde_json::from_slice(without_byte_order_mark(&text)).map_err(|error| {
            let error = match error.is_eof() {
                true => err!(Truncated, "truncated: the JSON ends early"),
                false => err!(Corrupt, "it is no wids index: {error}"),
            };
            error.in_file(&file.name)
        })?;
        match index.wids_version {
            Some(1) => self.add(index, folder, depth),
            Some(other) => bail!(Unsupported, "wids version {other} is unknown; version 1 is read"),
            None => bail!(UnknownFormat, "this is JSON, but no wids index, since it has no \"wids_version\""),
        }
    }

    fn add(&mut self, index: Index, folder: &str, depth: usize) -> Result<()> {
        self.top.limits().check_nesting(depth)?;
        self.top.settings.limits.check_nodes((self.shards.len() + index.shardlist.len()) as u64)?;
        let folder = index.base.map_or_else(|| folder.into(), |base| joined(folder, &base));
        self.spend(folder.len())?;
        if let Some(source) = index.source_url {
            self.nested += 1;
            if self.nested > MAX_NESTED {
                bail!(LimitExceeded, "it names more than {MAX_NESTED} other indexes");
            }
            let name = joined(&folder, &source);
            self.add_file(
                &self.top.sibling(&name)?,
                name.rsplit_once('/').map_or("", |(folder, _)| folder),
                depth + 1,
            )?;
        }
        for shard in index.shardlist {
            let url = joined(&folder, &shard.url);
            self.spend(size_of::<Listed>() + url.len())?;
            self.shards.push(Listed { url, ..shard });
        }
        index.datasets.into_iter().try_for_each(|nested| self.add(nested, &folder, depth + 1))
    }
}

/// The shards of an index and of those within it.
pub(crate) fn list(index: &Input<'_>) -> Result<Vec<Listed>> {
    let mut listing = Listing { top: index, shards: Vec::new(), nested: 0, bytes: 0 };
    listing.add_file(index, "", 0).map_err(|error| error.in_file(&index.name))?;
    Ok(listing.shards)
}

impl Listed {
    pub(crate) fn open<'a>(&self, index: &Input<'a>) -> Result<Input<'a>> {
        let shard = index.sibling(&self.url).map_err(|error| error.in_file(&index.name))?;
        let error = match (self.filesize, shard.file.len()) {
            (Some(stated), len) if len < stated => err!(Truncated, "truncated: it has {len} of its {stated} bytes"),
            (Some(stated), len) if len > stated => err!(Corrupt, "it has {len} bytes, but its index says {stated}"),
            _ => return Ok(shard),
        };
        Err(error.in_file(&shard.name))
    }
}

pub(crate) fn index_text(shards: &[Listed]) -> String {
    format!("{:#}\n", json!({"__kind__": "wids-shard-index-v1", "wids_version": 1, "shardlist": shards}))
}
