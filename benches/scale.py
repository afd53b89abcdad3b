"""Time and peak memory at the usual size and at ten times that. It needs 12 GB of memory and 21 GB of disk."""

import argparse
import multiprocessing
import os
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

sys.path.insert(1, str(Path(__file__).resolve().parent.parent / "python"))

import tensorcask as tc

Step = tuple[str, Callable[[], Callable[[], object]]]


def small_tensors(count: int) -> dict[str, Any]:
    rows = np.arange(count * 16, dtype=np.float32).reshape(count, 4, 4)
    return {f"layers.{number}.weight": row for number, row in enumerate(rows)}


def small_blocks(count: int) -> tc.TensorMap:
    axes = tc.Labels.range("atom", 10), [tc.Labels.range("m", 5)], tc.Labels.range("n", 4)
    blocks = [tc.TensorBlock(values, *axes) for values in np.ones((count, 10, 5, 4))]
    return tc.TensorMap(tc.Labels.range("key", count), blocks)


def large_array(gigabytes: int) -> Any:
    """One row over and over, so that only the file is large."""
    row = np.random.default_rng(0).standard_normal(250_000, np.float32)
    return np.broadcast_to(row, (1000 * gigabytes, len(row)))


def write_plainly(path: Path, gigabytes: int) -> None:
    with path.open("wb") as file:
        file.writelines(large_array(gigabytes))


def saving(path: Path, make: Callable[[int], Any], size: int) -> Callable[[], object]:
    return partial(tc.save, path, make(size))


def ready(call: Callable[..., object], *arguments: Any, **options: Any) -> Callable[[], object]:
    return partial(call, *arguments, **options)


def steps(folder: Path, factor: int) -> Iterator[Step]:
    for suffix in ("safetensors", "npz", "cask"):
        path = folder / f"tensors.{suffix}"
        yield f"100,000 tensors: save .{suffix}", partial(saving, path, small_tensors, 100_000 * factor)
        yield f"100,000 tensors: load .{suffix}", partial(ready, tc.load, path)
    for suffix in ("mts", "cask"):
        path = folder / f"blocks.{suffix}"
        yield f"10,000 blocks: save .{suffix}", partial(saving, path, small_blocks, 10_000 * factor)
        yield f"10,000 blocks: load .{suffix}", partial(ready, tc.load, path)
    plain, packed = folder / "array.npy", folder / "array.cask"
    yield "1 GB: a plain write, for comparison", partial(ready, write_plainly, plain, factor)
    plain.unlink(missing_ok=True)
    yield "1 GB: save .npy", partial(saving, plain, large_array, factor)
    yield "1 GB: convert to a compressed .cask", partial(ready, tc.convert, plain, packed, compression="auto")
    yield "1 GB: load that", partial(ready, tc.load, packed)


def rechunking(folder: Path) -> None:
    """Prints the time and the memory of turning compressed planes into pencils, at four sizes."""
    planes, pencils = folder / "planes.cask", folder / "pencils.cask"
    plane = np.round(280 + np.random.default_rng(0).standard_normal((1000, 1000), np.float32), 1)
    print("| GB | pencils | s | user CPU s | that a GB | MB |\n|--:|---|--:|--:|--:|--:|")
    for count in (125, 250, 500, 1000):
        volume = np.broadcast_to(plane, (count, *plane.shape))
        tc.save(planes, volume, compression="auto", chunks=(1, *plane.shape), sync=False)
        seconds, busy, peak = measure_afresh(
            partial(ready, tc.convert, planes, pencils, None, "auto", chunks=(count, 16, 16))
        )
        pencils.unlink()
        gigabytes = volume.nbytes / 1e9
        print(
            f"| {gigabytes:g} | {count} x 16 x 16 | {seconds:.1f} | {busy:.1f} | {busy / gigabytes:.1f} | {peak:.0f} |"
        )


def append_rows(path: Path, count: int, **options: Any) -> None:
    rows = {"x": np.ones((1, 16), np.float32), "y": np.ones(1)}
    for _ in range(count):
        tc.append(path, rows, **options)


def append_uneven_rows(path: Path, count: int, **options: Any) -> None:
    rows = np.random.default_rng(0).standard_normal((7, 128), np.float32)
    for number in range(count):
        tc.append(path, {"x": rows[number % 7 :]}, **options)


def append_steps(path: Path, count: int, **options: Any) -> None:
    field = np.random.default_rng(0).standard_normal((32, 32), np.float32)
    for number in range(count):
        tc.append(path, {"u": field, "step": number}, stack=True, **options)


def append_names(path: Path, count: int, **options: Any) -> None:
    for number in range(count):
        tc.append(path, {f"x{number}": np.full(16, number, np.float32)}, **options)


def append_names_to_group(path: Path, count: int, **options: Any) -> None:
    for number in range(count):
        tc.append(path, {"steps": {number: np.full(16, number, np.float32)}}, **options)


def append_to_writer(path: Path, count: int, commits: bool = False, **options: Any) -> None:
    rows = {"x": np.ones((1, 16), np.float32), "y": np.ones(1)}
    with tc.Writer(path, **options) as writer:
        for _ in range(count):
            writer.append(rows)
            if commits:
                writer.commit()


def replace_plainly(path: Path, count: int, sync: bool) -> None:
    """The least that it takes to write the file of `append_rows` anew each time."""
    row_bytes, temporary = 72, path.with_suffix(".tmp")
    contents = memoryview(bytes(row_bytes * count))
    for rows in range(1, count + 1):
        with temporary.open("wb", buffering=0) as file:
            file.write(contents[: row_bytes * rows])
            if sync:
                os.fsync(file.fileno())
        temporary.replace(path)


APPENDS: dict[str, tuple[str, Callable[..., None]]] = {
    "rows to .cask": ("cask", append_rows),
    "uneven rows to .cask": ("cask", append_uneven_rows),
    "uneven rows to a compressed .cask": ("cask", partial(append_uneven_rows, compression="auto")),
    "steps to .cask": ("cask", append_steps),
    "steps to a compressed .cask": ("cask", partial(append_steps, compression="auto")),
    "steps to .cask in a grid": ("cask", partial(append_steps, chunks=(1, 16, 16))),
    "steps to Zarr": ("zarr", append_steps),
    "a Writer to .cask, with a commit each": ("cask", partial(append_to_writer, commits=True)),
    "a Writer to .npz": ("npz", append_to_writer),
    "new names to .cask": ("cask", append_names),
    "new names to a group in .cask": ("cask", append_names_to_group),
    "new names to .npz": ("npz", append_names),
    "rows to .npz": ("npz", append_rows),
    "a plain write and rename of as many bytes": ("bin", replace_plainly),
}


def time_appends(append: Callable[..., None], suffix: str, count: int, sync: bool) -> tuple[float, int]:
    """The seconds that so many appends take, and the bytes that they leave."""
    with tempfile.TemporaryDirectory() as folder:
        path, start = Path(folder, f"log.{suffix}"), time.perf_counter()
        append(path, count, sync=sync)
        seconds = time.perf_counter() - start
        return seconds, sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())


def appending(words: str, count: int) -> None:
    """Prints the time of so many small appends and of ten times as many, with and without waiting for the disk."""
    titles = [
        "appends",
        f"{count:,}, s",
        f"{10 * count:,}",
        "ratio",
        f"{count:,} without syncs",
        f"{10 * count:,}",
        "ratio",
        "MB",
    ]
    print(f"| {' | '.join(titles)} |\n|---{'|--:' * 7}|")
    for title, (suffix, append) in APPENDS.items():
        if words not in title:
            continue
        cells = [title]
        for sync in (True, False):
            # The short runs lie around the long one, since the disk's speed drifts.
            counts = (10, count, count, 10 * count, count)
            _warm_up, first, second, (many, size), third = (time_appends(append, suffix, n, sync) for n in counts)
            few = statistics.median(seconds for seconds, _ in (first, second, third))
            cells += [f"{few:.2f}", f"{many:.2f}", f"{many / few:.1f}"]
        print(f"| {' | '.join(cells)} | {size / 1e6:.1f} |", flush=True)


def megabytes(field: str) -> float:
    found = re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(found[1]) * 1024 / 1e6 if found else float("nan")


def measure(prepare: Callable[[], Callable[[], object]]) -> tuple[float, float, float]:
    """Seconds, those that all threads spent outside the kernel, and the megabytes that the call adds at its peak."""
    call = prepare()
    Path("/proc/self/clear_refs").write_text("5")
    before, start, busy = megabytes("VmRSS"), time.perf_counter(), os.times().user
    _kept = call()
    return time.perf_counter() - start, os.times().user - busy, megabytes("VmHWM") - before


def measure_afresh(prepare: Callable[[], Callable[[], object]]) -> tuple[float, float, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        return fresh.submit(measure, prepare).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="?", default="", help="run only the steps whose title has these words")
    parser.add_argument("--rechunk", action="store_true", help="measure only the rechunking of 0.5 to 4 GB")
    parser.add_argument("--append", type=int, nargs="?", const=1000, metavar="N", help="time only N and 10 N appends")
    arguments = parser.parse_args()
    if arguments.append:
        return appending(arguments.words, arguments.append)
    if arguments.rechunk:
        with tempfile.TemporaryDirectory() as folder:
            return rechunking(Path(folder))
    words = arguments.words
    cells: dict[str, list[str]] = {}
    for factor in (1, 10):
        with tempfile.TemporaryDirectory() as folder:
            for title, prepare in steps(Path(folder), factor):
                if words in title:
                    seconds, _, peak = measure_afresh(prepare)
                    cells.setdefault(title, []).extend([f"{seconds:.2f}", f"{peak:.0f}"])
    print("| job | s | MB | at ten times the size, s | MB |\n|---|--:|--:|--:|--:|")
    for title, row in cells.items():
        print(f"| {title} | {' | '.join(row)} |")


if __name__ == "__main__":
    main()
