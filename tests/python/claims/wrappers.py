"""Claims in gzip, xz and zstd wrappers."""

import lzma
import zlib

from claims.common import GIB, HUGE, OVER_A_LIMIT, claim, gz, repeated, u32, zstd
from claims.numpy_files import npy


@claim("npy.gz", "truncated.*takes")
def gzip_shape():
    return gz(npy(shape=(HUGE,)))


@claim("npy.gz", "deep")
def gzip_depth():
    data = npy(data=b"\x01")
    for _ in range(100):
        data = gz(data)
    return data


@claim("npy.gz", OVER_A_LIMIT)
def gzip_within_gzip():
    return gz(repeated(gz, npy(shape=(16 * GIB,)), b"\0", 16 * GIB))


@claim("npy.zst", OVER_A_LIMIT)
def zstd_within_zstd():
    return zstd(repeated(zstd, npy(shape=(64 * GIB,)), b"\0", 64 * GIB))


@claim("npy.zst", f"unknown format|{OVER_A_LIMIT}")
def zstd_of_no_format():
    return repeated(zstd, b"no tensor", b"\0", 5 * GIB // 2)


@claim("npy.zst", "too much memory")
def zstd_window():
    return b"\x28\xb5\x2f\xfd\x00" + bytes([(31 - 10) << 3]) + b"\x09\0\0x"


@claim("npy.xz", "memory")
def xz_dictionary():
    data = bytearray(lzma.compress(npy(data=b"\x01"), preset=0))
    data[16] = 39  # 3 GiB
    data[20:24] = u32(zlib.crc32(data[12:20]))
    return bytes(data)
