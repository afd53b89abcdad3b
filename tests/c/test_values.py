"""Scalars, attributes, dimension names, strides and the chunked formats, against xarray and NumPy."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from samples import assert_holds, assert_members


def sea():
    attributes = {"units": "K", "level": -2, "limits": [0.5, 9.0], "sources": ["buoy", "ship"]}
    variables = {"t": (("y", "x"), np.arange(6.0).reshape(2, 3), attributes)}
    return xr.Dataset(variables, {"x": np.int32([10, 20, 30])}, {"title": "sea", "dt": 0.25, "seed": 2**64 - 1})


@pytest.mark.filterwarnings("ignore:Consolidated metadata", "ignore:numpy.ndarray size changed")
def test_values_and_strides(package, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sea().to_zarr("xarray.zarr", encoding={"t": {"chunks": (1, 2)}}, consolidated=False)
    sea().to_netcdf("xarray.nc", encoding={"t": {"chunksizes": (1, 2), "zlib": True}})
    flags = ["-std=c++17", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    package.run(*package.build(Path(__file__).with_name("values.cpp"), tmp_path, *flags))

    for ours in [xr.open_zarr("ours.zarr", consolidated=False, chunks=None), xr.open_dataset("ours.nc")]:
        with ours:
            xr.testing.assert_identical(ours, sea())
            assert ours.t.encoding["preferred_chunks"] == {"y": 1, "x": 2}
            assert ours.t.encoding.get("zlib") or "Gzip" in repr(ours.t.encoding["compressors"])
    memory = np.float32([0, -1, *range(2, 12)])
    assert_members(
        "strides.npz",
        columns=memory.reshape((2, 3, 2), order="F"),
        block=memory.reshape((4, 3), order="F")[1:3],
        backwards=np.float32([[11, 6, -1]] * 2),
        empty=np.empty((0, 3), np.float32),
    )
    with np.load("scalars.npz") as scalars:
        assert_holds(scalars["step"], np.array(300))
