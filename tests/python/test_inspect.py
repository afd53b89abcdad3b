"""stats and diff, against NumPy."""

from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import tensorcask as tc

pytestmark = pytest.mark.usefixtures("in_tmp_path")
NUMERIC = [*"?bBhHiIqQefdFD", ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]


def normal(*shape):
    return np.random.default_rng(7).standard_normal(shape)


def assert_histogram(stats, finite):
    counts, edges = stats.histogram
    assert len(counts) <= 32
    assert counts == np.bincount(np.searchsorted(edges, finite, side="right") - 1).tolist()
    assert not counts or min(counts[0], counts[-1]) > 0


@pytest.mark.parametrize("dtype", NUMERIC)
def test_stats_agree_with_numpy(dtype):
    kind = np.dtype(dtype).kind
    values = normal(70, 301) * np.geomspace(0.01, 20, 70)[:, None]
    array = (abs(values) if kind == "u" else values * (3 + 4j) if kind == "c" else values).astype(dtype)
    array[3, :9] = 0
    has_nans = kind not in "biu"
    if has_nans:
        array[50, :3] = np.nan, np.inf, -np.inf
    wide = abs(array.astype(complex)) if kind == "c" else array.astype(float)
    finite = wide[np.isfinite(wide)]
    stats = tc.stats(array)
    assert (stats.dtype, stats.shape, stats.finite) == (array.dtype.name, array.shape, not has_nans)
    assert (stats.nans, stats.infinities, stats.zeros) == (np.isnan(wide).sum(), np.isinf(wide).sum(), sum(finite == 0))
    expected = (finite.min(), finite.max(), finite.mean(), finite.std())
    assert (stats.min, stats.max, stats.mean, stats.std) == pytest.approx(expected, rel=1e-12)
    assert_histogram(stats, finite)


@settings(max_examples=60)
@given(st.sampled_from(["f2", "f4", "f8"]).flatmap(lambda dtype: arrays(dtype, st.integers(0, 12))))
def test_stats_of_any_floats_are_those_of_exact_arithmetic(values):
    stats = tc.stats(np.repeat(values, 700))
    finite = values[np.isfinite(values)].astype(float)
    assert_histogram(stats, np.repeat(finite, 700))
    if not len(finite):
        assert (stats.min, stats.max, stats.mean, stats.std) == (None,) * 4
        return
    assert (stats.min, stats.max) == (finite.min(), finite.max())
    exact = [Fraction(value) for value in finite]
    mean, slack = sum(exact) / len(exact), max(map(abs, exact)) / 10**13 + Fraction(1e-320)
    variance, std = sum((value - mean) ** 2 for value in exact) / len(exact), Fraction(stats.std)
    assert abs(Fraction(stats.mean) - mean) <= slack
    assert max(std - slack, 0) ** 2 <= variance <= (std + slack) ** 2


def test_stats_do_not_cancel_or_round():
    far = normal(20_000) + 1e9
    assert tc.stats(far).std == pytest.approx(far.std(), rel=1e-9)
    constant = tc.stats(np.full(20_000, 0.1))
    assert (constant.mean, constant.std) == (0.1, 0)
    big = tc.stats(np.array([2**64 - 1, 2**64 - 3], np.uint64))
    assert (big.min, big.max) == (2**64 - 3, 2**64 - 1)


def test_stats_of_a_file_skip_what_holds_no_numbers():
    tc.save("a.cask", {"eye": np.eye(3), "text": np.array(["a"]), "step": 3, "nested": {"w": normal(5)}})
    with pytest.warns(tc.LossWarning, match='"text"'):
        found = tc.stats("a.cask")
    assert found == {"eye": tc.stats(np.eye(3)), "nested/w": tc.stats(normal(5))}
    assert tc.stats(tc.open("a.cask"), only="nested") == {"nested/w": tc.stats(tc.open("a.cask")["nested/w"])}
    assert tc.diff("a.cask", np.eye(3), only="eye").equal


@pytest.mark.parametrize("dtypes", ["ff", "ef", "fd", "dd", "FD", "hh", "qd"])
def test_diff_agrees_with_numpy(dtypes):
    exact = normal(40, 20, 31) * 1000 * (1 + 2j if "F" in dtypes else 1)
    a, b = (exact + normal(31, 20, 40).T).astype(dtypes[0]), np.asfortranarray(exact.astype(dtypes[1]))
    wide_a, wide_b = a.astype(complex), b.astype(complex)
    found = tc.diff(a, b, rtol=1e-3, atol=0.1)
    assert found.out_of_tolerance == np.sum(~np.isclose(wide_a, wide_b, rtol=1e-3, atol=0.1)) > 0
    absolute = abs(wide_a - wide_b)
    with np.errstate(all="ignore"):
        relative = np.where(absolute == 0, 0, absolute / abs(wide_b))
    for deviation, errors in [(found.max_absolute, absolute), (found.max_relative, relative)]:
        assert deviation.error == pytest.approx(errors.max(), rel=1e-12)
        assert deviation.index == np.unravel_index(errors.argmax(), a.shape)


def test_diff_is_exact_unless_given_a_tolerance():
    half = normal(9).astype(ml_dtypes.bfloat16)
    assert not tc.diff(np.float64(1), np.nextafter(1, 2)).equal
    assert not tc.diff(half, half.astype("f4")).equal
    assert tc.diff(half, half.astype("f4"), rtol=0).equal
    assert not tc.diff(np.ones(3, "i4"), np.ones(3, "f4"), rtol=1).equal
    assert tc.diff(np.ones((2, 3)), np.ones((3, 2))).out_of_tolerance is None
    with pytest.raises(ValueError, match="tolerance"):
        tc.diff(half, half, atol=-1)
    with pytest.raises(TypeError, match="equal"):
        bool(tc.diff(half, half))


def test_no_tolerance_hides_a_nan_or_an_infinity():
    special = np.array([np.nan, np.inf, -np.inf, 0.0, 1])
    assert tc.diff(special, np.array([-np.nan, np.inf, -np.inf, -0.0, 1])).equal
    found = tc.diff(np.array([1, 1, np.inf, np.nan, np.inf]), special, rtol=1e300, atol=1e300)
    assert (found.out_of_tolerance, found.max_absolute) == (5, tc.Deviation(np.inf, (0,)))


def test_64_bit_integers_are_compared_exactly():
    big = np.array([5, 2**62 + 1])
    for other in [big - [0, 1], (big - [0, 1]).astype("u8"), big.astype("f8")]:
        assert tc.diff(big, other).max_absolute == tc.Deviation(1, (1,))
    assert not tc.diff(big, big - [0, 1], rtol=0.5).equal
    assert tc.diff(big, big - [0, 2], atol=2).equal
    assert not tc.diff(big, big - [0, 3], atol=2.9).equal
    assert tc.diff(np.array([-1]), np.array([2**64 - 1], "u8")).max_absolute.error == 2**64


def test_other_dtypes_are_compared_without_their_padding():
    assert tc.diff(np.array(["a", "bc", "d"]), np.array(["a", "bd", "d"])).out_of_tolerance == 1
    padded = np.dtype([("a", "u1"), ("b", "f8", 2)], align=True)
    ours, theirs = np.zeros(3, padded), np.full(3 * padded.itemsize, 9, "u1").view(padded)
    theirs["a"], theirs["b"] = 0, 0
    assert tc.diff(ours, theirs).equal
    theirs["b"][2, 1] = 1
    assert tc.diff(ours, theirs).out_of_tolerance == 1


def test_diff_of_files_pairs_names_and_values():
    tc.save("a.cask", {"same": normal(3), "other": normal(3), "gone": normal(2), "step": 1, "lr": 0.1})
    tc.save("b.safetensors", {"new": normal(2), "other": -normal(3), "same": normal(3), "step": 2, "lr": 0.1})
    found = tc.diff("a.cask", "b.safetensors")
    assert (found.equal, found.missing, found.extra, found.values) == (False, ["gone"], ["new"], {"step": (1, 2)})
    assert {name: tensor.equal for name, tensor in found.tensors.items()} == {"same": True, "other": False}
    assert tc.diff("a.cask", "b.safetensors", only=["same", "lr"]).equal


@pytest.mark.parametrize("dtype", ["f4", "i8", "c16"])
def test_sparse_tensors_need_no_dense_form(dtype):
    rng = np.random.default_rng(3)
    for name in "ab":
        entries = (rng.integers(-3, 9, 60).astype(dtype), tuple(rng.integers(0, 9, (2, 60))))
        matrix = scipy.sparse.coo_array(entries, shape=(90, 110))
        tc.save(f"{name}.cask", {"w": matrix if name == "a" else matrix.tocsc(), "after": np.ones(2)})
    tight = {"limits": {"expanded_bytes": 20_000}}
    with pytest.raises(tc.Error, match="expanded_bytes"):
        tc.plot("a.cask", "w", **tight)
    assert tc.diff("a.cask", "b.cask", atol=1, **tight) == tc.diff("a.cask", "b.cask", atol=1)
    ours, dense = (vars(tc.stats("a.cask", **options)["w"]).copy() for options in (tight, {}))
    for figure in ("mean", "std"):
        assert ours.pop(figure) == pytest.approx(dense.pop(figure), rel=1e-12)
    assert ours == dense


def test_a_vast_sparse_matrix_answers_every_question(cli):
    for name, value, side in [("a", 3.0, 10**6), ("b", 4.0, 10**6), ("c", 3.0, 10**7)]:
        scipy.sparse.save_npz(f"{name}.npz", scipy.sparse.coo_array(([value], ([5], [6])), shape=(side, side)))
    stats = tc.stats("a.npz")["a"]
    assert (stats.zeros, stats.min, stats.max) == (10**12 - 1, 0, 3)
    assert stats.mean == pytest.approx(3e-12, rel=1e-12, abs=0)
    assert tc.diff("a.npz", "b.npz").tensors["a"].max_absolute == tc.Deviation(1, (5, 6))
    assert tc.diff("a.npz", "c.npz").tensors["a"].out_of_tolerance is None
    assert cli("diff", "a.npz", "a.npz", "--all").stdout.endswith("\nsame: 1 tensor\n")
    assert "max 3" in cli("plot", "a.npz", "--slice", ":9,:9").stdout
    assert "max 3" in str(tc.plot("a.npz", slice=np.s_[5, :9]))


def test_scalars_and_fields_that_are_not_finite_are_listed(cli):
    records = np.zeros(3, [("id", "i4"), ("fine", "f8"), ("at", [("xy", "f2", 2)])])
    records["at"]["xy"][1, 1] = np.inf
    tree = {"w": np.ones(2), "rate": 0.1, "loss": np.nan, "losses": [1.0, -np.inf], "atoms": records}
    tc.save("a.cask", tree)
    with pytest.warns(tc.LossWarning, match="atoms"):
        found = {name: (stats.shape, stats.nans, stats.infinities) for name, stats in tc.stats("a.cask").items()}
    assert found == {"w": ((2,), 0, 0), "loss": ((), 1, 0), "losses/1": ((), 0, 1), "atoms/at/xy": ((3, 2), 0, 1)}
    for name in tree:
        status = int(name not in ("w", "rate"))
        assert (
            "not finite" in cli("stats", "a.cask", "--check-finite", "--only", name, status=status).stderr
        ) == status


def test_check_finite_does_not_pass_floats_that_numpy_saved_as_void(cli):
    np.save("a.npy", np.ones(2, ml_dtypes.bfloat16))
    assert "--void-as" in cli("stats", "a.npy", "--check-finite", status=1).stderr
    cli("stats", "a.npy", "--check-finite", "--void-as", "bfloat16")


@pytest.mark.parametrize(("dtype", "large"), [("int64", 2**63 - 1), ("int64", 1 - 2**63), ("uint64", 2**64 - 1)])
def test_neighbouring_large_integers_differ(dtype, large):
    a, b = np.array([large], dtype), np.array([large - 1], dtype)
    assert [tc.diff(a, b, **bound).equal for bound in ({}, {"rtol": 0.5}, {"atol": 1})] == [False, False, True]


def test_the_blocks_of_maps_are_paired_by_key(cli):
    def save(path, keys, changed=None):
        one = tc.Labels.range("n", 1)
        blocks = [tc.TensorBlock(np.array([[key + (key == changed)]], float), one, [], one) for key in keys]
        tensor = tc.TensorMap(tc.Labels(["z"], np.array(keys)[:, None]), blocks)
        tc.save(path, tensor if path.endswith(".mts") else {"maps": [tensor]})
        return path

    for ending, within in ((".mts", ""), (".cask", "maps/0/")):
        a = save("a" + ending, [1, 6, 8])
        assert tc.diff(a, save("b" + ending, [8, 1, 6])).equal
        cli("diff", a, "b" + ending, "--only", within + "blocks/*/values")
        found = tc.diff(a, save("b" + ending, [8, 1, 6], changed=8))
        assert [name for name, tensor in found.tensors.items() if not tensor.equal] == [within + "blocks/2/values"]
        found = tc.diff(a, save("b" + ending, [7, 8, 1]), only=within + "blocks/*/values")
        assert (found.missing, found.extra) == ([within + "blocks/1/values"], [within + "blocks/(z=7)/values"])
        assert [tensor.equal for tensor in found.tensors.values()] == [True, True]
