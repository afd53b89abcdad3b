"""load, save, loads, dumps, convert, append, verify and Writer, on paths and file objects."""

import collections
import errno
import gzip
import io
import os
import pickle
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import tensorcask as tc
from arrays import assert_same

pytestmark = pytest.mark.usefixtures("in_tmp_path")
X = np.arange(24, dtype=np.float32).reshape(4, 6)


def test_a_checkpoint_comes_back():
    saved = {"model": collections.OrderedDict(w=X), "state": {0: [X.T, 2.5]}, "step": 7, "note": None, "pair": (1, "b")}
    tc.save(Path("a.cask"), saved, metadata={"by": "me"})
    back = tc.load("a.cask")
    assert_same(back["model"].pop("w"), X)
    assert_same(back["state"][0].pop(0), X.T)
    assert back == {"model": {}, "state": {0: [2.5]}, "step": 7, "note": None, "pair": (1, "b")}
    assert tc.open("a.cask").metadata == {"by": "me"}


def test_flat_formats_give_joined_names():
    back = tc.loads(tc.dumps({"model": {"w": X}, "state": [7]}, "safetensors"))
    assert_same(back.pop("model/w"), X)
    assert back == {"state/0": 7}


def test_numpy_scalars_keep_their_dtype():
    back = tc.loads(tc.dumps([np.float64(1.5), np.int8(3), np.bool_(True), np.complex128(1j)]))
    assert [(x.dtype.name, x.shape) for x in back] == [(n, ()) for n in ("float64", "int8", "bool", "complex128")]


def test_load_chooses_and_casts():
    tc.save("a.cask", {"m": {"w": X, "b": X[0], "ids": np.arange(3)}, "other": X})
    back = tc.load("a.cask", only="m", exclude=["*/b"], dtype=np.float16)
    assert {name: x.dtype.name for name, x in back.pop("m").items()} == {"w": "float16", "ids": "int64"}
    assert back == tc.load("a.cask", only=[]) == {}
    with pytest.raises(KeyError, match='nothing is called "z"'):
        tc.load("a.cask", only="z")


def test_an_object_array_blocks_only_itself():
    np.savez("a.npz", x=X, bad=np.array([{}]))
    with pytest.raises(ValueError, match="object array"):
        tc.load("a.npz")
    assert list(tc.load("a.npz", exclude="bad")) == ["x"]
    assert "unreadable" in repr(tc.open("a.npz"))


def test_void_data_can_be_named():
    np.save("a.npy", X.astype(ml_dtypes.bfloat16))
    assert_same(tc.load("a.npy", void_as="bfloat16"), X.astype(ml_dtypes.bfloat16))
    assert_same(tc.open("a.npy")["a"].view(ml_dtypes.bfloat16).astype("float32")[1], X[1])


class Trickle(io.RawIOBase):
    """A stream that cannot seek, and takes or gives a few bytes at a time."""

    def __init__(self, data=b""):
        self.inner = io.BytesIO(data)

    def readinto(self, buffer):
        return self.inner.readinto(memoryview(buffer)[:7])

    def write(self, data):
        return self.inner.write(data[:7])


class Seekable(io.BytesIO):
    pass


@pytest.mark.parametrize("kind", [io.BytesIO, Seekable, Trickle, "file", "gzip"])
def test_file_objects_are_read_from_their_position(kind):
    data = b"skip" + tc.dumps({"x": X}, "npz")
    Path("file").write_bytes(data)
    Path("gzip").write_bytes(gzip.compress(data))
    with {"file": open, "gzip": gzip.open}[kind](kind, "rb") if isinstance(kind, str) else kind(data) as file:
        file.read(4)
        assert_same(tc.load(file)["x"], X)
        assert file.read(1) == b""


def test_file_objects_are_written():
    with open("a.npy", "wb") as file:
        tc.save(file, X)
    assert_same(np.load("a.npy"), X)
    saved, converted, written = Trickle(), Trickle(), Trickle()
    tc.save(saved, {"a": X}, format="npz")
    tc.convert("a.npy", converted, format="npz")
    with tc.Writer(written, format="npz") as writer:
        writer.add("a", X)
    for file in (saved, converted, written):
        assert_same(np.load(io.BytesIO(file.inner.getvalue()))["a"], X)


def test_what_a_file_object_raises_comes_through():
    class Broken(io.BytesIO):
        def read(self, size):
            raise ZeroDivisionError

        write = read

    for call in (lambda: tc.load(Broken(b"1234")), lambda: tc.save(Broken(), X)):
        with pytest.raises(ZeroDivisionError):
            call()


@pytest.mark.parametrize("format", ["npy", "npz", "safetensors", "cask"])
def test_append(format):
    file = io.BytesIO()
    for rows in (X, X[:1]):
        tc.append(f"x.{format}", rows)
        tc.append(file, rows, format=format)
    file.seek(0)
    for place in (f"x.{format}", file):
        (grown,) = tc.open(place).values()
        assert_same(grown, np.concatenate([X, X[:1]]))
    with pytest.raises(ValueError, match="must match"):
        tc.append(f"x.{format}", X.T)


def test_writer_takes_pieces_and_leaves_the_old_file_on_failure():
    batch = X.copy()
    with tc.Writer("a.safetensors", metadata={"k": "v"}) as writer:
        for _ in range(2):
            writer.append("rows", batch)
            batch += 1
        writer.add("one", X[0])
        assert not os.path.exists("a.safetensors")
    with pytest.raises(ValueError, match="closed"):
        writer.add("late", X)
    with pytest.raises(ZeroDivisionError), tc.Writer("a.safetensors") as writer:
        writer.add("x", X)
        raise ZeroDivisionError
    assert_same(safetensors.numpy.load_file("a.safetensors")["rows"], np.concatenate([X, X + 1]))
    assert os.listdir() == ["a.safetensors"]


def test_convert_takes_the_flags_of_the_command():
    np.savez("a.npz", **{"m.x": X, "m.ids": np.arange(3), "m.skip": X, "other": X})
    tc.convert("a.npz", "b.safetensors", "bf16", root="m", exclude="skip", rename={"^x$": "y"}, slice=np.s_[:2])
    back = tc.load("b.safetensors")
    assert list(back) == ["y", "ids"]
    assert_same(back["y"], X[:2].astype(ml_dtypes.bfloat16))
    assert_same(back["ids"], np.arange(2))
    tc.convert(["a.npz", tc.open("b.safetensors")], "c.safetensors", max_shard_size="0.1kB")
    assert len(tc.load("c.safetensors.index.json")) == 6


def test_convert_warns_of_what_save_refuses():
    tc.save("a.cask", {"x": X, "step": 3})
    with pytest.warns(tc.LossWarning, match="step") as caught:
        tc.convert("a.cask", "a.npy")
    assert caught[0].filename == __file__
    for call in (lambda: tc.convert("a.cask", "b.npy", strict=True), lambda: tc.save("b.npy", tc.load("a.cask"))):
        with pytest.raises(ValueError, match="step"):
            call()


def test_verify_finds_a_flipped_bit():
    data = bytearray(tc.dumps({"x": X}, "npz"))
    tc.verify(io.BytesIO(data))
    data[data.index(X.tobytes())] ^= 1
    for call in (lambda: tc.verify(io.BytesIO(data)), lambda: tc.loads(data)):
        with pytest.raises(ValueError, match="CRC") as caught:
            call()
        assert (caught.value.kind, caught.value.tensor) == ("checksum", "x")
    assert (tc.loads(data, verify=False)["x"] != X).sum() == 1


def holding_itself():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("call", "built_in", "message"),
    [
        (lambda: tc.load("missing.npy"), FileNotFoundError, "missing.npy"),
        (lambda: tc.save("no/folder.npy", X), FileNotFoundError, "folder.npy"),
        (lambda: tc.save("a.npy/x.npy", X), NotADirectoryError, "x.npy"),
        (lambda: tc.open("a.npy")["b"], KeyError, 'the file holds "a"'),
        (lambda: tc.open("a.npy")["a"][4], IndexError, "out of bounds"),
        (lambda: tc.loads(b""), ValueError, "empty"),
        (lambda: tc.loads(tc.dumps(X, "npy")[:-1]), ValueError, "truncated"),
        (lambda: tc.loads("a.npy"), TypeError, "go to load"),
        (lambda: tc.load(tc.dumps(X, "npy")), TypeError, "go to loads"),
        (lambda: tc.load(io.StringIO()), TypeError, '"rb"'),
        (lambda: tc.load("a.npy", framework="jax"), ValueError, "unknown framework"),
        (lambda: tc.load("a.npy", device="cuda"), ValueError, "torch"),
        (lambda: tc.load("a.npy", limits={"rank": 1}), ValueError, "limit"),
        (lambda: tc.load("a.npy", dtype="i8"), ValueError, "full name"),
        (lambda: tc.load("a.npy", dtype="float33"), ValueError, "unknown dtype"),
        (lambda: tc.convert(tc.open("a.npy")["a"], "a.npy"), TypeError, "not LazyTensor"),
        (lambda: tc.save("a.npy", np.float32), TypeError, "type cannot be saved"),
        (lambda: tc.save("a.npy", X, compression="rar"), ValueError, "unknown compression"),
        (lambda: tc.save("a.npy", X, max_shard_size="big"), ValueError, "size"),
        (lambda: tc.save("a.npy", X.astype(ml_dtypes.bfloat16)), ValueError, "cannot hold bfloat16"),
        (lambda: tc.save("a.npy", np.zeros(2, ml_dtypes.int4)), ValueError, "cannot hold int4"),
        (lambda: tc.save("a.npy", X.astype(object)), TypeError, "no pickle"),
        (lambda: tc.save("a.npy", np.ma.masked_less(X, 3)), TypeError, "mask"),
        (lambda: tc.save("a.npy", {"a": [X, range(2)]}), TypeError, '"a/1": range cannot be saved'),
        (lambda: tc.save("a.npy", {...: X}), TypeError, "key Ellipsis"),
        (lambda: tc.save("a.npy", {"n": 2**128}), ValueError, "128 bits"),
        (lambda: tc.save("a.npy", holding_itself()), ValueError, "holds itself"),
    ],
)
def test_errors_are_ours_and_built_in_and_leave_the_old_file(call, built_in, message):
    np.save("a.npy", X)
    with pytest.raises(built_in, match=message) as caught:
        call()
    copy = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(copy, tc.Error)
    assert (type(copy), str(copy), copy.kind) == (type(caught.value), str(caught.value), caught.value.kind)
    assert_same(np.load("a.npy"), X)


def test_errors_of_the_system_have_its_attributes():
    with pytest.raises(OSError) as caught:
        tc.load("missing.npy")
    assert (caught.value.errno, caught.value.filename) == (errno.ENOENT, "missing.npy")


def test_the_command_runs():
    np.save("x.npy", X)
    command = [sys.executable, "-m", "tensorcask", "ls"]
    assert "[4, 6]" in subprocess.run([*command, "x.npy"], capture_output=True, text=True, check=True).stdout
    assert subprocess.run([*command, "missing.npy"], capture_output=True).returncode == 1
