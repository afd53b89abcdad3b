"""Shards, split evenly among ranks and workers. `tensorcask.torch` exports it."""

import os
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar, Unpack

import torch
from torch import distributed
from torch.utils.data import IterableDataset, get_worker_info

from . import _errors, _native
from ._dataset import Patterns, Sample, ShardOptions, as_patterns, at_least, open_shards

T = TypeVar("T")
# The slots of the memory that a dataset shares with its workers, which persistent ones would not hear of otherwise.
_EPOCH, _START, _WORKERS, _LOADER_BATCH, _IS_TRACKED, _IS_LOST, _HAS_ENDED = range(7)
# `_HAS_ENDED` is the first of a slot for each worker.
_SLOTS = _HAS_ENDED + 1024


class ShardDataset(IterableDataset):  # type: ignore[misc]
    """Streams shards such that every rank gets the same number of batches, and no sample comes twice in an epoch.

    Shards may be of any sizes and number. Fewer samples than one batch for each rank are left over, and with shuffling
    each epoch leaves others. Samples are counted at once, from a wids index or else from the shards' headers.

    >>> from torch.utils.data import DataLoader
    >>> with tc.ShardWriter("train.tar") as writer:
    ...     writer.write_rows({"x": np.eye(6)})
    >>> dataset = tc.torch.ShardDataset("train.tar", batch_size=2)
    >>> dataset.set_epoch(3)
    >>> for batch in dataset.track(DataLoader(dataset, batch_size=None)):
    ...     state = dataset.state_dict()
    ...     break
    >>> resumed = tc.torch.ShardDataset("train.tar", batch_size=2)
    >>> resumed.load_state_dict(state)
    >>> resumed.epoch, len(resumed), sum(1 for batch in resumed)
    (3, 3, 2)

    Args:
        shards: As for `tensorcask.samples`, but files only.
        batch_size: Returns batches that were stacked in Rust; the DataLoader then takes `batch_size=None`.
        shuffle: Shuffles the shards, and in each worker a buffer of this many samples. 0 keeps the order.
        seed: With the epoch, decides the order. It must be the same on all ranks.
        rank: By default that of `torch.distributed`, or else the variable RANK, or else 0.
        world_size: Likewise, from WORLD_SIZE.
        **options: As for `tensorcask.samples`, but arrays are torch tensors by default.
    """

    def __init__(
        self,
        shards: Patterns,
        batch_size: int | None = None,
        *,
        shuffle: int = 1000,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        **options: Unpack[ShardOptions],
    ) -> None:
        at_least(1, batch_size=batch_size, world_size=world_size)
        at_least(0, rank=rank)
        if (rank is None) != (world_size is None):
            raise _errors.ValueError("pass both rank and world_size, or neither")
        options.setdefault("framework", "torch")
        self._patterns, self._options = as_patterns(shards), options
        self._batch_size, self._shuffle, self._seed = batch_size, shuffle, seed
        self._rank = None if rank is None or world_size is None else (rank, world_size)
        self._counts = self._open().counts()
        self._shared = torch.zeros(_SLOTS, dtype=torch.int64, device="cpu").share_memory_()
        self._done = 0

    def _open(self) -> _native.Shards:
        return open_shards(self._patterns, self._shuffle, self._seed, **self._options)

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

    def __len__(self) -> int:
        """The batches, or without a batch size the samples, that each rank gets in a whole epoch."""
        return sum(self._counts) // self._placement()[1] // (self._batch_size or 1)

    @property
    def epoch(self) -> int:
        """The epoch that `set_epoch` or `load_state_dict` has set."""
        return int(self._shared[_EPOCH])

    def set_epoch(self, epoch: int) -> None:
        """Chooses the order for the next pass. Setting the epoch of a loaded state keeps its position."""
        at_least(0, epoch=epoch)
        if epoch != self.epoch:
            self._shared[_EPOCH] = epoch
            self._shared[_START] = self._shared[_IS_LOST] = self._shared[_HAS_ENDED:] = self._done = 0

    def __iter__(self) -> Iterator[Sample]:
        info = get_worker_info()
        if self._shared[_IS_TRACKED]:
            return self._read(info.id, info.num_workers) if info else self._read(0, 1)
        if info:
            self._shared[_IS_LOST] = 1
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
        self._check_resumable(_WORKERS, workers, "number of workers")
        epoch, start, loader_batch = self.epoch, self._start(), int(self._shared[_LOADER_BATCH])
        # A loader asks its workers in turn, from the first. So that one takes the part whose turn it would have been.
        part = (worker + start) % workers
        done = len(range(part, start, workers)) * loader_batch
        return self._open().share(
            epoch, self._batch_size, counts=self._counts, rank=self._placement(), worker=(part, workers), done=done
        )

    def _check_resumable(self, slot: int, value: int, what: str) -> None:
        if self._start() and (saved := int(self._shared[slot])) != value:
            raise _errors.ValueError(f"to resume within an epoch, the {what} must be {saved} as before, not {value}")

    def _begin(self, workers: int, loader_batch: int) -> None:
        self._check_resumable(_WORKERS, workers, "number of workers")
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

    def _identity(self) -> dict[str, int]:
        """All that must stay the same for a position to keep its meaning."""
        return {
            "seed": self._seed,
            "shuffle": int(self._shuffle),
            "batch_size": self._batch_size or 0,
            "world_size": self._placement()[1],
            "shard_sizes_crc": zlib.crc32(str(self._counts).encode()),
        }

    def state_dict(self) -> dict[str, int]:
        """The position after the batch last given: a few integers, and the same on all ranks."""
        if self._shared[_IS_LOST] and self._done == self._shared[_START]:
            raise _errors.ValueError("workers read ahead, so the position is unknown; loop over dataset.track(loader)")
        workers, loader_batch = int(self._shared[_WORKERS]), int(self._shared[_LOADER_BATCH])
        position = {"epoch": self.epoch, "batches": self._done, "workers": workers, "loader_batch_size": loader_batch}
        return position | self._identity()

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """Makes passes go on from a saved position, until one ends or the epoch changes."""
        for name, ours in self._identity().items():
            if state["batches"] and state[name] != ours:
                raise _errors.ValueError(f"the state was saved with {name} {state[name]}, but this dataset has {ours}")
        self._done = state["batches"]
        position = [state["epoch"], state["batches"], state["workers"], state["loader_batch_size"]]
        self._shared.copy_(torch.tensor(position + [0] * (_SLOTS - len(position)), device="cpu"))
