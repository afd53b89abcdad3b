//! Memory that belongs to the caller, and the callbacks that manage it.

use std::{
    ffi::{c_char, c_void},
    io::{self, Write},
    ptr, slice,
};

use tensorcask::{DType, Error, ErrorKind, Result};

use crate::{
    foreign::{check, size, wide},
    status::{TCASK_OK, c_text, callback_failed, invalid, tcask_status},
};

/// Tells you that the library is done with memory of yours. It is called once, also if the call that got it fails.
/// Where it is NULL, keep the memory until all handles that came from it are freed.
pub type tcask_release = Option<unsafe extern "C" fn(owner: *mut c_void)>;

/// Allocates a row-major array of `size` bytes, aligned for `dtype`: sets `*data`, sets `*owner` to what the
/// `tcask_release` is to be given, and returns `TCASK_OK`. `dtype` and `shape` are good only during the call.
pub type tcask_allocate = Option<
    unsafe extern "C" fn(
        context: *mut c_void,
        dtype: *const c_char,
        shape: *const u64,
        rank: u64,
        size: u64,
        data: *mut *mut c_void,
        owner: *mut *mut c_void,
    ) -> tcask_status,
>;

/// Makes `buffer`, which may be NULL, at least `capacity` bytes long and keeps its contents, as realloc does.
/// Returns its new address, or NULL on failure, which leaves it as it was.
pub type tcask_grow =
    Option<unsafe extern "C" fn(context: *mut c_void, buffer: *mut c_void, capacity: u64) -> *mut c_void>;

/// Releases what the caller lent when it is dropped. Made before anything can fail, so that no path forgets it.
pub(crate) struct Loan {
    pub(crate) release: tcask_release,
    pub(crate) owner: *mut c_void,
}

impl Drop for Loan {
    fn drop(&mut self) {
        if let Some(release) = self.release {
            // SAFETY: the caller gave us the two to be called together, once.
            unsafe { release(self.owner) }
        }
    }
}

/// Bytes of the caller's.
///
/// C may never have written them: they come fresh from `malloc`, or are the padding of a struct or a `long double`.
/// They are shown as `[u8]` all the same, since readers, decoders and checksums take nothing else, and zeroing would
/// cost a pass with all its page faults on one thread. Rust has not settled whether such a reference is allowed. We
/// rely on two things: the compiler cannot see across the C ABI that the bytes are unset, and no byte of a destination
/// is read before it is written, which tests/c/fresh_memory.c checks under valgrind.
pub(crate) struct Lent {
    data: *mut u8,
    len: usize,
    _loan: Loan,
}

// SAFETY: the header says that memory is released on any thread.
unsafe impl Send for Lent {}
// SAFETY: a shared `Lent` only reads.
unsafe impl Sync for Lent {}

impl Lent {
    /// `data` must be null or have `len` bytes, which nobody else writes during a call, for as long as the loan lasts.
    pub(crate) unsafe fn new(data: *const c_void, len: u64, loan: Loan) -> Result<Self> {
        let data = if len == 0 { ptr::dangling_mut() } else { data.cast_mut().cast::<u8>() };
        check(data, "data")?;
        Ok(Self { data, len: size(len, "size")?, _loan: loan })
    }
}

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the promise given to `new`.
        unsafe { slice::from_raw_parts(self.data, self.len) }
    }
}

impl AsMut<[u8]> for Lent {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above; only memory that was lent to be filled comes here.
        unsafe { slice::from_raw_parts_mut(self.data, self.len) }
    }
}

/// What `load_with` takes, if the caller gave a callback. That must behave as [`tcask_allocate`] says.
pub(crate) unsafe fn allocator(
    allocate: tcask_allocate,
    release: tcask_release,
    context: *mut c_void,
) -> Option<impl FnMut(&DType, &[usize]) -> Result<Lent>> {
    let allocate = allocate?;
    Some(move |dtype: &DType, shape: &[usize]| {
        let (name, shape) = (c_text(dtype), wide(shape));
        let size = dtype.size_of(shape.iter().fold(1, |count, &length| length.saturating_mul(count)))?;
        let (mut data, mut owner) = (ptr::null_mut(), ptr::null_mut());
        let failed = |how: &str| callback_failed(format!("allocating {dtype} of shape {shape:?} gave {how}"));
        // SAFETY: the arguments live through the call, and the callback guarantees the memory that it gives.
        unsafe {
            match allocate(context, name.as_ptr(), shape.as_ptr(), shape.len() as u64, size, &mut data, &mut owner) {
                TCASK_OK => Lent::new(data, size, Loan { release, owner }).map_err(|_| failed("NULL")),
                status => Err(failed(&format!("the status {status}"))),
            }
        }
    })
}

/// A buffer of the caller's that is being written. The caller's own variables follow it, so no failure loses it.
pub(crate) struct Growing {
    buffer: *mut c_void,
    capacity: u64,
    /// No references, since the callback may reach the same variables through its context.
    variables: (*mut *mut c_void, *mut u64),
    pub(crate) size: u64,
    grow: tcask_grow,
    context: *mut c_void,
}

impl Growing {
    /// The pointers must be null or good for as long as this lives, `*buffer` must have `*capacity` bytes, and `grow`
    /// must do as [`tcask_grow`] says.
    pub(crate) unsafe fn new(
        buffer: *mut *mut c_void,
        capacity: *mut u64,
        grow: tcask_grow,
        context: *mut c_void,
    ) -> Result<Self> {
        check(buffer, "buffer")?;
        check(capacity, "capacity")?;
        let variables = (buffer, capacity);
        // SAFETY: they are not null, so our caller guarantees them.
        let (buffer, capacity) = unsafe { (buffer.read(), capacity.read()) };
        if buffer.is_null() && capacity > 0 {
            return Err(invalid("`*buffer` is NULL, but `*capacity` is not 0"));
        }
        Ok(Self { buffer, capacity, variables, size: 0, grow, context })
    }

    fn reserve(&mut self, needed: u64) -> Result<()> {
        let Some(grow) = self.grow else {
            let cause = format!("the file does not fit the buffer of {} bytes, and `grow` is NULL", self.capacity);
            return Err(Error::new(ErrorKind::LimitExceeded, cause));
        };
        let capacity = needed.max(self.capacity.saturating_mul(2));
        // SAFETY: the callback is given its own context and the buffer that it made last.
        let buffer = unsafe { grow(self.context, self.buffer, capacity) };
        if buffer.is_null() {
            return Err(callback_failed(format!("growing the buffer to {capacity} bytes gave NULL")));
        }
        (self.buffer, self.capacity) = (buffer, capacity);
        // SAFETY: the promise given to `new`.
        unsafe { (*self.variables.0, *self.variables.1) = (buffer, capacity) };
        Ok(())
    }
}

impl Write for Growing {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let end = self.size + bytes.len() as u64;
        if end > self.capacity {
            self.reserve(end)?;
        }
        // SAFETY: the buffer has room up to `end`.
        unsafe { self.buffer.cast::<u8>().add(self.size as usize).copy_from(bytes.as_ptr(), bytes.len()) };
        self.size = end;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
