"""Sparse tensors that are read only when indexed."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from . import _errors, _native
from ._frameworks import Delivery
from ._indexing import _flat, _is_array, _items
from ._lazy import with_scalars
from ._sparse import Parts

if TYPE_CHECKING:
    from ._archive import Origin

_ALL = slice(None)


def _take(parts: Parts, axis: int, lines: NDArray[Any]) -> Parts:
    """The rows or the columns that integers or a mask choose."""
    length = parts["shape"][axis]
    if lines.dtype == bool and lines.shape == (length,):
        lines = lines.nonzero()[0]
    if lines.dtype.kind not in "iu":
        raise _errors.IndexError(f"axis {axis} takes integers, a slice, or a mask of its {length} entries")
    return _native.take_sparse(parts, axis, _flat(lines, axis, length))


class LazySparseTensor:
    """A sparse tensor in an open file. Indexing gives a sparse tensor of SciPy or torch.

    Of a CSR matrix it reads only the chosen rows, and of CSC only the chosen columns. Other layouts are read whole. It
    keeps its file open, can be saved without being loaded, and pickles as a reference to the file.

    >>> import scipy.sparse
    >>> tc.save("counts.cask", {"x": scipy.sparse.csr_array(np.eye(4, 3, dtype=np.int8))})
    >>> x = tc.open("counts.cask")["x"]
    >>> x.name, x.format, x.dtype, x.shape, x.ndim, x.nnz, x.dim_names, x.attrs
    ('x', 'csr', dtype('int8'), (4, 3), 2, 3, None, {})
    >>> x[1:3].toarray().tolist(), x[[2, 0], :2].toarray().tolist()
    ([[0, 1, 0], [0, 0, 1]], [[0, 0], [1, 0]])
    >>> type(x.read()).__name__, x.toarray().shape
    ('csr_array', (4, 3))
    """

    __slots__ = ("_name", "_origin", "_parts")

    def __init__(self, origin: Origin, name: str) -> None:
        self._origin, self._name = origin, name
        # This checks the shapes of the parts, and gives them their usual form.
        self._parts: Parts = _native.checked_sparse(origin.archive.outline(name))

    @property
    def name(self) -> str:
        """The tensor's name in its file."""
        return self._name

    @property
    def format(self) -> str:
        """The layout, such as "csr"."""
        return str(self._parts["layout"])

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return tuple(self._parts["shape"])

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def dtype(self) -> Any:
        """The NumPy dtype."""
        return self._parts["values"].dtype

    @property
    def nnz(self) -> int:
        """The number of stored elements."""
        return math.prod(self._parts["values"].shape)

    @property
    def dim_names(self) -> tuple[str, ...] | None:
        """The names of the axes, if the file gives any."""
        return tuple(self._parts.get("dim_names", ())) or None

    @property
    def attrs(self) -> dict[str, Any]:
        """The tensor's attributes, as a new dict."""
        return with_scalars(self._origin.archive.attributes_of(self._name))

    def read(self) -> Any:
        """The whole tensor, as `tensorcask.load` gives it."""
        from ._archive import load_value

        return load_value(self._origin.archive, self._name, self._origin.delivery)

    def toarray(self) -> NDArray[Any]:
        """The whole tensor with its zeros, within the `expanded_bytes` limit."""
        dense = _native.Conversion(dense=True).apply(_native.Archive.of_object(self._parts))
        array: NDArray[Any] = dense.load(None, Delivery())
        return array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        raise _errors.TypeError(f"{self._name!r} is sparse; toarray() fills in its zeros")

    def _load(self, parts: Parts) -> Any:
        return _native.Archive.of_object(parts).load(None, Delivery(wrap=self._origin.delivery.wrap))

    def __getitem__(self, index: Any) -> Any:
        items = _items(index)
        if self.ndim != 2 or all(item is ... or isinstance(item, slice) for item in items):
            return self._load(_native.slice_sparse(self._parts, tuple(items)))
        items = self._one_for_each_axis(items)
        parts, rest = self._narrowed(items)
        if all(item is _ALL for item in rest):
            return self._load(parts)
        if self._origin.delivery.wrap is None:
            return self._load(parts)[tuple(rest)]
        # torch does not index its sparse tensors.
        if sum(map(_is_array, items)) > 1 or any(_is_array(item) and item.ndim > 1 for item in items):
            raise _errors.IndexError("for torch, a sparse matrix takes only one array, of one axis")
        for axis in (axis for axis in (0, 1) if _is_array(rest[axis])):
            parts, rest[axis] = _take(parts, axis, rest[axis]), _ALL
        return self._load(_native.slice_sparse(parts, tuple(rest)))

    def _one_for_each_axis(self, items: list[Any]) -> list[Any]:
        given = [item for item in items if item is not ...]
        if len(given) > 2 or len(items) > len(given) + 1 or any(item is None for item in given):
            raise _errors.IndexError("a sparse matrix takes one integer, slice or array for each of its two axes")
        at = next((at for at, item in enumerate(items) if item is ...), len(items))
        return [*given[:at], *[_ALL] * (2 - len(given)), *given[at:]]

    def _narrowed(self, items: list[Any]) -> tuple[Parts, list[Any]]:
        """The rows or the columns that the index touches, and the index that is left to apply to them."""
        axis = int(self.format == "csc")
        own, other, rest = items[axis], items[1 - axis], list(items)
        if isinstance(own, slice):
            rest[axis] = _ALL
            parts = _native.slice_sparse(self._parts, (_ALL,) * axis + (own,))
            if self.format in ("csr", "csc"):
                return parts, rest
            # SciPy indexes only some layouts.
            return _take(parts, 0, np.arange(parts["shape"][0])), rest
        lines = np.asarray(own)
        parts = _take(self._parts, axis, lines)
        if lines.ndim == 0:
            rest[axis] = 0
        elif _is_array(other) or lines.ndim > 1:
            # Two arrays pair up, as in NumPy.
            rest[axis] = np.arange(parts["shape"][axis]).reshape(-1 if lines.ndim == 1 else lines.shape)
        else:
            rest[axis] = _ALL
        return parts, rest

    def __len__(self) -> int:
        if not self.shape:
            raise _errors.TypeError("a tensor of rank 0 has no length")
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<LazySparseTensor {self._name!r}: {self.format} {self._parts['values'].dtype_name} {self.shape}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return LazySparseTensor, (self._origin, self._name)
