//! The tagged map that holds a sparse tensor in a tree.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{SparseLayout, SparseTensor};
use crate::{
    engine::LazyTensor,
    error::{Result, err},
    tree::{Map, SPARSE, TAG, Value, serde::deserialize_view},
};

/// A list, or one item that stands for a list of itself, or nothing for an empty list.
fn items<T>(map: &Map, key: &str, read: impl Fn(&Value) -> Option<Result<T>>) -> Result<Vec<T>> {
    let items = map.get(key).map_or(&[][..], |value| value.as_list().unwrap_or(std::slice::from_ref(value)));
    let item = |value| read(value).ok_or_else(|| err!(Corrupt, "a sparse tensor has a bad {key:?}"))?;
    items.iter().map(item).collect()
}

fn one<T>(map: &Map, key: &str, read: impl Fn(&Value) -> Option<Result<T>>) -> Result<T> {
    let [only] = items(map, key, read)?.try_into().map_err(|_| err!(Corrupt, "a sparse tensor needs one {key:?}"))?;
    Ok(only)
}

fn read(map: &Map) -> Result<SparseTensor> {
    let tensor = |value: &Value| Some(value.tensor()?.cloned());
    let size = |value: &Value| value.as_number()?.as_int::<usize>().map(Ok);
    let layout = one(map, "layout", |value| Some(value.as_str()?.parse::<SparseLayout>()))?;
    let (shape, values) = (items(map, "shape", size)?, one(map, "values", tensor)?);
    let build = || {
        values.limits().check_rank(shape.len())?;
        let bare = SparseTensor::of(layout, &shape, items(map, "indices", tensor)?, values.clone());
        let (indptr, axis_order) = (items(map, "indptr", tensor)?, items(map, "axis_order", size)?);
        let sparse = SparseTensor { indptr, axis_order, ..bare }.checked()?;
        let sparse = sparse.with_matrix(map.get("is_matrix") == Some(&Value::Bool(true)));
        let names = items(map, "dim_names", |value| Some(Ok(value.as_str()?.to_owned())))?;
        if names.is_empty() { Ok(sparse) } else { sparse.with_dim_names(names) }
    };
    build().map_err(|error| values.annotate(error.into_corrupt()))
}

impl SparseTensor {
    /// The sparse tensor that `value` stands for. Nothing is read.
    ///
    /// # Errors
    ///
    /// `TypeMismatch` if it is no sparse tensor. It also fails if the parts do not fit together.
    pub fn from_value(value: &Value) -> Result<Self> {
        Self::if_sparse(value).ok_or_else(|| err!(TypeMismatch, "it is {}, not a sparse tensor", value.describe()))?
    }

    pub(crate) fn if_sparse(value: &Value) -> Option<Result<Self>> {
        value.as_map().filter(|_| value.is_sparse()).map(read)
    }
}

impl From<SparseTensor> for Value {
    fn from(sparse: SparseTensor) -> Self {
        fn list<T: Into<Value>>(items: Vec<T>) -> Vec<Value> {
            items.into_iter().map(Into::into).collect()
        }
        let parts = |parts: Vec<LazyTensor>| match sparse.layout {
            SparseLayout::Csf => Some(Self::List(list(parts))),
            _ => list(parts).pop(),
        };
        let entries = [
            (TAG, Some(SPARSE.into())),
            ("layout", Some(sparse.layout.to_string().into())),
            ("shape", Some(list(sparse.shape).into())),
            ("dim_names", sparse.dim_names.map(|names| list(names).into())),
            ("is_matrix", sparse.is_matrix.then_some(true.into())),
            ("axis_order", (sparse.layout == SparseLayout::Csf).then(|| list(sparse.axis_order).into())),
            ("indptr", parts(sparse.indptr)),
            ("indices", parts(sparse.indices)),
            ("values", Some(sparse.values.into())),
        ];
        Self::Map(entries.into_iter().filter_map(|(key, value)| Some((key, value?))).collect())
    }
}

impl Serialize for SparseTensor {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Value::from(self.clone()).serialize(serializer)
    }
}

/// The parts stay on disk, as those of a [`LazyTensor`] do, until [`load`](SparseTensor::load) is called.
impl<'de> Deserialize<'de> for SparseTensor {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize_view(deserializer, |value| Self::from_value(&value))
    }
}
