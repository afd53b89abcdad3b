//! Pickles torch's tensors: strided, quantized and sparse ones, and `Parameter`s.

use super::{FORMAT, Scope, Writer};
use crate::{
    dtype::{DType, DTypeKind},
    engine::{ByIdentity, LazyTensor},
    error::{Error, Result, bail, err},
    formats::torch::{
        dtypes::{self, UNTYPED_STORAGE},
        pickle::Name,
        tensors::quantized::Scheme,
    },
    layout::Layout,
    sparse::{
        SparseLayout::{Coo, Csc, Csf, Csr, Dia},
        SparseTensor,
    },
    tensor::Tensor,
    tree::{Map, Value, python_types::type_of},
};

const UTILS: &str = "torch._utils";
const NO_HOOKS: Name<'_> = ("collections", "OrderedDict");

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

/// The names of the attributes of a tensor that lie beside it in the tree.
pub(super) fn tensor_attributes(description: &Map) -> impl Iterator<Item = &str> {
    description.get("tensor_attributes").and_then(Value::as_list).unwrap_or_default().iter().filter_map(Value::as_str)
}

/// What a tensor's data is made from.
pub(super) enum Data<'a> {
    Dense(&'a LazyTensor),
    Sparse(&'a SparseTensor),
}

impl Writer {
    /// A tensor with its class and attributes.
    pub(super) fn tensor(&mut self, data: Data<'_>, description: &Map, path: &str, scope: &Scope<'_>) -> Result<()> {
        let flag = |key: &str| description.get(key).and_then(Value::as_bool) == Some(true);
        let dtype = match data {
            Data::Dense(tensor) => tensor.dtype(),
            Data::Sparse(sparse) => sparse.dtype(),
        };
        let requires_grad = flag("requires_grad") && matches!(dtype.kind(), DTypeKind::Float | DTypeKind::Complex);
        let is_parameter = type_of(description) == "torch.nn.Parameter";
        let has_state = description.get("attributes").is_some() || description.get("tensor_attributes").is_some();
        match (is_parameter, has_state) {
            (true, true) => _ = self.pickle.begin_call((UTILS, "_rebuild_parameter_with_state")),
            (true, false) => _ = self.pickle.begin_call((UTILS, "_rebuild_parameter")),
            (false, true) => _ = self.pickle.begin_call(("torch._tensor", "_rebuild_from_type_v2")),
            (false, false) => {}
        }
        // `_rebuild_from_type_v2` takes the function and its arguments apart, and makes the call itself.
        self.defers_call = has_state && !is_parameter;
        match data {
            Data::Sparse(sparse) => self.sparse(sparse, flag("is_coalesced"))?,
            Data::Dense(tensor) => {
                match description.get("quantization").and_then(|scheme| Scheme::from_map(scheme.as_map()?, tensor)) {
                    Some(scheme) => self.quantized(tensor, &scheme)?,
                    None => self.strided(tensor, requires_grad && !is_parameter)?,
                }
            }
        }
        if is_parameter {
            self.pickle.bool(requires_grad).begin_call(NO_HOOKS).end_call();
        }
        if has_state {
            self.pickle.begin_dict();
            self.attributes(description)?;
            for name in tensor_attributes(description) {
                let path = format!("{path}/{name}");
                if let Some(attribute) = scope.root.get(&path[1..]) {
                    self.pickle.str(name)?;
                    self.value(attribute, &path, scope)?;
                }
            }
            self.pickle.end_dict();
        }
        if is_parameter || has_state {
            self.pickle.end_call();
        }
        Ok(())
    }

    /// Calls one of torch's functions that make a tensor, with the arguments that `arguments` writes.
    fn rebuild(&mut self, function: &str, arguments: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let is_deferred = std::mem::take(&mut self.defers_call);
        self.pickle.global((UTILS, function));
        if is_deferred {
            self.pickle.global(("torch", "Tensor"));
        }
        self.pickle.begin_tuple();
        arguments(self)?;
        if is_deferred {
            self.pickle.end_tuple();
        } else {
            self.pickle.end_call();
        }
        Ok(())
    }

    /// The first arguments of a tensor of this `shape`: a storage that holds `contents`, an offset, and strides.
    fn view(&mut self, contents: &LazyTensor, class: Name<'_>, len: u64, shape: &[usize]) -> Result<()> {
        let key = *self.known.entry(ByIdentity(contents.clone())).or_insert_with(|| {
            self.storages.push(contents.clone());
            self.storages.len() - 1
        });
        let layout = Layout::row_major(shape)?;
        self.pickle.begin_tuple().str("storage")?.global(class).str(&key.to_string())?.str("cpu")?.number(len);
        self.pickle.end_persistent().number(0).sizes(shape.iter().copied());
        self.pickle.sizes(layout.strides().iter().map(|&stride| stride as usize));
        Ok(())
    }

    fn strided(&mut self, tensor: &LazyTensor, requires_grad: bool) -> Result<()> {
        let (dtype, class) = dtypes::names(tensor.dtype()).ok_or_else(|| cannot_hold(tensor.dtype()))?;
        let mut shape = tensor.shape().to_vec();
        if tensor.dtype().is_packed() {
            match shape.last_mut() {
                Some(row) if *row % 2 == 0 => *row /= 2,
                _ => bail!(Lossy, "torch packs {} in pairs, so the last axis must be even", tensor.dtype()),
            }
        }
        let (function, storage, len) = match class {
            Some(class) => ("_rebuild_tensor_v2", ("torch", class), tensor.len() as u64),
            None => ("_rebuild_tensor_v3", ("torch.storage", UNTYPED_STORAGE), tensor.byte_len()),
        };
        self.rebuild(function, |this| {
            this.view(tensor, storage, len, &shape)?;
            this.pickle.bool(requires_grad).begin_call(NO_HOOKS).end_call();
            if class.is_none() {
                this.pickle.global(("torch", dtype));
            }
            Ok(())
        })
    }

    fn quantized(&mut self, floats: &LazyTensor, scheme: &Scheme) -> Result<()> {
        let codes = scheme.quantize(floats)?;
        self.rebuild("_rebuild_qtensor", |this| {
            this.view(&codes, ("torch", scheme.dtype.storage), codes.len() as u64, floats.shape())?;
            this.pickle.begin_tuple();
            if let Some(axis) = scheme.axis {
                let dtypes = match scheme.has_float_zero_points {
                    true => [DType::Float32, DType::Float32],
                    false => [DType::Float64, DType::Int64],
                };
                this.pickle.global(("torch", "per_channel_affine"));
                for (numbers, dtype) in [&scheme.scales, &scheme.zero_points].into_iter().zip(dtypes) {
                    let numbers = Tensor::from_vec(numbers.clone(), &[numbers.len()])?;
                    this.strided(&LazyTensor::from(numbers).cast(dtype)?, false)?;
                }
                this.pickle.number(axis);
            } else {
                this.pickle.global(("torch", "per_tensor_affine"));
                this.pickle.number(scheme.scales[0]).number(scheme.zero_points[0] as i64);
            }
            this.pickle.end_tuple().bool(false).begin_call(NO_HOOKS).end_call();
            Ok(())
        })
    }

    fn sparse(&mut self, sparse: &SparseTensor, is_coalesced: bool) -> Result<()> {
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
        self.rebuild("_rebuild_sparse_tensor", |this| {
            let layout = format!("torch.sparse_{}", sparse.layout());
            this.pickle.begin_call(("torch.serialization", "_get_layout")).str(&layout)?.end_call().begin_tuple();
            for part in sparse.indptr().iter().chain(sparse.indices()) {
                this.strided(&part.cast(if is_narrow { DType::Int32 } else { DType::Int64 })?, false)?;
            }
            this.strided(sparse.values(), false)?;
            this.pickle.begin_call(("torch", "Size")).sizes(sparse.shape().iter().copied()).end_call();
            if is_coalesced && sparse.layout() == Coo {
                this.pickle.bool(true);
            }
            this.pickle.end_tuple();
            Ok(())
        })
    }
}
