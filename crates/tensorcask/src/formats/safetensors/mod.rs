//! safetensors: a length, a JSON header, and the tensors' bytes.

mod extras;
mod on_demand;
mod read;
mod write;

use std::sync::Arc;

use super::{Document, Handler, Info, Input, Match, Metadata, Names, OnDemand, Plan, Sets};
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
    fn info(&self) -> &'static Info {
        &Info {
            name: "safetensors",
            extensions: &["safetensors", "sft"],
            title: "safetensors",
            names: Names::Flat { suffix: None },
            metadata: Metadata::Model,
            attributes: true,
            dim_names: true,
            sets: Sets::Indexed,
            ..Info::PLAIN
        }
    }

    /// There is no magic: the sign is a length that fits the file, with a JSON object after it.
    fn probe(&self, input: &Input<'_>) -> Match {
        match split_length(&input.head).map(|(len, rest)| (len, rest.trim_ascii_start().first())) {
            // The magic of another format reads as a length of over 4 GiB, which a large file does have.
            Some((len, Some(b'{'))) if len < 1 << 32 && len <= input.file.len() - 8 => Match::Yes,
            Some((len, Some(b'{'))) if len < 1 << 32 || len <= input.file.len() - 8 => Match::Maybe,
            Some((_, Some(b'{') | None)) | None if input.hint == Some(super::Format::Safetensors) => Match::Maybe,
            _ => Match::No,
        }
    }

    fn read(&self, input: &Input<'_>) -> Result<Document> {
        read::Listing::read(input).map(|listing| listing.contents(listing.tensors()))
    }

    fn read_on_demand(&self, input: &Input<'_>) -> Option<(Document, Arc<dyn OnDemand>)> {
        on_demand::open(input)
    }

    fn plan<'a>(&self, document: &'a Document) -> Result<Plan<'a>> {
        write::plan(document)
    }
}
