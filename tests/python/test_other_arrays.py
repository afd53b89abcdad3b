"""The arrays of pandas, xarray and netCDF4 are saved with their values, or refused."""

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import tensorcask as tc

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def test_a_data_array_keeps_its_shape():
    values = np.arange(20.0).reshape(4, 5)
    tc.save("a.npy", xr.DataArray(values))
    assert np.array_equal(np.load("a.npy"), values)


def test_the_columns_of_a_frame_keep_their_types():
    frame = pd.DataFrame({"id": [2**53 + 1, 2], "score": [0.5, 1], "name": ["a", "bc"], "n": pd.array([1, 2], "Int8")})
    back = tc.loads(tc.dumps(frame))
    assert [column.dtype for column in back.values()] == ["i8", "f8", "U2", "i1"]
    assert {name: column.tolist() for name, column in back.items()} == frame.to_dict("list")
    assert tc.loads(tc.dumps(frame[["id"]])).tolist() == [[2**53 + 1], [2]]


@pytest.mark.parametrize("dtype", ["Int64", "boolean", "str"])
def test_a_missing_value_is_not_made_up(dtype):
    column = pd.Series([1, None], dtype=dtype, name="n")
    for obj in column, column.to_frame():
        with pytest.raises(tc.Error, match=r"'n' has missing values"):
            tc.dumps(obj)


def test_a_mask_is_not_dropped():
    with netCDF4.Dataset("in.nc", "w") as file:
        file.createDimension("x", 3)
        depth = file.createVariable("depth", "f4", ("x",), fill_value=-999)
        depth[:] = [1, 2, 3]
        assert tc.loads(tc.dumps(depth)).tolist() == [1, 2, 3]
        depth[1] = np.ma.masked
        for obj in depth, {"depth": depth[:]}:
            with pytest.raises(tc.Error, match="mask"):
                tc.dumps(obj)
