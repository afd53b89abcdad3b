"""Loading and saving .npz."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import tensorcask as tc
from floors import read_floor, write_floor
from harness import THREADS, Contest, assert_same, row
from models import model_arrays


def numpy_load(path: Path) -> dict[str, Any]:
    with np.load(path) as file:
        return dict(file)


def assert_same_files(ours: Path, theirs: Path) -> None:
    assert_same(numpy_load(ours), numpy_load(theirs))
    assert ours.stat().st_size <= 1.02 * theirs.stat().st_size, "ours is over 2% larger"


@row("load a stored .npz, CRC checked: whisper-tiny, 151 MB", need=4)
def load_npz(folder: Path) -> Contest:
    path = folder / "model.npz"
    np.savez(path, allow_pickle=False, **model_arrays("whisper-tiny"))
    return Contest(
        ours=lambda: tc.load(path, threads=THREADS),
        peers={"numpy": lambda: numpy_load(path)},
        floor=lambda: read_floor(path),
    )


@row("save a stored .npz: whisper-tiny", need=2)
def save_npz(folder: Path) -> Contest:
    arrays = model_arrays("whisper-tiny")
    return Contest(
        ours=lambda out: tc.save(out, arrays, threads=THREADS),
        peers={"numpy": lambda out: np.savez(out, allow_pickle=False, **arrays)},
        floor=lambda out: write_floor(out, arrays.values()),
        writes=".npz",
        check=assert_same_files,
    )


@row("save a deflated .npz, at most 2% larger than NumPy's: resnet18, 47 MB", need=8)
def save_deflated_npz(folder: Path) -> Contest:
    arrays = model_arrays("resnet18")
    return Contest(
        ours=lambda out: tc.save(out, arrays, compression="deflate", threads=THREADS),
        peers={"numpy": lambda out: np.savez_compressed(out, allow_pickle=False, **arrays)},
        writes=".npz",
        check=assert_same_files,
    )


@row("load NumPy's deflated .npz: resnet18", need=3)
def load_deflated_npz(folder: Path) -> Contest:
    path = folder / "model.npz"
    np.savez_compressed(path, allow_pickle=False, **model_arrays("resnet18"))
    return Contest(ours=lambda: tc.load(path, threads=THREADS), peers={"numpy": lambda: numpy_load(path)})


SMALL = np.arange(256 * 1000, dtype=np.float32).reshape(1000, 256)


def save_each(save: Callable[[str, Any], None], folder: Path) -> None:
    folder.mkdir()
    for number, array in enumerate(SMALL):
        save(f"{folder}/{number}.npy", array)


def load_each(load: Callable[[str], Any], folder: Path) -> list[Any]:
    return [load(f"{folder}/{number}.npy") for number in range(len(SMALL))]


@row("save 1,000 .npy files of 1 KB; ours each atomically", need=1)
def save_small_files(folder: Path) -> Contest:
    return Contest(
        ours=lambda out: save_each(tc.save, out),
        peers={"numpy": lambda out: save_each(np.save, out)},
        writes=".folder",
        check=lambda ours, theirs: assert_same(load_each(np.load, ours), load_each(np.load, theirs)),
    )


@row("load them", need=1)
def load_small_files(folder: Path) -> Contest:
    files = folder / "files"
    save_each(np.save, files)
    return Contest(ours=lambda: load_each(tc.load, files), peers={"numpy": lambda: load_each(np.load, files)})
