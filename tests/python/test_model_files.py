"""What transformers, accelerate and safetensors make of the model files that we write."""

import json
from pathlib import Path

import accelerate.utils
import gguf
import numpy as np
import pytest
import safetensors.torch
import torch
import transformers

import tensorcask as tc

pytestmark = [pytest.mark.usefixtures("in_tmp_path"), pytest.mark.filterwarnings("error::tensorcask.LossWarning")]


def gpt2(seed=0):
    torch.manual_seed(seed)
    sizes = {"n_embd": 8, "n_layer": 1, "n_head": 1, "n_positions": 8, "vocab_size": 16}
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)).eval()


def logits(model):
    return model(torch.tensor([[1, 2, 3]])).logits


def metadata_of(path):
    return safetensors.safe_open(path, "pt").metadata()


def index_of(folder, name="model.safetensors.index.json"):
    return json.loads(Path(folder, name).read_text())


def test_tensors_from_torch_are_marked_as_such():
    weights = {"weight": torch.ones(2)}
    torch.save(weights, "in.pt")
    tc.save("in.cask", weights)
    tc.save("saved.safetensors", weights, metadata={"by": "me"})
    tc.save("lazy.safetensors", dict(tc.open("in.pt")), metadata={"by": "me"})
    tc.append("appended.safetensors", weights, metadata={"by": "me"})
    with tc.Writer("written.safetensors", metadata={"by": "me"}) as writer:
        writer.append("weight", weights["weight"])
    for source in "in.pt", "in.cask":
        tc.convert(source, f"{source}.safetensors", metadata={"by": "me"})
    for path in Path().glob("*.safetensors"):
        assert metadata_of(path) == {"by": "me", "format": "pt"}, path
        assert accelerate.utils.load_state_dict(str(path))["weight"].tolist() == [1, 1]
    tc.convert("in.pt.safetensors", "back.cask")
    assert tc.open("back.cask").metadata["format"] == "pt"


def test_the_mark_is_no_loss_elsewhere_and_not_given_to_numpy():
    tc.save("torch.safetensors", {"weight": torch.ones(2)})
    for name in "a.npz", "a.pt":
        tc.save(name, tc.open("torch.safetensors"))
    tc.save("numpy.safetensors", {"weight": np.ones(2)})
    assert metadata_of("numpy.safetensors") is None


@pytest.mark.parametrize("name", ["model.safetensors", "pytorch_model.bin"])
def test_an_index_keeps_its_metadata(name):
    (model := gpt2()).save_pretrained("old", max_shard_size="2KB")
    index = index_of("old")
    index["metadata"]["note"] = {"by": "me"}
    Path("old/model.safetensors.index.json").write_text(json.dumps(index))
    model.config.save_pretrained("new")
    tc.convert("old", "between.cask")
    for source in "old", "between.cask":
        tc.convert(source, f"new/{name}", max_shard_size="3KB")
        assert index_of("new", f"{name}.index.json")["metadata"] == index["metadata"]
    assert torch.equal(logits(type(model).from_pretrained("new")), logits(model))
    tc.convert("old", f"new/{name}", max_shard_size="3KB", exclude="*wpe*")
    counted = index_of("new", f"{name}.index.json")["metadata"]["total_parameters"]
    assert counted == model.num_parameters() - model.transformer.wpe.weight.numel()


@pytest.mark.parametrize("name", ["model.safetensors", "pytorch_model.bin"])
def test_a_folder_with_a_stale_index_gives_what_transformers_loads(name):
    gpt2(1).config.save_pretrained("model")
    tc.save(f"model/{name}", gpt2(1).state_dict(), max_shard_size="2KB")
    tc.save(name, gpt2(2).state_dict())
    Path(name).rename(f"model/{name}")
    expected = type(gpt2()).from_pretrained("model").lm_head.weight
    assert torch.equal(tc.load("model", "torch")["lm_head.weight"], expected)


def test_a_variant_is_found_and_written_as_transformers_does():
    (model := gpt2()).save_pretrained("model", max_shard_size="2KB", variant="fp16")
    for source in "model", "model/model.fp16.safetensors", "model/model.safetensors.index.fp16.json":
        assert torch.equal(tc.load(source, "torch")["transformer.wte.weight"], model.lm_head.weight)
    for size in "3KB", None, "2KB":
        tc.convert("model/model.fp16.safetensors", "model/model.fp16.safetensors", max_shard_size=size)
        assert torch.equal(logits(type(model).from_pretrained("model", variant="fp16")), logits(model))
        counts = {path.name.partition("-of-")[2] for path in Path("model").glob("*.safetensors")}
        assert len(counts) == 1
        assert len(list(Path("model").glob("*index*"))) == (size is not None)


def tied():
    model = torch.nn.ModuleDict({"embed": torch.nn.Embedding(4, 3), "head": torch.nn.Linear(3, 4)})
    model["head"].weight = model["embed"].weight
    return model


def test_the_names_that_save_model_records_are_read():
    safetensors.torch.save_model(model := tied(), "in.safetensors")
    tc.convert("in.safetensors", "between.cask")
    for source in "in.safetensors", "between.cask":
        tc.convert(source, "out.pt")
        for state in torch.load("out.pt"), tc.load(source, "torch"):
            tied().load_state_dict(state)
            assert state["head.weight"].data_ptr() == state["embed.weight"].data_ptr()
        assert np.array_equal(tc.open(source)["head.weight"][...], model["embed"].weight.detach())
        # `load_model` takes a second copy for an unexpected key.
        tc.convert(source, "out.safetensors", dtype="float16")
        safetensors.torch.load_model(tied(), "out.safetensors")


def test_recorded_ties_follow_a_selection_and_a_rename():
    safetensors.torch.save_model(tied(), "in.safetensors", {"note": "embed.weight"})
    for options, names in [
        ({"exclude": "head.weight"}, {"embed.weight", "head.bias"}),
        ({"exclude": "embed.*"}, {"head.weight", "head.bias"}),
        ({"root": "head"}, {"weight", "bias"}),
        ({"rename": {"^": "m."}}, {"m.embed.weight", "m.head.weight", "m.head.bias"}),
    ]:
        tc.convert("in.safetensors", "out.safetensors", **options)
        assert set(tc.load("out.safetensors")) == names
    assert metadata_of("out.safetensors") == {"note": "embed.weight", "m.head.weight": "m.embed.weight"}


def test_a_checkpoint_with_tied_weights_converts_without_a_flag():
    torch.save((model := gpt2()).state_dict(), "in.pt")
    model.config.save_pretrained("out")
    tc.convert("in.pt", "out/model.safetensors")
    assert torch.equal(logits(type(model).from_pretrained("out")), logits(model))
    gpt2(1).load_state_dict(safetensors.torch.load_file("out/model.safetensors"))


def test_one_shard_does_not_pass_for_a_model(cli):
    (model := gpt2()).save_pretrained("model", max_shard_size="2KB")
    shards = sorted(Path("model").glob("model-*"))
    for inputs in shards[:1], shards[1:]:
        assert "one shard of" in cli("convert", *inputs, "whole.safetensors", status=1).stderr
    cli("convert", shards[0], shards[0].name, "--dtype", "float16")
    cli("convert", shards[0], "part.npz", "--only", next(iter(tc.open(shards[0]))))
    cli("convert", shards[0], "part.safetensors", "--lossy")
    cli("convert", *shards, "whole.safetensors")
    model.load_state_dict(tc.load("whole.safetensors", "torch"), strict=False)
    assert tc.open("whole.safetensors").keys() == tc.open("model").keys()


def test_a_file_that_replaces_its_input_leaves_nothing_out(cli):
    tc.save("model.bin", {"weight": np.ones(2)}, metadata={"license": "MIT"}, format="safetensors")
    assert "license" in cli("convert", "model.bin", "model.bin", status=1).stderr
    assert tc.open("model.bin").metadata == {"license": "MIT"}


@pytest.mark.parametrize("kind", [None, gguf.GGMLQuantizationType.Q8_0])
def test_a_gguf_tensor_has_its_recorded_shape(kind):
    kernel = np.arange(256, dtype=np.float32).reshape(8, 2, 2, 2, 4) % 2 * 127
    writer = gguf.GGUFWriter("model.gguf", "sd1")
    for name, shape in ("conv", kernel.shape), ("wrong", (3, 3)):
        writer.add_array(f"comfy.gguf.orig_shape.{name}", list(shape))
        flat = kernel.reshape(1, 256)
        writer.add_tensor(name, gguf.quantize(flat, kind) if kind else flat, raw_dtype=kind)
    for step in writer.write_header_to_file, writer.write_kv_data_to_file, writer.write_tensors_to_file, writer.close:
        step()
    assert np.array_equal(tc.load("model.gguf", only="conv", dtype="float32")["conv"], kernel)
    with pytest.raises(tc.Error, match=r"wrong.*recorded shape"):
        tc.load("model.gguf", dtype="float32")
