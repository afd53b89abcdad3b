//! Parses and checks the header.

use std::{borrow::Cow, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{Error as _, MapAccess, Visitor},
};
use serde_json::Value as Json;

use super::{DTYPES, METADATA_KEY, extras, split_length};
use crate::{
    engine::LazyTensor,
    error::{Result, bail, err},
    formats::{Contents, Input},
    layout::{Dims, Layout},
    storage::Region,
    tree::{Map, Value},
};

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Deserialize)]
struct Entry<'a> {
    #[serde(borrow)]
    dtype: Cow<'a, str>,
    shape: Dims<usize>,
    data_offsets: (u64, u64),
}

/// Borrows from the text and builds no JSON tree, since a header can list a million tensors.
#[derive(Default)]
struct Header<'a> {
    entries: Vec<(Cow<'a, str>, Entry<'a>)>,
    metadata: Option<serde_json::Map<String, Json>>,
}

impl<'de> Visitor<'de> for Header<'de> {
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
                self.entries.push((name, entry));
            }
        }
        Ok(self)
    }
}

pub(super) fn read(input: &Input<'_>) -> Result<Contents> {
    let after_length = input.file.len().saturating_sub(8);
    let Some((len, _)) = split_length(&input.head).filter(|&(len, _)| len <= after_length) else {
        bail!(Truncated, "truncated: it ends within the safetensors header");
    };
    let text = input.file.read(8, input.limits().check_index(len)?)?;
    let text = std::str::from_utf8(&text).map_err(|_| err!(Corrupt, "the safetensors header is not UTF-8"))?;
    let mut json = serde_json::Deserializer::from_str(text);
    let header = json.deserialize_map(Header::default()).and_then(|header| json.end().map(|()| header));
    let header = header.map_err(|error| err!(Corrupt, "the safetensors header is invalid: {error}"))?;
    input.limits().check_nodes(header.entries.len() as u64)?;

    let data = input.file.part(8 + len, after_length - len)?;
    let unused = check_ranges(&header.entries, data.len())?;
    let mut tensors = Map::with_capacity(header.entries.len());
    for (name, entry) in header.entries {
        input.limits().check_rank(entry.shape.len())?;
        let value = tensor(&entry, &data).map_err(|error| error.in_tensor(&name))?;
        tensors.insert(name.into_owned(), value);
    }
    let mut contents = extras::restore(tensors, header.metadata.unwrap_or_default());
    if unused > 0 {
        contents.warnings.push(format!("{unused} bytes belong to no tensor"));
    }
    Ok(contents)
}

/// Gives the number of bytes that no tensor covers.
fn check_ranges(entries: &[(Cow<'_, str>, Entry<'_>)], len: u64) -> Result<u64> {
    let mut ranges: Vec<_> = entries.iter().map(|(name, entry)| (entry.data_offsets, name)).collect();
    ranges.sort_by_key(|&(range, _)| range);
    let (mut covered, mut used) = (0, 0);
    for ((start, end), name) in ranges {
        if end > len {
            let error =
                err!(Truncated, "truncated: its data ends at byte {end}, but the file has only {len} bytes of data");
            return Err(error.in_tensor(name));
        }
        if end < start || (start < covered && start < end) {
            return Err(
                err!(Corrupt, "its data_offsets are reversed, or overlap those of another tensor").in_tensor(name)
            );
        }
        (covered, used) = (covered.max(end), used + (end - start));
    }
    Ok(len - used)
}

fn tensor(entry: &Entry<'_>, data: &Region) -> Result<Value> {
    let Some((_, dtype)) = DTYPES.iter().find(|(name, _)| *name == entry.dtype) else {
        return Ok(Value::Unreadable(err!(Unsupported, "the dtype {:?} is unknown", entry.dtype)));
    };
    let (layout, (start, end)) = (Layout::row_major(&entry.shape)?, entry.data_offsets);
    let len = dtype.size_of(layout.count() as u64).map_err(|error| err!(Corrupt, "{}", error.reason()))?;
    if len != end - start {
        bail!(
            Corrupt,
            "{dtype} of shape {:?} takes {len} bytes, but its data_offsets span {}",
            entry.shape,
            end - start
        );
    }
    Ok(LazyTensor::dense(data, start, dtype.clone(), layout)?.into())
}
