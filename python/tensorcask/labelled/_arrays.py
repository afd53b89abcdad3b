"""The values of blocks: NumPy arrays or torch tensors."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _errors
from .._foreign import is_instance
from .._objects import Wrap


def is_torch(values: object) -> bool:
    return is_instance(values, "torch", "Tensor")


def as_numpy(values: Any) -> NDArray[Any]:
    """The values in the same memory, or a copy if they lie on another device."""
    if is_torch(values):
        from .._torch_bridge import to_numpy

        return to_numpy(values, is_shared=True)
    if not isinstance(values, np.ndarray) or is_instance(values, "numpy.ma", "MaskedArray"):
        raise _errors.TypeError(f"values are a NumPy array or a torch tensor, not {type(values).__name__}")
    return np.asarray(values)


def check_no_autograd(values: Any) -> None:
    if is_torch(values) and values.requires_grad and sys.modules["torch"].is_grad_enabled():
        raise _errors.ValueError(
            "the values require grad, and no gradient would flow back through this operation; "
            "detach them, run it under torch.no_grad(), or use metatensor-torch"
        )


def stand_in(values: Any) -> NDArray[Any]:
    """An array of the same dtype and shape, which is all that the checks need. Nothing is copied from a device."""
    is_away = is_torch(values) and values.device.type != "cpu"
    return as_numpy(values.new_zeros((), device="cpu").expand(values.shape) if is_away else values)


def wrap_for(values: Any) -> Wrap | None:
    """What turns an array into the kind that `values` is."""
    if not is_torch(values):
        return None
    from .._torch_bridge import ToTorch

    return ToTorch(values.device)


def place_of(wrap: Wrap | None) -> str:
    return "NumPy arrays" if wrap is None else f"torch tensors on {getattr(wrap, 'device', None) or 'cpu'}"


def check_same_place(ours: Wrap | None, theirs: Wrap | None) -> None:
    if place_of(ours) != place_of(theirs):
        raise _errors.TypeError(f"{place_of(ours)} and {place_of(theirs)} cannot be mixed")


def copied(values: Any) -> Any:
    return values.clone() if is_torch(values) else values.copy()


def converted(values: Any, dtype: Any, device: Any, arrays: str | None) -> Any:
    if arrays not in (None, "numpy", "torch"):
        raise _errors.ValueError(f'arrays is "numpy" or "torch", not {arrays!r}')
    if arrays == "torch" and not is_torch(values):
        from .._torch_bridge import from_numpy

        values = from_numpy(values if values.flags.writeable and values.flags.c_contiguous else values.copy())
    if arrays != "numpy" and is_torch(values):
        return values.to(dtype=dtype, device=device)
    if device is not None and str(device) != "cpu":
        raise _errors.ValueError(f'NumPy arrays cannot be on the device {device!r}; pass arrays="torch"')
    return as_numpy(values) if dtype is None else as_numpy(values).astype(dtype, copy=False)


class Recorder:
    """Checks the arrays that a user's `create_array` gives, and keeps them.

    Rust must not be lent memory that it also reads from, so a mapped file is read into new arrays, and copied.
    """

    def __init__(self, create: Callable[[tuple[int, ...], Any], Any], is_mapped: bool) -> None:
        self.create, self._is_mapped = create, is_mapped
        self._arrays: list[Any] = []
        self._copies: list[tuple[NDArray[Any], NDArray[Any]]] = []

    def __call__(self, shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
        made = self.create(shape, dtype)
        if is_torch(made) and (made.device.type != "cpu" or made.is_conj() or made.is_neg()):
            raise _errors.TypeError("create_array must give plain memory of the CPU; pass device= for other devices")
        array = as_numpy(made)
        if (array.shape, array.dtype) != (shape, dtype):
            raise _errors.TypeError(f"create_array was asked for {dtype} {shape}, but gave {array.dtype} {array.shape}")
        self._arrays.append(made)
        if not (self._is_mapped and array.flags.writeable and array.flags.c_contiguous):
            return array
        self._copies.append((array, np.empty_like(array)))
        return self._copies[-1][1]

    def filled(self) -> list[Any]:
        """The user's arrays, once the read is over."""
        for array, values in self._copies:
            array[...] = values
        return self._arrays
