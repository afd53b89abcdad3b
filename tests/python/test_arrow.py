"""Arrow files, messages and capsules against pyarrow and Arrow's C++, in both directions."""

import datetime
import decimal
import gc
import itertools
import json
import subprocess
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

import libarrow
import tensorcask as tc

pytestmark = pytest.mark.usefixtures("in_tmp_path")
NUMBERS = ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]
CUBE = np.arange(120, dtype=np.float32).reshape(5, 2, 3, 4)
RAGGED = [np.arange(6.0).reshape(2, 3), np.zeros((0, 2)), np.ones((1, 5))]


def lists(array):
    return pa.FixedSizeListArray.from_arrays(pa.array(array.ravel()), array[0].size)


def write(table, new=pa.ipc.new_file, rows=None, **options):
    with new("x.arrow", table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, rows)
    return "x.arrow"


def variable_table(rows, **metadata):
    parts = [("data", pa.list_(pa.float64())), ("shape", pa.list_(pa.int32(), 2))]
    storage = pa.array(
        [row if row is None else {"data": row.ravel(), "shape": row.shape} for row in rows], pa.struct(parts)
    )
    marks = {"ARROW:extension:name": "arrow.variable_shape_tensor", "ARROW:extension:metadata": json.dumps(metadata)}
    return pa.table([storage], schema=pa.schema([pa.field("v", storage.type, metadata=marks)]))


@pytest.mark.parametrize("dtype", NUMBERS)
def test_tensor_messages(dtype):
    arrays = [CUBE.astype(dtype), CUBE.astype(dtype).T, np.array(7, dtype), np.zeros((0, 3), dtype)]
    with pa.OSFile("theirs.tensor", "wb") as file:
        for array in arrays:
            pa.ipc.write_tensor(pa.Tensor.from_numpy(array, dim_names=list("abcd"[: array.ndim]) or None), file)
    for ours, array in zip(tc.load("theirs.tensor"), arrays, strict=True):
        assert_array_equal(ours, array, strict=True)
    tc.convert("theirs.tensor", "ours.tensor", strict=True)
    with pa.memory_map("ours.tensor") as file:
        tensors = [pa.ipc.read_tensor(file) for _ in arrays]
    for tensor, array in zip(tensors, arrays, strict=True):
        assert_array_equal(tensor.to_numpy(), array, strict=True)
    assert (tensors[1].strides, tensors[1].dim_names) == (arrays[1].strides, list("abcd"))


def test_libarrow_reads_our_sparse_messages():
    program, fixture = libarrow.build(Path.cwd()), Path(__file__).parents[2] / "crates/tensorcask/tests/fixtures"
    repeats = sp.csr_array(([1, 2, 4], [2, 0, 2], [0, 3, 3]), shape=(2, 3))
    tc.save("scipy.tensor", [repeats, repeats.tocoo(), sp.dia_array(np.eye(3)), sp.csc_array((3, 4))])
    for source in ["scipy.tensor", fixture / "sparse.tensor"]:
        tc.convert(source, "ours.tensor")
        subprocess.run([program, "dense", "ours.tensor", "dense.tensor"], check=True)
        for theirs, ours in zip(tc.load("dense.tensor"), tc.load(source), strict=True):
            assert_array_equal(theirs, ours.toarray(), strict=True)


@pytest.mark.parametrize("compression", [None, "lz4", "zstd"])
@pytest.mark.parametrize("extension", ["arrow", "arrows"])
def test_pyarrow_reads_our_tables(extension, compression):
    noise = np.random.default_rng(0).integers(0, 256, (5, 300_000), np.uint8)
    arrays = {"cube": CUBE, "turned": CUBE.transpose(0, 3, 1, 2), "noise": noise, "mask": CUBE % 3 == 0}
    arrays |= {"none": np.zeros((5, 0)), "when": np.arange(5).astype("M8[ms]")} | {
        n: np.arange(5, dtype=n) for n in NUMBERS
    }
    tc.save(f"x.{extension}", arrays, compression=compression, metadata={"by": "me"})
    table = (pa.ipc.open_file if extension == "arrow" else pa.ipc.open_stream)(f"x.{extension}").read_all()
    table.validate(full=True)
    assert (table.column_names, table.schema.metadata) == (list(arrays), {b"by": b"me"})
    for name, array in arrays.items():
        column = table[name].chunk(0)
        assert array.ndim == 1 or column.type.shape == list(array.shape[1:])
        elements = column if array.ndim == 1 else column.storage.flatten()
        assert_array_equal(elements.to_numpy(zero_copy_only=False), array.ravel(), strict=True)


def test_pyarrow_reads_our_variable_column():
    tc.save("x.arrow", {"v": RAGGED})
    column = pa.ipc.open_file("x.arrow").read_all()["v"].chunk(0)
    assert column.type.extension_name == "arrow.variable_shape_tensor"
    assert column.storage.to_pylist() == [{"data": row.ravel().tolist(), "shape": list(row.shape)} for row in RAGGED]


def test_ragged_lists_are_variable_columns_wherever_they_are():
    images = [np.ones((3, 2, 2)), np.ones((3, 1, 5))]
    for tree, names in [
        ({"v": images}, ["v"]),
        ({"a": {"v": RAGGED}, "id": np.arange(3)}, ["a/v", "id"]),
        ({"v": images, "id": np.arange(3)}, ["v/0", "v/1", "id"]),
        (RAGGED, ["x"]),
    ]:
        tc.save("x.arrow", tree)
        assert pa.ipc.open_file("x.arrow").schema.names == names
    assert [row.tolist() for row in tc.from_arrow(pa.array(tc.to_arrow(RAGGED)))] == [row.tolist() for row in RAGGED]


@pytest.mark.parametrize("options", [{}, {"compression": "lz4"}, {"compression": "zstd"}, {"use_legacy_format": True}])
@pytest.mark.parametrize("new", [pa.ipc.new_file, pa.ipc.new_stream])
def test_tensor_columns_are_found_after_every_other_kind(new, options):
    texts, numbers = ["a", None, "a long string, which lies out of line", "b", "c"], pa.array(range(5))
    others = [pa.array(texts, kind) for kind in [pa.string(), pa.large_binary(), pa.string_view()]]
    others += [pa.array([[1], []] * 2 + [[]], kind(pa.int8())) for kind in [pa.list_, pa.large_list, pa.list_view]]
    others += [pa.nulls(5), pa.array(texts).dictionary_encode(), pa.array([{"a": 1, "b": "x"}] * 5)]
    others += [pa.array([decimal.Decimal(1)] * 5), pa.array([datetime.date(2000, 1, 1)] * 5)]
    others += [pa.array([[("k", 1)]] * 5, pa.map_(pa.string(), pa.int8())), pa.RunEndEncodedArray.from_arrays([5], [1])]
    kinds = pa.array([0] * 5, pa.int8())
    others += [
        pa.UnionArray.from_sparse(kinds, [numbers]),
        pa.UnionArray.from_dense(kinds, numbers.cast("i4"), [numbers]),
    ]
    columns = {f"other {at}": column for at, column in enumerate(others)}
    columns |= {"cube": pa.FixedShapeTensorArray.from_numpy_ndarray(CUBE), "id": numbers, "mask": lists(CUBE % 5 == 0)}
    columns["nested"] = pa.FixedSizeListArray.from_arrays(lists(CUBE.reshape(10, 12)), 2)
    with pytest.warns(tc.LossWarning, match="skipped the column"):
        loaded = tc.load(write(pa.table(columns), new, 2, **options))
    expected = {
        "cube": CUBE,
        "id": np.arange(5),
        "mask": CUBE.reshape(5, 24) % 5 == 0,
        "nested": CUBE.reshape(5, 2, 12),
    }
    assert list(loaded) == list(expected)
    for name, array in expected.items():
        assert_array_equal(loaded[name], array, strict=True)


# pyarrow's own conversion gets some of these wrong, so the specification is the oracle.
@pytest.mark.parametrize("permutation", list(itertools.permutations(range(3))))
def test_permutations(permutation):
    kind = pa.fixed_shape_tensor(pa.float32(), [2, 3, 4], dim_names=list("xyz"), permutation=permutation)
    tensor = tc.open(write(pa.table({"t": pa.ExtensionArray.from_storage(kind, lists(CUBE))})))["t"]
    assert_array_equal(tensor[1:], CUBE[1:].transpose(0, *(axis + 1 for axis in permutation)))
    assert tensor.dim_names == ("", *("xyz"[axis] for axis in permutation))


@pytest.mark.parametrize("compression", [None, "zstd"])
def test_variable_rows_and_null_rows(compression):
    rows = tc.load(write(variable_table([None, *RAGGED], permutation=[1, 0]), rows=3, compression=compression))["v"]
    assert rows[0] is None
    for ours, row in zip(rows[1:], RAGGED, strict=True):
        assert_array_equal(ours, row.T, strict=True)


def test_a_long_feather_column():
    array = np.arange(700_000).reshape(-1, 7) >> 6
    pyarrow.feather.write_feather(pa.table({"t": lists(array)}), "x.feather", chunksize=90_000)
    assert_array_equal(tc.load("x.feather")["t"], array)
    assert_array_equal(tc.open("x.feather")["t"][::-30_001], array[::-30_001])


def test_a_column_with_nulls_blocks_only_itself():
    path = write(pa.table({"holes": [1, None], "whole": [1, 2]}))
    with pytest.raises(tc.Error, match=r"holes.*null"):
        tc.load(path)
    assert tc.load(path, exclude="holes")["whole"].tolist() == [1, 2]


def nested(array, kinds):
    kind = pa.from_numpy_dtype(array.dtype)
    for level, size in zip(reversed(kinds), reversed(array.shape[1:]), strict=True):
        kind = {"l": pa.list_(kind), "L": pa.large_list(kind), "f": pa.list_(kind, size)}[level]
    return pa.array(array.tolist(), kind)


@pytest.mark.parametrize("compression", [None, "lz4"])
@pytest.mark.parametrize("kinds", ["lll", "LLL", "flL", "Llf"])
def test_lists_of_one_length_are_tensors(kinds, compression):
    arrays = {"cube": CUBE, "mask": CUBE % 7 == 0, "empty": np.zeros((5, 2, 3, 0), np.int8)}
    table = pa.table({name: nested(array, kinds) for name, array in arrays.items()})
    path = write(table, rows=2, compression=compression)
    tc.save("x.npz", table[1:])
    for name, array in arrays.items():
        assert_array_equal(tc.load(path)[name], array, strict=True)
        assert_array_equal(tc.open(path)[name][::-2, 1], array[::-2, 1], strict=True)
        assert_array_equal(np.load("x.npz")[name], array[1:], strict=True)
        assert_array_equal(tc.from_arrow(table[2:4])[name], array[2:4], strict=True)


@pytest.mark.parametrize(
    ("rows", "reason"),
    [
        ([[1, 2], [3, 4], [5], [6]], "lengths 2 and 1"),
        ([[1], [2, 3, 4], [5, 6], [7, 8]], "lengths 1 and 3"),
        ([[[1], [2, 3]], [[4], [5, 6]]], "lengths 1 and 2"),
        ([[1, 2], None], "nulls"),
        (pa.array([[], None], pa.list_(pa.int8())), "nulls"),
        ([[1, 2], [None, 4]], "nulls"),
        ([[[1], None], [[2], [3]]], "nulls"),
    ],
)
def test_ragged_lists_and_nulls_are_named(cli, rows, reason):
    table = pa.table({"odd": rows, "id": range(len(rows))})
    with pytest.warns(tc.LossWarning, match=f'"odd".*{reason}'):
        assert list(tc.load(write(table, rows=2))) == ["id"]
    assert reason in cli("convert", "x.arrow", "x.npz", "--strict", status=1).stderr
    assert "--lossy" in cli("convert", "x.arrow", "y.arrows", status=1).stderr
    cli("convert", "x.arrow", "y.arrows", "--only", "id")
    for call in (tc.from_arrow, lambda table: tc.save("x.cask", table)):
        with pytest.raises(tc.Error, match=f'"odd".*{reason}'):
            call(table)


def test_only_the_rows_of_a_slice_count():
    assert tc.from_arrow(pa.array([[None], [1, 2], [3, 4], None])[1:3]).tolist() == [[1, 2], [3, 4]]
    assert tc.from_arrow(pa.array([], pa.list_(pa.int8()))).shape == (0, 0)


def test_offsets_are_held_to_expanded_bytes():
    empty = pa.ListArray.from_arrays(np.zeros(1 << 20, np.int32), pa.array([], pa.int8()))
    path = write(pa.table({"x": empty}), compression="zstd")
    assert tc.open(path)["x"].shape == (len(empty), 0)
    with pytest.raises(tc.Error, match="expanded_bytes"):
        tc.load(path, limits={"expanded_bytes": 1000})


def test_dimension_names_survive_or_are_refused():
    kind = pa.fixed_shape_tensor(pa.float32(), [2, 3, 4], dim_names=list("xyz"))
    column, tensor = pa.ExtensionArray.from_storage(kind, lists(CUBE)), pa.Tensor.from_numpy(CUBE, ["", *"xyz"])
    array = tc.from_arrow(column)
    for obj in (column, tensor, array):
        tc.save("x.safetensors", {"t": obj})
        assert tc.open("x.safetensors")["t"].dim_names == ("", *"xyz")
        assert_array_equal(tc.load("x.safetensors")["t"], CUBE, strict=True)
        assert pa.array(tc.to_arrow(obj)).equals(column)
        with pytest.raises(tc.Error, match="dimension names"):
            tc.save("x.npy", obj)
    assert (array.dim_names, array.T.dim_names, type(array.sum())) == (("", *"xyz"), None, np.float32)
    for obj in (np.asarray(array), array + 0, pa.Tensor.from_numpy(CUBE)):
        tc.save("x.npy", obj)
        assert_array_equal(np.load("x.npy"), CUBE, strict=True)


def test_a_table_within_a_dict_cannot_lose_its_metadata():
    table = pa.table({"id": [1]}, metadata={"unit": "eV"})
    with pytest.raises(tc.Error, match='no place for the attributes of "t"'):
        tc.save("x.npz", {"t": table})
    tc.save("x.cask", {"t": table})
    assert tc.open("x.cask").attributes == {"t": {"unit": "eV"}}
    tc.save("x.cask", {"t": tc.from_arrow(table), "u": table.replace_schema_metadata()})
    assert list(tc.open("x.cask")) == ["t/id", "u/id"]


def test_a_cut_between_two_messages_is_an_error_unless_it_is_rescued():
    table, sink = pa.table({"id": range(4)}), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table[:2])
        cut = sink.tell()
        writer.write_table(table[2:])
    stream, tensors = sink.getvalue().to_pybytes()[:cut], tc.dumps({"a": CUBE, "b": CUBE}, "tensor")
    tensors = tensors[: tensors.rindex(b"\xff\xff\xff\xff", 0, tensors.index(CUBE.tobytes()) + CUBE.nbytes + 64)]
    for data in (stream, tensors):
        with pytest.raises(tc.Error, match=r"truncated.*--no-verify"):
            tc.loads(data)
    with pytest.warns(tc.LossWarning, match="no end mark"):
        assert tc.loads(stream, verify=False)["id"].tolist() == [0, 1]
    assert list(tc.loads(tensors, verify=False)) == ["a"]


def test_capsules_share_memory_in_both_directions():
    table = pa.table(tc.to_arrow({"cube": CUBE, "id": np.arange(5)}))
    column = pa.array(tc.to_arrow(CUBE))
    gc.collect()
    assert column.type == table["cube"].type == pa.fixed_shape_tensor(pa.float32(), [2, 3, 4])
    assert np.shares_memory(column.to_numpy_ndarray(), CUBE)
    batch = table.to_batches()[0]
    for back in [tc.from_arrow(column[2:4]), tc.from_arrow(table[2:4])["cube"], tc.from_arrow(batch[2:4])["cube"]]:
        assert_array_equal(back, CUBE[2:4], strict=True)
        assert np.shares_memory(back, CUBE)
        assert not back.flags.writeable
    assert_array_equal(tc.from_arrow(pa.chunked_array([column[3:], column[:1]])), CUBE[[3, 4, 0]])
    assert tc.from_arrow(pa.array([None, True, False, True])[1:]).tolist() == [True, False, True]
    assert tc.from_arrow(pa.array([None, [1, 2], [3, 4]], pa.list_(pa.int8(), 2))[2:]).tolist() == [[3, 4]]
    assert_array_equal(tc.from_arrow(variable_table(RAGGED)[2:])["v"][0], RAGGED[2])


def test_files_and_lazy_tensors_speak_arrow_and_tables_are_saved():
    kind = pa.fixed_shape_tensor(pa.float32(), [2, 3, 4], dim_names=list("xyz"))
    table = pa.table({"t": pa.ExtensionArray.from_storage(kind, lists(CUBE)), "id": range(5)})
    tc.save("x.cask", table)
    file = tc.open("x.cask", mmap=True)
    assert pa.table(file).equals(table)
    assert np.shares_memory(pa.array(file["t"]).to_numpy_ndarray(), file["t"][...])


def test_what_capsules_cannot_give_is_an_error():
    def failing():
        yield pa.record_batch({"a": [1]})
        raise RuntimeError("the source broke")

    reader = pa.RecordBatchReader.from_batches(pa.schema({"a": pa.int64()}), failing())
    cases = {"null": pa.array([1, None]), "text.*no tensor": pa.table({"text": ["a"]}), "neither": 3, "broke": reader}
    for message, obj in cases.items():
        with pytest.raises(tc.Error, match=message):
            tc.from_arrow(obj)
