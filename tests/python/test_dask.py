import io
import json
import os
import pickle
import subprocess
import sys

import dask.array
import h5py
import ml_dtypes
import numpy as np
import pyarrow.parquet
import pytest
import safetensors.numpy
import zarr
from dask.base import tokenize

import tensorcask as tc
import tensorcask.dask

pytestmark = pytest.mark.usefixtures("in_tmp_path")
X = np.arange(1000 * 768, dtype=np.float32).reshape(1000, 768)


def test_chunks_line_up_with_the_file_s():
    tc.save("x.cask", {"x": X}, compression="lz4")
    np.save("fortran.npy", np.asfortranarray(X))
    np.savez_compressed("stream.npz", x=X[:400])
    # 128 rows of 3 KiB are three chunks of 128 KiB.
    cases = [("x.cask", "x", (256, 768)), ("fortran.npy", "fortran", (1000, 250)), ("stream.npz", "x", (400, 768))]
    for path, name, chunk in cases:
        array = tc.open(path)[name].to_dask("1MB")
        assert array.chunksize == chunk
        assert np.array_equal(array.compute(), X[: len(array)])
    halves = tc.open("x.cask", framework="torch")["x"].astype("float16").to_dask((300, 400))
    with np.errstate(over="ignore"):
        assert np.array_equal(halves[::-7, 5].compute(), X[::-7, 5].astype(np.float16))


@pytest.mark.parametrize("shape", [(), (0, 3), (3, 0), (1, 1)])
def test_small_shapes(shape):
    tc.save("x.npy", np.ones(shape))
    array = tc.open("x.npy")["x"].to_dask()
    tc.dask.save("y.cask", {"x": array})
    assert np.array_equal(tc.load("y.cask")["x"], np.ones(shape))


def test_a_graph_holds_no_data_and_refuses_a_changed_file():
    tc.save("x.npy", X)
    os.utime("x.npy", (0, 0))
    array = tc.open("x.npy")["x"].to_dask()
    pickled = pickle.dumps(array)
    assert len(pickled) < 10_000
    tc.save("x.npy", X + 1)
    assert tc.open("x.npy")["x"].to_dask().name != array.name
    with pytest.raises(OSError, match="has changed"):
        pickle.loads(pickled).compute()


def test_a_lazy_tensor_has_one_token_for_as_long_as_its_file_stays():
    tc.save("x.npz", {"x": X, "y": X})
    os.utime("x.npz", (0, 0))
    file = tc.open("x.npz")
    x = file["x"]
    views = [x, file["y"], x.T, x.astype("f2"), x.view[:5], x.view[np.arange(5)], tc.concatenate([x, X[:1]])]
    with dask.config.set({"tokenize.ensure-deterministic": True}):
        tokens = [tokenize(view) for view in [*views, tc.concatenate([x, X[1:2]])]]
    assert len(set(tokens)) == 8 and tokens[:7] == [tokenize(pickle.loads(pickle.dumps(view))) for view in views]
    script = "import dask.base, tensorcask as tc; print(dask.base.tokenize(tc.open('x.npz')['x'].T))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == tokens[2]
    name = dask.array.from_array(x).name
    assert dask.array.from_array(tc.open("x.npz")["x"]).name == name
    tc.save("x.npz", {"x": -X, "y": X})
    assert dask.array.from_array(tc.open("x.npz")["x"]).name != name
    one, other = (tc.open(io.BytesIO(tc.dumps({"x": rows}, "npz")))["x"] for rows in X[:2, :, None])
    assert tokenize(one) == tokenize(one) != tokenize(other) and one.to_dask().name == one.to_dask().name


@pytest.mark.parametrize(("name", "files"), [("m.cask", 5), ("m.safetensors", 1)])
def test_a_save_replaces_the_old_one_only_when_it_is_whole(name, files):
    def failing(block, block_id):
        return block if block_id[0] == 0 else 1 / 0

    array = dask.array.from_array(X, (400, 500))
    tc.save(name, {"old": X[:1]})
    for scale in (1, 2):
        tc.dask.save(name, {"x": array * scale, "bias": X[0]}, metadata={"format": "np"})
        assert len(os.listdir()) == files
    with pytest.raises(ZeroDivisionError):
        tc.dask.save(name, {"x": array.map_blocks(failing, meta=X[:0])})
    file = tc.open(name)
    assert np.array_equal(file["x"][390:410], 2 * X[390:410]) and file.metadata["format"] == "np"
    with pytest.raises(ValueError, match="cannot hold bfloat16"):
        tc.dask.save("m.npz", array.astype(ml_dtypes.bfloat16))


READERS = {
    "x.safetensors": lambda path: safetensors.numpy.load_file(path)["x"],
    "x.npy": np.load,
    "x.npz": lambda path: np.load(path)["x"],
    "x.h5": lambda path: h5py.File(path)["x"][:],
    "x.parquet": lambda path: pyarrow.parquet.read_table(path)["x"].to_pylist(),
}


@pytest.mark.parametrize("name", READERS)
def test_other_programs_read_what_the_workers_save(name):
    tc.dask.save(name, dask.array.from_array(X[:100, :8], (30, 5)))
    assert os.listdir() == [name] and np.array_equal(READERS[name](name), X[:100, :8])


def test_a_set_of_safetensors_has_the_standard_index():
    def loaded():
        with open("m.safetensors.index.json") as index:
            places = json.load(index)["weight_map"]
        assert len(os.listdir()) == 3
        return {name: safetensors.numpy.load_file(file)[name] for name, file in places.items()}

    array = dask.array.from_array(X, 400)
    tc.dask.save("m.safetensors", {"a": array, "b": -array}, max_shard_size=X.nbytes)
    assert np.array_equal(loaded()["b"], -X)
    sources = {"../a.npz": {"a": X[:2]}, "../b.npz": {"b": X[:3]}, "../c.npz": {"a": X[2:5]}}
    os.mkdir("out")
    os.chdir("out")
    for path, arrays in sources.items():
        np.savez(path, **arrays)
    tc.dask.convert(list(sources)[:2], "m.safetensors")
    assert np.array_equal(loaded()["b"], X[:3])
    tc.dask.convert(list(sources), "m.safetensors", metadata={"by": "me"})
    assert os.listdir() == ["m.safetensors"] and tc.open("m.safetensors").metadata == {"by": "me"}
    assert np.array_equal(safetensors.numpy.load_file("m.safetensors")["a"], X[:5])


def test_a_set_whose_index_has_lists_of_files_opens_and_converts_to_a_plain_file():
    files = [f"m-0badcafe-0000{number}-of-00002.safetensors" for number in (1, 2)]
    for file, rows in zip(files, np.split(X, 2), strict=True):
        safetensors.numpy.save_file({"x": rows}, file)
    with open("m.safetensors.index.json", "w") as index:
        json.dump({"metadata": {"total_size": X.nbytes}, "weight_map": {"x": files}}, index)
    assert np.array_equal(tc.load("m.safetensors")["x"], X)
    tc.convert("m.safetensors", "m.safetensors")
    assert os.listdir() == ["m.safetensors"] and np.array_equal(safetensors.numpy.load_file("m.safetensors")["x"], X)


def test_converting_reports_losses_and_rows_that_do_not_fit():
    tc.save("a.cask", {"a": X[:2], "step": None})
    tc.save("b.cask", {"b": X[:3], "a": X[2:4]})
    tc.save("c.cask", {"a": X[:2, :5]})
    with pytest.warns(tc.LossWarning, match="step"):
        tc.dask.convert(["a.cask", "b.cask"], "all.npz")
    with pytest.raises(TypeError, match="cannot follow"):
        tc.dask.convert(["b.cask", "c.cask"], "all.npz")
    loaded = tc.load("all.npz")
    assert np.array_equal(loaded["a"], X[:4]) and np.array_equal(loaded["b"], X[:3])


def test_sources_of_any_shape_keep_their_names_and_nothing_is_lost():
    tc.save("nested.cask", {"model": {"w": X[:2]}, "step": 1})
    tc.save("other.cask", {"step": 2})
    np.save("lone.npy", X[:3])
    tc.dask.convert(["nested.cask", "lone.npy"], "all.cask")
    refused = [
        (lambda: tc.dask.convert([], "all.cask"), "nothing to write"),
        (lambda: tc.dask.convert(["nested.cask", "other.cask"], "all.cask"), "differs"),
        (lambda: tc.dask.convert(["lone.npy"], "all.npy"), "no names"),
        (lambda: tc.dask.save("all.cask", {"a": {"b": X}}), "flat dict"),
    ]
    for call, cause in refused:
        with pytest.raises(ValueError, match=cause):
            call()
    assert sorted(tc.load("all.cask")) == ["lone", "model/w", "step"]


@pytest.mark.parametrize(
    ("blocks", "chunks", "stored"),
    [
        ((400, 500), None, ((400, 500), None)),
        ((1000, 768), None, ((500, 384), None)),
        (((1, 600, 399), 100), (64, 64), ((64, 64), None)),
        ((100, 768), (10, 32), ((10, 32), (1000, 768))),
    ],
)
def test_the_workers_write_the_chunks_of_a_store(blocks, chunks, stored):
    tc.dask.save("x.zarr", dask.array.from_array(X, blocks), "lz4", chunks=chunks)
    theirs = zarr.open("x.zarr")
    assert (theirs.chunks, theirs.shards) == stored
    assert np.array_equal(theirs[-20:], X[-20:]) and np.array_equal(tc.load("x.zarr"), X)


def test_a_store_takes_any_tree_and_refuses_blocks_that_break_their_word():
    array = dask.array.from_array(X[:4], 2)[:, :4]
    tc.dask.save("x.zarr", {"a": {"b": array, "none": array[:0]}, "sum": array.sum(), "plain": X[0], "step": 3})
    refused = [
        (array.map_blocks(lambda block: block[:1], meta=X[:0]), "has the shape"),
        (array.map_blocks(lambda block: block.astype(int), dtype="f4", meta=X[:0]), "int64"),
        (array[array > 3], "compute_chunk_sizes"),
    ]
    for wrong, cause in refused:
        with pytest.raises(ValueError, match=cause):
            tc.dask.save("x.zarr", wrong)
    loaded = tc.load("x.zarr")
    assert np.array_equal(loaded["a"]["b"], X[:4, :4]) and (loaded["sum"], loaded["step"]) == (X[:4, :4].sum(), 3)
    assert os.listdir() == ["x.zarr"]
