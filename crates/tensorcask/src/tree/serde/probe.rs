//! Asks a type what it expects at a path, without building it.
//!
//! The type is shown a tree that holds only that path, and is stopped with an error when it gets to the end. So it
//! never sees a made-up value, and no check of its own can be misled.

use std::{any::type_name, cell::Cell, fmt};

use serde::{
    Deserializer,
    de::{self, DeserializeOwned, DeserializeSeed, Visitor},
    forward_to_deserialize_any,
};

use super::{
    handles::{LAZY, LOADED, WHOLE},
    key::KeyNode,
    ndarray,
};
use crate::tree::Key;

pub(super) enum Step {
    /// To a field, an entry or a variant's contents.
    Key(Key),
    /// To an item of a list. Only the first can be reached, which stands for all if they are alike.
    Item(usize),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Asked {
    /// A tensor, to be read now.
    Loaded,
    /// A tensor, to be left in its file.
    Lazy,
    /// What is stored, as it is: a scalar, a `Value`, or nothing at all.
    AsStored,
    Struct(&'static [&'static str]),
    Map,
    List,
    Enum,
    /// The type looks at the data before it decides, or the path cannot be followed.
    Unknown,
}

impl Asked {
    /// An ndarray takes a tensor, or else its own form as a struct.
    pub(super) fn is_ndarray(self) -> bool {
        self == Self::Struct(ndarray::FIELDS)
    }

    /// Whether what is asked for has no parts that names could lead to.
    pub(super) fn is_a_whole(self) -> bool {
        matches!(self, Self::Loaded | Self::Lazy | Self::AsStored)
    }
}

pub(super) fn ask<T: DeserializeOwned>(route: &[Step]) -> Asked {
    let answer = Cell::new(Asked::Unknown);
    let _ = T::deserialize(Probe { route, answer: &answer });
    answer.get()
}

#[derive(Debug)]
pub(super) struct Stop;

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("only the type's structure was asked for")
    }
}

impl std::error::Error for Stop {}

impl de::Error for Stop {
    fn custom<T>(_: T) -> Self {
        Self
    }
}

#[derive(Clone, Copy)]
struct Probe<'a> {
    route: &'a [Step],
    answer: &'a Cell<Asked>,
}

/// A container with one child.
struct Only<'a> {
    key: Option<&'a Key>,
    child: Option<Probe<'a>>,
}

impl<'a> Probe<'a> {
    fn answer<T>(self, asked: Asked) -> Result<T, Stop> {
        if self.route.is_empty() {
            self.answer.set(asked);
        }
        Err(Stop)
    }

    fn keyed(self, asked: Asked) -> Result<Only<'a>, Stop> {
        match self.route {
            [Step::Key(key), route @ ..] => Ok(Only { key: Some(key), child: Some(Self { route, ..self }) }),
            _ => self.answer(asked),
        }
    }

    fn listed(self, are_alike: bool) -> Result<Only<'a>, Stop> {
        match self.route {
            [Step::Item(position), route @ ..] if are_alike || *position == 0 => {
                Ok(Only { key: None, child: Some(Self { route, ..self }) })
            }
            _ => self.answer(Asked::List),
        }
    }
}

macro_rules! as_stored {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Stop> {
            self.answer(Asked::AsStored)
        }
    )*};
}

impl<'de> Deserializer<'de> for Probe<'_> {
    type Error = Stop;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Stop> {
        Err(Stop)
    }

    forward_to_deserialize_any!(unit_struct identifier);
    as_stored!(deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128 deserialize_f32);
    as_stored!(deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128 deserialize_f64);
    as_stored!(deserialize_bool deserialize_char deserialize_str deserialize_string deserialize_unit);
    as_stored!(deserialize_bytes deserialize_byte_buf deserialize_ignored_any);

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Stop> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &str, visitor: V) -> Result<V::Value, Stop> {
        match name {
            LOADED => self.answer(Asked::Loaded),
            LAZY => self.answer(Asked::Lazy),
            WHOLE => self.answer(Asked::AsStored),
            _ => visitor.visit_newtype_struct(self),
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Stop> {
        visitor.visit_seq(self.listed(true)?)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Stop> {
        // serde asks for an array as for a tuple. Taking one for a tuple would only cost the batch.
        visitor.visit_seq(self.listed(type_name::<V::Value>().starts_with('['))?)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(self, _: &str, _: usize, visitor: V) -> Result<V::Value, Stop> {
        visitor.visit_seq(self.listed(false)?)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Stop> {
        visitor.visit_map(self.keyed(Asked::Map)?)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Stop> {
        visitor.visit_map(self.keyed(Asked::Struct(fields))?)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Stop> {
        visitor.visit_enum(self.keyed(Asked::Enum)?)
    }
}

impl<'a> Only<'a> {
    fn key(&mut self) -> Result<KeyNode<'a, Stop>, Stop> {
        self.key.take().map(KeyNode::new).ok_or(Stop)
    }

    fn child(&mut self) -> Result<Probe<'a>, Stop> {
        self.child.take().ok_or(Stop)
    }
}

impl<'de> de::SeqAccess<'de> for Only<'_> {
    type Error = Stop;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Stop> {
        seed.deserialize(self.child()?).map(Some)
    }
}

impl<'de> de::MapAccess<'de> for Only<'_> {
    type Error = Stop;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Stop> {
        seed.deserialize(self.key()?).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Stop> {
        seed.deserialize(self.child()?)
    }
}

impl<'de, 'a> de::EnumAccess<'de> for Only<'a> {
    type Error = Stop;
    type Variant = Probe<'a>;

    fn variant_seed<S: DeserializeSeed<'de>>(mut self, seed: S) -> Result<(S::Value, Probe<'a>), Stop> {
        Ok((seed.deserialize(self.key()?)?, self.child()?))
    }
}

impl<'de> de::VariantAccess<'de> for Probe<'_> {
    type Error = Stop;

    fn unit_variant(self) -> Result<(), Stop> {
        self.answer(Asked::AsStored)
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Stop> {
        seed.deserialize(self)
    }

    fn tuple_variant<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value, Stop> {
        self.deserialize_tuple_struct("", len, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(self, fields: &'static [&'static str], visitor: V) -> Result<V::Value, Stop> {
        self.deserialize_struct("", fields, visitor)
    }
}
