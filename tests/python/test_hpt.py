"""Hpt files from Python and the command line, read back with json and zlib alone."""

import json
import zlib
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tensorcask as tc

pytestmark = pytest.mark.usefixtures("in_tmp_path")
WINDOW_BITS = {"Gzip": 31, "Zlib": 15, "Deflate": -15}
X = np.arange(100_000, dtype=np.float32).reshape(100, 1000)


def index_of(file):
    assert file[:10] == b"FASTTENSOR"
    return json.loads(file[int(file[10:30]) :])


def floats_of(file, record):
    chunks = [file[offset : offset + stored] for _, offset, stored, _ in record["indices"]]
    if bits := WINDOW_BITS.get(record["compression_algo"]):
        chunks = [zlib.decompress(chunk, bits) for chunk in chunks]
    return np.frombuffer(b"".join(chunks), ">f4" if record["endian"] == "Big" else "<f4").reshape(record["shape"])


@pytest.mark.parametrize("codec", ["none", "gzip", "zlib", "deflate:1"])
@pytest.mark.parametrize("order", ["little", "big", "native"])
def test_zlib_reads_every_codec_and_byte_order(codec, order):
    arrays = {"rows": X, "long_row": np.tile(X.ravel(), 3)}
    file = tc.dumps(arrays, "hpt", codec, byte_order=order)
    for name, record in index_of(file).items():
        assert record["endian"] == order.capitalize()
        assert_array_equal(floats_of(file, record), arrays[name])
        assert_array_equal(tc.loads(file)[name], arrays[name], strict=True)


def test_the_command_writes_both_kinds(cli):
    tc.save("a.hpt", {"layers": [{"w": X}], "step": 3})
    assert tc.load("a.hpt")["step"] == 3
    assert "step" in cli("convert", "a.hpt", "b.ftz", "--byte-order", "big", "--compress", "zlib").stderr
    file = Path("b.ftz").read_bytes()
    record = index_of(file)["layers/0/w"]
    assert (record["name"], record["compress_algo"], record["endian"]) == ("layers/0/w", "Zlib", "Big")
    assert_array_equal(floats_of(file, record), X)
    assert "little-endian" in cli("convert", "a.hpt", "c.npz", "--byte-order", "big", status=1).stderr


def test_a_name_that_is_stored_twice_gives_the_last_with_a_warning():
    file = tc.dumps({"first": X[0], "again": X[1]}, "hpt").replace(b'"again"', b'"first"')
    with pytest.warns(UserWarning, match='"first" is stored more than once'):
        assert_array_equal(tc.loads(file)["first"], X[1])
