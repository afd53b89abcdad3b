"""Loading and saving .npz."""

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
