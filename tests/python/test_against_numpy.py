"""Random dtypes, layouts and slices through each format, with NumPy and safetensors as the oracles."""

import io

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import tensorcask as tc
from arrays import ML, NUMPY_ONLY, PLAIN, SHARED_ML, arrays, assert_same, random_array

NUMPY = PLAIN + NUMPY_ONLY
FORMATS = {
    ("npy", None): NUMPY,
    ("npy", "gzip"): NUMPY,
    ("npz", None): NUMPY,
    ("npz", "deflate"): NUMPY,
    ("safetensors", None): PLAIN + SHARED_ML,
    ("cask", None): NUMPY + ML,
    ("cask", "auto"): NUMPY + ML,
    ("ten", None): [dtype for dtype in PLAIN if dtype.kind in "iuf"],
}
each_format = pytest.mark.parametrize(("format", "compression"), FORMATS)


def only_tensor(data, **options):
    (tensor,) = tc.open(io.BytesIO(data), **options).values()
    return tensor


@st.composite
def indices(draw, shape):
    """A basic index, or one with an array for the first axis."""
    if not shape or not shape[0] or draw(st.booleans()):
        return draw(hnp.basic_indices(shape, allow_newaxis=True))
    rows = hnp.arrays(np.int64, hnp.array_shapes(max_dims=2, min_side=0), elements=st.integers(-shape[0], shape[0] - 1))
    first = draw(rows | hnp.arrays(bool, shape[:1]))
    rest = draw(hnp.basic_indices(shape[1:], allow_newaxis=True))
    return (*[None] * draw(st.integers(0, 1)), first, *(rest if isinstance(rest, tuple) else [rest]))


@each_format
@settings(max_examples=40)
@given(data=st.data())
def test_any_array_and_any_part_of_it_come_back(format, compression, data):
    array = data.draw(arrays(FORMATS[format, compression]))
    lazy = only_tensor(tc.dumps(array, format, compression), mmap=data.draw(st.booleans()))
    assert_same(lazy, array)
    index = data.draw(indices(array.shape))
    assert type(lazy[index]) is type(array[index])
    assert_same(lazy[index], array[index])


@settings(max_examples=100)
@given(data=st.data())
def test_we_read_any_part_of_what_numpy_writes(data):
    array, file = data.draw(arrays(NUMPY)), io.BytesIO()
    data.draw(st.sampled_from([np.save, np.savez, np.savez_compressed]))(file, array)
    index = data.draw(indices(array.shape))
    assert_same(only_tensor(file.getvalue(), mmap=data.draw(st.booleans()))[index], array[index])


@pytest.mark.parametrize("dtype", NUMPY, ids=str)
def test_numpy_reads_every_dtype(dtype):
    array = random_array(dtype, (3, 4)).T
    assert_same(np.load(io.BytesIO(tc.dumps(array, "npy"))), array)
    for compression in (None, "deflate"):
        assert_same(np.load(io.BytesIO(tc.dumps({"a/b": array}, "npz", compression)))["a/b"], array)


@pytest.mark.parametrize("dtype", PLAIN + SHARED_ML, ids=str)
def test_safetensors_reads_and_writes_every_dtype(dtype, tmp_path):
    array = random_array(dtype, (3, 4)).T
    tc.save(tmp_path / "a.safetensors", {"x": array})
    theirs = safetensors.torch.load_file(tmp_path / "a.safetensors")["x"]
    assert (theirs.dtype, theirs.shape) == (getattr(torch, dtype.name), (4, 3))
    assert theirs.view(torch.uint8).numpy().tobytes() == array.tobytes()
    assert_same(tc.loads(safetensors.torch.save({"x": theirs}))["x"], array)
    if dtype in PLAIN:
        assert_same(safetensors.numpy.load_file(tmp_path / "a.safetensors")["x"], array)


def test_float4_is_packed_in_files_and_unpacked_in_arrays(tmp_path):
    array = np.arange(32, dtype=np.uint8).reshape(4, 8).T % 16
    array, path = array.view(ml_dtypes.float4_e2m1fn), tmp_path / "a.safetensors"
    tc.save(path, {"x": array})
    theirs = safetensors.torch.load_file(path)["x"]
    nibbles = array.view(np.uint8)
    assert_same(theirs.view(torch.uint8), nibbles[:, ::2] | nibbles[:, 1::2] << 4)
    lazy = tc.open(path)["x"]
    assert (lazy.dtype, lazy.nbytes, lazy.tobytes()) == (array.dtype, 16, theirs.view(torch.uint8).numpy().tobytes())
    for index in (..., np.s_[1:, 1::2], np.s_[[5, 0, 1], 3], np.s_[[[1], [2], [2]], 1:]):
        assert lazy[index].tobytes() == array[index].tobytes()
    assert_same(tc.load(path, "torch")["x"].view(torch.uint8), theirs.view(torch.uint8))
    assert tc.dumps({"x": theirs}, "safetensors") == tc.dumps({"x": array}, "safetensors", metadata={"format": "pt"})
    with pytest.raises(ValueError, match="blocks of 2"):
        tc.save(path, {"x": array[0, :3]})


def test_large_arrays_cross_pieces_and_threads(tmp_path):
    array = random_array("i4", (700, 1100)).T
    for name in ("a.npy", "a.npz", "a.safetensors", "a.cask"):
        tc.save(tmp_path / name, array)
        assert_same(tc.open(tmp_path / name)["a"][::-1, 3:], array[::-1, 3:])


def test_elements_of_no_bytes():
    array, file = np.zeros((2, 3), "V0"), io.BytesIO()
    np.save(file, array)
    assert_same(tc.loads(file.getvalue()), array)
    assert_same(np.load(io.BytesIO(tc.dumps(array, "npy"))), array)


def test_record_fields_out_of_order_are_saved_in_their_order():
    array = random_array([("a", "i4"), ("b", "f8"), ("c", "u1")], (3,))[["c", "a"]]
    back = tc.loads(tc.dumps(array, "npy"))
    assert (back.dtype.names, back.tolist()) == (("c", "a"), array.tolist())


text = st.text("a/0é\0\U0001f980", max_size=3)
scalars = (
    st.none() | st.booleans() | st.integers(-(2**127), 2**128 - 1) | st.floats(allow_nan=False) | text | st.binary()
)
keys = text | st.integers(-(2**63), 2**63 - 1)


@settings(max_examples=60)
@given(st.recursive(scalars, lambda inner: st.lists(inner, max_size=4) | st.dictionaries(keys, inner, max_size=4)))
def test_trees_come_back_as_they_were_saved(tree):
    assert repr(tc.loads(tc.dumps(tree))) == repr(tree)
