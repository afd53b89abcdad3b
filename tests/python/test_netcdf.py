"""NetCDF, against netCDF4, SciPy and h5netcdf."""

from pathlib import Path

import h5netcdf
import h5py
import netCDF4
import numpy as np
import pytest
import scipy.io
import scipy.sparse
import xarray as xr

import tensorcask as tc
from arrays import assert_same, random_array
from hdf5_oracle import assert_as_netcdf4_reads, with_axis_names

pytestmark = [pytest.mark.usefixtures("in_tmp_path"), pytest.mark.filterwarnings("error::tensorcask.LossWarning")]
CLASSIC = ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"]
FORMATS = [*CLASSIC, "NETCDF4_CLASSIC", "NETCDF4"]


def write_weather(format, path="x.nc", records=4):
    codes = ["i1", "i2", "f8", "i4", "f4"] + ["u1", "u2", "u4", "i8", "u8"] * (format in [CLASSIC[2], "NETCDF4"])
    with netCDF4.Dataset(path, "w", format=format) as file:
        file.setncatts({"title": "Messwerte für März", "nothing": "", "year": np.int16(2021), "bounds": [0.5, 2.0]})
        for name, length in {"time": None, "x": 3, "letters": 5}.items():
            file.createDimension(name, length)
        file.createVariable("x", "f4", ("x",))[:] = [1, 2, 3]
        file.createVariable("scalar", "f8")[...] = 2.5
        file.createVariable("station", "S1", ("x", "letters"), fill_value=b"-")[:2] = np.full((2, 5), b"a")
        for seed, code in enumerate(codes):
            variable = file.createVariable(code, code, ("time", "x"), fill_value=7)
            variable[:records] = random_array(code, (records, 3), seed)
            variable.setncatts({"units": "K", "valid_range": np.array([1, 9], code), "none": np.zeros(0, code)})
    return len(codes) + 3


@pytest.mark.parametrize("records", [0, 1, 4])
@pytest.mark.parametrize("format", FORMATS)
def test_every_version(format, records):
    count = write_weather(format, records=records)
    assert len(assert_as_netcdf4_reads("x.nc")) == count
    lazy = tc.open("x.nc")["f8"]
    assert (tc.open("x.nc").format, lazy.fill_value) == ("netcdf", 7)
    assert_same(lazy[::-2, 1:], random_array("f8", (records, 3), 2)[::-2, 1:])


@pytest.mark.parametrize("codes", [["i2"], ["i1", "f8"], ["f8", "i2", "f8"]], ids=str)
def test_records_are_padded_to_four_bytes_unless_alone(codes):
    with scipy.io.netcdf_file("x.nc", "w") as file:
        file.createDimension("time", None)
        file.createDimension("x", 1)
        for number, code in enumerate(codes):
            file.createVariable(f"v{number}", code, ("time", "x"))[:] = np.arange(50).reshape(-1, 1) + number
    assert_as_netcdf4_reads("x.nc")
    assert tc.open("x.nc")[f"v{len(codes) - 1}"][10:40:10, 0].tolist() == [n + len(codes) - 1 for n in (10, 20, 30)]
    # A writer that streams leaves the number of records open.
    data = Path("x.nc").read_bytes()
    assert tc.dumps(tc.loads(data[:4] + b"\xff" * 4 + data[8:])) == tc.dumps(tc.loads(data))


@pytest.mark.parametrize("format", CLASSIC)
def test_a_cut_classic_file_is_an_error_and_a_flipped_one_no_crash(format):
    write_weather(format)
    data = Path("x.nc").read_bytes()
    for length in range(1, len(data), 3):
        with pytest.raises(tc.Error, match="truncated"):
            tc.loads(data[:length], format="netcdf")
    kinds = set()
    for at in range(0, len(data), 3):
        try:
            tc.loads(data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :])
        except tc.Error as error:
            kinds.add(error.kind)
    assert "corrupt" in kinds and "io" not in kinds


def write_groups(path="x.nc"):
    with netCDF4.Dataset(path, "w") as file:
        for name, length in {"time": None, "x": 3, "y": 2}.items():
            file.createDimension(name, length)
        file.createVariable("time", "f8", ("time",))[:] = np.arange(5)
        file.createVariable("short", "i2", ("time", "x"), fill_value=-99, zlib=True, fletcher32=True)[:2] = 1
        file.createVariable("default", "f4", ("time", "x"))[:1] = 2
        file.createVariable("words", str, ("time",), fill_value="none")[:2] = np.array(["größe", ""], object)
        file.createVariable("x", ">i4", ("y",), endian="big")[:] = [1, 2]
        file.createVariable("y", "u1", ("y", "x"), compression="zstd")[:] = 3
        file["words"].setncattr_string("one", "text")
        file["words"].aliases = ["a", "b"]
        group = file.createGroup("model/run")
        group.createDimension("x", 4)
        group.source = "simulation"
        group.createVariable("n", "i8", ("time", "x"))[:7] = 4


def test_groups_unlimited_dimensions_and_names_that_clash():
    write_groups()
    assert len(assert_as_netcdf4_reads("x.nc")) == 7
    # The library gives such a variable's values in the wrong places.
    with netCDF4.Dataset("x.nc", "a") as file:
        file.createVariable("late", "i2", ("y", "time"), fill_value=0)[:, :2] = [[1, 2], [3, 4]]
    assert tc.load("x.nc")["late"].tolist() == [[1, 2, 0, 0, 0, 0, 0], [3, 4, 0, 0, 0, 0, 0]]


def test_enums_and_records():
    with netCDF4.Dataset("x.nc", "w") as file:
        file.createDimension("x", 2)
        file.createVariable("sky", file.createEnumType("u1", "cover", {"clear": 0, "cloudy": 1}), ("x",))[:] = [1, 0]
        pair = np.dtype([("n", "i2"), ("v", "f8")], align=True)
        file.createVariable("pairs", file.createCompoundType(pair, "pair"), ("x",))[:] = random_array(pair, (2,))
    assert assert_as_netcdf4_reads("x.nc") == ["sky", "pairs"]


def test_h5netcdf_s_files():
    with h5netcdf.File("x.nc", "w") as file:
        file.dimensions = {"time": None, "x": 3}
        file.create_variable("x", ("x",), data=[1, 2, 3]).attrs.update(units="m", gain=1.5, names=["a", "b"])
        file.create_variable("g/v", ("time", "x"), "f4")
        file.resize_dimension("time", 2)
        file["g/v"][:] = 1
    assert assert_as_netcdf4_reads("x.nc") == ["x", "g/v"]


def test_the_contents_tell_the_format_and_the_name_breaks_a_tie():
    write_groups("x.bin")
    assert tc.open("x.bin").format == "netcdf" and "_nc4_non_coord_x" in tc.open("x.bin", format="hdf5")
    with h5py.File("x.bin", "a") as file:
        del file.attrs["_NCProperties"]
    assert tc.open("x.bin").format == "hdf5"
    assert tc.open(Path("x.bin").rename("old.nc")).format == "netcdf"


@pytest.mark.parametrize("compression", [None, "auto", "zstd"])
@pytest.mark.parametrize("write", [write_groups, lambda: write_weather("NETCDF3_64BIT_DATA")], ids=["4", "classic"])
def test_netcdf4_reads_a_copy_as_the_original(write, compression):
    write()
    tc.convert("x.nc", "x.cask", strict=True)
    tc.convert("x.cask", "y.nc", strict=True, compression=compression)
    assert_as_netcdf4_reads("y.nc")
    old, new = tc.open("x.nc"), tc.open("y.nc")
    assert tc.dumps(old.load()) == tc.dumps(new.load())
    assert [(it.dim_names, repr(it.attrs)) for it in old.values()] == [
        (it.dim_names, repr(it.attrs)) for it in new.values()
    ]


def test_netcdf4_adds_to_our_file():
    tc.save("x.nc", with_axis_names({"t": np.ones((2, 3), "f4")}, {"t": ("y", "x")}), compression="auto")
    with netCDF4.Dataset("x.nc", "a") as file:
        file["t"][0], file["t"].units = 5, "K"
        file.createVariable("x", "i4", ("x",))[:] = [1, 2, 3]
        file.createVariable("u", "i4", ("y",))[:] = [1, 2]
    assert assert_as_netcdf4_reads("x.nc") == ["t", "x", "u"]
    assert tc.load("x.nc")["t"][:, 0].tolist() == [5, 1]


def test_xarray_reads_what_is_saved():
    tree = {"t": np.float32([1, -999]), "ok": np.array([True, False]), "n": 3, "tag": np.array([b"ab", b"c"])}
    tree |= {"z": np.array([1j, 2]), "none": np.zeros((0, 2)), "half": np.zeros((2, 3)), "bare": np.zeros(4)}
    names = {"t": ("x",), "ok": ("x",), "tag": ("x",), "z": ("x",), "none": ("time", "x"), "half": ("x", "")}
    tc.save(
        "x.nc", with_axis_names(tree, names), attributes={"t": {"_FillValue": -999, "on": True}}, metadata={"run": 4}
    )
    with xr.open_dataset("x.nc", engine="netcdf4", auto_complex=True) as found:
        assert np.array_equal(found["t"], [1, np.nan], equal_nan=True) and found.attrs == {"run": 4}
        assert (found["ok"].dtype, found["n"].item(), found["tag"].values.tolist()) == (bool, 3, [b"ab", b"c"])
        assert (found["z"].values.tolist(), found["none"].shape, found["bare"].shape) == ([1j, 2], (0, 2), (4,))
        assert found["half"].dims == ("x", "dim_of_3") and found["t"].attrs == {"on": 1}
    assert_same(tc.load("x.nc")["ok"], tree["ok"])


def test_a_cast_takes_the_fill_value_along():
    tc.save("x.nc", {"t": np.array([1, 1e20])}, attributes={"t": {"_FillValue": 1e20}})
    tc.convert("x.nc", "y.nc", dtype="float32")
    with netCDF4.Dataset("y.nc") as file:
        assert file["t"][:].mask.tolist() == [False, True]


@pytest.mark.parametrize(
    ("tree", "options", "cause"),
    [
        ({"x": np.zeros(2, "f2")}, {}, "cannot hold float16; cast it"),
        ({"x": np.zeros(2, "M8[s]")}, {}, "a units attribute"),
        ({"x": scipy.sparse.eye_array(2)}, {}, "--dense"),
        ({"x": np.zeros(2)}, {"compression": "lz4"}, "use deflate or zstd"),
        (with_axis_names({"a": [1, 2], "b": [1, 2, 3]}, {"a": "x", "b": "x"}), {}, 'dimension "x" of 3'),
        ({"x": np.zeros(2, "u1")}, {"attributes": {"x": {"_FillValue": -1}}}, 'the attributes "x/_FillValue"'),
        ({"x": np.zeros(2)}, {"metadata": {"matrix": np.eye(2)}}, 'the attributes "matrix"'),
    ],
)
def test_what_it_cannot_hold_is_refused(tree, options, cause):
    with pytest.raises(tc.Error, match=cause):
        tc.save("x.nc", tree, **options)


def test_an_append_does_not_change_the_kind_of_file():
    write_weather("NETCDF3_CLASSIC")
    with pytest.raises(tc.Error, match="classic NetCDF"):
        tc.append("x.nc", {"new": np.zeros(2)})
    write_weather("NETCDF4")
    before = xr.load_dataset("x.nc", engine="netcdf4")
    tc.append("x.nc", {"new": np.zeros(2)})
    after = xr.load_dataset("x.nc", engine="netcdf4")
    xr.testing.assert_identical(after.drop_vars("new"), before)
    assert after.encoding["unlimited_dims"] == before.encoding["unlimited_dims"] != set()


def assert_same_in_both_engines(path="x.nc", **options):
    ours, theirs = (xr.open_groups(path, engine=engine, **options) for engine in ["tensorcask", "netcdf4"])
    assert ours.keys() == theirs.keys()
    for name, dataset in theirs.items():
        with dataset:
            xr.testing.assert_identical(ours[name], dataset)
            assert repr(ours[name].attrs) == repr(dataset.attrs)
            for key, variable in dataset.variables.items():
                assert repr(ours[name][key].attrs) == repr(variable.attrs)
                assert ours[name][key].dtype == variable.dtype or variable.dtype.kind in "OU"
    return ours["/"]


def weather():
    variables = {
        "t": (("time", "x"), np.float32([[1.5, np.nan, 3], [4, 5, 6]]), {"units": "K", "range": np.float32([0, 9])}),
        "rain": (("time", "x"), [[0.25, 0.5, np.nan], [1, 2, 3]]),
        "land": ("x", [True, False, True]),
        "code": ("x", np.array([b"a", b"bc", b""])),
        "lag": ("time", np.array([1, 2], "m8[s]")),
    }
    coords = {"time": np.array(["2024-01-01", "2024-01-02"], "M8[ns]"), "x": ["größe", "b", "c"], "height": 2.0}
    return xr.Dataset(variables, coords, {"title": "Wetter über Land", "run": np.int32(4)})


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("options", [{}, {"decode_cf": False}], ids=["decoded", "raw"])
@pytest.mark.parametrize("format", ["NETCDF3_64BIT", "NETCDF4_CLASSIC", "NETCDF4"])
def test_xarray_gets_what_its_netcdf4_engine_gives(format, options):
    packing = {"dtype": "i2", "scale_factor": np.float32(0.25), "add_offset": np.float32(1), "_FillValue": -999}
    encoding = {"rain": packing, "t": {"least_significant_digit": 2}}
    weather().to_netcdf("x.nc", format=format, engine="netcdf4", encoding=encoding, unlimited_dims=["time"])
    with netCDF4.Dataset("x.nc", "a") as file:
        file["t"].latin = b"\xb0C"
    assert_same_in_both_engines(**options)


def test_xarray_gets_the_same_groups_and_padding():
    write_groups()
    assert_same_in_both_engines()


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_saved_dataset_is_the_same_in_both_engines():
    tc.save("x.nc", weather(), compression="auto")
    xr.testing.assert_identical(assert_same_in_both_engines(), weather())
    tc.save("x.nc", {"a": np.eye(2), "b": np.zeros((3, 2))})
    assert_same_in_both_engines()
    tc.save("x.h5", weather())
    xr.testing.assert_identical(xr.open_dataset("x.h5", engine="tensorcask"), weather())
