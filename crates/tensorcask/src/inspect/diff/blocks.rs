//! Pairs the blocks of two TensorMaps by their keys, since the order of the blocks means nothing.

use crate::{
    error::Result,
    labelled::Labels,
    tree::{Map, TAG, Value},
};

/// Puts the blocks of every map in `theirs` where the map of the same name in `ours` has their keys.
pub(super) fn align(ours: &Value, theirs: &mut Value) -> Result<()> {
    if ours.is_tensor_map() && theirs.is_tensor_map() {
        return align_map(ours, theirs);
    }
    let mut align_child = |key: &dyn ToString, child: &Value| {
        let other = if child.is_container() { theirs.get_mut(&key.to_string()) } else { None };
        other.map_or(Ok(()), |other| align(child, other))
    };
    match ours {
        Value::Map(map) => map.iter().try_for_each(|(key, child)| align_child(key, child)),
        Value::List(items) => items.iter().enumerate().try_for_each(|(at, child)| align_child(&at, child)),
        _ => Ok(()),
    }
}

fn keys_of(map: &Value) -> Result<Option<Labels>> {
    map.get("keys").map(Labels::from_value).transpose()
}

fn align_map(ours: &Value, theirs: &mut Value) -> Result<()> {
    let (Some(our_keys), Some(their_keys), Value::Map(map)) = (keys_of(ours)?, keys_of(theirs)?, theirs) else {
        return Ok(());
    };
    let blocks = map.get("blocks").and_then(Value::as_list).unwrap_or_default();
    if our_keys == their_keys || our_keys.names() != their_keys.names() || blocks.len() != their_keys.len() {
        return Ok(());
    }
    let place = |at| Ok((our_keys.position(their_keys.row(at).unwrap_or_default())?, at));
    let mut placed = (0..blocks.len()).map(place).collect::<Result<Vec<_>>>()?;
    placed.sort_by_key(|&(place, _)| place.unwrap_or(usize::MAX));
    if placed.len() == our_keys.len() && placed.iter().all(|(place, _)| place.is_some()) {
        let blocks: Vec<_> = placed.into_iter().map(|(_, at)| blocks[at].clone()).collect();
        map.extend([("keys", Value::from(&our_keys)), ("blocks", blocks.into())]);
    } else {
        // A block that has no place among ours goes by its key.
        let name = |place: Option<usize>, at| place.map_or_else(|| their_keys.describe_row(at), |it| it.to_string());
        let blocks: Map = placed.into_iter().map(|(place, at)| (name(place, at), blocks[at].clone())).collect();
        map.insert("blocks", blocks);
        map.remove(TAG);
    }
    Ok(())
}
