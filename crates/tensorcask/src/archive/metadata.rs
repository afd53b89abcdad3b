//! The entries that a write adds to a file's metadata. One that replaces another keeps its type.

use super::WriteOptions;
use crate::{
    dtype::{DType, DTypeKind},
    error::{Result, bail},
    formats::{Document, Format, Metadata, fits_dtype, gguf},
    tree::{Key, Value, from_json},
};

/// A number, a bool or a list, as JSON writes it.
fn parse(text: &str) -> Option<Value> {
    let value = serde_json::from_str(text).ok().map(from_json);
    value.filter(|value| matches!(value, Value::Number(_) | Value::Bool(_) | Value::List(_)))
}

fn is_same_kind(old: &Value, new: &Value) -> bool {
    std::mem::discriminant(old) == std::mem::discriminant(new)
}

/// Turns integers into floats, and rounds floats as `dtype` does.
fn as_dtype(value: Value, dtype: &DType) -> Value {
    match (value, dtype) {
        (Value::List(items), _) => Value::List(items.into_iter().map(|item| as_dtype(item, dtype)).collect()),
        (Value::Number(number), DType::Float32) => (number.as_f64() as f32).into(),
        (Value::Number(number), DType::Float64) => number.as_f64().into(),
        (other, _) => other,
    }
}

/// ```
/// use tensorcask::{Conversion, DType, Map, Value, WriteOptions};
///
/// # let folder = tempfile::tempdir()?; std::env::set_current_dir(&folder)?;
/// let options = WriteOptions::new().metadata("general.name", "toy").metadata("layers", 2);
/// options.metadata_dtype("layers", DType::UInt16).save("old.gguf", &Value::from(Map::new()))?;
///
/// let edits = WriteOptions::new().metadata_text("layers", "12").metadata_text("general.name", "7");
/// Conversion::new().save(&[tensorcask::open("old.gguf")?], "new.gguf", &edits)?;
/// let new = tensorcask::open("new.gguf")?;
/// assert_eq!((new.metadata().get("layers"), new.metadata().get("general.name")), (Some(&12.into()), Some(&"7".into())));
/// # Ok::<(), tensorcask::Error>(())
/// ```
impl WriteOptions {
    /// Sets an entry of the file's metadata. If it replaces one whose numbers have a dtype, as those from a GGUF file
    /// do, the write fails unless the new value fits that dtype.
    pub fn metadata(mut self, key: impl Into<Key>, value: impl Into<Value>) -> Self {
        let key = key.into();
        self.untyped_keys.retain(|untyped| *untyped != key);
        self.metadata.insert(key, value);
        self
    }

    /// As [`metadata`](Self::metadata), for text that a user has typed. It is read as JSON where the entry that it
    /// replaces is a number, a bool or a list, and where the readers of the format expect one of those.
    pub fn metadata_text(mut self, key: &str, text: &str) -> Self {
        self.metadata.insert(key, text);
        self.untyped_keys.push(key.into());
        self
    }

    /// The dtype of the number, or the numbers in the list, that is set for `key`. The write fails if they do not fit.
    pub fn metadata_dtype(mut self, key: &str, dtype: DType) -> Self {
        self.metadata_dtypes.set(key, Some(dtype));
        self
    }

    pub(super) fn add_metadata_to(&self, document: &mut Document, format: Format) -> Result<()> {
        // What the type of a key is may depend on another that comes later.
        let old = document.metadata.clone();
        document.metadata.extend(self.metadata.clone().into_entries());
        for (key, value) in self.metadata.iter() {
            let name = key.to_string();
            let named = self.metadata_dtypes.get(&name);
            let old = old.get(&name).filter(|_| named.is_none());
            let dtype = named.or_else(|| old.and(document.metadata_dtypes.get(&name)));
            let dtype = dtype.filter(|_| value.as_tensor().is_none());
            let is_typed = format.info().metadata == Metadata::Typed;
            let is_untyped = self.untyped_keys.contains(key);
            let parsed = value.as_str().filter(|_| is_untyped || dtype.is_some()).and_then(parse);
            let is_wanted = |parsed: &Value| match old {
                Some(old) => is_same_kind(old, parsed),
                None => dtype.is_some() || (is_typed && gguf::may_be_numeric(&name, &document.metadata)),
            };
            let new = parsed.filter(is_wanted).unwrap_or_else(|| value.clone());
            let is_list = old.is_some_and(|old| old.as_list().is_some());
            let is_misfit = match &dtype {
                Some(dtype) => !fits_dtype(&new, dtype),
                None => is_typed && is_untyped && is_list && new.as_list().is_none(),
            };
            if is_misfit {
                bail!(
                    InvalidArgument,
                    "the metadata {name:?} is {}, which the new value is not; give one that is, or name another type \
                     (--metadata KEY:TYPE=VALUE)",
                    describe(dtype.as_ref(), is_list)
                );
            }
            document.metadata.insert(key.clone(), dtype.iter().fold(new, as_dtype));
            document.metadata_dtypes.set(&name, dtype);
        }
        Ok(())
    }
}

fn describe(dtype: Option<&DType>, is_list: bool) -> String {
    match dtype {
        None => "a list, such as [\"a\", \"b\"]".into(),
        Some(dtype) if is_list => format!("a list of {dtype}"),
        Some(dtype) if dtype.kind() == DTypeKind::Bool => "true or false".into(),
        Some(dtype) => format!("of type {dtype}"),
    }
}
