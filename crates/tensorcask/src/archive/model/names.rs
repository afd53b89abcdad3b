//! What transformers, diffusers and PEFT call the files of a model.

use std::path::Path;

use crate::{
    formats::{
        Format, Sets,
        shards::{Numbered, single_name},
    },
    storage::is_temporary_name,
};

pub(super) const ADAPTER_CONFIG: &str = "adapter_config.json";
/// Marks a pipeline of diffusers, whose weights all lie in folders of its own.
pub(super) const PIPELINE_CONFIG: &str = "model_index.json";
/// ModelOpt describes its quantization here too.
pub(super) const QUANTIZATION_CONFIG: &str = "hf_quant_config.json";

/// The files that are tried where a folder cannot be listed, besides the weights.
pub(super) const USUAL_FILES: &str = "config.json generation_config.json adapter_config.json tokenizer.json \
    tokenizer_config.json tokenizer.model special_tokens_map.json added_tokens.json vocab.json vocab.txt merges.txt \
    spiece.model sentencepiece.bpe.model normalizer.json chat_template.jinja chat_template.json \
    preprocessor_config.json processor_config.json README.md";

/// The names under which one library looks for weights.
#[derive(PartialEq)]
pub(super) struct Family {
    /// As safetensors and as a PyTorch file. Every loader prefers the first.
    pub(super) names: [&'static str; 2],
    pub(super) reads_shards: bool,
    /// Whether config.json describes these weights.
    pub(super) has_config: bool,
}

pub(super) const TRANSFORMERS: Family =
    Family { names: ["model.safetensors", "pytorch_model.bin"], reads_shards: true, has_config: true };
pub(super) const DIFFUSERS: Family =
    Family { names: ["diffusion_pytorch_model.safetensors", "diffusion_pytorch_model.bin"], ..TRANSFORMERS };
pub(super) const PEFT: Family =
    Family { names: ["adapter_model.safetensors", "adapter_model.bin"], reads_shards: false, has_config: false };
const DIFFUSERS_LORA: Family =
    Family { names: ["pytorch_lora_weights.safetensors", "pytorch_lora_weights.bin"], ..PEFT };
pub(super) const FAMILIES: [&Family; 4] = [&TRANSFORMERS, &DIFFUSERS, &PEFT, &DIFFUSERS_LORA];

/// A file of weights: alone, a shard, or an index.
pub(super) struct WeightsFile {
    pub(super) family: &'static Family,
    /// The position in [`Family::names`].
    pub(super) form: usize,
    /// Such as `fp16`.
    pub(super) variant: Option<String>,
    pub(super) is_index: bool,
    pub(super) is_shard: bool,
}

impl WeightsFile {
    pub(super) fn parse(name: &str) -> Option<Self> {
        let single = single_name(name);
        let (stem, extension) = single.as_deref().unwrap_or(name).rsplit_once('.')?;
        let (stem, variant) = stem.split_once('.').map_or((stem, None), |(stem, variant)| (stem, Some(variant)));
        // The numbers of a shard may stand before the variant or after it.
        let is_shard = Numbered::parse(name).is_some();
        let without_numbers = |part: &'_ str| match part.contains("-of-") && is_shard {
            true => part.split('-').next().unwrap_or(part).to_owned(),
            false => part.to_owned(),
        };
        let plain = format!("{}.{extension}", without_numbers(stem));
        let find = |family: &&'static Family| Some((*family, family.names.iter().position(|known| *known == plain)?));
        let (family, form) = FAMILIES.iter().find_map(find)?;
        Some(Self { family, form, variant: variant.map(without_numbers), is_index: single.is_some(), is_shard })
    }

    /// The lowest is the one that its library loads.
    pub(super) fn preference(&self) -> (bool, usize, bool) {
        (self.is_shard, self.form, self.is_index != (*self.family == DIFFUSERS))
    }
}

/// `model.safetensors` with its variant: `model.fp16.safetensors`.
pub(super) fn with_variant(name: &str, variant: Option<&str>) -> String {
    match (name.rsplit_once('.'), variant) {
        (Some((stem, extension)), Some(variant)) => format!("{stem}.{variant}.{extension}"),
        _ => name.into(),
    }
}

/// The index of the set `name`: `model.safetensors.index.fp16.json`.
pub(super) fn index_name(name: &str, variant: Option<&str>) -> String {
    with_variant(&format!("{name}.index.json"), variant)
}

/// Returns `true` for what tools and file managers keep in a folder for themselves.
pub(super) fn is_bookkeeping(name: &str) -> bool {
    let is_known = matches!(name, ".git" | ".cache" | ".DS_Store" | "__MACOSX" | "__pycache__" | ".ipynb_checkpoints");
    is_known || name.starts_with("._") || name.starts_with(".tensorcask-") || is_temporary_name(name)
}

/// Returns `true` for a folder that holds the same model once more: for another runtime, or from earlier in its training.
pub(super) fn is_other_copy_folder(name: &str) -> bool {
    let is_step = |prefix: &str| name.strip_prefix(prefix).is_some_and(|step| step.parse::<u64>().is_ok());
    matches!(name, "onnx" | "openvino" | "coreml" | "original") || is_step("checkpoint-") || is_step("global_step")
}

/// The same for a file beside the weights. Beside a pipeline, any checkpoint is the pipeline in one file.
pub(super) fn is_other_copy(name: &str, is_in_pipeline: bool) -> bool {
    let starts = ["tf_model", "flax_model", "diffusion_flax_model", "rust_model", "openvino_model", "consolidated"];
    let ends = [".onnx", ".onnx_data", ".onnx.data", ".gguf", ".tflite"];
    let is_checkpoint = Format::from_path(name).is_some_and(|format| format.info().sets != Sets::None);
    starts.iter().any(|start| name.starts_with(start))
        || ends.iter().any(|end| name.ends_with(end))
        || (is_in_pipeline && is_checkpoint)
}

/// Returns `true` for a file that people write and no loader reads.
pub(super) fn is_documentation(name: &str) -> bool {
    let extension = Path::new(name).extension().unwrap_or_default();
    extension.eq_ignore_ascii_case("md") || name.starts_with(".git") || name.starts_with("LICENSE")
}
