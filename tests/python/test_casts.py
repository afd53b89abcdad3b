"""A dtype for a whole file rounds values and keeps meanings, or refuses."""

import io
import os
import re
import threading
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
import pytest
import scipy.sparse
import torch

import tensorcask as tc

pytestmark = pytest.mark.usefixtures("in_tmp_path")
FLOATS = ["float16", "bfloat16", "float32", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e3m4"]


def cast(values, dtype, **options):
    return tc.loads(tc.dumps({"x": values}), dtype=dtype, **options)["x"]


@pytest.mark.parametrize(
    ("dtype", "kept", "lost"),
    [
        ("float16", [65519, -np.inf, np.nan, 1e-30], [65520, -1e9]),
        ("bfloat16", [3.38e38, np.inf], [-3.4e38]),
        ("float8_e4m3fn", [464, np.nan], [465, np.inf]),
        ("float8_e5m2", [np.inf], [1e5]),
        ("float8_e8m0fnu", [3, 2.0**-127], [0, -2, 2.0**-130, np.inf]),
        ("float4_e2m1fn", [6.5, -6], [7.5, -100, np.inf, np.nan]),
        ("int8", [-128, 127, -0.0], [128, -129, 0.5, np.nan, np.inf]),
        ("uint16", [65535], [-1, 65536]),
        ("int64", [-(2.0**63), 2.0**62], [2.0**63, -(2.0**64)]),
        ("uint64", [2.0**63], [2.0**64]),
        ("bool", [0, 1], [2, -1, 0.5, np.nan]),
    ],
)
@pytest.mark.parametrize("source", ["float32", "float64"])
def test_rounding_passes_and_losses_are_refused(source, dtype, kept, lost):
    for value in kept + lost:
        values = np.ones(5000, source)
        values[4321] = value
        tc.save("x.cask", {"fine": np.ones(2), "x": values})
        expected = tc.open("x.cask")["x"].astype(dtype)[...].tobytes()
        assert tc.load("x.cask", dtype=dtype, lossy=True)["x"].tobytes() == expected
        if any(value is other for other in kept):
            assert tc.load("x.cask", dtype=dtype)["x"].tobytes() == expected
            continue
        with pytest.raises(ValueError, match="lossy=True") as refusal:
            tc.load("x.cask", dtype=dtype)
        assert (refusal.value.kind, refusal.value.tensor) == ("lossy", "x")
        named = re.search(r"the value (\S+)", str(refusal.value))[1]
        np.testing.assert_equal(np.array(named).astype(source), values[4321])


@pytest.mark.parametrize("target", FLOATS)
@pytest.mark.parametrize("source", [*FLOATS, "float8_e8m0fnu", "float64"])
def test_the_extremes_of_each_float_get_the_verdict_of_ml_dtypes(source, target):
    info = ml_dtypes.finfo(source)
    for value in [info.max, info.smallest_subnormal]:
        values = np.array([value], source)
        with np.errstate(all="ignore"):
            expected = values.astype("float64").astype(target)
        if np.isfinite(expected[0]) and expected[0] != 0:
            assert cast(values, target).tobytes() == expected.tobytes()
        else:
            with pytest.raises(ValueError, match="would become"):
                cast(values, target)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("others", [0, 1])
def test_the_check_changes_no_bit_of_any_nan(dtype, others):
    for bits in (0x7F800001, 0x7FC00000, 0x7FFF8000, 0x7FFFFFFF, 0xFF808000, 0xFFFFFFFF):
        values = np.full(100, others, np.float32)
        values.view(np.uint32)[50] = bits
        assert np.isnan(cast(values, dtype).astype(np.float32)[50])
        assert cast(values, dtype).tobytes() == cast(values, dtype, lossy=True).tobytes()


def test_underflow_counts_among_the_values_that_are_not_zero():
    assert cast(np.array([1e-10, 1, 0, 0, 0]), "float16").tolist() == [0, 1, 0, 0, 0]
    with pytest.raises(ValueError, match="2 of its 3 non-zero values, such as 1e-10, would become 0"):
        cast(np.array([0, 1e-10, 2e-10, 1, 0, 0, 0]), "float16")


def test_views_of_one_storage_are_judged_apart():
    both = torch.tensor([[1.0, 1e9], [2.0, 1e9]])
    torch.save({"small": both[:, 0], "wide": both[:1, :1].expand(3, 3), "large": both[:, 1]}, "views.pt")
    loaded = tc.load("views.pt", exclude="large", dtype="float16")
    assert (loaded["small"].tolist(), loaded["wide"].tolist()) == ([1, 2], [[1] * 3] * 3)


def test_sparse_and_dequantized_values_are_checked():
    tc.save("sparse.cask", {"m": scipy.sparse.csr_array(np.diag([1.0, 1e6]))})
    for dense in (False, True):
        with pytest.raises(ValueError, match=r'"m.*1000000'):
            tc.convert("sparse.cask", "out.cask", "float16", dense=dense)
    writer, kind = gguf.GGUFWriter("q.gguf", "test"), gguf.GGMLQuantizationType.Q8_0
    writer.add_tensor("q", gguf.quantize(np.full((1, 32), 1e6, np.float32), kind), raw_dtype=kind)
    for step in (writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file, writer.close):
        step()
    assert np.allclose(tc.load("q.gguf", dtype="bfloat16")["q"].astype(float), 1e6, rtol=0.01)
    with pytest.raises(ValueError, match=r'"q".*inf'):
        tc.load("q.gguf", dtype="float16")


@pytest.mark.parametrize("last", [1e6, 1e-10], ids=["overflow", "underflow"])
@pytest.mark.parametrize(
    ("target", "flags"),
    [
        *[(f"out.{extension}", ["--append"]) for extension in ("npy", "cask", "npz")],
        *[(f"out.{extension}", []) for extension in ("safetensors", "pt", "arrow", "hpt", "tar", "ten")],
        ("out.safetensors", ["--direct"]),
        ("out.safetensors", ["--max-shard-size", "1KB"]),
    ],
)
def test_a_refusal_leaves_the_old_target(cli, target, flags, last):
    values = np.zeros(600_000, np.float32)
    values[-1] = last
    np.savez("in.npz", **{"a/x.npy" if target.endswith("tar") else "x": values})
    np.savez("old.npz", **{"a/x.npy" if target.endswith("tar") else "x": np.ones(3, np.float16)})
    cli("convert", "old.npz", target)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert "--lossy" in cli("convert", "in.npz", target, "--dtype", "float16", *flags, status=1).stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_refusal_writes_nothing_to_streams_or_shards(cli):
    rows = np.ones((3, 200_000), np.float32)
    rows[-1, -1] = 1e6
    np.save("x.npy", rows)
    assert cli("convert", "x.npy", "-", "--format", "npy", "--dtype", "f16", status=1).stdout == ""
    stream, piped = io.BytesIO(), []
    with pytest.raises(ValueError, match="inf"):
        tc.convert("x.npy", stream, "float16", format="npy")
    assert stream.getvalue() == b""

    os.mkfifo("pipe.npy")
    reader = threading.Thread(target=lambda: piped.append(Path("pipe.npy").read_bytes()))
    reader.start()
    with open("pipe.npy", "wb"):
        cli("convert", "x.npy", "pipe.npy", "--dtype", "f16", status=1)
    reader.join()
    assert piped == [b""]

    shard = ("shard", "x.npy", "s-%d.tar", "--max-samples", 1, "--dtype", "f16")
    cli(*shard, status=1)
    assert not list(Path().glob("*.tar"))
    cli(*shard, "--lossy")
    assert np.isinf(next(iter(tc.samples("s-2.tar")))["x.npy"][-1])


def test_dask_refuses_and_allows_alike():
    np.savez("in.npz", x=np.array([1e6]))
    with pytest.raises(ValueError, match="lossy=True"):
        tc.dask.convert(["in.npz"], "set.cask", dtype="float16")
    assert os.listdir() == ["in.npz"]
    tc.dask.convert(["in.npz"], "set.cask", dtype="float16", lossy=True)
    assert tc.load("set.cask")["x"].tolist() == [np.inf]


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.NAdam, torch.optim.ASGD])
def test_an_optimizer_keeps_its_counters(kind):
    weight = torch.nn.Parameter(torch.ones(2))
    weight.grad = torch.ones(2)
    optimizer = kind([weight], lr=torch.tensor(0.001))
    for _ in range(259):
        optimizer.step()
    torch.save(optimizer.state_dict(), "in.pt")
    tc.convert("in.pt", "out.pt", "bfloat16", lossy=True)
    saved = torch.load("out.pt")
    assert saved["param_groups"][0]["lr"] == optimizer.param_groups[0]["lr"]
    for name, value in optimizer.state[weight].items():
        assert torch.equal(saved["state"][0][name], value.bfloat16() if value.ndim else value), name
    optimizer.load_state_dict(saved)
    optimizer.step()
    assert optimizer.state[weight]["step"] == 260


@pytest.mark.filterwarnings("ignore")
def test_a_fake_quantizer_keeps_its_state():
    quantizer = torch.ao.quantization.default_per_channel_weight_fake_quant()
    quantizer(torch.rand(4, 3, generator=torch.Generator().manual_seed(0)))
    state = {f"fc.weight_fake_quant.{name}": value for name, value in quantizer.state_dict().items()}
    loaded = tc.loads(tc.dumps({**state, "fc.weight": torch.ones(4, 3)}), "torch", dtype="float16")
    assert loaded.pop("fc.weight").dtype == torch.float16
    torch.testing.assert_close(loaded, state, rtol=0, atol=0)


def test_scales_stay_and_learned_weights_are_cast():
    one, many = np.float32(65536), np.ones(4, np.float32)
    kept = {"scaler": {"scale": one}, "loss_scale": one, "attn.k_scale": one, "ema.num_updates": one, "step": many}
    learned = {"LayerNorm_0": {"scale": many}, "logit_scale": np.float32(4.6), "ls.layer_scale": many, "t": many[:1]}
    tc.save("in.cask", {"kept": kept, "learned": learned})
    tc.convert("in.cask", "out.cask", "float16")
    for name, tensor in tc.open("out.cask").items():
        assert tensor.dtype == ("float32" if name.startswith("kept") else "float16"), name
    np.save("step.npy", many)
    assert tc.load("step.npy", dtype="float16").dtype == "float16"
    narrow = tc.dumps({"step": np.array(3, ml_dtypes.bfloat16)})
    assert tc.loads(narrow, dtype="float32")["step"].dtype == "float32"


def test_a_complex_dtype_casts_complex_and_real_tensors(cli):
    np.savez("in.npz", z=np.array([1 / 3 + 2j]), x=np.array([0.1]), ids=np.arange(2))
    cli("convert", "in.npz", "out.npz", "--dtype", "complex64")
    out = np.load("out.npz")
    assert [out[name].dtype.name for name in out] == ["complex64", "complex64", "int64"]
    assert (out["z"], out["x"]) == (np.complex64(1 / 3 + 2j), np.float32(0.1))
    assert tc.load("in.npz", dtype="float32")["z"].dtype == "complex128"
    for values in ([1 + 1e300j], [1e300]):
        with pytest.raises(ValueError, match="1e300 would become inf"):
            cast(np.array(values), "complex64")


def test_a_dtype_that_applies_to_nothing_is_told(cli):
    np.save("ids.npy", np.arange(3))
    assert "no tensor was cast" in cli("convert", "ids.npy", "out.npy", "--dtype", "float32").stderr
    assert "no tensor was cast" in cli("shard", "ids.npy", "out.tar", "--dtype", "float32").stderr
    assert cli("convert", "ids.npy", "out.npy", "--dtype", "int64").stderr == ""
    cli("convert", "ids.npy", "out.npy", "--dtype", "int32", "--strict", status=1)
    with pytest.warns(tc.LossWarning, match="no tensor was cast"):
        tc.load("ids.npy", dtype="float32")
    for dtype in ("<U5", "q4_k", "<M8[s]"):
        assert "no cast to" in cli("convert", "ids.npy", "out.npy", "--dtype", dtype, status=1).stderr


@pytest.mark.parametrize(("code", "readings"), [("i8", "int8 .* int64"), ("u8", "uint8 .* uint64")])
def test_a_code_of_bits_or_bytes_is_refused(cli, code, readings):
    np.save("x.npy", np.ones(2))
    for flag in ("--dtype", "--void-as"):
        assert re.search(readings, cli("convert", "x.npy", "y.npy", flag, code, status=2).stderr)
    with pytest.raises(ValueError, match=readings):
        tc.open("x.npy")["x"].astype(code)


def renamed(pattern, replacement):
    np.savez("in.npz", **{"layer.7.w": np.ones(1)})
    tc.convert("in.npz", "out.npz", rename={pattern: replacement})
    return np.load("out.npz").files[0]


def test_a_rename_refers_to_groups_as_python_or_rust_does():
    pattern = r"(?P<kind>\w+)\.(\d)(x)?"
    for replacement in (r"\g<kind>_\2", r"\g<2>0", r"\g<0>\3!"):
        assert renamed(pattern, replacement) == re.sub(pattern, replacement, "layer.7.w")
    assert renamed(pattern, "${kind}_$2_$kind.$$1$") == "layer_7_layer.$1$.w"


@pytest.mark.parametrize("replacement", ["$2", r"\2", "${2}", "$10", "$name", "$kind_x", "${}", r"\g<name>", r"\g<2>"])
def test_a_rename_refuses_a_group_that_the_pattern_lacks(replacement):
    with pytest.raises(ValueError, match="lacks"):
        renamed("(?P<kind>layer)", replacement)
