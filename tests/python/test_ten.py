""".ten files against webdataset's tenbin, in both directions."""

import numpy as np
import pytest

import tensorcask as tc
from webdataset import tenbin

# tenbin can neither write nor read uint32, nor read rank 0.
DTYPES = ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u8"]
SHAPES = [(63,), (64,), (65,), (3, 0, 2), (2, 1, 3, 1, 2), (2, 1, 3, 1, 2, 2), (1,) * 9]


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_bytes_are_those_of_tenbin(dtype):
    arrays = [np.arange(np.prod(shape)).astype(dtype).reshape(shape).T for shape in SHAPES]
    labels = ["x", "abcdefgh", "a b", "d", "e", "f", "g"]
    theirs = bytes(tenbin.encode_buffer(arrays, labels))
    assert tc.dumps(dict(zip(labels, arrays, strict=True)), format="ten") == theirs
    assert tc.dumps(arrays, format="ten") == bytes(tenbin.encode_buffer(arrays))
    loaded = tc.loads(theirs)
    assert list(loaded) == labels
    for ours, array in zip(loaded.values(), arrays, strict=True):
        np.testing.assert_array_equal(ours, array, strict=True)


def test_rank_0_is_read_without_a_copy():
    data = bytes(tenbin.encode_buffer([np.array(2.5)]))
    view = tc.loads(data, mmap=True)
    assert (view.shape, view.item()) == ((), 2.5)
    assert np.shares_memory(view, np.frombuffer(data, np.uint8))


def test_big_endian_input_keeps_its_values(tmp_path):
    tc.save(tmp_path / "x.ten", np.arange(3, dtype=">i4"))
    assert tenbin.load(str(tmp_path / "x.ten"))[0].tolist() == [0, 1, 2]
