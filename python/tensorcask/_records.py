"""Objects that are saved as plain data alone. Only a template brings their types back; see `_like.py`."""

import dataclasses
import enum
import pathlib
import sys
import types
from typing import Any

import numpy as np

from ._foreign import is_instance


def is_namespace(obj: object) -> bool:
    return isinstance(obj, types.SimpleNamespace) or is_instance(obj, "argparse", "Namespace")


def is_dataclass(obj: object) -> bool:
    return dataclasses.is_dataclass(obj) and not isinstance(obj, type)


def fields_of(obj: Any) -> dict[str, Any]:
    """Those of a dataclass that are set. JAX's static fields hold code or settings, and no state."""
    fields = [
        it for it in dataclasses.fields(obj) if it.metadata.get("pytree_node", True) and not it.metadata.get("static")
    ]
    values = {field.name: getattr(obj, field.name) for field in fields if hasattr(obj, field.name)}
    # `register_dataclass(meta_fields=…)` leaves no mark on the fields.
    if (node := jax_children(obj)) and node[0].keys() <= values.keys():
        return {name: value for name, value in values.items() if name in node[0]}
    return values


def is_jax_key(obj: object) -> bool:
    jax = sys.modules.get("jax")
    is_array = is_instance(obj, "jax", "Array") or is_instance(obj, "jax", "ShapeDtypeStruct")
    return bool(jax and is_array and jax.dtypes.issubdtype(obj.dtype, jax.dtypes.prng_key))  # type: ignore[attr-defined]


def jax_children(obj: object) -> tuple[dict[Any, Any], Any] | None:
    """The children by key and the structure of an object that is registered with JAX as a node of trees."""
    if (jax := sys.modules.get("jax")) is None:
        return None
    children, structure = jax.tree_util.tree_flatten_with_path(obj, is_leaf=lambda node: node is not obj)
    if len(children) == 1 and not children[0][0]:
        return None

    def key_of(entry: Any) -> Any:
        return next((getattr(entry, name) for name in ("name", "key", "idx") if hasattr(entry, name)), str(entry))

    return {key_of(path[0]): child for path, child in children}, structure


def to_plain_data(obj: Any) -> object:
    """What is saved for `obj`, or `obj` itself."""
    if isinstance(obj, enum.Enum):
        return obj.value
    if isinstance(obj, pathlib.PurePath):
        return str(obj)
    if isinstance(obj, np.dtype):
        return str(obj)
    if is_namespace(obj):
        return dict(vars(obj))
    if is_dataclass(obj):
        return fields_of(obj)
    node = jax_children(obj)
    return obj if node is None else node[0]
