//! Tensors over memory of the caller's that is not row-major.

use std::ffi::{c_char, c_void};

use tensorcask::{DType, Error, Result, Tensor};

use crate::{
    foreign::{self, axes, check, create, parsed},
    memory::{Lent, Loan, tcask_release},
    status::{guard, invalid, tcask_status},
    tensor::tcask_tensor,
};

pub(crate) fn overflow() -> Error {
    invalid("the shape or the strides are negative or too large")
}

pub(crate) fn narrow(strides: &[i64]) -> Result<Vec<isize>> {
    strides.iter().map(|&stride| stride.try_into().map_err(|_| overflow())).collect()
}

/// How many elements of the memory lie before the first of the tensor, and how many it spans in all.
fn extent(shape: &[usize], strides: &[isize]) -> Option<(usize, usize)> {
    shape.iter().zip(strides).try_fold((0usize, 1usize), |(before, all), (&length, &stride)| {
        let reach = (length - 1).checked_mul(stride.unsigned_abs())?;
        Some((before.checked_add(if stride < 0 { reach } else { 0 })?, all.checked_add(reach)?))
    })
}

/// `first` must be null or the first element of such a tensor, for as long as the loan lasts.
pub(crate) unsafe fn borrow(
    dtype: DType,
    shape: &[usize],
    strides: &[isize],
    first: *const c_void,
    loan: Loan,
) -> Result<Tensor> {
    if shape.contains(&0) {
        return Tensor::zeros(dtype, shape);
    } else if dtype.item_size().is_none() {
        return Err(invalid(format!("the elements of {dtype} share bytes, so they cannot have strides")));
    }
    let (before, all) = extent(shape, strides).ok_or_else(overflow)?;
    let size = dtype.size_of(all as u64)?;
    check(first.cast::<u8>(), "data")?;
    // SAFETY: these are the bytes from the lowest element of the tensor to its highest.
    let bytes = unsafe { Lent::new(first.wrapping_byte_sub(dtype.size_of(before as u64)? as usize), size, loan) }?;
    Tensor::from_bytes(bytes, dtype, &[all])?.as_strided(shape, strides, before)
}

/// As `tcask_tensor_from_bytes`, for elements whose first axis varies fastest, as in Fortran and Eigen. The tensor
/// has the same shape and the same element at each index as your array. It is lazy, unless it is also row-major.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_tensor_from_column_major(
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
            let (bytes, mut shape) = (Lent::new(data, size, loan)?, foreign::shape(shape, rank)?);
            shape.reverse();
            let transposed = Tensor::from_bytes(bytes, parsed(dtype, "dtype")?, &shape)
                .map_err(|error| Error::new(error.kind(), format!("with its axes reversed, {error}")))?;
            Ok(transposed.permute(&Vec::from_iter((0..shape.len()).rev()))?.into())
        })
    })
}

/// A tensor over elements of yours that lie `strides[i]` elements apart on axis i, such as a block of a matrix or a
/// grid without its ghost cells. Strides may be negative or 0, and `data` is the element at index 0 of each axis.
/// Nothing from the lowest element to the highest may be written during a call that uses them. They are copied only
/// if they are misaligned. The tensor is lazy, unless the strides are row-major.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_tensor_from_strided(
    dtype: *const c_char,
    shape: *const u64,
    strides: *const i64,
    rank: u64,
    data: *const c_void,
    release: tcask_release,
    owner: *mut c_void,
    out: *mut *mut tcask_tensor,
) -> tcask_status {
    let loan = Loan { release, owner };
    // SAFETY: the header's rules.
    guard(|| unsafe {
        create(out, || {
            let (shape, strides) = (foreign::shape(shape, rank)?, narrow(axes(strides, rank, "strides")?)?);
            Ok(borrow(parsed(dtype, "dtype")?, &shape, &strides, data, loan)?.into())
        })
    })
}
