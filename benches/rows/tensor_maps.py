"""Loading and merging metatensor's TensorMaps. The files are written by metatensor, so their arrays are unaligned."""

from pathlib import Path
from typing import Any

import numpy as np

import tensorcask as tc
from floors import read_floor
from harness import THREADS, Contest, assert_same, row


def write_map(path: Path, groups: int, samples: int, properties: int) -> None:
    """Five blocks for each group. Half of a block's samples are in all five, and half are its own."""
    import metatensor

    rng = np.random.default_rng(0)
    keys = [(group, member) for group in range(groups) for member in range(5)]
    blocks = []
    for group, member in keys:
        # Of each six atoms, one is in every block. No two blocks have the same samples.
        atoms = 6 * np.arange(samples // 2)[:, None] + [0, 1 + member]
        system, atom = np.divmod(atoms.ravel() + group * 3 * samples, 60)
        rows = metatensor.Labels(["system", "atom"], np.stack([system, atom], axis=1).astype(np.int32))
        components, columns = [metatensor.Labels.range("o3_mu", 5)], metatensor.Labels.range("n", properties)
        blocks.append(metatensor.TensorBlock(rng.normal(size=(samples, 5, properties)), rows, components, columns))
    names = metatensor.Labels(["center_type", "neighbor_type"], np.array(keys, np.int32))
    metatensor.save(path, metatensor.TensorMap(names, blocks))


def assert_same_maps(ours: Any, theirs: Any) -> None:
    def contents(tensor: Any) -> list[Any]:
        labelled = [(block, [block.samples, *block.components, block.properties]) for block in tensor.blocks()]
        return [tensor.keys.values, *([block.values, *(axis.values for axis in axes)] for block, axes in labelled)]

    assert_same(contents(ours), contents(theirs))


def loading(path: Path) -> Contest:
    import metatensor

    return Contest(
        ours=lambda: tc.load(path, threads=THREADS),
        peers={"metatensor": lambda: metatensor.load(path)},
        floor=lambda: read_floor(path),
        check=assert_same_maps,
    )


@row("load a TensorMap of 25 blocks of 20,000 x 5 x 8 float64, 164 MB", need=10)
def load_map(folder: Path) -> Contest:
    write_map(folder / "map.mts", groups=5, samples=20_000, properties=8)
    return loading(folder / "map.mts")


@row("load a TensorMap of 5,000 blocks of 10 x 5 x 4", need=10)
def load_map_of_small_blocks(folder: Path) -> Contest:
    write_map(folder / "map.mts", groups=1000, samples=10, properties=4)
    return loading(folder / "map.mts")


@row("keys_to_properties, the 25 blocks into 5, half the samples shared", need=4)
def keys_to_properties(folder: Path) -> Contest:
    import metatensor

    write_map(folder / "map.mts", groups=5, samples=20_000, properties=8)
    ours, theirs = tc.load(folder / "map.mts"), metatensor.load(folder / "map.mts")
    return Contest(
        ours=lambda: ours.keys_to_properties("neighbor_type"),
        peers={"metatensor": lambda: theirs.keys_to_properties("neighbor_type")},
        check=assert_same_maps,
    )
