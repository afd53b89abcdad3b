"""Arrays that are not in memory, such as Dask's, h5py's, Zarr's and netCDF4's, as pieces made of their own chunks."""

import math
import tempfile
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from . import _errors
from ._foreign import is_instance

# Smaller chunks are joined up to this size. Each piece of a Dask array is one run of its scheduler, on all its threads.
_PIECE_BYTES = 4 << 20
_DASK_PIECE_BYTES = 32 << 20
_IN_MEMORY = ("__dlpack__", "__array_interface__", "__array_struct__", "__cuda_array_interface__")

Box = tuple[slice, ...]
Lens = list[list[int]]


class Pieces(NamedTuple):
    """How to read an array. `sliceable.rs` reads it."""

    lens: Lens
    """For each axis, the lengths of the pieces."""
    chunks: list[int] | None
    """The chunks to write it in."""
    read: Callable[[Box], Any]


def _is_dask(array: object) -> bool:
    return is_instance(array, "dask.array", "Array")


def _is_xarray(array: object) -> bool:
    return is_instance(array, "xarray", "DataArray") or is_instance(array, "xarray", "Variable")


def is_sliceable(obj: Any) -> bool:
    """Whether `obj` is an array of known size whose elements may lie elsewhere than in memory."""
    shape, dtype = getattr(obj, "shape", None), getattr(obj, "dtype", None)
    if not (isinstance(shape, tuple) and isinstance(dtype, np.dtype) and hasattr(obj, "__getitem__")):
        return False
    if any(hasattr(obj, name) for name in _IN_MEMORY):
        return False
    if _is_xarray(obj) and getattr(getattr(obj, "variable", obj), "_in_memory", True):
        return False
    has_elements = bool(shape) and all(isinstance(length, int | np.integer) and length > 0 for length in shape)
    return has_elements and dtype.itemsize > 0 and not dtype.hasobject and dtype.subdtype is None


def dim_names(array: Any) -> list[str] | None:
    """The names that netCDF4, h5py or Zarr has for the axes."""
    if is_instance(array, "netCDF4", "Variable"):
        return list(array.dimensions)
    if is_instance(array, "h5py", "Dataset") and "DIMENSION_LABELS" in array.attrs:
        return [axis.label for axis in array.dims]
    if is_instance(array, "zarr", "Array"):
        names = getattr(getattr(array, "metadata", None), "dimension_names", None)
        return [name or "" for name in names] if names else None
    return None


def _stored_chunks(array: Any) -> list[int] | None:
    if is_instance(array, "netCDF4", "Variable"):
        chunks = array.chunking()
    elif _is_xarray(array):
        chunks = array.encoding.get("chunks") or array.encoding.get("chunksizes")
    else:
        chunks = getattr(array, "chunks", None)
    is_shape = isinstance(chunks, tuple | list) and len(chunks) == len(array.shape)
    return list(chunks) if is_shape and all(isinstance(length, int) and length > 0 for length in chunks) else None


def _cut(length: int, piece: int) -> list[int]:
    return [piece] * (length // piece) + [length % piece] * (length % piece > 0)


def _factors(largest: Sequence[int], counts: Sequence[int], elements: int) -> list[int]:
    """How many of its `counts` chunks to join on each axis, from the last on, for pieces of up to so many elements."""
    factors, room = [1] * len(counts), elements // math.prod(largest)
    for axis in reversed(range(len(counts))):
        factors[axis] = max(1, min(room, counts[axis]))
        room //= counts[axis]
    return factors


def _of_dask(array: Any) -> Pieces:
    chunks = [[int(length) for length in lens if length] for lens in array.chunks]
    largest = [max(lens) for lens in chunks]
    factors = _factors(largest, [len(lens) for lens in chunks], _DASK_PIECE_BYTES // array.dtype.itemsize)
    lens = [
        [sum(own[start : start + factor]) for start in range(0, len(own), factor)]
        for own, factor in zip(chunks, factors, strict=True)
    ]
    is_regular = all(own == _cut(sum(own), most) for own, most in zip(chunks, largest, strict=True))
    source = _computed_once(array) if _pieces_share_work(array, lens) else array
    return Pieces(lens, largest if is_regular and array.npartitions > 1 else None, source.__getitem__)


def _pieces_share_work(array: Any, lens: Lens) -> bool:
    """Whether computing the pieces one by one would run most tasks several times, as for `x - x.mean()`."""
    from dask.core import flatten

    count = math.prod(map(len, lens))
    if count == 1:
        return False
    graph = array.__dask_graph__()
    corners = [tuple(slice(own[0]) for own in lens), tuple(slice(-own[-1], None) for own in lens)]
    for piece in (array[corner] for corner in corners):
        keys = set(flatten(piece.__dask_keys__()))
        tasks = len(piece.__dask_graph__().cull(keys)) - len(keys)
        # Per block, since the piece at a corner may be a small one.
        if tasks / piece.npartitions > 2.5 * len(graph) / array.npartitions:
            return True
    return False


class _Spooled:
    """A Dask array that has been computed into a temporary folder."""

    def __init__(self, array: Any) -> None:
        from . import _dask, _read

        self._folder = tempfile.TemporaryDirectory(prefix="tensorcask-")
        # As bytes, since Zarr lacks some dtypes.
        self._dtype, path = array.dtype, f"{self._folder.name}/array.zarr"
        _dask.save(path, {"bytes": array.map_blocks(_as_bytes, self._dtype, **_byte_axis(array))}, sync=False)
        # It may be mostly zeros, which are not stored.
        self._bytes = _read.open(path, limits={"expanded_bytes": array.nbytes + (1 << 28)})["bytes"]

    def __getitem__(self, box: Box) -> Any:
        return self._bytes[box].view(self._dtype)[..., 0]


def _byte_axis(array: Any) -> dict[str, Any]:
    meta = np.empty((0,) * (array.ndim + 1), np.uint8)
    return {"new_axis": array.ndim, "chunks": (*array.chunks, (array.dtype.itemsize,)), "meta": meta}


def _as_bytes(block: Any, dtype: Any) -> Any:
    return np.ascontiguousarray(unmasked(np.asanyarray(block)), dtype)[..., None].view(np.uint8)


def _computed_once(array: Any) -> Any:
    """The array from one run of its graph: on the workers of a cluster, or else on the disk."""
    from dask.base import get_scheduler

    scheduler = get_scheduler(collections=[array])
    return (
        array.persist()
        if is_instance(getattr(scheduler, "__self__", None), "distributed", "Client")
        else _Spooled(array)
    )


def unmasked(array: Any) -> Any:
    if is_instance(array, "numpy.ma", "MaskedArray") and np.ma.flatten_mask(np.ma.getmask(array)).any():
        raise _errors.TypeError("a masked array would lose its mask; save its .data and .mask, or .filled()")
    return np.asarray(array)


def _as_array(piece: Any) -> Any:
    # `np.asarray` of a Dask array drops the mask.
    return unmasked(np.asanyarray(piece.compute() if _is_dask(piece) else piece))


def pieces_of(array: Any) -> tuple[Any, Pieces | None]:
    """For an array that `is_sliceable`: an empty one of its dtype, and its pieces; or else all its values."""
    if _is_xarray(array) and array.chunks is not None and _is_dask(array.data):
        array = array.data
    shape, dtype = [int(length) for length in array.shape], array.dtype
    if is_instance(array, "netCDF4", "Variable"):
        # It unpacks numbers, and may join characters.
        sample = array[(slice(1),) * len(shape)]
        if sample.ndim != len(shape) or dtype.kind == "S":
            return _as_array(array[...]), None
        dtype = sample.dtype
    if _is_dask(array):
        lens, chunks, take = _of_dask(array)
    else:
        chunks, take = _stored_chunks(array), lambda box: array[box if len(box) > 1 else box[0]]
        unit = [min(pair) for pair in zip(chunks or [1] * len(shape), shape, strict=True)]
        counts = [-(-length // own) for length, own in zip(shape, unit, strict=True)]
        factors = _factors(unit, counts, _PIECE_BYTES // dtype.itemsize)
        lens = [_cut(length, own * factor) for length, own, factor in zip(shape, unit, factors, strict=True)]
    return np.empty(0, dtype), Pieces(lens, chunks, lambda box: _as_array(take(box)))
