"""A map that is still in its file."""

from typing import Any

from .._archive import Origin
from ._block import TensorBlock
from ._keyed import Keyed
from ._labels import Labels, Selection
from ._map import TensorMap
from ._stored import CreateArray


class LazyTensorMap(Keyed):
    """A map in a file, from `TensorMap.open`. It has read its keys; a block is read each time that it is asked for.

    >>> block = tc.TensorBlock(np.ones((2, 3)), tc.Labels.range("atom", 2), [], tc.Labels.range("n", 3))
    >>> tensor = tc.TensorMap(tc.Labels("z", [[1], [8]]), [block, block])
    >>> tensor.save("map.mts")
    >>> lazy = tc.TensorMap.open("map.mts")
    >>> [key["z"] for key, block in lazy.items()], lazy.keys.names, lazy.info(), lazy.get_info("unit")
    ([1, 8], ['z'], {}, None)
    >>> lazy.block(z=8) == lazy.block_by_id(1), lazy.blocks(z=1) == lazy.blocks_by_id([0])
    (True, True)
    >>> lazy.load(keys={"z": 8}, samples={"atom": 0})[0].shape
    (1, 3)
    """

    __slots__ = ("_info", "_keys", "_name", "_origin", "_prefix")

    def __init__(self, origin: Origin, name: str | None) -> None:
        self._origin, self._name, self._prefix = origin, name, "" if name is None else f"{name}/"
        self._keys = Labels._read(origin, f"{self._prefix}keys")
        self._info = self.load(keys=Labels.empty(self._keys.names)).info()

    @property
    def keys(self) -> Labels:
        """A row for each block."""
        return self._keys

    def info(self) -> dict[str, str]:
        """The text that is kept with the map, as a new dict."""
        return dict(self._info)

    def _block(self, at: int) -> TensorBlock:
        return TensorBlock._read(self._origin, f"{self._prefix}blocks/{at}")

    def load(
        self,
        keys: Selection | None = None,
        samples: Selection | None = None,
        properties: Selection | None = None,
        *,
        create_array: CreateArray | None = None,
    ) -> TensorMap:
        """Reads the blocks, samples and properties that match, as `TensorMap.load` does; by default all."""
        return TensorMap._read(self._origin, self._name, (keys, samples, properties), create_array)

    def __reduce__(self) -> tuple[Any, ...]:
        return LazyTensorMap, (self._origin, self._name)
