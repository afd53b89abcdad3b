"""Random rows and columns beside a NumPy memmap, and shuffled batches beside a DataLoader."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tensorcask as tc
from floors import rows_floor
from harness import THREADS, Contest, assert_same, row
from models import model_arrays

BATCH = 256


def features(rows: int) -> NDArray[np.float32]:
    """Rows of 768 bytes, rounded so that they compress."""
    return np.random.default_rng(0).standard_normal((rows, 192), np.float32).round(2)


def beside_memmap(folder: Path, suffix: str, array: NDArray[Any], indices: Iterable[Any]) -> Contest:
    """Each result is dropped before the next, as in a training loop. Its last entry is kept for the check."""
    np.save(folder / "x.npy", array)
    if suffix != ".npy":
        tc.save(folder / f"x{suffix}", {"x": array})
    ours, mapped = tc.open(folder / f"x{suffix}", threads=THREADS)["x"], np.load(folder / "x.npy", mmap_mode="r")
    indices = list(indices)
    assert_same(ours[indices[0]], mapped[indices[0]])
    return Contest(
        ours=lambda: [ours[index][-1].copy() for index in indices],
        peers={"memmap": lambda: [np.ascontiguousarray(mapped[index])[-1].copy() for index in indices]},
    )


def gather(folder: Path, suffix: str, array: NDArray[Any], batches: int) -> Contest:
    return beside_memmap(folder, suffix, array, np.random.default_rng(0).integers(len(array), size=(batches, BATCH)))


def columns(folder: Path, suffix: str) -> Contest:
    return beside_memmap(folder, suffix, features(200_000), [np.s_[:, column] for column in range(0, 192, 16)])


@row("gather 100 batches of 256 random rows of gpt2's embedding from an open .npy", need=1)
def gather_npy(folder: Path) -> Contest:
    return gather(folder, ".npy", model_arrays("gpt2")["wte.weight"], 100)


@row("gather 400 batches of 256 random rows of 768 bytes from an open safetensors file, 154 MB", need=1)
def gather_safetensors(folder: Path) -> Contest:
    return gather(folder, ".safetensors", features(200_000), 400)


@row("gather 400 batches of 256 random rows of 768 bytes from an open .cask, each chunk checked once", need=1)
def gather_cask(folder: Path) -> Contest:
    return gather(folder, ".cask", features(200_000), 400)


def single_rows(folder: Path, mmap: bool) -> Contest:
    np.save(folder / "x.npy", features(200_000))
    ours, mapped = tc.open(folder / "x.npy", mmap=mmap)["x"], np.load(folder / "x.npy", mmap_mode="r")
    rows = np.random.default_rng(0).integers(len(mapped), size=20_000).tolist()
    # Without a mapping, a row arrives in memory of its own already.
    own: Callable[[Any], Any] = np.array if mmap else np.asarray
    return Contest(
        ours=lambda: [own(ours[row])[-1] for row in rows],
        peers={"memmap": lambda: [np.array(mapped[row])[-1] for row in rows]},
        floor=None if mmap else lambda: rows_floor(folder / "x.npy", mapped, rows),
    )


@row("read 20,000 random rows of 768 bytes, one at a time, from an open .npy", need=1)
def single_rows_npy(folder: Path) -> Contest:
    return single_rows(folder, mmap=False)


@row("the same with mmap=True", need=1)
def single_rows_mapped(folder: Path) -> Contest:
    return single_rows(folder, mmap=True)


@row("read 12 columns, one at a time, from an open .npy of 200,000 x 192 float32", need=1)
def columns_npy(folder: Path) -> Contest:
    return columns(folder, ".npy")


@row("read 12 columns, one at a time, from an open .cask of 200,000 x 192 float32", need=1)
def columns_cask(folder: Path) -> Contest:
    return columns(folder, ".cask")


class Pairs:
    """The dataset that one would write by hand."""

    def __init__(self, x: Any, y: Any) -> None:
        self.x, self.y = x, y

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, index: Any) -> dict[str, Any]:
        return {"x": np.array(self.x[index]), "y": self.y[index]}


def epoch_of(loader: Iterable[dict[str, Any]]) -> Callable[[], Any]:
    """A pass that returns each label with the last feature of its row."""
    return lambda: [(batch["y"].numpy(), batch["x"].numpy()[:, -1].copy()) for batch in loader]


def assert_same_epoch(ours: list[Any], theirs: list[Any]) -> None:
    def by_label(batches: list[Any]) -> list[Any]:
        labels, values = map(np.concatenate, zip(*batches, strict=True))
        assert (np.diff(labels) < 0).mean() > 0.45, "it is not shuffled"
        return [np.sort(labels), values[labels.argsort()]]

    assert_same(by_label(ours), by_label(theirs))


def shuffled(source: Any, peer: str, x: Any, y: Any) -> Contest:
    from torch.utils.data import DataLoader

    return Contest(
        ours=epoch_of(DataLoader(tc.torch.RowDataset(source, BATCH), batch_size=None)),
        peers={peer: epoch_of(DataLoader(Pairs(x, y), BATCH, shuffle=True))},
        check=assert_same_epoch,
    )


@row("a shuffled epoch of 100,000 rows of 768 bytes and labels from .npy, through a DataLoader", need=5)
def shuffle_npy(folder: Path) -> Contest:
    paths = [folder / "x.npy", folder / "y.npy"]
    np.save(paths[0], features(100_000))
    np.save(paths[1], np.arange(100_000))
    return shuffled(paths, "memmap", *(np.load(path, mmap_mode="r") for path in paths))


def shuffled_hdf5(folder: Path, rows: int, **storage: Any) -> Contest:
    import h5py

    with h5py.File(folder / "data.h5", "w") as file:
        file.create_dataset("x", data=features(rows), **storage)
        file["y"] = np.arange(rows)
    file = h5py.File(folder / "data.h5")
    return shuffled(folder / "data.h5", "h5py", file["x"], file["y"])


@row("a shuffled epoch of 20,000 such rows from HDF5, through a DataLoader", need=5)
def shuffle_hdf5(folder: Path) -> Contest:
    return shuffled_hdf5(folder, 20_000)


@row("a shuffled epoch of 20,000 such rows from HDF5 with gzip, in chunks of 64 rows", need=5)
def shuffle_hdf5_gzip(folder: Path) -> Contest:
    return shuffled_hdf5(folder, 20_000, chunks=(64, 192), compression="gzip")
