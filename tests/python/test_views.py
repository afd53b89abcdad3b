"""Lazy tensors transpose, reshape, slice and concatenate as NumPy's arrays do, without reading."""

import itertools
import pickle
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import safetensors.torch
import torch

import tensorcask as tc
from arrays import CountingFile, assert_same

pytestmark = pytest.mark.usefixtures("in_tmp_path")
X = np.arange(24, dtype=np.float32).reshape(4, 6)
CHUNKS = {"chunks": (2, 3, 2)}
STORES = [
    *((name, {}) for name in ["x.safetensors", "x.npz", "x.pt", "x.cask", "x.gguf", "x.hpt", "x.h5", "x.tar"]),
    *((name, {}) for name in ["x.arrow", "x.parquet", "x.ten", "x.nc"]),
    ("x.npz", {"compression": "deflate"}),
    ("x.cask", {"compression": "zstd"}),
    ("x.hpt", {"byte_order": "big"}),
    ("x.cask", CHUNKS),
    ("x.zarr", CHUNKS),
    ("x.h5", {"compression": "deflate", **CHUNKS}),
    ("x", {"format": "dcp"}),
    ("fortran.npy", {}),
    ("strided.pt", {}),
]
TARGETS = ["y.safetensors", "y.npy", "y.pt", "y.cask", "y.npz", "y.zarr", "y.h5", "y.hpt"]


def stored(array, name, options):
    if name == "fortran.npy":
        np.save(name, np.asfortranarray(array))
    elif name == "strided.pt":
        torch.save({"x": torch.from_numpy(array.repeat(2, 1).T.copy()).permute(2, 1, 0)[:, ::2]}, name)
    else:
        tc.save(name, {"0/x.npy" if name == "x.tar" else "x": array} if name != "x.ten" else array, **options)
    (lazy,) = (value for value in tc.open(name).values() if isinstance(value, tc.LazyTensor))
    return lazy


def random_shape(rng, size):
    shape = []
    for _ in range(rng.integers(0, 3)):
        shape.append(int(rng.choice([n for n in range(1, max(size, 1) + 1) if size % n == 0])))
        size //= shape[-1]
    return [*shape, -1 if size else 0]


def random_index(rng, shape):
    def item(length):
        kind = rng.integers(6)
        if kind == 0 and length:
            return int(rng.integers(-length, length))
        if kind == 1 and length:
            return rng.integers(0, length, 2).tolist()
        start = int(rng.integers(0, length // 2 + 1))
        return slice(start, None, int(rng.choice([1, 2]))) if kind < 5 else slice(None, None, -1)

    return (*(item(length) for length in shape[: rng.integers(0, len(shape) + 1)]), ...)


def random_step(rng, lazy, array):
    kind = rng.integers(5)
    if kind == 0:
        axes = rng.permutation(array.ndim).tolist()
        return lazy.transpose(axes), array.transpose(axes)
    if kind == 1:
        shape = random_shape(rng, array.size)
        return lazy.reshape(*shape), array.reshape(*shape)
    if kind == 2 or array.ndim == 0:
        index = random_index(rng, array.shape)
        return lazy.view[index], array[index]
    if kind == 3:
        return lazy.T, array.T
    axis = int(rng.integers(-array.ndim, array.ndim))
    pairs = [(lazy, array), (lazy.view[::-1], array[::-1]), (array + 1, array + 1)]
    pairs = [pairs[at] for at in rng.permutation([0, *rng.integers(0, 3, rng.integers(3))])]
    return tc.concatenate([pair[0] for pair in pairs], axis), np.concatenate([pair[1] for pair in pairs], axis)


@pytest.mark.parametrize(("seed", "store"), list(enumerate(STORES)), ids=str)
def test_any_chain_of_views_reads_and_saves_as_in_numpy(seed, store):
    rng, whole = np.random.default_rng(seed), np.arange(120, dtype=np.float32).reshape(4, 6, 5)
    source = stored(whole, *store)
    for _, target in zip(range(24), itertools.cycle(TARGETS)):
        lazy, array = source, whole
        for _ in range(rng.integers(1, 6)):
            lazy, array = random_step(rng, lazy, array)
        assert lazy.shape == array.shape
        assert_same(lazy.read(), array)
        assert_same(lazy.astype("float64").read(), array.astype("float64"))
        index = random_index(rng, array.shape)
        assert_same(lazy[index], array[index])
        with tc._errors._collecting():
            tc.save(target, {"y": lazy}, sync=False)
        assert_same(tc.open(target)["y"].read(), array)
    assert_same(pickle.loads(pickle.dumps(lazy)).read(), array)


def test_elements_of_under_a_byte_have_views_too():
    rng, whole = np.random.default_rng(0), (np.arange(105).reshape(3, 7, 5) % 5).astype(ml_dtypes.int4)
    source = stored(whole, "x.cask", {})
    for _ in range(40):
        lazy, array = random_step(rng, source, whole)
        lazy, array = random_step(rng, lazy, array) if array.dtype == whole.dtype else (source, whole)
        assert_same(tc.loads(tc.dumps(lazy)), array)


@pytest.mark.parametrize("compression", ["none", "deflate"])
def test_a_transposed_tensor_is_reshaped_in_one_pass_over_its_file(compression):
    array = np.random.default_rng(0).integers(0, 1 << 30, (2048, 512), np.int32)
    file = CountingFile(tc.dumps({"w": array}, "npz", compression))
    view, expected = tc.open(file)["w"].T.reshape(1024, -1), array.T.reshape(1024, -1)
    assert_same(tc.loads(tc.dumps(view, "npy")), expected)
    assert file.count < 1.5 * array.nbytes
    assert_same(view[3:9, ::-300], expected[3:9, ::-300])


def test_nothing_is_read_before_the_values_are_needed():
    file = CountingFile(tc.dumps({"w": np.zeros((512, 512), np.float32)}, "npz"))
    lazy = tc.open(file)["w"]
    before = file.count
    view = tc.concatenate([lazy.T, lazy.reshape(512, -1)], 1).view[:, ::2].transpose(1, 0).reshape(-1)
    assert (view.shape, file.count) == ((512 * 512,), before)


def test_qkv_is_fused_and_split_for_torch():
    attention = torch.nn.MultiheadAttention(8, 2, dtype=torch.bfloat16)
    tc.save("fused.pt", attention.state_dict())
    fused = tc.open("fused.pt")["in_proj_weight"]
    tc.save("split.safetensors", {name: fused.view[8 * at : 8 * at + 8].T for at, name in enumerate("qkv")})
    split = safetensors.torch.load_file("split.safetensors")
    assert all(
        torch.equal(split[name].T, it) for name, it in zip("qkv", attention.in_proj_weight.chunk(3), strict=True)
    )

    parts = tc.open("split.safetensors", "torch")
    again = tc.concatenate([parts["q"].T, parts["k"].T, split["v"].T])
    assert torch.equal(again.read(), attention.in_proj_weight)
    tc.save("again.pt", {**tc.open("fused.pt"), "in_proj_weight": again})
    assert all(torch.equal(it, attention.state_dict()[name]) for name, it in torch.load("again.pt").items())


def test_whole_blocks_stay_quantized_and_others_must_be_cast():
    tc.save("x.cask", {"w": np.random.default_rng(0).normal(size=(4, 64)).astype("f4")}, dtype="q8_0")
    lazy = tc.open("x.cask")["w"]
    values = lazy.astype("float32").read()
    tc.save("y.cask", {"w": tc.concatenate([lazy.view[2:], lazy.view[:2]]), "t": lazy.T.astype("float32")})
    assert tc.open("y.cask")["w"].dtype == "q8_0"
    assert_same(tc.load("y.cask", dtype="float32")["w"], np.roll(values, 2, 0))
    assert_same(tc.open("y.cask")["t"].read(), values.T)
    with pytest.raises(tc.Error, match="cast"):
        tc.save("y.cask", {"w": lazy.T})


def test_views_that_differ_are_told_apart_by_dask():
    tc.save("x.npz", {"a": X, "b": -X})
    file = tc.open("x.npz")
    first, second = (tc.concatenate([file["a"], part]).to_dask() for part in (file["a"].view[::-1], file["b"]))
    assert_same((first - second).compute(), np.concatenate([0 * X, X[::-1] + X]))


def test_a_view_keeps_its_index_and_may_be_read_into_its_own_part():
    tc.save("x.npz", {"a": X})
    lazy, rows, out = tc.open("x.npz")["a"], [1, 0], np.ones((8, 6), np.float32)
    view = lazy.view[rows]
    rows.reverse()
    assert_same(pickle.loads(pickle.dumps(view)).read(), X[[1, 0]])
    assert_same(tc.concatenate([lazy, out[:4]]).read(out=out), np.concatenate([X, np.ones_like(X)]))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda a, b: a.reshape(5, -1), ValueError, r"'a' of shape \(4, 6\) cannot be reshaped to \(5, -1\)"),
        (lambda a, b: a.reshape(-1, -1), ValueError, "cannot be reshaped"),
        (lambda a, b: a.reshape(-4, -6), ValueError, "cannot be reshaped"),
        (lambda a, b: a.reshape(2.0, 12), TypeError, "must be integers"),
        (lambda a, b: a.transpose(0), ValueError, "name each axis once"),
        (lambda a, b: a.transpose(0, 2), IndexError, "has no axis 2"),
        (lambda a, b: a.view[4], IndexError, "4"),
        (lambda a, b: a.view((2, 12)), TypeError, "reshape"),
        (lambda a, b: tc.concatenate([a, a.T]), TypeError, r"\(4, 6\) and 'a' of shape \(6, 4\)"),
        (lambda a, b: tc.concatenate([a, b]), TypeError, "'a' is float32 and 'b' is int64"),
        (lambda a, b: tc.concatenate([a, a], 2), IndexError, "has no axis 2"),
        (lambda a, b: tc.concatenate(a), TypeError, "a list"),
        (lambda a, b: tc.concatenate([]), TypeError, "at least one"),
        (lambda a, b: tc.concatenate([a, "b"]), TypeError, "not str"),
    ],
)
def test_a_wrong_argument_is_named(call, error, message):
    tc.save("x.npz", {"a": X, "b": X.astype(np.int64)})
    with pytest.raises(error, match=message) as raised:
        call(*tc.open("x.npz").values())
    assert isinstance(raised.value, tc.Error)


def test_views_and_maps_of_a_large_file_take_little_memory():
    code = """if True:
        import re, numpy as np, tensorcask as tc
        peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
        big = np.lib.format.open_memmap("big.npy", "w+", "f4", (8192, 4096))
        big[5, 7] = 1
        lazy, before = tc.open("big.npy")["big"], peak()
        parts = {str(at): lazy.view[1024 * at : 1024 * at + 1024] for at in range(8)}
        tc.save("joined.npy", tc.concatenate([lazy.view[:, 2048:], lazy.view[:, :2048]], 1).reshape(-1, 2048))
        tc.save("parts.safetensors", parts)
        tc.convert("parts.safetensors", "mapped.safetensors", map=lambda name, array: array + 1)
        assert tc.open("joined.npy")["joined"][11, 7] == 1 and tc.open("mapped.safetensors")["0"][5, 7] == 2
        assert peak() - before < 90_000, peak() - before
    """
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_row_of_a_concatenation_needs_only_its_own_file(tmp_path):
    for name in "ab":
        np.save(tmp_path / f"{name}.npy", np.full((2, 3), ord(name)))
    joined = tc.concatenate([tc.open(tmp_path / f"{name}.npy")[name] for name in "ab"])
    np.save(tmp_path / "b.npy", np.zeros((9, 3)))
    assert joined[1].tolist() == [ord("a")] * 3
    for index in (2, ...):
        with pytest.raises(OSError, match="written to since"):
            joined[index]
