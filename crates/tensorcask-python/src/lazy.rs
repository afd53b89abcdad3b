//! Tensors that have not been read yet.

use numpy::{PyArrayDescrMethods, PyReadonlyArray1, PyUntypedArrayMethods};
use pyo3::{
    IntoPyObjectExt,
    exceptions::PyOverflowError,
    intern,
    prelude::*,
    types::{PyBool, PyBytes, PyInt, PySlice, PyString, PyTuple},
};
use tensorcask::{ErrorKind, Index, LazyTensor};

use crate::{
    arrays::{Access, Array, fill_array, private_view, to_array},
    dtypes,
    errors::{OrRaise, raise},
    from_python::to_value,
    to_python::{Delivery, load, remember_dim_names},
    work::detached,
};

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Lazy>()
}

/// An integer, with those beyond 64 bits clipped, or `None` for another kind of object.
fn position(object: &Bound<'_, PyAny>) -> Option<i64> {
    match object.extract::<i64>() {
        Ok(at) => Some(at.max(-i64::MAX)),
        Err(error) if error.is_instance_of::<PyOverflowError>(object.py()) => {
            Some(if object.lt(0).ok()? { -i64::MAX } else { i64::MAX })
        }
        Err(_) => None,
    }
}

fn to_index(item: &Bound<'_, PyAny>) -> PyResult<Index> {
    let invalid = || {
        let known = "integers, slices, ..., None, and arrays of integers or bools";
        raise(ErrorKind::OutOfBounds, format!("{item:?} is no index of a lazy tensor; there are {known}"))
    };
    if item.is_instance_of::<PySlice>() {
        let part = |name| match item.getattr(name)? {
            part if part.is_none() => Ok(None),
            part => position(&part).map(Some).ok_or_else(invalid),
        };
        let py = item.py();
        let (start, stop) = (part(intern!(py, "start"))?, part(intern!(py, "stop"))?);
        Ok(Index::Range { start, stop, step: part(intern!(py, "step"))?.unwrap_or(1) })
    } else if item.is_none() {
        Ok(Index::NewAxis)
    } else if item.is(item.py().Ellipsis()) {
        Ok(Index::Ellipsis)
    } else {
        position(item).filter(|_| !item.is_instance_of::<PyBool>()).map(Index::At).ok_or_else(invalid)
    }
}

/// What stands between the brackets in NumPy's basic indexing, as objects or as text.
pub(crate) fn to_indices(index: &Bound<'_, PyAny>) -> PyResult<Vec<Index>> {
    if let Ok(text) = index.cast::<PyString>() {
        Index::parse(text.to_str()?).or_raise()
    } else if let Ok(items) = index.cast::<PyTuple>() {
        let indices: Vec<_> = items.iter().map(|item| to_index(&item)).collect::<PyResult<_>>()?;
        // NumPy raises an IndexError for this.
        if indices.iter().filter(|&&index| index == Index::Ellipsis).count() > 1 {
            return Err(raise(ErrorKind::OutOfBounds, "an index can have only one ellipsis"));
        }
        Ok(indices)
    } else {
        Ok(vec![to_index(index)?])
    }
}

/// Whether `item` is an `int`, an `np.int64` or a slice.
fn is_usual_index(item: &Bound<'_, PyAny>) -> bool {
    item.is_exact_instance_of::<PyInt>()
        || item.is_exact_instance_of::<PySlice>()
        || item.get_type().is(numpy::dtype::<i64>(item.py()).typeobj())
}

/// `LazyTensor` in `_lazy.py` is its public face.
#[pyclass(frozen, module = "tensorcask._native")]
pub(crate) struct Lazy(pub(crate) LazyTensor);

#[pymethods]
impl Lazy {
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.shape())
    }

    /// NumPy's dtype, or the name of one that arrays cannot have.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        match self.0.dtype() {
            dtype if dtypes::has_numpy_form(dtype) => Ok(dtypes::to_numpy(py, dtype)?.into_any()),
            dtype => dtype.to_string().into_bound_py_any(py),
        }
    }

    #[getter]
    fn dtype_name(&self) -> String {
        self.0.dtype().to_string()
    }

    #[getter]
    fn dim_names(&self) -> Option<Vec<String>> {
        self.0.dim_names().map(Vec::from)
    }

    #[getter]
    fn chunk_shape(&self) -> Vec<usize> {
        self.0.chunk_shape()
    }

    #[getter]
    fn chunks(&self) -> Option<Vec<usize>> {
        self.0.chunks().map(Vec::from)
    }

    #[getter]
    fn fill_value(&self) -> Option<Self> {
        self.0.fill_value().map(|value| Self(value.into()))
    }

    #[getter]
    fn nbytes(&self) -> u64 {
        self.0.byte_len()
    }

    fn with_chunks(&self, shape: Vec<usize>) -> PyResult<Self> {
        self.0.clone().with_chunks(&shape).map(Self).or_raise()
    }

    fn slice(&self, index: &Bound<'_, PyAny>) -> PyResult<Self> {
        self.0.slice(&to_indices(index)?).map(Self).or_raise()
    }

    fn permute(&self, axes: Vec<usize>) -> PyResult<Self> {
        self.0.permute(&axes).map(Self).or_raise()
    }

    fn reshape(&self, shape: Vec<usize>) -> PyResult<Self> {
        self.0.reshape(&shape).map(Self).or_raise()
    }

    /// A dense array of any library, whose memory it shares.
    #[staticmethod]
    fn of_array(array: &Bound<'_, PyAny>) -> PyResult<Self> {
        match to_value(array)?.as_tensor() {
            Some(tensor) => Ok(Self(tensor.clone())),
            None => {
                Err(raise(ErrorKind::TypeMismatch, format!("expected a dense array, not {}", array.get_type().name()?)))
            }
        }
    }

    /// Joins lazy tensors and arrays.
    #[staticmethod]
    fn concatenate(parts: Vec<Bound<'_, PyAny>>, axis: usize) -> PyResult<Self> {
        let parts: Vec<_> = parts.iter().map(|part| Ok(Self::of_array(part)?.0)).collect::<PyResult<_>>()?;
        LazyTensor::concat_along(axis, &parts).map(Self).or_raise()
    }

    /// Takes the points of each step in turn, then permutes and reshapes the result.
    fn take(
        &self,
        steps: Vec<Vec<(usize, PyReadonlyArray1<'_, i64>)>>,
        axes: Vec<usize>,
        shape: Vec<usize>,
    ) -> PyResult<Self> {
        let mut tensor = self.0.clone();
        for step in &steps {
            let points = step.iter().map(|(axis, indices)| Ok((*axis, indices.as_slice()?)));
            tensor = tensor.take_points(&points.collect::<PyResult<Vec<_>>>()?).or_raise()?;
        }
        tensor.permute(&axes).and_then(|tensor| tensor.reshape(&shape)).map(Self).or_raise()
    }

    fn cast(&self, dtype: &Bound<'_, PyAny>) -> PyResult<Self> {
        self.0.cast(dtypes::from_argument(dtype)?).map(Self).or_raise()
    }

    fn cast_checked(&self, dtype: &Bound<'_, PyAny>) -> PyResult<Self> {
        self.0.cast_checked(dtypes::from_argument(dtype)?).map(Self).or_raise()
    }

    fn reinterpret(&self, dtype: &Bound<'_, PyAny>) -> PyResult<Self> {
        self.0.reinterpret(dtypes::from_argument(dtype)?).map(Self).or_raise()
    }

    fn load<'py>(&self, py: Python<'py>, delivery: Delivery<'py>) -> PyResult<Bound<'py, PyAny>> {
        load(py, &self.0.clone().into(), &delivery)
    }

    /// What `index` selects, as a NumPy array or with `views` a view, if it has only integers and slices. Rows are asked
    /// for in loops, so they are spared the general rules.
    fn load_slice<'py>(&self, index: &Bound<'py, PyAny>, views: bool) -> PyResult<Option<Bound<'py, PyAny>>> {
        let py = index.py();
        let is_usual = match index.cast_exact::<PyTuple>() {
            Ok(items) => items.iter().all(|item| is_usual_index(&item)),
            Err(_) => is_usual_index(index),
        };
        if !is_usual {
            return Ok(None);
        }
        let part = self.0.slice(&to_indices(index)?).or_raise()?;
        let array = match views.then(|| part.view()) {
            _ if part.dtype().item_size().is_none() => return Ok(None),
            Some(Err(_)) => return Ok(None),
            Some(Ok(view)) => to_array(py, view, Access::ReadOnly)?,
            None => to_array(py, detached(py, || part.load_aligned())?, Access::Writable)?,
        };
        remember_dim_names(&array, &part).map(|()| Some(array.into_any()))
    }

    /// A read-only array in a mapping of its own, for consumers that ignore that mark; `None` if there can be none.
    fn private_view<'py>(&self, py: Python<'py>) -> PyResult<Option<Array<'py>>> {
        let view = self.0.dtype().item_size().and_then(|_| py.detach(|| private_view(&self.0)));
        view.map(|view| to_array(py, view, Access::ReadOnly)).transpose()
    }

    /// Reads straight into `out` and gives true, or gives false if its layout or dtype does not allow that.
    fn read_into(&self, out: &Array<'_>) -> PyResult<bool> {
        let (descr, dtype) = (out.dtype(), self.0.dtype());
        let fits = out.is_c_contiguous() && out.shape() == self.0.shape() && dtype.item_size().is_some();
        if !fits || !descr.is_equiv_to(&dtypes::to_numpy(out.py(), dtype)?) {
            return Ok(false);
        }
        fill_array(out, |bytes| detached(out.py(), || self.0.read_into(bytes))).map(|()| true)
    }

    fn tobytes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        let len = isize::try_from(self.0.byte_len())? as usize;
        PyBytes::new_with(py, len, |bytes| detached(py, || self.0.read_into(bytes)))
    }
}
