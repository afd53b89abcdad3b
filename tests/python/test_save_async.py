"""save_async: the snapshot, the order of saves, and where their failures go."""

import io
import os
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import Future
from pathlib import Path

import numpy as np
import pytest
import torch

import tensorcask as tc
from tensorcask import _background

pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.fixture
def gate():
    """Holds later saves back until it is called: the first one writes to a pipe that nobody reads yet."""
    os.mkfifo("gate")
    path, first = os.path.abspath("gate"), tc.save_async("gate", np.ones(1), format="npy")

    def release():
        if not first.done():
            Path(path).read_bytes()
        first.result()

    yield release
    release()


@pytest.mark.parametrize("name", ["x.cask", "x.pt", "x.safetensors", "x.dcp"])
def test_the_file_is_what_save_would_have_written_at_the_call(gate, name, monkeypatch):
    weight, rates = torch.arange(6.0).view(2, 3), [0.1]
    state = {"w": weight, "tied": weight, "t": weight.T, "rates": rates, "swapped": np.arange(3, dtype=">i4")}
    options = {"metadata": {"mean": weight[0]}, "chunks": {"w": (1, 3)}} if name == "x.cask" else {}
    Path("now").mkdir()
    tc.save(f"now/{name}", state, **options)
    saving = tc.save_async(name, state, **options)
    assert isinstance(saving, Future) and not saving.done()
    weight.zero_().resize_(1000)
    rates.clear()
    state["swapped"] += 1
    monkeypatch.chdir("now")
    gate()
    assert saving.result() is None
    written = [".metadata", "__0_0.distcp"] if name == "x.dcp" else [""]
    assert all(Path("..", name, file).read_bytes() == Path(name, file).read_bytes() for file in written)


def test_an_open_file_may_be_closed_and_replaced_meanwhile(gate):
    tc.save("a.cask", {"x": np.ones(2)}, metadata={"by": "me"})
    with tc.open("a.cask") as file:
        saves = [tc.save_async("b.cask", file), tc.save_async("c.cask", {"y": file["x"]})]
    tc.save("a.cask", {"x": np.zeros(2)})
    gate()
    assert [saving.result() for saving in saves] == [None, None]
    assert (tc.open("b.cask").metadata, tc.load("b.cask")["x"].sum(), tc.load("c.cask")["y"].sum()) == (
        {"by": "me"},
        2,
        2,
    )


def test_saves_to_one_path_land_in_order_whatever_the_call(gate):
    Path("link.npy").symlink_to("x.npy")
    seen = []
    for step, (path, size) in enumerate([("x.npy", 1 << 20), ("./link.npy", 1), ("x.npy", 9)]):
        tc.save_async(path, np.full(size, step)).add_done_callback(lambda _: seen.append(np.load("x.npy")[0]))
    assert tc.save_async("x.npy", np.full(1, 9)).cancel()
    threading.Timer(0.1, gate).start()
    tc.append("link.npy", np.full(1, 3))
    assert seen == [0, 1, 2] and np.load("x.npy").tolist() == [2] * 9 + [3]


def test_snapshots_do_not_pile_up(gate, monkeypatch):
    monkeypatch.setattr(_background, "_MAX_PENDING_BYTES", 100)
    tc.save_async("a.npy", np.ones(100))
    threading.Timer(0.1, gate).start()
    last = tc.save_async("b.npy", np.ones(100))
    assert len(_background._queue.saves) <= 2 and last.result() is None


def test_a_failure_reaches_the_future_and_stops_no_later_save():
    tc.save("x.safetensors", {"x": np.ones(1)})
    refused, lost = tc.save_async("x.safetensors", {"x": np.array(["a"])}), tc.save_async("no/x.npy", np.ones(1))
    assert tc.save_async("y.npy", np.ones(1)).result() is None
    assert refused.exception().kind == "lossy" and tc.load("x.safetensors")["x"] == 1
    with pytest.raises(FileNotFoundError):
        lost.result()
    for path, obj in (("x.cask", object()), (io.BytesIO(), 1)):
        with pytest.raises(TypeError):
            tc.save_async(path, obj)


FAIL, SAVE = 'tc.save_async("no/x.npy", x)', 'tc.save_async("x.npy", x)'
PROGRAMS = {
    "exit waits": (SAVE, 0),
    "exit waits after an exception": (f"{SAVE}; raise SystemExit(3)", 3),
    "a save from atexit": (f"atexit.register(lambda: {SAVE})", 0),
    "a forked child does not wait": (
        f"{SAVE}; pid = os.fork(); os.waitpid(pid, 0) if pid else tc.save_async('y.npy', x)",
        0,
    ),
    "asked": (f"{FAIL}.exception(); {SAVE}", 0),
    "asked by a callback": (f"{FAIL}.add_done_callback(lambda it: it.exception()); {SAVE}", 0),
    "dropped": (f"{FAIL}; {SAVE}", 1),
    "kept": (f"kept = {FAIL}; {SAVE}", 1),
    "in a child of multiprocessing": (
        f"child = multiprocessing.get_context('fork').Process(target=lambda: ({FAIL}, {SAVE}))\n"
        "child.start(); child.join(); raise SystemExit(child.exitcode)",
        1,
    ),
}


@pytest.mark.parametrize(("code", "status"), PROGRAMS.values(), ids=PROGRAMS)
def test_the_exit_waits_and_tells_of_failures_that_nobody_saw(code, status):
    start = """
        import atexit, multiprocessing, os
        atexit.register(print, "tidied")
        import numpy as np, tensorcask as tc
        x = np.ones(1 << 20)
    """
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(start) + code], capture_output=True, text=True, timeout=60
    )
    assert done.returncode == status and "tidied" in done.stdout and np.load("x.npy").size == 1 << 20
    assert done.stderr.count("no/x.npy failed") == len(done.stderr.splitlines()) == (status == 1)


def test_a_dropped_futures_failure_is_printed_at_once():
    code = f"import os, numpy as np, tensorcask as tc; x = np.ones(1); {FAIL}; {SAVE}.result(); os._exit(0)"
    assert "No such file" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr


def test_a_callback_that_exits_holds_no_later_save_back():
    code = f"""if True:
        import os, sys, numpy as np, tensorcask as tc
        x = np.ones(1)
        os.mkfifo("gate")
        tc.save_async("gate", x, format="npy").add_done_callback(lambda _: sys.exit(1))
        {SAVE}
        open("gate", "rb").read()
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=60)
    assert done.returncode == 1 and "callback" in done.stderr and np.load("x.npy") == 1


@pytest.mark.filterwarnings("ignore::tensorcask.LossWarning")
@pytest.mark.parametrize("later", ["out/", "out/model.safetensors.index.json"])
def test_a_save_waits_for_those_that_it_replaces(gate, later):
    Path("out").mkdir()
    tc.save("new.safetensors", {"a.weight": np.ones(2)})
    earlier = tc.save_async("out/model.safetensors", {"a.weight": np.zeros(2)})
    threading.Timer(0.1, gate).start()
    tc.convert("new.safetensors", later)
    earlier.result()
    assert tc.load("out")["a.weight"].sum() == 2
