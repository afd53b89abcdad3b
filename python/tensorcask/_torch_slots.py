"""torch's modules and tensors as targets of `load_into`. Only imported once one is met."""

import collections
import functools
from typing import Any

import torch

from . import _errors, _native
from ._devices import is_off_host
from ._fill import Fill, cast, overlaps_itself
from ._foreign import is_instance
from ._slots import Slot, Store
from ._torch_bridge import from_numpy, to_numpy

_FLOAT4_PAIR = "float4_e2m1fn_x2"
# What `torch.nn.utils.weight_norm` has called the parts that are parametrizations now.
_FORMER_NAMES = {"original0": "_g", "original1": "_v"}


def _is_dtensor(tensor: object) -> bool:
    return is_instance(tensor, "torch.distributed.tensor", "DTensor")


def _is_sharded(tensor: object) -> bool:
    return is_instance(tensor, "torch.distributed._shard.sharded_tensor", "ShardedTensor")


def _is_dense(tensor: torch.Tensor) -> bool:
    """Whether the values of the tensor are the elements of its storage."""
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ or torch.nn.parameter.is_lazy(tensor):
        return False
    return tensor.layout == torch.strided and not tensor.is_quantized and not tensor.is_nested


def _local_parts(tensor: Any) -> list[tuple[tuple[slice, ...] | None, torch.Tensor]]:
    """What this rank holds of a tensor: each part with its box in the whole, or with None if it is the whole."""

    def box(offsets: Any, sizes: Any) -> tuple[slice, ...]:
        return tuple(slice(start, start + size) for start, size in zip(offsets, sizes, strict=True))

    if _is_sharded(tensor):
        return [(box(it.metadata.shard_offsets, it.metadata.shard_sizes), it.tensor) for it in tensor.local_shards()]
    if not _is_dtensor(tensor):
        return [(None, tensor)]
    if tensor.device_mesh.get_coordinate() is None:
        return []
    # The protocol by which torch's own checkpoints find a shard.
    chunks, local = tensor.__create_chunk_list__(), tensor._local_tensor
    if len(chunks) != 1 or (local.numel() and chunks[0].sizes != local.shape):
        raise _errors.TypeError(f"the shard of a DTensor with {tensor.placements} is no box; redistribute it first")
    return [(box(chunks[0].offsets, local.shape), local)] if local.numel() else []


def _materialized(tensor: Any, device: Any) -> torch.Tensor:
    """A tensor with memory, in the place of one on the meta device."""
    if _is_dtensor(tensor):
        local = torch.empty_like(tensor._local_tensor, device=device or tensor.device_mesh.device_type)
        made = type(tensor).from_local(
            local, tensor.device_mesh, tensor.placements, shape=tensor.shape, stride=tensor.stride()
        )
    else:
        made = torch.empty_like(tensor.detach(), device=device or "cpu")
    if isinstance(tensor, torch.nn.Parameter):
        made = torch.nn.Parameter(made, tensor.requires_grad)
    else:
        made.requires_grad_(tensor.requires_grad)
    if not _is_dtensor(tensor):
        vars(made).update(vars(tensor))
    return made


class _TorchTarget:
    def __init__(self, tensor: Any, name: str) -> None:
        if _is_dtensor(tensor) and any(placement.is_partial() for placement in tensor.placements):
            raise _errors.TypeError(f"{name!r} is a DTensor of partial values; redistribute it first")
        if type(tensor) in (torch.Tensor, torch.nn.Parameter) and overlaps_itself(tensor.shape, tensor.stride()):
            raise _errors.ValueError(f"{name!r} is an expanded view, whose elements share memory; clone it first")
        self._tensor = tensor
        self.shape, self.dtype_name = tuple(tensor.shape), str(tensor.dtype).removeprefix("torch.")
        if self.dtype_name == _FLOAT4_PAIR:
            self.shape, self.dtype_name = (*self.shape[:-1], 2 * (self.shape or (1,))[-1]), "float4_e2m1fn"
        self.identity: object = id(tensor)
        if not _is_sharded(tensor):
            # Meta tensors have no address, but they do share storages.
            local = tensor._local_tensor if _is_dtensor(tensor) else tensor
            self.identity = (
                local.untyped_storage()._cdata,
                local.storage_offset(),
                local.stride(),
                self.shape,
                local.dtype,
            )

    def plan(self, source: _native.Lazy, lossy: bool, device: Any) -> Fill:
        is_meta = not _is_sharded(self._tensor) and self._tensor.is_meta
        fill = Fill(_materialized(self._tensor, device) if is_meta else self._tensor)
        is_packed = self.dtype_name == "float4_e2m1fn"
        for box, local in _local_parts(fill.result):
            if box and is_packed:
                box = (*box[:-1], slice(2 * box[-1].start, 2 * box[-1].stop))
            part = source.slice(box) if box else source
            if part.dtype_name != self.dtype_name:
                part = cast(part, self.dtype_name, lossy)
            is_plain = not (local.is_conj() or local.is_neg() or is_packed)
            if is_plain and is_off_host(local.device):
                fill.uploaded.append((part, local))
            elif is_plain and local.is_cpu:
                fill.direct.append((part, to_numpy(local)))
            else:
                fill.staged.append((part, functools.partial(_copy_into, local)))
            fill.changed.append(functools.partial(torch.autograd.graph.increment_version, local))
        return fill


def _copy_into(tensor: torch.Tensor, values: Any) -> None:
    tensor.detach().copy_(from_numpy(values))


def slot_of_tensor(name: str, store: Store, tensor: Any) -> Slot:
    """A tensor that is not dense is replaced by what the file has."""
    if _is_sharded(tensor) or _is_dense(tensor._local_tensor if _is_dtensor(tensor) else tensor):
        return Slot.of_tensor(name, store, _TorchTarget(tensor, name))
    if _is_dtensor(tensor):
        raise _errors.TypeError(
            f"{name!r} is a DTensor of {type(tensor._local_tensor).__name__}, which cannot be filled"
        )
    has_shape = not (torch.nn.parameter.is_lazy(tensor) or tensor.is_nested)
    return Slot(name, store, shape=tuple(tensor.shape) if has_shape else None)


def _has_own_hook(module: torch.nn.Module) -> bool:
    """Whether code other than torch's sees the state dict before it is loaded."""
    hooks = [getattr(hook, "hook", hook) for hook in module._load_state_dict_pre_hooks.values()]
    hooks.append(type(module)._load_from_state_dict)
    return any(not getattr(getattr(hook, "func", hook), "__module__", "").startswith("torch.") for hook in hooks)


class ModuleState:
    """A module's state dict. Once that is filled, the module loads it: copying a tensor to itself costs nothing, and so
    hooks run, extra state is set, and what the state dict has only copies of gets back into the module."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._module = module
        self._state = module.state_dict(keep_vars=True)
        self._loaded: collections.OrderedDict[str, Any] = collections.OrderedDict()
        self._assigns = False

    def _store(self, key: str, value: Any) -> None:
        old = self._state[key]
        self._assigns |= isinstance(old, torch.Tensor) and not _is_sharded(old) and old.is_meta
        self._loaded[key] = value

    def slots(self, prefix: str) -> list[Slot]:
        owners = dict(self._module.named_modules(remove_duplicate=False))
        slots = []
        for key, value in self._state.items():
            path, _, own_name = key.rpartition(".")
            owner, store = owners.get(path), functools.partial(self._store, key)
            # Observers change the shapes of their buffers as they load them.
            takes_any_shape = own_name == "_extra_state" or type(owner).__module__.startswith("torch.ao.")
            if isinstance(value, torch.Tensor) and not takes_any_shape:
                slot = slot_of_tensor(prefix + key, store, value)
            else:
                slot = Slot(prefix + key, store)
            # Batch norms load checkpoints from before they had a counter.
            slot.is_optional = own_name == "num_batches_tracked"
            before, found, weight = f".{path}".rpartition(".parametrizations.")
            if found and own_name in _FORMER_NAMES:
                slot.former_name = prefix + f"{before}.{weight}{_FORMER_NAMES[own_name]}"[1:]
            slots.append(slot)
        return slots

    def finish(self, versions: dict[str, Any]) -> None:
        """`versions` is the `_metadata` of the state dict that was saved."""
        vars(self._loaded)["_metadata"] = {**getattr(self._state, "_metadata", {}), **versions}
        # The model's own hooks may move values between its tensors, and so must be given copies.
        modules = self._module.named_modules(remove_duplicate=False)
        hooked = tuple(f"{path}." if path else "" for path, module in modules if _has_own_hook(module))
        for key, value in self._loaded.items():
            if key.startswith(hooked) and isinstance(value, torch.Tensor) and value is self._state[key]:
                self._loaded[key] = value.detach().clone()
        for key, value in self._state.items():
            if key.endswith("num_batches_tracked") and key not in self._loaded and self._assigns and value.is_meta:
                self._loaded[key] = torch.zeros_like(value, device="cpu")
        self._module.load_state_dict(self._loaded, strict=False, assign=self._assigns)
