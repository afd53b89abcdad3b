"""xarray's objects as trees of arrays, from which `_xarray.py` makes the same objects again."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends.api import DATAARRAY_NAME, DATAARRAY_VARIABLE

from . import _errors, _native, _read, _sliceable
from ._objects import Plain, in_pieces
from ._xarray import TensorcaskBackend

# Other formats with attributes get dates as numbers with CF's units.
_HOLD_DATES = ("cask", "zarr", "zarr2")
# Its attributes are JSON, and a NumPy value among them would be refused.
_HOLD_PLAIN_ATTRIBUTES = ("safetensors",)
# What decoding moves from the attributes to the encoding: the names of other variables, and how values are stored.
_REFERENCES = xr.conventions.CF_RELATED_DATA
_PACKING = ("dtype", "units", "calendar", "scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")

Datasets = dict[str, Any]


def _as_dataset(array: Any) -> Any:
    """As xarray saves a DataArray, and `open_dataarray` expects it."""
    if array.name is not None and array.name not in array.coords and array.name not in array.dims:
        return array.to_dataset()
    dataset = array.to_dataset(name=DATAARRAY_VARIABLE)
    return dataset if array.name is None else dataset.assign_attrs({DATAARRAY_NAME: array.name})


def _datasets_of(obj: Any) -> Datasets:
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


def _storable(name: Any, variable: Any, format: str | None) -> Any:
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
    for path, dataset in _datasets_of(obj).items():
        groups[path] = {}
        if path:
            parent, _, name = path.rpartition("/")
            groups[parent][name] = groups[path]
        variables, own = xr.conventions.encode_dataset_coordinates(dataset)
        attributes[path] = _attributes(own, format)
        for name, variable in variables.items():
            variable, full_name = _storable(name, variable, format), f"{path}/{name}" if path else name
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


def _growing_dimension(dataset: Any, stored: Any) -> str | None:
    """The one that comes first in the variables that the file has, and nowhere else. None if they are all new."""
    known = [variable for name, variable in dataset.data_vars.items() if name in stored.variables and variable.ndim]
    inner = {dimension for variable in dataset.variables.values() for dimension in variable.dims[1:]}
    candidates = sorted({variable.dims[0] for variable in known} - inner)
    if known and len(candidates) != 1:
        raise _errors.ValueError(
            "rows are appended along the first axis, so one dimension must come first wherever it occurs; "
            f"these do: {candidates}. Transpose the dataset, or leave out the variables that do not grow"
        )
    return candidates[0] if known else None


def _packed_as(name: str, rows: Any, stored: Any, raw: Any) -> Any:
    """The rows as the file stores that variable, which is `raw` before it is decoded."""
    if (rows.dims, rows.shape[1:]) != (stored.dims, stored.shape[1:]) and not stored.dims[0].startswith("phony_dim_"):
        raise _errors.TypeError(f"{name!r} has the dimensions {dict(stored.sizes)} in the file, not {dict(rows.sizes)}")
    if raw.dtype.kind in "SU":
        return _storable(name, rows, None).values
    encoding = {key: stored.encoding[key] for key in _PACKING if key in stored.encoding}
    packed = xr.Variable(rows.dims, rows.values, encoding=encoding)
    if encoding.keys() - {"dtype"}:
        packed = xr.conventions.encode_cf_variable(packed, name=name)
    packed = packed.values.astype(raw.dtype)
    if not xr.conventions.decode_cf_variable(name, xr.Variable(rows.dims, packed, raw.attrs)).equals(rows):
        raise _errors.lossy(f"the new values of {name!r} would change if stored as the file's are, {raw.dtype}")
    return packed


def to_appended(obj: Any, path: str, format: str, has_attributes: bool) -> object:
    """What to append for a Dataset or a DataArray: the variables that grow, and those that the file lacks."""
    if isinstance(obj, xr.DataTree):
        raise _errors.TypeError("a DataTree cannot be appended; save it whole")
    try:
        archive = None if isinstance(obj, xr.DataArray) and not has_attributes else _read.open(path)
    except FileNotFoundError:
        archive = None
    if archive is None:
        return to_saved(obj, format, has_attributes)
    dataset, backend = _datasets_of(obj)[""], TensorcaskBackend()
    stored = backend.open_dataset(archive)
    raw = backend.open_dataset(archive, mask_and_scale=False, decode_times=False, decode_timedelta=False)
    dimension = _growing_dimension(dataset, stored)
    growing = {name for name, variable in dataset.variables.items() if dimension in variable.dims}
    if has_attributes and growing != (
        expected := {name for name in stored.variables if dimension in stored[name].dims}
    ):
        raise _errors.ValueError(f"all variables along {dimension!r} must grow together: {sorted(growing ^ expected)}")
    plain = tree_of(dataset, format if has_attributes else None, lambda _, variable: variable)
    tree: dict[str, Any] = {}
    for name, variable in plain.value.items():  # type: ignore[attr-defined]
        given = dataset.variables[name]
        if name not in stored.variables:
            tree[name] = named_tensor(variable) if has_attributes else variable.values
        elif name in growing:
            tree[name] = _packed_as(name, given, stored.variables[name], raw.variables[name])
        elif given.shape != stored[name].shape or not given.equals(xr.Variable(given.dims, stored[name].values)):
            raise _errors.ValueError(f"{name!r} does not grow, and differs from the file's")
    is_new = {name for name in tree if name not in stored.variables and has_attributes}
    return Plain(tree, attributes={name: it for name, it in (plain.attributes or {}).items() if name in is_new})


def to_step(obj: Any, format: tuple[str, bool] | None) -> tuple[object, bool]:
    """What to append for one step of a time series, and whether that is still to be stacked."""
    if isinstance(obj, xr.DataTree):
        raise _errors.TypeError("a DataTree cannot be appended; save it whole")
    if "time" in obj.dims:
        raise _errors.ValueError("it has the dimension 'time' already, so append it without stack=True")
    if format is not None and not format[1]:
        # Nothing in such a file could tell a coordinate, which must not be stacked.
        coordinates = [name for name, coordinate in obj.coords.items() if coordinate.ndim]
        if coordinates:
            _errors._warn([f"left out: {format[0]} has no place for the coordinates {coordinates} of a step"])
        return to_saved(obj.drop_vars(coordinates), *format), True
    scalars = [name for name, coordinate in obj.coords.items() if not coordinate.ndim and name != "time"]
    step = obj.expand_dims("time")
    return step.assign_coords({name: step[name].variable.set_dims("time") for name in scalars}), False
