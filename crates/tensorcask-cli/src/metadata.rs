//! The argument of `--metadata`.

use std::str::FromStr;

use tensorcask::{DType, WriteOptions};

/// The types that a key may end in. After any other word, a colon is part of the key.
const TYPES: [&str; 11] =
    ["bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float32", "float64"];

/// `KEY=VALUE`, `KEY:TYPE=VALUE`, or either with `@FILE` for the value.
#[derive(Clone)]
pub(crate) struct Entry {
    key: String,
    dtype: Option<DType>,
    text: String,
}

impl FromStr for Entry {
    type Err = String;

    fn from_str(argument: &str) -> Result<Self, String> {
        let (key, value) = argument.split_once('=').ok_or("write it as KEY=VALUE")?;
        let (key, dtype) = match key.rsplit_once(':') {
            Some((key, name)) if TYPES.contains(&name) => (key, name.parse().ok()),
            _ => (key, None),
        };
        let text = match value.strip_prefix('@') {
            Some(rest) if rest.starts_with('@') => rest.into(),
            Some(path) => {
                let text = std::fs::read_to_string(path).map_err(|error| {
                    format!("{path:?} cannot be read: {error}; for a value that starts with @, write @@")
                })?;
                text.strip_prefix('\u{feff}').unwrap_or(&text).into()
            }
            None => value.into(),
        };
        Ok(Self { key: key.into(), dtype, text })
    }
}

impl Entry {
    pub(crate) fn add_to(self, options: WriteOptions) -> WriteOptions {
        let options = options.metadata_text(&self.key, &self.text);
        match self.dtype {
            Some(dtype) => options.metadata_dtype(&self.key, dtype),
            None => options,
        }
    }
}
