//! Writes the zip form, such that `torch.load(weights_only=True, mmap=True)` reads it.

use std::collections::HashMap;

use super::{
    dtypes::{self, UNTYPED_STORAGE},
    pickle::Emitter,
};
use crate::{
    codec::Compression,
    dtype::{DType, DTypeKind},
    engine::{ByIdentity, Item, LazyTensor},
    error::{Error, Result, bail, err},
    formats::{Plan, Request, flat::loss, zipped},
    layout::Layout,
    sparse::{
        SparseLayout::{Coo, Csc, Csf, Csr, Dia},
        SparseTensor,
    },
    tensor::Tensor,
    tree::{Key, Value, check_distinct},
};

const FORMAT: &str = "a PyTorch file";
const FOLDER: &str = "archive";

struct Writer {
    pickle: Emitter,
    /// Each is written row-major, to a storage whose key is its position.
    storages: Vec<LazyTensor>,
    /// The position of each storage, so that tied tensors share one.
    known: HashMap<ByIdentity, usize>,
}

fn cannot_hold(dtype: &DType) -> Error {
    let way_out = match dtype.kind() {
        DTypeKind::Float | DTypeKind::Quantized => "cast it (--dtype float32), or write .cask",
        _ => "leave it out (--exclude NAME), or write .cask",
    };
    err!(Lossy, "{FORMAT} cannot hold {dtype}; {way_out}")
}

/// Whether, in a checked tensor of a compressed layout, every index is in use and those of each line rise.
fn is_canonical(sparse: &SparseTensor) -> Result<bool> {
    let (indptr, indices) = (&sparse.indptr()[0], &sparse.indices()[0]);
    let [ends, stored] = [indptr, indices].map(|part| part.shape()[part.rank() - 1]);
    let [indptr, indices] = [indptr, indices].map(|part| part.cast(DType::Int64)?.load()?.to_vec::<i64>());
    let (indptr, indices) = (indptr?, indices?);
    Ok(indptr.chunks(ends).enumerate().all(|(batch, indptr)| {
        let line = |ends: &[i64]| &indices[batch * stored..][ends[0] as usize..ends[1] as usize];
        indptr[ends - 1] as usize == stored && indptr.windows(2).all(|ends| line(ends).is_sorted_by(|a, b| a < b))
    }))
}

impl Writer {
    fn tensor(&mut self, tensor: &LazyTensor) -> Result<()> {
        let (dtype, class) = dtypes::names(tensor.dtype()).ok_or_else(|| cannot_hold(tensor.dtype()))?;
        let mut shape = tensor.shape().to_vec();
        if tensor.dtype().is_packed() {
            match shape.last_mut() {
                Some(row) if *row % 2 == 0 => *row /= 2,
                _ => bail!(Lossy, "torch packs {} in pairs, so the last axis must be even", tensor.dtype()),
            }
        }
        let strides: Vec<_> = Layout::row_major(&shape)?.strides().iter().map(|&stride| stride as usize).collect();
        let key = *self.known.entry(ByIdentity(tensor.clone())).or_insert_with(|| {
            self.storages.push(tensor.clone());
            self.storages.len() - 1
        });
        let (function, storage, len) = match class {
            Some(class) => ("_rebuild_tensor_v2", ("torch", class), tensor.len() as u64),
            None => ("_rebuild_tensor_v3", ("torch.storage", UNTYPED_STORAGE), tensor.byte_len()),
        };
        let pickle = self.pickle.begin_call(("torch._utils", function));
        pickle.begin_tuple().str("storage")?.global(storage).str(&key.to_string())?.str("cpu")?.number(len);
        pickle.end_persistent().number(0).sizes(shape).sizes(strides);
        let (requires_grad, hooks) = (false, ("collections", "OrderedDict"));
        pickle.bool(requires_grad).begin_call(hooks).end_call();
        if class.is_none() {
            pickle.global(("torch", dtype));
        }
        pickle.end_call();
        Ok(())
    }

    fn sparse(&mut self, sparse: &SparseTensor) -> Result<()> {
        let is_int32 = sparse.indptr().iter().chain(sparse.indices()).all(|part| *part.dtype() == DType::Int32);
        // torch trusts the indices in a file. It wants compressed ones sorted and distinct, which SciPy does not.
        sparse.check()?;
        let sparse = match (sparse.layout(), sparse.shape().len()) {
            (Csf | Dia, _) | (Csr, 1) => sparse.to_layout(Coo)?,
            (layout, _) if layout == Coo || is_canonical(sparse)? => sparse.clone(),
            (layout @ (Csr | Csc), 2) => sparse.to_layout(layout)?,
            _ => sparse.to_layout(Coo)?,
        };
        let is_narrow = is_int32 && sparse.layout() != Coo;
        let pickle = self.pickle.begin_call(("torch._utils", "_rebuild_sparse_tensor"));
        pickle.begin_call(("torch.serialization", "_get_layout")).str(&format!("torch.sparse_{}", sparse.layout()))?;
        pickle.end_call().begin_tuple();
        for part in sparse.indptr().iter().chain(sparse.indices()) {
            self.tensor(&part.cast(if is_narrow { DType::Int32 } else { DType::Int64 })?)?;
        }
        self.tensor(sparse.values())?;
        self.pickle.begin_call(("torch", "Size")).sizes(sparse.shape().iter().copied()).end_call();
        self.pickle.end_tuple().end_call();
        Ok(())
    }

    fn value(&mut self, value: &Value) -> Result<()> {
        if let Some(sparse) = SparseTensor::if_sparse(value) {
            return self.sparse(&sparse?);
        }
        match value {
            Value::Null => self.pickle.none(),
            Value::Bool(flag) => self.pickle.bool(*flag),
            Value::Number(number) => self.pickle.number(*number),
            Value::Str(text) => self.pickle.str(text)?,
            Value::Bytes(bytes) => self.pickle.bytes(bytes)?,
            Value::List(items) => {
                self.pickle.begin_list();
                items.iter().try_for_each(|item| self.value(item))?;
                self.pickle.end_list()
            }
            Value::Map(map) => {
                self.pickle.begin_dict();
                for (key, value) in map.iter() {
                    match key {
                        Key::Str(text) => self.pickle.str(text)?,
                        Key::Int(number) => self.pickle.number(*number),
                    };
                    self.value(value)?;
                }
                self.pickle.end_dict()
            }
            Value::Tensor(tensor) => return self.tensor(tensor),
            Value::Unreadable(error) => return Err(error.clone()),
        };
        Ok(())
    }
}

fn member(name: &str, tensor: LazyTensor) -> (String, Item) {
    (format!("{FOLDER}/{name}"), Item::new(tensor))
}

fn record(name: &str, bytes: Vec<u8>) -> Result<(String, Item)> {
    let len = bytes.len();
    Ok(member(name, Tensor::from_vec(bytes, &[len])?.into()))
}

pub(super) fn plan(request: Request<'_>) -> Result<Plan<'_>> {
    if request.compression != Compression::None {
        bail!(Unsupported, "{FORMAT} cannot be compressed, since torch would map its bytes as values; write .cask");
    }
    let leaves = request.root.leaves(request.stem);
    check_distinct(leaves.iter().map(|(name, _)| name.as_str()))?;
    let mut writer = Writer { pickle: Emitter::new(), storages: Vec::new(), known: HashMap::new() };
    if let Err(error) = writer.value(request.root) {
        let culprit = leaves.iter().find(|(_, leaf)| writer.value(leaf).is_err());
        return Err(error.in_tensor(culprit.map_or("", |(name, _)| name)));
    }
    let has_dim_names = |value: &Value| match SparseTensor::if_sparse(value) {
        Some(sparse) => sparse.is_ok_and(|sparse| sparse.dim_names().is_some()),
        None => value.as_tensor().is_some_and(|tensor| tensor.dim_names().is_some()),
    };
    let metadata = request.metadata.iter();
    let losses = [
        loss(FORMAT, "the metadata", metadata.map(|(key, _)| key)),
        loss(FORMAT, "the dimension names of", leaves.iter().filter(|(_, it)| has_dim_names(it)).map(|(name, _)| name)),
    ];
    // Without `.format_version`, which would promise the exact layout of torch's own zip files.
    let mut members = vec![record("data.pkl", writer.pickle.finish())?, record("byteorder", b"little".into())?];
    members.extend(writer.storages.into_iter().enumerate().map(|(key, tensor)| member(&format!("data/{key}"), tensor)));
    members.push(record("version", b"3\n".into())?);
    zipped::plan(members, None, losses.into_iter().flatten().collect())
}
