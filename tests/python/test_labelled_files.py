"""Operations on labels, lazy maps, and maps that grow in their files, against the real metatensor."""

import itertools
import os
import pickle

import metatensor as mt
import numpy as np
import pytest
import torch

import tensorcask as tc
from random_maps import Family, describe, labels
from tensorcask import labelled

pytestmark = pytest.mark.usefixtures("in_tmp_path")
SEEDS = range(6)


def same(mine, theirs):
    assert describe(mine) == describe(theirs)


def forms(tensor):
    """The map as ours, as metatensor's, and lazy."""
    tc.save("operand.mts", tensor)
    return [tc.from_metatensor(tensor), tensor, tc.TensorMap.open("operand.mts")]


@pytest.mark.parametrize("seed", SEEDS)
def test_operations_on_each_kind_of_map(seed):
    family = Family(seed, fewest=1)
    tensor, rng = family.map(properties=family.rows(["n", "l"])), family.rng
    calls = [
        ("insert_dimension", "keys", 1, "new", np.arange(len(tensor))),
        ("insert_dimension", "samples", -1, "new", 7),
        ("append_dimension", "properties", "new", np.arange(len(tensor[0].properties))),
        ("append_dimension", "keys", "new", -3),
        ("permute_dimensions", "keys", [2, 0, 1]),
        *[("permute_dimensions", axis, [1, 0]) for axis in ("samples", "properties")],
        *[("rename_dimension", *names, "new") for names in [("keys", "b"), ("samples", "center"), ("properties", "l")]],
        *[("rename_dimension", "components", name, "new") for name in tensor.component_names],
        *[("rename_dimension", "components", "xyz", "new")] * ("positions" in family.gradients),
        *[("remove_gradients", remove) for remove in (None, ["positions"], ["absent"])],
        ("slice", "samples", labels(rng, ["center"], 3)),
        ("sort", "all", True),
        ("filter_blocks", labels(rng, ["b"], 1, 0, 2)),
        ("drop_blocks", labels(rng, ["b"], 1, 0, 2)),
        ("drop_empty_blocks",),
    ]
    for form in forms(tensor):
        for name, *arguments in calls:
            result = getattr(labelled, name)(form, *arguments)
            assert type(result) is type(form)
            same(result, getattr(mt, name)(tensor, *arguments))
        for axis in ("keys", "samples", "properties"):
            wider = labelled.insert_dimension(form, axis, 0, "new", 1)
            same(labelled.remove_dimension(wider, axis, "new"), tensor)
        of_gradients = [("samples", ["atom", "sample"], name) for name in family.gradients]
        for arguments in [("samples", ["center", "system"]), ("samples", "center"), ("properties", "l"), *of_gradients]:
            same(labelled.unique_metadata(form, *arguments), mt.unique_metadata(tensor, *arguments))
            same(labelled.unique_metadata_block(form[0], *arguments), mt.unique_metadata_block(tensor[0], *arguments))
        same(labelled.remove_gradients_block(form[0]), mt.remove_gradients_block(tensor[0]))
        assert labelled.equal(form, tensor) and labelled.allclose(tensor, form)


@pytest.mark.parametrize("seed", SEEDS[:3])
def test_equal_metadata(seed):
    tensor = Family(seed, fewest=1, dtype="float64").map()
    others = [mt.sort(tensor, axis, True) for axis in ("keys", "samples", "components", "properties")]
    others += [mt.ones_like(tensor), mt.remove_gradients(tensor), mt.rename_dimension(tensor, "keys", "a", "z")]
    checks = ["all", [], ["samples"], ["components", "properties"]]
    for form, other, check, gradients in itertools.product(forms(tensor), others, checks, (True, False)):
        assert labelled.equal_metadata(form, other, check, gradients) == mt.equal_metadata(
            tensor, other, check, gradients
        )
    for other, check in itertools.product(others, checks):
        expected = mt.equal_metadata_block(tensor[0], other[0], check)
        assert labelled.equal_metadata_block(tensor[0], other[0], check) == expected


def test_block_from_array():
    array = np.arange(120.0).reshape(2, 3, 4, 5)
    for values in (array, array.T, array[:0]):
        for names in [(), (["a", "b"],), (["a"], ["c"], ["p", "q"]), (["a", "b"], None, ["p", "q"])]:
            same(labelled.block_from_array(values, *names), mt.block_from_array(values, *names))
    assert labelled.block_from_array(array).values is array
    for values, names in [(array[0, 0, 0], ()), (array, (["a"], ["c"], ["p"])), (array, ([],))]:
        with pytest.raises(ValueError, match="a name for each axis"):
            labelled.block_from_array(values, *names)


def test_labels_change_and_the_arrays_stay():
    values = torch.ones(2, 3, requires_grad=True)
    tensor = tc.TensorMap(tc.Labels.single(), [labelled.block_from_array(values)])
    tensor.set_info("unit", "eV")
    renamed = labelled.rename_dimension(tensor, "samples", "sample", "atom")
    assert renamed[0].values is values and renamed.info() == {"unit": "eV"}
    deep = tc.from_metatensor(Family(1, depth=2, fewest=1).map())
    assert labelled.remove_dimension(labelled.append_dimension(deep, "properties", "i", 0), "properties", "i") == deep
    wider = labelled.append_dimension(tensor, "samples", "i", 0)
    for call, words in [
        (lambda: labelled.remove_dimension(wider, "samples", "sample"), "duplicate"),
        (lambda: labelled.insert_dimension(tensor, "samples", 0, "i", [1, 2, 3]), "3 values"),
        (lambda: labelled.insert_dimension(tensor, "components", 0, "i", 1), "only be renamed"),
        (lambda: labelled.rename_dimension(tensor, "components", "xyz", "i"), "no component"),
        (lambda: labelled.permute_dimensions(deep, "keys", [0, 0, 1]), "no order"),
        (lambda: labelled.unique_metadata(tensor, "samples", "sample", "strain"), "no gradient"),
        (lambda: labelled.equal_metadata_block_raise(tensor[0], renamed[0]), "^the samples differ"),
    ]:
        with pytest.raises(ValueError, match=words):
            call()


def test_the_framework_gives_real_objects():
    tensor = Family(10, fewest=1).map()
    tc.save("x.cask", {"map": tensor, "block": tensor[0], "keys": tensor.keys, "plain": np.ones(2)})
    tree, lazy = tc.load("x.cask", "metatensor"), tc.open("x.cask", "metatensor")["map"]
    assert type(tree["plain"]) is np.ndarray
    tc.save("x.mts", lazy)
    found = [
        (tree["map"], tensor),
        (tree["block"], tensor[0]),
        (tree["keys"], tensor.keys),
        (lazy.load(), tensor),
        (lazy.keys, tensor.keys),
        (lazy.block(tensor.keys[1]), tensor[1]),
        (labelled.sort(lazy).load(), mt.sort(tensor)),
        (tc.TensorMap.load("x.mts", framework="metatensor"), tensor),
        (tc.load("x.mts", "metatensor", mmap=True), tensor),
    ]
    for mine, theirs in found:
        assert type(mine) is type(theirs)
        same(mine, theirs)
    with pytest.raises(TypeError, match="load or save it"):
        pickle.dumps(labelled.sort(lazy))


@pytest.mark.parametrize("seed", SEEDS)
def test_joining_files(seed, cli):
    family = Family(seed, fewest=1)
    for axis, common in (("samples", "properties"), ("properties", "samples")):
        shared = {common: family.rows(["x", "y"])}
        maps, paths = [family.map(**shared) for _ in range(3)], ["a.mts", "b.mts", "c.cask"]
        for path, tensor in zip(paths, maps, strict=True):
            tc.save(path, tensor)
        for rule in ("union", "intersection"):
            expected = mt.join(maps, axis, rule, "run")
            cli("convert", *paths, "all.mts", "--join", axis, "--different-keys", rule, "--add-dimension", "run")
            same(mt.load("all.mts"), expected)
            same(labelled.join([tc.open("a.mts"), maps[1], tc.TensorMap.open("c.cask")], axis, rule, "run"), expected)
    assert "--join" in cli("convert", *paths, "all.mts", status=1).stderr


def test_joining_within_trees():
    family = Family(3, depth=2, fewest=1)
    first = family.map(properties=(properties := family.rows(["n"])))
    maps = [tc.from_metatensor(it) for it in (first, family.map(first.keys, properties=properties))]
    for at, tensor in enumerate(maps):
        tc.save(f"{at}.cask", {"model": {"map": tensor, "block": tensor[0]}, f"only {at}": at})
    tc.convert(["0.cask", "1.cask"], "all.cask", join="samples", add_dimension="run")
    joined = labelled.join(maps, "samples", add_dimension="run")
    assert tc.load("all.cask") == {"model": {"map": joined, "block": joined[0]}, "only 0": 0, "only 1": 1}
    with pytest.raises(TypeError, match="nothing to join"):
        tc.convert(["0.cask", "1.cask"], "all.cask", join="samples", only="only*")


@pytest.mark.parametrize(("seed", "extension"), list(enumerate(["mts", "cask", "mts", "cask", "h5", "zarr"])))
@pytest.mark.parametrize("is_nested", [False, True])
def test_appending_blocks_and_samples(seed, extension, is_nested):
    family, path = Family(seed + 1, fewest=1), f"x.{'cask' if is_nested else extension}"
    properties = family.rows(["n"])
    maps = [mt.append_dimension(family.map(properties=properties), "samples", "run", run) for run in range(3)]
    for tensor in maps:
        tc.append(path, {"model": {"map": tensor}} if is_nested else tensor)
    with pytest.raises(ValueError, match="duplicate labels"):
        tc.append(path, {"model": {"map": maps[1]}} if is_nested else maps[1])
    tc.verify(path)
    found = mt.load(path) if path == "x.mts" else tc.TensorMap.load(path, name="model/map" if is_nested else None)
    same(found, mt.join(maps, "samples", "union"))


def test_a_cask_grows_in_place(cli):
    def run(number, rows, keys):
        block = labelled.block_from_array(np.full((rows, 100), float(number)))
        tensor = tc.TensorMap(tc.Labels("z", keys), [block.copy() for _ in keys])
        tensor.set_info("unit", "eV")
        return labelled.append_dimension(tensor, "samples", "run", number)

    first, second = run(0, 1000, [[1], [6]]), run(1, 2, [[6], [8]])
    first.save("all.cask"), second.save("more.mts")
    before = os.stat("all.cask")
    cli("convert", "more.mts", "all.cask", "--append")
    after = os.stat("all.cask")
    assert after.st_ino == before.st_ino and after.st_size < before.st_size + 10_000
    assert tc.load("all.cask") == labelled.join([first, second], "samples", "union")
    (other := run(2, 1, [[1]])).set_info("unit", "Ha")
    with pytest.raises(ValueError, match='info "unit" is "eV", not "Ha"'):
        tc.append("all.cask", other)
    with pytest.raises(ValueError, match="same properties"):
        tc.append("all.cask", labelled.slice(run(2, 1, [[1]]), "properties", [0]))
    for number in range(2):
        tc.append("block.mts", run(number, 2, [[1]])[0])
    assert mt.load_block("block.mts").values[:, 0].tolist() == [0, 0, 1, 1]
