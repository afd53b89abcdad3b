"""xarray opens every format through our backend, and gets back what it has saved."""

import io
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import tensorcask as tc

pytestmark = pytest.mark.usefixtures("in_tmp_path")
EXACT = ["x.cask", "x.zarr"]


def weather(start="2024-01-01"):
    rng = np.random.default_rng(0)
    t = rng.normal(280, 5, (4, 3, 5)).astype("f4")
    t[0, 0, 0] = np.nan
    variables = {
        "t": (("time", "lat", "lon"), t, {"units": "K", "valid_range": np.array([200, 350], "f4")}),
        "count": (("time", "lat"), np.arange(12, dtype="i2").reshape(4, 3), {"step": np.float32(0.1)}),
        "land": (("lat", "lon"), t[1] > 280),
        "lag": ("time", np.array([1, 2, "NaT", 4], "m8[ms]")),
        "wave": ("lat", [1j, 2, 3]),
        "crs": ((), 4326),
    }
    coords = {
        "time": pd.date_range(start, periods=4, freq="6h"),
        "lat": [10.0, 20.0, 30.0],
        "station": ("lat", np.array(["Köln", "", "東京"], object)),
        "height": 2.0,
    }
    return xr.Dataset(variables, coords, {"title": "Wetter", "levels": [1, 2], "run": 4})


def opened(path, **options):
    return xr.open_dataset(path, engine="tensorcask", **options)


@pytest.mark.parametrize("path", EXACT)
def test_a_dataset_comes_back_identical(path):
    dataset = weather().assign_coords(model=("model", xr.date_range("2000-02-29", periods=2, calendar="360_day")))
    tc.save(path, dataset, compression="auto")
    back = opened(path)
    xr.testing.assert_identical(back, dataset)
    assert [back[name].dtype for name in ("t", "time", "lag")] == [dataset[name].dtype for name in ("t", "time", "lag")]
    assert not dataset.t.encoding and "coordinates" not in dataset.t.attrs


@pytest.mark.parametrize("path", EXACT)
@pytest.mark.parametrize("name", ["t", None, "lat"])
def test_a_data_array_comes_back_identical(path, name):
    array = weather().t.rename(name)
    tc.save(path, array)
    xr.testing.assert_identical(xr.open_dataarray(path, engine="tensorcask"), array)


@pytest.mark.parametrize("path", EXACT)
def test_a_tree_comes_back_identical(path):
    empty = xr.Dataset(attrs={"note": "none"})
    tree = xr.DataTree.from_dict({"/": weather(), "/fine/daily": weather()[["t"]] + 1, "/empty": empty})
    tc.save(path, tree)
    xr.testing.assert_identical(xr.open_datatree(path, engine="tensorcask"), tree)
    assert list(opened(path, group="/fine/daily")) == ["t"]
    with pytest.raises(KeyError, match="no group 'daily'"):
        opened(path, group="daily")


def test_the_packing_of_a_source_does_not_round_new_values():
    weather()[["t"]].to_netcdf("in.nc", encoding={"t": {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -1}})
    dataset = xr.load_dataset("in.nc")
    dataset.t.values += 0.01
    tc.save("x.cask", dataset)
    xr.testing.assert_identical(xr.open_dataset("x.cask"), dataset)


def test_formats_with_less_room():
    dataset = weather()[["t", "count"]].drop_vars("station")
    tc.save("x.safetensors", dataset)
    xr.testing.assert_identical(opened("x.safetensors"), dataset)
    with pytest.warns(tc.LossWarning, match="dimension names"):
        tc.save("x.npz", dataset)
    assert np.array_equal(np.load("x.npz")["time"], dataset.time)
    assert opened("x.npz")["count"].dims == ("phony_dim_0", "phony_dim_1")
    with pytest.warns(tc.LossWarning, match="coordinates"):
        tc.save("x.npy", dataset["count"])
    assert np.array_equal(opened("x.npy").x, dataset["count"])
    xr.testing.assert_identical(opened(io.BytesIO(tc.dumps(dataset))), dataset)


def test_a_checkpoint_opens_by_groups():
    tc.save("run.pt", {"model": {"w": np.eye(3), "b": np.ones(3)}, "step": 7})
    assert opened("run.pt").attrs["step"] == 7
    model = opened("run.pt", group="model")
    assert (model.w.dims, model.b.dims) == (("phony_dim_0", "phony_dim_1"), ("phony_dim_0",))


def test_variables_are_read_only_as_far_as_they_are_indexed():
    values = np.arange(64 * 64.0).reshape(64, 64)
    tc.save("x.cask", xr.Dataset({"v": (("y", "x"), values)}), chunks=(32, 32))
    with open("x.cask", "r+b") as file:
        file.seek(file.read().index(values[63, 60:].tobytes()))
        file.write(b"damaged")
    lazy = pickle.loads(pickle.dumps(opened("x.cask"))).v
    points = {"y": xr.DataArray([5, 1], dims="p"), "x": xr.DataArray([0, 60], dims="p")}
    for index in ({"y": slice(30, 2, -3)}, {"y": [9, 1, 1], "x": [63, 0]}, {"y": 1, "x": 2}, {"y": []}, points):
        xr.testing.assert_equal(lazy.isel(index), xr.DataArray(values, dims=("y", "x")).isel(index))
    assert opened("x.cask", chunks={}).v.chunks == ((32, 32), (32, 32))
    with pytest.raises(tc.Error, match="checksum"):
        lazy.load()


@pytest.mark.parametrize("path", EXACT)
def test_appending_grows_only_the_first_dimension(path):
    parts = [weather(), weather("2024-01-02")]
    for part in parts:
        tc.append(path, part)
    expected = xr.concat(parts, "time", data_vars="minimal", coords="minimal", compat="equals")
    xr.testing.assert_identical(opened(path), expected)
    refused = [
        (weather().assign_coords(lat=[1, 2, 3]), "differs from the file's"),
        (weather().drop_vars("lag"), "grow together"),
        (weather().assign(count=weather()["count"] + 0.5), "would change"),
    ]
    for dataset, cause in refused:
        with pytest.raises(ValueError, match=cause):
            tc.append(path, dataset)


@pytest.mark.parametrize(
    ("dataset", "cause"),
    [
        (weather().stack(place=("lat", "lon")), "reset_index"),
        (xr.Dataset({"v": ("x", np.array(["a", None], object))}), "missing"),
        (xr.Dataset({"v": ("x", pd.Categorical(["a"]))}), "pandas"),
        (xr.Dataset({"a/b": ("x", [1])}), "slash"),
    ],
)
def test_what_would_not_come_back_is_refused(dataset, cause):
    with pytest.raises(TypeError, match=cause):
        tc.save("x.cask", dataset)


@pytest.mark.parametrize("suffix", ["zarr", "cask", "nc"])
def test_files_are_joined_only_where_their_numbers_mean_the_same(tmp_path, suffix):
    days = xr.Dataset({"v": ("time", [1.0, 2.0, np.nan, 4.0])}, {"time": np.arange(4).astype("M8[D]").astype("M8[ns]")})
    first, second, joined = tmp_path / "1.nc", tmp_path / "2.nc", tmp_path / f"all.{suffix}"
    packed = {"v": {"dtype": "i2", "scale_factor": np.float32(0.5), "_FillValue": -1}}
    same_units = {"time": {"units": "days since 1970-01-01"}}
    days.isel(time=[0, 1]).to_netcdf(first, encoding={**packed, **same_units})
    tc.convert(first, joined)
    for encoding, cause in ((packed, "units"), ({"v": {**packed["v"], "add_offset": 1.0}, **same_units}, "add_offset")):
        days.isel(time=[2, 3]).to_netcdf(second, encoding=encoding)
        with pytest.raises(tc.Error, match=cause):
            tc.convert(second, joined, append=True)
    days.isel(time=[2, 3]).to_netcdf(second, encoding={**packed, **same_units})
    with warnings.catch_warnings(action="error", category=tc.LossWarning):
        tc.convert(second, joined, append=True)
    assert xr.open_dataset(joined, engine="tensorcask").equals(days)


def test_strings_reach_xarrays_own_engines(tmp_path):
    xr.Dataset({"b": ("x", np.array([b"ab", b"c", b""]))}).to_zarr(tmp_path / "b.zarr")
    tc.convert(tmp_path / "b.zarr", tmp_path / "b.nc")
    assert xr.load_dataset(tmp_path / "b.nc").b.values.tolist() == [b"ab", b"c", b""]
    masked = xr.Dataset({"s": ("x", np.array(["a", ""], object))})
    masked.to_netcdf(tmp_path / "s.nc", encoding={"s": {"_FillValue": ""}})
    tc.convert(tmp_path / "s.nc", tmp_path / "s.zarr")
    assert xr.open_zarr(tmp_path / "s.zarr").s.isnull().values.tolist() == [False, True]


@pytest.mark.parametrize("suffix", ["zarr", "cask", "nc", "h5"])
@pytest.mark.parametrize("mask", [{"_FillValue": -999.9}, {"_FillValue": None, "missing_value": 1e20}])
def test_a_cast_keeps_values_masked(tmp_path, suffix, mask):
    xr.Dataset({"v": ("x", [1.0, np.nan])}).to_netcdf(tmp_path / "in.nc", encoding={"v": mask})
    tc.convert(tmp_path / "in.nc", out := tmp_path / f"out.{suffix}", "float32")
    assert xr.open_dataset(out, engine="tensorcask").v.isnull().values.tolist() == [False, True]
