//! Labels, blocks and maps as fields of users' types: each passes through serde as its [`Value`].

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{BlockValues, Labels, TensorBlock, TensorMap};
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

serialize!([] Labels, [V: BlockValues] TensorBlock<V>, [V: BlockValues] TensorMap<V>);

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
    TensorBlock => |value| TensorBlock::from_value(&value)?.load(),
    TensorMap => |value| TensorMap::from_value(&value)?.load(),
    TensorBlock<LazyTensor> => |value| TensorBlock::from_value(&value),
    TensorMap<LazyTensor> => |value| TensorMap::from_value(&value),
}
