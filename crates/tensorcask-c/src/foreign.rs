//! Checked ways through C's pointers. Each `unsafe fn` here needs a pointer that is null or good for its type.

use std::{
    any::{TypeId, type_name},
    ffi::{CStr, CString, c_char},
    path::Path,
    ptr,
    str::FromStr,
};

use tensorcask::{Error, ErrorKind, Result};

use crate::status::{c_text, guard, invalid};

pub(crate) fn check<T>(pointer: *const T, name: &str) -> Result<()> {
    match pointer {
        _ if pointer.is_null() => Err(invalid(format!("`{name}` is NULL"))),
        _ if !pointer.is_aligned() => Err(invalid(format!("`{name}` is misaligned"))),
        _ => Ok(()),
    }
}

/// What a handle points to. C converts between pointers with no more than a warning, so the kind comes first.
#[repr(C)]
struct Tagged<T> {
    kind: TypeId,
    value: T,
}

unsafe fn tagged<T: 'static>(handle: *const T, name: &str) -> Result<*mut Tagged<T>> {
    check(handle.cast::<TypeId>(), name)?;
    // SAFETY: handles of all kinds start with their kind.
    if unsafe { handle.cast::<TypeId>().read() } != TypeId::of::<T>() {
        return Err(invalid(format!("`{name}` is no {}", type_name::<T>().rsplit(':').next().unwrap_or_default())));
    }
    Ok(handle.cast_mut().cast())
}

pub(crate) unsafe fn handle<'a, T: 'static>(handle: *const T, name: &str) -> Result<&'a T> {
    // SAFETY: `create` made it, as this kind, and nobody changes it meanwhile.
    unsafe { Ok(&(*tagged(handle, name)?).value) }
}

pub(crate) unsafe fn handle_mut<'a, T: 'static>(handle: *mut T, name: &str) -> Result<&'a mut T> {
    // SAFETY: `create` made it, as this kind, and it has no other user.
    unsafe { Ok(&mut (*tagged(handle, name)?).value) }
}

/// Sets `*out` to a new handle, or to null if `make` fails.
pub(crate) unsafe fn create<T: 'static>(out: *mut *mut T, make: impl FnOnce() -> Result<T>) -> Result<()> {
    // SAFETY: our caller's promise.
    unsafe {
        put(out, "out", ptr::null_mut())?;
        out.write(Box::into_raw(Box::new(Tagged { kind: TypeId::of::<T>(), value: make()? })).cast());
    }
    Ok(())
}

pub(crate) unsafe fn free<T: 'static>(handle: *mut T) {
    if !handle.is_null() {
        // SAFETY: `create` boxed it, as this kind, and it is freed once.
        guard(|| unsafe { tagged(handle, "handle").map(|tagged| drop(Box::from_raw(tagged))) });
    }
}

pub(crate) unsafe fn put<T>(out: *mut T, name: &str, value: T) -> Result<()> {
    // SAFETY: it is not null, so our caller guarantees it.
    check(out, name).map(|()| unsafe { out.write(value) })
}

/// Lends `items` to C.
pub(crate) unsafe fn show<T>(items: &[T], out: *mut *const T, count: *mut u64) -> Result<()> {
    // SAFETY: our caller's promise.
    unsafe { put(out, "out", items.as_ptr()).and_then(|()| put(count, "count", items.len() as u64)) }
}

/// A count that can be one of things in memory.
pub(crate) fn size(count: u64, name: &str) -> Result<usize> {
    isize::try_from(count).map(|count| count as usize).map_err(|_| invalid(format!("`{name}` is too large: {count}")))
}

pub(crate) unsafe fn array<'a, T>(items: *const T, count: u64, name: &str) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    check(items, name)?;
    size(count.saturating_mul(size_of::<T>() as u64), name)?;
    // SAFETY: it is not null, so our caller guarantees `count` items.
    Ok(unsafe { std::slice::from_raw_parts(items, count as usize) })
}

/// More axes than any tensor has. A larger rank is a mistake, such as a negative number, and is not followed.
const MAX_AXES: u64 = 1024;

/// A number for each axis.
pub(crate) unsafe fn axes<'a, T>(items: *const T, rank: u64, name: &str) -> Result<&'a [T]> {
    if rank > MAX_AXES {
        return Err(invalid(format!("`{name}` cannot have {rank} axes")));
    }
    // SAFETY: our caller's promise.
    unsafe { array(items, rank, name) }
}

pub(crate) unsafe fn shape(lengths: *const u64, rank: u64) -> Result<Vec<usize>> {
    // SAFETY: our caller's promise.
    unsafe { axes(lengths, rank, "shape") }?.iter().map(|&length| size(length, "shape")).collect()
}

pub(crate) fn wide(shape: &[usize]) -> Vec<u64> {
    shape.iter().map(|&length| length as u64).collect()
}

pub(crate) unsafe fn text<'a>(text: *const c_char, name: &str) -> Result<&'a str> {
    check(text, name)?;
    // SAFETY: it is not null, so our caller guarantees its closing NUL.
    unsafe { CStr::from_ptr(text) }.to_str().map_err(|_| invalid(format!("`{name}` is not UTF-8")))
}

pub(crate) unsafe fn optional_text<'a>(pointer: *const c_char, name: &str) -> Result<Option<&'a str>> {
    // SAFETY: our caller's promise.
    (!pointer.is_null()).then(|| unsafe { text(pointer, name) }).transpose()
}

pub(crate) unsafe fn parsed<T: FromStr<Err = Error>>(pointer: *const c_char, name: &str) -> Result<T> {
    // SAFETY: our caller's promise.
    unsafe { text(pointer, name) }?.parse()
}

#[cfg(unix)]
pub(crate) unsafe fn path<'a>(path: *const c_char) -> Result<&'a Path> {
    use std::{ffi::OsStr, os::unix::ffi::OsStrExt};
    check(path, "path")?;
    // SAFETY: it is not null, so our caller guarantees its closing NUL.
    Ok(Path::new(OsStr::from_bytes(unsafe { CStr::from_ptr(path) }.to_bytes())))
}

#[cfg(not(unix))]
pub(crate) unsafe fn path<'a>(path: *const c_char) -> Result<&'a Path> {
    // SAFETY: our caller's promise.
    unsafe { text(path, "path") }.map(Path::new)
}

pub(crate) fn nth<'a, T>(items: &'a [T], index: u64, what: &str) -> Result<&'a T> {
    let missing = || Error::new(ErrorKind::OutOfBounds, format!("there is no {what} {index} among {}", items.len()));
    usize::try_from(index).ok().and_then(|index| items.get(index)).ok_or_else(missing)
}

/// Texts as an array that C can be shown.
pub(crate) struct Texts {
    _owners: Vec<CString>,
    pub(crate) pointers: Vec<*const c_char>,
}

impl<T: ToString> FromIterator<T> for Texts {
    fn from_iter<I: IntoIterator<Item = T>>(texts: I) -> Self {
        let owners: Vec<_> = texts.into_iter().map(c_text).collect();
        Self { pointers: owners.iter().map(|text| text.as_ptr()).collect(), _owners: owners }
    }
}

/// Keys, and a value for each.
pub(crate) struct Pairs(Texts, Texts);

impl Pairs {
    pub(crate) fn new<K: ToString, V: ToString>(pairs: impl Iterator<Item = (K, V)>) -> Self {
        let (keys, values): (Vec<_>, Vec<_>) = pairs.unzip();
        Self(Texts::from_iter(keys), Texts::from_iter(values))
    }

    pub(crate) unsafe fn show(
        &self,
        keys: *mut *const *const c_char,
        values: *mut *const *const c_char,
        count: *mut u64,
    ) -> Result<()> {
        // SAFETY: our caller's promise.
        unsafe {
            put(keys, "keys", self.0.pointers.as_ptr())?;
            put(values, "values", self.1.pointers.as_ptr())?;
            put(count, "count", self.0.pointers.len() as u64)
        }
    }
}
