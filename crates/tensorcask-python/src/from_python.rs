//! Python objects as values.

use std::collections::HashMap;

use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::{
    prelude::*,
    types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple},
};
use tensorcask::{DType, ErrorKind, Format, Key, LazyTensor, Map, PythonTypes, Value};

use crate::{
    archive::Archive,
    arrays::{Array, address, from_array},
    dtypes,
    errors::{OrRaise, annotate, raise},
    labelled,
    lazy::Lazy,
    sliceable::Pieces,
};

/// As deep as files are read by default. It also ends the walk through a container that holds itself.
const MAX_DEPTH: usize = 128;

/// `object` as a tree whose tensors share the memory of its arrays.
pub(crate) fn to_value(object: &Bound<'_, PyAny>) -> PyResult<Value> {
    Walk::default().finish(object).map(|saved| saved.value)
}

/// What is saved for an object.
pub(crate) struct Saved {
    pub(crate) value: Value,
    /// The types that the tree does not show.
    pub(crate) types: PythonTypes,
    pub(crate) attributes: Vec<Attributes>,
}

/// The attributes that a tensor or a group brings along.
pub(crate) struct Attributes {
    pub(crate) name: String,
    pub(crate) entries: Map,
    /// Whether a format without attributes may leave them out, as reading a lazy tensor into an array does.
    pub(crate) is_optional: bool,
}

/// What to write to a file of `format`. Arrays that are not in memory are read during this thread's next calls.
pub(crate) fn to_saved(object: &Bound<'_, PyAny>, format: Option<Format>) -> PyResult<Saved> {
    let loaded = || Ok::<_, PyErr>(object.py().import("tensorcask._dim_names")?.getattr("LOADED")?.cast_into()?);
    let loaded = format.is_some_and(Format::has_dim_names).then(loaded).transpose()?;
    Walk { keeps_types: true, reads_later: true, loaded, ..Walk::default() }.finish(object)
}

pub(crate) fn to_typed_value(object: &Bound<'_, PyAny>) -> PyResult<(Value, PythonTypes)> {
    Walk { keeps_types: true, ..Walk::default() }.finish(object).map(|saved| (saved.value, saved.types))
}

/// What an object is saved as. `Plain` in `_objects.py` is its Python form.
#[derive(FromPyObject)]
struct Plain<'py> {
    value: Bound<'py, PyAny>,
    description: Option<Bound<'py, PyDict>>,
    members: Option<Bound<'py, PyDict>>,
    is_torch: bool,
    attributes: Option<Bound<'py, PyDict>>,
    device_view: Option<String>,
    pieces: Option<Pieces>,
    dim_names: Option<Vec<String>>,
}

fn holds_tensor(value: &Value) -> bool {
    match value {
        Value::List(items) => items.iter().any(holds_tensor),
        Value::Map(map) => map.iter().any(|(_, value)| holds_tensor(value)),
        _ => value.as_tensor().is_some(),
    }
}

/// What makes two arrays the same view of the same memory.
type Identity = (usize, DType, bool, Vec<usize>, Vec<isize>);

#[derive(Default)]
struct Walk<'py> {
    /// The keys on the way to the current object. After an error, they lead to its cause.
    path: Vec<Key>,
    /// The levels above the root, which is an attribute if there are any.
    depth: usize,
    /// The addresses of the tensors whose attributes lead here.
    owners: Vec<usize>,
    /// Equal views become one tensor, which formats that know ties store once. The array keeps its address taken.
    seen: HashMap<Identity, (Array<'py>, LazyTensor)>,
    /// The same for the tensors on a device.
    device_views: HashMap<String, Bound<'py, PyAny>>,
    keeps_types: bool,
    /// Whether [`Pieces`] are left unread.
    reads_later: bool,
    /// If the target has a place for dimension names: the arrays that were loaded with some, by their `id`.
    loaded: Option<Bound<'py, PyDict>>,
    types: PythonTypes,
    /// The paths of NumPy's arrays, which are told from torch's tensors where a tree has both.
    arrays: Vec<String>,
    /// The attributes of tensors that hold tensors, by their paths, until the nearest dict takes them.
    beside: Vec<(String, Value)>,
    attributes: Vec<Attributes>,
}

impl<'py> Walk<'py> {
    fn finish(mut self, object: &Bound<'py, PyAny>) -> PyResult<Saved> {
        let value = self.value(object).map_err(|error| annotate(object.py(), error, self.name()))?;
        if let Some((path, _)) = self.beside.first() {
            let cause = format!("the attribute {:?} of a tensor holds a tensor; put the two in a dict", &path[1..]);
            return Err(raise(ErrorKind::Lossy, cause));
        }
        if self.types.is_torch() {
            for path in self.arrays {
                self.types.insert(path, Map::from_iter([("type", "numpy")]));
            }
        }
        Ok(Saved { value, types: self.types, attributes: self.attributes })
    }

    /// The path of the current object, as [`PythonTypes`] spells it.
    fn type_path(&self) -> String {
        self.path.iter().fold(String::new(), |path, key| path + "/" + &key.to_string())
    }

    /// Adds to the description of the current object. The values in `description` have `types` of their own.
    fn describe(&mut self, mut description: Map, types: &PythonTypes) {
        let path = self.type_path();
        let mut merged = self.types.get(&path).cloned().unwrap_or_default();
        let mut all = PythonTypes::new();
        for earlier in [merged.remove("types"), description.remove("types")] {
            all.extend_below("", &earlier.and_then(|it| it.as_map().cloned()).unwrap_or_default().into());
        }
        all.extend_below("", types);
        merged.extend(description.iter().map(|(key, value)| (key.clone(), value.clone())));
        merged.extend((!all.is_empty()).then(|| ("types", all.as_map().clone())));
        self.types.insert(path, merged);
    }

    fn value(&mut self, object: &Bound<'py, PyAny>) -> PyResult<Value> {
        if self.keeps_types && object.is_instance_of::<PyUntypedArray>() {
            self.arrays.push(self.type_path());
        }
        let value = match self.plain(object)? {
            Some(value) => value,
            None => self.other(object)?,
        };
        if self.keeps_types
            && value.as_tensor().is_some_and(|tensor| tensor.rank() == 0)
            && object.is_instance(&object.py().import("numpy")?.getattr("generic")?)?
        {
            self.arrays.push(self.type_path());
        }
        match &self.loaded {
            Some(loaded) if !loaded.is_empty() && loaded.contains(object.as_ptr().addr())? => {
                let names = object.py().import("tensorcask._dim_names")?.call_method1("names_of", (object,))?;
                self.named(value, names.extract()?)
            }
            _ => Ok(value),
        }
    }

    /// A tensor with names that the user has not asked for, and so only if the target has a place for them.
    fn named(&self, value: Value, names: Option<Vec<String>>) -> PyResult<Value> {
        match (value.as_tensor(), names.filter(|_| self.loaded.is_some())) {
            (Some(tensor), Some(names)) => Ok(tensor.clone().with_dim_names(names).or_raise()?.into()),
            _ => Ok(value),
        }
    }

    /// Any object but the plain ones. `to_plain` in `_objects.py` gives a plain one for it, such as a tagged dict.
    fn other(&mut self, object: &Bound<'py, PyAny>) -> PyResult<Value> {
        let mut plain: Plain =
            object.py().import("tensorcask._objects")?.call_method1("to_plain", (object,))?.extract()?;
        if let Some(view) = plain.device_view.take() {
            plain.value = self.device_views.entry(view).or_insert(plain.value).clone();
        }
        let arrays = self.arrays.len();
        let value = self.plain(&plain.value)?.ok_or_else(|| {
            let kind = object.get_type().fully_qualified_name().map_or("this".into(), |name| name.to_string());
            let cause =
                format!("{kind} cannot be saved; files hold arrays, dicts, lists, numbers, str, bytes and None");
            raise(ErrorKind::TypeMismatch, cause)
        })?;
        let value = match plain.pieces.zip(value.as_tensor().map(LazyTensor::dtype)) {
            // Elements of under a byte cannot be cut into chunks.
            Some((pieces, dtype)) if self.reads_later && dtype.item_size().is_some() => {
                pieces.lazily(dtype.clone(), self.name())?.into()
            }
            Some((pieces, _)) => pieces.load(object.py())?.into(),
            None => value,
        };
        let value = self.named(value, plain.dim_names)?;
        if value.is_sparse() {
            self.arrays.truncate(arrays);
        }
        if !self.keeps_types {
            return Ok(value);
        }
        if plain.is_torch {
            self.types.set_torch(true);
        }
        if let Some(description) = plain.description {
            let (description, types) = to_typed_value(&description)?;
            self.describe(description.as_map().cloned().unwrap_or_default(), &types);
        }
        for (below, entries) in plain.attributes.into_iter().flatten() {
            let name = self.name().into_iter().chain(Some(below.extract::<String>()?).filter(|it| !it.is_empty()));
            self.attributes.push(Attributes {
                name: name.collect::<Vec<_>>().join("/"),
                entries: to_value(&entries)?.as_map().cloned().unwrap_or_default(),
                is_optional: plain.value.is_instance_of::<Lazy>(),
            });
        }
        // An attribute may lead back to its tensor.
        if let Some(members) = plain.members.filter(|_| !self.owners.contains(&object.as_ptr().addr())) {
            self.owners.push(object.as_ptr().addr());
            for (name, attribute) in members {
                self.attribute(name.extract()?, &attribute)?;
            }
            self.owners.pop();
        }
        Ok(value)
    }

    /// An attribute of a tensor gets a name beside it if it holds a tensor, and is else a part of its type.
    fn attribute(&mut self, name: String, attribute: &Bound<'py, PyAny>) -> PyResult<()> {
        let owner = self.type_path();
        let known = |part: &str| self.types.get(&owner).and_then(|description| description.get(part)).cloned();
        let (names, attributes) = (known("tensor_attributes"), known("attributes"));
        let depth = self.depth + self.path.len() + 1;
        let mut walk = Walk { keeps_types: true, depth, owners: self.owners.clone(), ..Walk::default() };
        let converted = walk.check_depth().and_then(|()| walk.value(attribute));
        match converted {
            Ok(value) if holds_tensor(&value) => {
                let path = format!("{owner}/{name}");
                self.types.extend_below(&path, &walk.types);
                self.arrays.extend(walk.arrays.into_iter().map(|inner| format!("{path}{inner}")));
                self.beside.push((path.clone(), value));
                self.beside.extend(walk.beside.into_iter().map(|(inner, value)| (format!("{path}{inner}"), value)));
                let mut names = names.and_then(|names| names.as_list().map(<[_]>::to_vec)).unwrap_or_default();
                names.push(name.into());
                self.describe(Map::from_iter([("tensor_attributes", names)]), &PythonTypes::new());
            }
            Ok(value) => {
                let mut types = PythonTypes::new();
                types.extend_below(&format!("/attributes/{name}"), &walk.types);
                let mut attributes = attributes.and_then(|all| all.as_map().cloned()).unwrap_or_default();
                attributes.insert(name, value);
                self.describe(Map::from_iter([("attributes", attributes)]), &types);
            }
            // Libraries hang hooks and the like on tensors, which are code and no state.
            Err(_) if name.starts_with('_') || attribute.is_callable() => {}
            Err(error) => {
                self.path.push(name.into());
                return Err(error);
            }
        }
        Ok(())
    }

    fn plain(&mut self, object: &Bound<'py, PyAny>) -> PyResult<Option<Value>> {
        Ok(Some(if let Ok(array) = object.cast_exact::<PyUntypedArray>() {
            self.tensor(array)?.into()
        } else if let Ok(dict) = object.cast_exact::<PyDict>() {
            // A copy, since `to_plain` lets other threads run.
            self.map(&dict.copy()?)?.into()
        } else if object.is_exact_instance_of::<PyList>() || object.is_exact_instance_of::<PyTuple>() {
            if self.keeps_types && object.is_exact_instance_of::<PyTuple>() {
                self.types.insert(self.type_path(), Map::from_iter([("type", "tuple")]));
            }
            let items = (0..).zip(object.try_iter()?).map(|(at, item)| self.child(Key::Int(at), &item?));
            items.collect::<PyResult<Vec<_>>>()?.into()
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
        } else if let Ok(archive) = object.cast::<Archive>() {
            self.types.extend_below(&self.type_path(), archive.get().0.python_types());
            archive.get().value(None)?.clone()
        } else if object.is_none() {
            Value::Null
        } else {
            return Ok(labelled::to_value(object));
        }))
    }

    fn map(&mut self, dict: &Bound<'py, PyDict>) -> PyResult<Map> {
        let (mut map, first_beside) = (Map::new(), self.beside.len());
        let (mut originals, mut original_types) = (Map::new(), PythonTypes::new());
        for (original, value) in dict.iter() {
            let key = match to_key(&original) {
                Ok(key) => key,
                Err(refusal) if self.keeps_types => {
                    let typed = to_typed_value(&original).ok().filter(|(key, _)| !holds_tensor(key));
                    let (plain, types) = typed.ok_or(refusal)?;
                    let mut spelled = original.repr()?.to_string();
                    while dict.contains(&spelled)? || map.get(&spelled).is_some() {
                        spelled.push('#');
                    }
                    original_types.extend_below(&format!("/keys/{spelled}"), &types);
                    originals.insert(&*spelled, plain);
                    spelled.into()
                }
                Err(refusal) => return Err(refusal),
            };
            map.insert(key.clone(), self.child(key, &value)?);
        }
        if !originals.is_empty() {
            self.describe(Map::from_iter([("keys", originals)]), &original_types);
        }
        let prefix = if self.beside.len() > first_beside { self.type_path().len() + 1 } else { 0 };
        for (path, value) in self.beside.drain(first_beside..) {
            if map.insert(&path[prefix..], value).is_some() {
                let cause = format!("{:?} is both a key and the attribute of a tensor", &path[prefix..]);
                return Err(raise(ErrorKind::InvalidArgument, cause));
            }
        }
        Ok(map)
    }

    fn check_depth(&mut self) -> PyResult<()> {
        if self.depth + self.path.len() < MAX_DEPTH {
            return Ok(());
        }
        self.path.truncate(1);
        Err(raise(ErrorKind::LimitExceeded, format!("it holds itself, or has over {MAX_DEPTH} levels")))
    }

    fn child(&mut self, key: Key, object: &Bound<'py, PyAny>) -> PyResult<Value> {
        self.check_depth()?;
        self.path.push(key);
        let value = self.value(object)?;
        self.path.pop();
        Ok(value)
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
