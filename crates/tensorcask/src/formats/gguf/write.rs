//! Lays out a file as llama.cpp wants it: the data in the order of the list, each tensor padded to the alignment.

use super::{
    REAL_SHAPE, TENSOR_TYPES,
    header::{ALIGNMENT, DEFAULT_ALIGNMENT, MAGIC},
    metadata::{encode, write_string},
};
use crate::{
    codec::Compression,
    dtype::{DType, DTypeKind},
    engine::{Item, LazyTensor, Piece, stream},
    error::{Error, Result, bail, err},
    formats::{Document, Flat, Format, Plan, info::loss},
    layout::tuple_text,
    storage::Output,
    tree::{Map, Value},
};

const VERSION: u32 = 3;
const MAX_NAME_LEN: usize = 63;
const MAX_RANK: usize = 4;
const MAX_ALIGNMENT: u64 = 1 << 24;
/// The length of the rows in which ComfyUI stores a tensor whose real shape does not fit.
const RESHAPED_ROW: usize = 256;

fn cannot_hold(dtype: &DType) -> Error {
    let way_out = match dtype.kind() {
        DTypeKind::Float => "cast it (--dtype float16), or write .cask",
        DTypeKind::Void => "name its real type (--void-as bfloat16), or write .cask",
        _ => "leave it out (--exclude NAME), or write .cask",
    };
    err!(Lossy, "GGUF cannot hold {dtype}; {way_out}")
}

fn alignment(metadata: &Map) -> Result<u64> {
    let Some(value) = metadata.get(ALIGNMENT) else { return Ok(DEFAULT_ALIGNMENT) };
    match value.as_number().and_then(|number| number.as_int::<u64>()) {
        Some(alignment) if alignment.is_power_of_two() && alignment <= MAX_ALIGNMENT => Ok(alignment),
        _ => bail!(
            InvalidArgument,
            "{ALIGNMENT} must be a power of two up to {MAX_ALIGNMENT}; set it (--metadata {ALIGNMENT}=32)"
        ),
    }
}

/// Returns `true` if `recorded` is a list of the lengths in `shape`.
fn is_shape(recorded: &Value, shape: &[usize]) -> bool {
    let length = |length: &Value| length.as_number()?.as_int::<usize>();
    recorded.as_list().is_some_and(|lengths| lengths.iter().map(length).eq(shape.iter().copied().map(Some)))
}

/// The shape that goes into the list of tensors. Another than the tensor's serves only if the metadata has the real one.
fn stored_shape(tensor: &LazyTensor, has_real_shape: bool) -> Result<Vec<usize>> {
    let (shape, block) = (tensor.shape(), tensor.dtype().block().0);
    let fills_blocks = shape.last().unwrap_or(&1).is_multiple_of(block);
    if shape.iter().rev().skip(1).any(|&len| len == 0) {
        bail!(Lossy, "llama.cpp cannot load the empty shape {}; leave it out (--exclude NAME)", tuple_text(shape));
    } else if has_real_shape && tensor.len().is_multiple_of(RESHAPED_ROW) && !tensor.is_empty() {
        Ok(vec![tensor.len() / RESHAPED_ROW, RESHAPED_ROW])
    } else if shape.len() <= MAX_RANK && fills_blocks {
        Ok(shape.into())
    } else if has_real_shape && tensor.len().is_multiple_of(block) {
        Ok(vec![tensor.len()])
    } else if fills_blocks {
        bail!(Lossy, "GGUF holds at most {MAX_RANK} axes, not {}; reshape it, or write .cask", shape.len())
    } else {
        bail!(Lossy, "its rows do not fill the blocks of {block} of {}; cast it (--dtype float16)", tensor.dtype())
    }
}

/// Adds the entry of a tensor to the list.
fn list(out: &mut Vec<u8>, name: &str, tensor: &LazyTensor, has_real_shape: bool, offset: u64) -> Result<()> {
    let known = TENSOR_TYPES.iter().find(|(_, dtype)| dtype == tensor.dtype());
    let (type_id, _) = known.ok_or_else(|| cannot_hold(tensor.dtype()))?;
    if name.len() > MAX_NAME_LEN || name.contains('\0') {
        bail!(Lossy, "llama.cpp reads names of at most {MAX_NAME_LEN} bytes, without NUL; shorten it (--rename)");
    }
    let shape = stored_shape(tensor, has_real_shape)?;
    write_string(out, name.as_bytes());
    out.extend((shape.len() as u32).to_le_bytes());
    out.extend(shape.iter().rev().flat_map(|&len| (len as u64).to_le_bytes()));
    out.extend(type_id.to_le_bytes());
    out.extend(offset.to_le_bytes());
    Ok(())
}

/// The entries that were written, their bytes, and the keys of the others.
fn entries(document: &Document) -> Result<(u64, Vec<u8>, Vec<String>)> {
    let (mut count, mut bytes, mut lost) = (0, Vec::new(), Vec::new());
    for (key, value) in document.metadata.iter() {
        // The keys 1 and "1" have one text.
        let is_shadowed = key.as_str().is_none() && document.metadata.get(&key.to_string()) != Some(value);
        let key = key.to_string();
        let described = key.strip_prefix(REAL_SHAPE).and_then(|name| document.root.get(name)?.as_tensor());
        if described.is_some_and(|tensor| !is_shape(value, tensor.shape())) {
            // The tensor has been sliced, and is stored under the shape that it has now.
            continue;
        }
        let dtype = if key == ALIGNMENT { Some(DType::UInt32) } else { document.metadata_dtypes.get(&key) };
        match encode(value, dtype)?.filter(|_| !key.is_empty() && !is_shadowed) {
            Some(encoded) => {
                write_string(&mut bytes, key.as_bytes());
                bytes.extend(encoded);
                count += 1;
            }
            None => lost.push(key),
        }
    }
    Ok((count, bytes, lost))
}

fn pad(output: &mut Output<'_>, len: u64, alignment: u64) -> Result<()> {
    output.write(&vec![0; (len.next_multiple_of(alignment) - len) as usize])
}

pub(super) fn plan(document: &Document) -> Result<Plan<'_>> {
    if document.compression != Compression::None {
        bail!(Unsupported, "GGUF cannot be compressed; quantize it (--dtype q8_0), or write .cask");
    }
    let (flat, alignment) = (Flat::of(document)?, alignment(&document.metadata)?);
    let (entry_count, entries, lost) = entries(document)?;
    let mut header = [*MAGIC, VERSION.to_le_bytes()].concat();
    header.extend((flat.tensors.len() as u64).to_le_bytes());
    header.extend(entry_count.to_le_bytes());
    header.extend(entries);
    let mut data_len = 0u64;
    for (name, tensor) in &flat.tensors {
        let real_shape = document.metadata.get(&format!("{REAL_SHAPE}{name}"));
        let has_real_shape = real_shape.is_some_and(|recorded| is_shape(recorded, tensor.shape()));
        list(&mut header, name, tensor, has_real_shape, data_len).map_err(|error| error.in_tensor(name))?;
        let end = data_len.checked_add(tensor.byte_len().next_multiple_of(alignment));
        data_len = end.ok_or_else(|| err!(LimitExceeded, "the file's size overflows"))?;
    }

    let mut losses = flat.losses("GGUF");
    losses.extend(loss("GGUF", "the metadata", lost.into_iter()));
    losses.extend(document.labelled_loss(Format::Gguf));
    let items: Vec<_> = flat.tensors.iter().map(|(_, tensor)| Item::new((*tensor).clone())).collect();
    Ok(Plan::new(losses, move |output, job| {
        output.write(&header)?;
        pad(output, header.len() as u64, alignment)?;
        output.reserve(data_len);
        let write = |piece: &Piece<'_>, ()| {
            output.write(piece.bytes)?;
            if piece.is_last { pad(output, items[piece.item].len(), alignment) } else { Ok(()) }
        };
        stream(&items, job, 1, |_| Ok(()), write)
    }))
}
