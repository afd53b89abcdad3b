"""The places in a module or in nested dicts and lists that `load_into` puts values in."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

import numpy as np

from . import _errors
from ._fill import ArrayTarget, TensorTarget
from ._foreign import is_instance

Store = Callable[[Any], None]


@dataclasses.dataclass
class Slot:
    name: str
    """The keys on the way to it, joined with slashes."""
    finish: Store
    """Takes the tensor that was filled, or the value that was read."""
    tensor: Any = None
    """A `TensorTarget`, if it is filled in place."""
    shape: tuple[int, ...] | None = None
    """What a tensor of the file must have, if that is known."""
    is_optional: bool = False
    former_name: str | None = None
    """What older checkpoints call it."""
    parts: list[Slot] = dataclasses.field(default_factory=list)
    """The items of a list of plain values."""

    @classmethod
    def of_tensor(cls, name: str, finish: Store, tensor: TensorTarget) -> Slot:
        return cls(name, finish, tensor, tensor.shape)

    @property
    def identity(self) -> object:
        """Equal for tied tensors."""
        return None if self.tensor is None else self.tensor.identity


def _is_tensor(obj: object) -> bool:
    return isinstance(obj, np.ndarray) or is_instance(obj, "torch", "Tensor")


def _is_plain(obj: object) -> bool:
    """Whether the file's value takes the place of `obj` as a whole."""
    if isinstance(obj, list | tuple):
        return all(map(_is_plain, obj))
    return not (isinstance(obj, Mapping) or _is_tensor(obj) or hasattr(obj, "load_state_dict"))


def _setter(container: Any, key: Any) -> Store:
    def store(value: Any) -> None:
        if container[key] is not value:
            container[key] = value

    return store


def _like(old: object, store: Store) -> Store:
    """Formats without types have arrays for numbers, and lists or arrays for tuples."""

    def store_like(value: Any) -> None:
        if isinstance(old, int | float | list | tuple) and _is_tensor(value):
            value = value.tolist()
        if isinstance(old, np.generic) and np.ndim(value) == 0:
            value = np.asarray(value)[()]
        store(tuple(value) if type(old) is tuple and isinstance(value, list) else value)

    return store_like


class Target:
    def __init__(self, obj: object) -> None:
        self.slots: list[Slot] = []
        self.has_torch = False
        # The `ModuleState` of each module, with its name.
        self._modules: list[tuple[str, Any]] = []
        if not (isinstance(obj, MutableMapping | list) or is_instance(obj, "torch.nn", "Module")):
            raise _errors.TypeError(f"load_into fills a module or a dict, not {type(obj).__name__}")
        self._add(obj, "", lambda _: None, self.slots)

    def finish(self, versions_of: Callable[[str], dict[str, Any]]) -> None:
        for name, state in self._modules:
            state.finish(versions_of(name))

    def _add(self, obj: Any, name: str, store: Store, slots: list[Slot]) -> None:
        prefix = f"{name}/" if name else ""
        if isinstance(obj, np.ndarray):
            slots.append(Slot.of_tensor(name, store, ArrayTarget(obj, name)))
        elif is_instance(obj, "torch", "Tensor"):
            from ._torch_slots import slot_of_tensor

            self.has_torch = True
            slots.append(slot_of_tensor(name, store, obj))
        elif is_instance(obj, "torch.nn", "Module"):
            from ._torch_slots import ModuleState

            self.has_torch, state = True, ModuleState(obj)
            slots.extend(state.slots(prefix))
            self._modules.append((name, state))
        elif hasattr(obj, "load_state_dict"):
            kind = type(obj).__name__
            raise _errors.TypeError(
                f"{name!r} is a {kind}; fill its state_dict(), and pass that to its load_state_dict"
            )
        elif isinstance(obj, Mapping):
            for key, item in obj.items():
                self._add(item, f"{prefix}{key}", _setter(obj, key), slots)
            # An empty dict vanishes from a distributed checkpoint.
            if name and not obj:
                slots.append(Slot(name, lambda _: None, is_optional=True))
        elif name and _is_plain(obj):
            slots.append(slot := Slot(name, _like(obj, store)))
            if isinstance(obj, list | tuple):
                self._add_items(obj, prefix, store, slot.parts)
        else:
            self._add_items(obj, prefix, store, slots)

    def _add_items(self, obj: list[Any] | tuple[Any, ...], prefix: str, store: Store, slots: list[Slot]) -> None:
        items = obj if isinstance(obj, list) else list(obj)

        def setter(at: int) -> Store:
            def store_item(value: Any) -> None:
                if items[at] is not value:
                    items[at] = value
                    store(obj if isinstance(obj, list) else getattr(obj, "_make", tuple)(items))

            return store_item

        for at, item in enumerate(items):
            self._add(item, f"{prefix}{at}", setter(at), slots)
