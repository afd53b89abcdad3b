"""Parquet, against pyarrow, pandas and Polars."""

import io
from contextlib import nullcontext
from pathlib import Path

import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tensorcask as tc
from arrays import CountingFile, arrays, assert_same, random_array

pytestmark = pytest.mark.usefixtures("in_tmp_path")
CODES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "M8[ms]", "M8[ns]", "m8[s]", "U3"]
DTYPES = [np.dtype(code) for code in CODES]
CODECS = ["none", "snappy", "gzip", "brotli", "lz4", "zstd"]
ENCODINGS = {
    "b": ["RLE"],
    "f": ["BYTE_STREAM_SPLIT"],
    "U": ["DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"],
    **dict.fromkeys("iuMm", ("DELTA_BINARY_PACKED", "BYTE_STREAM_SPLIT")),
}
EMBEDDINGS = np.random.default_rng(0).normal(size=(4000, 128)).astype("f4")


def column_of(array, kind="fixed"):
    values = array.ravel()
    # pyarrow would make a null of NaT.
    column = (
        pa.array(values.view("i8")).view(pa.from_numpy_dtype(values.dtype)) if values.dtype.kind in "Mm" else values
    )
    column = pa.array(column) if isinstance(column, np.ndarray) else column
    for length in reversed(array.shape[1:]):
        offsets = np.arange(0, len(column) + 1, length)
        lists = {"plain": pa.ListArray, "large": pa.LargeListArray}.get(kind)
        column = lists.from_arrays(offsets, column) if lists else pa.FixedSizeListArray.from_arrays(column, length)
    return column


def array_of(column, like):
    """What pyarrow has read, with the shape of `like`."""
    column = column.combine_chunks()
    column = column.storage if isinstance(column, pa.ExtensionArray) else column
    column = column.flatten() if like.ndim > 1 else column
    values = column.to_numpy(zero_copy_only=False)
    return (values.astype(like.dtype.newbyteorder("=")) if like.dtype.kind == "U" else values).reshape(like.shape)


def written(columns, **options):
    pq.write_table(pa.table(columns), file := io.BytesIO(), **options)
    return file.getvalue()


def write_parts(parts):
    for name, columns in parts.items():
        Path("table", name).parent.mkdir(parents=True, exist_ok=True)
        Path("table", name).write_bytes(written(columns))


@settings(max_examples=120)
@given(st.data(), st.sampled_from(DTYPES), st.integers(1, 300), st.lists(st.sampled_from([1, 2, 3, 11]), max_size=3))
def test_what_pyarrow_writes_in_any_way_is_read_whole_and_in_slices(data, dtype, rows, lengths):
    def draw(*choices):
        return data.draw(st.sampled_from(choices))

    array = random_array(dtype, (rows // (1 + 9 * (len(lengths) > 1)) + 1, *lengths), rows)
    array = draw(array, array[np.arange(len(array)) // 20])
    encoding = draw("dictionary", "PLAIN", *ENCODINGS[dtype.kind])
    file = written(
        {"x": column_of(array, draw("fixed", "plain", "large"))},
        **({} if encoding == "dictionary" else {"use_dictionary": False, "column_encoding": encoding}),
        compression=draw(*CODECS),
        data_page_version=draw("1.0", "2.0"),
        data_page_size=draw(1, 300, None),
        write_batch_size=draw(1, 37, None),
        dictionary_pagesize_limit=draw(100, None),
        row_group_size=draw(7, 100, None),
        write_page_index=draw(True, False),
        write_page_checksum=draw(True, False),
        write_statistics=draw(True, False),
        store_schema=dtype.kind == "m" or draw(True, False),
        use_compliant_nested_type=draw(True, False),
    )
    array = np.array(array.tolist()) if dtype.kind == "U" else array
    part = tuple(data.draw(st.slices(length)) for length in array.shape)
    assert_same(tc.open(io.BytesIO(file))["x"][part], array[part])
    assert_same(tc.loads(file)["x"], array)


@settings(max_examples=60)
@given(arrays(DTYPES, min_dims=1), st.sampled_from([None, "auto", "gzip", "lz4"]))
def test_pyarrow_and_we_read_what_we_write(array, compression):
    if 0 in array.shape[1:]:
        with pytest.raises(tc.Error, match="rows are empty"):
            tc.save("x.parquet", {"x": array})
        return
    tc.save("x.parquet", {"x": array}, compression=compression)
    assert_same(array_of(pq.read_table("x.parquet", page_checksum_verification=True)["x"], array), array)
    assert_same(tc.load("x.parquet")["x"], array)


@pytest.mark.parametrize("compression", [None, "auto"])
def test_pandas_and_polars_read_what_we_write(compression):
    images, ids = random_array("u1", (4000, 4, 5)), np.array([f"é{row}" for row in range(4000)])
    columns = {"id": ids, "embedding": EMBEDDINGS, "image": images, "is.good": EMBEDDINGS[:, 0] > 0}
    tc.save("x.parquet", columns, compression=compression, metadata={"model": "toy"})
    frame, polars, table = pd.read_parquet("x.parquet"), pl.read_parquet("x.parquet"), pq.read_table("x.parquet")
    assert list(frame) == polars.columns == list(columns)
    assert frame["id"].tolist() == polars["id"].to_list() == ids.tolist()
    assert_same(np.stack(frame["embedding"]), EMBEDDINGS)
    assert_same(np.stack(frame["image"]).reshape(images.shape), images)
    assert_same(polars["embedding"].to_numpy(), EMBEDDINGS)
    assert_same(pl.scan_parquet("x.parquet").slice(3000, 9).collect()["embedding"].to_numpy(), EMBEDDINGS[3000:3009])
    assert_same(table["image"].combine_chunks().to_numpy_ndarray(), images)
    assert table.schema.metadata == {b"model": b"toy"} and tc.open("x.parquet").metadata == {"model": "toy"}


def test_we_read_what_pandas_and_polars_write():
    ids = np.array([f"doc-{row}" for row in range(4000)])
    pd.DataFrame({"id": ids, "embedding": list(EMBEDDINGS), "kind": pd.Categorical(ids)}).to_parquet("pandas.parquet")
    pl.DataFrame({"id": ids, "embedding": EMBEDDINGS, "kind": ids}).write_parquet("polars.parquet", row_group_size=999)
    for name in "pandas.parquet", "polars.parquet":
        tc.convert(name, "x.cask")
        for columns in tc.load(name), tc.load("x.cask"):
            for column, expected in {"id": ids, "embedding": EMBEDDINGS, "kind": ids}.items():
                assert_same(columns[column], expected)


def test_a_tensor_column_has_its_shape_and_names():
    images = random_array("i2", (5, 2, 3))
    kind = pa.fixed_shape_tensor(pa.int16(), (2, 3), dim_names=["h", "w"], permutation=[1, 0])
    file = written({"x": pa.ExtensionArray.from_storage(kind, column_of(images.reshape(5, 6)))}, row_group_size=2)
    tc.convert(io.BytesIO(file), "x.parquet")
    for lazy in tc.open(io.BytesIO(file))["x"], tc.open("x.parquet")["x"]:
        assert_same(lazy[...], images.transpose(0, 2, 1))
        assert lazy.dim_names[1:] == ("w", "h")


def test_row_groups_are_bounded_and_long_rows_are_spread_over_pages():
    array = np.broadcast_to(np.arange(1_100_000), (9, 1_100_000))
    tc.save("x.parquet", {"x": array, "row": np.arange(9)})
    file = pq.ParquetFile("x.parquet")
    assert [file.metadata.row_group(number).num_rows for number in range(file.num_row_groups)] == [4, 4, 1]
    assert_same(array_of(file.read_row_group(2)["x"], array[8:]), array[8:])
    assert_same(tc.open("x.parquet")["x"][3:6, ::99_999], array[3:6, ::99_999])


@pytest.mark.parametrize(
    "write",
    [
        lambda columns: written(columns, row_group_size=200),
        lambda columns: written(columns, write_page_index=True, data_page_size=50_000, use_dictionary=False),
        lambda columns: tc.dumps({"id": np.array(columns["id"]), "x": EMBEDDINGS}, format="parquet"),
    ],
    ids=["row groups", "page index", "ours"],
)
def test_a_slice_reads_only_its_row_groups_or_pages(write):
    file = CountingFile(write({"id": [f"{row:x>99}" for row in range(4000)], "x": column_of(EMBEDDINGS)}))
    assert_same(tc.open(file)["x"][3010:3020], EMBEDDINGS[3010:3020])
    assert file.count < len(file.getvalue()) / 8


@pytest.mark.parametrize(
    "options", [{}, {"row_group_size": 2}, {"write_statistics": False, "data_page_version": "2.0"}]
)
@pytest.mark.parametrize(
    ("rows", "reason"),
    [
        ([1.0, 2.0, None, 4.0], "null in row 2"),
        (["a", "b", "c", None], "null in row 3"),
        ([[1], [2], None, [4]], "null in row 2"),
        ([[1, 2], [3, None], [5, 6], [7, 8]], "null in row 1"),
        ([None, [1], [2], [3]], "null in row 0"),
        ([[1, 2, 3], [4, 5], [6, 7, 8, 9], [1, 2, 3]], "ragged: row 1 "),
        ([[1], [2], [3, 4], [5, 6]], "ragged: row 2 "),
        ([[1], [2], [3], []], "ragged: row 3 "),
        ([[], [], [1], []], "ragged: row 2 "),
        ([[[1, 2], [3, 4]], [[1, 2], [3, 4]], [[1], [2, 3, 4]], [[1, 2], [3, 4]]], "ragged: row 2 "),
    ],
)
def test_nulls_and_ragged_rows_are_named_and_leave_the_other_columns_readable(rows, reason, options):
    file = tc.open(io.BytesIO(written({"bad": rows, "good": np.arange(4)}, **options)))
    with pytest.raises(tc.Error, match=reason):
        file["bad"][...]
    assert_same(file["good"][...], np.arange(4))


@pytest.mark.parametrize("has_index", [False, True])
def test_rows_that_cancel_out_do_not_shift_a_slice(has_index):
    rows = [[row] * (3 + (row == 10) * 3 - (row in (90, 91, 92))) for row in range(100)]
    file = written({"x": rows}, data_page_size=1, write_batch_size=6, write_page_index=has_index)
    with nullcontext() if has_index else pytest.raises(tc.Error, match="ragged: row 10 "):
        assert tc.open(io.BytesIO(file))["x"][50].tolist() == [50, 50, 50]


def test_columns_that_are_no_tensors_are_skipped_with_a_warning(cli):
    others = {"image": [b"\xff"], "point": [{"x": 1}], "day": pa.array([1], pa.date32())}
    Path("x.parquet").write_bytes(written({**others, "label": [7]}))
    with pytest.warns(tc.LossWarning) as caught:
        assert list(tc.load("x.parquet")) == ["label"]
    assert all(any(name in str(warning.message) for warning in caught) for name in others)
    cli("convert", "x.parquet", "y.parquet", status=1)
    cli("convert", "x.parquet", "y.parquet", "--only", "label")


def test_a_flipped_value_fails_the_checksum_of_its_page():
    file = bytearray(written({"x": EMBEDDINGS[:, 0]}, write_page_checksum=True, compression="none"))
    file[1000] ^= 1
    with pytest.raises(tc.Error, match="checksum"):
        tc.loads(bytes(file))


@pytest.mark.parametrize(
    ("columns", "reason"),
    [
        ({"a": np.zeros(2), "b": np.zeros(3)}, "share their rows"),
        ({"a": np.zeros(())}, "rank 0"),
        ({"a": np.zeros(2, ml_dtypes.bfloat16)}, "--dtype float32"),
        ({"a": np.zeros(2, "M8[s]")}, "unit ms"),
    ],
)
def test_what_is_no_table_is_refused(columns, reason):
    with pytest.raises(tc.Error, match=reason):
        tc.save("x.parquet", columns)
    assert not Path("x.parquet").exists()


def test_bytes_and_an_append_come_back():
    columns = {
        "bytes": np.array([b"a\0b", b""]),
        "hash": random_array("V16", (2, 2)),
        "text": np.array(["a", ""], "U9"),
    }
    tc.save("x.parquet", columns, compression="gzip")
    tc.append("x.parquet", {"more": np.arange(2)})
    for name, array in columns.items():
        assert_same(tc.load("x.parquet")[name], array)
    assert pq.read_table("x.parquet").select(["bytes", "more"]).to_pydict() == {"bytes": [b"a\0b", b""], "more": [0, 1]}
    assert pq.read_metadata("x.parquet").row_group(0).column(0).compression == "GZIP"


def test_a_folder_of_parts_is_one_table_in_the_order_of_their_numbers():
    parts = {f"part.{number}.parquet": {"x": [[number] * 2], "id": ["a" * number]} for number in (1, 2, 10)}
    write_parts({**parts, "part.3.parquet": {"x": []}, "_common_metadata": {"y": [1]}, ".old.parquet": {"y": [1]}})
    Path("table/_SUCCESS").touch()
    columns = tc.load("table")
    assert columns["x"].tolist() == [[1, 1], [2, 2], [10, 10]] and columns["id"].tolist() == ["a", "aa", "a" * 10]


def test_partitions_are_columns():
    table = pa.table({"year": [2023, 2023, 2024], "site": ["a/b", "c", "c"], "x": column_of(EMBEDDINGS[:3])})
    pq.write_to_dataset(table, "table", partition_cols=["year", "site"])
    columns = tc.load("table")
    assert_same(columns.pop("x"), EMBEDDINGS[:3])
    assert {name: array.tolist() for name, array in columns.items()} == table.drop_columns("x").to_pydict()


@pytest.mark.parametrize(
    ("parts", "reason"),
    [
        ({"a.parquet": {"x": [1]}, "b.parquet": {"x": [1.5]}}, "b.parquet has another schema.*float64, not int64"),
        ({"a.parquet": {"x": [1]}, "b.parquet": {"x": [1], "y": [1]}}, 'b.parquet .* also has the column "y"'),
        ({"a.parquet": {"x": [[1]]}, "b.parquet": {"x": [[1, 2]]}}, "b.parquet.*ragged: row 1 "),
        ({"train-00000-of-00002.parquet": {"x": [1]}}, "1 of 2 parts"),
        ({f"{split}-00000-of-00001.parquet": {"x": [1]} for split in ("test", "train")}, "two tables"),
        ({"a.parquet": {"x": [1]}, "_delta_log/0.json": {"x": [1]}}, "Delta Lake"),
    ],
)
def test_parts_that_make_no_one_table_are_refused(parts, reason):
    write_parts(parts)
    with pytest.raises(tc.Error, match=reason):
        tc.load("table")


def test_a_frame_keeps_its_columns_and_no_label_moves_to_another_row():
    frame = pd.DataFrame({"x": [1.0, 2.0], "y": [3.0, 4.0]})
    tc.save("own.parquet", frame)
    assert pd.read_parquet("own.parquet").equals(frame)
    frame.set_axis(pd.RangeIndex(100, 102)).to_parquet("in.parquet")
    tc.convert("in.parquet", "copy.parquet")
    assert pd.read_parquet("copy.parquet").index.tolist() == [100, 101]
    with pytest.warns(tc.LossWarning, match="pandas"):
        tc.convert("in.parquet", "out.parquet", slice=np.s_[::-1])
    assert pd.read_parquet("out.parquet").equals(frame[::-1].reset_index(drop=True))
