"""An append loses nothing that the file has."""

import os

import numpy as np
import pytest
import safetensors.numpy
import scipy.sparse

import tensorcask as tc

pytestmark = pytest.mark.usefixtures("in_tmp_path")
FORMATS = pytest.mark.parametrize("path", ["log.cask", "log.pt", "log.safetensors", "log.npz"])


def column(path, name):
    """The list called `name`, in whichever form the format holds it."""
    file = tc.open(path)
    if name not in file:
        return [file[key] for key in file if key.startswith(f"{name}/")]
    return np.asarray(file.load(name)).tolist()


@FORMATS
@pytest.mark.parametrize("by_command", [False, True])
def test_lists_grow_with_the_tensors(path, by_command, cli):
    batches = [[], ["a", "b"], ["longer", "b"], [], ["c"]]
    for ids in batches:
        batch = {"x": np.ones((len(ids), 3)), "log": {"ids": ids, "losses": tuple(0.5 for _ in ids)}, "run": "first"}
        if by_command:
            tc.save(f"more.{path}", batch)
            cli("convert", f"more.{path}", path, "--append")
        else:
            tc.append(path, batch)
    assert column(path, "log/ids") == ["a", "b", "longer", "b", "c"]
    assert column(path, "log/losses") == [0.5] * 5
    assert tc.open(path)["x"].shape == (5, 3)


@pytest.mark.parametrize("path", ["log.cask", "log.pt"])
def test_the_items_of_a_growing_list_keep_their_types(path):
    tc.append(path, {"spans": [(1, 2), [3]]})
    tc.append(path, {"spans": [[4], (5, 6), {"at": (7,)}], "new": (8,)})
    assert tc.load(path) == {"spans": [(1, 2), [3], [4], (5, 6), {"at": (7,)}], "new": (8,)}


def test_a_list_of_records_grows_in_a_flat_file():
    for step in range(3):
        tc.append("log.safetensors", {"log": [{"step": step, "loss": 1.0}]})
    assert [tc.open("log.safetensors")[f"log/{at}/step"] for at in range(3)] == [0, 1, 2]


@FORMATS
@pytest.mark.parametrize("scalar", [int, np.float32, str])
def test_a_scalar_is_overwritten_only_when_asked(path, scalar, cli):
    tc.save(path, {"x": np.ones(1), "step": scalar(1), "sizes": [1, 2]})
    with open(path, "rb") as file:
        old = file.read()
    with pytest.raises(ValueError, match=r'"step": .*replace'):
        tc.append(path, {"x": np.ones(1), "step": scalar(2)})
    with open(path, "rb") as file:
        assert file.read() == old
    tc.append(path, {"x": np.ones(1), "step": scalar(2), "sizes": [3]}, replace=["step", "siz*"])
    tc.save("more.cask", {"step": scalar(3)})
    assert "--replace step" in cli("convert", "more.cask", path, "--append", status=1).stderr
    cli("convert", "more.cask", path, "--append", "--replace", "step")
    assert (tc.load(path)["step"], tc.load(path)["x"].shape, column(path, "sizes")) == (scalar(3), (2,), [3])


def test_the_metadata_of_an_input_does_not_overwrite_the_files(cli):
    tc.save("log.cask", {"x": np.ones(1)}, metadata={"source": "first"})
    tc.save("more.cask", {"x": np.ones(1)}, metadata={"source": "second", "new": 1})
    assert "source" in cli("convert", "more.cask", "log.cask", "--append").stderr
    assert tc.open("log.cask").metadata == {"source": "first", "new": 1}
    cli("convert", "more.cask", "log.cask", "--append", "--replace", "source")
    assert tc.open("log.cask").metadata["source"] == "second"


def test_named_rows_are_appended_to_the_npy_that_they_made():
    for row in range(3):
        tc.append("log.npy", {"r": np.full((1, 2), row)})
    assert np.load("log.npy").tolist() == [[0, 0], [1, 1], [2, 2]]


def test_the_target_is_held_to_the_given_limits(cli):
    safetensors.numpy.save_file({f"t{n}": np.ones(1) for n in range(200)}, "log.safetensors")
    tc.save("more.cask", {"t0": np.ones(1)})
    refusal = cli("convert", "more.cask", "log.safetensors", "--append", "--limit", "index_bytes=2KB", status=1)
    assert "index_bytes" in refusal.stderr
    with pytest.raises(ValueError, match="index_bytes"):
        tc.append("log.safetensors", {"t0": np.ones(1)}, limits={"index_bytes": "2KB"})


@pytest.mark.parametrize(
    "value", [7, 2**63, 0.5, True, "é", "", b"ab", 1j, [], [[]], [1, 2.5], [True, 2], [[1], [2]], ("a", "bc")], ids=repr
)
def test_scalars_and_lists_become_the_arrays_that_numpy_makes(value):
    tc.save("ours.npz", {"x": value})
    tc.save("ours.npy", value)
    np.savez("theirs.npz", x=value)
    expected = np.load("theirs.npz")["x"]
    for got in np.load("ours.npz")["x"], np.load("ours.npy"):
        assert (got.dtype, got.shape, got.tolist()) == (expected.dtype, expected.shape, expected.tolist())


def test_a_list_that_no_array_holds_exactly_is_saved_item_by_item():
    tc.save("a.npz", {"x": [2**60 + 1, 0.5, "a", [1, 2]]})
    assert [array.tolist() for array in np.load("a.npz").values()] == [2**60 + 1, 0.5, "a", [1, 2]]
    with pytest.raises(ValueError, match=r'no place for the values "x"'):
        tc.save("a.npz", {"x": None})


def test_safetensors_holds_scalars_that_json_lacks():
    values = {"best": float("inf"), "seed": 2**127 + 1, "low": -(2**70), "blob": b"\x00\xff", "text": "inf"}
    assert tc.loads(tc.dumps(values, "safetensors")) == values
    assert np.isnan(tc.loads(tc.dumps({"loss": float("nan")}, "safetensors"))["loss"])


@pytest.mark.parametrize("path", ["m.cask", "m.zarr", "m.h5", "m.npz", "m.pt"])
@pytest.mark.parametrize("kind", [scipy.sparse.csr_matrix, scipy.sparse.csr_array])
@pytest.mark.parametrize("name", ["X", None])
def test_rows_are_appended_to_a_csr_matrix(path, kind, name):
    rng = np.random.default_rng(0)
    blocks = [scipy.sparse.random(rows, 7, 0.3, "csr", rng=rng) for rows in (3, 0, 1, 5)]
    blocks = [kind(blocks[0]), kind((2, 7)), *blocks[1:3], blocks[3].tocoo()]
    for block in blocks:
        tc.append(path, {name: block} if name else block)
    (found,) = [tc.open(path).load(key) for key in tc.open(path)]
    assert np.array_equal(found.toarray(), scipy.sparse.vstack(blocks).toarray())
    for misfit in (kind((1, 8)), kind((1, 7), dtype=np.float32)):
        with pytest.raises(TypeError, match="cannot follow"):
            tc.append(path, {name: misfit} if name else misfit)


def test_the_indices_of_a_csr_matrix_widen_when_they_must():
    parts = {"indptr": np.int8([0, 100]), "indices": np.arange(100, dtype=np.int8), "values": np.ones(100)}
    row = {"__tensorcask__": "sparse", "layout": "csr", "shape": [1, 100], **parts}
    for _ in range(2):
        tc.append("m.cask", {"X": row})
    assert tc.load("m.cask")["X"].indptr.tolist() == [0, 100, 200]


def test_a_csr_matrix_grows_in_place():
    tc.save("m.cask", {"X": scipy.sparse.eye_array(1000, format="csr")})
    size = os.path.getsize("m.cask")
    tc.append("m.cask", {"X": scipy.sparse.eye_array(2, 1000, format="csr")})
    assert size < os.path.getsize("m.cask") < size + 1000


@pytest.mark.parametrize("suffix", ["cask", "npz"])
@pytest.mark.parametrize("stack", [False, True])
def test_a_mistyped_replace_does_not_let_its_tensor_grow(tmp_path, suffix, stack):
    path = tmp_path / f"run.{suffix}"
    tc.append(path, {"state": np.ones(3)}, stack=stack)
    before = path.read_bytes()
    with pytest.raises(tc.Error, match='"stat" matches nothing; the nearest name is "state"'):
        tc.append(path, {"state": np.zeros(3)}, stack=stack, replace="stat")
    assert path.read_bytes() == before
    tc.append(path, {"other": np.zeros(3)}, replace="best")
    assert list(tc.load(path)) == ["state", "other"]


@pytest.mark.parametrize(
    ("old", "new"),
    [(np.array(["a"]), np.array(["bb"])), (np.array([]), np.arange(3)), ([1], [2]), ([np.ones(1)], {1: np.ones(1)})],
)
def test_nothing_grows_while_a_replace_matches_nothing(tmp_path, old, new):
    path = tmp_path / "a.cask"
    tc.save(path, {"state": old})
    with pytest.raises(tc.Error, match="matches nothing"):
        tc.append(path, {"state": new}, replace="stat")
    tc.append(path, {"state": new}, attributes={"state": {"units": "K"}}, replace="state/units")
    assert len(tc.load(path)["state"]) == len(old) + len(new)
