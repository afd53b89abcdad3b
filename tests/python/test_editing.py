"""Conversions that change tensors, names and dtypes one by one, and say what they would do."""

import collections
import io
import json
import os
import re
import warnings
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
import pytest
import safetensors.torch
import scipy.sparse
import torch

import tensorcask as tc
from arrays import assert_same

pytestmark = [pytest.mark.usefixtures("in_tmp_path"), pytest.mark.filterwarnings("error::tensorcask.LossWarning")]
X = np.arange(24, dtype=np.float32).reshape(4, 6)
NAMES = ["layers.1.attn.weight", "layers.1.norm.weight", "layers.10.attn.weight", "head.weight"]
MODEL = {name: X + at for at, name in enumerate(NAMES)}


def network(seed):
    torch.manual_seed(seed)
    parts = {"fc": torch.nn.Linear(6, 4), "norm": torch.nn.BatchNorm1d(4), "out": torch.nn.Linear(4, 2)}
    return torch.nn.Sequential(collections.OrderedDict(parts)).eval()


def assert_same_state(found, expected):
    assert found.keys() == expected.keys()
    assert all(it.dtype == expected[name].dtype and torch.equal(it, expected[name]) for name, it in found.items())


def dtypes(path):
    return {name: str(value.dtype) for name, value in tc.open(path).items()}


@pytest.mark.parametrize("target", ["merged.safetensors", "merged.pt", "merged.cask", "merged.zarr", "merged.npz"])
def test_a_lora_is_merged(target):
    model, down, up = network(0), torch.randn(2, 6), torch.randn(4, 2)
    torch.save(model.state_dict(), "base.pt")
    seen = []

    def merge(name, weight):
        seen.append(name)
        if name == "fc.weight":
            weight += up @ down
        return weight

    tc.convert("base.pt", target, map=merge, framework="torch")
    assert seen == list(model.state_dict())
    model.fc.weight.data += up @ down
    assert_same_state(tc.load(target, "torch"), model.state_dict())


def test_checkpoints_are_averaged_onto_the_first():
    states = [network(seed).state_dict() for seed in range(3)]
    for number, state in enumerate(states):
        torch.save({"model": state, "step": number}, f"{number}.pt")
    others = [tc.open(f"{number}.pt")["model"] for number in (1, 2)]

    def average(name, array):
        return (array + others[0][name][...] + others[1][name][...]) / 3 if array.dtype.kind == "f" else array

    tc.convert("0.pt", "0.pt", root="model", map=average)
    network(3).load_state_dict(averaged := torch.load("0.pt"))
    assert torch.allclose(averaged["fc.weight"], sum(state["fc.weight"] for state in states) / 3)
    assert averaged._metadata == states[0]._metadata


def test_a_map_may_drop_reshape_and_return_views_between_the_other_steps():
    tc.save("x.cask", {"m": {"a": X, "b": X, "c": X, "d": X, "e": X, "step": 7}}, attributes={"m/a": {"units": "K"}})
    lazy = tc.open("x.cask")["m/a"]
    results = {"a": lambda it: it.T, "b": lambda it: None, "c": lambda it: lazy.T, "d": lambda it: it.sum()}
    steps = {"root": "m", "exclude": "e", "slice": ":2", "dtype": {"a": "float16"}, "rename": str.upper}
    tc.convert("x.cask", "y.cask", map=lambda name, array: results[name](array), **steps)
    found = tc.load("y.cask")
    assert list(found) == ["A", "C", "D", "STEP"] and tc.open("y.cask").attributes == {"A": {"units": "K"}}
    for name, expected in {"A": X[:2].T.astype("f2"), "C": X.T, "D": X[:2].sum()}.items():
        assert_same(found[name], expected)


def test_what_a_map_leaves_unchanged_stays_quantized_tied_and_chunked():
    weight = np.random.default_rng(0).normal(size=(4, 32)).astype("f4")
    tree = {"q": weight, "changed": weight + 1, "a": X, "b": X, "grid": X + 1}
    tc.save("x.cask", tree, dtype={"q": "q8_0", "changed": "q8_0"}, chunks={"grid": (2, 2)})
    tc.convert("x.cask", "y.cask", map=lambda name, array: 2 * array if name in ("changed", "grid") else array)
    old, new = tc.open("x.cask"), tc.open("y.cask")
    assert (new["q"].tobytes(), new.ties, new["grid"].chunks) == (old["q"].tobytes(), {"b": "a"}, (2, 2))
    assert_same(new["changed"].read(), 2 * old["changed"].astype("float32").read())


def test_tied_names_stay_tied_if_a_map_gives_them_the_same():
    model = torch.nn.Sequential(torch.nn.Embedding(4, 6), torch.nn.Linear(6, 4, bias=False))
    model[1].weight = model[0].weight
    expected = (model[0].weight * 2).bfloat16().float()
    safetensors.torch.save_model(model, "x.safetensors")
    tc.convert("x.safetensors", "y.safetensors", "bfloat16", map=lambda _, weight: weight * 2)
    safetensors.torch.load_model(model, "y.safetensors")
    assert torch.equal(model[1].weight, expected)

    tc.save("x.cask", dict.fromkeys("abcd", X))
    results = {"a": X * 0, "b": X * -0.0, "c": X.T * 0, "d": X * 0}
    tc.convert("x.cask", "y.cask", map=lambda name, _: results[name])
    assert tc.open("y.cask").ties == {"d": "a"} and np.signbit(tc.load("y.cask")["b"]).all()


def test_a_map_may_reuse_its_buffer_and_write_to_a_stream():
    tc.save("x.npz", MODEL)
    buffer, stream = np.empty_like(X), io.BytesIO()
    tc.convert("x.npz", stream, map=lambda name, array: np.negative(array, out=buffer))
    assert all(np.array_equal(array, -MODEL[name]) for name, array in tc.loads(stream.getvalue()).items())


def test_a_sparse_tensor_is_mapped_only_as_dense():
    tc.save("x.cask", {"s": scipy.sparse.csr_array(X)})
    with pytest.raises(tc.Error, match=r'"s".*dense=True'):
        tc.convert("x.cask", "y.cask", map=lambda name, array: array + 1)
    tc.convert("x.cask", "y.cask", map=lambda name, array: array + 1, dense=True)
    assert_same(tc.load("y.cask")["s"], X + 1)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"map": lambda name, array: array @ array}, ValueError, r"while mapping 'layers.1.attn.weight' of shape"),
        ({"map": lambda name, array: "text"}, TypeError, r'"layers.1.attn.weight".*not str'),
        ({"map": lambda name, array: array * 1e6, "dtype": "float16"}, ValueError, "would become inf"),
        ({"map": {}}, TypeError, "map must be a function"),
        ({"map": pytest.fail, "only": "hed"}, KeyError, "head.weight"),
        ({"rename": {}.__getitem__}, KeyError, "while renaming 'layers.1.attn.weight'"),
        ({"rename": len}, TypeError, "gives 20 for 'layers.1.attn.weight'"),
        ({"rename": lambda name: "w"}, ValueError, '"w", which is taken'),
        ({"rename": "a=b"}, TypeError, "rename takes"),
        ({"only": [1]}, TypeError, "must be a str"),
        ({"dtype": {"*norm*": "flaot32"}}, ValueError, "flaot32"),
        ({"exclude": "hed", "strict": True}, KeyError, "matches nothing"),
    ],
)
def test_a_wrong_argument_is_named_and_leaves_the_old_file(arguments, error, message):
    tc.save("x.npz", MODEL)
    Path("y.npz").write_bytes(b"old")
    with pytest.raises(error, match=message):
        tc.convert("x.npz", "y.npz", **arguments)
    assert Path("y.npz").read_bytes() == b"old" and sorted(os.listdir()) == ["x.npz", "y.npz"]


def test_a_renaming_function_sees_only_names_and_keeps_what_refers_to_them():
    model = torch.nn.DataParallel(network(0))
    torch.save({"model": model.state_dict(), "betas": (0.9, 0.99), "step": 7}, "x.pt")
    table = {name: name.replace("module.", "").replace("betas", "b") for name in tc.open("x.pt")} | {"step": None}
    found = tc.load("x.pt", "torch", rename=table.__getitem__)
    assert found["b"] == (0.9, 0.99) and "step" not in found
    assert found["model"]._metadata["norm"] == {"version": 2}
    for state in (found["model"], tc.load("x.pt", "torch", root="model", rename={r"^module\.": ""})):
        assert_same_state(state, model.module.state_dict())
    assert list(tc.loads(Path("x.pt").read_bytes(), root="model/module.fc")) == ["weight", "bias"]


def test_a_table_of_renames_does_what_re_does_in_turn():
    names = [f"h.{layer}.{part}" for layer in range(12) for part in ("q", "qq")]
    rules = [(name, f"b{at}.{name[2:]}") for at, name in enumerate(names[::2])]
    rules += [(re.escape("1.1.q") + "$", "x"), (r"^b(\d)\.", r"\1_")]
    tc.save("x.npz", dict.fromkeys(names, X))
    for pattern, new in rules:
        names = [re.sub(pattern, new, name) for name in names]
    assert list(tc.load("x.npz", rename=rules)) == names


def test_norms_stay_float32_on_every_route(cli):
    state = network(0).state_dict()
    torch.save(state, "x.pt")
    rules = {"*norm*": "float32", "*": torch.bfloat16}
    expected = {name: it if "norm" in name else it.bfloat16() for name, it in state.items()}
    cli("convert", "x.pt", "a.safetensors", "--dtype", "bfloat16", "--dtype", "*norm*=float32")
    tc.convert("x.pt", "b.safetensors", rules)
    tc.save("c.safetensors", state, dtype=rules)
    tc.save("d.safetensors", tc.open("x.pt"), dtype=rules)
    for source, (later, appended, dumped) in ((state, "fgh"), (tc.open("x.pt"), "ijk")):
        tc.save_async(f"{later}.safetensors", source, dtype=rules).result()
        tc.append(f"{appended}.safetensors", source, dtype=rules)
        Path(f"{dumped}.safetensors").write_bytes(tc.dumps(source, "safetensors", dtype=rules))
    for found in [
        *(safetensors.torch.load_file(f"{it}.safetensors") for it in "abcdfghijk"),
        tc.load("x.pt", "torch", dtype=rules),
    ]:
        assert_same_state(found, expected)
    assert state["fc.weight"].dtype == torch.float32 and tc.open("c.safetensors").metadata == {"format": "pt"}
    assert "only one" in cli("convert", "x.pt", "e.npz", "--dtype", "f16", "--dtype", "f32", status=2).stderr


def test_a_cast_by_save_is_checked_and_leaves_nothing_out():
    with pytest.raises(ValueError, match=r'"w".*would become inf'):
        tc.save("x.npz", {"w": X * 1e6}, dtype="float16")
    with pytest.raises(ValueError, match="no place"):
        tc.save("x.npz", {"w": X, "note": None}, dtype="float16")
    assert not os.listdir()
    tc.save("x.npy", X * 1e6, dtype="float16", lossy=True)
    assert np.isinf(np.load("x.npy")).any()
    tc.save("x.cask", {"w": X, "tied": X, "pair": (1, 2)}, dtype="float16", attributes={"w": {"units": "K"}})
    file = tc.open("x.cask")
    assert (file.ties, file["pair"], file["w"].attrs) == ({"tied": "w"}, (1, 2), {"units": "K"})


@pytest.mark.parametrize("path", ["x.npy", "x.cask", "x.zarr"])
def test_appended_rows_are_cast_and_checked(path):
    for _ in range(2):
        tc.append(path, X, dtype="float16")
    with pytest.raises(ValueError, match="would become inf"):
        tc.append(path, X * 1e6, dtype="float16")
    assert_same(tc.load(path), np.concatenate([X, X]).astype("f2"))
    tc.append(path, X * 1e6, dtype="float16", lossy=True)
    assert np.isinf(tc.load(path)[-1]).all()


def test_a_save_in_the_background_casts_its_copy():
    weight = X.copy()
    saving = tc.save_async("x.cask", {"w": weight, "tied": weight, "pair": (1, 2)}, dtype="float16")
    weight *= 1e6
    saving.result()
    with pytest.raises(ValueError, match="would become inf"):
        tc.save_async("x.cask", {"w": weight}, dtype="float16").result()
    with pytest.raises(ValueError, match="unknown dtype"):
        tc.save_async("x.cask", {"w": weight}, dtype="flaot16")
    file = tc.open("x.cask")
    assert (file.ties, file["pair"]) == ({"tied": "w"}, (1, 2))
    assert_same(file["w"].read(), X.astype("f2"))


def test_a_wrong_keyword_is_named_by_every_call():
    tc.save("x.npz", MODEL)
    for call, arguments in [
        *((call, ["y.npz", MODEL]) for call in (tc.save, tc.save_async, tc.append)),
        (tc.convert, ["x.npz", "y.npz"]),
        (tc.Writer, ["y.npz"]),
        *((call, [source]) for call in (tc.stats, tc.plot) for source in ("x.npz", MODEL, X)),
    ]:
        with pytest.raises(tc.Error, match=r"^unexpected keyword argument 'exlude'$"):
            call(*arguments, exlude="head")


def test_a_dtype_for_some_names_leaves_the_rest_and_may_narrow_integers():
    codes = {"a.weight": X.astype(ml_dtypes.float8_e4m3fn), "a.weight_scale": np.float32(2)}
    tc.save("x.cask", {**codes, **{f"b{name[1:]}": it.copy() for name, it in codes.items()}, "ids": np.arange(300)})
    tc.convert("x.cask", "y.cask", {"a": "float16", "ids": "int16"})
    expected = {"a.weight": "float16", "b.weight": "float8_e4m3fn", "b.weight_scale": "float32", "ids": "int16"}
    assert dtypes("y.cask") == expected
    assert_same(tc.load("y.cask")["a.weight"], 2 * codes["a.weight"].astype("f2"))
    with pytest.raises(ValueError, match="int8"):
        tc.load("x.cask", dtype={"ids": "int8"})


def test_the_config_and_the_file_type_name_the_dtype_of_most_elements():
    weights = {"w": np.ones((8, 32), "f4"), "embedding": np.ones((2, 32), "f4"), "norm": np.ones(32, "f4")}
    os.mkdir("model")
    Path("model/config.json").write_text('{"dtype": "float32"}')
    tc.save("model/model.safetensors", weights)
    tc.convert("model", "half/", {"norm": "float64", "*": "bfloat16"})
    assert json.loads(Path("half/config.json").read_text()) == {"dtype": "bfloat16"}

    tc.save("x.gguf", weights, metadata={"general.architecture": "llama", "general.file_type": 1}, dtype="float16")
    tc.convert("x.gguf", "y.gguf", {"embedding": "q8_0", "*": "q4_0"})
    assert dtypes("y.gguf") == {"w": "q4_0", "embedding": "q8_0", "norm": "float32"}
    assert gguf.GGUFReader("y.gguf").fields["general.file_type"].contents() == gguf.LlamaFileType.MOSTLY_Q4_0


@pytest.mark.parametrize("path", ["x.safetensors", "x.cask", "x.npz", "x.parquet"])
@pytest.mark.parametrize("prefix", ["layers.1", "layers.1."])
def test_a_dotted_prefix_means_the_same_everywhere(path, prefix, cli):
    tc.save(path, MODEL)
    file, inner = tc.open(path), ["attn.weight", "norm.weight"]
    assert list(tc.load(path, root=prefix)) == list(file[prefix]) == list(file.load(prefix)) == inner
    assert_same(file[prefix]["norm.weight"].read(), X + 1)
    assert list(tc.load(path, only=prefix)) == list(tc.stats(path, prefix)) == NAMES[:2]
    assert list(tc.load(path, exclude=prefix)) == NAMES[2:]
    assert list(tc.load(path, only="layers.*.attn")) == NAMES[::2]
    assert [row["name"] for row in cli.json("ls", path, "--only", prefix)["tensors"]] == NAMES[:2]
    assert re.findall(r"(?m)^\S+weight", cli("show", path, prefix).stdout) == inner


def test_chunks_are_given_by_a_dotted_prefix():
    tc.save("x.cask", MODEL, chunks={"layers.1": (2, 3)})
    assert [lazy.chunks for lazy in tc.open("x.cask").values()] == [(2, 3), (2, 3), None, None]


def test_a_name_wins_over_a_prefix():
    tc.save("x.npz", {"w": X, "w.absmax": X, "v.absmax": X})
    assert list(tc.load("x.npz", only="w")) == ["w"] and list(tc.load("x.npz", exclude=["w", "v"])) == ["w.absmax"]
    file = tc.open("x.npz")
    assert file["w"].shape == X.shape and file.get("v") is None and "v" not in file


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"exclude": "layers.1.nrom.weight"}, 'nearest name is "layers.1.norm.weight"'),
        ({"exclude": ["head", "*nrm.w*"]}, r'"\*nrm.w\*" matches nothing; the nearest name is "layers.1.norm.weight"'),
        ({"rename": {r"^heads\.": ""}}, r'"\^heads\\." matches nothing; the nearest name is "head.weight"'),
        ({"dtype": {"haed": "float16"}}, 'nearest name is "head.weight"'),
        ({"dtype": {"*": "float16", "*norm*": "float32"}}, "put this one earlier"),
        ({"remove_metadata": "auther"}, 'nearest name is "author"'),
    ],
)
def test_a_pattern_that_matches_nothing_says_so(arguments, message):
    tc.save("x.safetensors", MODEL, metadata={"by": "me", "author": "me"})
    with pytest.warns(tc.LossWarning, match=message) as caught:
        tc.convert("x.safetensors", "y.safetensors", **arguments)
    assert len(caught) == 1


def test_a_pattern_needs_to_match_in_only_one_input_or_part():
    for part, name in [("unet", "a.weight"), ("vae", "b.weight")]:
        os.makedirs(f"model/{part}")
        Path(f"model/{part}/config.json").write_text("{}")
        tc.save(f"model/{part}/model.safetensors", {name: X, f"{name}2": X + 1})
    tc.convert("model", "out/", exclude="a.weight", rename={"^b": "c"})
    tc.convert(["model/unet", "model/vae"], "out.npz", exclude="a.weight", rename={"^b": "c"})
    assert list(tc.open("out.npz")) == ["a.weight2", "c.weight", "c.weight2"]
    with pytest.warns(tc.LossWarning, match="matches nothing") as caught:
        tc.convert("model", "out/", exclude="z")
    assert len(caught) == 1


def test_a_wrong_name_in_a_large_file_gets_the_nearest():
    file = tc.open(io.BytesIO(tc.dumps({f"layers.{at}.weight": at for at in range(2000)})))
    for wrong in ("layers.1234.wieght", "lyers.1234.weight", "model.layers.1234.weight"):
        with pytest.raises(KeyError, match=r'holds "layers.1234.weight", .* and 1995 more'):
            file[wrong]


@pytest.mark.parametrize("path", ["x.safetensors", "x.cask", "x.gguf"])
def test_metadata_is_removed_also_in_place(path, cli):
    tc.save(path, {"w": X}, metadata={"general.architecture": "toy", "secret": "x", "a.b": "1", "a.c": "2"})
    cli("convert", path, path, "--remove-metadata", "secret", "--remove-metadata", "a")
    assert tc.open(path).metadata == {"general.architecture": "toy"}


def test_a_dry_run_prints_the_changes_and_writes_nothing(cli, capsys):
    tc.save("x.cask", {"model": {"fc.w": X, "ids": np.arange(3), "note": None}, "step": 7}, metadata={"by": "me"})
    flags = ["--root", "model", "--dtype", "f16", "--rename", "^fc=out", "--remove-metadata", "by", "--slice", ":3"]
    done = cli("convert", "x.cask", "y.npz", *flags, "--dry-run")
    changes = [
        "resize  model/fc.w: [4, 6] -> [3, 6]",
        "cast    model/fc.w: float32 -> float16",
        "rename  model/fc.w -> out.w",
        "rename  model/ids -> ids",
        "rename  model/note -> note",
        "drop    step",
        "drop    metadata by",
    ]
    assert done.stdout.splitlines() == [*changes, "dry run: 3 renamed, 1 cast, 2 dropped; nothing was written"]
    assert "note" in done.stderr
    assert "cannot hold bfloat16" in cli("convert", "x.cask", "y.npz", "--dtype", "bf16", "--dry-run", status=1).stderr
    for target in (["out/", "--exclude", "*note"], ["y.zarr"], ["y.cask", "--append"], ["-", "--format", "cask"]):
        assert cli("convert", "x.cask", *target, "--dry-run").stdout.endswith("nothing was written\n")
    with warnings.catch_warnings(action="ignore"):
        steps = {"root": "model", "rename": {"^fc": "out"}, "remove_metadata": "by", "slice": ":3"}
        tc.convert("x.cask", "y.npz", "f16", **steps, dry_run=True)
    assert capsys.readouterr().out.splitlines() == changes
    assert os.listdir() == ["x.cask"]


def test_ls_shows_ties(cli):
    model = torch.nn.ModuleDict({name: torch.nn.Linear(2, 2) for name in ("embed", "head")})
    model.head.weight = model.embed.weight
    torch.save(model.state_dict() | {"a": torch.ones(0), "b": torch.ones(0)}, "x.pt")
    safetensors.torch.save_model(model, "x.safetensors")
    for path in ("x.pt", "x.safetensors"):
        ties = {"head.weight": "embed.weight"}
        assert (
            cli.json("ls", path)["ties"] == cli.json("ls", path, "--only", "head")["ties"] == tc.open(path).ties == ties
        )
        assert "\ntied         to\nhead.weight  embed.weight\n" in cli("ls", path).stdout
        assert "ties" not in cli.json("ls", path, "--only", "*.bias")
