//! `Serialize` and `Deserialize` for our own types, with our side of serde or any other.

use std::{any::TypeId, fmt};

use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{self, MapAccess, SeqAccess, Visitor},
    ser::{self, SerializeMap},
};

use super::{
    fault::{Fault, describe, mismatch, raise},
    handles::{self, HANDLE, LAZY, LOADED, WHOLE},
    key::key_of,
};
use crate::{
    engine::LazyTensor,
    error::{Result, err},
    tensor::Tensor,
    tree::{Key, Map, Value},
};

/// With another serializer, such as serde_json's, a value is what it looks like, and a tensor in it is an error.
impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_newtype_struct(WHOLE, &Inside(self))
    }
}

struct Inside<'a>(&'a Value);

impl Serialize for Inside<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if handles::deliver(self.0) {
            return serializer.serialize_unit();
        }
        match self.0 {
            Value::Null => serializer.serialize_unit(),
            Value::Bool(flag) => serializer.serialize_bool(*flag),
            Value::Number(number) => match (number.as_int(), number.as_int(), number.as_int(), number.as_int()) {
                (Some(number), ..) => serializer.serialize_u64(number),
                (_, Some(number), ..) => serializer.serialize_i64(number),
                (_, _, Some(number), _) => serializer.serialize_u128(number),
                (.., Some(number)) => serializer.serialize_i128(number),
                _ => serializer.serialize_f64(number.as_f64()),
            },
            Value::Str(text) => serializer.serialize_str(text),
            Value::Bytes(bytes) => serializer.serialize_bytes(bytes),
            Value::List(items) => serializer.collect_seq(items),
            Value::Map(map) => {
                let mut entries = serializer.serialize_map(Some(map.len()))?;
                map.iter().try_for_each(|(key, value)| match key {
                    Key::Str(text) => entries.serialize_entry(text, value),
                    Key::Int(number) => entries.serialize_entry(number, value),
                })?;
                entries.end()
            }
            Value::Tensor(_) | Value::Unreadable(_) => serialize_handle(self.0, serializer),
        }
    }
}

/// serde's own buffers have the error type of the serializer that they will be replayed to. Nothing else gets a handle.
fn serialize_handle<S: Serializer>(tensor: &Value, serializer: S) -> Result<S::Ok, S::Error> {
    let leads_to_us = typeid::of::<S::Error>() == TypeId::of::<Fault>();
    let Some(handle) = leads_to_us.then(|| handles::issue(tensor.clone())).flatten() else {
        let error = err!(Unsupported, "{} can be serialized only by tensorcask's save or to_value", describe(tensor));
        return Err(raise(error, ser::Error::custom));
    };
    serializer.collect_map([(HANDLE, Inside(&Value::Bytes(handle.into())))])
}

impl Serialize for Map {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Value::from(self.clone()).serialize(serializer)
    }
}

/// Only [`save`](crate::save) and [`to_value`](crate::to_value) take tensors; other serializers give an error.
impl Serialize for LazyTensor {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Value::from(self.clone()).serialize(serializer)
    }
}

/// Only [`save`](crate::save) and [`to_value`](crate::to_value) take tensors; other serializers give an error.
impl Serialize for Tensor {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Value::from(self).serialize(serializer)
    }
}

struct AnyValue;

macro_rules! visit_scalars {
    ($($method:ident: $scalar:ty),*) => {$(
        fn $method<E>(self, scalar: $scalar) -> Result<Value, E> {
            Ok(scalar.into())
        }
    )*};
}

impl<'de> Visitor<'de> for AnyValue {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    visit_scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_i128: i128, visit_u128: u128);
    visit_scalars!(visit_f64: f64, visit_str: &str, visit_string: String);

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Value, E> {
        Ok(Value::Bytes(bytes.into()))
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_some<D: Deserializer<'de>>(self, inner: D) -> Result<Value, D::Error> {
        inner.deserialize_any(self)
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, inner: D) -> Result<Value, D::Error> {
        inner.deserialize_any(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Value::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut map = Map::new();
        while let Some((key, value)) = entries.next_entry::<Value, Value>()? {
            if let (Some(HANDLE), Value::Bytes(handle)) = (key.as_str(), &value)
                && let Some(carried) = handles::redeem(handle)
            {
                return Ok(carried);
            }
            map.insert(key_of(key).map_err(|error| raise(error, de::Error::custom))?, value);
        }
        Ok(map.into())
    }
}

/// Tensors in the value stay lazy.
impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize_view(deserializer, Ok)
    }
}

/// For a type that is a checked view of a [`Value`]. An error of `check` keeps its kind, and gains the path.
pub(crate) fn deserialize_view<'de, D: Deserializer<'de>, T>(
    deserializer: D,
    check: impl FnOnce(Value) -> Result<T>,
) -> Result<T, D::Error> {
    deserialize_as(WHOLE, deserializer, check)
}

/// `name` tells our side of serde what is asked for.
pub(super) fn deserialize_as<'de, D: Deserializer<'de>, T>(
    name: &'static str,
    deserializer: D,
    check: impl FnOnce(Value) -> Result<T>,
) -> Result<T, D::Error> {
    check(deserializer.deserialize_newtype_struct(name, AnyValue)?).map_err(|error| raise(error, de::Error::custom))
}

/// The tensor, or else an error that says what was `asked` for.
pub(super) fn tensor_of(value: &Value, asked: impl fmt::Display) -> Result<&LazyTensor> {
    value.tensor().unwrap_or_else(|| Err(mismatch(describe(value), asked)))
}

impl<'de> Deserialize<'de> for Map {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize_view(deserializer, |value| match value {
            Value::Map(map) => Ok(map),
            other => Err(mismatch(describe(&other), "a map")),
        })
    }
}

/// The tensor stays in its file.
impl<'de> Deserialize<'de> for LazyTensor {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize_as(LAZY, deserializer, |value| tensor_of(&value, "a tensor").cloned())
    }
}

/// The tensor is read.
impl<'de> Deserialize<'de> for Tensor {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize_as(LOADED, deserializer, |value| tensor_of(&value, "a tensor").and_then(handles::load))
    }
}
