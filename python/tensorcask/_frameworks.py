"""Which library's tensors a read gives."""

import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from . import _errors

Framework = Literal["numpy", "np", "torch", "pt", "metatensor"]


class Delivery(NamedTuple):
    """How tensors are to arrive. `to_python.rs` reads it."""

    views: bool = False
    """Whether to give views of a file that lies in memory, where that can be done."""
    writable_views: bool = False
    """Whether those views may be written, so that they need a mapping of their own."""
    wrap: Callable[[Any], Any] | None = None
    """Turns an array into a tensor of another framework."""
    upload: Callable[[Any], Any] | None = None
    """Reads lazy tensors onto a device, without a copy of them in main memory."""
    metatensor: bool = False
    """Whether Labels, blocks and maps are to be metatensor's."""


def delivery(framework: str, device: Any, mmap: bool, is_path: bool) -> Delivery:
    if framework in ("numpy", "np", "metatensor"):
        if device is not None and str(device) != "cpu":
            raise _errors.ValueError(f'NumPy arrays cannot be on the device {device!r}; pass framework="torch"')
        return Delivery(mmap, metatensor=framework == "metatensor")
    if framework in ("torch", "pt"):
        from ._devices import is_off_host, load
        from ._torch_bridge import ToTorch

        wrap = ToTorch(device)
        if wrap.device is not None and is_off_host(wrap.device):
            return Delivery(wrap=wrap, upload=functools.partial(load, wrap.device))

        # torch cannot mark a tensor read-only, so it must not see bytes that belong to the caller.
        is_mapped = mmap and is_path
        return Delivery(is_mapped, is_mapped, wrap)
    raise _errors.ValueError(f'unknown framework {framework!r}; there are "numpy", "torch" and "metatensor"')
