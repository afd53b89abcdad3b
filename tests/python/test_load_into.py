"""load_into, with load_state_dict as the judge."""

import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

import tensorcask as tc

pytestmark = pytest.mark.usefixtures("in_tmp_path")


class Net(nn.Module):
    def __init__(self, seed):
        super().__init__()
        torch.manual_seed(seed)
        self.embed, self.head = nn.Embedding(5, 4), nn.Linear(4, 5, bias=False)
        self.head.weight = self.embed.weight
        self.conv = nn.Conv2d(3, 4, 2).to(memory_format=torch.channels_last)
        self.norm = nn.BatchNorm1d(4)
        self.norm.num_batches_tracked += seed
        self.conv.bias.requires_grad = False


def assert_same_state(found, expected):
    torch.testing.assert_close(found.state_dict(), expected.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("path", ["m.safetensors", "m.pt", "m.cask", "m.npz", "m.dcp", "m.h5"])
def test_tensors_are_filled_where_they_lie(path):
    tc.save(path, Net(1).state_dict())
    model = Net(2)
    before = [(tensor, tensor.data_ptr(), tensor.stride()) for tensor in model.state_dict(keep_vars=True).values()]
    assert tc.load_into(path, model) == ([], [])
    assert_same_state(model, Net(1))
    for tensor, (old, address, strides) in zip(model.state_dict(keep_vars=True).values(), before, strict=True):
        assert tensor is old and (tensor.data_ptr(), tensor.stride()) == (address, strides)


def test_autograd_notices_the_change():
    tc.save("w.npz", {"w": np.ones(2, "f4")})
    loss = (weight := torch.zeros(2, requires_grad=True)).square().sum()
    tc.load_into("w.npz", {"w": weight})
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_keys_are_reported_as_load_state_dict_does():
    state = dict(Net(1).state_dict()) | {"extra": torch.ones(1), "conv.extra": torch.ones(1)}
    del state["conv.bias"], state["norm.running_var"], state["norm.num_batches_tracked"]
    torch.save(state, "m.pt")
    model, expected = Net(2), Net(2)
    with pytest.raises(
        RuntimeError, match=r'Missing key\(s\) in state_dict: "conv.bias", "norm.running_var"'
    ) as caught:
        tc.load_into("m.pt", model)
    assert isinstance(caught.value, tc.Error) and caught.value.unexpected_keys == ["extra", "conv.extra"]
    assert_same_state(model, expected)
    assert tc.load_into("m.pt", model, strict=False) == tuple(expected.load_state_dict(state, strict=False))
    assert_same_state(model, expected)


@pytest.mark.parametrize(
    ("last", "cause"),
    [
        (torch.ones(5), r"size mismatch for norm.bias.*\(5,\)"),
        ("text", "is a tensor"),
        (torch.ones(4) * 1j, "imaginary"),
    ],
)
def test_a_misfit_changes_nothing_even_without_strict(last, cause):
    tc.save("m.cask", Net(1).state_dict() | {"norm.bias": last})
    with pytest.raises(tc.Error, match=cause):
        tc.load_into("m.cask", model := Net(2), strict=False)
    assert_same_state(model, Net(2))


@pytest.mark.parametrize("path", ["run.pt", "run.safetensors"])
def test_root_and_rename_choose_the_names(path):
    tc.save(path, {"model": {f"module.{key}": value for key, value in Net(1).state_dict().items()}, "step": 3})
    for rename in ({r"^module\.": ""}, lambda name: name.removeprefix("module.")):
        tc.load_into(path, model := Net(2), root="model", rename=rename)
        assert_same_state(model, Net(1))
    state = {"model": nn.DataParallel(Net(2)), "step": 0}
    with tc.open(path, mmap=True) as file:
        tc.load_into(file, state)
    assert_same_state(state["model"].module, Net(1))
    assert state["step"] == 3


def test_a_tied_weight_needs_only_one_of_its_names():
    for left_out in ("head.weight", "embed.weight"):
        tc.save("m.npz", {key: value for key, value in Net(1).state_dict().items() if key != left_out})
        model = Net(2)
        assert tc.load_into("m.npz", model.state_dict()) == ([], [])
        assert_same_state(model, Net(1))
    safetensors.torch.save_model(Net(1).to(memory_format=torch.contiguous_format), "m.safetensors")
    model.head.weight = nn.Parameter(torch.zeros(5, 4))
    tc.load_into("m.safetensors", model)
    assert_same_state(model, Net(1))


def test_a_module_on_the_meta_device_gets_memory_and_keeps_its_ties():
    tc.save("m.safetensors", {key: value for key, value in Net(1).state_dict().items() if key != "head.weight"})
    with torch.device("meta"):
        model = Net(2).to(torch.bfloat16)
    tc.load_into("m.safetensors", model)
    assert_same_state(model, Net(1).to(torch.bfloat16))
    assert model.head.weight is model.embed.weight and isinstance(model.head.weight, nn.Parameter)
    assert model.conv.weight.requires_grad and not model.conv.bias.requires_grad
    assert model.conv.weight.is_contiguous(memory_format=torch.channels_last)


class Counting(nn.Linear):
    """Has extra state, and a state dict with a copy of its bias."""

    def __init__(self, seed):
        torch.manual_seed(seed)
        super().__init__(2, 2)
        self.seen = {"tokens": seed, "sizes": (seed, 2)}
        self.register_state_dict_post_hook(
            lambda _, state, prefix, __: state.update({f"{prefix}bias": -self.bias.data})
        )
        self.register_load_state_dict_pre_hook(
            lambda _, state, prefix, *__: state.update({f"{prefix}bias": -state[f"{prefix}bias"]})
        )

    def get_extra_state(self):
        return self.seen

    def set_extra_state(self, state):
        self.seen = state


def test_hooks_extra_state_and_lazy_modules_work_as_in_load_state_dict():
    saved = nn.Sequential(Counting(1), nn.Linear(2, 3), nn.Linear(3, 3))
    saved.register_buffer("mask", torch.eye(2).to_sparse())
    torch.save(saved.state_dict(), "m.pt")
    model = nn.Sequential(Counting(2), nn.LazyLinear(3), checkpoint_wrapper(nn.Linear(3, 3)))
    model.register_buffer("mask", torch.zeros(2, 2).to_sparse())
    tc.load_into("m.pt", model)
    assert model[0].seen == saved[0].seen and torch.equal(model.mask.to_dense(), torch.eye(2))
    assert torch.equal(model(torch.ones(2)), saved(torch.ones(2)))


def test_the_old_names_of_weight_norm_are_known():
    old = {"0.weight_g": torch.rand(3, 1), "0.weight_v": torch.rand(3, 2)}
    torch.save(old, "m.pt")
    model, expected = (nn.Sequential(nn.utils.parametrizations.weight_norm(nn.Linear(2, 3, False))) for _ in range(2))
    assert tc.load_into("m.pt", model) == tuple(expected.load_state_dict(old))
    assert_same_state(model, expected)


DTYPES = [torch.float64, torch.float32, torch.bfloat16, torch.float16, torch.int64, torch.int8, torch.uint8, torch.bool]


@settings(max_examples=80)
@given(st.data())
def test_any_dtype_and_layout_is_filled_as_by_copy(data):
    shape = data.draw(st.lists(st.integers(0, 4), max_size=3))
    stored, wanted = (data.draw(st.sampled_from(DTYPES)) for _ in range(2))
    source = torch.randint(2 if wanted == torch.bool else 100, shape).to(stored)
    order, step = data.draw(st.permutations(range(len(shape)))), data.draw(st.integers(1, 2))
    memory = torch.zeros([step * shape[axis] for axis in order], dtype=wanted)
    target = memory[(slice(None, None, step),) * len(shape)].permute(np.argsort(order).tolist())
    tc.save("x.cask", {"x": source})
    tc.load_into("x.cask", {"x": target})
    assert torch.equal(target, source.to(wanted)) and memory.count_nonzero() == source.count_nonzero()


def test_a_cast_that_loses_values_must_be_allowed():
    tc.save("x.npz", {"x": np.array([70000.0]), "n": np.array([1 << 40])})
    for name, dtype in (("x", "f2"), ("n", "i4")):
        with pytest.raises(tc.Error, match=f'"{name}".*lossy=True'):
            tc.load_into("x.npz", {name: np.zeros(1, dtype)}, strict=False)
    tc.load_into("x.npz", target := {"x": np.zeros(1, "f2")}, strict=False, lossy=True)
    assert target["x"].tolist() == [np.inf]


def test_a_scale_is_applied_unless_the_target_takes_it():
    codes, scale = torch.tensor([[1.0, 2.0], [3.0, 4.0]]), torch.tensor(0.5)
    tc.save("m.safetensors", {"weight": codes.to(torch.float8_e4m3fn), "weight_scale": scale})
    layer = nn.Linear(2, 2, bias=False)
    assert tc.load_into("m.safetensors", layer) == ([], [])
    assert torch.equal(layer.weight, codes * scale)
    layer.register_buffer("weight_scale", torch.tensor(0.0))
    tc.load_into("m.safetensors", layer)
    assert torch.equal(layer.weight, codes) and layer.weight_scale == scale


def test_overlapping_arrays_are_filled_in_turn_and_values_replaced():
    tc.save("x.safetensors", {"a": np.ones(3), "b": [np.full(3, 2.0), 5], "betas": (0.1, 0.2), "lr": 0.5})
    memory, rate = np.zeros(4), np.zeros((), ">f4")
    tc.load_into("x.safetensors", state := {"a": memory[:3], "b": (memory[1:], 0), "betas": (0, 0), "lr": rate})
    assert (memory.tolist(), state["b"][1], state["betas"], rate) == ([1, 2, 2, 2], 5, (0.1, 0.2), 0.5)
    with pytest.raises(TypeError, match="state_dict"):
        tc.load_into("x.safetensors", {"optimizer": torch.optim.SGD(Net(1).parameters())})


def test_there_is_no_second_copy_and_no_need_for_torch():
    tc.save("x.safetensors", {f"w{at}": np.ones(4 << 20, "f4") for at in range(6)})
    code = """if True:
        import re, sys, numpy as np, tensorcask as tc
        status = lambda key: int(re.search(key + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
        peak = lambda: status("VmHWM") - status("RssFile")  # without the library's own code
        target = {f"w{at}": np.full(4 << 20, 7, "f4") for at in range(6)}
        before = peak()
        tc.load_into("x.safetensors", target)
        assert peak() - before < 12_000 and target["w5"][-1] == 1 and "torch" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("rename", [{"^fc.": ""}, lambda name: None if "scale" in name else name[3:]])
def test_a_scale_is_applied_whatever_it_is_renamed_to(rename):
    codes = torch.tensor([[1.0, 2.0], [3.0, 4.0]])
    scales = {"fc.weight_scale": torch.tensor(0.5), "fc.input_scale": torch.tensor(3.0)}
    tc.save("m.safetensors", {"fc.weight": codes.to(torch.float8_e4m3fn), **scales})
    layer = nn.Linear(2, 2, bias=False)
    layer.register_buffer("input_scale", torch.tensor(0.0))
    tc.load_into("m.safetensors", layer, strict=False, rename=rename)
    assert torch.equal(layer.weight, codes / 2)


class Swapped(nn.Linear):
    """Version 1 has had its two tensors under each other's names."""

    _version = 2

    def _load_from_state_dict(self, state, prefix, metadata, *rest):
        if metadata["version"] < 2:
            weight, bias = state[f"{prefix}weight"], state[f"{prefix}bias"]
            state.update({f"{prefix}weight": bias[None], f"{prefix}bias": weight[0]})
        super()._load_from_state_dict(state, prefix, metadata, *rest)


@pytest.mark.parametrize("root", [None, "model"])
def test_a_module_migrates_the_weights_of_its_older_version(root):
    old, model = nn.Sequential(nn.Linear(1, 1)), nn.Sequential(Swapped(1, 1))
    torch.save({"model": old.state_dict()}, "m.pt")
    tc.load_into("m.pt", model if root else {"model": model}, root=root)
    assert (model[0].weight.item(), model[0].bias.item()) == (old[0].bias.item(), old[0].weight.item())


def test_an_expanded_tensor_is_refused():
    tc.save("x.npz", {"x": np.arange(3.0)})
    with pytest.raises(ValueError, match="share memory"):
        tc.load_into("x.npz", {"x": torch.zeros(1).expand(3)})
