//! Values as Python objects.

use std::{
    collections::{HashMap, HashSet},
    ptr,
};

use pyo3::{
    IntoPyObjectExt,
    prelude::*,
    types::{PyBytes, PyDict, PyList},
};
use tensorcask::{DType, DTypeKind, Error, ErrorKind, Key, LazyTensor, Map, Number, Tensor, Value};

use crate::{
    arrays::{Access, to_array, unshare},
    devices::{Uploaded, upload},
    dtypes,
    errors::{about, annotate, exception, raise},
    labelled,
    lazy::Lazy,
    work::detached,
};

/// The key under which a map says what it stands for.
pub(crate) const TAG: &str = "__tensorcask__";

/// How tensors are to arrive. `Delivery` in `_frameworks.py` is its Python form.
#[derive(Clone, Default, FromPyObject)]
pub(crate) struct Delivery<'py> {
    /// Whether to give views of a file that lies in memory, where that can be done.
    pub(crate) views: bool,
    /// Whether those views may be written, so that they need a mapping of their own.
    pub(crate) writable_views: bool,
    /// Turns an array into a tensor of another framework.
    pub(crate) wrap: Option<Bound<'py, PyAny>>,
    /// Reads tensors onto a device, without a copy of them in main memory.
    pub(crate) upload: Option<Bound<'py, PyAny>>,
    /// Whether Labels, blocks and maps are to be metatensor's.
    pub(crate) metatensor: bool,
}

/// Reads all tensors in `value` at once, and gives it as it was saved.
pub(crate) fn load<'py>(py: Python<'py>, value: &Value, delivery: &Delivery<'py>) -> PyResult<Bound<'py, PyAny>> {
    load_keeping_arrays(py, value, delivery, std::iter::empty())
}

/// As [`load`], but these tensors within `value` arrive as NumPy arrays whatever the framework.
pub(crate) fn load_keeping_arrays<'a, 'py>(
    py: Python<'py>,
    value: &'a Value,
    delivery: &Delivery<'py>,
    arrays: impl Iterator<Item = &'a LazyTensor>,
) -> PyResult<Bound<'py, PyAny>> {
    let views = delivery.views.then_some(if delivery.writable_views { Access::Writable } else { Access::ReadOnly });
    let arrays = arrays.map(ptr::from_ref).collect();
    let mut all = Vec::new();
    collect(value, &mut all).map_err(exception)?;
    let uploaded = delivery.upload.as_ref().map(|load| upload(load, value, &arrays)).transpose()?.unwrap_or_default();
    all.retain(|&tensor| !uploaded.contains_key(&ptr::from_ref(tensor)));
    let tensors = detached(py, || read_tensors(value, all, views, views == Some(Access::Writable)))?;
    Builder { arrays, uploaded, ..Builder::new(py, value, Some(tensors), delivery.clone()) }.object(value)
}

/// `value`, whose tensors lie in fresh memory that nothing else sees. The arrays take that memory over.
pub(crate) fn adopt<'py>(
    py: Python<'py>,
    value: &Value,
    wrap: Option<&Bound<'py, PyAny>>,
) -> PyResult<Bound<'py, PyAny>> {
    // Fields come by the million, and most are one scalar or one array.
    let tensors = match value {
        Value::Number(_) | Value::Str(_) | Value::Bytes(_) => Tensors::default(),
        Value::Tensor(tensor)
            if tensor.dtype().item_size().is_some()
                && let Ok(view) = tensor.view() =>
        {
            vec![(view, Access::Writable)].into_iter()
        }
        _ => {
            let mut all = Vec::new();
            collect(value, &mut all).map_err(exception)?;
            read_tensors(value, all, Some(Access::Writable), false).map_err(exception)?
        }
    };
    let delivery = Delivery { wrap: wrap.cloned(), ..Delivery::default() };
    Builder::new(py, value, Some(tensors), delivery).object(value)
}

/// `value` with a [`Lazy`] for each tensor, and tagged maps as plain dicts. Nothing is read.
pub(crate) fn outline<'py>(py: Python<'py>, value: &Value) -> PyResult<Bound<'py, PyAny>> {
    Builder::new(py, value, None, Delivery::default()).object(value)
}

/// Lets a save of `array`, which has been read from `tensor`, keep the names of its axes.
pub(crate) fn remember_dim_names(array: &Bound<'_, PyAny>, tensor: &LazyTensor) -> PyResult<()> {
    if let Some(names) = tensor.dim_names() {
        array.py().import("tensorcask._dim_names")?.call_method1("remember", (array, names))?;
    }
    Ok(())
}

/// Tensors that have been read, in the order in which both [`collect`] and [`Builder`] meet them.
type Tensors = std::vec::IntoIter<(Tensor, Access)>;

fn collect<'a>(value: &'a Value, tensors: &mut Vec<&'a LazyTensor>) -> tensorcask::Result<()> {
    match value {
        _ if labelled::is_labelled(value) => {}
        Value::Tensor(tensor) => tensors.push(tensor),
        Value::Unreadable(error) => return Err(error.clone()),
        Value::List(items) => items.iter().try_for_each(|item| collect(item, tensors))?,
        Value::Map(map) => map.iter().try_for_each(|(_, item)| collect(item, tensors))?,
        _ => {}
    }
    Ok(())
}

/// The name of `tensor` within `value`, for messages.
fn name_in(value: &Value, tensor: &LazyTensor) -> Option<String> {
    let within = |key: String, child: &Value| match child {
        Value::Tensor(found) => ptr::eq(found, tensor).then_some(key),
        _ => name_in(child, tensor).map(|rest| format!("{key}/{rest}")),
    };
    match value {
        Value::List(items) => items.iter().enumerate().find_map(|(at, item)| within(at.to_string(), item)),
        Value::Map(map) => map.iter().find_map(|(key, item)| within(key.to_string(), item)),
        _ => None,
    }
}

/// The tensor with elements of whole bytes.
fn unpacked(root: &Value, tensor: &LazyTensor) -> tensorcask::Result<LazyTensor> {
    match tensor.dtype() {
        dtype if let Some(carrier) = dtypes::carrier(dtype) => tensor.cast(carrier),
        dtype if dtypes::has_numpy_form(dtype) => Ok(tensor.clone()),
        dtype => {
            let cast = "dequantize with load(..., dtype=\"float32\") or open(...)[name].astype(\"float32\"), or ";
            let cast = if dtype.kind() == DTypeKind::Quantized { cast } else { "" };
            let cause = format!("arrays cannot hold {dtype}; {cast}take the blocks with open(...)[name].tobytes()");
            Err(Error::new(ErrorKind::TypeMismatch, about(name_in(root, tensor), cause)))
        }
    }
}

/// The tensor in place. NumPy copes with misaligned elements, as older safetensors files have them, so these are
/// viewed as void. torch, which alone gets writable views, does not.
fn view(tensor: &LazyTensor, access: Access) -> Option<Tensor> {
    tensor.view().ok().or_else(|| {
        let size = tensor.dtype().item_size().filter(|_| access == Access::ReadOnly)?;
        tensor.reinterpret(DType::Void(size.try_into().ok()?)).and_then(|void| void.view()).ok()
    })
}

fn read_tensors(
    root: &Value,
    all: Vec<&LazyTensor>,
    views: Option<Access>,
    must_unshare: bool,
) -> tensorcask::Result<Tensors> {
    let all: Vec<_> = all.into_iter().map(|stored| unpacked(root, stored)).collect::<tensorcask::Result<_>>()?;
    let mut viewed: Vec<_> =
        all.iter().map(|tensor| views.and_then(|access| Some((view(tensor, access)?, access)))).collect();
    if must_unshare {
        unshare(&mut viewed);
    }
    let to_load: Vec<_> = all.iter().zip(&viewed).filter(|(_, view)| view.is_none()).map(|pair| pair.0).collect();
    let mut loaded = LazyTensor::load_all(to_load)?.into_iter().map(|tensor| (tensor, Access::Writable));
    Ok(Vec::from_iter(viewed.into_iter().filter_map(|view| view.or_else(|| loaded.next()))).into_iter())
}

struct Builder<'a, 'py> {
    py: Python<'py>,
    root: &'a Value,
    /// `None` in an outline.
    tensors: Option<Tensors>,
    delivery: Delivery<'py>,
    /// What `wrap` has made of the memory at an address, so that tied tensors stay tied on another device.
    made: HashMap<usize, (Tensor, Bound<'py, PyAny>)>,
    /// The tensors that `wrap` is not for.
    arrays: HashSet<*const LazyTensor>,
    uploaded: Uploaded<'py>,
}

impl<'a, 'py> Builder<'a, 'py> {
    fn new(py: Python<'py>, root: &'a Value, tensors: Option<Tensors>, delivery: Delivery<'py>) -> Self {
        Self { py, root, tensors, delivery, made: HashMap::new(), arrays: HashSet::new(), uploaded: Uploaded::new() }
    }

    fn object(&mut self, value: &Value) -> PyResult<Bound<'py, PyAny>> {
        let py = self.py;
        match value {
            _ if self.tensors.is_some() && labelled::is_labelled(value) => labelled::load(py, value, &self.delivery),
            Value::Null => Ok(py.None().into_bound(py)),
            Value::Bool(truth) => truth.into_bound_py_any(py),
            Value::Number(number) => number_object(py, *number),
            Value::Str(text) => text.into_bound_py_any(py),
            Value::Bytes(bytes) => Ok(PyBytes::new(py, bytes).into_any()),
            Value::List(items) => {
                let items: Vec<_> = items.iter().map(|item| self.object(item)).collect::<PyResult<_>>()?;
                Ok(PyList::new(py, items)?.into_any())
            }
            Value::Map(map) => match map.get(TAG).and_then(Value::as_str) {
                Some(tag) if self.tensors.is_some() => self.tagged(tag, map),
                _ => self.dict(map),
            },
            Value::Tensor(tensor) => {
                let array = self.tensor(tensor).map_err(|error| annotate(py, error, name_in(self.root, tensor)))?;
                if self.tensors.is_some() {
                    remember_dim_names(&array, tensor)?;
                }
                Ok(array)
            }
            Value::Unreadable(error) => Err(exception(error.clone())),
            _ => Err(raise(ErrorKind::Unsupported, "the file holds a kind of value that Python has no form for")),
        }
    }

    /// The object that a tagged map stands for. `from_tagged` in `_objects.py` makes it from NumPy arrays.
    fn tagged(&mut self, tag: &str, map: &Map) -> PyResult<Bound<'py, PyAny>> {
        let wrap = self.delivery.wrap.take();
        let parts = self.dict(map);
        self.delivery.wrap = wrap;
        self.py.import("tensorcask._objects")?.call_method1("from_tagged", (tag, parts?, &self.delivery.wrap))
    }

    fn dict(&mut self, map: &Map) -> PyResult<Bound<'py, PyAny>> {
        let dict = PyDict::new(self.py);
        for (key, value) in map.iter() {
            match key {
                Key::Str(text) => dict.set_item(text, self.object(value)?)?,
                Key::Int(number) => dict.set_item(number, self.object(value)?)?,
                other => dict.set_item(other.to_string(), self.object(value)?)?,
            }
        }
        Ok(dict.into_any())
    }

    fn tensor(&mut self, stored: &LazyTensor) -> PyResult<Bound<'py, PyAny>> {
        let py = self.py;
        if let Some(made) = self.uploaded.get(&ptr::from_ref(stored)) {
            return Ok(made.clone());
        }
        let Some((tensor, access)) = self.tensors.as_mut().and_then(Iterator::next) else {
            return Lazy(stored.clone()).into_bound_py_any(py);
        };
        let array = |tensor: Tensor| {
            let is_disguised = tensor.dtype() != stored.dtype();
            let hint = if tensor.dtype().kind() == DTypeKind::Void { "view" } else { "astype" };
            let array = to_array(py, tensor, access)?.into_any();
            if is_disguised { array.call_method1(hint, (dtypes::to_numpy(py, stored.dtype())?,)) } else { Ok(array) }
        };
        let wrap = self.delivery.wrap.as_ref().filter(|_| !self.arrays.contains(&ptr::from_ref(stored)));
        let Some(wrap) = wrap else { return array(tensor) };
        let is_same = |other: &Tensor| {
            (other.dtype(), other.shape(), other.strides()) == (tensor.dtype(), tensor.shape(), tensor.strides())
        };
        if let Some((_, made)) = self.made.get(&tensor.as_ptr().addr()).filter(|(other, _)| is_same(other)) {
            return Ok(made.clone());
        }
        let made = wrap.call1((array(tensor.clone())?,))?;
        self.made.insert(tensor.as_ptr().addr(), (tensor, made.clone()));
        Ok(made)
    }
}

fn number_object(py: Python<'_>, number: Number) -> PyResult<Bound<'_, PyAny>> {
    match (number.as_int::<i64>(), number.as_int::<i128>(), number.as_int::<u128>()) {
        (Some(small), _, _) => small.into_bound_py_any(py),
        (_, Some(wide), _) => wide.into_bound_py_any(py),
        (_, _, Some(wide)) => wide.into_bound_py_any(py),
        _ => number.as_f64().into_bound_py_any(py),
    }
}
