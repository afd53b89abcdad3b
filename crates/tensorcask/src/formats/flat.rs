//! A tree as a list of names, for the formats that have no nesting.

use super::{Request, shards};
use crate::{
    engine::LazyTensor,
    error::{Result, err},
    tree::{Key, Value, check_distinct},
};

const MOST_NAMED: usize = 8;

pub(crate) struct Flat<'a> {
    pub(crate) tensors: Vec<(String, &'a LazyTensor)>,
    /// Scalars, containers with nothing in them, and the column names of Labels.
    pub(crate) values: Vec<(String, &'a Value)>,
    pub(crate) metadata: Vec<(&'a Key, &'a Value)>,
}

impl<'a> Flat<'a> {
    pub(crate) fn of(request: Request<'a>) -> Result<Self> {
        let leaves = request.root.leaves_joined(request.stem, request.separator);
        check_distinct(leaves.iter().map(|(name, _)| name.as_str()))?;
        let metadata = request.metadata.iter().filter(|(key, value)| !shards::is_bookkeeping(key, value)).collect();
        let mut flat = Self { tensors: Vec::new(), values: Vec::new(), metadata };
        for (name, value) in leaves {
            if value.is_sparse() {
                let error =
                    err!(Lossy, "it is sparse, which this file cannot be; write .cask, or fill in the zeros (--dense)");
                return Err(error.in_tensor(&name));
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
        Ok(flat)
    }

    /// What is lost in a format that holds only tensors.
    pub(super) fn losses(&self, format: &str) -> Vec<String> {
        let with_names = self.tensors.iter().filter(|(_, tensor)| tensor.dim_names().is_some());
        let losses = [
            loss(format, "the values", self.values.iter().map(|(name, _)| name)),
            loss(format, "the metadata", self.metadata.iter().map(|(key, _)| key)),
            loss(format, "the dimension names of", with_names.map(|(name, _)| name)),
        ];
        losses.into_iter().flatten().collect()
    }
}

/// A sentence that names what `format` leaves out, if there is anything.
pub(super) fn loss(format: &str, what: &str, mut names: impl Iterator<Item = impl ToString>) -> Option<String> {
    let named: Vec<_> = names.by_ref().take(MOST_NAMED).map(|name| format!("{:?}", name.to_string())).collect();
    let more = match names.count() {
        0 => String::new(),
        count => format!(" and {count} more"),
    };
    (!named.is_empty()).then(|| format!("{format} has no place for {what} {}{more}", named.join(", ")))
}
