"""Small Zarr arrays, as the target `zarr` takes them."""

import warnings
from collections.abc import Iterator
from typing import Any

import numcodecs
import numpy as np
import zarr

NUMBERS = np.arange(192, dtype="i4").reshape(12, 16) // 5
STRINGS = np.array([["", "é"], ["abc", "d"]], np.dtypes.StringDType())
RECORDS = np.ones((2, 2), [("a", ">i2"), ("b", "M8[s]"), ("c", "U2")])


def stored(array: Any, **options: Any) -> bytes:
    files: dict[str, Any] = {}
    encoding = {"name": "v2" if options.get("zarr_format") == 2 else "default", "separator": "."}
    with warnings.catch_warnings(action="ignore"):
        zarr.create_array(files, data=array, chunk_key_encoding=encoding, **options)
    keys = ("zarr.json", "c.0.0") if "zarr.json" in files else (".zarray", "0.0")
    return b"\0".join(files[key].to_bytes() for key in keys)


def seeds() -> Iterator[tuple[str, bytes]]:
    blosc = [numcodecs.Blosc(name, shuffle=at % 3) for at, name in enumerate(("blosclz", "lz4", "zstd", "zlib"))]
    for compressor in (*blosc, numcodecs.LZ4(), numcodecs.BZ2(), numcodecs.Zlib(), None):
        yield "zarr", stored(NUMBERS, zarr_format=2, compressors=compressor)
    filters = [numcodecs.Delta("i4", "i2"), numcodecs.Shuffle(2)]
    yield "zarr", stored(NUMBERS, zarr_format=2, order="F", filters=filters, compressors=None)
    yield "zarr", stored(NUMBERS, chunks=(6, 8), shards=(12, 16), compressors=None)
    yield "zarr", stored(NUMBERS, filters=[{"name": "transpose", "configuration": {"order": [1, 0]}}])
    for array in (STRINGS, RECORDS, NUMBERS.astype("c8")):
        for version in (2, 3):
            yield "zarr", stored(array, zarr_format=version, compressors=None)
