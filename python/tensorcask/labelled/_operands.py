"""What the operations take: maps and blocks of ours or of metatensor, and lazy maps."""

from collections.abc import Sequence
from typing import Any, TypeVar

from .. import _errors
from .._archive import Archive
from .._foreign import is_instance
from ._block import TensorBlock
from ._labels import Labels
from ._lazy_map import LazyTensorMap
from ._map import TensorMap

# metatensor's types cannot be named without importing it.
Tensor = TypeVar("Tensor", bound=Any)


def from_metatensor(obj: Any) -> Any:
    """metatensor's TensorMap, TensorBlock or Labels as ours. The arrays are shared.

    >>> import metatensor
    >>> tc.from_metatensor(metatensor.Labels.range("n", 3)) == tc.Labels.range("n", 3)
    True
    """
    if hasattr(obj, "block_by_id"):
        return TensorMap._from_metatensor(obj)
    if hasattr(obj, "gradients_list"):
        return TensorBlock._from_metatensor(obj)
    if hasattr(obj, "names"):
        return Labels._from_metatensor(obj)
    raise _errors.TypeError(f"{type(obj).__name__} is none of metatensor's TensorMap, TensorBlock and Labels")


def ours(tensor: Any) -> Any:
    """A TensorMap, a TensorBlock or a LazyTensorMap. An open file stands for the map that it holds."""
    if isinstance(tensor, TensorMap | TensorBlock | LazyTensorMap):
        return tensor
    if isinstance(tensor, Archive):
        return TensorMap.open(tensor)
    if hasattr(tensor, "block_by_id") or hasattr(tensor, "gradients_list"):
        return from_metatensor(tensor)
    kind = type(tensor)
    raise _errors.TypeError(f"this takes a TensorMap or a TensorBlock, not {kind.__module__}.{kind.__qualname__}")


def alike(tensors: Sequence[Any]) -> list[Any]:
    """`ours` for each. They must be all maps or all blocks."""
    own = [ours(tensor) for tensor in tensors]
    if len({isinstance(tensor, TensorBlock) for tensor in own}) > 1:
        raise _errors.TypeError("this takes TensorMaps or TensorBlocks, not both")
    return own


def in_kind(given: Tensor, result: Any) -> Tensor:
    """The result of an operation, as metatensor's object if `given` is one."""
    is_theirs = any(is_instance(given, "metatensor", name) for name in ("TensorMap", "TensorBlock"))
    converted: Tensor = result.to_metatensor() if is_theirs and not isinstance(result, LazyTensorMap) else result
    return converted
