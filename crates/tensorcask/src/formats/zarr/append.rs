//! Appending in place: new chunks are written, the last old ones written again, and then the metadata changes.
//! A truncation changes the metadata first, and then removes the chunks past the end.

use std::collections::HashMap;

use super::{
    Version,
    array::StoredArray,
    chunks::Opener,
    hierarchy,
    json::Object,
    metadata::ArrayMetadata,
    node::{self, Kind, Node},
    outline::Outline,
    write::{Part, write},
};
use crate::{
    engine::LazyTensor,
    error::{Error, Result, bail},
    formats::{Document, FolderAppend, Rows},
    layout::{Dims, Index},
    parallel::Job,
};

/// Changes `stored` as `before` has changed into `after`, so that what another writer has put there stays as it is.
fn update(stored: &mut Object, before: &Object, after: &Object) {
    stored.retain(|key, _| after.contains_key(key) || !before.contains_key(key));
    stored.extend(after.clone().into_iter().filter(|(key, value)| before.get(key) != Some(value)));
}

/// An array with chunks to write, from `first_row` on.
struct Change {
    array: StoredArray,
    first_row: usize,
    tensor: LazyTensor,
}

impl Change {
    /// The new rows, after the old ones that share chunks with them.
    fn of_rows(array: StoredArray, Rows { old, added, .. }: &Rows) -> Result<Self> {
        let chunk_rows = array.metadata.encoding.inner_shape()[0];
        let first_row = old.shape()[0] / chunk_rows * chunk_rows;
        let tensor = match added.is_empty() {
            true => added.clone(),
            false => LazyTensor::concat(&[old.slice(&[Index::from(first_row..)])?, added.clone()])?,
        };
        Ok(Self { array, first_row, tensor })
    }

    /// A broken append may have left chunks past the end, so none is left out.
    fn part(&self) -> Part<'_> {
        let origin: Dims<usize> =
            (0..self.tensor.rank()).map(|axis| if axis == 0 { self.first_row } else { 0 }).collect();
        let old = Some(&self.array).filter(|_| self.first_row > 0);
        let StoredArray { path, metadata, .. } = &self.array;
        Part { path, metadata, origin, tensor: self.tensor.clone(), skips_fill: false, old }
    }
}

/// The keys of the chunks, or shards, that have none of the first `rows`.
fn keys_after(array: &StoredArray, rows: usize) -> impl Iterator<Item = String> {
    let ArrayMetadata { grid, keys, .. } = &array.metadata;
    let past = (0..grid.chunk_count()).rev().take_while(move |&index| grid.bounds(index)[0].start >= rows);
    past.map(|index| keys.key(&array.path, &grid.coordinates(index)))
}

/// See `Handler::append_to_folder`.
pub(super) fn append(growth: &FolderAppend<'_>, whole: &Document, version: Version, job: &Job) -> Result<bool> {
    let Some(store) = growth.input.folder() else { return Ok(false) };
    let old_nodes = hierarchy::read(growth.input, store, version, false, job)?.nodes;
    let (before, after) =
        (Outline::of(growth.old, version, &HashMap::new())?, Outline::of(whole, version, &HashMap::new())?);
    let before: HashMap<_, _> = before.nodes.iter().map(|(node, tensor)| (&*node.path, (node, tensor))).collect();
    let was_read = |node: &Node| {
        before.get(&*node.path).is_some_and(|(known, _)| known.metadata.get("shape") == node.metadata.get("shape"))
    };
    if !old_nodes.iter().all(was_read) {
        bail!(Corrupt, "its consolidated metadata is out of date; run zarr.consolidate_metadata on the store first");
    }
    let mut stored: HashMap<_, _> = old_nodes.iter().map(|node| (&*node.path, node)).collect();
    let opener = Opener { limits: growth.input.settings.limits, verify: true };
    let array_of = |node: &Node| {
        let metadata = ArrayMetadata::parse(&node.metadata, version, &opener.limits)?;
        Ok::<_, Error>(StoredArray { store: store.clone(), path: node.path.clone(), metadata, opener })
    };
    let (mut nodes, mut changes, mut cut, mut dropped) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for (new, tensor) in &after.nodes {
        let (Some(stored_node), Some(&(known, old_tensor))) = (stored.remove(&*new.path), before.get(&*new.path))
        else {
            if let Some(tensor) = tensor {
                changes.push(Change { array: array_of(new)?, first_row: 0, tensor: tensor.clone() });
            }
            nodes.push(new.clone());
            continue;
        };
        let mut node = stored_node.clone();
        update(&mut node.attributes, &known.attributes, &new.attributes);
        let is_described_alike =
            ["fill_value", "dimension_names"].map(|key| known.metadata.get(key) == new.metadata.get(key));
        match (old_tensor, tensor) {
            (None, None) if matches!(node.kind, Kind::Implicit) && !node.attributes.is_empty() => return Ok(false),
            (None, None) => {}
            (Some(old), Some(new)) if old.identity() == new.identity() && is_described_alike == [true; 2] => {}
            (Some(_), Some(tensor)) if is_described_alike == [true; 2] => {
                let Some(rows) = growth.rows.iter().find(|rows| rows.grown.identity() == tensor.identity()) else {
                    return Ok(false);
                };
                node.metadata.insert("shape".into(), tensor.shape().into());
                if rows.is_truncation() {
                    cut.push(&new.path);
                    dropped.extend(keys_after(&array_of(stored_node)?, tensor.shape()[0]));
                } else {
                    changes.push(Change::of_rows(array_of(&node)?, rows)?);
                }
            }
            _ => return Ok(false),
        }
        nodes.push(node);
    }
    if !stored.is_empty() || !changes.iter().all(|change| change.array.metadata.encoding.is_writable()) {
        return Ok(false);
    }
    let unchanged: HashMap<_, _> = node::files_of(&old_nodes, version).into_iter().collect();
    let mut files = node::files_of(&nodes, version);
    let has_changed = |(key, text): &(String, Vec<u8>)| unchanged.get(key) != Some(text);
    if files.iter().any(has_changed) {
        // The copy at the root may have been stale.
        let root_copy = files.pop_if(|_| nodes[0].is_consolidated);
        files.retain(has_changed);
        files.extend(root_copy);
        growth.update.apply(files, &|folder| write(changes.iter().map(Change::part).collect(), folder, job), job)?;
        // Once it has grown again, open readers could not tell such an array from one that has only grown.
        cut.iter().for_each(|path| growth.update.renew_identity(path));
        // Only tidying: an append writes over what is left.
        let _ = growth.update.remove(&dropped);
    }
    Ok(true)
}
