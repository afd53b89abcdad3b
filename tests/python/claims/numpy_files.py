"""Claims in .npy, .npz, SciPy's and metatensor's files."""

import io
import struct
import zipfile

from claims.common import GIB, HUGE, MIB, READERS, claim, replaced, u32, u64


def npy(descr="|u1", shape=(1,), data=b""):
    return npy_of_text(repr({"descr": descr, "fortran_order": False, "shape": shape})) + data


def npy_of_text(text):
    return b"\x93NUMPY\x02\x00" + u32(len(text)) + text.encode()


def zipped(members, method=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


@claim("npy", "truncated.*takes 1099511627776 bytes")
def npy_shape():
    return npy(shape=(HUGE,))


@claim("npy", "overflow|too large|too many")
def npy_shape_that_overflows():
    return npy(shape=(HUGE, HUGE))


@claim("npy", "truncated.*takes")
def npy_item_size():
    return npy([("x", "<f8", (1 << 27,))])


@claim("npy", "rank limit")
def npy_rank():
    return npy(shape=(1,) * 20_000)


@claim("npy", "truncated.*header")
def npy_header_length():
    return b"\x93NUMPY\x02\x00" + u32(0xFFFFFFFF) + b"{"


@claim("npy", "nesting limit")
def npy_nesting():
    return npy_of_text("[" * 90_000)


@claim("npz", "truncated.*takes", READERS)
def npz_shape():
    return zipped({"x.npy": npy(shape=(HUGE,))})


@claim("npz", "cannot hold", "hash")
def npz_inflated_size():
    header = npy(shape=(3 * GIB,))
    return replaced(zipped({"x.npy": header}), u32(len(header)), u32(len(header) + 3 * GIB))


@claim("npz", "more than the file has")
def npz_members_that_overlap():
    whole = zipped({"x.npy": npy(shape=(MIB,), data=bytes(MIB))})
    start, end = whole.index(b"PK\x01\x02"), whole.index(b"PK\x05\x06")
    directory = whole[start:end] * 1000
    return whole[:start] + directory + b"PK\x05\x06" + struct.pack("<4H2IH", 0, 0, 1000, 1000, len(directory), start, 0)


def scipy_coo(side):
    index = npy("<i8", (1,), u64(0))
    return zipped(
        {
            "format.npy": npy("|S3", (), b"coo"),
            "shape.npy": npy("<i8", (2,), u64(side, side)),
            "row.npy": index,
            "col.npy": index,
            "data.npy": npy(data=b"\x01"),
        }
    )


@claim("npz", "expanded_bytes limit", "hash densify")
def scipy_extent():
    return scipy_coo(1 << 30)


@claim("mts", "truncated.*takes")
def mts_keys():
    return zipped({"keys.npy": npy([("key", "<i4")], (HUGE,))})
