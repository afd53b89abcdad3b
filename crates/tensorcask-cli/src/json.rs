//! Values as JSON. What JSON lacks becomes text: `"NaN"`, `"Infinity"`, `"-Infinity"`, and `b"…"` for bytes.

use serde::{Serialize, Serializer};
use tensorcask::{Map, Number, Value};

use crate::{plain, text};

pub(crate) struct Json<T>(pub(crate) T);

impl Serialize for Json<f64> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            f64::INFINITY => serializer.serialize_str("Infinity"),
            f64::NEG_INFINITY => serializer.serialize_str("-Infinity"),
            float if float.is_nan() => serializer.serialize_str("NaN"),
            float => serializer.serialize_f64(float),
        }
    }
}

impl Serialize for Json<Number> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match (self.0.as_int(), self.0.as_int()) {
            (Some(natural), _) => serializer.serialize_u128(natural),
            (_, Some(negative)) => serializer.serialize_i128(negative),
            _ => Json(self.0.as_f64()).serialize(serializer),
        }
    }
}

impl Serialize for Json<&Map> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, value)| (key.to_string(), Json(value))))
    }
}

impl Serialize for Json<&[(String, &Value)]> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, Json(*value))))
    }
}

impl Serialize for Json<&Value> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Null => serializer.serialize_none(),
            Value::Bool(flag) => serializer.serialize_bool(*flag),
            Value::Number(number) => Json(*number).serialize(serializer),
            Value::Str(text) => serializer.serialize_str(text),
            Value::List(items) => serializer.collect_seq(items.iter().map(Json)),
            Value::Map(map) => Json(map).serialize(serializer),
            Value::Tensor(tensor) if let Some(values) = plain::values_of(tensor) => Json(&values).serialize(serializer),
            other => serializer.serialize_str(&text::value(other, usize::MAX)),
        }
    }
}
