"""Reading tensors of a file into memory that exists: straight where that can be done, and else one by one."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from . import _errors, _native
from ._frameworks import Delivery
from ._objects import TAG


@dataclasses.dataclass
class Fill:
    """The reads that fill one tensor."""

    result: Any
    """The tensor; a new one if the target is on the meta device."""
    direct: list[tuple[_native.Lazy, NDArray[Any]]] = dataclasses.field(default_factory=list)
    """Each with an array of its shape and dtype in main memory."""
    staged: list[tuple[_native.Lazy, Callable[[NDArray[Any]], object]]] = dataclasses.field(default_factory=list)
    """Each with what takes its values."""
    uploaded: list[tuple[_native.Lazy, Any]] = dataclasses.field(default_factory=list)
    """Each with a torch tensor of its shape and dtype on a device."""
    changed: list[Callable[[], None]] = dataclasses.field(default_factory=list)
    """What tells the tensor's library that its memory is written."""


class TensorTarget(Protocol):
    shape: tuple[int, ...]
    dtype_name: str
    identity: object
    """Equal for tied tensors."""

    def plan(self, source: _native.Lazy, lossy: bool, device: Any) -> Fill:
        """How `source`, which has the same shape, gets into the tensor. Nothing is changed yet."""


def as_lazy(found: object) -> _native.Lazy | None:
    """A value from an outline as a dense tensor, if it is one or a number."""
    if isinstance(found, dict) and found.get(TAG) == "sparse":
        raise _errors.TypeError("a sparse tensor cannot fill a dense one; convert the file with dense=True")
    if isinstance(found, int | float):
        return _native.lazy_of(np.asarray(found))
    return found if isinstance(found, _native.Lazy) else None


def cast(source: _native.Lazy, dtype: Any, lossy: bool) -> _native.Lazy:
    return source.cast(dtype) if lossy else source.cast_checked(dtype)


def overlaps_itself(shape: Sequence[int], strides: Sequence[int]) -> bool:
    return all(shape) and any(length > 1 and stride == 0 for length, stride in zip(shape, strides, strict=True))


class ArrayTarget:
    def __init__(self, array: NDArray[Any], name: str) -> None:
        if not array.flags.writeable:
            raise _errors.ValueError(f"{name!r} is read-only")
        if overlaps_itself(array.shape, array.strides):
            raise _errors.ValueError(f"{name!r} is a broadcast view, whose elements share memory; copy it first")
        self._array = array
        self.shape, self.dtype_name = array.shape, array.dtype.name
        self.identity: object = (array.__array_interface__["data"][0], array.shape, array.strides, array.dtype)
        if not array.size:
            self.identity = id(array)

    def plan(self, source: _native.Lazy, lossy: bool, device: Any) -> Fill:
        array, dtype = self._array, self._array.dtype.newbyteorder("=")
        source = source if source.dtype == dtype else cast(source, dtype, lossy)
        if type(array) in (np.ndarray, np.memmap) and array.dtype.isnative:
            return Fill(array, direct=[(source, array)])
        return Fill(array, staged=[(source, lambda values: array.__setitem__(..., values))])


def _in_memory_order(source: _native.Lazy, array: NDArray[Any]) -> tuple[_native.Lazy, NDArray[Any]]:
    """Both with their axes sorted so that a transposed or channels-last array is row-major."""
    if array.flags.c_contiguous:
        return source, array
    axes = sorted(range(array.ndim), key=lambda axis: -array.strides[axis])
    array = array.transpose(axes)
    return source.take([], axes, array.shape), array


def fill_all(fills: list[Fill], is_mapped: bool) -> None:
    """Rust must not be lent memory that it also reads from, which any view of a mapped file may be."""
    direct: list[tuple[_native.Lazy, NDArray[Any]]] = []
    indirect: list[tuple[_native.Lazy, NDArray[Any]]] = []
    for fill in fills:
        for announce in fill.changed:
            announce()
        for source, array in (_in_memory_order(*pair) for pair in fill.direct):
            fits = array.flags.c_contiguous and array.nbytes == source.nbytes and not is_mapped
            (direct if fits else indirect).append((source, array))
    _native.read_all_into(direct)
    if uploaded := [pair for fill in fills for pair in fill.uploaded]:
        from ._devices import upload

        upload(uploaded)
    for source, array in indirect:
        array[...] = source.load(Delivery())
    for source, take in (pair for fill in fills for pair in fill.staged):
        take(source.load(Delivery()))
