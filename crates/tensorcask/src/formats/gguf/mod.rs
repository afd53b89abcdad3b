//! GGUF, the format of ggml and llama.cpp: typed metadata, a list of tensors, and their aligned data.

mod header;
mod metadata;
pub(crate) mod split;
mod write;

use header::{Header, Listing, MAGIC};

use super::{Document, Handler, Info, Input, Match, Metadata, Names, Plan, Sets};
use crate::{
    dtype::{DType, Quantization},
    engine::LazyTensor,
    error::{ErrorKind, Result, bail, err},
    layout::Layout,
    storage::Swap,
    tree::{Map, Value},
};

pub(super) struct Gguf;

pub(crate) const ARCHITECTURE: &str = "general.architecture";
/// With a tensor's name, the key of its real shape where it is stored under another.
const REAL_SHAPE: &str = "comfy.gguf.orig_shape.";

/// The ids of ggml's types.
const TENSOR_TYPES: &[(u32, DType)] = {
    use {DType::*, Quantization::*};
    &[
        (0, Float32),
        (1, Float16),
        (2, Quantized(Q4_0)),
        (3, Quantized(Q4_1)),
        (6, Quantized(Q5_0)),
        (7, Quantized(Q5_1)),
        (8, Quantized(Q8_0)),
        (9, Quantized(Q8_1)),
        (10, Quantized(Q2K)),
        (11, Quantized(Q3K)),
        (12, Quantized(Q4K)),
        (13, Quantized(Q5K)),
        (14, Quantized(Q6K)),
        (15, Quantized(Q8K)),
        (16, Quantized(Iq2Xxs)),
        (17, Quantized(Iq2Xs)),
        (18, Quantized(Iq3Xxs)),
        (19, Quantized(Iq1S)),
        (20, Quantized(Iq4Nl)),
        (21, Quantized(Iq3S)),
        (22, Quantized(Iq2S)),
        (23, Quantized(Iq4Xs)),
        (24, Int8),
        (25, Int16),
        (26, Int32),
        (27, Int64),
        (28, Float64),
        (29, Quantized(Iq1M)),
        (30, BFloat16),
        (34, Quantized(Tq1_0)),
        (35, Quantized(Tq2_0)),
        (39, Quantized(Mxfp4)),
        (40, Quantized(Nvfp4)),
        (41, Quantized(Q1_0)),
    ]
};

/// Returns `true` if llama.cpp reads such keys, and they need not be text.
pub(crate) fn may_be_numeric(key: &str, metadata: &Map) -> bool {
    let architecture = metadata.get(ARCHITECTURE).and_then(Value::as_str);
    match key.split_once('.') {
        Some(("general", "alignment" | "file_type" | "quantization_version" | "tags" | "languages")) => true,
        Some(("general", rest)) => rest.starts_with("sampling.") || rest.ends_with(".count"),
        Some(("tokenizer", rest)) => rest.starts_with("ggml."),
        Some((first, _)) => Some(first) == architecture,
        None => false,
    }
}

fn tensor(input: &Input<'_>, header: &Header, listing: &Listing) -> Result<LazyTensor> {
    let id = listing.type_id;
    let known = TENSOR_TYPES.iter().find(|(known, _)| *known == id);
    let (_, dtype) = known.cloned().ok_or_else(|| err!(Unsupported, "the ggml type {id} is unknown"))?;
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

/// Adds the tensors of one file to `tensors`, and returns a document with only its metadata.
fn read_part(input: &Input<'_>, tensors: &mut Map) -> Result<Document> {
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
    Ok(Document { metadata: header.metadata, metadata_dtypes: header.metadata_dtypes, ..Document::default() })
}

/// Tensors of more than four axes, or whose rows do not fill blocks, are stored under another shape, and the metadata
/// then has the real one.
fn restore_shapes(contents: &mut Document) {
    for (key, shape) in contents.metadata.iter() {
        let name = key.as_str().and_then(|key| key.strip_prefix(REAL_SHAPE));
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
            names: Names::Flat { suffix: None },
            metadata: Metadata::Typed,
            sets: Sets::Split,
            ..Info::PLAIN
        }
    }

    fn probe(&self, input: &Input<'_>) -> Match {
        Match::of_magic(&input.head, MAGIC)
    }

    fn read(&self, input: &Input<'_>) -> Result<Document> {
        let mut tensors = Map::new();
        let first = read_part(input, &mut tensors)?;
        let mut contents = split::complete(input, tensors, first)?;
        restore_shapes(&mut contents);
        Ok(contents)
    }

    fn plan<'a>(&self, document: &'a Document) -> Result<Plan<'a>> {
        write::plan(document)
    }

    fn advice(&self, document: &Document) -> Option<String> {
        (document.metadata.get(ARCHITECTURE).is_none() && !split::is_later_part(&document.metadata)).then(|| {
            format!(
                "llama.cpp will not run this file, which has no {ARCHITECTURE}: tensorcask maps no model \
                 architectures; for a Hugging Face model, use llama.cpp's convert_hf_to_gguf.py"
            )
        })
    }
}
