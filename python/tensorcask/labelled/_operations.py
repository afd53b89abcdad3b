"""Operations on the layout of maps and blocks. Gradients follow, to any depth, and the info is kept."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from .. import _errors, _native
from . import _arrays
from ._block import EXACT, TensorBlock
from ._labels import Labels, Names, Selection, as_labels, as_names
from ._map import TensorMap

Tensor = TypeVar("Tensor", TensorMap, TensorBlock)
Picked = Selection | list[int] | NDArray[Any]


def _current(tensor: object, *others: object) -> Any:
    """The native form of a map or a block. The others must be of its kind."""
    kinds = {type(each) for each in (tensor, *others)}
    if not isinstance(tensor, TensorMap | TensorBlock) or len(kinds) > 1:
        names = " and ".join(sorted(f"{kind.__module__}.{kind.__qualname__}" for kind in kinds))
        raise _errors.TypeError(f"this takes tensorcask's TensorMaps or its TensorBlocks, not {names}")
    return tensor._current()


def _operand(tensor: Any, *others: object) -> Any:
    """As `_current`, for an operation whose result has new values."""
    native = _current(tensor, *others)
    tensor._check_no_autograd()
    return native


def slice(tensor: Tensor, axis: str, selection: Picked) -> Tensor:
    """The "samples" or "properties" that match `selection`: Labels, a dict, or a list of row numbers.

    Samples come in the order of `Labels.select`; properties keep their order. Blocks that end up empty stay.
    """
    if not (isinstance(selection, list | np.ndarray) or _arrays.is_torch(selection)):
        return tensor._of(_operand(tensor).slice(axis, as_labels(selection)._native), tensor._wrap)
    if isinstance(tensor, TensorMap):
        return tensor._with_blocks([slice(block, axis, selection) for block in tensor])
    labels = tensor.samples if axis == "samples" else tensor.properties
    rows: Any = _arrays.as_numpy(selection) if _arrays.is_torch(selection) else selection
    return slice(tensor, axis, Labels(labels.names, labels.values[rows]))


def split(tensor: Tensor, axis: str, selections: Sequence[Picked]) -> list[Tensor]:
    """One `slice` for each selection."""
    return [slice(tensor, axis, selection) for selection in selections]


def sort(tensor: Tensor, axes: Names = "all", descending: bool = False) -> Tensor:
    """Puts the labels of "keys", "samples", "components", "properties", a list of these or "all" in order."""
    names = ["keys", "samples", "components", "properties"] if axes == "all" else as_names(axes)
    return tensor._of(_operand(tensor).sort(names, descending), tensor._wrap)


def join(
    tensors: Sequence[Tensor], axis: str, different_keys: str = "error", add_dimension: str | None = None
) -> Tensor:
    """Concatenates blocks, or the blocks of maps key by key, along the "samples" or the "properties".

    Args:
        tensors: Maps or blocks whose other labels are equal. A single one comes back as it is.
        axis: Along the properties, the rows of gradients are united, with 0 where a block has none, and properties
            whose names differ become `joined_index` and `property`.
        different_keys: What to do with a key that not all maps have: "error", "intersection" or "union".
        add_dimension: The name of a new last column with the number of the input, which tells equal rows apart.
    """
    if not tensors:
        raise _errors.ValueError("there is nothing to join")
    first, natives = tensors[0], [_operand(tensor, tensors[0]) for tensor in tensors]
    if isinstance(first, TensorMap):
        joined: Any = _native.BlockMap.join(natives, axis, different_keys, add_dimension)
    else:
        joined = _native.Block.join(natives, axis, add_dimension)
    wrap = next((tensor._wrap for tensor in tensors if len(tensor)), first._wrap)
    return first if len(tensors) == 1 else first._of(joined, wrap)


def join_blocks(blocks: Sequence[TensorBlock], axis: str, add_dimension: str | None = None) -> TensorBlock:
    """`join` for blocks, which have no keys that could differ."""
    return join(blocks, axis, add_dimension=add_dimension)


def _kept(tensor: TensorMap, native: Any, copy: bool) -> TensorMap:
    part = tensor._narrowed(native)
    return part.copy() if copy else part


def filter_blocks(tensor: TensorMap, keys: Selection, copy: bool = False) -> TensorMap:
    """The blocks whose keys match, in the order of `Labels.select`. Their arrays are shared unless `copy` is true."""
    return _kept(tensor, tensor._native.filter_blocks(as_labels(keys)._native), copy)


def drop_blocks(tensor: TensorMap, keys: Selection, copy: bool = False) -> TensorMap:
    """The blocks whose keys do not match, in their order."""
    return _kept(tensor, tensor._native.drop_blocks(as_labels(keys)._native), copy)


def drop_empty_blocks(tensor: TensorMap, copy: bool = False) -> TensorMap:
    """The blocks that have both samples and properties."""
    return _kept(tensor, tensor._native.drop_empty_blocks(), copy)


def _difference(tensor_1: object, tensor_2: object, closeness: tuple[float, float, bool]) -> str | None:
    difference: str | None = _current(tensor_1, tensor_2).first_difference(_current(tensor_2), closeness)
    return difference


def allclose(
    tensor_1: Tensor, tensor_2: Tensor, rtol: float = 1e-13, atol: float = 1e-12, equal_nan: bool = False
) -> bool:
    """Whether labels are equal and values close, as in NumPy, whatever the dtypes, the info and the order of keys."""
    return _difference(tensor_1, tensor_2, (rtol, atol, equal_nan)) is None


def allclose_raise(
    tensor_1: Tensor, tensor_2: Tensor, rtol: float = 1e-13, atol: float = 1e-12, equal_nan: bool = False
) -> None:
    """Raises a ValueError that says where the two first differ, unless they are `allclose`."""
    if difference := _difference(tensor_1, tensor_2, (rtol, atol, equal_nan)):
        raise _errors.ValueError(difference)


def equal(tensor_1: Tensor, tensor_2: Tensor) -> bool:
    """`allclose` without any tolerance. A NaN differs from a NaN."""
    return allclose(tensor_1, tensor_2, *EXACT)


def equal_raise(tensor_1: Tensor, tensor_2: Tensor) -> None:
    """Raises a ValueError that says where the two first differ, unless they are `equal`."""
    allclose_raise(tensor_1, tensor_2, *EXACT)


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
