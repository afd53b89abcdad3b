//! What llama.cpp expects of a model whose weights have been cast.

use crate::{
    archive::{Archive, convert::Target},
    dtype::{DType, Quantization},
    formats::{Info, Metadata, gguf::ARCHITECTURE},
    tree::Map,
};

const FILE_TYPE: &str = "general.file_type";
const QUANTIZATION_VERSION: &str = "general.quantization_version";

/// Returns `true` if the result is a model for ggml, or can become one again.
pub(super) fn is_model(inputs: &[&Archive], target: &Target<'_>) -> bool {
    let mut metadata = inputs.iter().map(|input| input.metadata()).chain([target.metadata]);
    let keeps_types = |info: &Info| info.metadata == Metadata::Typed || info.holds_everything;
    target.format.is_some_and(|format| keeps_types(format.info()))
        && metadata.any(|metadata| metadata.get(ARCHITECTURE).is_some())
}

/// The number by which llama.cpp knows a model that is mostly of `dtype`.
fn file_type(dtype: &DType) -> Option<u32> {
    Some(match dtype {
        DType::Float32 => 0,
        DType::Float16 => 1,
        DType::Quantized(Quantization::Q4_0) => 2,
        DType::Quantized(Quantization::Q4_1) => 3,
        DType::Quantized(Quantization::Q8_0) => 7,
        DType::Quantized(Quantization::Q5_0) => 8,
        DType::Quantized(Quantization::Q5_1) => 9,
        DType::BFloat16 => 32,
        _ => return None,
    })
}

/// Makes the metadata of a GGUF model say that its weights are now mostly of `dtype`.
pub(super) fn set_file_type(metadata: &mut Map, dtype: &DType) {
    if metadata.get(FILE_TYPE).is_some_and(|old| old.as_number().is_some()) {
        match file_type(dtype) {
            Some(number) => metadata.insert(FILE_TYPE, number),
            None => metadata.remove(FILE_TYPE),
        };
    }
}

/// For a GGUF model in which weights have been quantized.
pub(super) fn set_quantization_version(metadata: &mut Map) {
    if metadata.get(ARCHITECTURE).is_some() {
        metadata.insert(QUANTIZATION_VERSION, 2);
    }
}
