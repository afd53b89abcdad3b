"""xarray's objects as the rows or the step that a file grows by."""

from __future__ import annotations

from fnmatch import fnmatchcase
from typing import Any

import xarray as xr

from . import _errors, _read
from ._archive import Archive
from ._objects import Plain
from ._xarray import TensorcaskBackend
from ._xarray_save import datasets_of, named_tensor, storable, to_saved, tree_of

# What decoding moves from the attributes to the encoding, about how values are stored.
_PACKING = ("dtype", "units", "calendar", "scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")

Format = tuple[str, bool]
"""A format's name, and whether it has attributes."""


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


def _is_packed(stored: Any) -> bool:
    return any(key in stored.encoding for key in _PACKING if key != "dtype")


def _packed_as(name: str, rows: Any, stored: Any, raw: Any, keeps_dtype: bool) -> Any:
    """The rows as the file stores that variable, which is `raw` before it is decoded."""
    if (rows.dims, rows.shape[1:]) != (stored.dims, stored.shape[1:]) and not "".join(stored.dims[:1]).startswith(
        "phony_dim_"
    ):
        raise _errors.TypeError(f"{name!r} has the dimensions {dict(stored.sizes)} in the file, not {dict(rows.sizes)}")
    if raw.dtype.kind in "SU":
        return storable(name, rows, None).values
    encoding = {key: stored.encoding[key] for key in _PACKING if key in stored.encoding}
    if keeps_dtype and not _is_packed(stored) and raw.dtype == stored.dtype and raw.dtype.kind not in "Mm":
        return rows.values
    packed = xr.Variable(rows.dims, rows.values, encoding=encoding)
    if _is_packed(stored):
        packed = xr.conventions.encode_cf_variable(packed, name=name)
    packed = packed.values.astype(raw.dtype)
    if not xr.conventions.decode_cf_variable(name, xr.Variable(rows.dims, packed, raw.attrs)).equals(rows):
        raise _errors.lossy(f"the new values of {name!r} would change if stored as the file's are, {raw.dtype}")
    return packed


def _replaced(names: list[str], replace: list[str]) -> set[str]:
    """A glob that matches no name stands for a prefix that ends at a dot."""

    def matching(glob: str) -> list[str]:
        return [name for name in names if name == glob or fnmatchcase(name, glob)]

    return {name for glob in replace for name in matching(glob) or matching(glob.rstrip(".") + ".*")}


def _opened(obj: Any, path: str, has_attributes: bool) -> Archive | None:
    if isinstance(obj, xr.DataTree):
        raise _errors.TypeError("a DataTree cannot be appended; save it whole")
    try:
        return None if isinstance(obj, xr.DataArray) and not has_attributes else _read.open(path)
    except FileNotFoundError:
        return None


def _additions(
    dataset: Any, archive: Archive, format: Format, replace: list[str], keeps_dtypes: bool, along: str | None = None
) -> Plain:
    """The variables that grow, that are replaced, and that the file lacks.

    With `keeps_dtypes`, rows do not get the file's dtype unless it packs them.
    """
    backend, has_attributes = TensorcaskBackend(), format[1]
    stored = backend.open_dataset(archive)
    raw = backend.open_dataset(archive, mask_and_scale=False, decode_times=False, decode_timedelta=False)
    replaced = _replaced([str(name) for name in (*dataset.variables, *stored.variables)], replace)
    kept = {name for name in stored.variables if name not in replaced}
    packed = {name for name in replaced if name in stored.variables and _is_packed(stored.variables[name])}
    dimension = along or _growing_dimension(dataset.drop_vars(replaced, errors="ignore"), stored)
    growing = {name for name, it in dataset.variables.items() if dimension in it.dims and name not in replaced}
    expected = {name for name in kept if dimension in stored[name].dims}
    if has_attributes and growing != expected and (expected or growing & kept):
        raise _errors.ValueError(f"all variables along {dimension!r} must grow together: {sorted(growing ^ expected)}")
    plain = tree_of(dataset, format[0] if has_attributes else None, lambda _, variable: variable)
    tree: dict[str, Any] = {}
    for name, variable in plain.value.items():  # type: ignore[attr-defined]
        given = dataset.variables[name]
        if name in packed:
            # The file keeps the attributes that say how to decode it.
            tree[name] = _packed_as(name, given, stored.variables[name], raw.variables[name], keeps_dtypes)
        elif name not in kept:
            tree[name] = named_tensor(variable) if has_attributes else variable.values
        elif name in growing:
            tree[name] = _packed_as(name, given, stored.variables[name], raw.variables[name], keeps_dtypes)
        elif given.shape != stored[name].shape or not given.equals(xr.Variable(given.dims, stored[name].values)):
            raise _errors.ValueError(f"{name!r} does not grow, and differs from the file's")
    is_new = {name for name in tree if name not in kept and name not in packed and has_attributes}
    return Plain(tree, attributes={name: it for name, it in (plain.attributes or {}).items() if name in is_new})


def to_appended(obj: Any, path: str, format: Format, replace: list[str], casts: bool) -> object:
    """What to append for a Dataset or a DataArray. If the append `casts`, that is left to it."""
    archive = _opened(obj, path, format[1])
    if archive is None:
        return to_saved(obj, *format)
    return _additions(datasets_of(obj)[""], archive, format, replace, keeps_dtypes=casts)


def to_step(obj: Any, path: str, format: Format, replace: list[str]) -> tuple[object, bool]:
    """What to append for one step of a time series, and whether that is still to be stacked."""
    archive = _opened(obj, path, format[1])
    dimension = "time" if archive is None else archive.metadata.get("append_dim", "time")
    if dimension in obj.dims:
        raise _errors.ValueError(f"it has the dimension {dimension!r} already, so append it without stack=True")
    if not format[1]:
        # Nothing in such a file could tell a coordinate, which must not be stacked.
        coordinates = [name for name, coordinate in obj.coords.items() if coordinate.ndim]
        if coordinates:
            _errors._warn([f"left out: {format[0]} has no place for the coordinates {coordinates} of a step"])
        return to_saved(obj.drop_vars(coordinates), *format), True
    dataset = datasets_of(obj)[""]
    replaced = _replaced([str(name) for name in dataset.variables], replace) - {dimension}
    step = dataset.expand_dims(dimension)
    scalars = [name for name, it in dataset.coords.items() if not it.ndim and name != dimension]
    step = step.assign_coords({name: step[name].variable.set_dims(dimension) for name in scalars})
    step = step.assign({name: dataset.variables[name] for name in replaced})
    if archive is None:
        return to_saved(step, *format), False
    return _additions(step, archive, format, replace, keeps_dtypes=True, along=dimension), False
