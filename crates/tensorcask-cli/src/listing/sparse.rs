//! A sparse tensor as one row, with the shape and the values of its dense form.

use tensorcask::{Limits, Result, SparseTensor, Value};

use super::Row;

pub(super) fn row(value: &Value) -> Option<Result<Row>> {
    Some(value.is_sparse().then(|| SparseTensor::from_value(value))?.map(|sparse| Row {
        dtype: sparse.dtype().to_string(),
        shape: Some(sparse.shape().into()),
        dim_names: sparse.dim_names().map(Into::into),
        bytes: sparse.byte_len(),
        details: vec![("sparse", sparse.layout().to_string().into()), ("stored", sparse.values().len().into())],
        note: format!("{}, {} stored", sparse.layout(), sparse.values().len()),
        dense: Some(sparse.to_dense()),
        shown: sparse.with_limits(Limits::new().expanded_bytes(u64::MAX)).to_dense().ok(),
        ..Row::default()
    }))
}
