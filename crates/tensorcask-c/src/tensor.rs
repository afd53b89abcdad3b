//! Tensors, lazy or loaded.

use std::{
    ffi::{CString, c_char, c_void},
    ptr,
};

use tensorcask::{DType, Error, ErrorKind, Index, LazyTensor, Result, Tensor};

use crate::{
    foreign::{self, Texts, array, axes, create, free, handle, handle_mut, parsed, put, text, wide},
    memory::{Lent, Loan, tcask_release},
    status::{c_text, guard, invalid, tcask_status},
};

pub(crate) enum Elements {
    Lazy(LazyTensor),
    /// Always row-major.
    Loaded(Tensor),
}

/// An array. A loaded one lies row-major in memory; a lazy one is read, sliced and cast only when it is used.
pub struct tcask_tensor {
    pub(crate) elements: Elements,
    dtype: CString,
    shape: Vec<u64>,
    /// Empty if it has none.
    chunks: Vec<u64>,
    /// Likewise.
    dim_names: Texts,
}

impl From<LazyTensor> for tcask_tensor {
    fn from(tensor: LazyTensor) -> Self {
        let chunks = wide(tensor.chunks().unwrap_or_default());
        let dim_names = tensor.dim_names().unwrap_or_default().iter().collect();
        Self {
            dtype: c_text(tensor.dtype()),
            shape: wide(tensor.shape()),
            chunks,
            dim_names,
            elements: Elements::Lazy(tensor),
        }
    }
}

impl From<Tensor> for tcask_tensor {
    fn from(tensor: Tensor) -> Self {
        if !tensor.is_row_major() {
            return LazyTensor::from(tensor).into();
        }
        let (dtype, shape) = (c_text(tensor.dtype()), wide(tensor.shape()));
        let dim_names = tensor.dim_names().unwrap_or_default().iter().collect();
        Self { dtype, shape, chunks: Vec::new(), dim_names, elements: Elements::Loaded(tensor) }
    }
}

impl tcask_tensor {
    pub(crate) fn lazy(&self) -> LazyTensor {
        match &self.elements {
            Elements::Lazy(tensor) => tensor.clone(),
            Elements::Loaded(tensor) => tensor.into(),
        }
    }

    pub(crate) fn loaded(&self) -> Result<Tensor> {
        match &self.elements {
            Elements::Lazy(tensor) => with_valid_bools(tensor)?.load_aligned(),
            Elements::Loaded(tensor) => Ok(tensor.clone()),
        }
    }
}

/// A file may hold any byte for true, which a C or C++ `bool` may not.
pub(crate) fn with_valid_bools(tensor: &LazyTensor) -> Result<LazyTensor> {
    match tensor.dtype() {
        DType::Bool => tensor.reinterpret(DType::UInt8)?.cast(DType::Bool),
        _ => Ok(tensor.clone()),
    }
}

fn not_loaded() -> Error {
    invalid("the tensor is lazy; load it first")
}

fn part(tensor: &LazyTensor, start: &[u64], count: &[u64]) -> Result<LazyTensor> {
    let range = |(axis, (&start, &count)): (usize, (&u64, &u64))| match start.checked_add(count) {
        Some(end) if tensor.shape().get(axis).is_some_and(|&length| end <= length as u64) => {
            Ok(Index::from(start as usize..end as usize))
        }
        _ => {
            let cause = format!("{count} entries from {start} on axis {axis} leave the shape {:?}", tensor.shape());
            Err(Error::new(ErrorKind::OutOfBounds, cause))
        }
    };
    tensor.slice(&start.iter().zip(count).enumerate().map(range).collect::<Result<Vec<_>>>()?)
}

/// A loaded tensor whose bytes are all 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_tensor_zeros(
    dtype: *const c_char,
    shape: *const u64,
    rank: u64,
    out: *mut *mut tcask_tensor,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        create(out, || Ok(Tensor::zeros(parsed(dtype, "dtype")?, &foreign::shape(shape, rank)?)?.into()))
    })
}

/// A loaded tensor over exactly `size` bytes of yours, which are copied only if they are misaligned. The library
/// never writes to them; you may, between the calls that use them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_tensor_from_bytes(
    dtype: *const c_char,
    shape: *const u64,
    rank: u64,
    data: *const c_void,
    size: u64,
    release: tcask_release,
    owner: *mut c_void,
    out: *mut *mut tcask_tensor,
) -> tcask_status {
    let loan = Loan { release, owner };
    // SAFETY: the header's rules.
    guard(|| unsafe {
        create(out, || {
            let bytes = Lent::new(data, size, loan)?;
            Ok(Tensor::from_bytes(bytes, parsed(dtype, "dtype")?, &foreign::shape(shape, rank)?)?.into())
        })
    })
}

/// Frees a tensor.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_tensor_free(tensor: *mut tcask_tensor) {
    // SAFETY: the header's rules.
    unsafe { free(tensor) }
}

/// The name of the dtype.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_tensor_dtype(tensor: *const tcask_tensor, out: *mut *const c_char) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe { put(out, "out", handle(tensor, "tensor")?.dtype.as_ptr()) })
}

/// The length of each axis.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_tensor_shape(
    tensor: *const tcask_tensor,
    out: *mut *const u64,
    rank: *mut u64,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let shape = &handle(tensor, "tensor")?.shape;
        put(out, "out", shape.as_ptr())?;
        put(rank, "rank", shape.len() as u64)
    })
}

/// The length of the chunks that a lazy tensor is stored in, along each axis. `rank` is 0 if it has no grid of them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_tensor_chunks(
    tensor: *const tcask_tensor,
    out: *mut *const u64,
    rank: *mut u64,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe { foreign::show(&handle(tensor, "tensor")?.chunks, out, rank) })
}

/// The name of each axis; "" for one that has none. `rank` is 0 if no axis has a name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_tensor_dim_names(
    tensor: *const tcask_tensor,
    out: *mut *const *const c_char,
    rank: *mut u64,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe { foreign::show(&handle(tensor, "tensor")?.dim_names.pointers, out, rank) })
}

/// Names the axes, with "" for one that has no name. Parts and casts keep the names, and so do the formats that have a
/// place for them; the others refuse the tensor.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_tensor_set_dim_names(
    tensor: *mut tcask_tensor,
    names: *const *const c_char,
    rank: u64,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        // They are copied first, since they may be those that the handle shows.
        let names = axes(names, rank, "names")?.iter().map(|&name| text(name, "names").map(str::to_owned));
        let (names, tensor) = (names.collect::<Result<Vec<_>>>()?, handle_mut(tensor, "tensor")?);
        *tensor = match &tensor.elements {
            Elements::Lazy(lazy) => lazy.clone().with_dim_names(names)?.into(),
            Elements::Loaded(loaded) => loaded.clone().with_dim_names(names)?.into(),
        };
        Ok(())
    })
}

/// The bytes that all elements take in memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_tensor_byte_len(tensor: *const tcask_tensor, out: *mut u64) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe { put(out, "out", handle(tensor, "tensor")?.lazy().byte_len()) })
}

/// The dtype's smallest run of whole bytes: 1 element in 4 bytes for float32, 32 in 18 for q4_0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_tensor_dtype_block(
    tensor: *const tcask_tensor,
    elements: *mut u64,
    bytes: *mut u64,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let block = handle(tensor, "tensor")?.lazy().dtype().block();
        put(elements, "elements", block.0 as u64)?;
        put(bytes, "bytes", block.1 as u64)
    })
}

/// A lazy part, given as between NumPy's brackets: "0:10, ::2", "-1, ...".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_tensor_slice(
    tensor: *const tcask_tensor,
    slice: *const c_char,
    out: *mut *mut tcask_tensor,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        create(out, || Ok(handle(tensor, "tensor")?.lazy().slice(&Index::parse(text(slice, "slice")?)?)?.into()))
    })
}

/// A lazy part: `count[i]` entries from `start[i]` on each of the first `rank` axes, and all of the others.
/// Unlike a slice, it is not clipped: a part that leaves the tensor is an error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_tensor_part(
    tensor: *const tcask_tensor,
    start: *const u64,
    count: *const u64,
    rank: u64,
    out: *mut *mut tcask_tensor,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        create(out, || {
            let tensor = handle(tensor, "tensor")?.lazy();
            Ok(part(&tensor, axes(start, rank, "start")?, axes(count, rank, "count")?)?.into())
        })
    })
}

/// A lazy part: the entries at `count` indices on one axis, in that order. They may repeat, and negative ones count
/// from the end. Calls on several axes select every combination of their entries, and read no more than that.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_tensor_take(
    tensor: *const tcask_tensor,
    axis: u64,
    indices: *const i64,
    count: u64,
    out: *mut *mut tcask_tensor,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        create(out, || {
            let (tensor, axis) = (handle(tensor, "tensor")?.lazy(), usize::try_from(axis).unwrap_or(usize::MAX));
            Ok(tensor.take_along(axis, array(indices, count, "indices")?)?.into())
        })
    })
}

/// The lazy tensor with axis `order[i]` as axis i, or for a `rank` of 0 with its axes reversed. Reading that one fills
/// a column-major array.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_tensor_transpose(
    tensor: *const tcask_tensor,
    order: *const u64,
    rank: u64,
    out: *mut *mut tcask_tensor,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        create(out, || {
            let tensor = handle(tensor, "tensor")?.lazy();
            let order: Vec<usize> = match axes(order, rank, "order")? {
                [] => (0..tensor.rank()).rev().collect(),
                given => given.iter().map(|&axis| usize::try_from(axis).unwrap_or(usize::MAX)).collect(),
            };
            Ok(tensor.permute(&order)?.into())
        })
    })
}

/// The lazy tensor of the elements as another dtype. Floats round to nearest even.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_tensor_cast(
    tensor: *const tcask_tensor,
    dtype: *const c_char,
    out: *mut *mut tcask_tensor,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        create(out, || Ok(handle(tensor, "tensor")?.lazy().cast(parsed::<DType>(dtype, "dtype")?)?.into()))
    })
}

/// Reads a lazy tensor into memory of the library's. A loaded one gives another handle to the same memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_tensor_load(tensor: *const tcask_tensor, out: *mut *mut tcask_tensor) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe { create(out, || Ok(handle(tensor, "tensor")?.loaded()?.into())) })
}

/// Reads the elements into exactly `size` bytes of yours. They need not be initialized, and must not be memory that
/// the tensor is read from.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_tensor_read_into(
    tensor: *const tcask_tensor,
    data: *mut c_void,
    size: u64,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let mut destination = Lent::new(data, size, Loan { release: None, owner: ptr::null_mut() })?;
        with_valid_bools(&handle(tensor, "tensor")?.lazy())?.read_into(destination.as_mut())
    })
}

/// The elements of a loaded tensor.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_tensor_data(tensor: *const tcask_tensor, out: *mut *const c_void) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let Elements::Loaded(tensor) = &handle(tensor, "tensor")?.elements else { return Err(not_loaded()) };
        put(out, "out", tensor.as_ptr().cast())
    })
}

/// The elements of a loaded tensor, for writing. If its memory is shared or yours, the handle gets a copy first.
/// Ask again after you have passed the handle to a function that shares its memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_tensor_data_mut(tensor: *mut tcask_tensor, out: *mut *mut c_void) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let Elements::Loaded(tensor) = &mut handle_mut(tensor, "tensor")?.elements else { return Err(not_loaded()) };
        put(out, "out", tensor.as_bytes_mut()?.as_mut_ptr().cast())
    })
}
