//! The type code and the flags in a DLPack capsule. `_dlpack.py` says why nothing more is needed.
#![allow(unsafe_code)]

use pyo3::{exceptions::PyBufferError, prelude::*, types::PyCapsule};
use tensorcask::dlpack::{DlTensor, IS_COPIED, ManagedTensor};

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(dlpack_type, module)?)?;
    module.add_function(wrap_pyfunction!(relabel_dlpack, module)?)
}

/// Lets `visit` see the tensor in a capsule that nobody has consumed, and its flags if it has any.
fn inspect<T>(capsule: &Bound<'_, PyCapsule>, visit: impl FnOnce(&mut DlTensor, Option<&mut u64>) -> T) -> PyResult<T> {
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
    let ManagedTensor { tensor, flags, .. } = unsafe { versioned.cast().as_mut() };
    Ok(visit(tensor, Some(flags)))
}

#[pyfunction]
fn dlpack_type(capsule: &Bound<'_, PyCapsule>) -> PyResult<(u8, u8)> {
    inspect(capsule, |tensor, _| (tensor.code, tensor.bits))
}

/// Changes what the elements mean, never their size, and marks them as a copy.
#[pyfunction]
fn relabel_dlpack(capsule: &Bound<'_, PyCapsule>, code: Option<u8>, is_copy: bool) -> PyResult<()> {
    inspect(capsule, |tensor, flags| {
        tensor.code = code.unwrap_or(tensor.code);
        if let Some(flags) = flags.filter(|_| is_copy) {
            *flags |= IS_COPIED;
        }
    })
}
