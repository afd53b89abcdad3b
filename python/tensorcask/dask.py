"""Reading and writing on a Dask cluster. Dask does the scheduling; every worker must reach the paths or URLs."""

from __future__ import annotations

import math
import os
import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import dask
import dask.array
import numpy as np
from dask.base import tokenize
from dask.utils import parse_bytes

from . import _convert, _write, errors
from ._frameworks import Delivery
from ._lazy import LazyTensor, _select
from ._streams import Path, anchored

__all__ = ["convert", "save"]


class _Source:
    """A lazy tensor that refuses to be read from another version of its file than the one the graph was made for."""

    def __init__(self, tensor: LazyTensor) -> None:
        self._tensor, self._version = tensor, tensor._origin.archive.version
        self.shape, self.dtype, self.ndim = tensor.shape, tensor.dtype, tensor.ndim

    def __getitem__(self, index: Any) -> Any:
        origin = self._tensor._origin
        if origin.archive.version != self._version:
            raise errors.OSError(f"{origin.name}: the file has changed since to_dask was called")
        # Always NumPy, whatever framework the file was opened for.
        return _select(self._tensor._handle, index).load(Delivery())


def _aligned(tensor: LazyTensor, target: int) -> tuple[Any, ...]:
    """Chunks of about `target` bytes, made of whole slabs of the file."""
    slab = tensor._handle.chunk_shape
    count = max(1, target // max(1, math.prod(slab) * tensor.dtype.itemsize))
    return tuple(-1 if part == whole else part * count for part, whole in zip(slab, tensor.shape, strict=True))


def _from_lazy(tensor: LazyTensor, chunks: Any) -> Any:
    if not isinstance(tensor.dtype, np.dtype):
        raise errors.TypeError(f"no array can hold {tensor.dtype}; call astype first")
    if isinstance(chunks, str):
        chunks = _aligned(tensor, parse_bytes(dask.config.get("array.chunk-size") if chunks == "auto" else chunks))
    origin = tensor._origin
    identity = (origin.path, origin.archive.version or uuid.uuid4().hex, tensor.name, str(tensor._steps))
    name = f"tensorcask-{tokenize(identity, str(tensor.dtype), chunks)}"
    meta = np.empty((0,) * tensor.ndim, tensor.dtype)
    return dask.array.from_array(_Source(tensor), chunks, name=name, asarray=False, fancy=False, meta=meta)


def _shard_paths(path: Path, count: int) -> tuple[str, list[str]]:
    """The set's path and those of its shards, whose names are new, so that an old set stays whole meanwhile."""
    if count == 0:
        raise errors.ValueError("there is nothing to write")
    path = anchored(os.fsdecode(path)).removesuffix(".index.json")
    stem, extension = os.path.splitext(path)
    run = uuid.uuid4().hex[:8]
    return path, [f"{stem}-{run}-{number:05}-of-{count:05}{extension}" for number in range(1, count + 1)]


def _finish(path: str, shards: list[str], tasks: list[Any], sync: bool | None) -> list[Any]:
    results: list[Any] = list(dask.compute(*tasks))
    _write.prepare(path, None, None, sync)[1].save_index(path, [os.path.basename(shard) for shard in shards])
    return results


def _slabs(array: Any) -> Iterator[Any]:
    """The array as whole rows, cut where its first axis is."""
    if not isinstance(array, dask.array.Array) or array.ndim == 0:
        yield array
    else:
        yield from array.rechunk(dict.fromkeys(range(1, array.ndim), -1)).to_delayed().ravel()


def _save_shard(path: str, name: str, rows: Any, options: dict[str, Any]) -> None:
    _write.save(path, {name: np.asanyarray(rows)}, **options)


def save(
    path: Path,
    arrays: Any,
    compression: _write.Compression = None,
    metadata: _write.Metadata = None,
    sync: bool | None = None,
) -> None:
    """Saves a Dask array, or a dict of arrays, as a set: the workers write one shard for each chunk of the first axis.

    The index is written last, so the old set stays until the new one is whole. `tensorcask.open(path)` then sees each
    array as one tensor. The other arguments are those of `tensorcask.save`.
    """
    if not isinstance(arrays, Mapping):
        arrays = {os.path.basename(os.fsdecode(path)).partition(".")[0]: arrays}
    if not all(hasattr(array, "dtype") for array in arrays.values()):
        raise errors.TypeError("a set is saved from an array, or from a flat dict of arrays")
    parts = [(str(name), slab) for name, array in arrays.items() for slab in _slabs(array)]
    path, shards = _shard_paths(path, len(parts))
    options = {"compression": compression, "metadata": metadata, "sync": sync}
    # What the format cannot hold is refused before any work is done.
    for name, array in arrays.items():
        sample = {str(name): np.empty(0, array.dtype)}
        _write.dumps(sample, os.path.splitext(path)[1][1:], compression=compression, metadata=metadata)
    write = dask.delayed(_save_shard)
    _finish(path, shards, [write(shard, *part, options) for shard, part in zip(shards, parts, strict=True)], sync)


def _convert_shard(source: str, path: str, options: dict[str, Any]) -> list[str]:
    """Gives the warnings, which would otherwise stay on the worker."""
    with errors._collecting() as losses:
        _convert.convert(source, path, **options)
    return losses


def convert(sources: Sequence[Path], path: Path, **options: Any) -> None:
    """Converts each of the files to one shard of a set, on the workers, with the options of `tensorcask.convert`.

    A name that several files have becomes one tensor: their rows, in the order of `sources`.
    """
    if options.keys() & {"append", "max_shard_size"}:
        raise errors.ValueError("each file becomes one new shard, so append and max_shard_size do not apply")
    path, shards = _shard_paths(path, len(sources))
    # Renaming makes a shard flat, and gives a lone tensor the name of its source.
    rules = options.get("rename") or ()
    options["rename"] = [*(rules.items() if isinstance(rules, Mapping) else rules), ("^", "")]
    run = dask.delayed(_convert_shard)
    tasks = [run(anchored(os.fsdecode(source)), shard, options) for source, shard in zip(sources, shards, strict=True)]
    losses = _finish(path, shards, tasks, options.get("sync"))
    errors._warn(list(dict.fromkeys(loss for of_shard in losses for loss in of_shard)))
