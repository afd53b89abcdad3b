"""Record checksums of the casts of NumPy and ml_dtypes, and of the dequantization of gguf.

The inputs are those of crates/tensorcask/src/kernels/cast/tests.rs. Run it on x86-64: on other CPUs NumPy may
treat signalling NaNs differently.
"""

import math
import warnings
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes
import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]

FIXTURE = Path(__file__).parent.parent / "crates/tensorcask/tests/fixtures/casts.txt"
FLOAT8 = ["e3m4", "e4m3", "e4m3fn", "e4m3fnuz", "e4m3b11fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"]
FLOAT4 = "float4_e2m1fn"
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "bfloat16", "float32", "float64", *(f"float8_{kind}" for kind in FLOAT8), FLOAT4]
COMPLEX = ["complex64", "complex128"]
DTYPES = ["bool", *INTEGERS, *FLOATS, *COMPLEX]
QUANTIZED = [
    *("q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q2_k", "q3_k", "q4_k", "q5_k", "q6_k"),
    *("iq4_nl", "iq4_xs", "tq1_0", "tq2_0", "mxfp4", "nvfp4"),
    *("iq1_s", "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s"),
]


def dtype_of(name: str) -> np.dtype[Any]:
    return np.dtype(getattr(ml_dtypes, name, name))


def noise(count: int) -> list[int]:
    """SplitMix64."""
    mixed = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ mixed >> 27) * np.uint64(0x94D049BB133111EB)
    return [int(bits) for bits in mixed ^ mixed >> 31]


def around(values: Iterable[int]) -> list[int]:
    return [value + step for value in values for step in (-1, 0, 1)]


def floats(width: int, fraction_bits: int, exponents: list[int]) -> list[int]:
    fractions = [top << (fraction_bits - 5) for top in range(32)]
    places = [place for place in (8, 11, 24) if place <= fraction_bits]
    fractions += [odd << (fraction_bits - place) for place in places for odd in (1, 3, (1 << place) - 1)]
    edges = around(exponent << fraction_bits | fraction for exponent in exponents for fraction in fractions)
    return [bits ^ sign << (width - 1) for bits in edges for sign in (0, 1)] + noise(2000)


def integers() -> list[int]:
    ties = around(odd << shift for shift in range(64) for odd in (1, 3, 5, 9, 17, 33, 257, 259, 2049, (1 << 24) + 1))
    return [sign * bits for bits in ties + [bits >> bits % 64 for bits in noise(2000)] for sign in (1, -1)]


def inputs(name: str) -> Array:
    unit = dtype_of(name).itemsize // (2 if name in COMPLEX else 1)
    if name == FLOAT4:
        values = [nibble for byte in range(256) for nibble in (byte & 15, byte >> 4)]
    elif name == "bool":
        values = [int(byte != 0) for byte in range(256)]
    elif unit <= 2:
        values = list(range(1 << 8 * unit))
    elif name in INTEGERS:
        values = integers()
    elif unit == 4:
        values = floats(32, 23, [*range(3), *range(100, 162), 189, 190, 191, 254, 255])
    else:
        exponents = [0, *range(872, 876), *range(888, 899), *range(996, 1058), 1086, 1087, 1150, 1151, 2046, 2047]
        values = floats(64, 52, exponents)
    return np.array([value % (1 << 8 * unit) for value in values], f"u{unit}").view(dtype_of(name))


def float_to_integer(values: Array, target: str) -> Array:
    """NumPy's cast where it is defined. Elsewhere values saturate, and NaN gives 0."""
    limits, wide, result = np.iinfo(target), np.trunc(values.astype(np.float64)), values.astype(target)
    result[wide < limits.min] = limits.min
    result[wide >= math.ldexp(1, limits.max.bit_length())] = limits.max
    result[np.isnan(wide)] = 0
    return result


def cast(values: Array, source: str, target: str) -> bytes:
    if source in FLOATS and target in INTEGERS:
        return float_to_integer(values, target).tobytes()
    if not np.can_cast(values.dtype, dtype_of(target), "unsafe"):
        # ml_dtypes lacks some casts among its own types, all of whose values float32 holds.
        values = values.astype(np.float32)
    result = values.astype(dtype_of(target))
    if target == FLOAT4:
        nibbles = result.view(np.uint8)
        result = nibbles[0::2] | nibbles[1::2] << 4
    return result.tobytes()


def dequantize(name: str) -> bytes:
    kind = gguf.GGMLQuantizationType[name.upper()]
    block_bytes = gguf.GGML_QUANT_SIZES[kind][1]
    result = gguf.quants.dequantize(np.array([bits % 256 for bits in noise(block_bytes * 300)], np.uint8), kind)
    return np.where(np.isnan(result), np.uint32(0xFFFFFFFF), result.view(np.uint32)).tobytes()


def main() -> None:
    warnings.simplefilter("ignore", RuntimeWarning)
    lines = []
    for source in DTYPES:
        values = inputs(source)
        targets = [target for target in (COMPLEX if source in COMPLEX else DTYPES) if target != source]
        checksums = [f"{target}={zlib.crc32(cast(values, source, target)):08x}" for target in targets]
        lines.append(" ".join([source, *checksums]))
    lines += [f"{name} float32={zlib.crc32(dequantize(name)):08x}" for name in QUANTIZED]
    FIXTURE.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
