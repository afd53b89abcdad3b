"""Plots, as a PNG decoder and a reader of the text see them."""

import io

import numpy as np
import pytest
from PIL import Image

import tensorcask as tc

NAN_COLOR, INFINITY_COLOR = (255, 0, 255), (255, 140, 0)
HEADING = 60


def pixels(array, **options):
    return np.asarray(Image.open(io.BytesIO(tc.plot(array, size=(480, 300), **options).to_png())))[HEADING:]


def places(picture, color):
    return np.argwhere((picture == color).all(axis=-1))


def test_a_single_nan_stays_visible_in_a_large_matrix():
    matrix = np.zeros((700, 900), np.float32)
    matrix[600, 100], matrix[100, 800] = np.nan, np.inf
    picture = pixels(matrix)
    nan, infinity = places(picture, NAN_COLOR), places(picture, INFINITY_COLOR)
    assert len(nan) == len(infinity) == 81
    assert tuple(np.sign(nan[0] - infinity[0])) == (1, -1)
    title, _, *body = tc.plot(matrix).to_text().splitlines()
    assert title == "float32  [700, 900]  N 1 NaN  I 1 inf"
    assert [(number, mark) for number, line in enumerate(body) for mark in line if mark in "NI"] == [
        (3, "I"),
        (16, "N"),
    ]


def test_a_line_keeps_a_spike_and_a_nan():
    line = np.zeros(50_000)
    line[10_000], line[40_000] = 7, np.nan
    assert len(places(pixels(line), NAN_COLOR)) > 100
    top = tc.plot(line).to_text().splitlines()[3]
    assert [round((top.index(mark) - 3) / 69, 1) for mark in top[3:].split()] == [0.2, 0.8]


def test_a_heat_map_has_the_right_way_up_and_a_colour_bar():
    lines = tc.plot(np.array([[0, 0, 4], [2, 2, 2]], "f4"), "w").to_text().splitlines()
    assert lines[:3] == ["w  float32  [2, 3]", "min 0  max 4  mean 1.67  std 1.37", "axis 0"]
    assert lines[3][3:].startswith(" " * 16 + "█" * 8 + "  ██ 4")
    assert lines[6][3:].startswith("▒" * 24)
    assert (lines[-2].split(), lines[-1].strip()) == (["0", "1", "2"], "axis 1")


@pytest.mark.parametrize("as_stored", [lambda rgb: rgb, lambda rgb: rgb.transpose(2, 0, 1)[None] / 255])
def test_an_image_keeps_its_colours_and_proportions(as_stored):
    rgb = np.full((20, 30, 3), (200, 10, 30), np.uint8)
    rgb[:10, :10] = 0, 99, 0
    picture = pixels(as_stored(rgb))
    corner, rest = places(picture, (0, 99, 0)), places(picture, (200, 10, 30))
    assert np.ptp(corner[:, 0]) == pytest.approx(np.ptp(corner[:, 1]), abs=1)
    assert tuple(corner.min(axis=0)) == tuple(rest.min(axis=0))


def test_many_axes_give_a_histogram():
    lines = tc.plot(np.repeat([0, 1, 1, 2], 25).reshape(4, 5, 5)).to_text().splitlines()
    assert (lines[2], lines[-1].strip()) == ("count", "value")
    assert lines[6][4:] == " " * 23 + "█" * 23
    assert lines[-4][4:] == "█" * 69


@pytest.mark.parametrize("kind", ["heatmap", "histogram", "line", "image"])
def test_odd_values_and_shapes_fit_the_room(kind):
    largest = np.finfo(float).max
    for values in [[0], [np.nan], [np.inf, 1], [-largest, largest], [largest], [5e-324, 0], [1e15, 1e15 + 1], [1j]]:
        for shape in [(2, 2), (300, 2), (2, 300)] + [(), (5,), (2, 2, 2, 2)] * (kind != "image"):
            plot = tc.plot(np.resize(values, shape), "long" * 30, kind=kind, size=(480, 240))
            lines = plot.to_text(40, 10).splitlines()
            assert len(lines) <= 10
            assert max(map(len, lines)) <= 40, (values, shape)
        assert plot.to_png().startswith(b"\x89PNG")


def test_what_cannot_be_drawn_is_refused(tmp_path):
    for array, options, cause in [
        (np.zeros((0, 3)), {}, "nothing to plot"),
        (np.array(["a"]), {}, "not a number"),
        (np.zeros(5), {"kind": "image"}, "two axes"),
        (np.zeros(5), {"kind": "pie"}, "unknown plot"),
        (np.zeros(5), {"size": (10**6, 10**6)}, "size must be"),
    ]:
        with pytest.raises(tc.Error, match=cause):
            tc.plot(array, output=tmp_path / "x.png", **options)
    with pytest.raises(tc.Error, match="must end in"):
        tc.plot(np.zeros(5), output=tmp_path / "x.npy")
    assert not list(tmp_path.iterdir())


def test_a_thin_last_block_does_not_stand_out():
    matrix = np.tile([1.0, 0, 0, 0], (18, 56))[:, :221]
    assert len({line[4:59] for line in tc.plot(matrix).to_text().splitlines()[3:21]}) == 1
    assert tc.plot(matrix).to_text().splitlines()[3][4:].startswith(" " * 54 + "█  ██ 0.4")
