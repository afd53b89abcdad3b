"""The backend behind `xarray.open_dataset(path, engine="tensorcask")`. `_xarray_save.py` has the other direction."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import AbstractDataStore, BackendArray, BackendEntrypoint, StoreBackendEntrypoint
from xarray.core import indexing

from . import _errors, _read
from ._archive import Archive
from ._lazy import LazyTensor

_ZARR = ("zarr", "zarr2")


class _Array(BackendArray):  # type: ignore[misc]
    def __init__(self, tensor: LazyTensor) -> None:
        self._tensor, self.shape, self.dtype = tensor, tensor.shape, tensor.dtype

    def _read(self, key: tuple[Any, ...]) -> Any:
        return np.asarray(self._tensor.oindex[key], self.dtype)

    def __getitem__(self, key: Any) -> Any:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self._read)


def _as_attributes(entries: Mapping[Any, Any]) -> dict[str, Any]:
    """An array of rank 0 becomes a NumPy scalar, as in xarray's own backends."""
    return {str(key): value[()] if isinstance(value, np.ndarray) else value for key, value in entries.items()}


class _Group(AbstractDataStore):  # type: ignore[misc]
    """The tensors right within one group of a file, as variables that are not yet decoded."""

    def __init__(self, archive: Archive, path: str, members: list[str], dropped: set[str]) -> None:
        self._archive, self._path = archive, path
        self._tensors: dict[str, LazyTensor] = {}
        self._scalars: dict[str, Any] = {}
        # By length, the names that axes without one have got.
        self._phony: dict[int, list[str]] = {}
        for name in members:
            if name not in dropped:
                self._add(name, f"{path}/{name}" if path else name)

    def _add(self, name: str, full_name: str) -> None:
        try:
            value = self._archive[full_name]
        except OSError:
            raise
        except _errors.Error as error:
            _errors._warn([f"left out: {error}"])
            return
        if isinstance(value, LazyTensor):
            self._tensors[name] = value if isinstance(value.dtype, np.dtype) else value.astype("float32")
        elif isinstance(value, str | bytes | int | float | complex):
            self._scalars[name] = value
        elif value is not None and not isinstance(value, dict | list | tuple):
            _errors._warn([f"left out: {full_name!r} is a {type(value).__name__}, which no variable can hold"])

    def _dimensions(self, name: str, tensor: LazyTensor) -> list[str]:
        names = list(tensor.dim_names or [""] * tensor.ndim)
        for axis, length in enumerate(tensor.shape):
            if names[axis]:
                continue
            if self._archive.format in _ZARR:
                # What our writer has stored, and xarray's own backend sees.
                names[axis] = f"_{name}_axis{axis}"
                continue
            # As the netCDF library does, axes of one length share a name, but not within a variable.
            known = self._phony.setdefault(length, [])
            if all(phony in names for phony in known):
                known.append(f"phony_dim_{sum(map(len, self._phony.values()))}")
            names[axis] = next(phony for phony in known if phony not in names)
        return names

    def _variable(self, name: str, tensor: LazyTensor) -> Any:
        dimensions, attributes = self._dimensions(name, tensor), _as_attributes(tensor.attrs)
        if self._archive.format == "zarr2":
            attributes = _without_netcdf_notes(attributes)
        encoding: dict[str, Any] = {}
        if tensor.chunks:
            encoding = {"chunks": tensor.chunks, "preferred_chunks": dict(zip(dimensions, tensor.chunks, strict=True))}
        if self._archive.format == "netcdf":
            attributes = _as_netcdf4_has(attributes)
            if "least_significant_digit" in attributes:
                encoding["least_significant_digit"] = attributes.pop("least_significant_digit")
        return xr.Variable(dimensions, indexing.LazilyIndexedArray(_Array(tensor)), attributes, encoding)

    def get_variables(self) -> dict[str, Any]:
        return {name: self._variable(name, tensor) for name, tensor in self._tensors.items()}

    def get_attrs(self) -> dict[str, Any]:
        if len(self._archive) == 1 and not self._archive.attributes and any(it.attrs for it in self._tensors.values()):
            # A file's lone tensor has the metadata.
            return {}
        own = _as_attributes(self._archive.attributes.get(self._path, {}) if self._path else self._archive.metadata)
        if self._archive.format == "netcdf":
            return _as_netcdf4_has(own)
        return _without_netcdf_notes(own) if self._archive.format in _ZARR else self._scalars | own


def _as_netcdf4_has(attributes: dict[str, Any]) -> dict[str, Any]:
    """Text that is not UTF-8 is text all the same."""
    return {key: it.decode(errors="replace") if type(it) is bytes else it for key, it in attributes.items()}


def _without_netcdf_notes(attributes: dict[str, Any]) -> dict[str, Any]:
    """The netCDF library keeps its own records in a Zarr store under such names."""
    return {key: value for key, value in attributes.items() if not key.lower().startswith("_nc")}


def _groups_of(archive: Archive) -> dict[str, list[str]]:
    """The path of each group, parents first, with the names of the values right within it."""
    groups: dict[str, list[str]] = {"": []}
    for name in archive:
        *parents, last = name.split("/")
        for depth in range(len(parents)):
            groups.setdefault("/".join(parents[: depth + 1]), [])
        groups["/".join(parents)].append(last)
        try:
            if archive._origin.archive.outline(name) == {}:
                groups[name] = []
        except _errors.Error:
            continue
    return groups


def _open_groups(
    source: Any, group: str | None, is_alone: bool, drop_variables: str | Iterable[str] | None, **options: Any
) -> dict[str, Any]:
    """The dataset of `group`, and unless that `is_alone` those of the groups within it, by their paths from there."""
    reading = {key: options.pop(key) for key in ("format", "limits", "threads", "verify")}
    if isinstance(source, str | os.PathLike):
        source = os.path.expanduser(source)
    archive = source if isinstance(source, Archive) else _read.open(source, **reading)
    groups, root = _groups_of(archive), (group or "").strip("/")
    if root not in groups:
        known = ", ".join(repr(path or "/") for path in list(groups)[:10])
        raise _errors.KeyError(f"{archive._name}: there is no group {group!r}; there are {known}")
    dropped = {drop_variables} if isinstance(drop_variables, str) else set(drop_variables or ())
    datasets = {}
    for path, members in groups.items():
        if path == root or (not is_alone and (not root or path.startswith(f"{root}/"))):
            store = _Group(archive, path, members, dropped)
            datasets["/" + path.removeprefix(root).lstrip("/")] = StoreBackendEntrypoint().open_dataset(
                store, **options
            )
    return datasets


_DEFAULTS = {"format": None, "limits": None, "threads": None, "verify": True}


class TensorcaskBackend(BackendEntrypoint):  # type: ignore[misc]
    """Opens a file of any format lazily. `format`, `limits`, `threads` and `verify` are those of `tensorcask.open`."""

    description = "Open any tensor file lazily, locally or by URL"
    supports_groups = True
    open_dataset_parameters = (
        *("filename_or_obj", "drop_variables", "group", *_DEFAULTS),
        *("mask_and_scale", "decode_times", "decode_timedelta", "use_cftime", "concat_characters", "decode_coords"),
    )

    def guess_can_open(self, filename_or_obj: Any) -> bool:
        """Other formats are left to the backends that users expect for them."""
        return isinstance(filename_or_obj, str | os.PathLike) and os.fsdecode(filename_or_obj).endswith(".cask")

    def open_dataset(
        self,
        filename_or_obj: Any,
        *,
        drop_variables: str | Iterable[str] | None = None,
        group: str | None = None,
        **options: Any,
    ) -> Any:
        return _open_groups(filename_or_obj, group, True, drop_variables, **(_DEFAULTS | options))["/"]

    def open_groups_as_dict(
        self,
        filename_or_obj: Any,
        *,
        drop_variables: str | Iterable[str] | None = None,
        group: str | None = None,
        **options: Any,
    ) -> dict[str, Any]:
        return _open_groups(filename_or_obj, group, False, drop_variables, **(_DEFAULTS | options))

    def open_datatree(self, filename_or_obj: Any, **options: Any) -> Any:
        return xr.DataTree.from_dict(self.open_groups_as_dict(filename_or_obj, **options))
