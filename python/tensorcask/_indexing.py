"""NumPy's indexing with arrays, and orthogonal indexing, in terms of the engine's slices and lists of points."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _errors, _native
from ._foreign import is_instance

Indices = NDArray[np.int64]


@dataclass
class _Index:
    """An index, taken apart into a slice and the arrays that apply to its result."""

    basic: list[Any] = field(default_factory=list)
    """With `:` in the place of each array."""
    arrays: dict[int, NDArray[Any]] = field(default_factory=dict)
    """Of integers, by their axis in the sliced tensor."""
    own_axes: dict[int, int] = field(default_factory=dict)
    """For each of those axes, its number before the slice."""
    place: int = 0
    """Where NumPy puts the axes of the arrays."""


def _as_item(item: Any) -> Any:
    """An array of integers or bools for all that NumPy takes as one, a bool included. Other items stay as they are."""
    if is_instance(item, "torch", "Tensor") and not item.ndim:
        # A torch bool, unlike NumPy's, passes for an integer.
        item = item.item()
    is_bool = isinstance(item, bool) or getattr(item, "dtype", None) is np.dtype(bool)
    if not (is_bool or isinstance(item, list | tuple | range) or getattr(item, "ndim", 0) > 0):
        return item
    array = np.asarray(item)
    if array.size == 0 and not hasattr(item, "dtype"):
        return array.astype(np.int64)
    if array.dtype.kind not in "iub":
        raise _errors.IndexError(f"an array of indices must hold integers or bools, not {array.dtype}")
    return array


def _items(index: Any) -> list[Any]:
    items = index if isinstance(index, tuple) else (index,)
    return [item if type(item) in (int, slice) else _as_item(item) for item in items]


def _is_array(item: object) -> bool:
    return isinstance(item, np.ndarray) and (item.ndim > 0 or item.dtype == bool)


def _axes_taken(item: Any) -> int:
    if _is_array(item) and item.dtype == bool:
        return int(item.ndim)
    return 0 if item is None or item is ... else 1


def _take_apart(items: list[Any], shape: tuple[int, ...]) -> _Index:
    skipped = len(shape) - sum(map(_axes_taken, items))
    if skipped < 0:
        raise _errors.IndexError(f"{len(shape) - skipped} indices are too many for {len(shape)} axes")
    index = _Index()
    axis = sliced_axis = 0
    # NumPy counts integers as arrays here.
    picks: list[tuple[int, int]] = []
    for position, item in enumerate(items):
        taken = skipped if item is ... else _axes_taken(item)
        if not (item is None or item is ... or isinstance(item, slice)):
            picks.append((position, sliced_axis))
        if not _is_array(item):
            index.basic.append(item)
            sliced_axis += taken if item is ... else item is None or isinstance(item, slice)
        else:
            if item.dtype == bool and item.shape != shape[axis : axis + taken]:
                sizes = shape[axis : axis + taken]
                raise _errors.IndexError(f"a mask of shape {item.shape} does not fit the sizes {sizes} at axis {axis}")
            # A lone bool is a mask on a new axis.
            for number, array in enumerate(np.atleast_1d(item).nonzero() if item.dtype == bool else [item]):
                index.basic.append(slice(None) if taken else None)
                index.arrays[sliced_axis], index.own_axes[sliced_axis] = array, axis + number
                sliced_axis += 1
        axis += taken
    are_adjacent = picks[-1][0] - picks[0][0] < len(picks)
    index.place = picks[0][1] if are_adjacent else 0
    return index


def _as_indices(array: NDArray[Any]) -> Indices:
    """A flat copy, which no other thread can change while it is read."""
    return array.astype(np.int64, order="C").reshape(-1)


def _flat(array: NDArray[Any], axis: int, length: int) -> Indices:
    for extreme in (int(array.max()), int(array.min())) if array.size else ():
        if not -length <= extreme < length:
            raise _errors.IndexError(f"index {extreme} is out of bounds for axis {axis} of size {length}")
    return _as_indices(array)


def _outer_order(arrays: dict[int, NDArray[Any]]) -> list[int] | None:
    """If each array varies along an axis of its own, as those of `np.ix_` do: their keys, in the order of those."""
    varying = {
        key: [axis - array.ndim for axis, n in enumerate(array.shape) if n != 1] for key, array in arrays.items()
    }
    axes = [axis for own in varying.values() for axis in own]
    if len(arrays) > 1 and (len(set(axes)) < len(axes) or any(len(own) > 1 for own in varying.values())):
        return None
    return sorted(arrays, key=varying.__getitem__)


def select(tensor: _native.Lazy, index: Any) -> _native.Lazy:
    """The part that NumPy would select."""
    items = _items(index)
    if not any(map(_is_array, items)):
        return tensor.slice(tuple(items))
    if len(items) == 1 and items[0].dtype.kind == "i" and (shape := tensor.shape):
        # Batches of rows are asked for in loops, so they are spared the general rules.
        rows = items[0]
        return tensor.take([[(0, _as_indices(rows))]], range(len(shape)), (*rows.shape, *shape[1:]))
    parts = _take_apart(items, tensor.shape)
    # Slicing comes first, so that only the wanted part of each entry is read.
    sliced = tensor.slice(tuple(parts.basic))
    shape, arrays = sliced.shape, parts.arrays
    shapes = [array.shape for array in arrays.values()]
    try:
        picked = shapes[0] if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    except ValueError:
        raise _errors.IndexError(f"arrays of indices with the shapes {shapes} cannot be broadcast together") from None
    others = [axis for axis in range(len(shape)) if axis not in arrays]

    def column(axis: int, array: NDArray[Any]) -> tuple[int, Indices]:
        return axis, _flat(array, parts.own_axes[axis], shape[axis])

    if math.prod(picked) and (moved := _outer_order(arrays)):
        steps = [[column(axis, array)] for axis, array in arrays.items()]
    else:
        steps = [[column(axis, np.broadcast_to(array, picked)) for axis, array in arrays.items()]]
        moved = [min(arrays)]
    kept = sorted(others + moved)
    before, after = others[: parts.place], others[parts.place :]
    order = [kept.index(axis) for axis in (*before, *moved, *after)]
    return sliced.take(steps, order, [*(shape[axis] for axis in before), *picked, *(shape[axis] for axis in after)])


def select_orthogonally(tensor: _native.Lazy, index: Any) -> _native.Lazy:
    """The part that Zarr's `oindex` would select: each array applies to its own axis."""
    items = _items(index)
    arrays = list(filter(_is_array, items))
    if not arrays:
        return tensor.slice(tuple(items))
    for array in arrays:
        if array.ndim != 1:
            raise _errors.IndexError(f"oindex takes arrays with one axis, not one of shape {array.shape}")
    parts = _take_apart(items, tensor.shape)
    sliced = tensor.slice(tuple(parts.basic))
    shape = list(sliced.shape)
    steps = []
    for axis, array in parts.arrays.items():
        steps.append([(axis, _flat(array, parts.own_axes[axis], shape[axis]))])
        shape[axis] = len(array)
    return sliced.take(steps, range(len(shape)), shape)
