"""Tuples, sets, state dicts and the like: the plain data that each is saved as, and the way back.

docs/python-types.md lists the descriptions. They come from files, so one that does not fit its value is ignored, and
nothing that they name is imported or looked up outside the tables here.
"""

import collections
import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

Description = dict[str, Any]
Types = dict[str, Any]

_BUILTIN_CLASSES = {f"builtins.{kind.__name__}": kind for kind in (bool, int, float, str, list, tuple, dict, set)}


def describe(obj: Any) -> tuple[object, Description] | None:
    """The plain form of `obj` and its description, if its type is one that is kept."""
    if isinstance(obj, collections.OrderedDict):
        versions = {"attributes": {"_metadata": obj._metadata}} if hasattr(obj, "_metadata") else {}
        return dict(obj), {"type": "collections.OrderedDict", **versions}
    if isinstance(obj, collections.Counter):
        return dict(obj), {"type": "collections.Counter"}
    if isinstance(obj, collections.defaultdict):
        factory = next((name for name, kind in _BUILTIN_CLASSES.items() if kind is obj.default_factory), None)
        return dict(obj), {"type": "collections.defaultdict", "factory": factory}
    if isinstance(obj, collections.deque):
        return list(obj), {"type": "collections.deque", "maxlen": obj.maxlen}
    if isinstance(obj, tuple) and hasattr(obj, "_fields"):
        # Without fields it is an empty list, for which more formats have a place than for an empty dict.
        return dict(zip(obj._fields, obj, strict=True)) or [], {"type": "namedtuple", "name": type(obj).__name__}
    if isinstance(obj, set | frozenset):
        # In an order that does not depend on the hashes, so that the bytes of the file do not.
        return sorted(obj, key=repr), {"type": "set" if isinstance(obj, set) else "frozenset"}
    if isinstance(obj, bytearray):
        return bytes(obj), {"type": "bytearray"}
    if isinstance(obj, complex) and not isinstance(obj, np.generic):
        return np.asarray(obj), {"type": "complex"}
    if type(obj).__module__ == "torch" and "torch" in sys.modules:
        from ._torch_types import describe_constant

        return describe_constant(obj)
    return None


@functools.lru_cache(maxsize=1024)
def _named_tuple_class(name: str, fields: tuple[str, ...]) -> Any:
    """A stand-in for the saved class. It also takes the name of a field as an index, as the file's paths suggest."""

    def item(self: Any, index: Any) -> Any:
        return getattr(self, index) if index in fields else tuple.__getitem__(self, index)

    def reduce(self: Any) -> tuple[Any, ...]:
        return _named_tuple, (self._asdict(), {"name": name})

    base = collections.namedtuple(name, fields)  # type: ignore[misc]
    return type(name, (base,), {"__slots__": (), "__getitem__": item, "__reduce__": reduce})


def _named_tuple(fields: dict[str, Any], description: Description) -> Any:
    return _named_tuple_class(description["name"], tuple(fields))(*fields.values())


def _ordered_dict(entries: dict[Any, Any], description: Description) -> Any:
    ordered = collections.OrderedDict(entries)
    vars(ordered).update({key: value for key, value in description.get("attributes", {}).items() if key == "_metadata"})
    return ordered


def _default_dict(entries: dict[Any, Any], description: Description) -> Any:
    return collections.defaultdict(_BUILTIN_CLASSES.get(description.get("factory", "")), entries)


def _deque(items: list[Any], description: Description) -> Any:
    maxlen = description.get("maxlen")
    return collections.deque(items, None if maxlen is None else max(maxlen, len(items)))


_Builder = Callable[[Any, Description], Any]
_BUILDERS: dict[tuple[str, type], _Builder] = {
    ("tuple", list): lambda items, _: tuple(items),
    ("torch.Size", list): lambda items, _: tuple(items),
    ("set", list): lambda items, _: set(items),
    ("frozenset", list): lambda items, _: frozenset(items),
    ("collections.deque", list): _deque,
    ("collections.OrderedDict", dict): _ordered_dict,
    ("collections.Counter", dict): lambda entries, _: collections.Counter(entries),
    ("collections.defaultdict", dict): _default_dict,
    ("namedtuple", dict): _named_tuple,
    ("namedtuple", list): lambda items, description: items or _named_tuple({}, description),
    ("complex", dict): lambda parts, _: complex(**parts),
    ("complex", np.ndarray): lambda number, _: complex(number.reshape(())),
    ("bytearray", bytes): lambda data, _: bytearray(data),
    ("int", str): lambda text, _: int(text, 16),
    ("constant", str): lambda text, _: _BUILTIN_CLASSES.get(text, text),
}


def restore(value: Any, types: Types, for_torch: bool) -> Any:
    """`value`, which is changed in place, with the types that `types` gives by path. torch's need `for_torch`."""
    descriptions = {path: description for path, description in types.items() if isinstance(description, dict)}
    return _Restorer(descriptions, for_torch).visit(value, "") if descriptions else value


class _Restorer:
    def __init__(self, descriptions: dict[str, Description], for_torch: bool) -> None:
        self.descriptions, self.for_torch = descriptions, for_torch
        self.has_inner = descriptions.keys() != {""}
        # By its path, the tensor that a later entry is an attribute of, and the attribute's name.
        self.owners: dict[str, tuple[Any, str]] = {}
        # By the id of what was loaded, so that tied parameters are one object. That is kept, to keep its id taken.
        self.rebuilt: dict[int, tuple[Any, Description, Any]] = {}

    def visit(self, value: Any, path: str) -> Any:
        if self.has_inner and type(value) is list:
            value[:] = [self.visit(item, f"{path}/{at}") for at, item in enumerate(value)]
        elif self.has_inner and type(value) is dict:
            for key in list(value):
                value[key] = self.visit(value[key], f"{path}/{key}")
                if owner := self.owners.pop(f"{path}/{key}", None):
                    vars(owner[0])[owner[1]] = value.pop(key)
        description = self.descriptions.get(path)
        if description is None:
            return value
        try:
            return self.rebuild(value, description, path)
        except (AttributeError, KeyError, OverflowError, RuntimeError, TypeError, ValueError):
            return value

    def rebuild(self, value: Any, description: Description, path: str) -> Any:
        description = restore(description, description.pop("types", {}), self.for_torch)
        if "keys" in description and type(value) is dict:
            original = {description["keys"].get(key, key): item for key, item in value.items()}
            value = original if len(original) == len(value) else value
        name = description.get("type", "")
        if self.for_torch and (name.startswith("torch.") or (name == "constant" and value.startswith("torch."))):
            return self.rebuild_torch(value, description, path)
        build = _BUILDERS.get((name, type(value)))
        return value if build is None else build(value, description)

    def rebuild_torch(self, value: Any, description: Description, path: str) -> Any:
        from ._torch_types import rebuild

        _, earlier, result = self.rebuilt.get(id(value), (None, None, None))
        if earlier != description:
            result = rebuild(value, description)
            self.rebuilt[id(value)] = (value, description, result)
        if result is not value:
            self.owners |= {f"{path}/{name}": (result, name) for name in description.get("tensor_attributes", ())}
        return result
