//! Builds any `Deserialize` from a tree, which it uses up.

use std::{iter::Enumerate, mem::take, slice};

use serde::{
    Deserializer,
    de::{
        self, DeserializeSeed, Expected, IntoDeserializer, Visitor,
        value::{MapDeserializer, SeqDeserializer},
    },
};

use super::{
    fault::{Fault, describe, mismatch},
    handles::{self, HANDLE, LAZY, LOADED, WHOLE},
    key::KeyNode,
    ndarray,
};
use crate::{
    error::err,
    limits::Limits,
    tree::{Key, Value},
};

type Read<T> = Result<T, Fault>;

#[derive(Clone, Copy)]
struct Depth<'a>(usize, &'a Limits);

pub(super) struct Node<'a> {
    value: &'a mut Value,
    depth: Depth<'a>,
}

impl Depth<'_> {
    fn deeper(self) -> Read<Self> {
        self.1.check_nesting(self.0 + 1)?;
        Ok(Self(self.0 + 1, self.1))
    }
}

fn refusal(stored: &Value, asked: &dyn Expected) -> Fault {
    match stored {
        Value::Unreadable(error) => error.clone().into(),
        _ => mismatch(describe(stored), asked).into(),
    }
}

fn visit_handle<'de, V: Visitor<'de>>(value: Value, visitor: V) -> Read<V::Value> {
    let handle = handles::issue(value).ok_or_else(|| err!(Unsupported, "a load cannot move to another thread"))?;
    visitor.visit_map(MapDeserializer::new([(HANDLE, &handle[..])].into_iter()))
}

impl<'a> Node<'a> {
    pub(super) fn root(value: &'a mut Value, limits: &'a Limits) -> Self {
        Self { value, depth: Depth(0, limits) }
    }

    /// NetCDF and .npz keep a scalar as a tensor without axes.
    fn unwrap_scalar(&mut self) -> Read<()> {
        if self.value.as_tensor().is_some_and(|tensor| tensor.rank() == 0) {
            *self.value = self.value.to_scalar()?;
        }
        Ok(())
    }

    /// For an ask that neither a tensor with axes nor a container meets.
    fn scalar<'de, V: Visitor<'de>>(mut self, visitor: V) -> Read<V::Value> {
        self.unwrap_scalar()?;
        match self.value {
            Value::Tensor(_) | Value::Unreadable(_) | Value::Map(_) => Err(refusal(self.value, &visitor)),
            _ => self.deserialize_any(visitor),
        }
    }

    fn entries<'de, V: Visitor<'de>>(self, asker: &str, visitor: V) -> Read<V::Value> {
        let Value::Map(map) = self.value else { return Err(refusal(self.value, &visitor)) };
        let entries = Entries { entries: map.0.iter_mut(), current: None, depth: self.depth.deeper()? };
        visitor.visit_map(entries).map_err(|fault| fault.among(map, asker))
    }
}

macro_rules! deserialize_scalars {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
            self.scalar(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for Node<'_> {
    type Error = Fault;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        match self.value {
            Value::Null => visitor.visit_unit(),
            Value::Bool(flag) => visitor.visit_bool(*flag),
            Value::Number(number) => match (number.as_int(), number.as_int(), number.as_int(), number.as_int()) {
                (Some(number), ..) => visitor.visit_u64(number),
                (_, Some(number), ..) => visitor.visit_i64(number),
                (_, _, Some(number), _) => visitor.visit_u128(number),
                (.., Some(number)) => visitor.visit_i128(number),
                _ => visitor.visit_f64(number.as_f64()),
            },
            Value::Str(text) => visitor.visit_string(take(text)),
            Value::Bytes(bytes) => visitor.visit_byte_buf(take(bytes)),
            Value::List(_) => self.deserialize_seq(visitor),
            Value::Map(_) => self.deserialize_map(visitor),
            Value::Tensor(tensor) if handles::shows_ndarrays() => ndarray::visit(tensor, visitor),
            Value::Tensor(_) | Value::Unreadable(_) => {
                let refusal = refusal(self.value, &visitor);
                visit_handle(self.value.clone(), visitor).map_err(|_| refusal)
            }
        }
    }

    deserialize_scalars!(deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128);
    deserialize_scalars!(deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128);
    deserialize_scalars!(deserialize_bool deserialize_f64 deserialize_char deserialize_unit);
    deserialize_scalars!(deserialize_str deserialize_string deserialize_bytes deserialize_byte_buf deserialize_identifier);

    /// serde would round a number that is too large to infinity.
    fn deserialize_f32<V: Visitor<'de>>(mut self, visitor: V) -> Read<V::Value> {
        self.unwrap_scalar()?;
        match self.value.as_number().map(|number| number.as_f64()) {
            Some(wide) if wide.is_finite() && (wide as f32).is_infinite() => {
                Err(mismatch(format_args!("the number {wide:e}"), &visitor as &dyn Expected).into())
            }
            _ => self.scalar(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        if matches!(self.value, Value::Null) { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Read<V::Value> {
        self.scalar(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &str, visitor: V) -> Read<V::Value> {
        match name {
            WHOLE | LAZY | LOADED => visit_handle(take(self.value), visitor),
            _ => visitor.visit_newtype_struct(self),
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        match self.value {
            Value::List(list) => {
                let len = list.len();
                let mut items = Items { items: list.iter_mut().enumerate(), depth: self.depth.deeper()? };
                let built = visitor.visit_seq(&mut items)?;
                match items.items.len() {
                    0 => Ok(built),
                    left => Err(de::Error::invalid_length(len, &&*format!("one of {}", len - left))),
                }
            }
            Value::Bytes(bytes) => SeqDeserializer::new(bytes.iter().copied()).deserialize_any(visitor),
            Value::Tensor(_) => {
                let asked = format!("{}, without the attribute with::AsTensor,", &visitor as &dyn Expected);
                Err(refusal(self.value, &&*asked))
            }
            other => Err(refusal(other, &visitor)),
        }
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Read<V::Value> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(self, _: &str, _: usize, visitor: V) -> Read<V::Value> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        // A list has the same names as a map of its positions, and a flat file cannot tell the two apart.
        if let Value::List(_) = self.value {
            *self.value = take(self.value).into_map("").into();
        }
        self.entries("the struct", visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(self, name: &str, fields: &[&str], visitor: V) -> Read<V::Value> {
        match self.value {
            Value::Tensor(tensor) if name == ndarray::NAME && fields == ndarray::FIELDS => {
                ndarray::visit(tensor, visitor)
            }
            _ => self.entries(name, visitor),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Read<V::Value> {
        match self.value {
            Value::Str(variant) => visitor.visit_enum(variant.as_str().into_deserializer()),
            Value::Map(map) if map.len() == 1 => {
                let (key, value) = map.0.iter_mut().next().expect("the map has one entry");
                visitor.visit_enum(Variant(key, Node { value, depth: self.depth.deeper()? }))
            }
            other => Err(refusal(other, &visitor)),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        visitor.visit_unit()
    }
}

struct Items<'a> {
    items: Enumerate<slice::IterMut<'a, Value>>,
    depth: Depth<'a>,
}

impl<'de> de::SeqAccess<'de> for Items<'_> {
    type Error = Fault;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Read<Option<S::Value>> {
        let Some((position, value)) = self.items.next() else { return Ok(None) };
        seed.deserialize(Node { value, depth: self.depth }).map(Some).map_err(|fault| fault.within(position))
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.items.len())
    }
}

struct Entries<'a> {
    entries: indexmap::map::IterMut<'a, Key, Value>,
    current: Option<(&'a Key, &'a mut Value)>,
    depth: Depth<'a>,
}

impl<'de> de::MapAccess<'de> for Entries<'_> {
    type Error = Fault;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Read<Option<S::Value>> {
        self.current = self.entries.next();
        let Some((key, _)) = self.current else { return Ok(None) };
        seed.deserialize(KeyNode::new(key)).map(Some).map_err(|fault: Fault| fault.within(key))
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Read<S::Value> {
        let (key, value) =
            self.current.take().ok_or_else(|| err!(InvalidArgument, "a value was asked before its key"))?;
        seed.deserialize(Node { value, depth: self.depth }).map_err(|fault| fault.within(key))
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.entries.len())
    }
}

struct Variant<'a>(&'a Key, Node<'a>);

impl<'de> de::EnumAccess<'de> for Variant<'_> {
    type Error = Fault;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Read<(S::Value, Self)> {
        Ok((seed.deserialize(KeyNode::<Fault>::new(self.0))?, self))
    }
}

impl<'de> de::VariantAccess<'de> for Variant<'_> {
    type Error = Fault;

    fn unit_variant(self) -> Read<()> {
        self.newtype_variant()
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Read<S::Value> {
        seed.deserialize(self.1).map_err(|fault| fault.within(self.0))
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Read<V::Value> {
        self.1.deserialize_seq(visitor).map_err(|fault| fault.within(self.0))
    }

    fn struct_variant<V: Visitor<'de>>(self, _: &[&str], visitor: V) -> Read<V::Value> {
        self.1.entries("the variant", visitor).map_err(|fault| fault.within(self.0))
    }
}
