"""Dimension names: given to a write, and kept through a load and a save."""

import gc

import h5py
import netCDF4
import numpy as np
import pytest
import scipy.sparse
import torch
import xarray as xr
import zarr

import tensorcask as tc
from tensorcask import _dim_names

pytestmark = pytest.mark.usefixtures("in_tmp_path")
T = np.arange(12, dtype=np.float32).reshape(4, 3)
NAMES = ("time", "x")
WITH_NAMES = ["cask", "safetensors", "zarr", "h5", "nc", "hpt"]


def names_in(path):
    return {name: lazy.dim_names for name, lazy in tc.open(path).items()}


def test_the_real_libraries_see_them():
    for path in ("x.zarr", "x.h5", "x.nc"):
        tc.save(path, {"t": T, "x": np.arange(3)}, dim_names={"t": NAMES, "x": "x"})
    assert zarr.open_group("x.zarr")["t"].metadata.dimension_names == NAMES
    with h5py.File("x.h5") as file:
        assert tuple(axis.label for axis in file["t"].dims) == NAMES
    with netCDF4.Dataset("x.nc") as file:
        assert file["t"].dimensions == NAMES
    assert xr.open_zarr("x.zarr")["t"].sel(x=2).values.tolist() == T[:, 2].tolist()


@pytest.mark.parametrize("extension", WITH_NAMES)
@pytest.mark.parametrize("options", [{}, {"framework": "torch"}, {"mmap": True}, {"dtype": "float64"}], ids=str)
def test_they_survive_a_load_and_a_save(extension, options):
    first, second = f"first.{extension}", f"second.{extension}"
    tc.save(first, {"t": T}, dim_names={"t": NAMES})
    loaded = tc.load(first, **options)
    assert type(loaded["t"]) in (np.ndarray, torch.Tensor)
    file = tc.open(first)
    for tree in (loaded, file, dict(file), {"t": file["t"][1:]}):
        tc.save(second, tree)
        assert names_in(second) == {"t": NAMES}


def test_a_table_keeps_those_of_its_cells():
    for path in ("x.arrow", "x.parquet"):
        tc.save(path, {"t": np.zeros((2, 4, 3))}, dim_names=(None, *NAMES))
        tc.save(path, tc.load(path))
        assert names_in(path) == {"t": ("", *NAMES)}


def test_loaded_names_are_never_wrong_and_never_in_the_way():
    tc.save("x.cask", {"t": np.zeros((3, 3))}, dim_names=NAMES)
    array, tensor = tc.load("x.cask")["t"], tc.load("x.cask", "torch")["t"]
    tc.save("x.npy", array)
    array += 1
    tc.save("y.cask", {"same": array, "turned": array.T, "sum": array + 1, "in place": tensor.t_()})
    assert names_in("y.cask") == {"same": NAMES, "turned": None, "sum": None, "in place": None}
    keys = {id(array), id(tensor)}
    del array, tensor
    gc.collect()
    assert not keys & _dim_names.LOADED.keys()


def test_rules_by_rank_name_and_glob():
    tree = {"a": {"u": T, "v": T, "n": np.arange(3)}, "b": T.T, "s": scipy.sparse.csr_array(T), "step": 1}
    tc.save("x.cask", tree, dim_names={"a/u": ("y", None), "*": NAMES})
    file = tc.open("x.cask")
    found = [file[name].dim_names for name in ("a/u", "a/v", "a/n", "b", "s")]
    assert found == [("y", ""), NAMES, None, NAMES, NAMES]
    tc.convert("x.cask", "y.cask", only="a", dim_names={"a/u": None, "a/n": "i"})
    assert names_in("y.cask") == {"a/u": None, "a/v": NAMES, "a/n": ("i",)}
    tc.save("x.npy", file["b"], dim_names="none")
    assert np.array_equal(np.load("x.npy"), T.T)


@pytest.mark.parametrize(
    ("path", "dim_names", "words"),
    [
        ("x.cask", {"t": ("time",)}, '"t".*2 axes'),
        ("x.cask", {"u": NAMES}, 'no tensor called "u"'),
        ("x.cask", ("a", "b", "c"), "no tensor with the 3 axes"),
        ("x.cask", {"t": (0, 1)}, "tuple of strings"),
        ("x.npz", NAMES, "no place for the dimension names"),
    ],
)
def test_refusals(path, dim_names, words, tmp_path):
    with pytest.raises(tc.Error, match=words):
        tc.save(path, {"t": T}, dim_names=dim_names)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("extension", ["cask", "zarr", "h5"])
def test_appends_and_writers(extension):
    path = f"x.{extension}"
    tc.save(path, {"t": T, "fixed": T + 1})
    for _ in range(2):
        tc.append(path, {"t": T}, dim_names=NAMES)
    tc.append(path, {"t": T})
    with pytest.raises(ValueError, match=r'its axes are \["time", "x"\]'):
        tc.append(path, {"t": T}, dim_names=("x", "time"))
    assert names_in(path) == {"t": NAMES, "fixed": None}
    assert np.array_equal(tc.load(path)["t"], np.tile(T, (4, 1)))
    with tc.Writer(path, dim_names={"t": NAMES, "late": "i"}) as writer:
        for _ in range(2):
            writer.append("t", T)
            writer.commit()
        writer.add("late", np.arange(3))
    assert names_in(path) == {"t": NAMES, "late": ("i",)}


def test_the_command(cli):
    np.savez("x.npz", t=T, n=np.arange(3))
    cli("convert", "x.npz", "x.nc", "--dim-names", "time,x", "--dim-names", "n=x")
    assert names_in("x.nc") == {"t": NAMES, "n": ("x",)}
