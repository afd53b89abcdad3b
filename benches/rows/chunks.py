"""Planes of a volume that is stored in chunks, and rows that are picked by an array."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tensorcask as tc
from harness import THREADS, Contest, row
from models import model_arrays

SIDE = 384
CHUNKS = (64, 64, 64)


def volume() -> NDArray[np.float32]:
    """A smooth field with noise, rounded as a sensor would. It has 226 MB."""
    z, y, x = np.ix_(*[np.linspace(0, 6, SIDE, dtype=np.float32)] * 3)
    noise = np.random.default_rng(0).standard_normal((SIDE,) * 3, np.float32)
    field: NDArray[np.float32] = np.round(280 + 10 * np.sin(x + z) * np.cos(y) + 0.1 * noise, 2)
    return field


def stored_volumes(folder: Path) -> dict[str, Callable[[Any], Any]]:
    """Has each library store the volume in its own format, with byte shuffle and a fast codec where it offers them.

    Returns a function for each that opens its file and reads a part.
    """
    import blosc2
    import h5py
    import tensorstore
    import zarr

    from compressors import blosc2_settings

    field = volume()
    cask, hdf5, store, b2nd = (str(folder / f"volume.{suffix}") for suffix in ("cask", "h5", "zarr", "b2nd"))
    tc.save(cask, {"volume": field}, compression="auto", chunks=CHUNKS, threads=THREADS)
    with h5py.File(hdf5, "w") as file:
        file.create_dataset("volume", data=field, chunks=CHUNKS, compression="lzf", shuffle=True)
    codec = zarr.codecs.BloscCodec(cname="zstd", clevel=1, shuffle="shuffle")
    zarr.create_array(store, data=field, chunks=CHUNKS, compressors=codec)
    blosc2.asarray(field, chunks=CHUNKS, urlpath=b2nd, cparams=blosc2_settings())
    spec = {"driver": "zarr3", "kvstore": {"driver": "file", "path": store}}
    context = tensorstore.Context({"data_copy_concurrency": {"limit": THREADS}})

    def read_hdf5(index: Any) -> Any:
        with h5py.File(hdf5) as file:
            return file["volume"][index]

    return {
        "tensorcask": lambda index: tc.open(cask, threads=THREADS)["volume"][index],
        "h5py": read_hdf5,
        "zarr": lambda index: zarr.open_array(store, mode="r")[index],
        "tensorstore": lambda index: tensorstore.open(spec, context=context).result()[index].read().result(),
        "blosc2": lambda index: blosc2.open(b2nd, mode="r", dparams={"nthreads": THREADS})[index],
    }


@row("open a compressed 384 x 384 x 384 float32 volume in chunks of 64, and read a plane across each axis", need=2)
def planes(folder: Path) -> Contest:
    def reading(read: Callable[[Any], Any]) -> Callable[[], Any]:
        return lambda: [read(index) for index in (np.s_[200], np.s_[:, 200], np.s_[:, :, 200])]

    calls = {name: reading(read) for name, read in stored_volumes(folder).items()}
    return Contest(ours=calls.pop("tensorcask"), peers=dict(calls))


def gather(folder: Path, order: Any, batches: int, rows: int) -> Contest:
    embedding, path = model_arrays("gpt2")["wte.weight"], folder / "embedding.npy"
    np.save(path, np.asarray(embedding, order=order))
    indices = np.random.default_rng(0).integers(len(embedding), size=(batches, rows))
    ours, mapped = tc.open(path, threads=THREADS)["embedding"], np.load(path, mmap_mode="r")
    return Contest(
        ours=lambda: [ours[batch] for batch in indices],
        peers={"memmap": lambda: [mapped[batch] for batch in indices]},
    )


@row("gather 8,000 random rows of gpt2's embedding from an open Fortran-order .npy", need=1)
def gather_fortran(folder: Path) -> Contest:
    return gather(folder, "F", 1, 8000)
