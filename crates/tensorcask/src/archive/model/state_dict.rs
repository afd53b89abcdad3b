//! The state dict in a training checkpoint, under the names that the model has for its weights.

use std::collections::HashMap;

use indexmap::IndexSet;

use crate::{
    archive::{Archive, Conversion},
    dtype::DType,
    error::{Result, bail},
    formats::info::names_text,
};

/// What training scripts call the state dict of the model.
const MODEL_KEYS: [&str; 5] = ["model", "state_dict", "model_state_dict", "model_state", "module"];
/// The words in the names of what else they save.
const TRAINING_WORDS: &str = "optimizer optimizers optim opt scheduler schedulers scaler callbacks loops ema rng \
    dataloader train trainer";
/// The counter of torch's `AveragedModel`.
const AVERAGED_COUNT: &str = "n_averaged";

/// Returns `true` for a group such as `optimizer/state` or `model_ema`. A name with a dot is that of a weight.
fn is_training_state(group: &str) -> bool {
    let mut words = group.split('/').filter(|key| !key.contains('.')).flat_map(|key| key.split('_'));
    words.any(|word| TRAINING_WORDS.split(' ').any(|known| known.eq_ignore_ascii_case(word)))
}

/// The group that a tensor lies in, up to the first key with a dot, and whether there is such a key.
fn group_of(name: &str) -> (&str, bool) {
    let dot = name.find('.');
    (name[..dot.unwrap_or(name.len())].rsplit_once('/').map_or("", |(group, _)| group), dot.is_some())
}

fn is_within(name: &str, group: &str) -> bool {
    name.strip_prefix(group).is_some_and(|rest| rest.starts_with('/'))
}

/// The group that holds the model's weights, which is empty for the top. `tensors` have the number of their elements.
fn find_weights<'a>(tensors: &[(&'a str, usize)]) -> Result<&'a str> {
    let groups = tensors.iter().map(|(name, _)| group_of(name));
    let all: IndexSet<&str> = groups.filter_map(|(group, has_dots)| has_dots.then_some(group)).collect();
    let mut state_dicts: Vec<&str> = all.iter().copied().filter(|group| !is_training_state(group)).collect();
    if state_dicts.is_empty() && all.len() == 1 {
        state_dicts.extend(all);
    }
    let depth_of = |group: &str| group.split_terminator('/').count();
    let least_depth = state_dicts.iter().map(|group| depth_of(group)).min();
    let is_named = |group: &&str| {
        Some(depth_of(group)) == least_depth && group.rsplit('/').next().is_some_and(|key| MODEL_KEYS.contains(&key))
    };
    let named: Vec<&str> = state_dicts.iter().copied().filter(is_named).collect();
    let holds_all = |group: &str| {
        let mut outside = tensors.iter().filter(|(name, _)| !is_within(name, group));
        outside.all(|&(name, len)| len <= 1 || is_training_state(group_of(name).0) || is_training_state(name))
    };
    match (&state_dicts[..], &named[..]) {
        ([] | [""], _) => Ok(""),
        (_, &[group]) => Ok(group),
        (&[group], _) if holds_all(group) => Ok(group),
        _ => bail!(
            InvalidArgument,
            "it is not clear which weights are the model's, since there are some under {} and others; choose a part \
             (--root), or take all under their whole names (--rename '/=.')",
            names_text(state_dicts.iter().filter(|group| !group.is_empty()).take(4)).unwrap_or_default()
        ),
    }
}

/// Takes the weights out of `checkpoint`, joins their names with dots, and removes what wrappers have added to those.
pub(super) fn extract(checkpoint: &Archive, conversion: &Conversion) -> Result<Archive> {
    let entries = checkpoint.entries()?;
    let tensors = entries.iter().filter_map(|(name, value)| Some((&**name, value.tensor()?.map_or(0, |it| it.len()))));
    let tensors: Vec<_> = tensors.collect();
    let group = find_weights(&tensors).map_err(|error| error.in_file(&checkpoint.name))?;
    let prefix = if group.is_empty() { String::new() } else { format!("{group}/") };
    // Weights at the top may have the optimizer beside them.
    let is_beside =
        |name: &str| group.is_empty() && name.split_once('/').is_some_and(|(key, _)| is_training_state(key));
    let is_weight =
        |name: &str| name.strip_prefix(&prefix).is_some_and(|own| own != AVERAGED_COUNT) && !is_beside(name);
    let weights: Vec<&str> = tensors.iter().filter(|it| is_weight(it.0)).map(|it| &it.0[prefix.len()..]).collect();
    if weights.is_empty() || !checkpoint.root().is_container() {
        bail!(InvalidArgument, "{} holds no tensors by name, which a model's folder needs", checkpoint.name);
    }
    let outside = entries.iter().map(|(name, _)| &**name).filter(|name| !is_weight(name));
    let left_out: IndexSet<String> = outside.map(|name| first_part_apart(name, &prefix)).collect();
    let mut steps = if group.is_empty() { Conversion::new() } else { Conversion::new().root(group) };
    steps = left_out.iter().filter_map(|name| name.strip_prefix(&prefix)).fold(steps, Conversion::exclude);
    steps.dry_run.clone_from(&conversion.dry_run);
    // From torch.compile, activation checkpointing and DistributedDataParallel.
    steps = steps.rename("/", ".")?.rename(r"\b(_orig_mod|_checkpoint_wrapped_module)\.", "")?;
    if weights.iter().all(|name| name.trim_start_matches("_orig_mod.").starts_with("module.")) {
        steps = steps.rename(r"^module\.", "")?;
    }
    let mut extracted = steps.apply(std::slice::from_ref(checkpoint))?;
    (extracted.warnings, extracted.document.warnings) =
        (checkpoint.warnings.clone(), checkpoint.document.warnings.clone());

    if let Some(others) = names_text(left_out.into_iter()) {
        let place = if group.is_empty() { "at the top".into() } else { format!("under {group:?}") };
        let warning = format!("{}: took the weights {place}, and left out {others}", checkpoint.name);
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
