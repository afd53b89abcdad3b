//! The keys of maps. Formats that have only text for keys still serve maps with integer keys, and the other way round.

use std::marker::PhantomData;

use serde::{
    Deserializer,
    de::{self, IntoDeserializer, Visitor},
    forward_to_deserialize_any,
};

use crate::{
    error::{Result, bail},
    tree::{Key, Value},
};

pub(super) fn key_of(value: Value) -> Result<Key> {
    Ok(match value {
        Value::Str(text) => Key::Str(text),
        Value::Bool(flag) => Key::Str(flag.to_string()),
        Value::Number(number) if !number.is_float() => {
            number.as_int().map_or_else(|| Key::Str(number.to_string()), Key::Int)
        }
        Value::Number(_) => bail!(Unsupported, "the key of a map must be text or an integer, not a float"),
        other => bail!(Unsupported, "the key of a map must be text or an integer, not {}", other.describe()),
    })
}

pub(super) struct KeyNode<'a, E>(&'a Key, PhantomData<E>);

impl<'a, E> KeyNode<'a, E> {
    pub(super) fn new(key: &'a Key) -> Self {
        Self(key, PhantomData)
    }
}

macro_rules! parse_text {
    ($($method:ident => $visit:ident),*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, E> {
            match self.0 {
                Key::Str(text) if let Ok(parsed) = text.parse() => visitor.$visit(parsed),
                _ => self.deserialize_any(visitor),
            }
        }
    )*};
}

impl<'de, E: de::Error> Deserializer<'de> for KeyNode<'_, E> {
    type Error = E;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, E> {
        match self.0 {
            Key::Str(text) => visitor.visit_str(text),
            Key::Int(number) => visitor.visit_i64(*number),
        }
    }

    parse_text!(deserialize_i8 => visit_i8, deserialize_i16 => visit_i16, deserialize_i32 => visit_i32);
    parse_text!(deserialize_u8 => visit_u8, deserialize_u16 => visit_u16, deserialize_u32 => visit_u32);
    parse_text!(deserialize_i64 => visit_i64, deserialize_i128 => visit_i128, deserialize_bool => visit_bool);
    parse_text!(deserialize_u64 => visit_u64, deserialize_u128 => visit_u128);

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, E> {
        match self.0 {
            Key::Str(text) => visitor.visit_str(text),
            Key::Int(number) => visitor.visit_string(number.to_string()),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, E> {
        self.deserialize_str(visitor)
    }

    /// An integer would be taken for the position of a field.
    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, E> {
        self.deserialize_str(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, E> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &'static str, visitor: V) -> Result<V::Value, E> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, E> {
        visitor.visit_enum(self.0.to_string().into_deserializer())
    }

    forward_to_deserialize_any!(f32 f64 char bytes byte_buf unit unit_struct seq tuple tuple_struct map struct ignored_any);
}
