"""stats and diff, beside the NumPy script that one would write instead."""

import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tensorcask as tc
from harness import THREADS, Contest, row
from models import model_arrays, model_path


def mapped(path: Path) -> dict[str, NDArray[Any]]:
    """The fastest way into NumPy, so that the peer's time is that of its arithmetic."""
    arrays: dict[str, NDArray[Any]] = tc.load(path, mmap=True)
    return arrays


def numpy_stats(path: Path) -> dict[str, list[float]]:
    def figures(array: NDArray[Any]) -> list[float]:
        low, high = array.min(), array.max()
        np.histogram(array, 32, (low, high))
        counts = [int(np.count_nonzero(flags)) for flags in (np.isnan(array), np.isinf(array), array == 0)]
        return [low, high, array.mean(), array.std(), *counts]

    return {name: figures(array) for name, array in mapped(path).items()}


def assert_same_stats(ours: dict[str, tc.Stats], theirs: dict[str, list[float]]) -> None:
    assert ours.keys() == theirs.keys(), "the names differ"
    for name, it in ours.items():
        figures = np.array([it.min, it.max, it.mean, it.std, it.nans, it.infinities, it.zeros], float)
        # NumPy sums in float32.
        np.testing.assert_allclose(figures, theirs[name], rtol=1e-4, atol=1e-6)


@row("stats of every tensor, with a histogram: gpt2", need=3)
def stats(folder: Path) -> Contest:
    path = model_path("gpt2")
    return Contest(
        ours=lambda: tc.stats(path, threads=THREADS),
        peers={"numpy": lambda: numpy_stats(path)},
        check=assert_same_stats,
    )


def numpy_diff(path: Path, reference: Path, rtol: float) -> dict[str, tuple[float, ...]]:
    def figures(a: NDArray[Any], b: NDArray[Any]) -> tuple[float, ...]:
        error, magnitude = np.abs(a - b), np.abs(b)
        relative = np.divide(error, magnitude, out=np.zeros_like(error), where=error > 0)
        out_of_tolerance = int(np.count_nonzero(error > rtol * magnitude))
        norm = float(np.linalg.norm(b))
        norms = float(np.linalg.norm(error)) / norm, float(np.vdot(a, b) / np.linalg.norm(a)) / norm
        return error.flat[error.argmax()], relative.flat[relative.argmax()], out_of_tolerance, *norms

    ours, theirs = mapped(path), mapped(reference)
    return {name: figures(ours[name], theirs[name]) for name in ours}


def assert_same_diff(ours: tc.Diff, theirs: dict[str, tuple[float, ...]]) -> None:
    assert ours.tensors.keys() == theirs.keys(), "the names differ"
    for name, it in ours.tensors.items():
        errors = [worst.error if worst else 0 for worst in (it.max_absolute, it.max_relative)]
        assert all(math.isclose(*pair, rel_tol=1e-6) for pair in zip(errors, theirs[name], strict=False)), name
        assert it.out_of_tolerance == theirs[name][2], name
        # NumPy sums in float32.
        np.testing.assert_allclose(np.array([it.relative_l2, it.cosine], float), theirs[name][3:], rtol=1e-2)


@row("diff with a tolerance: gpt2 against a copy that went through float16", need=3)
def diff(folder: Path) -> Contest:
    path, reference, rtol = folder / "rounded.safetensors", model_path("gpt2"), 2.0**-12
    tc.save(path, {name: array.astype("f2").astype("f4") for name, array in model_arrays("gpt2").items()})
    return Contest(
        ours=lambda: tc.diff(path, reference, rtol, threads=THREADS),
        peers={"numpy": lambda: numpy_diff(path, reference, rtol)},
        check=assert_same_diff,
    )
