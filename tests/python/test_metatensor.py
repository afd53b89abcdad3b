"""Every operation and file, against the real metatensor."""

import io

import featomic
import metatensor as mt
import numpy as np
import pytest

import tensorcask as tc
from random_maps import DTYPES, Family, describe, labels
from tensorcask import from_metatensor as ours
from tensorcask import labelled

SEEDS = range(len(DTYPES))


def same(mine, theirs):
    assert describe(mine) == describe(theirs)


@pytest.mark.parametrize("seed", SEEDS)
def test_set_operations(seed):
    rng = np.random.default_rng(seed)
    a, b = (labels(rng, ["x", "y"], rng.integers(20)) for _ in "ab")
    for name in ("union", "intersection", "difference"):
        (mine, *my_maps), (theirs, *maps) = (
            getattr(first, f"{name}_and_mapping")(second) for first, second in ((ours(a), ours(b)), (a, b))
        )
        same(mine, theirs)
        assert [each.tolist() for each in my_maps] == [each.tolist() for each in maps]
    for selection in (b, labels(rng, ["y"], 3), labels(rng, ["y", "x"], 9), mt.Labels.empty("x")):
        assert ours(a).select(ours(selection)).tolist() == a.select(selection).tolist()
    assert [ours(a).position(row) for row in b.values] == [a.position(row) for row in b.values]


@pytest.mark.parametrize("seed", SEEDS)
def test_files_in_both_directions(seed, tmp_path):
    tensor, path = Family(seed, depth=2).map(), tmp_path / "x.mts"
    tensor.set_info("unit", 'eV/Å "\n')
    for theirs, kind in ((tensor, tc.TensorMap), (tensor[0], tc.TensorBlock), (tensor.keys, tc.Labels)):
        mt.save(path, theirs)
        same(tc.load(path), theirs)
        same(kind.load_buffer(theirs.save_buffer()), theirs)
        for compression in (None,) if kind is tc.Labels else (None, "deflate"):
            tc.save(path, ours(theirs), compression)
            same(type(theirs).load(path), theirs)
        same(type(theirs).load_buffer(ours(theirs).save_buffer()), theirs)
        same(ours(theirs).to_metatensor(), theirs)
    assert tc.loads(tensor.save_buffer(use_numpy=True)).info() == tensor.info()
    assert mt.TensorMap.load_buffer(tc.dumps(tensor, "mts")).info() == tensor.info()


def test_large_members_are_read_by_metatensor_however_they_were_written(tmp_path):
    samples, properties = mt.Labels.range("s", 70_000), mt.Labels.range("p", 3)
    block = mt.TensorBlock(np.arange(210_000.0).reshape(-1, 3), samples, [], properties)
    for compression in (None, "deflate"):
        stream = io.BytesIO()
        tc.save(stream, block, compression, format="mts")
        same(mt.TensorBlock.load_buffer(stream.getvalue()), block)
    tc.save(tmp_path / "old.npz", block)
    same(mt.load_block(tmp_path / "old.npz", use_numpy=True), block)


def test_the_numpy_writers_layouts():
    values = np.asfortranarray(np.arange(6, dtype=">u2").reshape(2, 3))
    samples, properties = np.array([(4,), (2,)], [("s", ">i4")]), np.array([(0,), (1,), (2,)], [("p", "<i4")])
    stream = io.BytesIO()
    np.savez_compressed(stream, values=values, samples=samples, properties=properties)
    block = tc.loads(stream.getvalue())
    assert (block.values.tolist(), block.samples["s"].tolist()) == (values.tolist(), [4, 2])


@pytest.mark.parametrize("seed", SEEDS)
def test_moving_keys_and_components(seed):
    family = Family(seed, fewest=1)
    tensor = family.map()
    for names in (["b"], ["c", "a"], ["a", "b", "c"]):
        for move in ("keys_to_samples", "keys_to_properties"):
            options = {"fill_value": (seed + len(names)) % 2, "sort_samples": bool(family.rng.integers(2))}
            same(getattr(ours(tensor), move)(names, **options), getattr(tensor, move)(names, **options))
    alike, listed = family.map(properties=family.rows(["n"])), labels(family.rng, ["c", "b"], 4, 0, 3)
    same(ours(alike).keys_to_properties(ours(listed), fill_value=1), alike.keys_to_properties(listed, fill_value=1))
    # At most one component follows the moved one; with more, metatensor mislabels the values.
    for names in filter(None, (tensor.component_names[:1], tensor.component_names, tensor.component_names[::-1])):
        same(ours(tensor).components_to_properties(names), tensor.components_to_properties(names))


@pytest.mark.parametrize("seed", SEEDS)
def test_slicing_and_filtering(seed):
    family = Family(seed)
    tensor, rng = family.map(), family.rng
    for axis, names in (("samples", ["system", "center"]), ("properties", ["n", "l"])):
        selections = [labels(rng, names, 30), labels(rng, names[1:], 3), labels(rng, names[::-1], 20)]
        mine = labelled.split(ours(tensor), axis, [ours(selection) for selection in selections])
        for part, theirs, selection in zip(mine, mt.split(tensor, axis, selections), selections, strict=True):
            same(part, theirs)
            same(tc.TensorMap.load_buffer(tensor.save_buffer(), **{axis: ours(selection)}), theirs)
            same(labelled.slice(ours(tensor[0]), axis, ours(selection)), theirs[0])
    rows = rng.permutation(len(tensor[0]))[:2].tolist()
    if rows:
        same(labelled.slice_block(ours(tensor[0]), "samples", rows), mt.slice_block(tensor[0], "samples", rows))
    for keys in (labels(rng, ["a", "b", "c"], 5, 0, 2), labels(rng, ["b"], 1, 0, 2)):
        same(labelled.filter_blocks(ours(tensor), ours(keys)), mt.filter_blocks(tensor, keys))
        same(tc.TensorMap.load_buffer(tensor.save_buffer(), keys=ours(keys)), mt.filter_blocks(tensor, keys))
        same(labelled.drop_blocks(ours(tensor), ours(keys)), mt.drop_blocks(tensor, keys))
    same(labelled.drop_empty_blocks(ours(tensor)), mt.drop_empty_blocks(tensor))


@pytest.mark.parametrize("seed", SEEDS)
def test_sorting(seed):
    tensor = Family(seed, fewest=1).map()
    for axes in ("all", "keys", "samples", "components", ["properties", "keys"]):
        same(labelled.sort(ours(tensor), axes, seed % 2 == 0), mt.sort(tensor, axes, seed % 2 == 0))


@pytest.mark.parametrize("seed", SEEDS)
def test_joining(seed):
    family = Family(seed, fewest=1)
    for axis, common in (("samples", "properties"), ("properties", "samples")):
        shared = {common: family.rows(["x", "y"])}
        first = family.map(**shared)
        shuffled = mt.Labels(first.keys.names, family.rng.permutation(first.keys.values))
        for rule, keys in (("error", shuffled), ("intersection", None), ("union", None)):
            maps = [first, family.map(keys, **shared), family.map(keys, **shared)]
            same(labelled.join([ours(each) for each in maps], axis, rule, "input"), mt.join(maps, axis, rule, "input"))
        blocks = [first[0], first[0]]
        same(labelled.join_blocks([ours(b) for b in blocks], axis, "input"), mt.join_blocks(blocks, axis, "input"))
    renamed = [first, family.map(first.keys, properties=family.rows(["other"]), **shared)]
    same(labelled.join([ours(each) for each in renamed], "properties"), mt.join(renamed, "properties"))


@pytest.mark.parametrize("change", [0, 1e-14, 1e-9, np.nan, np.inf])
def test_equality_and_closeness(change):
    for seed, dtype in enumerate(["float64", "complex128", "float32"]):
        first = Family(seed, dtype=dtype, fewest=1).map()
        second = mt.sort(first.copy(), "keys")
        second[0].values.flat[0] += change
        for a, b in ((first, second), (second, second), (first, mt.sort(first, "samples"))):
            assert labelled.equal(ours(a), ours(b)) == mt.equal(a, b) == (ours(a) == ours(b))
            for options in ({}, {"atol": 1e-6}, {"equal_nan": True}):
                assert labelled.allclose(ours(a), ours(b), **options) == mt.allclose(a, b, **options)


class Molecule(featomic.SystemBase):
    """A few atoms in a box that is too large for them to see their images."""

    def __init__(self, types, seed):
        super().__init__()
        self._types = np.array(types, np.int32)
        self._positions = np.random.default_rng(seed).uniform(0, 2, (len(types), 3))

    def size(self):
        return len(self._types)

    def types(self):
        return self._types

    def positions(self):
        return self._positions

    def cell(self):
        return 20 * np.eye(3)

    def compute_neighbors(self, cutoff):
        pairs = [(i, j, self._positions[j] - self._positions[i]) for j in range(self.size()) for i in range(j)]
        self._pairs = [
            (i, j, np.linalg.norm(v), tuple(v), (0, 0, 0)) for i, j, v in pairs if np.linalg.norm(v) < cutoff
        ]

    def pairs(self):
        return self._pairs

    def pairs_containing(self, atom):
        return [pair for pair in self._pairs if atom in pair[:2]]


def test_a_featomic_descriptor_with_gradients(tmp_path):
    calculator = featomic.SphericalExpansion(
        cutoff={"radius": 3.0, "smoothing": {"type": "ShiftedCosine", "width": 0.5}},
        density={"type": "Gaussian", "width": 0.3},
        basis={"type": "TensorProduct", "max_angular": 2, "radial": {"type": "Gto", "max_radial": 2}},
    )
    theirs = calculator.compute([Molecule([8, 1, 1], 0), Molecule([6, 1, 8, 1], 1)], gradients=["positions", "strain"])
    mt.save(tmp_path / "theirs.mts", theirs)
    mine = tc.load(tmp_path / "theirs.mts")
    same(mine, theirs)
    assert ours(theirs) == mine and np.any(mine[1].gradient("positions").values)
    # metatensor's slice fails on the arrays that featomic owns, so it gets its own.
    theirs = mt.load(tmp_path / "theirs.mts")
    for step, names in (("keys_to_samples", "center_type"), ("keys_to_properties", "neighbor_type")):
        mine, theirs = getattr(mine, step)(names), getattr(theirs, step)(names)
        same(mine, theirs)
    second, dense = mt.Labels("system", np.array([[1]])), theirs.components_to_properties("o3_mu")
    same(mine.components_to_properties("o3_mu"), dense)
    same(labelled.slice(mine, "samples", {"system": 1}), mt.slice(theirs, "samples", second))
    same(labelled.sort(mine, descending=True), mt.sort(theirs, descending=True))
    same(
        labelled.join([mine, mine], "properties", add_dimension="i"), mt.join([theirs] * 2, "properties", "error", "i")
    )
    mine.save(tmp_path / "ours.mts")
    same(mt.load(tmp_path / "ours.mts"), theirs)
