//! Status codes and the text of the last error.

use std::{
    cell::RefCell,
    ffi::{CString, c_char},
    panic::{AssertUnwindSafe, catch_unwind},
};

use tensorcask::{Error, ErrorKind, Result};

/// `TCASK_OK`, or what went wrong. Later versions may add codes.
pub type tcask_status = i32;

/// Success.
pub const TCASK_OK: tcask_status = 0;
/// An argument makes no sense.
pub const TCASK_INVALID_ARGUMENT: tcask_status = 1;
/// The file does not exist.
pub const TCASK_NOT_FOUND: tcask_status = 2;
/// The operating system reported a failure.
pub const TCASK_IO: tcask_status = 3;
/// The bytes are not those of any known format.
pub const TCASK_UNKNOWN_FORMAT: tcask_status = 4;
/// The file ends too early.
pub const TCASK_TRUNCATED: tcask_status = 5;
/// The file breaks a rule of its format.
pub const TCASK_CORRUPT: tcask_status = 6;
/// A checksum does not match.
pub const TCASK_CHECKSUM: tcask_status = 7;
/// The file or the request is valid, but cannot be served.
pub const TCASK_UNSUPPORTED: tcask_status = 8;
/// A limit was reached, or memory ran out.
pub const TCASK_LIMIT_EXCEEDED: tcask_status = 9;
/// No tensor, Labels, block, gradient or TensorMap has that name.
pub const TCASK_NO_SUCH_TENSOR: tcask_status = 10;
/// An index or an axis is out of range.
pub const TCASK_OUT_OF_BOUNDS: tcask_status = 11;
/// What is stored has another type than the one asked for.
pub const TCASK_TYPE_MISMATCH: tcask_status = 12;
/// The format cannot hold what it was given.
pub const TCASK_LOSSY: tcask_status = 13;
/// A callback of yours stopped the call, by reporting a failure.
pub const TCASK_CANCELLED: tcask_status = 14;
/// A fault in the library.
pub const TCASK_INTERNAL: tcask_status = 15;

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// Why the last failed call on this thread failed. It is never NULL, and is good until another call fails here.
#[unsafe(no_mangle)]
pub extern "C" fn tcask_last_error() -> *const c_char {
    LAST_ERROR.try_with(|text| text.borrow().as_ptr()).unwrap_or(c"the call failed while its thread ended".as_ptr())
}

/// The version of the library, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn tcask_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// C's text ends at a NUL, so one within it is spelled out.
pub(crate) fn c_text(text: impl ToString) -> CString {
    CString::new(text.to_string().replace('\0', "\\0")).unwrap_or_default()
}

pub(crate) fn invalid(cause: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidArgument, cause)
}

pub(crate) fn callback_failed(cause: String) -> Error {
    Error::new(ErrorKind::Cancelled, cause)
}

fn status_of(kind: ErrorKind) -> tcask_status {
    match kind {
        ErrorKind::InvalidArgument => TCASK_INVALID_ARGUMENT,
        ErrorKind::NotFound => TCASK_NOT_FOUND,
        ErrorKind::Io => TCASK_IO,
        ErrorKind::UnknownFormat => TCASK_UNKNOWN_FORMAT,
        ErrorKind::Truncated => TCASK_TRUNCATED,
        ErrorKind::Corrupt => TCASK_CORRUPT,
        ErrorKind::Checksum => TCASK_CHECKSUM,
        ErrorKind::Unsupported => TCASK_UNSUPPORTED,
        ErrorKind::LimitExceeded => TCASK_LIMIT_EXCEEDED,
        ErrorKind::NoSuchTensor => TCASK_NO_SUCH_TENSOR,
        ErrorKind::OutOfBounds => TCASK_OUT_OF_BOUNDS,
        ErrorKind::TypeMismatch => TCASK_TYPE_MISMATCH,
        ErrorKind::Lossy => TCASK_LOSSY,
        ErrorKind::Cancelled => TCASK_CANCELLED,
        _ => TCASK_INTERNAL,
    }
}

/// Runs the body of an exported function, and turns its error or its panic into a status.
pub(crate) fn guard(body: impl FnOnce() -> Result<()>) -> tcask_status {
    let (status, text) = match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => return TCASK_OK,
        Ok(Err(error)) => (status_of(error.kind()), error.to_string()),
        Err(panic) => {
            let cause = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            (TCASK_INTERNAL, format!("a fault in tensorcask: {}", cause.unwrap_or("its cause is unknown")))
        }
    };
    // A destructor may call us after the thread's own variables are gone.
    _ = LAST_ERROR.try_with(|last| last.replace(c_text(text)));
    status
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_status_and_a_text() {
        assert_eq!(guard(|| panic!("row {}\0", "seven")), TCASK_INTERNAL);
        LAST_ERROR.with_borrow(|text| assert_eq!(&**text, c"a fault in tensorcask: row seven\\0"));
    }
}
