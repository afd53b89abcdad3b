"""Objects that a tree has no form of its own for: what they are saved as, and what comes back for a tagged dict."""

import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from . import _frames, _native, _python_types, _records, _sliceable, _sparse
from ._arrow import has_dim_names, named_tensor, speaks_arrow
from ._foreign import foreign_array, is_instance
from ._lazy import LazyTensor
from ._lazy_sparse import LazySparseTensor
from ._sliceable import Pieces, unmasked

TAG = "__tensorcask__"
Wrap = Callable[[Any], Any]
_PLAIN_TYPES = (dict, list, tuple, str, bytes, bool, int, float, type(None))


def from_tagged(tag: str, parts: dict[Any, Any], wrap: Wrap | None) -> object:
    """What a dict with this tag stands for. Its parts are NumPy arrays; `wrap` is set if torch was asked for."""
    if tag == "sparse":
        return _sparse.to_scipy(parts) if wrap is None else _sparse.to_torch(parts, wrap)
    return parts


def is_arrow(obj: object) -> bool:
    """Whether `obj` is saved by way of Arrow. An array that offers Arrow's interface too shows itself flat there."""
    if not speaks_arrow(obj):
        return False
    is_array = isinstance(getattr(obj, "dtype", None), np.dtype)
    is_pandas = any(is_instance(obj, "pandas", name) for name in ("DataFrame", "Series"))
    is_ours = isinstance(obj, LazyTensor) or is_instance(obj, "tensorcask", "Archive")
    return not (is_array or is_pandas or is_ours)


class Plain(NamedTuple):
    """What an object is saved as. `from_python.rs` reads it."""

    value: object
    """An array, a dict, a list or a scalar; or the object itself if there is none for it."""
    description: dict[str, Any] | None = None
    """Its type, as docs/python-types.md lists them."""
    members: dict[str, Any] | None = None
    """What was set on a torch tensor."""
    is_torch: bool = False
    attributes: dict[str, dict[str, Any]] | None = None
    """Its own under "", and those of what it holds by their names."""
    device_view: str | None = None
    """Equal for tensors that are the same view of a device's memory."""
    pieces: Pieces | None = None
    """How to read an array that is not in memory. `value` then has only its dtype."""
    dim_names: list[str] | None = None
    """The names of its axes, for the formats that have a place for them."""


def is_xarray(obj: object) -> bool:
    return "xarray" in sys.modules and any(
        is_instance(obj, "xarray", name) for name in ("Dataset", "DataArray", "DataTree")
    )


def to_plain(obj: Any) -> Plain:
    if isinstance(obj, Plain):
        return obj
    if is_instance(obj, "torch", "Tensor"):
        return _from_torch(obj)
    if isinstance(obj, LazyTensor):
        types = obj._origin.archive.python_types(obj._name)
        description = None if obj._steps else types.get("")
        return Plain(obj._handle, description, is_torch="framework" in types, attributes=_own(obj.attrs))
    if isinstance(obj, LazySparseTensor):
        types = obj._origin.archive.python_types(obj._name)
        return Plain(obj._parts, types.get(""), is_torch="framework" in types, attributes=_own(obj.attrs))
    if is_instance(obj, "tensorcask", "Archive"):
        return Plain(obj._origin.archive, attributes=_own(obj.metadata) | obj.attributes)
    if is_arrow(obj) and not has_dim_names(obj):
        arrays, metadata = _native.from_arrow(obj)
        return Plain(arrays, attributes=_own(metadata))
    if described := _python_types.describe(obj):
        return Plain(*described)
    if _is_sliceable(obj):
        return in_pieces(obj, _sliceable.dim_names(obj))
    value = _untyped(obj)
    if value is obj and (data := _records.to_plain_data(obj)) is not obj:
        return Plain(data) if type(data) in _PLAIN_TYPES else to_plain(data)
    return Plain(value)


def _is_sliceable(obj: object) -> bool:
    is_scipy = is_instance(obj, "scipy.sparse", "sparray") or is_instance(obj, "scipy.sparse", "spmatrix")
    is_pandas = is_instance(obj, "pandas", "Series") or is_instance(obj, "pandas", "Index")
    return not (is_scipy or is_pandas) and _sliceable.is_sliceable(obj)


def in_pieces(array: Any, dim_names: list[str] | None) -> Plain:
    """What to save for an array that is not in memory."""
    value, pieces = _sliceable.pieces_of(array)
    return Plain(value, pieces=pieces, dim_names=dim_names if pieces else None)


def _from_torch(tensor: Any) -> Plain:
    from ._devices import as_lazy, is_off_host
    from ._torch_bridge import to_numpy, unwrapped
    from ._torch_types import describe_tensor

    tensor = unwrapped(tensor)
    plain = Plain(None, describe_tensor(tensor), dict(vars(tensor)) or None, is_torch=True)
    if str(tensor.layout).startswith("torch.sparse_"):
        return plain._replace(value={TAG: "sparse", **_sparse.from_torch(tensor)})
    values = tensor.dequantize() if tensor.is_quantized else tensor
    if is_off_host(values.device) and (lazy := as_lazy(values)):
        view = (values.device, values.data_ptr(), values.dtype, values.shape, values.stride())
        return plain._replace(value=lazy, device_view=str(view))
    return plain._replace(value=to_numpy(values))


def _own(attributes: dict[Any, Any]) -> dict[str, dict[str, Any]]:
    """The framework that safetensors names is kept with the types."""
    own = {str(key): value for key, value in attributes.items() if key != "format" or str(value) != "pt"}
    return {"": own} if own else {}


def _untyped(obj: Any) -> object:
    if has_dim_names(obj):
        return named_tensor(obj)
    if is_instance(obj, "scipy.sparse", "sparray") or is_instance(obj, "scipy.sparse", "spmatrix"):
        return {TAG: "sparse", **_sparse.from_scipy(obj)}
    if isinstance(obj, np.ndarray | np.generic):
        return unmasked(obj)
    if isinstance(obj, float):
        return float(obj)
    if is_instance(obj, "pandas", "DataFrame"):
        return _frames.from_frame(obj)
    if is_instance(obj, "pandas", "Series") or is_instance(obj, "pandas", "Index"):
        return _frames.from_column(obj)
    if isinstance(obj, Mapping):
        return dict(obj.items())
    if isinstance(obj, list):
        return list(obj)
    if isinstance(obj, tuple):
        return tuple(obj)
    if is_instance(obj, "tensorcask.labelled._stored", "Stored") or is_instance(
        obj, "tensorcask.labelled", "LazyTensorMap"
    ):
        return obj._current()
    if any(is_instance(obj, "metatensor", name) for name in ("TensorMap", "TensorBlock", "Labels")):
        from .labelled._operands import from_metatensor

        return from_metatensor(obj)._current()
    if _records.is_jax_key(obj):
        obj = sys.modules["jax"].random.key_data(obj)
    elif not is_instance(obj, "jax", "Array") and _records.jax_children(obj):
        return obj
    array = foreign_array(obj)
    return unmasked(array) if isinstance(array, np.ndarray) else array
