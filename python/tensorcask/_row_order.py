"""The order of an epoch, and reading it in batches.

An order depends on the data, the seed and the epoch alone, so any worker can give any batch.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from . import _native
from ._rows import Arrays, Indices, Table

DEFAULT_BUFFER_SIZE = "256MiB"
# What a read needs for each row besides its bytes: its number, in several orders.
_ROW_OVERHEAD = 96
# A window takes its rows from at least so many places, even if that decodes a chunk more than once.
_MIN_BLOCKS = 16
_MIN_BLOCKS_OF_HUGE_CHUNKS = 64
_MAX_BLOCKS = 4096
_BYTES_PER_FILE = 128 << 10


class Windows(NamedTuple):
    """How data in chunks or in many files is read: so many rows at a time, in blocks of so many neighbours."""

    rows: int
    block: int


def windows_for(table: Table, buffer_bytes: int) -> Windows | None:
    """None if each batch is best read alone."""
    units, row_bytes = table.rows_per_read, table.row_bytes + _ROW_OVERHEAD
    rows = max(1, buffer_bytes // row_bytes)
    if max(units) == 1:
        # Each file that a read touches costs as much as many short rows.
        rows_per_file = _BYTES_PER_FILE // row_bytes
        return Windows(min(rows, table.files * rows_per_file), 1) if table.files > 1 and rows_per_file >= 8 else None
    unit = units[0]
    if unit == 1 or len(table) <= rows:
        return Windows(rows, 1)
    fewest = _MIN_BLOCKS if unit <= rows else _MIN_BLOCKS_OF_HUGE_CHUNKS
    return Windows(rows, max(1, min(unit * -(-rows // (unit * _MAX_BLOCKS)), rows // fewest)))


class Order:
    """Which row is at each position of an epoch. Without `seeds` it is the row of that number."""

    def __init__(self, length: int, seeds: list[int] | None, windows: Windows | None = None) -> None:
        self._len, self._seeds, self._windows = length, seeds, windows
        self._blocks: Indices | None = None
        if seeds is not None and windows is not None and windows.block > 1:
            self._blocks = self._deal_blocks(seeds, windows)
            sizes = np.clip(length - self._blocks * windows.block, 0, windows.block).sum(axis=1)
            self._starts = np.concatenate([[0], np.cumsum(sizes)])

    def _deal_blocks(self, seeds: list[int], windows: Windows) -> Indices:
        """The blocks of each window: one from each stretch of the data, so that sorted data mixes well too."""
        blocks = -(-self._len // windows.block)
        count = -(-blocks // (windows.rows // windows.block))
        numbers = np.arange(-(-blocks // count) * count, dtype=np.int64)
        keys = _native.permute(numbers, len(numbers), seeds).reshape(-1, count)
        dealt: Indices = np.take_along_axis(numbers.reshape(-1, count), keys.argsort(axis=1), axis=1).T
        return dealt

    def window_end(self, position: int) -> int:
        """Where the window that holds `position` ends."""
        if self._blocks is not None:
            return int(self._starts[self._starts.searchsorted(position, "right")])
        return self._len if self._windows is None else (position // self._windows.rows + 1) * self._windows.rows

    def rows(self, positions: Indices) -> Indices:
        """`positions` lie in one window."""
        if self._seeds is None:
            return positions
        if self._blocks is None or self._windows is None:
            return _native.permute(positions, self._len, self._seeds)
        window = int(self._starts.searchsorted(positions[0], "right")) - 1
        start, end = map(int, self._starts[window : window + 2])
        places = _native.permute(positions - start, end - start, [*self._seeds, window])
        # Only the last block of a window can be short.
        blocks, within = np.divmod(places, self._windows.block)
        rows: Indices = self._blocks[window][blocks] * self._windows.block + within
        return rows


class Share(NamedTuple):
    """The positions that one worker gives: runs of `size` from each of `starts`, which are cut at `starts.stop`."""

    starts: range
    size: int

    def runs(self) -> Iterator[range]:
        return (range(start, min(start + self.size, self.starts.stop)) for start in self.starts)

    def within(self, low: int, high: int) -> Indices:
        first = max(0, (low - self.starts.start) // self.starts.step)
        starts = np.arange(self.starts.start + first * self.starts.step, high, self.starts.step, dtype=np.int64)
        positions = (starts[:, None] + np.arange(self.size)).reshape(-1)
        return positions[(low <= positions) & (positions < min(high, self.starts.stop))]


def direct_batches(order: Order, share: Share) -> Iterator[Indices]:
    return (order.rows(np.arange(run.start, run.stop, dtype=np.int64)) for run in share.runs())


def windowed_batches(table: Table, order: Order, share: Share) -> Iterator[dict[str, Any]]:
    """Reads the share's rows of one window at a time, which decodes each of its chunks once."""
    held: Arrays = []
    taken = count = 0
    for run in share.runs():
        position, pieces = run.start, []
        while position < run.stop:
            if taken == count:
                held.clear()
                positions = share.within(position, min(order.window_end(position), share.starts.stop))
                held, taken, count = table.read(order.rows(positions)), 0, len(positions)
            length = min(run.stop - position, count - taken)
            # Copies, so that no batch keeps its window in memory.
            pieces.append([array[taken : taken + length].copy() for array in held])
            position, taken = position + length, taken + length
        yield table.deliver(pieces[0] if len(pieces) == 1 else list(map(np.concatenate, zip(*pieces, strict=True))))
