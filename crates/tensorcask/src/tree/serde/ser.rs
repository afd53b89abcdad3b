//! Builds a tree from any `Serialize`.

use std::{
    any::type_name,
    cell::{Cell, RefCell},
};

use indexmap::map::Entry;
use serde::{Serialize, Serializer, ser};

use super::{
    fault::Fault,
    handles::{self, HANDLE, WHOLE},
    key::key_of,
    ndarray,
};
use crate::{
    error::err,
    limits::Limits,
    tree::{Key, Map, Value},
};

type Built<T = Value> = Result<T, Fault>;

#[derive(Clone, Copy)]
pub(super) struct Builder<'a> {
    depth: usize,
    /// Set if the root turns out to be a [`Value`].
    was_a_value: &'a Cell<bool>,
    /// Within the elements of an ndarray, what takes their bytes. No values are built there.
    elements: Option<&'a RefCell<Vec<u8>>>,
}

/// A list or a map that is being filled.
pub(super) struct Filling<'a, C> {
    inner: Builder<'a>,
    contents: C,
    /// The variant that this is the contents of.
    variant: Option<&'static str>,
    /// The key that waits for its value.
    key: Option<Key>,
    /// What the struct stands for, if it is an ndarray.
    tensor: Option<Value>,
}

impl<'a> Builder<'a> {
    pub(super) fn root(was_a_value: &'a Cell<bool>) -> Self {
        Self { depth: 0, was_a_value, elements: None }
    }

    fn deeper(self, levels: usize) -> Built<Self> {
        Limits::new().check_nesting(self.depth + levels)?;
        Ok(Self { depth: self.depth + levels, ..self })
    }

    fn open<C: Default>(self, variant: Option<&'static str>) -> Built<Filling<'a, C>> {
        let inner = self.deeper(1 + usize::from(variant.is_some()))?;
        Ok(Filling { inner, contents: C::default(), variant, key: None, tensor: None })
    }
}

impl<C: Into<Value>> Filling<'_, C> {
    fn locate(&self, fault: Fault) -> Fault {
        self.variant.into_iter().fold(fault, Fault::within)
    }

    fn close(self) -> Value {
        match self.variant {
            Some(variant) => Map::from_iter([(variant, self.contents)]).into(),
            None => self.contents.into(),
        }
    }
}

impl Filling<'_, Vec<Value>> {
    fn push<T: Serialize + ?Sized>(&mut self, item: &T) -> Built<()> {
        let item = item.serialize(self.inner).map_err(|fault| self.locate(fault.within(self.contents.len())))?;
        if self.inner.elements.is_none() {
            self.contents.push(item);
        }
        Ok(())
    }

    fn finish(self) -> Built {
        Ok(self.close())
    }
}

impl Filling<'_, Map> {
    fn insert<T: Serialize + ?Sized>(&mut self, key: Key, value: &T) -> Built<()> {
        let value = value.serialize(self.inner).map_err(|fault| self.locate(fault.within(&key)))?;
        match self.contents.0.entry(key) {
            Entry::Vacant(place) => place.insert(value),
            Entry::Occupied(place) => {
                let fault = Fault::from(err!(InvalidArgument, "this key occurs twice")).within(place.key());
                return Err(self.locate(fault));
            }
        };
        Ok(())
    }

    fn insert_field<T: Serialize + ?Sized>(&mut self, name: &'static str, value: &T) -> Built<()> {
        let Some(dtype) = ndarray::element_dtype(type_name::<T>(), "Sequence") else {
            return self.insert(name.into(), value);
        };
        let bytes = RefCell::default();
        value.serialize(Builder { elements: Some(&bytes), ..self.inner })?;
        self.tensor = Some(handles::compressed(ndarray::to_tensor(&self.contents, dtype, bytes.take())?));
        Ok(())
    }

    fn finish(self) -> Built {
        if let Some(tensor) = self.tensor {
            return Ok(tensor);
        }
        let refusal = match self.contents.get(HANDLE) {
            None => return Ok(self.close()),
            Some(_) if self.contents.len() > 1 => {
                "a tensor needs a field of its own: it cannot be flattened, nor be all of an internally tagged variant"
            }
            Some(Value::Bytes(handle)) if let Some(tensor) = handles::redeem(handle) => return Ok(tensor),
            Some(_) => "this stands for a tensor of another load; keep it in a tensorcask::Value",
        };
        Err(err!(Unsupported, "{refusal}").into())
    }
}

macro_rules! serialize_scalars {
    ($($method:ident: $scalar:ty as $wide:ty),*) => {$(
        fn $method(self, scalar: $scalar) -> Built {
            if let Some(elements) = self.elements {
                elements.borrow_mut().extend_from_slice(bytemuck::bytes_of(&scalar));
            }
            Ok(<$wide>::from(scalar).into())
        }
    )*};
}

impl<'a> Serializer for Builder<'a> {
    type Ok = Value;
    type Error = Fault;
    type SerializeSeq = Filling<'a, Vec<Value>>;
    type SerializeTuple = Filling<'a, Vec<Value>>;
    type SerializeTupleStruct = Filling<'a, Vec<Value>>;
    type SerializeTupleVariant = Filling<'a, Vec<Value>>;
    type SerializeMap = Filling<'a, Map>;
    type SerializeStruct = Filling<'a, Map>;
    type SerializeStructVariant = Filling<'a, Map>;

    serialize_scalars!(serialize_i8: i8 as i64, serialize_i16: i16 as i64, serialize_i32: i32 as i64);
    serialize_scalars!(serialize_u8: u8 as u64, serialize_u16: u16 as u64, serialize_u32: u32 as u64);
    serialize_scalars!(serialize_i64: i64 as i64, serialize_i128: i128 as i128, serialize_f32: f32 as f64);
    serialize_scalars!(serialize_u64: u64 as u64, serialize_u128: u128 as u128, serialize_f64: f64 as f64);
    serialize_scalars!(serialize_bool: bool as bool, serialize_char: char as String);

    fn serialize_str(self, text: &str) -> Built {
        Ok(text.into())
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Built {
        Ok(Value::Bytes(bytes.into()))
    }

    fn serialize_none(self) -> Built {
        Ok(Value::Null)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Built {
        match value.serialize(self)? {
            Value::Null => Err(err!(Lossy, "Some of None or of () would load as None; use an enum of your own").into()),
            value => Ok(value),
        }
    }

    fn serialize_unit(self) -> Built {
        Ok(Value::Null)
    }

    fn serialize_unit_struct(self, _: &str) -> Built {
        Ok(Value::Null)
    }

    fn serialize_unit_variant(self, _: &str, _: u32, variant: &str) -> Built {
        Ok(variant.into())
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, name: &str, value: &T) -> Built {
        if name != WHOLE {
            return value.serialize(self);
        }
        self.was_a_value.set(self.depth == 0);
        let (replayed, delivered) = handles::awaiting(|| value.serialize(self));
        delivered.map_or(replayed, Ok)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(self, _: &str, _: u32, variant: &str, value: &T) -> Built {
        let mut map = self.open::<Map>(None)?;
        map.insert(variant.into(), value)?;
        map.finish()
    }

    fn serialize_seq(self, _: Option<usize>) -> Built<Self::SerializeSeq> {
        self.open(None)
    }

    fn serialize_tuple(self, _: usize) -> Built<Self::SerializeSeq> {
        self.open(None)
    }

    fn serialize_tuple_struct(self, _: &str, _: usize) -> Built<Self::SerializeSeq> {
        self.open(None)
    }

    fn serialize_tuple_variant(self, _: &str, _: u32, variant: &'static str, _: usize) -> Built<Self::SerializeSeq> {
        self.open(Some(variant))
    }

    fn serialize_map(self, _: Option<usize>) -> Built<Self::SerializeMap> {
        self.open(None)
    }

    fn serialize_struct(self, _: &str, _: usize) -> Built<Self::SerializeMap> {
        self.open(None)
    }

    fn serialize_struct_variant(self, _: &str, _: u32, variant: &'static str, _: usize) -> Built<Self::SerializeMap> {
        self.open(Some(variant))
    }
}

macro_rules! filling {
    ($trait:ident for $contents:ty { $($methods:tt)* }) => {
        impl ser::$trait for Filling<'_, $contents> {
            type Ok = Value;
            type Error = Fault;

            $($methods)*

            fn end(self) -> Built {
                self.finish()
            }
        }
    };
    (items: $($trait:ident::$method:ident),*) => {$(
        filling!($trait for Vec<Value> {
            fn $method<T: Serialize + ?Sized>(&mut self, item: &T) -> Built<()> {
                self.push(item)
            }
        });
    )*};
    (fields: $($trait:ident),*) => {$(
        filling!($trait for Map {
            fn serialize_field<T: Serialize + ?Sized>(&mut self, name: &'static str, value: &T) -> Built<()> {
                self.insert_field(name, value)
            }
        });
    )*};
}

filling!(items: SerializeSeq::serialize_element, SerializeTuple::serialize_element);
filling!(items: SerializeTupleStruct::serialize_field, SerializeTupleVariant::serialize_field);
filling!(fields: SerializeStruct, SerializeStructVariant);
filling!(SerializeMap for Map {
    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Built<()> {
        self.key = Some(key_of(key.serialize(self.inner)?)?);
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Built<()> {
        let key = self.key.take().ok_or_else(|| err!(InvalidArgument, "a map was given a value before its key"))?;
        self.insert(key, value)
    }
});
