//! Parses and checks the header.

use std::{borrow::Cow, fmt, ops::Range};

use serde::{
    Deserialize, Deserializer,
    de::{Error as _, MapAccess, Visitor},
};
use serde_json::Value as Json;

use super::{DTYPES, METADATA_KEY, extras, split_length};
use crate::{
    dtype::DType,
    engine::LazyTensor,
    error::{Result, bail, err},
    formats::{Document, Input},
    layout::{Dims, Layout},
    storage::Region,
    tree::{Map, Value},
};

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Deserialize)]
struct Entry {
    #[serde(deserialize_with = "dtype")]
    dtype: Result<&'static DType, Box<str>>,
    shape: Dims<usize>,
    data_offsets: (u64, u64),
}

/// The dtype, or its unknown name.
fn dtype<'de, D: Deserializer<'de>>(json: D) -> Result<Result<&'static DType, Box<str>>, D::Error> {
    let Text(text) = Text::deserialize(json)?;
    Ok(DTYPES.iter().find(|(name, _)| *name == text).map(|(_, dtype)| dtype).ok_or_else(|| text.into()))
}

/// Builds no JSON tree and allocates nothing for a tensor, since a header can list a million of them.
#[derive(Default)]
struct Header {
    names: String,
    /// Each with its place in `names`.
    entries: Vec<(Range<usize>, Entry)>,
    metadata: Option<serde_json::Map<String, Json>>,
}

impl<'de> Visitor<'de> for Header {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object of tensors")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(Text(name)) = map.next_key()? {
            if name == METADATA_KEY {
                self.metadata = map.next_value()?;
            } else {
                let entry = map.next_value().map_err(|error| A::Error::custom(format_args!("{name:?}: {error}")))?;
                self.entries.push((self.names.len()..self.names.len() + name.len(), entry));
                self.names.push_str(&name);
            }
        }
        Ok(self)
    }
}

/// A header that has passed every check.
pub(super) struct Listing {
    header: Header,
    data: Region,
    /// The bytes that no tensor covers.
    unused: u64,
}

impl Listing {
    pub(super) fn read(input: &Input<'_>) -> Result<Self> {
        let after_length = input.file.len().saturating_sub(8);
        let Some((len, _)) = split_length(&input.head).filter(|&(len, _)| len <= after_length) else {
            bail!(Truncated, "truncated: it ends within the safetensors header");
        };
        let text = input.file.read(8, input.limits().check_index(len)?)?;
        input.limits().check_json(&text)?;
        let text = std::str::from_utf8(&text).map_err(|_| err!(Corrupt, "the safetensors header is not UTF-8"))?;
        let mut json = serde_json::Deserializer::from_str(text);
        let header = json.deserialize_map(Header::default()).and_then(|header| json.end().map(|()| header));
        let header = header.map_err(|error| err!(Corrupt, "the safetensors header is invalid: {error}"))?;
        input.limits().check_nodes(header.entries.len() as u64)?;
        let mut listing = Self { header, data: input.file.part(8 + len, after_length - len)?, unused: 0 };
        listing.unused = listing.check_ranges()?;
        for (name, entry) in listing.entries() {
            input.limits().check_rank(entry.shape.len())?;
            entry.check_size().map_err(|error| error.in_tensor(name))?;
        }
        Ok(listing)
    }

    fn entries(&self) -> impl DoubleEndedIterator<Item = (&str, &Entry)> {
        self.header.entries.iter().map(|(name, entry)| (&self.header.names[name.clone()], entry))
    }

    /// Returns the number of bytes that no tensor covers.
    fn check_ranges(&self) -> Result<u64> {
        let mut ranges: Vec<_> = self.entries().map(|(name, entry)| (entry.data_offsets, name)).collect();
        ranges.sort_by_key(|&(range, _)| range);
        let (len, mut covered, mut used) = (self.data.len(), 0, 0);
        for ((start, end), name) in ranges {
            let fault = if end > len {
                err!(Truncated, "truncated: its data ends at byte {end}, but the file has only {len} bytes of data")
            } else if end < start || (start < covered && start < end) {
                err!(Corrupt, "its data_offsets are reversed, or overlap those of another tensor")
            } else {
                (covered, used) = (covered.max(end), used + (end - start));
                continue;
            };
            return Err(fault.in_tensor(name));
        }
        Ok(len - used)
    }

    /// The tensor called `name`, found by a scan. Of two with one name the last wins.
    pub(super) fn find(&self, name: &str) -> Option<Value> {
        self.entries().rfind(|(known, _)| *known == name).map(|(_, entry)| entry.value(&self.data))
    }

    pub(super) fn tensors(&self) -> Map {
        let mut tensors = Map::with_capacity(self.header.entries.len());
        tensors.extend(self.entries().map(|(name, entry)| (name, entry.value(&self.data))));
        tensors
    }

    /// Whether the metadata holds nothing that belongs in the tree.
    pub(super) fn is_plain(&self) -> bool {
        self.header.metadata.as_ref().is_none_or(|metadata| !metadata.contains_key(extras::KEY))
    }

    pub(super) fn contents(&self, tensors: Map) -> Document {
        let mut contents = extras::restore(tensors, self.header.metadata.clone().unwrap_or_default());
        contents.warnings.extend((self.unused > 0).then(|| format!("{} bytes belong to no tensor", self.unused)));
        contents
    }
}

impl Entry {
    fn check_size(&self) -> Result<()> {
        let (Ok(dtype), (start, end), shape) = (&self.dtype, self.data_offsets, &self.shape) else { return Ok(()) };
        let count = Layout::row_major(shape)?.count() as u64;
        let len = dtype.size_of(count).map_err(|error| err!(Corrupt, "{}", error.reason()))?;
        if len != end - start {
            bail!(Corrupt, "{dtype} of shape {shape:?} takes {len} bytes, but its data_offsets span {}", end - start);
        }
        Ok(())
    }

    fn value(&self, data: &Region) -> Value {
        let tensor = || {
            let dtype = self.dtype.as_ref().map_err(|name| err!(Unsupported, "the dtype {name:?} is unknown"))?;
            LazyTensor::dense(data, self.data_offsets.0, (*dtype).clone(), Layout::row_major(&self.shape)?)
        };
        tensor().map_or_else(Value::Unreadable, Value::from)
    }
}
