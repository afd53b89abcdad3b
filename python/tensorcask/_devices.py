"""Tensors on a GPU, read and saved through small pinned buffers. Only imported once torch is asked for or met."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from . import _errors, _native
from ._torch_bridge import dense, from_numpy, numpy_dtype

BUFFER_BYTES = 64 << 20
_ALIGNMENT = 64
Pair = tuple[_native.Lazy, torch.Tensor]


def is_off_host(device: torch.device) -> bool:
    return device.type not in ("cpu", "meta")


class Link:
    """Copies between a device and main memory, in order with the work that the creating thread has queued there.

    Only those of CUDA and ROCm run in the background.
    """

    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.current_stream(device) if device.type == "cuda" else None

    def buffer(self, size: int) -> torch.Tensor:
        return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=self._stream is not None)

    def copy(self, pairs: Sequence[tuple[torch.Tensor, torch.Tensor]]) -> Callable[[], None]:
        """Starts to copy the second of each pair into the first. The result waits for that."""
        with contextlib.nullcontext() if self._stream is None else torch.cuda.stream(self._stream):
            for target, values in pairs:
                target.copy_(values, non_blocking=self._stream is not None)
        return (lambda: None) if self._stream is None else self._stream.record_event().synchronize


def _bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    """`tensor` is contiguous, but an axis of length 1 may have any stride."""
    return tensor.as_strided((tensor.numel(),), (1,)).view(torch.uint8)


def _padded(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


class _Upload:
    """Two buffers: all threads read into one while the device copies from the other."""

    def __init__(self, device: torch.device, size: int) -> None:
        self._link, self._size = Link(device), size
        self._buffers = [self._link.buffer(size) for _ in range(2)]
        self._waits: list[Callable[[], None]] = [lambda: None] * 2

    def _free_buffer(self) -> torch.Tensor:
        self._waits[0]()
        return self._buffers[0]

    def _send(self, pairs: Sequence[tuple[torch.Tensor, torch.Tensor]]) -> None:
        self._waits = [self._waits[1], self._link.copy(pairs)]
        self._buffers.reverse()

    def small(self, pairs: Sequence[Pair]) -> None:
        """Tensors that fit into one buffer together."""
        buffer = self._free_buffer()
        starts = itertools.accumulate((_padded(source.nbytes) for source, _ in pairs), initial=0)
        parts = [
            (source, target, buffer[at : at + source.nbytes])
            for (source, target), at in zip(pairs, starts, strict=False)
        ]
        _native.read_all_into([(source, part.numpy()) for source, _, part in parts])
        self._send([(target, part.view(target.dtype).view(target.shape)) for _, target, part in parts])

    def large(self, source: _native.Lazy, target: torch.Tensor) -> None:
        """Slices of `source` would leave its checksum unchecked, so it is read as one stream."""
        filled = target if target.is_contiguous() else torch.empty_like(target, memory_format=torch.contiguous_format)
        reader = _native.TensorReader(source)
        for piece in _bytes_of(filled).split(self._size):
            part = self._free_buffer()[: len(piece)]
            reader.read_into(part.numpy())
            self._send([(piece, part)])
        if filled is not target:
            self._link.copy([(target, filled)])()

    def finish(self) -> None:
        for wait in self._waits:
            wait()


def _batches(pairs: Sequence[Pair]) -> Iterator[list[Pair]]:
    """Neighbours that fit into a buffer together, or one tensor that does not."""
    batch: list[Pair] = []
    used = 0
    for source, target in pairs:
        if batch and used + source.nbytes > BUFFER_BYTES:
            yield batch
            batch, used = [], 0
        batch.append((source, target))
        used += _padded(source.nbytes)
    yield batch


def upload(pairs: Sequence[Pair]) -> None:
    """Reads each source into the tensor of its dtype and shape."""
    by_device: dict[torch.device, list[Pair]] = {}
    for source, target in pairs:
        if source.nbytes:
            by_device.setdefault(target.device, []).append((source, target.detach()))
    for device, group in by_device.items():
        transfer = _Upload(device, min(BUFFER_BYTES, sum(_padded(source.nbytes) for source, _ in group)))
        try:
            for batch in _batches(group):
                if batch[0][0].nbytes > BUFFER_BYTES:
                    transfer.large(*batch[0])
                else:
                    transfer.small(batch)
        finally:
            transfer.finish()


def load(device: torch.device, sources: Sequence[_native.Lazy]) -> list[torch.Tensor | None]:
    """New tensors on `device`, with None for those that torch has no dtype for."""

    def empty(source: _native.Lazy) -> torch.Tensor | None:
        try:
            dtype = from_numpy(np.empty(0, source.dtype)).dtype
        except (TypeError, _errors.Error):
            return None
        return torch.empty(source.shape, dtype=dtype, device=device)

    tensors = [empty(source) for source in sources]
    upload([(source, tensor) for source, tensor in zip(sources, tensors, strict=True) if tensor is not None])
    return tensors


def as_lazy(tensor: torch.Tensor) -> _native.Lazy | None:
    """What fetches `tensor` piece by piece as it is saved. None if its memory has gaps, or is not its values."""
    tensor = dense(tensor)
    axes = sorted(range(tensor.ndim), key=lambda axis: -tensor.stride(axis))
    stored, dtype = tensor.detach().permute(axes), numpy_dtype(tensor.dtype)
    if dtype is None or not stored.numel() or not stored.is_contiguous() or tensor.is_conj() or tensor.is_neg():
        return None
    link, memory = Link(tensor.device), _bytes_of(stored)

    def read_at(offset: int, size: int) -> Any:
        buffer = link.buffer(size)
        link.copy([(buffer, memory[offset : offset + size])])()
        return buffer.numpy()

    lazy = _native.lazy_of_source(SimpleNamespace(read_at=read_at, size=len(memory), name=""), dtype, stored.shape)
    return lazy.permute(np.argsort(axes).tolist())
