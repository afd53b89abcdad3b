"""Parts of sparse tensors in open files, against SciPy."""

import io
import os
import pickle

import h5py
import numpy as np
import pytest
import scipy.sparse as sp
import zarr

import tensorcask as tc

pytestmark = [pytest.mark.usefixtures("in_tmp_path"), pytest.mark.filterwarnings("ignore:Sparse .* beta")]
MATRIX = sp.random_array((12, 9), density=0.4, format="csr", dtype=np.float32, rng=0)


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    dense = [it.toarray() if sp.issparse(it) else it for it in (ours, theirs)]
    np.testing.assert_array_equal(*dense, strict=True)


def random_item(rng, length):
    start, stop = (None if rng.integers(3) == 0 else int(rng.integers(-length - 2, length + 2)) for _ in "ab")
    return [
        slice(start, stop),
        slice(start, stop, int(rng.choice([-2, -1, 3]))),
        int(rng.integers(-length, length)),
        rng.integers(-length, length, 3).tolist(),
    ][rng.integers(4)]


def write_anndata(path, matrix, **options):
    attributes = {"encoding-type": "csr_matrix", "encoding-version": "0.1.0", "shape": list(matrix.shape)}
    parts = {part: getattr(matrix, part) for part in ("data", "indices", "indptr")}
    if path.endswith(".zarr"):
        group = zarr.create_group(path).create_group("X", attributes=attributes)
        for part, array in parts.items():
            group.create_array(part, data=array, **options)
        return
    with h5py.File(path, "w") as file:
        file.create_group("X").attrs.update(attributes)
        for part, array in parts.items():
            file["X"].create_dataset(part, data=array, compression="gzip", **options)


@pytest.mark.parametrize("kind", [sp.csr_array, sp.csr_matrix, sp.csc_array, sp.csc_matrix])
def test_indexing_is_scipys(kind):
    matrix, rng = kind(MATRIX), np.random.default_rng(1)
    sp.save_npz("m.npz", matrix)
    lazy = tc.open("m.npz")["m"]
    assert (lazy.shape, lazy.dtype, lazy.nnz, lazy.format) == (matrix.shape, matrix.dtype, matrix.nnz, matrix.format)
    fixed = [..., (..., 2), np.arange(12) % 3 == 0, np.ix_([3, 1], [0, 8, 2]), []]
    for index in fixed + [tuple(random_item(rng, n) for n in matrix.shape[: rng.integers(1, 3)]) for _ in range(150)]:
        # SciPy pairs a list of rows with a slice that has a step, as if that were a list too.
        is_mixed = isinstance(index, tuple) and set(map(type, index)) == {list, slice}
        assert_same(lazy[index], matrix[index[0], :][:, index[1]] if is_mixed else matrix[index])
    for index in [12, [0, -13], (0, 0, 0), np.ones(3, bool), 1.5, (0, 9)]:
        with pytest.raises(IndexError):
            lazy[index]


@pytest.mark.parametrize("kind", [sp.coo_array, sp.dia_array, sp.bsr_array, sp.csr_array, sp.csc_array])
def test_other_layouts_and_torch(kind):
    tc.save("m.cask", {"m": kind(MATRIX)})
    for index in [np.s_[2:7], np.s_[::-2, 1:], np.s_[3], np.s_[[5, 1, 5], :4], np.s_[2:, 4], np.s_[:, [8, 0]]]:
        assert np.array_equal(tc.open("m.cask")["m"][index].toarray(), MATRIX.toarray()[index])
        assert np.array_equal(tc.open("m.cask", "torch")["m"][index].to_dense(), MATRIX.toarray()[index])


class Counting(io.RawIOBase):
    def __init__(self, path):
        with open(path, "rb") as file:
            self.file, self.count = io.BytesIO(file.read()), 0
        self.seek, self.tell = self.file.seek, self.file.tell

    def readable(self):
        return True

    def seekable(self):
        return True

    def readinto(self, buffer):
        self.count += (length := self.file.readinto(buffer))
        return length


@pytest.fixture(scope="module")
def large():
    return sp.random_array((20_000, 1000), density=0.03, format="csr", rng=0)


@pytest.mark.parametrize("path", ["X.cask", "X.npz", "X.h5ad"])
def test_rows_read_only_their_bytes(path, large):
    if path == "X.npz":
        sp.save_npz(path, large, compressed=False)
    elif path == "X.cask":
        tc.save(path, {"X": large})
    else:
        write_anndata(path, large, chunks=(4096,))
    lazy = tc.open(file := Counting(path))[("array" if path == "X.npz" else "X")]
    for index in (np.s_[15_000:15_010], [19_999, 7]):
        assert (lazy[index] != large[index]).nnz == 0
    assert file.count < os.path.getsize(path) / 10


def test_rows_of_a_zarr_store_need_only_their_chunks():
    write_anndata("cells.zarr", MATRIX, chunks=(8,))
    os.remove("cells.zarr/X/indices/c/0"), os.mkdir("cells.zarr/X/indices/c/0")
    with open("cells.zarr/X/data/c/0", "wb") as file:
        file.write(b"damaged")
    lazy = tc.open("cells.zarr")["X"]
    assert_same(lazy[6:], sp.csr_matrix(MATRIX)[6:])
    with pytest.raises(tc.Error):
        lazy[:6]


def test_saving_pickling_and_converting(cli):
    tc.save("m.cask", {"m": MATRIX}, attributes={"m": {"units": "counts"}})
    lazy = pickle.loads(pickle.dumps(tc.open("m.cask")["m"]))
    tc.save("copy.h5", {"copy": lazy})
    copy = tc.open("copy.h5")["copy"]
    assert (copy.attrs, (copy.read() != MATRIX).nnz) == ({"units": "counts"}, 0)
    assert np.array_equal(lazy.toarray(), MATRIX.toarray())
    sp.save_npz("m.npz", MATRIX)
    cli("convert", "m.npz", "rows.npz", "--slice", "3:8")
    assert_same(sp.load_npz("rows.npz"), MATRIX[3:8])


@pytest.mark.parametrize("indptr", [[0, 1, 9, 2], [0, 2, 1, 2], [0, -1, 1, 2]])
def test_bad_pointers_are_refused(indptr):
    np.savez("bad.npz", format=b"csr", shape=[3, 2], data=[1, 2], indices=[0, 1], indptr=indptr)
    for index in (np.s_[1:2], [1]):
        with pytest.raises(ValueError, match="indptr"):
            tc.open("bad.npz")["bad"][index]
