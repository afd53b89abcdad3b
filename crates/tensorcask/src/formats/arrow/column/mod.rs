//! Tensors as columns and back, for files and for arrays in memory alike.

mod lists;
mod read;
mod write;

pub(super) use read::{Array, holds_tensors, table};
pub(super) use write::{Node, Table};
#[cfg(feature = "parquet")]
pub(crate) use {read::shaped_rows, write::tensor_field};
#[cfg(feature = "arrow-60")]
pub(super) use {read::value, write::Column};
