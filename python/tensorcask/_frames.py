"""pandas' frames and columns, as arrays that hold their values exactly."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _errors


def from_column(column: Any) -> NDArray[Any]:
    """`np.asarray` would turn integers with a missing value into floats."""
    if isinstance(column.dtype, np.dtype) and not column.dtype.hasobject:
        return np.asarray(column)
    dtype = getattr(column.dtype, "numpy_dtype", None)
    if column.isna().any() and not (dtype is not None and dtype.kind == "f"):
        raise _errors.TypeError(f"the column {column.name!r} has missing values; fill them in with .fillna()")
    array = np.asarray(column.to_numpy(dtype, na_value=np.nan) if dtype is not None and dtype.kind == "f" else column)
    if array.dtype == object and all(isinstance(item, str) for item in array):
        return array.astype(str)
    return array


def from_frame(frame: Any) -> object:
    """A matrix if all columns have one dtype, and else a dict of the columns."""
    dtypes = set(frame.dtypes)
    if all(isinstance(dtype, np.dtype) and not dtype.hasobject for dtype in dtypes) and len(dtypes) <= 1:
        return np.asarray(frame)
    return columns_of(frame)


def columns_of(frame: Any) -> dict[Any, NDArray[Any]]:
    if not frame.columns.is_unique:
        raise _errors.ValueError("the DataFrame is saved column by column, so their names must be distinct")
    return {name: from_column(column) for name, column in frame.items()}
