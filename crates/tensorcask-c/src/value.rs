//! Scalars, attributes and whatever else a file holds beside its tensors.

use std::ffi::{CStr, CString, c_char};

use once_cell::race::OnceBox;
use tensorcask::{Error, ErrorKind, Index, Number, Result, Value};

use crate::{
    foreign::{Texts, array, create, free, handle, nth, put, show, text},
    status::{c_text, guard, tcask_status},
    tensor::tcask_tensor,
};

/// A scalar, an attribute, or any other part of a file. Formats differ in how they keep these, so the calls that read
/// a scalar also take a tensor or a list of one element, and `tcask_value_to_tensor` takes scalars and lists.
pub struct tcask_value {
    pub(crate) value: Value,
    text: OnceBox<Result<CString>>,
    keys: OnceBox<Texts>,
}

impl tcask_value {
    pub(crate) fn new(value: impl Into<Value>) -> Self {
        Self { value: value.into(), text: OnceBox::new(), keys: OnceBox::new() }
    }

    fn kind(&self) -> &'static CStr {
        match &self.value {
            Value::Null => c"null",
            Value::Bool(_) => c"bool",
            Value::Number(number) if number.is_float() => c"float",
            Value::Number(_) => c"int",
            Value::Str(_) => c"text",
            Value::Bytes(_) => c"bytes",
            Value::List(_) => c"list",
            other if other.to_dense().is_some() => c"tensor",
            _ => c"map",
        }
    }

    fn is_not(&self, asked: &str) -> Error {
        let cause = format!("the value is of the kind {:?}, and not {asked}", self.kind());
        Error::new(ErrorKind::TypeMismatch, cause)
    }

    fn number(&self) -> Result<Number> {
        self.value.to_scalar()?.as_number().ok_or_else(|| self.is_not("a number"))
    }

    fn integer<T: TryFrom<i128> + TryFrom<u128>>(&self, name: &str) -> Result<T> {
        let number = self.number()?;
        number.as_int().ok_or_else(|| Error::new(ErrorKind::TypeMismatch, format!("{number} is no {name}")))
    }

    fn truth(&self) -> Result<bool> {
        let scalar = self.value.to_scalar()?;
        let as_number = || scalar.as_int::<u8>().filter(|&number| number <= 1).map(|number| number == 1);
        scalar.as_bool().or_else(as_number).ok_or_else(|| self.is_not("a bool"))
    }

    fn to_text(&self) -> Result<CString> {
        match self.value.to_scalar()? {
            Value::Str(text) => Ok(c_text(text)),
            Value::Bytes(bytes) => String::from_utf8(bytes).map(c_text).map_err(|_| self.is_not("UTF-8")),
            _ => Err(self.is_not("text")),
        }
    }

    fn length(&self) -> Result<usize> {
        match &self.value {
            Value::List(items) => Ok(items.len()),
            Value::Tensor(tensor) if tensor.rank() > 0 => Ok(tensor.shape()[0]),
            _ => Err(self.is_not("a list")),
        }
    }

    fn item(&self, index: u64) -> Result<Value> {
        match &self.value {
            Value::List(items) => nth(items, index, "item").cloned(),
            Value::Tensor(tensor) => Ok(tensor.slice(&[Index::At(index.try_into().unwrap_or(i64::MAX))])?.into()),
            _ => Err(self.is_not("a list")),
        }
    }

    fn entry(&self, key: &str) -> Result<Value> {
        let found = self.value.as_map().ok_or_else(|| self.is_not("a map"))?.get(key).cloned();
        found.ok_or_else(|| Error::new(ErrorKind::NoSuchTensor, format!("nothing is called {key:?}")))
    }
}

/// A value that is true or false.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_value_from_bool(truth: bool, out: *mut *mut tcask_value) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe { create(out, || Ok(tcask_value::new(truth))) })
}

/// A value that is an integer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_value_from_int(number: i64, out: *mut *mut tcask_value) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe { create(out, || Ok(tcask_value::new(number))) })
}

/// The same, for an integer that may need all 64 bits, such as a seed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_value_from_uint(number: u64, out: *mut *mut tcask_value) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe { create(out, || Ok(tcask_value::new(number))) })
}

/// A value that is a float.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_value_from_float(number: f64, out: *mut *mut tcask_value) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe { create(out, || Ok(tcask_value::new(number))) })
}

/// A value that is text.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_value_from_text(string: *const c_char, out: *mut *mut tcask_value) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe { create(out, || Ok(tcask_value::new(text(string, "string")?))) })
}

/// A value that is a tensor, for an attribute of several numbers or of a given dtype. It shares the tensor's memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_value_from_tensor(
    tensor: *const tcask_tensor,
    out: *mut *mut tcask_value,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe { create(out, || Ok(tcask_value::new(handle(tensor, "tensor")?.lazy()))) })
}

/// A value that is a list of `count` others.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_value_from_list(
    items: *const *const tcask_value,
    count: u64,
    out: *mut *mut tcask_value,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        create(out, || {
            let items = array(items, count, "items")?.iter().map(|&item| Ok(handle(item, "items")?.value.clone()));
            items.collect::<Result<Value>>().map(tcask_value::new)
        })
    })
}

/// Frees a value.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_value_free(value: *mut tcask_value) {
    // SAFETY: the header's rules.
    unsafe { free(value) }
}

/// How the value is kept: "null", "bool", "int", "float", "text", "bytes", "list", "map" or "tensor".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_value_kind(value: *const tcask_value, out: *mut *const c_char) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe { put(out, "out", handle(value, "value")?.kind().as_ptr()) })
}

/// The bool. The integers 0 and 1 count too, since NetCDF has no other.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_value_to_bool(value: *const tcask_value, out: *mut bool) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe { put(out, "out", handle(value, "value")?.truth()?) })
}

/// The integer, which must fit. A float is refused.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_value_to_int(value: *const tcask_value, out: *mut i64) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe { put(out, "out", handle(value, "value")?.integer("int64")?) })
}

/// The same, without a sign.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_value_to_uint(value: *const tcask_value, out: *mut u64) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe { put(out, "out", handle(value, "value")?.integer("uint64")?) })
}

/// The float, or the one that is nearest to an integer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_value_to_float(value: *const tcask_value, out: *mut f64) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe { put(out, "out", handle(value, "value")?.number()?.as_f64()) })
}

/// The text. Bytes count too, if they are UTF-8.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_value_to_text(value: *const tcask_value, out: *mut *const c_char) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let value = handle(value, "value")?;
        put(out, "out", value.text.get_or_init(|| Box::new(value.to_text())).as_ref().map_err(Error::clone)?.as_ptr())
    })
}

/// The lazy tensor. A scalar or a list of scalars gives the one that NumPy would make, such as int64 or float64.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_value_to_tensor(value: *const tcask_value, out: *mut *mut tcask_tensor) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe { create(out, || Ok(handle(value, "value")?.value.to_tensor()?.into())) })
}

/// The number of items in a list, or of entries on a tensor's first axis.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_value_length(value: *const tcask_value, out: *mut u64) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe { put(out, "out", handle(value, "value")?.length()? as u64) })
}

/// One of those that `tcask_value_length` counts.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_value_item(
    value: *const tcask_value,
    index: u64,
    out: *mut *mut tcask_value,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe { create(out, || handle(value, "value")?.item(index).map(tcask_value::new)) })
}

/// The keys of a map, in the order of the file.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_value_keys(
    value: *const tcask_value,
    out: *mut *const *const c_char,
    count: *mut u64,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe {
        let value = handle(value, "value")?;
        let map = value.value.as_map().ok_or_else(|| value.is_not("a map"))?;
        show(&value.keys.get_or_init(|| Box::new(map.iter().map(|(key, _)| key).collect())).pointers, out, count)
    })
}

/// What a map has under `key`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tcask_value_get(
    value: *const tcask_value,
    key: *const c_char,
    out: *mut *mut tcask_value,
) -> tcask_status {
    // SAFETY: the header's rules.
    guard(|| unsafe { create(out, || handle(value, "value")?.entry(text(key, "key")?).map(tcask_value::new)) })
}
