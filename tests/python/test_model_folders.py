"""`convert in out/`, with transformers, diffusers and PEFT as the judges."""

import json
import shutil
import warnings
from pathlib import Path

import diffusers
import peft
import pytest
import safetensors.torch
import tokenizers
import torch
import torch.distributed.checkpoint as dcp
import transformers
from transformers import AutoModelForCausalLM

import tensorcask as tc

pytestmark = [
    pytest.mark.usefixtures("in_tmp_path"),
    pytest.mark.filterwarnings("ignore:torch.distributed is disabled"),
]
TOKENS = torch.tensor([[1, 5, 2, 7]])


def llama(seed=0):
    torch.manual_seed(seed)
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=32, tie_word_embeddings=True, **sizes))


def logits(folder, **options):
    model, report = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True, **options)
    assert not any(report.values()) and model.lm_head.weight is model.model.embed_tokens.weight
    return model(TOKENS).logits


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def files_in(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


@pytest.fixture
def model():
    """The folder `in`, with a model and its tokenizer."""
    (made := llama()).save_pretrained("in")
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0, "b": 1}, "a"))
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, chat_template="{{ messages }}").save_pretrained(
        "in"
    )
    return made


@pytest.mark.parametrize("flags", [[], ["--max-shard-size", "4kB"], ["--format", "torch", "--max-shard-size", "4kB"]])
def test_from_pretrained_gives_the_same_logits_in_the_new_dtype(model, cli, flags):
    assert cli("convert", "in", "new/out/", "--dtype", "bfloat16", *flags).stderr == ""
    assert_same(logits("new/out"), logits("in", dtype=torch.bfloat16))
    before, after = files_in("in"), files_in("new/out")
    assert after["config.json"] == before.pop("config.json").replace(b'"float32"', b'"bfloat16"')
    assert all(after[name] == before[name] for name in before.keys() - {"model.safetensors"})
    assert any(name.endswith("index.json") for name in after) == bool(flags)
    assert transformers.AutoTokenizer.from_pretrained("new/out")("b").input_ids == [1]


def test_every_way_to_name_the_two_folders(model):
    Path("there").mkdir()
    for source, target in (("in", Path("bare")), ("in/model.safetensors", "file/"), (tc.open("in"), Path("there"))):
        tc.convert(source, target)
        assert files_in(target).keys() == files_in("in").keys()
        assert files_in(target)["config.json"] == files_in("in")["config.json"]
    for _ in range(2):
        tc.convert("in", "in/half/", "float16")
    assert files_in("in/half").keys() == files_in("bare").keys()


def test_a_folder_as_it_comes_from_a_clone_or_a_trainer(model):
    torch.save(model.state_dict(), "in/pytorch_model.bin")
    Path("in/model.safetensors").unlink()
    Path("in/config.json").rename("blob")
    Path("in/config.json").symlink_to("../blob")
    Path("in/loop").symlink_to(".")
    for name in (
        ".git/HEAD",
        ".DS_Store",
        "._pytorch_model.bin",
        "onnx/model.onnx",
        "tf_model.h5",
        "checkpoint-9/model.safetensors",
        "model.fp16.safetensors",
        "training_args.bin",
        "code/modeling.py",
    ):
        Path("in", name).parent.mkdir(exist_ok=True)
        Path("in", name).write_text("other")
    with pytest.warns(tc.LossWarning, match='"model.fp16.safetensors", "tf_model.h5", "checkpoint-9/", "onnx/"'):
        tc.convert("in", "out/")
    assert_same(logits("out"), model(TOKENS).logits)
    others = {name for name in files_in("out") if not name.endswith((".json", ".jinja"))}
    assert others == {"model.safetensors", "training_args.bin", "code/modeling.py"}
    assert not Path("out/config.json").is_symlink()


@pytest.mark.parametrize("old", [{}, {"max_shard_size": "3kB"}, {"format": "torch"}])
@pytest.mark.parametrize("new", [{}, {"max_shard_size": "9kB"}, {"format": "torch"}])
def test_stale_weights_go_and_the_users_files_stay(model, old, new):
    llama(1).save_pretrained("older")
    tc.convert("older", "out/", **old)
    mine = dict.fromkeys(["README.md", "notes.txt", "mine.safetensors", "checkpoint-1/model.safetensors"], b"mine")
    Path("out/checkpoint-1").mkdir()
    for name, contents in mine.items():
        Path("out", name).write_bytes(contents)
    Path("in/README.md").write_text("theirs")
    with warnings.catch_warnings(record=True, action="always") as caught:
        tc.convert("in", "out/", **new)
    assert_same(logits("out"), model(TOKENS).logits)
    tc.convert("in", "fresh/", **new)
    is_kept = "format" in old and "format" not in new
    assert set(files_in("out")) == {*files_in("fresh"), *mine, *["pytorch_model.bin"] * is_kept}
    assert files_in("out").items() >= mine.items() and len(caught) == is_kept


def test_a_folder_can_be_converted_in_place(model):
    expected = logits("in", dtype=torch.float16)
    tc.convert("in", "in/", "float16", max_shard_size="4kB")
    assert_same(logits("in"), expected)
    assert not Path("in/model.safetensors").exists()


def test_a_refusal_leaves_the_target_as_it_was(model):
    tc.convert("in", "out/")
    before = files_in("out")
    safetensors.torch.save_file({"a.weight": torch.tensor([1e9])}, "in/model.safetensors")
    for target in ("out/", "new/deep/"):
        with pytest.raises(tc.Error, match="would become inf"):
            tc.convert("in", target, "float16")
    Path("in/config.json").write_text("{")
    with pytest.raises(tc.Error, match=r"in/config.json: it is no JSON"):
        tc.convert("in", "out/")
    assert files_in("out") == before and not Path("new").exists()


def test_an_incomplete_download_is_refused(model):
    model.save_pretrained("set", max_shard_size="4kB")
    (last := sorted(Path("set").glob("model-*"))[-1]).unlink()
    with pytest.raises(tc.Error, match=last.name):
        tc.convert("set", "out/")
    Path("set/model.safetensors.index.json").unlink()
    with pytest.raises(tc.Error, match="without its index"):
        tc.convert("set", "out/")


@pytest.mark.parametrize("path", ["run", "run.pt", "run.safetensors"])
def test_a_training_checkpoint_becomes_a_model(path):
    model = llama().half()
    weights = {f"_orig_mod.{key}": value for key, value in model.state_dict().items()}
    state = {"app": {"model": weights, "optimizer": {"state": {"a.weight": {"step": torch.tensor(1.0)}}}}, "step": 1}
    dcp.save(state, checkpoint_id=path, no_dist=True) if path == "run" else tc.save(path, state)
    model.config.save_pretrained("out")
    with pytest.warns(tc.LossWarning, match='under "app/model", and left out "app/optimizer", "step"'):
        tc.convert(path, "out/")
    model.save_pretrained("expected")
    assert_same(logits("out"), logits("expected"))
    assert files_in("out").keys() == {"config.json", "model.safetensors"}
    with pytest.warns(tc.LossWarning, match="no config.json"):
        tc.convert(path, "bare/", root="app/model")


def test_dequantized_weights_lose_their_quantization_config(model):
    weights = safetensors.torch.load_file("in/model.safetensors")
    for name in [name for name in weights if name.endswith("proj.weight")]:
        weights[name] = (weights[name] * 64).to(torch.float8_e4m3fn)
        weights[f"{name}_scale_inv"] = torch.full((1, 1), 1 / 64)
        model.get_parameter(name).data = weights[name].float() / 64
    safetensors.torch.save_file(weights, "in/model.safetensors")
    config = json.loads(Path("in/config.json").read_text())
    Path("in/config.json").write_text(json.dumps(config | {"quantization_config": {"quant_method": "fp8"}}))
    tc.convert("in", "same/", max_shard_size="4kB")
    assert files_in("same")["config.json"] == files_in("in")["config.json"]
    tc.convert("in", "out/", "float32")
    assert json.loads(Path("out/config.json").read_text()) == config
    assert_same(logits("out"), model(TOKENS).logits)


def test_a_peft_adapter_keeps_its_names_and_stays_one_file(model):
    adapted = peft.get_peft_model(llama(), peft.LoraConfig(target_modules=["q_proj"], init_lora_weights=False))
    adapted.save_pretrained("adapter", safe_serialization=False)
    with pytest.warns(tc.LossWarning, match="reads no shards"):
        tc.convert("adapter", "out/", "float64", max_shard_size=600)
    assert files_in("out").keys() == {"README.md", "adapter_config.json", "adapter_model.safetensors"}
    assert_same(peft.PeftModel.from_pretrained(llama(), "out")(TOKENS).logits, adapted(TOKENS).logits)
    with pytest.raises(tc.Error, match="PEFT adapter"):
        tc.convert("in", "out/")


@pytest.mark.parametrize("variant", [None, "ema"])
def test_each_part_of_a_pipeline_is_converted(variant):
    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"], "block_out_channels": [8]}
    unet = diffusers.UNet2DModel(sample_size=4, layers_per_block=1, norm_num_groups=4, **blocks)
    diffusers.DDPMPipeline(unet, diffusers.DDPMScheduler()).save_pretrained(
        "in", safe_serialization=False, variant=variant
    )
    llama().save_pretrained("in/text_encoder", variant=variant)
    shutil.copy(next(Path("in/unet").glob("*.bin")), "in/all-in-one.ckpt")
    with pytest.warns(tc.LossWarning, match="all-in-one.ckpt"):
        tc.convert("in", "out/", "float16", max_shard_size="4kB")
    assert not list(Path("out").rglob("*.bin")) and len(list(Path("out").rglob("*.index*"))) == 2

    def image(folder):
        pipeline = diffusers.DDPMPipeline.from_pretrained(folder, variant=variant, dtype=torch.float16)
        return pipeline.to(torch.float32)(
            generator=torch.manual_seed(0), num_inference_steps=2, output_type="np"
        ).images

    assert_same(image("out"), image("in"))
    assert_same(
        logits("out/text_encoder", variant=variant), logits("in/text_encoder", variant=variant, dtype=torch.float16)
    )


def other_weights():
    return llama(1).state_dict()


def moments():
    return {f"state.{key}.exp_avg": value.double() for key, value in other_weights().items()}


@pytest.mark.filterwarnings("ignore::tensorcask.LossWarning")
@pytest.mark.parametrize(
    "wrap",
    [
        lambda own: {"state_dict": own, "callbacks": {"ema": {"model": other_weights()}}},
        lambda own: {"net": own, "ema": {"module": other_weights()}, "rng_state": torch.get_rng_state()},
        lambda own: {"model_ema": other_weights(), "model": own, "discriminator": other_weights()},
        lambda own: {"weights": own, "step": torch.tensor(3)},
        lambda own: {**own, "optimizer": moments(), "train_state": {"step": torch.tensor(3)}},
        lambda own: {"n_averaged": torch.tensor(3), **{f"module.{key}": value for key, value in own.items()}},
    ],
)
def test_the_models_own_weights_are_found_in_a_checkpoint(model, wrap):
    torch.save(wrap(model.state_dict()), "in/last.pt")
    tc.convert("in/last.pt", "out/")
    assert_same(logits("out"), model(TOKENS).logits)
    assert files_in("out").keys() == files_in("in").keys() - {"last.pt"}


@pytest.mark.parametrize(
    "wrap",
    [
        lambda own: {"teacher": {"model": own}, "student": {"model": other_weights()}},
        lambda own: {"encoder": own, "head": {"weight": torch.ones(2, 2)}},
    ],
)
def test_a_checkpoint_of_several_models_is_refused(model, wrap):
    torch.save(wrap(model.state_dict()), "last.pt")
    with pytest.raises(tc.Error, match="--root"):
        tc.convert("last.pt", "out/")


def test_an_older_model_is_neither_lost_nor_mixed_in(model):
    tc.convert("in", "out/")
    before = files_in("out")
    torch.save({"lora.A": torch.ones(2)}, "lora.pt")
    with pytest.raises(tc.Error, match="none of the new weights' names"):
        tc.convert("lora.pt", "out")
    Path("in/generation_config.json").unlink()
    with pytest.raises(tc.Error, match=r"generation_config\.json"):
        tc.convert("in", "out/")
    assert files_in("out") == before


@pytest.mark.parametrize("pattern", ["layers-{}.safetensors", "model.safetensors-0000{}-of-00002.safetensors"])
def test_shards_are_those_that_the_index_names(model, pattern):
    before, weights = files_in("in"), safetensors.torch.load_file("in/model.safetensors")
    Path("in/model.safetensors").unlink()
    places = {key: pattern.format(1 + at % 2) for at, key in enumerate(weights)}
    for file in set(places.values()):
        safetensors.torch.save_file({key: weights[key] for key in places if places[key] == file}, f"in/{file}")
    Path("in/model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": places}))
    for target in ("out/", "in/"):
        with warnings.catch_warnings(action="error"):
            tc.convert("in", target)
        assert files_in(target).keys() == before.keys()


@pytest.mark.parametrize("source", [torch.float32, torch.bfloat16])
def test_what_transformers_holds_in_float32_is_not_rounded(source):
    sizes = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2, "vocab_size": 8}
    t5 = transformers.T5EncoderModel(transformers.T5Config(**sizes)).to(source)
    t5.encoder.final_layer_norm.float().weight.data.normal_()
    t5.save_pretrained("in")
    tc.convert("in", "out/", "float16")
    found, expected = (transformers.T5EncoderModel.from_pretrained(it, dtype=torch.float16) for it in ("out", "in"))
    assert_same(found(TOKENS).last_hidden_state, expected(TOKENS).last_hidden_state)
    norm = tc.open("out")["encoder.final_layer_norm.weight"]
    assert norm.dtype == ("float32" if source == torch.bfloat16 else "float16")


def test_the_router_of_a_mixture_of_experts_is_not_rounded(model):
    weights = safetensors.torch.load_file("in/model.safetensors")
    router = {"mlp.gate.weight": torch.randn(4, 16), "mlp.gate.e_score_correction_bias": 5 + torch.randn(4) / 50}
    safetensors.torch.save_file({**weights, **router}, "in/model.safetensors")
    tc.convert("in", "out/", "bfloat16")
    assert {name for name, tensor in tc.open("out").items() if tensor.dtype == "float32"} == router.keys()
