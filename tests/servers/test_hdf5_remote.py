"""HDF5, NetCDF and MATLAB over HTTP and S3, and our files in the library's own tools."""

import io
import subprocess
import time
import urllib.request

import h5py
import netCDF4
import numpy as np
import pytest
import scipy.io
from faulty_proxy import Answer

import tensorcask as tc

FIELD = np.random.default_rng(0).normal(size=(64, 128, 128)).astype("f4")
PART = np.s_[20:23, 40:60, 100:]


@pytest.fixture(scope="module", autouse=True)
def files(site):
    """In the first files the headers of 1,500 datasets lie all over, between their data."""
    for version in ["earliest", "latest"]:
        with h5py.File(site / f"{version}.h5", "w", libver=version) as file:
            for number in range(1500):
                file[f"run/{number}"] = FIELD[0, :24] + number
                if number == 700:
                    field = file.create_dataset("run/t", data=FIELD, chunks=(4, 16, 16), compression="gzip")
                    field.attrs["units"] = "K"
            file["run/gone"] = h5py.SoftLink("nothing")
    for name, format in {"four.nc": "NETCDF4", "classic.nc": "NETCDF3_CLASSIC"}.items():
        with netCDF4.Dataset(site / name, "w", format=format) as file:
            for dimension, length in zip("zyx", FIELD.shape, strict=True):
                file.createDimension(dimension, length)
            for variable in "abct":
                file.createVariable(variable, "f4", tuple("zyx"), zlib=True, chunksizes=(4, 32, 32))[:] = FIELD
    scipy.io.savemat(site / "five.mat", {"a": FIELD, "t": FIELD})
    tc.save(site / "ours.h5", {"run": {"a": FIELD, "t": FIELD}}, chunks=(4, 16, 16), compression="auto")


@pytest.mark.parametrize("name", ["earliest.h5", "latest.h5", "ours.h5", "four.nc", "classic.nc", "five.mat"])
def test_a_slice_takes_at_most_ten_requests(web, name):
    lazy = tc.open(f"{web.url}/{name}")["run/t" if name.endswith(".h5") else "t"]
    assert np.array_equal(lazy[PART], FIELD[PART])
    assert lazy.attrs == ({"units": "K"} if "est" in name else {})
    assert lazy.dim_names == (tuple("zyx") if name.endswith(".nc") else None)
    assert len(web.seen) <= 10 and web.sent < 2_000_000


def test_chunks_that_lie_apart_are_fetched_at_once(web):
    lazy = tc.open(f"{web.url}/earliest.h5")["run/t"]
    web.seen.clear()
    web.delay, start = 0.2, time.monotonic()
    assert np.array_equal(lazy[:, 5, 5], FIELD[:, 5, 5])
    assert len(web.seen) >= 16 and time.monotonic() - start < 0.2 * len(web.seen) / 2


@pytest.mark.parametrize("name", ["earliest.h5", "latest.h5"])
def test_all_of_a_remote_file_is_as_the_local_one(web, site, tmp_path, name):
    with pytest.warns(tc.LossWarning, match='lead nowhere: "run/gone"'):
        tc.convert(f"{web.url}/{name}", tmp_path / "remote.cask")
    assert len(web.seen) < 500
    with pytest.warns(tc.LossWarning):
        tc.convert(site / name, tmp_path / "local.cask")
    assert (tmp_path / "remote.cask").read_bytes() == (tmp_path / "local.cask").read_bytes()
    file = tc.open(f"{web.url}/{name}")
    assert all(file[f"run/{number}"][0, 0] == FIELD[0, 0, 0] + number for number in range(0, 1500, 37))
    assert "run/nothing" not in file and file.attributes == {"run/t": {"units": "K"}}


def test_a_failed_look_is_an_error_and_is_tried_again(web, monkeypatch):
    monkeypatch.setenv("TENSORCASK_RETRIES", "0")
    file = tc.open(f"{web.url}/earliest.h5")
    web.fault = lambda _: Answer(503)
    for look in [lambda: file["run/t"], lambda: file.attributes, lambda: list(file), file.load]:
        with pytest.raises(OSError, match="503"):
            look()
    web.fault = lambda _: None
    assert np.array_equal(file["run/t"][PART], FIELD[PART]) and file["run/t"].attrs == {"units": "K"}


def test_a_compressed_file_goes_to_s3_and_is_sliced_there(s3, seaweed):
    tc.save("s3://bucket/field.h5", {"t": FIELD}, chunks=(4, 16, 16), compression="auto")
    with urllib.request.urlopen(f"{seaweed[1]}field.h5") as response, h5py.File(io.BytesIO(response.read())) as file:
        assert np.array_equal(file["t"], FIELD)
    s3.seen.clear()
    assert np.array_equal(tc.open("s3://bucket/field.h5")["t"][PART], FIELD[PART]) and len(s3.seen) <= 10


def test_h5dump_reads_what_we_write(site, tmp_path):
    tc.convert(site / "four.nc", tmp_path / "named.h5", only="t", slice="0,:2,:2", compression="auto")
    tree = {"named": tc.open(tmp_path / "named.h5"), "words": np.array(["one", "two"]), "on": True}
    tree |= {"many": {str(number): np.array([(number, 1j)], "i2,c8") for number in range(99)}}
    tc.save(tmp_path / "x.h5", tree, compression="auto", metadata={f"key{number}": number for number in range(20)})
    done = subprocess.run(["h5dump", tmp_path / "x.h5"], capture_output=True, text=True, check=True)
    assert not done.stderr
    for expected in [f"{FIELD[0, 1, 1]:g}", '"one", "two"', "TRUE", 'DATASET "98"', 'ATTRIBUTE "key19"', "/named/y"]:
        assert expected in done.stdout
