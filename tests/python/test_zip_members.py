"""Zip members that NumPy reads but does not write."""

import bz2
import io
import random
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

import tensorcask as tc
from arrays import assert_same, random_array

pytestmark = pytest.mark.usefixtures("in_tmp_path")
METHODS = pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA], ids=["bzip2", "lzma"])
ARRAYS = {
    "long": np.arange(150_000, dtype=np.int16) % 1000,
    "fortran": np.asfortranarray(random_array("f4", (30, 7))),
    "empty": np.zeros((0, 3)),
}


def write_npz(arrays, method):
    with zipfile.ZipFile("a.npz", "w", method) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, array)
    return "a.npz"


@METHODS
def test_they_load_slice_convert_and_grow(cli, method):
    path = write_npz(ARRAYS, method)
    cli("convert", path, "b.npz")
    for name, array in np.load(path).items():
        assert_same(tc.load(path)[name], array)
        assert_same(np.load("b.npz")[name], array)
    assert_same(tc.open(path)["long"][140_000:100:-7], ARRAYS["long"][140_000:100:-7])
    tc.append(path, {"empty": np.ones((1, 3))})
    assert np.load(path)["empty"].tolist() == [[1, 1, 1]]


@METHODS
def test_other_zip_formats_take_them_too(method):
    saved = io.BytesIO()
    torch.save({"w": torch.arange(5)}, saved)
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile("a.pt", "w", method) as new:
        for name in old.namelist():
            new.writestr(name, old.read(name))
    assert tc.load("a.pt")["w"].tolist() == [0, 1, 2, 3, 4]


@METHODS
def test_damage_is_an_error(method):
    data, rng = Path(write_npz({"x": ARRAYS["fortran"]}, method)).read_bytes(), random.Random(0)
    refused = 0
    for at in [*range(35, 50), *rng.sample(range(50, data.index(b"PK\1\2")), 60)]:
        try:
            assert_same(tc.loads(data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :])["x"], ARRAYS["fortran"])
        except tc.Error:
            refused += 1
    assert refused > 60


@METHODS
def test_their_sum_is_held_to_expanded_bytes(method):
    path = write_npz({name: np.zeros(1 << 20, np.uint8) for name in "abcd"}, method)
    file = tc.open(path, limits={"expanded_bytes": 1 << 20})
    assert not file["a"].read().any()
    with pytest.raises(tc.Error, match="expanded_bytes"):
        file["d"].read()
    # A small array in a member that claims to go on for gigabytes.
    data = bytearray(Path(write_npz({"x": np.zeros(1)}, method)).read_bytes())
    struct.pack_into("<I", data, data.index(b"PK\1\2") + 24, 0xF000_0000)
    with pytest.raises(tc.Error, match="expanded_bytes"):
        tc.loads(bytes(data))


def test_a_bzip2_wrapper():
    data = tc.dumps(ARRAYS["long"], "npy")
    # Parallel compressors write several streams.
    Path("x.npy.bz2").write_bytes(bz2.compress(data[:1000]) + bz2.compress(data[1000:]))
    assert_same(tc.open("x.npy.bz2")["x"].read(), ARRAYS["long"])
    with pytest.raises(tc.Error, match="truncated"):
        tc.loads(bz2.compress(data)[:-5])
    with pytest.raises(tc.Error, match="expanded_bytes"):
        tc.loads(bz2.compress(tc.dumps(np.zeros(1 << 18), "npy")), limits={"expanded_bytes": 1000})


@pytest.mark.filterwarnings("error::tensorcask.LossWarning")
def test_what_macos_adds_is_passed_over(cli):
    write_npz({"x": np.arange(3), "._mine": np.arange(2)}, zipfile.ZIP_STORED)
    with zipfile.ZipFile("a.npz", "a") as archive:
        for name in ("._x.npy", ".DS_Store", "__MACOSX/", "__MACOSX/._x.npy"):
            archive.writestr(name, b"" if name.endswith("/") else b"\0\5\26\7" + bytes(78))
    assert list(tc.load("a.npz")) == ["x", "._mine"]
    cli("convert", "a.npz", "a.cask", "--strict")
