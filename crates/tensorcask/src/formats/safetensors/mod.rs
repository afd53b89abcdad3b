//! safetensors: a length, a JSON header, and the tensors' bytes.

mod extras;
mod on_demand;
mod read;
mod write;

use std::sync::Arc;

use super::{Contents, Handler, Input, Match, OnDemand, Plan, Request};
use crate::{dtype::DType, error::Result};

const METADATA_KEY: &str = "__metadata__";

const DTYPES: &[(&str, DType)] = &[
    ("F32", DType::Float32),
    ("BF16", DType::BFloat16),
    ("F16", DType::Float16),
    ("F64", DType::Float64),
    ("BOOL", DType::Bool),
    ("I8", DType::Int8),
    ("I16", DType::Int16),
    ("I32", DType::Int32),
    ("I64", DType::Int64),
    ("U8", DType::UInt8),
    ("U16", DType::UInt16),
    ("U32", DType::UInt32),
    ("U64", DType::UInt64),
    ("C64", DType::Complex64),
    ("F8_E4M3", DType::Float8E4M3Fn),
    ("F8_E4M3FNUZ", DType::Float8E4M3Fnuz),
    ("F8_E5M2", DType::Float8E5M2),
    ("F8_E5M2FNUZ", DType::Float8E5M2Fnuz),
    ("F8_E8M0", DType::Float8E8M0Fnu),
    ("F6_E2M3", DType::Float6E2M3Fn),
    ("F6_E3M2", DType::Float6E3M2Fn),
    ("F4", DType::Float4E2M1Fn),
];

pub(super) struct Safetensors;

/// The length of the header, and what there is of it and after it.
fn split_length(head: &[u8]) -> Option<(u64, &[u8])> {
    head.split_first_chunk().map(|(len, rest)| (u64::from_le_bytes(*len), rest))
}

impl Handler for Safetensors {
    fn name(&self) -> &'static str {
        "safetensors"
    }

    fn extensions(&self) -> &'static [&'static str] {
        &["safetensors", "sft"]
    }

    /// There is no magic: the sign is a length that fits the file, with a JSON object after it.
    fn is_flat(&self) -> bool {
        true
    }

    fn has_model_metadata(&self) -> bool {
        true
    }

    fn probe(&self, input: &Input<'_>) -> Match {
        match split_length(&input.head).map(|(len, rest)| (len, rest.trim_ascii_start().first())) {
            // The magic of another format reads as a length of over 4 GiB, which a large file does have.
            Some((len, Some(b'{'))) if len < 1 << 32 && len <= input.file.len() - 8 => Match::Yes,
            Some((len, Some(b'{'))) if len < 1 << 32 || len <= input.file.len() - 8 => Match::Maybe,
            Some((_, Some(b'{') | None)) | None if input.hint == Some(super::Format::Safetensors) => Match::Maybe,
            _ => Match::No,
        }
    }

    fn read(&self, input: &Input<'_>) -> Result<Contents> {
        read::Listing::read(input).map(|listing| listing.contents(listing.tensors()))
    }

    fn read_on_demand(&self, input: &Input<'_>) -> Option<(Contents, Arc<dyn OnDemand>)> {
        on_demand::open(input)
    }

    fn plan<'a>(&self, request: Request<'a>) -> Result<Plan<'a>> {
        write::plan(request)
    }

    fn can_shard(&self) -> bool {
        true
    }
}
