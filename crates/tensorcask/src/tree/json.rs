//! Values as JSON, for the formats that embed it.

use serde_json::Value as Json;

use super::{Key, Map, Value};

pub(crate) fn from_json(json: Json) -> Value {
    match json {
        Json::Null => Value::Null,
        Json::Bool(flag) => flag.into(),
        Json::Number(number) => {
            number.as_i128().map_or_else(|| number.as_f64().unwrap_or(f64::NAN).into(), Value::from)
        }
        Json::String(text) => text.into(),
        Json::Array(items) => Value::List(items.into_iter().map(from_json).collect()),
        Json::Object(entries) => {
            entries.into_iter().map(|(key, value)| (key, from_json(value))).collect::<Map>().into()
        }
    }
}

/// `None` if JSON cannot hold the value exactly.
pub(crate) fn to_json(value: &Value) -> Option<Json> {
    Some(match value {
        Value::Null => Json::Null,
        Value::Bool(flag) => Json::Bool(*flag),
        Value::Number(number) if number.is_float() => serde_json::Number::from_f64(number.as_f64())?.into(),
        Value::Number(number) => serde_json::Number::from_i128(number.as_int()?)?.into(),
        Value::Str(text) => text.as_str().into(),
        Value::List(items) => Json::Array(items.iter().map(to_json).collect::<Option<_>>()?),
        Value::Map(map) => {
            let entry = |(key, value): (&Key, &Value)| match key {
                Key::Str(key) => Some((key.clone(), to_json(value)?)),
                Key::Int(_) => None,
            };
            Json::Object(map.iter().map(entry).collect::<Option<_>>()?)
        }
        Value::Bytes(_) | Value::Tensor(_) | Value::Unreadable(_) => return None,
    })
}
