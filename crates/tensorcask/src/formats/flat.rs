//! A tree as a list of names, for the formats that have no nesting.

use std::collections::HashSet;

use super::{Document, Format, info::loss};
use crate::{
    engine::LazyTensor,
    error::{Result, err},
    sparse::SparseTensor,
    tree::{Key, Map, Value, check_distinct},
};

pub(crate) struct Flat<'a> {
    pub(crate) tensors: Vec<(String, &'a LazyTensor)>,
    /// Scalars, containers with nothing in them, and the column names of Labels.
    pub(crate) values: Vec<(String, &'a Value)>,
    pub(crate) metadata: Vec<(&'a Key, &'a Value)>,
}

/// Each with its position among all tensors, and its name.
type Sparse = Vec<(usize, String, SparseTensor)>;

impl<'a> Flat<'a> {
    pub(crate) fn of(document: &'a Document) -> Result<Self> {
        let (flat, sparse) = Self::with_sparse(document)?;
        let Some((_, name, _)) = sparse.first() else { return Ok(flat) };
        let error = err!(Lossy, "it is sparse, which this file cannot be; write .cask, or fill in the zeros (--dense)");
        Err(error.in_tensor(name))
    }

    /// For a format that can hold sparse tensors.
    pub(super) fn with_sparse(document: &'a Document) -> Result<(Self, Sparse)> {
        let mut sparse = Vec::new();
        let leaves = document.root.leaves_joined(&document.stem, document.separator());
        check_distinct(leaves.iter().map(|(name, _)| name.as_str()))?;
        let metadata = document.metadata.iter().collect();
        let mut flat = Self { tensors: Vec::new(), values: Vec::new(), metadata };
        for (name, value) in leaves {
            if let Some(tensor) = SparseTensor::if_sparse(value) {
                sparse.push((flat.tensors.len() + sparse.len(), name, tensor?));
                continue;
            }
            let value = match value.labels_parts() {
                Some((columns, rows)) => {
                    flat.values.push((format!("{name}/columns"), columns));
                    rows
                }
                None => value,
            };
            match value.tensor() {
                Some(tensor) => flat.tensors.push((name, tensor?)),
                None => flat.values.push((name, value)),
            }
        }
        Ok((flat, sparse))
    }

    /// What is lost in a format that holds no scalars.
    pub(super) fn losses(&self, format: &str) -> Vec<String> {
        loss(format, "the values", self.values.iter().map(|(name, _)| name)).into_iter().collect()
    }
}

impl Document {
    /// For a row of tensors whose labels are optional and may repeat. One with an empty label goes by its position.
    pub(super) fn of_labelled(tensors: Vec<(String, Value)>) -> Self {
        let name = |(number, (label, _)): (usize, &(String, Value))| match label.is_empty() {
            true => number.to_string(),
            false => label.clone(),
        };
        let names: Vec<_> = tensors.iter().enumerate().map(name).collect();
        let has_labels = tensors.iter().any(|(label, _)| !label.is_empty());
        let tensors = tensors.into_iter().map(|(_, tensor)| tensor);
        if has_labels && names.iter().collect::<HashSet<_>>().len() == names.len() {
            return Self::of(names.into_iter().zip(tensors).collect::<Map>());
        }
        let warnings =
            has_labels.then(|| "skipped the labels, since they repeat; tensors go by their positions".into());
        Self { warnings: warnings.into_iter().collect(), ..Self::of(Value::of_unnamed(tensors.collect())) }
    }

    /// What is lost in a format that keeps all parts of blocks and maps, but not what they are parts of.
    pub(crate) fn labelled_loss(&self, format: Format) -> Option<String> {
        fn walk(value: &Value, name: &str, found: &mut Vec<String>) {
            let mut within = |key: &dyn std::fmt::Display, child: &Value| {
                if child.as_map().is_some() || child.as_list().is_some() {
                    walk(child, &if name.is_empty() { key.to_string() } else { format!("{name}/{key}") }, found);
                }
            };
            match value {
                _ if value.is_tensor_map() || value.is_tensor_block() => found.push(name.into()),
                Value::Map(map) => map.iter().for_each(|(key, child)| within(key, child)),
                Value::List(items) => items.iter().enumerate().for_each(|(at, child)| within(&at, child)),
                _ => {}
            }
        }
        let mut found = Vec::new();
        walk(&self.root, "", &mut found);
        let names = found.iter().map(|name| if name.is_empty() { &self.stem } else { name });
        let loss = loss(&format.to_string(), "the structure of the TensorMap or block", names)?;
        Some(format!("{loss}, which a conversion writes as plain arrays"))
    }

    /// The label that [`Document::of_labelled`] needs to give the tensor at this position its name back.
    pub(super) fn label<'a>(&self, position: usize, name: &'a str) -> Option<&'a str> {
        (self.root.is_container() && name != position.to_string()).then_some(name)
    }
}
