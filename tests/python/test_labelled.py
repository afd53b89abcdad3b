"""What Labels, blocks and maps do in Python and on the command line, beyond what metatensor has."""

import copy
import pickle

import numpy as np
import pytest
import torch

import tensorcask as tc
from tensorcask import Labels, TensorBlock, TensorMap, labelled

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def make_block(start=0.0, wrap=np.asarray):
    samples, properties = Labels(["system", "atom"], [[0, 0], [0, 1], [1, 0]]), Labels.range("n", 2)
    block = TensorBlock(wrap(start + np.arange(6.0).reshape(3, 2)), samples, [], properties)
    slopes = wrap(np.full((1, 3, 2), start))
    block.add_gradient("positions", TensorBlock(slopes, Labels("sample", [[2]]), [Labels.range("xyz", 3)], properties))
    return block


def make_map(wrap=np.asarray):
    tensor = TensorMap(Labels(["l", "z"], [[0, 1], [0, 8], [1, 8]]), [make_block(10.0 * n, wrap) for n in range(3)])
    tensor.set_info("unit", "eV")
    return tensor


def test_labels_are_checked_copied_and_read_only():
    rows = np.array([[3, 1], [2, 1]], np.int32)
    labels = Labels(["a", "b"], rows)
    rows[1, 0] = 3
    assert labels["a"].tolist() == [3, 2] and labels[1]["a"] == 2 and (2, 1) in labels and labels[0] in labels
    assert not labels.values.flags.writeable
    assert labels.append("c", [7, 7]).remove("b").rename("a", "d").permute([1, 0]) == Labels(
        ["c", "d"], [[7, 3], [7, 2]]
    )
    assert str(labels) == "a  b\n3  1\n2  1"
    for values, words in (([[2**31]], "int32"), ([[0.5]], "integers"), ([[1], [1]], "duplicate"), ([1, 2], "shape")):
        with pytest.raises(tc.Error, match=words):
            Labels("a", values)


def test_blocks_are_found_by_number_or_key():
    tensor = make_map()
    assert tensor.block(l=1) is tensor[2] is tensor[{"z": 8, "l": 1}] is tensor[tensor.keys[2]] is tensor[-1]
    assert [block.values[0, 0] for block in tensor.blocks(z=8)] == [10, 20] and len(tensor.blocks()) == 3
    for selection, words in (({"z": 8}, "2 blocks match"), ({"z": 5}, "no block"), ({"y": 1}, "no column")):
        with pytest.raises(ValueError, match=words):
            tensor.block(selection)
    with pytest.raises(IndexError):
        tensor[3]
    with pytest.raises(ValueError, match="part of a map"):
        tensor[0].add_gradient("strain", tensor[0].gradient("positions"))
    with pytest.raises(ValueError, match=r"block 1 \(k=1\): all blocks must have the same dtype"):
        TensorMap(Labels.range("k", 2), [make_block(), make_block().to(np.float32)])


@pytest.mark.parametrize("wrap", [np.asarray, np.asfortranarray, lambda array: array.astype(">f8"), torch.from_numpy])
def test_changes_in_place_are_seen(wrap):
    for tensor in (make_map(wrap), tc.loads(tc.dumps(make_map(wrap)))):
        part = labelled.filter_blocks(tensor, {"z": 8})
        tensor[1].values[0, 0] = tensor[1].gradient("positions").values[0, 0, 0] = -1
        for changed in (tc.loads(tc.dumps(tensor, "mts"))[1], labelled.sort(part)[0]):
            assert changed.values[0, 0] == changed.gradient("positions").values[0, 0, 0] == -1


def test_results_and_copies_have_memory_of_their_own():
    tensor = make_map()
    for other in (labelled.sort(tensor), tensor.copy(), copy.deepcopy(tensor), pickle.loads(pickle.dumps(tensor))):
        assert other == tensor and other.info() == {"unit": "eV"}
        other[0].values[:] = -1
        assert tensor == make_map()


def test_torch_tensors_stay_torch_tensors():
    tensor = make_map(torch.from_numpy)
    tensor.save("x.mts")
    merged, loaded = tensor.keys_to_samples("z"), tc.load("x.mts", framework="torch")
    assert loaded == tensor == make_map() == make_map().to(arrays="torch")
    assert {type(each[0].gradient("positions").values) for each in (merged, loaded)} == {torch.Tensor}
    half = tc.loads(tc.dumps(tensor.to(torch.bfloat16)), framework="torch")
    assert half.dtype == torch.bfloat16 and half == tensor
    with pytest.raises(TypeError, match="cannot be mixed"):
        TensorMap(Labels.range("k", 2), [make_block(), make_block(wrap=torch.from_numpy)])


def test_values_are_read_into_the_callers_arrays():
    make_map().save("x.mts")
    made = []

    def create(shape, dtype):
        made.append(torch.from_numpy(np.empty(shape, dtype)))
        return made[-1]

    loaded = TensorMap.load("x.mts", create_array=create)
    assert loaded == make_map() and loaded[1].values is made[2] and loaded[1].gradient("positions").values is made[3]
    arena = np.empty(6)
    with pytest.raises(ValueError, match="share memory"):
        TensorMap.load("x.mts", create_array=lambda shape, dtype: arena.reshape(shape))
    with pytest.raises(TypeError, match="asked for float64"):
        TensorMap.load("x.mts", create_array=lambda shape, dtype: np.empty(shape, np.int64))
    with pytest.raises(ZeroDivisionError):
        TensorMap.load("x.mts", create_array=lambda shape, dtype: 1 / 0)


def test_a_mapped_file_is_not_copied():
    data = bytearray(make_map().save_buffer())
    viewed = tc.loads(data, mmap=True)
    assert np.shares_memory(viewed[2].values, np.frombuffer(data, np.uint8))
    make_map().save("x.mts")
    mapped = tc.load("x.mts", mmap=True)
    assert mapped == make_map() and not labelled.filter_blocks(mapped, {"l": 1})[0].values.flags.writeable
    assert mapped[0].values.ctypes.data % 64 == 0


def test_a_map_is_an_entry_of_a_cask_and_opens_lazily():
    tensor = make_map()
    tc.save("x.cask", {"model": {"weights": tensor}, "keys": tensor.keys, "blocks": [tensor[0]], "step": 3}, "auto")
    assert tc.load("x.cask") == {"model": {"weights": tensor}, "keys": tensor.keys, "blocks": [tensor[0]], "step": 3}
    tensor.save("x.mts")
    for lazy in (tc.open("x.cask")["model"]["weights"], TensorMap.open("x.mts")):
        lazy = pickle.loads(pickle.dumps(lazy))
        assert (lazy.keys, lazy.info(), lazy.block(l=1)) == (tensor.keys, {"unit": "eV"}, tensor[2])
        part = lazy.load({"z": 8}, samples={"system": 1}, properties={"n": [1, 5]})
        assert [block.values.tolist() for block in part] == [[[15]], [[25]]]
    with pytest.raises(TypeError, match="holds TensorMap, not TensorBlock"):
        TensorBlock.load("x.mts")
    with pytest.raises(TypeError, match="no TensorMap"):
        TensorMap.open("x.cask")
    with pytest.raises(ValueError, match="duplicate labels"):
        tc.append("x.cask", {"model": {"weights": tensor}})


def test_a_difference_is_located():
    other = make_map()
    other[2].gradient("positions").values[0, 1, 1] += 1
    with pytest.raises(ValueError, match=r'block 2 \(l=1, z=8\): gradient "positions": the values at \[0, 1, 1\]'):
        labelled.allclose_raise(make_map(), other)


def test_ls_has_a_row_for_each_key(cli):
    make_map().save("x.mts")
    lines = [" ".join(line.split()) for line in cli("ls", "x.mts").stdout.splitlines()]
    assert lines[:3] == [
        "TensorMap of 3 blocks, keys (l, z)",
        "values: samples (system, atom), properties (n)",
        "gradient positions: samples (sample), components (xyz)",
    ]
    assert lines[7] == "2 l=1,z=8 float64 [3, 2] 96 B positions [1, 3, 2]"
    listed = cli.json("ls", "x.mts")
    assert listed["tensors"][0] == {"name": "keys", "dtype": "int32", "shape": [3, 2], "columns": ["l", "z"]}
    assert (listed["values"], listed["metadata"]) == ({}, {"unit": "eV"})


def test_show_prints_labels_as_tables(cli):
    make_map().save("x.mts")
    assert cli("show", "x.mts", "keys").stdout.endswith("\nl  z\n0  1\n0  8\n1  8\n")
    assert cli("show", "x.mts", "keys", "--slice", "-1:").stdout.endswith("\nl  z\n1  8\n")
    assert "system  atom\n     0     0\n" in cli("show", "x.mts", "blocks/1").stdout


def test_convert_selects_by_label(cli):
    make_map().save("x.mts")
    cli("convert", "x.mts", "y.cask", "--key", "l=0", "--key", "l=1", "--key", "z=8", "--sample", "system=1")
    cli("convert", "y.cask", "y.mts", "--property", "n=1", "--strict")
    tc.convert("x.mts", "z.mts", keys={"z": 8}, samples={"system": 1}, properties={"n": 1})
    for part in (tc.load("y.mts"), tc.load("z.mts")):
        assert ([block.values.tolist() for block in part], part.info()) == ([[[15]], [[25]]], {"unit": "eV"})
    assert "no key matches" in cli("convert", "x.mts", "y.mts", "--key", "l=7", status=1).stderr
    assert "NAME=INTEGER" in cli("convert", "x.mts", "y.mts", "--key", "l", status=2).stderr


@pytest.mark.parametrize(("dtype", "fill"), [("i4", np.nan), ("i4", 1.5), ("u1", -1), ("i1", 128), ("?", 2)])
def test_a_fill_value_that_does_not_fit_is_refused(dtype, fill):
    blocks = [tc.TensorBlock(np.zeros((1, 1), dtype), tc.Labels("s", [[s]]), [], tc.Labels.single()) for s in (0, 1)]
    tensor = tc.TensorMap(tc.Labels.range("k", 2), blocks)
    assert tensor.keys_to_properties("k", fill_value=1.0)[0].values.tolist() == [[0, 1], [1, 0]]
    with pytest.raises(ValueError, match="cannot hold"):
        tensor.keys_to_properties("k", fill_value=fill)


def test_no_operation_cuts_autograd_in_silence():
    one, values = tc.Labels.range("n", 1), torch.ones(1, 1, 1, requires_grad=True)
    block = tc.TensorBlock(values, one, [tc.Labels.range("c", 1)], tc.Labels.range("p", 1))
    tensor = tc.TensorMap(tc.Labels.range("z", 1), [block])
    for operation in (
        lambda: tensor.keys_to_samples("z"),
        lambda: tensor.keys_to_properties("z"),
        lambda: tensor.components_to_properties("c"),
        lambda: tc.labelled.slice(tensor, "samples", one),
        lambda: tc.labelled.split(block, "samples", [[0]])[0],
        lambda: tc.labelled.sort(tensor),
        lambda: tc.labelled.join([tensor, tensor], "samples", add_dimension="part"),
    ):
        with pytest.raises(tc.Error, match="no_grad"):
            operation()
        with torch.no_grad():
            assert len(operation()) == 1
    assert tc.labelled.filter_blocks(tensor, tensor.keys).block(0).values.requires_grad
    assert tc.loads(tc.dumps(tensor), "torch") == tensor


@pytest.mark.parametrize("max_shard_size", [None, 8])
def test_a_map_does_not_become_plain_arrays_in_silence(max_shard_size):
    one = tc.Labels.range("n", 1)
    tree = {"run": [tc.TensorMap(one, [tc.TensorBlock(np.ones((1, 1)), one, [], one)])]}
    tc.save("a.cask", tree)
    with pytest.raises(tc.Error, match=r'TensorMap.*"run/0"'):
        tc.save("a.safetensors", tree, max_shard_size=max_shard_size)
    with pytest.raises(tc.Error, match="TensorMap"):
        tc.convert("a.cask", "a.safetensors", strict=True, max_shard_size=max_shard_size)
    with pytest.warns(tc.LossWarning, match="plain arrays"):
        tc.convert("a.cask", "a.safetensors", max_shard_size=max_shard_size)
    assert tc.load("a.safetensors")["run/0/blocks/0/values"].tolist() == [[1]]
