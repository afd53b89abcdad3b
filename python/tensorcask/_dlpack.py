"""DLPack, versioned and legacy, for the dtypes of ml_dtypes too.

NumPy makes and takes the capsules, and so looks after lifetimes and the read-only flag. The types that it does not know
pass through it as unsigned integers of the same size, with the type code in the capsule changed on the way.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native

CPU = (1, 0)
_UINT = 1
# DLPack's `DLDataTypeCode` and the bits of each.
_TYPES = {
    "bfloat16": (4, 16),
    "float8_e3m4": (7, 8),
    "float8_e4m3": (8, 8),
    "float8_e4m3b11fnuz": (9, 8),
    "float8_e4m3fn": (10, 8),
    "float8_e4m3fnuz": (11, 8),
    "float8_e5m2": (12, 8),
    "float8_e5m2fnuz": (13, 8),
    "float8_e8m0fnu": (14, 8),
}
_NAMES = {code: name for name, code in _TYPES.items()}


def export(array: NDArray[Any], is_copy: bool, **request: Any) -> object:
    """A capsule for `array`. `request` holds the consumer's arguments to `__dlpack__`."""
    code, bits = _TYPES.get(array.dtype.name, (None, 0))
    capsule = (array if code is None else array.view(f"u{bits // 8}")).__dlpack__(**request)
    _native.relabel_dlpack(capsule, code, is_copy)
    return capsule


class _Taken:
    """Hands NumPy a capsule that has been asked for already."""

    def __init__(self, capsule: object) -> None:
        self._capsule = capsule

    def __dlpack__(self, **request: Any) -> Any:
        return self._capsule


def receive(producer: Any, **request: Any) -> NDArray[Any]:
    """An array in the memory of `producer`, or in a copy that it makes if that is on another device."""
    try:
        capsule = producer.__dlpack__(max_version=(1, 1), dl_device=CPU, **request)
    except TypeError:
        capsule = producer.__dlpack__()
    name = _NAMES.get(_native.dlpack_type(capsule))
    if name is None:
        return np.from_dlpack(_Taken(capsule))
    import ml_dtypes

    _native.relabel_dlpack(capsule, _UINT, False)
    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
    return np.from_dlpack(_Taken(capsule)).view(dtype)
