"""The values in the files that the programs are given."""

import numpy as np
from metatensor import Labels, TensorBlock, TensorMap

GRID = np.arange(24.0).reshape(2, 3, 4)
IDS = np.int32([7, 8, 9])


def labels(names, rows):
    return Labels(names, np.int32(rows))


def tensor_map(factor=1):
    def block(start):
        values = factor * (start + np.arange(12.0).reshape(2, 3, 2))
        components, properties = [Labels.range("m", 3)], Labels.range("n", 2)
        made = TensorBlock(values, labels(["system", "atom"], [[0, 1], [0, 7]]), components, properties)
        slopes = -values.reshape(1, 2, 3, 2)
        directions = [Labels.range("xy", 2), *components]
        made.add_gradient("positions", TensorBlock(slopes, labels(["sample"], [[1]]), directions, properties))
        return made

    whole = TensorMap(labels(["element"], [[1], [8]]), [block(0), block(100)])
    whole.set_info("unit", "eV")
    return whole


def assert_holds(found, expected):
    np.testing.assert_array_equal(found, expected, strict=True)


def assert_members(path, **expected):
    with np.load(path) as archive:
        assert archive.files == list(expected)
        for name, array in expected.items():
            assert_holds(archive[name], array)
