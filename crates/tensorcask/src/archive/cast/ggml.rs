//! What llama.cpp expects of a model whose weights have been cast.

use crate::{
    archive::Archive,
    dtype::{DType, DTypeKind, Quantization},
    formats::{Format, Metadata, gguf::ARCHITECTURE},
    tree::Map,
};

const FILE_TYPE: &str = "general.file_type";
const QUANTIZATION_VERSION: &str = "general.quantization_version";

/// Returns `true` if `dtype` would narrow the norms and biases of a model for ggml, which computes with them in float32.
pub(super) fn needs_its_vectors(dtype: &DType, inputs: &[Archive], target: Option<Format>) -> bool {
    matches!(dtype, DType::Float16 | DType::BFloat16)
        && target.is_some_and(|format| format.info().metadata == Metadata::Typed)
        && inputs.iter().any(|input| input.metadata().get(ARCHITECTURE).is_some())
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

/// Makes the metadata of a GGUF model say that its weights are now of `dtype`.
pub(super) fn describe(metadata: &mut Map, dtype: &DType) {
    if metadata.get(FILE_TYPE).is_some_and(|old| old.as_number().is_some()) {
        match file_type(dtype) {
            Some(number) => metadata.insert(FILE_TYPE, number),
            None => metadata.remove(FILE_TYPE),
        };
    }
    if dtype.kind() == DTypeKind::Quantized && metadata.get(ARCHITECTURE).is_some() {
        metadata.insert(QUANTIZATION_VERSION, 2);
    }
}
