"""Objects that a tree has no form of its own for: what they are saved as, and what comes back for a tagged dict."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from . import _errors, _native, _sparse
from ._arrow import speaks_arrow
from ._foreign import foreign_array, is_instance
from ._lazy import LazyTensor

TAG = "__tensorcask__"
Wrap = Callable[[Any], Any]


def from_tagged(tag: str, parts: dict[Any, Any], wrap: Wrap | None) -> object:
    """What a dict with this tag stands for. Its parts are NumPy arrays; `wrap` is set if torch was asked for."""
    if tag == "sparse":
        return _sparse.to_scipy(parts) if wrap is None else _sparse.to_torch(parts, wrap)
    return parts


def is_arrow(obj: object) -> bool:
    """Whether `obj` is saved by way of Arrow. pandas needs pyarrow for that, and NumPy's protocols serve it."""
    is_pandas = any(is_instance(obj, "pandas", name) for name in ("DataFrame", "Series"))
    is_ours = isinstance(obj, LazyTensor) or is_instance(obj, "tensorcask", "Archive")
    return speaks_arrow(obj) and not (is_pandas or is_ours)


def to_plain(obj: Any) -> object:
    """The array, dict, list or scalar to save for `obj`, or `obj` itself if there is none."""
    if isinstance(obj, LazyTensor):
        return obj._handle
    if is_instance(obj, "scipy.sparse", "sparray") or is_instance(obj, "scipy.sparse", "spmatrix"):
        return {TAG: "sparse", **_sparse.from_scipy(obj)}
    if is_instance(obj, "torch", "Tensor") and str(obj.layout).startswith("torch.sparse_"):
        return {TAG: "sparse", **_sparse.from_torch(obj)}
    if is_instance(obj, "torch", "Tensor"):
        from ._torch_bridge import to_numpy

        return to_numpy(obj)
    if is_instance(obj, "numpy.ma", "MaskedArray"):
        raise _errors.TypeError("a masked array would lose its mask; save its .data and .mask, or .filled()")
    if isinstance(obj, np.ndarray | np.generic | complex):
        return np.asarray(obj)
    if isinstance(obj, float):
        return float(obj)
    if isinstance(obj, bytearray):
        return bytes(obj)
    if isinstance(obj, Mapping):
        return dict(obj.items())
    if isinstance(obj, list | tuple):
        return list(obj)
    if is_arrow(obj):
        return _native.from_arrow(obj, True)[0]
    if is_instance(obj, "tensorcask.labelled._stored", "Stored"):
        return obj._current()
    if any(is_instance(obj, "metatensor", name) for name in ("TensorMap", "TensorBlock", "Labels")):
        from .labelled._operations import from_metatensor

        return from_metatensor(obj)._current()
    return foreign_array(obj)
