"""Arrays that are not in memory are saved a piece at a time."""

import _thread
import collections
import os
import threading
import tracemalloc

import dask.array as da
import h5py
import ml_dtypes
import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr

import tensorcask as tc
from arrays import assert_same
from tensorcask import _sliceable

pytestmark = pytest.mark.usefixtures("in_tmp_path")
X = np.arange(60 * 50, dtype=np.float32).reshape(60, 50)


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(_sliceable, "_PIECE_BYTES", 1000)
    monkeypatch.setattr(_sliceable, "_DASK_PIECE_BYTES", 1000)


class Source:
    """Has only what makes an object sliceable, and counts the reads of each element."""

    def __init__(self, array, chunks=None):
        self.array, self.shape, self.dtype, self.chunks = array, array.shape, array.dtype, chunks
        self.reads, self.boxes, self.threads = np.zeros(array.shape, int), [], set()

    def __getitem__(self, box):
        self.reads[box] += 1
        self.boxes.append(box if isinstance(box, tuple) else (box,))
        self.threads.add(threading.get_ident())
        return self.array[box]


@pytest.mark.parametrize("seed", range(24))
def test_each_chunk_is_read_once_on_the_callers_thread(seed, small_pieces):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.integers(1, 30, rng.integers(1, 4)).tolist())
    chunks = tuple(rng.integers(1, 9, len(shape)).tolist()) if seed % 4 else None
    array = rng.integers(0, 99, shape).astype(rng.choice(["u1", ">i2", "f8"]))
    source, path = Source(array, chunks), "x." + ["npz", "cask", "zarr", "h5", "safetensors", "pt"][seed % 6]
    tc.save(path, {"x": source})
    assert np.array_equal(tc.load(path)["x"], array)
    assert (source.reads == 1).all() and source.threads == {threading.get_ident()}
    for box in source.boxes:
        assert array[box].nbytes <= max(1000, np.prod(chunks or 1) * array.itemsize)
        assert all(side.start % length == 0 for side, length in zip(box, chunks or [1] * len(shape), strict=True))


def test_the_real_libraries_with_their_chunks_and_names(small_pieces):
    stored = zarr.create_array("in.zarr", data=X, chunks=(7, 9), dimension_names=("y", "x"))
    with h5py.File("in.h5", "w") as h5, netCDF4.Dataset("in.nc", "w") as nc:
        dataset = h5.create_dataset("x", data=X, chunks=(7, 9), compression="gzip")
        dataset.dims[0].label, dataset.dims[1].label = "y", "x"
        nc.createDimension("y", 60), nc.createDimension("x", 50)
        packed = nc.createVariable("v", "i2", ("y", "x"), chunksizes=(7, 9))
        packed.scale_factor = np.float32(0.5)
        packed[:] = X
        for source in (stored, dataset, packed):
            tc.save("x.npy", source)
            assert_same(np.load("x.npy"), X)
            tc.save("x.cask", {"x": source}, "auto")
            lazy = tc.open("x.cask")["x"]
            assert (lazy.chunks, lazy.dim_names, lazy[...].tolist()) == ((7, 9), ("y", "x"), X.tolist())
        # h5py holds its lock during the visit.
        h5.visititems(lambda name, item: tc.save(f"{name}.npz", {name: item}, "deflate"))
        assert_same(np.load("x.npz")["x"], X)
        packed[59, 49] = np.ma.masked
        with pytest.raises(tc.Error, match=r'"v".*mask'):
            tc.save("x.cask", {"v": packed})
        assert list(tc.open("x.cask")) == ["x"]


@pytest.mark.parametrize("chunks", [(10, 10), ((5, 0, 30, 25), (49, 1)), -1], ids=str)
@pytest.mark.parametrize("shares_work", [False, True])
def test_each_block_of_dask_is_computed_once(chunks, shares_work, small_pieces):
    counts = collections.Counter()

    def counted(block, block_id):
        counts[block_id] += 1
        return block

    array = da.from_array(X, chunks).map_blocks(counted, meta=X[:0, :0])
    if chunks == (10, 10) and shares_work:
        array = array - array.mean()
    elif shares_work:
        array = array[::-1].astype(ml_dtypes.bfloat16)
    tc.save("x.cask", array)
    assert set(counts.values()) == {1}
    assert_same(tc.load("x.cask"), array.compute())


def test_every_way_of_writing(small_pieces):
    array = da.from_array(X, (20, 25))
    for _ in range(2):
        tc.append("x.zarr", {"x": array})
    assert zarr.open_group("x.zarr")["x"].chunks == (20, 25)
    with tc.Writer("x.npz") as writer:
        for _ in range(2):
            writer.append("x", array)
    for path in ("x.zarr", "x.npz"):
        assert_same(tc.load(path)["x"], np.tile(X, (2, 1)))
    tc.save("half.npy", array, dtype="float64")
    assert_same(np.load("half.npy"), X.astype("f8"))
    source = Source(X.copy())
    saving = tc.save_async("later.npy", source)
    source.array[:] = 0
    saving.result()
    assert_same(np.load("later.npy"), X)
    for odd in (da.from_array(X, 20)[:0], array.sum(), array[array > 5], (array % 7).astype(ml_dtypes.int4)):
        assert_same(tc.loads(tc.dumps(odd)), np.asarray(odd.compute()))


def test_memory_does_not_grow_with_the_array():
    dataset = xr.Dataset({"t": (("time", "x"), da.ones((200, 1 << 17), chunks=(10, -1)))})
    tracemalloc.start()
    tc.save(os.devnull, dataset, format="safetensors")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < dataset.nbytes / 2


def test_xarrays_lazy_variables(small_pieces):
    dataset = xr.Dataset({"t": (("y", "x"), X, {"units": "K"})}, {"y": np.arange(60)})
    dataset.to_netcdf("in.nc")
    with xr.open_dataset("in.nc") as lazy:
        for source in (lazy, dataset.chunk(y=7)):
            tc.save("x.cask", source)
            xr.testing.assert_identical(xr.open_dataset("x.cask", engine="tensorcask"), dataset)
        assert not lazy["t"].variable._in_memory


def test_a_failure_or_ctrl_c_leaves_the_old_file(small_pieces):
    class Failing(Source):
        def __getitem__(self, box):
            return self.failure(super().__getitem__(box)) if len(self.boxes) == 3 else super().__getitem__(box)

    tc.save("x.npy", X[0])
    for failure, error in [
        (lambda piece: 1 / 0, ZeroDivisionError),
        (lambda piece: piece[1:], tc.Error),
        (lambda piece: piece.astype("f8"), tc.Error),
        (lambda piece: _thread.interrupt_main() or piece, KeyboardInterrupt),
    ]:
        source = Failing(X)
        source.failure = failure
        with pytest.raises(error):
            tc.save("x.npy", source)
        assert_same(np.load("x.npy"), X[0])
