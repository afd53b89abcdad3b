"""The other compressors of arrays, set up alike for timing and for sizes."""

from typing import Any

import blosc2
import numpy as np
import torch
from numpy.typing import NDArray

from harness import THREADS


def blosc2_settings(level: int = 1) -> dict[str, Any]:
    """Byte shuffle and zstd."""
    return {"codec": blosc2.Codec.ZSTD, "clevel": level, "filters": [blosc2.Filter.SHUFFLE], "nthreads": THREADS}


def blosc2_compress(array: NDArray[Any], level: int = 1) -> bytes:
    flat = array.reshape(-1).view(np.uint8)
    return bytes(blosc2.compress2(flat, typesize=array.itemsize, **blosc2_settings(level)))


def zipnn(dtype: np.dtype[Any]) -> Any:
    """A compressor of the bytes of such floats. It overwrites its input."""
    # zipnn 0.5.4 needs `torch.jit.script`, which newer torch lacks, only for a lossy mode.
    if not hasattr(getattr(torch, "jit", None), "script"):
        torch.jit.script = lambda function: function
    from zipnn import ZipNN

    return ZipNN(input_format="byte", bytearray_dtype=str(dtype), threads=THREADS)
