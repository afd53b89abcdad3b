//! The state dict in a training checkpoint, under the names that the model has for its weights.

use std::collections::HashMap;

use indexmap::IndexSet;

use crate::{
    archive::{Archive, Conversion},
    dtype::DType,
    error::{Result, bail},
    formats::info::names_text,
};

/// What training scripts call the state dict of the model, in the order in which they are taken.
const KEYS: [&str; 5] = ["model", "state_dict", "model_state_dict", "model_state", "module"];

/// The group that holds the model's weights, unless they lie at the top.
fn group_of<'a>(tensors: &[&'a str]) -> Option<&'a str> {
    let has_dots = |key: &str| key.contains('.');
    if tensors.iter().any(|name| !name.contains('/') && has_dots(name)) {
        return None;
    }
    let groups = || tensors.iter().filter_map(|name| name.rsplit_once('/')).filter(|(_, key)| has_dots(key));
    KEYS.iter().find_map(|known| {
        let named = groups().map(|(group, _)| group).filter(|group| group.rsplit('/').next() == Some(*known));
        named.min_by_key(|group| group.matches('/').count())
    })
}

/// Takes the weights out of `checkpoint`, joins their names with dots, and removes what wrappers have added to those.
pub(super) fn extract(checkpoint: &Archive, conversion: &Conversion) -> Result<Archive> {
    let entries = checkpoint.entries()?;
    let tensors: Vec<&str> = entries.iter().filter(|(_, it)| it.tensor().is_some()).map(|(name, _)| &**name).collect();
    let group = group_of(&tensors);
    let prefix = group.map_or(String::new(), |group| format!("{group}/"));
    let weights: Vec<&str> = tensors.iter().filter_map(|name| name.strip_prefix(&prefix)).collect();
    if weights.is_empty() || !checkpoint.root().is_container() {
        bail!(InvalidArgument, "{} holds no tensors by name, which a model's folder needs", checkpoint.name);
    }
    let mut steps = group.into_iter().fold(Conversion::new(), Conversion::root);
    steps.dry_run.clone_from(&conversion.dry_run);
    // From torch.compile, activation checkpointing and DistributedDataParallel.
    steps = steps.rename("/", ".")?.rename(r"\b(_orig_mod|_checkpoint_wrapped_module)\.", "")?;
    if weights.iter().all(|name| name.trim_start_matches("_orig_mod.").starts_with("module.")) {
        steps = steps.rename(r"^module\.", "")?;
    }
    let mut extracted = steps.apply(std::slice::from_ref(checkpoint))?;
    (extracted.warnings, extracted.document.warnings) =
        (checkpoint.warnings.clone(), checkpoint.document.warnings.clone());

    let outside = entries.iter().map(|(name, _)| &**name).filter(|name| !name.starts_with(&prefix));
    let outermost: IndexSet<String> = outside.map(|name| first_part_apart(name, &prefix)).collect();
    if let (Some(group), Some(others)) = (group, names_text(outermost.into_iter())) {
        let warning = format!("{}: took the weights under {group:?}, and left out {others}", checkpoint.name);
        extracted.warnings.push(warning.clone());
        extracted.document.warnings.push(warning);
    }
    Ok(extracted)
}

/// `name` up to its first part that `prefix` does not have.
fn first_part_apart(name: &str, prefix: &str) -> String {
    let shared = name.split('/').zip(prefix.split('/')).take_while(|(a, b)| a == b).count();
    name.split('/').take(shared + 1).collect::<Vec<_>>().join("/")
}

/// The dtype that most elements have.
pub(super) fn main_dtype(weights: &Archive) -> Option<DType> {
    let mut counts: HashMap<&DType, u128> = HashMap::new();
    weights.root().for_each_leaf("", '/', &mut |_, value| {
        if let Some(tensor) = value.as_tensor() {
            *counts.entry(tensor.dtype()).or_default() += tensor.len() as u128;
        }
    });
    counts.into_iter().max_by_key(|&(dtype, count)| (count, dtype.to_string())).map(|(dtype, _)| dtype.clone())
}
