"""Lazy tensors as Dask arrays, and sets that Dask's workers write. `tensorcask.dask` exports the latter."""

from __future__ import annotations

import math
import os
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import dask
import dask.array
import numpy as np
from dask.base import tokenize

from . import _convert, _errors, _native, _read, _write
from ._frameworks import Delivery
from ._indexing import select
from ._lazy import LazyTensor
from ._streams import Path


class _Source:
    """A lazy tensor that refuses to be read from another version of its file than the one the graph was made for."""

    def __init__(self, tensor: LazyTensor) -> None:
        self._tensor, self._fingerprint = tensor, tensor._origin.archive.fingerprint
        self.shape, self.dtype, self.ndim = tensor.shape, tensor.dtype, tensor.ndim

    def __getitem__(self, index: Any) -> Any:
        origin = self._tensor._origin
        if origin.archive.fingerprint != self._fingerprint:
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


def from_lazy(tensor: LazyTensor, chunks: Any) -> Any:
    if not isinstance(tensor.dtype, np.dtype):
        raise _errors.TypeError(f"no array can hold {tensor.dtype}; call astype first")
    if isinstance(chunks, str):
        size = dask.config.get("array.chunk-size") if chunks == "auto" else chunks
        chunks = _aligned(tensor, _native.parse_size("chunks", size))
    origin = tensor._origin
    identity = (origin.path, origin.archive.fingerprint or uuid.uuid4().hex, tensor.name, str(tensor._steps))
    name = f"tensorcask-{tokenize(identity, str(tensor.dtype), chunks)}"
    meta = np.empty((0,) * tensor.ndim, tensor.dtype)
    return dask.array.from_array(_Source(tensor), chunks, name=name, asarray=False, fancy=False, meta=meta)


class _Run:
    """One writing of a set. Its shards have new names, so that an old set stays whole meanwhile.

    When a task fails, Dask raises at once, while others still write. So a marker stands for as long as the run does.
    After a failure it is removed before the shards, and a task that ends later misses it and removes its own.
    """

    def __init__(self, path: Path, count: int) -> None:
        if count == 0:
            raise _errors.ValueError("there is nothing to write")
        self.path = _native.absolute_path(os.fsdecode(path)).removesuffix(".index.json")
        name = os.path.basename(self.path)
        if name.encode(errors="replace").decode() != name:
            raise _errors.ValueError(f"an index can only hold names that are UTF-8, not {name!r}")
        stem, self._extension = os.path.splitext(self.path)
        self._stem, self._count = f"{stem}-{uuid.uuid4().hex[:8]}", count
        self._marker = self._shard(0)

    def _shard(self, number: int) -> str:
        return f"{self._stem}-{number:05}-of-{self._count:05}{self._extension}"

    def _discard(self, shards: list[str]) -> None:
        _write.prepare(self.path, None, None, None)[1].discard_shards(self.path, list(map(os.path.basename, shards)))

    def _write_shard(self, write: Callable[..., Any], shard: str, *arguments: Any) -> Any:
        result = write(shard, *arguments)
        try:
            _read.open(self._marker)
        except FileNotFoundError:
            self._discard([shard])
            raise _errors.OSError(f"{self.path}: the run has failed, or this worker sees another folder") from None
        return result

    def write(self, write: Callable[..., Any], parts: Sequence[tuple[Any, ...]], sync: bool | None) -> list[Any]:
        """Has the workers call `write` with the path of a shard and each of `parts`, and returns the results."""
        shards = [self._shard(number + 1) for number in range(self._count)]
        task = dask.delayed(self._write_shard)
        tasks = [task(write, shard, *part) for shard, part in zip(shards, parts, strict=True)]
        try:
            _write.save(self._marker, np.empty(0), format="npy")
            results: list[Any] = list(dask.compute(*tasks))
            options = _write.prepare(self.path, None, None, sync)[1]
            options.save_index(self.path, list(map(os.path.basename, shards)))
        except BaseException:
            self._discard([self._marker])
            self._discard(shards)
            raise
        self._discard([self._marker])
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

    The index is written last, so the old set stays until the new one is whole, and a run that fails removes its shards.
    `tensorcask.open(path)` sees each array as one tensor. The other arguments are those of `tensorcask.save`.

    >>> import dask.array
    >>> tc.dask.save("ones.cask", {"x": dask.array.ones((6, 2), chunks=2)})
    >>> tc.open("ones.cask")["x"].shape
    (6, 2)
    """
    if not isinstance(arrays, Mapping):
        arrays = {os.path.basename(os.fsdecode(path)).partition(".")[0]: arrays}
    if not all(hasattr(array, "dtype") for array in arrays.values()):
        raise _errors.TypeError("a set is saved from an array, or from a flat dict of arrays")
    parts = [(str(name), slab) for name, array in arrays.items() for slab in _slabs(array)]
    run = _Run(path, len(parts))
    options = {"compression": compression, "metadata": metadata, "sync": sync}
    # What the format cannot hold is refused before any work is done.
    for name, array in arrays.items():
        sample = {str(name): np.empty(0, array.dtype)}
        _write.dumps(sample, os.path.splitext(run.path)[1][1:], compression=compression, metadata=metadata)
    run.write(_save_shard, [(*part, options) for part in parts], sync)


def _convert_shard(path: str, source: str, options: dict[str, Any]) -> list[str]:
    """Returns the warnings, which would otherwise stay on the worker."""
    with _errors._collecting() as losses:
        _convert.convert(source, path, **options)
    return losses


def convert(sources: Sequence[Path], path: Path, **options: Any) -> None:
    """Converts each of the files to one shard of a set, on the workers, with the options of `tensorcask.convert`.

    A name that several files have becomes one tensor: their rows, in the order of `sources`.

    >>> np.savez("monday.npz", x=np.ones((2, 3)))
    >>> np.savez("tuesday.npz", x=np.ones((4, 3)))
    >>> tc.dask.convert(["monday.npz", "tuesday.npz"], "week.cask", dtype="float32")
    >>> tc.open("week.cask")["x"]
    <LazyTensor 'x': float32 (6, 3)>
    """
    if options.keys() & {"append", "max_shard_size"}:
        raise _errors.ValueError("each file becomes one new shard, so append and max_shard_size do not apply")
    run = _Run(path, len(sources))
    # Any rename gives a lone tensor the name of its source.
    rules = options.get("rename") or ()
    options["rename"] = [*(rules.items() if isinstance(rules, Mapping) else rules), ("^", "")]
    parts = [(_native.absolute_path(os.fsdecode(source)), options) for source in sources]
    losses = run.write(_convert_shard, parts, options.get("sync"))
    _errors._warn(list(dict.fromkeys(loss for of_shard in losses for loss in of_shard)))
