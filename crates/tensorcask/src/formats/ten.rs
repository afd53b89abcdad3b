//! WebDataset's .ten: for each array, a chunk with its header and a chunk with its elements.

use super::{Document, Flat, Handler, Info, Input, Match, Plan};
use crate::{
    codec::Compression,
    dtype::DType,
    engine::{Item, LazyTensor, write_padded},
    error::{Result, bail, err},
    layout::Layout,
    storage::Region,
    tree::Value,
};

const MAGIC: &[u8; 8] = b"~TenBin~";
const CHUNK_HEAD: u64 = 16;
/// Payloads are padded to a multiple of this.
const PADDING: usize = 64;
/// The most axes that the format's own writer allows.
const MAX_AXES: usize = 9;
const DTYPES: [(&str, DType); 11] = [
    ("f2", DType::Float16),
    ("f4", DType::Float32),
    ("f8", DType::Float64),
    ("i1", DType::Int8),
    ("i2", DType::Int16),
    ("i4", DType::Int32),
    ("i8", DType::Int64),
    ("u1", DType::UInt8),
    ("u2", DType::UInt16),
    ("u4", DType::UInt32),
    ("u8", DType::UInt64),
];

pub(super) struct Ten;

/// The payload of the chunk at `offset`, which moves on to the next.
fn chunk(file: &Region, offset: &mut u64) -> Result<Region> {
    let mut head = [[0; 8]; 2];
    file.read_into(*offset, head.as_flattened_mut())?;
    if head[0] != *MAGIC {
        bail!(Corrupt, "the chunk at offset {offset} has the magic \"{}\", not ~TenBin~", head[0].escape_ascii());
    }
    let payload = file.part(*offset + CHUNK_HEAD, u64::from_le_bytes(head[1]))?;
    *offset += CHUNK_HEAD + payload.len().next_multiple_of(PADDING as u64);
    Ok(payload)
}

fn text_of(word: &[u8; 8]) -> String {
    String::from_utf8_lossy(word).trim_matches('\0').to_owned()
}

fn word_of(text: &str) -> [u8; 8] {
    std::array::from_fn(|at| text.as_bytes().get(at).copied().unwrap_or(0))
}

/// The label and the array that a header and a data chunk make.
fn array(input: &Input<'_>, header: &Region, data: &Region) -> Result<(String, Value)> {
    input.limits().check_rank((header.len() / 8).saturating_sub(3).try_into().unwrap_or(usize::MAX))?;
    let header = header.read(0, header.len() as usize)?;
    let ([code, label, rank, lens @ ..], []) = header.as_chunks::<8>() else {
        bail!(Corrupt, "a header cannot have a size of {} bytes", header.len());
    };
    if u64::from_le_bytes(*rank) != lens.len() as u64 {
        bail!(Corrupt, "a header says {} axes, but its shape has {}", i64::from_le_bytes(*rank), lens.len());
    }
    let shape: Result<Vec<_>, _> = lens.iter().map(|len| usize::try_from(i64::from_le_bytes(*len))).collect();
    let shape = shape.map_err(|_| err!(Corrupt, "a shape has a negative length"))?;
    let (code, layout) = (text_of(code), Layout::row_major(&shape)?);
    let Some((_, dtype)) = DTYPES.iter().find(|(known, _)| *known == code) else {
        return Ok((text_of(label), Value::Unreadable(err!(Unsupported, "unknown dtype {code:?}"))));
    };
    let size = dtype.size_of(layout.count() as u64)?;
    if size != data.len() {
        bail!(Corrupt, "{dtype} of shape {shape:?} takes {size} bytes, but its chunk has {}", data.len());
    }
    Ok((text_of(label), LazyTensor::dense(data, 0, dtype.clone(), layout)?.into()))
}

fn item(label: &str, tensor: &LazyTensor) -> Result<Item> {
    let Some((code, _)) = DTYPES.iter().find(|(_, dtype)| dtype == tensor.dtype()) else {
        bail!(Lossy, ".ten cannot hold {}; write .cask, or cast floats (--dtype float32)", tensor.dtype());
    };
    if tensor.rank() > MAX_AXES {
        bail!(Lossy, ".ten holds at most {MAX_AXES} axes, not {}; write .cask", tensor.rank());
    }
    if label.len() > 8 || !label.is_ascii() || label.contains('\0') {
        bail!(Lossy, "a .ten label has at most 8 ASCII characters; shorten the name (--rename), or write .cask");
    }
    let number = |number: usize| (number as u64).to_le_bytes();
    let header_len = 8 * (3 + tensor.rank());
    let mut words = vec![*MAGIC, number(header_len), word_of(code), word_of(label), number(tensor.rank())];
    words.extend(tensor.shape().iter().map(|&len| number(len)));
    words.resize(2 + header_len.next_multiple_of(PADDING) / 8, [0; 8]);
    words.extend([*MAGIC, tensor.byte_len().to_le_bytes()]);
    Ok(Item { prefix: words.into_flattened(), ..Item::new(tensor.clone()) })
}

impl Handler for Ten {
    fn info(&self) -> &'static Info {
        &Info { name: "ten", extensions: &["ten", "tb"], title: ".ten", ..Info::PLAIN }
    }

    fn probe(&self, input: &Input<'_>) -> Match {
        Match::of_magic(&input.head, MAGIC)
    }

    fn read(&self, input: &Input<'_>) -> Result<Document> {
        let (mut arrays, mut offset) = (Vec::new(), 0);
        while offset < input.file.len() {
            let (header, data) = (chunk(&input.file, &mut offset)?, chunk(&input.file, &mut offset)?);
            arrays.push(array(input, &header, &data)?);
            input.limits().check_nodes(arrays.len() as u64)?;
        }
        // WebDataset never writes such a file, so any number of arrays may be missing.
        if offset > input.file.len() && !input.settings.skips_checksums {
            bail!(
                Truncated,
                "truncated: the last array lacks its padding; to read the arrays that are there, turn verification off \
                 (--no-verify)"
            );
        }
        let cut = (offset > input.file.len()).then(|| "the last array lacks padding, so it may be truncated".into());
        let mut contents = Document::of_labelled(arrays);
        contents.warnings.extend(cut);
        Ok(contents)
    }

    fn plan<'a>(&self, document: &'a Document) -> Result<Plan<'a>> {
        let flat = Flat::of(document)?;
        if document.compression != Compression::None {
            bail!(Unsupported, ".ten has no compression; write .npz or .cask");
        } else if flat.tensors.is_empty() {
            bail!(Lossy, "a .ten file without an array would be an empty file, and there is none to write");
        }
        let labelled = |(number, (name, tensor)): (usize, &(String, &LazyTensor))| {
            item(document.label(number, name).unwrap_or_default(), tensor).map_err(|error| error.in_tensor(name))
        };
        let items: Vec<_> = flat.tensors.iter().enumerate().map(labelled).collect::<Result<_>>()?;
        Ok(Plan::new(flat.losses(".ten"), move |output, job| write_padded(&items, PADDING, job, output)))
    }
}
