//! The type code and the flags in a DLPack capsule. `_dlpack.py` says why nothing more is needed.
#![allow(unsafe_code)]

use std::ffi::c_void;

use pyo3::{exceptions::PyBufferError, prelude::*, types::PyCapsule};

const IS_COPIED: u64 = 1 << 1;

/// `DLTensor` up to its dtype. A legacy `DLManagedTensor` starts with it.
#[repr(C)]
struct Head {
    data: *mut c_void,
    device: [i32; 2],
    rank: i32,
    code: u8,
    bits: u8,
}

/// The start of `DLManagedTensorVersioned`, in major version 1.
#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: *mut c_void,
    flags: u64,
    head: Head,
}

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(dlpack_type, module)?)?;
    module.add_function(wrap_pyfunction!(relabel_dlpack, module)?)
}

/// Lets `visit` see the tensor in a capsule that nobody has consumed, and its flags if it has any.
fn inspect<T>(capsule: &Bound<'_, PyCapsule>, visit: impl FnOnce(&mut Head, Option<&mut u64>) -> T) -> PyResult<T> {
    if let Ok(legacy) = capsule.pointer_checked(Some(c"dltensor")) {
        // SAFETY: a capsule of this name holds a `DLManagedTensor`, which is its holder's until it is consumed.
        return Ok(visit(unsafe { legacy.cast().as_mut() }, None));
    }
    let versioned = capsule.pointer_checked(Some(c"dltensor_versioned"))?;
    // SAFETY: in every version, what a capsule of this name holds starts with the major version.
    let major = unsafe { versioned.cast::<u32>().read() };
    if major != 1 {
        return Err(PyBufferError::new_err(format!("DLPack {major} is not supported")));
    }
    // SAFETY: as for the legacy form, and the version has this layout.
    let Versioned { head, flags, .. } = unsafe { versioned.cast().as_mut() };
    Ok(visit(head, Some(flags)))
}

#[pyfunction]
fn dlpack_type(capsule: &Bound<'_, PyCapsule>) -> PyResult<(u8, u8)> {
    inspect(capsule, |head, _| (head.code, head.bits))
}

/// Changes what the elements mean, never their size, and marks them as a copy.
#[pyfunction]
fn relabel_dlpack(capsule: &Bound<'_, PyCapsule>, code: Option<u8>, is_copy: bool) -> PyResult<()> {
    inspect(capsule, |head, flags| {
        head.code = code.unwrap_or(head.code);
        if let Some(flags) = flags.filter(|_| is_copy) {
            *flags |= IS_COPIED;
        }
    })
}
