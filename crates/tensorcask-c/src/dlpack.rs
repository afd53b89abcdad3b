//! DLPack 1.x, in and out.

use std::{ffi::c_void, ptr};

use tensorcask::{
    DType, Error, ErrorKind, Result, Tensor,
    dlpack::{DlTensor, ManagedTensor, READ_ONLY},
};

use crate::{
    foreign::{axes, check, create, handle, put},
    memory::Loan,
    status::{guard, tcask_status},
    strided::{borrow, narrow, overflow},
    tensor::{Elements, tcask_tensor},
};

/// DLPack's own struct: include its dlpack.h, of version 1.0 or later, for the fields.
pub struct DLManagedTensorVersioned(());

const VERSION: [u32; 2] = [1, 1];
const CPU: i32 = 1;
/// The CPU's memory, and what CUDA and ROCm have pinned of it.
const HOST_DEVICES: [i32; 3] = [CPU, 3, 11];

/// Each dtype with its type code. The bits follow from its size.
const CODES: &[(u8, &[DType])] = &[
    (0, &[DType::Int8, DType::Int16, DType::Int32, DType::Int64]),
    (1, &[DType::UInt8, DType::UInt16, DType::UInt32, DType::UInt64]),
    (2, &[DType::Float16, DType::Float32, DType::Float64]),
    (4, &[DType::BFloat16]),
    (5, &[DType::Complex64, DType::Complex128]),
    (6, &[DType::Bool]),
    (7, &[DType::Float8E3M4]),
    (8, &[DType::Float8E4M3]),
    (9, &[DType::Float8E4M3B11Fnuz]),
    (10, &[DType::Float8E4M3Fn]),
    (11, &[DType::Float8E4M3Fnuz]),
    (12, &[DType::Float8E5M2]),
    (13, &[DType::Float8E5M2Fnuz]),
    (14, &[DType::Float8E8M0Fnu]),
];

/// Each dtype with its code and its bits.
fn types() -> impl Iterator<Item = (&'static DType, u8, u8)> {
    CODES.iter().flat_map(|&(code, dtypes)| dtypes.iter().map(move |dtype| (dtype, code, dtype.block().1 as u8 * 8)))
}

fn unsupported(cause: String) -> Error {
    Error::new(ErrorKind::Unsupported, cause)
}

fn row_major_strides(shape: &[usize]) -> Option<Vec<isize>> {
    let mut strides = vec![1isize; shape.len()];
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis].checked_mul(shape[axis].max(1).try_into().ok()?)?;
    }
    Some(strides)
}

/// `tensor` must be a valid DLPack tensor for as long as the loan lasts.
unsafe fn import(tensor: DlTensor, loan: Loan) -> Result<Tensor> {
    let DlTensor { device: [device, _], code, bits, lanes, .. } = tensor;
    if !HOST_DEVICES.contains(&device) {
        return Err(unsupported(format!("the DLPack tensor is on a device of type {device}; copy it to the CPU")));
    }
    let Some((dtype, ..)) = types().find(|known| (known.1, known.2, 1) == (code, bits, lanes)) else {
        return Err(unsupported(format!("DLPack's type {code} of {bits} bits and {lanes} lanes is not supported")));
    };
    let rank = u64::try_from(tensor.rank).map_err(|_| overflow())?;
    // SAFETY: the shape has an entry for each axis, and so have the strides if there are any.
    let (shape, strides) = unsafe {
        let strides = (!tensor.strides.is_null()).then(|| axes(tensor.strides, rank, "strides"));
        (axes(tensor.shape, rank, "shape")?, strides.transpose()?)
    };
    let shape: Vec<usize> = shape.iter().map(|&n| n.try_into().map_err(|_| overflow())).collect::<Result<_>>()?;
    if shape.contains(&0) {
        return Tensor::zeros(dtype.clone(), &shape);
    }
    let strides = strides.map_or_else(|| row_major_strides(&shape).ok_or_else(overflow), narrow)?;
    check(tensor.data.cast::<u8>(), "data")?;
    let first = tensor.data.wrapping_byte_add(tensor.byte_offset.try_into().map_err(|_| overflow())?);
    // SAFETY: our caller's promise.
    unsafe { borrow(dtype.clone(), &shape, &strides, first, loan) }
}

/// What we hand out: the struct, and all that it points to.
#[repr(C)]
struct Exported {
    managed: ManagedTensor,
    _owned: (Tensor, Vec<i64>, Vec<i64>),
}

unsafe extern "C" fn delete(exported: *mut c_void) {
    guard(|| {
        // SAFETY: `export` boxed it, and DLPack calls a deleter once.
        check(exported.cast::<Exported>(), "self").map(|()| drop(unsafe { Box::from_raw(exported.cast::<Exported>()) }))
    });
}

fn export(source: &tcask_tensor) -> Result<Box<Exported>> {
    let lazy = source.lazy();
    let Some((_, code, bits)) = types().find(|known| known.0 == lazy.dtype()) else {
        return Err(unsupported(format!("{} cannot pass through DLPack; cast it first", lazy.dtype())));
    };
    let mut tensor = source.loaded()?;
    let (data, flags) = match source.elements {
        _ if tensor.is_empty() => (ptr::null_mut(), 0),
        Elements::Lazy(_) => (tensor.as_bytes_mut()?.as_mut_ptr(), 0),
        Elements::Loaded(_) => (tensor.as_ptr().cast_mut(), READ_ONLY),
    };
    let shape = Vec::from_iter(tensor.shape().iter().map(|&length| length as i64));
    let strides = Vec::from_iter(tensor.strides().iter().map(|&stride| stride as i64));
    let view = DlTensor {
        data: data.cast(),
        device: [CPU, 0],
        rank: shape.len() as i32,
        code,
        bits,
        lanes: 1,
        shape: shape.as_ptr(),
        strides: strides.as_ptr(),
        byte_offset: 0,
    };
    let managed =
        ManagedTensor { version: VERSION, context: ptr::null_mut(), deleter: Some(delete), flags, tensor: view };
    Ok(Box::new(Exported { managed, _owned: (tensor, shape, strides) }))
}

/// Takes over a DLPack tensor in the CPU's memory, without a copy. Its deleter is called once, also if this fails.
/// A row-major one is loaded, and one with other strides is lazy.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_tensor_from_dlpack(
    dlpack: *mut DLManagedTensorVersioned,
    out: *mut *mut tcask_tensor,
) -> tcask_status {
    let managed = dlpack.cast::<ManagedTensor>();
    // SAFETY: the header's rules. All versions of DLPack share the fields up to the deleter.
    guard(|| unsafe {
        let loan = check(managed, "dlpack").map(|()| Loan { release: (*managed).deleter, owner: dlpack.cast() });
        create(out, || match (loan?, (*managed).version[0]) {
            (loan, 1) => Ok(import(managed.read().tensor, loan)?.into()),
            (_, major) => Err(unsupported(format!("DLPack {major} is not supported"))),
        })
    })
}

/// Returns the elements as a DLPack tensor, whose deleter you call once. A loaded tensor shares its memory, which is
/// marked read-only. A lazy one is read into new memory, which may be written.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_tensor_to_dlpack(
    tensor: *const tcask_tensor,
    out: *mut *mut DLManagedTensorVersioned,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        put(out, "out", ptr::null_mut())?;
        put(out, "out", Box::into_raw(export(handle(tensor, "tensor")?)?).cast())
    })
}
