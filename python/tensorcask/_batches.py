"""What `Writer.append` takes: arrays, lists of strings or numbers, and dicts of those."""

import bisect
import contextlib
import itertools
import posixpath
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from . import _errors
from ._foreign import is_instance
from ._lazy import LazyTensor


def as_batch(name: Any, rows: Any) -> Mapping[Any, Any]:
    if isinstance(name, Mapping) and rows is None:
        return name
    if not isinstance(name, str) or rows is None:
        raise _errors.TypeError('append takes a name and its rows, or one dict, as in append({"x": x, "y": y})')
    return {name: rows}


def _leaves(rows: Any) -> Iterator[Any]:
    for item in rows:
        if isinstance(item, list | tuple):
            yield from _leaves(item)
        else:
            yield item


def _stacked_by_torch(tensors: list[Any], name: str) -> Any:
    """NumPy takes neither bfloat16 nor a tensor that has a gradient."""
    if len({(tensor.dtype, tensor.shape, tensor.device) for tensor in tensors}) > 1:
        raise _errors.TypeError(f"the rows of {name!r} differ in shape, dtype or device")
    return sys.modules["torch"].stack([tensor.detach() for tensor in tensors])


def _as_array(rows: Any, name: str) -> Any:
    is_objects = isinstance(rows, np.ndarray) and rows.dtype.kind in "OT" and rows.ndim == 1
    if isinstance(rows, str | bytes | int | float) or getattr(rows, "shape", None) == ():
        raise _errors.TypeError(f"the rows of {name!r} must be an array or a list; put a single value in a list")
    if not (is_objects or isinstance(rows, list | tuple | range)):
        return rows
    rows = list(rows)
    if rows and all(is_instance(row, "torch", "Tensor") for row in rows):
        return _stacked_by_torch(rows, name)
    items = list(_leaves(rows))
    if any(is_instance(item, "numpy.ma", "MaskedArray") and np.ma.is_masked(item) for item in items):
        raise _errors.TypeError(f"a row of {name!r} is a masked array, which would lose its mask")
    for kind, nul in ((str, "\0"), (bytes, b"\0")):
        if any(isinstance(item, kind) for item in items):
            if odd := [item for item in items if not isinstance(item, kind)]:
                raise _errors.TypeError(f"the rows of {name!r} mix {kind.__name__} with {odd[0]!r}")
            if any(item.endswith(nul) for item in items):
                raise _errors.lossy(f"a string of {name!r} ends in NUL, which an array of strings would lose")
    try:
        array = np.asarray(rows)
    except ValueError:
        raise _errors.TypeError(f"the rows of {name!r} differ in shape") from None
    if array.dtype.kind == "O":
        raise _errors.TypeError(f"the rows of {name!r} must be all numbers or all strings")
    if array.dtype.kind in "fc":
        integers = (int(item) for item in items if isinstance(item, int | np.integer))
        if rounded := [number for number in integers if float(number) != number]:
            raise _errors.lossy(f"the rows of {name!r} have only {array.dtype} in common, which rounds {rounded[0]}")
    return array


def _arrays(batch: Mapping[Any, Any], prefix: str, lengths: dict[str, int | None]) -> dict[Any, Any]:
    """The same tree with arrays for its lists. It fills `lengths`."""
    arrays = {}
    for key, rows in batch.items():
        name = f"{prefix}{key}"
        if isinstance(rows, Mapping):
            arrays[key] = _arrays(rows, f"{name}/", lengths)
        else:
            arrays[key] = array = _as_array(rows, name)
            lengths[name] = len(array) if hasattr(array, "__len__") else None
    return arrays


class Tables:
    """The names that have come together in a dict. Their rows belong together, so a batch must not part them."""

    def __init__(self, stored: Mapping[str, Any]) -> None:
        """`stored` is what the file has that a writer goes on with."""
        self._together: dict[str, frozenset[str]] = {}
        # The length and the name of each first axis.
        self._stored = {
            name: (it.shape[0], (it.dim_names or [""])[0])
            for name, it in stored.items()
            if isinstance(it, LazyTensor) and it.shape
        }
        self._sorted = sorted(self._stored)
        self._grown: set[str] = set()

    def _check_stored(self, names: frozenset[str]) -> None:
        """No file says which tensors came together, so those of one group with the same first axis are taken to."""
        if names <= self._grown or not names <= self._stored.keys():
            return
        axes = {self._stored[name] for name in names - self._grown}
        shared = posixpath.commonprefix(list(names))
        group = shared[: shared.rfind("/") + 1]
        following = (self._sorted[at] for at in range(bisect.bisect_left(self._sorted, group), len(self._sorted)))
        for name in itertools.takewhile(lambda name: name.startswith(group), following):
            if name not in names and name not in self._grown and self._stored[name] in axes:
                cause = f"the batch lacks {name!r}, of which the file has as many rows as of {sorted(names)}"
                raise _errors.ValueError(f"{cause}; if that is meant, append each by its name")

    @contextlib.contextmanager
    def adding(self, batch: Mapping[Any, Any], is_dict: bool) -> Iterator[dict[Any, Any]]:
        lengths: dict[str, int | None] = {}
        arrays = _arrays(batch, "", lengths)
        known = [(name, length) for name, length in lengths.items() if length is not None]
        for name, length in known:
            if length != known[0][1]:
                cause = f"{name!r} has {length} rows, but {known[0][0]!r} has {known[0][1]}"
                raise _errors.ValueError(f"{cause}; if that is meant, append each by its name")
        names = frozenset(lengths)
        for earlier in {self._together.get(name, names) for name in names if is_dict} - {names}:
            cause = f"the batch has {sorted(names)}, but earlier ones had {sorted(earlier)}"
            raise _errors.ValueError(f"{cause}; names that come in one dict must always come together")
        if is_dict:
            self._check_stored(names)
        # An empty list has no dtype to start a tensor with, and all beside it are empty too.
        yield {} if _has_empty_list(batch) else arrays
        self._grown |= names
        if len(names) > 1:
            self._together |= dict.fromkeys(names, names)


def _has_empty_list(rows: Any) -> bool:
    if isinstance(rows, Mapping):
        return any(map(_has_empty_list, rows.values()))
    return isinstance(rows, list | tuple | range) and not rows
