//! The fields that [`AsTensor`](super::with::AsTensor) takes. To our side of serde each array among them is a tensor,
//! and to any other side it is what it would be without the attribute.

use std::{
    any::TypeId,
    collections::{BTreeMap, HashMap},
    hash::{BuildHasher, Hash},
};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::DeserializeOwned, ser};

use super::{
    fault::{Fault, describe, mismatch, raise},
    from_value,
    handles::{self, LAZY, WHOLE},
    impls::{deserialize_as, tensor_of},
    probe::Stop,
};
use crate::{
    buffer::try_vec,
    engine::LazyTensor,
    error::Result,
    tensor::{Element, Row, Tensor, shape_of_rows},
    tree::Value,
};

#[allow(unreachable_pub, reason = "a sealed trait must be public, and out of reach")]
pub trait Store {
    fn store<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error>;
}

#[allow(unreachable_pub, reason = "a sealed trait must be public, and out of reach")]
pub trait Load: Sized {
    fn load<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error>;
}

/// An item of a list or a map, with the attribute.
struct Item<T>(T);

impl<T: Store + ?Sized> Serialize for Item<&T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.store(serializer)
    }
}

impl<'de, T: Load> Deserialize<'de> for Item<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        T::load(deserializer).map(Self)
    }
}

/// An array in both of its forms. Only the one that is needed is made.
struct Either<T, P> {
    tensor: T,
    plain: P,
}

impl<T: Fn() -> Result<Tensor>, P: Fn() -> F, F: Serialize> Either<T, P> {
    fn store<S: Serializer>(self, serializer: S) -> Result<S::Ok, S::Error> {
        if typeid::of::<S::Error>() == TypeId::of::<Fault>() {
            (self.tensor)().map_err(|error| raise(error, ser::Error::custom))?.serialize(serializer)
        } else if handles::is_in_scope() {
            // It may be ours in a wrapper with errors of its own, as erased-serde has. Only ours answers to this name.
            serializer.serialize_newtype_struct(WHOLE, &self)
        } else {
            (self.plain)().serialize(serializer)
        }
    }
}

impl<T: Fn() -> Result<Tensor>, P: Fn() -> F, F: Serialize> Serialize for Either<T, P> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if handles::is_awaited() {
            handles::deliver(&(self.tensor)().map_err(|error| raise(error, ser::Error::custom))?.into());
            return serializer.serialize_unit();
        }
        (self.plain)().serialize(serializer)
    }
}

fn load_either<'de, D: Deserializer<'de>, P: DeserializeOwned, T>(
    deserializer: D,
    of_tensor: impl FnOnce(&Value) -> Result<T>,
    of_plain: impl FnOnce(P) -> T,
) -> Result<T, D::Error> {
    if !handles::is_in_scope() {
        return P::deserialize(deserializer).map(of_plain);
    }
    let is_ours = [TypeId::of::<Fault>(), TypeId::of::<Stop>()].contains(&typeid::of::<D::Error>());
    deserialize_as(LAZY, deserializer, |value| match is_ours || value.tensor().is_some() {
        true => of_tensor(&value),
        false => from_value(&value).map(of_plain),
    })
}

/// The tensor of `T` whose shape `fits`, which `shapes` puts into words.
fn checked<'a, T: Element>(
    value: &'a Value,
    shapes: &str,
    fits: impl FnOnce(&[usize]) -> bool,
) -> Result<&'a LazyTensor> {
    let asked = format!("a tensor of {} with {shapes}", T::DTYPE);
    let tensor = tensor_of(value, &asked)?;
    if *tensor.dtype() != T::DTYPE || !fits(tensor.shape()) {
        return Err(tensor.annotate(mismatch(describe(value), asked)));
    }
    Ok(tensor)
}

fn copy_of<T: Row>(rows: &[T]) -> Result<Tensor> {
    let mut copy = try_vec(rows.len())?;
    copy.extend_from_slice(rows);
    Tensor::from_vec(copy, &shape_of_rows::<T>(rows.len()))
}

impl<T: Row> Store for [T] {
    fn store<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Either { tensor: || copy_of(self), plain: || Vec::from_iter(self.iter().map(T::to_plain)) }.store(serializer)
    }
}

impl<T: Row> Load for Vec<T> {
    fn load<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let of_tensor = |value: &Value| {
            let inner = T::shape();
            let lens: String = inner.iter().map(|len| format!(", {len}")).collect();
            let shapes = if inner.is_empty() { "rank 1".into() } else { format!("shape [n{lens}]") };
            checked::<T::Element>(value, &shapes, |shape| shape.get(1..) == Some(&inner[..]))?.load()?.into_vec()
        };
        load_either(deserializer, of_tensor, |rows: Vec<T::Plain>| rows.into_iter().map(T::from_plain).collect())
    }
}

impl<T: Row, const N: usize> Store for [T; N] {
    fn store<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Either { tensor: || copy_of(self), plain: || plain_of(self) }.store(serializer)
    }
}

fn plain_of<T: Row>(row: &T) -> T::Plain {
    row.to_plain()
}

fn row_of<T: Row>(plain: T::Plain) -> T {
    T::from_plain(plain)
}

impl<T: Row, const N: usize> Load for [T; N] {
    fn load<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let of_tensor = |value: &Value| {
            let wanted = shape_of_rows::<T>(N);
            checked::<T::Element>(value, &format!("shape {wanted:?}"), |shape| shape == wanted)?.load()?.try_into()
        };
        load_either(deserializer, of_tensor, row_of::<Self>)
    }
}

macro_rules! pointers {
    ($([$($generics:tt)*] $pointer:ty => $target:ty),*) => {$(
        impl<$($generics)*> Store for $pointer
        where
            $target: Store,
        {
            fn store<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                <$target>::store(self, serializer)
            }
        }
    )*};
}

pointers!([T] Vec<T> => [T], [T] Box<[T]> => [T], [T: ?Sized] &T => T);

impl<T: Row> Load for Box<[T]> {
    fn load<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Vec::<T>::load(deserializer).map(Vec::into_boxed_slice)
    }
}

impl<T: Store> Store for Option<T> {
    fn store<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.as_ref().map(Item).serialize(serializer)
    }
}

impl<T: Load> Load for Option<T> {
    fn load<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Option::<Item<T>>::deserialize(deserializer)?.map(|item| item.0))
    }
}

/// A `Vec` of arrays is one tensor, so there can be no rule for a `Vec` of anything.
macro_rules! lists {
    ($([$($generics:tt)*] $item:ty),*) => {$(
        impl<$($generics)*> Store for [$item] {
            fn store<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_seq(self.iter().map(Item))
            }
        }

        impl<$($generics)*> Load for Vec<$item>
        where
            $item: Load,
        {
            fn load<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                Ok(Vec::<Item<$item>>::deserialize(deserializer)?.into_iter().map(|item| item.0).collect())
            }
        }
    )*};
}

lists!([T: Row] Vec<T>, [T: Row] Box<[T]>, [T: Store] Option<T>);

impl<K: Serialize, V: Store> Store for BTreeMap<K, V> {
    fn store<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter().map(|(key, value)| (key, Item(value))))
    }
}

impl<K: DeserializeOwned + Ord, V: Load> Load for BTreeMap<K, V> {
    fn load<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(BTreeMap::<K, Item<V>>::deserialize(deserializer)?.into_iter().map(|(key, item)| (key, item.0)).collect())
    }
}

impl<K: Serialize, V: Store, H> Store for HashMap<K, V, H> {
    fn store<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter().map(|(key, value)| (key, Item(value))))
    }
}

impl<K: DeserializeOwned + Eq + Hash, V: Load, H: BuildHasher + Default> Load for HashMap<K, V, H> {
    fn load<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(HashMap::<K, Item<V>>::deserialize(deserializer)?.into_iter().map(|(key, item)| (key, item.0)).collect())
    }
}

#[cfg(feature = "ndarray-0_17")]
mod ndarrays {
    use ndarray::{Array, ArrayBase, Data, DataOwned, Dimension};

    use super::*;

    impl<T: Element, R: Data<Elem = T>, I: Dimension + Serialize> Store for ArrayBase<R, I, T> {
        fn store<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            Either { tensor: || Ok(self.to_shared().into()), plain: || self.map(plain_of) }.store(serializer)
        }
    }

    impl<T: Element, R: DataOwned<Elem = T>, I: Dimension + DeserializeOwned> Load for ArrayBase<R, I, T>
    where
        Self: From<Array<T, I>>,
    {
        fn load<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            let of_tensor = |value: &Value| {
                let ranks = I::NDIM.map_or("any rank".into(), |rank| format!("rank {rank}"));
                let tensor = checked::<T>(value, &ranks, |shape| I::NDIM.is_none_or(|rank| rank == shape.len()))?;
                <Array<T, I> as TryFrom<Tensor>>::try_from(tensor.load()?)
            };
            load_either(deserializer, of_tensor, |plain: Array<_, I>| plain.mapv(row_of::<T>)).map(Self::from)
        }
    }

    lists!([T: Element, R: Data<Elem = T>, I: Dimension + Serialize] ArrayBase<R, I, T>);
}
