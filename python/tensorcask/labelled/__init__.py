"""Labelled block-sparse tensors and the operations on their layout, under metatensor's names and arguments.

>>> from tensorcask import labelled
>>> block = tc.TensorBlock(np.ones((2, 3)), tc.Labels.range("atom", 2), [], tc.Labels.range("n", 3))
>>> tensor = tc.TensorMap(tc.Labels("z", [[1], [8]]), [block, block])
>>> halves = labelled.split(tensor, "samples", [{"atom": 1}, {"atom": 0}])
>>> labelled.equal(halves[0], labelled.slice(tensor, "samples", {"atom": 1}))
True
>>> joined = labelled.join(halves, "samples")
>>> labelled.allclose(joined, tensor)
False
>>> labelled.equal_raise(labelled.sort(joined), tensor)
>>> labelled.allclose_raise(tensor.to(np.float32), tensor, rtol=1e-6)
>>> len(labelled.filter_blocks(tensor, {"z": 8})), len(labelled.drop_blocks(tensor, {"z": 8}))
(1, 1)
>>> len(labelled.drop_empty_blocks(labelled.slice(tensor, "samples", {"atom": 5})))
0
>>> parts = labelled.split_block(block, "properties", [{"n": 2}, {"n": [0, 1]}])
>>> labelled.equal_block(parts[0], labelled.slice_block(block, "properties", {"n": 2}))
True
>>> labelled.allclose_block(*parts)
False
>>> labelled.equal_block_raise(labelled.sort_block(labelled.join_blocks(parts, "properties")), block)
>>> labelled.allclose_block_raise(block.to(np.float32), block, rtol=1e-6)
>>> wider = labelled.append_dimension(labelled.insert_dimension(tensor, "samples", 0, "system", 7), "keys", "l", [0, 1])
>>> swapped = labelled.permute_dimensions(wider, "samples", [1, 0])
>>> labelled.rename_dimension(swapped, "samples", "atom", "i").sample_names
['i', 'system']
>>> labelled.unique_metadata(wider, "samples", "system").values.tolist()
[[7]]
>>> labelled.equal_metadata(labelled.remove_dimension(wider, "keys", "l"), tensor, check=["properties"])
True
>>> labelled.equal_metadata_raise(labelled.remove_gradients(tensor), tensor)
>>> counted = labelled.block_from_array(np.zeros((2, 3)), ["atom"], [], ["n"])
>>> labelled.equal_metadata_block(counted, block), len(labelled.unique_metadata_block(block, "properties", "n"))
(True, 3)
>>> labelled.equal_metadata_block_raise(labelled.remove_gradients_block(block), counted)
"""

from ._block import TensorBlock
from ._labels import Labels, LabelsEntry
from ._lazy_map import LazyTensorMap
from ._map import TensorMap
from ._metadata import (
    append_dimension,
    block_from_array,
    equal_metadata,
    equal_metadata_raise,
    insert_dimension,
    permute_dimensions,
    remove_dimension,
    remove_gradients,
    rename_dimension,
    unique_metadata,
)
from ._operations import (
    allclose,
    allclose_raise,
    drop_blocks,
    drop_empty_blocks,
    equal,
    equal_raise,
    filter_blocks,
    join,
    join_blocks,
    slice,
    sort,
    split,
)

# metatensor has a second function for blocks, where each of these takes both.
allclose_block, allclose_block_raise = allclose, allclose_raise
equal_block, equal_block_raise = equal, equal_raise
equal_metadata_block, equal_metadata_block_raise = equal_metadata, equal_metadata_raise
remove_gradients_block, unique_metadata_block = remove_gradients, unique_metadata
slice_block, sort_block, split_block = slice, sort, split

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
    "append_dimension",
    "block_from_array",
    "drop_blocks",
    "drop_empty_blocks",
    "equal",
    "equal_block",
    "equal_block_raise",
    "equal_metadata",
    "equal_metadata_block",
    "equal_metadata_block_raise",
    "equal_metadata_raise",
    "equal_raise",
    "filter_blocks",
    "insert_dimension",
    "join",
    "join_blocks",
    "permute_dimensions",
    "remove_dimension",
    "remove_gradients",
    "remove_gradients_block",
    "rename_dimension",
    "slice",
    "slice_block",
    "sort",
    "sort_block",
    "split",
    "split_block",
    "unique_metadata",
    "unique_metadata_block",
]
