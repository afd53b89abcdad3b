"""Ways to lose data without noticing, and what stands in each one's way."""

import io
import os
import sys
import zipfile

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse
import torch

import tensorcask as tc

pytestmark = pytest.mark.usefixtures("in_tmp_path")
ROWS = np.arange(12, dtype=np.float32).reshape(3, 4)
HOLDS = {
    "open": lambda: tc.open("x.npy")["x"],
    "mapped": lambda: tc.load("x.npy", mmap=True),
    "mapped by NumPy": lambda: np.load("x.npy", mmap_mode="r"),
    "open by another name": lambda: os.link("x.npy", "y.npy") or tc.open("y.npy")["y"],
}


if sys.platform == "linux":

    @pytest.mark.parametrize("hold", HOLDS.values(), ids=HOLDS)
    def test_a_direct_write_spares_a_file_in_use(hold):
        tc.save("x.npy", ROWS)
        held = hold()
        with pytest.raises(ValueError, match="still open or mapped"):
            tc.save("x.npy", held, direct=True)
        assert np.array_equal(held, ROWS)
        del held
        tc.save("x.npy", tc.load("x.npy") + 1, direct=True)
        assert np.array_equal(np.load("x.npy"), ROWS + 1)

    def test_a_direct_write_spares_the_shards_that_it_reads():
        tc.save("m.safetensors", {"a": ROWS, "b": -ROWS}, max_shard_size=48)
        with pytest.raises(ValueError, match="still open or mapped"):
            tc.convert("m.safetensors", "m.safetensors", max_shard_size=48, direct=True)
        np.testing.assert_equal(tc.load("m.safetensors"), {"a": ROWS, "b": -ROWS})


@pytest.mark.parametrize("source", [".", "m.safetensors.index.json"])
@pytest.mark.parametrize("step", [{"only": "a"}, {"dtype": "float16"}, {"slice": "0"}])
def test_a_part_of_a_set_replaces_it_only_under_one_name(source, step):
    tc.save("m.safetensors", {"a": ROWS, "b": -ROWS}, max_shard_size=48)
    with pytest.raises(ValueError, match="would remove the set"):
        tc.convert(source, "m.safetensors", **step)
    np.testing.assert_equal(tc.load(source), {"a": ROWS, "b": -ROWS})
    tc.convert("m.safetensors", "m.safetensors", **step)
    assert os.listdir() == ["m.safetensors"]


def test_one_shard_of_an_unfinished_download_does_not_pass_for_the_model():
    tc.save("m.safetensors", {"a": ROWS, "b": -ROWS}, max_shard_size=48)
    os.remove("m.safetensors.index.json")
    os.remove("m-00001-of-00002.safetensors")
    with pytest.raises(tc.Error, match="without its index"):
        tc.load(".")
    assert list(tc.load("m-00002-of-00002.safetensors")) == ["b"]


def test_a_torch_bool_is_not_taken_for_a_position():
    tc.save("x.npy", ROWS)
    assert np.array_equal(tc.open("x.npy")["x"][torch.tensor(1)], ROWS[1])
    np.testing.assert_array_equal(tc.open("x.npy")["x"][torch.tensor(True)], ROWS[True], strict=True)


@pytest.mark.parametrize("names", [("x", "x.npy"), ("x.npy", "x")])
def test_members_that_differ_by_the_suffix_are_both_read(names):
    with zipfile.ZipFile("a.npz", "w") as archive:
        for number, name in enumerate(names):
            archive.writestr(name, tc.dumps(ROWS + number, "npy"))
    with np.load("a.npz") as theirs:
        np.testing.assert_equal(tc.load("a.npz"), {name: theirs[name] for name in names})


def test_a_member_is_found_with_and_without_its_suffix():
    np.savez_compressed("a.npz", first=ROWS, x=-ROWS)
    file = tc.open("a.npz")
    assert list(file) == ["first", "x"]
    np.testing.assert_equal([file["x"][:], file["x.npy"][:]], [-ROWS, -ROWS])


def test_the_float8_that_numpy_saves_but_cannot_load_keeps_its_type():
    array = ROWS.astype(ml_dtypes.float8_e5m2)
    np.save("x.npy", array)
    loaded = tc.load("x.npy")
    assert (loaded.dtype, loaded.tobytes()) == (array.dtype, array.tobytes())


def test_only_the_total_size_of_a_set_is_dropped():
    tc.save("own.safetensors", {"a": ROWS}, metadata={"total_size": 5})
    tc.convert("own.safetensors", "copy.safetensors")
    assert tc.open("copy.safetensors").metadata == {"total_size": 5}
    tc.save("set.safetensors", {"a": ROWS, "b": ROWS}, max_shard_size=48)
    for target in ["merged.npz", "merged.cask", "merged.pt"]:
        tc.convert("set.safetensors", target, strict=True)
        assert list(tc.open(target).metadata) == ["total_size"] * target.endswith(".cask")
    tc.convert("set.safetensors", "part.cask", only="a")
    assert tc.open("part.cask").metadata == {}


def test_metadata_keys_with_one_text_are_refused():
    with pytest.raises(ValueError, match='no place for the metadata "1"'):
        tc.save("a.safetensors", {"a": ROWS}, metadata={1: "one", "1": "another"})


@pytest.mark.parametrize("path", ["a.cask", "a.safetensors", "a.pt"])
@pytest.mark.parametrize("losses", [[9], [9, 8, 7, 6], []])
def test_a_list_of_scalars_is_replaced_whole(path, losses):
    tc.save(path, {"log": {"losses": [1, 2, 3], "step": 3}, "x": ROWS})
    tc.append(path, {"log": {"losses": losses}, "x": ROWS}, replace="log/losses")
    tc.save("expected" + path, {"log": {"losses": losses, "step": 3}, "x": np.vstack([ROWS, ROWS])})
    np.testing.assert_equal(tc.load(path), tc.load("expected" + path))


def test_a_file_object_that_fills_during_an_append_keeps_its_contents():
    old = tc.dumps(ROWS, "npy")

    class Full(io.BytesIO):
        def write(self, data):
            if self.tell() + len(data) > len(old):
                raise OSError("full")
            return super().write(data)

    file = Full(old)
    with pytest.raises(OSError, match="full"):
        tc.append(file, ROWS)
    assert file.getvalue() == old


def test_a_writer_refuses_at_once_what_it_could_not_finish():
    os.mkdir("folder.npz")
    with pytest.raises(IsADirectoryError):
        tc.Writer("folder.npz")
    with pytest.raises(ValueError, match="no sharded form"):
        tc.Writer("a.npz", max_shard_size="1GB")
    with tc.Writer("a.npy") as writer:
        writer.append("x", ROWS)
        with pytest.raises(ValueError, match="holds one array"):
            writer.append("y", ROWS)
    with tc.Writer("a.safetensors") as writer:
        writer.add("a/b", 1)
        with pytest.raises(ValueError, match="both give the name"):
            writer.add("a", {"b": ROWS})
    np.testing.assert_equal((np.load("a.npy"), tc.load("a.safetensors")), (ROWS, {"a/b": 1}))


def test_a_writer_takes_a_sparse_matrix_as_it_is_then():
    matrix = scipy.sparse.csr_array(ROWS)
    with tc.Writer("a.cask") as writer:
        writer.add("m", matrix)
        matrix.data[:] = 7
    assert np.array_equal(tc.load("a.cask")["m"].toarray(), ROWS)


def test_a_forgotten_writer_warns():
    with pytest.warns(tc.LossWarning, match="not closed"):
        tc.Writer("a.npz").add("x", ROWS)
    assert os.listdir() == []


def test_an_append_by_the_name_of_an_index_keeps_the_file_that_it_stands_for():
    tc.save("m.safetensors", {"old": ROWS})
    tc.append("m.safetensors.index.json", {"new": ROWS})
    assert set(tc.open("m.safetensors")) == {"old", "new"}
    tc.save("m.safetensors", {"a": ROWS, "b": ROWS}, max_shard_size=1)
    with pytest.raises(tc.Error, match="sharded set cannot be appended to"):
        tc.append("m.safetensors.index.json", {"new": ROWS})
