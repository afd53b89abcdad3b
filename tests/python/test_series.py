"""Time series: steps are stacked, refused and truncated alike in every format."""

import os
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr
from scipy.sparse import csr_array
from xxhash import xxh3_64_intdigest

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


@pytest.mark.parametrize(
    ("compression", "width", "chunks"),
    [
        (None, 3, None),
        (None, 5000, None),
        ("zstd", 3, None),
        ("zstd", 300, None),
        (None, 5000, (1, 400)),
        ("zstd", 300, (8, 100)),
    ],
)
def test_the_index_of_a_cask_stops_growing(compression, width, chunks):
    rows, lengths = np.random.default_rng(0).integers(0, 99, (300, width), np.int32), []
    for row in rows:
        tc.append("run.cask", {"u": row, "first": row[0]}, compression, sync=False, stack=True, chunks=chunks)
        lengths.append(index_length("run.cask"))
    # A run for each append would add over 4,000 bytes.
    assert lengths[-1] - lengths[149] < 400
    assert os.path.getsize("run.cask") < 1.2 * rows.nbytes + 40_000
    with open("run.cask", "rb") as file:
        assert Reader(file.read()).root["u"].data == rows.tobytes()


@pytest.mark.parametrize("seed", range(10))
def test_any_appends_and_truncations_of_a_cask_keep_its_rows_and_its_readers(seed):
    rng = np.random.default_rng(seed)
    chunks = {5: (4, 512), 6: (1, 512), 7: (2, 1001), 8: (1, 17), 9: (1, 512)}.get(seed)
    options = {"compression": [None, "lz4"][seed % 2], "chunks": chunks, "sync": False}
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
    assert not chunks or tc.open("a.cask")["a"].chunks == chunks
    with open("a.cask", "rb") as file:
        assert Reader(file.read()).root.data == rows.tobytes()


def test_a_damaged_table_of_blocks_is_not_added_to():
    row = np.full((1, 8), 7, np.uint8)
    for _ in range(20):
        tc.append("a.cask", row, chunks=(1, 8), sync=False)
    entry = (8).to_bytes(4, "little") + xxh3_64_intdigest(row).to_bytes(8, "little")
    with open("a.cask", "r+b") as file:
        file.seek(file.read().index(entry * 12) + 4)
        file.write(b"\0")
    with pytest.raises(tc.Error, match="checksum of the chunk table"):
        tc.append("a.cask", row)


def test_a_damaged_chunk_is_not_filled_up():
    for _ in range(20):
        tc.append("a.cask", np.full(8, 7, np.uint8), sync=False)
    with open("a.cask", "r+b") as file:
        file.seek(file.read().index(b"\7" * 80))
        file.write(b"\0")
    with pytest.raises(tc.Error, match="checksum"):
        tc.append("a.cask", np.full(8, 7, np.uint8))


@pytest.mark.parametrize("path", ["run.cask", "run.zarr"])
def test_dimension_names_include_the_new_axis(path):
    stack(path, 0, 1, 2, dim_names={"u": ("time", "y", "x")})
    tc.truncate(path, 2)
    assert xr.open_dataset(path, engine="tensorcask").u.sizes == {"time": 2, "y": 4, "x": 3}


@pytest.mark.parametrize("path", ["run.cask", "run.zarr", "run.h5", "run.nc", "run.safetensors"])
@pytest.mark.parametrize(
    ("names", "first"),
    [({"u": ("y", "x")}, "time"), (("y", "x"), "time"), ({"u": ("step", "y", "x")}, "step"), (("t", "y", "x"), "t")],
)
def test_dimension_names_may_leave_out_or_name_the_new_axis(path, names, first):
    stack(path, 0, 1, dim_names=names)
    stack(path, 2, 3)
    tc.truncate(path, 3)
    file = tc.open(path)
    assert_steps(file, [0, 1, 2])
    assert (file["u"].dim_names, file["t"].dim_names) == ((first, "y", "x"), (first,))


def test_dimension_names_of_a_step_make_coordinates_and_spare_what_is_replaced():
    for number in range(3):
        state = {"x": X, "u": X + number, "state": np.eye(4)}
        tc.append("run.cask", state, stack=True, replace="state", dim_names={"x": "x", "*": ("time", "x")})
    tc.truncate("run.cask", 2)
    assert {name: (it.shape, it.dim_names) for name, it in tc.open("run.cask").items()} == {
        "x": ((4,), ("x",)),
        "u": ((2, 4), ("time", "x")),
        "state": ((4, 4), None),
    }


def test_names_that_no_series_can_have_are_refused_at_once():
    stack("run.cask", 0)
    before = files_in()
    for path, names, cause in [
        ("run.cask", {"u": ("step", "y", "x")}, 'along "time", not "step"'),
        ("new.cask", {"u": ("step", "y", "x"), "t": ("n",)}, "two names for one axis"),
        ("new.cask", {"u": ("time", "x")}, '"u": it has the dimension "time" already'),
        ("new.npz", {"t": ("step",)}, 'cannot record that steps are along "step"'),
    ]:
        with pytest.raises(tc.Error, match=cause):
            stack(path, 1, dim_names=names)
    assert files_in() == before


@pytest.mark.parametrize("path", ["a.cask", "a.zarr", "a.npz", "a.safetensors"])
@pytest.mark.parametrize("stacks", [False, True])
def test_replace_takes_a_dotted_prefix(path, stacks):
    for number in range(2):
        tree = dict.fromkeys(["l.1.w", "l.10.w", "s", "s.x"], X + number)
        tc.append(path, tree, stack=stacks, replace=["l.1", "s"])
    assert {name: it.size for name, it in tc.load(path).items()} == {"l.1.w": 4, "l.10.w": 8, "s": 4, "s.x": 8}
    assert_same(tc.load(path)["l.1.w"], X + 1)


@pytest.mark.parametrize("path", ["a.cask", "a.zarr", "a.h5"])
def test_a_sparse_series_is_truncated_with_the_others(path):
    tc.save(path, {"m": csr_array(np.eye(4)), "t": X}, dim_names={"m": ("time", "x"), "t": "time"})
    tc.truncate(path, 2)
    tc.append(path, {"m": csr_array(np.ones((1, 4))), "t": X[:1]})
    assert_same(tc.load(path)["m"].toarray(), np.vstack([np.eye(2, 4), np.ones(4)]))
    assert (tc.open(path)["m"].dim_names, tc.open(path)["t"].shape) == (("time", "x"), (3,))


@pytest.mark.parametrize("path", ["a.cask", "a.h5", "a.nc"])
@pytest.mark.parametrize("unit", ["s", "ns"])
def test_datasets_are_stacked_with_dates_casts_and_replacements(path, unit):
    gaps = np.array([0, 86_400, 86_401], "m8[s]").astype(f"m8[{unit}]")
    dates = np.datetime64("2024-01-01", unit) + gaps
    for number, date in enumerate(dates):
        fields = {"u": ("x", X + number), "state": ("x", X * number), "since": gaps[number], "stamp": date}
        tc.append(path, xr.Dataset(fields, {"time": date}), stack=True, dtype="float32", replace="sta*")
    run = xr.open_dataset(path, engine="netcdf4" if path == "a.nc" else "tensorcask", decode_timedelta=True)
    assert ((run.time == dates).all(), (run.since == gaps).all(), run.stamp == dates[-1]) == (True, True, True)
    assert_same(run.u.values, np.array([X, X + 1, X + 2], np.float32))
    assert_same(run.state.values, np.float32(X * 2))


def test_a_dataset_that_does_not_fit_is_refused_like_any_step():
    tc.append("a.cask", {"u": X}, stack=True, dim_names=("step", "x"))
    tc.append("a.cask", xr.Dataset({"u": ("x", X)}), stack=True)
    before = files_in()
    for fields, cause in [({"u": ("x", np.float32(X))}, '"u": .*float32'), ({"v": ("x", X)}, "must grow together")]:
        with pytest.raises(tc.Error, match=cause):
            tc.append("a.cask", xr.Dataset(fields), stack=True)
    assert (files_in(), tc.open("a.cask")["u"].shape) == (before, (2, 4))


@pytest.mark.parametrize("has_coordinate", [False, True])
def test_an_unlimited_dimension_stays_so(has_coordinate):
    start = xr.Dataset({"u": (("time", "x"), [X])}, {"x": X} | ({"time": [0.0]} if has_coordinate else {}))
    start.to_netcdf("a.nc", engine="netcdf4", unlimited_dims=["time"])
    for number in (1.0, 2.0, 3.0):
        tc.append("a.nc", {"u": X + number} | ({"time": number} if has_coordinate else {}), stack=True)
    tc.truncate("a.nc", 3)
    tc.append("a.nc", {"new": np.arange(3)}, dim_names=("time",))
    with netCDF4.Dataset("a.nc", "a") as file:
        assert [(len(it), it.isunlimited()) for it in map(file.dimensions.get, ("time", "x"))] == [
            (3, True),
            (4, False),
        ]
        file["u"][3], file["new"][3] = X + 9, 3
    for engine in ("netcdf4", "tensorcask"):
        with xr.open_dataset("a.nc", engine=engine) as run:
            assert (run.u[:, 0].values.tolist(), run.new.values.tolist()) == ([0, 1, 2, 9], [0, 1, 2, 3])
