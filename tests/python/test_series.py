"""Time series: steps are stacked, refused and truncated alike in every format."""

import os
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr
import zarr

import tensorcask as tc
from arrays import assert_same
from cask_reader import Reader

pytestmark = pytest.mark.usefixtures("in_tmp_path")
PATHS = ["run.cask", "run.zarr", "run.npz", "run.h5", "run.nc"]
every_format = pytest.mark.parametrize("path", PATHS)
X = np.linspace(0, 1, 4)


def step(number):
    return {"u": np.full((4, 3), number, np.float32), "t": number / 2, "log": {"n": number, "pair": (number, 1)}}


def stack(path, *numbers, **options):
    for number in numbers:
        tc.append(path, step(number), stack=True, sync=False, **options)


def assert_steps(file, numbers):
    assert_same(np.asarray(file["u"][...]), np.array([step(n)["u"] for n in numbers], np.float32).reshape(-1, 4, 3))
    assert_same(np.asarray(file["t"][...]), np.array(numbers) / 2)


def files_in():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def open_with_its_library(path):
    return {"cask": tc.open, "zarr": zarr.open_group, "npz": np.load}.get(path.split(".")[1], h5py.File)(path)


@every_format
@pytest.mark.parametrize("compression", [None, "auto"])
def test_steps_are_stacked_and_truncated(path, compression):
    tc.save(path, {"x": X}, compression)
    stack(path, 0, 1, 2, 3, compression=compression)
    assert tc.open(path)["log/pair"][...].tolist() == [[0, 1], [1, 1], [2, 1], [3, 1]]
    assert tc.open(path)["u"].dim_names[0] == "time"
    # As many steps as x has entries.
    tc.truncate(path, 3)
    assert_steps(tc.open(path), [0, 1, 2])
    stack(path, 7)
    assert_steps(open_with_its_library(path), [0, 1, 2, 7])
    dataset = xr.open_dataset(path, engine="tensorcask")
    assert (dataset.sizes["time"], dataset.u.dims[0], dataset.t.dims) == (4, "time", ("time",))
    tc.truncate(path, 0)
    assert_steps(tc.open(path), [])
    stack(path, 5)
    assert_steps(tc.open(path), [5])
    assert_same(tc.open(path)["x"][...], X)


@pytest.mark.parametrize(("path", "format"), [("a.npy", None), ("a.npy.gz", None), ("a.cask", None), ("a", "zarr2")])
def test_a_lone_array_is_the_series(path, format):
    frames = np.arange(60).reshape(5, 3, 4)
    for frame in frames:
        tc.append(path, frame.T, stack=True, format=format)
    tc.truncate(path, 3)
    tc.append(path, frames[0].T, stack=True)
    assert_same(np.load(path) if path == "a.npy" else tc.load(path), frames[[0, 1, 2, 0]].transpose(0, 2, 1).copy())


@every_format
def test_a_step_that_does_not_fit_is_refused_by_name(path):
    tc.save(path, {"x": X})
    stack(path, 0, 1)
    before = files_in()
    misfits = [
        ({"u": np.ones((4, 2), np.float32)}, r'"u".*shape \(4, 3\).*shape \(4, 2\)'),
        ({"u": np.ones((1, 4, 3), np.float32)}, '"u".*no series of steps'),
        ({"u": np.ones((4, 3))}, '"u".*float32.*float64'),
        ({"t": 1}, '"t".*float64.*int64'),
        ({"t": None}, '"t".*null'),
        ({"x": X}, '"x".*leave out'),
        ({"late": 1.0}, '0 of "late"'),
        ({"log": {"n": 2}}, 'lacks "log/pair"'),
    ]
    for change, cause in misfits:
        with pytest.raises(tc.Error, match=cause):
            tc.append(path, step(2) | change, stack=True)
    with pytest.raises(tc.Error, match="only 2 steps"):
        tc.truncate(path, 3)
    with pytest.raises(ValueError, match="-1"):
        tc.truncate(path, -1)
    tc.truncate(path, 2)
    assert files_in() == before


def test_what_has_no_series_is_not_truncated():
    tc.save("a.cask", {"x": X, "y": X + 1})
    stack("a.pt", 0, 1)
    tc.save("across.cask", xr.Dataset({"u": (("x", "time"), np.eye(2)), "v": ("time", [1, 2])}))
    before = files_in()
    for path, cause in [("a.cask", "no series"), ("a.pt", "does not record"), ("across.cask", "another axis")]:
        with pytest.raises(tc.Error, match=cause):
            tc.truncate(path, 1)
    for path in ("missing.cask", "missing.zarr"):
        with pytest.raises(FileNotFoundError):
            tc.truncate(path, 0)
    assert files_in() == before


def test_what_is_replaced_is_not_stacked():
    for number in range(3):
        tc.append("run.cask", {"t": number, "seed": number, "state": X * number}, stack=True, replace=["s*"])
    tc.truncate("run.cask", 2)
    run = tc.load("run.cask")
    assert (run["t"].tolist(), run["seed"], run["state"].tolist()) == ([0, 1], 2, (X * 2).tolist())


@pytest.mark.parametrize("path", ["run.cask", "run.zarr", "run.h5"])
@pytest.mark.parametrize("first", ["step", None])
def test_a_saved_tensor_becomes_a_series(path, first):
    start = np.zeros((1, 4))
    tc.save(path, xr.Dataset({"u": ((first, "x"), start)}, {"x": X}) if first else {"u": start, "x": X})
    for number in (1, 2, 3):
        tc.append(path, {"u": X + number}, stack=True)
    tc.truncate(path, 3)
    assert tc.open(path)["u"][:, 0].tolist() == [0, 1, 2]
    assert (tc.open(path)["u"].dim_names[0], tc.open(path)["x"].shape) == (first or "time", (4,))


@pytest.mark.parametrize(("path", "engine"), [("a.cask", "tensorcask"), ("a.zarr", "zarr"), ("a.nc", "netcdf4")])
@pytest.mark.parametrize("by_command", [False, True])
def test_datasets_are_stacked_without_their_coordinates(path, engine, by_command, cli):
    steps = [xr.Dataset({"u": ("x", X * n, {"units": "K"})}, {"x": X, "time": n / 2}) for n in range(4)]
    for dataset in steps:
        if by_command:
            tc.save("step.cask", dataset)
            cli("convert", "step.cask", path, "--append", "--stack")
        else:
            tc.append(path, dataset, stack=True)
    cli("truncate", path, "3")
    xr.testing.assert_identical(xr.open_dataset(path, engine=engine), xr.concat(steps[:3], "time", data_vars="all"))
    tc.save("step.cask", steps[0].assign_coords(x=X + 1))
    assert '"x"' in cli("convert", "step.cask", path, "--append", "--stack", status=1).stderr


def test_zarr_keeps_no_chunks_past_the_end():
    stack("run.zarr", *range(5), chunks={"u": (2, 2, 3)})
    reader = tc.open("run.zarr")
    tc.truncate("run.zarr", 3)
    assert (sorted(os.listdir("run.zarr/u/c")), os.listdir("run.zarr/t/c")) == (["0", "1"], ["0"])
    with pytest.raises(OSError, match="open it again"):
        reader["u"][4]


def test_damaged_steps_are_not_given_a_new_checksum():
    tc.append("run.npz", {"u": np.full(100, 7, np.uint8)}, stack=True)
    tc.append("run.npz", {"u": np.full(100, 8, np.uint8)}, stack=True)
    with open("run.npz", "r+b") as file:
        file.seek(file.read().index(b"\7" * 100))
        file.write(b"\0")
    with pytest.raises(tc.Error, match=r"checksum|CRC"):
        tc.truncate("run.npz", 1)


def index_length(path):
    with open(path, "rb") as file:
        return int.from_bytes(file.read(40)[32:], "little")


@pytest.mark.parametrize(("compression", "width"), [(None, 3), (None, 5000), ("zstd", 3), ("zstd", 300)])
def test_the_index_of_a_cask_stops_growing(compression, width):
    rows, lengths = np.random.default_rng(0).integers(0, 99, (300, width), np.int32), []
    for row in rows:
        tc.append("run.cask", {"u": row, "first": row[0]}, compression, sync=False, stack=True)
        lengths.append(index_length("run.cask"))
    # A run for each append would add over 4,000 bytes.
    assert lengths[-1] - lengths[149] < 400
    assert os.path.getsize("run.cask") < 1.2 * rows.nbytes + 40_000
    with open("run.cask", "rb") as file:
        assert Reader(file.read()).root["u"].data == rows.tobytes()


@pytest.mark.parametrize("seed", range(6))
def test_any_appends_and_truncations_of_a_cask_keep_its_rows_and_its_readers(seed):
    rng = np.random.default_rng(seed)
    options = {"compression": [None, "lz4"][seed % 2], "chunks": (4, 512) if seed == 5 else None, "sync": False}
    rows, readers = np.zeros((0, 1001), "S3"), []
    for turn in range(150):
        if turn % 40 == 39:
            rows = rows[: len(rows) - rng.integers(len(rows) // 3)]
            tc.truncate("a.cask", len(rows), sync=False)
        else:
            count = rng.choice([0, 1, 1, 1, 1, 2, 30]) if seed > 1 else 2
            more = rng.integers(1, 9, (count, 3003), np.uint8).view("S3")
            tc.append("a.cask", more, **options)
            rows = np.concatenate([rows, more])
        if turn % 19 == 0:
            readers.append((tc.open("a.cask")["a"], rows))
    for reader, expected in readers:
        assert_same(reader[...], expected)
    picked = rng.integers(0, len(rows), 50)
    assert_same(tc.open("a.cask")["a"][picked, 5:9], rows[picked, 5:9])
    with open("a.cask", "rb") as file:
        assert Reader(file.read()).root.data == rows.tobytes()


def test_a_damaged_chunk_is_not_filled_up():
    for _ in range(20):
        tc.append("a.cask", np.full(8, 7, np.uint8), sync=False)
    with open("a.cask", "r+b") as file:
        file.seek(file.read().index(b"\7" * 80))
        file.write(b"\0")
    with pytest.raises(tc.Error, match="checksum"):
        tc.append("a.cask", np.full(8, 7, np.uint8))


@pytest.mark.parametrize("compression", [None, "deflate"])
def test_new_names_are_added_to_the_bytes_of_an_npz(compression):
    arrays = {f"a.{number}": np.arange(number * 20_000) for number in range(3)}
    for name, array in arrays.items():
        tc.append("a.npz", {name: array}, compression if name == "a.0" else None)
    with open("a.npz", "rb") as file:
        assert file.read() == tc.dumps(arrays, "npz", compression)
    np.savez_compressed("b.npz", objects=np.array([None]), x=X)
    tc.append("b.npz", {"group": {"y": 1.5}})
    assert zipfile.ZipFile("b.npz").testzip() is None
    assert [it.tolist() for it in np.load("b.npz", allow_pickle=True).values()] == [[None], X.tolist(), 1.5]
    with pytest.raises(tc.Error, match="metadata"):
        tc.append("a.npz", {"z": X}, metadata={"by": "me"})


def test_new_names_are_added_to_a_large_index_like_to_any_other():
    tied, zeros = np.arange(3), np.zeros(50_000)
    whole = {f"n{number}": np.array([number]) for number in range(200)} | {"a": tied, "b": tied, "g/x": X}
    tc.save("a.cask", whole, "zstd", {"by": "me"}, attributes={"a": {"units": "K"}})
    more = [{"first": 1}, {"zeros": zeros, "group": {"y": X, "z": [1]}}, {"c": X, "d": X}, {"pair": (1, 2)}, {"e": X}]
    for entries in more:
        tc.append("a.cask", entries)
        whole |= entries
    tc.append("a.cask", {"g": {"x": X}})
    tc.append("a.cask", {"n7": np.array([8])})
    whole |= {"g/x": np.tile(X, 2), "n7": np.array([7, 8])}
    file = tc.open("a.cask")
    assert (file.metadata, file["a"].attrs, repr(file.load())) == ({"by": "me"}, {"units": "K"}, repr(whole))
    assert os.path.getsize("a.cask") < zeros.nbytes / 4
    # A tie counts the tensors before it.
    tc.append("a.cask", {}, metadata={"one": tied + 5, "two": (other := tied + 9), "again": other})
    tc.append("a.cask", {"last": X})
    assert tc.open("a.cask").metadata["again"].tolist() == [9, 10, 11]
    assert list(Reader(Path("a.cask").read_bytes()).root) == [*whole, "last"]


@pytest.mark.parametrize("path", ["run.cask", "run.zarr"])
def test_dimension_names_include_the_new_axis(path):
    stack(path, 0, 1, 2, dim_names={"u": ("time", "y", "x")})
    tc.truncate(path, 2)
    assert xr.open_dataset(path, engine="tensorcask").u.sizes == {"time": 2, "y": 4, "x": 3}
