"""torch tensors as NumPy arrays and back, in the same memory. Only imported once torch is asked for or met."""

from typing import Any

import ml_dtypes
import numpy as np
import torch
from numpy.typing import NDArray

from . import _errors, _native
from ._foreign import IS_SHARING, is_instance
from ._frameworks import Delivery

# The types that both ml_dtypes and torch have, by the same name, and that torch does not pass to NumPy.
_NAMES = ("bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu")
_TO_NUMPY = {getattr(torch, name): np.dtype(getattr(ml_dtypes, name)) for name in _NAMES if hasattr(torch, name)}
_TO_TORCH = {ours: theirs for theirs, ours in _TO_NUMPY.items()}
_FLOAT4 = np.dtype(ml_dtypes.float4_e2m1fn)
_FLOAT4_PAIR = getattr(torch, "float4_e2m1fn_x2", None)
_NUMPY_NAMES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128"
# NumPy's code for each dtype, or for unsigned integers of its size.
_TYPE_CODES = {getattr(torch, name): np.dtype(name).str for name in _NUMPY_NAMES.split() if hasattr(torch, name)}
_TYPE_CODES |= {theirs: f"<u{ours.itemsize}" for theirs, ours in _TO_NUMPY.items()} | {_FLOAT4_PAIR: "|u1"}


def unwrapped(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor itself, or the one that it waits for. Subclasses that do not hold their own values are refused."""
    if is_instance(tensor, "torch.distributed._functional_collectives", "AsyncCollectiveTensor"):
        tensor = tensor.trigger_wait()
    kind = type(tensor).__name__
    if is_instance(tensor, "torch.distributed.tensor", "DTensor"):
        raise _errors.TypeError("a DTensor holds only this rank's part; use full_tensor(), on all ranks, or to_local()")
    if is_instance(tensor, "torch.distributed._shard.sharded_tensor", "ShardedTensorBase"):
        raise _errors.TypeError("a ShardedTensor holds only this rank's part; use gather(), on all ranks")
    if torch.nn.parameter.is_lazy(tensor):
        raise _errors.TypeError(f"an {kind} has no values; run its module once")
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ and not tensor.is_nested:
        raise _errors.TypeError(
            f"a {kind} keeps its values in a way of its own; use a plain tensor, such as dequantize() gives"
        )
    return tensor


def dense(tensor: torch.Tensor) -> torch.Tensor:
    """The unwrapped tensor, if its values are the elements of its storage."""
    tensor = unwrapped(tensor)
    if tensor.is_meta:
        raise _errors.TypeError("a tensor on the meta device has no values")
    if tensor.is_quantized or tensor.is_nested or tensor.layout != torch.strided:
        raise _errors.TypeError("the torch tensor is not a plain dense one; call dequantize(), unbind() or to_dense()")
    if tensor.numel() and not _has_memory(tensor):
        raise _errors.TypeError("the tensor has no memory, as after FSDP has freed it; use the full state dict")
    return tensor


def _has_memory(tensor: torch.Tensor) -> bool:
    """A storage can be resized under its tensors, and those within `vmap` or `grad` have none."""
    try:
        storage = tensor.untyped_storage()
        size = storage.nbytes() if storage.data_ptr() else 0
    except RuntimeError:
        return False
    if tensor.is_contiguous():
        span = tensor.numel()
    else:
        span = 1 + sum((length - 1) * stride for length, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return bool((tensor.storage_offset() + span) * tensor.element_size() <= size)


class _Borrowed:
    """A tensor's memory as NumPy's array interface. Unlike `Tensor.numpy`, this leaves the tensor resizable."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._storage, size = tensor.untyped_storage(), tensor.element_size()
        self.__array_interface__ = {
            "version": 3,
            "data": (tensor.data_ptr(), False),
            "typestr": _TYPE_CODES[tensor.dtype],
            "shape": tuple(tensor.shape),
            "strides": tuple([stride * size for stride in tensor.stride()]),
        }


def numpy_dtype(dtype: torch.dtype) -> np.dtype[Any] | None:
    """The dtype of NumPy or ml_dtypes that has the same elements, if there is one."""
    if dtype not in _TYPE_CODES or dtype == _FLOAT4_PAIR:
        return None
    found: np.dtype[Any] = _TO_NUMPY.get(dtype, np.dtype(_TYPE_CODES[dtype]))
    return found


def to_numpy(tensor: torch.Tensor, is_shared: bool = False) -> NDArray[Any]:
    """The values of `tensor`, copied only if it is on another device or carries a conjugate or negative bit.

    Resizing the tensor would free the array's memory. So an array that outlives the call must be `is_shared`, or be
    made within `sharing`; torch then refuses to resize the tensor, for good.
    """
    tensor = dense(tensor)
    if tensor.dtype not in _TYPE_CODES:
        raise _errors.TypeError(f"no file holds the dtype {tensor.dtype}; convert it with to() or view()")
    if not tensor.is_cpu or tensor.is_conj() or tensor.is_neg():
        tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    if is_shared or IS_SHARING.get():
        torch.empty(0, dtype=torch.uint8, device="cpu").set_(tensor.untyped_storage()).numpy()
    code = _TYPE_CODES[tensor.dtype]
    array: NDArray[Any] = np.asarray(_Borrowed(tensor)) if tensor.numel() else np.empty(tensor.shape, code)
    if tensor.dtype == _FLOAT4_PAIR:
        pairs = np.atleast_1d(array)
        array = np.stack([pairs & 15, pairs >> 4], -1).reshape(*pairs.shape[:-1], 2 * pairs.shape[-1]).view(_FLOAT4)
    elif tensor.dtype in _TO_NUMPY:
        array = array.view(_TO_NUMPY[tensor.dtype])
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
    out = dense(out)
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
        # Observers start with buffers of no or one element and resize them, which only torch's own memory allows.
        if array.size <= 1:
            tensor = tensor.clone()
        return tensor if self.device is None else tensor.to(self.device)
