//! Our dtypes as NumPy's and ml_dtypes', and back.

use std::{
    collections::HashMap,
    sync::{LazyLock, Mutex, MutexGuard, PoisonError},
};

use numpy::{PyArrayDescr, PyArrayDescrMethods};
use pyo3::{
    prelude::*,
    types::{PyDict, PyString, PyTuple},
};
use tensorcask::{DType, DTypeKind, ErrorKind, Field, Record};

use crate::errors::{OrRaise, parse, raise};

pub(crate) type Descr<'py> = Bound<'py, PyArrayDescr>;

/// ml_dtypes gives a byte to each of the elements that files pack, so they cross as this type, which holds them exactly.
pub(crate) fn carrier(dtype: &DType) -> Option<DType> {
    match dtype {
        DType::Float4E2M1Fn => Some(DType::Float8E4M3Fn),
        DType::Int2 | DType::Int4 | DType::UInt2 | DType::UInt4 => Some(DType::Int8),
        _ => None,
    }
}

/// NumPy numbers the types of other packages, such as ml_dtypes, from here on.
const FIRST_USER_TYPE: i32 = 256;

/// The numeric dtypes met so far. No Python code runs while this is locked.
fn known() -> MutexGuard<'static, HashMap<DType, Py<PyArrayDescr>>> {
    static KNOWN: LazyLock<Mutex<HashMap<DType, Py<PyArrayDescr>>>> = LazyLock::new(Mutex::default);
    KNOWN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Whether arrays can have this dtype.
pub(crate) fn has_numpy_form(dtype: &DType) -> bool {
    dtype.item_size().is_some() || carrier(dtype).is_some()
}

pub(crate) fn to_numpy<'py>(py: Python<'py>, dtype: &DType) -> PyResult<Descr<'py>> {
    if let Some(descr) = known().get(dtype) {
        return Ok(descr.bind(py).clone());
    }
    let name = dtype.to_string();
    let descr = match (dtype, dtype.kind()) {
        (DType::Record(record), _) => return record_to_numpy(py, record),
        (_, DTypeKind::Str | DTypeKind::Bytes | DTypeKind::Void | DTypeKind::DateTime | DTypeKind::TimeDelta) => {
            return PyArrayDescr::new(py, name);
        }
        _ if name.contains('_') || *dtype == DType::BFloat16 || carrier(dtype).is_some() => {
            PyArrayDescr::new(py, py.import("ml_dtypes")?.getattr(&name)?)
        }
        _ => PyArrayDescr::new(py, &name),
    };
    let descr = descr.map_err(|_| raise(ErrorKind::Unsupported, format!("NumPy has no {name} on this machine")))?;
    known().entry(dtype.clone()).or_insert_with(|| descr.clone().unbind());
    Ok(descr)
}

fn record_to_numpy<'py>(py: Python<'py>, record: &Record) -> PyResult<Descr<'py>> {
    let fields = record.fields();
    let format = |field: &Field| match (to_numpy(py, field.dtype())?, field.shape()) {
        (base, []) => Ok(base),
        (base, shape) => PyArrayDescr::new(py, (base, PyTuple::new(py, shape)?)),
    };
    let spec = PyDict::new(py);
    spec.set_item("names", fields.iter().map(Field::name).collect::<Vec<_>>())?;
    spec.set_item("formats", fields.iter().map(format).collect::<PyResult<Vec<_>>>()?)?;
    spec.set_item("offsets", fields.iter().map(Field::offset).collect::<Vec<_>>())?;
    spec.set_item("titles", fields.iter().map(Field::title).collect::<Vec<_>>())?;
    spec.set_item("itemsize", record.size())?;
    PyArrayDescr::new(py, spec)
}

/// The dtype, whatever its byte order.
pub(crate) fn from_numpy(descr: &Descr<'_>) -> PyResult<DType> {
    let is_builtin = descr.num() < FIRST_USER_TYPE;
    let name = match (descr.kind(), descr.itemsize()) {
        _ if descr.has_fields() => return record_from_numpy(descr),
        (b'f', 4) if is_builtin => return Ok(DType::Float32),
        (b'f', 8) if is_builtin => return Ok(DType::Float64),
        (kind @ (b'b' | b'i' | b'u' | b'f' | b'c'), size) if is_builtin => format!("<{}{size}", kind as char),
        _ if is_builtin => descr.getattr("str")?.extract()?,
        _ => descr.typeobj().name()?.extract()?,
    };
    // ml_dtypes' float6 takes a byte each, and no standard says how four are packed into three.
    name.parse().ok().filter(has_numpy_form).ok_or_else(|| {
        let hint = if descr.has_object() { "no pickle is ever written; " } else { "" };
        raise(ErrorKind::TypeMismatch, format!("no file holds the dtype {descr}: {hint}convert it with astype"))
    })
}

fn record_from_numpy(descr: &Descr<'_>) -> PyResult<DType> {
    let (entries, mut fields) = (descr.getattr("fields")?, Vec::new());
    for name in descr.names().unwrap_or_default() {
        let (own, offset) = descr.get_field(&name)?;
        let title = entries.get_item(&name)?.get_item(2).and_then(|title| title.extract::<String>()).ok();
        let (mut base, mut shape) = (own, Vec::new());
        while base.has_subarray() {
            shape.extend(base.shape());
            base = base.base();
        }
        let field = Field::new(name, from_numpy(&base)?, offset).with_shape(&shape);
        fields.push(title.into_iter().fold(field, Field::with_title));
    }
    Record::new(fields, descr.itemsize()).map(DType::Record).or_raise()
}

/// A `dtype=` argument: one of our names, or whatever NumPy or torch calls a dtype.
pub(crate) fn from_argument(dtype: &Bound<'_, PyAny>) -> PyResult<DType> {
    if let Ok(name) = dtype.cast::<PyString>() {
        return match name.to_str()? {
            // These are refused as ambiguous, so NumPy must not be asked.
            code @ ("i8" | "u8") => parse(code),
            name => parse(name).or_else(|error| from_numpy(&PyArrayDescr::new(dtype.py(), name).map_err(|_| error)?)),
        };
    }
    match dtype.str()?.to_str()?.strip_prefix("torch.") {
        Some(name) => parse(name),
        None => from_numpy(&PyArrayDescr::new(dtype.py(), dtype)?),
    }
}

/// Whether all parts of an element are in this machine's byte order.
pub(crate) fn is_native(descr: &Descr<'_>) -> PyResult<bool> {
    if !descr.has_fields() {
        return Ok(if descr.has_subarray() { is_native(&descr.base())? } else { descr.byteorder() != b'>' });
    }
    let mut names = descr.names().unwrap_or_default().into_iter();
    names.try_fold(true, |so_far, name| Ok(so_far && is_native(&descr.get_field(&name)?.0)?))
}
