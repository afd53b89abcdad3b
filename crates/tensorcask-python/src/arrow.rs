//! The Arrow PyCapsule interface, in both directions. Its public face is `_arrow.py`.
#![allow(unsafe_code)]

use std::{
    ffi::{CStr, c_int},
    sync::Arc,
};

use arrow_array::{
    Array, ArrayRef, RecordBatch, RecordBatchIterator, StructArray,
    cast::AsArray,
    ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi_and_data_type},
    ffi_stream::FFI_ArrowArrayStream,
    make_array,
};
use arrow_schema::{ArrowError, DataType, Field, Schema};
use pyo3::{prelude::*, types::PyCapsule};
use tensorcask::{Error, ErrorKind, Map, Result, Value, arrow_60};

use crate::{
    archive::Archive,
    errors::{OrRaise, raise},
    from_python::to_value,
    lazy::Lazy,
    to_python::{Delivery, load, outline},
    work::detached,
};

const SCHEMA: &CStr = c"arrow_schema";
const ARRAY: &CStr = c"arrow_array";
const STREAM: &CStr = c"arrow_array_stream";

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(from_arrow, module)?)?;
    module.add_function(wrap_pyfunction!(with_dim_names, module)?)?;
    module.add_function(wrap_pyfunction!(view_of, module)?)?;
    module.add_class::<ArrowData>()
}

fn refused(error: ArrowError) -> Error {
    Error::new(ErrorKind::InvalidArgument, error.to_string())
}

/// `value` with the tensors that lie in a mapped file as views of it.
fn viewed(value: &Value) -> Value {
    match value {
        Value::Tensor(tensor) => tensor.view().map_or_else(|_| value.clone(), Value::from),
        Value::List(items) => Value::List(items.iter().map(viewed).collect()),
        Value::Map(map) => map.iter().map(|(key, item)| (key.clone(), viewed(item))).collect::<Map>().into(),
        _ => value.clone(),
    }
}

/// A table, or its only column.
#[pyclass(frozen, module = "tensorcask._native")]
struct ArrowData {
    batch: RecordBatch,
    #[pyo3(get)]
    is_column: bool,
}

#[pymethods]
impl ArrowData {
    #[new]
    fn new(object: &Bound<'_, PyAny>, views: bool) -> PyResult<Self> {
        let columns = |archive: &tensorcask::Archive| match archive.root() {
            Value::Tensor(_) => archive.tensors().map(|tensors| Map::from_iter(tensors).into()),
            root => Ok(root.clone()),
        };
        let value = match object.cast::<Archive>() {
            Ok(archive) => archive.get().look_up(columns).or_raise()?,
            Err(_) => to_value(object)?,
        };
        let value = if views { viewed(&value) } else { value };
        let batch = detached(object.py(), || arrow_60::to_batch(&value))?;
        let is_column = value.as_tensor().is_some() || (value.as_list().is_some() && batch.num_columns() == 1);
        Ok(Self { batch, is_column })
    }

    fn schema<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let schema = self.batch.schema_ref();
        let schema = if self.is_column { schema.field(0).try_into() } else { FFI_ArrowSchema::try_from(&**schema) };
        PyCapsule::new_with_value(py, schema.map_err(refused).or_raise()?, SCHEMA)
    }

    fn array<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let data =
            if self.is_column { self.batch.column(0).to_data() } else { StructArray::from(self.batch.clone()).into() };
        PyCapsule::new_with_value(py, FFI_ArrowArray::new(&data), ARRAY)
    }

    fn stream<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let batches = RecordBatchIterator::new([Ok(self.batch.clone())], self.batch.schema());
        PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(Box::new(batches)), STREAM)
    }
}

fn import(array: FFI_ArrowArray, field: &Field) -> Result<ArrayRef> {
    // SAFETY: by the C data interface, the producer gives an array of the type of the schema that came with it.
    let mut data = unsafe { from_ffi_and_data_type(array, field.data_type().clone()) }.map_err(refused)?;
    data.align_buffers();
    data.validate().map_err(refused)?;
    Ok(make_array(data))
}

fn field_of(schema: &FFI_ArrowSchema) -> Result<Field> {
    if schema.release().is_none() {
        return Err(Error::new(ErrorKind::InvalidArgument, "the Arrow schema has been used up"));
    }
    Field::try_from(schema).map_err(refused)
}

/// Calls a function of a stream that has not been released.
fn call<T>(
    stream: &mut FFI_ArrowArrayStream,
    function: Option<unsafe extern "C" fn(*mut FFI_ArrowArrayStream, *mut T) -> c_int>,
    mut out: T,
) -> Result<T> {
    let function = function.filter(|_| stream.release().is_some());
    let function =
        function.ok_or_else(|| Error::new(ErrorKind::InvalidArgument, "the Arrow stream has been used up"))?;
    // SAFETY: the stream is live, and `out` is the empty struct that this function of it fills.
    let code = unsafe { function(stream, &raw mut out) };
    if code == 0 {
        return Ok(out);
    }
    // SAFETY: after a failure, the stream gives null or a C string that lasts until its next call.
    let cause = unsafe {
        let text = stream.get_last_error().map(|last_error| last_error(stream)).filter(|text| !text.is_null());
        text.map_or_else(|| format!("error {code}"), |text| CStr::from_ptr(text).to_string_lossy().into_owned())
    };
    Err(Error::new(ErrorKind::Io, format!("the Arrow stream failed: {cause}")))
}

/// arrow-rs reads only streams of tables, and a chunked array is a stream of columns.
fn drain(mut stream: FFI_ArrowArrayStream) -> Result<(Field, Vec<ArrayRef>)> {
    let (get_schema, get_next) = (stream.get_schema(), stream.get_next());
    let (field, mut arrays) = (field_of(&call(&mut stream, get_schema, FFI_ArrowSchema::empty())?)?, Vec::new());
    loop {
        match call(&mut stream, get_next, FFI_ArrowArray::empty())? {
            array if array.is_released() => return Ok((field, arrays)),
            array => arrays.push(import(array, &field)?),
        }
    }
}

/// A map and the metadata for a table, which comes as a plain struct, and else what the column holds.
fn tree(field: Field, arrays: Vec<ArrayRef>) -> Result<(Value, Map)> {
    let metadata = field.metadata().iter().map(|(key, value)| (key.as_str(), value.as_str())).collect();
    let (is_table, schema) = match field.data_type() {
        DataType::Struct(fields) if field.extension_type_name().is_none() => (true, Schema::new(fields.clone())),
        _ => (false, Schema::new([Arc::new(field.with_name("").with_nullable(true))])),
    };
    let schema = Arc::new(schema);
    let batch = |array: ArrayRef| match is_table {
        true if array.null_count() > 0 => Err(Error::new(ErrorKind::Unsupported, "a row of the table is null")),
        true => Ok(RecordBatch::from(array.as_struct())),
        false => RecordBatch::try_new(schema.clone(), vec![array]).map_err(refused),
    };
    let table = arrow_60::from_batches(&schema, &arrays.into_iter().map(batch).collect::<Result<Vec<_>>>()?)?;
    Ok(if is_table { (table, metadata) } else { (table.get("").cloned().unwrap_or_default(), Map::new()) })
}

/// The arrays in `object`, as lazy tensors. A table's metadata comes with them.
#[pyfunction]
fn from_arrow<'py>(object: &Bound<'py, PyAny>) -> PyResult<(Bound<'py, PyAny>, Bound<'py, PyAny>)> {
    let py = object.py();
    let (value, metadata) = if object.hasattr("__arrow_c_array__")? {
        let capsules: (Bound<'py, PyCapsule>, Bound<'py, PyCapsule>) =
            object.call_method0("__arrow_c_array__")?.extract()?;
        let (schema, array) = (capsules.0.pointer_checked(Some(SCHEMA))?, capsules.1.pointer_checked(Some(ARRAY))?);
        // SAFETY: capsules of these names hold these structs. The array is moved out, as the interface asks.
        let (schema, array) = unsafe { (schema.cast().as_ref(), FFI_ArrowArray::from_raw(array.cast().as_ptr())) };
        let field = field_of(schema).or_raise()?;
        detached(py, || match array.is_released() {
            true => Err(Error::new(ErrorKind::InvalidArgument, "the Arrow array has been used up")),
            false => tree(field.clone(), vec![import(array, &field)?]),
        })?
    } else {
        let capsule = object.call_method0("__arrow_c_stream__")?.cast_into::<PyCapsule>()?;
        let stream = capsule.pointer_checked(Some(STREAM))?;
        // SAFETY: a capsule of this name holds this struct, which is moved out.
        let stream = unsafe { FFI_ArrowArrayStream::from_raw(stream.cast().as_ptr()) };
        detached(py, || drain(stream).and_then(|(field, arrays)| tree(field, arrays)))?
    };
    Ok((outline(py, &value)?, outline(py, &metadata.into())?))
}

/// A lazy tensor as an array: a read-only view where that can be done.
#[pyfunction]
fn view_of<'py>(py: Python<'py>, tensor: &Lazy) -> PyResult<Bound<'py, PyAny>> {
    load(py, &tensor.0.clone().into(), &Delivery { views: true, ..Delivery::default() })
}

/// An array as a lazy tensor with named axes.
#[pyfunction]
fn with_dim_names(array: &Bound<'_, PyAny>, names: Vec<String>) -> PyResult<Lazy> {
    let value = to_value(array)?;
    let tensor = value.as_tensor().ok_or_else(|| raise(ErrorKind::TypeMismatch, "only an array has axes to name"))?;
    tensor.clone().with_dim_names(names).map(Lazy).or_raise()
}
