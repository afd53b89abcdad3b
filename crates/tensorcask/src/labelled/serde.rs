//! Labels, blocks and maps as fields of users' types: each passes through serde as its [`Value`].

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Labels, TensorBlock, TensorMap, Values};
use crate::{
    engine::LazyTensor,
    tree::{Value, serde::deserialize_view},
};

macro_rules! serialize {
    ($([$($bounds:tt)*] $type:ty),*) => {$(
        impl<$($bounds)*> Serialize for $type {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                Value::from(self).serialize(serializer)
            }
        }
    )*};
}

serialize!([] Labels, [V: Values] TensorBlock<V>, [V: Values] TensorMap<V>);

macro_rules! deserialize {
    ($($type:ty => $read:expr,)*) => {$(
        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserialize_view(deserializer, $read)
            }
        }
    )*};
}

deserialize! {
    Labels => |value| Labels::from_value(&value),
    TensorBlock => |value| TensorBlock::open(&value)?.load(),
    TensorMap => |value| TensorMap::open(&value)?.load(),
    TensorBlock<LazyTensor> => |value| TensorBlock::open(&value),
    TensorMap<LazyTensor> => |value| TensorMap::open(&value),
}
