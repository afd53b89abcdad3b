"""A map that is still in its file."""

from typing import Any

from .._file import Origin
from ._block import TensorBlock
from ._keyed import Keyed
from ._labels import Labels, Selection
from ._map import TensorMap
from ._stored import CreateArray


class LazyTensorMap(Keyed):
    """A map in a file, from `TensorMap.open`. It has read its keys; a block is read each time that it is asked for."""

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
