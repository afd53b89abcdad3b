"""Operations on the layout of maps and blocks. Gradients follow, to any depth, and the info is kept.

A result is of the kind of the input: ours, metatensor's, or a lazy map.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _errors, _native
from . import _arrays
from ._block import EXACT, TensorBlock
from ._labels import Labels, Names, Selection, as_labels, as_names
from ._lazy_map import LazyTensorMap
from ._map import TensorMap
from ._operands import Tensor, alike, in_kind, ours

Picked = Selection | list[int] | NDArray[Any]


def _operand(tensor: Any) -> Any:
    """The native form of one of our maps or blocks, for an operation whose result has new values."""
    if not isinstance(tensor, LazyTensorMap):
        tensor._check_no_autograd()
    return tensor._current()


def _loaded(tensor: Any) -> Any:
    return tensor._loaded() if isinstance(tensor, LazyTensorMap) else tensor


def slice(tensor: Tensor, axis: str, selection: Picked) -> Tensor:
    """The "samples" or "properties" that match `selection`: Labels, a dict, or a list of row numbers.

    Samples come in the order of `Labels.select`; properties keep their order. Blocks that end up empty stay.
    """
    return in_kind(tensor, _slice(ours(tensor), axis, selection))


def _slice(tensor: Any, axis: str, selection: Picked) -> Any:
    if not (isinstance(selection, list | np.ndarray) or _arrays.is_torch(selection)):
        return tensor._result(_operand(tensor).slice(axis, as_labels(selection)._native))
    if isinstance(tensor, LazyTensorMap):
        return tensor._delivered(_slice(tensor._loaded(), axis, selection))
    if isinstance(tensor, TensorMap):
        return tensor._with_blocks([_slice(block, axis, selection) for block in tensor])
    labels = tensor.samples if axis == "samples" else tensor.properties
    rows: Any = _arrays.as_numpy(selection) if _arrays.is_torch(selection) else selection
    return _slice(tensor, axis, Labels(labels.names, labels.values[rows]))


def split(tensor: Tensor, axis: str, selections: Sequence[Picked]) -> list[Tensor]:
    """One `slice` for each selection."""
    own = ours(tensor)
    return [in_kind(tensor, _slice(own, axis, selection)) for selection in selections]


def sort(tensor: Tensor, axes: Names = "all", descending: bool = False) -> Tensor:
    """Puts the labels of "keys", "samples", "components", "properties", a list of these or "all" in order."""
    names = ["keys", "samples", "components", "properties"] if axes == "all" else as_names(axes)
    own = ours(tensor)
    return in_kind(tensor, own._result(_operand(own).sort(names, descending)))


def join(
    tensors: Sequence[Tensor], axis: str, different_keys: str = "error", add_dimension: str | None = None
) -> Tensor:
    """Concatenates blocks, or the blocks of maps key by key, along the "samples" or the "properties".

    Args:
        tensors: Maps or blocks whose other labels are equal. A single one comes back as it is. If any is a lazy map,
            so is the result.
        axis: Along the properties, the rows of gradients are united, with 0 where a block has none, and properties
            whose names differ become `joined_index` and `property`.
        different_keys: What to do with a key that not all maps have: "error", "intersection" or "union".
        add_dimension: The name of a new last column with the number of the input, which tells equal rows apart.
    """
    if not tensors:
        raise _errors.ValueError("there is nothing to join")
    own = alike(tensors)
    first, natives = own[0], [_operand(tensor) for tensor in own]
    if lazy := [tensor for tensor in own if isinstance(tensor, LazyTensorMap)]:
        maps = [it if isinstance(it, _native.LazyMap) else _native.LazyMap.of_map(it) for it in natives]
        return in_kind(
            tensors[0], lazy[0]._result(_native.LazyMap.join(maps, axis, different_keys, add_dimension), True)
        )
    if isinstance(first, TensorMap):
        joined: Any = _native.BlockMap.join(natives, axis, different_keys, add_dimension)
    else:
        joined = _native.Block.join(natives, axis, add_dimension)
    wrap = next((tensor._wrap for tensor in own if len(tensor)), first._wrap)
    return tensors[0] if len(tensors) == 1 else in_kind(tensors[0], first._of(joined, wrap))


def join_blocks(blocks: Sequence[Tensor], axis: str, add_dimension: str | None = None) -> Tensor:
    """`join` for blocks, which have no keys that could differ."""
    return join(blocks, axis, add_dimension=add_dimension)


def _kept(tensor: Tensor, pick: Callable[[Any], Any], copy: bool) -> Tensor:
    own = ours(tensor)
    if isinstance(own, TensorBlock):
        raise _errors.TypeError("this takes a TensorMap, not a TensorBlock")
    if isinstance(own, LazyTensorMap):
        return in_kind(tensor, own._result(pick(own._current())))
    part = own._narrowed(pick(own._native))
    return in_kind(tensor, part.copy() if copy else part)


def filter_blocks(tensor: Tensor, keys: Selection, copy: bool = False) -> Tensor:
    """The blocks whose keys match, in the order of `Labels.select`. Their arrays are shared unless `copy` is true."""
    return _kept(tensor, lambda map: map.filter_blocks(as_labels(keys)._native), copy)


def drop_blocks(tensor: Tensor, keys: Selection, copy: bool = False) -> Tensor:
    """The blocks whose keys do not match, in their order."""
    return _kept(tensor, lambda map: map.drop_blocks(as_labels(keys)._native), copy)


def drop_empty_blocks(tensor: Tensor, copy: bool = False) -> Tensor:
    """The blocks that have both samples and properties."""
    return _kept(tensor, lambda map: map.drop_empty_blocks(), copy)


def _difference(tensor_1: object, tensor_2: object, closeness: tuple[float, float, bool]) -> str | None:
    first, second = (_loaded(tensor)._current() for tensor in alike([tensor_1, tensor_2]))
    difference: str | None = first.first_difference(second, closeness)
    return difference


def allclose(tensor_1: Any, tensor_2: Any, rtol: float = 1e-13, atol: float = 1e-12, equal_nan: bool = False) -> bool:
    """Whether labels are equal and values close, as in NumPy, whatever the dtypes, the info and the order of keys."""
    return _difference(tensor_1, tensor_2, (rtol, atol, equal_nan)) is None


def allclose_raise(
    tensor_1: Any, tensor_2: Any, rtol: float = 1e-13, atol: float = 1e-12, equal_nan: bool = False
) -> None:
    """Raises a ValueError that says where the two first differ, unless they are `allclose`."""
    if difference := _difference(tensor_1, tensor_2, (rtol, atol, equal_nan)):
        raise _errors.ValueError(difference)


def equal(tensor_1: Any, tensor_2: Any) -> bool:
    """`allclose` without any tolerance. A NaN differs from a NaN."""
    return allclose(tensor_1, tensor_2, *EXACT)


def equal_raise(tensor_1: Any, tensor_2: Any) -> None:
    """Raises a ValueError that says where the two first differ, unless they are `equal`."""
    allclose_raise(tensor_1, tensor_2, *EXACT)
