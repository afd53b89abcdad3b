"""A child that is forked while another thread reads can read too."""

import gzip
import io
import os
import signal
import threading
from pathlib import Path

import numpy as np
import pytest

import tensorcask as tc

pytestmark = [pytest.mark.usefixtures("in_tmp_path"), pytest.mark.filterwarnings("ignore:.*fork")]
ROWS = [np.arange(100_000 + extra) % 251 for extra in range(3)]


class Gated(io.BytesIO):
    """A file whose read number `stop_at` waits, in this process, until the gate opens."""

    def __init__(self, data):
        super().__init__(data)
        self.reads, self.stop_at, self.process = 0, None, os.getpid()
        self.waiting, self.gate = threading.Event(), threading.Event()

    def read(self, size):
        self.reads += 1
        if self.reads == self.stop_at and os.getpid() == self.process:
            self.waiting.set()
            self.gate.wait(60)
        return super().read(size)


def fork_during(read, source, number, in_child):
    """Forks while a thread is within its read of `source` that has this number, from 1."""
    source.stop_at = source.reads + number
    thread = threading.Thread(target=read)
    thread.start()
    assert source.waiting.wait(60)
    if (child := os.fork()) == 0:
        status = 1
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(20)
            in_child()
            status = 0
        finally:
            os._exit(status)
    source.gate.set()
    thread.join()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0


@pytest.mark.parametrize(
    ("format", "compression"),
    [("arrow", "zstd"), ("arrows", "lz4"), ("cask", "zstd"), ("cask", None), ("npz", "deflate"), ("hpt", "gzip")],
)
def test_at_each_read_of_a_tensor(format, compression):
    data = tc.dumps({"rows": ROWS}, format, compression=compression)

    def opened():
        source = Gated(data)
        return source, tc.open(source, threads=1)["rows/0"]

    source, tensor = opened()
    source.reads = 0
    tensor.read()
    for number in range(1, min(source.reads, 3) + 1):
        source, tensor = opened()
        fork_during(tensor.read, source, number, lambda t=tensor: np.testing.assert_array_equal(t.read(), ROWS[0]))


def test_an_iterator_that_was_in_use_is_refused_and_an_idle_one_goes_on():
    with tc.ShardWriter("a.tar") as writer:
        writer.write_rows({"cls": np.arange(3)})
    source = Gated(gzip.compress(Path("a.tar").read_bytes()))
    busy, idle = tc.samples(source), tc.samples("a.tar")
    next(idle)

    def in_child():
        assert [sample["cls"] for sample in idle] == [1, 2]
        with pytest.raises(tc.Error, match="when the process forked"):
            next(busy)

    fork_during(lambda: next(busy), source, 1, in_child)
    assert next(busy)["cls"] == 1
