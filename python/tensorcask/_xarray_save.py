"""xarray's objects as trees of arrays, from which `_xarray.py` makes the same objects again."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends.api import DATAARRAY_NAME, DATAARRAY_VARIABLE

from . import _errors, _native, _sliceable
from ._objects import Plain, in_pieces

# Other formats with attributes get dates as numbers with CF's units.
_HOLD_DATES = ("cask", "zarr", "zarr2")
# Its attributes are JSON, and a NumPy value among them would be refused.
_HOLD_PLAIN_ATTRIBUTES = ("safetensors",)
# What decoding moves from the attributes to the encoding, about the names of other variables.
_REFERENCES = xr.conventions.CF_RELATED_DATA

Datasets = dict[str, Any]


def _as_dataset(array: Any) -> Any:
    """As xarray saves a DataArray, and `open_dataarray` expects it."""
    if array.name is not None and array.name not in array.coords and array.name not in array.dims:
        return array.to_dataset()
    dataset = array.to_dataset(name=DATAARRAY_VARIABLE)
    return dataset if array.name is None else dataset.assign_attrs({DATAARRAY_NAME: array.name})


def datasets_of(obj: Any) -> Datasets:
    """By the path of each group, parents first."""
    if isinstance(obj, xr.DataTree):
        return {"" if node is obj else path: node.to_dataset(node is obj) for path, node in obj.subtree_with_keys}
    return {"": _as_dataset(obj) if isinstance(obj, xr.DataArray) else obj}


def _as_strings(name: str, values: Any) -> Any:
    items = values.ravel().tolist()
    for kind in (str, bytes):
        # NumPy would drop a NUL at the end.
        if all(isinstance(item, kind) and item[-1:] not in ("\0", b"\0") for item in items):
            return np.array(items, kind).reshape(values.shape)
    raise _errors.TypeError(f"{name!r} holds objects other than strings, or missing ones; cast it or fill them in")


def _fine_units(variable: Any) -> str:
    """CF's units for dates or durations that more may follow. For a lone one xarray would choose whole days."""
    own = np.datetime_data(variable.dtype)[0] if variable.dtype.kind in "Mm" else "us"
    units = {"s": "seconds", "ms": "milliseconds"}.get(own, "microseconds")
    # cftime knows no finer ones, so they are only for values that need them.
    if own == "ns" and (variable.values.view(np.int64) % 1000)[~np.isnat(variable.values)].any():
        units = "nanoseconds"
    return units if variable.dtype.kind == "m" else f"{units} since 1970-01-01"


def storable(name: Any, variable: Any, format: str | None) -> Any:
    """The variable with a dtype that a file can have. Its values stay as they are, whatever its encoding says."""
    if not all(isinstance(word, str) and word for word in (name, *variable.dims)) or "/" in name:
        raise _errors.TypeError(f"the variable {name!r} and its dimensions need names that are text, without a slash")
    try:
        xr.conventions.ensure_not_multiindex(variable, name)
    except NotImplementedError:
        raise _errors.TypeError(f"{name!r} is a MultiIndex, which no file holds; call reset_index first") from None
    if not isinstance(variable.dtype, np.dtype) and variable.dtype.name not in ("str", "string"):
        raise _errors.TypeError(f"{name!r} has pandas' dtype {variable.dtype}, which no file holds; cast it first")
    attributes = variable.attrs | {key: variable.encoding[key] for key in _REFERENCES if key in variable.encoding}
    chunks = variable.encoding.get("chunks") or variable.encoding.get("chunksizes")
    variable = variable.to_base_variable().copy(deep=False)
    variable.attrs, variable.encoding = attributes, {}
    if variable.dtype.kind == "O" or (format is not None and format not in _HOLD_DATES):
        if variable.dtype.kind in "MmO" and variable.shape[:1] in ((), (1,)) and variable.chunks is None:
            variable.encoding["units"] = _fine_units(variable)
        variable = xr.coders.CFTimedeltaCoder().encode(xr.coders.CFDatetimeCoder().encode(variable, name), name)
    if variable.dtype.kind in "OT":
        variable = xr.Variable(variable.dims, _as_strings(name, variable.values), variable.attrs)
    if variable.dtype.kind == "S" and format == "netcdf":
        # NetCDF has bytes only as characters, along one more axis.
        variable = xr.coding.strings.CharacterArrayCoder().encode(variable, name)
    if chunks and len(chunks) == variable.ndim and all(isinstance(length, int) for length in chunks):
        variable.encoding["chunks"] = [max(1, min(pair)) for pair in zip(chunks, variable.shape, strict=True)]
    return variable


def _attributes(entries: Mapping[Any, Any], format: str | None) -> dict[str, Any]:
    if not all(isinstance(key, str) for key in entries):
        raise _errors.TypeError(f"the names of attributes must be text, unlike some of {list(entries)}")
    if format not in _HOLD_PLAIN_ATTRIBUTES:
        return dict(entries)
    return {key: it.tolist() if isinstance(it, np.ndarray | np.generic) else it for key, it in entries.items()}


def named_tensor(variable: Any) -> _native.Lazy | Plain:
    if _sliceable.is_sliceable(variable):
        plain = in_pieces(variable, list(variable.dims))
        chunks = variable.encoding.get("chunks")
        return plain._replace(pieces=plain.pieces._replace(chunks=chunks)) if chunks and plain.pieces else plain
    tensor = _native.with_dim_names(np.asarray(variable.values), list(variable.dims))
    return tensor.with_chunks(variable.encoding["chunks"]) if "chunks" in variable.encoding else tensor


def tree_of(obj: Any, format: str | None, leaf: Callable[[str, Any], object]) -> Plain:
    """What `leaf` makes of each variable and its name, with all attributes. `format` is None if it has none."""
    groups: dict[str, dict[str, Any]] = {}
    attributes = {}
    for path, dataset in datasets_of(obj).items():
        groups[path] = {}
        if path:
            parent, _, name = path.rpartition("/")
            groups[parent][name] = groups[path]
        variables, own = xr.conventions.encode_dataset_coordinates(dataset)
        attributes[path] = _attributes(own, format)
        for name, variable in variables.items():
            variable, full_name = storable(name, variable, format), f"{path}/{name}" if path else name
            groups[path][name] = leaf(full_name, variable)
            attributes[full_name] = _attributes(variable.attrs, format)
    return Plain(groups[""], attributes={name: entries for name, entries in attributes.items() if entries})


def to_saved(obj: Any, format: str, has_attributes: bool) -> object:
    """What to save for a Dataset, a DataArray or a DataTree."""
    if has_attributes:
        return tree_of(obj, format, lambda _, variable: named_tensor(variable))
    if isinstance(obj, xr.DataArray):
        if obj.coords or obj.attrs:
            _errors._warn([f"left out: {format} has no place for the coordinates and attributes of a DataArray"])
        return obj.variable
    _errors._warn([f"left out: {format} has no place for the dimension names and attributes of a Dataset"])
    return tree_of(obj, None, lambda _, variable: variable).value
