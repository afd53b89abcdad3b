//! What a dry run reports.

use std::{collections::HashMap, fmt};

use crate::{dtype::DType, sparse::SparseTensor, tree::Value};

/// One thing that a [dry run](crate::Conversion::dry_run) would do. Each `name` is that in the input. It prints as a line.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields say what they are")]
pub enum Change {
    /// A value is left out.
    Drop { name: String },
    /// A tensor gets another shape.
    Resize { name: String, from: Vec<usize>, to: Vec<usize> },
    /// A tensor gets another dtype.
    Cast { name: String, from: DType, to: DType },
    /// A value gets another name.
    Rename { name: String, to: String },
    /// An entry of the metadata is left out.
    DropMetadata { key: String },
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Drop { name } => write!(f, "drop    {name}"),
            Self::Resize { name, from, to } => write!(f, "resize  {name}: {from:?} -> {to:?}"),
            Self::Cast { name, from, to } => write!(f, "cast    {name}: {from} -> {to}"),
            Self::Rename { name, to } => write!(f, "rename  {name} -> {to}"),
            Self::DropMetadata { key } => write!(f, "drop    metadata {key}"),
        }
    }
}

fn dtype_and_shape(value: &Value) -> Option<(DType, Vec<usize>)> {
    match SparseTensor::if_sparse(value) {
        Some(sparse) => sparse.ok().map(|sparse| (sparse.dtype().clone(), sparse.shape().into())),
        None => value.as_tensor().map(|tensor| (tensor.dtype().clone(), tensor.shape().into())),
    }
}

/// Reports how the leaves of an output differ from those of its input.
pub(super) fn compare(
    input: Vec<(String, &Value)>,
    output: Vec<(String, &Value)>,
    new_name: &dyn Fn(&str) -> Option<String>,
    report: &dyn Fn(Change),
) {
    let output: HashMap<_, _> = output.into_iter().collect();
    for (name, old) in input {
        let Some((new_name, new)) = new_name(&name).and_then(|new_name| output.get_key_value(&new_name)) else {
            report(Change::Drop { name });
            continue;
        };
        if let Some((old, new)) = dtype_and_shape(old).zip(dtype_and_shape(new)) {
            if old.1 != new.1 {
                report(Change::Resize { name: name.clone(), from: old.1, to: new.1 });
            }
            if old.0 != new.0 {
                report(Change::Cast { name: name.clone(), from: old.0, to: new.0 });
            }
        }
        if *new_name != name {
            report(Change::Rename { name, to: new_name.clone() });
        }
    }
}
