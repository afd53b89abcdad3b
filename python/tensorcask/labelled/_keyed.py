"""Finding blocks by key, for maps in memory and in files."""

from __future__ import annotations

import abc
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from .. import _errors, _native
from ._block import TensorBlock
from ._labels import Labels, LabelsEntry, Selection


class Keyed(abc.ABC):
    """The base of TensorMap and LazyTensorMap."""

    __slots__ = ()

    @property
    @abc.abstractmethod
    def keys(self) -> Labels:
        """A row for each block."""

    @abc.abstractmethod
    def info(self) -> dict[str, str]:
        """The text that is kept with the map, as a new dict."""

    @abc.abstractmethod
    def _block(self, at: int) -> TensorBlock: ...

    @abc.abstractmethod
    def _first_labels(self) -> list[_native.Labels]:
        """The labels of each axis of the first block, if there is one."""

    def _own_keys(self) -> Labels:
        """The keys as our Labels, whatever the framework."""
        return self.keys

    @property
    def sample_names(self) -> list[str]:
        """The columns of the samples, which all blocks share."""
        return [name for labels in self._first_labels()[:1] for name in labels.names()]

    @property
    def component_names(self) -> list[str]:
        """The name of each component."""
        return [labels.names()[0] for labels in self._first_labels()[1:-1]]

    @property
    def property_names(self) -> list[str]:
        """The columns of the properties, which all blocks share."""
        return [name for labels in self._first_labels()[-1:] for name in labels.names()]

    def get_info(self, key: str) -> str | None:
        """One entry of the info."""
        return self.info().get(key)

    def block_by_id(self, index: int) -> TensorBlock:
        """The block with this number."""
        at, count = operator.index(index), len(self)
        if not -count <= at < count:
            raise _errors.IndexError(f"there is no block {at} in a map of {count}")
        return self._block(at % count)

    def blocks_by_id(self, indices: Iterable[int]) -> list[TensorBlock]:
        """The blocks with these numbers."""
        return [self.block_by_id(index) for index in indices]

    def _matches(self, selection: Any, by_name: dict[str, Any]) -> list[int]:
        if selection is not None and by_name:
            raise _errors.TypeError("give a selection or keyword arguments, not both")
        if isinstance(selection, int | np.integer | Sequence | np.ndarray):
            return list(np.atleast_1d(selection).tolist())
        wanted = by_name if selection is None else selection
        found: list[int] = self._own_keys().select(wanted).tolist()
        if not found and len(self):
            raise _errors.ValueError(f"no block matches {wanted!r}")
        return found

    def block(self, selection: int | Selection | None = None, **kwargs: int) -> TensorBlock:
        """The one block with this number, or whose key matches: `block(o3_lambda=1)`, Labels, an entry or a dict."""
        found = self._matches(selection, kwargs)
        if len(found) != 1:
            raise _errors.ValueError(f"{len(found)} blocks match, not one; `blocks` gives them all")
        return self.block_by_id(found[0])

    def blocks(self, selection: int | Sequence[int] | Selection | None = None, **kwargs: int) -> list[TensorBlock]:
        """The blocks that match, as in `block`; all without a selection. It is an error if none does."""
        return self.blocks_by_id(self._matches(selection, kwargs))

    def items(self) -> Iterator[tuple[LabelsEntry, TensorBlock]]:
        """Each key with its block."""
        return zip(self.keys, self, strict=True)

    def __len__(self) -> int:
        return len(self._own_keys())

    def __iter__(self) -> Iterator[TensorBlock]:
        return map(self._block, range(len(self)))

    def __getitem__(self, selection: int | Selection) -> TensorBlock:
        return self.block(selection)

    def __repr__(self) -> str:
        table = "".join(f"\n    {line}" for line in str(self._own_keys()).splitlines())
        return f"{type(self).__name__} of {len(self)} block{'' if len(self) == 1 else 's'}, with the keys{table}"
