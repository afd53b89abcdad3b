"""A checkpoint comes back with the types that it was saved with, by every route. torch is the judge."""

import argparse
import collections
import pathlib
import pickle
import random
import types
import warnings

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import tensorcask as tc

pytestmark = [pytest.mark.usefixtures("in_tmp_path"), pytest.mark.filterwarnings("ignore:.*(quantiz|Storage|parse)")]
Point = collections.namedtuple("Point", "x y")


def assert_identical(got, expected):
    assert type(got) is type(expected)
    if isinstance(expected, torch.Tensor):
        facts = [(it.dtype, it.shape, it.layout, it.requires_grad) for it in (got, expected)]
        assert facts[0] == facts[1]
        if expected.is_sparse:
            assert got.is_coalesced() == expected.is_coalesced()
            got, expected = got.to_dense(), expected.to_dense()
        if expected.is_quantized:
            assert got.qscheme() == expected.qscheme()
            assert torch.equal(got.dequantize(), expected.dequantize())
        else:
            assert torch.equal(got, expected)
    elif isinstance(expected, np.ndarray | np.generic):
        assert (got.dtype, got.shape, got.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())
    elif isinstance(expected, dict):
        assert_identical(list(got.items()), list(expected.items()))
        assert getattr(got, "default_factory", None) is getattr(expected, "default_factory", None)
    elif isinstance(expected, list | tuple | collections.deque):
        assert getattr(got, "maxlen", None) == getattr(expected, "maxlen", None)
        for pair in zip(got, expected, strict=True):
            assert_identical(*pair)
    else:
        assert got == expected
    if hasattr(expected, "__dict__") and not isinstance(expected, type):
        assert_identical(dict(sorted(vars(got).items())), dict(sorted(vars(expected).items())))


def converted(obj, protocol=2):
    torch.save(obj, "in.pt", pickle_protocol=protocol)
    with warnings.catch_warnings(action="error", category=tc.LossWarning):
        tc.convert("in.pt", "between.cask")
        tc.convert("between.cask", "out.pt")
    return torch.load("out.pt", weights_only=False)


def loaded(obj):
    torch.save(obj, "in.pt")
    return tc.load("in.pt", "torch")


def saved(obj):
    tc.save("out.pt", obj)
    return torch.load("out.pt", weights_only=False)


def through_cask(obj):
    return tc.loads(tc.dumps(obj), "torch")


every_route = pytest.mark.parametrize("route", [converted, loaded, saved, through_cask])


def with_attributes(tensor, **attributes):
    vars(tensor).update(attributes)
    return tensor


def what_torch_loads_safely():
    floats = torch.linspace(-2, 2, 15).reshape(3, 5)
    scales = torch.tensor([0.1, 0.02, 0.3])
    return {
        "rng": random.Random(7).getstate(),
        "nested": ((), [(1, [2])], {"a": (None,)}),
        "state": torch.nn.Sequential(torch.nn.BatchNorm1d(2)).state_dict(),
        "milestones": collections.Counter([3, 3, 8]),
        "set": {1, 2, (3, "x")},
        "size": torch.Size([2, 3]),
        "constants": [torch.bfloat16, torch.qint8, torch.per_tensor_affine, torch.strided, torch.device("cuda", 1)],
        "complex": 1 - 2.5j,
        "bytearray": bytearray(b"\x00\xff"),
        "keys": {(1, ("a", 2.5)): (1,), 0.5: 2, None: 3, False: 4, b"k": 5, 2**70: 6, torch.float16: 7, "None": 8},
        "parameter": torch.nn.Parameter(torch.ones(2)),
        "frozen": torch.nn.Parameter(torch.ones(2), requires_grad=False),
        "leaf": torch.ones(2, requires_grad=True),
        "scaled": [with_attributes(torch.ones(2, dtype=torch.int8), scale=torch.tensor(0.5), group=(1, 2))],
        "tagged": with_attributes(torch.nn.Parameter(torch.ones(1)), role="bias", _seen=True),
        "coalesced": torch.eye(3).to_sparse(),
        "uncoalesced": torch.sparse_coo_tensor([[1, 0, 1]], [1.0, 2.0, 3.0], (2,)),
        "quantized": [
            *(torch.quantize_per_tensor(floats, 0.3, 1, getattr(torch, it)) for it in ("qint8", "quint8", "qint32")),
            torch.quantize_per_channel(floats, scales.double(), torch.tensor([0, 3, -2]), 0, torch.qint8),
            torch.quantize_per_channel(floats, scales, scales * 9, 0, torch.quint8),
            *(torch.quantize_per_tensor(floats, 0.7, 2, dtype) for dtype in (torch.quint4x2, torch.quint2x4)),
        ],
    }


@every_route
@pytest.mark.parametrize("name", what_torch_loads_safely())
def test_a_type_survives(route, name):
    checkpoint = {name: what_torch_loads_safely()[name], "weight": torch.ones(1)}
    assert_identical(route(checkpoint), checkpoint)
    if route in (converted, saved):
        torch.load("out.pt", weights_only=True)


@every_route
def test_the_containers_of_the_standard_library(route):
    checkpoint = [frozenset([1]), collections.deque([1, (2,)], 5), collections.deque(), collections.defaultdict(list)]
    assert_identical(route(checkpoint), checkpoint)


@pytest.mark.parametrize("protocol", [1, 2, 4, 5])
def test_a_copy_keeps_numpy_and_the_harmless_classes(protocol):
    record = np.dtype({"names": ["a", "b"], "formats": ["i1", ("f4", (2,))], "titles": ["first", None]})
    dtypes = ["f4", "?", "U3", "S2", "M8[15m]", "m8", "c8", ml_dtypes.bfloat16, record]
    checkpoint = {
        "arrays": [np.ones((2, 1), dtype) for dtype in dtypes],
        "rng": np.random.RandomState(0).get_state(),
        "scalars": [np.float32(0.1), np.uint64(2**63), np.bool(True), np.complex64(1j), np.datetime64("2026-01-01")],
        "dtype": np.dtype("f2"),
        "args": argparse.Namespace(lr=0.1, sizes=(1, 2), out=pathlib.Path("/runs/a")),
        "config": types.SimpleNamespace(factory=dict),
        "integers": [2**40, -(2**63) - 1, 2**128 - 1, 2**128, -(2**300), 10**90],
        "others": [True, False, {1}, frozenset([2]), bytearray(b"x"), torch.ones(2)],
    }
    assert_identical(converted(checkpoint, protocol), checkpoint)


def test_protocol_1_in_the_legacy_form():
    checkpoint = {"weight": torch.arange(3.0), "step": 2**40, "done": True}
    torch.save(checkpoint, "old.pt", pickle_protocol=1, _use_new_zipfile_serialization=False)
    assert_identical(tc.load("old.pt", "torch"), checkpoint)


def test_numpy_arrays_beside_tensors_stay_arrays():
    checkpoint = {"rng": np.random.RandomState(0).get_state(), "weight": torch.ones(1)}
    for route in loaded, through_cask:
        assert_identical(route(checkpoint), checkpoint)
    # torch refuses a pickled array by default, so the file has a tensor, and says that it was an array.
    tc.save("out.pt", checkpoint)
    assert isinstance(torch.load("out.pt")["rng"][1], torch.Tensor)
    assert_identical(tc.load("out.pt", "torch"), checkpoint)
    assert isinstance(through_cask({"only": np.ones(1)})["only"], torch.Tensor)


@pytest.mark.parametrize("name", ["out.cask", "out.pt"])
def test_a_named_tuple_keeps_its_fields(name):
    tc.save(name, {"at": Point(1, (2, 3))})
    back = tc.load(name)["at"]
    assert (back, back.y, back["x"], type(back).__name__) == (Point(1, (2, 3)), (2, 3), 1, "Point")
    assert pickle.loads(pickle.dumps(back)).x == 1
    assert list(tc.open(name)) == ["at/x", "at/y/0", "at/y/1"]


@pytest.mark.parametrize(
    "foreign", [Point(1, 2), torch.nn.Linear(1, 1), torch.nn.ReLU, range(3), np.ma.masked_array([1], [True])], ids=repr
)
def test_an_object_of_another_class_is_not_changed_in_silence(foreign):
    torch.save({"it": foreign, "weight": torch.ones(1)}, "in.pt")
    tc.convert("in.pt", "between.cask")
    for source in "in.pt", "between.cask":
        with pytest.raises(tc.Error, match=r'"it": it is a .*--lossy'):
            tc.convert(source, "out.pt")
    tc.convert("in.pt", "out.pt", exclude="it")
    with warnings.catch_warnings(action="ignore"):
        tc.convert("in.pt", "out.pt", lossy=True)
    assert list(torch.load("out.pt", weights_only=True))[:2] == ["it", "weight"]


@every_route
def test_a_quantized_model_computes_the_same(route):
    def model():
        return torch.ao.quantization.quantize_dynamic(torch.nn.Sequential(torch.nn.Linear(4, 4)), {torch.nn.Linear})

    first, second = model(), model()
    second.load_state_dict(route(first.state_dict()))
    assert torch.equal(second(torch.ones(1, 4)), first(torch.ones(1, 4)))


def observers(eps=None):
    observer = torch.ao.quantization.MinMaxObserver(**({"eps": eps} if eps else {}))
    return torch.nn.ModuleDict({"observer": observer})


@pytest.mark.parametrize("name", ["out.pt", "out.cask", "out.safetensors"])
def test_module_versions_follow_a_root_and_a_rename(name):
    """Without its version, an observer resets its eps."""
    wrapped = torch.nn.ModuleDict({"module": observers(0.25)})
    torch.save({"model": wrapped.state_dict(), "epoch": 3}, "in.pt")
    tc.convert("in.pt", name, root="model", rename={r"^module\.": ""})
    tc.convert("in.pt", f"prefix.{name}", root="model/module")
    for path in name, f"prefix.{name}":
        (model := observers()).load_state_dict(tc.load(path, "torch"))
        assert model["observer"].eps == 0.25


def test_a_rename_keeps_the_nesting_and_the_types():
    state = torch.nn.ModuleDict({"module": observers(0.25)}).state_dict()
    torch.save({"state_dict": state, "betas": (0.9, 0.99), "state": {0: {"step": 1}}}, "in.pt")
    tc.convert("in.pt", "out.pt", rename={r"module\.": "", "^state_dict": "model"})
    back = torch.load("out.pt")
    (model := observers()).load_state_dict(back.pop("model"))
    assert (model["observer"].eps, back) == (0.25, {"betas": (0.9, 0.99), "state": {0: {"step": 1}}})


def test_a_cast_or_a_slice_dequantizes():
    quantized = torch.quantize_per_channel(torch.ones(3, 2), torch.ones(3) / 3, torch.zeros(3).long(), 0, torch.qint8)
    torch.save({"q": quantized}, "in.pt")
    assert_identical(tc.load("in.pt", "torch", dtype="float32")["q"], quantized.dequantize())
    tc.convert("in.pt", "out.pt", slice="::-1")
    assert_identical(torch.load("out.pt")["q"], quantized.dequantize())


def test_an_open_file_and_its_parts_keep_their_types():
    checkpoint = {"model": observers(0.25).state_dict(), "rng": random.Random(7).getstate()}
    checkpoint["prompt"] = torch.nn.Parameter(torch.ones(2))
    with tc.Writer("in.cask") as writer:
        for name, value in checkpoint.items():
            writer.add(name, value)
    file = tc.open("in.cask", "torch")
    assert_identical({name: file.load(name) for name in checkpoint}, checkpoint)
    assert_identical(saved({name: file[name] for name in checkpoint}), checkpoint)
    assert_identical(saved({"inner": file}), {"inner": checkpoint})


def test_an_attribute_that_leads_back_to_its_tensor():
    first, second = torch.ones(1), torch.zeros(1)
    first.twin, first._self, first.hook, second.twin = second, first, print, first
    back = saved({"first": first})["first"]
    assert (back.twin.item(), back._self.item()) == (0, 1)
    with pytest.raises(tc.Error, match=r"twin.*dict"):
        tc.save("out.pt", first)


plain = (
    st.none() | st.booleans() | st.integers(-(2**80), 2**80) | st.floats(allow_nan=False) | st.text("ab", max_size=2)
)
hashable = st.recursive(plain | st.binary(max_size=2), lambda inner: st.tuples(inner, inner), max_leaves=3)
trees = st.recursive(
    hashable,
    lambda inner: (
        st.lists(inner, max_size=3).flatmap(lambda items: st.sampled_from([items, tuple(items)]))
        | st.dictionaries(hashable, inner, max_size=3).flatmap(
            lambda entries: st.sampled_from([entries, collections.OrderedDict(entries)])
        )
    ),
    max_leaves=8,
)


@settings(max_examples=60)
@given(trees)
def test_any_tree_of_tuples_and_keys(tree):
    for route in converted, through_cask:
        assert_identical(route({"tree": tree}), {"tree": tree})
