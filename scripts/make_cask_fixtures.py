"""Writes the .cask files of version 1 that every later version must read.

They are kept for good, so a file that exists is never replaced. Run scripts/build-python first.
"""

import hashlib
import io
import json
import struct
import sys
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(1, str(ROOT / "python"))

import tensorcask as tc  # noqa: E402

FOLDER = ROOT / "crates/tensorcask/tests/fixtures/cask-v1"
CODECS = ("none", "auto", "max", "zstd", "lz4", "deflate")
METADATA = {"purpose": "fixture", "nested": {1: [2.5]}}
DTYPES = """bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64 complex64 complex128
float8_e3m4 float8_e4m3 float8_e4m3fn float8_e4m3fnuz float8_e4m3b11fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu
|S5 |V3 <M8[ns] <m8[15m]"""
RECORD = np.dtype(
    {
        "names": ["id", "xy"],
        "titles": ["number", None],
        "formats": ["<i2", ("<f4", 2)],
        "offsets": [0, 4],
        "itemsize": 16,
    }
)


def noise(count: int, dtype: Any) -> NDArray[Any]:
    """Random bits that do not depend on NumPy's version."""
    return np.frombuffer(hashlib.shake_128(b"cask").digest(count * np.dtype(dtype).itemsize), dtype)


def arrays(codec: str) -> dict[str, NDArray[Any]]:
    """Data for each kind of stream. `steps` takes several chunks."""
    bell = noise(4 * 2000, "i1").reshape(4, -1).sum(0, dtype=np.int64)
    return {
        "weights": (bell / 1024).astype(ml_dtypes.bfloat16),
        "field": (np.arange(1000) ** 2 / 8).astype(np.float32).reshape(20, 50),
        "sorted": np.cumsum(noise(1000, "u1"), dtype=np.int64) * 1000,
        "halves": (bell / 1024).astype(np.float16),
        "mask": noise(2001, "u1") < 40,
        "noise": noise(100, "u1"),
        "steps": (np.arange(17_000 if codec == "none" else 300_000) // 5000).astype(np.int32),
    }


def values() -> dict[Any, Any]:
    tied = np.arange(6, dtype=np.float32).reshape(2, 3)
    return {
        "scalars": [None, False, True, 0, -1, 2**128 - 1, -(2**127), 0.1, float("-inf"), "größe", b"\0\xff"],
        "keys": {-(2**63): "least", 0: {}, "": []},
        "tied": [tied, tied],
        "dtypes": {name: noise(2, name) if name != "bool" else np.array([True, False]) for name in DTYPES.split()},
        "text": np.array(["a", "größe"]),
        "record": noise(2, RECORD),
        "empty": np.zeros((0, 3), np.int8),
        "rank 0": np.array(7, np.uint16),
    }


def write_appended(path: Path) -> None:
    """Ends with `rows` counting to 40 and `step` at 3, and with what a killed append leaves behind."""
    tc.save(path, {"rows": np.arange(10), "step": 0})
    for step, codec in enumerate(["auto", "none", "lz4"], 1):
        tc.append(path, {"rows": np.arange(10 * step, 10 * step + 10), "step": step}, codec, replace="step")
    with path.open("ab") as file:
        file.write(b"unfinished")


def write_named(path: Path) -> None:
    """Dimension names, and a dtype whose elements share bytes. NumPy has neither, so they come from safetensors."""
    header = {
        "__metadata__": {"tensorcask": json.dumps({"dim_names": {"packed": ["row", ""]}})},
        "packed": {"dtype": "F4", "shape": [2, 4], "data_offsets": [0, 4]},
    }
    text = json.dumps(header).encode()
    tc.convert(io.BytesIO(struct.pack("<Q", len(text)) + text + b"\x10\x32\x54\x76"), path)


def chunked() -> dict[str, Any]:
    return {
        "pages": (np.arange(3 * 701) % 251).astype(np.uint8).reshape(3, 701),
        "blocks": np.arange(40_000, dtype=np.float32).reshape(2, 100, 200) // 1000,
        "plain": np.arange(35, dtype=np.int16).reshape(7, 5),
        "empty": np.zeros((0, 3), np.int8),
    }


def write_chunked(path: Path) -> None:
    """Grids with two pages, with several blocks in a chunk, with appended rows, and without chunks."""
    arrays = chunked()
    tc.save(path, {"pages": arrays["pages"], "plain": arrays["plain"][:3]}, chunks={"pages": (1, 2), "plain": (2, 3)})
    rest = {"blocks": arrays["blocks"], "plain": arrays["plain"][3:], "empty": arrays["empty"]}
    tc.append(path, rest, "auto", chunks={"blocks": (4, 91, 199), "empty": (8, 3)})


def write_steps(path: Path) -> None:
    """Segments that have grown in their room: a plain one of two pages, and a coded one. Both tensors count up."""
    for step in np.arange(40 * 42, dtype=np.int16).reshape(40, 42):
        tc.append(path, {"plain": step[None]}, chunks=(1, 1))
        tc.append(path, {"coded": step[None]}, "deflate", chunks=(4, 30))


def write_all(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    writers = {"appended": write_appended, "named": write_named, "chunked": write_chunked, "steps": write_steps}
    for name in (*CODECS, "values", *writers):
        path = folder / f"{name}.cask"
        if path.exists():
            continue
        if name in CODECS:
            tc.save(path, arrays(name), compression=name)
        elif name == "values":
            tc.save(path, values(), metadata=METADATA)
        else:
            writers[name](path)


if __name__ == "__main__":
    write_all(FOLDER)
