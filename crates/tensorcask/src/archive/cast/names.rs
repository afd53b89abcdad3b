//! What the name of a tensor says about its part in a model.

use std::{collections::BTreeMap, ops::Bound};

use crate::{dtype::DType, engine::LazyTensor};

/// Counters and parameters of quantization, whatever their shape.
const KEPT_NAMES: &[&str] = &[
    "step",
    "global_step",
    "loss_scale",
    "weight_scale",
    "weight_global_scale",
    "scale_weight",
    "qscale_weight",
    "input_scale",
    "scale_input",
    "output_scale",
    "pre_quant_scale",
    "amax",
    "amax_history",
    "absmax",
    "nested_absmax",
    "quant_map",
    "nested_quant_map",
    "qmap",
    "SCB",
];
const KEPT_ENDINGS: &[&str] = &["scale_inv", "activation_scale", "zero_point"];

/// The last word in the name of a single number that counts, scales or steers training.
const KEPT_LAST_WORDS: &[&str] = &[
    "step",
    "steps",
    "count",
    "counter",
    "epoch",
    "epochs",
    "iter",
    "iteration",
    "iterations",
    "updates",
    "seen",
    "tracked",
    "tracker",
    "scale",
    "eps",
    "epsilon",
    "lr",
    "rate",
    "decay",
    "eta",
    "mu",
    "product",
    "power",
];

/// Tensors by their full names.
pub(super) struct Tensors<'a>(pub(super) BTreeMap<String, &'a LazyTensor>);

impl<'a> Tensors<'a> {
    pub(super) fn get(&self, name: &str) -> Option<&'a LazyTensor> {
        self.0.get(name).copied()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, &'a LazyTensor)> {
        self.0.iter().map(|(name, tensor)| (name.as_str(), *tensor))
    }

    /// The names that go on from `name` after a separator, as `weight_scale` and `weight.absmax` do from `weight`.
    pub(super) fn extending(&self, name: &str) -> Vec<&str> {
        let mut found = Vec::new();
        for separator in ['_', '.', '/'] {
            let prefix = format!("{name}{separator}");
            let later = self.0.range::<str, _>((Bound::Included(prefix.as_str()), Bound::Unbounded));
            found.extend(later.map(|(name, _)| name.as_str()).take_while(|name| name.starts_with(&prefix)));
        }
        found
    }

    /// Returns `true` for a counter or a scale, which a conversion does not round.
    pub(super) fn is_counter_or_scale(&self, name: &str, tensor: &LazyTensor) -> bool {
        let (module, leaf) = split(name);
        // `_amax`, `absmax1` and `weight_scale_2` are of the same kinds.
        let leaf = leaf.trim_start_matches('_').trim_end_matches(|c: char| c == '_' || c.is_ascii_digit());
        let has_sibling = |sibling: &str| self.0.contains_key(&format!("{module}{sibling}"));
        match leaf {
            _ if leaf.ends_with("logit_scale") => false,
            _ if KEPT_NAMES.contains(&leaf) || KEPT_ENDINGS.iter().any(|ending| leaf.ends_with(ending)) => true,
            // The state of torch's fake quantizers and observers.
            "scale" if has_sibling("zero_point") => true,
            "min_val" | "max_val" | "histogram" => has_sibling("eps"),
            _ if tensor.len() == 1 => {
                let last_word = leaf.rsplit('_').next().unwrap_or(leaf);
                KEPT_LAST_WORDS.contains(&last_word) || leaf.starts_with("num_") || leaf.starts_with("n_")
            }
            _ => false,
        }
    }
}

/// Returns `true` for the router of a mixture of experts, and in float16 for the output of T5's feed-forward layers.
pub(super) fn is_loaded_as_float32(name: &str, model_dtype: &DType) -> bool {
    let is_router = [".gate.weight", ".e_score_correction_bias", ".expert_bias"].iter().any(|end| name.ends_with(end));
    is_router || (*model_dtype == DType::Float16 && name.ends_with("DenseReluDense.wo.weight"))
}

/// The name of the module, with the separator at its end, and the rest: `("layers.0.", "weight")`.
pub(super) fn split(name: &str) -> (&str, &str) {
    name.split_at(name.rfind(['.', '/']).map_or(0, |at| at + 1))
}

/// Returns `true` if one of `words` stands in `name` between separators.
pub(super) fn has_word(name: &str, words: &[&str]) -> bool {
    name.split(['_', '.', '/']).any(|word| words.contains(&word))
}
