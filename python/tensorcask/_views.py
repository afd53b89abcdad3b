"""Views of lazy tensors: NumPy's rules for their arguments, and the steps that make them again after pickling."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

from . import _errors, _native
from ._indexing import select

# A method of `_native.Lazy` with its argument; "select" with an index; or "concatenate" with the parts that come before
# and after, and an axis.
Step = tuple[str, Any]


def apply_step(handle: _native.Lazy, step: Step) -> _native.Lazy:
    method, argument = step
    if method == "select":
        return select(handle, argument)
    if method == "concatenate":
        before, after, axis = argument
        return _native.Lazy.concatenate([*before, handle, *after], axis)
    result: _native.Lazy = getattr(handle, method)(argument)
    return result


def _integers(what: str, arguments: tuple[Any, ...]) -> list[int]:
    """The integers of a call that takes them one by one or as a sequence."""
    items = arguments[0] if len(arguments) == 1 and isinstance(arguments[0], Iterable) else arguments
    try:
        return [operator.index(item) for item in items]
    except TypeError:
        raise _errors.TypeError(f"{what} must be integers, not {items!r}") from None


def checked_axis(axis: Any, title: str, shape: Sequence[int]) -> int:
    (number,) = _integers("axes", ([axis],))
    if not -len(shape) <= number < len(shape):
        raise _errors.IndexError(f"{title} of shape {tuple(shape)} has no axis {number}")
    return number % len(shape)


def permutation(arguments: tuple[Any, ...], title: str, shape: Sequence[int]) -> list[int]:
    if not arguments or (len(arguments) == 1 and arguments[0] is None):
        return list(reversed(range(len(shape))))
    given = _integers("axes", arguments)
    axes = [checked_axis(axis, title, shape) for axis in given]
    if sorted(axes) != list(range(len(shape))):
        raise _errors.ValueError(
            f"{title} of shape {tuple(shape)} cannot be transposed by {tuple(given)}; name each axis once, as in NumPy"
        )
    return axes


def new_shape(arguments: tuple[Any, ...], title: str, shape: Sequence[int]) -> list[int]:
    given, size = _integers("a shape", arguments), math.prod(shape)
    known = math.prod(length for length in given if length != -1)
    lengths = [size // known if length == -1 and known > 0 else length for length in given]
    if given.count(-1) > 1 or not all(0 <= length < 2**63 for length in lengths) or math.prod(lengths) != size:
        raise _errors.ValueError(f"{title} of shape {tuple(shape)} cannot be reshaped to {tuple(given)}")
    return lengths


def check_joinable(parts: Sequence[tuple[str, _native.Lazy]], axis: int) -> None:
    """Each part comes with what a message calls it."""
    first_title, first = parts[0]
    for title, part in parts[1:]:
        others = [(*it.shape[:axis], *it.shape[axis + 1 :], len(it.shape)) for it in (first, part)]
        if others[0] != others[1]:
            raise _errors.TypeError(
                f"{first_title} of shape {first.shape} and {title} of shape {part.shape} cannot be concatenated along "
                f"axis {axis}; all other axes must match"
            )
        if part.dtype_name != first.dtype_name:
            raise _errors.TypeError(
                f"{first_title} is {first.dtype_name} and {title} is {part.dtype_name}; give them one dtype with astype"
            )
