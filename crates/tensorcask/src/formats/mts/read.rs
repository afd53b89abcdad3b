//! Builds the tree of a map or a block from the names of the members. No labels and no values are checked yet.

use std::collections::BTreeMap;

use hashbrown::HashMap;
use indexmap::IndexSet;

use super::{
    INFO,
    members::{Members, count_labels, labels},
};
use crate::{
    codec::Compression,
    error::{Result, err},
    formats::{Document, Format, Input, Provenance, npy::header::Header},
    labelled::{block_value, map_value},
    tree::{Map, Value},
    zip::{Entry, is_zip},
};

pub(super) enum Kind {
    /// With so many keys.
    Map(usize),
    Block,
}

pub(super) fn is_labels(input: &Input<'_>) -> bool {
    matches!(Header::read(&input.file, 0, input.limits()), Ok(Some(header)) if count_labels(&header).is_some())
}

/// What a zip file holds, if it is metatensor's. A plain .npz may have arrays called `keys` or `values` too.
pub(super) fn kind_of_zip(input: &Input<'_>) -> Option<Kind> {
    let zip = input.zip().ok()?;
    let find = |name: &str| zip.entries.iter().find(|entry| entry.name == name);
    let labels_in = |name: &str| {
        let header = Header::read(&zip.member(find(name)?).ok()?.start, 0, input.limits()).ok()??;
        count_labels(&header)
    };
    // Under another extension, no array may go missing for being taken as a stray member.
    let is_named = input.hint == Some(Format::Mts);
    let has_only = |starts: &[&str]| {
        let mut arrays = zip.entries.iter().filter(|entry| entry.name.ends_with(".npy"));
        is_named || arrays.all(|entry| starts.iter().any(|start| entry.name.starts_with(start)))
    };
    if let Some(count) = labels_in("keys.npy")
        && (is_named || count == 0 || find("blocks/0/values.npy").is_some())
        && has_only(&["keys.npy", "blocks/"])
    {
        return Some(Kind::Map(count));
    }
    let is_block = find("values.npy").and(labels_in("samples.npy")).and(labels_in("properties.npy")).is_some();
    let is_alone = || has_only(&["values.npy", "samples.npy", "properties.npy", "components/", "gradients/"]);
    (is_block && is_alone()).then_some(Kind::Block)
}

/// The prefix of the block that a member's gradient belongs to, and the name of that gradient.
fn gradient_of(member: &str) -> Option<(&str, &str)> {
    let folder = member.strip_suffix("/values.npy").or_else(|| member.strip_suffix("/samples.npy"))?;
    let (gradients, name) = folder.rsplit_once('/')?;
    Some((gradients.strip_suffix("gradients")?, name))
}

struct Reader<'a> {
    input: &'a Input<'a>,
    members: Members<'a>,
    /// The names of the gradients, by the prefix of their block.
    gradients: HashMap<&'a str, IndexSet<&'a str>>,
}

impl Reader<'_> {
    fn block(&mut self, prefix: &str, depth: usize) -> Result<Value> {
        // Each gradient lies two levels below its block.
        self.input.limits().check_nesting(2 * depth)?;
        let values = self.members.values(&[prefix, "values.npy"].concat())?;
        let samples = self.members.labels(&[prefix, "samples.npy"].concat())?;
        let components =
            (2..values.rank()).map(|axis| self.members.labels(&format!("{prefix}components/{}.npy", axis - 2)));
        let components = components.collect::<Result<_>>()?;
        let properties = (depth == 0).then(|| self.members.labels(&[prefix, "properties.npy"].concat())).transpose()?;
        let mut gradients = Vec::new();
        for name in self.gradients.remove(prefix).into_iter().flatten() {
            gradients.push((name.into(), self.block(&format!("{prefix}gradients/{name}/"), depth + 1)?));
        }
        Ok(block_value((values, samples, components), properties, gradients))
    }

    fn info(&mut self) -> Result<BTreeMap<String, String>> {
        if !self.members.has(INFO) {
            return Ok(BTreeMap::new());
        }
        let entries: BTreeMap<String, Option<String>> = serde_json::from_slice(&self.members.bytes(INFO)?)
            .map_err(|error| err!(Corrupt, "the info must be a JSON object of strings: {error}").in_tensor(INFO))?;
        // metatensor's NumPy writer turns an empty string into null.
        Ok(entries.into_iter().map(|(key, text)| (key, text.unwrap_or_default())).collect())
    }
}

pub(super) fn read(input: &Input<'_>) -> Result<Document> {
    let unknown = || err!(UnknownFormat, "this is none of metatensor's files");
    if !is_zip(&input.head) {
        let header = Header::read(&input.file, 0, input.limits())?.ok_or_else(unknown)?;
        return Ok(Document::of(labels(&header, &input.file, input)?));
    }
    let entries = &input.zip()?.entries;
    let mut reader = Reader { input, members: Members::of(input)?, gradients: HashMap::new() };
    for (block, name) in entries.iter().filter_map(|entry| gradient_of(&entry.name)) {
        reader.gradients.entry(block).or_default().insert(name);
    }
    let (root, metadata) = match kind_of_zip(input).ok_or_else(unknown)? {
        Kind::Block => (reader.block("", 0)?, Map::new()),
        Kind::Map(count) => {
            let (keys, info) = (reader.members.labels("keys.npy")?, reader.info()?);
            let blocks = (0..count).map(|at| reader.block(&format!("blocks/{at}/"), 0)).collect::<Result<_>>()?;
            (map_value(keys, blocks, &info), Map::from_iter(info))
        }
    };
    let strays = reader.members.unused();
    let warnings =
        strays.map(|entry| format!("skipped the member {:?}, which belongs to no block", entry.name)).collect();
    let compression = if entries.iter().any(Entry::is_compressed) { Compression::Auto } else { Compression::None };
    Ok(Document { metadata, warnings, compression, provenance: Provenance::checksummed(true), ..Document::of(root) })
}
