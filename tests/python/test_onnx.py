"""The weights of ONNX models, against the onnx package."""

import io
import os
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from onnx import TensorProto, helper, numpy_helper

import tensorcask as tc
from arrays import CountingFile

pytestmark = [pytest.mark.usefixtures("in_tmp_path"), pytest.mark.filterwarnings("error::tensorcask.LossWarning")]
X = np.arange(6, dtype=np.float32).reshape(2, 3)
NAMES = {number: name for name, number in TensorProto.DataType.items() if name not in ("UNDEFINED", "STRING")}
FLOAT6 = [number for number, name in NAMES.items() if name.startswith("FLOAT6")]


def graph(initializers=(), nodes=(), sparse=()):
    return helper.make_graph(list(nodes), "g", [], [], list(initializers), sparse_initializer=list(sparse))


def save(*parts, path="m.onnx", functions=(), **options):
    onnx.save(helper.make_model(graph(*parts), functions=list(functions)), path, **options)
    return Path(path)


def external(name, location, **entries):
    tensor = TensorProto(name=name, data_type=TensorProto.FLOAT, dims=X.shape, data_location=TensorProto.EXTERNAL)
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def values_of(data_type, shape):
    dtype, random = helper.tensor_dtype_to_np_dtype(data_type), np.random.default_rng(data_type)
    if "INT" in NAMES[data_type]:
        limits = ml_dtypes.iinfo(dtype)
        wide = np.uint64 if limits.min == 0 else np.int64
        return random.integers(int(limits.min), int(limits.max), shape, wide, endpoint=True).astype(dtype)
    values = np.asarray(random.choice([0.5, 1, 2, 4], shape))
    if dtype.kind == "c":
        return (values - 3j).astype(dtype)
    return np.asarray(values > 1 if dtype.kind == "b" else values).astype(dtype)


@pytest.mark.parametrize("data_type", NAMES, ids=NAMES.values())
def test_every_dtype_raw_typed_and_external(data_type):
    arrays = {str(shape): values_of(data_type, shape) for shape in [(), (0, 3), (3, 5), (2, 4), (70_001,)]}
    raw = [numpy_helper.from_array(array, name) for name, array in arrays.items()]
    typed = [helper.make_tensor(name, data_type, array.shape, array.ravel()) for name, array in arrays.items()]
    assert not typed[2].raw_data
    save(typed, path="typed.onnx")
    save(raw, path="raw.onnx")
    save(raw, path="external.onnx", save_as_external_data=True, location="data", size_threshold=0)
    tc.convert("typed.onnx", "m.cask", compression="auto")
    for path in ("raw.onnx", "typed.onnx", "external.onnx", "m.cask"):
        file = tc.open(path)
        for tensor, (name, array) in zip(raw, arrays.items(), strict=True):
            assert file[name].shape == array.shape
            assert file[name].tobytes().rstrip(b"\0") == tensor.raw_data.rstrip(b"\0")
            if data_type not in FLOAT6:
                assert_array_equal(file[name][...], array, strict=True)
        if data_type not in FLOAT6:
            assert_array_equal(file["(3, 5)"][1:, ::-2], arrays["(3, 5)"][1:, ::-2], strict=True)


def test_constants_go_by_their_output_and_metadata_is_kept():
    sparse = helper.make_sparse_tensor(numpy_helper.from_array(X[1]), numpy_helper.from_array(np.arange(3)), [5])
    attributes = {
        "value": (numpy_helper.from_array(X, "not this"), X),
        "sparse_value": (sparse, np.float32([3, 4, 5, 0, 0])),
        "value_float": (0.5, np.float32(0.5)),
        "value_floats": ([1.0, 2.0], np.float32([1, 2])),
        "value_int": (-1, np.int64(-1)),
        "value_ints": ([-(2**63), 0, 300], np.int64([-(2**63), 0, 300])),
        "value_string": ("é", np.array("é")),
        "value_strings": (["", "a😀"], np.array(["", "a😀"])),
    }
    nodes = [helper.make_node("Constant", [], [f"/{key}"], "n", **{key: it}) for key, (it, _) in attributes.items()]
    nodes.append(helper.make_node("ConstantOfShape", ["s"], ["no weight"], value=numpy_helper.from_array(X)))
    nodes.append(helper.make_node("Constant", [], ["foreign"], domain="other", value_int=1))
    model = helper.make_model(graph([helper.make_tensor("binary", TensorProto.STRING, [1], [b"\xff1"])], nodes))
    helper.set_model_props(model, {"sample_rate": "16000"})
    Path("model").write_bytes(model.SerializeToString())
    tc.convert("model", "m.cask", dense=True)
    loaded = tc.load("m.cask")
    assert_array_equal(loaded.pop("binary"), np.array([b"\xff1"]), strict=True)
    assert list(loaded) == [f"/{key}" for key in attributes]
    for key, (_, expected) in attributes.items():
        assert_array_equal(loaded[f"/{key}"], expected, strict=True)
    assert (tc.open("model").format, tc.open("model").metadata) == ("onnx", {"sample_rate": "16000"})


def test_subgraphs_and_functions_keep_all_their_weights():
    def branch(value, *more):
        return graph([numpy_helper.from_array(X + value, "w")], more)

    loop = helper.make_node("Loop", [], ["out"], body=graph([numpy_helper.from_array(X + 3, "deep")]))
    choice = helper.make_node("If", ["c"], ["y"], "pick", else_branch=branch(1), then_branch=branch(2, loop))
    given = helper.make_node("Constant", [], ["given"])
    given.attribute.append(helper.make_attribute_ref("value_int", onnx.AttributeProto.INT))
    body = [helper.make_node("Constant", [], ["w"], value=numpy_helper.from_array(X + 4)), given]
    save([numpy_helper.from_array(X, "w")], [choice], functions=[helper.make_function("d", "f", [], [], body, [])])
    expected = {"pick/else_branch/w": 1, "deep": 3, "pick/then_branch/w": 2, "w": 0, "f/w": 4}
    assert [(name, array[0, 0]) for name, array in tc.load("m.onnx").items()] == list(expected.items())


@pytest.mark.parametrize("dtype", ["float32", "int64", "bool", ml_dtypes.int4])
@pytest.mark.parametrize("is_linear", [False, True])
def test_sparse_initializers(dtype, is_linear):
    dense = (np.random.default_rng(0).integers(0, 8, (3, 5, 3)) // 6 * 3).astype(dtype)
    indices = np.flatnonzero(dense.astype(int)) if is_linear else np.argwhere(dense.astype(int))
    values = numpy_helper.from_array(dense[dense.astype(bool)], "s")
    save([], [], [helper.make_sparse_tensor(values, numpy_helper.from_array(indices), dense.shape)])
    tc.convert("m.onnx", "m.cask", dense=True)
    assert_array_equal(tc.load("m.cask")["s"], dense, strict=True)
    indices[-1] = dense.size
    save([], [], [helper.make_sparse_tensor(values, numpy_helper.from_array(indices), dense.shape)])
    with pytest.raises(tc.Error, match="index"):
        tc.convert("m.onnx", "m.cask", dense=True)


def test_a_bad_tensor_fails_alone():
    Path("short").write_bytes(X.tobytes()[:-1])
    bad = {
        "data type 99": TensorProto(data_type=99),
        "takes 24 bytes": TensorProto(data_type=TensorProto.FLOAT, dims=[2, 3], raw_data=bytes(28)),
        "length -1": TensorProto(data_type=TensorProto.FLOAT, dims=[-1]),
        "fewer values": TensorProto(data_type=TensorProto.INT32, dims=[2], int32_data=[300]),
        "more values": TensorProto(data_type=TensorProto.INT32, dims=[2], int32_data=[1, 2, 3]),
        "1 strings": TensorProto(data_type=TensorProto.STRING, dims=[2], string_data=[b""]),
        "missing.bin": external("", "missing.bin"),
        "truncated": external("", "short"),
        "no offset": external("", "short", offset=-1),
    }
    for number, tensor in enumerate(bad.values()):
        tensor.name = f"t{number}"
    Path("m.onnx").write_bytes(
        helper.make_model(graph([*bad.values(), numpy_helper.from_array(X, "x")])).SerializeToString()
    )
    assert_array_equal(tc.load("m.onnx", only="x")["x"], X)
    for cause, tensor in bad.items():
        with pytest.raises((tc.Error, OSError), match=f"{tensor.name}.*{cause}"):
            tc.load("m.onnx", only=tensor.name)


def write_external(path, *tensors):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(helper.make_model(graph(tensors)).SerializeToString())


def test_external_data_stays_in_the_folder():
    Path("secret").write_bytes(X.tobytes())
    Path("model/sub").mkdir(parents=True)
    Path("model/sub/w").write_bytes(b"gap" + X.tobytes() + b"surplus")
    for link, target in {"inner": "sub/w", "out": "../secret", "up": "..", "chain": "out"}.items():
        os.symlink(target, f"model/{link}")
    outside = ["../secret", "sub/../../secret", os.path.abspath("secret"), "out", "up/secret", "chain", ""]
    inside = ["sub/w", "./sub/w", "inner"]
    tensors = [external(f"in{number}", location, offset=3) for number, location in enumerate(inside)]
    write_external("model/m.onnx", *tensors, *(external(f"out{n}", location) for n, location in enumerate(outside)))
    assert [array.tolist() for array in tc.load("model", only="in*").values()] == [X.tolist()] * 3
    for number in range(len(outside)):
        with pytest.raises(tc.Error, match="outside"):
            tc.load("model/m.onnx", only=f"out{number}")
    with pytest.raises(tc.Error, match="opened by its path"):
        tc.loads(Path("model/m.onnx").read_bytes(), only="in0")


@pytest.mark.parametrize("is_shared", [False, True])
def test_the_links_of_the_hubs_cache_work(is_shared):
    repository = Path("hub/models--org--name")
    snapshot, shared = repository / "snapshots/abc/onnx", Path("hub/blobs/22")
    write_external(repository / "blobs/1", external("w", "model.onnx_data"), external("bad", "other"))
    snapshot.mkdir(parents=True)
    shared.mkdir(parents=True)
    (shared / "2" if is_shared else repository / "blobs/2").write_bytes(X.tobytes())
    Path("secret").write_bytes(X.tobytes())
    if is_shared:
        os.symlink("../../blobs/22/2", repository / "blobs/2")
    os.symlink("../../../secret", repository / "blobs/3")
    for number, name in enumerate(["model.onnx", "model.onnx_data", "other"], 1):
        os.symlink(f"../../../blobs/{number}", snapshot / name)
    assert_array_equal(tc.load(snapshot / "model.onnx", only="w")["w"], X)
    with pytest.raises(tc.Error, match="outside"):
        tc.load(snapshot / "model.onnx", only="bad")


def test_a_listing_passes_over_the_data():
    big = np.zeros(1 << 18, np.float32)
    typed = [helper.make_tensor(name, kind, big.shape, big) for name, kind in (("f", 1), ("h", TensorProto.FLOAT16))]
    constant = helper.make_node("Constant", [], ["c"], value=numpy_helper.from_array(big))
    file = CountingFile(save([numpy_helper.from_array(big, "raw"), *typed], [constant]).read_bytes())
    assert [tensor.shape for tensor in tc.open(file).values()] == [big.shape] * 4
    assert file.count < 100_000


def test_cuts_and_flips_give_errors_or_tensors():
    nodes = [helper.make_node("If", [], ["y"], then_branch=graph([helper.make_tensor("t", 7, [2], [1, -1])]))]
    data = save([numpy_helper.from_array(X, "x")], nodes).read_bytes()
    whole = tc.dumps(tc.loads(data))
    for length in range(len(data)):
        try:
            assert tc.dumps(tc.loads(data[:length])) == whole
        except tc.Error as error:
            assert error.kind == "truncated", (length, str(error))
    errors = 0
    for bit in range(8 * len(data)):
        flipped = bytearray(data)
        flipped[bit // 8] ^= 1 << bit % 8
        try:
            tc.loads(bytes(flipped))
        except tc.Error:
            errors += 1
    assert errors > len(data)


def test_it_is_not_written():
    with pytest.raises(tc.Error, match="needs a graph"):
        tc.save(io.BytesIO(), {"x": X}, format="onnx")
