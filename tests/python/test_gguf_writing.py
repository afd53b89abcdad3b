"""GGUF files that we write, against those that the gguf package writes."""

import os
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from gguf import GGUFValueType as ValueType
from numpy.testing import assert_array_equal

import tensorcask as tc
from test_gguf import X, blocks, write
from written import files_in

pytestmark = [pytest.mark.usefixtures("in_tmp_path"), pytest.mark.filterwarnings("error::tensorcask.LossWarning")]
SIMPLE_TYPES = ["q4_0", "q4_1", "q5_0", "q5_1", "q8_0"]
TOY = {"general.architecture": "toy"}
SCALAR_TYPES = [kind for kind in ValueType if kind != ValueType.ARRAY]


def every_type_of_key(writer):
    for kind in SCALAR_TYPES:
        value = {ValueType.STRING: "é", ValueType.BOOL: True, ValueType.FLOAT32: 0.1, ValueType.FLOAT64: 0.5}.get(
            kind, 7
        )
        writer.add_key_value(f"one.{kind.name.lower()}", value, kind)
        writer.add_key_value(f"many.{kind.name.lower()}", [value, value], ValueType.ARRAY, kind)
    writer.add_key_value("raw", b"\xff", ValueType.STRING)


def fields(path):
    """The types and the value of each key."""
    found = gguf.GGUFReader(path).fields.items()
    return {
        key: ([kind.name.lower() for kind in field.types], field.contents())
        for key, field in found
        if not key.startswith("GGUF.") and key != "raw"
    }


def tensors(path):
    return {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}


@pytest.mark.parametrize("alignment", [None, 8, 4096])
def test_a_copy_has_the_same_bytes_also_through_cask(alignment):
    def prepare(writer):
        every_type_of_key(writer)
        if alignment:
            writer.add_custom_alignment(alignment)

    kinds = [kind for kind in Type if gguf.GGML_QUANT_SIZES[kind][0] > 1 and kind != Type.Q8_1]
    plain = {kind: X.astype(kind) for kind in ("f2", "f4", "f8", "i1", "i2", "i4", "i8")}
    original = write({kind.name: (blocks(kind), kind) for kind in kinds} | plain | {"empty": X[..., :0]}, prepare)
    tc.convert(original, "direct.gguf", strict=True)
    tc.convert(original, "m.cask", compression="auto", strict=True)
    tc.convert("m.cask", "indirect.gguf", strict=True)
    assert Path("direct.gguf").read_bytes() == Path("indirect.gguf").read_bytes() == original.read_bytes()


def test_keys_keep_their_types_through_safetensors_an_append_and_a_merge():
    expected = fields(write({"x": X}, every_type_of_key))
    with pytest.warns(tc.LossWarning, match='"raw"'):
        tc.convert("m.gguf", "m.safetensors")
    tc.save("other.npy", X)
    tc.convert(["other.npy", "m.safetensors"], "back.gguf")
    tc.append("back.gguf", {"x": X})
    assert fields("back.gguf") == expected
    assert_array_equal(tensors("back.gguf")["x"].data, np.concatenate([X, X]))


@pytest.mark.parametrize("kind", SCALAR_TYPES)
def test_an_empty_array_keeps_the_type_of_its_items(kind):
    entry = b"\1\0\0\0\0\0\0\0k" + np.array([ValueType.ARRAY, kind, 0, 0], "u4").tobytes()
    original = (b"GGUF\3\0\0\0" + np.array([0, 1], "u8").tobytes() + entry).ljust(64, b"\0")
    Path("m.gguf").write_bytes(original)
    tc.convert("m.gguf", "m.cask")
    assert tc.dumps(tc.open("m.cask"), "gguf") == original


def test_a_big_endian_file_becomes_little_endian():
    little = write({"x": X}, every_type_of_key).read_bytes()
    assert tc.dumps(tc.open(write({"x": X}, every_type_of_key, endianess=gguf.GGUFEndian.BIG)), "gguf") == little


def test_new_keys_get_the_types_that_llama_cpp_expects():
    metadata = {
        "count": (5, ["uint32"]),
        "negative": (-5, ["int32"]),
        "large": (2**40, ["uint64"]),
        "float": (0.5, ["float32"]),
        "huge": (1e300, ["float64"]),
        "flag": (False, ["bool"]),
        "ids": ([1, 2], ["array", "int32"]),
        "scores": ([1, 0.5], ["array", "float32"]),
        "tokens": (["a", ""], ["array", "string"]),
        "exact": (np.uint16(3), ["uint16"]),
        "array": (np.array([1, 2], np.int8), ["array", "int8"]),
    }
    tc.save("m.gguf", {"x": X.T}, metadata={key: value for key, (value, _) in metadata.items()})
    assert fields("m.gguf") == {key: (types, np.asarray(value).tolist()) for key, (value, types) in metadata.items()}
    assert_array_equal(tensors("m.gguf")["x"].data, X.T, strict=True)


def test_an_edit_keeps_the_type_of_its_key(cli):
    before = fields(write({"x": X}, every_type_of_key))
    Path("chat.jinja").write_bytes("\ufeff{{ é }}=\r\n".encode())
    edits = {
        "one.uint8": ("255", ["uint8"], 255),
        "one.int64": ("-1", ["int64"], -1),
        "one.float32": ("2", ["float32"], 2.0),
        "one.float64": ("1e-3", ["float64"], 0.001),
        "one.bool": ("false", ["bool"], False),
        "one.string": ("12", ["string"], "12"),
        "many.uint16": ("[3]", ["array", "uint16"], [3]),
        "many.string": ('["a", "b"]', ["array", "string"], ["a", "b"]),
        "one.int8:uint64": ("300", ["uint64"], 300),
        "tokenizer.chat_template": ("@chat.jinja", ["string"], "{{ é }}=\r\n"),
        "general.author": ("@@me", ["string"], "@me"),
        "general.version": ("1.0", ["string"], "1.0"),
        "general.alignment": ("64", ["uint32"], 64),
        "toy.context_length": ("4096", ["uint32"], 4096),
        "toy.rope.scaling.type": ("yarn", ["string"], "yarn"),
        "tokenizer.ggml.add_bos_token": ("true", ["bool"], True),
        "my:note": ("5", ["string"], "5"),
    }
    cli("convert", "m.gguf", "m.gguf", *(f"--metadata={key}={text}" for key, (text, *_) in edits.items()))
    changed = {key.removesuffix(":uint64"): (types, value) for key, (_, types, value) in edits.items()}
    assert fields("m.gguf") == before | changed
    assert_array_equal(tensors("m.gguf")["x"].data, X)
    tc.convert("m.gguf", "m.cask", metadata={"one.uint16": 9, "one.float64": 1})
    tc.convert("m.cask", "m.gguf")
    assert fields("m.gguf") == before | changed | {"one.uint16": (["uint16"], 9), "one.float64": (["float64"], 1.0)}


def test_an_edit_that_does_not_fit_is_refused(cli):
    before = write({"x": X}, every_type_of_key).read_bytes()
    edits = ["one.uint8=256", "one.uint32=-1", "one.int32=1.5", "one.int32=[1]", "one.float32=1e99", "one.bool=yes"]
    for edit in [*edits, "many.int8=1", "many.string=a", "new:uint8=x", "general.alignment=24"]:
        assert (
            edit.replace(":", "=").split("=")[0]
            in cli("convert", "m.gguf", "m.gguf", "--metadata", edit, status=1).stderr
        )
    assert "@@" in cli("convert", "m.gguf", "m.gguf", "--metadata", "a=@missing", status=2).stderr
    with pytest.raises(tc.Error, match="uint8"):
        tc.convert("m.gguf", "m.gguf", metadata={"one.uint8": 0.5})
    assert Path("m.gguf").read_bytes() == before


@pytest.mark.parametrize(
    ("contents", "metadata", "cause"),
    [
        ({"x": X.astype("u1")}, {}, "cannot hold uint8"),
        ({"x": X.reshape(1, 1, 2, 3, 4)}, {}, "at most 4 axes"),
        ({"é" * 32: X}, {}, "63 bytes"),
        ({"x": X[:0]}, {}, "empty shape"),
        ({"x": X, "step": 1}, {}, '"step"'),
        ({"x": X}, {"nested": [[1], [2]]}, '"nested"'),
        ({"x": X}, {"mixed": [1, "a"]}, '"mixed"'),
    ],
)
def test_what_llama_cpp_cannot_read_is_refused(contents, metadata, cause):
    with pytest.raises(tc.Error, match=cause):
        tc.save("m.gguf", contents, metadata=metadata)
    assert os.listdir() == []


def test_a_file_without_an_architecture_gets_a_warning(cli):
    tc.save("m.safetensors", {"x": X})
    assert "convert_hf_to_gguf.py" in cli("convert", "m.safetensors", "m.gguf", "--strict").stderr
    assert cli("convert", "m.safetensors", "m.gguf", "--metadata", "general.architecture=toy").stderr == ""


def test_a_recorded_shape_survives_a_copy_and_follows_a_slice():
    kernel = np.random.default_rng(0).normal(size=(64, 2, 2, 1, 2)).astype("f4")
    stored = gguf.quantize(kernel.reshape(-1, 256), Type.Q8_0)

    def prepare(writer):
        writer.add_array("comfy.gguf.orig_shape.conv", list(kernel.shape))

    original = write({"first": X, "conv": (stored, Type.Q8_0)}, prepare)
    assert tc.dumps(tc.open(original), "gguf") == original.read_bytes()
    tc.convert(original, "set.gguf", max_shard_size=1)
    assert tc.open("set.gguf")["conv"].tobytes() == stored.tobytes()
    tc.convert(original, "part.gguf", "float32", only="conv", slice="0")
    assert_array_equal(tc.load("part.gguf")["conv"], gguf.dequantize(stored, Type.Q8_0).reshape(kernel.shape)[0])


def awkward_weights():
    random = np.random.default_rng(0)
    normal = random.normal(size=(300, 96))
    ties = random.integers(-254, 255, (100, 96)) / 2
    ties[:, [3, 40, 70]] = random.choice([-127, 127], (100, 3))
    scaled = normal[:96] * 2.0 ** np.linspace(-150, 13, 96)[:, None]
    few_values = random.integers(-2, 3, (50, 96))
    constant = np.repeat([[0.0], [-0.0], [1.5], [-1.5]], 96, axis=1)
    return np.concatenate([normal, ties, scaled, few_values, constant, abs(normal[:9]), normal[:99] ** 7 / 1e3])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", SIMPLE_TYPES)
def test_quantizing_gives_the_bytes_of_the_gguf_package(name):
    kind, weights = Type[name.upper()], awkward_weights()
    fit = {str(np.dtype(dtype)): weights.astype(dtype) for dtype in ("f4", "f8")}
    fit |= {str(np.dtype(dtype)): weights[:400].astype(dtype) for dtype in ("f2", ml_dtypes.bfloat16)}
    fit |= {"transposed": fit["float32"][:64].T, "stack": fit["float32"][:6].reshape(2, 3, 96)}
    unfit = {"vector": fit["float16"][0], "odd": fit["float32"][:32, :48], "ids": np.ones((2, 32), "i4")}
    tc.save("m.pt", fit | unfit)
    tc.convert("m.pt", "m.gguf", name, metadata=TOY)
    found = tensors("m.gguf")
    for key, array in fit.items():
        assert found[key].tensor_type == kind
        assert_array_equal(found[key].data, gguf.quantize(array.astype("f4"), kind), err_msg=key)
    for key, array in unfit.items():
        assert_array_equal(found[key].data, array, strict=True)
    assert tc.open("m.pt")["float32"].astype(name).tobytes() == found["float32"].data.tobytes()


def test_a_model_is_requantized_and_says_so():
    weights = gguf.quantize(awkward_weights()[:64].astype("f4"), Type.Q8_0)
    write({"w": (weights, Type.Q8_0), "norm": X.ravel()}, lambda writer: writer.add_file_type(7))
    tc.convert("m.gguf", "small.gguf", "q4_0")
    assert_array_equal(tensors("small.gguf")["w"].data, gguf.quantize(gguf.dequantize(weights, Type.Q8_0), Type.Q4_0))
    found = fields("small.gguf")
    assert found["general.file_type"] == (["uint32"], gguf.LlamaFileType.MOSTLY_Q4_0)
    assert found["general.quantization_version"] == (["uint32"], gguf.GGML_QUANT_VERSION)
    tc.convert("m.gguf", "half.gguf", "float16")
    assert [tensor.tensor_type for tensor in tensors("half.gguf").values()] == [Type.F16, Type.F32]
    assert fields("half.gguf")["general.file_type"][1] == gguf.LlamaFileType.MOSTLY_F16


@pytest.mark.parametrize("name", SIMPLE_TYPES)
def test_values_that_no_block_can_hold_are_refused(name):
    for value, cause in [(np.nan, "NaN"), (-np.inf, "-inf"), (1e9, "1000000000"), (None, "non-zero values")]:
        weights = np.random.default_rng(0).normal(size=(9, 64)).astype("f4") * (1 if value else 1e-12)
        weights[7, 40] = value or 0
        tc.save("w.npy", weights)
        with pytest.raises(tc.Error, match=f"{cause}.*--lossy"):
            tc.convert("w.npy", "m.gguf", name, metadata=TOY)
        tc.convert("w.npy", "m.gguf", name, metadata=TOY, lossy=True)
        assert_array_equal(tensors("m.gguf")["w"].data[:7], gguf.quantize(weights[:7], Type[name.upper()]))


def test_other_types_are_left_to_llama_quantize():
    tc.save("w.npy", X)
    with pytest.raises(tc.Error, match="llama-quantize"):
        tc.convert("w.npy", "m.gguf", "q4_k")
    with pytest.warns(tc.LossWarning, match="no tensor was quantized"):
        tc.convert("w.npy", "m.gguf", "q4_0", metadata=TOY)


FIVE = {f"t{number}": X + number for number in range(5)}


def test_a_split_set_is_that_of_the_gguf_package_and_merges_again():
    Path("theirs").mkdir()
    os.chdir("theirs")
    write(FIVE, every_type_of_key, split_max_tensors=2)
    os.chdir("..")
    single = write(FIVE, every_type_of_key).read_bytes()
    tc.convert("m.gguf", "m.gguf", max_shard_size=2 * X.nbytes)
    theirs = files_in("theirs")
    assert {path.name: path.read_bytes() for path in Path().glob("*.gguf")} == theirs
    tc.convert("m.gguf", "m.cask")
    assert tc.dumps(tc.open("m.cask"), "gguf") == single
    tc.convert("m-00001-of-00003.gguf", "m.gguf")
    assert {path.name: path.read_bytes() for path in Path().glob("*.gguf")} == theirs | {"m.gguf": single}


def test_a_set_replaces_the_files_of_its_name_and_no_others():
    tc.save("m-other.gguf", FIVE, max_shard_size=3 * X.nbytes)
    others = set(os.listdir())
    for step, (rows, count) in enumerate([(2, 3), (2, 3), (1, 5), (9, 1), (3, 2)]):
        contents = {name: array + step for name, array in FIVE.items()}
        tc.save("m.gguf", contents, max_shard_size=rows * X.nbytes)
        names = {f"m-{number + 1:05}-of-{count:05}.gguf" for number in range(count)} if count > 1 else {"m.gguf"}
        assert set(os.listdir()) == others | names
        assert tc.dumps(tc.load("m.gguf")) == tc.dumps(contents)
    with pytest.raises(tc.Error, match="cannot be appended to"):
        tc.append("m.gguf", FIVE)


def test_a_set_is_edited_under_the_name_of_its_first_part(cli):
    write(FIVE, split_max_tensors=2)
    names, first = sorted(os.listdir()), "m-00001-of-00003.gguf"
    cli("convert", first, first, "--metadata", "general.name=new")
    assert sorted(os.listdir()) == names
    assert tc.open(first).metadata["general.name"] == "new"
    assert [name for path in names for name in tensors(path)] == list(FIVE)
    refusal = cli("convert", first, "m.gguf", "--only", "t[01]", "--max-shard-size", "1", status=1)
    assert "would remove the set" in refusal.stderr
    tc.save("copy.gguf", dict(tc.open(first)), metadata=tc.open(first).metadata)
    assert list(fields("copy.gguf")) == ["general.architecture", "general.name"]


def test_a_model_that_is_cast_on_its_way_through_cask_keeps_its_vectors():
    tc.save("m.gguf", {"x": X, "norm": X.ravel()}, metadata=TOY)
    tc.convert("m.gguf", "m.cask", "float16")
    tc.convert("m.cask", "half.gguf")
    assert {name: it.tensor_type for name, it in tensors("half.gguf").items()} == {"x": Type.F16, "norm": Type.F32}
