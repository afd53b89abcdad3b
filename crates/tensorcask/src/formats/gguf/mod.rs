//! GGUF, the format of ggml and llama.cpp: typed metadata, a list of tensors, and their aligned data.

mod header;
mod split;

use header::{Header, Listing, MAGIC};

use super::{Document, Handler, Info, Input, Match, Metadata, Plan, Sets};
use crate::{
    dtype::{DType, Quantization},
    engine::LazyTensor,
    error::{ErrorKind, Result, bail, err},
    layout::Layout,
    storage::Swap,
    tree::{Map, Value},
};

pub(super) struct Gguf;

fn dtype_of(id: u32) -> Option<DType> {
    use Quantization::*;
    Some(DType::Quantized(match id {
        0 => return Some(DType::Float32),
        1 => return Some(DType::Float16),
        24 => return Some(DType::Int8),
        25 => return Some(DType::Int16),
        26 => return Some(DType::Int32),
        27 => return Some(DType::Int64),
        28 => return Some(DType::Float64),
        30 => return Some(DType::BFloat16),
        2 => Q4_0,
        3 => Q4_1,
        6 => Q5_0,
        7 => Q5_1,
        8 => Q8_0,
        9 => Q8_1,
        10 => Q2K,
        11 => Q3K,
        12 => Q4K,
        13 => Q5K,
        14 => Q6K,
        15 => Q8K,
        16 => Iq2Xxs,
        17 => Iq2Xs,
        18 => Iq3Xxs,
        19 => Iq1S,
        20 => Iq4Nl,
        21 => Iq3S,
        22 => Iq2S,
        23 => Iq4Xs,
        29 => Iq1M,
        34 => Tq1_0,
        35 => Tq2_0,
        39 => Mxfp4,
        40 => Nvfp4,
        41 => Q1_0,
        _ => return None,
    }))
}

fn tensor(input: &Input<'_>, header: &Header, listing: &Listing) -> Result<LazyTensor> {
    let id = listing.type_id;
    let dtype = dtype_of(id).ok_or_else(|| err!(Unsupported, "the ggml type {id} is unknown"))?;
    let (row, block) = (listing.shape.last().copied().unwrap_or(1), dtype.block().0);
    if !row.is_multiple_of(block) {
        bail!(Corrupt, "its rows of {row} elements do not fill the blocks of {block} of {dtype}");
    }
    if header.is_big_endian && dtype.is_packed() {
        bail!(Unsupported, "{dtype} in a big-endian file is not read, since nothing says which fields were swapped");
    }
    if !listing.offset.is_multiple_of(header.alignment) {
        bail!(Corrupt, "its offset {} is no multiple of the alignment {}", listing.offset, header.alignment);
    }
    let layout = Layout::row_major(&listing.shape)?;
    let len = dtype.size_of(layout.count() as u64)?;
    // An empty tensor may lie in padding that was never written.
    let start = if len == 0 { 0 } else { header.data_start.saturating_add(listing.offset) };
    let unit = if header.is_big_endian { dtype.swap_unit() } else { 1 };
    LazyTensor::dense(&input.file.part(start, len)?.swapped(Swap::Units(unit)), 0, dtype, layout)
}

/// Adds the tensors of one file to `tensors`, and gives its metadata.
fn read_part(input: &Input<'_>, tensors: &mut Map) -> Result<Map> {
    let header = Header::read(&input.file, input.limits())?;
    input.limits().check_nodes((tensors.len() + header.listings.len()) as u64)?;
    let mut places = Vec::new();
    for listing in &header.listings {
        let value = match tensor(input, &header, listing) {
            Ok(tensor) => {
                places.extend((!tensor.is_empty()).then_some((listing.offset, tensor.byte_len(), &listing.name)));
                tensor.into()
            }
            Err(error) if error.kind() == ErrorKind::Truncated => return Err(error.in_tensor(&listing.name)),
            Err(error) => Value::Unreadable(error),
        };
        if tensors.insert(&*listing.name, value).is_some() {
            bail!(Corrupt, "two tensors are called {:?}", listing.name);
        }
    }
    // With no checksums and no sizes in the file, this is all that shows a wrong offset, shape or type.
    places.sort_unstable();
    for pair in places.windows(2) {
        let ((start, len, name), (next, _, other)) = (pair[0], pair[1]);
        if next - start < len {
            bail!(Corrupt, "the data of {name:?} overlaps that of {other:?}");
        }
    }
    Ok(header.metadata)
}

/// Tensors of more than four axes, or whose rows do not fill blocks, are stored under another shape, and the metadata
/// then has the real one.
fn restore_shapes(contents: &mut Document) {
    for (key, shape) in contents.metadata.iter() {
        let name = key.as_str().and_then(|key| key.strip_prefix("comfy.gguf.orig_shape."));
        let Some(value) = name.and_then(|name| contents.root.get_mut(name)) else { continue };
        let Value::Tensor(tensor) = value else { continue };
        let length = |length: &Value| length.as_number()?.as_int();
        let reshaped = match shape.as_list().and_then(|shape| shape.iter().map(length).collect::<Option<Vec<_>>>()) {
            Some(shape) => tensor.limits().check_rank(shape.len()).and_then(|()| tensor.reshape(&shape)),
            None => Err(err!(Corrupt, "it is no list of lengths")),
        };
        *value = match reshaped {
            Ok(tensor) => tensor.into(),
            Err(error) => Value::Unreadable(error.context("its recorded shape does not fit").into_corrupt()),
        };
    }
}

impl Handler for Gguf {
    fn info(&self) -> &'static Info {
        &Info {
            name: "gguf",
            extensions: &["gguf"],
            title: "GGUF",
            metadata: Metadata::Some,
            sets: Sets::Split,
            ..Info::PLAIN
        }
    }

    fn probe(&self, input: &Input<'_>) -> Match {
        Match::of_magic(&input.head, MAGIC)
    }

    fn read(&self, input: &Input<'_>) -> Result<Document> {
        let mut tensors = Map::new();
        let metadata = read_part(input, &mut tensors)?;
        let mut contents = split::complete(input, tensors, metadata)?;
        restore_shapes(&mut contents);
        Ok(contents)
    }

    fn plan<'a>(&self, _: &'a Document) -> Result<Plan<'a>> {
        bail!(Unsupported, "GGUF is read but not written; write .cask, which keeps quantized types and metadata")
    }
}
