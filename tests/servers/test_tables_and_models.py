"""Parquet, ONNX and GGUF over HTTP and S3."""

import io
import urllib.request

import numpy as np
import onnx
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from faulty_proxy import Answer

import tensorcask as tc

EMBEDDINGS = np.random.default_rng(0).normal(size=(40_000, 128)).astype("f4")
IDS = np.array([f"doc-{row}" for row in range(len(EMBEDDINGS))])


@pytest.fixture(scope="module", autouse=True)
def tables(site):
    table = pa.table({"id": IDS, "x": pa.FixedSizeListArray.from_arrays(EMBEDDINGS.ravel(), 128)})
    pq.write_table(table, site / "groups.parquet", row_group_size=2000)
    pq.write_table(table, site / "index.parquet", write_page_index=True)
    pl.DataFrame(table).write_parquet(site / "polars.parquet")
    tc.save(site / "ours.parquet", {"id": IDS, "x": EMBEDDINGS})


@pytest.mark.parametrize("name", ["groups.parquet", "index.parquet", "polars.parquet", "ours.parquet"])
def test_a_slice_of_a_table_fetches_only_its_row_groups_or_pages(web, name):
    assert np.array_equal(tc.open(f"{web.url}/{name}")["x"][30_100:30_110], EMBEDDINGS[30_100:30_110])
    assert len(web.seen) <= 5 and web.sent < 2_500_000
    web.seen.clear()
    columns = tc.load(f"{web.url}/{name}")
    assert np.array_equal(columns["x"], EMBEDDINGS) and np.array_equal(columns["id"], IDS)
    assert len(web.seen) < 70


def test_a_failed_pass_over_strings_is_tried_again(web, monkeypatch):
    monkeypatch.setenv("TENSORCASK_RETRIES", "0")
    file = tc.open(f"{web.url}/groups.parquet")
    web.fault = lambda _: Answer(503)
    with pytest.raises(OSError, match="503"):
        file["id"][0]
    web.fault = lambda _: None
    assert file["id"][-1] == IDS[-1]


def test_a_folder_of_parts_on_s3_is_one_table(s3, seaweed):
    for part in range(3):
        tc.save(f"s3://bucket/table.parquet/day={part}/part-0.parquet", {"x": EMBEDDINGS[10 * part :][:10]})
    for url in "s3://bucket/table.parquet", "s3://bucket/table.parquet/":
        columns = tc.load(url)
        assert np.array_equal(columns["x"], EMBEDDINGS[:30]) and np.array_equal(columns["day"], np.arange(30) // 10)
    with urllib.request.urlopen(f"{seaweed[1]}table.parquet/day%3D0/part-0.parquet") as response:
        assert np.array_equal(pl.read_parquet(io.BytesIO(response.read()))["x"].to_numpy(), EMBEDDINGS[:10])
    with pytest.raises(FileNotFoundError):
        tc.open("s3://bucket/missing.parquet")


@pytest.mark.parametrize("is_external", [False, True])
def test_a_slice_of_an_onnx_model_fetches_little(web, site, is_external):
    weights = [onnx.numpy_helper.from_array(EMBEDDINGS[first:][:10_000], f"w{first}") for first in range(4)]
    model = onnx.helper.make_model(onnx.helper.make_graph([], "g", [], [], weights))
    onnx.save(model, site / f"{is_external}.onnx", save_as_external_data=is_external, location="weights.bin")
    assert np.array_equal(tc.open(f"{web.url}/{is_external}.onnx")["w2"][5000], EMBEDDINGS[5002])
    assert len(web.seen) <= 8 and web.sent < 2_500_000


def test_a_split_gguf_set_on_s3_is_replaced(s3):
    weights = {name: EMBEDDINGS[number] for number, name in enumerate("abc")}
    for size in 512, 1024, None:
        tc.save("s3://bucket/split/m.gguf", weights, max_shard_size=size, metadata={"general.architecture": "toy"})
        assert np.array_equal(tc.load("s3://bucket/split/")["c"], weights["c"])
