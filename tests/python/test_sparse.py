"""Sparse tensors against SciPy and torch."""

import hashlib
import io

import numpy as np
import pytest
import scipy.sparse as sp
import torch

import tensorcask as tc

pytestmark = [pytest.mark.usefixtures("in_tmp_path"), pytest.mark.filterwarnings("ignore:Sparse .* beta")]
DENSE = np.random.default_rng(0).integers(-40, 40, (6, 8)).clip(0) * (np.arange(48).reshape(6, 8) % 3 == 0)
LAYOUTS = ["coo", "csr", "csc", "bsr", "dia"]


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    np.testing.assert_array_equal(ours.toarray(), theirs.toarray(), strict=True)


def dense_form(source):
    tc.convert(source, "dense.npy", dense=True)
    return np.load("dense.npy")


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["bool", "uint8", "float64", "complex64"])
def test_save_npz_and_load_npz(layout, kind, dtype):
    matrix = getattr(sp, f"{layout}_{kind}")(DENSE.astype(dtype), **{"blocksize": (2, 4)} if layout == "bsr" else {})
    sp.save_npz("theirs.npz", matrix)
    assert_same(tc.load("theirs.npz"), matrix)
    np.testing.assert_array_equal(dense_form("theirs.npz"), matrix.toarray(), strict=True)
    tc.save("ours.npz", matrix)
    assert_same(sp.load_npz("ours.npz"), matrix)
    tc.convert("theirs.npz", "kept.cask")
    assert_same(tc.load("kept.cask", mmap=True), matrix)


def test_other_ranks_repeats_and_loose_parts():
    unsorted = sp.csr_array(([1.0, 2.0, 4.0], [2, 0, 2], [0, 3, 3]), shape=(2, 3))
    repeats = sp.coo_array(([1, 2, 4], ([1, 0, 1], [2, 0, 2])), shape=(2, 3))
    short = sp.dia_array((np.ones((2, 2)), [0, -9]), shape=(3, 4))
    others = [
        sp.coo_array(DENSE.reshape(2, 3, 8)),
        sp.coo_array(DENSE[0]),
        sp.csr_array(DENSE[0]),
        sp.csr_array((0, 3)),
    ]
    for matrix in [unsorted, repeats, short, *others]:
        sp.save_npz("theirs.npz", matrix)
        np.testing.assert_array_equal(dense_form("theirs.npz"), matrix.toarray(), strict=True)
        assert_same(tc.load("theirs.npz"), matrix)
        assert_same(sp.load_npz(io.BytesIO(tc.dumps(matrix, format="npz"))), matrix)
        np.testing.assert_array_equal(tc.loads(tc.dumps(matrix, format="tensor")).toarray(), matrix.toarray())


def test_a_tree_keeps_them_sparse_and_writable():
    vast = sp.coo_array(([7.0], ([2**40], [5])), shape=(2**41, 2**41))
    back = tc.loads(tc.dumps({"vast": vast, "more": [sp.lil_matrix(DENSE), sp.dok_array(DENSE)], "step": 3}))
    assert (back["vast"].shape, back["vast"].row.tolist(), back["step"]) == (vast.shape, [2**40], 3)
    assert_same(back["more"][0], sp.csr_matrix(DENSE))
    back["more"][1].data *= 2
    assert_same(back["more"][1], sp.csr_array(DENSE * 2))


def test_an_ordinary_archive_with_such_names_stays_one():
    np.savez("a.npz", format="csr", shape=[2, 2], data=[1], indices=[0], indptr=[0, 1, 1], more=[1])
    np.savez("b.npz", format="png", shape=[2, 2], data=[1])
    assert (len(tc.load("a.npz")), len(tc.load("b.npz"))) == (6, 3)


@pytest.mark.parametrize(("indices", "indptr"), [([9], [0, 1, 1]), ([-1], [0, 1, 1]), ([0], [0, 5, 1]), ([0], [0, 1])])
def test_bad_indices_never_reach_scipy(indices, indptr):
    np.savez("bad.npz", format=b"csr", shape=[2, 2], data=[1], indices=indices, indptr=indptr)
    for call in [tc.load, tc.verify, dense_form, lambda path: tc.convert(path, "copy.npz")]:
        with pytest.raises(ValueError, match=r"index|indptr"):
            call("bad.npz")


def test_refusals_name_the_way_out():
    matrix = sp.csr_array(DENSE.astype(np.float32))
    for path, obj in [("x.safetensors", matrix), ("x.npz", {"a": matrix, "b": DENSE}), ("x.arrow", matrix)]:
        with pytest.raises(tc.Error, match="--dense"):
            tc.save(path, obj)
    tc.save("x.cask", matrix)
    tc.convert("x.cask", "half.cask", dtype="float16")
    with pytest.raises(tc.Error, match="float32"):
        tc.load("half.cask")
    assert_same(tc.load("half.cask", dtype="float32"), matrix)


def test_torch_layouts_with_batches_and_dense_axes():
    matrix, cube = torch.tensor(DENSE, dtype=torch.float32), torch.arange(1.0, 49).reshape(2, 4, 6)
    plain = [matrix.to_sparse(), matrix.to_sparse_csr(), matrix.to_sparse_csc(), matrix.to_sparse_bsc((3, 2))]
    for tensor in [*plain, cube.to_sparse(1), cube.to_sparse_bsr((2, 3)), cube.to_sparse_csr(dense_dim=1)]:
        tc.save("x.cask", tensor)
        back = tc.load("x.cask", framework="torch")
        assert back.layout == tensor.layout
        for ours in [back.to_dense(), tc.load("x.cask").toarray(), dense_form("x.cask")]:
            np.testing.assert_array_equal(ours, tensor.to_dense())
    for matrix in [sp.dia_array(DENSE), sp.csr_array(([1, 2, 4], [2, 0, 2], [0, 3, 3]), shape=(2, 3))]:
        np.testing.assert_array_equal(tc.loads(tc.dumps(matrix), framework="torch").to_dense(), matrix.toarray())


def test_the_command_sees_the_dense_form(cli):
    sp.save_npz("m.npz", sp.csc_array(DENSE))
    [row] = cli.json("ls", "--hash", "m.npz")["tensors"]
    assert (row["name"], row["sparse"], row["shape"]) == ("m", "csc", [6, 8])
    assert row["sha256"] == hashlib.sha256(DENSE.tobytes()).hexdigest()
    np.save("m.npy", DENSE)
    cli("diff", "m.npz", "m.npy")
    assert cli("stats", "m.npz").stdout.replace("npz", "npy") == cli("stats", "m.npy").stdout
    sp.save_npz("vast.npz", sp.coo_array(([77], ([5], [6])), shape=(10**6, 10**6)))
    assert "[ 0 77]" in cli("show", "vast.npz", "--slice", "5,5:7").stdout
    assert "expanded_bytes" in cli("convert", "vast.npz", "x.npy", "--dense", status=1).stderr
    cli("convert", "vast.npz", "x.npy", "--dense", "--slice", "5,:7")
    assert np.load("x.npy").tolist() == [0] * 6 + [77]
