"""Labelled block-sparse tensors and the operations on their layout, under metatensor's names and arguments."""

from ._block import TensorBlock
from ._labels import Labels, LabelsEntry
from ._lazy_map import LazyTensorMap
from ._map import TensorMap
from ._operations import (
    allclose,
    allclose_raise,
    drop_blocks,
    drop_empty_blocks,
    equal,
    equal_raise,
    filter_blocks,
    from_metatensor,
    join,
    slice,
    sort,
    split,
)

# metatensor has a second function for blocks, where each of these takes both.
allclose_block, allclose_block_raise = allclose, allclose_raise
equal_block, equal_block_raise = equal, equal_raise
slice_block, sort_block, split_block = slice, sort, split


def join_blocks(blocks: list[TensorBlock], axis: str, add_dimension: str | None = None) -> TensorBlock:
    """`join` for blocks, which have no keys that could differ."""
    return join(blocks, axis, add_dimension=add_dimension)


__all__ = [
    "Labels",
    "LabelsEntry",
    "LazyTensorMap",
    "TensorBlock",
    "TensorMap",
    "allclose",
    "allclose_block",
    "allclose_block_raise",
    "allclose_raise",
    "drop_blocks",
    "drop_empty_blocks",
    "equal",
    "equal_block",
    "equal_block_raise",
    "equal_raise",
    "filter_blocks",
    "from_metatensor",
    "join",
    "join_blocks",
    "slice",
    "slice_block",
    "sort",
    "sort_block",
    "split",
    "split_block",
]
