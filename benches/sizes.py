"""Compares the sizes of .cask files with zipnn's and blosc2's. The exit status is 1 if one misses its need.

Ours are whole files, with names and checksums. The peers compress tensor by tensor, and their bytes are summed.
"""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

sys.path.insert(1, str(Path(__file__).resolve().parent.parent / "python"))

import tensorcask as tc
from compressors import blosc2_compress, zipnn
from harness import assert_same
from models import model_arrays

MODELS = ("SmolLM2-135M-Instruct", "resnet18", "all-MiniLM-L6-v2", "whisper-tiny")
Arrays = dict[str, NDArray[Any]]


def synthetic() -> Arrays:
    rng = np.random.default_rng(0)
    y, x = np.mgrid[0:2048, 0:2048] / 2048
    field = np.sin(6 * x) * np.cos(4 * y) + 0.3 * np.sin(11 * x * y)
    return {
        "a smooth field, float32": field.astype(np.float32),
        "a smooth field, float64": field,
        "sorted integers, int64": np.sort(rng.integers(10**9, size=x.size)),
        "sorted integers that repeat, int64": np.sort(rng.integers(10**4, size=x.size)),
        "consecutive integers, int64": np.arange(x.size),
        "a mask of regions": field > 0.3,
        "a triangular mask": y >= x,
        "a random mask, 1% set": rng.random(x.size) < 0.01,
    }


def cask_size(arrays: Arrays, compression: str) -> int:
    file = tc.dumps(arrays, format="cask", compression=compression)
    assert_same(tc.loads(file), arrays)
    return len(file)


def blosc2_size(arrays: Iterable[NDArray[Any]]) -> int:
    """At the better of its fastest level and its default."""
    arrays = list(arrays)
    return min(sum(len(blosc2_compress(array, level)) for array in arrays) for level in (1, 5))


def zipnn_size(arrays: Iterable[NDArray[Any]]) -> int:
    """It takes only floats. The few other tensors count for nothing."""
    floats = (array for array in arrays if "float" in str(array.dtype))
    return sum(len(zipnn(array.dtype).compress(bytearray(array.tobytes()))) for array in floats)


def compare(title: str, arrays: Arrays, is_model: bool) -> bool:
    auto, most, of_blosc2 = cask_size(arrays, "auto"), cask_size(arrays, "max"), blosc2_size(arrays.values())
    of_zipnn = zipnn_size(arrays.values()) if is_model else None
    if of_zipnn:
        need, is_met = "auto within 0.5% of zipnn, max within it", auto <= 1.005 * of_zipnn and most <= of_zipnn
    else:
        need, is_met = "auto within blosc2", auto <= of_blosc2
    raw = sum(array.nbytes for array in arrays.values())
    ratios = [f"{size / raw:#.4g}" if size else "" for size in (auto, most, of_zipnn, of_blosc2)]
    print(f"| {' | '.join([title, *ratios, need + ('' if is_met else ', missed')])} |", flush=True)
    return is_met


def main() -> int:
    print("| size over raw size | auto | max | zipnn | blosc2 | need |\n|---|--:|--:|--:|--:|---|")
    verdicts = [compare(name, model_arrays(name), is_model=True) for name in MODELS]
    verdicts += [compare(title, {"x": array}, is_model=False) for title, array in synthetic().items()]
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
