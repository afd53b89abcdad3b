"""torch tensors as NumPy arrays and back, in the same memory. Only imported once torch is asked for or met."""

from typing import Any

import ml_dtypes
import numpy as np
import torch
from numpy.typing import NDArray

from . import _errors, _native
from ._frameworks import Delivery

# The types that both ml_dtypes and torch have, by the same name, and that torch does not pass to NumPy.
_NAMES = ("bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu")
_TO_NUMPY = {getattr(torch, name): np.dtype(getattr(ml_dtypes, name)) for name in _NAMES if hasattr(torch, name)}
_TO_TORCH = {ours: theirs for theirs, ours in _TO_NUMPY.items()}
_FLOAT4 = np.dtype(ml_dtypes.float4_e2m1fn)
_FLOAT4_PAIR = getattr(torch, "float4_e2m1fn_x2", None)


def to_numpy(tensor: torch.Tensor) -> NDArray[Any]:
    """The values of `tensor`, copied only if it is on another device or carries a conjugate or negative bit."""
    if tensor.is_meta:
        raise _errors.TypeError("a tensor on the meta device has no values")
    if tensor.is_quantized or tensor.is_nested or tensor.layout != torch.strided:
        raise _errors.TypeError("the torch tensor is not a plain dense one; call dequantize(), unbind() or to_dense()")
    tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    array: NDArray[Any]
    if tensor.dtype in _TO_NUMPY:
        bits = torch.int16 if tensor.element_size() == 2 else torch.uint8
        array = tensor.view(bits).numpy().view(_TO_NUMPY[tensor.dtype])
    elif tensor.dtype == _FLOAT4_PAIR:
        pairs = np.atleast_1d(tensor.view(torch.uint8).numpy())
        array = np.stack([pairs & 15, pairs >> 4], -1).reshape(*pairs.shape[:-1], 2 * pairs.shape[-1]).view(_FLOAT4)
    else:
        array = tensor.numpy()
    return array


def from_numpy(array: NDArray[Any]) -> torch.Tensor:
    """A tensor in the memory of `array`. torch counts float4 in pairs, so the last axis of that is halved."""
    if min(array.strides, default=0) < 0:
        array = array.copy()
    if array.dtype in _TO_TORCH:
        return torch.from_numpy(array.view(np.int16 if array.itemsize == 2 else np.uint8)).view(_TO_TORCH[array.dtype])
    if array.dtype == _FLOAT4 and _FLOAT4_PAIR is not None and array.ndim and array.shape[-1] % 2 == 0:
        nibbles = array.view(np.uint8)
        return torch.from_numpy(nibbles[..., ::2] | nibbles[..., 1::2] << 4).view(_FLOAT4_PAIR)
    try:
        return torch.from_numpy(array)
    except TypeError:
        raise _errors.TypeError(
            f"torch cannot hold {array.dtype}; read that tensor with NumPy, or exclude it"
        ) from None


def read_into(part: _native.Lazy, out: torch.Tensor, is_mapped: bool) -> None:
    """Fills `out`, as an in-place operation under `no_grad` would."""
    is_plain = out.device.type == "cpu" and not out.is_conj() and not out.is_neg()
    if is_plain and not is_mapped and part.read_into(to_numpy(out)):
        torch.autograd.graph.increment_version(out)
        return
    values = from_numpy(part.load(Delivery()))
    if (out.dtype, out.shape) != (values.dtype, values.shape):
        raise _errors.TypeError(f"out is {out.dtype} {tuple(out.shape)}, but the read gives {part.dtype} {part.shape}")
    out.detach().copy_(values)


class ToTorch:
    """Makes tensors on a device out of arrays."""

    def __init__(self, device: Any) -> None:
        self.device = None if device is None else torch.device(device)

    def __call__(self, array: NDArray[Any]) -> torch.Tensor:
        tensor = from_numpy(array)
        return tensor if self.device is None else tensor.to(self.device)
