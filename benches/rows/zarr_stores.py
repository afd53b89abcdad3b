"""Zarr stores, beside zarr-python, zarr-python with the codec pipeline of zarrs, and TensorStore."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import tensorcask as tc
from harness import THREADS, Contest, assert_same, row
from rows.chunks import CHUNKS, SIDE, volume

ZARR_PYTHON = {"threading.max_workers": THREADS}
ZARRS = {**ZARR_PYTHON, "codec_pipeline.path": "zarrs.ZarrsCodecPipeline"}


def in_tensorstore(store: Path, **options: Any) -> Any:
    import tensorstore

    context = tensorstore.Context({"data_copy_concurrency": {"limit": THREADS}, "file_io_sync": False})
    spec = {"driver": "zarr3", "kvstore": {"driver": "file", "path": str(store)}, **options}
    return tensorstore.open(spec, context=context).result()


def reading(store: Path, indices: list[Any], floor: Callable[[], object] | None = None) -> Contest:
    """Each contender opens the store, and reads at each of the indices."""
    import zarr

    def with_zarr(config: dict[str, Any]) -> list[Any]:
        with zarr.config.set(config):
            array = zarr.open_array(store, mode="r")
            return [array[index] for index in indices]

    def with_tensorstore() -> list[Any]:
        array = in_tensorstore(store)
        return [array[index].read().result() for index in indices]

    def ours() -> list[Any]:
        array = tc.open(store, threads=THREADS)[store.stem]
        return [array[index] for index in indices]

    return Contest(
        ours,
        {"zarr": lambda: with_zarr(ZARR_PYTHON), "zarrs": lambda: with_zarr(ZARRS), "tensorstore": with_tensorstore},
        floor,
    )


def stored(folder: Path, array: Any, chunks: tuple[int, ...]) -> Path:
    """As zarr-python writes it by default."""
    import zarr

    zarr.create_array(folder / "array.zarr", data=array, chunks=chunks)
    return folder / "array.zarr"


def zstd_alone(store: Path, patterns: Sequence[str] = ("**/*",)) -> Callable[[], object]:
    """Decodes the chunks whose keys match, which lie in memory, on all threads, and puts them nowhere."""
    import zstandard

    chunks = [path.read_bytes() for pattern in patterns for path in (store / "c").glob(pattern) if path.is_file()]

    def decode(share: list[bytes]) -> None:
        decoder = zstandard.ZstdDecompressor()
        for chunk in share:
            decoder.decompress(chunk)

    def floor() -> None:
        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(decode, [chunks[start::THREADS] for start in range(THREADS)]))

    return floor


@row("read a volume of 226 MB from Zarr, default codec; the floor is zstd alone", need=1.5)
def load_zarr(folder: Path) -> Contest:
    store = stored(folder, volume(), CHUNKS)
    return reading(store, [...], zstd_alone(store))


@row("one plane across each axis of that", need=1.5)
def slice_zarr(folder: Path) -> Contest:
    at = SIDE // 2 + 5
    store, chunk = stored(folder, volume(), CHUNKS), at // CHUNKS[0]
    floor = zstd_alone(store, [f"{chunk}/*/*", f"*/{chunk}/*", f"*/*/{chunk}"])
    return reading(store, [np.s_[at], np.s_[:, at], np.s_[:, :, at]], floor)


@row("read a Zarr array of 20,000 chunks of 4 KB", need=3)
def load_zarr_small_chunks(folder: Path) -> Contest:
    array = volume().reshape(-1)[: 20_000 * 1024].reshape(6400, 3200)
    return reading(stored(folder, array, (32, 32)), [...])


@row("write the volume to Zarr, no larger than the peers do by default", need=1.5)
def save_zarr(folder: Path) -> Contest:
    import zarr

    field = volume()

    def with_zarr(config: dict[str, Any], out: Path) -> None:
        with zarr.config.set(config):
            zarr.create_array(out, shape=field.shape, dtype=field.dtype, chunks=CHUNKS)[...] = field

    def with_tensorstore(out: Path) -> None:
        metadata = {
            "shape": field.shape,
            "data_type": "float32",
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": CHUNKS}},
            "codecs": ["bytes", {"name": "zstd", "configuration": {"level": 3}}],
        }
        in_tensorstore(out, metadata=metadata, create=True).write(field).result()

    def size_of(store: Path) -> int:
        return sum(path.stat().st_size for path in store.rglob("*") if path.is_file())

    def check(ours: Path, theirs: Path) -> None:
        assert_same(zarr.open_array(ours, mode="r")[...], tc.load(theirs))
        assert size_of(ours) <= size_of(theirs), f"ours has {size_of(ours)} bytes, and the peer's {size_of(theirs)}"

    return Contest(
        ours=lambda out: tc.save(out, field, "auto", chunks=CHUNKS, threads=THREADS),
        peers={
            "zarr": lambda out: with_zarr(ZARR_PYTHON, out),
            "zarrs": lambda out: with_zarr(ZARRS, out),
            "tensorstore": with_tensorstore,
        },
        writes=".zarr",
        check=check,
    )
