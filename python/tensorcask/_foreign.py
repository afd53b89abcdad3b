"""Other libraries' objects, recognised without importing those libraries."""

import contextlib
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np

from . import _dlpack

IS_SHARING = ContextVar("is_sharing", default=False)


@contextlib.contextmanager
def sharing() -> Iterator[None]:
    """For calls whose result goes on using the memory of torch tensors, so that these must never be resized."""
    token = IS_SHARING.set(True)
    try:
        yield
    finally:
        IS_SHARING.reset(token)


def is_instance(obj: object, module: str, name: str) -> bool:
    """`isinstance` without an import: nothing is an instance of a class whose module has not been loaded."""
    return isinstance(obj, getattr(sys.modules.get(module), name, ()))


def foreign_array(obj: Any) -> object:
    """An array in the memory of `obj`, by DLPack, NumPy's protocols or the buffer protocol; or else `obj`."""
    if isinstance(obj, type):
        return obj
    has_numpy_protocol = any(hasattr(obj, name) for name in ("__array__", "__array_interface__", "__array_struct__"))
    if hasattr(obj, "__dlpack__"):
        try:
            return _dlpack.receive(obj)
        except (BufferError, RuntimeError, TypeError):
            if not has_numpy_protocol:
                raise
    if has_numpy_protocol:
        # A netCDF variable gives a masked array.
        return np.asanyarray(obj)
    try:
        return np.asarray(memoryview(obj))
    except TypeError:
        return obj
