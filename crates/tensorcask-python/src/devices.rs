//! The native half of `_devices.py`, which moves tensors to and from a GPU.

use std::{
    collections::{HashMap, HashSet},
    io::Read,
    ptr,
    sync::{Mutex, PoisonError},
};

use pyo3::prelude::*;
use tensorcask::{LazyTensor, Value};

use crate::{
    arrays::{Array, fill_array},
    dtypes,
    errors::OrRaise,
    labelled,
    lazy::Lazy,
    streams::RandomAccess,
    to_python::TAG,
    work::detached,
};

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(lazy_of_source, module)?)?;
    module.add_class::<TensorReader>()
}

#[pyfunction]
fn lazy_of_source(source: RandomAccess, dtype: &Bound<'_, PyAny>, shape: Vec<usize>) -> PyResult<Lazy> {
    LazyTensor::from_source(source, dtypes::from_argument(dtype)?, &shape).map(Lazy).or_raise()
}

#[pyclass(frozen, module = "tensorcask._native")]
struct TensorReader(Mutex<Box<dyn Read + Send>>);

#[pymethods]
impl TensorReader {
    #[new]
    fn new(py: Python<'_>, lazy: &Lazy) -> PyResult<Self> {
        Ok(Self(Mutex::new(Box::new(detached(py, || lazy.0.reader())?))))
    }

    /// Fills `out` with the next bytes.
    fn read_into(&self, out: &Array<'_>) -> PyResult<()> {
        let read = |bytes: &mut [u8]| Ok(self.0.lock().unwrap_or_else(PoisonError::into_inner).read_exact(bytes)?);
        fill_array(out, |bytes| detached(out.py(), || read(bytes)))
    }
}

/// What has been made on a device, by the address of the tensor in its tree.
pub(crate) type Uploaded<'py> = HashMap<*const LazyTensor, Bound<'py, PyAny>>;

/// The tensors that stand for themselves, and have elements of whole bytes.
fn collect_dense<'a>(value: &'a Value, tensors: &mut Vec<&'a LazyTensor>) {
    match value {
        _ if labelled::is_labelled(value) => {}
        Value::Tensor(tensor) if tensor.dtype().item_size().is_some() => tensors.push(tensor),
        Value::List(items) => items.iter().for_each(|item| collect_dense(item, tensors)),
        Value::Map(map) if map.get(TAG).is_none() => map.iter().for_each(|(_, item)| collect_dense(item, tensors)),
        _ => {}
    }
}

/// Has `load` of `_devices.py` read the dense tensors of `value` but those to `skip`. Tied ones become one.
pub(crate) fn upload<'py>(
    load: &Bound<'py, PyAny>,
    value: &Value,
    skip: &HashSet<*const LazyTensor>,
) -> PyResult<Uploaded<'py>> {
    let mut tensors = Vec::new();
    collect_dense(value, &mut tensors);
    tensors.retain(|&tensor| !skip.contains(&ptr::from_ref(tensor)));
    let (mut known, mut distinct) = (HashMap::new(), Vec::new());
    let mut numbers = Vec::new();
    for &tensor in &tensors {
        let number = *known.entry(tensor.identity_key()).or_insert(distinct.len());
        if number == distinct.len() {
            distinct.push(Lazy(tensor.clone()));
        }
        numbers.push(number);
    }
    let made: Vec<Option<Bound<'py, PyAny>>> = load.call1((distinct,))?.extract()?;
    let pairs = tensors.iter().zip(numbers);
    Ok(pairs.filter_map(|(&tensor, number)| Some((ptr::from_ref(tensor), made[number].clone()?))).collect())
}
