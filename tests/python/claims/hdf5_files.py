"""Claims in HDF5, NetCDF and MATLAB files. Those of HDF5 are h5py's, in the old structures, which have no checksums."""

import io
import struct
import zlib

import h5py
import numpy as np

from claims.common import GIB, HUGE, OVER_A_LIMIT, READERS, claim, replaced, u32, u64


def hdf5(fill, **options):
    with h5py.File(stored := io.BytesIO(), "w", **options) as file:
        fill(file)
    return bytearray(stored.getvalue())


def chunked(file):
    file.create_dataset("x", data=np.arange(200, dtype="u1"), chunks=(1,))


def root_of_chunk_tree(data):
    return data.index(b"TREE\x01\x01")


@claim("h5", "a loop", "hash")
def hdf5_chunk_tree_that_holds_itself():
    data = hdf5(chunked)
    root = root_of_chunk_tree(data)
    data[root + 48 : root + 56] = u64(root)
    return data


@claim("h5", "a loop")
def hdf5_group_tree_that_holds_itself():
    data = hdf5(chunked)
    root = data.index(b"TREE\x00\x00")
    data[root + 5], data[root + 32 : root + 40] = 255, u64(root)
    return data


@claim("h5", "continues in a loop")
def hdf5_header_that_continues_in_itself():
    data = hdf5(chunked)
    message = data.index(struct.pack("<HH4x", 17, 16))
    data[message : message + 24] = struct.pack("<HH4x", 16, 16) + u64(message, 24)
    return data


@claim("h5", "checksum of a fractal heap")
def hdf5_heap_that_holds_itself():
    data = hdf5(lambda file: file.attrs.update({str(n): np.arange(99) for n in range(9)}), libver="latest")
    table = data.index(b"FHIB")
    data[table + 18 : table + 26] = u64(table)
    return data


@claim("h5", "past the end", "hash")
def hdf5_shape():
    return replaced(hdf5(lambda file: file.create_dataset("x", data=np.zeros(777, "u1"))), u64(777), u64(HUGE))


@claim("h5", "expanded_bytes limit", "hash convert")
def hdf5_chunk_size():
    data = hdf5(lambda file: file.create_dataset("x", data=np.zeros(777, "u1"), chunks=(777,), compression="gzip"))
    return replaced(data, u32(777, 1), u32(2 * GIB, 1))


@claim("h5", "expanded_bytes limit", READERS.replace("show ", ""))
def hdf5_chunks_that_are_not_stored():
    return hdf5(lambda file: file.create_dataset("x", (HUGE,), "u1", chunks=(1024,)))


@claim("h5", "expanded_bytes limit", "hash")
def hdf5_datasets_that_are_not_stored():
    return hdf5(lambda file: [file.create_dataset(str(n), (200 << 20,), "u1") for n in range(200)])


@claim("h5", "index_bytes limit", "hash")
def hdf5_strings_that_are_not_stored():
    return hdf5(lambda file: file.create_dataset("x", (HUGE,), h5py.string_dtype(), chunks=(1024,)))


@claim("h5", OVER_A_LIMIT)
def hdf5_groups_that_double():
    def fill(file):
        for level in range(40):
            file[f"{level}/a"] = file[f"{level}/b"] = file.require_group(str(level + 1))

    return hdf5(fill)


@claim("h5", "nesting limit", "hash")
def hdf5_nesting():
    return hdf5(lambda file: file.create_group("/".join("g" * 300)), libver="latest")


def classic(*words):
    return b"CDF\x01" + b"".join(word if isinstance(word, bytes) else struct.pack(">I", word) for word in words)


@claim("nc", "truncated")
def netcdf_dimensions():
    return classic(0, 10, 2**31)


@claim("nc", "truncated")
def netcdf_records():
    return classic(2**31, 10, 1, 1, b"t\0\0\0", 0, 0, 0, 11, 1, 1, b"x\0\0\0", 1, 0, 0, 0, 6, 8, 80) + bytes(8)


def element(kind, data):
    return u32(kind, len(data)) + data + bytes(-len(data) % 8)


def array(kind, shape, contents=b"", name=b""):
    return element(14, element(6, u32(kind, 0)) + element(5, u32(*shape)) + element(1, name) + contents)


def mat(variable):
    stored = zlib.compress(variable)
    return b"MATLAB 5.0".ljust(124) + b"\0\x01IM" + u32(15, len(stored)) + stored


@claim("mat", "claims more")
def mat_compressed_size():
    return mat(u32(14, 3 * GIB))


@claim("mat", "where its shape has", "hash")
def mat_shape():
    return mat(array(6, (GIB, GIB), element(9, bytes(8)), b"x"))


@claim("mat", "nodes limit", "hash")
def mat_structs_without_fields():
    return mat(array(2, (GIB, 8), element(5, u32(1)) + element(1, b""), b"x"))


@claim("mat", "nodes limit", "hash")
def mat_empty_cells():
    return mat(array(1, (1, 4_000_000), element(14, b"") * 4_000_000, b"x"))


@claim("mat", "nesting limit", "hash")
def mat_nesting():
    inner = b""
    for _ in range(2000):
        inner = array(1, (1, 1), inner, b"x")
    return mat(inner)
