"""Arrays to and from any library that speaks the Arrow PyCapsule interface. None of them is imported."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from . import _errors, _native
from ._foreign import is_instance, sharing


class ArrowColumn:
    """What `to_arrow` gives for an array. Pass it to `pyarrow.array`, `polars.Series` or the like."""

    def __init__(self, data: _native.ArrowData) -> None:
        self._data = data

    def __arrow_c_schema__(self) -> object:
        return self._data.schema()

    def __arrow_c_array__(self, requested_schema: object = None) -> tuple[object, object]:
        return self._data.schema(), self._data.array()


class ArrowTable(ArrowColumn):
    """What `to_arrow` gives for a dict. Pass it to `pyarrow.table`, `polars.DataFrame` or the like."""

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._data.stream()


def to_arrow(obj: object) -> ArrowColumn | ArrowTable:
    """An array as an Arrow column, or a dict of arrays as a table, with the first axis as rows.

    A vector becomes a plain column, any other array an `arrow.fixed_shape_tensor`, and a list of arrays that differ
    in length an `arrow.variable_shape_tensor`. Row-major arrays outside such lists are not copied, except for bools, so
    leave them unchanged while the Arrow data is in use.

    >>> import pyarrow
    >>> pyarrow.table(tc.to_arrow({"image": np.zeros((5, 2, 2)), "label": np.arange(5)})).shape
    (5, 2)
    """
    with sharing():
        data = _native.ArrowData(dict(obj) if isinstance(obj, Mapping) else obj, False)
    return ArrowColumn(data) if data.is_column else ArrowTable(data)


def speaks_arrow(obj: object) -> bool:
    return hasattr(obj, "__arrow_c_array__") or hasattr(obj, "__arrow_c_stream__")


class NamedArray(np.ndarray[Any, Any]):
    """What `from_arrow` gives for a tensor with named axes. Arrays that are made from it have no names."""

    dim_names: tuple[str, ...] | None = None

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else np.asarray(array)


def has_dim_names(obj: Any) -> bool:
    return (isinstance(obj, NamedArray) or is_instance(obj, "pyarrow", "Tensor")) and any(obj.dim_names or ())


def named_tensor(obj: Any) -> _native.Lazy:
    """What to save for an object that `has_dim_names`."""
    array = np.asarray(obj) if isinstance(obj, NamedArray) else obj.to_numpy()
    return _native.with_dim_names(array, list(obj.dim_names))


def _as_arrays(tree: Any) -> Any:
    if isinstance(tree, dict):
        return {name: _as_arrays(column) for name, column in tree.items()}
    if isinstance(tree, list):
        return [_as_arrays(row) for row in tree]
    if tree is None:
        return None
    array = _native.view_of(tree)
    if tree.dim_names:
        array = array.view(NamedArray)
        array.dim_names = tuple(tree.dim_names)
    return array


def from_arrow(obj: object) -> Any:
    """An Arrow array or chunked array as a NumPy array, or a table, batch or stream as a dict of them.

    A column of `arrow.variable_shape_tensor` gives a list. Arrays are read-only views of the Arrow memory, except that
    bools and columns of several chunks are copied. Nulls, lists of different lengths and columns that hold no numbers
    are an error. An array with named axes has them as `dim_names`, which `save` and `to_arrow` keep, and `np.asarray`
    drops. A table's metadata is not given.

    >>> import pyarrow
    >>> tc.from_arrow(pyarrow.table({"label": [3, 1]}))
    {'label': array([3, 1])}
    """
    if not speaks_arrow(obj):
        raise _errors.TypeError(f"{type(obj).__name__} has neither __arrow_c_array__ nor __arrow_c_stream__")
    return _as_arrays(_native.from_arrow(obj)[0])
