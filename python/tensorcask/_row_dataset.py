"""The rows of any file, shuffled and split among ranks and workers. `tensorcask.torch` exports it."""

from collections.abc import Iterator
from typing import Unpack

from . import _errors, _native
from ._dataset import Dataset, RowSource, Sample, ShardOptions
from ._resumable import ResumableDataset
from ._row_order import DEFAULT_BUFFER_SIZE, Order, direct_batches, windowed_batches, windows_for
from ._rows import Table
from ._steps import Globs


class RowDataset(ResumableDataset):
    """Batches of rows in a seeded, global shuffle, from all that `tensorcask.Dataset` opens. Each is a dict by name.

    Every rank gets the same number of rows, and none comes twice in an epoch; fewer than `world_size` are left over.
    The batches do not depend on the number of workers, so a saved position resumes with any.

    >>> from torch.utils.data import DataLoader
    >>> tc.save("train.safetensors", {"x": np.eye(6), "y": np.arange(6)})
    >>> dataset = tc.torch.RowDataset("train.safetensors", batch_size=2, seed=1)
    >>> dataset.set_epoch(3)
    >>> for batch in dataset.track(DataLoader(dataset, batch_size=None)):
    ...     state = dataset.state_dict()
    ...     break
    >>> resumed = tc.torch.RowDataset("train.safetensors", batch_size=2, seed=1)
    >>> resumed.load_state_dict(state)
    >>> resumed.epoch, len(resumed), [tuple(batch["x"].shape) for batch in resumed]
    (3, 3, [(2, 6), (2, 6)])

    Args:
        path: As for `tensorcask.Dataset`, as are `only` and `exclude`.
        batch_size: The DataLoader then takes `batch_size=None`. Without one, single rows come.
        shuffle: False keeps the order.
        seed: With the epoch, decides the order. It must be the same on all ranks.
        drop_last: Leaves out each rank's last batch if it is short.
        buffer_size: For compressed, chunked or remote data: the most that a rank's workers together hold, in bytes or
            such as "2GB". Larger data is shuffled by chunks, and then by rows within this much.
        rank: By default that of `torch.distributed`, or else the variable RANK, or else 0.
        world_size: Likewise, from WORLD_SIZE.
        **options: As for `tensorcask.Dataset`, but arrays are torch tensors by default, and text comes in lists.
    """

    def __init__(
        self,
        path: RowSource,
        batch_size: int | None = None,
        *,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
        buffer_size: int | str = DEFAULT_BUFFER_SIZE,
        only: Globs = None,
        exclude: Globs = None,
        rank: int | None = None,
        world_size: int | None = None,
        **options: Unpack[ShardOptions],
    ) -> None:
        super().__init__(batch_size, seed, rank, world_size)
        if shuffle not in (True, False):
            raise _errors.ValueError(f"shuffle must be True or False, not {shuffle!r}; buffer_size bounds its memory")
        buffer_bytes = _native.size_in_bytes("buffer_size", buffer_size)
        options.setdefault("framework", "torch")
        self._dataset = Dataset(path, only=only, exclude=exclude, **options)
        self._shuffle, self._drop_last = bool(shuffle), drop_last
        rows = self._dataset._rows
        self._windows = windows_for(rows, buffer_bytes) if isinstance(rows, Table) else None
        if not isinstance(rows, Table):
            rows.read_headers()

    def _rows_of_rank(self) -> int:
        rows = len(self._dataset) // self._placement()[1]
        return rows - rows % (self._batch_size or 1) if self._drop_last else rows

    def __len__(self) -> int:
        """The batches, or without a batch size the rows, that each rank gets in a whole epoch."""
        return -(-self._rows_of_rank() // (self._batch_size or 1))

    def _items(self, worker: int, workers: int, start: int, loader_batch: int) -> Iterator[Sample]:
        rows, total = self._dataset._rows, len(self._dataset)
        if total and not len(self):
            share_of_one = f"a batch of {self._batch_size}" if self._drop_last and self._batch_size else "one"
            raise _errors.ValueError(
                f"{total} rows are too few to give each of {self._placement()[1]} ranks {share_of_one}"
            )
        if self._batch_size is not None and loader_batch > 1:
            raise _errors.ValueError("the dataset makes the batches, so give its DataLoader batch_size=None")
        order = Order(total, [self._seed, self.epoch] if self._shuffle else None, self._windows)
        share = self._share(self._rows_of_rank(), worker, workers, start, loader_batch)
        if not isinstance(rows, Table):
            runs = (run.tolist() for run in direct_batches(order, share))
            return map(rows.batch, runs) if self._batch_size else (rows.sample(row) for run in runs for row in run)
        batches = (
            windowed_batches(rows, order, share) if self._windows else map(rows.batch, direct_batches(order, share))
        )
        return batches if self._batch_size else (row for batch in batches for row in rows.split(batch))

    def _identity(self) -> dict[str, int]:
        is_by_chunks = self._shuffle and self._windows is not None and self._windows.block > 1
        window, block = self._windows if is_by_chunks and self._windows else (0, 0)
        rows = {"rows": len(self._dataset), "buffer_rows": window, "chunk_rows": block}
        return super()._identity() | {"shuffle": int(self._shuffle), "drop_last": int(self._drop_last), **rows}
