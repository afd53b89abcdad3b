"""Hypothesis strategies for arrays of every dtype and layout, and a comparison to the bit."""

import io
from pathlib import Path

import ml_dtypes
import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

PLAIN = [np.dtype(code) for code in ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8"]]
# Those that safetensors and torch have too.
SHARED_ML = [
    np.dtype(getattr(ml_dtypes, name))
    for name in ["bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"]
]
ML = SHARED_ML + [np.dtype(getattr(ml_dtypes, n)) for n in ["float8_e3m4", "float8_e4m3", "float8_e4m3b11fnuz"]]
# Their padding has no fixed bits.
LONG = [np.dtype(order + code) for order in "<>" for code in "gG"]
NUMPY_ONLY = [
    np.dtype(spec)
    for spec in [
        *("c16", "g", "G", "U3", "S5", "V3", "M8[ns]", "m8[15m]", "M8[D]"),
        [("id", "i4"), ("xyz", "f4", (3,)), ("tag", "U2")],
        [("a", "u1"), ("b", [("c", "f8"), ("d", "i2", (2, 2))])],
        [(("a title", "t"), "M8[s]"), ("é", "?")],
        np.dtype([("a", "u1"), ("b", "f8")], align=True),
    ]
]


def random_array(dtype, shape, seed=0):
    """An array of random bits, as far as the dtype allows."""
    dtype, rng = np.dtype(dtype), np.random.default_rng(seed)
    if dtype.names:
        array = np.zeros(shape, dtype)
        for number, name in enumerate(dtype.names):
            array[name] = random_array(array[name].dtype, array[name].shape, seed + number)
        return array
    if dtype.kind in "bU" or dtype in LONG:
        return np.asarray(rng.integers(0, 2 if dtype.kind == "b" else 999, shape)).astype(dtype)
    return np.frombuffer(bytearray(rng.bytes(int(np.prod(shape)) * dtype.itemsize)), dtype).reshape(shape)


@st.composite
def arrays(draw, dtypes, min_dims=0):
    """Arrays that are transposed, strided, reversed, broadcast, big-endian or misaligned, in any mix."""
    dtype = draw(st.sampled_from(dtypes))
    if dtype not in ML and draw(st.booleans()):
        dtype = dtype.newbyteorder(">")
    shape = draw(hnp.array_shapes(min_dims=min_dims, max_dims=4, min_side=draw(st.sampled_from([0, 2, 3])), max_side=7))
    array = random_array(dtype, shape, draw(st.integers(0, 99)))
    if draw(st.booleans()):
        # A field of packed records is misaligned, and its elements are no whole number of elements apart.
        packed = np.zeros(shape, [("pad", "u1"), ("value", dtype)])
        packed["value"] = array
        array = packed["value"]
    array = array.transpose(draw(st.permutations(range(array.ndim))))
    array = array[(*(slice(None, None, draw(st.sampled_from([1, 1, 2, -1, -2]))) for _ in shape), ...)]
    return np.broadcast_to(array, (2, *array.shape)) if draw(st.integers(0, 5)) == 5 else array


def assert_same(got, expected):
    """`got` has the shape, the native dtype and the values of `expected`, NaNs to the bit."""
    got, expected = np.asarray(got), np.asarray(expected)
    assert got.shape == expected.shape
    if expected.dtype not in ML:
        expected = expected.astype(expected.dtype.newbyteorder("="))
    assert got.dtype == expected.dtype
    if got.dtype.names:
        for name in got.dtype.names:
            assert_same(got[name], expected[name])
    elif got.dtype in LONG:
        assert (got == expected).all()
    else:
        assert got.tobytes() == expected.tobytes()


def is_mapped(address, path):
    """Whether the address lies in a mapping of the file."""
    lines = Path("/proc/self/maps").read_text().splitlines()
    spans = [line.split()[0].split("-") for line in lines if line.endswith(str(Path(path).resolve()))]
    return any(int(start, 16) <= address < int(end, 16) for start, end in spans)


class CountingFile(io.BytesIO):
    """Counts the bytes that are read from it."""

    count = 0

    def read(self, size=-1):
        data = super().read(size)
        self.count += len(data)
        return data

    def readinto(self, buffer):
        size = super().readinto(buffer)
        self.count += size
        return size
