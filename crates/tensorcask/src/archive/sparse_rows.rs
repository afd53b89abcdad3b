//! Appending rows to a CSR matrix, which adds to the end of each of its three parts.

use super::merge::grow;
use crate::{
    dtype::DType,
    engine::LazyTensor,
    error::{Result, bail},
    formats::Rows,
    layout::{Index, tuple_text},
    sparse::{SparseLayout, SparseTensor},
    tensor::Tensor,
    tree::Value,
};

fn integers(tensor: &LazyTensor) -> Result<Vec<i64>> {
    tensor.cast(DType::Int64)?.load()?.to_vec()
}

fn list(numbers: Vec<i64>) -> Result<LazyTensor> {
    let len = numbers.len();
    Ok(Tensor::from_vec(numbers, &[len])?.into())
}

/// The indices and the values without those that no row has, which SciPy allows at the end.
fn used_parts(matrix: &SparseTensor) -> Result<[LazyTensor; 2]> {
    let (indices, values) = (&matrix.indices()[0], matrix.values());
    match usize::try_from(integers(&matrix.indptr()[0].slice(&[Index::from(-1..)])?)?[0]) {
        Ok(used) if used == indices.len() => Ok([indices.clone(), values.clone()]),
        Ok(used) if used < indices.len() => {
            Ok([indices.slice(&[Index::from(..used)])?, values.slice(&[Index::from(..used)])?])
        }
        _ => bail!(Corrupt, "the sparse indptr does not end within the {} indices", indices.len()),
    }
}

/// Adds the rows of the sparse tensor `new` to `old`. Returns how each part has grown, or `None` for one whose old
/// elements have changed too.
pub(super) fn append(old: &mut Value, new: &Value) -> Result<Vec<Option<Rows>>> {
    let (stored, mut rows) = (SparseTensor::from_value(old)?, SparseTensor::from_value(new)?);
    let is_csr = |it: &SparseTensor| it.layout() == SparseLayout::Csr && it.indptr()[0].rank() == 1;
    if !is_csr(&stored) || stored.shape().len() < 2 {
        bail!(TypeMismatch, "it is stored as {}, and rows can be appended only to a CSR matrix", stored.layout());
    }
    if rows.dtype() != stored.dtype() || rows.shape().get(1..) != stored.shape().get(1..) {
        let describe = |it: &SparseTensor| format!("{} of shape {}", it.dtype(), tuple_text(it.shape()));
        let (old, new) = (describe(&stored), describe(&rows));
        bail!(TypeMismatch, "{new} cannot follow {old}: the dtype and all axes but the first must match");
    }
    if !is_csr(&rows) {
        rows = rows.to_layout(SparseLayout::Csr)?;
    }
    rows.check()?;
    let ([mut indices, mut values], [new_indices, new_values]) = (used_parts(&stored)?, used_parts(&rows)?);
    let mut is_as_stored = indices.len() == stored.indices()[0].len();
    let ends = integers(&rows.indptr()[0])?.into_iter().skip(1).map(|end| end + indices.len() as i64);
    let (mut indptr, new_indptr) = (stored.indptr()[0].clone(), list(ends.collect())?);

    let largest = list(vec![(indices.len() + new_indices.len()).max(stored.shape()[1].saturating_sub(1)) as i64])?;
    let as_stored = |part: &LazyTensor| integers(&largest.cast(part.dtype().clone())?);
    if as_stored(&indptr)? != integers(&largest)? || as_stored(&indices)? != integers(&largest)? {
        (indptr, indices, is_as_stored) = (indptr.cast(DType::Int64)?, indices.cast(DType::Int64)?, false);
    }
    let mut grown = Vec::new();
    for (part, added) in [(&mut indptr, new_indptr), (&mut indices, new_indices), (&mut values, new_values)] {
        let added = added.cast(part.dtype().clone())?;
        grown.push(grow(part, added)?.filter(|_| is_as_stored));
    }
    let shape = [&[stored.shape()[0] + rows.shape()[0]], &stored.shape()[1..]].concat();
    let whole = SparseTensor::compressed(SparseLayout::Csr, &shape, indptr, indices, values)?;
    let whole = whole.with_matrix(stored.is_matrix());
    *old = stored.dim_names().into_iter().try_fold(whole, SparseTensor::with_dim_names)?.into();
    Ok(grown)
}
