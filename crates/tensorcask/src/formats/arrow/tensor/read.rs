//! Reads Tensor and SparseTensor messages.

use arrow_ipc::{self as ipc, Precision};
use flatbuffers::{ForwardsUOffset, Vector};

use super::{
    super::message::{self, size},
    HAS_NEXT, IS_MATRIX, NAME,
};
use crate::{
    dtype::DType,
    engine::LazyTensor,
    error::{Error, ErrorKind, Result, bail, err},
    formats::{Document, Input},
    layout::Layout,
    limits::Limits,
    sparse::{SparseLayout, SparseTensor},
    storage::Region,
    tree::Value,
};

fn integer(int: ipc::Int<'_>) -> Result<DType> {
    let name = format!("{}int{}", if int.is_signed() { "" } else { "u" }, int.bitWidth());
    name.parse().map_err(|_| err!(Unsupported, "unknown dtype {name}"))
}

fn element(kind: ipc::Type, int: Option<ipc::Int<'_>>, float: Option<ipc::FloatingPoint<'_>>) -> Result<DType> {
    match (int, float.map(|float| float.precision())) {
        (Some(int), _) => integer(int),
        (_, Some(Precision::HALF)) => Ok(DType::Float16),
        (_, Some(Precision::SINGLE)) => Ok(DType::Float32),
        (_, Some(Precision::DOUBLE)) => Ok(DType::Float64),
        _ => bail!(Unsupported, "the dtype {kind:?} is no type of number that an Arrow tensor can have"),
    }
}

fn entry<'a>(message: ipc::Message<'a>, key: &str) -> Option<&'a str> {
    message.custom_metadata()?.iter().find(|entry| entry.key() == Some(key))?.value()
}

struct Body<'a> {
    bytes: Region,
    limits: &'a Limits,
}

impl Body<'_> {
    fn axes<'a>(&self, dims: Vector<'a, ForwardsUOffset<ipc::TensorDim<'a>>>) -> Result<(Vec<usize>, Vec<&'a str>)> {
        self.limits.check_rank(dims.len())?;
        let axis = |dim: ipc::TensorDim<'a>| {
            Ok((size::<usize>(dim.size(), "the length of an axis")?, dim.name().unwrap_or("")))
        };
        dims.iter().map(axis).collect()
    }

    /// `strides` count bytes; without them it is row-major.
    fn tensor(
        &self,
        buffer: &ipc::Buffer,
        dtype: DType,
        shape: &[usize],
        strides: Option<Vector<'_, i64>>,
    ) -> Result<LazyTensor> {
        let (storage, item) = (message::buffer(&self.bytes, buffer)?, dtype.block().1 as i64);
        let Some(strides) = strides.filter(|strides| !strides.is_empty()) else {
            let len = storage.len();
            return LazyTensor::dense(&storage, 0, dtype, Layout::row_major(shape)?)
                .map_err(|_| err!(Corrupt, "a buffer of {len} bytes is too short for the shape {shape:?}"));
        };
        self.limits.check_rank(strides.len())?;
        if strides.iter().zip(shape).any(|(stride, &len)| len > 1 && stride % item != 0) {
            bail!(Unsupported, "the strides {strides:?} are no multiples of the size of {dtype}");
        }
        let strides: Vec<isize> =
            strides.iter().map(|stride| size(stride / item, "a stride")).collect::<Result<_>>()?;
        LazyTensor::strided(storage, dtype, (shape, &strides, 0), self.limits)
    }

    fn dense(&self, header: ipc::Tensor<'_>) -> Result<Value> {
        let dtype = element(header.type_type(), header.type_as_int(), header.type_as_floating_point())?;
        let (shape, names) = self.axes(header.shape())?;
        Ok(self.tensor(header.data(), dtype, &shape, header.strides())?.with_dim_names(names)?.into())
    }

    /// The pointers and the indices of each level.
    fn fibres(&self, index: ipc::SparseTensorIndexCSF<'_>, stored: usize) -> Result<[Vec<LazyTensor>; 2]> {
        let (pointer_type, index_type) = (integer(index.indptrType())?, integer(index.indicesType())?);
        let (pointers, nodes) = (index.indptrBuffers(), index.indicesBuffers());
        self.limits.check_rank(nodes.len())?;
        if pointers.len() + 1 != nodes.len() {
            bail!(Corrupt, "{} indptr buffers do not fit {} levels", pointers.len(), nodes.len());
        }
        // Arrow's C++ gives the lengths of these buffers in elements, against the specification, and counts padding.
        let (leaves, width) = (nodes.get(pointers.len()).length() as u64, index_type.block().1 as u64);
        let in_elements =
            [stored as u64, index_type.size_of(stored as u64)?.next_multiple_of(8) / width].contains(&leaves);
        let whole = |buffer: &ipc::Buffer, dtype: &DType| {
            let item = dtype.block().1 as i64;
            let len = if in_elements { buffer.length() } else { buffer.length() / item };
            let bytes = ipc::Buffer::new(buffer.offset(), len.saturating_mul(item));
            self.tensor(&bytes, dtype.clone(), &[size(len, "the length of a buffer")?], None)
        };
        let first = |all: LazyTensor, len: usize| all.slice(crate::s![..len]);
        let (mut indptr, mut indices) = (Vec::new(), Vec::new());
        for (pointers, nodes) in pointers.iter().zip(nodes) {
            let padded = whole(pointers, &pointer_type)?;
            // Pointers rise, so zeros at their end are padding.
            let tail = padded.slice(crate::s![-8..])?.cast(DType::Int64)?.load()?.to_vec::<i64>()?;
            let len = (padded.len() - tail.iter().rev().take_while(|&&pointer| pointer == 0).count()).max(1);
            indptr.push(first(padded, len)?);
            indices.push(first(whole(nodes, &index_type)?, len - 1)?);
        }
        indices.push(first(whole(nodes.get(pointers.len()), &index_type)?, stored)?);
        Ok([indptr, indices])
    }

    fn sparse(&self, header: ipc::SparseTensor<'_>) -> Result<SparseTensor> {
        let dtype = element(header.type_type(), header.type_as_int(), header.type_as_floating_point())?;
        let ((shape, names), stored) = (self.axes(header.shape())?, size(header.non_zero_length(), "a count")?);
        let values = self.tensor(header.data(), dtype, &[stored], None)?;
        let sparse = if let Some(index) = header.sparseIndex_as_sparse_tensor_index_coo() {
            let (dtype, strides) = (integer(index.indicesType())?, index.indicesStrides());
            let indices = self.tensor(index.indicesBuffer(), dtype, &[stored, shape.len()], strides)?;
            SparseTensor::coo(&shape, indices.permute(&[1, 0])?, values)
        } else if let Some(index) = header.sparseIndex_as_sparse_matrix_index_csx() {
            let (layout, lines) = match (index.compressedAxis(), &shape[..]) {
                (ipc::SparseMatrixCompressedAxis::Row, &[rows, _]) => (SparseLayout::Csr, rows),
                (ipc::SparseMatrixCompressedAxis::Column, &[_, columns]) => (SparseLayout::Csc, columns),
                (axis, _) => bail!(Corrupt, "a sparse matrix cannot have the shape {shape:?} and the axis {axis:?}"),
            };
            let indptr = self.tensor(index.indptrBuffer(), integer(index.indptrType())?, &[lines + 1], None)?;
            let indices = self.tensor(index.indicesBuffer(), integer(index.indicesType())?, &[stored], None)?;
            SparseTensor::compressed(layout, &shape, indptr, indices, values)
        } else if let Some(index) = header.sparseIndex_as_sparse_tensor_index_csf() {
            let [indptr, indices] = self.fibres(index, stored)?;
            let axes: Vec<usize> = index.axisOrder().iter().map(|axis| size(axis, "an axis")).collect::<Result<_>>()?;
            SparseTensor::csf(&shape, &axes, indptr, indices, values)
        } else {
            bail!(Unsupported, "unknown kind of sparse index {}", header.sparseIndex_type().0);
        };
        sparse?.with_dim_names(names)
    }

    fn named_value(&self, message: ipc::Message<'_>) -> Result<(String, Value)> {
        let value = match (message.header_as_tensor(), message.header_as_sparse_tensor()) {
            (Some(header), _) => self.dense(header),
            (_, Some(header)) => {
                self.sparse(header).map(|sparse| sparse.with_matrix(entry(message, IS_MATRIX).is_some()).into())
            }
            _ => bail!(Corrupt, "a {:?} message stands where a tensor should", message.header_type()),
        };
        let value = match value.map_err(Error::into_corrupt) {
            Err(error) if error.kind() == ErrorKind::Unsupported => Value::Unreadable(error),
            other => other?,
        };
        Ok((entry(message, NAME).unwrap_or_default().into(), value))
    }
}

pub(crate) fn read(input: &Input<'_>) -> Result<Document> {
    let (limits, mut offset, mut tensors) = (input.limits(), 0, Vec::new());
    let mut has_next = false;
    let mut named = |message: ipc::Message<'_>, bytes| {
        has_next = entry(message, HAS_NEXT).is_some();
        Body { bytes, limits }.named_value(message)
    };
    while let Some(tensor) = message::read(&input.file, &mut offset, limits, &mut named)? {
        tensors.push(tensor);
        limits.check_nodes(tensors.len() as u64)?;
    }
    if has_next && !input.settings.skips_checksums {
        bail!(
            Truncated,
            "truncated: its last message says that another follows; to read those that are there, turn verification \
             off (--no-verify)"
        );
    }
    let mut contents = Document::of_labelled(tensors);
    if offset < input.file.len() {
        contents.warnings.push(format!("skipped the last {} bytes, which are no message", input.file.len() - offset));
    }
    Ok(contents)
}
