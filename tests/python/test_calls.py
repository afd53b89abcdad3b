"""load, save, loads, dumps, convert, append, verify and Writer."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tensorcask as tc

pytestmark = pytest.mark.usefixtures("in_tmp_path")
X = np.arange(24, dtype=np.float32).reshape(4, 6)


@pytest.mark.parametrize("format", ["npz", "safetensors"])
def test_arrays_come_back_writable(format):
    tc.save(f"a.{format}", {"x": X, "t": X.T, "big": X.astype(">i2")[::-1, ::2]})
    for back in (tc.load(f"a.{format}"), tc.loads(tc.dumps(tc.open(f"a.{format}"), format))):
        assert_array_equal(back["x"], X, strict=True)
        assert_array_equal(back["t"], X.T, strict=True)
        assert_array_equal(back["big"], X.astype("i2")[::-1, ::2], strict=True)
        assert back["x"].flags.writeable


def test_convert_casts_floats_only():
    np.savez("a.npz", x=X, ids=np.arange(3))
    tc.convert("a.npz", "b.safetensors", dtype="bf16")
    assert {name: str(t.dtype) for name, t in tc.open("b.safetensors").items()} == {"x": "bfloat16", "ids": "int64"}


def test_errors_are_ours_and_built_in():
    with pytest.raises(FileNotFoundError) as caught:
        tc.load("missing.npy")
    assert isinstance(caught.value, tc.Error)
    assert (caught.value.errno, caught.value.filename, caught.value.kind) == (2, "missing.npy", "not_found")
    with pytest.raises(TypeError, match='"a/1": set cannot be saved'):
        tc.save("a.npz", {"a": [X, set()]})


def test_the_command_runs():
    np.save("x.npy", X)
    command = [sys.executable, "-m", "tensorcask", "ls"]
    assert "[4, 6]" in subprocess.run([*command, "x.npy"], capture_output=True, text=True, check=True).stdout
    assert subprocess.run([*command, "missing.npy"], capture_output=True).returncode == 1
