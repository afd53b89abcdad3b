"""The least work that loading or saving can be."""

import ctypes
import mmap
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness import THREADS

HUGE_PAGE = 2 << 20
_LIBC = ctypes.CDLL(None)
_MADV_POPULATE_WRITE = 23


def read_floor(path: Path, size: int | None = None) -> object:
    """`pread` on all threads into pages that are faulted in 2 MiB at a time: of the file, or its first `size` bytes."""
    size = path.stat().st_size if size is None else size
    share = -(-size // (THREADS * HUGE_PAGE)) * HUGE_PAGE
    memory = mmap.mmap(-1, share * THREADS, flags=mmap.MAP_PRIVATE)
    if hasattr(mmap, "MADV_HUGEPAGE"):
        memory.madvise(mmap.MADV_HUGEPAGE)
    view = memoryview(memory)[:size]

    def read_share(start: int) -> int:
        count = 0
        for at in range(start, min(start + share, size), HUGE_PAGE):
            # Unlike `mmap.madvise`, this releases the GIL.
            _LIBC.madvise(ctypes.c_void_p(address + at), ctypes.c_size_t(HUGE_PAGE), _MADV_POPULATE_WRITE)
            count += os.preadv(file.fileno(), [view[at : at + HUGE_PAGE]], at)
        return count

    address = np.frombuffer(memory, np.uint8).ctypes.data
    with path.open("rb") as file, ThreadPoolExecutor(THREADS) as pool:
        assert sum(pool.map(read_share, range(0, size, share))) == size
    return view


def read_into_floor(path: Path, memory: NDArray[np.uint8]) -> None:
    """`pread` from all threads into memory that exists."""
    share = -(-memory.size // THREADS)
    with path.open("rb") as file, ThreadPoolExecutor(THREADS) as pool:
        starts = range(0, memory.size, share)
        assert (
            sum(pool.map(lambda at: os.preadv(file.fileno(), [memory[at : at + share].data], at), starts))
            == memory.size
        )


def rows_floor(path: Path, mapped: np.memmap[Any, Any], rows: list[int]) -> None:
    """For each row a `pread`, and the cheapest call that asks the system about the file."""
    with path.open("rb") as file:
        descriptor, size, first = file.fileno(), mapped.strides[0], mapped.offset
        for row in rows:
            os.pread(descriptor, size, first + row * size)
            os.lseek(descriptor, 0, os.SEEK_END)


def copy_floor(array: NDArray[Any]) -> object:
    """A copy of a flat array into fresh memory, from all threads. NumPy asks for huge pages."""
    copy = np.empty_like(array)
    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(np.copyto, np.array_split(copy, THREADS), np.array_split(array, THREADS)))
    return copy


def write_floor(path: Path, arrays: Iterable[NDArray[Any]]) -> None:
    """A plain `write` of each array."""
    with path.open("wb") as file:
        for array in arrays:
            file.write(array.reshape(-1).view("u1").data)
