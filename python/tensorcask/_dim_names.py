"""The names of axes: as the argument `dim_names`, and as what a loaded array brings along to a save."""

import weakref
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from . import _errors

AxisNames = Sequence[str | None]
DimNames = AxisNames | Mapping[str, AxisNames | None] | None


def _names(given: Any) -> list[str] | None:
    if given is None or isinstance(given, str):
        return None if given in (None, "none") else [given]
    if not (isinstance(given, Sequence) and all(name is None or isinstance(name, str) for name in given)):
        expected = 'a tuple of strings such as ("time", "x"), "none", or a dict of those by name'
        raise _errors.TypeError(f"dim_names must be {expected}, not {given!r}")
    return [name or "" for name in given]


def rules(dim_names: DimNames) -> list[tuple[str | None, list[str] | None]]:
    """The names of axes, each with the name or glob of the tensors that they are for."""
    if dim_names is None:
        return []
    if isinstance(dim_names, Mapping):
        return [(str(name), _names(names)) for name, names in dim_names.items()]
    return [(None, _names(dim_names))]


class _Loaded(NamedTuple):
    watch: weakref.ref[Any]
    """Removes the entry before another object can get the array's id."""
    layout: tuple[Any, Any]
    names: list[str]


# NumPy's arrays have no room for names, and a subclass would not pass for one everywhere. So the names are kept here,
# by the id of the array. `from_python.rs` looks for that.
LOADED: dict[int, _Loaded] = {}


def _layout(array: Any) -> tuple[Any, Any]:
    return array.shape, array.stride() if hasattr(array, "stride") else array.strides


def remember(array: Any, names: list[str]) -> None:
    """Notes the names of a NumPy array or a torch tensor that has been read."""
    key, forget = id(array), LOADED.pop
    LOADED[key] = _Loaded(weakref.ref(array, lambda _: forget(key, None)), _layout(array), names)


def names_of(array: Any) -> list[str] | None:
    """The names that were noted for `array`, unless it has been reshaped or transposed in place since."""
    loaded = LOADED[id(array)]
    return loaded.names if loaded.layout == _layout(array) else None
