//! Tied weights as safetensors' `save_model` records them: the tensor is stored under one name, and each of its other
//! names is a key of the metadata whose text is that name.

use std::collections::HashSet;

use crate::tree::{Map, Value};

/// Returns `true` if the two texts look like names of parameters, and not like an ordinary entry of metadata.
fn look_alike(alias: &str, stored: &str) -> bool {
    let is_nested = alias.contains('.') || stored.rsplit('.').next() == Some(alias);
    is_nested && !alias.contains(char::is_whitespace)
}

/// The name that the metadata gives for `alias`, if it may be that of a tensor.
pub(crate) fn stored_name<'a>(metadata: &'a Map, alias: &str) -> Option<&'a str> {
    metadata.get(alias)?.as_str().filter(|stored| look_alike(alias, stored))
}

/// The entries of `metadata` that may be ties: each alias with the name of the stored tensor.
pub(crate) fn candidates(metadata: &Map) -> impl Iterator<Item = (&str, &str)> {
    metadata.iter().filter_map(|(key, _)| Some((key.as_str()?, stored_name(metadata, key.as_str()?)?)))
}

/// The ties that `metadata` records and that `root` spells out, having the same tensor under both names.
pub(crate) fn spelled_out(root: &Value, metadata: &Map) -> HashSet<String> {
    let Some(map) = root.as_map() else { return HashSet::new() };
    let is_tie = |&(alias, stored): &(&str, &str)| {
        let is_stored = stored_name(metadata, stored).is_none();
        is_stored
            && map.get(alias).is_some_and(|tensor| tensor.as_tensor().is_some() && Some(tensor) == root.get(stored))
    };
    candidates(metadata).filter(is_tie).map(|(alias, _)| alias.to_owned()).collect()
}
