"""Threads, signals, forks and imports."""

import io
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import tensorcask as tc
from arrays import assert_same, random_array

pytestmark = pytest.mark.usefixtures("in_tmp_path")
BIG = random_array("u1", (64, 1 << 16))


def test_the_gil_is_released():
    # Each end of a pipe waits for the other, so with the GIL held this would never end.
    script = """
import os, threading, numpy as np, tensorcask as tc
os.mkfifo("pipe.npy")
threading.Thread(target=tc.save, args=("pipe.npy", np.arange(1 << 20))).start()
assert tc.load("pipe.npy")[-1] == (1 << 20) - 1
assert not {"torch", "scipy", "dask", "pyarrow", "ml_dtypes"} & __import__("sys").modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)


def write_in_pieces(path, array):
    with tc.Writer(path, "deflate") as writer:
        writer.add("x", array)


@pytest.mark.parametrize("call", [tc.save, write_in_pieces])
def test_ctrl_c_stops_a_long_write_and_leaves_the_old_file(call):
    tc.save("a.npz", {"x": BIG[0]})
    endless = np.broadcast_to(BIG[0], (1 << 15, 1 << 16))
    threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        call("a.npz", endless)
    assert_same(tc.load("a.npz")["x"], BIG[0])
    assert os.listdir() == ["a.npz"]


def test_ctrl_c_stops_a_long_read():
    class Slow(io.BytesIO):
        reads = 0

        def read(self, size):
            self.reads += 1
            time.sleep(0.002)
            if self.reads == 30:
                os.kill(os.getpid(), signal.SIGINT)
            return super().read(size)

    source = Slow(tc.dumps({str(n): BIG[0, n:] for n in range(500)}, "safetensors"))
    with pytest.raises(KeyboardInterrupt):
        tc.load(source)
    assert source.reads < 500


def test_threads_share_a_file_and_a_writer():
    class Seekable(io.BytesIO):
        pass

    lazy = tc.open(Seekable(tc.dumps({"x": BIG}, "npz")))["x"]
    with tc.Writer("a.cask") as writer, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: writer.add(str(n), lazy[n:]), range(8)))
    for name, rows in tc.load("a.cask").items():
        assert_same(rows, BIG[int(name) :])


class Rows(torch.utils.data.Dataset):
    def __init__(self, lazy):
        self.lazy = lazy

    def __len__(self):
        return 4

    def __getitem__(self, n):
        tc.save(f"{n}.npz", self.lazy[n:], threads=2)
        return tc.load(f"{n}.npz", "torch", threads=2)[str(n)][0].clone()


@pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader")
def test_forked_workers_read_and_write_after_the_parent_has_used_threads():
    tc.save("a.cask", {"x": BIG}, threads=2)
    with open("a.cask", "rb") as file:
        for source in ("a.cask", file):
            lazy = tc.open(source, threads=2)["x"]
            assert_same(lazy, BIG)
            loader = torch.utils.data.DataLoader(Rows(lazy), num_workers=2, multiprocessing_context="fork", timeout=60)
            assert_same(torch.cat(list(loader)), BIG[:4])
