"""A map that is still in its file."""

from __future__ import annotations

from typing import Any

from .. import _errors, _native
from .._archive import Origin
from .._streams import Target
from ._block import TensorBlock
from ._keyed import Keyed
from ._labels import Labels, Names, Selection, as_names
from ._map import TensorMap
from ._stored import CreateArray, delivered, save


class LazyTensorMap(Keyed):
    """A map in a file, from `TensorMap.open`. It has read its keys; a block is read each time that it is asked for.

    The operations of `tensorcask.labelled` read its labels and give another lazy map, which is saved from file to file.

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
    >>> lazy.sample_names, lazy.component_names, lazy.property_names
    (['atom'], [], ['n'])
    >>> tc.labelled.join([lazy, lazy], "samples", add_dimension="run").components_to_properties([]).save("twice.mts")
    >>> tc.TensorMap.open("twice.mts").to_metatensor()[0].values.shape
    (4, 3)
    >>> lazy.keys_to_samples("z")[0].shape, lazy.keys_to_properties("z")[0].shape
    ((4, 3), (2, 6))
    """

    __slots__ = ("_info", "_is_result", "_keys", "_name", "_native", "_origin", "_prefix")

    def __init__(self, origin: Origin, name: str | None) -> None:
        self._origin, self._name, self._prefix = origin, name, "" if name is None else f"{name}/"
        self._keys = Labels._read(origin, f"{self._prefix}keys")
        self._info = TensorMap._read(origin, name, (Labels.empty(self._keys.names), None, None)).info()
        self._native: _native.LazyMap | None = None
        self._is_result = False

    def _current(self) -> _native.LazyMap:
        """The map with the labels of all its blocks."""
        if self._native is None:
            self._native = _native.LazyMap.of_archive(self._origin.archive, self._name)
        return self._native

    def _result(self, native: _native.LazyMap, has_others: bool = False) -> LazyTensorMap:
        """The map that an operation has made of this one. The values of others may lie in the caller's memory."""
        result = LazyTensorMap(self._origin.showing(native.to_archive(), self._origin.mmap or has_others), None)
        result._native, result._is_result = native, True
        return result

    def _loaded(self) -> TensorMap:
        """All of it as our map, whatever the framework."""
        return TensorMap._read(self._origin, self._name)

    def _delivered(self, loaded: Any) -> Any:
        return delivered(loaded, self._origin)

    def _own_keys(self) -> Labels:
        return self._keys

    def _first_labels(self) -> list[_native.Labels]:
        return self._current().first_labels()

    @property
    def keys(self) -> Labels:
        """A row for each block."""
        keys: Labels = self._delivered(self._keys)
        return keys

    def info(self) -> dict[str, str]:
        """The text that is kept with the map, as a new dict."""
        return dict(self._info)

    def _block(self, at: int) -> TensorBlock:
        block: TensorBlock = self._delivered(TensorBlock._read(self._origin, f"{self._prefix}blocks/{at}"))
        return block

    def load(
        self,
        keys: Selection | None = None,
        samples: Selection | None = None,
        properties: Selection | None = None,
        *,
        create_array: CreateArray | None = None,
    ) -> TensorMap:
        """Reads the blocks, samples and properties that match, as `TensorMap.load` does; by default all."""
        own = TensorMap._read(self._origin, self._name, (keys, samples, properties), create_array)
        loaded: TensorMap = self._delivered(own)
        return loaded

    def save(self, file: Target, **options: Any) -> None:
        """As `TensorMap.save`, in bounded memory."""
        save(file, self, **options)

    def to_metatensor(self) -> Any:
        """Reads it as metatensor's TensorMap."""
        return self._loaded().to_metatensor()

    def components_to_properties(self, dimensions: Names) -> LazyTensorMap:
        """As `TensorMap.components_to_properties`, still unread."""
        return self._result(self._current().components_to_properties(as_names(dimensions)))

    def keys_to_samples(self, keys_to_move: Names | Labels, **options: Any) -> Any:
        """Reads the map, and does `TensorMap.keys_to_samples`."""
        return self._delivered(self._loaded().keys_to_samples(keys_to_move, **options))

    def keys_to_properties(self, keys_to_move: Names | Labels, **options: Any) -> Any:
        """Reads the map, and does `TensorMap.keys_to_properties`."""
        return self._delivered(self._loaded().keys_to_properties(keys_to_move, **options))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, TensorMap | LazyTensorMap):
            return NotImplemented
        return self._loaded() == (other._loaded() if isinstance(other, LazyTensorMap) else other)

    def __reduce__(self) -> tuple[Any, ...]:
        if self._is_result:
            raise _errors.TypeError("the result of an operation on a lazy map cannot be pickled; load or save it")
        return LazyTensorMap, (self._origin, self._name)
