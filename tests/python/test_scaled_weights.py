"""A cast applies the scale of a quantized weight once, or leaves both alone, or refuses."""

import json

import pytest
import torch
from safetensors.torch import load_file, save_file

import tensorcask as tc

pytestmark = pytest.mark.usefixtures("in_tmp_path")
FLOAT8 = torch.float8_e4m3fn


def codes(*shape, dtype=FLOAT8):
    return torch.randint(-100, 100, shape, generator=torch.Generator().manual_seed(1)).to(dtype)


def scales(*shape, dtype=torch.float32):
    return (torch.rand(shape, generator=torch.Generator().manual_seed(2)) / 100 + 0.001).to(dtype)


def described(**description):
    return torch.tensor(list(json.dumps(description).encode()), dtype=torch.uint8)


def converted(tensors, dtype="bfloat16", **options):
    save_file(tensors, "in.safetensors")
    tc.convert("in.safetensors", "out.safetensors", dtype, **options)
    return load_file("out.safetensors")


def assert_same(actual, expected):
    assert actual.keys() == expected.keys()
    for name, tensor in expected.items():
        assert (actual[name].dtype, actual[name].shape) == (tensor.dtype, tensor.shape), name
        assert torch.equal(actual[name].double(), tensor.double()), name


@pytest.mark.parametrize(
    ("weight", "scale", "codes_dtype", "shape"),
    [
        ("weight", "weight_scale", FLOAT8, ()),
        ("weight", "weight_scale", torch.float8_e5m2, (6, 1)),
        ("weight", "weight_scale", FLOAT8, (6,)),
        ("weight", "weight_scale_inv", FLOAT8, (1,)),
        ("weight", "scale_weight", FLOAT8, ()),
        ("weight", "qscale_weight", FLOAT8, ()),
        ("weight", "scale", FLOAT8, (1, 1)),
        ("kernel", "kernel_scale", FLOAT8, (1, 6)),
        ("weight", "weight_scale", torch.int8, (6, 1)),
        ("weight", "weight_scale", torch.int8, (1,)),
    ],
)
def test_a_scale_for_the_tensor_or_each_channel_is_applied(weight, scale, codes_dtype, shape):
    stored, factor, bias = codes(6, 6, dtype=codes_dtype), scales(*shape), scales(6)
    plain = converted({f"fc.{weight}": stored, f"fc.{scale}": factor, "fc.bias": bias})
    expected = stored.float() * (factor[:, None] if factor.ndim == 1 else factor)
    assert_same(plain, {f"fc.{weight}": expected.bfloat16(), "fc.bias": bias.bfloat16()})


def test_a_block_with_a_short_end_is_128_long():
    stored, factor = codes(192, 300), scales(2, 3)
    expected = stored.float() * factor.repeat_interleave(128, 0).repeat_interleave(128, 1)[:192, :300]
    assert_same(converted({"w": stored, "w_scale_inv": factor}, "float32"), {"w": expected})


def test_stacked_experts_and_exponents_for_scales():
    stored, exponents = codes(2, 4, 64), codes(2, 4, 2, dtype=torch.uint8) % 8 + 120
    expected = stored.float() * (exponents - 127.0).exp2().repeat_interleave(32, 2)
    for factor in (exponents, exponents.view(torch.float8_e8m0fnu)):
        experts = {"e.up_proj": stored, "e.up_proj_scale_inv": factor, "e.up_proj_activation_scale": scales(2)}
        assert_same(converted(experts), {"e.up_proj": expected.bfloat16()})


def test_a_zero_point_is_subtracted():
    stored, factor, zero = codes(4, 6, dtype=torch.int8), scales(4, 1), codes(4, 1, dtype=torch.int8)
    layer = {"weight": stored, "weight_scale": factor, "weight_zero_point": zero, "input_scale": scales(1)}
    assert_same(converted(layer, "float32"), {"weight": (stored.float() - zero) * factor})


def test_a_transposed_weight_and_its_tie_in_a_nested_checkpoint():
    layer = {"weight": codes(6, 4).t(), "weight_scale": scales(4, 1)}
    torch.save({"a": layer, "b": layer}, "in.pt")
    loaded = tc.load("in.pt", "torch", dtype="float16")
    assert_same(loaded["a"], {"weight": (layer["weight"].float() * layer["weight_scale"]).half()})
    assert loaded["a"]["weight"].data_ptr() == loaded["b"]["weight"].data_ptr()


def test_the_scale_is_applied_however_the_weight_is_chosen():
    layer = {"m.fc.weight": codes(8, 4), "m.fc.weight_scale": scales(8, 1)}
    expected = (layer["m.fc.weight"].float() * layer["m.fc.weight_scale"]).bfloat16()
    assert_same(converted(layer, only="m.fc.weight"), {"m.fc.weight": expected})
    assert_same(converted(layer, exclude="*scale"), {"m.fc.weight": expected})
    assert_same(converted(layer, slice="5:1:-2,1:"), {"m.fc.weight": expected[[5, 3], 1:]})
    assert_same(converted(layer, root="m", rename={"weight": "w"}), {"fc.w": expected})
    assert_same(converted(layer, root="m.fc.weight"), {"m.fc.weight": expected})
    with pytest.warns(tc.LossWarning, match="no tensor was cast"):
        assert_same(converted(layer, only="*scale"), {"m.fc.weight_scale": layer["m.fc.weight_scale"]})
    assert_same(converted(layer, "float8_e4m3fn"), layer)

    for name, tensor in layer.items():
        save_file({name: tensor}, f"{name}.safetensors")
    tc.convert([f"{name}.safetensors" for name in layer], "both.safetensors", "bfloat16")
    assert_same(load_file("both.safetensors"), {"m.fc.weight": expected})


def test_the_dequantized_values_are_checked():
    with pytest.raises(ValueError, match=r'"weight".*inf'):
        converted({"weight": codes(4, 4), "weight_scale": torch.tensor(1e5)}, "float16")


def test_the_markers_of_comfyui_go_with_the_scales():
    stored, factor = codes(4, 4), scales()
    expected = {"m.fc.weight": (stored.float() * factor).bfloat16()}
    older = {"m.fc.scale_weight": factor, "m.fc.scale_input": scales(), "m.scaled_fp8": codes(0)}
    newer = {"m.fc.weight_scale": factor, "m.fc.comfy_quant": described(format="float8_e4m3fn")}
    for companions in (older, newer):
        assert_same(converted({"m.fc.weight": stored, **companions}), expected)

    rotated = {"r.weight": codes(4, 4, dtype=torch.int8), "r.weight_scale": scales(4, 1)}
    layers = {"m.fc": {"format": "float8_e4m3fn"}, "r": {"format": "int8_tensorwise", "convrot": True}}
    metadata = {"_quantization_metadata": json.dumps({"layers": layers})}
    save_file({"m.fc.weight": stored, "m.fc.weight_scale": factor, **rotated}, "in.safetensors", metadata)
    tc.convert("in.safetensors", "out.safetensors", "bfloat16")
    assert_same(load_file("out.safetensors"), expected | rotated)
    assert json.loads(tc.open("out.safetensors").metadata["_quantization_metadata"])["layers"].keys() == {"r"}


@pytest.mark.parametrize(
    "companions",
    [
        {"weight_scale": scales(3, 5)},
        {"weight_scale": scales(4)},
        {"weight_scale": scales(), "weight_scale_2": scales()},
        {"weight_scale": scales(8, 2), "weight_g_idx": codes(4, dtype=torch.int32)},
        {"weight_scale": scales(), "pre_quant_scale": scales(4)},
        {"weight_scale": codes(8, 1, dtype=torch.uint8), "comfy_quant": described(format="mxfp8")},
        {"fp8_scale": scales()},
        {"scale": scales(8)},
        {"weight._scale": scales()},
    ],
    ids=lambda companions: "+".join(companions),
)
def test_float8_in_an_unknown_layout_is_refused(companions):
    layer = {f"fc.{name}": tensor for name, tensor in {"weight": codes(8, 4), **companions}.items()}
    with pytest.raises(ValueError, match=rf'"fc.weight".*scale "fc.{next(iter(companions))}"'):
        converted(layer, lossy=True)
    assert_same(converted({**layer, "b": scales(2)}, only="b"), {"b": scales(2).bfloat16()})


def test_a_scale_in_another_shard_is_missed():
    shard = {"a.weight": codes(4, 4), "a.weight_scale_inv": scales(), "b.weight": codes(4, 4)}
    with pytest.raises(ValueError, match=r'"b.weight_scale_inv" is missing'):
        converted(shard)


def test_float8_without_scales_is_cast_plainly():
    model = {"fc.weight": codes(4, 4), "fc.scale": codes(4), "norm.scale": scales(4), "proj": codes(4, 4)}
    model["logit_scale"] = scales()
    assert_same(converted(model), {name: tensor.bfloat16() for name, tensor in model.items()})


INT32, BYTES, HALF = codes(4, 8, dtype=torch.int32), codes(4, 8, dtype=torch.uint8), scales(4, 2, dtype=torch.half)
PACKED = {
    "gptq": {"qweight": INT32, "qzeros": INT32, "scales": HALF},
    "mlx": {"weight": INT32.view(torch.uint32), "scales": HALF, "biases": HALF},
    "pack-quantized": {"weight_packed": INT32, "weight_scale": HALF},
    "nf4": {"weight": BYTES, "weight.absmax": scales(2), "weight.quant_map": scales(16)},
    "nf4 in floats": {"weight": BYTES.view(torch.half), "weight.absmax": scales(2), "weight.quant_map": scales(16)},
    "llm.int8": {"weight": BYTES.view(torch.int8), "SCB": scales(4)},
    "eetq": {"weight": BYTES.view(torch.int8), "weight_scales": scales(8)},
    "hqq": {"W_q": BYTES, "scale": HALF, "zero": HALF},
    "bitnet": {"weight": BYTES, "weight_scale": scales(1, dtype=torch.half)},
    "nvfp4": {"weight": BYTES, "weight_scale": codes(4, 1), "weight_scale_2": scales(), "input_scale": scales()},
    "float4 in int8": {"weight": BYTES.view(torch.int8), "scale": scales(4, 1, dtype=torch.float8_e8m0fnu)},
}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("kind", PACKED)
def test_packed_weights_and_their_companions_stay(kind, dtype):
    layer = {f"fc.{name}": tensor.clone() for name, tensor in PACKED[kind].items()}
    bias = scales(4, dtype=torch.half)
    assert_same(converted({**layer, "fc.bias": bias}, dtype), {**layer, "fc.bias": bias.to(dtype)})
