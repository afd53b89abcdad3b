"""Named columns of integers, whose rows are distinct."""

from __future__ import annotations

import builtins
import itertools
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import _errors, _native
from .._foreign import is_instance
from ._arrays import as_numpy, is_torch
from ._stored import Stored

Names = str | Sequence[str]
Numbers = NDArray[np.int64]


def as_names(names: Names) -> list[str]:
    listed = [names] if isinstance(names, str) else list(names)
    if not all(isinstance(name, str) for name in listed):
        raise _errors.TypeError(f"names are strings, not {listed!r}")
    return listed


def as_int32(values: ArrayLike) -> NDArray[np.int32]:
    array = as_numpy(values) if is_torch(values) else np.asarray(values)
    if array.size and array.dtype.kind not in "iub":
        raise _errors.TypeError(f"labels are integers, not {array.dtype}")
    narrow = array.astype(np.int32, copy=False)
    if narrow is not array and not np.array_equal(narrow, array):
        raise _errors.ValueError("labels must fit in int32")
    return narrow


def column_number(names: list[str], name: str) -> int:
    if name not in names:
        raise _errors.ValueError(f"there is no column {name!r} among {names}")
    return names.index(name)


class LabelsEntry:
    """One row of `Labels`. It is indexed by name or by position.

    >>> entry = tc.Labels(["system", "atom"], [[0, 3]])[0]
    >>> entry.names, entry.values.tolist(), entry["atom"], entry.print()
    (['system', 'atom'], [0, 3], 3, '(system=0, atom=3)')
    """

    __slots__ = ("names", "values")
    names: list[str]
    """The names of the columns."""
    values: NDArray[np.int32]
    """The row's integers."""

    def __init__(self, names: list[str], values: NDArray[np.int32]) -> None:
        self.names, self.values = names, values

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[int]:
        return map(int, self.values)

    def __getitem__(self, dimension: str | int) -> int:
        return int(self.values[column_number(self.names, dimension) if isinstance(dimension, str) else dimension])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LabelsEntry) and (self.names, tuple(self)) == (other.names, tuple(other))

    def __hash__(self) -> int:
        return hash(tuple(self))

    def print(self) -> str:
        """The row as `(system=0, atom=3)`."""
        return f"({', '.join(f'{name}={value}' for name, value in zip(self.names, self, strict=True))})"

    def __repr__(self) -> str:
        return f"LabelsEntry{self.print()}"


class Labels(Stored):
    """What the entries of an axis mean: named int32 columns, and a row for each entry. Labels never change.

    >>> atoms = tc.Labels(["system", "atom"], [[0, 0], [0, 1], [1, 0]])
    >>> atoms.names, atoms.values.shape, atoms.column("atom").tolist(), atoms.entry(2)
    (['system', 'atom'], (3, 2), [0, 1, 0], LabelsEntry(system=1, atom=0))
    >>> atoms.position([0, 1]), atoms.select({"atom": 0}).tolist()
    (1, [0, 2])
    >>> wider = atoms.append("kind", [8, 1, 8]).insert(0, "set", [0, 0, 0])
    >>> wider.remove("set").rename("kind", "z").permute([2, 0, 1]).names
    ['z', 'system', 'atom']
    >>> a, b = tc.Labels.range("n", 3), tc.Labels("n", [[2], [5]])
    >>> len(a.union(b)), len(a.intersection(b)), len(a.difference(b))
    (4, 1, 2)
    >>> a.union_and_mapping(b)[2], a.intersection_and_mapping(b)[1], a.difference_and_mapping(b)[1]
    (array([2, 3]), array([-1, -1,  0]), array([ 0,  1, -1]))
    >>> len(tc.Labels.single()), len(tc.Labels.empty("n")), a.to_metatensor().names
    (1, 0, ['n'])
    >>> a.save("a.mts")
    >>> tc.Labels.load("a.mts") == tc.Labels.load_buffer(a.save_buffer()) == a
    True

    Args:
        names: The names of the columns: ASCII letters, digits and `_`.
        values: A matrix of integers with a column for each name, which is copied. No two rows may be equal.
        assume_unique: Has no effect: the rows are always checked.
    """

    __slots__ = ("_native",)
    _native: _native.Labels

    def __init__(self, names: Names, values: ArrayLike, assume_unique: bool = False) -> None:
        listed, rows = as_names(names), as_int32(values)
        self._native = _native.Labels(listed, rows.reshape(0, len(listed)) if rows.shape == (0,) else rows)

    @classmethod
    def _of(cls, native: Any) -> Self:
        labels = object.__new__(cls)
        labels._native = native
        return labels

    def _current(self) -> Any:
        return self._native

    @classmethod
    def single(cls) -> Self:
        """The placeholder for an axis of one entry: the column `_`, with the row `[0]`."""
        return cls("_", [[0]])

    @classmethod
    def empty(cls, names: Names) -> Self:
        """These columns, without rows."""
        return cls(names, [])

    @classmethod
    def range(cls, name: str, end: int) -> Self:
        """One column, which counts from 0 to just before `end`."""
        return cls([name], np.arange(end).reshape(-1, 1))

    @classmethod
    def _from_metatensor(cls, labels: Any) -> Self:
        """A copy of metatensor's Labels."""
        return cls(labels.names, labels.values)

    def to_metatensor(self) -> Any:
        """A copy as metatensor's Labels. That package must be installed."""
        import metatensor

        return metatensor.Labels(self.names, self.values.copy(), assume_unique=True)

    @property
    def names(self) -> list[str]:
        """The names of the columns."""
        return self._native.names()

    @property
    def values(self) -> NDArray[np.int32]:
        """The rows, as a read-only matrix."""
        return self._native.values()

    def entry(self, index: int) -> LabelsEntry:
        """The row with this number."""
        return LabelsEntry(self.names, self.values[operator.index(index)])

    def column(self, dimension: str) -> NDArray[np.int32]:
        """The column of this name."""
        return self.values[:, column_number(self.names, dimension)]

    def position(self, entry: Iterable[int]) -> int | None:
        """The number of the row that equals `entry`, if there is one."""
        return self._native.position(as_int32(list(entry)).tolist())

    def select(self, selection: Selection) -> Numbers:
        """The numbers of the rows that match a row of `selection`, whose columns must be among these.

        If it has the same names in the same order, the numbers follow its rows; otherwise they ascend.
        """
        return self._native.select(as_labels(selection)._native)

    def union(self, other: Labels) -> Labels:
        """These rows, then those of `other` that are new."""
        return self.union_and_mapping(other)[0]

    def union_and_mapping(self, other: Labels) -> tuple[Labels, Numbers, Numbers]:
        """The union, and the number in it of each row of `self` and of `other`."""
        result, first, second = self._native.union(native_of(other))
        return Labels._of(result), first, second

    def intersection(self, other: Labels) -> Labels:
        """The rows that both have, in the order of the one with fewer rows, or of `self` if they have as many."""
        return self.intersection_and_mapping(other)[0]

    def intersection_and_mapping(self, other: Labels) -> tuple[Labels, Numbers, Numbers]:
        """The intersection, and the number in it of each row of `self` and of `other`, or -1."""
        result, first, second = self._native.intersection(native_of(other))
        return Labels._of(result), first, second

    def difference(self, other: Labels) -> Labels:
        """The rows that `other` lacks, in their order."""
        return self.difference_and_mapping(other)[0]

    def difference_and_mapping(self, other: Labels) -> tuple[Labels, Numbers]:
        """The difference, and the number in it of each row of `self`, or -1."""
        result, first = self._native.difference(native_of(other))
        return Labels._of(result), first

    def append(self, name: str, values: ArrayLike) -> Labels:
        """These labels with one more column at the end."""
        return self.insert(len(self.names), name, values)

    def insert(self, index: int, name: str, values: ArrayLike) -> Labels:
        """These labels with one more column before column `index`."""
        names, column = self.names, as_int32(values)
        if column.shape != (len(self),):
            raise _errors.ValueError(f"a column of {len(self)} rows cannot have the shape {column.shape}")
        return Labels([*names[:index], name, *names[index:]], np.insert(self.values, index, column, axis=1))

    def permute(self, dimensions_indexes: Sequence[int]) -> Labels:
        """These labels with their columns in another order."""
        if len(dimensions_indexes) != len(self.names):
            raise _errors.ValueError(f"{list(dimensions_indexes)} is no order of the columns {self.names}")
        return self._columns(dimensions_indexes)

    def remove(self, name: str) -> Labels:
        """These labels without one column. The rows must stay distinct."""
        removed = column_number(self.names, name)
        return self._columns([column for column in builtins.range(len(self.names)) if column != removed])

    def rename(self, old: str, new: str) -> Labels:
        """These labels with another name for one column."""
        names = self.names
        names[column_number(names, old)] = new
        return Labels(names, self.values)

    def _columns(self, columns: Sequence[int]) -> Labels:
        return Labels([self.names[column] for column in columns], self.values[:, list(columns)])

    def __len__(self) -> int:
        return len(self._native)

    def __iter__(self) -> Iterator[LabelsEntry]:
        names = self.names
        return (LabelsEntry(names, row) for row in self.values)

    @overload
    def __getitem__(self, index: str) -> NDArray[np.int32]: ...
    @overload
    def __getitem__(self, index: int) -> LabelsEntry: ...
    def __getitem__(self, index: str | int) -> NDArray[np.int32] | LabelsEntry:
        return self.column(index) if isinstance(index, str) else self.entry(index)

    def __contains__(self, entry: Iterable[int]) -> bool:
        return self.position(entry) is not None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Labels) and self._native == other._native

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.names, self.values)

    def __str__(self) -> str:
        return str(self._native)

    def __repr__(self) -> str:
        lines = "".join(f"\n    {line}" for line in str(self).splitlines())
        return f"Labels({lines}\n)"


Selection = Labels | LabelsEntry | Mapping[str, int | Iterable[int]]


def native_of(labels: object) -> _native.Labels:
    if is_instance(labels, "metatensor", "Labels"):
        return Labels._from_metatensor(labels)._native
    if not isinstance(labels, Labels):
        kind = type(labels)
        raise _errors.TypeError(f"Labels are needed, not {kind.__module__}.{kind.__qualname__}")
    return labels._native


def as_labels(selection: Selection) -> Labels:
    """A dict stands for every combination of the integers that it gives for each name."""
    if isinstance(selection, LabelsEntry) or is_instance(selection, "metatensor", "LabelsEntry"):
        entry: Any = selection
        return Labels(entry.names, [entry.values])
    if isinstance(selection, Mapping):
        choices = [dict.fromkeys(as_int32(_listed(given)).ravel().tolist()) for given in selection.values()]
        return Labels(list(selection), list(itertools.product(*choices)) if selection else [])
    return Labels._of(native_of(selection))


def _listed(given: Any) -> Any:
    return list(given) if isinstance(given, Iterable) and not hasattr(given, "shape") else given
