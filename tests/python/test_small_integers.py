"""Elements of under a byte, in any number and through any view, against ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from onnx import numpy_helper

import tensorcask as tc

INTEGERS = ["int4", "uint4", "int2", "uint2"]
pytestmark = pytest.mark.usefixtures("in_tmp_path")
every_dtype = pytest.mark.parametrize("name", [*INTEGERS, "float4_e2m1fn"])


def values(name, shape, seed=0):
    return np.random.default_rng(seed).integers(-8, 16, shape).astype(getattr(ml_dtypes, name))


def packed(array):
    return numpy_helper.from_array(np.asarray(array)).raw_data


@every_dtype
def test_any_view_is_read_and_saved(name):
    for shape in [(), (1,), (7,), (3, 5), (4, 8), (3, 1, 7)]:
        array = values(name, shape)
        tc.save("x.cask", {"x": array, "t": array.T}, compression="auto")
        file = tc.open("x.cask")
        assert (file["x"].dtype, file["x"].tobytes(), file["t"].tobytes()) == (
            array.dtype,
            packed(array),
            packed(array.T),
        )
        for index in [np.s_[...], np.s_[1:], np.s_[:-1], np.s_[..., ::-2], np.s_[..., [0, 0, -1]]][: 5 if shape else 1]:
            assert_array_equal(file["x"][index], array[index], strict=True)
        if shape:
            tc.convert("x.cask", "part.cask", slice="...,1:")
            assert tc.open("part.cask")["x"].tobytes() == packed(array[..., 1:])


@every_dtype
def test_rows_that_end_within_a_byte_are_appended(name):
    parts = [values(name, (rows, 3), rows) for rows in (1, 3, 4, 2, 1)]
    with tc.Writer("written.cask") as writer:
        for part in parts:
            tc.append("appended.cask", {"x": part})
            writer.append("x", part)
    for path in ("appended.cask", "written.cask"):
        assert_array_equal(tc.load(path)["x"], np.concatenate(parts), strict=True)


@pytest.mark.parametrize("name", INTEGERS)
def test_casts(name):
    dtype = getattr(ml_dtypes, name)
    limits, integers = ml_dtypes.iinfo(dtype), np.arange(-20, 21)
    tc.save("x.cask", {"small": integers.astype(dtype), "integers": integers, "floats": integers / 2})
    file = tc.open("x.cask")
    for other in ["bool", "int8", "uint8", "int64", "float16", "float64", *INTEGERS]:
        expected = integers.astype(dtype).astype(np.int64).astype(getattr(ml_dtypes, other, other))
        assert_array_equal(file["small"].astype(other)[...], expected, strict=True)
    assert_array_equal(file["integers"].astype(name)[...], integers.astype(dtype), strict=True)
    saturated = np.trunc(integers / 2).clip(limits.min, limits.max).astype(dtype)
    assert_array_equal(tc.load("x.cask", dtype=name, lossy=True)["floats"], saturated, strict=True)
    with pytest.raises(tc.Error, match="--lossy"):
        tc.load("x.cask", dtype=name)
    tc.save("whole.npy", np.float32([0, 1, 1]))
    assert tc.load("whole.npy", dtype=name).tolist() == [0, 1, 1]


def test_the_command_shows_summarises_and_compares_them(cli):
    array = np.array([-8, 7, 1], ml_dtypes.int4)
    tc.save("x.cask", {"x": array})
    tc.save("wide.cask", {"x": array[::-1]})
    assert "[-8  7  1]" in cli("show", "x.cask").stdout
    [row] = cli.json("stats", "x.cask")["tensors"]
    assert (row["dtype"], row["min"], row["max"], row["mean"]) == ("int4", -8, 7, 0)
    cli("diff", "x.cask", "x.cask")
    cli("diff", "x.cask", "wide.cask", status=1)


@pytest.mark.parametrize("extension", ["npy", "npz", "safetensors", "pt", "gguf", "arrow", "tensor", "ten", "hpt"])
def test_other_formats_refuse_them(extension):
    for array in (values("int4", (2, 4)), values("float4_e2m1fn", 3)):
        with pytest.raises(tc.Error, match=str(array.dtype)):
            tc.save(f"x.{extension}", {"x": array})
