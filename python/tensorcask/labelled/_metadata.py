"""Operations on labels alone. Their results share the arrays of their input, and those of a lazy map stay unread."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import ArrayLike

from .. import _errors, _native
from . import _arrays
from ._block import TensorBlock
from ._labels import Labels, Names, as_int32, as_names
from ._lazy_map import LazyTensorMap
from ._map import TensorMap
from ._operands import Tensor, alike, in_kind, ours

_Map = TensorMap | LazyTensorMap


def _as_map(tensor: Any) -> _Map:
    """A block becomes a map's only one."""
    own: _Map | TensorBlock = ours(tensor)
    return TensorMap(Labels.single(), [own]) if isinstance(own, TensorBlock) else own


def _labels_of(tensor: _Map) -> _native.LazyMap:
    """The map with all its labels. No values are copied for it, not even from a device."""
    return tensor._current() if isinstance(tensor, LazyTensorMap) else _native.LazyMap.of_map(tensor._native)


def _share_arrays(new: TensorBlock, old: TensorBlock) -> None:
    if old._values is not None:
        new._hold(old._values)
    for name, gradient in new.gradients():
        _share_arrays(gradient, old.gradient(name))


def _relabelled(tensor: Tensor, change: Callable[[_native.LazyMap], _native.LazyMap]) -> Tensor:
    old = _as_map(tensor)
    changed = change(_labels_of(old))
    if isinstance(old, LazyTensorMap):
        return in_kind(tensor, old._result(changed))
    new = old._result(changed.to_map(old._native))
    new._info = old.info()
    for at, block in old._blocks.items():
        _share_arrays(new._block(at), block)
    return in_kind(tensor, new[0].copy(deep=False) if hasattr(tensor, "gradients_list") else new)


def _names_along(tensor: Any, axis: str) -> list[str]:
    own = _as_map(tensor)
    if axis == "keys":
        return own._own_keys().names
    return own.sample_names if axis == "samples" else own.property_names


def insert_dimension(tensor: Tensor, axis: str, index: int, name: str, values: ArrayLike) -> Tensor:
    """Adds a column to the "keys", "samples" or "properties", before column `index`.

    `values` is one integer for all rows, or an array with one for each, which then must fit every block.
    """
    column, at = as_int32(values), operator.index(index)
    if column.ndim > 1:
        raise _errors.ValueError(f"a column cannot have the shape {column.shape}")
    if at < 0:
        at = max(0, at + len(_names_along(tensor, axis)))
    return _relabelled(tensor, lambda map: map.insert_dimension(axis, at, name, column.ravel().tolist()))


def append_dimension(tensor: Tensor, axis: str, name: str, values: ArrayLike) -> Tensor:
    """`insert_dimension` after the last column."""
    return insert_dimension(tensor, axis, len(_names_along(tensor, axis)), name, values)


def remove_dimension(tensor: Tensor, axis: str, name: str) -> Tensor:
    """Takes a column from the "keys", "samples" or "properties". The rows must stay distinct."""
    return _relabelled(tensor, lambda map: map.remove_dimension(axis, name))


def rename_dimension(tensor: Tensor, axis: str, old: str, new: str) -> Tensor:
    """Renames a column of the "keys", "samples", "components" or "properties", also in the gradients."""
    return _relabelled(tensor, lambda map: map.rename_dimension(axis, old, new))


def permute_dimensions(tensor: Tensor, axis: str, dimensions_indexes: Sequence[int]) -> Tensor:
    """Puts the columns of the "keys", "samples" or "properties" in this order."""
    order = [operator.index(at) for at in dimensions_indexes]
    order = [at + len(order) if -len(order) <= at < 0 else at for at in order]
    if any(at < 0 for at in order):
        raise _errors.ValueError(f"{list(dimensions_indexes)} is no order of the columns")
    return _relabelled(tensor, lambda map: map.permute_dimensions(axis, order))


def remove_gradients(tensor: Tensor, remove: Names | None = None) -> Tensor:
    """Leaves out the gradients with respect to these parameters; by default all."""
    return _relabelled(tensor, lambda map: map.remove_gradients(None if remove is None else as_names(remove)))


def unique_metadata(tensor: Any, axis: str, names: Names, gradient: str | None = None) -> Any:
    """The distinct rows in these columns of the "samples" or "properties" of all blocks, or of one of their gradients.

    They are Labels, in ascending order.
    """
    return in_kind(tensor, Labels._of(_labels_of(_as_map(tensor)).unique_metadata(axis, as_names(names), gradient)))


def _difference(tensor_1: Any, tensor_2: Any, check: Names, check_gradients: bool) -> str | None:
    both = alike([tensor_1, tensor_2])
    first, second = (_labels_of(_as_map(tensor)) for tensor in both)
    axes = ["samples", "components", "properties"] if check == "all" else as_names(check)
    difference = first.metadata_difference(second, axes, check_gradients)
    return difference.partition(": ")[2] if difference and isinstance(both[0], TensorBlock) else difference


def equal_metadata(tensor_1: Any, tensor_2: Any, check: Names = "all", check_gradients: bool = True) -> bool:
    """Whether the keys are the same, in any order, and the blocks of each have equal labels on the axes in `check`.

    `check` lists any of "samples", "components" and "properties". With `check_gradients` both must have the same
    gradients, which are compared likewise.
    """
    return _difference(tensor_1, tensor_2, check, check_gradients) is None


def equal_metadata_raise(tensor_1: Any, tensor_2: Any, check: Names = "all", check_gradients: bool = True) -> None:
    """Raises a ValueError that says where the two first differ, unless they have `equal_metadata`."""
    if difference := _difference(tensor_1, tensor_2, check, check_gradients):
        raise _errors.ValueError(difference)


def block_from_array(
    array: Any,
    sample_names: Names | None = None,
    component_names: Names | None = None,
    property_names: Names | None = None,
) -> TensorBlock:
    """A block whose labels count the positions of a NumPy array or a torch tensor, which has an axis for each name.

    The axes of the samples become one, and so do those of the properties. By default the first axis is `sample`, the
    last `property`, and those between `component_1` and so on.
    """
    values = _arrays.stand_in(array)
    samples = ["sample"] if sample_names is None else as_names(sample_names)
    properties = ["property"] if property_names is None else as_names(property_names)
    numbered = [f"component_{at + 1}" for at in range(values.ndim - len(samples) - len(properties))]
    components = numbered if component_names is None else as_names(component_names)
    axes = [Labels._of(own) for own in _native.Block.from_array(values, [samples, components, properties]).labels()]
    shape = tuple(map(len, axes))
    return TensorBlock(array if shape == values.shape else array.reshape(shape), axes[0], axes[1:-1], axes[-1])
