"""Claims in safetensors, .ten and GGUF."""

import json

from claims.common import HUGE, MIB, OVER_A_LIMIT, claim, repeated, u32, u64, zstd


def safetensors(text):
    return u64(len(text)) + text.encode()


@claim("safetensors", "truncated")
def safetensors_header_length():
    return u64(200 * MIB) + b'{"x": {"dtype": "U8"'


@claim("safetensors", "truncated")
def safetensors_shape():
    return safetensors(json.dumps({"x": {"dtype": "U8", "shape": [HUGE], "data_offsets": [0, HUGE]}}))


@claim("safetensors", "overlap")
def safetensors_tensors_that_overlap():
    entry = {"dtype": "U8", "shape": [20_000], "data_offsets": [0, 20_000]}
    return safetensors(json.dumps(dict.fromkeys(range(1000), entry))) + bytes(20_000)


@claim("safetensors", "recursion limit|nesting limit")
def safetensors_nesting():
    return safetensors('{"__metadata__": {"x": ' + "[" * 90_000)


@claim("safetensors.zst", OVER_A_LIMIT)
def safetensors_metadata_values():
    head, count, tail = b'{"__metadata__": {"x": [', 40_000_000, b"0]}}"
    return repeated(zstd, u64(len(head) + 2 * count + len(tail)) + head, b"0,", count, tail)


@claim("safetensors.zst", OVER_A_LIMIT)
def safetensors_rank():
    head, count, tail = b'{"x": {"dtype": "U8", "data_offsets": [0, 0], "shape": [', 70_000_000, b"0]}}"
    return repeated(zstd, u64(len(head) + 2 * count + len(tail)) + head, b"0,", count, tail)


def ten_chunk(data):
    return b"~TenBin~" + u64(len(data)) + data + bytes(-len(data) % 64)


@claim("ten", "truncated")
def ten_chunk_length():
    return b"~TenBin~" + u64(HUGE)


@claim("ten", "takes 1099511627776 bytes")
def ten_shape():
    return ten_chunk(b"u1".ljust(16, b"\0") + u64(1, HUGE)) + ten_chunk(b"")


def gguf(tensors, entries):
    return b"GGUF" + u32(3) + u64(tensors, entries)


GGUF_NAME = u64(1) + b"x"


@claim("gguf", "truncated")
def gguf_tensor_count():
    return gguf(HUGE, 0)


@claim("gguf", "truncated")
def gguf_string_length():
    return gguf(0, 1) + u64(HUGE)


@claim("gguf", "truncated")
def gguf_array_length():
    return gguf(0, 1) + GGUF_NAME + u32(9, 0) + u64(HUGE)


@claim("gguf", "nesting limit")
def gguf_nesting():
    return gguf(0, 1) + GGUF_NAME + u32(9) + (u32(9) + u64(1)) * 8000


@claim("gguf", "rank limit")
def gguf_rank():
    return gguf(1, 0) + GGUF_NAME + u32(0xFFFFFFFF)


@claim("gguf", "truncated")
def gguf_shape():
    return gguf(1, 0) + GGUF_NAME + u32(1) + u64(HUGE) + u32(0) + u64(0)


@claim("gguf.zst", OVER_A_LIMIT, "convert")
def gguf_values():
    return repeated(zstd, gguf(0, 1) + GGUF_NAME + u32(9, 0) + u64(9_999_000), b"\0", 9_999_000)
