//! Appending to and joining the maps and blocks in the trees of files. Only labels are read.

use indexmap::IndexMap;

use super::{DifferentKeys, JoinOptions, LabelAxis, Labels, TensorBlock, TensorMap, values::Lazy};
use crate::{
    engine::LazyTensor,
    error::{Result, bail, err},
    layout::Index,
    tree::{Map, Value},
};

/// Adds rows to a tensor of a file.
type Grow<'a> = dyn FnMut(&mut LazyTensor, LazyTensor) -> Result<()> + 'a;

/// Whether both are maps, or both blocks.
pub(crate) fn are_joinable(first: &Value, second: &Value) -> bool {
    (first.is_tensor_map() && second.is_tensor_map()) || (first.is_tensor_block() && second.is_tensor_block())
}

fn part_of<'a>(value: &'a mut Value, path: &str) -> Result<&'a mut Value> {
    value.get_mut(path).ok_or_else(|| err!(Corrupt, "its {path} are missing"))
}

fn grow_part(value: &mut Value, path: &str, rows: LazyTensor, grow: &mut Grow<'_>) -> Result<()> {
    match part_of(value, path)? {
        Value::Tensor(_) if rows.shape()[0] == 0 => Ok(()),
        Value::Tensor(tensor) => grow(tensor, rows),
        _ => bail!(Corrupt, "its {path} are no tensor"),
    }
}

/// The last `count` rows.
fn tail(labels: &Labels, count: usize) -> Result<LazyTensor> {
    LazyTensor::from(labels.as_tensor()).slice(&[Index::from(labels.len() - count..)])
}

/// Makes `stored` into `joined`, which is that block with the samples of `added` at its end.
fn grow_block(stored: &mut Value, added: &Lazy, joined: &Lazy, grow: &mut Grow<'_>) -> Result<()> {
    grow_part(stored, "values", added.values.clone(), grow)?;
    grow_part(stored, "samples/values", tail(&joined.samples, added.samples.len())?, grow)?;
    for (name, added, joined) in added.paired_gradients(joined).into_iter().flatten() {
        grow_block(part_of(part_of(stored, "gradients")?, name)?, added, joined, grow)?;
    }
    Ok(())
}

/// Adds the blocks of `new` to the map `stored`, and where that has their key their samples; or the samples of one block
/// to another. The tensors of `stored` stay as they are, or go through `grow`, so that a file can grow in place.
/// Returns whether that is all that has changed.
pub(crate) fn append_to_stored(stored: &mut Value, new: &Value, grow: &mut Grow<'_>) -> Result<bool> {
    let options = JoinOptions::new().different_keys(DifferentKeys::Union);
    if stored.is_tensor_block() {
        let (old, new) = (TensorBlock::from_value(stored)?, TensorBlock::from_value(new)?);
        let joined = TensorBlock::join(&[&old, &new], LabelAxis::Samples, &options)?;
        return grow_block(stored, &new, &joined, grow).map(|()| true);
    }
    let (old, new) = (TensorMap::from_value(stored)?, TensorMap::from_value(new)?);
    if let Some((key, own)) = old.info.iter().find(|(key, own)| new.info.get(*key).is_some_and(|it| it != *own)) {
        let theirs = &new.info[key];
        bail!(Lossy, "its info {key:?} is {own:?}, not {theirs:?}; if that does not matter, join the two (--join)");
    }
    let joined = TensorMap::join(&[&old, &new], LabelAxis::Samples, &options)?;
    for (at, added) in new.keys.rows().map(old.keys.finder()).zip(&new.blocks) {
        if let Some(at) = at {
            grow_block(part_of(stored, &format!("blocks/{at}"))?, added, &joined.blocks[at], grow)?;
        }
    }
    let new_blocks = &joined.blocks[old.len()..];
    grow_part(stored, "keys/values", tail(&joined.keys, new_blocks.len())?, grow)?;
    let mut blocks = stored.get("blocks").and_then(Value::as_list).unwrap_or_default().to_vec();
    blocks.extend(new_blocks.iter().map(Value::from));
    if let Value::Map(entries) = stored {
        entries.extend((!new_blocks.is_empty()).then_some(("blocks", blocks)));
        entries.extend((joined.info != old.info).then(|| ("info", Map::from_iter(joined.info.clone()))));
    }
    Ok(new_blocks.is_empty() && joined.info == old.info)
}

/// Finds the maps, and the blocks that stand alone.
fn find<'a>(value: &'a mut Value, name: String, found: &mut IndexMap<String, Vec<&'a mut Value>>) {
    if value.is_tensor_map() || value.is_tensor_block() {
        found.entry(name).or_default().push(value);
    } else if let Some(keys) = value.as_map().map(|map| Vec::from_iter(map.iter().map(|(key, _)| key.to_string()))) {
        for (key, child) in keys.into_iter().zip(value.children_mut()) {
            find(child, if name.is_empty() { key } else { format!("{name}/{key}") }, found);
        }
    }
}

fn join_values(values: &[&mut Value], axis: LabelAxis, options: &JoinOptions) -> Result<Value> {
    if values[0].is_tensor_block() {
        let blocks: Vec<_> = values.iter().map(|value| TensorBlock::from_value(value)).collect::<Result<_>>()?;
        return Ok(Value::from(&TensorBlock::join(&Vec::from_iter(&blocks), axis, options)?));
    }
    let maps: Vec<_> = values.iter().map(|value| TensorMap::from_value(value)).collect::<Result<_>>()?;
    Ok(Value::from(&TensorMap::join(&Vec::from_iter(&maps), axis, options)?))
}

/// Joins the maps or blocks that have one name in several trees. The first of those trees gets the result, and the
/// others an empty map.
pub(crate) fn join_in_trees(roots: Vec<&mut Value>, axis: LabelAxis, options: &JoinOptions) -> Result<()> {
    let (mut found, least) = (IndexMap::new(), roots.len().min(2));
    roots.into_iter().for_each(|root| find(root, String::new(), &mut found));
    found.retain(|_, values| values.len() >= least);
    if found.is_empty() {
        bail!(
            TypeMismatch,
            "there is nothing to join: no TensorMap or TensorBlock has the same name in several inputs"
        );
    }
    for (name, mut values) in found {
        let joined = join_values(&values, axis, options);
        *values[0] = joined.map_err(|error| if name.is_empty() { error } else { error.in_tensor(&name) })?;
        values[1..].iter_mut().for_each(|value| **value = Map::new().into());
    }
    Ok(())
}
