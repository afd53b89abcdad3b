"""Open files and lazy tensors."""

import io
import lzma
import os
import pickle
from collections.abc import Mapping
from pathlib import Path

import gguf
import numpy as np
import pytest
import zstandard

import tensorcask as tc
from arrays import assert_same

pytestmark = pytest.mark.usefixtures("in_tmp_path")
X = np.arange(24, dtype=np.float32).reshape(4, 6)


@pytest.fixture
def file(in_tmp_path):
    tc.save("a.cask", {"model": {"w": X, "layers": [X[0]]}, "<b>\x1b": 7})
    return tc.open("a.cask")


def test_a_file_is_a_mapping(file):
    assert isinstance(file, Mapping)
    assert (file.format, len(file), list(file)) == ("cask", 3, ["model/w", "model/layers/0", "<b>\x1b"])
    assert ("model/w" in file, "w" in file, None in file, file.get("w")) == (True, False, False, None)
    assert file["<b>\x1b"] == 7
    assert file["model"]["layers"][0].name == "model/layers/0"
    assert_same(file.load("model")["w"], X)


def test_reprs_list_the_entries_and_escape_names(file):
    assert "model/w         float32  (4, 6)" in repr(file)
    assert "\x1b" not in repr(file)
    assert "&lt;b&gt;" in file._repr_html_()
    assert repr(file["model/w"]) == "<LazyTensor 'model/w': float32 (4, 6)>"
    many = tc.open(io.BytesIO(tc.dumps(list(range(1000)))))
    assert repr(many).endswith("... 980 more>")


def test_tensors_outlive_their_file(file):
    with file:
        lazy = file["model/w"]
    os.remove("a.cask")
    with pytest.raises(ValueError, match="closed"):
        file["model/w"]
    assert "closed" in repr(file)
    assert_same(lazy[1], X[1])


def test_a_lazy_tensor_acts_as_an_array(file):
    lazy = file["model/w"]
    assert (lazy.shape, lazy.dtype, lazy.ndim, lazy.size, lazy.nbytes, len(lazy)) == ((4, 6), X.dtype, 2, 24, 96, 4)
    assert_same(np.asarray(lazy, dtype=np.int8), X.astype(np.int8))
    assert_same(list(lazy), X)
    for index in ([3, 0], range(2), [], np.int8(1), np.array(1), np.s_[..., [1], 2], np.s_[-(10**30) : 10**30]):
        assert_same(lazy[index], X[index])
    with pytest.raises(ValueError, match="new memory"):
        np.asarray(lazy, copy=False)


@pytest.mark.parametrize(
    "index",
    [
        *(1.5, "0", 10**30, (0, 0, 0), (..., ...), [4], [-5], [0.5], [True], np.array([2**64 - 1], "u8")),
        *(np.s_[:, [99]], np.s_[..., [0], ...], np.s_[[0], [0], [0]]),
    ],
    ids=repr,
)
def test_other_indices_are_refused(file, index):
    with pytest.raises(IndexError):
        file["model/w"][index]


def test_only_the_part_is_read():
    class Counting(io.BytesIO):
        count = 0

        def read(self, size):
            self.count += size
            return super().read(size)

    big = np.arange(1 << 20, dtype=np.int32).reshape(256, -1)
    source = Counting(tc.dumps({"x": big}, "safetensors"))
    lazy = tc.open(source)["x"]
    source.count = 0
    assert_same(lazy[[200, 3], :100], big[[200, 3], :100])
    assert source.count == 800


def test_reading_into_the_callers_array(file):
    lazy = file["model/w"]
    for out in (np.empty((2, 6), "f4"), np.empty((6, 2), "f4").T, np.empty((2, 6), ">f4")):
        assert lazy.read(np.s_[1:3], out=out) is out
        assert (out == X[1:3]).all()
    memory = bytearray(24)
    lazy.read(1, out=memoryview(memory).cast("f"))
    assert memory == X[1].tobytes()
    for wrong in (np.empty((4, 6)), np.empty((6, 4), "f4"), np.frombuffer(bytes(96), "f4").reshape(4, 6), [0]):
        with pytest.raises(tc.Error, match="out"):
            lazy.read(out=wrong)


def test_lazy_tensors_are_saved_without_being_loaded(file):
    tc.save("a.cask", {"half": file["model/w"].astype("float16"), "all": file})
    assert_same(tc.load("a.cask")["half"], X.astype("f2"))
    assert_same(tc.open("a.cask")["all/model/w"], X)


def test_files_and_tensors_pickle_as_references(monkeypatch):
    big = np.arange(100_000.0)
    tc.save("a.npz", {"x": big})
    file = tc.open("a.npz", mmap=True)
    data = pickle.dumps((file, file["x"].astype(np.float32)))
    assert len(data) < 1000
    monkeypatch.chdir("/")
    file, lazy = pickle.loads(data)
    assert_same(lazy[5:8], big[5:8].astype("f4"))
    assert not file["x"][:].flags.writeable


def test_a_reference_must_still_fit(file):
    data = pickle.dumps(file["model/w"])
    tc.save("a.cask", {"model": {"w": X.T}})
    with pytest.raises(ValueError, match="no longer"):
        pickle.loads(data)
    with pytest.raises(TypeError, match="file object"):
        pickle.dumps(tc.open(io.BytesIO(tc.dumps(X))))


def test_quantized_tensors_are_dequantized_on_request():
    blocks = gguf.quantize(np.linspace(-1, 1, 128, dtype=np.float32).reshape(2, 64), gguf.GGMLQuantizationType.Q4_0)
    writer = gguf.GGUFWriter("a.gguf", "llama")
    writer.add_tensor("w", blocks, raw_dtype=gguf.GGMLQuantizationType.Q4_0)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    values, lazy = gguf.dequantize(blocks, gguf.GGMLQuantizationType.Q4_0), tc.open("a.gguf")["w"]
    assert (lazy.dtype, lazy.shape, lazy.tobytes()) == ("q4_0", (2, 64), blocks.tobytes())
    assert_same(lazy.astype("float32")[[1, 0], 5:40], values[[1, 0], 5:40])
    assert_same(tc.load("a.gguf", dtype="float32")["w"], values)
    with pytest.raises(TypeError, match=r'"w": arrays cannot hold q4_0; dequantize'):
        tc.load("a.gguf")


@pytest.mark.parametrize("has_checksum", [False, True])
def test_a_wrapper_tells_whether_it_has_its_optional_checksum(has_checksum):
    plain = tc.dumps(np.arange(5), "npy")
    Path("x.npy.zst").write_bytes(zstandard.ZstdCompressor(write_checksum=has_checksum).compress(plain))
    Path("x.npy.xz").write_bytes(lzma.compress(plain, check=lzma.CHECK_CRC64 if has_checksum else lzma.CHECK_NONE))
    assert tc.open("x.npy.zst").has_checksums == tc.open("x.npy.xz").has_checksums == has_checksum
