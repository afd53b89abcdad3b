//! Writes Tensor and SparseTensor messages.

use arrow_ipc::{self as ipc, MessageHeader, Precision, SparseMatrixCompressedAxis, SparseTensorIndex};
use arrow_schema::Metadata;
use flatbuffers::{FlatBufferBuilder, ForwardsUOffset, UnionWIPOffset, Vector, WIPOffset};

use super::{
    super::{message, types::NUMBERS},
    HAS_NEXT, IS_MATRIX, NAME,
};
use crate::{
    codec::Compression,
    dtype::{DType, DTypeKind},
    engine::{Item, LazyTensor, write_padded},
    error::{Result, bail},
    formats::{Document, Flat, Plan},
    sparse::{SparseLayout::*, SparseTensor},
};

type Builder = FlatBufferBuilder<'static>;
type Dims = WIPOffset<Vector<'static, ForwardsUOffset<ipc::TensorDim<'static>>>>;

fn check(dtype: &DType) -> Result<()> {
    if !NUMBERS.iter().any(|(known, _)| known == dtype) {
        bail!(Lossy, "an Arrow tensor message cannot hold {dtype}; write .cask, or cast floats (--dtype float32)");
    }
    Ok(())
}

fn integer(builder: &mut Builder, dtype: &DType) -> WIPOffset<ipc::Int<'static>> {
    let arguments = ipc::IntArgs { bitWidth: 8 * dtype.block().1 as i32, is_signed: dtype.kind() == DTypeKind::Int };
    ipc::Int::create(builder, &arguments)
}

fn element(builder: &mut Builder, dtype: &DType) -> (ipc::Type, Option<WIPOffset<UnionWIPOffset>>) {
    let precision = match dtype {
        DType::Float16 => Precision::HALF,
        DType::Float32 => Precision::SINGLE,
        DType::Float64 => Precision::DOUBLE,
        _ => return (ipc::Type::Int, Some(integer(builder, dtype).as_union_value())),
    };
    let float = ipc::FloatingPoint::create(builder, &ipc::FloatingPointArgs { precision });
    (ipc::Type::FloatingPoint, Some(float.as_union_value()))
}

fn dims(builder: &mut Builder, shape: &[usize], names: Option<&[String]>) -> Option<Dims> {
    let dim = |(axis, &len): (usize, &usize)| {
        let name = Some(builder.create_string(names.map_or("", |names| &names[axis])));
        ipc::TensorDim::create(builder, &ipc::TensorDimArgs { size: len as i64, name })
    };
    let dims: Vec<_> = shape.iter().enumerate().map(dim).collect();
    Some(builder.create_vector(&dims))
}

/// The strides in bytes of a row-major tensor.
fn strides(tensor: &LazyTensor) -> Vec<i64> {
    let stride = |axis: usize| {
        let inner = tensor.shape()[axis + 1..].iter().map(|&len| len.max(1) as i64);
        inner.fold(tensor.dtype().block().1 as i64, i64::saturating_mul)
    };
    (0..tensor.rank()).map(stride).collect()
}

/// A column-major tensor is written as it lies.
fn dense(tensor: &LazyTensor, metadata: &Metadata) -> Result<Vec<Item>> {
    check(tensor.dtype())?;
    let mut axes: Vec<_> = (0..tensor.rank()).collect();
    if tensor.is_only_column_major() {
        axes.reverse();
    }
    let (stored, mut builder) = (tensor.permute(&axes)?, Builder::new());
    let stored_strides = strides(&stored);
    let strides = Some(builder.create_vector_from_iter(axes.iter().map(|&axis| stored_strides[axis])));
    let (buffers, body_len) = message::lay_out([stored.byte_len()])?;
    let ((type_type, type_), shape) =
        (element(&mut builder, tensor.dtype()), dims(&mut builder, tensor.shape(), tensor.dim_names()));
    let arguments = ipc::TensorArgs { type_type, type_, shape, strides, data: buffers.first() };
    let header = (MessageHeader::Tensor, ipc::Tensor::create(&mut builder, &arguments));
    Ok(vec![Item { prefix: message::frame(builder, header, (0, body_len), metadata), ..Item::new(stored) }])
}

/// In a layout that Arrow has, sorted and without repeats: Arrow's C++ does not add those up.
fn canonical(sparse: &SparseTensor) -> Result<SparseTensor> {
    let is_elementwise = sparse.sparse_rank() == sparse.shape().len();
    match (sparse.layout(), sparse.shape().len()) {
        (Csr | Bsr | Dia, 2) => sparse.to_layout(Csr),
        (Csc | Bsc, 2) => sparse.to_layout(Csc),
        (Csf, _) if is_elementwise => sparse.to_layout(Csf),
        _ => sparse.to_single_elements(),
    }
}

fn index(
    builder: &mut Builder,
    sparse: &SparseTensor,
    (parts, buffers): (&[LazyTensor], &[ipc::Buffer]),
) -> (SparseTensorIndex, WIPOffset<UnionWIPOffset>) {
    let int = Some(integer(builder, parts[0].dtype()));
    match sparse.layout() {
        Coo => {
            let arguments = ipc::SparseTensorIndexCOOArgs {
                indicesType: int,
                indicesStrides: Some(builder.create_vector(&strides(&parts[0]))),
                indicesBuffer: buffers.first(),
                isCanonical: true,
            };
            let index = ipc::SparseTensorIndexCOO::create(builder, &arguments);
            (SparseTensorIndex::SparseTensorIndexCOO, index.as_union_value())
        }
        Csf => {
            // Arrow's C++ takes these lengths as elements.
            let counted =
                |(buffer, part): (&ipc::Buffer, &LazyTensor)| ipc::Buffer::new(buffer.offset(), part.len() as i64);
            let buffers: Vec<_> = buffers.iter().zip(parts).map(counted).collect();
            let (indptr, indices) = buffers.split_at(sparse.indptr().len());
            let arguments = ipc::SparseTensorIndexCSFArgs {
                indptrType: int,
                indptrBuffers: Some(builder.create_vector(indptr)),
                indicesType: int,
                indicesBuffers: Some(builder.create_vector(indices)),
                axisOrder: Some(builder.create_vector_from_iter(sparse.axis_order().iter().map(|&axis| axis as i32))),
            };
            let index = ipc::SparseTensorIndexCSF::create(builder, &arguments);
            (SparseTensorIndex::SparseTensorIndexCSF, index.as_union_value())
        }
        layout => {
            let arguments = ipc::SparseMatrixIndexCSXArgs {
                compressedAxis: SparseMatrixCompressedAxis(i16::from(layout == Csc)),
                indptrType: int,
                indptrBuffer: buffers.first(),
                indicesType: int,
                indicesBuffer: buffers.get(1),
            };
            let index = ipc::SparseMatrixIndexCSX::create(builder, &arguments);
            (SparseTensorIndex::SparseMatrixIndexCSX, index.as_union_value())
        }
    }
}

fn sparse(sparse: &SparseTensor, metadata: &Metadata) -> Result<Vec<Item>> {
    let (sparse, mut builder) = (canonical(sparse)?, Builder::new());
    let mut parts: Vec<_> = sparse.parts().cloned().collect();
    if sparse.layout() == Coo {
        parts[0] = parts[0].permute(&[1, 0])?;
    }
    let (buffers, body_len) = message::lay_out(parts.iter().map(LazyTensor::byte_len))?;
    let (kind, index) = index(&mut builder, &sparse, (&parts[..parts.len() - 1], &buffers));
    let (type_type, type_) = element(&mut builder, sparse.dtype());
    let arguments = ipc::SparseTensorArgs {
        type_type,
        type_,
        shape: dims(&mut builder, sparse.shape(), sparse.dim_names()),
        non_zero_length: sparse.values().len() as i64,
        sparseIndex_type: kind,
        sparseIndex: Some(index),
        data: buffers.last(),
    };
    let header = (MessageHeader::SparseTensor, ipc::SparseTensor::create(&mut builder, &arguments));
    let mut metadata = metadata.clone();
    metadata.extend(sparse.is_matrix().then_some((IS_MATRIX, "true")));
    let mut items: Vec<_> = parts.into_iter().map(Item::new).collect();
    items[0].prefix = message::frame(builder, header, (0, body_len), &metadata);
    Ok(items)
}

pub(crate) fn plan<'a>(document: &'a Document) -> Result<Plan<'a>> {
    let (flat, all_sparse) = Flat::with_sparse(document)?;
    if document.compression != Compression::None {
        bail!(Unsupported, "Arrow's tensor messages have no compression; write .arrow or .cask");
    } else if flat.tensors.len() + all_sparse.len() == 0 {
        bail!(Lossy, "a .tensor file without a tensor would be an empty file, and there is none to write");
    }
    let count = flat.tensors.len() + all_sparse.len();
    let metadata = move |number: usize, name: &str| {
        let name = document.label(number, name).map(|name| (NAME, name));
        name.into_iter().chain((number + 1 < count).then_some((HAS_NEXT, "true"))).collect()
    };
    let mut numbers = (0..).filter(|number| all_sparse.binary_search_by_key(number, |entry| entry.0).is_err());
    let message = |((name, tensor), number): (&(String, &LazyTensor), usize)| {
        dense(tensor, &metadata(number, name)).map_err(|error| error.in_tensor(name))
    };
    let messages: Vec<_> = flat.tensors.iter().zip(&mut numbers).map(message).collect::<Result<_>>()?;
    all_sparse.iter().try_for_each(|(_, name, tensor)| check(tensor.dtype()).map_err(|error| error.in_tensor(name)))?;
    Ok(Plan::new(flat.losses(".tensor"), move |output, job| {
        let (mut messages, mut next) = (messages.into_iter(), 0);
        // One sparse tensor at a time is in memory.
        for (number, name, tensor) in &all_sparse {
            let mut items: Vec<_> = messages.by_ref().take(number - next).flatten().collect();
            items.extend(sparse(tensor, &metadata(*number, name)).map_err(|error| error.in_tensor(name))?);
            write_padded(&items, message::ALIGNMENT, job, output)?;
            next = number + 1;
        }
        write_padded(&messages.flatten().collect::<Vec<_>>(), message::ALIGNMENT, job, output)
    }))
}
