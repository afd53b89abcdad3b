//! Values that count as one tensor, whatever they are stored as.

use crate::{engine::LazyTensor, error::Result, sparse::SparseTensor, tree::Value};

/// ```
/// use tensorcask::{Labels, Value};
///
/// let atoms = Value::from(&Labels::from_rows(["system", "atom"], [[0, 7]])?);
/// assert_eq!(atoms.to_dense().unwrap()?.shape(), [1, 2]);
/// assert_eq!(atoms.columns(), Some(vec!["system", "atom"]));
/// # Ok::<(), tensorcask::Error>(())
/// ```
impl Value {
    /// The tensor that this value is or stands for, as listings, statistics and comparisons see it: Labels give their
    /// int32 `[count, size]` matrix, and a sparse tensor its [dense form](SparseTensor::to_dense). Nothing is read.
    /// It is the reason if the tensor is unreadable, and `None` for all other values.
    pub fn to_dense(&self) -> Option<Result<LazyTensor>> {
        match self.labels_parts() {
            Some((_, rows)) => rows.to_dense(),
            None if self.is_sparse() => Some(SparseTensor::if_sparse(self)?.and_then(|sparse| sparse.to_dense())),
            None => self.tensor().map(|tensor| tensor.cloned()),
        }
    }

    /// The names of the columns, if this value is Labels.
    pub fn columns(&self) -> Option<Vec<&str>> {
        self.labels_parts()?.0.as_list()?.iter().map(Self::as_str).collect()
    }
}
