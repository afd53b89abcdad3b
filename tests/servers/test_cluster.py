import os
import signal

import dask
import dask.array
import numpy as np
import pytest
import xarray as xr
from distributed import Client, KilledWorker, LocalCluster
from test_zarr_remote import downloaded

import tensorcask as tc
import tensorcask.dask

MEMORY_LIMIT = 450_000_000


@pytest.fixture(scope="module")
def client(seaweed, tmp_path_factory):
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(tmp_path_factory.mktemp("dask"))}
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 1}),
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
    tc.dask.save("s3://bucket/dask/x.npy", dask.array.from_array(expected, (250, 30)))
    assert np.array_equal(tc.load("s3://bucket/dask/x.npy"), expected)
    for number in range(3):
        np.savez(tmp_path / f"{number}.npz", rows=expected[200 * number : 200 * number + 200])
    tc.dask.convert(sorted(tmp_path.iterdir()), "s3://bucket/dask/y.safetensors", dtype="float64")
    rows = tc.open("s3://bucket/dask/y.safetensors")["rows"].to_dask()
    assert rows.dtype == np.float64 and np.array_equal(rows[150:450].compute(), expected[150:450])


FIELD = np.arange(1, 60_001, dtype=np.float32).reshape(600, 100)


def killing(array, flag=None):
    """The array, where computing one block kills its worker: always, or unless the file `flag` shows that it has."""

    def compute(block, block_id):
        if block_id == (2, 1) and not (flag and flag.exists()):
            flag and flag.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    return array.map_blocks(compute, meta=array._meta)


@pytest.mark.parametrize("is_remote", [True, False], ids=["s3", "disk"])
def test_the_workers_write_a_store_that_is_whole_or_old(client, seaweed, tmp_path, is_remote):
    path = "s3://bucket/dask/x.zarr" if is_remote else str(tmp_path / "x.zarr")
    array = dask.array.from_array(FIELD, (250, 30))
    dataset = xr.Dataset({"v": (("y", "x"), killing(array, tmp_path / "killed"))}, {"x": range(100)})
    tc.dask.save(path, dataset, "auto")
    assert (tmp_path / "killed").exists()
    if is_remote:
        with pytest.raises(ZeroDivisionError):
            tc.dask.save(path, array.map_blocks(lambda it, block_id: it + 1 // (block_id[0] - 2), meta=array._meta))
    else:
        with pytest.raises(KilledWorker):
            tc.dask.save(path, {"v": killing(-array)})
        assert sorted(os.listdir(tmp_path)) == ["killed", "x.zarr"]
    store = downloaded(seaweed, "dask/x.zarr", tmp_path / "copy") if is_remote else path
    xr.testing.assert_identical(xr.open_zarr(store, chunks=None), dataset.copy(data={"v": FIELD}))
