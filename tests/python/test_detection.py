"""Files whose bytes happen to look like another format."""

import io
import os
import tarfile

import gguf
import numpy as np
import pytest

import tensorcask as tc
from arrays import assert_same

pytestmark = pytest.mark.usefixtures("in_tmp_path")
CHECKSUM, MAGIC = 148, 257


def tar_sum(block, dtype=np.uint8):
    return int(np.frombuffer(block[:CHECKSUM] + b" " * 8 + block[CHECKSUM + 8 : 512], dtype).sum())


def resembling_a_tar(format, field, dtype, magic=b""):
    """An array whose file starts with a block that has the checksum which its `field` states."""
    array = np.full(600, 77, np.uint8)
    start = tc.dumps(array, format).index(array.tobytes())
    array[:] = 0
    array[CHECKSUM - start :][: len(field)] = list(field)
    array[MAGIC - start :][: len(magic)] = list(magic)
    filler = array[300 - start : 512 - start]
    for seed in range(20_000):
        # A format's own checksum changes with the data, so it may take many tries.
        array[-4:] = list(seed.to_bytes(4, "little"))
        lack = int(field or b"0", 8) - tar_sum(tc.dumps(array, format), dtype)
        if lack == 0:
            return array
        each, rest = divmod(int(filler.view(dtype).sum()) + lack, len(filler))
        filler.view(dtype)[:] = each + (np.arange(len(filler)) < rest)
    raise AssertionError("no such array")


@pytest.mark.parametrize("format", ["npy", "safetensors", "cask"])
@pytest.mark.parametrize(("field", "dtype"), [(b"", np.int8), (b"040000", np.uint8)])
def test_data_that_adds_up_to_a_tar_checksum(format, field, dtype):
    assert tc.open(io.BytesIO(tc.dumps(resembling_a_tar(format, field, dtype), format))).format == format


@pytest.mark.parametrize("format", ["npy", "safetensors", "cask"])
def test_the_extension_decides_for_a_file_that_is_a_tar_too(format):
    array = resembling_a_tar(format, b"040000", np.uint8, b"ustar")
    with open(f"array.{format}", "wb") as file:
        file.write(tc.dumps(array, format))
    assert_same(tc.open(f"array.{format}")["array"][...], array)


@pytest.mark.parametrize(("path", "key", "is_old"), [("a", "GGUF", False), ("a.tar", "GGUF", True), ("a", "x", True)])
def test_a_tar_is_one_whatever_its_age_and_its_first_name(path, key, is_old):
    data = bytearray(tc.dumps({f"{key}/cls": 3}, "tar"))
    if is_old:
        data[MAGIC:512] = bytes(512 - MAGIC)
        data[CHECKSUM : CHECKSUM + 7] = b"%06o\0" % tar_sum(bytes(data))
    with open(path, "wb") as file:
        file.write(data)
    with tarfile.open(path) as oracle:
        assert oracle.getnames() == [f"{key}.cls"]
    assert tc.open(path).format == "tar"


def test_a_large_gguf_whose_count_of_tensors_is_a_brace():
    writer = gguf.GGUFWriter("a.gguf", "llama")
    for number in range(ord("{")):
        writer.add_tensor(f"t{number}", np.full(8, number, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    # Its magic and version, read as the length of a safetensors header, then lie within the file. The rest is a hole.
    os.truncate("a.gguf", 15 * 10**9)
    assert_same(tc.open("a.gguf")["t122"][...], np.full(8, 122, np.float32))
    os.remove("a.gguf")
