//! AnnData's sparse matrices, which are the same in HDF5 and Zarr: a group of three arrays, with attributes.

use crate::{
    dtype::DType,
    error::{Error, Result, err},
    sparse::{SparseLayout, SparseTensor},
    tensor::Tensor,
    tree::{Map, Value},
};

pub(super) const ENCODING: &str = "encoding-type";
const VERSION: &str = "encoding-version";
const PARTS: [&str; 3] = ["indptr", "indices", "data"];
/// The attributes for the layout and the shape, and what follows the layout's name. Early versions have the second.
const SPELLINGS: [(&str, &str, &str); 2] = [(ENCODING, "shape", "_matrix"), ("h5sparse_format", "h5sparse_shape", "")];

fn text_of(value: &Value) -> Option<String> {
    let Value::Tensor(tensor) = value else { return value.as_str().map(Into::into) };
    let is_text = tensor.rank() == 0 && matches!(tensor.dtype(), DType::Bytes(_));
    let loaded = is_text.then(|| tensor.load().ok())??;
    Some(str::from_utf8(loaded.as_bytes().ok()?).ok()?.trim_end_matches('\0').into())
}

/// The layout, and the names of the attributes that give it and the shape.
fn layout_of(attributes: &Map) -> Option<(SparseLayout, [&'static str; 2])> {
    SPELLINGS.into_iter().find_map(|(format, shape, suffix)| {
        match text_of(attributes.get(format)?)?.strip_suffix(suffix)? {
            "csr" => Some((SparseLayout::Csr, [format, shape])),
            "csc" => Some((SparseLayout::Csc, [format, shape])),
            _ => None,
        }
    })
}

/// Whether a group with these attributes says that it is a sparse matrix.
pub(super) fn is_sparse(attributes: &Map) -> bool {
    layout_of(attributes).is_some()
}

fn shape_of(value: &Value) -> Option<Vec<usize>> {
    match value {
        Value::List(items) => items.iter().map(|item| item.as_number()?.as_int()).collect(),
        Value::Tensor(tensor) => {
            let lens = tensor.cast(DType::Int64).ok()?.load().ok()?.to_vec::<i64>().ok()?;
            lens.into_iter().map(|len| len.try_into().ok()).collect()
        }
        _ => None,
    }
}

/// The matrix that a group is, if it is one and holds nothing else. The attributes that describe it are taken out.
pub(super) fn sparse_matrix(members: &Map, attributes: &mut Map) -> Option<Result<SparseTensor>> {
    let (layout, [format, shape]) = layout_of(attributes).filter(|_| members.len() == PARTS.len())?;
    let [indptr, indices, data] = PARTS.map(|name| members.get(name).and_then(Value::tensor));
    let (indptr, indices, data) = (indptr?, indices?, data?);
    let lens = attributes.get(shape).and_then(shape_of).filter(|lens| lens.len() == 2);
    let matrix = || {
        let lens = lens.ok_or_else(|| err!(Corrupt, "it is a sparse matrix without a shape"))?;
        SparseTensor::compressed(layout, &lens, indptr?.clone(), indices?.clone(), data?.clone())
    };
    for name in [format, shape, VERSION] {
        attributes.remove(name);
    }
    Some(matrix().map(|matrix| matrix.with_matrix(true)).map_err(Error::into_corrupt))
}

/// The members and the attributes of the group for `sparse`, if AnnData has one.
pub(super) fn group_of(sparse: &SparseTensor) -> Result<Option<(Map, Map)>> {
    let is_matrix = matches!(sparse.layout(), SparseLayout::Csr | SparseLayout::Csc) && sparse.shape().len() == 2;
    if !is_matrix || sparse.dim_names().is_some() {
        return Ok(None);
    }
    // SciPy trusts the indices that AnnData gives it, and crashes on bad ones.
    sparse.check()?;
    let shape = Tensor::from_vec(sparse.shape().iter().map(|&len| len as i64).collect(), &[2])?;
    let attributes: [(_, Value); 3] =
        [(ENCODING, format!("{}_matrix", sparse.layout()).into()), (VERSION, "0.1.0".into()), ("shape", shape.into())];
    Ok(Some((PARTS.into_iter().zip(sparse.parts().cloned()).collect(), attributes.into_iter().collect())))
}
