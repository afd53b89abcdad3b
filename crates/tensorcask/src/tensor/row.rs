//! Elements, and arrays of them that are the last axes of a tensor.

use std::{fmt, marker::PhantomData};

use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{self, DeserializeOwned, SeqAccess, Visitor},
    ser::SerializeTuple,
};

use super::Element;
use crate::buffer::into_arrays;

/// What a `Vec` or a slice that stands for a tensor holds: an [`Element`], or arrays of one, nested to any depth. Their
/// lengths are the last axes, so a `Vec<[f64; 3]>` is a tensor of float64 with the shape `[n, 3]`.
pub trait Row: Nested {}

impl<T: Element> Row for T {}
impl<T: Row, const N: usize> Row for [T; N] {}

#[allow(unreachable_pub, reason = "a sealed trait must be public, and out of reach")]
pub trait Nested: Copy + Send + Sync + 'static {
    type Element: Element;
    /// A stand-in with the same serde form. Arrays of over 32 items have none, nor have other crates' types by default.
    type Plain: Serialize + DeserializeOwned + Clone;

    fn shape() -> Vec<usize>;
    fn as_elements(rows: &[Self]) -> &[Self::Element];
    fn as_elements_mut(rows: &mut [Self]) -> &mut [Self::Element];
    fn into_elements(rows: Vec<Self>) -> Vec<Self::Element>;
    /// `elements` must fill `count` rows.
    fn from_elements(elements: Vec<Self::Element>, count: usize) -> Vec<Self>;
    fn to_plain(&self) -> Self::Plain;
    fn from_plain(plain: Self::Plain) -> Self;
}

impl<T: Element> Nested for T {
    type Element = T;
    type Plain = T::Serde;

    fn shape() -> Vec<usize> {
        Vec::new()
    }

    fn as_elements(rows: &[T]) -> &[T] {
        rows
    }

    fn as_elements_mut(rows: &mut [T]) -> &mut [T] {
        rows
    }

    fn into_elements(rows: Vec<T>) -> Vec<T> {
        rows
    }

    fn from_elements(elements: Vec<T>, _: usize) -> Vec<T> {
        elements
    }

    fn to_plain(&self) -> T::Serde {
        self.to_serde()
    }

    fn from_plain(plain: T::Serde) -> T {
        T::from_serde(plain)
    }
}

impl<T: Row, const N: usize> Nested for [T; N] {
    type Element = T::Element;
    type Plain = Tuple<T::Plain, N>;

    fn shape() -> Vec<usize> {
        [vec![N], T::shape()].concat()
    }

    fn as_elements(rows: &[Self]) -> &[T::Element] {
        T::as_elements(rows.as_flattened())
    }

    fn as_elements_mut(rows: &mut [Self]) -> &mut [T::Element] {
        T::as_elements_mut(rows.as_flattened_mut())
    }

    fn into_elements(rows: Vec<Self>) -> Vec<T::Element> {
        T::into_elements(rows.into_flattened())
    }

    fn from_elements(elements: Vec<T::Element>, count: usize) -> Vec<Self> {
        into_arrays(T::from_elements(elements, count * N), count)
    }

    fn to_plain(&self) -> Self::Plain {
        Tuple(self.each_ref().map(T::to_plain))
    }

    fn from_plain(plain: Self::Plain) -> Self {
        plain.0.map(T::from_plain)
    }
}

/// An array of any length, in the form that serde gives short ones.
#[derive(Clone)]
#[allow(unreachable_pub, reason = "it is part of a sealed trait")]
pub struct Tuple<T, const N: usize>([T; N]);

impl<T: Serialize, const N: usize> Serialize for Tuple<T, N> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut tuple = serializer.serialize_tuple(N)?;
        self.0.iter().try_for_each(|item| tuple.serialize_element(item))?;
        tuple.end()
    }
}

impl<'de, T: Deserialize<'de>, const N: usize> Deserialize<'de> for Tuple<T, N> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_tuple(N, Items(PhantomData))
    }
}

struct Items<T, const N: usize>(PhantomData<T>);

impl<'de, T: Deserialize<'de>, const N: usize> Visitor<'de> for Items<T, N> {
    type Value = Tuple<T, N>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "an array of length {N}")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        let items: Vec<T> = (0..N).map_while(|_| items.next_element().transpose()).collect::<Result<_, _>>()?;
        items.try_into().map(Tuple).map_err(|short: Vec<T>| de::Error::invalid_length(short.len(), &self))
    }
}
