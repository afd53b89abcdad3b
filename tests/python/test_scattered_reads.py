"""Random rows and columns, which are copied from a mapping: right values, checksums, and files that are cut."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import tensorcask as tc

pytestmark = pytest.mark.usefixtures("in_tmp_path")
X = np.arange(4000 * 6 * 64, dtype=np.int32).reshape(4000, 6, 64)
ROWS = np.random.default_rng(0).integers(len(X), size=1500)


def opened(path):
    # What a fresh file has passed is not remembered, since a write might not change its time.
    time.sleep(0.06)
    return tc.open(path)["x"]


def is_mapped(path):
    return sys.platform != "linux" or os.path.abspath(path) in Path("/proc/self/maps").read_text()


@pytest.mark.parametrize("kind", ["npy", "fortran", "npz", "h5", "cask", "grown"])
def test_they_are_those_of_numpy(kind):
    path = {"fortran": "x.npy", "grown": "x.cask"}.get(kind, f"x.{kind}")
    if kind == "fortran":
        np.save(path, np.asfortranarray(X))
    for part in {"fortran": [], "grown": np.split(X, [1, 1500])}.get(kind, [X]):
        tc.append(path, {"x": part, "other": part[:, 0]} if kind == "grown" else {"x": part})
    x, rng = opened(path), np.random.default_rng(1)

    def item(length):
        ends = sorted(rng.integers(length + 1, size=2).tolist())
        return [int(rng.integers(length)), slice(*ends), slice(None, None, int(rng.choice([1, -1, 3, -5])))][
            rng.integers(3)
        ]

    indices = [
        ROWS.tolist(),
        ROWS[::-2] - len(X),
        ROWS[:1],
        ROWS[:0],
        ROWS,
        ROWS,
        np.s_[:, 2, 7],
        np.s_[::-1, :, 3],
        np.s_[ROWS, 1],
        np.s_[:, [5, 0], 9:11],
        np.s_[ROWS, :, 0],
    ]
    for index in (*indices, *(tuple(map(item, X.shape)) for _ in range(20))):
        np.testing.assert_array_equal(x[index], X[index], strict=True)
    assert is_mapped(path)


@pytest.mark.parametrize("appends", [1, 2])
def test_damage_is_noticed_in_a_chunk_that_has_passed(appends):
    for part in np.split(X, appends):
        tc.append("x.cask", {"x": part})
    x, damaged = opened("x.cask"), int(ROWS[0])
    for _ in range(3):
        x[ROWS]
    before = os.stat("x.cask")
    with open("x.cask", "r+b") as file:
        os.pwrite(file.fileno(), b"\xff", file.read().index(X[damaged].tobytes()) + 3)
    os.utime("x.cask", ns=(before.st_atime_ns, before.st_mtime_ns))
    far = ROWS[abs(ROWS - damaged) > 100]
    for wait in (0, 0.06, 0):
        time.sleep(wait)
        for index in (ROWS, np.s_[:, 0, 0]):
            with pytest.raises(tc.Error, match="checksum"):
                x[index]
        assert np.array_equal(x[far], X[far])


@pytest.mark.parametrize("path", ["x.npy", "x.cask"])
@pytest.mark.parametrize("verify", [True, False])
@pytest.mark.parametrize("index", [np.append(ROWS, -1), np.s_[:, -1, -1]], ids=["rows", "column"])
def test_a_cut_file_is_an_error(path, verify, index):
    tc.save(path, {"x": X})
    time.sleep(0.06)
    x = tc.open(path, verify=verify)["x"]
    assert np.array_equal(x[index], X[index])
    assert is_mapped(path)
    end = Path(path).read_bytes().index(X[-1].tobytes()) + X[-1].nbytes
    # The first cut lies within a page, where nothing faults.
    for size in (end - 4, 5000):
        os.truncate(path, size)
        with pytest.raises(tc.Error, match=r"shrunk|truncated"):
            x[index]


def test_the_process_keeps_its_own_handler_of_bus_errors():
    np.save("x.npy", X)
    script = """if True:
        import faulthandler, os, numpy as np, tensorcask as tc
        x, mapped = tc.open("x.npy")["x"], np.load("x.npy", mmap_mode="r")
        x[:, 0, 0]
        faulthandler.enable()
        os.truncate("x.npy", 5000)
        try:
            x[:, 0, 0]
        except tc.Error:
            print("refused", flush=True)
        mapped.sum()
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.returncode) == ("refused\n", -signal.SIGBUS)
    assert "Bus error" in done.stderr
