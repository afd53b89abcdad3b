"""Debugging with diff and stats: pairing names, measuring errors and finding NaNs, in files, dicts and modules."""

import collections
import dataclasses
import shlex

import numpy as np
import pytest
import scipy.sparse
import torch

import tensorcask as tc

pytestmark = [pytest.mark.usefixtures("in_tmp_path"), pytest.mark.filterwarnings("error::tensorcask.LossWarning")]
RNG = np.random.default_rng(0)
MODEL = {f"h.{at}.{part}": RNG.normal(size=shape) for at in range(5) for part, shape in [("o", (6, 6)), ("up", (6, 9))]}


def renamed(old, new, tree=MODEL):
    return {name.replace(old, new): value for name, value in tree.items()}


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "c8", "i2", "i8"])
@pytest.mark.parametrize("changed", [np.s_[:], np.s_[-3:]], ids=["all", "end"])
def test_relative_l2_and_cosine_are_numpys(dtype, changed):
    rng = np.random.default_rng(0)
    b = (100 * rng.normal(size=140_003) * (1 + 2j if dtype == "c8" else 1)).astype(dtype)
    a = b.copy()
    a[changed] += (50 * rng.normal(size=a[changed].shape)).astype(dtype)
    found = tc.diff(a, b)
    a, b = a.astype("c16"), b.astype("c16")
    assert found.relative_l2 == pytest.approx(np.linalg.norm(a - b) / np.linalg.norm(b), rel=1e-10)
    assert found.cosine == pytest.approx(np.vdot(a, b).real / np.linalg.norm(a) / np.linalg.norm(b), rel=1e-10)


@pytest.mark.parametrize(
    ("a", "b", "relative_l2", "cosine"),
    [
        ([0.0, 0.0], [0.0, 0.0], 0, 1),
        ([1.0, 0.0], [0.0, 0.0], np.inf, None),
        ([0.0, 0.0], [3.0, 4.0], 1, None),
        ([np.nan, -np.inf, 2], [np.nan, -np.inf, 1], 1, 1),
        ([np.nan, 1], [1.0, 1.0], np.inf, None),
        ([1.5e308, 0], [-1.5e308, 0], 2, -1),
        ([3e-300, 0], [3e-300, 4e-300], 0.8, 0.6),
        ([2**62 + 1], [2**62], 2.0**-62, 1),
        (["a"], ["b"], None, None),
        ([1.0], [1.0, 2.0], None, None),
    ],
)
def test_errors_at_the_edges(a, b, relative_l2, cosine):
    found = tc.diff(np.array(a), np.array(b))
    for value, expected in ((found.relative_l2, relative_l2), (found.cosine, cosine)):
        assert value is None if expected is None else value == pytest.approx(expected, rel=1e-12, abs=0)


def test_the_worst_comes_first(cli):
    changed = {
        "h.0.o": MODEL["h.0.o"] * 1.01,
        "h.1.o": MODEL["h.1.o"] * 2,
        "h.2.o": np.ones(3),
        "h.3.o": MODEL["h.3.o"] * 1.1,
    }
    tc.save("a.npz", MODEL | changed)
    tc.save("b.npz", MODEL)
    worst, found = ["h.2.o", "h.1.o", "h.3.o", "h.0.o"], cli.json("diff", "a.npz", "b.npz", status=1)
    assert [line.split()[0] for line in cli("diff", "a.npz", "b.npz", status=1).stdout.splitlines()[1:5]] == worst
    assert tc.diff("a.npz", "b.npz").worst == found["worst"] == worst
    assert (found["tensors"][2]["relative_l2"], found["tensors"][2]["cosine"]) == pytest.approx((1, 1))


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ({"model": renamed("h.", "module.h."), "step": 7}, MODEL),
        (MODEL, renamed("h.", "_orig_mod.h.")),
        (renamed("h.", "it's a.h."), renamed("h.", "-$1.h.")),
        (renamed("h.", "blocks.") | {"head": np.ones(2)}, MODEL | {"head": np.ones(2)}),
        (MODEL | {"head": np.ones(2)}, renamed("h.", "net.h.") | {"head": np.ones(2)}),
        ({"params": renamed(".", "/")}, MODEL),
        (MODEL | {"x/y": np.ones(2)}, renamed(".", "/") | {"x/y": np.ones(2)}),
        ({name: array.T for name, array in MODEL.items()}, MODEL),
        (MODEL | {"h.1.o": MODEL["h.1.o"].T}, MODEL),
    ],
)
def test_following_the_suggestion_makes_the_files_equal(a, b, cli):
    found = tc.diff(a, b)
    assert not found.equal and "; try " in repr(found)
    assert tc.diff(a, b, **found.suggestion).equal
    tc.save("a.cask", a)
    tc.save("b.cask", b)
    hint = cli("diff", "a.cask", "b.cask", status=1).stdout.splitlines()[-1]
    cli("diff", "a.cask", "b.cask", *shlex.split(hint[hint.index("--") :].partition(" would pair")[0]))
    cli("diff", "a.cask", "b.cask", *cli.json("diff", "a.cask", "b.cask", status=1)["suggestion"])


def test_nothing_is_suggested_for_models_that_just_differ():
    assert tc.diff({name: RNG.normal(size=array.shape) for name, array in MODEL.items()}, MODEL).suggestion == {}
    assert tc.diff({f"net.{name}": np.ones(2) for name in MODEL}, MODEL).suggestion == {}


def test_filters_take_the_names_after_roots_and_renames(cli):
    a = {"model": renamed("h.", "module.h.", MODEL | {"h.4.o": -MODEL["h.4.o"]}), "step": 7}
    assert tc.diff(a, MODEL, root_a="model", rename_a=lambda name: name[7:], exclude="h.4").equal
    assert tc.diff(a, {"model": MODEL}, root="model", rename={r"^module\.": ""}).worst == ["h.4.o"]
    assert tc.diff(a, MODEL["h.0.o"], root_a="model/module", only="h.0.o").equal
    with pytest.warns(tc.LossWarning, match='"modle" matches nothing; the nearest name is "module') as caught:
        tc.diff(a, MODEL, root_a="model", rename_a={"modle": ""}, exclude="module.h.4")
    assert len(caught) == 1
    with pytest.raises(TypeError, match="roots"):
        tc.diff(a, MODEL, roots="model")


def test_long_lists_are_folded(cli):
    tc.save("a.cask", {"losses": list(range(1000)), "step": 1})
    tc.save("b.cask", {"losses": list(range(1, 1501)), "step": 2})
    lines = cli("diff", "a.cask", "b.cask", status=1).stdout.splitlines()
    assert lines[2:5] == ["losses/2: 2 vs 3", "… and 997 more of losses/*; --all shows them", "step: 1 vs 2"]
    assert len(lines) == 11 and len(repr(tc.diff("a.cask", "b.cask"))) < 400
    assert len(cli("diff", "a.cask", "b.cask", "--all", status=1).stdout.splitlines()) == 1503


def test_modules_and_state_dicts_are_compared_and_summarised():
    model = torch.nn.Linear(3, 2, dtype=torch.bfloat16)
    torch.save({"model": model.state_dict()}, "x.pt")
    assert tc.diff(model, "x.pt", root_b="model").equal and tc.diff(model, model.state_dict()).equal
    model.weight.data[1, 2] = torch.nan
    assert tc.diff(tc.open("x.pt")["model"], model).worst == ["weight"]
    assert {name: it.first_nan for name, it in tc.stats(model).items()} == {"weight": (1, 2), "bias": None}


def test_any_tree_that_can_be_saved_is_compared_and_summarised():
    weight = np.float32([1, np.nan])
    Pair, Run = collections.namedtuple("Pair", "w step"), dataclasses.make_dataclass("Run", ["w", "seen"])
    for tree, name in [(Pair(weight, 1), "w"), (Run(weight, {(0, 1): 2}), "w"), ([{"w": weight}], "0/w")]:
        tc.save("x.cask", tree)
        assert tc.diff(tree, "x.cask").equal and tc.stats(tree)[name].first_nan == (1,)
    for call in (lambda: tc.stats(weight, "w"), lambda: tc.diff(weight, weight, root_a="w")):
        with pytest.raises(TypeError, match="one tensor has none"):
            call()
    with pytest.raises(TypeError, match="not list"):
        tc.stats([1.0, 2.0])


@pytest.mark.parametrize("path", ["x.npy", "x.cask", "x.zarr"])
def test_the_first_nan_is_the_first_in_row_major_order(path):
    array = np.zeros((70, 50, 90), np.float32, order="F")
    array[69, 0, 0] = array[61, 49, 3] = array[61, 49, 4] = np.nan
    array[2, 1, 0] = array[3, 0, 0] = -np.inf
    np.save("x.npy", array)
    if path != "x.npy":
        tc.convert("x.npy", path, chunks=(32, 32, 32))
    (found,), (sliced,) = tc.stats(path).values(), tc.stats(path, slice="62:,0").values()
    assert (found.first_nan, found.first_infinity) == ((61, 49, 3), (2, 1, 0))
    assert (sliced.shape, sliced.first_nan, sliced.first_infinity) == ((8, 90), (7, 0), None)


def test_the_first_nan_of_a_vast_sparse_tensor():
    matrix = scipy.sparse.coo_array(([np.nan, 1, np.nan], ([9000, 5, 70], [1, 2, 80_000])), shape=(10**5, 10**5))
    tc.save("x.cask", {"m": matrix})
    assert tc.stats("x.cask")["m"].first_nan == (70, 80_000)
    assert tc.stats("x.cask", slice=np.s_[70])["m"].first_nan == (80_000,)


def test_the_commands_take_names_and_slices(cli):
    broken = MODEL["h.1.up"].copy()
    broken[4, 7] = np.nan
    tc.save("a.npz", MODEL | {"h.1.up": broken})
    tc.save("b.npz", {name: array[:5] for name, array in MODEL.items()})
    found = cli.json("stats", "a.npz", "h.1", "h.2.o", "--slice", "1:")["tensors"]
    assert {row["name"]: row["first_nan"] for row in found} == {"h.1.o": None, "h.1.up": [3, 7], "h.2.o": None}
    done = cli("stats", "a.npz", "--check-finite", status=1)
    assert "first nan" in done.stdout and "the first is at [4, 7]" in done.stderr
    assert '"h.1.up"' in cli("stats", "a.npz", "h.1.upp", status=1).stderr
    cli("diff", "a.npz", "b.npz", "--slice", ":4")
    assert tc.diff("a.npz", "b.npz", slice=np.s_[:5]).worst == ["h.1.up"]
    assert tc.diff(broken, MODEL["h.1.up"], slice=":4").equal
