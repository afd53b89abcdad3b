//! Memory crossing the border without a copy: tensors as NumPy arrays, and arrays and buffers as tensors.
#![allow(unsafe_code)]

use std::{ffi::c_int, ptr};

use numpy::{
    PY_ARRAY_API, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods,
    npyffi::{self, NPY_ARRAY_WRITEABLE, NpyTypes},
};
use pyo3::{buffer::PyBuffer, prelude::*};
use tensorcask::{DType, ErrorKind, LazyTensor, Tensor};

use crate::{
    dtypes,
    errors::{OrRaise, raise},
};

pub(crate) type Array<'py> = Bound<'py, PyUntypedArray>;

/// The base of an array that we made. It keeps the memory alive.
#[pyclass(frozen, module = "tensorcask._native")]
struct Memory(Tensor);

/// Whether Python may write to a tensor's memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    /// Only for memory that was freshly allocated, or for a mapping that no other read shares.
    Writable,
    ReadOnly,
}

/// Moves views of an open file to mappings of their own, so that writing to them changes no other read.
/// Those that cannot be moved become `None`.
pub(crate) fn unshare(views: &mut [Option<(Tensor, Access)>]) {
    let mut remapped = Tensor::remap_all(views.iter().flatten().map(|(tensor, _)| tensor)).into_iter();
    for view in views.iter_mut().filter(|view| view.is_some()) {
        *view = remapped.next().flatten().map(|tensor| (tensor, Access::Writable));
    }
}

/// The tensor in a mapping of its own, if it can be viewed so.
pub(crate) fn private_view(tensor: &LazyTensor) -> Option<Tensor> {
    Tensor::remap_all([&tensor.view().ok()?]).pop().flatten()
}

/// An array in the memory of `tensor`, whose elements must take whole bytes.
pub(crate) fn to_array(py: Python<'_>, tensor: Tensor, access: Access) -> PyResult<Array<'_>> {
    let descr = dtypes::to_numpy(py, tensor.dtype())?;
    let Some(item) = tensor.dtype().item_size().filter(|&size| size == descr.itemsize()) else {
        return Err(raise(ErrorKind::Unsupported, format!("NumPy lays {} out in another way", tensor.dtype())));
    };
    let mut shape: Vec<isize> = tensor.shape().iter().map(|&len| len as isize).collect();
    let mut strides: Vec<isize> = tensor.strides().iter().map(|stride| stride.wrapping_mul(item as isize)).collect();
    let flags = if access == Access::Writable { NPY_ARRAY_WRITEABLE } else { 0 };
    let memory = Bound::new(py, Memory(tensor))?;
    // SAFETY: shape and strides are the tensor's own, so they stay within the memory that `memory` keeps alive, and
    // that becomes the array's base. NumPy copies both, and takes over the references to the dtype and the base.
    unsafe {
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            npyffi::get_type_object(py, NpyTypes::PyArray_Type),
            descr.into_dtype_ptr(),
            shape.len() as c_int,
            shape.as_mut_ptr(),
            strides.as_mut_ptr(),
            memory.get().0.as_ptr().cast_mut().cast(),
            flags,
            ptr::null_mut(),
        );
        let array = Bound::from_owned_ptr_or_err(py, array)?;
        if PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_ptr().cast(), memory.into_ptr()) != 0 {
            return Err(PyErr::fetch(py));
        }
        Ok(array.cast_into_unchecked())
    }
}

/// Bytes that belong to a Python object. As with any call of NumPy that releases the GIL, other threads must leave
/// them alone meanwhile.
pub(crate) struct Lent<Owner> {
    _owner: Owner,
    start: *mut u8,
    len: usize,
}

// SAFETY: the pointer only leads into memory that the owner keeps alive, on whatever thread.
unsafe impl<Owner: Send> Send for Lent<Owner> {}
// SAFETY: a shared `Lent` only reads.
unsafe impl<Owner: Sync> Sync for Lent<Owner> {}

impl<Owner> AsRef<[u8]> for Lent<Owner> {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the owner keeps `len` bytes at `start`.
        if self.len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(self.start, self.len) } }
    }
}

/// The bytes of a contiguous buffer, which cannot be resized while they are lent.
pub(crate) fn lend_buffer(object: &Bound<'_, PyAny>) -> PyResult<Lent<PyBuffer<u8>>> {
    let buffer = PyBuffer::<u8>::get(object)?;
    if !buffer.is_c_contiguous() {
        return Err(raise(ErrorKind::InvalidArgument, "the buffer is not contiguous"));
    }
    Ok(Lent { start: buffer.buf_ptr().cast(), len: buffer.len_bytes(), _owner: buffer })
}

/// The address of the first element.
pub(crate) fn address(array: &Array<'_>) -> *mut u8 {
    // SAFETY: the pointer is to a live array object.
    unsafe { (*npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data.cast() }
}

/// The bytes of a row-major array that may be written.
pub(crate) struct LentMut(Lent<Py<PyUntypedArray>>);

impl AsRef<[u8]> for LentMut {
    fn as_ref(&self) -> &[u8] {
        self.0.as_ref()
    }
}

impl AsMut<[u8]> for LentMut {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: the array keeps `len` bytes at `start`; they are writable, and hold no pointers.
        if self.0.len == 0 { &mut [] } else { unsafe { std::slice::from_raw_parts_mut(self.0.start, self.0.len) } }
    }
}

/// The bytes of `array`, which must be row-major and writable.
pub(crate) fn lend_array(array: &Array<'_>) -> PyResult<LentMut> {
    // SAFETY: the pointer is to a live array object.
    let is_writable =
        unsafe { (*npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr())).flags } & NPY_ARRAY_WRITEABLE != 0;
    if !is_writable || !array.is_c_contiguous() || array.dtype().has_object() {
        return Err(raise(ErrorKind::InvalidArgument, "the destination must be a writable, row-major array"));
    }
    let len = array.len() * array.dtype().itemsize();
    Ok(LentMut(Lent { _owner: array.clone().unbind(), start: address(array), len }))
}

/// Lets `fill` write the bytes of `array`, which must be row-major and writable.
pub(crate) fn fill_array(array: &Array<'_>, fill: impl FnOnce(&mut [u8]) -> PyResult<()>) -> PyResult<()> {
    fill(lend_array(array)?.as_mut())
}

/// A tensor in the memory of `array`, with its strides. Only elements that are big-endian, misaligned or not a whole
/// number of elements apart are copied. Elements of under a byte arrive as their [`dtypes::carrier`].
pub(crate) fn from_array(array: &Array<'_>) -> PyResult<Tensor> {
    let (py, descr) = (array.py(), array.dtype());
    let dtype = dtypes::from_numpy(&descr)?;
    let Some(dtype) = dtypes::carrier(&dtype) else { return from_plain(array, dtype) };
    from_plain(&array.call_method1("astype", (dtypes::to_numpy(py, &dtype)?,))?.cast_into()?, dtype)
}

fn from_plain(array: &Array<'_>, dtype: DType) -> PyResult<Tensor> {
    let (descr, shape) = (array.dtype(), array.shape());
    let item = descr.itemsize() as isize;
    if item == 0 || array.is_empty() {
        return Tensor::zeros(dtype, shape).or_raise();
    }
    let axes =
        || shape.iter().zip(array.strides()).map(|(&len, &stride)| (len as isize, if len > 1 { stride } else { 0 }));
    if !dtypes::is_native(&descr)? || axes().any(|(_, stride)| stride % item != 0) {
        let copy = array.call_method1("astype", (dtypes::to_numpy(array.py(), &dtype)?, "C"))?;
        return from_plain(&copy.cast_into()?, dtype);
    }
    let before: isize = axes().map(|(len, stride)| (len - 1) * -stride.min(0)).sum();
    let span = item + axes().map(|(len, stride)| (len - 1) * stride.abs()).sum::<isize>();
    let start = address(array).wrapping_offset(-before);
    let bytes = Lent { _owner: array.clone().unbind(), start, len: span as usize };
    if array.is_c_contiguous() {
        return Tensor::from_bytes(bytes, dtype, shape).or_raise();
    }
    let strides: Vec<isize> = axes().map(|(_, stride)| stride / item).collect();
    let all = Tensor::from_bytes(bytes, dtype, &[(span / item) as usize]).or_raise()?;
    all.as_strided(shape, &strides, (before / item) as usize).or_raise()
}
