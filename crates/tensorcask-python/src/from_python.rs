//! Python objects as values.

use std::collections::HashMap;

use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::{
    prelude::*,
    types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple},
};
use tensorcask::{DType, ErrorKind, Key, LazyTensor, Map, Value};

use crate::{
    arrays::{Array, address, from_array},
    dtypes,
    errors::{OrRaise, blame, raise},
    labelled,
    lazy::Lazy,
};

/// As deep as files are read by default. It also ends the walk through a container that holds itself.
const MOST_LEVELS: usize = 128;

/// `object` as a tree whose tensors share the memory of its arrays.
pub(crate) fn to_value(object: &Bound<'_, PyAny>) -> PyResult<Value> {
    let mut walk = Walk::default();
    walk.value(object).map_err(|error| blame(object.py(), error, walk.name()))
}

/// What makes two arrays the same view of the same memory.
type Identity = (usize, DType, bool, Vec<usize>, Vec<isize>);

#[derive(Default)]
struct Walk<'py> {
    /// The keys on the way to the object in hand. After an error, they lead to its cause.
    path: Vec<Key>,
    /// Equal views become one tensor, which formats that know ties store once. The array keeps its address taken.
    seen: HashMap<Identity, (Array<'py>, LazyTensor)>,
}

impl<'py> Walk<'py> {
    fn value(&mut self, object: &Bound<'py, PyAny>) -> PyResult<Value> {
        match self.plain(object)? {
            Some(value) => Ok(value),
            None => self.other(object),
        }
    }

    /// Any object but the plain ones. `to_plain` in `_objects.py` gives a plain one for it, such as a tagged dict.
    fn other(&mut self, object: &Bound<'py, PyAny>) -> PyResult<Value> {
        let plain = object.py().import("tensorcask._objects")?.call_method1("to_plain", (object,))?;
        self.plain(&plain)?.ok_or_else(|| {
            let kind = object.get_type().fully_qualified_name().map_or("this".into(), |name| name.to_string());
            let cause =
                format!("{kind} cannot be saved; files hold arrays, dicts, lists, numbers, str, bytes and None");
            raise(ErrorKind::TypeMismatch, cause)
        })
    }

    fn plain(&mut self, object: &Bound<'py, PyAny>) -> PyResult<Option<Value>> {
        Ok(Some(if let Ok(array) = object.cast_exact::<PyUntypedArray>() {
            self.tensor(array)?.into()
        } else if let Ok(dict) = object.cast_exact::<PyDict>() {
            // A copy, since `to_plain` lets other threads run.
            self.map(&dict.copy()?)?.into()
        } else if object.is_exact_instance_of::<PyList>() || object.is_exact_instance_of::<PyTuple>() {
            let items = (0..).zip(object.try_iter()?).map(|(at, item)| self.child(Key::Int(at), &item?));
            items.map(|entry| Ok(entry?.1)).collect::<PyResult<Vec<_>>>()?.into()
        } else if let Ok(text) = object.cast::<PyString>() {
            text.to_str()?.into()
        } else if let Ok(truth) = object.cast::<PyBool>() {
            truth.is_true().into()
        } else if object.is_instance_of::<PyInt>() {
            let number =
                object.extract::<i128>().map(Value::from).or_else(|_| object.extract::<u128>().map(Value::from));
            number.map_err(|_| raise(ErrorKind::Lossy, "the integer has more than 128 bits"))?
        } else if let Ok(float) = object.cast_exact::<PyFloat>() {
            float.value().into()
        } else if let Ok(bytes) = object.cast::<PyBytes>() {
            Value::Bytes(bytes.as_bytes().into())
        } else if let Ok(lazy) = object.cast::<Lazy>() {
            lazy.get().0.clone().into()
        } else if object.is_none() {
            Value::Null
        } else {
            return Ok(labelled::to_value(object));
        }))
    }

    fn map(&mut self, dict: &Bound<'py, PyDict>) -> PyResult<Map> {
        dict.iter().map(|(key, value)| self.child(to_key(&key)?, &value)).collect()
    }

    fn child(&mut self, key: Key, object: &Bound<'py, PyAny>) -> PyResult<(Key, Value)> {
        if self.path.len() == MOST_LEVELS {
            self.path.truncate(1);
            return Err(raise(ErrorKind::LimitExceeded, format!("it holds itself, or has over {MOST_LEVELS} levels")));
        }
        self.path.push(key.clone());
        let value = self.value(object)?;
        self.path.pop();
        Ok((key, value))
    }

    fn tensor(&mut self, array: &Array<'py>) -> PyResult<LazyTensor> {
        let descr = array.dtype();
        let dtype = match dtypes::from_numpy(&descr) {
            Ok(dtype) => dtype,
            Err(error) => return self.tensor(&repacked(array)?.ok_or(error)?),
        };
        let is_native = dtypes::is_native(&descr)?;
        let identity = (address(array).addr(), dtype.clone(), is_native, array.shape().into(), array.strides().into());
        if let Some((_, tensor)) = self.seen.get(&identity) {
            return Ok(tensor.clone());
        }
        let tensor = if is_native && !array.is_aligned() {
            // As void it needs no alignment, and so no copy.
            let void = array.call_method1("view", (format!("V{}", descr.itemsize()),))?;
            LazyTensor::from(from_array(&void.cast_into()?)?).reinterpret(dtype).or_raise()?
        } else {
            LazyTensor::from(from_array(array)?).cast(dtype).or_raise()?
        };
        self.seen.insert(identity, (array.clone(), tensor.clone()));
        Ok(tensor)
    }

    fn name(&self) -> Option<String> {
        self.path.iter().map(Key::to_string).reduce(|name, key| format!("{name}/{key}"))
    }
}

/// A copy of records whose fields overlap or lie out of order, as after `array[["b", "a"]]`. No file has such records.
fn repacked<'py>(array: &Array<'py>) -> PyResult<Option<Array<'py>>> {
    let (descr, repack) = (array.dtype(), array.py().import("numpy.lib.recfunctions")?.getattr("repack_fields")?);
    let packed = repack.call1((&descr, false, true))?;
    if packed.eq(&descr)? { Ok(None) } else { Ok(Some(array.call_method1("astype", (packed,))?.cast_into()?)) }
}

fn to_key(key: &Bound<'_, PyAny>) -> PyResult<Key> {
    if let Ok(text) = key.cast::<PyString>() {
        return Ok(text.to_str()?.into());
    }
    let number = key.extract::<i64>().ok().filter(|_| !key.is_instance_of::<PyBool>());
    number.map(Key::Int).ok_or_else(|| {
        raise(ErrorKind::TypeMismatch, format!("the key {key:?} is neither a str nor an integer of 64 bits"))
    })
}
