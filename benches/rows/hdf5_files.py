"""Reading, writing and listing HDF5, beside h5py."""

from pathlib import Path
from typing import Any

import numpy as np

import tensorcask as tc
from floors import read_floor
from harness import THREADS, Contest, assert_same, row
from rows.chunks import CHUNKS, volume

PLANES = (np.s_[200], np.s_[:, 200], np.s_[:, :, 200])
GZIP = {"chunks": CHUNKS, "compression": "gzip", "shuffle": True}


def h5py_write(path: Path, field: Any, **options: Any) -> Path:
    import h5py

    with h5py.File(path, "w") as file:
        file.create_dataset("volume", data=field, **options)
    return path


def h5py_read(path: Path, index: Any = ...) -> Any:
    import h5py

    with h5py.File(path) as file:
        return file["volume"][index]


@row("read the volume from HDF5, gzip and shuffle", need=3)
def read_hdf5(folder: Path) -> Contest:
    path = h5py_write(folder / "volume.h5", volume(), **GZIP)
    return Contest(ours=lambda: tc.load(path, threads=THREADS)["volume"], peers={"h5py": lambda: h5py_read(path)})


@row("open that file, and read a plane across each axis", need=3)
def hdf5_planes(folder: Path) -> Contest:
    path = h5py_write(folder / "volume.h5", volume(), **GZIP)
    return Contest(
        ours=lambda: [tc.open(path, threads=THREADS)["volume"][index] for index in PLANES],
        peers={"h5py": lambda: [h5py_read(path, index) for index in PLANES]},
    )


@row("write that file, at most 5% larger than h5py's", need=8)
def write_hdf5(folder: Path) -> Contest:
    field = volume()

    def check(ours: Path, theirs: Path) -> None:
        assert_same(h5py_read(ours), h5py_read(theirs))
        assert ours.stat().st_size <= 1.05 * theirs.stat().st_size, "ours is over 5% larger"

    return Contest(
        ours=lambda out: tc.save(out, {"volume": field}, compression="gzip", chunks=CHUNKS, threads=THREADS),
        peers={"h5py": lambda out: h5py_write(out, field, **GZIP)},
        writes=".h5",
        check=check,
    )


@row("read the volume from HDF5, in one piece", need=1)
def read_contiguous_hdf5(folder: Path) -> Contest:
    path = h5py_write(folder / "volume.h5", volume())
    return Contest(
        ours=lambda: tc.load(path, threads=THREADS)["volume"],
        peers={"h5py": lambda: h5py_read(path)},
        floor=lambda: read_floor(path),
    )


@row("list the shapes of 10,000 HDF5 datasets", need=3)
def list_hdf5(folder: Path) -> Contest:
    import h5py

    path = folder / "many.h5"
    with h5py.File(path, "w") as file:
        for number in range(10_000):
            file[f"group{number // 100}/dataset{number}"] = np.zeros((number % 7 + 1, 3), np.float32)

    def theirs() -> dict[str, Any]:
        shapes: dict[str, Any] = {}
        with h5py.File(path) as file:
            file.visititems(lambda name, it: shapes.update({name: it.shape} if isinstance(it, h5py.Dataset) else {}))
        return shapes

    return Contest(ours=lambda: {name: lazy.shape for name, lazy in tc.open(path).items()}, peers={"h5py": theirs})
