//! What the metadata of an array says, in either version.

use std::fmt::Write;

use super::{
    Version,
    codecs::{self, Encoding},
    data_type::{self, DataType},
    json::{Json, Object, field, named},
};
use crate::{
    error::{Error, Result, bail},
    layout::{Layout, RegularGrid},
    limits::Limits,
};

/// The entries that version 3 defines. Any other may change how the chunks are to be read.
const KNOWN_ENTRIES: [&str; 11] = [
    "zarr_format",
    "node_type",
    "shape",
    "data_type",
    "chunk_grid",
    "chunk_key_encoding",
    "fill_value",
    "codecs",
    "attributes",
    "storage_transformers",
    "dimension_names",
];

pub(super) struct ArrayMetadata {
    /// Its chunks are the files, which may be shards.
    pub(super) grid: RegularGrid,
    pub(super) data_type: DataType,
    /// Null if there is none.
    pub(super) fill_value: Json,
    pub(super) encoding: Encoding,
    pub(super) keys: ChunkKeys,
}

/// How chunks are named.
pub(super) struct ChunkKeys {
    /// Whether a `c` comes before the coordinates.
    has_prefix: bool,
    separator: char,
}

impl ChunkKeys {
    fn new(has_prefix: bool, separator: Option<String>) -> Result<Self> {
        let separator = match separator.as_deref() {
            Some("/") => '/',
            Some(".") => '.',
            Some(other) => bail!(Corrupt, "its chunks' keys have the separator {other:?}, which is neither / nor ."),
            None if has_prefix => '/',
            None => '.',
        };
        Ok(Self { has_prefix, separator })
    }

    /// The key of a chunk of the array at `path`.
    pub(super) fn key(&self, path: &str, coordinates: &[usize]) -> String {
        let mut key = String::with_capacity(path.len() + 8 + 4 * coordinates.len());
        key.extend([path, if path.is_empty() { "" } else { "/" }]);
        match (self.has_prefix, coordinates) {
            (true, _) => key.push('c'),
            (false, []) => key.push('0'),
            (false, _) => {}
        }
        for (axis, coordinate) in coordinates.iter().enumerate() {
            if self.has_prefix || axis > 0 {
                key.push(self.separator);
            }
            let _ = write!(key, "{coordinate}");
        }
        key
    }
}

/// Returns `true` if a file or a folder of this name may be a part of a chunk's key.
pub(super) fn is_chunk_name(name: &str) -> bool {
    let is_number = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    name == "c" || name.strip_prefix("c.").unwrap_or(name).split('.').all(is_number)
}

impl ArrayMetadata {
    pub(super) fn parse(metadata: &Object, version: Version, limits: &Limits) -> Result<Self> {
        let parse = || {
            let shape: Vec<usize> = field(metadata, "shape")?;
            limits.check_rank(shape.len())?;
            let (data_type, encoding, keys) = match version {
                Version::V2 => parse_v2(metadata, &shape)?,
                Version::V3 => parse_v3(metadata, &shape)?,
            };
            if let DataType::Fixed(dtype, _) = &data_type {
                if dtype.block().1 == 0 {
                    bail!(Unsupported, "its elements have no bytes");
                }
                limits.check_expanded((dtype.block().1 as u64).saturating_mul(16))?;
            }
            Layout::row_major(&encoding.shape)?;
            let fill_value = metadata.get("fill_value").cloned().unwrap_or_default();
            Ok(Self { grid: RegularGrid::new(&shape, &encoding.shape)?, data_type, fill_value, encoding, keys })
        };
        parse().map_err(Error::into_corrupt)
    }
}

/// Some writers give an empty axis chunks of no length.
fn chunk_shape_for(shape: &[usize], mut chunk_shape: Vec<usize>) -> Result<Vec<usize>> {
    chunk_shape.iter_mut().zip(shape).filter(|(_, len)| **len == 0).for_each(|(chunk, _)| *chunk = (*chunk).max(1));
    RegularGrid::new(shape, &chunk_shape).map(|_| chunk_shape)
}

fn parse_v2(metadata: &Object, shape: &[usize]) -> Result<(DataType, Encoding, ChunkKeys)> {
    let mut codecs = field::<Option<Vec<Object>>>(metadata, "filters")?.unwrap_or_default();
    codecs.extend(field::<Option<Object>>(metadata, "compressor")?);
    let strings = codecs.first().and_then(|codec| codecs::strings_of(codec.get("id")?.as_str()?));
    let data_type = data_type::parse_v2(&field(metadata, "dtype")?, strings)?;
    let is_fortran = match field::<Option<String>>(metadata, "order")?.as_deref() {
        Some("F") => true,
        Some("C") | None => false,
        Some(other) => bail!(Corrupt, "its order {other:?} is neither C nor F"),
    };
    let chunk_shape = chunk_shape_for(shape, field(metadata, "chunks")?)?;
    let encoding = codecs::parse_v2(&codecs, is_fortran, &data_type, &chunk_shape)?;
    Ok((data_type, encoding, ChunkKeys::new(false, field(metadata, "dimension_separator")?)?))
}

fn parse_v3(metadata: &Object, shape: &[usize]) -> Result<(DataType, Encoding, ChunkKeys)> {
    let is_optional = |entry: &Json| entry.get("must_understand").is_some_and(|must| must == false);
    if let Some((key, _)) = metadata.iter().find(|(key, it)| !KNOWN_ENTRIES.contains(&&***key) && !is_optional(it)) {
        bail!(Unsupported, "its metadata has the entry {key:?}, which is unknown");
    }
    if let Some(first) = field::<Option<Vec<Json>>>(metadata, "storage_transformers")?.unwrap_or_default().first() {
        bail!(Unsupported, "its storage transformer {:?} is unknown", named(first)?.0);
    }
    let data_type = data_type::parse_v3(&field(metadata, "data_type")?)?;
    let chunk_shape = match named(&field(metadata, "chunk_grid")?)? {
        (name, config) if name == "regular" => chunk_shape_for(shape, field(&config, "chunk_shape")?)?,
        (name, _) => bail!(Unsupported, "its chunk grid {name:?} is not read, only a regular one"),
    };
    let keys = match named(&field(metadata, "chunk_key_encoding")?)? {
        (name, config) if name == "default" || name == "v2" => {
            ChunkKeys::new(name == "default", field(&config, "separator")?)?
        }
        (name, _) => bail!(Unsupported, "its chunk key encoding {name:?} is unknown"),
    };
    let encoding = codecs::parse_v3(&field::<Vec<Json>>(metadata, "codecs")?, &data_type, &chunk_shape, 0)?;
    Ok((data_type, encoding, keys))
}
