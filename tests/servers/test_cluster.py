import os

import dask
import dask.array
import numpy as np
import pytest
from distributed import Client, LocalCluster

import tensorcask as tc
import tensorcask.dask

MEMORY_LIMIT = 450_000_000


@pytest.fixture(scope="module")
def client(seaweed, tmp_path_factory):
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(tmp_path_factory.mktemp("dask"))}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, memory_limit=MEMORY_LIMIT, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def test_a_reduction_over_an_object_larger_than_all_workers_memory(client):
    rng, expected = np.random.default_rng(0), np.zeros(1024, np.int64)
    with tc.Writer("s3://bucket/large.cask") as writer:
        for _ in range(10):
            rows = rng.integers(-1000, 1000, (24_000, 1024), np.int32)
            expected += rows.sum(axis=0)
            writer.append("x", rows)
    array = tc.open("s3://bucket/large.cask")["x"].to_dask("16MiB")
    assert array.nbytes > 2 * MEMORY_LIMIT
    workers = client.run(os.getpid)
    assert np.array_equal(array.sum(axis=0).compute(), expected)
    # None has been killed for its memory.
    assert client.run(os.getpid) == workers


def test_the_workers_save_and_convert_to_a_store(client, tmp_path):
    expected = np.arange(60_000, dtype=np.float32).reshape(600, 100)
    tc.dask.save("s3://bucket/dask/x.cask", dask.array.from_array(expected, (250, 30)) + 1, compression="auto")
    assert np.array_equal(tc.load("s3://bucket/dask/x.cask")["x"], expected + 1)
    for number in range(3):
        np.savez(tmp_path / f"{number}.npz", rows=expected[200 * number : 200 * number + 200])
    tc.dask.convert(sorted(tmp_path.iterdir()), "s3://bucket/dask/y.safetensors", dtype="float64")
    rows = tc.open("s3://bucket/dask/y.safetensors")["rows"].to_dask()
    assert rows.dtype == np.float64 and np.array_equal(rows[150:450].compute(), expected[150:450])
