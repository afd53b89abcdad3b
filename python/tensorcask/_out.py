"""Filling the caller's own object: `read(out=)`."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _dlpack, _errors, _native
from ._foreign import is_instance
from ._frameworks import Delivery


def read_into(part: _native.Lazy, out: Any, is_mapped: bool) -> None:
    """Rust must not be lent memory that it also reads from, which any view of a mapped file may be."""
    if is_instance(out, "torch", "Tensor"):
        from . import _torch_bridge

        return _torch_bridge.read_into(part, out, is_mapped)
    if is_instance(out, "tensorcask", "LazyTensor"):
        raise _errors.ValueError("out is read-only")
    array = _exported_memory(out)
    is_assignable = all(hasattr(out, name) for name in ("__setitem__", "shape", "dtype"))
    if is_instance(out, "numpy.ma", "MaskedArray") or (array is None and is_assignable):
        return _assign(part, out)
    if array is None:
        array = _stable_array(out)
    _check_fits(part, array)
    if not array.flags.writeable:
        raise _errors.ValueError("out is read-only")
    if is_mapped or not part.read_into(array):
        array[...] = part.load(Delivery())


def _cannot_fill(out: object, reason: object) -> Exception:
    return _errors.TypeError(f"out is a {type(out).__name__}, which cannot be filled ({reason}); read without out")


def _check_fits(part: _native.Lazy, out: Any) -> None:
    dtype = out.dtype.newbyteorder("=") if isinstance(out.dtype, np.dtype) else out.dtype
    if tuple(out.shape) != part.shape or dtype != part.dtype:
        raise _errors.TypeError(f"out is {out.dtype} {out.shape}, but the read gives {part.dtype} {part.shape}")


def _exported_memory(out: Any) -> NDArray[Any] | None:
    """The main memory of `out`, by a protocol that rules out a copy."""
    if isinstance(out, np.ndarray):
        return out
    try:
        return np.asarray(memoryview(out))
    except (BufferError, TypeError, ValueError):
        pass
    try:
        return _dlpack.receive(out, copy=False) if tuple(out.__dlpack_device__()) == _dlpack.CPU else None
    except (AttributeError, BufferError, RuntimeError, TypeError, ValueError):
        return None


def _stable_array(out: Any) -> NDArray[Any]:
    """NumPy's own protocols may give a copy, but not twice the same."""
    if not any(hasattr(out, name) for name in ("__array__", "__array_interface__", "__array_struct__")):
        raise _cannot_fill(out, "it is no array in main memory, and cannot be assigned to")
    first, second = np.asarray(out), np.asarray(out)
    if first.size and not np.may_share_memory(first, second):
        raise _cannot_fill(out, "it gives only copies of its values")
    return first


def _assign(part: _native.Lazy, out: Any) -> None:
    """For arrays in a file, a store or a device."""
    _check_fits(part, out)
    values = part.load(Delivery())
    try:
        # CuPy assigns only from its own arrays.
        if is_instance(out, "cupy", "ndarray"):
            values = sys.modules["cupy"].asarray(values)
        out[...] = values
    except (NotImplementedError, TypeError, ValueError) as error:
        raise _cannot_fill(out, error) from error
