"""GGUF files, against the gguf package."""

import hashlib
import struct
from pathlib import Path

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from gguf import GGUFValueType
from numpy.testing import assert_array_equal

import tensorcask as tc

pytestmark = pytest.mark.usefixtures("in_tmp_path")
X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
K_TYPES = ["q2_k", "q3_k", "q4_k", "q5_k", "q6_k"]
IQ_TYPES = ["iq1_s", "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s", "iq4_nl", "iq4_xs"]
DEQUANTIZED = ["q4_0", "q4_1", "q5_0", "q5_1", "q8_0", *K_TYPES, *IQ_TYPES, "mxfp4", "nvfp4", "tq1_0", "tq2_0"]


def write(tensors, prepare=lambda writer: None, **options):
    writer = gguf.GGUFWriter("m.gguf", "toy", **options)
    prepare(writer)
    for name, tensor in tensors.items():
        data, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return Path("m.gguf")


def blocks(kind):
    """Three rows of two blocks of random bits."""
    return np.random.default_rng(kind.value).integers(0, 256, (3, 2 * gguf.GGML_QUANT_SIZES[kind][1]), np.uint8)


@pytest.mark.parametrize("order", list(gguf.GGUFEndian))
def test_plain_tensors_and_typed_metadata(order):
    tensors = {kind: X.astype(kind) for kind in ("f2", "f4", "f8", "i1", "i2", "i4", "i8")}
    tensors |= {"five": X.reshape(1, 2, 3, 4, 1), "n" * 100: X[0, 0], "empty": X[:, :0]}

    def prepare(writer):
        writer.add_uint64("most", 2**64 - 1)
        writer.add_int8("least", -128)
        writer.add_float32("half", 0.5)
        writer.add_bool("flag", True)
        writer.add_array("nested", [[1, 2], [3]])
        writer.add_key_value("raw", b"\xff", GGUFValueType.STRING)
        writer.add_custom_alignment(256)

    file = tc.open(write(tensors, prepare, endianess=order))
    assert list(file.keys()) == list(tensors)
    for name, array in tensors.items():
        assert_array_equal(file[name][...], array, strict=True)
    expected = {"most": 2**64 - 1, "least": -128, "half": 0.5, "flag": True, "nested": [[1, 2], [3]], "raw": b"\xff"}
    assert file.metadata == {"general.architecture": "toy", "general.alignment": 256, **expected}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_cast_dequantizes_bit_for_bit():
    kinds = {name: Type[name.upper()] for name in DEQUANTIZED}
    ours = tc.load(write({name: (blocks(kind), kind) for name, kind in kinds.items()}), dtype="float32")
    for name, kind in kinds.items():
        theirs = gguf.dequantize(blocks(kind), kind)
        assert_array_equal(ours[name], theirs, strict=True, err_msg=name)
        numbers = ~np.isnan(theirs)
        assert ours[name][numbers].tobytes() == theirs[numbers].tobytes(), name


def test_every_quantized_type_is_listed_and_carried(cli):
    # The package's size for q8_1 is not ggml's.
    kinds = {kind.name.lower(): kind for kind in Type if gguf.GGML_QUANT_SIZES[kind][0] > 1 and kind != Type.Q8_1}
    write({name: (blocks(kind), kind) for name, kind in kinds.items()})
    cli("convert", "m.gguf", "m.cask", "--strict")
    rows = [(row["dtype"], row["shape"], row["sha256"]) for row in cli.json("ls", "m.cask", "--hash")["tensors"]]
    shape = {name: [3, 2 * gguf.GGML_QUANT_SIZES[kind][0]] for name, kind in kinds.items()}
    assert rows == [(name, shape[name], hashlib.sha256(blocks(kind)).hexdigest()) for name, kind in kinds.items()]


@pytest.mark.parametrize(("kind", "cause"), [(99, "type 99"), (Type.Q4_0, "blocks of 32")])
def test_a_bad_type_fails_only_its_tensor(kind, cause):
    path = write({"bad": np.zeros((8, 4), "f4"), "good": X})
    listing = b"bad" + struct.pack("<IQQ", 2, 4, 8)
    path.write_bytes(path.read_bytes().replace(listing + struct.pack("<I", 0), listing + struct.pack("<I", kind)))
    assert_array_equal(tc.load(path, only="good")["good"], X)
    with pytest.raises(tc.Error, match=f"bad.*{cause}"):
        tc.load(path)


def test_a_shape_that_reaches_into_the_next_tensor_is_damage():
    path = write({"bad": np.zeros((8, 4), "f4"), "good": X})
    old, new = (b"bad" + struct.pack("<IQQ", 2, 4, rows) for rows in (8, 9))
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(tc.Error, match='"bad" overlaps that of "good"'):
        tc.open(path)


@pytest.mark.parametrize("bare_first", [False, True])
def test_a_split_set_opens_by_its_first_part_or_its_folder(bare_first):
    tensors = {f"t{number}": X + number for number in range(5)}
    write(tensors, split_max_tensors=2, small_first_shard=bare_first)
    first, *_, before, last = sorted(Path().glob("*.gguf"))
    for path in (first, "."):
        assert {name: array.tolist() for name, array in tc.load(path).items()} == {
            name: array.tolist() for name, array in tensors.items()
        }
    with pytest.warns(UserWarning, match="only part"):
        assert list(tc.load(last)) == ["t4"]
    last.replace(before)
    with pytest.raises(tc.Error, match=f"{before} does not say"):
        tc.load(first)
    before.unlink()
    with pytest.raises(FileNotFoundError, match=str(before)):
        tc.load(first)
