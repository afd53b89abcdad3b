"""Small files of HDF5, NetCDF and MATLAB, each with a few of their structures. `seeds.py` writes them."""

import io
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin
import hdf5storage
import netCDF4
import numpy as np
import scipy.io
import scipy.sparse

RAMP = np.arange(300, dtype=">i2").reshape(20, 15) // 9
TEXT = h5py.string_dtype()
CELL = np.array([["text", np.eye(2), {"k": 1j}]], object)
VARIABLES = {"a": RAMP[:3], "cell": CELL, "s": {"on": np.array([True]), "none": np.zeros((0, 2))}}


def types(file: Any) -> None:
    file["type"] = np.dtype([("a", ">i2", (2,)), ("b", [("on", "?"), ("z", "c8")]), ("s", TEXT)])
    file.create_dataset("rows", (2,), file["type"]).attrs.update(text="é", words=["a", "b"], n=np.float16([1, 2]))
    file.create_dataset("words", data=["a", "bc"], dtype=TEXT, chunks=(1,))
    file["soft"], file["outer"] = h5py.SoftLink("words"), h5py.ExternalLink("other.h5", "x")


def many(file: Any) -> None:
    file["x"] = [1]
    for number in range(40):
        file[f"g/{number}"], file.attrs[str(number)] = file["x"], np.arange(number % 3 if number else 600)


def indexes(file: Any) -> None:
    for number, limits in enumerate([None, (None, 15), (None, None)]):
        file.create_dataset(str(number), data=RAMP, chunks=(2, 3), maxshape=limits, fillvalue=1, fletcher32=number > 1)


def filters(file: Any) -> None:
    kinds = [{"compression": "lzf"}, {"compression": "gzip", "shuffle": True}, hdf5plugin.LZ4(), hdf5plugin.Zstd()]
    kinds += [hdf5plugin.Bitshuffle(), *(hdf5plugin.Blosc(name, 5, 2) for name in ("blosclz", "snappy", "lz4"))]
    for number, options in enumerate(kinds):
        file.create_dataset(str(number), data=RAMP, chunks=RAMP.shape, **options)


def matrix(file: Any) -> None:
    file["X/data"], file["X/indices"], file["X/indptr"] = [1.5], [0], [0, 1]
    file["X"].attrs.update({"encoding-type": "csr_matrix", "shape": [1, 2]})
    file["list/0"] = 7
    file["list"].attrs["__tensorcask__"], file["list/0"].attrs["__tensorcask__"] = '{"form":"list"}', '{"form":"value"}'


def hdf5(fill: Callable[[Any], None], version: str) -> bytes:
    with h5py.File(stored := io.BytesIO(), "w", libver=version) as file:
        fill(file)
    return stored.getvalue()


def netcdf(path: Path, format: Any) -> bytes:
    with netCDF4.Dataset(path, "w", format=format) as file:
        file.title = "seed"
        file.createDimension("time", None)
        file.createDimension("x", 3)
        file.createVariable("time", "i2", ("time",))[:] = [1, 2]
        file.createVariable("x", "f8", ("time", "x"), fill_value=0.5)[:1] = 1
    return path.read_bytes()


def seeds() -> Iterator[tuple[str, bytes]]:
    for fill in (types, many, indexes, filters, matrix):
        yield from (("hdf5", hdf5(fill, version)) for version in ("earliest", "latest"))
    with tempfile.TemporaryDirectory() as name:
        yield "hdf5", netcdf(Path(name, "seed.nc"), "NETCDF4")
        for format in ("NETCDF3_CLASSIC", "NETCDF3_64BIT_DATA"):
            yield "netcdf", netcdf(Path(name, "seed.nc"), format)
        path = Path(name, "seed.mat")
        hdf5storage.savemat(str(path), VARIABLES, store_python_metadata=False)
        yield "hdf5", path.read_bytes()
        for compresses in (False, True):
            scipy.io.savemat(path, VARIABLES | {"m": scipy.sparse.csc_array(np.eye(2))}, do_compression=compresses)
            yield "mat", path.read_bytes()
