//! SciPy's `save_npz`: an .npz file whose members are the parts of one sparse tensor.

use super::{Document, Flat};
use crate::{
    dtype::{DType, DTypeKind},
    engine::LazyTensor,
    error::{ErrorKind, Result, bail, err},
    limits::Limits,
    s,
    sparse::{SparseLayout, SparseLayout::*, SparseTensor},
    tensor::Tensor,
    tree::{Map, Value},
};

const IS_ARRAY: &str = "_is_array";

/// The layout, if the members are exactly those that SciPy writes for it. Other archives use such names too.
fn layout_of(members: &Map) -> Option<SparseLayout> {
    let format = members.get("format")?.as_tensor()?;
    if format.rank() > 0 || !matches!(format.dtype(), DType::Bytes(3) | DType::Str(3)) {
        return None;
    }
    let text = format.load().ok()?;
    let text: String = text.as_bytes().ok()?.iter().filter(|&&byte| byte != 0).map(|&byte| char::from(byte)).collect();
    let layout = text.parse().ok()?;
    let indices: &[&str] = match layout {
        Csr | Csc | Bsr => &["indptr", "indices"],
        Coo if members.get("coords").is_some() => &["coords"],
        Coo => &["row", "col"],
        Dia => &["offsets"],
        _ => return None,
    };
    let names = [indices, &["format", "shape", "data"]].concat();
    let count = names.len() + usize::from(members.get(IS_ARRAY).is_some());
    (members.len() == count && names.iter().all(|name| members.get(name).is_some())).then_some(layout)
}

fn assemble(members: &Map, layout: SparseLayout, limits: &Limits) -> Result<SparseTensor> {
    let part = |name: &str| {
        let tensor = members.get(name).and_then(Value::tensor).ok_or_else(|| err!(Corrupt, "it is missing"));
        tensor.flatten().cloned().map_err(|error| error.context(format_args!("its member {name:?}")))
    };
    let integers = |name: &str| {
        let tensor = part(name)?;
        if !matches!(tensor.dtype().kind(), DTypeKind::Bool | DTypeKind::Int | DTypeKind::UInt) || tensor.rank() > 1 {
            bail!(Corrupt, "its member {name:?} is {tensor:?}, not a list of integers");
        }
        Ok(tensor)
    };
    let numbers = |name: &str| {
        let tensor = integers(name)?;
        limits.check_rank(tensor.len())?;
        tensor.cast(DType::Int64)?.load()?.to_vec::<i64>()
    };
    let shape: Result<Vec<_>, _> = numbers("shape")?.into_iter().map(usize::try_from).collect();
    let (shape, values) = (shape.map_err(|_| err!(Corrupt, "its shape has a negative length"))?, part("data")?);
    let sparse = match layout {
        Coo if members.get("coords").is_some() => SparseTensor::coo(&shape, part("coords")?, values),
        Coo => {
            let (rows, columns) = (integers("row")?, integers("col")?);
            let dtype = if rows.dtype() == columns.dtype() { rows.dtype().clone() } else { DType::Int64 };
            let line = |line: LazyTensor| line.cast(dtype.clone())?.reshape(&[1, line.len()]);
            SparseTensor::coo(&shape, LazyTensor::concat(&[line(rows)?, line(columns)?])?, values)
        }
        Dia => SparseTensor::dia(&shape, part("offsets")?, values),
        _ => SparseTensor::compressed(layout, &shape, part("indptr")?, part("indices")?, values),
    };
    Ok(sparse?.with_matrix(members.get(IS_ARRAY).is_none() || numbers(IS_ARRAY)? == [0]))
}

/// The root of an .npz file: the sparse tensor that its members make, or else the members.
pub(super) fn root(members: Map, limits: &Limits) -> Result<Value> {
    match layout_of(&members).map(|layout| assemble(&members, layout, limits)) {
        None => Ok(members.into()),
        Some(Ok(sparse)) => Ok(sparse.into()),
        Some(Err(error)) if matches!(error.kind(), ErrorKind::Io | ErrorKind::Cancelled) => Err(error),
        Some(Err(error)) => Ok(Value::Unreadable(error.into_corrupt())),
    }
}

fn parts(sparse: &SparseTensor) -> Result<Value> {
    let sparse = sparse.to_scipy()?;
    // SciPy trusts the indices that it loads, and crashes on bad ones.
    sparse.check()?;
    let (indices, shape) = (sparse.indices()[0].clone(), sparse.shape());
    let mut members = match sparse.layout() {
        Coo if shape.len() == 2 => Map::from_iter([("row", indices.slice(s![0])?), ("col", indices.slice(s![1])?)]),
        Coo => Map::from_iter([("coords", indices)]),
        Dia => Map::from_iter([("offsets", indices)]),
        _ => Map::from_iter([("indices", indices), ("indptr", sparse.indptr()[0].clone())]),
    };
    members.insert("format", Tensor::from_bytes(sparse.layout().to_string(), DType::Bytes(3), &[])?);
    members.insert("shape", Tensor::from_vec(shape.iter().map(|&len| len as i64).collect(), &[shape.len()])?);
    members.insert("data", sparse.values().clone());
    if !sparse.is_matrix() {
        members.insert(IS_ARRAY, Tensor::from_vec(vec![true], &[])?);
    }
    Ok(members.into())
}

/// If the only tensor to write is sparse: its members, and what they leave out.
pub(super) fn members(document: &Document) -> Result<Option<(Value, Vec<String>)>> {
    let (flat, sparse) = Flat::with_sparse(document)?;
    let ([], [(_, name, sparse)]) = (&flat.tensors[..], &sparse[..]) else { return Ok(None) };
    let losses = flat.losses(".npz");
    Ok(Some((parts(sparse).map_err(|error| error.in_tensor(name))?, losses)))
}
