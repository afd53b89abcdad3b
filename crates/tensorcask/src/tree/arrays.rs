//! Values from vectors, arrays and ndarrays, and from lists and maps of them.

use std::collections::{BTreeMap, HashMap};

use super::{Key, Map, Value};
use crate::{
    engine::LazyTensor,
    tensor::{Row, Tensor},
};

macro_rules! tensors {
    ($([$($generics:tt)*] $source:ty),* $(,)?) => {$(
        /// The [`Tensor`] that this converts to.
        impl<$($generics)*> From<$source> for LazyTensor {
            fn from(source: $source) -> Self {
                Tensor::from(source).into()
            }
        }

        /// The [`Tensor`] that this converts to.
        impl<$($generics)*> From<$source> for Value {
            fn from(source: $source) -> Self {
                Tensor::from(source).into()
            }
        }
    )*};
}

macro_rules! lists {
    ($([$($generics:tt)*] $item:ty),* $(,)?) => {$(
        /// A list of tensors.
        impl<$($generics)*> From<Vec<$item>> for Value {
            fn from(items: Vec<$item>) -> Self {
                items.into_iter().collect()
            }
        }
    )*};
}

tensors!([T: Row] Vec<T>, [T: Row] Box<[T]>, [T: Row, const N: usize] [T; N]);
lists!([] Tensor, [] LazyTensor, [T: Row] Vec<T>, [T: Row] Box<[T]>);

#[cfg(feature = "ndarray-0_17")]
mod ndarrays {
    use ndarray::{ArcArray, Array, Dimension};

    use super::{LazyTensor, Tensor, Value};
    use crate::tensor::Element;

    tensors!([T: Element, D: Dimension] Array<T, D>, [T: Element, D: Dimension] ArcArray<T, D>);
    lists!([T: Element, D: Dimension] Array<T, D>, [T: Element, D: Dimension] ArcArray<T, D>);
}

/// A list.
impl<V: Into<Value>> FromIterator<V> for Value {
    fn from_iter<I: IntoIterator<Item = V>>(items: I) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}

impl<K: Into<Key>, V: Into<Value>> From<BTreeMap<K, V>> for Value {
    fn from(entries: BTreeMap<K, V>) -> Self {
        Map::from_iter(entries).into()
    }
}

/// The entries are sorted by their keys, so that the same map gives the same file.
impl<K: Into<Key> + Ord, V: Into<Value>, S> From<HashMap<K, V, S>> for Value {
    fn from(entries: HashMap<K, V, S>) -> Self {
        BTreeMap::from_iter(entries).into()
    }
}
