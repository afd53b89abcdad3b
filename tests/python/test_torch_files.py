"""PyTorch's files, against torch itself."""

import argparse
import collections
import dataclasses
import enum
import io
import json
import os
import pathlib
import pickle
import struct
import tarfile
import zipfile

import ml_dtypes
import numpy as np
import pytest
import safetensors.torch
import scipy.sparse
import torch
from numpy.testing import assert_array_equal
from torch import nn

import tensorcask as tc

pytestmark = [
    pytest.mark.usefixtures("in_tmp_path"),
    pytest.mark.filterwarnings("ignore:.*([sS]parse|quantize|nested)"),
]

INTEGERS = ["bool", "uint8", "int8", "int16", "int32", "int64", "uint16", "uint32", "uint64"]
FLOATS = ["float16", "bfloat16", "float32", "float64", "complex64", "complex128", "float4_e2m1fn_x2"]
FLOAT8 = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"]
DTYPES = INTEGERS + FLOATS + FLOAT8
FIXTURES = pathlib.Path(__file__).resolve().parents[2] / "crates/tensorcask/tests/fixtures"
Pair = collections.namedtuple("Pair", "first second")


class Colour(enum.Enum):
    RED = 1


@dataclasses.dataclass(slots=True)
class Slotted:
    weight: object


class Attributes(dict):
    def __init__(self, **entries):
        super().__init__(**entries)
        self.__dict__.update(entries)


class Command:
    def __reduce__(self):
        return os.mkdir, ("ran",)


class Wrapper(torch.Tensor):
    """A tensor whose data is in its attributes, as those of quantization libraries are."""

    @classmethod
    def __torch_dispatch__(cls, *args, **options):
        raise NotImplementedError


def bits(tensor):
    plain = tensor.detach().resolve_conj().resolve_neg()
    if plain.element_size() == 1:
        plain = plain.view(torch.uint8)
    return tensor.dtype, tensor.shape, plain.flatten().clone(memory_format=torch.contiguous_format).view(torch.uint8)


def assert_same(ours, theirs):
    if isinstance(theirs, torch.Tensor):
        assert bits(ours)[:2] == bits(theirs)[:2]
        assert torch.equal(bits(ours)[2], bits(theirs)[2])
    elif isinstance(theirs, dict):
        assert list(ours) == list(theirs)
        assert_same(list(ours.values()), list(theirs.values()))
    elif isinstance(theirs, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    else:
        assert (type(ours), ours) == (type(theirs), theirs)


def through(obj, framework="torch", **options):
    torch.save(obj, "a.pt", **options)
    return tc.load("a.pt", framework=framework)


def assert_dequantized(tensors):
    expected = [tensor.dequantize() for tensor in tensors]
    assert_same([torch.from_numpy(array) for array in through(tensors, "numpy")], expected)


def strictly(path):
    with torch.sparse.check_sparse_tensor_invariants():
        return torch.load(path, weights_only=True, mmap=True)


def rezip(change, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile("a.pt") as old, zipfile.ZipFile("b.pt", "w", compression) as new:
        for name in old.namelist():
            if (data := change(name.split("/", 1)[1], old.read(name))) is not None:
                new.writestr(name, data)
    return "b.pt"


def every_dtype():
    raw = torch.randint(0, 256, (4, 48), dtype=torch.uint8, generator=torch.manual_seed(0))
    whole = {name: (raw % 2 if name == "bool" else raw.clone()).view(getattr(torch, name)) for name in DTYPES}
    return {name: [tensor, tensor[1:3], tensor.t()[1:, ::2]] for name, tensor in whole.items()}


def network():
    layers = [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(16, 64), nn.Linear(64, 2)]
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("zipped", [True, False])
def test_every_dtype_and_view_is_read(protocol, zipped):
    x, z = torch.arange(24.0).reshape(2, 3, 4), torch.randn(3, dtype=torch.complex64)
    views = [x[1, 2, 3], x[:, :0], x[0, 0].expand(5, 4), x.flatten().unfold(0, 3, 2), nn.Parameter(x), x]
    signs = [
        z.conj(),
        z.clone().conj().imag,
        torch._neg_view(z),
        torch._neg_view(z.conj()),
        torch._neg_view(torch.arange(3)),
    ]
    saved = {"dtypes": every_dtype(), "views": views, "signs": signs}
    assert_same(through(saved, pickle_protocol=protocol, _use_new_zipfile_serialization=zipped), saved)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_numpy_values_and_a_plain_pickle(protocol):
    grid = np.arange(24).reshape(2, 3, 4)
    record = np.dtype([("a", ">i2"), (("title", "b"), "f4", (2,)), ("c", [("d", "U2")])], align=True)
    arrays = {
        "orders": [grid, grid.T, grid.transpose(1, 0, 2), grid[:, ::2], grid.astype(">f4"), grid[:0], np.array(1.5)],
        "kinds": [grid.astype(kind) for kind in ("U2", "S2", "M8[ms]", "m8[5s]", "?", "c8", ml_dtypes.bfloat16)],
        "record": [np.array([(1, (2, 3), ("é",))], record)],
    }
    scalars = [np.float16(0.5), np.uint64(2**64 - 1), np.int8(-3), np.True_, np.str_("é"), np.bytes_(b"a"), np.str_("")]
    others = {"masked": np.ma.array([1, 2], mask=[0, 1]), "ragged": np.array([grid, None], object), "t": torch.ones(2)}
    pathlib.Path("a.pkl").write_bytes(pickle.dumps(arrays | others | {"scalars": scalars}, protocol))
    back = tc.load("a.pkl")
    for name, expected in arrays.items():
        for ours, theirs in zip(back[name], expected, strict=True):
            assert_array_equal(ours, theirs.astype(theirs.dtype.newbyteorder("=")), strict=name != "record")
    assert_same(back["scalars"], [scalar.item() for scalar in scalars])
    assert {name: part.tolist() for name, part in back["masked"].items()} == {"data": [1, 2], "mask": [False, True]}
    assert_array_equal(back["ragged"][0], grid)
    assert back["t"].tolist() == [1, 1]


@pytest.mark.parametrize("protocol", [2, 5])
def test_classes_are_inert_data(protocol):
    w = torch.ones(2)
    cases = [
        (argparse.Namespace(lr=0.5, w=w), {"lr": 0.5, "w": w}),
        (Pair(w, 1), [w, 1]),
        (Slotted(w), {"weight": w}),
        (Attributes(w=w), {"w": w}),
        (Colour.RED, {"__class__": f"{__name__}.Colour", 0: 1}),
        (Command(), {"__class__": f"{os.mkdir.__module__}.mkdir", 0: "ran"}),
        (collections.deque([w], 3), [w]),
        (collections.Counter("aa"), {"a": 2}),
        (collections.defaultdict(list, a=w), {"a": w}),
        (collections.OrderedDict(), {}),
        ({w}, [w]),
        ({w: 1}, {0: {"key": w, "value": 1}}),
        ({(1, "a"): w, None: 2, 1.5: 3}, {(1, "a"): w, None: 2, 1.5: 3}),
        (pathlib.PurePosixPath("/a/b"), "/a/b"),
        (
            [torch.device("cuda:1"), torch.int8, torch.Size([2]), np.dtype("f4")],
            [torch.device("cuda:1"), torch.int8, [2], "float32"],
        ),
        ([b"", b"\xff", bytearray(b"\x80"), 1j], [b"", b"\xff", bytearray(b"\x80"), 1j]),
        ([2**128 - 1, -(2**127), 2**128, -(3**100)], [2**128 - 1, -(2**127), 2**128, -(3**100)]),
        (torch.arange(3, dtype=torch.uint8).untyped_storage(), torch.arange(3, dtype=torch.uint8)),
    ]
    assert_same(through([saved for saved, _ in cases], pickle_protocol=protocol), [read for _, read in cases])
    assert not os.path.exists("ran")


def test_a_module_is_its_state_dict():
    model = nn.ModuleDict({"net": network(), "rnn": nn.LSTM(2, 2), "head": nn.Linear(64, 2)})
    model.head.weight = model.net[4].weight
    model.head.__dict__["parent"] = model
    model.register_forward_hook(model.head.forward)
    assert_same(through({"model": model})["model"], model.state_dict())
    assert tc.open("a.pt").metadata["attributes"]["model/head.in_features"] == 64


def test_tensors_in_odd_places_get_names():
    layer, x = nn.Linear(1, 1, bias=False), torch.arange(3.0)
    layer.weight.scale, layer.mask, layer._cache = x + 1, x + 2, [x + 3]
    layer.register_forward_hook((x + 4).add)
    wrapper = torch.Tensor._make_wrapper_subclass(Wrapper, (3,))
    wrapper.codes = x + 5
    back = through({"layer": layer, "wrapper": wrapper})
    expected = {"weight": layer.weight, "mask": x + 2, "_cache": [x + 3], "weight/scale": x + 1}
    assert_same(back, {"layer": expected, "wrapper": {"codes": x + 5}, "__unplaced__": [x + 4]})
    states = torch.load(FIXTURES / "optimizer.pt", weights_only=False).state
    expected = {at: {"key": key, "value": state} for at, (key, state) in enumerate(states.items())}
    assert_same(tc.load(FIXTURES / "optimizer.pt", framework="torch")["state"], expected)


def test_a_private_tensor_keeps_its_name_wherever_else_it_is():
    layer = nn.Linear(1, 1, bias=False)
    layer._average, layer._history = torch.ones(1), [torch.zeros(1)]
    expected = {"weight": layer.weight, "_average": layer._average, "_history": layer._history}
    assert_same(through({"a": layer, "b": layer}), {"a": expected, "b": expected})


def test_a_traced_module_is_its_state_dict():
    model = torch.fx.symbolic_trace(nn.Sequential(nn.Linear(2, 2), nn.Sequential(nn.Linear(2, 1))))
    assert_same(through(model), model.state_dict())


def test_torchscript_gives_its_weights_and_constants():
    """torch no longer writes TorchScript, so the file is put together from pickles of the same shape."""
    weight, constant = torch.ones(2), torch.arange(3)
    torch.save({"weight": weight, "training": True}, "state.pt")
    torch.save((constant,), "constants.pt")
    with zipfile.ZipFile("state.pt") as state, zipfile.ZipFile("constants.pt") as constants:
        attributes = state.read("state/data.pkl")[2:-1]
        # Both submodules get the first value of the memo, which is the dict of attributes.
        layers = b"X\2\0\0\0fcc__torch__\nL\n)\x81" + attributes + b"bX\2\0\0\0_hc__torch__\nL\n)\x81h\0b"
        members = {
            "data.pkl": b"\x80\2c__torch__\nNet\n)\x81}(" + layers + b"ub.",
            "data/0": state.read("state/data/0"),
            "constants.pkl": constants.read("constants/data.pkl"),
            "constants/0": constants.read("constants/data/0"),
            "code/__torch__.py": b"",
            "version": b"3\n",
        }
    with zipfile.ZipFile("net.pt", "w") as script:
        for name, data in members.items():
            script.writestr(f"net/{name}", data)
    expected = {"fc.weight": weight, "_h.weight": weight, "__constants__": [constant]}
    assert_same(tc.load("net.pt", framework="torch"), expected)


@pytest.mark.parametrize("mtime", [0, 0.5])
def test_the_tar_form_is_read_as_torch_reads_it(mtime):
    """torch no longer writes it. A time with a fraction puts PAX records first."""

    class Pickler(pickle.Pickler):
        def persistent_id(self, obj):
            return obj.decode() if isinstance(obj, bytes) else None

    class Parameter:
        def __reduce__(self):
            return nn.Parameter, (b"12",)

    def dumps(*objects):
        return b"".join(pickle.dumps(obj, 2) for obj in objects)

    root = io.BytesIO()
    Pickler(root, 2).dump(collections.OrderedDict(mean=b"11", weight=Parameter(), step=3))
    floats = struct.pack("<q9f", 9, *range(9))
    members = {
        "sys_info": dumps({"little_endian": True}),
        "pickle": root.getvalue(),
        "tensors": dumps(2, (11, 2**47, None)) + struct.pack("<4q", 1, 3, 2, 1)
        + dumps((12, 5, None)) + struct.pack("<6q", 2, 2, 3, 1, 2, 1),
        "storages": dumps(1, (2**47, "cpu", torch.FloatStorage)) + floats + dumps([(5, 2**47, 2, 7)]),
    }  # fmt: skip
    with tarfile.open("old.pth", "w", format=tarfile.PAX_FORMAT) as tar:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size, info.mtime = len(data), mtime
            tar.addfile(info, io.BytesIO(data))
    assert_same(tc.load("old.pth", framework="torch"), torch.load("old.pth", weights_only=False))
    os.truncate("old.pth", 3000)
    with pytest.raises(tc.Error, match="truncated"):
        tc.open("old.pth")


def test_nested_tensors_give_their_components():
    parts = [torch.randn(2, 3), torch.randn(0, 3), torch.randn(4, 3)]
    strided, jagged = (torch.nested.nested_tensor(parts, layout=layout) for layout in (torch.strided, torch.jagged))
    back = through([strided, strided.transpose(1, 2), torch.nested.nested_tensor([]), jagged])
    assert_same(back[:3], [parts, [part.t() for part in parts], []])
    assert_same([back[3]["_values"], back[3]["_offsets"]], [jagged.values(), jagged.offsets()])


def test_protocol_0_is_refused_as_such():
    with pytest.raises(tc.Error, match="protocol 0"):
        through({"flag": True}, pickle_protocol=0)


def test_a_link_to_a_parent_is_harmless_but_a_list_in_itself_is_not():
    parent = argparse.Namespace(w=torch.ones(1))
    parent.children = [argparse.Namespace(parent=parent)]
    assert_same(through({"cfg": parent}), {"cfg": {"w": parent.w, "children": [{"parent": "<reference to /cfg>"}]}})
    parent.children.append(parent.children)
    with pytest.raises(tc.Error, match="refers to itself"):
        through(parent)


def test_objects_that_all_know_each_other_open():
    callbacks = [argparse.Namespace(number=number) for number in range(30)]
    trainer = argparse.Namespace(callbacks=callbacks, w=torch.ones(1))
    for callback in callbacks:
        callback.others, callback.trainer = list(callbacks), trainer
    back = through({"a": trainer, "b": trainer})
    assert_same([back["a"]["w"], back["b"]["w"]], [trainer.w] * 2)
    assert back["b"]["callbacks"][1] == "<reference to /b/callbacks/0/others/1>"
    assert back["b"]["callbacks"][0]["others"][1]["number"] == 1


@pytest.mark.parametrize("dtype", [torch.qint8, torch.quint8, torch.qint32])
def test_quantized_tensors_are_dequantized_exactly(dtype):
    x = torch.randn(4, 5, 67, generator=torch.manual_seed(0)) * 3
    whole = torch.quantize_per_tensor(x, 0.037, 11, dtype)
    tensors = [whole, whole[1:].transpose(0, 2)]
    for axis, count in enumerate(x.shape):
        scales = torch.rand(count, dtype=torch.float64) / 9 + 0.01
        tensors.append(torch.quantize_per_channel(x, scales, torch.arange(count), axis, dtype))
    if dtype == torch.qint32:
        tensors.append(torch.quantize_per_tensor(x, 1.1e-8, 11, dtype))
        tensors.append(torch.quantize_per_channel(x, torch.full([4], 1.1e-8), torch.arange(4) + 9, 0, dtype))
    if dtype == torch.quint8:
        tensors.append(torch.quantize_per_channel(x, torch.rand(4) / 9, torch.rand(4) * 99, 0, dtype))
    assert_dequantized(tensors)


@pytest.mark.parametrize("dtype", [torch.quint4x2, torch.quint2x4])
@pytest.mark.parametrize("shape", [(3, 8), (3, 5), (7,)])
def test_codes_of_under_a_byte_are_dequantized_exactly(dtype, shape):
    x = torch.rand(shape, generator=torch.manual_seed(0))
    tensors = [
        torch.quantize_per_tensor(x, 0.11, 1, dtype),
        torch.quantize_per_channel(x, torch.rand(len(x)) / 9 + 0.1, torch.rand(len(x)), 0, dtype),
    ]
    assert_dequantized(tensors)


def test_any_sparse_matrix_is_written_as_torch_wants_it():
    values, indices, indptr = np.arange(1.0, 5), [2, 0, 2, 1], [0, 3, 3, 4]
    saved = [
        scipy.sparse.csr_array((values, indices, indptr), shape=(3, 3)),
        scipy.sparse.csc_array((values, indices, indptr), shape=(3, 3)),
        scipy.sparse.bsr_array((np.arange(16.0).reshape(4, 2, 2), indices, indptr), shape=(6, 6)),
        scipy.sparse.dia_array((np.arange(8.0).reshape(2, 4), [1, -2]), shape=(3, 4)),
        scipy.sparse.csr_array(np.array([0, 1.0, 0])),
    ]
    tc.save("a.pt", saved)
    assert_same([tensor.to_dense() for tensor in strictly("a.pt")], [torch.tensor(it.toarray()) for it in saved])


def test_sparse_tensors_stay_sparse(cli):
    x = torch.arange(24.0).reshape(4, 6) % 5
    saved = {
        "coo": torch.sparse_coo_tensor([[1, 0, 1], [2, 0, 2]], [1.0, 2.0, 3.0], (2, 3)),
        "hybrid": x.to_sparse(1),
        "csr": x.to_sparse_csr(),
        "csc": x.to_sparse_csc(),
        "bsr": x.to_sparse_bsr((2, 3)),
        "bsc": x.to_sparse_bsc((2, 2)),
        "batch": torch.stack([x, x * 2]).to_sparse_csr(),
        "empty": torch.zeros(2, 2).to_sparse(),
    }
    torch.save(saved, "a.pt")
    cli("convert", "a.pt", "b.pt")
    back = strictly("b.pt")
    assert list(back) == list(saved)
    for name, tensor in back.items():
        assert tensor.layout == saved[name].layout
        assert_same(tensor.to_dense(), saved[name].to_dense())


def test_zips_that_were_made_elsewhere():
    x = torch.arange(6.0).reshape(2, 3)
    torch.save({"x": x, "tied": x.detach(), "other": x + 1}, "a.pt")
    expected = torch.load("a.pt")
    assert_same(tc.load(rezip(lambda _, data: data, zipfile.ZIP_DEFLATED), framework="torch"), expected)

    def swap(name, data):
        if name.startswith("data/"):
            return np.frombuffer(data, "f4").byteswap().tobytes()
        return b"big" if name == "byteorder" else data

    assert_same(torch.load(rezip(swap)), expected)
    assert_same(tc.load("b.pt", framework="torch"), expected)
    for replacement, cause in [(None, "lacks the member"), (b"1234", "truncated")]:
        path = rezip(lambda name, data, new=replacement: new if name == "data/1" else data)
        assert_same(tc.load(path, framework="torch", only="x"), {"x": x})
        with pytest.raises(tc.Error, match=f"other.*{cause}"):
            tc.load(path)


def test_one_unreadable_tensor_does_not_block_the_rest():
    bad = {"meta": torch.empty(2, device="meta"), "bits8": torch.zeros(2, dtype=torch.uint8).view(torch.bits8)}
    torch.save({"w": torch.ones(1), **bad}, "a.pt")
    assert list(tc.load("a.pt", exclude=list(bad))) == ["w"]
    for name in bad:
        with pytest.raises(tc.Error, match=f'"{name}": .*{name}'):
            tc.load("a.pt", only=name)


def test_torch_reads_what_we_write():
    w = torch.randn(300, 1000)
    plain = [None, True, -(2**70), 2**128 - 1, 300, -1, float("inf"), "é", b"", b"\x00\xff", [], {}]
    saved = {
        "dtypes": every_dtype(),
        "model": network().state_dict(),
        "training": strictly(FIXTURES / "training.pt"),
        "plain": plain,
    }
    saved |= {"embed": w, "head": w, "empty": [torch.zeros(0, 3), torch.zeros(2, 0, dtype=torch.uint16)]}
    tc.save("a.pt", saved)
    back = strictly("a.pt")
    assert_same(back, saved)
    assert back["embed"].data_ptr() == back["head"].data_ptr()
    assert all(tensor.data_ptr() % 64 == 0 for tensor in back["model"].values())
    assert os.path.getsize("a.pt") < w.nbytes * 1.2
    network().load_state_dict(back["model"])
    tc.save("lone.pth", w.t())
    assert_same(strictly("lone.pth"), w.t())


def test_sharded_sets_go_both_ways():
    state = network().state_dict()
    torch.save(state, "a.pt")
    os.mkdir("out")
    tc.convert("a.pt", "out/pytorch_model.bin", max_shard_size=1000)
    places = json.loads(pathlib.Path("out/pytorch_model.bin.index.json").read_text())["weight_map"]
    assert len(set(places.values())) > 1
    assert_same({name: strictly(f"out/{file}")[name] for name, file in places.items()}, state)
    assert_same(tc.load("out", framework="torch"), state)


def test_a_training_checkpoint_becomes_sharded_bfloat16_in_one_command(cli):
    flags = ["--root", "model", "--rename", r"^module\.=", "--dtype", "bfloat16", "--max-shard-size", "400"]
    cli("convert", FIXTURES / "training.pt", "model.safetensors", *flags)
    places = json.loads(pathlib.Path("model.safetensors.index.json").read_text())["weight_map"]
    assert len(set(places.values())) > 1
    back = {name: safetensors.torch.load_file(file)[name] for name, file in places.items()}
    state = strictly(FIXTURES / "training.pt")["model"]
    assert_same(
        back, {name.removeprefix("module."): t.bfloat16() if t.is_floating_point() else t for name, t in state.items()}
    )


def test_a_dict_that_occurs_twice_is_loaded_twice():
    state = {"w": torch.arange(3.0), "b": torch.ones(2)}
    torch.save({"model": state, "average": state}, "a.pt")
    assert_same(tc.load("a.pt", "torch"), {"model": state, "average": state})
