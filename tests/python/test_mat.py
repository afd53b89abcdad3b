"""MATLAB's files, against SciPy and hdf5storage."""

import struct
from pathlib import Path

import h5py
import hdf5storage
import numpy as np
import pytest
import scipy.io
import scipy.sparse

import tensorcask as tc
from arrays import assert_same, random_array

pytestmark = [pytest.mark.usefixtures("in_tmp_path"), pytest.mark.filterwarnings("error::tensorcask.LossWarning")]
# Written by MATLAB 5.3 to 8, on machines of both byte orders.
FROM_MATLAB = Path(scipy.io.__file__).parent / "matlab/tests/data"
WRITERS = {
    "5": lambda tree: scipy.io.savemat("x.mat", tree),
    "5, compressed": lambda tree: scipy.io.savemat("x.mat", tree, do_compression=True),
    "7.3": lambda tree: hdf5storage.savemat("x.mat", tree, store_python_metadata=False),
}
versions = pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)


def cell(items, shape):
    array = np.empty(len(items), object)
    for at, item in enumerate(items):
        array[at] = item
    return array.reshape(shape)


@versions
def test_numbers_have_the_class_and_the_shape_that_matlab_shows(write):
    codes = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8", "c8", "c16"]
    shapes = [(1, 1), (1, 3), (5, 1), (2, 3, 4), (0, 3), (70, 41)]
    tree = {
        f"v{a}_{b}": np.nan_to_num(random_array(code, shape))
        for a, code in enumerate(codes)
        for b, shape in enumerate(shapes)
    }
    tree = {name: array for name, array in tree.items() if array.size or array.dtype.kind != "c"}
    write(tree)
    loaded, file = tc.load("x.mat"), tc.open("x.mat")
    assert loaded.keys() == tree.keys() and file.format == "mat"
    for name, array in tree.items():
        assert_same(loaded[name], array)
        assert_same(file[name][1::2, ::-3], array[1::2, ::-3])


@versions
def test_structs_cells_and_text(write):
    people = np.array([[("ann", 1.0), ("bob", 2.0)]], [("name", object), ("age", object)])
    grid = cell([np.full((1, 1), number) for number in range(6)], (2, 3))
    row = cell(["größe 🌡", cell([], (0, 0)), {"k": np.ones((1, 2))}, ""], (1, 4))
    write({"s": {"z": np.eye(2), "a": {"text": "x"}}, "people": people, "grid": grid, "row": row})
    loaded = tc.load("x.mat")
    assert list(loaded["s"]) == ["z", "a"] and loaded["s"]["a"] == {"text": "x"}
    assert [(it["name"], it["age"].item()) for it in loaded["people"]] == [("ann", 1), ("bob", 2)]
    assert [[it.item() for it in items] for items in loaded["grid"]] == [[0, 1, 2], [3, 4, 5]]
    assert (loaded["row"][:2], loaded["row"][2]["k"].tolist(), loaded["row"][3]) == (["größe 🌡", []], [[1, 1]], "")


@pytest.mark.parametrize("compressed", [False, True])
def test_sparse_matrices_of_version_5(compressed):
    dense = np.array([[0, 1.5, 0], [2, 0, 0]])
    tree = {"real": dense, "complex": dense * 1j, "logical": dense > 0, "zeros": dense * 0}
    scipy.io.savemat(
        "x.mat", {name: scipy.sparse.csc_array(it) for name, it in tree.items()}, do_compression=compressed
    )
    for name, matrix in tc.load("x.mat").items():
        assert_same(matrix.toarray(), tree[name])


def test_sparse_matrices_and_objects_of_version_7_3():
    WRITERS["7.3"]({"good": np.ones((1, 1))})
    matrix = scipy.sparse.csc_array([[0, 1.5, 0], [2, 0, 0]])
    with h5py.File("x.mat", "a") as file:
        file["a/jc"], file["a/ir"], file["a/data"] = (
            matrix.indptr.astype("u8"),
            matrix.indices.astype("u8"),
            matrix.data,
        )
        file["zeros/jc"], file["table"] = np.zeros(4, "u8"), np.zeros((1, 6), "u4")
        for name in ["a", "zeros"]:
            file[name].attrs.update(MATLAB_class=np.bytes_("double"), MATLAB_sparse=np.uint64(2))
        file["table"].attrs.update(MATLAB_class=np.bytes_("table"), MATLAB_object_decode=np.int32(3))
        file.create_dataset("loop", (1, 1), h5py.ref_dtype).attrs["MATLAB_class"] = np.bytes_("cell")
        file["loop"][0, 0] = file["loop"].ref
    ours = tc.open("x.mat")
    assert_same(ours["a"].toarray(), matrix.toarray())
    assert_same(ours["zeros"].toarray(), np.zeros((2, 3)))
    for name, cause in {"table": 'class "table", which only MATLAB reads', "loop/0": "holds itself"}.items():
        with pytest.raises(tc.Error, match=cause):
            ours[name]
    assert "a/jc" in tc.open("x.mat", format="hdf5")


def assert_as_scipy_reads(ours, theirs):
    if scipy.sparse.issparse(theirs):
        assert np.array_equal(ours.toarray(), theirs.toarray())
    elif theirs.dtype.names:
        for fields, record in zip(ours if theirs.size > 1 else [ours], theirs.flat, strict=True):
            assert list(fields) == list(theirs.dtype.names)
            for name in fields:
                assert_as_scipy_reads(fields[name], record[name])
    elif theirs.dtype == object:
        for pair in zip(ours, theirs.flat, strict=True):
            assert_as_scipy_reads(*pair)
    elif theirs.dtype.kind == "U":
        assert np.atleast_1d(ours).tolist() == theirs.tolist()
    else:
        assert ours.shape == theirs.shape and np.array_equal(ours, theirs) and ours.dtype in (float, complex, bool)


def test_files_that_matlab_wrote():
    paths = [
        path for path in FROM_MATLAB.glob("test*_[5-8]*.mat") if "func" not in path.name and "hdf5" not in path.name
    ]
    assert len(paths) > 60
    for path in [*paths, FROM_MATLAB / "logical_sparse.mat"]:
        theirs = scipy.io.loadmat(path)
        for name, value in tc.load(path).items():
            assert_as_scipy_reads(value, theirs[name])
    old, new = (tc.load(FROM_MATLAB / f"{name}_7.4_GLNX86.mat") for name in ["testdouble", "testhdf5"])
    assert_same(new["testdouble"], old["testdouble"])


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("testdouble_4.2c_SOL2", "version 4"),
        ("testfunc_7.4_GLNX86", 'class "function_handle"'),
        ("corrupted_zlib_checksum", "checksum"),
    ],
)
def test_a_refusal_names_its_cause(name, cause):
    with pytest.raises(tc.Error, match=cause):
        tc.load(FROM_MATLAB / f"{name}.mat")


@pytest.mark.parametrize("compressed", [False, True])
def test_cuts_and_flipped_bits(compressed):
    tree = {
        "odd": np.arange(5, dtype="i2"),
        "s": {"c": cell([1j, "ab"], (1, 2)), "m": scipy.sparse.eye_array(2).tocsc()},
    }
    scipy.io.savemat("x.mat", tree, do_compression=compressed)
    data, whole = Path("x.mat").read_bytes(), tc.dumps(tc.load("x.mat"))
    # Nothing marks the end, so a file can be cut between two variables.
    ends = {128, 136 + struct.unpack_from("<I", data, 132)[0]}
    for length in set(range(1, len(data))) - ends:
        with pytest.raises(tc.Error, match="truncated"):
            tc.loads(data[:length], format="mat")
    unnoticed = 0
    for at in range(128, len(data)):
        try:
            unnoticed += tc.dumps(tc.loads(data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :])) != whole
        except tc.Error as error:
            assert error.kind != "io"
    assert bool(unnoticed) != compressed == tc.open("x.mat").has_checksums
