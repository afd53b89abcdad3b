//! What the extension of a field says about its bytes.

use std::{
    borrow::Cow,
    io::{Read, Write},
};

use super::json;
use crate::{
    codec::{Compression, Wrapper, Wrapping},
    dtype::{DType, DTypeKind},
    engine::{Item, LazyTensor, write_items},
    error::{Error, Result, bail, err},
    formats::{
        Document, Format, Settings,
        npy::{self, header::Header},
    },
    limits::Limits,
    lru::{Capacity, Lru},
    parallel::Job,
    storage::{Output, Region},
    tree::{Value, to_json},
};

const KNOWN_HEADERS: Capacity = Capacity::entries(8);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Coding {
    Array,
    /// A file of several arrays, with this extension.
    Arrays(&'static str),
    Integer,
    Text,
    Json,
    Bytes,
}

/// The field without a last `.gz`, and whether it had one.
pub(crate) fn without_gzip(field: &str) -> (&str, bool) {
    match field {
        "gz" => ("", true),
        _ => field.strip_suffix(".gz").map_or((field, false), |inner| (inner, true)),
    }
}

/// The contents of a `.gz` field.
pub(crate) fn inflate(stored: &[u8], limits: &Limits) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    Wrapper::Gzip.unwrap(stored)?.take(limits.expanded_bytes.saturating_add(1)).read_to_end(&mut bytes)?;
    limits.check_expanded(bytes.len() as u64)?;
    Ok(bytes)
}

impl Coding {
    /// For a lower-case field without `.gz`.
    pub(crate) fn of(field: &str) -> Self {
        match field.rsplit('.').next().unwrap_or(field) {
            "npy" => Self::Array,
            "npz" => Self::Arrays("npz"),
            "ten" | "tb" => Self::Arrays("ten"),
            "safetensors" => Self::Arrays("safetensors"),
            "pth" => Self::Arrays("pth"),
            "cls" | "cls2" | "index" | "inx" | "id" => Self::Integer,
            "txt" | "text" | "transcript" => Self::Text,
            "json" | "jsn" => Self::Json,
            _ => Self::Bytes,
        }
    }

    /// The value of a field that holds no arrays.
    pub(crate) fn plain_value(self, bytes: Vec<u8>, limits: &Limits) -> Result<Value> {
        match self {
            Self::Integer => match str::from_utf8(bytes.trim_ascii()).map(str::parse::<i128>) {
                Ok(Ok(number)) => Ok(number.into()),
                _ => bail!(Corrupt, "\"{}\" is no integer", bytes[..bytes.len().min(40)].escape_ascii()),
            },
            Self::Text => String::from_utf8(bytes).map(Value::Str).map_err(|_| err!(Corrupt, "the text is not UTF-8")),
            Self::Json => json::parse(&bytes, limits),
            _ => Ok(Value::Bytes(bytes)),
        }
    }
}

/// Reads .npy members. Those of a dataset mostly have the same few headers, so each is parsed only once.
#[derive(Default)]
pub(crate) struct Arrays {
    known: Lru<(Vec<u8>, Header)>,
}

impl Arrays {
    pub(crate) fn read(&mut self, member: &Region, settings: &Settings) -> Result<LazyTensor> {
        let memory = member.memory();
        let bytes = memory.as_ref().map_or(&[][..], |memory| memory.bytes());
        if let Some((_, header)) = self.known.get(|(text, _)| bytes.starts_with(text)) {
            return header.tensor(member, 0, settings);
        }
        let header = Header::read(member, 0, &settings.limits)?;
        let header = header.ok_or_else(|| err!(Corrupt, "the member does not start as an .npy array does"))?;
        let tensor = header.tensor(member, 0, settings)?;
        if let Some(text) = bytes.get(..header.len as usize) {
            self.known.insert((text.to_vec(), header), 0, KNOWN_HEADERS);
        }
        Ok(tensor)
    }
}

enum Content<'a> {
    Bytes(Cow<'a, [u8]>),
    Array(Item),
    File(Format, Box<Document>),
}

/// A field that has passed every check that can be made without reading a tensor.
pub(crate) struct Prepared<'a> {
    content: Content<'a>,
    needs_gzip: bool,
}

/// The value with each bool or real number of rank 0, such as a NumPy scalar, as a plain one.
fn with_plain_scalars(value: &Value) -> Result<Value> {
    let mut plain = value.clone();
    plain.retain_leaves("", &mut |_, leaf| {
        if let Some(tensor) = leaf.as_tensor().filter(|tensor| tensor.rank() == 0) {
            let read = |dtype| tensor.cast(dtype)?.load();
            *leaf = match tensor.dtype().kind() {
                DTypeKind::Bool => (read(DType::UInt8)?.get::<u8>(&[])? != 0).into(),
                DTypeKind::Int => read(DType::Int64)?.get::<i64>(&[])?.into(),
                DTypeKind::UInt => read(DType::UInt64)?.get::<u64>(&[])?.into(),
                DTypeKind::Float if tensor.byte_len() <= 8 => read(DType::Float64)?.get::<f64>(&[])?.into(),
                _ => return Ok(true),
            };
        }
        Ok(true)
    })?;
    Ok(plain)
}

fn misplaced(field: &str, value: &Value) -> Error {
    err!(
        Lossy,
        "the field {field:?} cannot hold {}; arrays go in npy, several in npz, integers in cls, lists and maps in json, \
         and bytes anywhere",
        value.describe()
    )
}

impl<'a> Prepared<'a> {
    /// Bytes are stored as they are, and so is text unless arrays are due; all else as the lower-case `field` says.
    pub(crate) fn new(field: &str, value: &'a Value) -> Result<Self> {
        let (inner, mut needs_gzip) = without_gzip(field);
        let text = |text: String| Content::Bytes(text.into_bytes().into());
        let content = match (Coding::of(inner), value) {
            (_, Value::Unreadable(error)) => return Err(error.clone()),
            (_, Value::Bytes(bytes)) => {
                // A sample that was read without decoding must not be gzipped a second time.
                needs_gzip = needs_gzip && inflate(bytes, &Limits::new()).is_err();
                Content::Bytes(bytes.into())
            }
            (coding, Value::Str(text))
                if match coding {
                    Coding::Json => json::parse(text.as_bytes(), &Limits::new()).is_ok(),
                    _ => !matches!(coding, Coding::Array | Coding::Arrays(_)),
                } =>
            {
                Content::Bytes(text.as_bytes().into())
            }
            (Coding::Array, Value::Tensor(tensor)) => Content::Array(npy::item("", tensor)?),
            (Coding::Integer, _) => match with_plain_scalars(value)? {
                Value::Number(number) if !number.is_float() => text(number.to_string()),
                _ => return Err(misplaced(field, value)),
            },
            (Coding::Json, _) => match to_json(&with_plain_scalars(value)?) {
                Some(json) => text(json.to_string()),
                None => bail!(
                    Lossy,
                    "JSON has no place for arrays, bytes, integer keys, integers over 64 bits, NaN or infinity"
                ),
            },
            (Coding::Arrays(extension), Value::Tensor(_) | Value::List(_) | Value::Map(_)) => {
                let document = Document { stem: "arr_0".into(), ..Document::of(value.clone()) };
                let format = extension.parse::<Format>()?;
                let losses = format.plan(&document)?.losses;
                if !losses.is_empty() {
                    bail!(Lossy, "{}", losses.join("; "));
                }
                Content::File(format, Box::new(document))
            }
            _ => return Err(misplaced(field, value)),
        };
        Ok(Self { content, needs_gzip })
    }

    /// The member as an item to stream, if it is an array as it stands.
    pub(super) fn into_item(self) -> Result<Item, Self> {
        match self {
            Self { content: Content::Array(item), needs_gzip: false } => Ok(item),
            other => Err(other),
        }
    }

    pub(crate) fn into_bytes(self, job: &Job) -> Result<Cow<'a, [u8]>> {
        let bytes = match self.content {
            Content::Bytes(bytes) => bytes,
            Content::Array(item) => match item.tensor.view() {
                // Small arrays come by the million, and this spares them the engine.
                Ok(tensor) if tensor.is_row_major() => [&item.prefix, tensor.as_bytes()?].concat().into(),
                _ => written(|output| write_items(&[item], job, output))?.into(),
            },
            Content::File(format, document) => written(|output| (format.plan(&document)?.write)(output, job))?.into(),
        };
        if !self.needs_gzip {
            return Ok(bytes);
        }
        let mut gzip = Wrapping::new(Vec::new(), Compression::Gzip(None))?;
        gzip.write_all(&bytes)?;
        Ok(gzip.finish()?.into())
    }
}

fn written(write: impl FnOnce(&mut Output<'_>) -> Result<()>) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut output = Output::memory(&mut bytes);
    write(&mut output)?;
    output.flush()?;
    Ok(bytes)
}
