"""Compressing weights, and reading them back whole and in slices. Our checksums are on; the peers have none."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tensorcask as tc
from floors import read_floor
from harness import THREADS, Contest, assert_same, row
from models import model_arrays


class Weights:
    """A model as one flat array, and the ways to a compressed file and back."""

    def __init__(self) -> None:
        import blosc2

        import compressors

        self.blosc2, self.compressors = blosc2, compressors
        self.flat = np.concatenate([array.reshape(-1) for array in model_arrays("SmolLM2-135M-Instruct").values()])
        self.zipnn = compressors.zipnn(self.flat.dtype)

    def save(self, path: Path) -> None:
        tc.save(path, self.flat, compression="auto", threads=THREADS)

    def save_blosc2(self, path: Path) -> None:
        path.write_bytes(self.compressors.blosc2_compress(self.flat))

    def save_zipnn(self, path: Path) -> None:
        # The copy is what it costs to keep the weights.
        path.write_bytes(self.zipnn.compress(self.flat.view(np.uint8).copy().data))

    def load_blosc2(self, path: Path) -> NDArray[Any]:
        result = np.empty_like(self.flat)
        self.blosc2.decompress2(path.read_bytes(), dst=result.view(np.uint8), nthreads=THREADS)
        return result

    def load_zipnn(self, path: Path) -> NDArray[Any]:
        return np.frombuffer(self.zipnn.decompress(path.read_bytes()), self.flat.dtype)


@row("compress to a file: SmolLM2-135M-Instruct, bfloat16, 269 MB", need=2.5)
def compress(folder: Path) -> Contest:
    weights = Weights()

    def check(ours: Path, theirs: Path) -> None:
        with theirs.open("rb") as file:
            load = weights.load_zipnn if file.read(2) == b"ZN" else weights.load_blosc2
        assert_same(tc.load(ours), load(theirs))

    return Contest(
        weights.save, {"blosc2": weights.save_blosc2, "zipnn": weights.save_zipnn}, writes=".cask", check=check
    )


@row("decompress it from the file", need=3.5)
def decompress(folder: Path) -> Contest:
    weights, raw = Weights(), folder / "raw"
    ours, of_blosc2, of_zipnn = folder / "weights.cask", folder / "weights.b2", folder / "weights.znn"
    weights.save(ours)
    weights.save_blosc2(of_blosc2)
    weights.save_zipnn(of_zipnn)
    weights.flat.tofile(raw)
    return Contest(
        ours=lambda: tc.load(ours, threads=THREADS),
        peers={"blosc2": lambda: weights.load_blosc2(of_blosc2), "zipnn": lambda: weights.load_zipnn(of_zipnn)},
        floor=lambda: read_floor(raw),
    )


@row("open, then 50 random reads of 100 rows of gpt2's compressed embedding", need=1.5)
def slice_compressed(folder: Path) -> Contest:
    import blosc2

    from compressors import blosc2_settings

    embedding = model_arrays("gpt2")["wte.weight"]
    starts = np.random.default_rng(0).integers(len(embedding) - 100, size=50).tolist()
    path, theirs = folder / "embedding.cask", str(folder / "embedding.b2nd")
    tc.save(path, {"embedding": embedding}, compression="auto", threads=THREADS)
    blosc2.asarray(embedding, urlpath=theirs, cparams=blosc2_settings())

    def read(array: Any) -> list[Any]:
        return [array[start : start + 100] for start in starts]

    return Contest(
        ours=lambda: read(tc.open(path, threads=THREADS)["embedding"]),
        peers={"blosc2": lambda: read(blosc2.open(theirs, mode="r", dparams={"nthreads": THREADS}))},
    )
