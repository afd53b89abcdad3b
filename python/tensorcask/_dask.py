"""Lazy tensors as Dask arrays, and what the workers of Dask write. `tensorcask.dask` exports the latter."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import dask
import dask.array
import numpy as np
from dask.base import tokenize

from . import _convert, _errors, _native, _read, _steps, _write
from ._dim_names import DimNames
from ._frameworks import Delivery
from ._indexing import select
from ._lazy import LazyTensor, concatenate
from ._objects import is_xarray
from ._streams import Path

# The formats whose index other programs read. It has one file for each name.
_INDEXED = ("safetensors", "bin", "pt", "pth")


class _Source:
    """A lazy tensor that refuses to be read from another version of its file than the one the graph was made for."""

    def __init__(self, tensor: LazyTensor) -> None:
        self._tensor = tensor
        self._fingerprints = [origin.archive.fingerprint for origin in self._origins()]
        self.shape, self.dtype, self.ndim = tensor.shape, tensor.dtype, tensor.ndim

    def _origins(self) -> list[Any]:
        return [source._origin for source in self._tensor._sources() if isinstance(source, LazyTensor)]

    def __getitem__(self, index: Any) -> Any:
        for origin, fingerprint in zip(self._origins(), self._fingerprints, strict=True):
            if origin.archive.fingerprint != fingerprint:
                raise _errors.OSError(f"{origin.name}: the file has changed since to_dask was called")
        # Always NumPy, whatever framework the file was opened for.
        return select(self._tensor._handle, index).load(Delivery())


def _aligned(tensor: LazyTensor, target: int) -> tuple[Any, ...]:
    """Chunks of about `target` bytes, made of whole chunks or slabs of the file. The last axes grow first."""
    chunks = [max(1, length) for length in tensor._handle.chunk_shape]
    for axis in reversed(range(tensor.ndim)):
        count = max(1, target // max(1, math.prod(chunks) * tensor.dtype.itemsize))
        chunks[axis] = min(chunks[axis] * count, max(1, tensor.shape[axis]))
    return tuple(-1 if part >= whole else part for part, whole in zip(chunks, tensor.shape, strict=True))


def _identity(value: Any) -> Any:
    """A lazy tensor, or a part of its steps, as data that is equal only where the values are."""
    if isinstance(value, LazyTensor):
        return value._origin.identity(), value.name, _identity(value._steps)
    return type(value)(map(_identity, value)) if type(value) in (list, tuple) else value


def token_of(tensor: LazyTensor) -> str:
    framework, device, _ = tensor._origin._arguments
    return str(tokenize(_identity(tensor), framework, str(device)))


def from_lazy(tensor: LazyTensor, chunks: Any) -> Any:
    if not isinstance(tensor.dtype, np.dtype):
        raise _errors.TypeError(f"no array can hold {tensor.dtype}; call astype first")
    if isinstance(chunks, str):
        size = dask.config.get("array.chunk-size") if chunks == "auto" else chunks
        chunks = _aligned(tensor, _native.parse_size("chunks", size))
    name = f"tensorcask-{tokenize(_identity(tensor), str(tensor.dtype), chunks)}"
    meta = np.empty((0,) * tensor.ndim, tensor.dtype)
    return dask.array.from_array(_Source(tensor), chunks, name=name, asarray=False, fancy=False, meta=meta)


@contextlib.contextmanager
def _committing(save: _native.DistributedSave) -> Iterator[_native.DistributedSave]:
    try:
        yield save
        save.close(keep=True)
    finally:
        save.close(keep=False)


def _write_shard(ticket: str, write: Callable[..., Any], *arguments: Any) -> Any:
    return _native.write_shard(ticket, lambda path: write(path, *arguments))


def _write_set(path: str, write: Callable[..., Any], parts: Sequence[tuple[Any, ...]], sync: bool | None) -> list[Any]:
    """Has the workers call `write` with the path of a shard and each of `parts`, and returns the results."""
    options, task = _write.prepare(path, None, None, sync)[1], dask.delayed(_write_shard)
    with _committing(_native.DistributedSave.of_set(options, path, len(parts))) as save:
        return list(
            dask.compute(*(task(ticket, write, *part) for ticket, part in zip(save.tickets, parts, strict=True)))
        )


class _Target:
    """A tensor of a folder that is being saved, as `dask.array.store` assigns to it."""

    def __init__(self, ticket: str) -> None:
        self._ticket = ticket

    def __setitem__(self, index: tuple[slice, ...], block: Any) -> None:
        shape = tuple(part.stop - part.start for part in index)
        if block.shape != shape:
            raise _errors.ValueError(f"a block has the shape {block.shape}, where the Dask array says {shape}")
        _native.write_part(self._ticket, [part.start for part in index], block)


def _in_whole_units(array: Any, unit: Sequence[int]) -> Any:
    """The array with blocks that cut no unit, so that no two workers write one file."""
    chunks = {}
    for axis, lengths in enumerate(array.chunks):
        if any(edge % unit[axis] for edge in itertools.accumulate(lengths[:-1])):
            chunks[axis] = max(1, round(max(lengths) / unit[axis])) * unit[axis]
    return array.rechunk(chunks)


def _save_folder(path: str, obj: Any, options: _native.WriteOptions) -> None:
    deferred: dict[str, Any] = {}

    def outline(name: str, value: Any) -> Any:
        """The value, with an array of the same shape and no memory for each one that the workers write."""
        if isinstance(value, Mapping):
            return {key: outline(f"{name}/{key}" if name else str(key), item) for key, item in value.items()}
        if not isinstance(value, dask.array.Array) or value.ndim == 0 or value.size == 0:
            return value
        if math.isnan(value.size):
            raise _errors.ValueError("the sizes of the array's blocks are unknown; call compute_chunk_sizes first")
        deferred[name] = value
        return np.broadcast_to(np.zeros((), value.dtype), value.shape)

    if is_xarray(obj):
        from ._xarray_save import named_tensor, tree_of

        def of_variable(name: str, variable: Any) -> Any:
            return named_tensor(variable.copy(data=outline(name, variable.data)))

        tree = tree_of(obj, "zarr", of_variable)
    else:
        tree = outline("", obj)
    blocks = [(name, list(array.chunksize)) for name, array in deferred.items()]
    with _committing(_native.DistributedSave.of_folder(options, path, tree, blocks)) as save:
        arrays = [_in_whole_units(array, unit) for array, unit in zip(deferred.values(), save.units, strict=True)]
        if arrays:
            dask.array.store(arrays, [_Target(ticket) for ticket in save.tickets], lock=False)


def _slabs(array: Any) -> Iterator[Any]:
    """The array as whole rows, cut where its first axis is."""
    if not isinstance(array, dask.array.Array) or array.ndim == 0:
        yield array
    else:
        yield from array.rechunk(dict.fromkeys(range(1, array.ndim), -1)).to_delayed().ravel()


def _save_shard(path: str, name: str, rows: Any, options: dict[str, Any]) -> None:
    _write.save(path, {name: np.asanyarray(rows)}, **options)


def _save_part(path: str, name: str, rows: Any) -> tuple[str, str]:
    _write.save(path, {"rows": np.asanyarray(rows)})
    return name, path


def _join(path: str, parts: list[tuple[str, str]], options: dict[str, Any]) -> list[str]:
    """Saves the rows in the files `parts`, a few at a time. Returns the warnings, which would stay on the worker."""
    slabs: dict[str, list[LazyTensor]] = {}
    for name, part in parts:
        slabs.setdefault(name, []).append(_read.open(part)["rows"])
    arrays = {name: rows[0] if len(rows) == 1 else concatenate(rows) for name, rows in slabs.items()}
    with _errors._collecting() as losses:
        _write.save(path, arrays, **options)
    return losses


def _save_joined(path: str, slabs: list[tuple[str, Any]], options: dict[str, Any]) -> None:
    """The workers write the slabs as a hidden set that is never committed, and one of them joins those."""
    file_name = os.path.basename(path)
    hidden = f"{path.removesuffix(file_name)}.{file_name}.part.cask"
    save = _native.DistributedSave.of_set(_write.prepare(hidden, None, None, False)[1], hidden, len(slabs))
    try:
        task = dask.delayed(_write_shard)
        parts = [task(ticket, _save_part, *slab) for ticket, slab in zip(save.tickets, slabs, strict=True)]
        _errors._warn(dask.delayed(_join)(path, parts, options).compute())
    finally:
        save.close(keep=False)


def _extension(path: str) -> str:
    return os.path.splitext(path.removesuffix(".index.json"))[1][1:].lower()


def save(
    path: Path,
    arrays: Any,
    compression: _write.Compression = None,
    metadata: _write.Metadata = None,
    sync: bool | None = None,
    *,
    attributes: _write.Attributes = None,
    chunks: _write.Chunks = None,
    dim_names: DimNames = None,
    format: str | None = None,
    max_shard_size: int | str | None = None,
) -> None:
    """Has the workers save a Dask array, or a dict of arrays. The other arguments are those of `tensorcask.save`.

    For Zarr each worker writes its own chunks, and xarray's objects can be saved too. A .cask becomes a set with one
    shard for each chunk of the first axis. Any other format comes out as from `tensorcask.save`, for other programs to
    read: the workers write temporary parts beside it, and one of them joins those.

    The old contents stay until the new ones are whole, and a run that fails removes what it has written.

    >>> import dask.array
    >>> tc.dask.save("ones.zarr", {"x": dask.array.ones((6, 2), chunks=2)})
    >>> tc.open("ones.zarr")["x"].chunks
    (2, 2)
    """
    path = _native.absolute_path(os.fsdecode(path))
    options: dict[str, Any] = {"compression": compression, "metadata": metadata, "sync": sync}
    layout: dict[str, Any] = {"attributes": attributes, "chunks": chunks, "format": format}
    layout |= {"dim_names": dim_names, "max_shard_size": max_shard_size}
    native = _write.prepare(path, compression, metadata, sync, **layout)[1]
    if native.writes_folder(path):
        if max_shard_size is not None:
            raise _errors.ValueError("a folder has no shards, so max_shard_size does not apply")
        return _save_folder(path, arrays, native)
    if is_xarray(arrays):
        _errors._warn(["left out: xarray's coordinates and attributes, which Dask's workers write only to .zarr"])
    if not isinstance(arrays, Mapping):
        arrays = {os.path.basename(path).partition(".")[0]: arrays}
    if not all(hasattr(array, "dtype") for array in arrays.values()):
        raise _errors.TypeError("this format is saved from an array, or from a flat dict of arrays; write .zarr")
    # What the format cannot hold is refused before any work is done.
    empty = {str(name): np.empty(0, array.dtype) for name, array in arrays.items()}
    _write.dumps(empty, format or _extension(path), compression=compression, metadata=metadata)
    slabs = [(str(name), slab) for name, array in arrays.items() for slab in _slabs(array)]
    if _extension(path) == "cask" and all(value is None for value in layout.values()):
        _write_set(path, _save_shard, [(*slab, options) for slab in slabs], sync)
    else:
        _save_joined(path, slabs, options | layout)


def _convert_shard(path: str, source: str, options: dict[str, Any]) -> tuple[list[str], list[str]]:
    """Returns the warnings, which would otherwise stay on the worker, and the names for a standard index."""
    with _errors._collecting() as losses:
        _convert.convert(source, path, **options)
    if _extension(path) not in _INDEXED:
        return losses, []
    with _read.open(path) as shard:
        return losses, list(shard)


def convert(sources: Sequence[Path], path: Path, **options: Any) -> None:
    """Converts each of the files to one shard of a set, on the workers, with the options of `tensorcask.convert`.

    A name that several files have becomes one tensor: their rows, in the order of `sources`. The standard
    index of safetensors and torch cannot say that, so there a worker then joins the set into one file.

    >>> np.savez("monday.npz", x=np.ones((2, 3)))
    >>> np.savez("tuesday.npz", x=np.ones((4, 3)))
    >>> tc.dask.convert(["monday.npz", "tuesday.npz"], "week.cask", dtype="float32")
    >>> tc.open("week.cask")["x"]
    <LazyTensor 'x': float32 (6, 3)>
    """
    if options.keys() & {"append", "dry_run", "max_shard_size"}:
        raise _errors.ValueError("each file becomes one new shard, so append, dry_run and max_shard_size do not apply")
    # Any rename gives a lone tensor the name of its source.
    if not callable(options.get("rename")):
        options["rename"] = [*_steps.rename_rules(options.get("rename")), ("^", "")]
    parts = [(_native.absolute_path(os.fsdecode(source)), options) for source in sources]
    path = _native.absolute_path(os.fsdecode(path)).removesuffix(".index.json")
    shards = _write_set(path, _convert_shard, parts, options.get("sync"))
    names = [name for _, of_shard in shards for name in of_shard]
    if len(set(names)) < len(names):
        dask.delayed(_convert.convert)(path, path, None, options.get("compression"), options.get("sync")).compute()
    _errors._warn(list(dict.fromkeys(loss for losses, _ in shards for loss in losses)))
