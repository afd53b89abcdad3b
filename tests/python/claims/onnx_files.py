"""Claims in ONNX models."""

from claims.common import HUGE, OVER_A_LIMIT, claim, repeated, zstd


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def model(graph):
    return field(1, 10) + field(7, graph)


@claim("onnx", "truncated")
def onnx_graph_length():
    return field(1, 10) + b"\x3a" + varint(HUGE) + field(2, b"g")


@claim("onnx", "cannot be", "hash")
def onnx_shape_of_varints():
    return model(field(5, field(1, HUGE) + field(2, 7) + field(7, b"\1")))


@claim("onnx", "nesting limit")
def onnx_subgraphs():
    graph = b""
    for _ in range(5000):
        graph = field(1, field(5, field(6, graph)))
    return model(graph)


@claim("onnx", OVER_A_LIMIT, "hash")
def onnx_one_long_string_among_many():
    strings = field(6, b"x" * 50_000) + field(6, b"") * 20_000
    return model(field(5, field(1, 20_001) + field(2, 8) + strings))


@claim("onnx", OVER_A_LIMIT)
def onnx_long_name_above_many_weights():
    return model(field(1, field(3, b"n" * 50_000) + field(5, field(6, field(5, b"") * 20_000))))


@claim("onnx", OVER_A_LIMIT, "hash densify")
def onnx_sparse_shape():
    return model(field(15, field(1, field(1, 0) + field(2, 1) + field(8, b"s")) + field(3, HUGE)))


@claim("onnx.zst", OVER_A_LIMIT)
def onnx_initializers():
    count = 50_000_000
    return repeated(zstd, field(1, 10) + b"\x3a" + varint(2 * count), field(5, b""), count)


@claim("onnx.zst", OVER_A_LIMIT)
def onnx_fields_that_are_passed_over():
    count = 50_000_000
    return repeated(zstd, field(1, 10) + b"\x3a" + varint(2 * count), field(2, b""), count)
