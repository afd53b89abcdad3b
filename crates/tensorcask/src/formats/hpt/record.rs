//! The JSON object that stands for a tensor.

use std::collections::{HashMap, hash_map::Entry};

use serde_json::{Value as Json, json};

use super::{
    HEADER_LEN,
    chunks::{self, Chunk},
};
use crate::{
    codec::deflate::frame::Frame,
    dtype::{DType, DTypeKind},
    engine::LazyTensor,
    error::{Result, bail, err},
    formats::{ByteOrder, Document, Provenance, Settings},
    layout::Layout,
    storage::{Region, Swap},
    tree::{Map, Value},
};

/// hpt names a complex type by the size of one part.
const DTYPES: [(&str, DType); 15] = [
    ("bool", DType::Bool),
    ("i8", DType::Int8),
    ("u8", DType::UInt8),
    ("i16", DType::Int16),
    ("u16", DType::UInt16),
    ("i32", DType::Int32),
    ("u32", DType::UInt32),
    ("i64", DType::Int64),
    ("u64", DType::UInt64),
    ("f16", DType::Float16),
    ("bf16", DType::BFloat16),
    ("f32", DType::Float32),
    ("f64", DType::Float64),
    ("c32", DType::Complex64),
    ("c64", DType::Complex128),
];
const ALGORITHMS: [(&str, Option<Frame>); 4] = [
    ("NoCompression", None),
    ("Gzip", Some(Frame::Gzip)),
    ("Zlib", Some(Frame::Zlib)),
    ("Deflate", Some(Frame::Deflate)),
];
const BYTE_ORDERS: [(&str, ByteOrder); 3] =
    [("Little", ByteOrder::Little), ("Big", ByteOrder::Big), ("Native", ByteOrder::Native)];
/// Ours: hpt's readers pass over keys that they do not know.
const DIM_NAMES: &str = "dim_names";
/// No deflate stream holds more than this many times its size.
const MAX_INFLATION: u64 = 1032;

fn named<T: Clone>(table: &[(&str, T)], name: &str, what: &str) -> Result<T> {
    let found = table.iter().find(|(known, _)| *known == name);
    found.map(|(_, item)| item.clone()).ok_or_else(|| err!(Unsupported, "unknown {what} {name:?}"))
}

fn name_of<T: PartialEq>(table: &[(&'static str, T)], item: &T) -> Option<&'static str> {
    table.iter().find(|(_, known)| known == item).map(|(name, _)| *name)
}

pub(super) fn check_dtype(dtype: &DType, format: &str) -> Result<()> {
    let way_out = match dtype.kind() {
        _ if name_of(&DTYPES, dtype).is_some() => return Ok(()),
        DTypeKind::Float | DTypeKind::Quantized => "cast it (--dtype float32)",
        _ => "leave it out (--exclude NAME)",
    };
    bail!(Lossy, "{format} cannot hold {dtype}; {way_out}, or write .cask")
}

/// The record of a tensor, which `TensorLoader` takes too if it has a `name`. Its `indices` are yet to be filled.
pub(super) fn json(tensor: &LazyTensor, name: Option<&str>, frame: Option<Frame>, order: ByteOrder) -> Result<Json> {
    let algorithm = name_of(&ALGORITHMS, &frame);
    let mut record = json!({
        "begin": 0,
        "shape": tensor.shape(),
        "strides": Layout::row_major(tensor.shape())?.strides(),
        "size": tensor.len(),
        "dtype": name_of(&DTYPES, tensor.dtype()),
        "compression_algo": algorithm,
        "endian": name_of(&BYTE_ORDERS, &order),
        "indices": [],
        "phantom": null,
    });
    if let Some(name) = name {
        (record["name"], record["compress_algo"]) = (name.into(), algorithm.into());
    }
    if let Some(names) = tensor.dim_names() {
        record[DIM_NAMES] = names.into();
    }
    Ok(record)
}

pub(super) struct Record<'a> {
    shape: &'a [Value],
    strides: &'a [Value],
    size: &'a Value,
    dtype: &'a str,
    algorithm: &'a str,
    endian: &'a str,
    indices: &'a [Value],
    dim_names: Option<&'a [Value]>,
}

fn integer<T: TryFrom<i128> + TryFrom<u128>>(value: &Value, key: &str) -> Result<T> {
    let integer = value.as_number().and_then(|number| number.as_int());
    integer.ok_or_else(|| err!(Corrupt, "its {key} cannot hold {value:?}"))
}

impl<'a> Record<'a> {
    /// Users' fields may have any of these names, so only all of them, with the right types, make a record.
    /// All but one make a damaged record, which must not pass for a map of plain values.
    pub(super) fn of(map: &'a Map) -> Option<Result<Self>> {
        let list = |key: &'static str| map.get(key).and_then(Value::as_list).ok_or(key);
        let text = |key: &'static str| map.get(key).and_then(Value::as_str).ok_or(key);
        let number = |key: &'static str| map.get(key).filter(|value| value.as_number().is_some()).ok_or(key);
        let beside = |mark: &'static str, key| map.get(mark).ok_or(mark).and(text(key));
        let algorithm =
            beside("phantom", "compression_algo").or_else(|key| beside("name", "compress_algo").or(Err(key)));
        let (numbers, lists) = (["begin", "size"].map(number), ["shape", "strides", "indices"].map(list));
        let texts = [text("dtype"), text("endian"), algorithm];
        if let ([Ok(_), Ok(size)], [Ok(shape), Ok(strides), Ok(indices)], [Ok(dtype), Ok(endian), Ok(algorithm)]) =
            (numbers, lists, texts)
        {
            let dim_names = list(DIM_NAMES).ok();
            return Some(Ok(Self { shape, strides, size, dtype, algorithm, endian, indices, dim_names }));
        }
        let lacks = numbers.map(Result::err).into_iter().chain(lists.map(Result::err)).chain(texts.map(Result::err));
        let mut lacks = lacks.flatten();
        let (key, None) = (lacks.next()?, lacks.next()) else { return None };
        Some(Err(err!(Corrupt, "its record lacks a valid {key:?}")))
    }

    fn layout(&self) -> Result<Layout> {
        let shape: Vec<usize> = self.shape.iter().map(|len| integer(len, "shape")).collect::<Result<_>>()?;
        let strides: Vec<isize> = self.strides.iter().map(|step| integer(step, "strides")).collect::<Result<_>>()?;
        let (layout, size) = (Layout::row_major(&shape)?, integer::<usize>(self.size, "size")?);
        if size != layout.count() {
            bail!(Corrupt, "its size of {size} does not fit its shape {shape:?}");
        }
        // One of hpt's readers obeys the strides and the other does not, so no others have a sure meaning.
        let agrees = |axis: usize| size == 0 || shape[axis] == 1 || strides[axis] == layout.strides()[axis];
        if strides.len() != shape.len() || !(0..shape.len()).all(agrees) {
            bail!(Corrupt, "its strides {strides:?} are not the row-major ones of its shape {shape:?}");
        }
        Ok(layout)
    }

    /// The chunks that are not empty. They follow each other within the first `end` bytes.
    fn chunks(&self, frame: Option<Frame>, end: u64) -> Result<Vec<Chunk>> {
        let (mut chunks, mut free) = (Vec::new(), HEADER_LEN as u64);
        for (number, entry) in self.indices.iter().enumerate() {
            let Some([_, offset, stored_len, raw_len]) = entry.as_list() else {
                bail!(Corrupt, "the entry of chunk {number} is not four numbers");
            };
            let [offset, stored_len, raw_len] = [offset, stored_len, raw_len].map(|n| integer::<u64>(n, "indices"));
            let (offset, stored_len, raw_len) = (offset?, stored_len?, raw_len?);
            if raw_len == 0 {
                continue;
            } else if offset < free || offset.saturating_add(stored_len) > end {
                bail!(Corrupt, "chunk {number} overlaps the header, the index or the chunk before it");
            } else if frame.map_or(raw_len != stored_len, |_| raw_len / MAX_INFLATION > stored_len) {
                bail!(Corrupt, "chunk {number} cannot hold {raw_len} bytes in {stored_len}");
            }
            chunks.push(Chunk { offset, stored_len, raw_len });
            free = offset + stored_len;
        }
        Ok(chunks)
    }

    fn dtype(&self, count: u64, raw_len: u64) -> Result<DType> {
        let is_narrow = count > 0 && count.checked_mul(4) == Some(raw_len);
        let name = match (self.dtype, is_narrow) {
            ("isize", true) => "i32",
            ("usize", true) => "u32",
            ("isize", false) => "i64",
            ("usize", false) => "u64",
            (name, _) => name,
        };
        named(&DTYPES, name, "dtype")
    }
}

/// Turns the records of one file into tensors.
pub(super) struct Reader<'a> {
    /// The file, up to its index.
    file: Region,
    settings: &'a Settings,
    /// Tied tensors have the same chunks.
    payloads: HashMap<(Vec<Chunk>, Option<Frame>), Region>,
    /// The stored bytes of those payloads. Overlaps could make a small file fill any memory.
    claimed: u64,
    first_frame: Option<Frame>,
    lacks_checksums: bool,
}

impl<'a> Reader<'a> {
    pub(super) fn new(file: Region, settings: &'a Settings) -> Self {
        Self { file, settings, payloads: HashMap::new(), claimed: 0, first_frame: None, lacks_checksums: false }
    }

    /// `None` if `map` is no record.
    pub(super) fn tensor(&mut self, map: &Map) -> Option<Value> {
        Some(Record::of(map)?.and_then(|record| self.read(&record)).map_or_else(Value::Unreadable, Value::Tensor))
    }

    fn read(&mut self, record: &Record<'_>) -> Result<LazyTensor> {
        self.settings.limits.check_rank(record.shape.len())?;
        let (layout, frame) = (record.layout()?, named(&ALGORITHMS, record.algorithm, "compression")?);
        let chunks = record.chunks(frame, self.file.len())?;
        let raw_len = chunks.iter().fold(0u64, |len, chunk| len.saturating_add(chunk.raw_len));
        let dtype = record.dtype(layout.count() as u64, raw_len)?;
        let needed = dtype.size_of(layout.count() as u64)?;
        if raw_len != needed || raw_len == u64::MAX {
            bail!(Corrupt, "its chunks hold {raw_len} bytes, but {dtype} of shape {:?} takes {needed}", layout.shape());
        }
        self.first_frame = self.first_frame.or(frame);
        self.lacks_checksums |= raw_len > 0 && matches!(frame, None | Some(Frame::Deflate));
        let mut payload = self.payload(chunks, frame)?;
        if named(&BYTE_ORDERS, record.endian, "byte order")? == ByteOrder::Big {
            payload = payload.swapped(Swap::Units(dtype.swap_unit()));
        }
        let tensor = LazyTensor::dense(&payload, 0, dtype, layout)?;
        let names = record.dim_names.and_then(|names| names.iter().map(Value::as_str).collect::<Option<Vec<_>>>());
        Ok(names.and_then(|names| tensor.clone().with_dim_names(names).ok()).unwrap_or(tensor))
    }

    fn payload(&mut self, chunks: Vec<Chunk>, frame: Option<Frame>) -> Result<Region> {
        let place = match self.payloads.entry((chunks, frame)) {
            Entry::Occupied(known) => return Ok(known.get().clone()),
            Entry::Vacant(place) => place,
        };
        let claimed = self.claimed.saturating_add(place.key().0.iter().map(|chunk| chunk.stored_len).sum());
        if claimed > self.file.len() {
            bail!(Corrupt, "its chunks overlap those of other tensors");
        }
        self.claimed = claimed;
        let payload = chunks::payload(&self.file, &place.key().0, frame, !self.settings.skips_checksums)?;
        Ok(place.insert(payload).clone())
    }

    pub(super) fn into_contents(self, root: Value) -> Document {
        Document {
            compression: self.first_frame.map(Frame::compression).unwrap_or_default(),
            provenance: Provenance::checksummed(self.first_frame.is_some() && !self.lacks_checksums),
            ..Document::of(root)
        }
    }
}
