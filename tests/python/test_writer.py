"""Writer: dicts of rows, strings, and commits that survive a kill."""

import io
import os
import random
import signal
import subprocess
import sys
import time

import h5py
import ml_dtypes
import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

import tensorcask as tc

pytestmark = pytest.mark.usefixtures("in_tmp_path")
TEXT = ["", "a", "größer", "b", "the longest of all", "c"]


def batch(step):
    return {"x": np.full((2, 300), step, np.float32), "y": np.array([step, step])}


def steps_in(path):
    """How many batches the file has, all of which are whole."""
    loaded = tc.load(path)
    x = loaded["x"] if isinstance(loaded, dict) else loaded
    expected = np.arange(len(x) // 2).repeat(2)
    assert np.array_equal(x, np.broadcast_to(expected[:, None], (len(expected), 300)))
    assert not isinstance(loaded, dict) or np.array_equal(loaded["y"], expected)
    return len(x) // 2


@pytest.mark.parametrize(
    "suffix", ["cask", "npy", "npy.gz", "zarr", "npz", "safetensors", "h5", "parquet", "pt", "arrow"]
)
def test_the_file_has_what_was_committed(suffix):
    path, names = f"x.{suffix}", "x" if "npy" in suffix else "xy"
    tc.save(path, {"x": np.zeros(1)})
    with pytest.raises(ZeroDivisionError), tc.Writer(path) as writer:
        for step in range(5):
            writer.append({name: batch(step)[name] for name in names})
            if step in (0, 2, 3):
                writer.commit()
                writer.commit()
                assert steps_in(path) == step + 1
        raise ZeroDivisionError
    assert steps_in(path) == 4
    with tc.Writer(path, append=True) as writer:
        with pytest.raises(tc.Error, match=r"each row so far is float32 of shape \[300\]"):
            writer.append("x", np.zeros((1, 3), np.float32))
        writer.append({name: batch(4)[name] for name in names})
    assert steps_in(path) == 5


@pytest.mark.parametrize("suffix", ["cask", "npy", "zarr", "safetensors"])
@pytest.mark.filterwarnings("ignore:.*belong to no array")
def test_a_killed_writer_leaves_a_commit_to_go_on_from(suffix):
    path, rng, steps = f"x.{suffix}", random.Random(0), 0
    script = f"""if True:
        import itertools, sys, numpy as np, tensorcask as tc
        writer = tc.Writer({path!r}, append=sys.argv[1] != "0")
        for step in itertools.count(int(sys.argv[1])):
            rows = {{"x": np.full((2, 300), step, np.float32), "y": [step, step]}}
            writer.append({"'x', rows['x']" if suffix == "npy" else "rows"})
            if step % 3 == 2:
                writer.commit()
                print(step + 1, flush=True)
    """
    for _ in range(2):
        with subprocess.Popen([sys.executable, "-c", script, str(steps)], stdout=-1) as process:
            try:
                reported = [process.stdout.readline() for _ in range(2)]
                time.sleep(rng.uniform(0, 0.03))
            finally:
                process.kill()
            committed = int([*reported, *process.stdout][-1])
        assert process.returncode == -signal.SIGKILL
        steps = steps_in(path)
        assert steps in (committed, committed + 3)


def test_a_commit_adds_to_a_cask_in_place():
    options = {"attributes": {"late": {"units": "K"}}, "chunks": {"group/x": (4, 300)}, "metadata": {"by": "me"}}
    with tc.Writer("x.cask", "auto", **options) as writer:
        writer.add("config", {"shape": (1, 2), "history": [0.5]})
        writer.append("group", batch(0))
        writer.commit()
        inode = os.stat("x.cask").st_ino
        writer.append({"group": batch(1)})
        writer.commit()
        writer.append("late", torch.ones(2, dtype=torch.bfloat16))
        writer.append("group/y", [2])
    file = tc.open("x.cask")
    assert (os.stat("x.cask").st_ino, file.metadata, file["late"].attrs) == (inode, {"by": "me"}, {"units": "K"})
    assert (file.load("config"), file["group/x"].chunks) == ({"shape": (1, 2), "history": [0.5]}, (4, 300))
    assert (file["group"]["y"][:].tolist(), file["late"].dtype) == ([0, 0, 1, 1, 2], ml_dtypes.bfloat16)


def test_a_sharded_set_is_committed_whole():
    with tc.Writer("x.safetensors", max_shard_size=3000) as writer:
        for step in range(3):
            writer.append(batch(step))
            writer.commit()
            assert steps_in("x.safetensors") == step + 1


@pytest.mark.parametrize("suffix", ["cask", "npz", "zarr", "h5", "parquet"])
@pytest.mark.parametrize("commits", [False, True])
def test_strings_of_any_length(suffix, commits):
    with tc.Writer(f"x.{suffix}") as writer:
        for rows in np.split(np.arange(6), [0, 1, 3, 4, 4]):
            writer.append({"text": [TEXT[row] for row in rows], "n": rows})
            if commits:
                writer.commit()
    assert tc.Dataset(f"x.{suffix}")[:]["text"].tolist() == TEXT
    if suffix == "parquet":
        assert pq.read_table("x.parquet").to_pydict() == {"text": TEXT, "n": list(range(6))}
    if suffix == "h5":
        with h5py.File("x.h5") as file:
            assert file["text"].asstr()[:].tolist() == TEXT


def test_a_refused_batch_adds_nothing():
    x, y = batch(1).values()
    with tc.Writer("x.cask") as writer:
        writer.append(batch(0))
        for arguments, message in [
            ([{"x": x, "y": y[:1]}], "'y' has 1 rows, but 'x' has 2"),
            ([{"x": x, "y": y.astype(float)}], '"y": each row so far is int64'),
            ([{"x": x, "z": y}], r"the batch has \['x', 'z'\], but earlier ones had \['x', 'y'\]"),
            ([{"x": x}], "must always come together"),
            ([{"x": x, "y": 1}], "put a single value in a list"),
            ([{"x": x, "y": ["a", None]}], "mix str with None"),
            ([{"x": x, "y": [[1], []]}], "differ in shape"),
            (["text", "abc"], "put a single value in a list"),
            (["text", ["a\0"]], "ends in NUL"),
            (["text", [["a\0"]]], "ends in NUL"),
            (["text", [["a", 1]]], "mix str with 1"),
            (["ids", [2**63 + 1, -1]], "rounds 9223372036854775809"),
            (["ids", [[2**53 + 1, 0.5]]], "rounds 9007199254740993"),
            (["ids", [np.ma.array([1, 2], mask=[0, 1])]], "lose its mask"),
            (["ids", [torch.ones(1), torch.ones(2)]], "differ in shape"),
            ([x], "a name and its rows, or one dict"),
        ]:
            with pytest.raises(tc.Error, match=message):
                writer.append(*arguments)
        writer.append(batch(1))
    assert (steps_in("x.cask"), list(tc.open("x.cask"))) == (2, ["x", "y"])


def test_a_writer_that_goes_on_refuses_a_batch_with_a_new_name():
    tc.save("x.cask", batch(0))
    x, y = batch(1).values()
    with tc.Writer("x.cask", append=True) as writer:
        with pytest.raises(tc.Error, match='"x" has rows already, but "z" has none'):
            writer.append({"x": x, "z": y})
        writer.append(batch(1))
    assert (steps_in("x.cask"), list(tc.open("x.cask"))) == (2, ["x", "y"])


@pytest.mark.parametrize("path", ["x.cask", "x.npz", "x.zarr"])
def test_a_writer_that_goes_on_refuses_a_batch_that_lacks_a_column(path):
    two = np.zeros(2)
    tc.save(path, {"train": {"x": two, "y": two, "mean": np.zeros(5)}, "test": {"x": two}})
    with tc.Writer(path, append=True) as writer:
        with pytest.raises(tc.Error, match="the batch lacks 'train/y'"):
            writer.append({"train": {"x": two}})
        writer.append({"train": {"x": two, "y": two}})
    with tc.Writer(path, append=True) as writer:
        writer.append("train/x", two)
    lengths = {name: len(it) for name, it in tc.open(path).items()}
    assert lengths == {"train/x": 6, "train/y": 4, "train/mean": 5, "test/x": 2}


def test_rows_may_be_a_list_of_torch_tensors_or_a_range():
    loss = torch.ones((), dtype=torch.bfloat16, requires_grad=True)
    with tc.Writer("x.cask") as writer:
        writer.append({"loss": [loss, loss * 2], "step": range(2)})
    loaded = tc.load("x.cask", "torch")
    assert (loaded["loss"].dtype, loaded["loss"].tolist(), loaded["step"].tolist()) == (torch.bfloat16, [1, 2], [0, 1])


def test_commits_that_cannot_hold_are_refused():
    with tc.Writer(io.BytesIO()) as writer, pytest.raises(tc.Error, match="commit needs a path"):
        writer.commit()
    writer = tc.Writer("x.cask")
    writer.append(batch(0))
    writer.commit()
    os.rename("x.cask", "moved.cask")
    writer.append(batch(1))
    with pytest.raises(FileNotFoundError, match="has been removed"):
        writer.commit()
    os.rename("moved.cask", "x.cask")
    writer.commit()
    writer.append(batch(2))
    with pytest.warns(tc.LossWarning, match="after the last commit"):
        del writer
    assert steps_in("x.cask") == 2
