//! Arrays of the ndarray crate in their own serde form, `{v, dim, data}`, to and from tensors.
//!
//! serde tells neither side the type of the elements, which an empty array needs, so it is taken from the name of the
//! Rust type. An array of other elements than a tensor can have stays in that form.

use serde::de::{
    DeserializeSeed, IntoDeserializer, MapAccess, Visitor,
    value::{BytesDeserializer, SeqDeserializer},
};

use super::fault::{Fault, describe, mismatch};
use crate::{
    dtype::DType,
    engine::LazyTensor,
    error::{Result, bail},
    tensor::{Element, Tensor},
    tree::{Map, Value},
};

pub(super) const NAME: &str = "Array";
pub(super) const FIELDS: &[&str] = &["v", "dim", "data"];
const VERSION: u8 = 1;

const ELEMENTS: [(&str, DType); 17] = [
    ("bool", DType::Bool),
    ("i8", DType::Int8),
    ("i16", DType::Int16),
    ("i32", DType::Int32),
    ("i64", DType::Int64),
    ("isize", DType::Int64),
    ("u8", DType::UInt8),
    ("u16", DType::UInt16),
    ("u32", DType::UInt32),
    ("u64", DType::UInt64),
    ("usize", DType::UInt64),
    ("f32", DType::Float32),
    ("f64", DType::Float64),
    ("half::binary16::f16", DType::Float16),
    ("half::bfloat::bf16", DType::BFloat16),
    ("num_complex::Complex<f32>", DType::Complex64),
    ("num_complex::Complex<f64>", DType::Complex128),
];

/// The dtype of the elements, if `type_name` is that of ndarray's `wrapper<ELEMENT, …>`.
pub(super) fn element_dtype(type_name: &str, wrapper: &str) -> Option<DType> {
    let (_, arguments) = type_name.trim_start_matches('&').strip_prefix("ndarray::")?.split_once(wrapper)?;
    let arguments = arguments.strip_prefix('<')?.trim_start_matches("'_, ");
    let is_first = |name: &str| arguments.strip_prefix(name).is_some_and(|rest| rest.starts_with([',', '>']));
    ELEMENTS.into_iter().find(|(name, _)| is_first(name)).map(|(_, dtype)| dtype)
}

/// The tensor for an array whose `v` and `dim` are in `head`, and whose elements are `bytes`.
pub(super) fn to_tensor(head: &Map, dtype: DType, bytes: Vec<u8>) -> Result<Value> {
    let lens = head.get("dim").and_then(Value::as_list).filter(|_| head.get("v") == Some(&u32::from(VERSION).into()));
    let shape: Option<Vec<usize>> = lens.and_then(|lens| lens.iter().map(|len| len.as_number()?.as_int()).collect());
    match shape.map(|shape| Tensor::from_bytes(bytes, dtype, &shape)) {
        Some(Ok(tensor)) => Ok(tensor.into()),
        _ => bail!(Unsupported, "this version of ndarray has an unknown form; give the field with::AsTensor"),
    }
}

/// Shows `tensor` to the visitor of an array. If that says what its elements are, they must be of the tensor's dtype.
pub(super) fn visit<'de, V: Visitor<'de>>(tensor: &LazyTensor, visitor: V) -> Result<V::Value, Fault> {
    if let Some(asked) = element_dtype(std::any::type_name::<V::Value>(), "Repr").filter(|it| it != tensor.dtype()) {
        let error = mismatch(describe(&tensor.clone().into()), format_args!("an ndarray of {asked}"));
        return Err(tensor.annotate(error).into());
    }
    visitor.visit_map(Fields { tensor, next: 0 })
}

struct Fields<'a> {
    tensor: &'a LazyTensor,
    /// The position in [`FIELDS`].
    next: usize,
}

fn sequence<'de, S: DeserializeSeed<'de>, T: IntoDeserializer<'de, Fault>>(
    seed: S,
    items: impl Iterator<Item = T>,
) -> Result<S::Value, Fault> {
    seed.deserialize(SeqDeserializer::new(items))
}

impl Fields<'_> {
    fn elements<T: Element>(&self) -> Result<impl Iterator<Item = T>> {
        Ok(self.tensor.cast(T::DTYPE)?.load()?.into_vec::<T>()?.into_iter())
    }

    fn complex<'de, T, S>(&self, seed: S) -> Result<S::Value, Fault>
    where
        T: bytemuck::Pod + IntoDeserializer<'de, Fault>,
        S: DeserializeSeed<'de>,
    {
        let loaded = self.tensor.load()?;
        let parts = loaded.as_bytes()?.chunks_exact(2 * size_of::<T>()).map(bytemuck::pod_read_unaligned::<[T; 2]>);
        sequence(seed, parts.map(|parts| SeqDeserializer::<_, Fault>::new(parts.into_iter())))
    }

    fn data<'de, S: DeserializeSeed<'de>>(&self, seed: S) -> Result<S::Value, Fault> {
        match self.tensor.dtype() {
            DType::Bool => sequence(seed, self.elements::<bool>()?),
            DType::Int8 => sequence(seed, self.elements::<i8>()?),
            DType::Int16 => sequence(seed, self.elements::<i16>()?),
            DType::Int32 => sequence(seed, self.elements::<i32>()?),
            DType::Int64 => sequence(seed, self.elements::<i64>()?),
            DType::UInt8 => sequence(seed, self.elements::<u8>()?),
            DType::UInt16 => sequence(seed, self.elements::<u16>()?),
            DType::UInt32 => sequence(seed, self.elements::<u32>()?),
            DType::UInt64 => sequence(seed, self.elements::<u64>()?),
            // The types of the half crate take an f32, which holds them exactly.
            DType::Float16 | DType::BFloat16 | DType::Float32 => sequence(seed, self.elements::<f32>()?),
            DType::Float64 => sequence(seed, self.elements::<f64>()?),
            DType::Complex64 => self.complex::<f32, S>(seed),
            DType::Complex128 => self.complex::<f64, S>(seed),
            _ => Err(mismatch(describe(&self.tensor.clone().into()), "an ndarray").into()),
        }
    }
}

impl<'de> MapAccess<'de> for Fields<'_> {
    type Error = Fault;

    /// The keys are bytes, which ndarray takes and a tree does not, so that no `Value` takes this form for a map.
    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Fault> {
        FIELDS.get(self.next).map(|key| seed.deserialize(BytesDeserializer::new(key.as_bytes()))).transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Fault> {
        self.next += 1;
        match self.next {
            1 => seed.deserialize(VERSION.into_deserializer()),
            2 => sequence(seed, self.tensor.shape().iter().copied()),
            _ => self.data(seed),
        }
    }
}
