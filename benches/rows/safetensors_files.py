"""Loading, mapping and saving safetensors."""

from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import safetensors.torch
import ztensor
import ztensor.numpy
from numpy.typing import NDArray

import tensorcask as tc
from floors import read_floor, write_floor
from harness import THREADS, Contest, assert_same, row
from models import model_arrays, model_path

PAGE = 4096


@row("load safetensors into owned memory: gpt2, 548 MB", need=4)
def load_safetensors(folder: Path) -> Contest:
    path = model_path("gpt2")
    return Contest(
        ours=lambda: tc.load(path, threads=THREADS),
        peers={
            "safetensors": lambda: safetensors.numpy.load_file(path),
            "safetensors, pread": lambda: safetensors.numpy.load_file(path, backend="pread"),
            "ztensor": lambda: ztensor.numpy.load_file(path, copy=True),
        },
        floor=lambda: read_floor(path),
    )


def touched(arrays: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    for array in arrays.values():
        array.reshape(-1).view(np.uint8)[::PAGE].sum()
    return arrays


@row("map the same and touch every page", need=1)
def map_safetensors(folder: Path) -> Contest:
    path = model_path("gpt2")
    return Contest(
        ours=lambda: touched(tc.load(path, mmap=True, threads=THREADS)),
        peers={
            "ztensor": lambda: touched(ztensor.numpy.load_file(path)),
            "safetensors": lambda: touched({name: t.numpy() for name, t in safetensors.torch.load_file(path).items()}),
        },
        floor=lambda: touched({"file": np.memmap(path, np.uint8, "r")}),
    )


@row("open a safetensors file of 100,000 tensors, read one", need=2)
def open_many_tensors(folder: Path) -> Contest:
    path, name = folder / "many.safetensors", "layers.54321.weight"
    safetensors.numpy.save_file({f"layers.{n}.weight": np.full((4, 4), n, np.float32) for n in range(100_000)}, path)

    def ours() -> object:
        with tc.open(path, threads=THREADS) as file:
            return file[name][...]

    def with_safetensors() -> object:
        with safetensors.safe_open(path, "np") as file:
            return file.get_tensor(name)

    def with_ztensor() -> object:
        with ztensor.open(str(path)) as file:
            return np.from_dlpack(file[name]).copy()

    return Contest(ours, peers={"safetensors": with_safetensors, "ztensor": with_ztensor})


def assert_same_files(ours: Path, theirs: Path) -> None:
    assert_same(safetensors.torch.load_file(ours), safetensors.torch.load_file(theirs))


@row("save safetensors: whisper-tiny, 151 MB", need=1)
def save_safetensors(folder: Path) -> Contest:
    arrays = model_arrays("whisper-tiny")
    return Contest(
        ours=lambda out: tc.save(out, arrays, threads=THREADS),
        peers={"safetensors": lambda out: safetensors.numpy.save_file(arrays, out)},
        floor=lambda out: write_floor(out, arrays.values()),
        writes=".safetensors",
        check=assert_same_files,
    )


@row("convert a Fortran-order 8192 x 8192 float32 .npy to safetensors", need=2)
def convert_fortran(folder: Path) -> Contest:
    import torch

    path = folder / "x.npy"
    np.save(path, np.random.default_rng(0).random((8192, 8192), np.float32).T)

    def with_torch(out: Path) -> None:
        safetensors.torch.save_file({"x": torch.from_numpy(np.load(path, mmap_mode="c")).contiguous()}, out)

    def with_numpy(out: Path) -> None:
        safetensors.numpy.save_file({"x": np.ascontiguousarray(np.load(path, mmap_mode="r"))}, out)

    return Contest(
        ours=lambda out: tc.convert(path, out, threads=THREADS),
        peers={"torch": with_torch, "numpy": with_numpy},
        writes=".safetensors",
        check=assert_same_files,
    )


@row("convert gpt2 to bfloat16, file to file", need=1.5)
def convert_bfloat16(folder: Path) -> Contest:
    path = model_path("gpt2")

    def with_torch(out: Path) -> None:
        tensors = safetensors.torch.load_file(path)
        safetensors.torch.save_file({n: t.bfloat16() if t.is_floating_point() else t for n, t in tensors.items()}, out)

    return Contest(
        ours=lambda out: tc.convert(path, out, dtype="bfloat16", threads=THREADS),
        peers={"torch": with_torch},
        writes=".safetensors",
        check=assert_same_files,
    )
