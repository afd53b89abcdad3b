"""Blocks under keys."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, Unpack

import numpy as np

from .. import _errors, _native
from .._archive import Archive
from .._frameworks import Framework
from .._objects import Wrap
from .._read import ReadOptions
from .._streams import Source
from . import _arrays
from ._block import EXACT, TensorBlock, expect_block
from ._keyed import Keyed
from ._labels import Labels, Names, as_names, native_of
from ._stored import Stored, origin_of

if TYPE_CHECKING:
    from ._lazy_map import LazyTensorMap


class TensorMap(Keyed, Stored):
    """A block-sparse tensor: a `TensorBlock` for each row of `keys`, and some text about it.

    All blocks have one dtype, the same column names and the same gradients; their rows may differ. Their arrays are
    not copied. Operations give a new map, and keep the info.

    >>> atoms, xyz, n = tc.Labels.range("atom", 2), tc.Labels.range("xyz", 3), tc.Labels.range("n", 4)
    >>> tensor = tc.TensorMap(tc.Labels("z", [[1], [8]]), [tc.TensorBlock(np.ones((2, 3, 4)), atoms, [xyz], n)] * 2)
    >>> tensor.keys.names, tensor.sample_names, tensor.component_names, tensor.property_names, tensor.device
    (['z'], ['atom'], ['xyz'], ['n'], 'cpu')
    >>> tensor.block(z=8) is tensor.block_by_id(1), tensor.blocks(z=1) == tensor.blocks_by_id([0])
    (True, True)
    >>> [key["z"] for key, block in tensor.items()]
    [1, 8]
    >>> tensor.keys_to_samples("z")[0].shape, tensor.keys_to_properties("z")[0].shape
    ((4, 3, 4), (2, 3, 8))
    >>> tensor.components_to_properties("xyz")[0].shape, tensor.copy().to(np.float32).dtype
    ((2, 12), dtype('float32'))
    >>> tensor.set_info("unit", "eV")
    >>> tensor.get_info("unit"), tensor.to_metatensor().info()
    ('eV', {'unit': 'eV'})
    >>> tensor.save("map.mts")
    >>> len(tc.TensorMap.load("map.mts", keys={"z": 8})), len(tc.TensorMap.open("map.mts"))
    (1, 2)
    >>> tc.TensorMap.load_buffer(tensor.save_buffer()) == tensor
    True
    """

    # A block gets its Python object when it is first asked for, and from then on that object counts.
    __slots__ = ("_blocks", "_info", "_native", "_wrap")
    _native: _native.BlockMap
    _blocks: dict[int, TensorBlock]
    _info: dict[str, str]
    _wrap: Wrap | None

    def __init__(self, keys: Labels, blocks: Sequence[TensorBlock]) -> None:
        parts = [expect_block(block)._as_part() for block in blocks]
        self._wrap = parts[0]._wrap if parts else None
        for part in parts:
            _arrays.check_same_place(self._wrap, part._wrap)
        self._native = _native.BlockMap(native_of(keys), [part._native for part in parts])
        self._blocks, self._info = dict(enumerate(parts)), {}

    @classmethod
    def _of(cls, native: Any, wrap: Wrap | None) -> Self:
        tensor = object.__new__(cls)
        tensor._native, tensor._wrap, tensor._blocks, tensor._info = native, wrap, {}, native.info()
        return tensor

    def _result(self, native: Any) -> TensorMap:
        """The map that an operation has made of this one."""
        return TensorMap._of(native, self._wrap)

    def _current(self) -> Any:
        if not self._blocks and self._info == self._native.info():
            return self._native
        return self._native.rebuilt({at: block._current() for at, block in self._blocks.items()}, self._info)

    def _check_no_autograd(self) -> None:
        for block in self._blocks.values():
            block._check_no_autograd()

    def _every_block(self) -> Iterator[TensorBlock]:
        return (inner for block in self for inner in block._every_block())

    def _adopt(self, arrays: list[Any]) -> None:
        super()._adopt(arrays)
        self._wrap = _arrays.wrap_for(arrays[0]) if arrays else self._wrap

    def _narrowed(self, native: Any) -> TensorMap:
        """The map of some of the blocks, which `native` has picked. It shares their arrays."""
        part, keys = TensorMap._of(native, self._wrap), native.keys()
        rows = self.keys.values
        places = ((keys.position(rows[at].tolist()), block) for at, block in self._blocks.items())
        part._blocks, part._info = {at: block for at, block in places if at is not None}, self.info()
        return part

    @staticmethod
    def open(
        file: Source | Archive,
        name: str | None = None,
        *,
        framework: Framework = "numpy",
        device: Any = None,
        mmap: bool = False,
        **options: Unpack[ReadOptions],
    ) -> LazyTensorMap:
        """Opens a map in a file, and reads only its keys. The arguments are those of `load`."""
        from ._lazy_map import LazyTensorMap

        return LazyTensorMap(origin_of(file, framework, device, mmap, options), name)

    @property
    def keys(self) -> Labels:
        """A row for each block."""
        return Labels._of(self._native.keys())

    def _block(self, at: int) -> TensorBlock:
        if at in self._blocks:
            return self._blocks[at]
        return self._blocks.setdefault(at, TensorBlock._of(self._native.block(at), self._wrap, is_part=True))

    def _first_labels(self) -> list[Any]:
        return self._block(0)._native.labels() if len(self) else []

    @property
    def dtype(self) -> Any:
        """The dtype of all blocks; None if there are none."""
        return self._block(0).dtype if len(self) else None

    @property
    def device(self) -> Any:
        """The device of all blocks."""
        return self._block(0).device if len(self) else "cpu"

    def info(self) -> dict[str, str]:
        """The text that is kept with the map, as a new dict."""
        return dict(self._info)

    def set_info(self, key: str, value: str) -> None:
        """Adds or replaces an entry of the info."""
        # An empty map checks the entry, however many blocks this one has.
        _native.BlockMap(Labels.empty([])._native, []).rebuilt({}, {key: value})
        self._info[key] = value

    def _move_keys(self, keys: Names | Labels, to_samples: bool, fill_value: Any, sort_samples: bool) -> TensorMap:
        moved = Labels._of(native_of(keys)) if hasattr(keys, "names") else Labels.empty(keys)
        if to_samples and len(moved):
            raise _errors.ValueError("rows can be given only for keys that move to the properties")
        fill = _arrays.as_numpy(fill_value) if _arrays.is_torch(fill_value) else np.asarray(fill_value)
        self._check_no_autograd()
        return TensorMap._of(self._current().move_keys(moved._native, to_samples, fill, sort_samples), self._wrap)

    def keys_to_samples(
        self, keys_to_move: Names | Labels, *, fill_value: Any = 0, sort_samples: bool = True
    ) -> TensorMap:
        """Moves these columns of the keys to the end of the samples, and merges the blocks whose keys are then equal.

        Those must have the same components. Their properties are united, with `fill_value` where no block has a value.
        """
        return self._move_keys(keys_to_move, True, fill_value, sort_samples)

    def keys_to_properties(
        self, keys_to_move: Names | Labels, *, fill_value: Any = 0, sort_samples: bool = True
    ) -> TensorMap:
        """Moves these columns of the keys to the front of the properties, and merges blocks as `keys_to_samples` does.

        Labels with rows say which keys get properties and in what order, whether or not a block has them. A block that
        is not listed loses its values, but its samples stay.
        """
        return self._move_keys(keys_to_move, False, fill_value, sort_samples)

    def components_to_properties(self, dimensions: Names) -> TensorMap:
        """Moves these components, one after the other, to the front of the properties."""
        self._check_no_autograd()
        return TensorMap._of(self._current().components_to_properties(as_names(dimensions)), self._wrap)

    def _with_blocks(self, blocks: Sequence[TensorBlock]) -> TensorMap:
        return _with_info(self.keys, blocks, self._info)

    def copy(self, deep: bool = True) -> TensorMap:
        """A map of its own, with copies of the arrays unless `deep` is false."""
        return self._with_blocks([block.copy(deep) for block in self])

    def to(self, dtype: Any = None, device: Any = None, *, arrays: str | None = None) -> TensorMap:
        """The map with another dtype, on another device, or with `arrays` of "numpy" or "torch"."""
        return self._with_blocks([block.to(dtype, device, arrays=arrays) for block in self])

    @classmethod
    def _from_metatensor(cls, tensor: Any) -> TensorMap:
        """A map with the labels and the info of metatensor's, and the same arrays."""
        blocks = [TensorBlock._from_metatensor(tensor.block_by_id(at)) for at in range(len(tensor.keys))]
        return _with_info(Labels._from_metatensor(tensor.keys), blocks, getattr(tensor, "info", dict)())

    def to_metatensor(self) -> Any:
        """metatensor's TensorMap with these labels and info, and the same arrays. That package must be installed."""
        import metatensor

        tensor = metatensor.TensorMap(self.keys.to_metatensor(), [block.to_metatensor() for block in self])
        for key, value in self._info.items():
            tensor.set_info(key, value)
        return tensor

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, TensorMap):
            return NotImplemented
        return self._current().first_difference(other._current(), EXACT) is None

    def __copy__(self) -> TensorMap:
        return self.copy(deep=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return _with_info, (self.keys, list(self), self._info)


def _with_info(keys: Labels, blocks: Sequence[TensorBlock], info: Mapping[str, str]) -> TensorMap:
    tensor = TensorMap(keys, blocks)
    for key, value in info.items():
        tensor.set_info(key, value)
    return tensor
