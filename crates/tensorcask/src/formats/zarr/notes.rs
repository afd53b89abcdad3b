//! Attributes, and the notes among them that keep what Zarr has no place for.

use serde::{Deserialize, Serialize};

use super::{
    Version, fill,
    json::{self, Json, Object, float_name, from_base64, json, to_base64, token},
};
use crate::{
    dtype::DType,
    tree::{Key, Map, Value},
};

/// xarray hides the attributes whose names start with `_nc`.
pub(super) const NOTES: &str = "_nc_tensorcask";
/// Where version 2 has the names of the axes.
pub(super) const DIMENSIONS: &str = "_ARRAY_DIMENSIONS";

/// Values in it are spelled by [`spell_exactly`].
#[derive(Default, Deserialize, Serialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Notes {
    /// Whether the group is a list.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) list: bool,
    /// All keys of the group in their order, if some are integers or those of `values`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) keys: Vec<Json>,
    /// The members of the group that hold no tensor.
    #[serde(skip_serializing_if = "Object::is_empty")]
    pub(super) values: Object,
    /// The attributes that plain JSON only comes close to.
    #[serde(skip_serializing_if = "Object::is_empty")]
    pub(super) attributes: Object,
    /// The Python types, at the root.
    #[serde(skip_serializing_if = "Json::is_null")]
    pub(super) types: Json,
    /// A fill value that xarray would take for a mask, in version 2.
    #[serde(skip_serializing_if = "Json::is_null")]
    pub(super) fill_value: Json,
}

/// The name that an axis without one is given, since xarray opens no group that has such an axis.
pub(super) fn stand_in_name(array: &str, axis: usize) -> String {
    format!("_{array}_axis{axis}")
}

pub(super) fn key_to_json(key: &Key) -> Json {
    match key {
        Key::Str(text) => text.as_str().into(),
        Key::Int(number) => (*number).into(),
    }
}

pub(super) fn key_from_json(json: &Json) -> Option<Key> {
    json.as_str().map(Key::from).or(json.as_i64().map(Key::from))
}

/// JSON where that has the value, and else an object with one entry that says what it is. `None` if it has a tensor.
pub(super) fn spell_exactly(value: &Value) -> Option<Json> {
    Some(match value {
        Value::List(items) => Json::Array(items.iter().map(spell_exactly).collect::<Option<_>>()?),
        Value::Map(map) => {
            let entry = |(key, value): (&Key, &Value)| Some(json!([key_to_json(key), spell_exactly(value)?]));
            json!({"map": map.iter().map(entry).collect::<Option<Vec<_>>>()?})
        }
        Value::Bytes(bytes) => json!({"bytes": to_base64(bytes)}),
        Value::Number(number) if crate::tree::to_json(value).is_none() => {
            json!({"number": float_name(number.as_f64()).map_or_else(|| number.to_string(), str::to_owned)})
        }
        plain => crate::tree::to_json(plain)?,
    })
}

pub(super) fn parse_exact(json: &Json) -> Option<Value> {
    let entry = |pair: &Json| Some((key_from_json(pair.get(0)?)?, parse_exact(pair.get(1)?)?));
    Some(match json {
        Json::Array(items) => Value::List(items.iter().map(parse_exact).collect::<Option<_>>()?),
        Json::Object(tagged) => match tagged.iter().next().map(|(tag, inner)| (&**tag, inner))? {
            ("map", Json::Array(pairs)) => pairs.iter().map(entry).collect::<Option<Map>>()?.into(),
            ("bytes", text) => Value::Bytes(from_base64(text)?),
            ("number", Json::String(word)) => json::to_value(&token(word)),
            _ => return None,
        },
        plain => json::to_value(plain),
    })
}

/// The value with each tensor as nested lists, as xarray writes them. `None` unless they hold numbers, bools or strings.
fn without_tensors(value: &Value) -> Option<Value> {
    fn nest(dtype: &DType, bytes: &[u8], shape: &[usize]) -> Option<Value> {
        let [len, inner @ ..] = shape else { return fill::to_plain(dtype, bytes) };
        let row = |at: usize| nest(dtype, &bytes[at * (bytes.len() / len)..][..bytes.len() / len], inner);
        Some(Value::List((0..*len).map(row).collect::<Option<_>>()?))
    }
    match value {
        Value::Tensor(tensor) if tensor.dtype().is_packed() => None,
        Value::Tensor(tensor) if tensor.byte_len() == 0 && !tensor.shape().starts_with(&[0]) => None,
        Value::Tensor(tensor) => nest(tensor.dtype(), tensor.load().ok()?.as_bytes().ok()?, tensor.shape()),
        Value::List(items) => Some(Value::List(items.iter().map(without_tensors).collect::<Option<_>>()?)),
        Value::Map(map) => {
            let entry = |(key, value): (&Key, &Value)| Some((key.clone(), without_tensors(value)?));
            Some(map.iter().map(entry).collect::<Option<Map>>()?.into())
        }
        Value::Unreadable(_) => None,
        other => Some(other.clone()),
    }
}

/// The nearest JSON. In version 3 that has no bare NaN, for which TensorStore would refuse the array.
fn spell_plainly(value: &Value, version: Version) -> Json {
    match value {
        Value::List(items) => items.iter().map(|item| spell_plainly(item, version)).collect(),
        Value::Map(map) => map.iter().map(|(key, value)| (key.to_string(), spell_plainly(value, version))).collect(),
        Value::Bytes(bytes) => to_base64(bytes),
        Value::Number(number) => match float_name(number.as_f64()) {
            Some(name) if version == Version::V3 => name.into(),
            Some(name) => token(name),
            None => crate::tree::to_json(value).unwrap_or_else(|| token(&number.to_string())),
        },
        plain => crate::tree::to_json(plain).unwrap_or_default(),
    }
}

impl Notes {
    /// The attributes as they are written, with the notes among them. The names of those that cannot be go to `lost`.
    pub(super) fn write(mut self, attributes: &Map, version: Version, lost: &mut dyn FnMut(&Key)) -> Object {
        let mut written = Object::new();
        for (key, value) in attributes.iter() {
            let name = key.to_string();
            match without_tensors(value).filter(|_| name != NOTES && !written.contains_key(&name)) {
                Some(value) => {
                    let (plain, exact) = (spell_plainly(&value, version), spell_exactly(&value));
                    if spell_exactly(&json::to_value(&plain)) != exact {
                        self.attributes.insert(name.clone(), exact.unwrap_or_default());
                    }
                    written.insert(name, plain);
                }
                None => lost(key),
            }
        }
        if self != Self::default() {
            written.insert(NOTES.into(), json!(self));
        }
        written
    }

    /// The inverse of [`write`](Self::write). An attribute that another program has changed since has its new value.
    pub(super) fn read(written: &Object, version: Version) -> (Self, Map) {
        let notes = written.get(NOTES).and_then(|notes| Self::deserialize(notes).ok());
        let has_notes = notes.is_some();
        let notes = notes.unwrap_or_default();
        let value_of = |key: &str, plain: &Json| {
            let exact = notes.attributes.get(key).and_then(parse_exact);
            exact.filter(|exact| spell_plainly(exact, version) == *plain).unwrap_or_else(|| json::to_value(plain))
        };
        let own = written.iter().filter(|(key, _)| !has_notes || *key != NOTES);
        let attributes = own.map(|(key, plain)| (&**key, value_of(key, plain))).collect();
        (notes, attributes)
    }
}
