"""Seeded random TensorMaps, built with the real metatensor, and a strict comparison that uses neither library's own."""

import metatensor as mt
import numpy as np

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = ["bool", *INTEGERS, "float16", "float32", "float64", "complex64", "complex128"]


def labels(rng, names, count, low=-2, high=3):
    """Up to `count` distinct rows, in no order."""
    rows = np.unique(rng.integers(low, high, (count, len(names)), dtype=np.int32), axis=0)
    return mt.Labels(names, rng.permutation(rows))


def values(rng, axes, dtype):
    numbers = rng.integers(0, 2 if dtype == "bool" else 100, (2, *map(len, axes)))
    return (numbers[0] + 1j * numbers[1] if dtype.startswith("complex") else numbers[0]).astype(dtype)


def block(rng, samples, components, properties, dtype, gradients, fewest):
    """`gradients` has, for each name, its own components and its own gradients."""
    made = mt.TensorBlock(values(rng, [samples, *components, properties], dtype), samples, components, properties)
    for name, (own, inner) in gradients.items():
        rows = labels(rng, ["sample", "atom"], rng.integers(fewest, 5) if len(samples) else 0, 0, max(len(samples), 1))
        made.add_gradient(name, block(rng, rows, [*own, *components], properties, dtype, inner, fewest))
    return made


class Family:
    """Makes maps that have the same dtype, components and gradients.

    `fewest` is the least number of rows, since some of metatensor's operations fail on an empty block or gradient.
    """

    def __init__(self, seed, depth=1, dtype=None, fewest=0):
        self.rng = rng = np.random.default_rng(seed)
        self.dtype, self.fewest = dtype or DTYPES[seed % len(DTYPES)], fewest
        self.components = [labels(rng, [name], 3) for name in "uv"[: rng.integers(3)]]
        inner = {"second": ([labels(rng, ["w"], 2)], {})} if depth > 1 else {}
        gradients = [("positions", ([labels(rng, ["xyz"], 3)], inner)), ("é ", ([], {}))]
        self.gradients = dict(gradients[: rng.integers(depth - 1, 3)])

    def rows(self, names, **bounds):
        return labels(self.rng, names, self.rng.integers(self.fewest, 7), **bounds)

    def map(self, keys=None, samples=None, properties=None):
        keys = labels(self.rng, ["a", "b", "c"], 6, 0, 2) if keys is None else keys
        blocks = []
        for _ in range(len(keys)):
            rows = self.rows(["system", "center"]) if samples is None else samples
            columns = self.rows(["n", "l"]) if properties is None else properties
            blocks.append(block(self.rng, rows, self.components, columns, self.dtype, self.gradients, self.fewest))
        return mt.TensorMap(keys, blocks)


def describe(obj):
    """All that Labels, a block or a map of either library holds, but for the info, as plain Python values."""
    if hasattr(obj, "block_by_id"):
        return describe(obj.keys), [describe(obj.block_by_id(at)) for at in range(len(obj))]
    if not hasattr(obj, "gradients_list"):
        return list(obj.names), np.asarray(obj.values).tolist()
    array = np.asarray(obj.values)
    axes = [describe(axis) for axis in (obj.samples, *obj.components, obj.properties)]
    gradients = {name: describe(obj.gradient(name)) for name in obj.gradients_list()}
    return axes, str(array.dtype), array.shape, array.tobytes(), gradients
