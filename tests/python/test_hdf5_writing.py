"""Writing HDF5, against h5py and netCDF4."""

import collections
import io
from pathlib import Path

import h5py
import hdf5plugin  # noqa: F401
import ml_dtypes
import netCDF4
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

import tensorcask as tc
import written
from arrays import NUMPY_ONLY, PLAIN, arrays, assert_same, random_array
from hdf5_oracle import assert_as_h5py_reads, assert_same_attributes, assert_same_elements, with_axis_names

pytestmark = [pytest.mark.usefixtures("in_tmp_path"), pytest.mark.filterwarnings("error::tensorcask.LossWarning")]
WITH_TITLE = NUMPY_ONLY[-2]
DTYPES = [dtype for dtype in PLAIN + NUMPY_ONLY if dtype != WITH_TITLE and dtype.kind != "U"]
COMPRESSIONS = [None, "auto", "gzip:1", "max", "zstd", "lz4"]


@settings(max_examples=120)
@given(arrays(DTYPES), st.sampled_from(COMPRESSIONS), st.data())
def test_h5py_reads_any_array(array, compression, data):
    sides = st.tuples(*[st.integers(1, 9)] * array.ndim)
    chunks = data.draw(st.none() | sides) if array.ndim else None
    stored = tc.dumps({"x": array}, "h5", compression=compression, chunks=chunks, attributes={"x": {"copy": array}})
    with h5py.File(io.BytesIO(stored)) as file:
        assert_same(file["x"][...], array)
        assert_same(file["x"].attrs["copy"], array)
        assert chunks is None or file["x"].chunks == chunks
    assert_same(tc.loads(stored)["x"], array)


@pytest.mark.parametrize("compression", [None, "auto", "zstd"])
def test_strings(compression):
    words = np.array([str(number) * (number % 7) + "é温🌡" * (number % 2) for number in range(6000)]).reshape(-1, 3)
    tc.save("x.h5", {"words": words, "one": np.array("größe"), "none": words[:0]}, compression=compression)
    assert_as_h5py_reads("x.h5")
    assert_same(tc.load("x.h5")["words"], words)


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e5m2])
def test_narrow_floats_are_floats_to_h5py(dtype):
    array = np.array([1.5, -0.25, np.inf, 0], dtype)
    tc.save("x.h5", {"x": array})
    with h5py.File("x.h5") as file:
        assert file["x"][:].tolist() == array.astype("f4").tolist()
    assert_same(tc.load("x.h5")["x"], array)


def test_attributes_keep_their_types_through_cask():
    attributes = {
        **{"text": "größe", "nothing": "", "words": ["a", "bc"], "bytes": np.bytes_("ab"), "empty": h5py.Empty("f4")},
        **{"gain": np.float32(0.1), "big": np.uint64(2**63), "on": True, "window": np.int8([[1, 2]]), "z": 1j},
        **{"large": np.arange(30_000), "row": np.array((1, 2.5), "i2,f4")[()], "none": np.zeros(0, "u2")},
    }
    with h5py.File("x.h5", "w", track_order=True) as file:
        for item in [
            file,
            file.create_group("g", track_order=True),
            file.create_dataset("x", data=1, track_order=True),
        ]:
            item.attrs.update(attributes)
    tc.convert("x.h5", "x.cask", strict=True)
    tc.convert("x.cask", "y.h5", strict=True)
    assert_as_h5py_reads("y.h5")
    with h5py.File("x.h5") as file:
        for ours in map(tc.open, ["x.cask", "y.h5"]):
            for found in [ours.metadata, ours.attributes["g"], ours["x"].attrs]:
                assert_same_attributes(found, dict(file.attrs))


def test_a_checkpoint_comes_back_as_it_was():
    weight = np.eye(2)
    state = {
        "model": collections.OrderedDict([("b.weight", weight), ("a.weight", weight)]),
        "optimizer": {"state": {0: {"step": 7}, 10: {"step": 8}}, "groups": [{"betas": (0.9, 0.99), "fused": None}]},
        "history": [[1.5, 2.5], [3.5, 4.5]],
        "mixed": ["text", b"bytes\0", True, [], {}, *[np.ones(1)] * 9],
    }
    tc.save("x.h5", state, metadata={"config": {"layers": [1, None]}})
    assert repr(tc.load("x.h5")) == repr(state) and tc.open("x.h5").metadata == {"config": {"layers": [1, None]}}
    with h5py.File("x.h5") as file:
        assert file["model/a.weight"] == file["model/b.weight"] and list(file["model"]) == ["b.weight", "a.weight"]
        assert (file["optimizer/state/10/step"][()], file["history"].shape) == (8, (2, 2))


def test_sparse_tensors_and_tensor_maps():
    dense = np.float32([[0, 1, 0], [2, 0, 3]])
    kinds = [scipy.sparse.csr_matrix, scipy.sparse.csc_array, scipy.sparse.coo_array, scipy.sparse.dia_array]
    tree = {"sparse": [kind(dense) for kind in kinds], "map": written.tensor_map(1)}
    tc.save("x.h5", tree)
    assert tc.dumps(tc.load("x.h5")) == tc.dumps(tree)
    with h5py.File("x.h5") as file:
        assert file["sparse/0"].attrs["encoding-type"] == "csr_matrix"


@pytest.mark.parametrize("count", [9, 60, 3000])
def test_h5py_finds_and_changes_many_members_and_attributes(count):
    names = [f"n{number * 7919 % count}" for number in range(count)]
    tc.save("x.h5", dict.fromkeys(names, np.arange(2)), metadata={name: name for name in names[:400]})
    with h5py.File("x.h5", "a") as file:
        assert list(file) == names and all(name in file for name in names)
        assert list(file.attrs.items()) == [(name, name) for name in names[:400]]
        for name in names[:60:2]:
            del file[name], file.attrs[name]
        for number in range(150):
            file[f"new {number}"], file.attrs[f"new {number}"] = [number], np.arange(5 * number)
        order, attributes = list(file), dict(file.attrs)
    assert list(tc.open("x.h5")) == order
    assert_same_attributes(tc.open("x.h5").metadata, attributes)


@pytest.mark.parametrize("compression", [None, "auto"])
def test_h5py_reads_and_changes_a_paged_index(compression):
    array = random_array("i2", (45, 50))
    tc.save("x.h5", {"x": array}, chunks=(1, 1), compression=compression)
    with h5py.File("x.h5", "a") as file:
        assert_same(file["x"][...], array)
        file["x"][40:] = array[40:] = 7
    assert_same(tc.load("x.h5")["x"], array)


@pytest.mark.parametrize("options", [{}, {"chunks": (70, 70)}, {"compression": "auto"}])
def test_the_bytes_depend_on_neither_the_threads_nor_the_sink(cli, options):
    tree = {"x": random_array("u1", (1500, 900)) // 16, "small": np.arange(3)}
    tc.save("x.h5", tree, threads=1, **options)
    tc.save(stream := io.BytesIO(), tree, format="hdf5", threads=4, **options)
    assert stream.getvalue() == tc.dumps(tree, "hdf5", **options) == Path("x.h5").read_bytes()
    assert_as_h5py_reads("x.h5")


def test_chunks_and_fill_values_carry_over():
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("x", (5, 6), "f4", chunks=(2, 9), maxshape=(None, None), fillvalue=-1)[0] = 3
        file.create_dataset("plain", data=[1], fillvalue=8)
    tc.convert("x.h5", "y.h5", compression="auto")
    with h5py.File("y.h5") as file:
        assert (file["x"].chunks, file["x"].fillvalue, file["plain"].fillvalue) == ((2, 9), -1, 8)
        assert (file["x"].compression, file["x"].shuffle, file["x"][:2, 0].tolist()) == ("gzip", True, [3, -1])


def test_h5py_and_netcdf4_see_the_names_of_axes():
    names = {"t": ("time", "x"), "x": ("x",), "g/u": ("x", "level"), "g/h/v": ("x",), "w": ("y",)}
    shapes = {"t": (2, 3), "x": (3,), "g/u": (3, 4), "g/h/v": (5,), "w": (6,), "y": (6,)}
    tc.save("x.h5", with_axis_names({name: np.zeros(shape) for name, shape in shapes.items()}, names))
    assert {name: lazy.dim_names for name, lazy in tc.open("x.h5").items()} == {**names, "y": None}
    assert tc.open("x.h5").attributes == {}
    with netCDF4.Dataset("x.h5") as file:
        assert {name: file[name].dimensions for name in shapes} == {**names, "y": ("y",)}
        assert {name: file[name].shape for name in shapes} == shapes
    with h5py.File("x.h5") as file:
        assert [axis.label for axis in file["g/u"].dims] == ["x", "level"]
        assert h5py.h5ds.is_attached(file["g/u"].id, file["x"].id, 0)


def test_names_of_axes_that_no_scale_can_have_are_only_labels():
    names = {"a": ("x", ""), "b": ("n", "n"), "c": ("a", "with/slash")}
    tc.save("x.h5", with_axis_names(dict.fromkeys(names, np.zeros((2, 3))), names))
    assert {name: lazy.dim_names for name, lazy in tc.open("x.h5").items()} == names
    with netCDF4.Dataset("x.h5") as file:
        assert list(file.variables) == list(names)


@pytest.mark.parametrize(
    ("tree", "cause"),
    [
        ({"x": np.zeros(2, ml_dtypes.float8_e4m3fn)}, "cannot hold float8_e4m3fn; cast it"),
        ({"x": np.zeros(2, WITH_TITLE)}, "cannot hold the field"),
        ({"x": np.array(["a\0b"])}, "a string with a NUL"),
        ({"x": np.zeros((1,) * 33)}, "more than 32 axes"),
        ({"a//b": np.zeros(1)}, "cannot hold this name"),
        ({"a": np.zeros(1), "a/b": np.zeros(1)}, "also that of another value"),
        ({"n": 1 << 100}, 'no place for the values "n"'),
    ],
)
def test_what_it_cannot_hold_is_refused_and_the_old_file_stays(tree, cause):
    tc.save("x.h5", {"old": np.arange(3)})
    with pytest.raises(tc.Error, match=cause):
        tc.save("x.h5", tree)
    assert written.files_in().keys() == {"x.h5"} and assert_as_h5py_reads("x.h5") == ["old"]


def test_an_append_keeps_what_the_file_has_or_is_refused():
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("g/x", data=[1, 2], compression="gzip").attrs["unit"] = np.float32(2)
    tc.append("x.h5", {"g": {"x": np.array([3])}, "words": np.array(["a"])})
    with h5py.File("x.h5", "a") as file:
        assert_same_elements(file["g/x"][:], [1, 2, 3])
        assert (file["g/x"].compression, file["g/x"].attrs["unit"].dtype) == ("gzip", "f4")
        file["link"] = h5py.SoftLink("/g/x")
    with pytest.raises(tc.Error, match="lose soft and external links"):
        tc.append("x.h5", {"log": np.array([2])})


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize(
    ("rows", "chunks", "maxshape"),
    [(0, (4, 3), (None, 3)), (63, (1, 3), (None, 3)), (2100, (1, 2), (None, None)), (5, (2, 2), (100, 9))],
)
def test_a_resizable_dataset_stays_so(rows, chunks, maxshape, compression):
    whole = np.arange((rows + 80) * 3, dtype="f4").reshape(-1, 3)
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("g/x", data=whole[:rows], chunks=chunks, maxshape=maxshape, compression=compression)
        file.create_dataset("words", (0,), h5py.string_dtype(), maxshape=(None,))
    tc.append("x.h5", {"g/x": whole[rows : rows + 1], "words": np.array(["a", "bc"])})
    with h5py.File("x.h5", "a") as file:
        x, words = file["g/x"], file["words"]
        assert (x.maxshape, x.chunks, x.compression, words.maxshape) == (maxshape, chunks, compression, (None,))
        assert words.asstr()[:].tolist() == ["a", "bc"]
        x.resize(len(whole), axis=0)
        x[rows + 1 :] = whole[rows + 1 :]
        if maxshape[1] != 3:
            x.resize(7, axis=1)
            x[:, 3:] = 1
            whole = np.hstack([whole, np.ones((len(whole), 4), "f4")])
    with h5py.File("x.h5") as file:
        assert_same_elements(file["g/x"][:], whole)
    assert_same_elements(tc.open("x.h5")["g/x"][:], whole)
    with pytest.raises(tc.Error, match="lose the room that its datasets have to grow"):
        tc.convert("x.h5", "x.h5")


def test_a_file_is_not_replaced_by_a_copy_that_lacks_the_names_of_its_enum():
    with h5py.File("x.h5", "w") as file:
        file["kind"] = np.array([0, 1], h5py.enum_dtype({"cat": 0, "dog": 1}))
    with pytest.raises(tc.Error, match="names of enum values"):
        tc.convert("x.h5", "x.h5", compression="auto")
    tc.convert("x.h5", "x.h5", compression="auto", lossy=True)
    assert tc.load("x.h5")["kind"].tolist() == [0, 1]
