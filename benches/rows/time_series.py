"""A simulation that writes a field after each step, beside h5py.

Both sides hand each step to the operating system before the next, so that it outlives the process, and neither waits
for the disk. h5py keeps its file open. Ours opens it for each step, and also writes checksums.
"""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tensorcask as tc
from floors import write_floor
from harness import THREADS, Contest, assert_same, row

STEPS = 200
SHAPE = (64, 64, 64)


def fields() -> list[NDArray[np.float32]]:
    """A travelling wave, whose rows all differ. Two arrays take turns, since a simulation's own is in the cache."""
    z, y, x = np.ix_(*[np.linspace(0, 6, side, dtype=np.float32) for side in SHAPE])
    waves = [280 + 10 * np.sin(x + 1.37 * z + phase) * np.cos(y + 0.3 * x) for phase in range(2)]
    return [waves[step % len(waves)] for step in range(STEPS)]


def our_steps(path: Path, steps: list[NDArray[np.float32]], compression: str | None = None) -> None:
    for number, field in enumerate(steps):
        tc.append(path, {"u": field, "time": number / 10}, compression, sync=False, stack=True, threads=THREADS)


def h5py_steps(path: Path, steps: list[NDArray[np.float32]], **options: Any) -> None:
    import h5py

    with h5py.File(path, "w") as file:
        u = file.create_dataset("u", (0, *SHAPE), "f4", maxshape=(None, *SHAPE), chunks=(1, *SHAPE), **options)
        time = file.create_dataset("time", (0,), "f8", maxshape=(None,))
        for number, field in enumerate(steps):
            u.resize(number + 1, axis=0)
            time.resize(number + 1, axis=0)
            u[number], time[number] = field, number / 10
            file.flush()


def assert_same_steps(ours: Path, theirs: Path) -> None:
    import h5py

    with h5py.File(theirs) as file:
        assert_same(tc.load(ours), {name: dataset[...] for name, dataset in file.items()})


@row(f"write {STEPS} steps of 64 x 64 x 64 float32 with their time, one by one", need=2)
def write_steps(folder: Path) -> Contest:
    steps = fields()
    return Contest(
        ours=lambda out: our_steps(out, steps),
        peers={"h5py": lambda out: h5py_steps(out, steps)},
        floor=lambda out: write_floor(out, steps),
        writes=".cask",
        check=assert_same_steps,
    )


@row("the same, compressed, to a file no larger than h5py's with shuffle and lzf", need=2)
def write_compressed_steps(folder: Path) -> Contest:
    steps = fields()

    def check(ours: Path, theirs: Path) -> None:
        assert_same_steps(ours, theirs)
        assert ours.stat().st_size <= theirs.stat().st_size, "ours is larger"

    return Contest(
        ours=lambda out: our_steps(out, steps, "auto"),
        # The faster of its two codecs.
        peers={"h5py": lambda out: h5py_steps(out, steps, compression="lzf", shuffle=True)},
        writes=".cask",
        check=check,
    )
