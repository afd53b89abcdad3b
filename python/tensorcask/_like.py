"""Rebuilds the types of a template around what was loaded. Every class comes from the template, none from the file."""

import collections
import copy
import dataclasses
import difflib
import enum
import functools
import pathlib
import re
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from . import _errors, _native, _python_types, _records
from ._foreign import is_instance
from ._frameworks import Delivery, delivery

_SCALARS = (bool, int, float, complex, str, bytes)
_MAX_NAMES_SHOWN = 5
# Stands for a value that the file does not have. Flat formats have no place for empty containers.
_ABSENT: Any = object()


def load(template: Any, archive: _native.Archive, how: Delivery, read: Callable[[Delivery], Any]) -> Any:
    """What `read` gives, in the shape of `template` if there is one. That stays as it is."""
    if template is None:
        return read(how)
    if isinstance(template, type):
        cause = f"like= takes an instance, whose values show the types within, not the class {template.__name__}"
        raise _errors.TypeError(cause)
    if how.wrap is None and "framework" in archive.python_types(None) and _has_torch_tensor(template):
        # Tensors that the template does not show yet, as in a new optimizer, must be torch's too.
        how = delivery("torch", None, False, False)
    value = read(how)
    rebuilder = _Rebuilder()
    result = rebuilder.visit(template, value, "")
    if rebuilder.missing or rebuilder.unexpected:
        raise _mismatch(rebuilder.missing, rebuilder.unexpected)
    return result


def _has_torch_tensor(template: Any) -> bool:
    node = _as_node(template)
    return any(map(_has_torch_tensor, node[0].values())) if node else is_instance(template, "torch", "Tensor")


def _mismatch(missing: list[str], unexpected: list[str]) -> _errors.Error:
    def listed(names: list[str]) -> str:
        more = f" and {len(names) - _MAX_NAMES_SHOWN} more" * (len(names) > _MAX_NAMES_SHOWN)
        return ", ".join(map(repr, names[:_MAX_NAMES_SHOWN])) + more

    causes = [f"the file lacks {listed(missing)}"] if missing else []
    if unexpected:
        causes.append(f"the template has no place for {listed(unexpected)}, which exclude= leaves out")
    if missing and (near := difflib.get_close_matches(missing[0], unexpected[:1000], 1)):
        causes.append(f"is {missing[0]!r} called {near[0]!r} in the file?")
    error = _errors.StateDictError("like= does not fit the file: " + "; ".join(causes))
    error.missing_keys, error.unexpected_keys = missing, unexpected
    return error


def _is_named_tuple(obj: object) -> bool:
    return isinstance(obj, tuple) and hasattr(obj, "_fields")


def _entries(value: Any) -> dict[Any, Any] | None:
    """The children of a loaded container."""
    if _is_named_tuple(value):
        return dict(zip(value._fields, value, strict=True))
    if isinstance(value, dict):
        return value
    if isinstance(value, set | frozenset):
        return dict(enumerate(sorted(value, key=repr)))
    return dict(enumerate(value)) if isinstance(value, list | tuple | collections.deque) else None


def _spellings(key: Any) -> list[str]:
    """How a file may name a key."""
    plain = key.value if isinstance(key, enum.Enum) else key
    return [str(plain), repr(key), str(key)]


class _Group(dict[str, Any]):
    """The entries of a flat file whose names share a prefix, without that."""


def _match(keys: list[Any], entries: dict[Any, Any]) -> tuple[dict[Any, Any], list[str]]:
    """The entry for each key that has one, and the names of the others. A flat file's `a/b` or `a.b` is within `a`."""
    wanted = {spelling: key for key in keys for spelling in _spellings(key)}
    found: dict[Any, Any] = {}
    groups: dict[Any, _Group] = {}
    others = []
    for key, value in entries.items():
        name = str(key)
        if name in wanted:
            found[wanted[name]] = value
            continue
        cuts = (at for at in reversed(range(len(name))) if name[at] in "/." and name[:at] in wanted)
        if (cut := next(cuts, None)) is not None:
            groups.setdefault(wanted[name[:cut]], _Group())[name[cut + 1 :]] = value
        elif any(spelling.startswith(name + "/") for spelling in wanted) and (inner := _entries(value)):
            # Formats with groups split a key at its slashes.
            below, rest = _match(keys, {f"{name}/{child}": item for child, item in inner.items()})
            found |= below
            others += rest
        else:
            others.append(name)
    others += [f"{key}/{rest}" for key in groups.keys() & found.keys() for rest in groups[key]]
    return groups | found, others


def _scalar(value: Any) -> Any:
    """Some formats store a scalar as an array."""
    return value.item() if getattr(value, "shape", None) == () else value


def _is_array(obj: object) -> bool:
    return hasattr(obj, "shape") and hasattr(obj, "dtype") and not isinstance(obj, type)


def _plain(value: Any) -> Any:
    """Equal for an object and for what any format gives back for it."""
    value = _records.to_plain_data(value)
    if _is_array(value):
        return value.tolist()
    if isinstance(value, list | tuple) and not _is_named_tuple(value):
        return [_plain(item) for item in value] or None
    if (entries := _entries(value)) is None:
        return value
    plain = {str(key): _plain(item) for key, item in entries.items()}
    return list(plain.values()) if list(plain) == [str(at) for at in range(len(plain))] else plain


class _Rebuilder:
    def __init__(self) -> None:
        self.missing: list[str] = []
        self.unexpected: list[str] = []

    def visit(self, template: Any, value: Any, name: str) -> Any:
        if template is None:
            return None if value is _ABSENT else _nested(value)
        if node := _as_node(template):
            return self.node(template, *node, value, name)
        if value is _ABSENT:
            self.missing.append(name)
            return template
        return _leaf(template, value, name)

    def node(self, template: Any, children: dict[Any, Any], build: Callable[..., Any], value: Any, name: str) -> Any:
        if value is None and name:
            return None
        is_sequence = isinstance(template, list | tuple | set | frozenset | collections.deque)
        is_sequence &= not _is_named_tuple(template)
        if _is_array(value) and value.shape and (is_sequence or (not children and value.shape == (0,))):
            # Some formats store a list of numbers as an array.
            value = value.tolist()
        entries = {} if value is _ABSENT else _entries(value)
        if entries is None and not name and len(children) == 1:
            # A format for one tensor keeps no name.
            entries = dict.fromkeys(children, value)
        if entries is None:
            raise _misfit(name, template, value)
        if not children and isinstance(template, dict):
            # It says nothing of its contents, as the state of an optimizer before its first step.
            return build(_nested(entries))
        if is_sequence and not any(map(has_array, children.values())) and value is not _ABSENT:
            # A list of settings or a history may have any length.
            last = children.get(len(children) - 1)
            length = len({re.split("[/.]", str(key))[0] for key in entries})
            children = {at: children.get(at, last) for at in range(length)}
        if _is_named_tuple(template) and isinstance(value, list | tuple) and not _is_named_tuple(value):
            entries = dict(zip(template._fields, value, strict=True)) if len(value) == len(children) else entries
        found, others = _match(list(children), entries)
        prefix, errors = f"{name}/" if name else "", len(self.missing)
        self.unexpected += [prefix + other for other in others]
        rebuilt = {
            key: self.visit(child, found.get(key, _ABSENT), prefix + _spellings(key)[0])
            for key, child in children.items()
        }
        result = template if len(self.missing) > errors else build(rebuilt)
        if isinstance(result, collections.OrderedDict) and result is not template and hasattr(value, "_metadata"):
            vars(result)["_metadata"] = value._metadata
        return result


def _nested(entries: Any) -> Any:
    """The tree that the names of a group stand for. Other values stay as they are."""
    if not isinstance(entries, _Group):
        return entries
    tree: dict[Any, Any] = {}
    for path, value in entries.items():
        *parents, last = (int(key) if key.isdecimal() else key for key in str(path).split("/"))
        parent = tree
        for key in parents:
            parent = parent.setdefault(key, {})
            if not isinstance(parent, dict):
                return dict(entries)
        if last in parent:
            return dict(entries)
        parent[last] = value
    return tree


def has_array(template: Any) -> bool:
    node = _as_node(template)
    return any(map(has_array, node[0].values())) if node else _is_array(template)


def _as_node(template: Any) -> tuple[dict[Any, Any], Callable[[dict[Any, Any]], Any]] | None:
    """The children of a container, and what makes another of its type from new ones."""
    kind = type(template)
    if isinstance(template, (*_SCALARS, enum.Enum, np.ndarray)) or template is None:
        return None
    if _is_named_tuple(template):
        return dict(zip(template._fields, template, strict=True)), lambda new: kind(*new.values())
    if isinstance(template, dict):
        return dict(template), functools.partial(_refilled, template)
    if isinstance(template, Mapping) and _records.jax_children(template) is None:
        return dict(template.items()), kind
    if isinstance(template, collections.deque):
        return dict(enumerate(template)), lambda new: kind(new.values(), template.maxlen)
    if isinstance(template, list | tuple | set | frozenset):
        return _entries(template) or {}, lambda new: kind(list(new.values()))
    if _records.is_namespace(template):
        return dict(vars(template)), functools.partial(_with_attributes, template)
    if _records.is_dataclass(template):
        return _records.fields_of(template), functools.partial(_with_attributes, template)
    if node := _records.jax_children(template):
        return node[0], lambda new: node[1].unflatten(new.values())
    return None


def _refilled(template: dict[Any, Any], entries: dict[Any, Any]) -> dict[Any, Any]:
    """A copy has the factory of a defaultdict, and the attributes of a subclass."""
    result = copy.copy(template)
    for key, value in entries.items():
        result[key] = value
    return result


def _with_attributes(template: Any, attributes: dict[str, Any]) -> Any:
    """As in unpickling, no `__init__` or `__post_init__` runs: the saved values have been through those."""
    result = copy.copy(template)
    for name, value in attributes.items():
        object.__setattr__(result, name, value)
    if dataclasses.is_dataclass(result):
        for kind in type(result).__mro__:
            for name, member in vars(kind).items():
                if isinstance(member, functools.cached_property):
                    vars(result).pop(name, None)
    return result


def _describe(obj: Any) -> str:
    return f"an array of shape {tuple(obj.shape)}" if _is_array(obj) else f"a value of type {type(obj).__name__}"


def _misfit(name: str, template: Any, value: Any) -> _errors.Error:
    what = repr(name) if name else "the root"
    return _errors.TypeError(f"{what} is {_describe(template)} in like=, but {_describe(value)} in the file")


def _leaf(template: Any, value: Any, name: str) -> Any:
    if isinstance(template, enum.Enum):
        return _member(type(template), value, name)
    if value is None:
        return None
    if _is_array(template):
        return _array(template, value, name)
    if isinstance(template, _SCALARS):
        value = _scalar(value)
        if _is_array(value) or _entries(value) is not None:
            raise _misfit(name, template, value)
        return value
    text = _scalar(value)
    if isinstance(text, str):
        try:
            if isinstance(template, pathlib.PurePath):
                return type(template)(text)
            if isinstance(template, np.dtype):
                return _numpy_dtype(text)
            if type(template).__module__ == "torch" and (described := _python_types.describe(template)):
                from ._torch_types import rebuild as rebuild_torch

                return rebuild_torch(text, described[1])
        except (RuntimeError, TypeError, ValueError):
            raise _errors.TypeError(
                f"{name!r} is {text!r} in the file, which is no {type(template).__name__}"
            ) from None
    if isinstance(template, bytearray) and isinstance(value, bytes):
        return bytearray(value)
    if isinstance(value, type(template)):
        return value
    if is_instance(template, "torch.nn", "Module") or is_instance(template, "torch.optim", "Optimizer"):
        raise _errors.TypeError("like= takes a state_dict(); tensorcask.load_into fills a module or an optimizer")
    raise _misfit(name, template, value)


def _numpy_dtype(text: str) -> Any:
    import ml_dtypes  # noqa: F401  It makes its names known to NumPy.

    return np.dtype(text)


def _member(kind: type[enum.Enum], value: Any, name: str) -> enum.Enum:
    plain = _plain(value)
    for member in kind:
        if _plain(member.value) == plain:
            return member
    try:
        # Flags combine.
        return kind(plain)
    except (TypeError, ValueError):
        raise _errors.TypeError(f"{name!r} is {plain!r} in the file, which is no {kind.__name__}") from None


def _array(template: Any, value: Any, name: str) -> Any:
    """It keeps the dtype that it was saved with, and goes where the template's is."""
    if isinstance(value, (*_SCALARS, list)):
        value = np.asarray(value)
        if value.dtype.kind in "biuf" and isinstance(template.dtype, np.dtype):
            # A Python number has no dtype of its own.
            fitted = value.astype(template.dtype)
            value = fitted if np.array_equal(fitted, value) else value
    is_key = _records.is_jax_key(template)
    if not _is_array(value) or tuple(value.shape)[: -1 if is_key else None] != tuple(template.shape):
        raise _misfit(name, template, value)
    if is_instance(template, "torch", "Tensor"):
        return _torch_tensor(template, value)
    if is_instance(value, "torch", "Tensor"):
        from ._torch_bridge import to_numpy

        value = to_numpy(value, is_shared=True)
    if is_instance(template, "jax", "Array") or is_instance(template, "jax", "ShapeDtypeStruct"):
        return _jax_array(template, value, name)
    return value[()] if isinstance(template, np.generic) else value


def _torch_tensor(template: Any, value: Any) -> Any:
    import torch

    from ._torch_bridge import ToTorch, unwrapped

    unwrapped(template)
    if not isinstance(value, torch.Tensor):
        if not isinstance(value, np.ndarray | np.generic):
            raise _errors.TypeError('like= has a sparse tensor, so pass framework="torch"')
        # A view of a mapped file is read-only, which torch cannot mark.
        value = ToTorch(None)(np.require(value, requirements="W"))
    tensor = value.detach() if template.is_meta else value.detach().to(template.device)
    requires_grad = template.requires_grad and (tensor.is_floating_point() or tensor.is_complex())
    if isinstance(template, torch.nn.Parameter):
        return torch.nn.Parameter(tensor, requires_grad)
    return tensor.requires_grad_(requires_grad)


def _jax_array(template: Any, value: Any, name: str) -> Any:
    jax = sys.modules["jax"]
    if _records.is_jax_key(template):
        # The shape and dtype of a key say which generator it is for, also where there is no key.
        sample = template if isinstance(template, jax.Array) else jax.numpy.zeros((), template.dtype)
        value = jax.random.wrap_key_data(value, impl=jax.random.key_impl(sample))
    narrow = jax.dtypes.canonicalize_dtype(value.dtype, allow_extended_dtype=True)
    if narrow != value.dtype and not np.array_equal(value.astype(narrow), value, equal_nan=True):
        raise _errors.lossy(f"{name!r} is {value.dtype}, which JAX would cut to {narrow}; set jax_enable_x64")
    # An array that is bound to no device must stay so, or it could not be used beside sharded ones.
    return jax.device_put(value, template.sharding if getattr(template, "committed", True) else None)
