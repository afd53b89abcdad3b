//! Lays out a file as the reference reader wants it: no gaps, and alignment by order alone.

use std::{cmp::Reverse, fmt::Write};

use serde_json::Value as Json;

use super::{DTYPES, METADATA_KEY, extras};
use crate::{
    codec::Compression,
    dtype::{DType, DTypeKind},
    engine::{Item, write_items},
    error::{Error, Result, bail, err},
    formats::{Document, Flat, Format, Plan},
};

/// The reference refuses a longer header.
const MAX_HEADER_LEN: usize = 100_000_000;

fn cannot_hold(dtype: &DType) -> Error {
    let way_out = match dtype.kind() {
        DTypeKind::Float | DTypeKind::Quantized => "cast it (--dtype float32), or write .cask",
        DTypeKind::Int | DTypeKind::UInt => "widen it with astype, leave it out (--exclude NAME), or write .cask",
        DTypeKind::Void => "name its real type (--void-as bfloat16), or write .npz or .cask",
        _ => "leave it out (--exclude NAME), or write .npz or .cask",
    };
    err!(Lossy, "safetensors cannot hold {dtype}; {way_out}")
}

pub(super) fn plan(document: &Document) -> Result<Plan<'_>> {
    if document.compression != Compression::None {
        bail!(Unsupported, "safetensors cannot be compressed; write .cask or .npz");
    }
    let flat = Flat::of(document)?;
    let mut widest_first: Vec<usize> = (0..flat.tensors.len()).collect();
    widest_first.sort_by_key(|&at| Reverse(flat.tensors[at].1.dtype().item_size()));
    let (mut starts, mut end) = (vec![0; flat.tensors.len()], 0u64);
    for &at in &widest_first {
        starts[at] = end;
        end = end
            .checked_add(flat.tensors[at].1.byte_len())
            .ok_or_else(|| err!(LimitExceeded, "the file's size overflows"))?;
    }

    let (metadata, losses) = extras::metadata_of(&flat, document);
    let mut header = String::from('{');
    if !metadata.is_empty() {
        let _ = write!(header, "\"{METADATA_KEY}\":{},", Json::Object(metadata));
    }
    for ((name, tensor), start) in flat.tensors.iter().zip(starts) {
        let Some((dtype, _)) = DTYPES.iter().find(|(_, dtype)| dtype == tensor.dtype()) else {
            return Err(cannot_hold(tensor.dtype()).in_tensor(name));
        };
        if let Err(error) = tensor.dtype().size_of(tensor.len() as u64) {
            return Err(err!(Lossy, "in safetensors, {}; write .cask", error.reason()).in_tensor(name));
        }
        if name == METADATA_KEY {
            bail!(Lossy, "safetensors reserves the name {METADATA_KEY}; rename that tensor");
        }
        let (name, shape, end) = (Json::from(&**name), Json::from(tensor.shape()), start + tensor.byte_len());
        let _ = write!(header, "{name}:{{\"dtype\":\"{dtype}\",\"shape\":{shape},\"data_offsets\":[{start},{end}]}},");
    }
    header.truncate(header.trim_end_matches(',').len());
    header.push('}');
    header.push_str(&" ".repeat(header.len().next_multiple_of(8) - header.len()));
    if header.len() > MAX_HEADER_LEN {
        bail!(
            LimitExceeded,
            "safetensors allows a header of 100 MB, not {} bytes; write shards, or .cask",
            header.len()
        );
    }

    let items: Vec<_> = widest_first.into_iter().map(|at| Item::new(flat.tensors[at].1.clone())).collect();
    let losses = losses.into_iter().chain(document.labelled_loss(Format::Safetensors)).collect();
    Ok(Plan::new(losses, move |output, job| {
        output.write(&(header.len() as u64).to_le_bytes())?;
        output.write(header.as_bytes())?;
        write_items(&items, job, output)
    }))
}
