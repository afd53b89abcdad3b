"""Shards, split evenly among ranks and workers. `tensorcask.torch` exports it."""

import zlib
from collections.abc import Iterator
from typing import Any, Unpack

from . import _errors, _native
from ._dataset import Patterns, Sample, ShardOptions, as_patterns, open_shards
from ._resumable import ResumableDataset
from ._row_order import Order, direct_batches

_DEFAULT_BUFFER = 1000


class ShardDataset(ResumableDataset):
    """Serves shards such that every rank gets the same number of batches, and no sample comes twice in an epoch.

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
        shuffle: True shuffles all samples if the shards are uncompressed and local, and else means 1000. A number
            streams the shards in a shuffled order, through a buffer of this many samples in each worker.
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
        shuffle: bool | int = True,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        **options: Unpack[ShardOptions],
    ) -> None:
        super().__init__(batch_size, seed, rank, world_size)
        options.setdefault("framework", "torch")
        self._patterns, self._options = as_patterns(shards), options
        self._shuffle = _DEFAULT_BUFFER if shuffle is True else shuffle or 0
        opened = self._open()
        self._counts = opened.counts()
        self._is_global = shuffle is True and not options.get("skip_damaged") and opened.allows_random_access()
        self._indexed: _native.Dataset | None = None
        if self._is_global:
            self._index().read_headers()

    def _open(self) -> _native.Shards:
        return open_shards(self._patterns, self._shuffle, self._seed, **self._options)

    def _index(self) -> _native.Dataset:
        if self._indexed is None:
            self._indexed = self._open().dataset()
        return self._indexed

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_indexed": None}

    def __len__(self) -> int:
        """The batches, or without a batch size the samples, that each rank gets in a whole epoch."""
        return sum(self._counts) // self._placement()[1] // (self._batch_size or 1)

    def _is_streamed(self) -> bool:
        return not self._is_global or super()._is_streamed()

    def _items(self, worker: int, workers: int, start: int, loader_batch: int) -> Iterator[Sample]:
        if not self._is_streamed():
            return self._shuffled(worker, workers, start, loader_batch)
        # A loader asks its workers in turn, from the first. So that one takes the part whose turn it would have been.
        part = (worker + start) % workers
        done = len(range(part, start, workers)) * loader_batch
        return self._open().share(
            self.epoch, self._batch_size, counts=self._counts, rank=self._placement(), worker=(part, workers), done=done
        )

    def _shuffled(self, worker: int, workers: int, start: int, loader_batch: int) -> Iterator[Sample]:
        samples, size, total = self._index(), self._batch_size, sum(self._counts)
        if not len(self):
            ranks = self._placement()[1]
            raise _errors.ValueError(
                f"{total} samples are too few to give each of {ranks} ranks a batch of {size or 1}"
            )
        share = self._share(len(self) * (size or 1), worker, workers, start, loader_batch)
        runs = (run.tolist() for run in direct_batches(Order(total, [self._seed, self.epoch]), share))
        if size is None:
            return (samples.sample(number) for run in runs for number in run)
        return (samples.batch(run[at : at + size]) for run in runs for at in range(0, len(run), size))

    def _identity(self) -> dict[str, int]:
        sizes = zlib.crc32(str(self._counts).encode())
        return super()._identity() | {"shuffle": int(self._shuffle), "shard_sizes_crc": sizes}
