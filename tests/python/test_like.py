"""Dataclasses and their kin are saved as plain data, and load(like=) gives them back."""

import argparse
import collections
import copy
import dataclasses
import enum
import sys
import types
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pytest
import torch

import tensorcask as tc

pytestmark = pytest.mark.usefixtures("in_tmp_path")


class Phase(enum.Enum):
    WARM = "warm"
    DECAY = "decay"


class Level(enum.IntFlag):
    LOW = 1
    HIGH = 2


class Adam(NamedTuple):
    count: Any
    mu: Any


class Empty(NamedTuple):
    pass


@dataclasses.dataclass(frozen=True, slots=True)
class Config:
    folder: Path
    phase: Phase
    level: Level
    dtype: torch.dtype
    sizes: tuple[int, ...]
    rate: float


@dataclasses.dataclass
class State:
    step: int
    params: dict[Any, Any]
    optimizer: Any
    config: Config
    arguments: Any
    apply: Any = dataclasses.field(default=print, metadata={"pytree_node": False})

    def __post_init__(self):
        self.step += 1


def state(n):
    params = {"dense.0": {"w": np.full((2, 3), n, np.float32)}, "a/b": np.arange(2) + n, 7: np.float32(n)}
    dtype = [torch.float32, torch.bfloat16][n]
    config = Config(Path(f"runs/{n}"), list(Phase)[n], Level(1 + 2 * n), dtype, (4,) * (1 + 2 * n), 0.5 + n)
    arguments = argparse.Namespace(
        inner=types.SimpleNamespace(name=f"run {n}", dtype=np.dtype(["f4", "i2"][n])), on=bool(n)
    )
    return State(n, params, (Adam(np.array(n, np.int32), copy.deepcopy(params)), Empty()), config, arguments)


@pytest.mark.parametrize("suffix", ["cask", "pt", "safetensors", "npz", "h5", "zarr"])
def test_a_template_gives_the_types_back(suffix):
    tc.save(f"x.{suffix}", state(1))
    template = state(0)
    assert repr(tc.load(f"x.{suffix}", like=template)) == repr(state(1))
    assert repr(template) == repr(state(0))


def test_they_are_saved_as_plain_data():
    saved = {"config": state(1).config, "arguments": state(1).arguments, "by_phase": {Phase.WARM: 1}}
    config = {
        "folder": "runs/1",
        "phase": "decay",
        "level": 3,
        "dtype": torch.bfloat16,
        "sizes": (4, 4, 4),
        "rate": 1.5,
    }
    plain = {
        "config": config,
        "arguments": {"inner": {"name": "run 1", "dtype": "int16"}, "on": True},
        "by_phase": {"warm": 1},
    }
    tc.save("x.pt", saved)
    assert torch.load("x.pt", weights_only=True) == plain == tc.loads(tc.dumps(saved), "torch")
    assert tc.load("x.pt", like=saved) == saved
    with pytest.raises(tc.Error, match=r'"arguments/hook".* cannot be saved'):
        tc.save("y.cask", {"arguments": argparse.Namespace(hook=print)})
    assert not Path("y.cask").exists()


@pytest.mark.parametrize("suffix", ["cask", "pt", "safetensors", "h5", "zarr"])
def test_a_torch_run_resumes_from_fresh_state_dicts(suffix):
    def start():
        model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
        return model, torch.optim.Adam(model.parameters())

    def step(model, optimizer):
        optimizer.zero_grad()
        model(torch.eye(2)).square().sum().backward()
        optimizer.step()
        return {"model": model.state_dict(), "optimizer": optimizer.state_dict()}

    first, second = start(), start()
    tc.save(f"x.{suffix}", step(*first))
    template = {"model": second[0].state_dict(), "optimizer": second[1].state_dict()}
    loaded = tc.load(f"x.{suffix}", like=template)
    for owner, own in zip(second, loaded.values(), strict=True):
        owner.load_state_dict(own)
    torch.testing.assert_close(step(*first)["model"], step(*second)["model"], rtol=0, atol=0)


def test_containers_and_leaves_take_the_kind_of_the_template():
    tc.save(
        "x.cask",
        {"d": {"w": np.ones(2, np.float32)}, "q": [1, 2], "n": np.int32(5), "free": {"a/b": (1,)}, "gone": None},
    )
    weight = torch.nn.Parameter(torch.empty(2, device="meta"))
    template = {"d": collections.defaultdict(list, w=weight), "q": collections.deque(maxlen=9), "n": 0}
    loaded = tc.load("x.cask", like=template | {"free": None, "gone": Phase.WARM.name})
    assert (type(loaded["d"]["w"]), loaded["d"]["w"].tolist(), loaded["d"]["new"]) == (torch.nn.Parameter, [1, 1], [])
    assert (
        repr([loaded[key] for key in ("q", "n", "free", "gone")]) == "[deque([1, 2], maxlen=9), 5, {'a/b': (1,)}, None]"
    )


@pytest.mark.parametrize("separator", "/.")
def test_an_empty_list_gets_the_items_of_a_flat_file(separator):
    tc.save("x.safetensors", {separator.join(["log", at, key]): np.ones(1) for at in "01" for key in "ab"})
    assert [list(item) for item in tc.load("x.safetensors", like={"log": []})["log"]] == [["a", "b"]] * 2


def test_fields_that_jax_knows_as_static_are_not_saved(monkeypatch):
    """JAX is not installed here. This answers as it does after `register_dataclass(Run, ["w"], ["apply"])`."""
    Run = dataclasses.make_dataclass("Run", ["w", "apply"])

    def flatten(obj, is_leaf):
        return [((types.SimpleNamespace(name="w"),), obj.w) if isinstance(obj, Run) else ((), obj)], None

    jax = types.SimpleNamespace(tree_util=types.SimpleNamespace(tree_flatten_with_path=flatten))
    monkeypatch.setitem(sys.modules, "jax", jax)
    tc.save("x.cask", Run(1, print))
    assert tc.load("x.cask") == {"w": 1} and tc.load("x.cask", like=Run(0, len)) == Run(1, len)


def test_a_template_that_does_not_fit_is_refused():
    tc.save("x.cask", {"params": {"weight": np.ones((2, 3))}, "phase": "cold"})
    weight = {"weight": np.ones((2, 3))}
    for template, message in [
        ({"params": {"weights": np.ones((2, 3))}, "phase": ""}, "lacks 'params/weights'.*called 'params/weight'"),
        ({"params": weight}, "no place for 'phase', which exclude="),
        ({"params": {"weight": np.ones(6)}, "phase": ""}, r"'params/weight' is an array of shape \(6,\) in like="),
        ({"params": weight, "phase": Phase.WARM}, "'cold' in the file, which is no Phase"),
        ({"params": 0, "phase": ""}, "'params' is a value of type int in like="),
        (State, "an instance"),
        (torch.nn.Linear(1, 1), "load_into"),
    ]:
        with pytest.raises(tc.Error, match=message):
            tc.load("x.cask", like=template)
    assert list(tc.load("x.cask", like={"params": weight}, exclude="phase")) == ["params"]


def test_nothing_that_the_file_names_is_imported(tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("import dataclasses\n@dataclasses.dataclass\nclass Run:\n    step: int\n")
    monkeypatch.syspath_prepend(tmp_path)
    torch.save({"run": __import__("planted").Run(3), "dtype": "torch.planted"}, "x.pt")
    tc.save("x.cask", sys.modules.pop("planted").Run(3))
    assert tc.load("x.cask", like=types.SimpleNamespace(step=0)).step == 3
    assert tc.load("x.pt", only="run", like={"run": types.SimpleNamespace(step=0)})["run"].step == 3
    with pytest.raises(tc.Error, match="which is no dtype"):
        tc.load("x.pt", only="dtype", like={"dtype": torch.float32})
    assert "planted" not in sys.modules
