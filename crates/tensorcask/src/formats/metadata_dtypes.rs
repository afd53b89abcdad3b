//! The exact types of the numbers in a file's metadata, which a [`Value`] does not show.

use crate::{
    dtype::{DType, DTypeKind},
    tree::{Map, Value},
};

/// By a key of the metadata, the name of the dtype of its number or bool, or of those in its list.
#[derive(Clone, Debug, Default)]
pub(crate) struct MetadataDTypes(Map);

impl MetadataDTypes {
    pub(crate) fn get(&self, key: &str) -> Option<DType> {
        self.0.get(key)?.as_str()?.parse().ok()
    }

    pub(crate) fn set(&mut self, key: &str, dtype: Option<DType>) {
        match dtype {
            Some(dtype) => self.0.insert(key, dtype.to_string()),
            None => self.0.remove(key),
        };
    }

    /// What a file stores: the entries that still describe a value of `metadata`.
    pub(super) fn to_map(&self, metadata: &Map) -> Map {
        let entry = |(key, value): (_, &Value)| {
            let key = ToString::to_string(key);
            let dtype = self.get(&key).filter(|dtype| fits_dtype(value, dtype))?;
            Some((key, dtype.to_string()))
        };
        if self.0.is_empty() { Map::new() } else { metadata.iter().filter_map(entry).collect() }
    }

    pub(super) fn from_map(names: Map) -> Self {
        Self(names)
    }
}

/// Returns `true` if `dtype` can hold the value, or each one in its lists. A float may be rounded, but not to zero or
/// infinity.
pub(crate) fn fits_dtype(value: &Value, dtype: &DType) -> bool {
    let bits = 8 * dtype.block().1;
    match (value, dtype.kind()) {
        (Value::List(items), _) => items.iter().all(|item| fits_dtype(item, dtype)),
        (Value::Bool(_), DTypeKind::Bool) => true,
        (Value::Number(number), DTypeKind::UInt) => number.as_int::<u128>().is_some_and(|int| int >> bits == 0),
        (Value::Number(number), DTypeKind::Int) => {
            number.as_int::<i128>().is_some_and(|int| matches!(int >> (bits - 1), 0 | -1))
        }
        (Value::Number(number), _) if *dtype == DType::Float32 => {
            let (wide, narrow) = (number.as_f64(), number.as_f64() as f32);
            wide.is_finite() == narrow.is_finite() && (wide == 0.0) == (narrow == 0.0)
        }
        (Value::Number(_), _) => *dtype == DType::Float64,
        _ => false,
    }
}
