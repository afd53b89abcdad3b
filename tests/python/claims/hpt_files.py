"""Claims in Hpt's files."""

import json
import zlib

from claims.common import HUGE, MIB, claim


def hpt(index, data=b""):
    return b"FASTTENSOR" + b"%20d" % (30 + len(data)) + data + index.encode()


def hpt_record(size, chunks):
    layout = {"begin": 0, "shape": [size], "strides": [1], "size": size, "dtype": "u8", "endian": "Little"}
    return {**layout, "compression_algo": "Zlib", "indices": chunks, "phantom": None}


@claim("hpt", "chunks hold", "hash")
def hpt_shape():
    return hpt(json.dumps(hpt_record(HUGE, [])))


@claim("hpt", "cannot hold", "hash")
def hpt_chunk_size():
    return hpt(json.dumps(hpt_record(HUGE, [[0, 30, 100, HUGE]])), bytes(100))


@claim("hpt", "overlaps", "hash")
def hpt_chunks_that_overlap():
    chunk = zlib.compress(bytes(MIB))
    return hpt(json.dumps(hpt_record(2000 * MIB, [[0, 30, len(chunk), MIB]] * 2000)), chunk)


@claim("hpt", "expanded_bytes limit", "hash stats convert")
def hpt_names_of_one_chunk():
    chunk = zlib.compress(bytes(40 * MIB))
    return hpt(json.dumps([hpt_record(40 * MIB, [[0, 30, len(chunk), 40 * MIB]])] * 300), chunk)


@claim("hpt", "nesting limit")
def hpt_nesting():
    return hpt("[" * 90_000)


@claim("hpt", "index_bytes limit")
def hpt_long_name_of_many_values():
    return hpt(json.dumps({"x" * 49_000: [0] * 25_000}, separators=",:"))
