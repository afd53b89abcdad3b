"""What torch's datasets share: ranks, epochs, and a position that can be saved."""

import operator
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

import torch
from torch import distributed
from torch.utils.data import IterableDataset, get_worker_info

from . import _errors
from ._dataset import Sample, at_least
from ._row_order import Share

T = TypeVar("T")
# The slots of the memory that a dataset shares with its workers, which persistent ones would not hear of otherwise.
_EPOCH, _START, _WORKERS, _LOADER_BATCH, _IS_STREAMED, _IS_TRACKED, _IS_LOST, _HAS_ENDED = range(8)
# `_HAS_ENDED` is the first of a slot for each worker.
_SLOTS = _HAS_ENDED + 1024


def _as_integer(name: str, number: Any, bits: int) -> int:
    if number is None:
        raise _errors.TypeError(f"{name} must be an integer, not None")
    at_least(0, **{name: number})
    if operator.index(number) >> bits:
        raise _errors.ValueError(f"{name} must be below 2**{bits}, not {number}")
    return operator.index(number)


class ResumableDataset(IterableDataset):  # type: ignore[misc]
    """A pass is either streamed, in an order that depends on the number of workers, or read by position."""

    def __init__(self, batch_size: int | None, seed: int, rank: int | None, world_size: int | None) -> None:
        at_least(1, batch_size=batch_size, world_size=world_size)
        at_least(0, rank=rank)
        if (rank is None) != (world_size is None):
            raise _errors.ValueError("pass both rank and world_size, or neither")
        self._rank = None if rank is None or world_size is None else (rank, world_size)
        if self._rank and self._rank[0] >= self._rank[1]:
            raise _errors.ValueError(f"there is no rank {rank} with world_size={world_size}; ranks count from 0")
        self._batch_size, self._seed = batch_size, _as_integer("seed", seed, 64)
        self._shared = torch.zeros(_SLOTS, dtype=torch.int64, device="cpu").share_memory_()
        self._done = 0

    def _items(self, worker: int, workers: int, start: int, loader_batch: int) -> Iterator[Sample]:
        """One worker's part of a pass that leaves out `start` batches of the loader, each of `loader_batch` items."""
        raise NotImplementedError

    def _identity(self) -> dict[str, int]:
        """All that must stay the same for a position to keep its meaning."""
        return {"seed": self._seed, "batch_size": self._batch_size or 0, "world_size": self._placement()[1]}

    def _is_streamed(self) -> bool:
        """An epoch that was begun as a stream ends as one."""
        return bool(self._shared[_IS_STREAMED])

    def _share(self, rows: int, worker: int, workers: int, start: int, loader_batch: int) -> Share:
        """Each rank has a stretch of `rows` positions. Its workers take the batches in turn, as a loader asks them."""
        first, size = self._placement()[0] * rows, (self._batch_size or 1) * loader_batch
        return Share(range(first + (start + worker) * size, first + rows, workers * size), size)

    def _placement(self) -> tuple[int, int]:
        if self._rank is not None:
            return self._rank
        if distributed.is_available() and distributed.is_initialized():
            return distributed.get_rank(), distributed.get_world_size()
        return int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker is in no process group.
        placement = self._placement()
        return {**self.__dict__, "_rank": placement if placement[1] > 1 else self._rank}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._shared.share_memory_()

    @property
    def epoch(self) -> int:
        """The epoch that `set_epoch` or `load_state_dict` has set."""
        return int(self._shared[_EPOCH])

    def set_epoch(self, epoch: int) -> None:
        """Chooses the order for the next pass. Setting the epoch of a loaded state keeps its position."""
        epoch = _as_integer("epoch", epoch, 63)
        if epoch != self.epoch:
            self._shared[_EPOCH], self._shared[_IS_STREAMED] = epoch, 0
            self._shared[_START] = self._shared[_IS_LOST] = self._shared[_HAS_ENDED:] = self._done = 0

    def __iter__(self) -> Iterator[Sample]:
        info = get_worker_info()
        if self._shared[_IS_TRACKED]:
            return self._read(info.id, info.num_workers) if info else self._read(0, 1)
        if info:
            self._shared[_IS_LOST] = 1
            if self._start() and not self._is_streamed():
                self._shared[_WORKERS] = info.num_workers
            return self._untracked(self._read(info.id, info.num_workers), info.id, self.epoch)
        self._begin(1, int(self._shared[_LOADER_BATCH]) if self._start() else 1)
        return self._counted(self._read(0, 1), int(self._shared[_LOADER_BATCH]))

    def _untracked(self, samples: Iterator[Sample], worker: int, epoch: int) -> Iterator[Sample]:
        yield from samples
        if epoch == self.epoch:
            self._shared[_HAS_ENDED:][worker : worker + 1] = 1

    def _start(self) -> int:
        """The batches that a pass leaves out: those of a loaded state, until a pass has ended in every worker."""
        has_ended = self._shared[_HAS_ENDED:][: int(self._shared[_WORKERS]) or 1].all()
        return 0 if has_ended else int(self._shared[_START])

    def _read(self, worker: int, workers: int) -> Iterator[Sample]:
        self._check_workers(workers)
        return self._items(worker, workers, self._start(), int(self._shared[_LOADER_BATCH]) or 1)

    def _check_workers(self, workers: int) -> None:
        if self._is_streamed():
            self._check_resumable(_WORKERS, workers, "number of workers")

    def _check_resumable(self, slot: int, value: int, what: str) -> None:
        if self._start() and (saved := int(self._shared[slot])) != value:
            raise _errors.ValueError(f"to resume within an epoch, the {what} must be {saved} as before, not {value}")

    def _begin(self, workers: int, loader_batch: int) -> None:
        self._check_workers(workers)
        self._check_resumable(_LOADER_BATCH, loader_batch, "loader's batch size")
        self._shared[_START] = self._done = self._start()
        self._shared[_WORKERS], self._shared[_LOADER_BATCH] = workers, loader_batch
        self._shared[_IS_LOST] = self._shared[_HAS_ENDED:] = 0

    def _counted(self, items: Iterable[T], per_batch: int) -> Iterator[T]:
        for number, item in enumerate(items):
            self._done += number % per_batch == 0
            yield item
        self._shared[_START] = 0

    def track(self, loader: Iterable[T]) -> Iterator[T]:
        """Iterates over a DataLoader of this dataset, and counts for `state_dict` the batches that have arrived.

        Workers read ahead, so only the loop itself knows how far training has come.
        """
        if not getattr(loader, "in_order", True):
            raise _errors.ValueError("with in_order=False, no count of batches says which samples have been seen")
        self._begin(getattr(loader, "num_workers", 0) or 1, getattr(loader, "batch_size", None) or 1)
        self._shared[_IS_TRACKED] = 1
        try:
            yield from self._counted(loader, 1)
        finally:
            self._shared[_IS_TRACKED] = 0

    def state_dict(self) -> dict[str, int]:
        """The position after the batch last given: a few integers, and the same on all ranks."""
        if self._shared[_IS_LOST] and self._done == self._shared[_START]:
            raise _errors.ValueError("workers read ahead, so the position is unknown; loop over dataset.track(loader)")
        # A position holds for any number of workers, unless it is one in a stream.
        workers, loader_batch = int(self._shared[_WORKERS]) * self._is_streamed(), int(self._shared[_LOADER_BATCH])
        position = {"epoch": self.epoch, "batches": self._done, "workers": workers, "loader_batch_size": loader_batch}
        return position | {name: int(value) for name, value in self._identity().items()}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """Makes passes go on from a saved position, until one ends or the epoch changes."""
        if missing := [name for name in ("epoch", "batches", "workers", "loader_batch_size") if name not in state]:
            raise _errors.ValueError(f"the state has no {missing[0]!r}, so it is not what state_dict() gave")
        for name, ours in self._identity().items():
            if state["batches"] and (saved := state.get(name)) != ours:
                raise _errors.ValueError(f"the state was saved with {name} {saved}, but this dataset has {ours}")
        self._done = state["batches"]
        position = [state["epoch"], state["batches"], state["workers"], state["loader_batch_size"]]
        position.append(int(state["batches"] > 0 and state["workers"] > 0))
        self._shared.copy_(torch.tensor(position + [0] * (_SLOTS - len(position)), device="cpu"))
